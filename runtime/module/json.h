#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/module/program.h"
#include "runtime/module/validate.h"

/// The parts of a manifest, as JSON. Decoding throws an `Error` or one of the JSON library's if it is damaged.
namespace tkw::json {

using Json = nlohmann::json;

template <typename Item, typename Encode>
Json encode_list(const std::vector<Item>& items, const Encode& encode) {
  Json json = Json::array();
  for (const Item& item : items) json.push_back(encode(item));
  return json;
}

template <typename Decode>
auto decode_list(const Json& json, const Decode& decode) {
  require_intact(json.is_array(), "a list is not an array");
  std::vector<decltype(decode(json))> items;
  for (const Json& item : json) items.push_back(decode(item));
  return items;
}

template <typename Enum>
Enum decode_enum(std::span<const std::string_view> names, const Json& json) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  require_intact(found != names.end(), "a name is unknown");
  return static_cast<Enum>(found - names.begin());
}

// json.cpp
int decode_count(const Json& json);
int64_t decode_integer(const Json& json);
Element decode_element(const Json& json);
Json encode_formula(const Formula& formula);
Formula decode_formula(const Json& json);
/// An object, to which a kernel or a program adds its own fields.
Json encode_signature(const Signature& signature);
Signature decode_signature(const Json& json);

// program_json.cpp
Json encode_program(const program::Definition& program);
program::Definition decode_program(const Json& json);

}  // namespace tkw::json
