#pragma once

#include <functional>
#include <map>
#include <optional>

#include "compiler/analysis/indexing.h"
#include "compiler/ir/builder.h"

namespace tkw::analysis {

/// Scalars between which all the present elements of a tile lie. False is below true, so for a condition `low` says
/// that it holds throughout, and `high` that it may hold somewhere.
struct Interval {
  ValueId low;
  ValueId high;
  std::optional<int64_t> width;  ///< The most by which they can differ, if that is known when compiling.
  bool is_informed = true;       ///< They are more than the limits of a type, so they may differ from tile to tile.
};

/// Builds the code that evaluates tiles of integers and booleans over intervals. A small tile that is read from a
/// constant tensor gives its least and its greatest element. What is not understood gives the limits of its type.
class Intervals {
 public:
  /// Each of `presence` says which positions are present along one dimension. `indexing` knows only of those.
  /// `may_search` says whether a load's extremes are worth finding.
  Intervals(Builder& builder, Indexing& indexing, std::vector<ValueId> presence,
            std::function<bool(ValueId)> may_search)
      : b_(builder),
        kernel_(builder.kernel),
        indexing_(indexing),
        presence_(std::move(presence)),
        may_search_(std::move(may_search)) {}

  Interval of(ValueId value);

 private:
  Interval derive(ValueId value);
  Interval limits(ValueId value);
  Interval if_valid(ValueId is_valid, const Interval& ends, ValueId value);
  Interval unless_wrapped(const Interval& ends, ValueId value);
  ValueId is_unwrapped(Opcode code, ValueId left, ValueId right, ValueId result);
  Interval each(Opcode code, const Interval& a, const Interval& b);
  Interval negated(const Interval& condition);
  Interval comparison(const Op& op);
  std::optional<Interval> arithmetic(const Op& op);
  std::optional<Interval> few_elements(const Op& load);
  std::optional<Interval> extremes(ValueId load);

  Builder& b_;
  const Kernel& kernel_;
  Indexing& indexing_;
  std::vector<ValueId> presence_;
  std::function<bool(ValueId)> may_search_;
  std::map<ValueId, Interval> known_;
};

}  // namespace tkw::analysis
