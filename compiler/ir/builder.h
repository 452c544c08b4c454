#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/kernel.h"

namespace tkw::ir {

/// Appends operations to a block. It computes result types and folds nothing.
class Builder {
 public:
  /// Fills a region, given its arguments, and returns what it yields. The builder appends to the region meanwhile.
  using Body = std::function<std::vector<ValueId>(std::span<const ValueId> arguments)>;

  Builder(Kernel& kernel, BlockId block) : kernel(kernel), block(block) {}
  virtual ~Builder() = default;

  /// Appends an operation with new results of the given types.
  OpId add(Opcode code, std::vector<ValueId> operands, std::span<const Type> results = {}, Attributes attributes = {});
  /// The same for one result. Every helper below that gives a value goes through here.
  virtual ValueId value(Opcode code, std::vector<ValueId> operands, Type type, Attributes attributes = {});
  /// Appends an operation that exists already.
  void append(OpId op) { kernel[block].ops.push_back(op); }
  /// Gives `op` a further region that takes `arguments`.
  BlockId add_region(OpId op, std::span<const Type> arguments, const Body& body);

  /// `number` is converted to `element`.
  ValueId constant(Element element, Number number);
  ValueId i32(int64_t number) { return constant(Element::I32, number); }
  ValueId i64(int64_t number) { return constant(Element::I64, number); }
  ValueId boolean(bool truth) { return constant(Element::Bool, int64_t{truth ? 1 : 0}); }
  /// An `Extent`, `Position`, `Group` or `Iota`.
  ValueId leaf(Opcode code, DimId dim);

  /// An elementwise operation whose type follows from its operands.
  ValueId apply(Opcode code, std::vector<ValueId> operands);
  /// These two return `x` if it has the type already.
  ValueId convert(ValueId x, Element element);
  ValueId broadcast(ValueId x, DimSet dims);
  ValueId reduce(Opcode combiner, ValueId x, DimSet dims);

  /// `body` takes the counter, then the carried values.
  OpId loop(ValueId begin, ValueId end, ValueId step, std::span<const ValueId> initial, const Body& body);
  /// The results take the types that `then` yields.
  OpId branch(ValueId condition, const Body& then, const Body& otherwise);
  void when(ValueId condition, const std::function<void()>& then);

  Kernel& kernel;
  BlockId block;
  SourceLoc loc;  ///< Given to each new operation.
};

/// The value that `combiner` leaves others unchanged with.
Number identity_of(Opcode combiner, Element element);

}  // namespace tkw::ir
