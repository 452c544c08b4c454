#include "compiler/sema/check.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/sema/declarations.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/kernels.h"
#include "compiler/sema/optionals.h"
#include "compiler/sema/programs/callees.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

/// File-level names are one scope for the whole program.
void declare_globals(Session& session) {
  ir::Kernel scratch;
  Context context(session, scratch);
  for (const syntax::File& file : session.parsed.files) {
    for (const syntax::Constant& constant : file.constants) declare_constant(context, constant);
    for (const syntax::Function& function : file.functions) context.declare(function.name, {&function});
  }
  for (const syntax::File& file : session.parsed.files) {
    for (const syntax::Constant& constant : file.constants) {
      const syntax::Expr use{.kind = syntax::Expr::Kind::Name, .loc = constant.name.loc, .text = constant.name.text};
      Context::attempt([&] { evaluate(context, use); });
    }
  }
  Scope kernels;
  context.scope = &kernels;
  for (const syntax::Kernel& kernel : session.parsed.files.front().kernels) context.declare(kernel.name, {});
}

void check_selection(const Input& input, const Parsed& program, FileId main, Diagnostics& diagnostics) {
  std::vector<std::string_view> names;
  for (const syntax::Kernel& kernel : program.files.front().kernels) names.push_back(kernel.name.text);
  if (names.empty()) {
    diagnostics.error(Diag::NoKernel, {main}, "the file has no kernel",
                      "a kernel starts as in `kernel add(x: f32[N], out y: f32[N]) {`");
  } else if (names.size() > limits::kKernels) {
    diagnostics.error(Diag::LimitExceeded, {main}, fmt::format("the file has more than {} kernels", limits::kKernels));
  } else if (input.kernel && std::ranges::count(names, *input.kernel) == 0) {
    diagnostics.error(Diag::NoKernel, {main}, fmt::format("there is no kernel `{}`", *input.kernel),
                      fmt::format("the file has `{}`", fmt::join(names, "`, `")));
  }
}

}  // namespace

Checked check(const Input& input, Diagnostics& diagnostics, DeclaredTypes* types) {
  Checked checked;
  const std::optional<Parsed> program = load(input, checked.files, diagnostics);
  if (!program) return checked;
  const int earlier_errors = diagnostics.error_count();
  Session session{*program, diagnostics, input.keeps_derivatives, types};
  check_selection(input, *program, checked.files.front(), diagnostics);
  if (diagnostics.error_count() > earlier_errors) return checked;
  try {
    declare_globals(session);
    Callees callees(session, input, checked);
    for (const syntax::Kernel& source : program->files.front().kernels) {
      if (input.kernel && input.kernel != source.name.text) continue;
      for (const syntax::Kernel& form : forms_of(session, source)) {
        if (form.is_program) {
          callees.export_program(form);
        } else if (std::optional<ir::Kernel> kernel = check_kernel(session, form, nullptr)) {
          checked.kernels.push_back(std::move(*kernel));
        }
      }
    }
  } catch (const Abandoned&) {
    return {.files = checked.files};
  }
  if (diagnostics.error_count() > earlier_errors) return {.files = checked.files};
  return checked;
}

}  // namespace tkw::sema
