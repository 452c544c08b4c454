// The steps of a sorting network, on u32s.

#include <algorithm>

#include "compiler/lower/digits.h"
#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

/// A thread's registers of the tile.
class Registers {
 public:
  Registers(Emitter& e, const Op& op)
      : words(e.values.all(op.operands[0], op.result())),
        e_(e),
        layout_(op.attributes.layout),
        dim_(op.attributes.dims[0]) {}

  Word extreme(Opcode code, Word a, Word b) const { return e_.arithmetic.apply(code, Element::U32, std::array{a, b}); }

  /// Leaves the lesser of two elements at `first`.
  void order(const Point& first, int distance) {
    Word& low = words[position_of(layout_, Axis::Register, first)];
    Word& high = words[position_of(layout_, Axis::Register, moved(first, dim_, distance))];
    Word lesser = extreme(Opcode::Min, low, high);
    high = extreme(Opcode::Max, low, high);
    low = lesser;
  }

  Words words;

 private:
  Emitter& e_;
  const Layout& layout_;
  DimId dim_;
};

}  // namespace

/// By Batcher's odd-even merges, without the pairs that reach past the end.
void emit_sort(Emitter& e, const Op& op) {
  const DimId dim = op.attributes.dims[0];
  const auto length = static_cast<int>(op.attributes.integer());
  Registers registers(e, op);
  for (const Point& first : register_points(op.attributes.layout, dim, length)) {
    for (int sorted = 1; sorted < length; sorted *= 2) {
      for (int distance = sorted; distance > 0; distance /= 2) {
        for (int i = 0; i + distance < length; ++i) {
          const bool leads = (i / distance % 2 == 0) == (distance == sorted);
          if (leads && i / (2 * sorted) == (i + distance) / (2 * sorted))
            registers.order(moved(first, dim, i), distance);
        }
      }
    }
  }
  e.values.set(op.result(), std::move(registers.words));
}

void emit_order_pairs(Emitter& e, const Op& op) {
  const DimId dim = op.attributes.dims[0];
  const auto distance = static_cast<int>(op.attributes.integer());
  const std::vector<Digit> digits = lane_bits_apart(op.attributes.layout, dim);
  const auto digit = std::ranges::find(digits, distance, [](const Digit& each) { return each.factor.stride; });
  Registers registers(e, op);
  if (digit != digits.end() && digit->first_lane_bit != 0) {
    Word is_later = e.code.CreateIsNotNull(e.code.CreateAnd(e.threads.lane(), digit->first_lane_bit));
    for (Word& own : registers.words) {
      Word other = exchange(e, own, Element::U32, digit->first_lane_bit);
      Word greater = registers.extreme(Opcode::Max, own, other);
      own = e.code.CreateSelect(is_later, greater, registers.extreme(Opcode::Min, own, other));
    }
  } else {
    for (const Point& point : register_points(op.attributes.layout)) {
      if (point[dim] / distance % 2 == 0) registers.order(point, distance);
    }
  }
  e.values.set(op.result(), std::move(registers.words));
}

}  // namespace tkw::lower
