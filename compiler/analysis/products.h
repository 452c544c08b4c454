#pragma once

#include <numeric>
#include <optional>

#include "compiler/analysis/directives.h"
#include "compiler/ir/structure.h"

/// What follows from a product's choice of instruction.
namespace tkw::analysis {

inline bool on_tensor_cores(const Op& op) {
  return op.code == Opcode::Mma && op.attributes.product.shape.family != MmaFamily::Fma;
}
inline const Family& family_of(const Op& product) { return tkw::family_of(product.attributes.product.shape.family); }
inline bool is_async_product(const Op& op) { return op.code == Opcode::Mma && family_of(op).asynchronous; }
/// Whether it is a product whose instructions read their operands from shared memory themselves.
inline bool multiplies_from_shared(const Op& op) { return op.code == Opcode::Mma && family_of(op).reads_shared; }

inline bool in_tensor_memory(const Op& op) { return op.code == Opcode::Mma && family_of(op).in_tensor_memory; }
inline bool has_partial_sums(const Op& op) { return op.code == Opcode::Mma && op.attributes.product.partial_terms > 0; }
/// Whether threads may have to read its accumulator as it is issued, so that no product in flight can own that.
inline bool reads_accumulator(const Op& op) { return has_partial_sums(op) || !term_masks_of(op).empty(); }

/// Whether the threads that hold the result of `first` are those that need it as the A operand of `second`.
bool feeds_from_registers(const Product& first, const Product& second, Element operand);

/// What the length of a product's M must be a multiple of.
inline int row_multiple(const Product& product) { return std::lcm(kWaveRows * product.m_waves, product.shape.m); }
/// Into how many parts the waves cut N before instructions do. One in tensor memory is for all the waves.
inline int column_parts(const Product& product) {
  return tkw::family_of(product.shape.family).in_tensor_memory ? 1 : product.n_waves;
}

Layout accumulator_layout(const Kernel& kernel, const Op& product);
/// Of operand A or B, once it is in registers.
Layout operand_layout(const Kernel& kernel, const Op& product, Fragment operand);

/// Of the block scales of A or B.
Layout scale_layout(const Kernel& kernel, const Op& product, int side);
/// Their dimension along K.
DimId scale_dim(const Kernel& kernel, const Op& product);

/// The registers that a `wgmma`'s partial sum takes in each thread, beside the accumulator's.
int partial_sum_registers(const Op& product);
/// Whether the lanes of `layout` are those of some product's accumulator.
bool is_fragment_layout(const Kernel& kernel, const Structure& structure, const Layout& layout);

/// The value that `loop` carries from `last` to the accumulator of `first`, if nothing else uses it on the way.
std::optional<Carried> running_sum(const Kernel& kernel, const Structure& structure, OpId loop, OpId first, OpId last);

/// The operation whose waiting `op` should follow. That is `op` itself, unless it reads a shared tile for the very next
/// one: a read is quick, and should not hold registers while products run.
OpId served_by(const Kernel& kernel, const Structure& structure, OpId op);

/// Those of its result, and then of what elementwise operations make of that, within its loop and after it.
std::vector<std::string> names_of_product(const Kernel& kernel, const Structure& structure, OpId product);
/// The directive about the first of those names that has one.
const Directive* directive_about_product(const Kernel& kernel, Directive::Kind kind, OpId product);

/// The `buffer` of a `wgmma` that checks its operands holds zeros: one core matrix, of eight rows of 16 bytes.
inline constexpr int kZerosBytes = 128;

}  // namespace tkw::analysis
