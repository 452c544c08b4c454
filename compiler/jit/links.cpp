#include "compiler/jit/links.h"

#include <algorithm>
#include <set>

#include "runtime/launch/overlap.h"
#include "runtime/program/plan.h"

namespace tkw {
namespace {

using DimPairs = std::vector<std::pair<DimId, DimId>>;

/// A tensor as one stage uses it.
struct Use {
  const Parameter& parameter;
  const TensorView& view;
  /// For each axis: the dimension of the grid, if every access keeps to its workgroup's own positions along it.
  std::vector<DimId> confined;
};

std::vector<Use> uses_of(const BoundKernel& stage) {
  const ir::Kernel& kernel = stage.kernel;
  std::map<ir::ParamId, std::vector<DimId>> accessed;
  ir::walk(kernel, kernel.body, [&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    if (!is_access(op.code)) return;
    std::vector<DimId> own;
    for (const ir::ValueId index : indices_of(op)) {
      const ir::Op& position = kernel.def(index);
      const DimId dim = position.code == ir::Opcode::Position ? position.attributes.dims[0] : DimId();
      own.push_back(dim && kernel[dim].split && !kernel[dim].split_into && !kernel[dim].ragged ? dim : DimId());
    }
    std::vector<DimId>& common = accessed.try_emplace(op.attributes.param, own).first->second;
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (common[axis] != own[axis]) common[axis] = {};
    }
  });
  std::vector<Use> uses;
  for (auto& [param, confined] : accessed) {
    const TensorView& view = stage.binding.tensor(param.index);
    // Positions in a subscript may stop short of the axis, or go past it.
    for (int axis = 0; axis < view.rank; ++axis) {
      if (confined[axis] && stage.binding.extents[confined[axis].index] != view.extents[axis]) confined[axis] = {};
    }
    uses.push_back({kernel[param], view, std::move(confined)});
  }
  return uses;
}

/// Whether no position of `a` along axis `i` shares memory with an earlier position of `b` along `j`. Their strides are
/// equal, so it is enough to look at the first of `b`.
bool stays_ahead(TensorView a, int i, TensorView b, int j) {
  a.address += a.strides[i] * storage_bytes(a.element);
  --a.extents[i];
  b.extents[j] = 1;
  return overlap(a, b) == Overlap::No;
}

/// The dimensions along which only equal positions of the two share memory.
DimPairs corresponding_dims(const Use& from, const Use& to) {
  const TensorView& a = from.view;
  const TensorView& b = to.view;
  DimPairs pairs;
  for (int i = 0; i < a.rank; ++i) {
    for (int j = 0; j < b.rank && from.confined[i] && a.extents[i] > 1; ++j) {
      const auto repeats = [&](const auto& pair) {
        return pair.first == from.confined[i] || pair.second == to.confined[j];
      };
      if (to.confined[j] && a.element == b.element && a.extents[i] == b.extents[j] && a.strides[i] == b.strides[j] &&
          std::ranges::none_of(pairs, repeats) && stays_ahead(a, i, b, j) && stays_ahead(b, j, a, i))
        pairs.emplace_back(from.confined[i], to.confined[j]);
    }
  }
  return pairs;
}

/// One entry for each way in which the later stage depends on the earlier. An empty one says all that the others do.
std::set<DimPairs> dependences(std::span<const Use> from, std::span<const Use> to) {
  std::set<DimPairs> found;
  for (const Use& a : from) {
    for (const Use& b : to) {
      if (program::conflicts(a.parameter, a.view, b.parameter, b.view)) found.insert(corresponding_dims(a, b));
    }
  }
  return found.contains({}) ? std::set<DimPairs>{DimPairs()} : found;
}

}  // namespace

std::vector<lower::Link> find_links(std::span<const BoundKernel> stages) {
  std::vector<std::vector<Use>> uses;
  std::vector<std::set<int>>
      ended;  // For each stage: those that have wholly ended before any of its workgroups starts.
  std::vector<lower::Link> links;
  for (int to = 0; to < std::ssize(stages); ++to) {
    uses.push_back(uses_of(stages[to]));
    ended.emplace_back();
    for (int from = to - 1; from >= 0; --from) {
      if (ended[to].contains(from)) continue;
      for (const DimPairs& dims : dependences(uses[from], uses[to])) {
        links.push_back({from, to, dims});
        ended[to].insert(ended[from].begin(), ended[from].end());
        if (dims.empty()) ended[to].insert(from);
      }
    }
  }
  return links;
}

}  // namespace tkw
