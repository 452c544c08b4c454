#include "tools/tkwc/items.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "runtime/launch/describe.h"
#include "runtime/launch/lists.h"

namespace tkw::tool {
namespace {

constexpr int kMostItemsNamed = 1 << 16;

/// A name, taken apart.
struct Name {
  std::string parameter;
  std::optional<int> item;
};

Name parse_name(const Signature& signature, const std::string& text) {
  const size_t bracket = text.find('[');
  if (bracket == std::string::npos) return {text};
  Name name{text.substr(0, bracket), 0};
  std::from_chars(text.data() + bracket + 1, text.data() + text.size(), *name.item);
  const auto list = std::ranges::find(signature.parameters, name.parameter, &Parameter::name);
  if (list == signature.parameters.end() || !list->is_list)
    throw Error(fmt::format("{} has no list '{}'", signature.name, name.parameter));
  if (*name.item < 0 || *name.item >= kMostItemsNamed || item_name(*list, *name.item) != text) {
    throw Error(fmt::format("'{}' names no tensor: write as in {}, with a number below {}", text, item_name(*list, 0),
                            kMostItemsNamed));
  }
  return name;
}

/// As many as a `--size` has extents, or else as the names need.
int count_items(const Signature& signature, const Options& options) {
  int named = 1;
  const auto count_in = [&](const auto& entries) {
    for (const auto& entry : entries) named = std::max(named, parse_name(signature, entry.first).item.value_or(0) + 1);
  };
  count_in(options.inputs);
  count_in(options.outputs);
  count_in(options.views);
  std::optional<int> sized;
  for (const auto& [dim, extents] : options.item_sizes) {
    const auto count = static_cast<int>(extents.size());
    if (count == 1) continue;
    if (!signature.has_lists())
      throw Error(fmt::format("--size gives {} several extents, but {} takes no list", dim, signature.name));
    if (count < named || count != sized.value_or(count)) {
      throw Error(
          fmt::format("--size gives {} extents of {}, but the lists have {} items", count, dim, sized.value_or(named)));
    }
    sized = count;
  }
  return sized.value_or(named);
}

/// The entries for all items, and in their place any for this one.
template <typename Entries>
Entries entries_for(const Signature& signature, const Entries& entries, int item) {
  Entries own;
  for (const auto& [text, value] : entries) {
    const Name name = parse_name(signature, text);
    // A plain name comes first in their order.
    if (name.item.value_or(item) == item) own[name.parameter] = value;
  }
  return own;
}

}  // namespace

std::vector<Options> options_of_items(const Signature& signature, const Options& options) {
  const int count = count_items(signature, options);
  for (const Parameter& list : signature.parameters) {
    if (list.is_list && count > 1 && options.outputs.contains(list.name)) {
      throw Error(
          fmt::format("'{}' has {} tensors, so --out must name one, as in {}", list.name, count, item_name(list, 0)));
    }
  }
  Options common = options;
  common.item_sizes.clear();
  std::vector<Options> items;
  for (int item = 0; item < count; ++item) {
    Options& own = items.emplace_back(common);
    own.inputs = entries_for(signature, options.inputs, item);
    own.outputs = entries_for(signature, options.outputs, item);
    own.views = entries_for(signature, options.views, item);
    for (const auto& [dim, extents] : options.item_sizes) own.sizes[dim] = extents[extents.size() > 1 ? item : 0];
    own.seed += item;
  }
  return items;
}

bool is_named(const std::map<std::string, std::string>& named, const Parameter& parameter) {
  const auto next = named.lower_bound(parameter.name + "[");
  return named.contains(parameter.name.substr(0, parameter.name.find('['))) || named.contains(parameter.name) ||
         (next != named.end() && next->first.starts_with(parameter.name + "["));
}

Parameter parameter_at(const Signature& signature, int number) {
  const auto count = static_cast<int>(signature.parameters.size());
  Parameter parameter = signature.parameters[number % count];
  parameter.name = item_name(parameter, number / count);
  return parameter;
}

int number_of(const Signature& signature, const std::string& name) {
  const std::vector<Parameter>& all = signature.parameters;
  const auto [parameter, item] = parse_name(signature, name);
  const auto index = std::ranges::find(all, parameter, &Parameter::name) - all.begin();
  return static_cast<int>((item.value_or(0) * std::ssize(all)) + index);
}

std::vector<Binding> bind_numbered(const Signature& signature, std::span<const Argument> arguments) {
  const size_t count = signature.parameters.size();
  Lists lists;
  for (size_t number = 0; number < arguments.size(); ++number) {
    if (signature.parameters[number % count].is_list)
      lists[static_cast<int>(number % count)].push_back(std::get<TensorView>(arguments[number]));
  }
  const std::span<const Argument> first = arguments.first(count);
  return bind_items(signature, {first.begin(), first.end()}, lists);
}

}  // namespace tkw::tool
