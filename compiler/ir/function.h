#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/builder.h"

/// The functions that `ReduceWith` and `ScanWith` combine tuples by.
namespace tkw::ir {

Function::Step constant_step(Element element, Number number);
Number number_of(const Function::Step& constant);

/// Whether a function may have it as a step.
constexpr bool can_be_step(Opcode code) {
  return code == Opcode::Constant ||
         (is_elementwise(code) && code != Opcode::Ptx && code != Opcode::Broadcast && !is_draw(code));
}

std::vector<Element> elements_of(const Kernel& kernel, std::span<const ValueId> values);

/// Scalars of which nothing is known, to stand for two tuples with these parts.
std::vector<ValueId> add_arguments(Builder& builder, std::span<const Element> parts);
/// What the operations of `block` make of such arguments.
Function function_in(const Kernel& kernel, BlockId block, std::span<const ValueId> arguments,
                     std::span<const ValueId> results);
/// Both of those, in a kernel of its own. `body` takes the arguments and gives the results.
Function build_function(std::span<const Element> parts,
                        const std::function<std::vector<ValueId>(Builder&, std::span<const ValueId>)>& body);

/// Gives the results, from a `T` for each argument. `perform` takes a step, the type of its last operand, and its
/// operands.
template <typename T, typename Perform>
std::vector<T> evaluate(const Function& function, std::span<const Element> parts, std::vector<T> values,
                        const Perform& perform) {
  std::vector<Element> elements(parts.begin(), parts.end());
  elements.insert(elements.end(), parts.begin(), parts.end());
  const auto values_at = [&](const std::vector<int>& numbers) {
    std::vector<T> some;
    for (const int number : numbers) some.push_back(values[number]);
    return some;
  };
  for (const Function::Step& step : function.steps) {
    const Element last = step.operands.empty() ? step.element : elements[step.operands.back()];
    values.push_back(perform(step, last, values_at(step.operands)));
    elements.push_back(step.element);
  }
  return values_at(function.results);
}

/// Writes it out for these arguments, which may be tiles.
std::vector<ValueId> call(Builder& builder, const Function& function, std::span<const ValueId> arguments);

/// Appends a `ReduceWith` or a `ScanWith` whose elements have the dimensions `span`, and gives its results.
std::vector<ValueId> combine_with(Builder& builder, Opcode code, ValueId mask, std::span<const ValueId> parts,
                                  std::span<const ValueId> starts, DimSet span, Attributes attributes);

/// Makes the mask of such an operation true. One that was not becomes a last part, and gets a last result.
void absorb_mask(Builder& builder, OpId op);

}  // namespace tkw::ir
