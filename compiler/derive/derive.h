#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "compiler/derive/cut.h"
#include "compiler/derive/loops.h"
#include "compiler/derive/staging.h"

/// Derives the loops of a kernel that has none and the constraints that it lacks, from checked IR to checked IR.
///
///     c = dot(a, b, K);      becomes      tune BM in {128, 64}, BN in {256, 128, 64}, BK in {64, 128};
///                                         workgroup M by BM, N by BN;
///                                         tile K by BK;
///                                         var acc: f32[M, N] = 0;
///                                         for K { acc = mma(a, b, acc); }
///                                         c = acc;
///
/// `freedom.h` finds what each dimension may do, `cut.h` decides among that for some extents, and `loops.h` writes the
/// result. The solver picks the sizes, as it does for any kernel.
namespace tkw::derive {

struct Derived {
  Kernel kernel;
  std::vector<Note> notes;  ///< On the cut, or on what held it back. None if constraints leave it as written.
  bool is_cut = false;      ///< Otherwise it is the source.
};

/// The cuts of one kernel, each written once. What it gives lives as long as it does. Threads may share it.
class Deriver {
 public:
  /// `is_pinned` says that options of passes are given for `source`. Like a schedule, that leaves it as written, unless
  /// it has a `tile` with no `for`.
  Deriver(const Kernel& source, bool is_pinned);

  /// Whether any launch could get a cut.
  bool may_cut() const { return graph_.has_value(); }
  /// Whether the source leaves anything to derive.
  bool applies() const { return applies_; }
  /// If so, the most that each extent can be at any launch.
  const std::vector<int64_t>& bounds() const { return bounds_; }

  /// The extents of the dimensions that stay whole must be compiled in.
  const Derived& cut_for(Extents extents, Wholes wholes, const Target& target);
  /// The ways to make other kernels of the source, if it has no constraint.
  std::vector<Staging> stagings() const;
  /// Whether `kernel` is the very object that some cut has.
  bool owns(const Kernel& kernel);

 private:
  using Attempt = std::variant<Derived, Tangle>;

  Attempt attempt(const Cut& cut, const std::map<DimId, Note>& held) const;

  Derived as_written_;
  bool applies_ = false;
  std::optional<Kernel> graph_;
  Freedom freedom_;
  std::vector<int64_t> bounds_;

  std::mutex mutex_;
  std::map<Cut, Attempt> attempts_;
};

}  // namespace tkw::derive
