#include "compiler/analysis/tensor_memory.h"

#include "compiler/analysis/shared_tiles.h"
#include "compiler/support/arithmetic.h"

namespace tkw::analysis {

Value tensor_tile(const Kernel& kernel, const Op& product, Fragment which) {
  const Product& mapping = product.attributes.product;
  const Value& held = kernel[which == Fragment::A ? product.operands[0] : product.result()];
  const DimId along = which == Fragment::A ? mapping.k : mapping.n;
  Value tile{.type = held.type, .name = held.name, .home = Home::Tensor};
  std::vector<Factor>& offsets = tile.layout[Axis::Offset];
  offsets = {{along, kernel[along].padded, 1},
             {mapping.m, kernel[mapping.m].padded / mapping.shape.m, mapping.shape.m}};
  for (const DimId dim : held.type.dims - DimSet{along, mapping.m}) offsets.push_back({dim, kernel[dim].padded, 1});
  return tile;
}

Value tensor_scales(const Kernel& kernel, const Op& product, int side) {
  const Product& mapping = product.attributes.product;
  const Value& held = kernel[block_scales_of(product)[side]];
  const DimId own = side == 0 ? mapping.m : mapping.n;
  const DimId blocks = scale_dim(kernel, product);
  const auto words = static_cast<int>(ceil_div(kernel[mapping.k].padded, mapping.scale_block * kScalesInWord));
  Value tile{.type = held.type, .name = held.name, .home = Home::Tensor};
  tile.layout[Axis::Offset] = {
      {blocks, kScalesInWord, 1}, {own, kernel[own].padded / kLanes, kLanes}, {blocks, words, kScalesInWord}};
  return tile;
}

int columns_of(const Value& tile) { return tile_bytes(tile) / 4; }

}  // namespace tkw::analysis
