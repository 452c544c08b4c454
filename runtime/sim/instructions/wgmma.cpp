#include <algorithm>

#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/shared_matrix.h"
#include "runtime/sim/machine/memory.h"
#include "runtime/sim/machine/register_ownership.h"
#include "runtime/sim/text.h"

// Each warp of a warpgroup computes its own 16 rows, and its wait vouches for its own reads only.
namespace tkw::sim {
namespace {

struct Factor {
  Widener widen;
  Register descriptor;
  Registers registers;  ///< Instead, for A.
  bool negated = false;
  bool transposed = false;
};

void read_factor(Warp& warp, const Access& access, const Factor& factor, const Window& window, float* to) {
  const SharedMatrix matrix = shared_matrix(warp, kAllLanes, warp.uniform(factor.descriptor, kAllLanes));
  read_matrix(warp, access, *warp.block, matrix, factor.widen, factor.transposed, window, to);
}

struct Product {
  ProductShape shape;
  Accumulation accumulation;
  Factor a;
  Factor b;
  Register adds;
};

void run(Warp& warp, const Product& product) {
  const auto [m, n, k] = product.shape;
  const uint64_t a_descriptor = product.a.descriptor ? warp.get(product.a.descriptor, 0) : 0;
  warp.block->warpgroups[warp.index / Warpgroup::kWarps].issue(warp, a_descriptor, warp.get(product.b.descriptor, 0));
  claim_registers(warp, product.accumulation.results, product.a.registers);
  const Access access = warp.access(warp.products, kAllLanes, Use::Read);
  visit(warp, access, *warp.block);
  std::array<float, kRows * kDepthBytes> a;
  std::array<float, kDepthBytes * kMaxColumns> b;
  if (product.a.descriptor) {
    read_factor(warp, access, product.a, {kRows * (warp.index % Warpgroup::kWarps), kRows, k, 1}, a.data());
  } else {
    gather_a(warp, product.a.registers, product.a.widen, k, a.data());
  }
  read_factor(warp, access, product.b, {0, n, 1, n}, b.data());
  if (product.a.negated != product.b.negated) {
    for (int i = 0; i < kRows * k; ++i) a[i] = -a[i];
  }
  multiply(warp, a.data(), b.data(), n, k, product.accumulation, warp.predicate(product.adds));
  ++warp.cluster->statistics.matrix_instructions;
}

bool take_flag(Decoder& d, int64_t off, int64_t on) {
  const int64_t value = d.immediate();
  if (value != off && value != on) d.reject(text("an operand must be {} or {}, not {}", off, on, value));
  return value == on;
}

Behaviour decode_product(Decoder& d) {
  const ProductShape shape = take_product_shape(d);
  const Type type = d.type();
  const Type a_type = d.type();
  const Type b_type = d.type();
  d.require((type == kF32 || type == kF16 || type == kS32) && type.is_float() == a_type.is_float() &&
                a_type.bits >= 8 && a_type.count == 1 && a_type != kF32 &&
                (a_type == b_type || (a_type.bits == 8 && b_type.bits == 8)),
            "the simulator does not know these types");
  d.require(shape.m == kRows * Warpgroup::kWarps && shape.n >= 8 && shape.n <= kMaxColumns && shape.n % 8 == 0 &&
                shape.k * a_type.bytes() == kDepthBytes && (type.is_float() || shape.n <= 24 || shape.n % 16 == 0),
            "there is no such shape for these types");

  Product product{.shape = shape, .a = {Widener(a_type)}, .b = {Widener(b_type)}};
  const Registers accumulators = d.outputs(kU32, shape.n * type.bits / 64);
  product.accumulation = {type, type, d.take("satfinite"), accumulators, accumulators, {a_type, b_type}};
  if (d.list_length(0) != 0) {
    product.a.registers = d.inputs(kU32, 4);
  } else {
    product.a.descriptor = d.input(kU64);
  }
  product.b.descriptor = d.input(kU64);
  product.adds = d.input(kPredicate);
  if (type.is_float()) {
    product.a.negated = take_flag(d, 1, -1);
    product.b.negated = take_flag(d, 1, -1);
  }
  if (a_type.bits == 16) {
    if (product.a.descriptor) product.a.transposed = take_flag(d, 0, 1);
    product.b.transposed = take_flag(d, 0, 1);
  }
  d.instruction().role = Instruction::Role::Wgmma;
  return [product](Warp& warp, Mask) { run(warp, product); };
}

Behaviour decode_wgmma(Decoder& d) {
  d.require(d.kernel().module->architecture == 90 && d.kernel().module->specific, "it needs sm_90a");
  d.choose({"sync"});
  d.choose({"aligned"});
  d.converge_warp();
  d.kernel().uses_wgmma = true;
  if (d.take("fence")) return [](Warp& warp, Mask) { ++warp.wgmma_fences; };
  if (d.take("commit_group")) return [](Warp& warp, Mask lanes) { warp.products.commit(lanes); };
  if (d.take("wait_group")) {
    return [allowed = d.immediate()](Warp& warp, Mask lanes) {
      warp.wgmma_complete = std::max(warp.wgmma_complete, warp.wait_for(warp.products, lanes, allowed).epoch);
    };
  }
  d.choose({"mma_async"});
  return decode_product(d);
}

constexpr Opcode kOpcodes[] = {{"wgmma", decode_wgmma}};

}  // namespace

std::span<const Opcode> wgmma_opcodes() { return kOpcodes; }

}  // namespace tkw::sim
