#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "compiler/ir/op.h"

namespace tkw::ir {

/// A number is `residue` more than a multiple of `modulus`, a power of two. The default says nothing.
struct Congruence {
  int modulus = 1;
  int residue = 0;

  auto operator<=>(const Congruence&) const = default;
};

struct TensorFacts {
  std::optional<int> contiguous;    ///< The axis whose stride is 1.
  Congruence address;               ///< Of the first element, counted in elements.
  std::vector<Congruence> strides;  ///< For each axis, in elements.
  /// A tensor map can describe its size: extents in 1..2³¹-1, and strides in 0..2³⁶-1.
  bool mappable = false;
  std::optional<int> packed;  ///< An axis whose stride is the extent of the contiguous one.

  auto operator<=>(const TensorFacts&) const = default;
};

/// The multiples of `divisor`, a power of two, from `least` to `most`.
struct ExtentClass {
  int64_t least = 0;
  int64_t most = 0;
  int64_t divisor = 1;

  auto operator<=>(const ExtentClass&) const = default;
};

/// What a variant may rely on, beyond the kernel's own assumptions. A launch checks it. The default is nothing.
struct Facts {
  std::map<ParamId, TensorFacts> tensors;
  std::map<DimId, ExtentClass> extents;  ///< Of a ragged dimension, its limit.

  auto operator<=>(const Facts&) const = default;
};

}  // namespace tkw::ir
