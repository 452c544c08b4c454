#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/module/signature.h"

/// The small pieces of source: names, literals and lines.
namespace tkw::source {

/// The names that are in scope.
class Names {
 public:
  explicit Names(bool avoids_builtins = true) : avoids_builtins_(avoids_builtins) {}

  void take(const std::string& name) { taken_.insert(name); }
  bool has(const std::string& name) const { return taken_.contains(name); }
  /// Takes `wanted`, without the function that qualifies it, or else that with a number.
  std::string fresh(const std::string& wanted);

 private:
  bool avoids_builtins_;
  std::set<std::string> taken_;
};

/// A parameter may be named like a built-in function, and hide it. A `fn` of the file still sees that function.
class Wrappers {
 public:
  /// The name of a `fn` that passes so many arguments to `builtin`.
  std::string of(const std::string& builtin, size_t arguments);
  /// The name of one that gives a part of a tuple.
  std::string part(size_t index, size_t parts);
  /// The name of one with this text, which starts at its parameters.
  std::string combiner(const std::string& text);
  std::string definitions() const;

 private:
  std::map<std::string, std::string> definitions_;
  std::map<std::string, std::string> combiners_;  ///< By their text.
};

/// Indented lines.
class Lines {
 public:
  /// A long line is broken between words.
  void add(std::string line);
  void open(const std::string& heading);
  void reopen(const std::string& heading);
  void close();
  /// Ends a paragraph, if one has begun.
  void gap();

  std::string text;

 private:
  size_t depth_ = 0;
};

/// A literal that gives `number` once it is converted to `element`.
std::string literal(Element element, const Number& number);
std::string quoted(const std::string& text);
std::string listed(std::span<const std::string> items);

/// As in `kernel add(x: f32[N], out y: f32[N])`.
std::string heading(const std::string& keyword, const Signature& signature);

}  // namespace tkw::source
