#include "compiler/parallel/variants.h"

#include "compiler/gradient/calls.h"

namespace tkw::parallel {

Callee Variants::of(Callee original, const Parameters& parameters) {
  if (const auto found = made_.find({original, parameters}); found != made_.end()) return found->second;
  const auto changed = [&](auto copy) {
    change(copy, parameters);
    return gradient::add_to(unit, std::move(copy));
  };
  const Callee made =
      original.is_program() ? changed(unit.programs[original.index]) : changed(unit.kernels[original.index]);
  return made_[{original, parameters}] = made;
}

void walk(program::Block& block, const std::function<void(program::Statement&)>& visit) {
  for (program::Statement& statement : block) {
    visit(statement);
    if (auto* loop = std::get_if<program::Loop>(&statement.node)) walk(loop->body, visit);
    if (auto* branch = std::get_if<program::Branch>(&statement.node)) {
      walk(branch->then, visit);
      walk(branch->otherwise, visit);
    }
  }
}

}  // namespace tkw::parallel
