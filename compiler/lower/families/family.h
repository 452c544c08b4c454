#pragma once

#include <string>

#include "compiler/lower/emitter.h"

namespace tkw::lower {

/// The code of one family of matrix instructions. Its row in `target/instruction.h` tells the passes what it can do.
struct FamilyCode {
  /// Writes an `Mma`.
  void (*multiply)(Emitter& e, const Op& product) = nullptr;
  /// Writes the `Await` of one, if the family is asynchronous.
  void (*await)(Emitter& e, const Op& await) = nullptr;
};

FamilyCode mma_sync_code();
FamilyCode wgmma_code();
FamilyCode tcgen05_code();

/// Whether an operand in shared memory has its rows along M or N.
inline bool is_transposed(const Value& tile, const Product& product) {
  return tile.layout[Axis::Offset][0].dim != product.k;
}
/// The field of a matrix descriptor for a shared address.
Word address_field(Code& code, Word address);
/// The low and the high word of the descriptor of such an operand, from `address` on.
std::pair<Word, uint32_t> matrix_descriptor(Code& code, const Value& tile, const Product& product, Word address);

/// A thread's block scales for one row at `site`, from block `first` on, in one word and without their signs.
Word scale_word(Emitter& e, ValueId scales, DimId blocks, const Site& site, int first);
/// The modifiers that name the format of a product with block scales.
std::string scaled_kind(const Kernel& kernel, const Op& product);

/// The instructions that make up a product, and the registers that each takes.
class ProductParts {
 public:
  ProductParts(Emitter& e, const Op& op);

 protected:
  const Type& type(int operand) const { return e_.kernel.type(op_.operands[operand]); }
  /// Those of the accumulator, for the instruction at `corner`.
  std::vector<int> registers_at(const Point& corner) const;
  /// As PTX has them in an instruction's name.
  std::string shape_name() const;
  std::string type_names() const;
  static std::string_view ptx_type(Element element);

  Emitter& e_;
  const Op& op_;
  const Product& product_;
  const Layout& layout_;
  Layout fragment_;
  std::vector<Point> steps_;    ///< Along the dimensions summed over.
  std::vector<Point> corners_;  ///< Of each instruction's part of the accumulator.
};

}  // namespace tkw::lower
