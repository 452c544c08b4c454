#include <fmt/format.h>

#include <algorithm>

#include "compiler/lower/digits.h"
#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

constexpr int kFewestChains = 4;
constexpr int kLongestChain = 32;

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

/// The dimension along which a reduction can take two of a thread's terms at a time, if any.
DimId paired_terms(const Emitter& e, const Op& op) {
  const std::vector<Factor>& registers = op.attributes.layout[Axis::Register];
  if (registers.empty() || !e.arithmetic.applies_to_pairs(op.attributes.combiner, e.kernel.type(op.result()).element))
    return {};
  const Factor& first = registers[0];
  return first.stride == 1 && first.size % 2 == 0 && std::ranges::count(op.attributes.dims, first.dim) > 0 ? first.dim
                                                                                                           : DimId();
}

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
  const DimId pairs = paired_terms(e, op);
  for (const Point& point : register_points(layout, pairs, pairs ? 2 : 1)) {
    Word term = e.values.at(op.operands[0], {origin, point});
    if (pairs) term = e.arithmetic.pair(term, e.values.at(op.operands[0], {origin, moved(point, pairs, 1)}));
    rows[position_of(result.layout, Axis::Register, point)].add(term);
  }
  Words totals;
  for (Combination& row : rows) {
    Word total = row.total();
    Word low = pairs ? e.code.CreateExtractElement(total, uint64_t{0}) : nullptr;
    totals.push_back(pairs ? combine(low, e.code.CreateExtractElement(total, 1)) : total);
  }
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
