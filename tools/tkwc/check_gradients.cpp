// `tkwc check --grad`: the gradients on a device against those on the reference, and reverse against forward mode.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/module/error.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/execute.h"

namespace tkw::tool {
namespace {

/// One argument. A scalar's tangent is a scalar, and its gradient a tensor.
struct Value {
  Argument scalar;
  std::optional<HostTensor> tensor;
};

using Values = std::vector<Value>;

std::vector<double> numbers_of(const Value& value) {
  if (!value.tensor) return {to_real(std::get<Number>(value.scalar))};
  std::vector<double> numbers;
  for (Cursor at = value.tensor->cursor(); at; ++at) numbers.push_back(to_real(value.tensor->get(at)));
  return numbers;
}

/// A sum of products, and the size of its errors if each term has its own of a relative 1.
struct Pairing {
  double sum = 0;
  double squares = 0;

  void add(const Value& a, const Value& b) {
    const std::vector<double> left = numbers_of(a);
    const std::vector<double> right = numbers_of(b);
    for (size_t i = 0; i < left.size(); ++i) {
      sum += left[i] * right[i];
      squares += std::pow(left[i] * right[i], 2);
    }
  }
};

/// The length of the difference, over that of `expected`. It is NaN if either has one.
double relative_error(const Value& actual, const Value& expected) {
  const std::vector<double> found = numbers_of(actual);
  const std::vector<double> wanted = numbers_of(expected);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    error += std::pow(found[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

/// A few roundings of the type. Sums and functions set the floor.
double tolerance_of(Element element) {
  switch (element) {
    case Element::E4M3:
    case Element::E5M2: return 0.5;
    case Element::BF16: return 0x1p-5;
    case Element::F16:
    case Element::TF32: return 0x1p-8;
    default: return is_float(element) ? 1e-4 : 0;
  }
}

class GradientChecker {
 public:
  explicit GradientChecker(const Options& options) : options_(options) {
    const Workload workload = make_workload(signature_, options);
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      const Parameter& parameter = signature_.parameters[i];
      Value& value = given_.emplace_back(Value{workload.scalars[i]});
      if (parameter.is_tensor) value.tensor = workload.tensors.at(i);
      if (parameter.access == Access::Out) value.tensor->fill(int64_t{0});
      const std::optional<std::vector<std::string>>& wrt = options.gradient.wrt;
      const bool is_wrt =
          wrt ? std::ranges::count(*wrt, parameter.name) > 0
              : parameter.is_tensor && parameter.access != Access::Out && has_gradient(parameter.element);
      if (is_wrt) directions_[i] = drawn_like(i);
      if (parameter.access != Access::In && has_gradient(parameter.element)) incoming_[i] = drawn_like(i);
      tolerance_ = std::max(tolerance_, tolerance_of(parameter.element));
    }
    tolerance_ = options.tolerance.value_or(tolerance_);
  }

  void run() {
    const Values gradients = backward(device_);
    const Values expected = backward("ref");
    Pairing reverse;
    std::string report;
    bool agrees = true;
    for (size_t at = 0; const auto& [i, direction] : directions_) {
      const double error = relative_error(gradients[at], expected[at]);
      report += fmt::format("  the gradient of '{}' differs from ref's by {:.1e} of its length\n",
                            signature_.parameters[i].name, error);
      agrees = agrees && error <= tolerance_;
      reverse.add(gradients[at++], direction);
    }
    const Pairing forward = tangents();
    const double gap = reverse.sum == forward.sum
                           ? 0
                           : std::abs(reverse.sum - forward.sum) / std::sqrt(reverse.squares + forward.squares);
    report += fmt::format(
        "  along a random direction, reverse mode gives {:.6g} and forward mode {:.6g}: {:.1e} of their terms apart\n",
        reverse.sum, forward.sum, gap);
    const std::string title = fmt::format("the derivatives of {} on {}", signature_.name, device_);
    if (!std::isfinite(reverse.sum) && !std::isfinite(forward.sum))
      throw Error(fmt::format("{} are not finite, so they cannot be compared: give it suitable data with --in", title));
    if (!agrees || !(gap <= tolerance_))
      throw Error(fmt::format("{} disagree\n{}  the tolerance is {:.1e}", title, report, tolerance_));
    fmt::print("ok: {} agree to {:.1e}\n{}", title, tolerance_, report);
  }

 private:
  static Value zeros(const Parameter& parameter, std::span<const int64_t> shape) {
    Value value{.tensor = HostTensor(parameter, shape, {})};
    value.tensor->fill(int64_t{0});
    return value;
  }

  std::span<const int64_t> shape_of(int i) const {
    return given_[i].tensor ? given_[i].tensor->shape() : std::span<const int64_t>();
  }

  Value drawn_like(int i) {
    const Parameter& parameter = signature_.parameters[i];
    if (!parameter.is_tensor) return {random_.scalar(parameter.element)};
    Value value = zeros(parameter, shape_of(i));
    random_.fill_floats(*value.tensor, Draw::Normal);
    return value;
  }

  LoadedKernel load(const GradientSource& source, const std::string& suffix) const {
    Options options = options_;
    options.input = {
        .path = fmt::format("<derivative of {}>", source.name), .text = source.text, .kernel = source.name + suffix};
    return LoadedKernel(options);
  }

  /// Gives the arguments as they are afterwards.
  Values launch(const LoadedKernel& kernel, Values values, const std::string& device) const {
    Workload workload;
    for (int i = 0; i < std::ssize(values); ++i) {
      workload.scalars.push_back(values[i].scalar);
      if (values[i].tensor) workload.tensors.emplace(i, *values[i].tensor);
    }
    Execution execution = execute(kernel, workload, device, options_);
    for (auto& [i, tensor] : execution.result.tensors) values[i].tensor = std::move(tensor);
    return values;
  }

  /// By name, all that a backward may read of its forward.
  std::map<std::string, Value> forward(const std::string& device) const {
    const std::optional<LoadedKernel> saver =
        reversed_.saves ? std::optional(load(reversed_, "_forward")) : std::nullopt;
    const Signature& signature = saver ? saver->signature() : signature_;
    Values values = given_;
    std::vector<Argument> arguments(signature.parameters.size());
    for (size_t i = 0; i < given_.size(); ++i)
      arguments[i] = given_[i].tensor ? given_[i].tensor->view() : given_[i].scalar;
    const std::vector<std::optional<int64_t>> extents = infer_extents(signature, arguments);
    for (int i = static_cast<int>(given_.size()); i < std::ssize(arguments); ++i)
      values.push_back(zeros(signature.parameters[i], tkw::shape_of(signature, i, extents)));
    values = launch(saver ? *saver : subject_, std::move(values), device);
    std::map<std::string, Value> named;
    for (size_t i = 0; i < values.size(); ++i)
      named[signature.parameters[i].name] = signature.parameters[i].access == Access::InOut ? given_[i] : values[i];
    return named;
  }

  const Value& given_as(const std::string& name) const {
    return given_[std::ranges::find(signature_.parameters, name, &Parameter::name) - signature_.parameters.begin()];
  }

  Values backward(const std::string& device) const {
    const std::map<std::string, Value> known = forward(device);
    const std::vector<Parameter>& parameters = backward_.signature().parameters;
    Values values;
    while (values.size() + incoming_.size() + directions_.size() < parameters.size()) {
      const std::string& name = parameters[values.size()].name;
      values.push_back(known.contains(name) ? known.at(name) : given_as(name.substr(0, name.rfind("_before"))));
    }
    for (const auto& each : incoming_) values.push_back(each.second);
    for (const auto& each : directions_) {
      values.push_back(zeros(parameters[values.size()], shape_of(each.first)));
      values.back().tensor->fill(std::nan(""));
    }
    values = launch(backward_, std::move(values), device);
    return {values.end() - std::ssize(directions_), values.end()};
  }

  Pairing tangents() const {
    GradientOptions options = options_.gradient;
    options.is_forward_mode = true;
    Values values = given_;
    std::map<int, size_t> places;
    for (int i = 0; i < std::ssize(given_); ++i) {
      if (!directions_.contains(i) && !incoming_.contains(i)) continue;
      places[i] = values.size();
      values.push_back(directions_.contains(i) ? directions_.at(i) : zeros(signature_.parameters[i], shape_of(i)));
    }
    values = launch(load(gradient_source(options_.input, options), "_tangent"), std::move(values), device_);
    Pairing pairing;
    for (const auto& [i, gradient] : incoming_) pairing.add(gradient, values[places.at(i)]);
    return pairing;
  }

  const Options& options_;
  const GradientSource reversed_ = gradient_source(options_.input, options_.gradient);
  const LoadedKernel subject_{options_};
  const Signature& signature_ = subject_.signature();
  const LoadedKernel backward_ = load(reversed_, "_backward");
  const std::string device_ = choose_device(options_);
  RandomData random_{~options_.seed};
  Values given_;
  std::map<int, Value> directions_;  ///< A tangent for each parameter to differentiate by.
  std::map<int, Value> incoming_;    ///< A gradient for each tensor of floats that is written.
  double tolerance_ = 0;
};

}  // namespace

void check_gradients(const Options& options) { GradientChecker(options).run(); }

}  // namespace tkw::tool
