#include "compiler/gradient/traffic.h"

#include <algorithm>

#include "compiler/gradient/calls.h"

namespace tkw::gradient {

using namespace program;

namespace {

/// Whether each turn of the loop has other elements in this view.
bool moves_on(const View& view, const Loop& loop) {
  using Kind = Formula::Kind;
  const Formula position = Formula::leaf(Kind::Position, loop.dim);
  const auto* part = view.steps.empty() ? nullptr : std::get_if<Reindex>(&view.steps.front());
  return part != nullptr && std::ranges::any_of(part->sources, [&](const Reindex::Source& source) {
           if (source.terms.empty()) return source.start == position;
           const Formula& length = part->extents[source.terms[0].axis];
           const bool is_tile = length.kind == Kind::Min && length.operands[0].as_integer() == loop.step;
           return source.terms.size() == 1 && source.terms[0].step.as_integer() == 1 &&
                  source.start == (is_tile ? position : Formula::apply(Kind::Mul, {length, position}));
         });
}

}  // namespace

Traffic::Traffic(const source::Unit& unit, const Definition& program) : unit_(unit), program_(program) {
  for (const Parameter& parameter : program.signature.parameters)
    tensors[static_cast<int>(tensors.size())] = {parameter.element, extents_of(program.signature, parameter.dims)};
  visit(program.body, {});
}

void Traffic::visit(const Block& block, const Site& around) {
  for (const Statement& statement : block) {
    Site site = around;
    if (const auto* declaration = std::get_if<Declare>(&statement.node)) {
      tensors[static_cast<int>(program_.signature.parameters.size()) + declaration->temp] = {
          program_.temps[declaration->temp].element, declaration->extents, around.loops.size()};
    } else if (const auto* loop = std::get_if<Loop>(&statement.node)) {
      site.loops.push_back(loop);
      visit(loop->body, site);
    } else if (const auto* branch = std::get_if<Branch>(&statement.node)) {
      site.is_conditional = true;
      visit(branch->then, site);
      visit(branch->otherwise, site);
    } else {
      site.call = &std::get<Call>(statement.node);
      site.parameters = parameters_in_effect(unit_, *site.call);
      for (size_t i = 0; site.call->kind != Call::Kind::Clear && i < site.parameters.size(); ++i) {
        const auto* view = std::get_if<View>(&site.call->operands[i]);
        if (view == nullptr) continue;
        if (site.parameters[i].access != Access::Out) tensors.at(view->tensor).reads.push_back({sites.size(), i});
        if (site.parameters[i].access != Access::In) tensors.at(view->tensor).writes.push_back({sites.size(), i});
      }
      numbers[site.call] = sites.size();
      sites.push_back(std::move(site));
    }
  }
}

bool Traffic::lasts(int tensor, size_t site, bool is_after) const {
  const std::vector<const Loop*>& loops = sites[site].loops;
  return tensors.at(tensor).loops == 0 && std::ranges::all_of(tensors.at(tensor).writes, [&](Use write) {
           const std::vector<const Loop*>& others = sites[write.site].loops;
           const bool shares_loop = !loops.empty() && !others.empty() && loops[0] == others[0];
           return !shares_loop && (write.site < site || (write.site == site && is_after));
         });
}

bool Traffic::is_read_often(int tensor) const {
  const Tensor& uses = tensors.at(tensor);
  int inputs = 0;
  for (const auto [site, operand] : uses.reads) {
    if (sites[site].parameters[operand].access != Access::In) continue;
    for (const Loop* loop : std::span(sites[site].loops).subspan(uses.loops)) {
      if (!moves_on(std::get<View>(sites[site].call->operands[operand]), *loop)) return true;
    }
    ++inputs;
  }
  return inputs > 2;
}

bool Traffic::is_first_write(int tensor, size_t site) const {
  const Tensor& uses = tensors.at(tensor);
  return uses.loops == sites[site].loops.size() && uses.writes.front().site == site &&
         (uses.reads.empty() || uses.reads.front().site > site);
}

}  // namespace tkw::gradient
