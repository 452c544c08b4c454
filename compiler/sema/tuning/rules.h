#pragma once

#include <vector>

#include "compiler/sema/tuning/forms.h"

namespace tkw::sema {

/// The forms of a kernel's values along one dimension, and how each operation on tiles makes one from others.
class Forms {
 public:
  Forms(const ir::Kernel& kernel, DimId dim);

  Form& operator[](ir::ValueId value) { return forms_[value.index]; }
  const Form& operator[](ir::ValueId value) const { return forms_[value.index]; }
  bool are_free(std::span<const ir::ValueId> values) const;
  bool spans(DimSet dims) const;
  bool is_identity(ir::ValueId value, ir::Opcode combiner) const;
  /// The first value that is spelled the same.
  ir::ValueId first_spelling(ir::ValueId value) const;
  /// Of a free value.
  Weight weight_of(ir::ValueId value, int depth = 8) const;
  /// What it adds to a free value, and whether that is 0.
  Form as_shifted(ir::ValueId value) const;

  /// Of an elementwise operation, or one across a tile.
  Form of_result(const ir::Op& op) const;

  /// How often the operation in hand runs is the same however the dimension is cut.
  bool runs_a_fixed_number_of_times = false;

 private:
  Form as_guarded(ir::ValueId value, ir::ValueId constant) const;
  Form as_term(ir::Opcode combiner, ir::ValueId value) const;
  bool is_lowest(ir::ValueId value) const;
  Form sum(const ir::Op& op) const;
  Form product(ir::Opcode code, ir::ValueId a, ir::ValueId b) const;
  Form selection(const ir::Op& op) const;
  Form elementwise(const ir::Op& op) const;
  Form reduction(ir::Opcode combiner, const Form& terms, DimSet along) const;

  const ir::Kernel& kernel_;
  DimId dim_;
  std::map<ir::ValueId, ir::ValueId> first_spellings_;
  std::vector<Form> forms_;
};

constexpr bool is_idempotent(ir::Opcode combiner) {
  return combiner != ir::Opcode::Add && combiner != ir::Opcode::Mul && combiner != ir::Opcode::Xor;
}

}  // namespace tkw::sema
