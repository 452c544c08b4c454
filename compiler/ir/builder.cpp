#include "compiler/ir/builder.h"

#include <limits>
#include <utility>

#include "compiler/ir/scalar.h"
#include "compiler/support/internal_error.h"

namespace tkw::ir {
namespace {

std::vector<Type> types_of(const Kernel& kernel, std::span<const ValueId> values) {
  std::vector<Type> types;
  for (const ValueId value : values) types.push_back(kernel.type(value));
  return types;
}

}  // namespace

OpId Builder::add(Opcode code, std::vector<ValueId> operands, std::span<const Type> results, Attributes attributes) {
  const OpId id =
      kernel.ops.add({.code = code, .operands = std::move(operands), .attributes = std::move(attributes), .loc = loc});
  for (const Type& type : results) kernel[id].results.push_back(kernel.values.add({.type = type, .def = id}));
  append(id);
  return id;
}

ValueId Builder::value(Opcode code, std::vector<ValueId> operands, Type type, Attributes attributes) {
  return kernel[add(code, std::move(operands), {&type, 1}, std::move(attributes))].result();
}

BlockId Builder::add_region(OpId op, std::span<const Type> arguments, const Body& body) {
  const BlockId region = kernel.blocks.add({});
  kernel[op].regions.push_back(region);
  for (const Type& type : arguments) kernel[region].arguments.push_back(kernel.values.add({.type = type, .def = op}));
  const BlockId outer = std::exchange(block, region);
  add(Opcode::Yield, body(kernel[region].arguments));
  block = outer;
  return region;
}

ValueId Builder::constant(Element element, Number number) {
  if (is_float(element)) {
    const double real = std::visit([](auto held) { return static_cast<double>(held); }, number);
    number = decode_float(element, encode_float(element, real));
  }
  ensure(is_float(element) || std::holds_alternative<int64_t>(number), "an integer constant is given an integer");
  return value(Opcode::Constant, {}, {element}, {.number = number});
}

ValueId Builder::leaf(Opcode code, DimId dim) {
  const bool is_tile = code == Opcode::Iota || (code == Opcode::Position && !is_unit(kernel, dim));
  const Type type{code == Opcode::Iota ? Element::I32 : Element::I64, is_tile ? DimSet{dim} : DimSet{}};
  return value(code, {}, type, {.dims = {dim}});
}

ValueId Builder::apply(Opcode code, std::vector<ValueId> operands) {
  Type type{kernel.type(operands.back()).element};
  if (has_trait(code, kTests)) type.element = Element::Bool;
  if (code == Opcode::Uniform) type.element = Element::F32;
  for (const ValueId operand : operands) type.dims |= kernel.type(operand).dims;
  return value(code, std::move(operands), type);
}

ValueId Builder::convert(ValueId x, Element element) {
  const Type type = kernel.type(x);
  return type.element == element ? x : value(Opcode::Convert, {x}, {element, type.dims});
}

ValueId Builder::broadcast(ValueId x, DimSet dims) {
  const Type type = kernel.type(x);
  return type.dims.contains(dims) ? x : value(Opcode::Broadcast, {x}, {type.element, type.dims | dims});
}

ValueId Builder::reduce(Opcode combiner, ValueId x, DimSet dims) {
  const Type type = kernel.type(x);
  Attributes attributes{.combiner = combiner};
  for (const DimId dim : dims) attributes.dims.push_back(dim);
  return value(Opcode::Reduce, {x}, {type.element, type.dims - dims}, std::move(attributes));
}

OpId Builder::loop(ValueId begin, ValueId end, ValueId step, std::span<const ValueId> initial, const Body& body) {
  std::vector<ValueId> operands = {begin, end, step};
  operands.insert(operands.end(), initial.begin(), initial.end());
  std::vector<Type> types = types_of(kernel, initial);
  const OpId op = add(Opcode::Loop, std::move(operands), types);
  types.insert(types.begin(), Type{Element::I64});
  add_region(op, types, body);
  return op;
}

OpId Builder::branch(ValueId condition, const Body& then, const Body& otherwise) {
  const OpId op = add(Opcode::If, {condition});
  const BlockId first = add_region(op, {}, then);
  add_region(op, {}, otherwise);
  for (const ValueId yielded : kernel[kernel[first].ops.back()].operands) {
    kernel[op].results.push_back(kernel.values.add({.type = kernel.type(yielded), .def = op}));
  }
  return op;
}

void Builder::when(ValueId condition, const std::function<void()>& then) {
  const auto nothing = [](std::span<const ValueId>) { return std::vector<ValueId>(); };
  const auto just_then = [&](std::span<const ValueId> none) {
    then();
    return nothing(none);
  };
  branch(condition, just_then, nothing);
}

Number identity_of(Opcode combiner, Element element) {
  if (combiner != Opcode::Min && combiner != Opcode::Max) {
    if (combiner == Opcode::And && is_integer(element)) return scalar::wrap(element, -1);
    const int64_t identity = combiner == Opcode::Mul || combiner == Opcode::And ? 1 : 0;
    return is_float(element) ? Number(static_cast<double>(identity)) : Number(identity);
  }
  const bool lowest = combiner == Opcode::Max;
  const double extreme = (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  return is_float(element) ? Number(extreme) : Number(scalar::to_integer(element, extreme));
}

}  // namespace tkw::ir
