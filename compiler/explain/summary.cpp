#include "compiler/explain/summary.h"

#include <fmt/format.h>

#include "compiler/analysis/accesses.h"
#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

std::string threads_text(const Team& team) {
  const int threads = team.block_waves() * kLanes;
  if (team.producer_waves == 0) return fmt::format("{} threads, in {}", threads, count_of(team.block_waves(), "wave"));
  const std::string consumer_groups =
      team.consumer_groups > 1 ? count_of(team.consumer_groups, "consumer group") + " of " : "";
  return fmt::format("{} threads: {}{} to compute, and {} to load{}", threads, consumer_groups,
                     count_of(team.waves, "wave"), team.producer_waves,
                     team.has_issuer ? " and to issue products" : "");
}

std::string grid_text(const Kernel& kernel) {
  const Team& team = kernel.team;
  std::vector<std::string> parts = {team.persistent ? "persistent"
                                                    : count_of(team.blocks, "block") + " for each workgroup"};
  if (team.packed > 1) parts = {fmt::format("1 block for {} workgroups", team.packed)};
  if (team.clustered)
    parts.push_back(fmt::format("clusters of {} along {}", team.neighbours, kernel[team.clustered].name));
  if (team.paired) parts.emplace_back("two-block products");
  if (team.banded) parts.push_back(fmt::format("bands of {} tiles along {}", team.band, kernel[team.banded].name));
  for (const DimId dim : team.reversed) parts.push_back(kernel[dim].name + " reversed");
  return joined(parts);
}

std::string registers_text(const Team& team) {
  std::string text = fmt::format("at most {} a thread, of which tiles take {}", team.registers, team.tile_registers);
  return team.producer_registers > 0 ? text + fmt::format("; {} in the producer", team.producer_registers) : text;
}

}  // namespace

Section summary_of(const solve::Plan& plan, const Target& target) {
  const Team& team = plan.kernel.team;
  const int resident = plan.estimate.resident;
  Section section;
  const auto add = [&](std::string label, std::string value) {
    section.rows.push_back({.cells = {std::move(label), std::move(value)}});
  };
  add("block", threads_text(team));
  add("grid", grid_text(plan.kernel));
  add("shared memory", fmt::format("{} of {}", bytes_text(team.shared_bytes), bytes_text(target.shared_bytes)));
  if (team.tensor_columns > 0)
    add("tensor memory", fmt::format("{} of {} columns", team.tensor_columns, target.tensor_columns));
  add("registers", registers_text(team));
  add("occupancy", fmt::format("{} on each multiprocessor, so {}", count_of(resident, "block"),
                               count_of(int64_t{resident} * team.block_waves(), "wave")));
  return section;
}

std::string arguments_of(const solve::Plan& plan) {
  std::vector<std::string> strided;
  std::vector<std::string> misaligned;
  std::vector<std::string> parts;
  int tensors = 0;
  for (const ParamId id : plan.kernel.params.ids()) {
    const Parameter& tensor = plan.kernel[id];
    if (tensor.dims.empty()) continue;
    ++tensors;
    const TensorFacts& facts = plan.known.tensor(id);
    if (!facts.contiguous) strided.push_back(tensor.name);
    if (facts.contiguous && !analysis::is_vector_aligned(tensor, facts)) misaligned.push_back(tensor.name);
    if (facts.contiguous && *facts.contiguous + 1 != std::ssize(tensor.dims))
      parts.push_back(
          fmt::format("{} contiguous along {}", tensor.name, plan.kernel[DimId(tensor.dims[*facts.contiguous])].name));
  }
  if (std::ssize(strided) == tensors) return "any tensors";
  if (!strided.empty()) parts.push_back(joined(strided) + " strided");
  if (!misaligned.empty()) parts.push_back(joined(misaligned) + " misaligned");
  return parts.empty() ? "dense, aligned tensors" : joined(parts, "; ");
}

}  // namespace tkw::explain
