#include "compiler/passes/remarks.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/load_vectors.h"
#include "compiler/analysis/precomputable.h"
#include "compiler/analysis/products.h"
#include "compiler/ir/aliasing.h"
#include "compiler/passes/schedule/tensor_sums.h"

namespace tkw::passes {
namespace {

/// Below this many elements a tile costs little however it moves.
constexpr int64_t kSmallTile = 512;

constexpr Obstacle kShifted = {
    "the subscript is not known to start each row on a multiple of 16 bytes",
    "if it does, write a scalar offset as a product such as `8 * n`, or `assume` that an extent is such a multiple"};

const std::string& tensor_of(const Kernel& kernel, const Op& access) { return kernel[access.attributes.param].name; }

const char* verb_for(const Op& access) { return writes_global(access.code) ? "stored" : "loaded"; }

/// Why threads cannot access 16 bytes along `dim` at once.
Obstacle obstacle_to_vectors(const Kernel& kernel, const Context& context, Indexing& indexing, const Op& access,
                             DimId dim, int widest) {
  const TensorFacts& facts = context.known.tensor(access.attributes.param);
  if (!facts.contiguous) return kNotContiguous;
  if (indexing.step_in_runs(indices_of(access)[*facts.contiguous], dim, 2) != 1) {
    return {"neighbours in the tile are not neighbours in memory",
            "store the tensor with another contiguous dimension, one that is not gathered or scattered along"};
  }
  if (!is_vector_aligned(kernel[access.attributes.param], facts)) return kMisaligned;
  if (kernel[dim].padded % widest != 0) {
    return {"a row of the tile is no multiple of 16 bytes", "choose a tile size that is"};
  }
  return kShifted;
}

Obstacle obstacle_to_loading_ahead(const Kernel& kernel, const PlainLoad& plain) {
  const Structure structure(kernel);
  if (bits_of(kernel[kernel[plain.load].attributes.param].element) < 8)
    return {"threads must unpack its 4-bit elements, to gather from them or because they are not in aligned words"};
  if (!is_stable(kernel, structure, plain.load))
    return {"the kernel may write the elements first", "read and write different tensors"};
  Precomputable precomputable(kernel, structure);
  if (!precomputable.knows_control_of(plain.load)) {
    return {"whether it runs depends on a `while`, or on what the kernel computes",
            "use a `for`, with conditions on positions and read-only tensors"};
  }
  const auto known = [&](ValueId value) { return precomputable.knows(value); };
  if (std::ranges::all_of(kernel[plain.load].operands, known) && std::ranges::all_of(plain.masks, known))
    return kNoRoom;
  return {"a subscript depends on a reduction, a `var` or a written tensor",
          "compute the subscript in an earlier kernel, and pass it as a tensor"};
}

}  // namespace

void remark_no_tma(const Kernel& kernel, Context& context, const Op& access, Obstacle obstacle) {
  if (!context.target.tma) return;
  context.remark(access.loc, fmt::format("`{}` is not {} by TMA", tensor_of(kernel, access), verb_for(access)),
                 obstacle);
}

void remark_no_cp_async(const Kernel& kernel, Context& context, const Op& copy) {
  const TensorFacts& facts = context.known.tensor(copy.attributes.param);
  const bool is_aligned = facts.contiguous && is_vector_aligned(kernel[copy.attributes.param], facts);
  const Obstacle too_narrow = {"`cp.async` moves at least 4 contiguous, aligned bytes",
                               !facts.contiguous ? kNotContiguous.remedy
                               : is_aligned      ? "see the remark on how many elements it loads at a time"
                                                 : kMisaligned.remedy};
  context.remark(copy.loc,
                 fmt::format("`{}` passes through registers on its way to shared memory", tensor_of(kernel, copy)),
                 fills_with_zero_bits(kernel, copy) ? too_narrow : kFillsWithZero);
}

void remark_staged(const Kernel& kernel, Context& context, ValueId value) {
  if (volume_of(kernel, kernel.type(value).dims) < kSmallTile) return;
  if (const std::optional<PlainLoad> plain = as_plain_load(kernel, value)) {
    const Op& load = kernel[plain->load];
    context.remark(load.loc, fmt::format("`{}` is not loaded ahead of its use", tensor_of(kernel, load)),
                   obstacle_to_loading_ahead(kernel, *plain));
    return;
  }
  const Structure structure(kernel);
  const auto multiplies = [&](OpId user) { return on_tensor_cores(kernel[user]); };
  if (std::ranges::none_of(structure.users(value), multiplies) || !structure.loop_of(kernel[value].def)) return;
  context.remark(kernel.def(value).loc,
                 fmt::format("threads store {} to shared memory at each step", describe(kernel, value)),
                 {"a product reads it from there: only an A operand that the same threads computed stays in registers",
                  "pass the operand in its final type and scale the product instead, where the maths allows"});
}

void remark_exchange(const Kernel& kernel, Context& context, ValueId value) {
  // The partial results of waves have to meet somewhere.
  if (volume_of(kernel, kernel.type(value).dims) < kSmallTile || kernel.def(value).code == Opcode::Partial) return;
  const Op& source = kernel.def(value);
  const bool is_filled = source.code == Opcode::Load && !fills_with_zero_bits(kernel, source);
  const Obstacle transposed = {
      "the threads that hold it are not those that need it",
      "give the tensors that meet here one contiguous dimension, unless a transpose is the point"};
  context.remark(source.loc, fmt::format("{} changes layout through shared memory", describe(kernel, value)),
                 is_filled ? kFillsWithZero : transposed);
}

void remark_if_narrow(const Kernel& kernel, Context& context, Indexing& indexing, const Op& access) {
  const Transfer& transfer = access.attributes.transfer;
  const int widest = 8 * kVectorBytes / bits_of(kernel[access.attributes.param].element);
  if (!transfer.dim || transfer.vector >= widest || access.code == Opcode::Atomic) return;
  if (volume_of(kernel, span_of(kernel, access)) < kSmallTile || copies_per_element(access) > 1) return;
  // Where memory allows whole vectors, the layout or the schedule had its reasons.
  if (vector_width(kernel, context.known, indexing, access, transfer.dim, widest) == widest) return;
  context.remark(access.loc,
                 fmt::format("`{}` is {} {} at a time, not {}", tensor_of(kernel, access), verb_for(access),
                             transfer.vector == 1 ? "1 element" : fmt::format("{} elements", transfer.vector), widest),
                 obstacle_to_vectors(kernel, context, indexing, access, transfer.dim, widest));
}

void remark_no_tensor_cores(const Kernel& kernel, Context& context, const Op& product) {
  const Type a = kernel.type(product.operands[0]);
  const Type b = kernel.type(product.operands[1]);
  Obstacle obstacle = {"the tiles are so small that an instruction would be mostly padding",
                       "make them at least 16 by 8, and sum over at least 16"};
  if (a.element == Element::F32) {
    obstacle = {"`f32` operands keep their full precision", "convert them with `tf32(…)` or `bf16(…)`"};
  } else if (context.target.best_instruction(a.element) == nullptr) {
    obstacle = {"the target has no matrix instruction for these operands", "convert them to a narrower type"};
  } else if (a.dims.contains(b.dims) || b.dims.contains(a.dims)) {
    obstacle = {"an operand has no dimension that the other lacks",
                "give it one, such as a tile of a batch or of heads"};
  }
  context.remark(product.loc, "the product does not use the tensor cores", obstacle);
}

void remark_if_synchronous(const Kernel& kernel, Context& context, const Op& product) {
  const MmaInstruction* best = context.target.best_instruction(kernel.type(product.operands[0]).element);
  if (best->family == product.attributes.product.shape.family) return;
  const Product& chosen = product.attributes.product;
  Obstacle obstacle = {"its accumulator would not fit the registers, or the waves would exchange more",
                       "choose other tile sizes, or ask for it with `instruction` to see the refusal"};
  if (find_directive(kernel, Directive::Kind::Instruction) != nullptr || kernel.team.waves % kGroupWaves != 0)
    obstacle = {"the waves do not come in groups of four, or the schedule names another", "loosen the schedule"};
  const Family& better = tkw::family_of(best->family);
  if (const int rows = better.waves * kWaveRows;
      std::min(kernel[chosen.m].size, kernel[chosen.n].size) < rows && kernel[chosen.m].size % rows != 0)
    obstacle = {better.in_tensor_memory ? "`tcgen05` takes 64 rows or more, and the tile has too few"
                                        : "`wgmma` takes 64 rows at a time, and the tile has too few",
                "make a side of the result a multiple of 64"};
  if (better.in_tensor_memory) obstacle = tensor_memory_obstacle(kernel).value_or(obstacle);
  context.remark(product.loc, fmt::format("the product uses `mma.sync`, not `{}`", better.name), obstacle);
}

void remark_shallow_rings(const Kernel& kernel, Context& context) {
  const Structure structure(kernel);
  for (const OpId id : structure.copies_in()) {
    const Op& copy = kernel[id];
    const OpId loop = structure.loop_of(id);
    if (!loop || !is_step_loop(kernel[loop])) continue;
    if (kernel.channels[copy.attributes.channel].depth > 1) continue;
    if (find_directive(kernel, Directive::Kind::Stages, kernel[loop]) != nullptr) continue;
    const Obstacle conditional = {"without a producer, only what every step loads can be loaded ahead",
                                  "move the load out of its `if`"};
    context.remark(copy.loc, fmt::format("loads of `{}` are not pipelined", tensor_of(kernel, copy)),
                   structure.parent(id) != loop && kernel.team.producer_waves == 0 ? conditional : kNoRoom);
  }
}

void remark_no_producer(const Kernel& kernel, Context& context, Obstacle obstacle) {
  context.remark(kernel.loc, "the waves that compute also issue the loads", obstacle);
}

void remark_no_overlap(Context& context, const Op& product, Obstacle obstacle) {
  context.remark(product.loc, "the product does not overlap the next step's work", obstacle);
}

void remark_repeated(const Kernel& kernel, Context& context, const Op& store, DimId along) {
  context.remark(
      store.loc,
      fmt::format("workgroups along `{}` repeat the write of `{}`", kernel[along].name, tensor_of(kernel, store)),
      {"the first is not known to write all that the others do, or a tensor that is read may share its memory",
       "pick one workgroup with a condition on `group(…)`"});
}

void remark_untrimmed(Context& context, SourceLoc loc) {
  context.remark(loc, "a condition of `where` masks steps but skips none",
                 {"it reads floats, a large tile or one that the kernel computes, or is no simple arithmetic",
                  "in its place test positions, a small tensor of integers, or a table of blocks made beforehand"});
}

void remark_if_wide_division(const Kernel& kernel, Context& context, const Op& op) {
  if (op.code != Opcode::Div && op.code != Opcode::Mod) return;
  const Type type = kernel.type(op.result());
  if (type.element != Element::I64 || type.is_scalar() || constant_of(kernel, op.operands[1])) return;
  context.remark(op.loc, "each element takes a 64-bit division",
                 {"its operands are not known to fit 32 bits",
                  "bound the extents with `assume`, make the divisor static, or convert with `i32(…)`"});
}

}  // namespace tkw::passes
