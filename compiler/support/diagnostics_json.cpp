#include <nlohmann/json.hpp>

#include "compiler/support/diagnostics.h"

namespace tkw {

std::string Diagnostics::render_json() const {
  using nlohmann::json;
  const auto located = [&](SourceLoc loc, const std::string& message) {
    json object = {{"message", message}};
    if (loc.file) object["file"] = sources.path(loc.file);
    if (loc.line > 0) object.update({{"line", loc.line}, {"column", loc.column}});
    return object;
  };
  std::string lines;
  for (const Diagnostic& diagnostic : reported_) {
    json object = located(diagnostic.loc, diagnostic.message);
    object["kind"] = name_of(diagnostic.kind);
    object["severity"] = name_of(diagnostic.severity);
    object["remedy"] = diagnostic.remedy;
    object["notes"] = json::array();
    for (const Diagnostic::Note& note : diagnostic.notes) object["notes"].push_back(located(note.loc, note.message));
    lines += object.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
  }
  return lines;
}

}  // namespace tkw
