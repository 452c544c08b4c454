#include <fmt/format.h>

#include <algorithm>

#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

constexpr int kFewestChains = 4;
constexpr int kLongestChain = 32;

/// The value that the lane whose number differs in the bits of `lanes` holds.
Word exchange(Emitter& e, Word value, Element element, int lanes) {
  Code& code = e.code;
  llvm::Type* word = code.getInt32Ty();
  const std::string text = fmt::format("shfl.sync.bfly.b32 $0, $1, {}, 31, 0xffffffff;", lanes);
  Word bits = e.arithmetic.pack({&value, 1}, element);
  const auto half = [&](Word part) {
    part = code.CreateZExtOrTrunc(part, word);
    return code.ptx(text, {&part, 1}, {&word, 1})[0];
  };
  Word other = half(bits);
  if (bits_of(element) == 64)
    other = e.arithmetic.pack(std::array{other, half(code.CreateLShr(bits, 32))}, Element::U32);
  return e.arithmetic.unpack(other, element, 0);
}

bool has_redux(Opcode combiner, Element element) {
  return is_integer(element) && bits_of(element) == 32 && combiner != Opcode::Mul;
}

/// Combines the values of all lanes in one instruction.
Word redux(Emitter& e, Opcode combiner, Element element, Word value) {
  const bool is_bitwise = combiner == Opcode::And || combiner == Opcode::Or;
  const char sign = is_unsigned(element) ? 'u' : 's';
  const std::string text =
      fmt::format("redux.sync.{}.{}32 $0, $1, 0xffffffff;", name_of(combiner), is_bitwise ? 'b' : sign);
  return e.code.ptx(text, {&value, 1}, std::array{value->getType()})[0];
}

/// Combines values in a balanced tree as they come, which shortens the chain of dependences and the rounding error.
class Combination {
 public:
  Combination(const Arithmetic& arithmetic, Opcode combiner, Element element)
      : arithmetic_(arithmetic), combiner_(combiner), element_(element) {}

  /// Makes a chain in place of the tree, in which every multiplication can fuse with its addition.
  void chain() { is_chain_ = true; }

  Word operator()(Word a, Word b) const { return arithmetic_.apply(combiner_, element_, std::array{a, b}); }

  void add(Word value) {
    if (is_chain_ && !partial_.empty()) value = with_last(value);
    for (int carries = is_chain_ ? 0 : count_++; carries % 2 == 1; carries /= 2) value = with_last(value);
    partial_.push_back(value);
  }

  Word total() {
    Word value = partial_.back();
    for (partial_.pop_back(); !partial_.empty();) value = with_last(value);
    return value;
  }

 private:
  Word with_last(Word value) {
    value = (*this)(partial_.back(), value);
    partial_.pop_back();
    return value;
  }

  const Arithmetic& arithmetic_;
  Opcode combiner_;
  Element element_;
  Words partial_;
  int count_ = 0;
  bool is_chain_ = false;
};

/// A digit of a coordinate, and for one on the lanes the lowest bit of the lane's number that it takes.
struct Digit {
  Factor factor;
  int first_lane_bit = 0;
};

/// The digits of `dims` within a wave, the fastest first.
std::vector<Digit> digits_of(const Layout& layout, std::span<const DimId> dims) {
  std::vector<Digit> digits;
  for (const Axis axis : {Axis::Register, Axis::Lane}) {
    int below = 1;
    for (const Factor& factor : layout[axis]) {
      if (std::ranges::count(dims, factor.dim) > 0) digits.push_back({factor, axis == Axis::Lane ? below : 0});
      below *= factor.size;
    }
  }
  std::ranges::sort(digits, {}, [](const Digit& digit) { return std::pair(digit.factor.stride, digit.factor.dim); });
  return digits;
}

/// Scans a digit at a time. After each, an element holds the scan within its span, the run that the digits so far
/// cover, and the first register of each span holds the span's total.
class Scanner {
 public:
  Scanner(Emitter& e, const Op& op)
      : e_(e),
        layout_(op.attributes.layout),
        dim_(op.attributes.dims[0]),
        element_(e.kernel.type(op.result()).element),
        combine_(e.arithmetic, op.attributes.combiner, element_),
        identity_(e.arithmetic.constant(element_, identity_of(op.attributes.combiner, element_))),
        points_(register_points(layout_)),
        scanned_(e.values.all(op.operands[0], op.result())),
        totals_(scanned_) {}

  Words run() {
    for (const Digit& digit : digits_of(layout_, {&dim_, 1})) {
      // What precedes each span within the next larger one, by the span's first register.
      Words before(points_.size());
      for (size_t i = 0; i < points_.size(); ++i) {
        const int larger = digit.factor.stride * (digit.first_lane_bit == 0 ? digit.factor.size : 1);
        if (points_[i][dim_] % larger != 0) continue;
        digit.first_lane_bit == 0 ? across_registers(digit.factor, points_[i], before)
                                  : across_lanes(digit, totals_[i], before[i]);
      }
      for (size_t i = 0; i < points_.size(); ++i) {
        Word preceding = before[index_of(moved(points_[i], dim_, -(points_[i][dim_] % digit.factor.stride)))];
        if (preceding != nullptr) scanned_[i] = combine_(preceding, scanned_[i]);
      }
    }
    return scanned_;
  }

 private:
  int index_of(const Point& point) const { return position_of(layout_, Axis::Register, point); }

  void across_registers(const Factor& factor, const Point& first, Words& before) {
    Word& total = totals_[index_of(first)];
    for (int i = 1; i < factor.size; ++i) {
      const int index = index_of(moved(first, dim_, i * factor.stride));
      before[index] = total;
      total = combine_(total, totals_[index]);
    }
  }

  void across_lanes(const Digit& digit, Word& total, Word& before) {
    Code& code = e_.code;
    for (int bit = digit.first_lane_bit; bit < digit.first_lane_bit * digit.factor.size; bit *= 2) {
      Word other = exchange(e_, total, element_, bit);
      Word follows = code.CreateIsNotNull(code.CreateAnd(e_.threads.lane(), bit));
      before = before == nullptr ? code.CreateSelect(follows, other, identity_)
                                 : code.CreateSelect(follows, combine_(other, before), before);
      total = combine_(total, other);
    }
  }

  Emitter& e_;
  const Layout& layout_;
  DimId dim_;
  Element element_;
  Combination combine_;
  Word identity_;
  std::vector<Point> points_;
  Words scanned_;
  Words totals_;
};

}  // namespace

void emit_reduce(Emitter& e, const Op& op) {
  const Layout& layout = op.attributes.layout;
  const Value& result = e.kernel[op.result()];
  const Origin origin = e.threads.origin(layout);
  Combination combine(e.arithmetic, op.attributes.combiner, result.type.element);
  const int count = result.layout.size(Axis::Register);
  // Several short chains side by side hide each other's latency.
  if (op.attributes.combiner == Opcode::Add && count >= kFewestChains &&
      layout.size(Axis::Register) <= kLongestChain * count)
    combine.chain();
  std::vector<Combination> rows(count, combine);
  for (const Point& point : register_points(layout)) {
    rows[position_of(result.layout, Axis::Register, point)].add(e.values.at(op.operands[0], {origin, point}));
  }
  Words totals;
  for (Combination& row : rows) totals.push_back(row.total());
  if (!(result.layout.dims(Axis::Lane) - layout.dims(Axis::Lane)).empty()) {
    return e.values.set(op.result(), std::move(totals));  // The lanes keep their parts.
  }
  const auto is_reduced = [&](const Factor& factor) { return std::ranges::count(op.attributes.dims, factor.dim) > 0; };
  if (has_redux(op.attributes.combiner, result.type.element) && std::ranges::all_of(layout[Axis::Lane], is_reduced)) {
    for (Word& total : totals) total = redux(e, op.attributes.combiner, result.type.element, total);
    return e.values.set(op.result(), std::move(totals));
  }
  // All replicas must end with the same bits, so no lane may fuse its own multiplication into these sums.
  for (const Digit& digit : digits_of(layout, op.attributes.dims)) {
    for (int bit = digit.first_lane_bit; bit < digit.first_lane_bit * digit.factor.size; bit *= 2) {
      for (Word& total : totals) {
        total = combine(total, exchange(e, total, result.type.element, bit));
        if (auto* instruction = llvm::dyn_cast<llvm::BinaryOperator>(total);
            instruction && is_float(result.type.element)) {
          instruction->setHasAllowContract(false);
        }
      }
    }
  }
  e.values.set(op.result(), std::move(totals));
}

void emit_wave_reduce(Emitter& e, const Op& op) {
  const Layout& layout = op.attributes.layout;
  const Opcode combiner = op.attributes.combiner;
  const Element element = e.kernel.type(op.result()).element;
  const Origin origin = e.threads.origin(layout);
  Combination own(e.arithmetic, combiner, element);
  for (const Point& point : register_points(layout)) own.add(e.values.at(op.operands[0], {origin, point}));
  Word total = own.total();
  if (combiner == Opcode::Add) {
    Word counts = e.threads.owns(layout, std::array{Axis::Lane});
    total = e.code.CreateSelect(counts, total, e.arithmetic.constant(element, int64_t{0}));
  }
  if (has_redux(combiner, element)) return e.values.set(op.result(), {redux(e, combiner, element, total)});
  for (int bit = 1; bit < kLanes; bit *= 2) total = own(total, exchange(e, total, element, bit));
  e.values.set(op.result(), {total});
}

void emit_scan(Emitter& e, const Op& op) { e.values.set(op.result(), Scanner(e, op).run()); }

void emit_reshape(Emitter& e, const Op& op) {
  const DimId whole = op.attributes.dims[0];
  const DimId inner = op.attributes.dims[1];
  const DimId outer = op.attributes.dims[2];
  const int size = e.kernel[inner].padded;
  const Origin origin = e.threads.origin(op.attributes.layout);
  Words registers;
  for (Point point : register_points(e.kernel[op.result()].layout)) {
    const int coordinate = point[whole] + point[inner] + (point[outer] * size);
    point[whole] = coordinate;
    point[inner] = coordinate % size;
    point[outer] = coordinate / size;
    registers.push_back(e.values.at(op.operands[0], {origin, point}));
  }
  e.values.set(op.result(), std::move(registers));
}

}  // namespace tkw::lower
