#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace tkw {

struct Character {
  char32_t code;
  size_t bytes;
};

/// The character that starts `text`, which is not empty, unless it is not UTF-8.
std::optional<Character> decode_utf8(std::string_view text);

/// False for what would steer a terminal or reorder its line.
bool is_printable(char32_t code);

/// The cells that a terminal gives a printable character: none for a combining mark, two for East Asian scripts.
int display_width(char32_t code);

}  // namespace tkw
