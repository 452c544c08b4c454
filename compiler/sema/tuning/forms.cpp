#include "compiler/sema/tuning/forms.h"

#include <cmath>

namespace tkw::sema {

using ir::Opcode;
using enum Form::Kind;

Weight Weight::operator*(const Weight& other) const {
  Weight product{number * other.number, powers};
  for (const auto& [value, power] : other.powers) {
    if ((product.powers[value] += power) == 0) product.powers.erase(value);
  }
  return product;
}

Weight Weight::inverse() const {
  Weight inverse{1 / number, powers};
  for (auto& [value, power] : inverse.powers) power = -power;
  return inverse;
}

std::vector<std::pair<ir::ValueId, Weight>> Shift::terms() const {
  std::vector<std::pair<ir::ValueId, Weight>> all;
  for (const auto& [key, number] : terms_) all.emplace_back(key.first, Weight{number, key.second});
  return all;
}

DimSet Shift::dims(const ir::Kernel& kernel) const {
  DimSet dims;
  for (const auto& [key, number] : terms_) {
    dims |= kernel.type(key.first).dims;
    for (const auto& [value, power] : key.second) dims |= kernel.type(value).dims;
  }
  return dims;
}

std::optional<Shift> Shift::substitute(const std::map<ir::ValueId, Shift>& replacements) const {
  Shift sum;
  for (const auto& [key, number] : terms_) {
    const auto found = replacements.find(key.first);
    if (found == replacements.end()) return std::nullopt;
    sum = sum + (found->second * Weight{number, key.second});
  }
  return sum;
}

Shift Shift::operator+(const Shift& other) const {
  constexpr double kPrecision = 0x1p-22;
  Shift sum = *this;
  for (const auto& [key, number] : other.terms_) {
    if (std::abs(sum.terms_[key] += number) < kPrecision * std::abs(number)) sum.terms_.erase(key);
  }
  return sum;
}

Shift Shift::operator*(const Weight& weight) const {
  Shift product;
  for (const auto& [key, number] : terms_) {
    const Weight both = Weight{number, key.second} * weight;
    product.terms_[{key.first, both.powers}] = both.number;
  }
  return product;
}

Form form_with(Form::Kind kind, Shift shift, bool is_bare) {
  return shift.empty() ? Form() : Form{kind, std::move(shift), is_bare};
}

Form product_of(const Form& a, const Form& b) {
  const auto is_factor = [](const Form& form) { return form.is(Free) || form.is(Scaled); };
  if (is_factor(a) && is_factor(b)) return form_with(Scaled, a.shift + b.shift, a.is_bare && b.is_bare);
  Form sum = a.is(Folded) ? a : b;
  const Form& factor = a.is(Folded) ? b : a;
  // A free factor would reach the past once for each step.
  if (!sum.is(Folded) || !is_factor(factor) || sum.combiner.value_or(Opcode::Add) != Opcode::Add ||
      (sum.past && !factor.is_bare))
    return kOpaque;
  if (sum.combiner) sum.shift = sum.shift + factor.shift;
  if (sum.past) sum.past_shift = sum.past_shift + factor.shift;
  return sum;
}

Form combined(Opcode combiner, const Form& a, const Form& b) {
  const auto suits = [&](const Form& form) {
    return form.is(Folded) && form.combiner.value_or(combiner) == combiner &&
           (combiner == Opcode::Add || !form.has_shifts());
  };
  if (!suits(a) || !suits(b) || (a.past && b.past) || (a.combiner && b.combiner && a.shift != b.shift)) return kOpaque;
  Form both = a.past ? a : b;
  const Form& terms = a.combiner ? a : b;
  both.combiner = terms.combiner;
  both.shift = terms.shift;
  both.is_above_lowest = false;
  return both;
}

Form either(const Form& a, const Form& b) {
  if (a == b) return a;
  const bool one_adds_nothing = a.is(Folded) && b.is(Folded) && a.past == b.past && !(a.combiner && b.combiner);
  if (!one_adds_nothing || a.has_shifts() || b.has_shifts()) return kOpaque;
  return a.combiner ? a : b;
}

}  // namespace tkw::sema
