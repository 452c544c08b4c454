#pragma once

#include <map>
#include <utility>

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// A *fold* is a reduction, a ranking or a product. These are the dimensions that it removes; none for any other
/// operation.
DimSet folded_dims(const Kernel& graph, const Op& op);
/// The same, or those of a scan, a sort or an inverse: those along which one element of the result depends on many.
DimSet crossed_dims(const Kernel& graph, const Op& op);

/// Counts the passes that must end before a value is known. A *pass* is one loop over the stepped dimensions that
/// some folds remove, so folds of one rank can share it.
class Ranks {
 public:
  Ranks(const Kernel& graph, DimSet stepped) : graph_(graph), stepped_(stepped) {}

  /// The most folds over just `over` that lie on a path to `value`, its own included.
  int of(ValueId value, DimSet over);
  /// Says that `base` is made of the result of a fold, but that its users make do with that fold's running value.
  void add_base(ValueId base, ValueId top) { tops_[base] = top; }
  bool is_base(ValueId value) const { return tops_.contains(value); }

 private:
  bool ends_pass(ValueId value, DimSet over) const;

  const Kernel& graph_;
  DimSet stepped_;
  std::map<ValueId, ValueId> tops_;
  std::map<std::pair<ValueId, DimSet>, int> known_;
};

}  // namespace tkw::derive
