#include "compiler/analysis/shared_tiles.h"

#include <algorithm>

#include "compiler/ir/structure.h"
#include "compiler/support/arithmetic.h"
#include "compiler/support/internal_error.h"

namespace tkw::analysis {
namespace {

/// One row of all the banks.
constexpr int kBankRowBytes = 128;

/// The factors of `axis`, cut into binary digits as far as they go.
std::vector<Factor> digits_of(const Layout& layout, Axis axis) {
  std::vector<Factor> digits;
  for (Factor factor : layout[axis]) {
    if (!factor.dim) continue;
    for (; factor.size % 2 == 0; factor = {factor.dim, factor.size / 2, factor.stride * 2}) {
      digits.push_back({factor.dim, 2, factor.stride});
    }
    if (factor.size > 1) digits.push_back(factor);
  }
  return digits;
}

/// The dimension of a layout's longest run of registers.
DimId vector_dim(const Layout& layout) {
  DimId best;
  for (const DimId dim : layout.dims(Axis::Register)) {
    if (run_length(layout, Axis::Register, dim) > (best ? run_length(layout, Axis::Register, best) : 1)) best = dim;
  }
  return best;
}

Layout widest_panels(std::span<const DimId> order, const PerDim& sizes, int bytes, int run) {
  const bool whole_swizzle_atoms = order.size() > 1 && sizes.at(order[1]) % 8 == 0;
  for (int width = kBankRowBytes; whole_swizzle_atoms && width >= 32; width /= 2) {
    if (run * bytes % width == 0) return panels(order, sizes, width / bytes, width);
  }
  return panels(order, sizes, sizes.at(order[0]), 0);
}

}  // namespace

Layout panel_layout(const Kernel& kernel, Type type, std::span<const DimId> order, int run) {
  if (order.empty()) return {};
  return widest_panels(order, sizes_of(kernel, type.dims), shared_bytes_of(type.element), run);
}

Layout packed_layout(const Kernel& kernel, DimSet dims, std::span<const DimId> order) {
  PerDim bytes = sizes_of(kernel, dims);
  bytes[order[0]] /= 2;
  Layout layout = widest_panels(order, bytes, 1, bytes[order[0]]);
  for (Factor& factor : layout[Axis::Offset]) factor.stride *= factor.dim == order[0] ? 2 : 1;
  layout[Axis::Register] = {{order[0], 2, 1}};
  return layout;
}

int shared_run(const Layout& shared, DimId dim) {
  if (!is_packed(shared)) return run_length(shared, Axis::Offset, dim);
  return shared[Axis::Register][0].dim == dim ? 2 * shared[Axis::Offset][0].size : 1;
}

Layout exchange_layout(const Kernel& kernel, Type type, const Layout& from, const Layout& to) {
  const auto refined = refine(from, to);
  if (!refined) {
    std::vector<DimId> order;
    for (const DimId dim : type.dims) order.insert(dim == vector_dim(from) ? order.begin() : order.end(), dim);
    return panel_layout(kernel, type, order, kernel[order[0]].padded);
  }
  // One side gets its vectors, and its neighbouring lanes fill a row of banks. The other side's lanes then step from
  // row to row, where the swizzle moves each to different banks.
  const bool writer_leads = vector_dim(from) || !vector_dim(to);
  const Layout& leader = writer_leads ? refined->first : refined->second;
  const Layout& follower = writer_leads ? refined->second : refined->first;
  Layout layout;
  std::vector<Factor>& offsets = layout[Axis::Offset];
  int bytes = shared_bytes_of(type.element);
  const auto add = [&](const Factor& digit) {
    if (std::ranges::count(offsets, digit) > 0) return;
    offsets.push_back(digit);
    bytes *= digit.size;
  };
  const DimId vector = vector_dim(normalise(leader));
  for (const Factor& digit : digits_of(leader, Axis::Register)) {
    const bool continues = digit.dim == vector && digit.stride * shared_bytes_of(type.element) == bytes;
    if (continues && digit.size == 2 && bytes < kVectorBytes) add(digit);
  }
  for (const Factor& digit : digits_of(leader, Axis::Lane)) {
    if (bytes < kBankRowBytes) add(digit);
  }
  std::ranges::for_each(digits_of(follower, Axis::Lane), add);
  for (const Axis axis : kAxes) std::ranges::for_each(digits_of(leader, axis), add);
  if (bytes >= 8 * kBankRowBytes) layout.swizzle_bytes = kBankRowBytes;
  return normalise(std::move(layout));
}

int tile_bytes(Element element, const Layout& layout) { return layout.size(Axis::Offset) * shared_bytes_of(element); }

int tile_bytes(const Value& tile) { return tile_bytes(tile.type.element, tile.layout); }

int slot_alignment(const Layout& layout) { return std::max(kBankRowBytes, 8 * layout.swizzle_bytes); }

int slot_bytes(Element element, const Layout& layout) {
  return static_cast<int>(
      round_up(int64_t{layout.size(Axis::Offset)} * shared_bytes_of(element), slot_alignment(layout)));
}

ValueId new_shared_tile(Builder& builder, Type type, const Layout& layout, std::string name) {
  Kernel& kernel = builder.kernel;
  const BufferId buffer = kernel.buffers.add(
      {.name = std::move(name), .bytes = slot_bytes(type.element, layout), .alignment = slot_alignment(layout)});
  const ValueId tile = builder.value(Opcode::Buffer, {}, type, {.buffer = buffer});
  kernel[tile].home = Home::Shared;
  kernel[tile].layout = layout;
  return tile;
}

ValueId store_shared(Builder& builder, ValueId value, const Layout& from, const Layout& shared) {
  const ValueId tile = new_shared_tile(builder, builder.kernel.type(value), shared, describe(builder.kernel, value));
  builder.add(Opcode::SharedStore, {value, tile}, {}, {.remote = !from.dims(Axis::Block).empty(), .layout = from});
  return tile;
}

ValueId in_registers(Kernel& kernel, ValueId value, const Layout& layout) {
  if (kernel.type(value).is_scalar()) return value;
  kernel[value].home = Home::Registers;
  kernel[value].layout = layout;
  Op& op = kernel[kernel[value].def];
  if (op.regions.empty() && !is_elementwise(op.code) && op.attributes.layout == Layout()) op.attributes.layout = layout;
  return value;
}

Layout within_piece(const Op& copy) {
  Layout lanes;
  lanes[Axis::Lane] = copy.attributes.layout[Axis::Lane];
  return complete(lanes, copy.attributes.transfer.box).value();
}

Layout pieces_of(const Op& copy) { return divide(copy.attributes.layout, within_piece(copy)).value(); }

BufferId buffer_of(const Kernel& kernel, ValueId tile) {
  const Op& op = kernel.def(tile);
  if (op.code == Opcode::Buffer) return op.attributes.buffer;
  if (op.attributes.channel) {
    return kernel.channels[op.attributes.channel].tiles[std::ranges::find(op.results, tile) - op.results.begin()];
  }
  for (const Carried& carried : carried_by(kernel, kernel[tile].def)) {
    if (carried.result == tile || std::ranges::count(carried.arguments, tile) > 0) {
      return buffer_of(kernel, value_of(kernel, carried.sources[0]));
    }
  }
  throw InternalError("a shared tile has no buffer");
}

ChannelId channel_of(const Kernel& kernel, BufferId buffer) {
  for (const ChannelId id : kernel.channels.ids()) {
    if (std::ranges::count(kernel.channels[id].tiles, buffer) > 0) return id;
  }
  return {};
}

}  // namespace tkw::analysis
