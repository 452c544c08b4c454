#pragma once

#include <set>
#include <vector>

#include "compiler/analysis/tiles.h"
#include "compiler/ir/structure.h"

/// What tiles take of each thread's registers.
namespace tkw::analysis {

/// For addresses, counters and the temporaries of one element.
inline constexpr int kWorkingRegisters = 22;
/// For the fragments that threads load as a product goes along.
inline constexpr int kFragmentRegisters = 40;

int registers_of(const Kernel& kernel, ValueId id);

/// The loads into registers between two operations that `ends_batches`.
struct Stretch {
  std::vector<OpId> loads;
  OpId end;
  int live = 0;  ///< The registers of the tiles that it starts with.
};

/// The most registers that tiles take at once. Elementwise work, accesses and the start of a reduction go an element
/// at a time, so only what is live around the other operations counts.
class Pressure {
 public:
  /// Up to the end of `last`, if there is one.
  explicit Pressure(const Kernel& kernel, OpId last = {});

  int peak = 0;
  std::set<ValueId> culprits;
  SourceLoc loc;
  int peak_with_loads = 0;  ///< If no load were put off until its use.
  std::vector<Stretch> stretches;

 private:
  int registers_in(const std::set<ValueId>& live) const;
  void measure(const std::set<ValueId>& live, OpId id);
  void visit(BlockId block, std::set<ValueId> live);
  void visit_regions(OpId id, std::set<ValueId>& live);

  const Kernel& kernel_;
  Structure structure_;
  OpId last_;
};

}  // namespace tkw::analysis
