#pragma once

#include <optional>

#include "compiler/analysis/indexing.h"
#include "compiler/passes/context.h"

namespace tkw::passes {

// What stops TMA stops threads' vectors and `cp.async` too.
inline constexpr Obstacle kNotContiguous = {"it is not known to be contiguous along one axis",
                                            "pass a tensor that has a stride of 1"};
inline constexpr Obstacle kMisaligned = {"its address and strides are not multiples of 16 bytes",
                                         "pad its rows to a multiple of 16 bytes"};
inline constexpr Obstacle kFillsWithZero = {"it reads a value other than 0 outside",
                                            "drop the `else`, and select that value afterwards"};
inline constexpr Obstacle kMasked = {
    "it needs a mask besides the tensor's bounds",
    "use no `if`, ragged end or padded size, and offsets that are `i32` multiples of 16 bytes"};

/// The TMA transfer between an access and a shared tile, or why there is none.
struct TmaFit {
  std::optional<Transfer> transfer;
  Obstacle obstacle;
};
TmaFit fit_tma(const Kernel& kernel, const Context& context, Indexing& indexing, const Op& access,
               const Layout& shared);

int box_bytes(const Transfer& transfer, Element element);

}  // namespace tkw::passes
