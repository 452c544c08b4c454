// The solver and the cost model as a Python module, so that the fitter tries constants on the compiler's own code.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <sstream>

#include "compiler/cost/model.h"
#include "compiler/driver/settings.h"
#include "compiler/driver/symbols.h"
#include "compiler/jit/jit.h"
#include "runtime/sim/simulator.h"

namespace nb = nanobind;

namespace tkw {
namespace {

using Constants = std::map<std::string, double>;

/// The members of `Costs` that timings decide.
const std::map<std::string, double Costs::*>& fitted_members() {
  static const std::map<std::string, double Costs::*> kMembers = {
      {"requested_bytes", &Costs::requested_bytes},
      {"stored_bytes", &Costs::stored_bytes},
      {"cache_bytes_per_second", &Costs::cache_bytes_per_second},
      {"memory_bytes_per_second", &Costs::memory_bytes_per_second},
      {"piece_bytes", &Costs::piece_bytes},
      {"launch_seconds", &Costs::launch_seconds},
      {"split_byte", &Costs::split_byte},
      {"filled_byte", &Costs::filled_byte},
      {"multicast_byte", &Costs::multicast_byte},
      {"cluster_crowding", &Costs::cluster_crowding},
      {"special_cycles", &Costs::special_cycles},
      {"load_cycles", &Costs::load_cycles},
      {"ring_cycles", &Costs::ring_cycles},
      {"held_slot", &Costs::held_slot},
      {"slot_cycles", &Costs::slot_cycles},
      {"drain_cycles", &Costs::drain_cycles},
      {"block_cycles", &Costs::block_cycles},
      {"first_slot_cycles", &Costs::first_slot_cycles},
      {"cold_cycles", &Costs::cold_cycles},
      {"warmed_reach", &Costs::warmed_reach},
      {"late_warming", &Costs::late_warming},
      {"dispatch_cycles", &Costs::dispatch_cycles},
      {"end_cycles", &Costs::end_cycles},
      {"trail_cycles", &Costs::trail_cycles},
      {"exposed", &Costs::exposed},
      {"exposed_sync", &Costs::exposed_sync},
      {"exposed_copy_out", &Costs::exposed_copy_out},
      {"exposed_steps", &Costs::exposed_steps},
      {"tensor_power", &Costs::tensor_power},
      {"arithmetic_power", &Costs::arithmetic_power},
      {"sharpness", &Costs::sharpness},
  };
  return kMembers;
}

Constants constants_of(const Costs& costs) {
  Constants constants;
  for (const auto& [name, member] : fitted_members()) constants[name] = costs.*member;
  return constants;
}

/// The model's input for one launch and one choice.
struct Sample {
  cost::Tally tally;
  cost::Shape shape;
  const Target* target;
  /// What the solver multiplies the estimate by. It is infinite for a choice that only the tuner would try.
  double margin;
};

std::vector<double> estimate(const std::vector<const Sample*>& samples, const Constants& constants) {
  Costs costs = costs_of(*find_target("sm_90a"));
  for (const auto& [name, value] : constants) costs.*fitted_members().at(name) = value;
  std::vector<double> seconds;
  seconds.reserve(samples.size());
  for (const Sample* each : samples)
    seconds.push_back(cost::estimate(each->tally, each->shape, *each->target, costs).seconds);
  return seconds;
}

/// A launch on dense tensors, as the JIT meets it. A choice is spelled as in "BM=128 BN=64 cluster=1".
class Problem {
 public:
  Problem(Jit& jit, const std::map<std::string, int64_t>& sizes)
      : signature_(pinned_signature(jit.compilation().kernels().front())) {
    constexpr uint64_t kTensorSpacing = uint64_t{1} << 48;
    std::vector<std::optional<int64_t>> extents;
    for (const Dimension& dim : signature_.dims)
      extents.push_back(sizes.contains(dim.name) ? std::optional(sizes.at(dim.name)) : std::nullopt);
    binding_.arguments.resize(signature_.parameters.size());
    extents = infer_extents(signature_, binding_.arguments, extents);
    for (const std::optional<int64_t>& extent : extents) binding_.extents.push_back(extent.value_or(0));
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      const Parameter& parameter = signature_.parameters[i];
      if (!parameter.is_tensor) continue;
      TensorView view = TensorView::dense(i * kTensorSpacing, parameter.element, shape_of(signature_, i, extents));
      normalise_strides(view);
      binding_.arguments[i] = view;
      tensors.emplace_back(parameter.name, name_of(storage_of(parameter.element)), shape_of(signature_, i, extents));
    }
    const std::unique_ptr<Device> device = sim::make_device();
    shape_ = shape_of(*device, binding_);
    jit.variant_set(0, *device, binding_).with_solver([&](solve::Solver& solver, Diagnostics&) { solver_ = &solver; });
  }

  /// The choices that fit, the solver's pick first. It searches as it does for a launch, or over more `symbol_sets`.
  std::vector<std::string> ranked(std::optional<size_t> symbol_sets) {
    std::vector<std::string> choices;
    const solve::Effort effort = symbol_sets ? solve::Effort{.symbol_sets = *symbol_sets} : solver_->usual_effort();
    for (const solve::Candidate& candidate : solver_->rank(shape_, effort)) {
      if (candidate.fits()) choices.push_back(spell(candidate));
    }
    return choices;
  }

  /// Those that fit of `Solver::neighbours`.
  std::vector<std::string> neighbours(const std::string& choice, bool for_timing) {
    std::vector<std::string> choices;
    for (const solve::Choice& other : solver_->neighbours(parse(choice), for_timing)) {
      if (solver_->consider(other, shape_).fits()) choices.push_back(spell(other));
    }
    return choices;
  }

  /// The defines that leave the solver nothing but this choice.
  Settings pinned(const std::string& text) {
    solve::Choice choice = parse(text);
    for (const auto& decision : solver_->plan(choice, shape_).decisions) choice.pins[decision.key] = decision.taken;
    return settings_of(kernel(), choice);
  }

  /// None if the compiler no longer offers the choice.
  std::optional<Sample> sample(const std::string& text) {
    const solve::Choice choice = parse(text);
    if (!solver_->allows(choice)) return {};
    const solve::Candidate candidate = solver_->consider(choice, shape_);
    if (!candidate.fits() || spell(choice) != text) return {};
    const double margin = is_judged(choice) ? solver_->score(candidate) / candidate.estimate->seconds : HUGE_VAL;
    return Sample{solver_->tally_of(choice, shape_), shape_, &solver_->problem().target, margin};
  }

  /// The name, the stored type and the shape of each.
  std::vector<std::tuple<std::string, std::string, std::vector<int64_t>>> tensors;

 private:
  const ir::Kernel& kernel() const { return solver_->problem().kernel; }

  /// Whether each pin is one that the model judges, or one that the choice needs in order to fit.
  bool is_judged(const solve::Choice& choice) {
    return std::ranges::all_of(solver_->plan(choice, shape_).decisions, [&](const auto& decision) {
      solve::Choice without = choice;
      return without.pins.erase(decision.key) == 0 || std::ranges::count(decision.judged, decision.taken) > 0 ||
             !solver_->consider(without, shape_).fits();
    });
  }

  std::string spell(const solve::Choice& choice) {
    std::vector<std::string> words;
    for (const ir::SymbolId id : kernel().symbols.ids())
      words.push_back(fmt::format("{}={}", kernel().symbols[id].name, choice.symbols[id.index]));
    for (const auto& [key, option] : without_idle_pins(*solver_, choice).pins)
      words.push_back(fmt::format("{}={}", key, option));
    return fmt::to_string(fmt::join(words, " "));
  }

  solve::Choice parse(const std::string& text) const {
    solve::Choice choice;
    std::istringstream words(text);
    for (std::string key; std::getline(words >> std::ws, key, '=');) words >> choice.pins[key];
    for (const ir::Symbol& symbol : kernel().symbols) {
      choice.symbols.push_back(choice.pins[symbol.name]);
      choice.pins.erase(symbol.name);
    }
    return choice;
  }

  Signature signature_;
  Binding binding_;
  cost::Shape shape_;
  solve::Solver* solver_ = nullptr;  ///< The JIT's, which keeps its runs of inference for all shapes.
};

}  // namespace

NB_MODULE(tkw_cost_model, module) {
  nb::class_<Jit>(module, "Source")
      .def("__init__", [](Jit* self, const std::string& path, const std::optional<std::string>& kernel,
                          const std::map<std::string, std::string>& defines, const std::string& target) {
        new (self) Jit(Compilation({.path = path, .defines = defines, .kernel = kernel}), {.target = target});
      });
  nb::class_<Problem>(module, "Problem")
      .def(nb::init<Jit&, const std::map<std::string, int64_t>&>(), nb::keep_alive<1, 2>())
      .def_ro("tensors", &Problem::tensors)
      .def("ranked", &Problem::ranked, nb::arg("symbol_sets") = nb::none())
      .def("neighbours", &Problem::neighbours, nb::arg("choice"), nb::arg("for_timing"))
      .def("pinned", &Problem::pinned)
      .def("sample", &Problem::sample);
  nb::class_<Sample>(module, "Sample").def_ro("margin", &Sample::margin);
  module.def("estimate", &estimate);
  module.attr("PRIORS") = constants_of(Costs());
  module.attr("BUILT_IN") = constants_of(costs_of(*find_target("sm_90a")));
}

}  // namespace tkw
