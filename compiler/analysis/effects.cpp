#include "compiler/analysis/effects.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/aliasing.h"

namespace tkw::analysis {
namespace {

/// Channels and copies out have protocols of their own for their slots.
bool guards_itself(const Kernel& kernel, const Effect& effect) {
  return kernel[effect.op].code == Opcode::CopyOut || channel_of(kernel, effect.buffer);
}

/// Whether no step of a loop and no load changes it. `budget` bounds the search.
bool is_settled(const Kernel& kernel, ValueId value, int& budget) {
  const Op& op = kernel.def(value);
  const bool is_pure =
      is_elementwise(op.code) || is_leaf(op.code) || op.code == Opcode::Special || op.code == Opcode::Argument;
  return --budget > 0 && is_pure &&
         std::ranges::all_of(op.operands, [&](ValueId operand) { return is_settled(kernel, operand, budget); });
}

/// Whether it is a tile's coordinate along one dimension, plus a scalar that stays the same.
bool is_own_position(const Kernel& kernel, ValueId index) {
  const Op& op = kernel.def(index);
  if (op.code == Opcode::Convert)
    return kernel.def(op.operands[0]).code == Opcode::Iota && kernel.type(index).element == Element::I64;
  int budget = 200;
  return op.code == Opcode::Add && kernel.type(op.operands[0]).is_scalar() &&
         is_settled(kernel, op.operands[0], budget) && is_own_position(kernel, op.operands[1]);
}

/// Whether an element lies at the same place in both tiles, since their subscripts differ only in scalars.
bool are_in_line(const Kernel& kernel, const Op& a, const Op& b) {
  DimSet placed;
  for (size_t axis = 0; axis < indices_of(a).size(); ++axis) {
    const ValueId index = indices_of(a)[axis];
    if (kernel.type(index).is_scalar() && kernel.type(indices_of(b)[axis]).is_scalar()) continue;
    if (index != indices_of(b)[axis] || !is_own_position(kernel, index)) return false;
    placed |= kernel.type(index).dims;
  }
  return placed == span_of(kernel, a) && placed == span_of(kernel, b);
}

/// Whether each element that both access is accessed by one and the same thread.
bool same_thread(const Kernel& kernel, const Op& a, const Op& b) {
  const Layout& layout = a.attributes.layout;
  // A tensor has at most one copy out, which never meets its own earlier writes.
  if (a.code == Opcode::CopyOut || b.code == Opcode::CopyOut) return a.code == b.code;
  if (layout != b.attributes.layout || (kernel[a.attributes.param].subscripted && !are_in_line(kernel, a, b)))
    return false;
  // Of the threads that hold an element, all read it but only one writes it.
  const bool replicated =
      layout == Layout() || std::ranges::any_of(kThreadAxes, [&](Axis axis) { return layout.replicated(axis); });
  return !replicated || (a.code != Opcode::Load && b.code != Opcode::Load);
}

bool commute(const Op& a, const Op& b) {
  const auto combines = [](const Op& op) {
    return (op.code == Opcode::Atomic && op.results.empty()) || (op.code == Opcode::CopyOut && op.attributes.combines);
  };
  return combines(a) && combines(b) && a.attributes.combiner == b.attributes.combiner;
}

std::string what_meets(const Kernel& kernel, const Effect& earlier, const Effect& later) {
  if (earlier.buffer) {
    const std::string& name = kernel.buffers[later.buffer].name;
    if (earlier.buffer == later.buffer) return name + " in shared memory";
    return fmt::format("the shared memory that {} takes over from {}", name, kernel.buffers[earlier.buffer].name);
  }
  if (!earlier.tensor || !later.tensor) return "global memory, which an atomic with a result orders";
  const std::string& name = kernel[later.tensor].name;
  if (earlier.tensor == later.tensor) return fmt::format("`{}` in global memory", name);
  return fmt::format("`{}`, which may be the same view as `{}`", name, kernel[earlier.tensor].name);
}

}  // namespace

bool is_asynchronous(const Op& op) {
  return multiplies_from_shared(op) || op.attributes.transfer.method == Transfer::Method::Tma;
}

bool overlap(const Buffer& a, const Buffer& b) {
  return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

std::vector<Effect> effects_of(const Kernel& kernel, OpId id) {
  const Op& op = kernel[id];
  std::vector<Effect> effects;
  if (!op.regions.empty() || op.code == Opcode::Yield) return effects;
  const bool fills_tile = has_effects(op.code, kWritesShared);
  for (const ValueId operand : op.operands) {
    if (kernel[operand].home == Home::Shared)
      effects.push_back({.op = id, .buffer = buffer_of(kernel, operand), .writes = fills_tile});
  }
  // A `CopyIn` reads what nothing wrote before, and is waited for before anything writes it.
  if (is_ordering(op)) {
    effects.push_back({.op = id, .writes = true});
  } else if (is_access(op.code) && op.code != Opcode::CopyIn && !is_constant(kernel, op.attributes.param)) {
    effects.push_back({.op = id, .tensor = op.attributes.param, .writes = writes_global(op.code)});
  }
  return effects;
}

bool conflict(const Kernel& kernel, const Effect& earlier, const Effect& later) {
  if ((!earlier.writes && !later.writes) || bool(earlier.buffer) != bool(later.buffer)) return false;
  if (earlier.buffer) {
    if (earlier.buffer == later.buffer) return !guards_itself(kernel, earlier);
    return overlap(kernel.buffers[earlier.buffer], kernel.buffers[later.buffer]);
  }
  if (!earlier.tensor || !later.tensor) return true;
  const Op& first = kernel[earlier.op];
  const Op& second = kernel[later.op];
  return may_alias(kernel, earlier.tensor, later.tensor) && !commute(first, second) &&
         !same_thread(kernel, first, second);
}

std::string describe_hazard(const Kernel& kernel, const Effect& earlier, const Effect& later) {
  return fmt::format("{} after {} of {}: line {}, then line {}", later.writes ? "write" : "read",
                     earlier.writes ? "write" : "read", what_meets(kernel, earlier, later), kernel[earlier.op].loc.line,
                     kernel[later.op].loc.line);
}

}  // namespace tkw::analysis
