#include "compiler/gradient/overlaps.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "compiler/gradient/calls.h"

namespace tkw::gradient {
namespace {

using namespace program;
using Kind = Formula::Kind;

Formula times(const Formula& a, const Formula& b) {
  return a.as_integer() == 1 ? b : b.as_integer() == 1 ? a : Formula::apply(Kind::Mul, {a, b});
}

/// Whether a step along `outer` goes past all of `inner`.
Formula passes(const Reindex& view, const Reindex::Term& outer, const Reindex::Term& inner) {
  const Formula reach = times(inner.step, view.extents[inner.axis]);
  if (outer.step == reach) return Formula::integer(1);
  return Formula::apply(Kind::Ge, {Formula::apply(Kind::Abs, {outer.step}),
                                   inner.step.as_integer() > 0 ? reach : Formula::apply(Kind::Abs, {reach})});
}

/// One step that does what both do.
Reindex composed(const Reindex& first, const Reindex& second) {
  Reindex both{second.extents};
  for (const Reindex::Source& source : first.sources) {
    Reindex::Source& own = both.sources.emplace_back(Reindex::Source{source.name, source.start});
    for (const auto& [axis, step] : source.terms) {
      const Reindex::Source& next = second.sources[axis];
      for (const Reindex::Term& term : next.terms) own.terms.push_back({term.axis, times(step, term.step)});
      if (next.start.as_integer() == 0) continue;
      const Formula offset = times(step, next.start);
      own.start = own.start.as_integer() == 0 ? offset : Formula::apply(Kind::Add, {own.start, offset});
    }
  }
  return both;
}

/// The same view, with one step for those that reindex it last.
View with_last_steps_joined(View view) {
  for (std::vector<ViewStep>& steps = view.steps; steps.size() > 1; steps.pop_back()) {
    auto* first = std::get_if<Reindex>(&steps[steps.size() - 2]);
    const auto* second = std::get_if<Reindex>(&steps.back());
    if (first == nullptr || second == nullptr) break;
    *first = composed(*first, *second);
  }
  return view;
}

/// Fixes the axes that have `places` at those.
Reindex selection(const std::vector<Formula>& shape, const std::map<int, Formula>& places) {
  Reindex part;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (places.contains(axis)) {
      part.sources.push_back({.start = places.at(axis)});
    } else {
      part.sources.push_back({.terms = {{static_cast<int>(part.extents.size()), Formula::integer(1)}}});
      part.extents.push_back(shape[axis]);
    }
  }
  return part;
}

}  // namespace

Statement add_to_windows(Movers& movers, const Movers::Place& from, const Movers::Place& to,
                         const std::vector<Formula>& shape, Signature& program) {
  Movers::Place target{with_last_steps_joined(to.view), to.element};
  auto* view = to.view.steps.empty() ? nullptr : std::get_if<Reindex>(&target.view.steps.back());
  std::map<int, Formula> places;
  std::optional<Formula> are_apart;
  for (const Reindex::Source& source : view != nullptr ? view->sources : std::vector<Reindex::Source>()) {
    if (source.terms.size() != 2) continue;
    // The window is the one with a static extent, or else the later.
    const auto rank = [&](const Reindex::Term& term) {
      return std::pair(shape[term.axis].as_integer().has_value(), term.axis);
    };
    const auto [slide, window] = std::ranges::minmax(source.terms, {}, rank);
    const Formula is_apart = passes(*view, slide, window);
    if (is_apart.as_integer() == 1 || passes(*view, window, slide).as_integer() == 1 ||
        has_position(shape[window.axis]) || places.contains(window.axis))
      continue;
    places[window.axis] = Formula::leaf(Kind::Position, add_dimension(program, {"TAP", shape[window.axis]}));
    are_apart = are_apart && are_apart->as_integer() == 0 ? *are_apart
                : are_apart && !is_apart.as_integer()     ? Formula::apply(Kind::And, {*are_apart, is_apart})
                                                          : is_apart;
  }
  if (!are_apart) return movers.add(from, to, shape.size());

  const Reindex one = selection(shape, places);
  *view = composed(*view, one);
  Statement loops = movers.add({{from.view.tensor, {one}}, from.element}, target, one.extents.size());
  for (const auto& each : places) loops = {Loop{each.second.index, 1, false, {loops}}};
  if (are_apart->as_integer()) return loops;
  return {Branch{*are_apart, {movers.add(from, to, shape.size())}, {std::move(loops)}}};
}

}  // namespace tkw::gradient
