// Elementwise work that is seldom needed, behind a branch that each thread takes for itself. A branch stops `ptxas`
// from interleaving elements, so one serves many.

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/lower/maths.h"
#include "compiler/lower/values.h"

namespace tkw::lower {
namespace {

/// The operands of this many elements stay in registers until their branch.
constexpr int kElementsTogether = 8;
/// A divisor must serve this many of a thread's elements to repay the work on it.
constexpr int kLeastSharers = 4;

/// A bound for a float that is made of integers and constants, but for rounding.
double largest_magnitude(const Kernel& kernel, analysis::Indexing& indexing, ValueId value, int depth = 6) {
  const Op& op = kernel.def(value);
  if (is_integer(kernel.type(value).element)) {
    const symbolic::Range range = indexing.range(value);
    return std::max(std::abs(static_cast<double>(range.min)), std::abs(static_cast<double>(range.max)));
  }
  if (kernel.type(value).element != Element::F32 || depth == 0) return kInfinity;
  const auto of = [&](int operand) { return largest_magnitude(kernel, indexing, op.operands[operand], depth - 1); };
  switch (op.code) {
    case Opcode::Constant: return std::abs(std::get<double>(op.attributes.number));
    case Opcode::Convert:
    case Opcode::Neg: return of(0);
    case Opcode::Add:
    case Opcode::Sub: return of(0) + of(1);
    case Opcode::Mul: return of(0) * of(1);
    case Opcode::Div: return constant_of(kernel, op.operands[1]) ? of(0) / of(1) : kInfinity;
    default: return kInfinity;
  }
}

bool is_near_quotient(const Op& op) { return op.code == Opcode::Div && op.attributes.accuracy != Accuracy::Full; }

}  // namespace

bool Values::has_short_form(const Op& op) const {
  if (kernel_.type(op.result()).element != Element::F32) return false;
  if (op.code == Opcode::Sin || op.code == Opcode::Cos) return true;
  if (op.code == Opcode::Tanh)
    return op.attributes.accuracy == Accuracy::Full && kernel_[op.result()].layout.size(Axis::Register) > 1;
  if (op.code != Opcode::Div) return false;
  const Layout& layout = kernel_[op.result()].layout;
  return layout.size(Axis::Register) >=
         kLeastSharers * project(layout, kernel_.type(op.operands[1]).dims).size(Axis::Register);
}

bool Values::is_small_angle(const Op& op) {
  // The margin is for rounding.
  return (op.code == Opcode::Sin || op.code == Opcode::Cos) &&
         largest_magnitude(kernel_, indexing, op.operands[0]) < maths::kLargeAngle / 2;
}

Words Values::attempt_together(const Op& op, const std::vector<Words>& operands) {
  if (is_near_quotient(op))
    return {maths::near_quotient(Floats(code_), operands[0][0], operands[0][1], op.attributes.accuracy)};
  Words results;
  Word fails = code_.getFalse();
  for (const Words& each : operands) {
    const Attempt attempt = arithmetic_.attempt(op.code, each);
    results.push_back(attempt.value);
    fails = code_.either(fails, attempt.fails);
  }
  if (is_small_angle(op)) {
    // Or `ptxas` would start later loads before all this, and might run out of registers.
    if (operands.size() > 1) code_.keep_order();
    return results;
  }
  // Its long form is neither long nor rare.
  if (op.code == Opcode::Tanh) {
    const auto each_in_full = [&] {
      Words full;
      for (const Words& each : operands) full.push_back(arithmetic_.apply(op.code, Element::F32, each));
      return full;
    };
    return code_.seldom(fails, each_in_full, results);
  }
  // The long form is written once, in a loop whose state is a queue: each turn takes the first operands from its front,
  // and adds their result at the back, as often as it takes to keep the length.
  const auto arity = std::ssize(op.operands);
  const auto turn = [&](const Words& state) {
    code_.ptx(".pragma \"nounroll\";", {});
    Word result = arithmetic_.apply(op.code, Element::F32, std::span(state).first(arity));
    Words next(state.begin() + arity, state.end() - 1);
    next.insert(next.end(), arity, result);
    next.push_back(code_.CreateSub(state.back(), code_.i32(1)));
    return next;
  };
  const auto long_form = [&] {
    Words state;
    for (const Words& each : operands) state.insert(state.end(), each.begin(), each.end());
    state.push_back(code_.i32(std::ssize(operands)));
    state = code_.loop(state, [&](const Words& now) { return code_.CreateIsNotNull(now.back()); }, turn);
    Words exact;
    for (size_t i = 0; i < operands.size(); ++i) exact.push_back(state[i * arity]);
    return exact;
  };
  return code_.when(fails, long_form, results);
}

void Values::attempt_registers(ValueId value, const Site& site) {
  const Op& op = kernel_.def(value);
  const Layout& layout = kernel_[value].layout;
  const int together = is_near_quotient(op) ? 1 : kElementsTogether;
  const int first = position_of(layout, Axis::Register, site.offset) / together * together;
  const int count = std::min(together, layout.size(Axis::Register) - first);
  const Origin origin = threads_.origin(layout);
  std::vector<Words> operands(count);
  for (int i = 0; i < count; ++i) {
    for (const ValueId operand : op.operands)
      operands[i].push_back(at(operand, {origin, coordinates(layout, Axis::Register, first + i)}));
  }
  const Words results = attempt_together(op, operands);
  for (int i = 0; i < count; ++i) keep(value, first + i, results[i]);
}

void Values::select_unlikely(ValueId condition) {
  std::vector<ValueId> selections;
  for (auto [entry, end] = unlikely_.equal_range(condition); entry != end; ++entry) {
    if (words_[entry->second.index][0] == nullptr) selections.push_back(entry->second);
  }
  Words usual;
  std::set<Word> conditions;
  Word any = code_.getFalse();
  for (const ValueId value : selections) {
    for (Word word : all(kernel_.def(value).operands[2], value)) usual.push_back(word);
    for (Word holds : all(condition, value)) any = conditions.insert(holds).second ? code_.either(any, holds) : any;
  }
  const auto select_each = [&] {
    Words words;
    for (const ValueId value : selections) {
      // A mask must be worked out again here, or the usual path would hold a predicate for each element.
      Origin origin = threads_.origin(kernel_[value].layout);
      for (auto& [dim, coordinate] : origin.coordinates)
        coordinate.value = code_.CreateAdd(coordinate.value, code_.hidden_zero());
      for (const Point& point : register_points(kernel_[value].layout))
        words.push_back(compute(value, {origin, point}));
    }
    return words;
  };
  const Words words = code_.seldom(any, select_each, usual);
  auto next = words.begin();
  for (const ValueId value : selections) {
    for (int index = 0; index < kernel_[value].layout.size(Axis::Register); ++index) keep(value, index, *next++);
  }
}

}  // namespace tkw::lower
