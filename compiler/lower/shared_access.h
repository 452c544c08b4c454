#pragma once

#include "compiler/lower/vectors.h"

namespace tkw::lower {

/// The byte offset, before any swizzle, of the element of a shared tile at the i32 coordinates that `coordinate` gives.
Word linear_offset(Code& code, const Value& tile, const std::function<Word(DimId)>& coordinate);
int linear_offset(const Value& tile, const Point& point);
Word swizzled(Code& code, const Value& tile, Word offset);

/// The addresses in a shared tile of the elements that `layout` gives this thread.
///
/// Where the two layouts' digits nest, an address is the thread's own, swizzled once, with one XOR and one addition of
/// constants for each register. The addition is free, and few XORs are distinct.
class SharedAddresses {
 public:
  SharedAddresses(Emitter& emitter, const Value& tile, Word base, const Layout& layout, Origin origin);

  Word at(const Point& point);
  /// From now on, each offset has these bits flipped. They must be among those that the swizzle changes.
  void flip(Word bits) { flipped_ = bits; }

 private:
  Word placed(Word offset);

  Emitter& e_;
  const Value& tile_;
  Word base_;
  Origin origin_;
  Word own_offset_ = nullptr;  ///< If the digits nest.
  Word flipped_ = nullptr;
  int own_bits_ = 0;  ///< Those that it may have.
};

Words load_shared(Emitter& e, Word address, const Vector& vector);
void store_shared(Emitter& e, Word address, const Vector& vector, const Words& words);

/// Moves a tile between shared memory and the registers of `layout`, one instruction for each group of registers.
class SharedTransfer {
 public:
  /// The matrices of one instruction differ in the `preferred` factors, if the layout has them in its registers.
  SharedTransfer(Emitter& emitter, const Value& tile, Word base, const Layout& layout, const Transfer& transfer,
                 std::span<const Factor> preferred = {});

  /// The element of a register. Its group is loaded when it is first needed.
  Word read(const Point& point);
  /// Stores every register. `deliver` may replace the store of a vector.
  void write(const std::function<Word(const Point&)>& element,
             const std::function<void(Word address, const Vector&, const Words&)>& deliver = {});

 private:
  bool by_matrices() const { return transfer_.method != Transfer::Method::Plain; }
  std::string matrix_instruction(std::string_view name) const;
  std::optional<Factor> halves_to_trade(const Vector& vector) const;
  void load_group(const Point& first);

  Emitter& e_;
  const Value& tile_;
  Element element_;
  Layout layout_;
  Transfer transfer_;
  Layout group_;   ///< Its registers are those of one instruction, in order,
  Layout groups_;  ///< and these tell the instructions apart.
  std::optional<SharedAddresses> addresses_;
  Words registers_;
};

}  // namespace tkw::lower
