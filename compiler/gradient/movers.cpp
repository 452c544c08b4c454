#include "compiler/gradient/movers.h"

#include <algorithm>
#include <utility>

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/calls.h"

namespace tkw::gradient {
namespace {

using namespace program;

/// Takes out of a view the axes along which it repeats its tensor. Gives, for each axis that it had, whether it stays.
std::vector<bool> drop_repeats(View& view, size_t rank) {
  std::vector<bool> kept(rank, true);
  auto* step = view.steps.empty() ? nullptr : std::get_if<Reindex>(&view.steps.back());
  for (int axis = static_cast<int>(rank) - 1; step != nullptr && axis >= 0; --axis) {
    const auto moves_along = [&](const Reindex::Source& source) {
      return std::ranges::count(source.terms, axis, &Reindex::Term::axis) > 0;
    };
    if (std::ranges::any_of(step->sources, moves_along)) continue;
    kept[axis] = false;
    step->extents.erase(step->extents.begin() + axis);
    for (Reindex::Source& source : step->sources) {
      for (Reindex::Term& term : source.terms) term.axis -= term.axis > axis ? 1 : 0;
    }
  }
  return kept;
}

}  // namespace

int Movers::kernel_for(Element source, Element target, const std::vector<bool>& kept, Way way) {
  const auto [entry, is_new] = kernels_.try_emplace({source, target, kept, way});
  if (!is_new) return entry->second;
  const bool adds = way != Way::Copies;
  Kernel kernel{.name = adds ? "accumulate" : "copy"};
  Algebra b(kernel);
  Parameter from{.name = "x", .element = source};
  Parameter to{.name = "y", .element = target, .access = adds ? Access::InOut : Access::Out, .overwritten = !adds};
  for (int axis = 0; axis < std::ssize(kept); ++axis) {
    kernel.dims.add({.name = "D" + std::to_string(axis)});
    from.dims.push_back(axis);
    if (kept[axis]) to.dims.push_back(axis);
  }
  const ParamId x = b.add_param(from);
  const ParamId y = b.add_param(to);
  const ValueId held = adds ? b.promote(b.load(y, b.own_positions(y))) : ValueId();
  ValueId data = b.load(x, b.own_positions(x));
  if (adds) data = b.sum(b.convert(data, b.element(held)), dims_of(from) - dims_of(to));
  if (way == Way::AddsScaled) {
    const ParamId factor = b.add_param({.name = "factor", .element = b.element(held), .is_tensor = false});
    data = b.times(b.value(Opcode::Scalar, {}, {b.element(held)}, {.param = factor}), data);
  }
  b.write(Opcode::Store, y, b.plus(held, data), {}, b.own_positions(y));
  return entry->second = add_to(unit_, std::move(kernel)).index;
}

Statement Movers::copy(Place from, Place to, size_t rank) {
  const int kernel = kernel_for(from.element, to.element, std::vector(rank, true), Way::Copies);
  return {Call{.callee = kernel, .operands = {std::move(from.view), std::move(to.view)}}};
}

Statement Movers::add(Place from, Place to, size_t rank) {
  const int kernel = kernel_for(from.element, to.element, drop_repeats(to.view, rank), Way::Adds);
  return {Call{.callee = kernel, .operands = {std::move(from.view), std::move(to.view)}}};
}

Statement Movers::add_sum(Place from, Place to, size_t rank, const Formula& factor) {
  const Way way = factor == Formula::constant(1.0) ? Way::Adds : Way::AddsScaled;
  Call call{.callee = kernel_for(from.element, to.element, std::vector(rank, false), way),
            .operands = {std::move(from.view), std::move(to.view)}};
  if (way == Way::AddsScaled) call.operands.emplace_back(factor);
  return {std::move(call)};
}

}  // namespace tkw::gradient
