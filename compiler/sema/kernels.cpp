#include "compiler/sema/kernels.h"

#include "compiler/sema/constraints.h"
#include "compiler/sema/coverage.h"
#include "compiler/sema/declarations.h"
#include "compiler/sema/exits.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/invariance.h"
#include "compiler/sema/lists.h"
#include "compiler/sema/offsets.h"
#include "compiler/sema/races.h"
#include "compiler/sema/schedule.h"
#include "compiler/sema/slots.h"
#include "compiler/sema/statements.h"
#include "compiler/sema/sweep.h"
#include "compiler/sema/tuning/results.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

bool succeeds(Context& context, const std::function<void()>& work) {
  return Context::attempt(work) && !context.has_failed;
}

void execute_body(Context& context, const syntax::Block& body) {
  Variable returned = new_flag(context, "returned");
  const Scoped exits(context.exits, Exits{.kernel = returns(body) ? &returned : nullptr});
  execute_block(context, body);
  name_slots(context);
}

void assume_what_the_caller_knows(Context& context) {
  const auto own_extent = [&](const Formula& leaf) {
    return Formula::leaf(leaf.kind, look_up_dim(context, {context.specialisation->dims[leaf.index]}).index);
  };
  for (const Formula& assumption : context.specialisation->assumptions)
    context.kernel.assumptions.push_back({substitute(assumption, own_extent), context.kernel.loc});
}

}  // namespace

bool check_heading(Context& context, const syntax::Kernel& source) {
  context.builder.loc = context.kernel.loc;
  return succeeds(context, [&] { declare_kernel(context, source); }) && succeeds(context, [&] {
           evaluate_constraints(context, source);
           if (context.specialisation != nullptr) assume_what_the_caller_knows(context);
         });
}

std::optional<ir::Kernel> check_kernel(Session& session, const syntax::Kernel& source,
                                       const Specialisation* specialisation) {
  ir::Kernel kernel{.name = source.name.text, .loc = source.name.loc};
  Context context(session, kernel);
  Scope scope{&session.globals};
  context.scope = &scope;
  context.specialisation = specialisation;
  if (!check_heading(context, source) || !succeeds(context, [&] { execute_body(context, source.body); }))
    return std::nullopt;
  check_schedule(context, source);
  widen_offsets(context);
  sweep(kernel);
  context.limit(kernel.ops.size(), limits::kOperations, kernel.loc, "operations, with its calls inlined",
                "repeat work with `for` or `while`");
  check_writes(context);
  if (!context.has_failed) check_shared_writes(context);
  if (!context.has_failed) check_invariance(context, source);
  if (!context.has_failed) check_tuned_results(context);
  if (context.has_failed) return std::nullopt;
  if (specialisation != nullptr) mark_overwritten(kernel);
  return kernel;
}

}  // namespace tkw::sema
