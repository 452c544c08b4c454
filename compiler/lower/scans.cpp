// Scans and reductions by a function, within a wave (Blelloch, 1990).
//
// A *span* is the run of elements that the lowest digits of the coordinate cover. Totals pass up from each span to the
// next larger, and what precedes a span passes down. So a thread calls the function about twice for each element, and
// once if it has the whole row.

#include <algorithm>

#include "compiler/ir/function.h"
#include "compiler/lower/digits.h"
#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

class Scanner {
 public:
  Scanner(Emitter& e, const Op& op)
      : e_(e),
        op_(op),
        dim_(op.attributes.dims[0]),
        digits_(lane_bits_apart(layout_, dim_)),
        parts_(elements_of(e.kernel, parts_of(op))),
        origin_(e.threads.origin(layout_)) {
    for (const ValueId result : op.results) results_.emplace_back(e.kernel[result].layout.size(Axis::Register));
  }

  void run() {
    const size_t top = digits_.size();
    for (const Point& row : register_points(layout_)) {
      if (row[dim_] != 0) continue;
      const Words start = at(starts_of(op_), row);
      if (op_.code == Opcode::ScanWith) {
        keep(parts_.size(), row, scan(top, row, start));
      } else {
        keep(0, row, start.empty() ? total(top, row) : combine(start, total(top, row)));
      }
    }
    for (size_t i = 0; i < results_.size(); ++i) e_.values.set(op_.results[i], std::move(results_[i]));
  }

 private:
  /// How many digits a span covers, and its first register.
  using Span = std::pair<size_t, int>;

  Span span_at(size_t digits, const Point& first) const {
    return {digits, position_of(layout_, Axis::Register, first)};
  }

  Words at(std::span<const ValueId> tuple, const Point& point) {
    Words words;
    for (const ValueId part : tuple) words.push_back(e_.values.at(part, {origin_, point}));
    return words;
  }

  void keep(size_t result, const Point& point, const Words& tuple) {
    for (Word word : tuple) {
      results_[result][position_of(e_.kernel[op_.results[result]].layout, Axis::Register, point)] = word;
      ++result;
    }
  }

  Words combine(Words earlier, const Words& later) const {
    const auto perform = [&](const Function::Step& step, Element last, const Words& operands) {
      switch (step.code) {
        case Opcode::Constant: return e_.arithmetic.constant(step.element, number_of(step));
        case Opcode::Convert: return e_.arithmetic.convert(operands[0], last, step.element);
        case Opcode::Bitcast: return e_.arithmetic.bitcast(operands[0], last, step.element);
        default: return e_.arithmetic.apply(step.code, last, operands);
      }
    };
    earlier.insert(earlier.end(), later.begin(), later.end());
    return evaluate(op_.attributes.function, parts_, std::move(earlier), perform);
  }

  bool commutes() const {
    const Function& function = op_.attributes.function;
    return function.results == std::vector{2} && function.steps.size() == 1 &&
           has_trait(function.steps[0].code, kCommutes) && function.steps[0].operands == std::vector{0, 1};
  }

  Words select(Word condition, Words chosen, const Words& otherwise) const {
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (chosen[i] != otherwise[i]) chosen[i] = e_.code.CreateSelect(condition, chosen[i], otherwise[i]);
    }
    return chosen;
  }

  /// Whether this lane has the later of the two spans that a digit of the lanes tells apart.
  Word is_later(const Digit& digit) const {
    Word bit = e_.code.CreateAnd(e_.threads.lane(), digit.first_lane_bit);
    return op_.attributes.reversed ? e_.code.CreateIsNull(bit) : e_.code.CreateIsNotNull(bit);
  }

  /// The start of the span that comes `i`th of those that a digit of the registers tells apart.
  Point nth(const Digit& digit, const Point& first, int i) const {
    return moved(first, dim_, (op_.attributes.reversed ? digit.factor.size - 1 - i : i) * digit.factor.stride);
  }

  /// The total of the span that the lane across a digit has.
  const Words& total_across(size_t digit, const Point& first) {
    const auto [entry, is_new] = totals_across_.try_emplace(span_at(digit, first));
    if (!is_new) return entry->second;
    Words words = total(digit, first);
    for (size_t i = 0; i < words.size(); ++i)
      words[i] = exchange(e_, words[i], parts_[i], digits_[digit].first_lane_bit);
    return entry->second = std::move(words);
  }

  Words total(size_t digits, const Point& first) {
    if (digits == 0) return at(parts_of(op_), first);
    if (const auto found = totals_.find(span_at(digits, first)); found != totals_.end()) return found->second;
    const Digit& digit = digits_[digits - 1];
    const bool is_in_thread = digit.first_lane_bit == 0;
    Words sum = total(digits - 1, is_in_thread ? nth(digit, first, 0) : first);
    if (is_in_thread) {
      for (int i = 1; i < digit.factor.size; ++i) sum = combine(sum, total(digits - 1, nth(digit, first, i)));
    } else if (const Words& other = total_across(digits - 1, first); commutes()) {
      sum = combine(sum, other);
    } else {
      Word later = is_later(digit);
      const Words earlier = select(later, other, sum);
      sum = combine(earlier, select(later, sum, other));
    }
    return totals_[span_at(digits, first)] = sum;
  }

  /// Keeps the results within a span, and gives what precedes the next one.
  Words scan(size_t digits, const Point& first, Words before) {
    if (digits == 0) {
      before = combine(before, at(parts_of(op_), first));
      keep(0, first, before);
      return before;
    }
    const Digit& digit = digits_[digits - 1];
    if (digit.first_lane_bit == 0) {
      for (int i = 0; i < digit.factor.size; ++i) before = scan(digits - 1, nth(digit, first, i), before);
      return before;
    }
    const Words past_other = combine(before, total_across(digits - 1, first));
    scan(digits - 1, first, select(is_later(digit), past_other, before));
    return combine(before, total(digits, first));
  }

  Emitter& e_;
  const Op& op_;
  const Layout& layout_ = op_.attributes.layout;
  DimId dim_;
  std::vector<Digit> digits_;
  std::vector<Element> parts_;
  Origin origin_;
  std::vector<Words> results_;
  std::map<Span, Words> totals_;
  std::map<Span, Words> totals_across_;
};

}  // namespace

void emit_scan(Emitter& e, const Op& op) { Scanner(e, op).run(); }

}  // namespace tkw::lower
