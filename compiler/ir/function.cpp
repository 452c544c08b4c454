#include "compiler/ir/function.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>
#include <set>

#include "compiler/ir/rewriter.h"

namespace tkw::ir {
namespace {

/// `function`, on tuples with a further part that says whether they count.
Function with_flag(const Function& function, std::vector<Element> parts) {
  const size_t count = parts.size();
  parts.push_back(Element::Bool);
  return build_function(parts, [&](Builder& b, std::span<const ValueId> arguments) {
    const std::span<const ValueId> earlier = arguments.first(count + 1);
    const std::span<const ValueId> later = arguments.last(count + 1);
    std::vector<ValueId> both(earlier.begin(), earlier.end() - 1);
    both.insert(both.end(), later.begin(), later.end() - 1);
    std::vector<ValueId> results = call(b, function, both);
    for (size_t i = 0; i < count; ++i) {
      const ValueId with_later = b.apply(Opcode::Select, {earlier.back(), results[i], later[i]});
      results[i] = b.apply(Opcode::Select, {later.back(), with_later, earlier[i]});
    }
    results.push_back(b.apply(Opcode::Or, {earlier.back(), later.back()}));
    return results;
  });
}

}  // namespace

Function::Step constant_step(Element element, Number number) {
  return {.element = element, .bits = std::visit([](auto held) { return std::bit_cast<int64_t>(held); }, number)};
}

Number number_of(const Function::Step& constant) {
  return is_float(constant.element) ? Number(std::bit_cast<double>(constant.bits)) : Number(constant.bits);
}

std::vector<Element> elements_of(const Kernel& kernel, std::span<const ValueId> values) {
  std::vector<Element> elements;
  for (const ValueId value : values) elements.push_back(kernel.type(value).element);
  return elements;
}

std::vector<ValueId> add_arguments(Builder& builder, std::span<const Element> parts) {
  std::vector<ValueId> arguments;
  while (arguments.size() < 2 * parts.size()) {
    const Element element = parts[arguments.size() % parts.size()];
    // Nothing folds through a cast of bits.
    arguments.push_back(builder.value(Opcode::Bitcast, {builder.constant(element, int64_t{0})}, {element}));
  }
  return arguments;
}

Function function_in(const Kernel& kernel, BlockId block, std::span<const ValueId> arguments,
                     std::span<const ValueId> results) {
  std::map<ValueId, int> numbers;
  for (const ValueId argument : arguments) numbers.emplace(argument, numbers.size());
  std::set<ValueId> needed(results.begin(), results.end());
  const auto is_step = [&](const Op& op) { return needed.contains(op.result()) && !numbers.contains(op.result()); };
  for (const OpId id : std::views::reverse(kernel[block].ops)) {
    if (is_step(kernel[id])) needed.insert(kernel[id].operands.begin(), kernel[id].operands.end());
  }

  Function function;
  for (const OpId id : kernel[block].ops) {
    const Op& op = kernel[id];
    if (!is_step(op)) continue;
    const Type type = kernel.type(op.result());
    if ((op.code == Opcode::Bitcast || op.code == Opcode::Broadcast) && kernel.type(op.operands[0]) == type) {
      numbers[op.result()] = numbers.at(op.operands[0]);
      continue;
    }
    numbers[op.result()] = static_cast<int>(arguments.size() + function.steps.size());
    Function::Step& step = function.steps.emplace_back(op.code, type.element);
    if (op.code == Opcode::Constant) step = constant_step(type.element, op.attributes.number);
    for (const ValueId operand : op.operands) step.operands.push_back(numbers.at(operand));
  }
  for (const ValueId result : results) function.results.push_back(numbers.at(result));
  return function;
}

Function build_function(std::span<const Element> parts,
                        const std::function<std::vector<ValueId>(Builder&, std::span<const ValueId>)>& body) {
  Kernel kernel;
  Builder builder(kernel, kernel.body);
  const std::vector<ValueId> arguments = add_arguments(builder, parts);
  return function_in(kernel, kernel.body, arguments, body(builder, arguments));
}

std::vector<ValueId> call(Builder& builder, const Function& function, std::span<const ValueId> arguments) {
  const auto perform = [&](const Function::Step& step, Element /*last*/, std::vector<ValueId> operands) {
    if (step.code == Opcode::Constant) return builder.value(step.code, {}, {step.element}, {.number = number_of(step)});
    Type type{step.element};
    for (const ValueId operand : operands) type.dims |= builder.kernel.type(operand).dims;
    return builder.value(step.code, std::move(operands), type);
  };
  return evaluate<ValueId>(function, elements_of(builder.kernel, arguments.first(arguments.size() / 2)),
                           {arguments.begin(), arguments.end()}, perform);
}

std::vector<ValueId> combine_with(Builder& builder, Opcode code, ValueId mask, std::span<const ValueId> parts,
                                  std::span<const ValueId> starts, DimSet span, Attributes attributes) {
  std::vector<ValueId> operands = {mask};
  operands.insert(operands.end(), parts.begin(), parts.end());
  operands.insert(operands.end(), starts.begin(), starts.end());
  if (code == Opcode::ReduceWith) span = span - DimSet{attributes.dims[0]};
  std::vector<Type> types;
  for (const Element element : elements_of(builder.kernel, parts)) types.push_back({element, span});
  return builder.kernel[builder.add(code, std::move(operands), types, std::move(attributes))].results;
}

void absorb_mask(Builder& builder, OpId id) {
  Kernel& kernel = builder.kernel;
  Op& op = kernel[id];
  if (constant_of(kernel, op.operands[0]) == Number(int64_t{1})) return;
  const auto count = std::ssize(parts_of(op));
  op.attributes.function = with_flag(op.attributes.function, elements_of(kernel, parts_of(op)));
  const ValueId mask = std::exchange(op.operands[0], builder.boolean(true));
  op.operands.insert(op.operands.begin() + 1 + count, mask);
  op.operands.push_back(builder.boolean(true));
  const ValueId flag = op.results.emplace_back(value_like(kernel, op.result(), id));
  kernel[flag].type.element = Element::Bool;
  kernel[flag].name.clear();
}

}  // namespace tkw::ir
