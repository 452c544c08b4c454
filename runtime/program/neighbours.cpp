#include "runtime/program/neighbours.h"

#include <algorithm>
#include <cstdlib>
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
constexpr int kMostStepsAhead = 4;

bool overlaps_launches(const Step& step) { return choose_variant(*step.code.kernel, step.binding).overlaps; }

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

/// Fills `ranges` so that up to `budget` bytes of the inputs `ahead` have been asked for.
void fetch(std::span<Inputs> ahead, double budget, std::span<Range> ranges) {
  for (const Inputs& inputs : ahead) budget -= inputs.fetched * static_cast<double>(inputs.bytes);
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

double knob(const char* name, double fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atof(text) : fallback;
}

}  // namespace

void find_independent_steps(Plan& plan) {
  for (size_t first = 0, next = 1; next < plan.steps.size(); ++next) {
    Step& step = plan.steps[next];
    const std::span running = std::span(plan.steps).subspan(first, next - first);
    const auto allows = [&](const Step& other) { return overlaps_launches(other) && are_independent(other, step); };
    step.neighbourhood.is_beside =
        running.size() < kMostSideBySide && overlaps_launches(step) && std::ranges::all_of(running, allows);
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
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    Neighbourhood& neighbourhood = plan.steps[i].neighbourhood;
    const auto from = [&](size_t first) {
      return std::span(inputs).subspan(first, std::min<size_t>(kMostStepsAhead, inputs.size() - first));
    };
    if (i > 0) fetch(from(i), knob("TKW_HEAD", 0) * 1e6, neighbourhood.first);
    fetch(from(i + 1), knob("TKW_TAIL", 8) * 1e6, neighbourhood.last);
  }
}

}  // namespace tkw::program
