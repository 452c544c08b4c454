#include "compiler/source/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "compiler/sema/builtins.h"

namespace tkw::source {
namespace {

constexpr size_t kLineWidth = 120;

/// These may be names, but a statement that starts with one would read badly or not at all.
constexpr auto kContextualWords =
    std::to_array<std::string_view>({"_", "assume", "dim", "join", "require", "schedule", "split", "temp", "tile",
                                     "tune", "undefined", "view", "wave", "workgroup"});

std::string real_literal(Element element, double real) {
  if (std::isnan(real)) return "nan";
  const std::string shortest = fmt::format("{}", static_cast<float>(real));
  const bool reads_back = element == Element::F32 && static_cast<float>(std::strtod(shortest.c_str(), nullptr)) == real;
  return to_string(Number(reads_back ? std::strtod(shortest.c_str(), nullptr) : real));
}

/// The last space before the margin that is in no string, at the shallowest depth of brackets in the line's far half.
size_t break_in(const std::string& line) {
  size_t best = std::string::npos;
  int best_depth = 0;
  int depth = 0;
  for (size_t at = 0; at < kLineWidth && line[at] != '"'; ++at) {
    depth += (line[at] == '(' || line[at] == '[' ? 1 : 0) - (line[at] == ')' || line[at] == ']' ? 1 : 0);
    const bool is_gap = at > kLineWidth / 2 && line[at] == ' ' && line[at - 1] != ':' && line[at + 1] != '{' &&
                        !std::string_view(line).substr(0, at).ends_with("out");
    if (!is_gap || (best != std::string::npos && depth > best_depth)) continue;
    best = at;
    best_depth = depth;
  }
  return best;
}

}  // namespace

std::string Names::fresh(const std::string& wanted) {
  const std::string stem = wanted.substr(wanted.rfind('.') + 1);
  std::string name = stem;
  const auto is_reserved = [&] {
    return avoids_builtins_ &&
           (sema::is_builtin(name) || parse_element(name) || std::ranges::count(kContextualWords, name) > 0);
  };
  for (int number = 2; is_reserved() || !taken_.insert(name).second; ++number) name = stem + std::to_string(number);
  return name;
}

std::string Wrappers::of(const std::string& builtin, size_t arguments) {
  std::vector<std::string> names;
  while (names.size() < arguments) names.push_back(fmt::format("x{}", names.size()));
  std::string name = fmt::format("builtin_{}_{}", builtin, arguments);
  definitions_[name] = fmt::format("fn {0}({2}) {{ return {1}({2}); }}\n", name, builtin, listed(names));
  return name;
}

std::string Wrappers::part(size_t index, size_t parts) {
  std::vector<std::string> names(parts, "_");
  names[index] = "part";
  std::string name = fmt::format("part_{}_of_{}", index, parts);
  definitions_[name] = fmt::format("fn {}(all) {{ let ({}) = all; return part; }}\n", name, listed(names));
  return name;
}

std::string Wrappers::combiner(const std::string& text) {
  std::string name = combiners_.try_emplace(text, fmt::format("combiner_{}", combiners_.size() + 1)).first->second;
  definitions_[name] = "fn " + name + text;
  return name;
}

std::string Wrappers::definitions() const {
  std::string text;
  for (const auto& each : definitions_) text += each.second;
  return text;
}

void Lines::add(std::string line) {
  const std::string indent(2 * depth_, ' ');
  line.insert(0, indent);
  while (line.size() > kLineWidth) {
    const size_t at = break_in(line);
    if (at == std::string::npos || at <= indent.size() + 4) break;
    text += line.substr(0, at) + "\n";
    line.replace(0, at + 1, indent + "    ");
  }
  text += line + "\n";
}

void Lines::open(const std::string& heading) {
  add(heading + " {");
  ++depth_;
}

void Lines::reopen(const std::string& heading) {
  --depth_;
  open("} " + heading);
}

void Lines::close() {
  if (text.ends_with("\n\n")) text.pop_back();
  --depth_;
  add("}");
}

void Lines::gap() {
  if (!text.ends_with("{\n") && !text.ends_with("\n\n")) text += "\n";
}

std::string literal(Element element, const Number& number) {
  if (element == Element::Bool) return is_true(number) ? "true" : "false";
  if (const auto* real = std::get_if<double>(&number)) return real_literal(element, *real);
  return number == Number(INT64_MIN) ? "(1 << 63)" : to_string(number);
}

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    const size_t escape = std::string_view("\n\t\"\\").find(c);
    result += escape == std::string_view::npos ? std::string{c} : std::string{'\\', "nt\"\\"[escape]};
  }
  return result + "\"";
}

std::string listed(std::span<const std::string> items) { return fmt::format("{}", fmt::join(items, ", ")); }

std::string heading(const std::string& keyword, const Signature& signature) {
  std::vector<std::string> parameters;
  for (const Parameter& parameter : signature.parameters) {
    std::vector<std::string> dims;
    for (const int dim : parameter.dims) dims.push_back(signature.dims[dim].name);
    const char* access = parameter.access == Access::In ? "" : parameter.access == Access::Out ? "out " : "inout ";
    parameters.push_back(fmt::format("{}{}: {}{}{}{}", access, parameter.name, parameter.is_list ? "list " : "",
                                     name_of(parameter.element), parameter.is_tensor ? "[" + listed(dims) + "]" : "",
                                     parameter.value ? " = " + literal(parameter.element, *parameter.value) : ""));
  }
  return fmt::format("{} {}({})", keyword, signature.name, listed(parameters));
}

}  // namespace tkw::source
