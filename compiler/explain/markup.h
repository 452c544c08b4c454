#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace tkw::explain {

/// A piece of HTML. A string becomes one only by being escaped, so nothing from the source can become a tag.
class Markup {
 public:
  using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

  Markup() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Markup(std::string_view text);
  Markup(const std::string& text) : Markup(std::string_view(text)) {}
  Markup(const char* text) : Markup(std::string_view(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// The page's own style and script, which must be literals.
  template <size_t kSize>
  static Markup verbatim(const char (&html)[kSize]) {  // NOLINT(modernize-avoid-c-arrays)
    Markup markup;
    markup.html_ = html;
    return markup;
  }

  /// Attributes with empty values are left out.
  friend Markup tag(const char* name, Attributes attributes, const Markup& content);

  Markup& operator+=(const Markup& more) {
    html_ += more.html_;
    return *this;
  }
  friend Markup operator+(Markup first, const Markup& second) { return std::move(first += second); }

  const std::string& html() const { return html_; }

 private:
  std::string html_;
};

Markup tag(const char* name, Markup::Attributes attributes, const Markup& content);
inline Markup tag(const char* name, const Markup& content) { return tag(name, {}, content); }

/// Text in which backquotes enclose code.
Markup prose(std::string_view text);

}  // namespace tkw::explain
