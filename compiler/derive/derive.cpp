#include "compiler/derive/derive.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/extent_classes.h"
#include "compiler/analysis/launch_facts.h"
#include "compiler/derive/notes.h"
#include "compiler/derive/sizes.h"
#include "compiler/ir/symbols.h"
#include "compiler/support/deep_stack.h"

namespace tkw::derive {
namespace {

/// One workgroup makes short work of tiles of this many elements.
constexpr double kSmallKernel = 4096;

/// This stage recurses from a value to its operands, so the length of the kernel sets the depth.
void with_stack_for(const Kernel& kernel, const std::function<void()>& work) {
  constexpr size_t kShortGraph = 128;
  constexpr size_t kStackPerOp = 8192;
  const size_t ops = kernel.ops.size();
  ops <= kShortGraph ? work() : run_with_stack((ops + (8 * kShortGraph)) * kStackPerOp, work);
}

Note as_written_because(const Kernel& source, const Note& why) {
  return {why.loc,
          (source.grid.empty() ? "one workgroup runs the kernel as written: " : "nothing more is cut: ") + why.text,
          true};
}

}  // namespace

Deriver::Deriver(const Kernel& source, bool is_pinned) : as_written_{source} {
  const bool has_steps =
      std::ranges::any_of(source.dims, [](const ir::Dim& dim) { return dim.derived_step.has_value(); });
  const bool is_free = is_unconstrained(source);
  const std::optional<Note> obstacle =
      is_pinned && !has_steps ? Note{source.loc, "an option of a pass is pinned"} : obstacle_in(source);
  applies_ = is_free || (is_partly_constrained(source) && (has_steps || !obstacle));
  if (!applies_) return;
  const analysis::LaunchFacts known(source, {}, ir::first_of_each(source));
  for (const DimId dim : source.dims.ids()) bounds_.push_back(known.extent(dim).max);
  if (obstacle) {
    as_written_.notes = {as_written_because(source, *obstacle)};
    return;
  }
  Kernel graph;
  with_stack_for(source, [&] { graph = graph_of(source); });
  freedom_ = freedom_of(graph);
  std::vector<int64_t> sizes = bounds_;
  for (const auto& [dim, size] : freedom_.given) sizes[dim.index] = size;
  const bool is_small = !has_steps && std::ranges::all_of(freedom_.tiles, [&](DimSet tile) {
    return volume_of(tile, sizes) <= kSmallKernel;
  });
  if (is_free) {
    as_written_.notes = {
        as_written_because(source, {source.loc, is_small ? "it is small" : "no plan of its cut fits"})};
    as_written_.notes[0].holds_back = false;
  }
  if (!is_small) graph_ = std::move(graph);
}

std::vector<Staging> Deriver::stagings() const {
  return graph_ && is_unconstrained(as_written_.kernel) ? stagings_of(*graph_) : std::vector<Staging>();
}

bool Deriver::owns(const Kernel& kernel) {
  const std::scoped_lock lock(mutex_);
  return &kernel == &as_written_.kernel || std::ranges::any_of(attempts_, [&](const auto& each) {
    const auto* derived = std::get_if<Derived>(&each.second);
    return derived != nullptr && &derived->kernel == &kernel;
  });
}

const Derived& Deriver::cut_for(Extents extents, Wholes wholes, const Target& target) {
  if (!graph_) return as_written_;
  const Kernel& source = as_written_.kernel;
  std::vector<int64_t> most(extents.most.begin(), extents.most.end());
  for (const DimId dim : analysis::batch_dims(source)) most[dim.index] = bounds_[dim.index];
  const bool keeps_source = wholes == Wholes::All || (wholes == Wholes::Modest && !is_unconstrained(source) &&
                                                      is_modest(freedom_, most, target));
  if (keeps_source && freedom_.given_steps.empty()) return as_written_;
  // One cut serves a whole class of extents, as one variant of it does.
  for (const DimId dim : analysis::classed_dims(*graph_)) {
    if (most[dim.index] < bounds_[dim.index])
      most[dim.index] = std::min(analysis::class_of_extent(source, dim, most[dim.index]).most, bounds_[dim.index]);
  }
  const std::vector<int64_t> likely = analysis::without_batch(source, extents.likely);
  extents = {most, likely, extents.are_exact && analysis::batch_dims(source).empty()};
  const std::scoped_lock lock(mutex_);
  std::map<DimId, Note> held = freedom_.held;
  DimSet tangled;
  // Each round holds one more dimension whole, and a cut of none has no tangle.
  for (;;) {
    const Cut cut = choose_cut(freedom_, extents, tangled, wholes, target);
    auto found = attempts_.find(cut);
    if (found == attempts_.end()) found = attempts_.emplace(cut, attempt(cut, held)).first;
    if (const auto* derived = std::get_if<Derived>(&found->second)) return *derived;
    const Tangle& tangle = std::get<Tangle>(found->second);
    const DimSet free = tangle.dims - freedom_.given_steps;
    const DimSet candidates = free.empty() ? tangle.dims : free;
    DimId shortest = *candidates.begin();
    for (const DimId dim : candidates) {
      if (extents.most[dim.index] < extents.most[shortest.index]) shortest = dim;
    }
    tangled.insert(shortest);
    held.emplace(shortest, tangle.why);
  }
}

Deriver::Attempt Deriver::attempt(const Cut& cut, const std::map<DimId, Note>& held) const {
  Kernel graph = graph_.value_or(Kernel());
  Derived derived{as_written_.kernel, notes_on(graph, freedom_, cut, held)};
  if (cut == Cut()) return derived;
  declare_cut(graph, freedom_, cut);
  std::variant<Looped, Tangle> outcome;
  with_stack_for(graph, [&] { outcome = write_loops(std::move(graph), cut, freedom_.order); });
  if (const auto* tangle = std::get_if<Tangle>(&outcome))
    return tangle->dims.empty()
               ? Attempt(Derived{as_written_.kernel, {as_written_because(as_written_.kernel, tangle->why)}})
               : *tangle;
  auto& [kernel, notes] = std::get<Looped>(outcome);
  derived.kernel = std::move(kernel);
  derived.is_cut = true;
  derived.notes.insert(derived.notes.end(), notes.begin(), notes.end());
  return derived;
}

}  // namespace tkw::derive
