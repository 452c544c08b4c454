#pragma once

#include <map>
#include <vector>

#include "compiler/gradient/derivative.h"

namespace tkw::gradient {

/// Where the calls of a program stand, and which of them read and write each tensor.
class Traffic {
 public:
  struct Site {
    const program::Call* call = nullptr;
    std::vector<Parameter> parameters;
    std::vector<const program::Loop*> loops;  ///< Those around it, the outermost first.
    bool is_conditional = false;
  };

  /// One operand of one call.
  struct Use {
    size_t site = 0;
    size_t operand = 0;
  };

  struct Tensor {
    Element element = Element::F32;
    std::vector<Formula> extents;
    size_t loops = 0;  ///< How many are around its declaration.
    std::vector<Use> reads;
    std::vector<Use> writes;  ///< An `inout` operand is among both. The clearing of a new temp is not.
  };

  Traffic(const source::Unit& unit, const program::Definition& program);

  /// Whether what a call reads of a tensor, or has just written if `is_after`, is still there when the program ends.
  bool lasts(int tensor, size_t site, bool is_after) const;
  /// Whether no call can have written the tensor before this one.
  bool is_first_write(int tensor, size_t site) const;
  /// Whether calls may take one element of the tensor as an input more than twice.
  bool is_read_often(int tensor) const;

  std::vector<Site> sites;  ///< In program order.
  std::map<const program::Call*, size_t> numbers;
  std::map<int, Tensor> tensors;  ///< Scalar parameters too.

 private:
  void visit(const program::Block& block, const Site& around);

  const source::Unit& unit_;
  const program::Definition& program_;
};

}  // namespace tkw::gradient
