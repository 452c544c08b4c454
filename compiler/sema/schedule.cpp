#include "compiler/sema/schedule.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <set>

#include "compiler/ir/spelling.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/support/spelling.h"

namespace tkw::sema {
namespace {

using Kind = ir::Directive::Kind;

/// Whether `word` is `fma`, or `mma`, `wgmma` or `tcgen05` with a shape.
bool is_instruction(std::string word) {
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  std::ranges::replace_if(word, is_digit, '0');
  const auto repeats = std::ranges::unique(word, [](char a, char b) { return a == '0' && b == '0'; });
  word.erase(repeats.begin(), repeats.end());
  return word == "fma" || word == "mma.m0n0k0" || word == "wgmma.m0n0k0" || word == "tcgen0.m0n0k0";
}

/// Whether a `dim` or an `assume` mentions it.
bool is_visible(const ir::Kernel& kernel, ir::SymbolId symbol) {
  return std::ranges::any_of(kernel.dims,
                             [&](const ir::Dim& dim) { return dim.extent && mentions(*dim.extent, symbol); }) ||
         std::ranges::any_of(kernel.assumptions,
                             [&](const ir::Condition& fact) { return mentions(fact.formula, symbol); });
}

class ScheduleChecker {
 public:
  ScheduleChecker(Context& context, const syntax::Kernel& source) : context_(context), kernel_(context.kernel) {
    for (const ir::Value& value : kernel_.values) value_names_.insert(value.name);
    walk(source.body, [&](const syntax::Statement& statement) {
      if (const auto* binding = std::get_if<syntax::Binding>(&statement.node)) {
        for (const syntax::Name& name : binding->names) written_.push_back(name.text);
      }
    });
    for (const syntax::Param& param : source.absent) written_.push_back(param.name.text);
    for (const ir::Param& param : kernel_.params) {
      if (param.declared.is_tensor) tensors_.push_back(param.declared.name);
    }
  }

  void check(const syntax::Directive& source) {
    ir::Directive directive{.kind = ir::find_word<Kind>(ir::kDirectiveWords, source.keyword.text).value(),
                            .loc = source.keyword.loc,
                            .word = source.word.text};
    if (source.target) directive.target = target_of(*source.target);
    for (const syntax::Name& name : source.names) {
      if (auto resolved = resolve(name)) directive.names.push_back(std::move(*resolved));
    }
    for (const syntax::Name& name : source.dims)
      directive.dims.push_back(dim_of(directive.kind, source.keyword.text, name));
    for (const syntax::Expr& expr : source.numbers) {
      Formula number = directive.kind == Kind::Choose ? choice_of(source.word, expr)
                                                      : number_of(expr, directive.kind == Kind::Delay ? 0 : 1);
      (directive.kind == Kind::Wave ? directive.sizes.emplace_back() : directive.amount.emplace()) = std::move(number);
    }
    if (directive.kind == Kind::Instruction && !is_instruction(directive.word)) {
      context_.fail(Diag::BadDirective, source.word.loc, fmt::format("`{}` is not an instruction", directive.word),
                    "write one like `wgmma.m64n256k16`, `mma.m16n8k16` or `fma`");
    }
    if (source.names.empty() || !directive.names.empty()) kernel_.schedule.push_back(std::move(directive));
  }

 private:
  std::string target_of(const syntax::Name& target) {
    if (target.text.starts_with("sm_")) return target.text;
    context_.fail(Diag::UnknownTarget, target.loc, fmt::format("`{}` is not a target", target.text),
                  "write one like `sm_90a` or `sm_80`");
  }

  /// The name that the IR has for it. Nothing for one that only a dead branch defines.
  std::optional<std::string> resolve(const syntax::Name& name) {
    if (std::ranges::count(tensors_, name.text) != 0 || value_names_.contains(name.text)) return name.text;
    if (const auto alias = context_.bound.find(name.text); alias != context_.bound.end())
      return kernel_[alias->second].name;
    if (std::ranges::count(written_, name.text) != 0) return std::nullopt;
    std::vector<std::string_view> candidates = written_;
    candidates.insert(candidates.end(), tensors_.begin(), tensors_.end());
    context_.fail(Diag::UnknownName, name.loc, fmt::format("no `let`, `var` or tensor is named `{}`", name.text),
                  suggest(name.text, candidates));
  }

  DimId dim_of(Kind kind, const std::string& keyword, const syntax::Name& name) {
    const DimId id = look_up_dim(context_, name);
    const ir::Dim& dim = kernel_[id];
    const auto expect = [&](bool holds, std::string_view what) {
      if (!holds)
        context_.fail(Diag::BadDirective, name.loc,
                      fmt::format("`{}` takes {}, and `{}` is not one", keyword, what, dim.name));
    };
    switch (kind) {
      case Kind::Wave: expect(!is_unit(kernel_, id), "a dimension that tiles have"); break;
      case Kind::Raster: expect(dim.split, "a workgroup dimension"); break;
      case Kind::Cluster: expect(dim.split || is_whole(kernel_, id), "a workgroup dimension or a whole one"); break;
      default: expect(dim.stepped || dim.derived_step, "the dimension of a loop");
    }
    return id;
  }

  Formula number_of(const syntax::Expr& expr, int64_t least) {
    Formula number = constant_integer(context_, evaluate_tile(context_, expr), "a number in a schedule");
    if (number.as_integer().value_or(least) < least) {
      context_.fail(Diag::BadDirective, expr.loc, fmt::format("this must be at least {}", least));
    }
    return number;
  }

  /// The passes check their own choices.
  Formula choice_of(const syntax::Name& name, const syntax::Expr& expr) {
    Formula number = number_of(expr, std::numeric_limits<int64_t>::min());
    const std::optional<int64_t> value = number.as_integer();
    if (!value) context_.fail(Diag::BadDirective, expr.loc, "a choice cannot depend on a `tune` symbol");
    const auto symbol = std::ranges::find(kernel_.symbols, name.text, &ir::Symbol::name);
    if (symbol == kernel_.symbols.end() || context_.define(name.text) != nullptr) return number;
    if (std::ranges::count(symbol->domain, *value) == 0)
      context_.fail(Diag::BadDirective, expr.loc, fmt::format("{} is not a value of `{}`", *value, name.text));
    if (is_visible(kernel_, ir::SymbolId(symbol - kernel_.symbols.begin()))) {
      context_.fail(Diag::BadDirective, name.loc,
                    fmt::format("`{}` decides what callers pass, so a schedule cannot choose it", name.text),
                    "set it with -D");
    }
    return number;
  }

  Context& context_;
  ir::Kernel& kernel_;
  std::set<std::string> value_names_;
  std::vector<std::string_view> written_;
  std::vector<std::string_view> tensors_;
};

}  // namespace

void check_schedule(Context& context, const syntax::Kernel& source) {
  ScheduleChecker checker(context, source);
  for (const syntax::Directive& directive : source.schedule) Context::attempt([&] { checker.check(directive); });
}

}  // namespace tkw::sema
