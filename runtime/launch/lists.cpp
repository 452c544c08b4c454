#include "runtime/launch/lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "runtime/launch/describe.h"
#include "runtime/launch/overlap.h"

namespace tkw {
namespace {

size_t common_length(const Signature& signature, const Lists& lists) {
  if (lists.empty()) return 1;
  const auto& [first, tensors] = *lists.begin();
  for (const auto& [parameter, others] : lists) {
    if (others.size() == tensors.size()) continue;
    refuse_argument(signature, parameter,
                    fmt::format("is a list of {}, but '{}' is a list of {}", others.size(),
                                signature.parameters[first].name, tensors.size()));
  }
  return tensors.size();
}

/// What can be checked without any item.
void check_shared(const Signature& signature, std::span<const Argument> arguments) {
  infer_extents(signature, arguments);
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (std::holds_alternative<std::monostate>(arguments[i]) && !parameter.is_list && !parameter.value)
      refuse_argument(signature, i, "is missing");
  }
}

/// The addresses between which one tensor of a list lies.
struct Span {
  uint64_t begin = 0;
  uint64_t end = 0;
  int item = 0;
  int parameter = 0;
};

std::vector<Span> sorted_spans(const Lists& lists, std::span<const Binding> items) {
  std::vector<Span> spans;
  spans.reserve(lists.size() * items.size());
  for (const auto& [parameter, tensors] : lists) {
    for (const Binding& each : items) {
      const TensorView& view = each.tensor(parameter);
      const auto [begin, end] = byte_range(view).value();
      if (begin < end) spans.push_back({view.address + begin, view.address + end, each.item, parameter});
    }
  }
  std::ranges::sort(spans, {}, [](const Span& span) { return std::tie(span.begin, span.item); });
  return spans;
}

/// Goes up through memory, and compares a tensor only with those whose spans it starts within.
void check_apart(const Signature& signature, const Lists& lists, std::span<const Binding> items) {
  const auto compare = [&](const Span& written, const Span& other) {
    if (written.item == other.item) return;
    const Overlap found =
        overlap(items[written.item].tensor(written.parameter), items[other.item].tensor(other.parameter));
    if (found == Overlap::No) return;
    refuse_argument(
        with_item_names(signature, written.item), written.parameter,
        fmt::format("is written, and {} '{}': items run side by side, so they may share only what they read",
                    found == Overlap::Yes ? "overlaps" : "may overlap",
                    item_name(signature.parameters[other.parameter], other.item)));
  };
  std::vector<Span> written;
  std::vector<Span> read;
  for (const Span& span : sorted_spans(lists, items)) {
    const auto is_passed = [&](const Span& other) { return other.end <= span.begin; };
    std::erase_if(written, is_passed);
    for (const Span& other : written) compare(other, span);
    if (signature.parameters[span.parameter].access == Access::In) {
      read.push_back(span);
      continue;
    }
    std::erase_if(read, is_passed);
    for (const Span& other : read) compare(span, other);
    written.push_back(span);
  }
}

}  // namespace

std::vector<Binding> bind_items(const Signature& signature, std::vector<Argument> arguments, const Lists& lists) {
  std::vector<Binding> items(common_length(signature, lists));
  if (items.empty()) check_shared(signature, arguments);
  for (int item = 0; item < std::ssize(items); ++item) {
    for (const auto& [parameter, tensors] : lists) arguments[parameter] = tensors[item];
    items[item] = check_item(signature, item, [&](const Signature& named) { return bind_arguments(named, arguments); });
    items[item].item = item;
  }
  check_apart(signature, lists, items);
  return items;
}

}  // namespace tkw
