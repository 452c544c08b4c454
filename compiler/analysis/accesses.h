#pragma once

#include <optional>
#include <vector>

#include "compiler/analysis/indexing.h"

/// Questions about accesses to global memory.
namespace tkw::analysis {

/// The dimensions that an access spans, from the one whose neighbours are closest in memory to the furthest.
std::vector<DimId> memory_order(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access);

/// The most elements along `dim`, up to `most`, that are always consecutive in memory and aligned as a whole.
int vector_width(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access, DimId dim,
                 int most);

/// A variant that knows nothing of its tensors is a fallback, and should be short rather than fast.
bool knows_any_tensor(const Kernel& kernel, const LaunchFacts& known);

/// The longest aligned runs along each dimension throughout which a load gives one element, as a block's scale does.
PerDim repeats_of(const Kernel& kernel, Indexing& indexing, const Op& load);
/// How many of a thread's registers each element that it loads fills.
int copies_per_element(const Op& access);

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

}  // namespace tkw::analysis
