#include "compiler/jit/stagings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/cost/costs.h"
#include "compiler/jit/several_launches.h"
#include "compiler/jit/splits.h"
#include "runtime/program/views.h"

namespace tkw {
namespace {

/// The model is no surer than this.
constexpr double kMargin = 0.85;
/// A side of a product this short leaves its tile half empty.
constexpr int64_t kShortSide = 64;
/// A temp may take this much, or so many times what the tensors do.
constexpr double kModestBytes = 256 << 20;
constexpr double kMostGrowth = 4;

std::vector<Piece> bind_pieces(const Stages& stages, Binding both, program::Expansion& expansion) {
  if (const std::optional<derive::Staging::Runs>& runs = stages.staging.runs) {
    const int64_t length = both.evaluate_integer(runs->length);
    both.extents.insert(both.extents.end(), {both.extents[runs->dim.index] / length, length});
  }
  bind_temps(stages.staging.temps, both, expansion);
  std::vector<Piece> pieces;
  pieces.reserve(stages.kernels.size());
  for (size_t i = 0; i < stages.kernels.size(); ++i)
    pieces.push_back({stages.kernels[i], binding_of(stages.staging.kernels[i], both)});
  return pieces;
}

class Stager {
 public:
  Stager(Jit& jit, const Device& device, const Piece& whole) : jit_(jit), device_(device), whole_(whole) {
    // Whether staging pays depends on the batch.
    if (jit.compilation().staging() == false ||
        !analysis::invariant_dims(jit.compilation().kernel(whole.kernel)).empty())
      return;
    for (const Stages& stages : jit.stages_of(whole.kernel)) {
      if (is_possible(stages.staging)) possible_.push_back(&stages);
    }
  }

  /// Null for none.
  const Stages* best() {
    if (possible_.empty()) return nullptr;
    if (jit_.compilation().staging() == true) return possible_[0];
    const int64_t number = verdict().choice;
    return number < 0 ? nullptr : possible_.at(number);
  }

 private:
  bool is_possible(const derive::Staging& staging) const {
    const Binding& binding = whole_.binding;
    if (staging.runs) {
      const int64_t length = binding.evaluate_integer(staging.runs->length);
      if (length < 2 || binding.extents[staging.runs->dim.index] % length != 0) return false;
    }
    double given = 0;
    for (const Argument& argument : binding.arguments) {
      if (const auto* view = std::get_if<TensorView>(&argument))
        given += static_cast<double>(program::size_of(*view)) * storage_bytes(view->element);
    }
    const auto is_modest = [&](const Parameter& temp) {
      double bytes = storage_bytes(temp.element);
      for (const int dim : temp.dims) bytes *= static_cast<double>(binding.extents[dim]);
      return bytes <= std::max(kModestBytes, kMostGrowth * given);
    };
    const auto is_apart = [&](std::pair<int, int> pair) {
      return binding.tensor(pair.first).address != binding.tensor(pair.second).address;
    };
    return std::ranges::all_of(staging.temps, is_modest) && std::ranges::all_of(staging.apart, is_apart);
  }

  /// Its choice is a number among those possible, or -1 for none.
  Verdict verdict() {
    const Selection selection = jit_.select(whole_.kernel, device_, whole_.binding);
    if (possible_.empty() || jit_.find_tuned(*selection.variants, device_, whole_.binding)) return as_it_is();
    const cost::Shape shape = shape_of(device_, whole_.binding);
    std::string question =
        fmt::format("\nstaging for {} on {} among", fmt::join(shape.extents, " "), shape.multiprocessors);
    for (const Stages* stages : possible_) question += " " + jit_.compilation().kernel(stages->kernels[0]).name;
    return recall_verdict(*selection.variants, question + "\n", [&] { return search(selection, shape); });
  }

  Verdict as_it_is() const {
    return {.choice = -1, .seconds = seconds_of_split_steps(jit_, whole_.kernel, device_, whole_.binding)};
  }

  /// It tries only the first that may gain, or the stagings of stages would multiply.
  Verdict search(const Selection& selection, const cost::Shape& shape) const {
    const Verdict none = as_it_is();
    const auto first =
        std::ranges::find_if(possible_, [&](const Stages* each) { return may_gain(each->staging, selection, shape); });
    if (first == possible_.end() || none.seconds < kLeastSeconds) return none;
    try {
      program::Expansion scratch;
      Verdict tried{first - possible_.begin()};
      for (const Piece& piece : bind_pieces(**first, whole_.binding, scratch))
        tried.seconds += Stager(jit_, device_, piece).verdict().seconds;
      return tried.seconds < kMargin * none.seconds ? tried : none;
    } catch (const CompileError&) {
      return none;  // No plan of a stage fits.
    }
  }

  bool may_gain(const derive::Staging& staging, const Selection& selection, const cost::Shape& shape) const {
    using enum derive::Staging::Gain;
    if (staging.gain == MoreWorkgroups) {
      const double usual = costs_of(*find_target(selection.variants->options().target)).multiprocessors;
      return static_cast<double>(selection.variants->estimate(shape).workgroups) < usual;
    }
    const ir::Kernel& cut = selection.variants->kernel();
    for (const DimId dim : cut.dims.ids()) {
      if (is_whole(cut, dim)) continue;
      const int64_t tiles = selection.tiles_along(dim, whole_.binding);
      const bool is_short = tiles == 1 && cut[dim].split_by && whole_.binding.extents[dim.index] <= kShortSide;
      if (staging.gain == FewerRepeats ? staging.repeats.contains(dim) && tiles > 1 : is_short) return true;
    }
    return false;
  }

  Jit& jit_;
  const Device& device_;
  const Piece& whole_;
  std::vector<const Stages*> possible_;
};

}  // namespace

std::vector<Piece> staged(Jit& jit, const Device& device, const Piece& whole, program::Expansion& expansion) {
  const Stages* stages = Stager(jit, device, whole).best();
  return stages != nullptr ? bind_pieces(*stages, whole.binding, expansion) : std::vector<Piece>();
}

}  // namespace tkw
