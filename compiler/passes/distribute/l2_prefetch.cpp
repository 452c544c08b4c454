#include "compiler/passes/distribute/l2_prefetch.h"

#include <algorithm>

#include "compiler/analysis/grid_dependence.h"
#include "compiler/analysis/precomputable.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/canonical/positions.h"

namespace tkw::passes {
namespace {

/// Asking for a larger step takes longer than the wait, and holds up the loads behind it.
constexpr int kMostStepBytes = 32768;

}  // namespace

L2Prefetch::L2Prefetch(Kernel& kernel, Context& context) : known_(context.known) {
  if (!context.target.overlaps_launches || kernel.team.producer_waves == 0 ||
      std::ranges::any_of(kernel.channels, is_copied_by_threads))
    return;
  const Structure structure(kernel);
  GridDependence dependence(kernel, structure);
  int bytes = 0;
  for (const OpId id : structure.copies_in()) {
    const Op& op = kernel[id];
    std::vector<ValueId> inputs(op.operands.begin(), op.operands.end() - 1);
    const DimSet own = dependence.of(inputs);
    for (OpId outer = structure.parent(id); outer; outer = structure.parent(outer))
      std::ranges::copy(control_operands(kernel[outer]), std::back_inserter(inputs));
    // A producer that reads memory waits before all else.
    if (reads_memory(kernel, inputs)) return;
    const OpId loop = structure.parent(id);
    if (!loop_ && loop && !structure.parent(loop) && kernel[loop].code == Opcode::Loop) loop_ = loop;
    if (!loop_ || loop != loop_) continue;
    Copy& copy = copies_.emplace_back(Copy{id});
    for (const DimId dim : kernel.grid) {
      if (!own.contains(dim)) copy.sharers.insert(dim);
    }
    bytes += tile_bytes(kernel[op.operands.back()]);
  }
  if (copies_.empty()) return;
  steps_ =
      context.choices.pick("warm", bytes <= kMostStepBytes ? std::vector<int64_t>{1, 4, 0} : std::vector<int64_t>{0, 1},
                           {}, std::vector<int64_t>{4});
}

void L2Prefetch::append(Builder& b) const {
  Kernel& kernel = b.kernel;
  const Op& loop = kernel[loop_];
  const auto everything = [](ValueId) { return true; };
  b.loop(b.i64(0), b.i64(steps_), b.i64(1), {}, [&](std::span<const ValueId> round) {
    for (const Copy& copy : copies_) {
      ValueId step = round[0];
      for (const DimId dim : copy.sharers) {
        step = b.apply(Opcode::Mul, {step, host_value(b, known_, known_.fold(group_count(kernel, dim)))});
        step = b.apply(Opcode::Add, {step, b.leaf(Opcode::Group, dim)});
      }
      Cloner cloner(b);
      const auto bound = [&](int operand) { return cloner.clone_slice(loop.operands[operand], everything); };
      const ValueId counter = b.apply(Opcode::Add, {bound(0), b.apply(Opcode::Mul, {step, bound(2)})});
      cloner.map[counter_of(kernel, loop)] = counter;
      b.when(b.apply(Opcode::Lt, {counter, bound(1)}), [&] {
        const Op& op = kernel[copy.op];
        const ValueId slot = op.operands.back();
        cloner.map[slot] = b.value(Opcode::Buffer, {}, kernel.type(slot), {.buffer = buffer_of(kernel, slot)});
        copy_placement(kernel, cloner(slot), slot);
        for (const ValueId operand : op.operands) cloner.clone_slice(operand, everything);
        Op& warm = kernel[cloner.clone(copy.op)];
        warm.code = Opcode::Warm;
        warm.attributes.channel = {};
      });
    }
    return std::vector<ValueId>();
  });
}

}  // namespace tkw::passes
