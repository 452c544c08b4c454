#include "compiler/passes/canonical/sorting.h"

#include <bit>
#include <functional>

#include "compiler/passes/canonical/search.h"

namespace tkw::passes {
namespace {

class Network {
 public:
  Network(Builder& b, DimId ranks)
      : b_(b), ranks_(ranks), size_(b.kernel[ranks].size), levels_(std::bit_width(static_cast<uint64_t>(size_ - 1))) {}

  Ranked sort(const Ranked& list) {
    return repeat(b_.i64(levels_), list, [&](ValueId level, const Ranked& runs) {
      // Two sorted runs meet head to tail, which leaves halves that are bitonic.
      const ValueId length = b_.apply(Opcode::Shl, {b_.i32(2), b_.convert(level, Element::I32)});
      return sort_bitonic(exchange(runs, b_.apply(Opcode::Sub, {length, b_.i32(1)})), level);
    });
  }

  Ranked merge(const Ranked& a, const Ranked& b) {
    const Ranked reversed = at(b, b_.apply(Opcode::Sub, {b_.i32(size_ - 1), rank()}));
    return sort_bitonic(choose(precedes(reversed, a), reversed, a), b_.i64(levels_));
  }

  ValueId is_unsorted(const Ranked& list) {
    const ValueId next = b_.apply(Opcode::Add, {rank(), b_.i32(1)});
    const ValueId is_wrong = b_.apply(Opcode::And, {exists(next), precedes(at(list, next), list)});
    return b_.reduce(Opcode::Or, is_wrong, b_.kernel.type(is_wrong).dims);
  }

 private:
  ValueId rank() { return b_.leaf(Opcode::Iota, ranks_); }

  ValueId exists(ValueId rank) {
    return b_.apply(Opcode::And,
                    {b_.apply(Opcode::Le, {b_.i32(0), rank}), b_.apply(Opcode::Lt, {rank, b_.i32(size_)})});
  }

  /// Anything, where there is no such rank.
  Ranked at(const Ranked& list, ValueId rank) {
    const ValueId within = b_.apply(Opcode::Select, {exists(rank), rank, b_.i32(0)});
    return {element_at(b_, list.values, ranks_, within), element_at(b_, list.places, ranks_, within)};
  }

  Ranked choose(ValueId condition, const Ranked& x, const Ranked& y) {
    return {b_.apply(Opcode::Select, {condition, x.values, y.values}),
            b_.apply(Opcode::Select, {condition, x.places, y.places})};
  }

  ValueId exceeds(ValueId x, ValueId y) {
    const ValueId is_greater = b_.apply(Opcode::Lt, {y, x});
    if (!is_float(b_.kernel.type(x).element)) return is_greater;
    const ValueId is_number = b_.apply(Opcode::Not, {b_.apply(Opcode::IsNan, {y})});
    return b_.apply(Opcode::Or, {is_greater, b_.apply(Opcode::And, {b_.apply(Opcode::IsNan, {x}), is_number})});
  }

  ValueId precedes(const Ranked& x, const Ranked& y) {
    const ValueId zero = b_.constant(b_.kernel.type(x.places).element, int64_t{0});
    const ValueId is_earlier =
        b_.apply(Opcode::Or, {b_.apply(Opcode::Lt, {x.places, y.places}), b_.apply(Opcode::Lt, {y.places, zero})});
    const ValueId ties = b_.apply(Opcode::And, {b_.apply(Opcode::Not, {exceeds(y.values, x.values)}), is_earlier});
    return b_.apply(Opcode::And, {b_.apply(Opcode::Le, {zero, x.places}),
                                  b_.apply(Opcode::Or, {exceeds(x.values, y.values), ties})});
  }

  /// Puts in order each pair of entries whose numbers differ in just these bits. The numbers end at a power of two, as
  /// if the list began with more entries that precede all others, and so never move.
  Ranked exchange(const Ranked& list, ValueId bits) {
    const ValueId first = b_.i32((int64_t{1} << levels_) - size_);
    const ValueId own = rank();
    const ValueId partner =
        b_.apply(Opcode::Sub, {b_.apply(Opcode::Xor, {b_.apply(Opcode::Add, {own, first}), bits}), first});
    const Ranked other = at(list, partner);
    const ValueId is_lower = b_.apply(Opcode::Lt, {own, partner});
    // Entries of which neither precedes the other are alike, so it does no harm to take the partner's.
    const ValueId takes = b_.apply(Opcode::Eq, {is_lower, precedes(other, list)});
    return choose(b_.apply(Opcode::And, {exists(partner), takes}), other, list);
  }

  /// Sorts each run of 2 to the power `levels` entries.
  Ranked sort_bitonic(const Ranked& list, ValueId levels) {
    return repeat(levels, list, [&](ValueId done, const Ranked& runs) {
      const ValueId left = b_.apply(Opcode::Sub, {b_.apply(Opcode::Sub, {levels, done}), b_.i64(1)});
      return exchange(runs, b_.apply(Opcode::Shl, {b_.i32(1), b_.convert(left, Element::I32)}));
    });
  }

  Ranked repeat(ValueId times, const Ranked& list, const std::function<Ranked(ValueId, const Ranked&)>& step) {
    const std::array initial = {list.values, list.places};
    const ValueId begin = b_.i64(0);
    const OpId loop = b_.loop(begin, times, b_.i64(1), initial, [&](std::span<const ValueId> carried) {
      const Ranked next = step(carried[0], {carried[1], carried[2]});
      return std::vector{next.values, next.places};
    });
    return {b_.kernel[loop].results[0], b_.kernel[loop].results[1]};
  }

  Builder& b_;
  DimId ranks_;
  int64_t size_;
  int64_t levels_;
};

}  // namespace

Ranked sorted(Builder& builder, const Ranked& list, DimId ranks) { return Network(builder, ranks).sort(list); }

ValueId is_unsorted(Builder& builder, const Ranked& list, DimId ranks) {
  return Network(builder, ranks).is_unsorted(list);
}

Ranked merged(Builder& builder, const Ranked& a, const Ranked& b, DimId ranks) {
  return Network(builder, ranks).merge(a, b);
}

}  // namespace tkw::passes
