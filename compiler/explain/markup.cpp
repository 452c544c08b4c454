#include "compiler/explain/markup.h"

#include <fmt/format.h>

namespace tkw::explain {

Markup::Markup(std::string_view text) {
  for (const unsigned char c : text) {
    if (std::string_view("<>&\"'").find(static_cast<char>(c)) != std::string_view::npos) {
      html_ += fmt::format("&#{};", c);
    } else if (c < ' ' && c != '\n' && c != '\t') {
      html_ += fmt::format("&#{};", 0x2400 + c);  // The control character's picture.
    } else {
      html_ += static_cast<char>(c);
    }
  }
}

Markup tag(const char* name, Markup::Attributes attributes, const Markup& content) {
  Markup markup;
  markup.html_ = fmt::format("<{}", name);
  for (const auto& [key, value] : attributes) {
    if (!value.empty()) markup.html_ += fmt::format(" {}=\"{}\"", key, Markup(value).html_);
  }
  markup.html_ += fmt::format(">{}</{}>", content.html_, name);
  return markup;
}

Markup prose(std::string_view text) {
  Markup markup;
  for (bool code = false;; code = !code) {
    const size_t end = text.find('`');
    markup += code ? tag("code", text.substr(0, end)) : Markup(text.substr(0, end));
    if (end == std::string_view::npos) return markup;
    text.remove_prefix(end + 1);
  }
}

}  // namespace tkw::explain
