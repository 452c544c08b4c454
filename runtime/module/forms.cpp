#include "runtime/module/forms.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

namespace tkw {
namespace {

constexpr std::string_view kWithout = " without ";

}  // namespace

std::string form_name(std::string_view name, const std::vector<std::string>& absent) {
  return fmt::format("{}{}{}", name, absent.empty() ? "" : kWithout, fmt::join(absent, ", "));
}

std::string plain_name(std::string_view form) { return std::string(form.substr(0, form.find(kWithout))); }

std::vector<std::string> absent_from(std::string_view form) {
  if (!is_form(form)) return {};
  std::istringstream list(std::string(form.substr(form.find(kWithout) + kWithout.size())));
  std::vector<std::string> names;
  for (std::string name; std::getline(list >> std::ws, name, ',');) names.push_back(name);
  return names;
}

std::string as_identifier(std::string_view form, char filler) {
  std::string identifier(form);
  std::erase(identifier, ',');
  std::ranges::replace(identifier, ' ', filler);
  return identifier;
}

}  // namespace tkw
