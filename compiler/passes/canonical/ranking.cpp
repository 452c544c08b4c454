#include "compiler/passes/canonical/ranking.h"

#include <bit>

#include "compiler/passes/canonical/search.h"
#include "compiler/passes/canonical/sorting.h"

namespace tkw::passes {
namespace {

/// Up to this many are found sooner one at a time.
constexpr int64_t kFewRanks = 8;
/// So are the few that a tile shorter than this adds to a list.
constexpr int64_t kLongTile = 1024;
constexpr int kKeyBits = 32;
constexpr int64_t kSignBit = int64_t{1} << (kKeyBits - 1);

/// The narrower float that `x` is a copy of, or else `x`.
ValueId unwidened(const Kernel& kernel, ValueId x) {
  const Op& op = kernel.def(x);
  if (op.code != Opcode::Convert || kernel.type(x).element != Element::F32) return x;
  const Element from = kernel.type(op.operands[0]).element;
  return is_float(from) && bits_of(from) >= 8 && bits_of(from) < kKeyBits ? op.operands[0] : x;
}

/// How many of the leading bits of its key tell one element from another: for a float, an f32's sign and exponent, and
/// its own fraction.
int telling_bits(Element element) {
  constexpr int kSignAndExponent = 9;
  switch (element) {
    case Element::E5M2: return kSignAndExponent + 2;
    case Element::E4M3: return kSignAndExponent + 3;
    case Element::BF16: return kSignAndExponent + 7;
    case Element::F16: return kSignAndExponent + 10;
    default: return kKeyBits;
  }
}

class Finder {
 public:
  Finder(Builder& b, const Candidates& candidates, DimId ranks)
      : b_(b),
        x_(candidates.x),
        dim_(candidates.dim),
        ranks_(ranks),
        rows_((b.kernel.type(x_).dims | b.kernel.type(candidates.mask).dims) - DimSet{dim_}),
        mask_(b.broadcast(candidates.mask, rows_ | DimSet{dim_})),
        wanted_(b.kernel[ranks].size) {}

  /// Each round takes the greatest that remains.
  Ranked one_at_a_time(bool are_few) {
    const DimSet dims = rows_ | DimSet{ranks_};
    const std::array initial = {b_.broadcast(lowest(), dims), b_.broadcast(b_.i32(-1), dims), mask_};
    const ValueId begin = b_.i64(0);
    ValueId end = b_.i64(wanted_);
    if (are_few) end = b_.apply(Opcode::Min, {end, b_.convert(most(count(mask_)), Element::I64)});
    const OpId loop = b_.loop(begin, end, b_.i64(1), initial, [&](std::span<const ValueId> carried) {
      const ValueId remaining = carried[3];
      const auto [value, coordinate] = find_extreme(b_, Opcode::Max, x_, remaining, dim_);
      const ValueId rank = b_.convert(carried[0], Element::I32);
      const ValueId here = b_.apply(Opcode::Eq, {b_.leaf(Opcode::Iota, ranks_), rank});
      const ValueId others = b_.apply(Opcode::Ne, {b_.leaf(Opcode::Iota, dim_), coordinate});
      return std::vector{b_.apply(Opcode::Select, {here, value, carried[1]}),
                         b_.apply(Opcode::Select, {here, coordinate, carried[2]}),
                         b_.apply(Opcode::And, {remaining, others})};
    });
    return {b_.kernel[loop].results[0], b_.kernel[loop].results[1]};
  }

  /// Finds which elements belong, lists them, and sorts the list. It passes over the tile at most once for each bit.
  Ranked by_threshold() {
    const ValueId stored = unwidened(b_.kernel, x_);
    const int bits = telling_bits(b_.kernel.type(stored).element);
    const ValueId keys = b_.apply(Opcode::Select, {mask_, keys_of(bits), u32(0)});
    const ValueId coordinates = coordinates_of(chosen(keys, bisect(keys, bits)));
    const ValueId is_found = b_.apply(Opcode::Lt, {coordinates, b_.i32(b_.kernel[dim_].size)});
    const ValueId found = element_at(b_, stored, dim_, b_.apply(Opcode::Select, {is_found, coordinates, b_.i32(0)}));
    return sorted(b_,
                  {b_.apply(Opcode::Select, {is_found, b_.convert(found, b_.kernel.type(x_).element), lowest()}),
                   b_.apply(Opcode::Select, {is_found, coordinates, b_.i32(-1)})},
                  ranks_);
  }

 private:
  /// For each row, a key and how many candidates reach it.
  struct Threshold {
    ValueId key;
    ValueId reached;
  };

  ValueId u32(int64_t number) { return b_.constant(Element::U32, number); }
  ValueId lowest() {
    const Element element = b_.kernel.type(x_).element;
    return b_.constant(element, identity_of(Opcode::Max, element));
  }
  ValueId count(ValueId truths) { return b_.reduce(Opcode::Add, b_.convert(truths, Element::I32), {dim_}); }
  ValueId running_count(ValueId truths) {
    const ValueId ones = b_.convert(truths, Element::I32);
    return b_.value(Opcode::Scan, {ones}, b_.kernel.type(ones), {.dims = {dim_}, .combiner = Opcode::Add});
  }
  ValueId most(ValueId counts) { return rows_.empty() ? counts : b_.reduce(Opcode::Max, counts, rows_); }
  ValueId has_too_many(ValueId counts) { return b_.apply(Opcode::Lt, {b_.i32(wanted_), most(counts)}); }

  /// Unsigned numbers in the order of the elements. Zeros of both signs have one key, and so have all NaNs.
  ValueId keys_of(int bits) {
    const Type type = b_.kernel.type(x_);
    if (type.element == Element::U32) return x_;
    const ValueId raw = b_.value(Opcode::Bitcast, {x_}, {Element::U32, type.dims});
    if (!is_float(type.element)) return b_.apply(Opcode::Xor, {raw, u32(kSignBit)});
    const ValueId is_negative = b_.apply(Opcode::Lt, {x_, b_.constant(type.element, 0.0)});
    const ValueId key = b_.apply(Opcode::Select, {is_negative, b_.apply(Opcode::Sub, {u32(0), raw}),
                                                  b_.apply(Opcode::Or, {raw, u32(kSignBit)})});
    const ValueId greatest = u32((2 * kSignBit) - (int64_t{1} << (kKeyBits - bits)));
    return b_.apply(Opcode::Select, {b_.apply(Opcode::IsNan, {x_}), greatest, key});
  }

  /// Sets each bit of the threshold in turn if enough keys still reach it, until no more do than are wanted.
  Threshold bisect(ValueId keys, int bits) {
    const std::vector initial = {b_.broadcast(u32(0), rows_), count(mask_), u32(kSignBit)};
    std::vector<Type> types;
    for (const ValueId value : initial) types.push_back(b_.kernel.type(value));
    const OpId loop = b_.add(Opcode::While, initial, types);
    b_.add_region(loop, types, [&](std::span<const ValueId> carried) {
      const ValueId has_bits = b_.apply(Opcode::Le, {u32(int64_t{1} << (kKeyBits - bits)), carried[2]});
      return std::vector{b_.apply(Opcode::And, {has_bits, has_too_many(carried[1])})};
    });
    b_.add_region(loop, types, [&](std::span<const ValueId> carried) {
      const ValueId trial = b_.apply(Opcode::Or, {carried[0], carried[2]});
      const ValueId reached = count(b_.apply(Opcode::Le, {trial, keys}));
      const ValueId is_enough = b_.apply(Opcode::Le, {b_.i32(wanted_), reached});
      return std::vector{b_.apply(Opcode::Select, {is_enough, trial, carried[0]}),
                         b_.apply(Opcode::Select, {is_enough, reached, carried[1]}),
                         b_.apply(Opcode::Shr, {carried[2], u32(1)})};
    });
    return {b_.kernel[loop].results[0], b_.kernel[loop].results[1]};
  }

  /// The candidates that reach the threshold. If they are too many, the last of those that only equal it stay out.
  ValueId chosen(ValueId keys, const Threshold& threshold) {
    const ValueId reaches = b_.apply(Opcode::And, {mask_, b_.apply(Opcode::Le, {threshold.key, keys})});
    const auto break_ties = [&](std::span<const ValueId>) {
      const ValueId is_above = b_.apply(Opcode::Lt, {threshold.key, keys});
      const ValueId room = b_.apply(Opcode::Sub, {b_.i32(wanted_), count(is_above)});
      const ValueId ties = b_.apply(Opcode::And, {reaches, b_.apply(Opcode::Not, {is_above})});
      const ValueId fits = b_.apply(Opcode::And, {ties, b_.apply(Opcode::Le, {running_count(ties), room})});
      return std::vector{b_.apply(Opcode::Or, {is_above, fits})};
    };
    const auto take_all = [&](std::span<const ValueId>) { return std::vector{reaches}; };
    return b_.kernel[b_.branch(has_too_many(threshold.reached), break_ties, take_all)].result();
  }

  /// Where the first, the second and so on of `truths` is, or the size of the tile if there are not so many. Each rank
  /// looks for its own in the running count, by binary search.
  ValueId coordinates_of(ValueId truths) {
    const int64_t size = b_.kernel[dim_].size;
    const int64_t steps = std::bit_width(static_cast<uint64_t>(size));
    const Element narrowest = wanted_ <= UINT8_MAX ? Element::U8 : wanted_ <= INT16_MAX ? Element::I16 : Element::I32;
    const ValueId counts = b_.convert(running_count(truths), narrowest);
    const std::array initial = {b_.broadcast(b_.i32(0), rows_ | DimSet{ranks_})};
    const ValueId begin = b_.i64(0);
    const ValueId end = b_.i64(steps);
    const OpId loop = b_.loop(begin, end, b_.i64(1), initial, [&](std::span<const ValueId> carried) {
      const ValueId stride =
          b_.apply(Opcode::Shr, {b_.i32(int64_t{1} << (steps - 1)), b_.convert(carried[0], Element::I32)});
      const ValueId further = b_.apply(Opcode::Min, {b_.apply(Opcode::Add, {carried[1], stride}), b_.i32(size)});
      const ValueId passed = element_at(b_, counts, dim_, b_.apply(Opcode::Sub, {further, b_.i32(1)}));
      const ValueId falls_short =
          b_.apply(Opcode::Le, {b_.convert(passed, Element::I32), b_.leaf(Opcode::Iota, ranks_)});
      return std::vector{b_.apply(Opcode::Select, {falls_short, further, carried[1]})};
    });
    return b_.kernel[loop].result();
  }

  Builder& b_;
  ValueId x_;
  DimId dim_;
  DimId ranks_;
  DimSet rows_;
  ValueId mask_;
  int64_t wanted_;
};

}  // namespace

Ranked find_greatest(Builder& b, Choices& choices, const Candidates& candidates, DimId ranks) {
  const bool gains = b.kernel[ranks].size > kFewRanks && bits_of(b.kernel.type(candidates.x).element) == kKeyBits &&
                     (!candidates.are_few || b.kernel[candidates.dim].size >= kLongTile);
  Finder finder(b, candidates, ranks);
  return gains && choices.allow("rank by threshold", {Diag::SharedMemoryExceeded})
             ? finder.by_threshold()
             : finder.one_at_a_time(candidates.are_few);
}

ValueId contenders(Builder& b, ValueId x, const Ranked& kept, DimId ranks) {
  const Element element = b.kernel.type(x).element;
  const ValueId exists = b.apply(Opcode::Lt, {b.leaf(Opcode::Iota, ranks), b.i32(b.kernel[ranks].size)});
  // A NaN that is kept says nothing of the least number.
  const ValueId counts =
      is_float(element) ? b.apply(Opcode::And, {exists, b.apply(Opcode::Not, {b.apply(Opcode::IsNan, {kept.values})})})
                        : exists;
  const ValueId greatest = b.constant(element, identity_of(Opcode::Min, element));
  const ValueId least = b.reduce(Opcode::Min, b.apply(Opcode::Select, {counts, kept.values, greatest}), {ranks});
  return b.apply(Opcode::Not, {b.apply(Opcode::Lt, {x, least})});
}

Ranked merge_ranked(Builder& b, const Ranked& kept, const Ranked& found, DimId ranks) {
  const auto sort = [&](std::span<const ValueId>) {
    const Ranked in_order = sorted(b, kept, ranks);
    return std::vector{in_order.values, in_order.places};
  };
  const auto keep = [&](std::span<const ValueId>) { return std::vector{kept.values, kept.places}; };
  const OpId branch = b.branch(is_unsorted(b, kept, ranks), sort, keep);
  return merged(b, {b.kernel[branch].results[0], b.kernel[branch].results[1]}, found, ranks);
}

}  // namespace tkw::passes
