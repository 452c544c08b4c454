#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <limits>
#include <span>

namespace tkw::lower {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What rounding to `f32` takes from `value`.
constexpr double rounding_error(double value) { return value - static_cast<float>(value); }

/// A short form of an operation, and where it cannot be trusted.
struct Attempt {
  llvm::Value* value = nullptr;
  llvm::Value* fails = nullptr;
};

/// Writes arithmetic on `f32`, or on the type given, in which each operation rounds once, and none fuses with another.
///
/// C++ leaves open the order of a call's arguments, so at most one of them should write an instruction.
class Floats {
 public:
  using Value = llvm::Value;

  /// A value or a constant.
  struct Operand {
    Operand(Value* value) : value(value) {}     // NOLINT(google-explicit-constructor)
    Operand(double number) : number(number) {}  // NOLINT(google-explicit-constructor)

    Value* value = nullptr;
    double number = 0;
  };

  explicit Floats(llvm::IRBuilder<>& builder) : Floats(builder, builder.getFloatTy()) {}
  Floats(llvm::IRBuilder<>& builder, llvm::Type* type) : b(builder), type(type) {}

  Value* real(Operand x) const { return x.value != nullptr ? x.value : llvm::ConstantFP::get(type, x.number); }
  Value* add(Operand x, Operand y) const { return b.CreateFAdd(real(x), real(y)); }
  Value* sub(Operand x, Operand y) const { return b.CreateFSub(real(x), real(y)); }
  Value* mul(Operand x, Operand y) const { return b.CreateFMul(real(x), real(y)); }
  Value* fma(Operand x, Operand y, Operand z) const { return b.CreateFMA(real(x), real(y), real(z)); }
  Value* neg(Value* x) const { return b.CreateFNeg(x); }
  Value* abs(Value* x) const {
    const auto* constant = llvm::dyn_cast<llvm::ConstantFP>(x);
    return constant == nullptr ? call(llvm::Intrinsic::fabs, x) : constant->isNegative() ? neg(x) : x;
  }
  Value* with_sign(Value* x, Value* of) const { return b.CreateCopySign(x, of); }
  /// False if either is NaN.
  Value* less(Operand x, Operand y) const { return b.CreateFCmpOLT(real(x), real(y)); }
  Value* select(Value* condition, Operand x, Operand y) const { return b.CreateSelect(condition, real(x), real(y)); }
  /// NaN stays.
  Value* clamp(Value* x, double low, double high) const {
    return b.CreateMinimum(b.CreateMaximum(x, real(low)), real(high));
  }
  Value* bits(Value* x) const { return b.CreateBitCast(x, b.getIntNTy(type->getScalarSizeInBits())); }
  Value* from_bits(Value* word) const { return b.CreateBitCast(word, type); }

  Value* call(llvm::Intrinsic::ID id, Value* x) const { return b.CreateIntrinsic(type, id, {x}); }
  // The special function unit's, within 1 and 2 ulps. They flush subnormal operands and results to zero.
  Value* hardware_reciprocal(Value* x) const { return call(llvm::Intrinsic::nvvm_rcp_approx_ftz_f, x); }
  Value* hardware_exp2(Value* x) const { return call(llvm::Intrinsic::nvvm_ex2_approx_ftz, x); }

  /// The constant term comes first.
  Value* polynomial(std::span<const double> coefficients, Value* x) const {
    Value* sum = real(coefficients.back());
    for (size_t i = coefficients.size() - 1; i-- > 0;) sum = fma(sum, x, coefficients[i]);
    return sum;
  }

  llvm::IRBuilder<>& b;
  llvm::Type* type;
};

}  // namespace tkw::lower
