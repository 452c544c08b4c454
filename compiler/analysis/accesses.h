#pragma once

#include <optional>
#include <vector>

#include "compiler/analysis/indexing.h"

/// Questions about accesses to global memory.
namespace tkw::analysis {

/// The dimensions that an access spans, from the one whose neighbours are closest in memory to the furthest.
std::vector<DimId> memory_order(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access);

/// An expression that equals, modulo `modulus`, the address in elements at which each aligned run of `run` coordinates
/// along `dim` starts.
Expr run_address(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access, DimId dim,
                 int run, int modulus);

/// The most elements along `dim`, up to `most`, that are always consecutive in memory and aligned as a whole.
int vector_width(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access, DimId dim,
                 int most);

/// A variant that knows nothing of its tensors is a fallback, and should be short rather than fast.
bool knows_any_tensor(const Kernel& kernel, const LaunchFacts& known);

/// Whether a load in batches, and the elementwise work on it, must be complete before `op`.
bool ends_batches(const Op& op);

/// A tile that is just a load, perhaps with more of its elements replaced by zero.
struct PlainLoad {
  OpId load;
  std::vector<ValueId> masks;
};
std::optional<PlainLoad> as_plain_load(const Kernel& kernel, ValueId value);

/// The dimension along which a tile's elements arrive side by side, from memory or from a product.
DimId natural_dim(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, ValueId value);

/// Whether the address and every stride but the contiguous one are multiples of 16 bytes.
bool is_vector_aligned(const Parameter& tensor, const TensorFacts& facts);

/// Whether what a load gives outside its tensor is what an asynchronous copy fills in.
bool fills_with_zero_bits(const Kernel& kernel, const Op& load);

}  // namespace tkw::analysis
