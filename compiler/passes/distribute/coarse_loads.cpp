// In a loop of asynchronous products, loads each element once where whole runs of a tile repeat it, as they do a scale.
//
// Requires explicit masks. Guarantees the same results. The small tile can then travel in the loop's ring.
//
//     %s: bf16[K, N] = load …, %k / 32      becomes     %t: bf16[_K, N] = load …, %first / 32 + iota dims(_K)
//                                                       %s: bf16[K, N] = gather %t, iota dims(K) / 32

#include <algorithm>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"
#include "compiler/ir/names.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// With shorter runs the lanes of a wave share little.
constexpr int kShortestRun = 16;
/// Fewer loads in a step cost less than a ring does.
constexpr int kFewestRuns = 4;

struct Repeat {
  DimId dim;
  int run = 1;
};

/// Whether nothing but arithmetic on positions makes `value` vary along `dim`.
bool follows_position(const Kernel& kernel, ValueId value, DimId dim, int depth = 12) {
  const Op& op = kernel.def(value);
  if (!kernel.type(value).dims.contains(dim) || op.code == Opcode::Iota) return true;
  const auto follows = [&](ValueId operand) { return follows_position(kernel, operand, dim, depth - 1); };
  return depth > 0 && is_elementwise(op.code) && op.code != Opcode::Broadcast &&
         std::ranges::all_of(op.operands, follows);
}

std::optional<Repeat> repeat_of(const Kernel& kernel, Indexing& indexing, const Op& load) {
  const Type type = kernel.type(load.result());
  if (type.dims.size() != 2 || bits_of(type.element) < 8 || !load.attributes.dims.empty() ||
      !fills_with_zero_bits(kernel, load))
    return std::nullopt;
  for (const DimId dim : type.dims) {
    const auto repeats = [&](int run) {
      return kernel[dim].size % run == 0 && indexing.uniform_in_runs(load.result(), dim, run);
    };
    const auto follows = [&](ValueId operand) { return follows_position(kernel, operand, dim); };
    int run = kShortestRun;
    if (!repeats(run) || !std::ranges::all_of(load.operands, follows)) continue;
    while (repeats(2 * run)) run *= 2;
    if (kFewestRuns * run <= kernel[dim].size) return Repeat{dim, run};
  }
  return std::nullopt;
}

void coarsen(Rewriter& b, OpId id, Repeat repeat) {
  Kernel& kernel = b.kernel;
  const Dim& fine = kernel[repeat.dim];
  const DimId runs = add_fresh_dim(kernel, {.name = "_" + fine.name, .size = fine.size / repeat.run});

  const ValueId loaded = kernel[id].result();
  const ValueId first = b.apply(Opcode::Mul, {b.leaf(Opcode::Iota, runs), b.i32(repeat.run)});
  Cloner cloner(b);
  const auto varies = [&](ValueId value) {
    if (!kernel.type(value).dims.contains(repeat.dim)) return false;
    if (kernel.def(value).code == Opcode::Iota) cloner.map[value] = first;
    return !cloner.map.contains(value);
  };
  const ValueId tile = cloner.clone_slice(loaded, varies);
  for (const auto& [from, to] : cloner.map)
    kernel[to].type.dims = (kernel.type(from).dims - DimSet{repeat.dim}) | DimSet{runs};

  const Type type = kernel.type(loaded);
  const ValueId run = b.apply(Opcode::Div, {b.leaf(Opcode::Iota, repeat.dim), b.i32(repeat.run)});
  const ValueId within = b.apply(Opcode::Min, {run, b.i32(kernel[runs].size - 1)});
  const ValueId nothing = b.constant(type.element, is_float(type.element) ? Number(0.0) : Number(int64_t{0}));
  b.replace(loaded, b.value(Opcode::Gather, {tile, nothing, b.convert(within, Element::I64)}, type, {.dims = {runs}}));
}

}  // namespace

void coarse_loads(Kernel& kernel, Context& context) {
  if (!any_op(kernel, is_async_product)) return;
  const Structure structure(kernel);
  Indexing indexing(kernel, context.known);
  std::map<OpId, Repeat> repeats;
  for (const OpId id : structure.ops()) {
    const OpId loop = kernel[id].code == Opcode::Load ? structure.loop_of(id) : OpId();
    const std::optional<Repeat> repeat = loop ? repeat_of(kernel, indexing, kernel[id]) : std::nullopt;
    if (repeat && holds_any(kernel, loop, is_async_product)) repeats[id] = *repeat;
  }
  if (repeats.empty() || kernel.dims.size() + std::ssize(repeats) > DimSet::kCapacity ||
      !context.choices.allow("share repeated loads", {Diag::SharedMemoryExceeded}))
    return;
  Rewriter b(kernel);
  b.run([&](OpId id) { repeats.contains(id) ? coarsen(b, id, repeats.at(id)) : b.keep(id); });
  simplify(kernel, context);
}

}  // namespace tkw::passes
