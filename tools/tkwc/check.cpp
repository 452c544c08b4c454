// `tkwc check`: a device against the reference interpreter, on several kinds of data.

#include <fmt/format.h>

#include <algorithm>

#include "runtime/program/items.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/data/compare.h"
#include "tools/tkwc/execute.h"
#include "tools/tkwc/expectations.h"
#include "tools/tkwc/items.h"

namespace tkw::tool {
namespace {

/// How often the reference may run on nudged inputs, to find out whether a difference is only ill-conditioning.
constexpr int kMostNudges = 8;
/// The same, with sums and the weights of a softmax rounded otherwise.
constexpr int kMostDithers = 8;
/// If a result overflows for inputs this much larger, a partial sum in another order may overflow already.
constexpr double kEnlargement = 4;

using Sensitivities = std::map<int, Sensitivity>;  ///< By parameter.

/// The comparisons of all written tensors, for one kind of data.
struct Verdict {
  Comparison total;
  std::string faults;
  std::string gaps;  ///< The elements that prove nothing, as in "; 5 of 'y' are NaN on both".

  std::string describe() const {
    const std::string part = total.compared() < total.elements ? fmt::format("{} of ", total.compared()) : "";
    return fmt::format("{}{} elements{}; the largest error is {:.2f} of that allowed", part, total.elements, gaps,
                       total.worst);
  }
};

class Checker {
 public:
  explicit Checker(const Options& options) : options_(options) {
    for (const auto& [index, tensor] : normal_.tensors) {
      const Parameter parameter = parameter_at(subject_.signature(), index);
      if (parameter.access != Access::In) written_.push_back(index);
      if (parameter.access != Access::Out && is_float(tensor.element()) && !is_named(options.inputs, parameter))
        drawn_.push_back(index);
    }
  }

  void run() {
    const char* reason = options_.draws.empty() && !drawn_.empty() ? expectations_.reason_to_draw_once : nullptr;
    std::vector<Draw> draws = options_.draws;
    if (draws.empty() && reason == nullptr) draws = {Draw::Normal, Draw::Positive, Draw::Tiny, Draw::Huge};
    if (draws.empty() || drawn_.empty()) draws = {Draw::Normal};
    may_alter_ = reason == nullptr && !drawn_.empty();

    const Workload first = workload_of(draws.front());
    const Execution actual = execute(subject_, first, device_, options_);
    symbols_ = actual.symbols;
    const Verdict verdict = judge(draws.front(), first, actual.result, interpret(subject_, first, symbols_).result);
    std::string others;
    for (const Draw draw : std::span(draws).subspan(1))
      others += fmt::format("  on {} data: {}\n", name_of(draw), try_also(draw));
    if (reason != nullptr) others = fmt::format("  on other data: not run unless --data asks, since {}\n", reason);

    const std::string name = fmt::format("{} on {}", title(subject_, symbols_), device_);
    if (verdict.total.elements > 0 && compared_ == 0)
      throw Error(fmt::format("nothing of {} could be compared with ref{}: give it suitable data with --in", name,
                              verdict.gaps));
    save_outputs(subject_.signature(), actual.result, options_);
    fmt::print("{}: {} matches ref in {}\n{}", verdict.gaps.empty() ? "ok" : "partly checked", name, verdict.describe(),
               others);
  }

 private:
  static std::string_view name_of(Draw draw) { return kDrawNames[static_cast<size_t>(draw)]; }

  /// Only the floats that were drawn differ between the kinds of data.
  Workload workload_of(Draw draw) const {
    Workload workload = normal_;
    if (draw == Draw::Normal) return workload;
    RandomData random(options_.seed);
    for (const int index : drawn_) random.fill_floats(workload.tensors.at(index), draw);
    return workload;
  }

  Workload enlarged(const Workload& given) const {
    Workload workload = given;
    for (const int index : drawn_) {
      const HostTensor& original = given.tensors.at(index);
      for (Cursor at = original.cursor(); at; ++at)
        workload.tensors.at(index).set(at, kEnlargement * to_real(original.get(at)));
    }
    return workload;
  }

  Workload nudged(const Workload& given, RandomData& random) const {
    Workload workload = given;
    for (const int index : drawn_) random.nudge(given.tensors.at(index), workload.tensors.at(index));
    return workload;
  }

  /// The reference's result, or nothing if the kernel refuses this data with an `assert`.
  std::optional<Workload> interpret_if_accepted(const Workload& workload, std::optional<int64_t> dither = {}) const
      try {
    return interpret(subject_, workload, symbols_, dither).result;
  } catch (const Error&) {
    return std::nullopt;
  }

  std::string try_also(Draw draw) {
    const Workload workload = workload_of(draw);
    const std::optional<Workload> expected = interpret_if_accepted(workload);
    if (!expected) return "not run, since it fails an `assert`";
    Options quiet = options_;
    quiet.statistics = false;
    return judge(draw, workload, execute(subject_, workload, device_, quiet).result, *expected).describe();
  }

  /// Throws an `Error` that shows the wrong elements, if there are any.
  Verdict judge(Draw draw, const Workload& given, const Workload& actual, const Workload& expected) {
    Sensitivities sensitivities;
    for (const int index : written_) sensitivities.try_emplace(index, expected.tensors.at(index));
    Verdict verdict = compare_all(draw, actual, expected, sensitivities);
    const auto reconsider = [&](const Workload& altered, void (Sensitivity::*add)(const HostTensor&)) {
      const std::optional<Workload> result = interpret_if_accepted(altered);
      if (!result) return;
      for (auto& [index, sensitivity] : sensitivities) (sensitivity.*add)(result->tensors.at(index));
      verdict = compare_all(draw, actual, expected, sensitivities);
    };
    const auto reround = [&] {
      // A tolerance that the user gives is the whole allowance.
      for (int seed = 0; seed < kMostDithers && !options_.tolerance && !verdict.faults.empty(); ++seed) {
        const std::optional<Workload> result = interpret_if_accepted(given, seed);
        if (!result) continue;
        for (auto& [index, sensitivity] : sensitivities) sensitivity.add_rerounded(result->tensors.at(index));
        verdict = compare_all(draw, actual, expected, sensitivities);
      }
    };
    if (expectations_.has_rounded_weights) reround();
    const auto is_in_doubt = [&] { return !verdict.faults.empty() && may_alter_ && options_.tolerance != 0.0; };
    if (is_in_doubt()) reconsider(enlarged(given), &Sensitivity::add_enlarged);
    // The tolerances are made for normal data, so there only other roundings excuse a finite difference.
    RandomData random(~options_.seed);
    for (int i = 0; i < kMostNudges && draw != Draw::Normal && is_in_doubt(); ++i)
      reconsider(nudged(given, random), &Sensitivity::add_nudged);
    if (!expectations_.has_rounded_weights) reround();
    if (!verdict.faults.empty()) {
      const std::string data = draw == Draw::Normal ? "" : fmt::format(" on {} data", name_of(draw));
      throw Error(
          fmt::format("{} on {} differs from ref{}{}", title(subject_, symbols_), device_, data, verdict.faults));
    }
    compared_ += verdict.total.compared();
    return verdict;
  }

  Verdict compare_all(Draw draw, const Workload& actual, const Workload& expected,
                      const Sensitivities& sensitivities) const {
    const bool finite_only = draw != Draw::Normal;
    Verdict verdict;
    for (const int index : written_) {
      const Expectation& expectation =
          expectations_.tensors.at(index % static_cast<int>(subject_.signature().parameters.size()));
      const std::string name = parameter_at(subject_.signature(), index).name;
      const HostTensor& wanted = expected.tensors.at(index);
      const double tolerance = options_.tolerance.value_or(expectation.tolerance);
      const Comparison found =
          compare(actual.tensors.at(index), wanted, expectation.allowance(tolerance, typical_magnitude(wanted)),
                  sensitivities.at(index), finite_only);
      verdict.total.elements += found.elements;
      verdict.total.undefined += found.undefined;
      verdict.total.unsteady += found.unsteady;
      verdict.total.worst = std::max(verdict.total.worst, found.worst);
      if (found.undefined > 0)
        verdict.gaps += fmt::format("; {} of '{}' are {}", found.undefined, name,
                                    finite_only ? "not finite on ref" : "NaN on both");
      if (found.unsteady > 0) verdict.gaps += fmt::format("; {} of '{}' are ill-conditioned", found.unsteady, name);
      if (found.wrong == 0) continue;
      if (expectation.depends_on_atomic_order) {
        verdict.total.unsteady += found.wrong;
        verdict.gaps += fmt::format("; {} of '{}' depend on the order of atomics", found.wrong, name);
        continue;
      }
      verdict.faults += fmt::format("\n'{}' is wrong in {} of {} elements:{}\n  its tolerance is {:.1e}", name,
                                    found.wrong, found.elements, found.examples, tolerance);
    }
    return verdict;
  }

  const Options& options_;
  const LoadedKernel subject_{options_};
  const Workload normal_ = make_workload(subject_.signature(), options_);
  const Expectations expectations_ = expectations_of(
      subject_, program::largest_item(subject_.signature(), bind_numbered(subject_.signature(), normal_.arguments())));
  const std::string device_ = choose_device(options_);
  std::vector<int> written_;  ///< The indices of parameters,
  std::vector<int> drawn_;    ///< and of the float tensors whose values are random.
  bool may_alter_ = false;    ///< Whether the reference may run on other values of those.
  Symbols symbols_;
  int64_t compared_ = 0;  ///< Over all kinds of data so far.
};

}  // namespace

void check(const Options& options) { Checker(options).run(); }

}  // namespace tkw::tool
