#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/fragments.h"
#include "runtime/sim/machine/cluster.h"
#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

constexpr int kColumns = 8;

bool is_accumulator(Type type) { return type == kF32 || type == kF16 || type == kS32; }
bool is_operand(Type type) {
  return type.count == 1 && (type.is_float() ? type.bits <= 16 || type == kTF32 : type.bits <= 8);
}

/// The block scales of one operand: which bytes of which lanes' register.
struct Scales {
  Register words;
  Registers selectors;  ///< The first byte, and which lanes of each four.
};

struct Scaling {
  int count = 0;  ///< For each row of A and column of B, or 0 for a plain product.
  bool are_exponents = false;
  Scales a, b;
};

Scaling take_scaling(Decoder& d) {
  if (!d.take("block_scale")) return {};
  d.require(d.kernel().module->architecture / 10 == 12 && d.kernel().module->specific, "it needs sm_120a");
  const size_t kind = d.choose({"kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  const std::string_view vector = d.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
  const Scaling scaling{.count = vector.empty() ? 1 << kind : vector[vector.size() - 2] - '0',
                        .are_exponents = d.choose({"ue8m0", "ue4m3"}) == 0};
  d.require((kind == 2 ? scaling.count >= 2 && !vector.empty() : scaling.count == 1 << kind) &&
                (scaling.are_exponents || scaling.count == 4),
            "its kind has no such scales");
  return scaling;
}

/// Scales the `lines` rows or columns of an operand. Each eight of them take one lane of every four.
void apply_scales(const Warp& warp, const Scaling& scaling, const Scales& scales, int lines, int k,
                  const std::function<float&(int line, int depth)>& element) {
  const auto byte = static_cast<int>(warp.uniform(scales.selectors[0], kAllLanes));
  const auto lanes = static_cast<int>(warp.uniform(scales.selectors[1], kAllLanes)) * lines / 8;
  if (byte % scaling.count != 0 || byte >= 4 || lanes >= 4)
    fail(warp, kAllLanes, FaultKind::Illegal, "the selectors of a block scale are out of range");
  for (int line = 0; line < lines; ++line) {
    const uint32_t word = warp.rows[scales.words.row][(4 * (line % 8)) + lanes + (line / 8)];
    for (int depth = 0; depth < k; ++depth)
      element(line, depth) *=
          block_scale(word >> 8 * (byte + (depth * scaling.count / k)) & 0xff, scaling.are_exponents);
  }
}

Behaviour decode_mma(Decoder& d) {
  for (const std::string_view modifier : {"sync", "aligned", "row", "col"}) d.choose({modifier});
  d.converge_warp();
  Scaling scaling = take_scaling(d);
  const ProductShape shape = take_product_shape(d);
  Accumulation accumulation{.to = d.type(), .saturates = d.take("satfinite")};
  const Type a_type = d.type();
  const Type b_type = d.type();
  accumulation.from = d.type();
  accumulation.operands = {a_type, b_type};
  accumulation.is_scaled = scaling.count > 0;
  d.require(a_type == kE2M1 ? scaling.count > 1 : scaling.count == 0 || (scaling.count == 1 && a_type.bits == 8),
            "the simulator does not know these types with these scales");
  d.require(is_accumulator(accumulation.to) && is_accumulator(accumulation.from) && is_operand(a_type) &&
                is_operand(b_type) && a_type.bits == b_type.bits && a_type.is_float() == accumulation.to.is_float(),
            "the simulator does not know these types");
  const int depth_bits = shape.k * a_type.bits;
  d.require(shape.m == kRows && shape.n == kColumns && shape.k <= kMaxDepth && (depth_bits == 128 || depth_bits == 256),
            "the simulator knows only m16n8 shapes");
  if (a_type.is_float() && a_type.bits == 8) d.require_architecture(89);

  accumulation.results = d.outputs(kU32, accumulation.to.bits / 8);
  const Registers a_registers = d.inputs(kU32, depth_bits / 64);
  const Registers b_registers = d.inputs(kU32, depth_bits / 128);
  accumulation.addends = d.inputs(kU32, accumulation.from.bits / 8);
  if (scaling.count > 0) {
    for (Scales* scales : {&scaling.a, &scaling.b}) *scales = {d.input(kU32), d.inputs(kU16, 2)};
  }
  return [=, k = shape.k, widen_a = Widener(a_type), widen_b = Widener(b_type)](Warp& warp, Mask) {
    std::array<float, kRows * kMaxDepth> a;
    std::array<float, kMaxDepth * kColumns> b;
    gather_a(warp, a_registers, widen_a, k, a.data());
    const size_t per_word = 32 / widen_b.bits();
    for (size_t i = 0; i < b_registers.size(); ++i) {
      const Row& words = warp.rows[b_registers[i].row];
      for (int lane = 0; lane < kLanes; ++lane)
        widen_b(words[lane], &b[(4 * i + lane % 4) * per_word * kColumns + lane / 4], kColumns);
    }
    if (scaling.count > 0) {
      apply_scales(warp, scaling, scaling.a, kRows, k,
                   [&](int row, int depth) -> float& { return a[row * k + depth]; });
      apply_scales(warp, scaling, scaling.b, kColumns, k,
                   [&](int column, int depth) -> float& { return b[depth * kColumns + column]; });
    }
    multiply(warp, a.data(), b.data(), kColumns, k, accumulation, kAllLanes);
    ++warp.cluster->statistics.matrix_instructions;
  };
}

constexpr Opcode kOpcodes[] = {{"mma", decode_mma}};

}  // namespace

std::span<const Opcode> mma_opcodes() { return kOpcodes; }

}  // namespace tkw::sim
