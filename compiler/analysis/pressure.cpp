#include "compiler/analysis/pressure.h"

#include <algorithm>
#include <utility>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/load_vectors.h"
#include "compiler/analysis/products.h"
#include "compiler/support/arithmetic.h"

namespace tkw::analysis {
namespace {

/// A product of `Fragments` starts while the next ones arrive, and needs some room between the two sets.
constexpr int kSliceRegisters = 8;

/// Whether elementwise work is put off past `op`, so that its operands stay live.
bool leaves_work_pending(const Op& op) {
  return op.code == Opcode::Barrier || op.code == Opcode::Release || op.code == Opcode::ProxyFence ||
         op.code == Opcode::Buffer;
}

}  // namespace

int registers_of(const Kernel& kernel, ValueId id) {
  const Value& value = kernel[id];
  if (value.home != Home::Registers && value.home != Home::InFlight) return 0;
  const Op* source = &kernel.def(id);
  if (source->code == Opcode::Loop) {
    const std::vector<ValueId>& arguments = kernel[source->regions[0]].arguments;
    const auto place = std::ranges::find(arguments, id) - arguments.begin();
    if (place < std::ssize(arguments))
      source = &kernel.def(kernel[kernel[source->regions[0]].ops.back()].operands[place - 1]);
  }
  const int64_t distinct = value.layout.size(Axis::Register) / copies_per_element(*source);
  const int partial = value.home == Home::InFlight ? partial_sum_registers(*source) : 0;
  // A vector of less than a word still arrives in a register of its own.
  const int vector = source->code == Opcode::SharedLoad ? source->attributes.transfer.vector : 1;
  const int per_register = std::min(vector > 1 ? vector : 4, 4 / std::min(shared_bytes_of(value.type.element), 4));
  return static_cast<int>(ceil_div(distinct, per_register) * ceil_div(shared_bytes_of(value.type.element), 4)) +
         partial;
}

Pressure::Pressure(const Kernel& kernel, OpId last) : kernel_(kernel), structure_(kernel), last_(last) {
  visit(kernel.body, {});
}

int Pressure::registers_in(const std::set<ValueId>& live) const {
  int total = 0;
  for (const ValueId value : live) total += registers_of(kernel_, value);
  return total;
}

void Pressure::measure(const std::set<ValueId>& live, OpId id) {
  if (last_ && structure_.position(id) > structure_.last_position(last_)) return;
  const Op& op = kernel_[id];
  const bool fragments = op.code == Opcode::Mma && !multiplies_from_shared(op);
  int total = registers_in(live);
  if (fragments && kernel_[op.operands[1]].home == Home::Shared) {
    total += kFragmentRegisters;
  } else if (fragments) {
    total += registers_in({op.operands[0], op.operands[1]}) + kSliceRegisters;
  }
  // `ptxas` starts about half of the partial sums before it adds the first.
  if (fragments && has_partial_sums(op)) total += registers_of(kernel_, op.result()) / 2;
  peak_with_loads = std::max(peak_with_loads, total);
  if (total <= peak || op.code == Opcode::Load || op.code == Opcode::SharedLoad) return;
  peak = total;
  culprits = live;
  loc = op.loc;
}

void Pressure::visit(BlockId block, std::set<ValueId> live) {
  const std::vector<OpId>& ops = kernel_[block].ops;
  std::vector<Stretch> open;  // Whose `live` is still being counted, the earliest last.
  const auto close = [&] {
    for (Stretch& stretch : std::exchange(open, {})) {
      if (stretch.loads.empty()) continue;
      stretch.live += registers_in(live);
      stretches.push_back(std::move(stretch));
    }
  };
  for (auto id = ops.rbegin(); id != ops.rend(); ++id) {
    const Op& op = kernel_[*id];
    if (ends_batches(op)) {
      if (!leaves_work_pending(op)) close();
      open.push_back({.end = *id});
    } else if (op.code == Opcode::Load && kernel_[op.result()].home == Home::Registers) {
      for (Stretch& later : std::span(open).first(open.size() - 1)) later.live += registers_of(kernel_, op.result());
      open.back().loads.push_back(*id);
    }
    const bool collective =
        op.code == Opcode::Reduce || op.code == Opcode::Partial || has_function(op.code) || op.code == Opcode::Sort;
    const bool loads = op.code == Opcode::Load || op.code == Opcode::SharedLoad;
    // Beside tensor memory, `ptxas` does not bring the pending work forward to free its operands.
    const bool holds = op.code == Opcode::Release && kernel_.team.tensor_columns > 0;
    if (collective || loads || holds || op.code == Opcode::Mma || op.code == Opcode::Await ||
        op.code == Opcode::Barrier)
      measure(live, *id);
    for (const ValueId result : op.results) live.erase(result);
    if (!op.regions.empty()) visit_regions(*id, live);
    // An `Await` without a result only names its product.
    const bool names_only = op.code == Opcode::Await && op.results.empty();
    live.insert(op.operands.begin() + (names_only ? 1 : 0), op.operands.end());
    if (op.code == Opcode::Yield || op.code == Opcode::Await || op.code == Opcode::TensorStore) measure(live, *id);
  }
  close();
}

void Pressure::visit_regions(OpId id, std::set<ValueId>& live) {
  const Op& op = kernel_[id];
  std::set<ValueId> used;
  for (const BlockId region : op.regions) {
    walk(kernel_, region, [&](OpId inner) {
      for (const ValueId operand : kernel_[inner].operands) {
        if (!structure_.defined_inside(operand, id)) used.insert(operand);
      }
    });
  }
  // A loop needs what it uses from outside again at its next step.
  if (is_loop(op.code)) live.insert(used.begin(), used.end());
  for (const BlockId region : op.regions) visit(region, live);
  live.insert(used.begin(), used.end());
}

}  // namespace tkw::analysis
