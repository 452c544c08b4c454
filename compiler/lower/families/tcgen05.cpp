// `tcgen05.mma`: one thread multiplies for its block, or for a pair, into tensor memory.
#include <fmt/format.h>

#include "compiler/analysis/tensor_memory.h"
#include "compiler/lower/families/family.h"
#include "compiler/lower/shared_access.h"

namespace tkw::lower {
namespace {

/// Marks a matrix descriptor as one for these instructions.
constexpr uint32_t kDescriptorVersion = 1U << 14;

std::string_view kind_of(Element operand) {
  if (is_integer(operand)) return "i8";
  return bits_of(operand) == 8 ? "f8f6f4" : bits_of(operand) == 16 ? "f16" : "tf32";
}

/// Its number among the types of its kind.
uint32_t format_of(Element operand) {
  if (operand == Element::TF32) return 2;
  return operand == Element::BF16 || operand == Element::E5M2 || operand == Element::E2M1 || operand == Element::I8 ? 1
                                                                                                                    : 0;
}

class Tcgen05Writer {
 public:
  Tcgen05Writer(Emitter& e, const Op& op)
      : e_(e), op_(op), product_(op.attributes.product), blocks_(e.kernel.team.paired ? 2 : 1) {}

  /// It is all one statement, and each descriptor is made right before its instruction, as for `wgmma`.
  void write() {
    const Value sums = analysis::tensor_tile(e_.kernel, op_, Fragment::Accumulator);
    const MmaShape& shape = product_.shape;
    const std::vector<Point> steps =
        box_corners(analysis::sizes_of(e_.kernel, operand(0).type.dims - sums.type.dims), {{product_.k, shape.k}});
    const std::vector<Point> corners =
        box_corners(analysis::sizes_of(e_.kernel, sums.type.dims), {{product_.m, shape.m}, {product_.n, shape.n}});
    Words inputs = {start_of(0), start_of(1), filled_columns(e_, op_.attributes.channel),
                    e_.values.scalar(op_.operands[kAccumulatorOperand])};
    for (const ValueId scales : block_scales_of(op_)) inputs.push_back(e_.values.scalar(scales));
    const std::string kind = product_.scale_block > 0 ? scaled_kind(e_.kernel, op_)
                                                      : fmt::format("kind::{}", kind_of(operand(0).type.element));
    std::string text = "{\n\t.reg .b32 start;\n\t.reg .b64 a, b;\n\ttcgen05.fence::after_thread_sync;\n\t";
    for (const Point& step : steps) {
      for (const Point& corner : corners) {
        const std::string a = place(0, corner + step, text);
        const std::string b = place(1, corner + step, text);
        text += fmt::format("tcgen05.mma.cta_group::{}.{} [$2+{}], {}, {}, {:#x}, {}{};\n\t", blocks_, kind,
                            linear_offset(sums, corner) / 4, a, b, instruction_descriptor(step),
                            scales_at(corner, step), &step == steps.data() ? "$3" : "1");
      }
    }
    e_.code.ptx(text + "}", inputs);
  }

 private:
  const Value& operand(int side) const { return e_.kernel[op_.operands[side]]; }

  /// The low word of its descriptor, or its address in tensor memory.
  Word start_of(int side) {
    Word address = e_.values.scalar(op_.operands[side]);
    if (operand(side).home == Home::Tensor) return address;
    const auto [low, high] = matrix_descriptor(e_.code, operand(side), product_, address);
    high_words_[side] = high | kDescriptorVersion;
    return low;
  }

  /// How an instruction names the part of an operand at `corner`, after what this adds to `text`.
  std::string place(int side, const Point& corner, std::string& text) const {
    const int offset = linear_offset(operand(side), corner);
    if (operand(side).home == Home::Tensor) return fmt::format("[${}+{}]", side, offset / 4);
    const char* name = side == 0 ? "a" : "b";
    text += fmt::format("add.s32 start, ${}, {};\n\tmov.b64 {}, {{start, {}}};\n\t", side, offset >> 4, name,
                        high_words_[side]);
    return name;
  }

  /// The addresses of the block scales, if it has any.
  std::string scales_at(Point corner, const Point& step) const {
    if (product_.scale_block == 0) return "";
    corner[analysis::scale_dim(e_.kernel, op_)] = step[product_.k] / product_.scale_block;
    return fmt::format("[$4+{}], [$5+{}], ", linear_offset(operand(kFirstScaleOperand), corner) / 4,
                       linear_offset(operand(kFirstScaleOperand + 1), corner) / 4);
  }

  uint32_t instruction_descriptor(const Point& step) const {
    uint32_t bits = (is_integer(operand(0).type.element) ? 2U : 1U) << 4;
    if (product_.scale_block > 0) {
      const auto byte = static_cast<uint32_t>(step[product_.k] / product_.scale_block % kScalesInWord);
      bits = (byte << 4) | (byte << 29) | (operand(kFirstScaleOperand).type.element == Element::E8M0 ? 1U << 23 : 0);
    }
    for (const int side : {0, 1}) {
      bits |= format_of(operand(side).type.element) << (7 + (3 * side));
      bits |= (is_transposed(operand(side), product_) ? 1U : 0U) << (15 + side);
    }
    return bits | (static_cast<uint32_t>(product_.shape.n / 8) << 17) |
           (static_cast<uint32_t>(blocks_ * product_.shape.m / 16) << 24);
  }

  Emitter& e_;
  const Op& op_;
  const Product& product_;
  int blocks_;
  std::array<uint32_t, 2> high_words_{};
};

void multiply(Emitter& e, const Op& product) {
  as_issuer(e, [&] { Tcgen05Writer(e, product).write(); });
  e.values.set(product.result(), {e.code.getTrue()});
}

}  // namespace

FamilyCode tcgen05_code() { return {.multiply = multiply, .await = emit_tensor_load}; }

}  // namespace tkw::lower
