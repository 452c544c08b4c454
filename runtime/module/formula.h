#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace tkw {

/// An integer (booleans are 0 and 1) or a real.
using Number = std::variant<int64_t, double>;

double to_real(const Number& number);
bool is_true(const Number& number);
/// A literal that reads back as the same number: a real has a point or an exponent, or is `inf` or `nan`.
std::string to_string(const Number& number);

/// An expression that the host evaluates before a launch: an extent, an assumption, a variant's condition, a grid size.
/// Arithmetic is the language's: integers wrap, `Div` and `Mod` are floored and give 0 for a zero divisor, and an
/// integer that meets a real becomes one.
struct Formula {
  enum class Kind : uint8_t {
    // Leaves.
    Constant,  ///< `value`.
    Extent,    ///< Of dimension `index`; for a ragged dimension, its limit.
    Scalar,    ///< The value of scalar parameter `index`.
    Stride,    ///< Of axis `axis` of tensor parameter `index`, in elements.
    Address,   ///< Of the first element of tensor parameter `index`, in bytes.
    Position,  ///< Where the enclosing loop of a program has got to along dimension `index`.
    Symbol,    ///< `tune` symbol `index`. The compiler substitutes these, so none reaches a manifest.
    // One operand.
    Neg,
    Not,
    BitNot,
    Abs,
    Sqrt,
    Exp,
    Log,
    ToReal,
    ToInteger,  ///< Truncates and saturates.
    // Two operands.
    Add,
    Sub,
    Mul,
    Div,
    Mod,
    CeilDiv,
    Min,
    Max,
    Pow,
    Shl,
    Shr,
    BitAnd,
    BitOr,
    BitXor,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    // Three operands.
    Select,
  };

  Kind kind = Kind::Constant;
  Number value = int64_t{0};
  int index = 0;
  int axis = 0;
  std::vector<Formula> operands;

  static Formula constant(Number value) { return {.value = value}; }
  static Formula integer(int64_t value) { return {.value = value}; }
  static Formula leaf(Kind kind, int index, int axis = 0) { return {.kind = kind, .index = index, .axis = axis}; }
  /// Folds when every operand is constant.
  static Formula apply(Kind kind, std::vector<Formula> operands);

  bool is_leaf() const { return kind <= Kind::Symbol; }
  std::optional<int64_t> as_integer() const;
  bool operator==(const Formula&) const = default;
};

/// `leaf` gives the value of each leaf other than a constant.
Number evaluate(const Formula& formula, const std::function<Number(const Formula&)>& leaf);

/// Replaces the leaves for which `leaf` has an answer, and folds.
Formula substitute(const Formula& formula, const std::function<std::optional<Formula>(const Formula&)>& leaf);

/// Source syntax, with `leaf` spelling each leaf other than a constant.
std::string to_string(const Formula& formula, const std::function<std::string(const Formula&)>& leaf);

}  // namespace tkw
