#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/structure.h"

/// How a report names the parts of a finished kernel.
namespace tkw::explain {

// Reports speak the IR's vocabulary throughout.
using namespace ir;  // NOLINT(google-build-using-namespace)

/// As in "1 wave" and "8 waves".
std::string count_of(int64_t count, std::string_view noun);
/// As in "48 B" and "16.5 KiB".
std::string bytes_text(int64_t bytes);
std::string time_text(double seconds);
/// Appends `item` unless it is empty or there already.
void add_once(std::vector<std::string>& list, const std::string& item);
std::string joined(const std::vector<std::string>& list, std::string_view separator = ", ");

/// Keeps equal items in their order. `std::stable_sort` does too, but warns under some standard libraries.
template <typename Item, typename Key>
void sort_by(std::vector<Item>& items, const Key& key) {
  std::multimap<std::decay_t<std::invoke_result_t<Key, Item&>>, Item> sorted;
  for (Item& item : items) {
    auto place = std::invoke(key, item);
    sorted.emplace(std::move(place), std::move(item));
  }
  items.clear();
  for (auto& [place, item] : sorted) items.push_back(std::move(item));
}

/// As in "f32[M=128, N=256]".
std::string type_text(const Kernel& kernel, Type type);
std::string layout_text(const Kernel& kernel, const Layout& layout);

/// The `let` or `var` that a product's result becomes, if any.
std::string name_of_product(const Kernel& kernel, const Structure& structure, const Op& product);
/// As a schedule spells it.
std::string instruction_of(const Op& product);
/// The instruction of an access to global or shared memory, with its width or its box.
std::string method_of(const Kernel& kernel, const Op& access);

/// Its own name, or else its buffer's or its tensor's. May be empty.
std::string name_of_value(const Kernel& kernel, ValueId value);
/// That name, or else its type.
std::string label_of(const Kernel& kernel, ValueId value);
std::string names_in_channel(const Kernel& kernel, ChannelId channel);
/// Of the tiles in the slot that `op` acts on, which may be borrowed from the ring of others.
std::string names_in_slot(const Kernel& kernel, const Op& op);

}  // namespace tkw::explain
