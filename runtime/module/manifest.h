#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/module/signature.h"

namespace tkw {

/// A TMA descriptor of a tensor parameter. Lists are innermost first.
struct TensorMapSpec {
  int parameter = 0;
  std::vector<int> axes;   ///< The tensor's axis behind each of the map's. The first is contiguous.
  std::vector<int> box;    ///< The elements that it moves along each,
  std::vector<int> steps;  ///< which are this far apart. Empty if all are neighbours.
  int swizzle_bytes = 0;   ///< 0, 32, 64 or 128.

  bool operator==(const TensorMapSpec&) const = default;
};

// The PTX parameters of an entry.

/// The address of a tensor's first element, as a `.u64`.
struct PointerArgument {
  int parameter = 0;
};
/// A scalar parameter's bits, zero-extended to a `.u32`, or a `.u64` for the 64-bit types.
struct ScalarArgument {
  int parameter = 0;
};
/// An integer that the host computes, as a `.u64`.
struct FormulaArgument {
  Formula formula;
};
/// Word `index` of a stage's `Neighbourhood`, as a `.u64`.
struct NeighbourhoodArgument {
  int index = 0;
};
using EntryArgument =
    std::variant<PointerArgument, ScalarArgument, FormulaArgument, TensorMapSpec, NeighbourhoodArgument>;

/// What the stage of a program is told of the stages round it. An entry takes it as so many words.
struct Neighbourhood {
  struct Range {
    uint64_t address = 0;  ///< Aligned to 16, like `bytes`.
    uint64_t bytes = 0;
  };
  static constexpr int kRanges = 4;
  static constexpr int kWords = 3 + (2 * kRanges);

  /// Not 0 if it is independent of the kernels that may still be running, so that it need not wait for them.
  uint64_t is_beside = 0;
  /// Not 0 if the next kernel will wait for this one, so that it may start before this one has waited.
  uint64_t is_awaited = 0;
  /// A bit for each parameter that it streams through, and that should not push other data out of the L2 cache.
  uint64_t streamed = 0;
  /// What it asks the L2 cache for before it waits.
  std::array<Range, kRanges> prefetches{};
};

/// One PTX entry of a kernel. Its grid is one-dimensional.
struct Variant {
  std::string entry;
  std::vector<Formula> conditions;             ///< The facts it relies on. A launch takes the first variant that holds.
  std::map<std::string, int64_t> symbols;      ///< The values of the `tune` symbols.
  Formula clusters;                            ///< How many clusters the work needs. Nothing is launched for 0.
  Formula cluster_size = Formula::integer(1);  ///< Blocks in a cluster.
  bool persistent = false;                     ///< It walks the work, so launch no more clusters than stay resident.
  bool overlaps = false;   ///< It waits for the stream's earlier kernels itself, so it may start before they end.
  bool is_joined = false;  ///< It runs the workgroups of several stages of a program.
  int threads = 0;
  int shared_bytes = 0;  ///< Dynamic shared memory; an entry has no other.
  std::vector<EntryArgument> arguments;
  int items = 0;  ///< If the kernel has lists: the most items that one launch takes. See entry_layout.h.
};

struct KernelManifest {
  Signature signature;
  std::vector<Variant> variants;
  std::optional<int> stage;  ///< If only programs call it: the number that they know it by.
};

namespace program {
struct Definition;
}

struct Manifest {
  std::string target;  ///< Such as "sm_90a".
  std::vector<KernelManifest> kernels;
  bool has_fallback = false;                                         ///< See fallback.h.
  std::vector<std::shared_ptr<const program::Definition>> programs;  ///< Each calls only those before it.
};

/// Whether arguments that are checked against one suit the other.
bool are_alike(const Signature& first, const Signature& second);

/// The PTX comment that opens a module and carries `manifest` as versioned JSON.
std::string write_manifest(const Manifest& manifest);

/// Reads and validates the manifest at the start of `module`. Throws `Error` if it is missing, damaged or too new.
Manifest read_manifest(std::string_view module);

}  // namespace tkw
