#include "compiler/analysis/batch.h"

#include <algorithm>

#include "compiler/analysis/launch_facts.h"
#include "compiler/ir/formulas.h"
#include "compiler/ir/structure.h"
#include "compiler/ir/symbols.h"

namespace tkw::analysis {
namespace {

using ir::Opcode;

/// Enough to fill a GPU, so that large batches lose little.
constexpr int64_t kNominalExtent = 4096;

/// Follows positions along `batch` through the values, and adds the ragged dimensions and the axes that they reach.
DimSet reached_from(const ir::Kernel& kernel, DimSet batch, DimSet storage) {
  std::vector<bool> varies(kernel.values.size());
  const auto is_varying = [&](ir::ValueId value) -> bool { return varies[value.index]; };
  ir::walk(kernel, kernel.body, [&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    const bool is_leaf = op.code == Opcode::Position || op.code == Opcode::Group || op.code == Opcode::Extent;
    const bool may_vary = is_leaf ? batch.contains(op.attributes.dims[0])
                                  : !op.regions.empty() || std::ranges::any_of(op.operands, is_varying);
    if (!may_vary) return;
    for (const ir::ValueId result : op.results) varies[result.index] = true;
    for (const ir::BlockId region : op.regions) {
      for (const ir::ValueId argument : kernel[region].arguments) varies[argument.index] = true;
    }
    if (op.code == Opcode::Ragged) batch.insert(op.attributes.dims[0]);
    for (size_t axis = 0; ir::is_access(op.code) && axis < ir::indices_of(op).size(); ++axis) {
      if (is_varying(ir::indices_of(op)[axis]))
        batch |= storage & DimSet{DimId(kernel[op.attributes.param].dims[axis])};
    }
  });
  return batch;
}

}  // namespace

DimSet invariant_dims(const ir::Kernel& kernel) {
  DimSet dims;
  for (const DimId dim : kernel.dims.ids()) {
    if (kernel[dim].invariant) dims.insert(dim);
  }
  return dims;
}

DimSet batch_dims(const ir::Kernel& kernel) {
  DimSet batch = invariant_dims(kernel);
  if (batch.empty()) return batch;
  DimSet storage;
  for (const DimId dim : kernel.dims.ids()) {
    const bool is_static = kernel[dim].extent && kernel[dim].extent->as_integer();
    if (!is_static && ir::is_whole(kernel, dim)) storage.insert(dim);
  }
  storage = storage - ir::tile_dims(kernel);
  for (DimSet before; std::exchange(before, batch) != batch;) {
    batch = reached_from(kernel, batch, storage);
    for (const DimId dim : kernel.dims.ids()) {
      const DimSet sources = kernel[dim].extent ? ir::extents_in(*kernel[dim].extent) : DimSet{};
      if (!(sources & batch).empty() || batch.contains(kernel[dim].twin_of)) batch.insert(dim);
      if (batch.contains(dim)) batch |= sources & storage;
    }
  }
  return batch;
}

std::map<DimId, int64_t> nominal_extents(const ir::Kernel& kernel) {
  const DimSet batch = batch_dims(kernel);
  if (batch.empty()) return {};
  const LaunchFacts known(kernel, {}, ir::first_of_each(kernel));
  std::map<DimId, int64_t> extents;
  for (const DimId dim : batch) extents[dim] = std::clamp(kNominalExtent, known.extent(dim).min, known.extent(dim).max);
  return extents;
}

std::vector<int64_t> without_batch(const ir::Kernel& kernel, std::span<const int64_t> extents) {
  std::vector<int64_t> planned(extents.begin(), extents.end());
  for (const auto& [dim, extent] : nominal_extents(kernel)) planned[dim.index] = extent;
  return planned;
}

}  // namespace tkw::analysis
