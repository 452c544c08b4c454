#include "runtime/launch/describe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/module/error.h"

namespace tkw {
namespace {

std::string name_of_leaf(const Signature& signature, const Formula& leaf) {
  if (leaf.kind == Formula::Kind::Extent) return signature.dims[leaf.index].name;
  const std::string& name = signature.parameters[leaf.index].name;
  if (leaf.kind == Formula::Kind::Stride) return fmt::format("stride({}, {})", name, leaf.axis);
  return leaf.kind == Formula::Kind::Address ? fmt::format("address({})", name) : name;
}

/// As in " (from 'a')", for an extent that a tensor has.
std::string origin_of_leaf(const Signature& signature, const Formula& leaf) {
  if (leaf.kind != Formula::Kind::Extent) return "";
  for (const Parameter& parameter : signature.parameters) {
    if (std::ranges::count(parameter.dims, leaf.index) > 0) return fmt::format(" (from '{}')", parameter.name);
  }
  return "";
}

}  // namespace

std::string describe(const Signature& signature, const Parameter& parameter) {
  if (!parameter.is_tensor) return fmt::format("{}: {}", parameter.name, name_of(parameter.element));
  std::vector<std::string_view> dims;
  dims.reserve(parameter.dims.size());
  for (const int dim : parameter.dims) dims.push_back(signature.dims[dim].name);
  constexpr std::array kPrefixes = {"", "out ", "inout "};
  const std::string name = parameter.name.substr(0, parameter.name.find('['));  // It may be an item's.
  return fmt::format("{}{}: {}{}[{}]{}", kPrefixes[static_cast<size_t>(parameter.access)], name,
                     parameter.is_list ? "list " : "", name_of(parameter.element), fmt::join(dims, ", "),
                     parameter.optional ? " = none" : "");
}

std::string describe(const Signature& signature, const Formula& formula) {
  return to_string(formula, [&](const Formula& leaf) { return name_of_leaf(signature, leaf); });
}

std::string describe(const Signature& signature, const Formula& formula, const Binding& binding) {
  std::vector<std::string> values;
  evaluate(formula, [&](const Formula& leaf) {
    const Number value = binding.evaluate(leaf);
    const std::string text =
        fmt::format("{} is {}{}", name_of_leaf(signature, leaf), to_string(value), origin_of_leaf(signature, leaf));
    if (std::ranges::count(values, text) == 0) values.push_back(text);
    return value;
  });
  return fmt::format("{}{}{}", describe(signature, formula), values.empty() ? "" : ", where ",
                     fmt::join(values, " and "));
}

std::string item_name(const Parameter& parameter, int item) {
  return parameter.is_list ? fmt::format("{}[{}]", parameter.name, item) : parameter.name;
}

Signature with_item_names(Signature signature, int item) {
  for (Parameter& parameter : signature.parameters) parameter.name = item_name(parameter, item);
  return signature;
}

void refuse_argument(const Signature& signature, int parameter, std::string_view fault) {
  throw ArgumentError(
      fmt::format("argument '{}' of {} {}", signature.parameters[parameter].name, signature.name, fault));
}

void refuse_mismatch(const Signature& signature, int parameter, std::string_view actual) {
  const std::string declared = describe(signature, signature.parameters[parameter]);
  refuse_argument(signature, parameter, fmt::format("{}, but the kernel declares `{}`", actual, declared));
}

}  // namespace tkw
