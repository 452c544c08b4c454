// The functions of `f64`, with no branch. Each reduces its argument to a short interval, and sums a Taylor series
// there.

#include <llvm/IR/Constants.h>
#include <llvm/IR/GlobalVariable.h>
#include <llvm/IR/Module.h>

#include <array>
#include <bit>
#include <numbers>
#include <vector>

#include "compiler/lower/division.h"
#include "compiler/lower/maths.h"
#include "compiler/support/internal_error.h"

namespace tkw::lower::maths {
namespace {

using ir::Opcode;

constexpr int kMantissa = 52;
constexpr int kBias = 1023;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// Adding this leaves the nearest integer in the low bits of the sum.
constexpr double kRounder = 0x1.8p52;

/// A number as a sum of two, of which the second is below the last place of the first.
struct Pair {
  Floats::Operand high;
  Floats::Operand low;
};

constexpr double kLn2Low = 2.3190468138462996e-17;
constexpr double kLog2eLow = 2.0355273740931033e-17;
constexpr double kHalfPiLow = 6.123233995736766e-17;
constexpr double kTwoThirdsLow = 3.700743415417188e-17;

/// The bits of 2/π after the point, behind a word of zeros.
constexpr std::array<uint64_t, 20> kTwoOverPi = {0,
                                                 0xA2F9836E4E441529,
                                                 0xFC2757D1F534DDC0,
                                                 0xDB6295993C439041,
                                                 0xFE5163ABDEBBC561,
                                                 0xB7246E3A424DD2E0,
                                                 0x06492EEA09D1921C,
                                                 0xFE1DEB1CB129A73E,
                                                 0xE88235F52EBB4484,
                                                 0xE99C7026B45F7E41,
                                                 0x3991D639835339F4,
                                                 0x9C845F8BBDF9283B,
                                                 0x1FF897FFDE05980F,
                                                 0xEF2F118B5A0A6D1F,
                                                 0x6D367ECF27CB09B7,
                                                 0x4F463F669E5FEA2D,
                                                 0x7527BAC7EBE5F17B,
                                                 0x3D0739F78A5292EA,
                                                 0x6BFB5FB11F8D5D08,
                                                 0x56033046FC7B6BAB};

/// A Chebyshev fit of `erfc(x) · exp(x²)` from 1 to 6, in `(x - 2.5) / (x + 2.5)`.
constexpr std::array kErfTail = {
    0.21080636406114356,    -0.3717367339489732,     0.251713193217456,       -0.12503305237885554,
    0.0399225390747838,     -0.0039937011641469865,  -0.002642365927759658,   0.0008759154019168855,
    0.00022837955896605415, -0.00012887649615317198, -3.4172229273553035e-05, 1.8609712314617464e-05,
    7.48480117852628e-06,   -2.2842173094341345e-06, -1.5625258507743158e-06, 8.134380709229634e-08};

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
double alternating(int n) { return n % 2 == 0 ? 1 : -1; }

class Doubles : Floats {
 public:
  explicit Doubles(llvm::IRBuilder<>& builder) : Floats(builder, builder.getDoubleTy()) {}

  Value* exp(Value* x, Operand low = 0.0) const {
    const auto [power, rest] = in_powers_of_two(bounded(x, -760, 720), low);
    return scaled(exp_of_small(rest), power);
  }

  Value* exp2(Value* x) const {
    x = bounded(x, -1100, 1100);
    Value* rounded = add(x, kRounder);
    Value* rest = sub(x, sub(rounded, kRounder));
    Value* power = integer_in(rounded);
    return scaled(exp_of_small(fma(rest, std::numbers::ln2, mul(rest, kLn2Low))), power);
  }

  Value* expm1(Value* x) const {
    const auto [power, rest] = in_powers_of_two(bounded(x, -50, 710), 0.0);
    Value* square = mul(rest, rest);
    Value* small = fma(square, series(13, rest, [](int n) { return 1 / factorial(n + 2); }), rest);
    // The whole power of two may overflow where the result does not.
    Value* half = two_to(b.CreateSub(power, b.getInt32(1)));
    Value* large = mul(fma(half, small, sub(half, 0.5)), 2.0);
    return select(less(abs(x), 0x1p-60), x, large);
  }

  Value* log(Value* x) const { return unless_special(x, real(log_of(x).high)); }
  Value* log2(Value* x) const {
    return unless_special(x, real(times(log_of(x), {std::numbers::log2e, kLog2eLow}).high));
  }

  Value* log1p(Value* x) const {
    const Pair sum = exact_sum(1.0, x);
    const Pair logarithm = log_of(real(sum.high));
    Value* result = add(logarithm.high, add(logarithm.low, over(sum.low, sum.high)));
    result = unless_special(real(sum.high), result);
    return select(less(abs(x), 0x1p-60), x, result);
  }

  Value* pow(Value* x, Value* y) const {
    Value* size = abs(x);
    const Pair logarithm = log_of(size);
    Value* high = mul(y, unless_special(size, real(logarithm.high)));
    Value* lost = fma(y, logarithm.high, neg(high));
    Value* low = fma(y, logarithm.low, lost);
    Value* result = exp(high, select(less(abs(high), 800.0), low, 0.0));

    Value* is_whole = is_integer(y);
    Value* is_unit = equal(size, 1.0);
    result = select(b.CreateAnd(is_unit, is_whole), 1.0, result);
    Value* is_odd = b.CreateAnd(is_whole, b.CreateNot(is_integer(mul(y, 0.5))));
    result = select(is_odd, with_sign(result, x), result);
    Value* is_negative = less(x, 0.0);
    is_negative = b.CreateAnd(is_negative, less(size, kInfinity));
    result = select(b.CreateAnd(is_negative, b.CreateNot(is_whole)), kNan, result);
    Value* is_one = equal(x, 1.0);
    return select(b.CreateOr(is_one, equal(y, 0.0)), 1.0, result);
  }

  Value* sine(Value* x, bool is_cosine) const {
    Value* size = abs(x);
    Value* is_small = less(size, 0.75);
    const auto [turned, angle] = in_quarter_turns(size);
    Value* high = select(is_small, size, angle.high);
    Value* low = select(is_small, 0.0, angle.low);
    Value* quarters = b.CreateAdd(b.CreateSelect(is_small, b.getInt32(0), turned), b.getInt32(is_cosine ? 1 : 0));

    Value* square = mul(high, high);
    Value* odd = series(8, square, [](int n) { return -alternating(n) / factorial((2 * n) + 3); });
    Value* even = series(9, square, [](int n) { return -alternating(n) / factorial((2 * n) + 2); });
    Value* sine = add(high, fma(mul(high, square), odd, low));
    Value* cosine = add(1.0, fma(square, even, neg(mul(high, low))));
    Value* result = select(b.CreateIsNotNull(b.CreateAnd(quarters, 1)), cosine, sine);
    Value* is_negated = b.CreateIsNotNull(b.CreateAnd(quarters, 2));
    if (!is_cosine) is_negated = b.CreateXor(is_negated, b.CreateIsNeg(bits(x)));
    result = select(is_negated, neg(result), result);
    return select(less(size, kInfinity), result, kNan);
  }

  Value* tanh(Value* x) const {
    Value* grown = expm1(mul(bounded(abs(x), 0, 20), 2.0));
    return with_sign(over(grown, add(grown, 2.0)), x);
  }

  Value* sigmoid(Value* x) const {
    Value* small = exp(neg(abs(x)));
    Value* part = select(less(x, 0.0), small, 1.0);
    return over(part, add(small, 1.0));
  }

  Value* erf(Value* x) const {
    Value* size = bounded(abs(x), 0, 6);
    Value* square = mul(size, size);
    Value* excess = series(19, square, [](int n) {
      return (2 * std::numbers::inv_sqrtpi * alternating(n) / (factorial(n) * ((2 * n) + 1))) - (n == 0 ? 1 : 0);
    });
    Value* near = fma(size, excess, size);
    Value* distance = sub(size, 2.5);
    Value* tail = polynomial(kErfTail, over(distance, add(size, 2.5)));
    Value* far = fma(neg(exp(neg(square))), tail, 1.0);
    return with_sign(select(less(size, 1.0), near, far), x);
  }

  Value* rsqrt(Value* x) const { return over(1.0, call(llvm::Intrinsic::sqrt, x)); }

 private:
  Value* over(Operand x, Operand y) const { return b.CreateFDiv(real(x), real(y)); }
  Value* equal(Operand x, Operand y) const { return b.CreateFCmpOEQ(real(x), real(y)); }
  Value* is_integer(Value* x) const { return equal(call(llvm::Intrinsic::floor, x), x); }

  /// NaN stays.
  Value* bounded(Value* x, double low, double high) const {
    x = select(less(x, low), low, x);
    return select(less(high, x), high, x);
  }

  Value* series(int terms, Value* x, double (*coefficient)(int)) const {
    std::vector<double> coefficients;
    for (int n = 0; n < terms; ++n) coefficients.push_back(coefficient(n));
    return polynomial(coefficients, x);
  }

  Pair exact_sum(Operand x, Operand y) const {
    Value* sum = add(x, y);
    Value* from_y = sub(sum, x);
    Value* lost_of_x = sub(x, sub(sum, from_y));
    return {sum, add(lost_of_x, sub(y, from_y))};
  }

  /// `low` must be far smaller than `high`.
  Pair normalised(Value* high, Value* low) const {
    Value* sum = add(high, low);
    return {sum, sub(low, sub(sum, high))};
  }

  Pair plus(const Pair& x, const Pair& y) const {
    const Pair sum = exact_sum(x.high, y.high);
    return normalised(real(sum.high), add(sum.low, add(x.low, y.low)));
  }

  Pair times(const Pair& x, const Pair& y) const {
    Value* high = mul(x.high, y.high);
    return normalised(high, fma(x.high, y.low, fma(x.low, y.high, fma(x.high, y.high, neg(high)))));
  }

  // Exponentials.

  Value* integer_in(Value* rounded) const { return b.CreateTrunc(bits(rounded), b.getInt32Ty()); }
  Value* two_to(Value* power) const {
    return from_bits(b.CreateShl(b.CreateZExt(b.CreateAdd(power, b.getInt32(kBias)), b.getInt64Ty()), kMantissa));
  }

  /// In two steps, since the power of two alone may be out of range.
  Value* scaled(Value* x, Value* power) const {
    Value* half = b.CreateAShr(power, 1);
    x = mul(x, two_to(half));
    return mul(x, two_to(b.CreateSub(power, half)));
  }

  /// `x + low` as an i32 multiple of ln 2, and the rest.
  std::array<Value*, 2> in_powers_of_two(Value* x, Operand low) const {
    Value* rounded = fma(x, std::numbers::log2e, kRounder);
    Value* count = sub(rounded, kRounder);
    Value* rest = fma(count, -std::numbers::ln2, x);
    return {integer_in(rounded), add(rest, fma(count, -kLn2Low, low))};
  }

  Value* exp_of_small(Value* x) const {
    return series(14, x, [](int n) { return 1 / factorial(n); });
  }

  // Logarithms.

  /// Of a positive, finite number, to 64 bits: `e ln 2 + 2 atanh(s)`, where `x = 2ᵉ m` and `s = (m - 1) / (m + 1)`.
  Pair log_of(Value* x) const {
    constexpr int kLift = 54;
    Value* is_subnormal = less(x, 0x1p-1022);
    Value* word = bits(select(is_subnormal, mul(x, 0x1p54), x));
    Value* exponent =
        b.CreateAShr(b.CreateSub(word, b.getInt64(std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2))), kMantissa);
    Value* m = from_bits(b.CreateSub(word, b.CreateShl(exponent, kMantissa)));
    Value* e = b.CreateSIToFP(b.CreateTrunc(exponent, b.getInt32Ty()), type);
    e = sub(e, select(is_subnormal, double{kLift}, 0.0));

    Value* above = sub(m, 1.0);
    const Pair below = exact_sum(m, 1.0);
    Value* inverse = over(1.0, below.high);
    Value* quotient = mul(above, inverse);
    Value* opposite = neg(quotient);
    const Pair s{quotient, mul(fma(opposite, below.low, fma(opposite, below.high, above)), inverse)};
    const Pair square = times(s, s);
    Value* later = mul(square.high, series(11, real(square.high), [](int n) { return 2.0 / ((2 * n) + 5); }));
    const Pair cube = times(s, square);
    const Pair rest = times(cube, plus({2.0 / 3, kTwoThirdsLow}, {later, 0.0}));
    const Pair of_m = plus({mul(s.high, 2.0), mul(s.low, 2.0)}, rest);
    return plus(times({e, 0.0}, {std::numbers::ln2, kLn2Low}), of_m);
  }

  /// `logarithm`, if `x` is positive and finite.
  Value* unless_special(Value* x, Value* logarithm) const {
    logarithm = select(less(x, kInfinity), logarithm, x);
    logarithm = select(equal(x, 0.0), -kInfinity, logarithm);
    return select(less(x, 0.0), kNan, logarithm);
  }

  // Angles.

  llvm::GlobalVariable* two_over_pi() const {
    constexpr const char* kName = "tkw_two_over_pi";
    constexpr unsigned kConstantSpace = 4;
    llvm::Module& module = *b.GetInsertBlock()->getModule();
    if (llvm::GlobalVariable* existing = module.getNamedGlobal(kName)) return existing;
    llvm::Constant* words = llvm::ConstantDataArray::get(b.getContext(), kTwoOverPi);
    return new llvm::GlobalVariable(module, words->getType(), true, llvm::GlobalValue::InternalLinkage, words, kName,
                                    nullptr, llvm::GlobalValue::NotThreadLocal, kConstantSpace);
  }

  /// Payne and Hanek's reduction of a number of at least 0.5: the nearest count of quarter turns, modulo 4, and the
  /// angle that is left. The mantissa is multiplied by the 192 bits of 2/π that give neither whole turns nor too little
  /// to matter.
  std::pair<Value*, Pair> in_quarter_turns(Value* x) const {
    constexpr int kExponentOfFirstBit = 1013;
    Value* word = bits(x);
    Value* mantissa = b.CreateOr(b.CreateAnd(word, (uint64_t{1} << kMantissa) - 1), uint64_t{1} << kMantissa);
    Value* exponent =
        b.CreateBinaryIntrinsic(llvm::Intrinsic::umax, b.CreateLShr(word, kMantissa), b.getInt64(kBias - 1));
    Value* place = b.CreateSub(exponent, b.getInt64(kExponentOfFirstBit));
    Value* first = b.CreateGEP(b.getInt64Ty(), two_over_pi(), b.CreateLShr(place, 6));
    std::array<Value*, 4> window{};
    for (unsigned i = 0; i < window.size(); ++i)
      window[i] = b.CreateLoad(b.getInt64Ty(), b.CreateConstGEP1_32(b.getInt64Ty(), first, i));
    for (size_t i = 0; i < 3; ++i)
      window[i] = b.CreateIntrinsic(b.getInt64Ty(), llvm::Intrinsic::fshl, {window[i], window[i + 1], place});

    Value* carried = high_product(b, mantissa, window[2], false);
    Value* middle = b.CreateAdd(b.CreateMul(mantissa, window[1]), carried);
    Value* top = b.CreateMul(mantissa, window[0]);
    top = b.CreateAdd(top, high_product(b, mantissa, window[1], false));
    top = b.CreateAdd(top, b.CreateZExt(b.CreateICmpULT(middle, carried), b.getInt64Ty()));

    // The top two bits count quarters. What follows, taken as signed, is the distance from the nearest.
    Value* quarters = b.CreateTrunc(b.CreateLShr(b.CreateAdd(top, b.getInt64(uint64_t{1} << 61)), 62), b.getInt32Ty());
    Value* coarse = mul(b.CreateSIToFP(b.CreateAShr(b.CreateShl(top, 2), 32), type), 0x1p-32);
    Value* fine = mul(b.CreateSIToFP(b.CreateAnd(top, (1U << 30) - 1), type), 0x1p-62);
    Value* beyond = mul(b.CreateSIToFP(b.CreateAnd(middle, 0x7FF), type), 0x1p-126);
    Value* finest = mul(b.CreateSIToFP(b.CreateLShr(middle, 11), type), 0x1p-115);
    const Pair leading = exact_sum(coarse, fine);
    return {quarters, times(plus(leading, {finest, beyond}), {std::numbers::pi / 2, kHalfPiLow})};
  }
};

}  // namespace

Value* on_doubles(llvm::IRBuilder<>& builder, Opcode code, Value* x, Value* y) {
  const Doubles d(builder);
  switch (code) {
    case Opcode::Rsqrt: return d.rsqrt(x);
    case Opcode::Exp: return d.exp(x);
    case Opcode::Exp2: return d.exp2(x);
    case Opcode::Expm1: return d.expm1(x);
    case Opcode::Log: return d.log(x);
    case Opcode::Log2: return d.log2(x);
    case Opcode::Log1p: return d.log1p(x);
    case Opcode::Pow: return d.pow(x, y);
    case Opcode::Sin:
    case Opcode::Cos: return d.sine(x, code == Opcode::Cos);
    case Opcode::Tanh: return d.tanh(x);
    case Opcode::Erf: return d.erf(x);
    case Opcode::Sigmoid: return d.sigmoid(x);
    default: throw InternalError("an operation that floats do not have");
  }
}

}  // namespace tkw::lower::maths
