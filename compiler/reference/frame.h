#pragma once

#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/reference/interpreter.h"
#include "compiler/reference/tile.h"

namespace tkw::reference {

/// The state of one workgroup.
struct Frame {
  const ir::Kernel& kernel;
  std::span<const Argument> arguments;
  std::vector<int64_t> extents;  ///< A ragged dimension's is the workgroup's own.
  Shape shape;
  std::vector<Tile> values;

  Tile& operator[](ir::ValueId value) { return values[value.index]; }
  const Tile& operator[](ir::ValueId value) const { return values[value.index]; }
  Element element(ir::ValueId value) const { return kernel.type(value).element; }
  DimSet dims(ir::ValueId value) const { return kernel.type(value).dims; }
  std::vector<Cell> arrange(ir::ValueId value, const Order& order) const {
    return shape.arrange((*this)[value], order);
  }
};

/// An elementwise operation on lists of one length. `operand` is the type of the last.
std::vector<Cell> map_elements(ir::Opcode code, Element operand, Element result,
                               std::vector<std::vector<Cell>> operands);

// Each of these performs one operation, and sets its results.

void run_elementwise(Frame& frame, const ir::Op& op);

void run_reduce(Frame& frame, const ir::Op& op);
void run_scan(Frame& frame, const ir::Op& op);
/// `ArgReduce` and `TopK`.
void run_ranking(Frame& frame, const ir::Op& op);
void run_argsort(Frame& frame, const ir::Op& op);
/// `ReduceWith` and `ScanWith`.
void run_with_function(Frame& frame, const ir::Op& op);
void run_inverse(Frame& frame, const ir::Op& op);
void run_gather(Frame& frame, const ir::Op& op);
void run_mma(Frame& frame, const ir::Op& op);

/// `Load`, `Store` and `Atomic`.
void run_access(Frame& frame, const ir::Op& op);

void run_print(const Frame& frame, const ir::Op& op, std::FILE* output);
void run_assert(const Frame& frame, const ir::Op& op);

}  // namespace tkw::reference
