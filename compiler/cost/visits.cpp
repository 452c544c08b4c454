#include "compiler/cost/visits.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/analysis/tiles.h"
#include "compiler/ir/fold.h"
#include "compiler/ir/structure.h"

namespace tkw::cost {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr double kUnknownSteps = 16;
constexpr int kUnevenSamples = 5;
constexpr double kMostClusters = 1U << 31;

/// One workgroup's way through the body.
class Walker {
 public:
  Walker(const Kernel& kernel, const analysis::LaunchFacts& known, const Shape& shape, Visits& visits)
      : kernel_(kernel), known_(known), shape_(shape), visits_(visits), values_(kernel.values.size()) {}

  /// Adds its visits, and gives the steps of its loops.
  double run(int64_t cluster, int64_t clusters, int rank) {
    cluster_ = cluster;
    clusters_ = clusters;
    rank_ = rank;
    steps_ = 0;
    visit(kernel_.body, 1, 0);
    return steps_;
  }

 private:
  using Known = std::optional<int64_t>;

  Known& value(ValueId id) { return values_[id.index]; }

  void visit(BlockId block, double times, int depth) {
    visits_.counts[block.index] += times;
    for (const OpId id : kernel_[block].ops) {
      const Op& op = kernel_[id];
      if (op.code == Opcode::Loop) {
        visit_loop(op, times, depth);
      } else if (op.code == Opcode::If) {
        const Known condition = value(op.operands[0]);
        const double taken = condition ? static_cast<double>(*condition != 0) : 0.5;
        if (taken > 0) visit(op.regions[0], times * taken, depth);
        if (taken < 1) visit(op.regions[1], times * (1 - taken), depth);
      } else if (!op.regions.empty()) {
        const double steps = op.code == Opcode::For ? steps_of_for(op) : op.code == Opcode::While ? kUnknownSteps : 1;
        for (const BlockId region : op.regions) visit(region, times * steps, depth);
      } else if (op.results.size() == 1 && kernel_.type(op.result()).is_scalar()) {
        value(op.result()) = is_float(kernel_.type(op.result()).element) ? std::nullopt : compute(op);
      }
    }
  }

  /// Outer loops are sampled at two steps, since what they hold may depend on the step.
  void visit_loop(const Op& loop, double times, int depth) {
    const auto real = [&](int operand, double otherwise) {
      const Known known = value(loop.operands[operand]);
      return known ? static_cast<double>(*known) : otherwise;
    };
    if (!is_source_loop(kernel_, loop)) {
      value(counter_of(kernel_, loop)) = value(loop.operands[0]).value_or(cluster_);
      // The workgroup stands for its block's first and last.
      const std::vector<Carried> carried = carried_by(kernel_, kernel_[counter_of(kernel_, loop)].def);
      for (const Carried& each : carried) value(each.arguments[0]) = value(value_of(kernel_, each.sources[0]));
      visit(loop.regions[0], times, depth);
      for (const Carried& each : carried) value(each.result) = value(value_of(kernel_, each.sources[1]));
      return;
    }
    const double begin = real(0, 0);
    const double step = std::max(real(2, 1), 1.0);
    const double steps = std::ceil((real(1, begin + (kUnknownSteps * step)) - begin) / step);
    if (steps <= 0) return;
    if (is_step_loop(loop)) steps_ += times * steps;
    const auto nests = [&](OpId id) { return kernel_[id].code == Opcode::Loop; };
    const int samples = steps > 1 && depth < 2 && std::ranges::any_of(kernel_[loop.regions[0]].ops, nests) ? 2 : 1;
    for (int i = 0; i < samples; ++i) {
      const double counter = begin + (std::floor(steps * (i + 0.5) / samples) * step);
      value(counter_of(kernel_, loop)) = static_cast<int64_t>(std::clamp(counter, -0x1p62, 0x1p62));
      visit(loop.regions[0], times * steps / samples, depth + samples - 1);
    }
  }

  double steps_of_for(const Op& loop) const {
    double steps = 1;
    for (const DimId each : loop.attributes.dims) {
      const DimId id = kernel_.original(each);
      const Dim& dim = kernel_[id];
      const auto size = [&](const std::optional<Formula>& formula) {
        return formula ? static_cast<double>(std::max<int64_t>(evaluate(kernel_, *formula, shape_), 1)) : 1;
      };
      auto length = static_cast<double>(shape_.extents[id.index]);
      if (dim.split && !dim.split_into) length = std::min(length, size(dim.split_by));
      steps *= std::ceil(std::ceil(length / size(dim.step_by)) / size(dim.split_into));
    }
    return steps;
  }

  Known compute(const Op& op) {
    switch (op.code) {
      case Opcode::Constant: return op.attributes.integer();
      case Opcode::Extent: return shape_.extents[kernel_.original(op.attributes.dims[0]).index];
      case Opcode::Argument: return evaluate(kernel_, known_.fold(kernel_.arguments[op.attributes.argument]), shape_);
      case Opcode::Special: return special(op.attributes.special);
      default: return is_elementwise(op.code) && op.code != Opcode::Ptx ? fold_known(op) : std::nullopt;
    }
  }

  int64_t special(Special which) const {
    switch (which) {
      case Special::Cluster: return cluster_;
      case Special::ClusterCount: return clusters_;
      case Special::Rank: return rank_;
      case Special::ClusterSize: return visits_.cluster_size;
      default: return 0;
    }
  }

  Known fold_known(const Op& op) {
    operands_.clear();
    for (const ValueId operand : op.operands) {
      if (const Known known = value(operand)) operands_.emplace_back(*known);
    }
    if (operands_.size() == op.operands.size()) {
      const Element last = kernel_.type(op.operands.back()).element;
      const std::optional<Number> result = fold(op.code, kernel_.type(op.result()).element, last, operands_);
      return result ? Known(std::get<int64_t>(*result)) : std::nullopt;
    }
    // What is unknown is clamped to a known bound. A floor of 0 says nothing of its size.
    if (operands_.empty() || (op.code != Opcode::Min && op.code != Opcode::Max)) return std::nullopt;
    const int64_t bound = std::get<int64_t>(operands_[0]);
    return op.code == Opcode::Max && bound == 0 ? std::nullopt : Known(bound);
  }

  const Kernel& kernel_;
  const analysis::LaunchFacts& known_;
  const Shape& shape_;
  Visits& visits_;
  std::vector<Known> values_;  ///< Of the integers and booleans that are scalars.
  std::vector<Number> operands_;
  int64_t cluster_ = 0;
  int64_t clusters_ = 0;
  int rank_ = 0;
  double steps_ = 0;
};

double count_clusters(const Kernel& kernel, const Shape& shape) {
  if (kernel.team.clusters) return static_cast<double>(evaluate(kernel, *kernel.team.clusters, shape));
  double count = 1;
  for (const DimId dim : kernel.grid) {
    count *= static_cast<double>(evaluate(kernel, analysis::group_count(kernel, dim), shape));
  }
  return count;
}

}  // namespace

Visits count_visits(const Kernel& kernel, const analysis::LaunchFacts& known, const Shape& shape) {
  Visits visits{.counts = std::vector<double>(kernel.blocks.size())};
  const double clusters = std::clamp(count_clusters(kernel, shape), 0.0, kMostClusters);
  if (kernel.team.cluster_size)
    visits.cluster_size = static_cast<int>(evaluate(kernel, *kernel.team.cluster_size, shape));
  visits.workgroup_blocks = clusters * visits.cluster_size * kernel.team.packed;
  if (clusters == 0) return visits;

  // Workgroups are sampled in mirrored pairs, which gives the exact mean of work that grows linearly along the grid.
  // Each comes with its neighbour, since a persistent grid may give one block a long and a short one in turn.
  Walker walker(kernel, known, shape, visits);
  const auto count = static_cast<int64_t>(clusters);
  std::vector<double> steps;
  for (int i = 0; i < kUnevenSamples; ++i) {
    const auto cluster = static_cast<int64_t>(std::fmod(i * std::numbers::phi, 1) * clusters / 2) * 2;
    for (const int64_t each : {cluster, std::min(cluster + 1, count - 1)}) steps.push_back(walker.run(each, count, 0));
    for (const int64_t each : {cluster, std::min(cluster + 1, count - 1)})
      steps.push_back(walker.run(count - 1 - each, count, visits.cluster_size - 1));
    if (std::ranges::count(steps, steps[0]) == std::ssize(steps)) break;
  }
  const auto samples = static_cast<double>(steps.size());
  for (double& each : visits.counts) each /= samples;
  double mean = 0;
  for (const double each : steps) mean += each / samples;
  if (std::ranges::max(steps) <= mean) return visits;

  // After an odd number of tiles, the middling last one is paired with the long first one of the next row.
  const std::vector<double> counts = visits.counts;
  for (const DimId dim : kernel.grid) {
    const int64_t tiles = evaluate(kernel, analysis::group_count(kernel, dim), shape);
    if (tiles % 2 == 0 || tiles >= count) continue;
    for (const int64_t each : {tiles - 1, tiles}) steps.push_back(walker.run(each, count, 0));
  }
  visits.counts = counts;
  visits.longest = std::ranges::max(steps) / mean;
  for (size_t i = 0; i < steps.size(); i += 2)
    visits.longest_pair = std::max(visits.longest_pair, (steps[i] + steps[i + 1]) / mean);
  return visits;
}

bool is_source_loop(const Kernel& kernel, const Op& op) {
  if (op.code != Opcode::Loop || !kernel.team.persistent || is_step_loop(op)) return is_loop(op.code);
  // The loops of a grid step by the number of its clusters, or hold one that does.
  const auto strides = [&](const Op& each) {
    return each.code == Opcode::Loop && !constant_of(kernel, each.operands[2]);
  };
  const auto holds_one = [&](OpId id) { return holds_any(kernel, id, strides); };
  return !strides(op) && std::ranges::none_of(kernel[op.regions[0]].ops, holds_one);
}

}  // namespace tkw::cost
