// Derives each workgroup's numbers from its block's, as grid_plan.h has planned.
//
// Requires channels, which tell what neighbours share. Guarantees that no `Group` is left, and that the team says how
// many clusters to launch.
//
//     %m = group dims(M)      becomes     loop (special cluster), %tiles, (special cluster_count) { %tile ->
//                                           %m = mod %tile, %tiles_of_m

#include <algorithm>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/indexing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/canonical/positions.h"
#include "compiler/passes/distribute/grid_plan.h"
#include "compiler/passes/distribute/l2_prefetch.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

using Kind = Formula::Kind;

/// One more than a launch allows, so that a product of counts is refused rather than wraps.
const Formula kTooMany = Formula::integer(int64_t{1} << 31);

Formula capped(Formula count) { return Formula::apply(Kind::Min, {std::move(count), kTooMany}); }

/// The largest power of two up to `most` that divides `count`. If a cluster may overhang, one that nearly does will do.
Formula cluster_size(const Formula& count, int most, bool overhangs) {
  // Multicast gains more than this share of the workgroups wastes.
  constexpr int kLeastPerSpare = 12;
  Formula size = Formula::integer(1);
  for (int candidate = 2; candidate <= most; candidate *= 2) {
    const Formula rest = Formula::apply(Kind::Mod, {count, Formula::integer(candidate)});
    Formula suits = Formula::apply(Kind::Eq, {rest, Formula::integer(0)});
    if (overhangs) {
      const Formula least = Formula::integer(int64_t{kLeastPerSpare} * (candidate - 1));
      suits = Formula::apply(Kind::Or, {suits, Formula::apply(Kind::Le, {least, count})});
    }
    size = Formula::apply(Kind::Select, {suits, Formula::integer(candidate), size});
  }
  return size;
}

class GridBuilder {
 public:
  GridBuilder(Kernel& kernel, Context& context)
      : kernel_(kernel),
        known_(context.known),
        plan_(plan_grid(kernel, context)),
        l2_prefetch_(kernel, context),
        b_(kernel) {}

  void run() {
    Team& team = kernel_.team;
    team.clustered = plan_.clustered;
    team.banded = plan_.banded;
    if (plan_.banded) team.band = plan_.band * (plan_.banded == plan_.clustered ? team.neighbours : 1);
    for (const DimId dim : plan_.reversed) team.reversed.push_back(dim);
    team.clusters = Formula::integer(1);
    team.cluster_size = Formula::integer(team.blocks);
    for (const DimId dim : kernel_.grid) {
      Formula count = known_.fold(group_count(kernel_, dim));
      if (dim == plan_.clustered) {
        team.cluster_size = team.paired ? Formula::integer(2) : cluster_size(count, team.neighbours, plan_.overhangs);
        count = Formula::apply(team.paired || plan_.overhangs ? Kind::CeilDiv : Kind::Div, {count, *team.cluster_size});
      }
      counts_[dim] = capped(count);
      team.clusters =
          dim == kernel_.grid[0] ? counts_[dim] : capped(Formula::apply(Kind::Mul, {*team.clusters, counts_[dim]}));
    }

    const BlockId workgroup = std::exchange(kernel_.body, kernel_.blocks.add({}));
    b_.block = kernel_.body;
    b_.loc = kernel_.loc;
    if (plan_.live) {
      walk_live_tiles(workgroup);
    } else if (team.persistent) {
      walk_tiles(workgroup, kernel_.grid, special(Special::Cluster), host_value(b_, known_, *team.clusters));
    } else if (team.packed > 1) {
      pack(workgroup);
    } else {
      place(workgroup, kernel_.grid, special(Special::Cluster), b_.boolean(true));
    }
    // A block must outlive the arrivals that its neighbours make on its barriers. A producer sees to that.
    if (plan_.clustered && team.producer_waves == 0)
      b_.append(kernel_.ops.add(
          barrier_op(Reach::Cluster, kernel_.loc, "neighbours may still arrive on this block's mbarriers")));
    b_.add(Opcode::Yield, {});

    b_.run([&](OpId id) {
      const Op& op = kernel_[id];
      const bool shows = has_effects(op.code, kWritesGlobal | kObservable) && op.code != Opcode::Warm;
      if (is_needed_ && shows) return b_.when(is_needed_, [&] { b_.append(id); });
      if (op.code != Opcode::Group) return b_.keep(id);
      const auto found = groups_.find(op.attributes.dims[0]);
      if (found == groups_.end()) return b_.replace(op.result(), b_.i64(0));
      // This changes no number, but keeps its range known.
      const ValueId bounded = apply(Opcode::Min, found->second, u32(Indexing(kernel_, known_).range(op.result()).max));
      b_.replace(op.result(), b_.convert(bounded, Element::I64));
    });
  }

 private:
  ValueId special(Special which) { return b_.value(Opcode::Special, {}, {Element::U32}, {.special = which}); }
  ValueId u32(int64_t number) { return b_.constant(Element::U32, number); }
  /// Nothing runs if a count is 0, and saying so spares each division its check.
  Formula positive_count(DimId dim) { return Formula::apply(Kind::Max, {counts_[dim], Formula::integer(1)}); }
  ValueId count(DimId dim) {
    if (const auto found = live_counts_.find(dim); found != live_counts_.end()) return found->second;
    return b_.convert(host_value(b_, known_, positive_count(dim)), Element::U32);
  }
  ValueId apply(Opcode code, ValueId left, ValueId right) { return b_.apply(code, {left, right}); }

  /// `number / count(dim)`, by a reciprocal from the host, since a division can outweigh the work of a small tile. It
  /// is exact because neither is above 2³¹.
  ValueId quotient(ValueId number, DimId dim) {
    constexpr int kFractionBits = 62;
    const Formula below =
        Formula::apply(Kind::Div, {Formula::integer(int64_t{1} << kFractionBits), positive_count(dim)});
    const ValueId reciprocal = host_value(b_, known_, Formula::apply(Kind::Add, {below, Formula::integer(1)}));
    const auto times = [&](ValueId part) {
      return apply(Opcode::Mul, b_.convert(number, Element::I64),
                   b_.convert(b_.convert(part, Element::U32), Element::I64));
    };
    const ValueId carry = apply(Opcode::Shr, times(reciprocal), b_.i64(32));
    const ValueId high = apply(Opcode::Add, times(apply(Opcode::Shr, reciprocal, b_.i64(32))), carry);
    return b_.convert(apply(Opcode::Shr, high, b_.i64(kFractionBits - 32)), Element::U32);
  }

  /// The last of `size`, the first, the last but one, the second, and so on.
  ValueId from_both_ends(ValueId number, ValueId size) {
    const ValueId depth = apply(Opcode::Div, number, u32(2));
    const ValueId is_even = apply(Opcode::Eq, apply(Opcode::Mod, number, u32(2)), u32(0));
    return b_.apply(Opcode::Select, {is_even, apply(Opcode::Sub, apply(Opcode::Sub, size, u32(1)), depth), depth});
  }

  /// Reorders the numbers below `end` so that a cluster gets neighbours in two rounds running. Where the last two
  /// rounds are not full, as few clusters as possible get a pair.
  ValueId in_pairs(ValueId number, ValueId end) {
    const ValueId clusters = special(Special::ClusterCount);
    const ValueId own = special(Special::Cluster);
    const ValueId within = apply(Opcode::Mod, number, apply(Opcode::Add, clusters, clusters));
    const ValueId start = apply(Opcode::Sub, number, within);
    const ValueId pairs = apply(Opcode::Sub, apply(Opcode::Max, apply(Opcode::Sub, end, start), clusters), clusters);
    const ValueId first = apply(Opcode::Add, own, apply(Opcode::Min, own, pairs));
    const ValueId is_second = b_.convert(apply(Opcode::Le, clusters, within), Element::U32);
    return apply(Opcode::Add, apply(Opcode::Add, start, first), is_second);
  }

  /// Splits `number` into a place along `banded` and one along `across`.
  void decode_band(ValueId number) {
    const ValueId along = count(plan_.banded);
    const ValueId full = apply(Opcode::Min, u32(plan_.band), along);
    const ValueId area = apply(Opcode::Mul, full, count(plan_.across));
    const ValueId first = apply(Opcode::Mul, apply(Opcode::Div, number, area), full);
    const ValueId within = apply(Opcode::Mod, number, area);
    const ValueId width = apply(Opcode::Min, full, apply(Opcode::Sub, along, first));
    groups_[plan_.banded] = apply(Opcode::Add, first, apply(Opcode::Mod, within, width));
    groups_[plan_.across] = apply(Opcode::Div, within, width);
  }

  void decode(std::vector<DimId> order, ValueId number) {
    const std::vector<DimId> dims = order;
    if (std::ranges::count(dims, plan_.banded) > 0) {
      std::erase(order, plan_.banded);
      std::erase(order, plan_.across);
      order.insert(order.begin(), plan_.banded);
    }
    for (const DimId dim : order) {
      ValueId size = count(dim);
      if (dim == plan_.banded) size = apply(Opcode::Mul, size, count(plan_.across));
      if (dim == order.back()) {
        groups_[dim] = number;
      } else if (kernel_.team.persistent || plan_.live || dim == plan_.banded ||
                 known_.fold(counts_[dim]).as_integer()) {
        groups_[dim] = apply(Opcode::Mod, number, size);
        number = apply(Opcode::Div, number, size);
      } else {
        const ValueId rest = quotient(number, dim);
        groups_[dim] = apply(Opcode::Sub, std::exchange(number, rest), apply(Opcode::Mul, rest, size));
      }
      if (dim == plan_.banded) decode_band(groups_[dim]);
    }
    for (const DimId dim : dims) {
      ValueId& group = groups_[dim];
      if (dim == plan_.folded) group = from_both_ends(group, count(dim));
      if (plan_.reversed.contains(dim)) group = apply(Opcode::Sub, apply(Opcode::Sub, count(dim), u32(1)), group);
      if (dim != plan_.clustered) continue;
      group = apply(Opcode::Mul, group, special(Special::ClusterSize));
      group = apply(Opcode::Add, group, special(Special::Rank));
      if (kernel_.team.paired) group = within_grid(dim, group);
    }
  }

  /// A pair needs both its blocks. After an odd number of workgroups, the spare one repeats the last and writes
  /// nothing.
  ValueId within_grid(DimId dim, ValueId group) {
    const Formula count = capped(known_.fold(group_count(kernel_, dim)));
    if (known_.fold(count).as_integer().value_or(1) % 2 == 0) return group;
    const ValueId end = b_.convert(host_value(b_, known_, count), Element::U32);
    is_needed_ = apply(Opcode::Lt, group, end);
    return apply(Opcode::Min, group, apply(Opcode::Sub, end, u32(1)));
  }

  /// Gives each wave of the block a workgroup of its own, as far as there are any.
  void pack(BlockId workgroup) {
    Team& team = kernel_.team;
    const Formula all = team.clusters.value();
    const ValueId first = apply(Opcode::Mul, special(Special::Cluster), u32(team.packed));
    const ValueId number = apply(Opcode::Add, first, special(Special::ConsumerGroup));
    b_.when(apply(Opcode::Lt, number, b_.convert(host_value(b_, known_, all), Element::U32)),
            [&] { place(workgroup, kernel_.grid, number, b_.boolean(true)); });
    const Formula blocks = Formula::apply(Kind::CeilDiv, {all, Formula::integer(team.packed)});
    team.clusters = Formula::apply(Kind::Select, {Formula::apply(Kind::Eq, {all, kTooMany}), kTooMany, blocks});
  }

  /// Takes every so many of the workgroups along `dims`, from the u32 `first` to before the i64 `end`.
  void walk_tiles(BlockId workgroup, const std::vector<DimId>& dims, ValueId first, ValueId end) {
    const ValueId step = b_.convert(special(Special::ClusterCount), Element::I64);
    b_.loop(b_.convert(first, Element::I64), end, step, {}, [&](std::span<const ValueId> counter) {
      const ValueId number = b_.convert(counter[0], Element::U32);
      place(workgroup, dims, plan_.folded ? in_pairs(number, b_.convert(end, Element::U32)) : number,
            apply(Opcode::Eq, number, first));
      return std::vector<ValueId>();
    });
  }

  /// Every cluster visits each place along the dimensions that the extents depend on, and the round of the live
  /// workgroups goes on there from where it stopped at the place before.
  void walk_live_tiles(BlockId workgroup) {
    std::vector<DimId> outer;
    std::vector<DimId> inner;
    for (const DimId dim : kernel_.grid) (plan_.live->outer.contains(dim) ? outer : inner).push_back(dim);
    const auto product = [&](std::span<const DimId> dims) {
      ValueId all = u32(1);
      for (const DimId dim : dims) all = apply(Opcode::Mul, all, count(dim));
      return all;
    };
    const ValueId places = b_.convert(product(outer), Element::I64);
    const ValueId zero = b_.i64(0);
    const ValueId one = b_.i64(1);
    b_.loop(zero, places, one, std::array{special(Special::Cluster)}, [&](std::span<const ValueId> state) {
      decode(outer, b_.convert(state[0], Element::U32));
      Cloner cloner(b_);
      for (const auto& [dim, extent] : plan_.live->extents) {
        const ValueId positions = apply(Opcode::Max, cloner.clone_slice(extent, [](ValueId) { return true; }), zero);
        const ValueId tiles = apply(Opcode::CeilDiv, positions, b_.i64(share_of(kernel_, dim)));
        const ValueId most = b_.convert(count(dim), Element::I64);
        live_counts_[dim] = b_.convert(apply(Opcode::Min, tiles, most), Element::U32);
      }
      const ValueId total = product(inner);
      walk_tiles(workgroup, inner, state[1], b_.convert(total, Element::I64));
      const ValueId clusters = special(Special::ClusterCount);
      const ValueId ahead =
          apply(Opcode::Sub, apply(Opcode::Add, state[1], clusters), apply(Opcode::Mod, total, clusters));
      return std::vector{apply(Opcode::Mod, ahead, clusters)};
    });
  }

  /// Appends the work of the workgroup that cluster `number` gives this block.
  void place(BlockId workgroup, const std::vector<DimId>& dims, ValueId number, ValueId is_first) {
    decode(dims, number);
    if (!l2_prefetch_.empty() && !plan_.live) b_.when(is_first, [&] { l2_prefetch_.append(b_); });
    for (const OpId id : kernel_[workgroup].ops) {
      if (kernel_[id].code != Opcode::Yield) b_.append(id);
    }
  }

  Kernel& kernel_;
  const LaunchFacts& known_;
  GridPlan plan_;
  L2Prefetch l2_prefetch_;
  Rewriter b_;
  std::map<DimId, Formula> counts_;
  std::map<DimId, ValueId> live_counts_;
  std::map<DimId, ValueId> groups_;
  ValueId is_needed_;  ///< Whether this block of a pair has a workgroup of its own, if one may not.
};

}  // namespace

void grid(Kernel& kernel, Context& context) { GridBuilder(kernel, context).run(); }

}  // namespace tkw::passes
