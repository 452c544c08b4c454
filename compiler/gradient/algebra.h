#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "compiler/ir/builder.h"

namespace tkw::gradient {

using ir::Kernel;
using ir::Op;
using ir::Opcode;
using ir::OpId;
using ir::ParamId;
using ir::ValueId;

/// Adds to the one block of a graph. It builds no value twice, and leaves out what plainly changes nothing. Where a
/// function says so, a missing value stands for zero or for true.
class Algebra : public ir::Builder {
 public:
  /// It knows the operations that the graph has already.
  explicit Algebra(Kernel& graph);

  ValueId value(Opcode code, std::vector<ValueId> operands, ir::Type type, ir::Attributes attributes = {}) override;
  /// Appends an operation of the graph, for a caller that is rebuilding the block.
  void restore(OpId op);

  DimSet dims(ValueId x) const { return kernel.type(x).dims; }
  Element element(ValueId x) const { return kernel.type(x).element; }
  bool is_number(ValueId x, double number) const;

  /// A constant of the same element type.
  ValueId like(ValueId x, double number) { return constant(element(x), number); }
  ValueId position(DimId dim) { return leaf(Opcode::Position, dim); }
  ValueId extent(DimId dim);
  /// In the type that arithmetic on it has.
  ValueId promote(ValueId x);

  /// Either may be missing.
  ValueId plus(ValueId a, ValueId b) { return a && b ? apply(Opcode::Add, {a, b}) : a ? a : b; }
  ValueId minus(ValueId a, ValueId b) { return apply(Opcode::Sub, {a, b}); }
  ValueId times(ValueId a, ValueId b) { return apply(Opcode::Mul, {a, b}); }
  ValueId over(ValueId a, ValueId b) { return apply(Opcode::Div, {a, b}); }
  ValueId inverse(ValueId x) { return over(like(x, 1), x); }
  ValueId equal(ValueId a, ValueId b) { return apply(Opcode::Eq, {a, b}); }
  ValueId less(ValueId a, ValueId b) { return apply(Opcode::Lt, {a, b}); }
  ValueId negation(ValueId condition) { return apply(Opcode::Not, {condition}); }
  /// Either may be missing.
  ValueId both(ValueId a, ValueId b) { return a && b ? apply(Opcode::And, {a, b}) : a ? a : b; }
  ValueId select(ValueId condition, ValueId a, ValueId b) { return apply(Opcode::Select, {condition, a, b}); }
  /// Zero where the condition, which may be missing, is false.
  ValueId masked(ValueId condition, ValueId x) { return condition ? select(condition, x, like(x, 0)) : x; }
  ValueId is_within(std::span<const ValueId> positions, std::span<const DimId> dims);

  /// Over dimensions that `x` need not have. The sum of a product is a longer product, where that can be.
  ValueId sum(ValueId x, DimSet over);
  /// Both operands have the dimensions to sum over.
  ValueId product(ValueId a, ValueId b, DimSet over);
  ValueId scan(Opcode combiner, ValueId x, DimId dim, bool reversed = false);

  std::vector<ValueId> own_positions(ParamId tensor);
  /// Gives 0 outside the tensor.
  ValueId load(ParamId tensor, const std::vector<ValueId>& indices);
  OpId write(Opcode code, ParamId tensor, ValueId data, ValueId mask, const std::vector<ValueId>& indices);

  /// A new parameter, under a name near `declared.name` that is free.
  ParamId add_param(Parameter declared);
  /// A dimension of that extent, other than those to `avoid`, that only this stage uses.
  DimId spare_dim(const std::string& name, const Formula& extent, DimSet avoid);
  /// Names a value that has no name, and is worth one.
  ValueId named(ValueId x, const std::string& name);

 private:
  using Key = std::tuple<Opcode, std::vector<ValueId>, ir::Type, std::vector<DimId>, ParamId, Opcode, std::string>;

  ValueId simplified(Opcode code, const std::vector<ValueId>& operands, ir::Type type);
  /// Nothing for an operation that may give something else the next time.
  std::optional<Key> key_of(Opcode code, const std::vector<ValueId>& operands, ir::Type type,
                            const ir::Attributes& attributes) const;
  void learn(OpId op);
  std::string free_name(const std::string& wanted) const;

  std::map<Key, ValueId> known_;
  DimSet spare_;
};

/// Whether an access takes each axis of its tensor at that axis's own positions.
bool is_in_place(const Kernel& graph, const Op& access);
/// A product that adds to nothing, and leaves out no terms.
bool is_plain_product(const Kernel& graph, const Op& op);
DimSet dims_of(const Parameter& tensor);
std::vector<DimId> axes_of(const Parameter& tensor);

}  // namespace tkw::gradient
