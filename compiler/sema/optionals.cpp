#include "compiler/sema/optionals.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/sema/expressions.h"
#include "compiler/support/limits.h"
#include "runtime/module/forms.h"

namespace tkw::sema {
namespace {

bool is_word(const syntax::Expr& expr, std::string_view word) {
  return expr.kind == syntax::Expr::Kind::Name && expr.text == word;
}

void take_out(syntax::Kernel& kernel, const std::set<std::string>& absent) {
  for (syntax::Param& param : std::exchange(kernel.params, {}))
    (absent.contains(param.name.text) ? kernel.absent : kernel.params).push_back(std::move(param));
}

}  // namespace

bool is_optional(const syntax::Param& param) { return param.type.dims && param.value && is_word(*param.value, kNone); }

syntax::Kernel without(syntax::Kernel source, const std::set<std::string>& absent) {
  take_out(source, absent);
  for (syntax::Param& param : source.params) {
    if (is_optional(param)) param.value.reset();
  }
  return source;
}

std::vector<syntax::Kernel> forms_of(Session& session, const syntax::Kernel& source) {
  syntax::Kernel full = source;
  std::set<std::string> never;
  std::vector<std::string> open;
  for (syntax::Param& param : full.params) {
    if (!is_optional(param)) continue;
    const std::string& name = param.name.text;
    const auto define = session.parsed.defines.find(name);
    if (define == session.parsed.defines.end() && !session.keeps_derivatives) {
      open.push_back(name);
    } else if (define == session.parsed.defines.end() || is_word(define->second, "given")) {
      param.value.reset();
    } else if (is_word(define->second, kNone)) {
      never.insert(name);
    } else {
      session.diagnostics.error(Diag::BadDefine, define->second.loc, fmt::format("`{}` is an optional tensor", name),
                                fmt::format("write `-D {0}=none` or `-D {0}=given`", name));
      return {};
    }
  }
  if (open.size() > limits::kOptionals) {
    session.diagnostics.error(
        Diag::LimitExceeded, source.name.loc,
        fmt::format("`{}` has more than {} optional tensors", source.name.text, limits::kOptionals),
        fmt::format("each doubles what is compiled, so settle some, as in `-D {0}=none` or `-D {0}=given`", open[0]));
    return {};
  }
  take_out(full, never);

  std::vector<syntax::Kernel> forms = {full};
  for (size_t set = 1; set < size_t{1} << open.size(); ++set) {
    std::vector<std::string> absent;
    for (size_t i = 0; i < open.size(); ++i) {
      if ((set >> i & 1) != 0) absent.push_back(open[i]);
    }
    forms.emplace_back(without(full, {absent.begin(), absent.end()})).name.text = form_name(full.name.text, absent);
  }
  return forms;
}

void empty_absent_dims(Context& context, const syntax::Kernel& source) {
  for (const syntax::Param& param : source.absent) {
    for (const syntax::Name& name : param.type.dims.value()) {
      const DimId id = look_up_dim(context, name);
      const auto has_it = [&](const ir::Param& each) { return std::ranges::count(each.declared.dims, id.index) > 0; };
      const auto defines_it = [&](const syntax::DimDefinition& each) { return each.name.text == name.text; };
      if (std::ranges::any_of(context.kernel.params, has_it) || std::ranges::any_of(source.dims, defines_it)) continue;
      context.kernel[id].extent = Formula::integer(0);
      if (!context.kernel[id].split) continue;
      context.report(
          Diag::BadConstraint, name.loc,
          fmt::format("without `{}` no workgroup would run, since nothing else has `{}`", param.name.text, name.text),
          "let workgroups split only dimensions that every launch has");
    }
  }
}

}  // namespace tkw::sema
