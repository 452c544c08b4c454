// Joins short dimensions that have one role in a product, so that together they fill an instruction.
//
// Requires explicit masks. Guarantees that each old coordinate is a digit of the new one.
//
//     %acc: f32[P, Q, F] = mma …      becomes     %acc: f32[_P_Q, F] = mma …
//     %q = iota dims(Q)                           %q = mod (iota dims(_P_Q)), 16

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/accesses.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/names.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// What one dimension must be a multiple of, to fill the rows or the depth of any matrix instruction alone.
constexpr int kFullRows = 64;
constexpr int kFullDepth = 16;
/// Past this no tile fits, and the refusal should name the kernel's own dimensions.
constexpr int64_t kLargestFused = 1 << 16;

DimSet set_of(std::span<const DimId> dims) {
  DimSet set;
  for (const DimId dim : dims) set.insert(dim);
  return set;
}

bool divides(DimSet dims, DimSet group) { return !(dims & group).empty() && !dims.contains(group); }

/// Whether `op` would mean the same, for about the same work, if it could only see the dimensions of `group` together.
bool tolerates(const Kernel& kernel, const Op& op, DimSet group) {
  const DimSet named = set_of(op.attributes.dims);
  const auto divided = [&](ValueId value) { return divides(kernel.type(value).dims, group); };
  // An index, a mask or a vector may be repeated along the rest of the group.
  const auto costly = [&](ValueId value) {
    return divided(value) && is_float(kernel.type(value).element) && !group.contains(kernel.type(value).dims);
  };
  if (std::ranges::any_of(op.results, costly)) return false;
  switch (op.code) {
    case Opcode::Reduce: return !divides(named, group);
    case Opcode::Scan:
    case Opcode::ReduceWith:
    case Opcode::ScanWith:
    case Opcode::Sort:
    case Opcode::Gather:
    case Opcode::Print: return (named & group).empty();
    case Opcode::Mma: {
      const DimSet contracted = span_of(kernel, op) - kernel.type(op.result()).dims;
      return !divides(contracted, group) &&
             std::ranges::none_of(std::span(op.operands).first(kAllPresentOperand), divided);
    }
    default: return !op.regions.empty() || !has_effect(op) || !divides(span_of(kernel, op), group);
  }
}

bool can_fuse(const Kernel& kernel, const Structure& structure, DimSet group) {
  for (const DimId dim : group) {
    if (kernel[kernel.original(dim)].wave_by) return false;
  }
  const auto names_one = [&](const Directive& directive) {
    return directive.kind == Directive::Kind::Wave && !(set_of(directive.dims) & group).empty();
  };
  return kernel.dims.size() < DimSet::kCapacity && volume_of(kernel, group) <= kLargestFused &&
         std::ranges::none_of(kernel.schedule, names_one) &&
         std::ranges::all_of(structure.ops(), [&](OpId id) { return tolerates(kernel, kernel[id], group); });
}

/// Dimensions that have one role in some product, and of which none would fill an instruction.
DimSet find_group(const Kernel& kernel, const Context& context, const Structure& structure) {
  for (const OpId id : structure.ops()) {
    const Op& op = kernel[id];
    if (op.code != Opcode::Mma || context.target.best_instruction(kernel.type(op.operands[0]).element) == nullptr)
      continue;
    const DimSet a = kernel.type(op.operands[0]).dims;
    const DimSet b = kernel.type(op.operands[1]).dims;
    const DimSet contracted = (a | b) - kernel.type(op.result()).dims;
    for (const auto& [group, full] :
         {std::pair(a - b, kFullRows), std::pair(b - a, kFullRows), std::pair(contracted, kFullDepth)}) {
      bool filled = false;
      for (const DimId dim : group) filled = filled || kernel[dim].size % full == 0;
      if (group.size() > 1 && !filled && can_fuse(kernel, structure, group)) return group;
    }
  }
  return {};
}

/// As the first access that spans them all has them in memory, the fastest first.
std::vector<DimId> order_of(const Kernel& kernel, const Context& context, const Structure& structure, DimSet group) {
  Indexing indexing(kernel, context.known);
  std::vector<DimId> order;
  for (const DimId dim : group) order.insert(order.begin(), dim);
  const auto found = std::ranges::find_if(structure.ops(), [&](OpId id) {
    return is_access(kernel[id].code) && span_of(kernel, kernel[id]).contains(group);
  });
  if (found != structure.ops().end()) order = memory_order(kernel, context.known, indexing, kernel[*found]);
  std::erase_if(order, [&](DimId dim) { return !group.contains(dim); });
  return order;
}

DimId add_fused_dim(Kernel& kernel, std::span<const DimId> order) {
  std::string name;
  for (const DimId dim : order) name = fmt::format("_{}{}", kernel[dim].name, name);
  return add_fresh_dim(kernel, {.name = name, .size = static_cast<int>(volume_of(kernel, set_of(order)))});
}

/// The coordinate along each of `order` becomes a digit of the new one. The last digit takes the padding.
void fuse_dims(Kernel& kernel, std::span<const DimId> order) {
  const DimSet group = set_of(order);
  const DimId fused = add_fused_dim(kernel, order);
  const auto retype = [&](ValueId value) {
    DimSet& dims = kernel[value].type.dims;
    if (!(dims & group).empty()) dims = (dims - group) | DimSet{fused};
  };
  Rewriter b(kernel);
  const auto digit = [&](DimId wanted) {
    ValueId rest = b.leaf(Opcode::Iota, fused);
    for (const DimId dim : order.first(order.size() - 1)) {
      const ValueId size = b.i32(kernel[dim].size);
      if (dim == wanted) return b.apply(Opcode::Mod, {rest, size});
      rest = b.apply(Opcode::Div, {rest, size});
    }
    return rest;
  };
  b.run([&](OpId id) {
    Op& op = kernel[id];
    std::vector<DimId>& dims = op.attributes.dims;
    if (op.code == Opcode::Iota && group.contains(dims[0])) return b.replace(op.result(), digit(dims[0]));
    const bool names_tile_dims = is_access(op.code) || op.code == Opcode::Reduce;
    if (names_tile_dims && std::erase_if(dims, [&](DimId dim) { return group.contains(dim); }) > 0)
      dims.push_back(fused);
    std::ranges::for_each(op.results, retype);
    for (const BlockId region : op.regions) std::ranges::for_each(kernel[region].arguments, retype);
    b.keep(id);
  });
}

}  // namespace

void flatten_dims(Kernel& kernel, Context& context) {
  while (true) {
    const Structure structure(kernel);
    const DimSet group = find_group(kernel, context, structure);
    if (group.empty()) return;
    fuse_dims(kernel, order_of(kernel, context, structure, group));
    simplify(kernel, context);
  }
}

}  // namespace tkw::passes
