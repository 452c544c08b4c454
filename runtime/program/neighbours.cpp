#include "runtime/program/neighbours.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/launch/overlap.h"
#include "runtime/program/views.h"

namespace tkw::program {
namespace {

using Range = Neighbourhood::Range;

/// Each step of such a group is compared with all the others.
constexpr int kMostSideBySide = 32;
constexpr uint64_t kLine = 128;
/// A smaller input is not worth one of the few ranges.
constexpr uint64_t kLeastBytes = 32 << 10;
constexpr int kMostStepsAhead = 8;
/// What global memory delivers in the gap between two launches. A kernel does not end until its prefetches have.
constexpr double kBytesInGap = 4.5e6;
/// Half of Hopper's L2 cache, whose two partitions may each keep a copy of a line.
constexpr double kMostBytesAhead = 24e6;
/// Fewer would take longer than the gap to ask for that much.
constexpr int64_t kLeastFetchingBlocks = 16;
constexpr int64_t kLeastStreamedBytes = 1 << 20;
constexpr int64_t kStreamedOverWritten = 4;

const Variant& variant_of(const Step& step) { return choose_variant(*step.code.kernel, step.binding); }
bool overlaps_launches(const Step& step) { return variant_of(step).overlaps; }

bool are_independent(const Step& a, const Step& b) {
  const std::vector<Parameter>& first = a.signature().parameters;
  const std::vector<Parameter>& second = b.signature().parameters;
  for (int i = 0; i < std::ssize(first); ++i) {
    for (int j = 0; j < std::ssize(second) && first[i].is_tensor; ++j) {
      if (second[j].is_tensor && conflicts(first[i], a.binding.tensor(i), second[j], b.binding.tensor(j))) return false;
    }
  }
  return true;
}

/// What a step reads in full and no step writes. The same share of each range is fetched, from its start.
struct Inputs {
  std::vector<Range> ranges;
  uint64_t bytes = 0;
  double fetched = 0;  ///< That share.
};

Inputs inputs_of(const Step& step, const Expansion& expansion, const std::vector<TensorView>& written) {
  Inputs inputs;
  for (int i = 0; i < std::ssize(step.binding.arguments); ++i) {
    const Parameter& parameter = step.signature().parameters[i];
    if (!parameter.is_tensor || parameter.subscripted) continue;
    const TensorView& view = step.binding.tensor(i);
    const auto meets = [&](const TensorView& other) { return overlap(view, other) != Overlap::No; };
    if (view.empty() || expansion.temp_of(view) || !is_gapless(view) || std::ranges::any_of(written, meets)) continue;
    const ByteRange range = byte_range(view).value();
    const uint64_t begin = (view.address + range.begin + kLine - 1) / kLine * kLine;
    const uint64_t end = (view.address + range.end) / kLine * kLine;
    if (end < begin + kLeastBytes) continue;
    inputs.ranges.push_back({begin, end - begin});
    inputs.bytes += end - begin;
  }
  return inputs;
}

/// Fills `ranges` with the next of the inputs `ahead` that nothing has asked for.
void fetch(std::span<Inputs> ahead, std::span<Range> ranges) {
  double room = kMostBytesAhead;
  for (const Inputs& inputs : ahead) room -= inputs.fetched * static_cast<double>(inputs.bytes);
  double budget = std::min(room, kBytesInGap);
  for (Inputs& inputs : ahead) {
    if (inputs.fetched >= 1 || inputs.bytes == 0) continue;
    if (budget < kLeastBytes || inputs.ranges.size() > ranges.size()) return;
    const double share = std::min(1.0, inputs.fetched + (budget / static_cast<double>(inputs.bytes)));
    for (const Range& whole : inputs.ranges) {
      const auto part = [&](double of) {
        return static_cast<uint64_t>(of * static_cast<double>(whole.bytes)) / kLine * kLine;
      };
      ranges.front() = {whole.address + part(inputs.fetched), part(share) - part(inputs.fetched)};
      ranges = ranges.subspan(1);
    }
    budget -= (share - std::exchange(inputs.fetched, share)) * static_cast<double>(inputs.bytes);
  }
}

}  // namespace

void find_independent_steps(Plan& plan) {
  for (size_t first = 0, next = 1; next < plan.steps.size(); ++next) {
    Step& step = plan.steps[next];
    const std::span running = std::span(plan.steps).subspan(first, next - first);
    const auto allows = [&](const Step& other) { return overlaps_launches(other) && are_independent(other, step); };
    step.neighbourhood.is_beside =
        running.size() < kMostSideBySide && overlaps_launches(step) && std::ranges::all_of(running, allows);
    plan.steps[next - 1].neighbourhood.is_awaited = step.neighbourhood.is_beside == 0;
    if (step.neighbourhood.is_beside == 0) first = next;
  }
}

void choose_prefetches(Plan& plan, const Signature& program, const Binding& binding) {
  std::vector<TensorView> written;
  for (int i = 0; i < std::ssize(program.parameters); ++i) {
    if (program.parameters[i].access != Access::In) written.push_back(binding.tensor(i));
  }
  std::vector<Inputs> inputs;
  for (const Step& step : plan.steps) inputs.push_back(inputs_of(step, plan.expansion, written));
  for (size_t i = 1; i < plan.steps.size(); ++i) {
    Step& step = plan.steps[i];
    if (step.binding.evaluate_integer(variant_of(step).clusters) >= kLeastFetchingBlocks)
      fetch(std::span(inputs).subspan(i, std::min<size_t>(kMostStepsAhead, inputs.size() - i)),
            step.neighbourhood.prefetches);
  }
}

void mark_streamed_inputs(Plan& plan) {
  for (Step& step : plan.steps) {
    const std::vector<Parameter>& parameters = step.signature().parameters;
    const auto bytes_of = [&](int i) {
      return parameters[i].is_tensor
                 ? static_cast<double>(size_of(step.binding.tensor(i))) * storage_bytes(parameters[i].element)
                 : 0;
    };
    double written = 0;
    for (int i = 0; i < std::ssize(parameters); ++i) written += parameters[i].access != Access::In ? bytes_of(i) : 0;
    for (int i = 0; i < std::min<int>(std::ssize(parameters), std::numeric_limits<uint64_t>::digits); ++i) {
      if (bytes_of(i) >= std::max<double>(kLeastStreamedBytes, kStreamedOverWritten * written))
        step.neighbourhood.streamed |= uint64_t{1} << i;
    }
  }
}

}  // namespace tkw::program
