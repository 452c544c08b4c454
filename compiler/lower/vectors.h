#pragma once

#include <string>

#include "compiler/lower/emitter.h"

namespace tkw::lower {

/// Consecutive elements as the registers of one access to memory.
class Vector {
 public:
  Vector(Emitter& emitter, Element element, int count);

  int count() const { return count_; }
  int bytes() const { return bytes_; }
  /// As in ".v4.b32".
  std::string suffix() const;
  /// The registers as the operands of an instruction, from `$first`.
  std::string operands(size_t first) const;
  const std::vector<llvm::Type*>& types() const { return types_; }

  Words pack(const Words& elements) const;
  Words unpack(const Words& words) const;
  /// The elements of `value` from `first` along `dim`, packed.
  Words gather(ValueId value, const Site& first, DimId dim) const;

 private:
  Emitter& e_;
  Element element_;
  int count_;
  int bytes_;
  std::vector<llvm::Type*> types_;
};

/// Puts the elements from `first` along `dim` in their places among the registers of `layout`.
void scatter(Words& registers, const Layout& layout, const Point& first, DimId dim, const Words& elements);

/// The type that an element has in a shared tile that is not packed.
constexpr Element widened(Element element) { return bits_of(element) == 4 ? Element::U8 : element; }

}  // namespace tkw::lower
