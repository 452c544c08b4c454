#include "tools/tkwc/messages.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace tkw::tool {
namespace {

enum class Format : uint8_t { Plain, Colour, Json };

Format format = Format::Plain;

void print(const std::string& text) {
  std::fflush(stdout);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

void set_message_format(std::string_view name) {
  const auto variable = [](const char* key) { return std::string_view(std::getenv(key) ? std::getenv(key) : ""); };
  const bool shows_colour = isatty(STDERR_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
  const bool colour = name == "colour" || (name == "auto" && shows_colour);
  format = name == "json" ? Format::Json : colour ? Format::Colour : Format::Plain;
}

void print_diagnostics(const Diagnostics& diagnostics) {
  print(format == Format::Json ? diagnostics.render_json() : diagnostics.render(format == Format::Colour));
}

void print_message(std::string_view severity, std::string_view message) {
  if (format != Format::Json) return print(fmt::format("tkwc: {}: {}\n", severity, message));
  const nlohmann::json object = {{"severity", severity}, {"message", message}};
  print(object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace tkw::tool
