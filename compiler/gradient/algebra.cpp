#include "compiler/gradient/algebra.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "compiler/derive/folds.h"
#include "compiler/gradient/refusal.h"
#include "compiler/ir/fold.h"
#include "compiler/sema/conversions.h"

namespace tkw::gradient {

Algebra::Algebra(Kernel& graph) : Builder(graph, graph.body) {
  for (const OpId op : graph[graph.body].ops) learn(op);
}

std::optional<Algebra::Key> Algebra::key_of(Opcode code, const std::vector<ValueId>& operands, ir::Type type,
                                            const ir::Attributes& attributes) const {
  if (code == Opcode::Load && kernel[attributes.param].access == Access::InOut) return std::nullopt;
  if (ir::has_function(code)) return std::nullopt;
  std::string text = code == Opcode::Constant ? to_string(attributes.number) : attributes.text;
  if (code == Opcode::Ptx) text += fmt::format(" {} {}", attributes.integer(), attributes.assembly.pack);
  if (attributes.reversed) text = "reversed";
  return Key{code, operands, type, attributes.dims, attributes.param, attributes.combiner, text};
}

void Algebra::learn(OpId id) {
  const Op& op = kernel[id];
  if (op.results.size() != 1) return;
  if (const std::optional<Key> key = key_of(op.code, op.operands, kernel.type(op.result()), op.attributes))
    known_.try_emplace(*key, op.result());
}

void Algebra::restore(OpId op) {
  append(op);
  learn(op);
}

ValueId Algebra::value(Opcode code, std::vector<ValueId> operands, ir::Type type, ir::Attributes attributes) {
  if (const ValueId shorter = simplified(code, operands, type)) return broadcast(shorter, type.dims);
  const std::optional<Key> key = key_of(code, operands, type, attributes);
  if (const auto found = key ? known_.find(*key) : known_.end(); found != known_.end()) return found->second;
  const ValueId made = Builder::value(code, std::move(operands), type, std::move(attributes));
  if (key) known_[*key] = made;
  return made;
}

ValueId Algebra::simplified(Opcode code, const std::vector<ValueId>& operands, ir::Type type) {
  if (!ir::is_elementwise(code) || code == Opcode::Broadcast || operands.empty()) return {};
  std::vector<Number> numbers;
  for (const ValueId operand : operands) {
    if (const std::optional<Number> number = ir::constant_of(kernel, operand)) numbers.push_back(*number);
  }
  const std::optional<Number> folded = numbers.size() == operands.size()
                                           ? ir::fold(code, type.element, element(operands.back()), numbers)
                                           : std::nullopt;
  if (folded) return constant(type.element, *folded);
  const Op& first = kernel.def(operands[0]);
  const bool is_whole = is_integer(type.element);
  switch (code) {
    case Opcode::Add:
    case Opcode::Mul:
    case Opcode::And:
      for (const int i : {0, 1}) {
        const bool has_identity =
            code == Opcode::Mul || (code == Opcode::Add ? is_whole : type.element == Element::Bool);
        if (has_identity && is_number(operands[i], code == Opcode::Add ? 0 : 1)) return operands[1 - i];
      }
      return {};
    case Opcode::Sub: return is_whole && is_number(operands[1], 0) ? operands[0] : ValueId();
    case Opcode::Div: return is_number(operands[1], 1) ? operands[0] : ValueId();
    case Opcode::Neg:
    case Opcode::Not: return first.code == code ? first.operands[0] : ValueId();
    case Opcode::Select:
      if (first.code == Opcode::Not) return select(first.operands[0], operands[2], operands[1]);
      return ir::constant_of(kernel, operands[0]) ? operands[is_number(operands[0], 1) ? 1 : 2] : ValueId();
    case Opcode::Convert: {
      const bool undoes = first.code == Opcode::Convert && element(first.operands[0]) == type.element &&
                          is_float(type.element) && element(operands[0]) == sema::promoted(type.element) &&
                          type.element != Element::E5M2;
      return undoes ? first.operands[0] : ValueId();
    }
    default: return {};
  }
}

bool Algebra::is_number(ValueId x, double number) const {
  const std::optional<Number> known = ir::constant_of(kernel, x);
  return known && to_real(*known) == number;
}

ValueId Algebra::extent(DimId dim) {
  const std::optional<int64_t> known = kernel[dim].extent ? kernel[dim].extent->as_integer() : std::nullopt;
  return known ? i64(std::max<int64_t>(*known, 0)) : leaf(Opcode::Extent, dim);
}

ValueId Algebra::promote(ValueId x) { return convert(x, sema::promoted(element(x))); }

ValueId Algebra::is_within(std::span<const ValueId> positions, std::span<const DimId> dims) {
  ValueId all = boolean(true);
  for (size_t i = 0; i < dims.size(); ++i) {
    if (positions[i] == position(dims[i])) continue;
    all = both(all, apply(Opcode::Le, {i64(0), positions[i]}));
    all = both(all, less(positions[i], extent(dims[i])));
  }
  return all;
}

ValueId Algebra::sum(ValueId x, DimSet over) {
  if (over.empty()) return x;
  const Op& op = kernel.def(x);
  if (op.code == Opcode::Reduce && op.attributes.combiner == Opcode::Add)
    return (derive::folded_dims(kernel, op) & over).empty()
               ? sum(op.operands[0], over | derive::folded_dims(kernel, op))
               : reduce(Opcode::Add, broadcast(x, over), over);
  const bool is_masked = op.code == Opcode::Select && is_number(op.operands[2], 0);
  const Op& inner = is_masked ? kernel.def(op.operands[1]) : op;
  if (is_plain_product(kernel, inner)) {
    const DimSet summed = derive::folded_dims(kernel, inner);
    const DimSet shared = (dims(inner.operands[0]) & dims(inner.operands[1]) & over) - summed;
    for (const int i : {0, 1}) {
      const ValueId condition = is_masked ? op.operands[0] : ValueId();
      if (shared.empty() || (condition && !(dims(inner.operands[i]) - summed).contains(dims(condition)))) continue;
      std::vector<ValueId> operands = inner.operands;
      operands[i] = masked(condition, operands[i]);
      return sum(product(operands[0], operands[1], summed | shared), over - shared);
    }
  }
  return reduce(Opcode::Add, broadcast(x, over), over);
}

ValueId Algebra::product(ValueId a, ValueId b, DimSet over) {
  const ir::Type type{sema::promoted(element(a)), (dims(a) | dims(b)) - over};
  return value(Opcode::Mma, {a, b, broadcast(constant(type.element, int64_t{0}), type.dims)}, type);
}

ValueId Algebra::scan(Opcode combiner, ValueId x, DimId dim, bool reversed) {
  x = broadcast(x, {dim});
  return value(Opcode::Scan, {x}, kernel.type(x), {.dims = {dim}, .combiner = combiner, .reversed = reversed});
}

std::vector<ValueId> Algebra::own_positions(ParamId tensor) {
  std::vector<ValueId> positions;
  for (const int dim : kernel[tensor].dims) positions.push_back(position(DimId(dim)));
  return positions;
}

ValueId Algebra::load(ParamId tensor, const std::vector<ValueId>& indices) {
  ir::Type type{kernel[tensor].element};
  std::vector<ValueId> operands = {constant(type.element, int64_t{0}), boolean(true)};
  for (const ValueId index : indices) type.dims |= dims(operands.emplace_back(index));
  return value(Opcode::Load, std::move(operands), type, {.param = tensor});
}

OpId Algebra::write(Opcode code, ParamId tensor, ValueId data, ValueId mask, const std::vector<ValueId>& indices) {
  std::vector<ValueId> operands = {convert(data, kernel[tensor].element), mask ? mask : boolean(true)};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add(code, std::move(operands), {}, {.param = tensor});
}

std::string Algebra::free_name(const std::string& wanted) const {
  std::string name = wanted;
  const auto is_taken = [&] {
    return std::ranges::any_of(kernel.params, [&](const ir::Param& param) { return param.declared.name == name; }) ||
           std::ranges::count(kernel.dims, name, &ir::Dim::name) > 0;
  };
  for (int number = 2; is_taken(); ++number) name = wanted + std::to_string(number);
  return name;
}

ParamId Algebra::add_param(Parameter declared) {
  declared.name = free_name(declared.name);
  return kernel.params.add({std::move(declared), loc});
}

DimId Algebra::spare_dim(const std::string& name, const Formula& extent, DimSet avoid) {
  for (const DimId dim : spare_ - avoid) {
    if (kernel[dim].extent == extent) return dim;
  }
  if (kernel.dims.size() >= ir::kMaxDeclaredDims)
    throw Refusal{loc, "the gradient of this needs more dimensions than a kernel may have", "split the kernel in two"};
  const DimId dim = kernel.dims.add({.name = free_name(name), .loc = loc, .extent = extent});
  spare_.insert(dim);
  return dim;
}

ValueId Algebra::named(ValueId x, const std::string& name) {
  const Opcode code = kernel.def(x).code;
  const bool is_trivial =
      ir::is_leaf(code) || code == Opcode::Load || code == Opcode::Convert || code == Opcode::Broadcast;
  if (kernel[x].name.empty() && !is_trivial) kernel[x].name = name;
  return x;
}

bool is_in_place(const Kernel& graph, const Op& access) {
  return std::ranges::equal(ir::indices_of(access), graph[access.attributes.param].dims, [&](ValueId index, int dim) {
    return graph.def(index).code == Opcode::Position && graph.def(index).attributes.dims[0].index == dim;
  });
}

bool is_plain_product(const Kernel& graph, const Op& op) {
  return op.code == Opcode::Mma && ir::term_masks_of(op).empty() &&
         ir::constant_of(graph, op.operands[ir::kAccumulatorOperand]) == Number(0.0);
}

std::vector<DimId> axes_of(const Parameter& tensor) {
  std::vector<DimId> axes;
  for (const int dim : tensor.dims) axes.emplace_back(dim);
  return axes;
}

DimSet dims_of(const Parameter& tensor) {
  DimSet dims;
  for (const int dim : tensor.dims) dims.insert(DimId(dim));
  return dims;
}

}  // namespace tkw::gradient
