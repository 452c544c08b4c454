#include "compiler/sema/tuning/marks.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <set>

#include "compiler/ir/aliasing.h"

namespace tkw::sema {
namespace {

using ir::Op;
using ir::Opcode;
using ir::OpId;
using ir::ValueId;

/// Every mark along `dims` but the ticket.
Marks every_mark(const TunedCuts& cuts, DimSet dims) {
  Marks marks;
  for (const Mark mark : {Mark::Past, Mark::Order, Mark::Part, Mark::Place, Mark::Group, Mark::Within, Mark::Edges})
    marks[mark] = dims;
  marks[Mark::Size] = cuts.with_kin(dims);
  return marks;
}

std::optional<int64_t> integer_of(const ir::Kernel& kernel, ValueId value) {
  const std::optional<Number> number = constant_of(kernel, value);
  return number && is_integer(kernel.type(value).element) ? std::optional(std::get<int64_t>(*number)) : std::nullopt;
}

/// The size of the aligned blocks of positions that `position code constant` tells apart or stays within, if any.
uint64_t block_size(Opcode code, int64_t constant) {
  constexpr int64_t kLargestBits = 32;
  const auto bits = static_cast<uint64_t>(constant < 0 ? ~constant : constant);
  if (code == Opcode::Div || code == Opcode::Mod) return constant > 0 ? constant : 0;
  if (code == Opcode::Shr) return constant >= 0 && constant < kLargestBits ? uint64_t{1} << constant : 0;
  return code == Opcode::And || code == Opcode::Or || code == Opcode::Xor ? std::bit_ceil(bits + 1) : 0;
}

}  // namespace

DimSet Marks::marked() const {
  DimSet dims;
  for (const Mark mark : kHarmfulMarks) dims |= (*this)[mark];
  return dims;
}

Marks& Marks::operator|=(const Marks& other) {
  for (size_t i = 0; i < dims_.size(); ++i) dims_[i] |= other.dims_[i];
  return *this;
}

Marks Marks::operator-(const Marks& other) const {
  Marks rest;
  for (size_t i = 0; i < dims_.size(); ++i) rest.dims_[i] = dims_[i] - other.dims_[i];
  return rest;
}

ValueId condition_of(const ir::Kernel& kernel, const Op& control) {
  return (control.code == Opcode::If ? control : kernel[kernel[control.regions[0]].ops.back()]).operands[0];
}

DimSet crossed_by(const ir::Kernel& kernel, const Op& op) {
  if (op.code == Opcode::Mma) return span_of(kernel, op) - kernel.type(op.result()).dims;
  if (!is_across_tile(op.code)) return {};
  DimSet dims;
  for (const DimId dim : op.attributes.dims) dims.insert(dim);
  return op.code == Opcode::TopK ? DimSet{op.attributes.dims[0]} : dims;
}

Marking::Marking(const ir::Kernel& kernel, const TunedCuts& cuts)
    : kernel_(kernel), cuts_(cuts), structure_(kernel), nodes_(kernel.values.size()) {
  for (const OpId id : structure_.global_writes()) writes_[kernel[id].attributes.param].push_back(id);
  // Backwards, so that a region is complete before the operation that has it.
  for (auto id = structure_.ops().rbegin(); id != structure_.ops().rend(); ++id) {
    const Op& op = kernel[*id];
    DimSet& selective = selective_[structure_.block(*id)];
    selective |= tuned(crossed_by(kernel, op));
    for (const ir::BlockId region : op.regions) selective |= selective_[region];
    const bool chooses = op.code == Opcode::Min || op.code == Opcode::Max || op.code == Opcode::Abs;
    for (const ValueId operand : op.operands) {
      if (chooses || kernel.type(operand).element == Element::Bool) selective |= tuned(kernel.type(operand).dims);
    }
  }
  for (const OpId id : structure_.ops()) connect(id);
  for (const OpId id : structure_.ops()) connect_control(id);
  settle();
}

Marks Marking::of(std::span<const ValueId> values) const {
  Marks all;
  for (const ValueId value : values) all |= of(value);
  return all;
}

Marks Marking::of_guard(const Op& control) const {
  const Input guard = guard_of(control);
  return of(guard.value) - guard.dropped;
}

Marks Marking::of_write(const Op& write) const {
  Marks marks;
  // A tile with two names for a dimension holds only the pairs of positions that no cut parts.
  marks[Mark::Order] = paired(kernel_, span_of(kernel_, write)) & cuts_.dims();
  marks[Mark::Edges] = marks[Mark::Order] & node(write.operands[ir::kMaskOperand]).blocks;
  return marks;
}

DimSet Marking::unbalanced(const Marks& marks) const {
  // The past of a loop starts at the workgroup's share, so it is no help if that is tuned.
  const DimSet past = marks[Mark::Past] - cuts_.shares;
  const DimSet order = marks[Mark::Order];
  const DimSet scans = order & (past | marks[Mark::Ticket] | (marks[Mark::Edges] - marks[Mark::Part]));
  const DimSet twice = (marks[Mark::Size] & (marks[Mark::Place] | past)) | (marks[Mark::Place] & past);
  const DimSet positions = ((twice & marks[Mark::Within]) | marks[Mark::Ticket]) - order - marks[Mark::Part];
  Marks rest = marks - every_mark(cuts_, (scans | positions) & marks.marked());
  rest[Mark::Size] = rest[Mark::Size] - marks[Mark::Ticket];
  return rest.marked();
}

ValueId Marking::cause(std::span<const ValueId> values, Mark mark, DimId dim) const {
  std::set<ValueId> seen;
  for (std::deque pending(values.begin(), values.end()); !pending.empty(); pending.pop_front()) {
    const ValueId value = pending.front();
    if (!of(value).has(mark, dim) || !seen.insert(value).second) continue;
    if (node(value).own.has(mark, dim)) return value;
    for (const Input& input : node(value).inputs) {
      if (!input.dropped.has(mark, dim)) pending.push_back(input.value);
    }
  }
  return {};
}

std::vector<bool> Marking::reached_from(std::span<const ValueId> values) const {
  std::vector<bool> reached(nodes_.size());
  for (std::vector pending(values.begin(), values.end()); !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (reached[value.index]) continue;
    reached[value.index] = true;
    for (const Input& input : node(value).inputs) pending.push_back(input.value);
  }
  return reached;
}

/// The dimension whose positions `value` is, perhaps converted or masked.
DimId Marking::position_behind(ValueId value) const {
  const Op* op = &kernel_.def(value);
  if (op->code == Opcode::Select && constant_of(kernel_, op->operands[2])) op = &kernel_.def(op->operands[1]);
  if (op->code == Opcode::Convert) op = &kernel_.def(op->operands[0]);
  return op->code == Opcode::Position ? kernel_.original(op->attributes.dims[0]) : DimId();
}

DimSet Marking::blocks_made_by(const Op& op) const {
  if (!is_elementwise(op.code) || op.operands.size() != 2) return {};
  const DimId dim = position_behind(op.operands[0]);
  if (!cuts_.dims().contains(dim)) return {};
  if (op.code == Opcode::Eq && position_behind(op.operands[1]) == dim) return {dim};
  const std::optional<int64_t> constant = integer_of(kernel_, op.operands[1]);
  const uint64_t size = constant ? block_size(op.code, *constant) : 0;
  return size != 0 && cuts_.granule.at(dim) % size == 0 ? DimSet{dim} : DimSet{};
}

Marks Marking::brought_by(OpId id) const {
  const Op& op = kernel_[id];
  Marks marks = op.code == Opcode::Load ? brought_by_load(id) : brought_by_collective(op);
  if (op.code == Opcode::Symbol && cuts_.cut_by.contains(op.attributes.symbol)) {
    marks[Mark::Size] = cuts_.cut_by.at(op.attributes.symbol);
  }
  if (op.code == Opcode::Group) marks[Mark::Place] = marks[Mark::Group] = cuts_.shares & DimSet{op.attributes.dims[0]};
  if (op.code == Opcode::Atomic) marks[Mark::Ticket] = cuts_.dims() | DimSet{kNoDim};
  return marks;
}

Marks Marking::brought_by_collective(const Op& op) const {
  DimSet crossed = crossed_by(kernel_, op);
  DimSet blocks;
  if (op.code == Opcode::Gather) {
    for (size_t i = 0; i < op.attributes.dims.size(); ++i) {
      const DimId dim = op.attributes.dims[i];
      const ValueId position = op.operands[i + 2];
      const bool renames = kernel_.def(position).code == Opcode::Position;
      if (renames && position_behind(position) == kernel_.original(dim)) crossed = crossed - DimSet{dim};
      blocks |= node(position).blocks;
    }
    // An `else` for each position can stand in for what the neighbouring tiles hold.
    blocks |= originals(kernel_, kernel_.type(op.operands[1]).dims);
  } else if (!is_scan(op.code)) {
    for (const ValueId operand : op.operands) blocks |= node(operand).blocks;
  }
  const DimSet dims = tuned(crossed);
  if (dims.empty()) return {};

  Marks marks;
  const DimSet removed = dims - originals(kernel_, kernel_.type(op.result()).dims);
  const bool is_extreme = op.attributes.combiner == Opcode::Min || op.attributes.combiner == Opcode::Max;
  const bool finds_an_end =
      op.code == Opcode::Reduce && is_extreme && removed.contains(position_behind(op.operands[0]));
  marks[finds_an_end ? Mark::Place : Mark::Part] = removed;
  marks[Mark::Order] = (dims - removed) | (dims & paired(kernel_, span_of(kernel_, op)));
  marks[Mark::Edges] = marks[Mark::Order] & blocks;
  return marks;
}

/// A tensor that a loop writes carries values from step to step as a `var` does.
Marks Marking::brought_by_load(OpId id) const {
  const auto writes = writes_.find(kernel_[id].attributes.param);
  if (writes == writes_.end()) return {};
  const auto position = [&](OpId op) { return structure_.position(op); };
  const DimSet spanned = originals(kernel_, span_of(kernel_, kernel_[id]));
  Marks marks;
  for (OpId loop = structure_.loop_of(id); loop; loop = structure_.loop_of(loop)) {
    const auto write = std::ranges::lower_bound(writes->second, position(loop), {}, position);
    if (write == writes->second.end() || !structure_.contains(loop, *write)) continue;
    for (const DimId dim : kernel_[loop].attributes.dims) {
      if (!cuts_.steps.contains(dim)) continue;
      if (!spanned.contains(dim)) marks[Mark::Past].insert(dim);
      if (reads_a_neighbours_write(id, *write, loop, dim)) marks[Mark::Order].insert(dim);
    }
  }
  return marks;
}

/// Whether `load` is the tile of `store` shifted along `dim`, so that it is written in part when it is read.
bool Marking::reads_a_neighbours_write(OpId load, OpId store, OpId loop, DimId dim) const {
  int64_t shift = 0;
  for (size_t axis = 0; axis < indices_of(kernel_[load]).size(); ++axis) {
    const ValueId index = indices_of(kernel_[load])[axis];
    const DimId written = position_behind(indices_of(kernel_[store])[axis]);
    const Op& sum = kernel_.def(index);
    const bool is_shifted = written == dim && (sum.code == Opcode::Add || sum.code == Opcode::Sub);
    if (!written || position_behind(is_shifted ? sum.operands[0] : index) != written) return false;
    if (!is_shifted) continue;
    const int64_t amount = std::clamp<int64_t>(integer_of(kernel_, sum.operands[1]).value_or(0), -1, 1);
    shift = sum.code == Opcode::Add ? amount : -amount;
  }
  const bool looks_back = (shift < 0) != kernel_[loop].attributes.reversed;
  return shift != 0 && looks_back == (structure_.position(load) < structure_.position(store));
}

/// A test on a whole step is taken for a shortcut if what it guards decides for each element again.
Marking::Input Marking::guard_of(const Op& control) const {
  const ValueId condition = condition_of(kernel_, control);
  DimSet shortcuts = selective_.at(control.regions[1]);
  if (control.code == Opcode::If) shortcuts |= selective_.at(control.regions[0]);
  return {condition, node(condition).is_fixed ? Marks() : every_mark(cuts_, shortcuts - cuts_.shares)};
}

void Marking::connect(ValueId value, const Input& input) {
  node(value).inputs.push_back(input);
  node(input.value).users.push_back(value);
}

void Marking::connect(OpId id) {
  const Op& op = kernel_[id];
  for (const ir::Carried& carried : carried_by(kernel_, id)) {
    node(carried.result).is_fixed = false;
    for (const ValueId argument : carried.arguments) node(argument).is_fixed = false;
  }
  if (!op.regions.empty()) return;
  for (const ValueId result : op.results) {
    Node& made = node(result);
    made.own = brought_by(id);
    made.blocks = blocks_made_by(op);
    made.is_fixed = op.code == Opcode::Constant || op.code == Opcode::Symbol || is_elementwise(op.code);
    if (op.code == Opcode::Atomic) continue;
    for (int i = 0; i < std::ssize(op.operands); ++i) {
      const bool is_subscript = op.code == Opcode::Load && i >= ir::kFirstIndexOperand;
      Input input{.value = op.operands[i], .decides = is_subscript || (op.code == Opcode::Select && i == 0)};
      // A workgroup that finds its own part of a written tensor by `group` reads back what it put there.
      if (is_subscript && writes_.contains(op.attributes.param)) {
        input.dropped[Mark::Place] = input.dropped[Mark::Group] = cuts_.shares;
      }
      connect(result, input);
      made.is_fixed &= node(input.value).is_fixed;
      if (is_elementwise(op.code)) made.blocks |= node(input.value).blocks;
    }
  }
}

void Marking::connect_control(OpId id) {
  const Op& op = kernel_[id];
  DimSet looped;
  for (const DimId dim : op.attributes.dims) looped |= DimSet{dim} & cuts_.dims();
  for (const ir::Carried& carried : carried_by(kernel_, id)) {
    const ValueId first = value_of(kernel_, carried.sources.front());
    const ValueId next = value_of(kernel_, carried.sources.back());
    std::vector<ValueId> values = carried.arguments;
    values.push_back(carried.result);
    const bool changes = op.code == Opcode::If ? first != next : next != carried.arguments.back();
    for (const ValueId value : values) {
      connect(value, {first});
      if (!changes) continue;
      connect(value, {next, every_mark(cuts_, looped)});
      if (op.code != Opcode::For) connect(value, guard_of(op));
      if (value == carried.result) node(value).own[Mark::Part] = looped & cuts_.shares;
      if (value != carried.result) node(value).own[Mark::Past] = looped;
    }
  }
}

void Marking::settle() {
  std::deque<ValueId> pending;
  for (const ValueId value : kernel_.values.ids()) pending.push_back(value);
  for (; !pending.empty(); pending.pop_front()) {
    const ValueId value = pending.front();
    Marks marks = node(value).own;
    for (const Input& input : node(value).inputs) {
      const Marks passed = of(input.value) - input.dropped;
      marks |= passed;
      if (input.decides) marks[Mark::Edges] |= passed[Mark::Within] | passed[Mark::Place];
    }
    const ir::Type& type = kernel_.type(value);
    if (!is_float(type.element)) marks[Mark::Within] |= tuned(type.dims) & (marks[Mark::Size] | marks[Mark::Place]);
    if (marks == of(value)) continue;
    node(value).marks = marks;
    pending.insert(pending.end(), node(value).users.begin(), node(value).users.end());
  }
}

}  // namespace tkw::sema
