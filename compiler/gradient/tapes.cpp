#include "compiler/gradient/tapes.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "compiler/ir/structure.h"
#include "compiler/sema/conversions.h"

namespace tkw::gradient {
namespace {

/// A state that the source rounds for a product, and otherwise only scales and adds to, is kept as it is rounded.
Element type_to_keep(const Kernel& graph, ParamId state) {
  const ir::Structure structure(graph);
  const Element own = graph[state].element;
  Element kept = own;
  for (const OpId id : structure.ops()) {
    if (graph[id].code != Opcode::Load || graph[id].attributes.param != state) continue;
    for (const OpId user : structure.users(graph[id].result())) {
      const Op& op = graph[user];
      if (op.code == Opcode::Add || op.code == Opcode::Mul || op.code == Opcode::Mma) continue;
      const Element element = op.code == Opcode::Convert ? graph.type(op.result()).element : own;
      if (own != Element::F32 || !is_float(element) || bits_of(element) != 16 || (kept != own && kept != element))
        return own;
      kept = element;
    }
  }
  return kept;
}

}  // namespace

Tapes::Tapes(Unrolled source, const std::set<int>& wrt) : unrolled(std::move(source)) {
  Kernel& graph = unrolled.graph;
  for (const Unrolled::State& state : unrolled.states)
    tapes_[state.before] = add_tape(graph, state.before, state.name + "_tape", type_to_keep(graph, state.before));
  std::set<ParamId> varied;
  for (const int index : wrt) varied.emplace(index);
  for (const Unrolled::State& state : unrolled.vary(varied)) {
    const std::string name = "d_" + state.name;
    const Element wide = sema::promoted(graph[state.before].element);
    const Element kept = graph[state.before].element == wide ? graph[tapes_.at(state.before)].element : wide;
    gradients_.push_back({state, add_tape(graph, state.after, name + "_after", wide),
                          add_tape(graph, state.after, name + "_tape", kept),
                          add_tape(graph, state.first, name + "_first", wide)});
  }
}

Kernel Tapes::graph() const {
  Kernel graph = unrolled.graph;
  read_tapes(graph, tapes_);
  return graph;
}

std::map<ParamId, ParamId> Tapes::incoming() const {
  std::map<ParamId, ParamId> incoming;
  for (const Gradient& each : gradients_)
    incoming.insert({{each.state.after, each.tape}, {each.state.first, each.end}});
  return incoming;
}

std::vector<Heading> Tapes::sweeps(const Kernel& grown, const Backpropagation& task, const std::vector<ParamId>& spares,
                                   std::set<ParamId>& needed) const {
  Kernel graph = unrolled.graph;
  graph.params = grown.params;
  Sweeps states;
  for (const Unrolled::State& state : unrolled.states) {
    states.carries.push_back({state.before, stored_to(graph, state.first), stored_to(graph, state.after),
                              tapes_.at(state.before), state.last});
  }

  // A sweep has no temps to add to.
  Backpropagation by_states{
      .ops = graph[graph.body].ops, .incoming = task.incoming, .is_deterministic = true, .has_gaps = task.has_gaps};
  for (const Gradient& each : gradients_) {
    by_states.incoming[each.state.after] = each.current;
    by_states.wrt.insert({each.state.before, each.state.last});
  }
  Algebra b(graph);
  Storage storage(b);
  const Gradients found = backpropagate(b, storage, by_states);
  Sweeps gradients{.are_gradients = true, .tapes = tapes_, .temps = storage.temps()};
  for (const Gradient& each : gradients_)
    gradients.carries.push_back({each.current, found.parts.at(each.state.last)[0].value,
                                 found.parts.at(each.state.before)[0].value, each.tape, each.end});

  std::vector<Heading> later = write_sweeps(unrolled, graph, gradients, spares, needed);
  std::vector<Heading> all = write_sweeps(unrolled, graph, states, spares, needed);
  std::ranges::move(later, std::back_inserter(all));
  return all;
}

}  // namespace tkw::gradient
