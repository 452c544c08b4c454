#include "compiler/analysis/products.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace tkw::analysis {

bool feeds_from_registers(const Product& first, const Product& second, Element operand) {
  return bits_of(operand) == 16 && first.shape.family == second.shape.family && first.shape.m == second.shape.m &&
         first.m == second.m && first.n == second.k && first.m_waves == second.m_waves && first.n_waves == 1 &&
         second.n_waves == 1;
}

Layout accumulator_layout(const Kernel& kernel, const Op& op) {
  const Product& product = op.attributes.product;
  const PerDim sizes = sizes_of(kernel, kernel.type(op.result()).dims);
  Layout layout = fragment_layout(Fragment::Accumulator, product.shape, Element::F32, product.m, product.n);

  std::vector<Factor>& waves = layout[Axis::Wave];
  // The waves of a group take equal parts of an instruction's rows. Two groups share those of one that has 32 for each.
  const int together = family_of(op).waves;
  const int sharing = std::gcd(product.m_waves / together, product.shape.m / (together * kWaveRows));
  const int apart = product.m_waves / together / sharing;
  waves.push_back({product.m, together, product.shape.m / together});
  waves.push_back({product.m, sharing, kWaveRows});
  waves.push_back({product.m, apart, sizes.at(product.m) / apart});
  waves.push_back({product.n, product.n_waves, sizes.at(product.n) / product.n_waves});
  int spare = kernel.team.waves / (product.m_waves * product.n_waves);
  for (const auto& [dim, size] : sizes) {
    if (dim == product.m || dim == product.n) continue;
    waves.push_back({dim, std::gcd(spare, size), 1});
    spare /= waves.back().size;
  }
  waves.push_back({.size = spare});
  layout[Axis::Block].push_back({.size = kernel.team.blocks});
  return complete(std::move(layout), sizes).value();
}

Layout operand_layout(const Kernel& kernel, const Op& op, Fragment operand) {
  const Product& product = op.attributes.product;
  const Type type = kernel.type(op.operands[operand == Fragment::A ? 0 : 1]);
  const DimId own = operand == Fragment::A ? product.m : product.n;
  Layout layout = project(accumulator_layout(kernel, op), type.dims);
  layout[Axis::Lane] = fragment_layout(operand, product.shape, type.element, own, product.k)[Axis::Lane];
  return complete(std::move(layout), sizes_of(kernel, type.dims)).value();
}

Layout scale_layout(const Kernel& kernel, const Op& op, int side) {
  const DimId own = side == 0 ? op.attributes.product.m : op.attributes.product.n;
  const DimSet dims = kernel.type(block_scales_of(op)[side]).dims;
  Layout layout = project(accumulator_layout(kernel, op), dims);
  if (in_tensor_memory(op)) {
    // Each quarter of tensor memory takes them all.
    layout[Axis::Lane] = {{own, kLanes, 1}};
    layout[Axis::Wave] = {{.size = kernel.team.waves}};
  } else if (side == 0) {
    layout[Axis::Lane] = {{own, 2, 8}, {.size = 2}, {own, 8, 1}};
  } else {
    layout[Axis::Lane] = {{.size = 4}, {own, 8, 1}};
  }
  return complete(std::move(layout), sizes_of(kernel, dims)).value();
}

DimId scale_dim(const Kernel& kernel, const Op& op) {
  return *(kernel.type(block_scales_of(op)[0]).dims - kernel.type(op.result()).dims).begin();
}

int partial_sum_registers(const Op& product) {
  return has_partial_sums(product) ? product.attributes.product.shape.n * kWaveRows / kLanes : 0;
}

bool is_fragment_layout(const Kernel& kernel, const Structure& structure, const Layout& layout) {
  return std::ranges::any_of(structure.ops(), [&](OpId id) {
    return on_tensor_cores(kernel[id]) && accumulator_layout(kernel, kernel[id])[Axis::Lane] == layout[Axis::Lane];
  });
}

std::optional<Carried> running_sum(const Kernel& kernel, const Structure& structure, OpId loop, OpId first, OpId last) {
  const ValueId before = kernel[first].operands[kAccumulatorOperand];
  const ValueId after = kernel[last].result();
  if (structure.users(before).size() != 1 || structure.users(after).size() != 1) return std::nullopt;
  for (Carried& carried : carried_by(kernel, loop)) {
    if (carried.arguments[0] == before && value_of(kernel, carried.sources[1]) == after) return std::move(carried);
  }
  return std::nullopt;
}

OpId served_by(const Kernel& kernel, const Structure& structure, OpId op) {
  if (kernel[op].code != Opcode::SharedLoad || structure.users(kernel[op].result()).empty()) return op;
  const OpId user = structure.users(kernel[op].result()).front();
  return is_elementwise(kernel[user].code) && structure.position(user) == structure.position(op) + 1 ? user : op;
}

std::vector<std::string> names_of_product(const Kernel& kernel, const Structure& structure, OpId product) {
  std::vector<std::string> names;
  std::vector<ValueId> pending = {kernel[product].result()};
  std::set<ValueId> seen;
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    if (!kernel[value].name.empty()) names.push_back(kernel[value].name);
    for (const OpId user : structure.users(value)) {
      if (is_elementwise(kernel[user].code)) pending.push_back(kernel[user].result());
      if (kernel[user].code != Opcode::Yield || !structure.parent(user)) continue;
      for (const Carried& carried : carried_by(kernel, structure.parent(user))) {
        if (value_of(kernel, carried.sources.back()) == value) pending.push_back(carried.result);
      }
    }
  }
  return names;
}

const Directive* directive_about_product(const Kernel& kernel, Directive::Kind kind, OpId product) {
  if (!find_directive(kernel, kind)) return nullptr;
  for (const std::string& name : names_of_product(kernel, Structure(kernel), product)) {
    if (const Directive* directive = find_directive(kernel, kind, name)) return directive;
  }
  return nullptr;
}

}  // namespace tkw::analysis
