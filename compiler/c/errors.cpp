#include "compiler/c/errors.h"

namespace tkw::api {

std::shared_ptr<const DiagnosticList> list_of(const Diagnostics& diagnostics) {
  const auto list = std::make_shared<DiagnosticList>();
  const auto add = [&](Severity severity, Diag kind, SourceLoc loc, const std::string& text,
                       const std::string& remedy) {
    list->items.push_back({.severity = list->keep(std::string(name_of(severity))),
                           .kind = list->keep(name_of(kind)),
                           .file = loc.file ? list->keep(diagnostics.sources.path(loc.file)) : "",
                           .line = loc.line,
                           .column = loc.column,
                           .message = list->keep(text),
                           .remedy = list->keep(remedy)});
  };
  for (const Diagnostic& each : diagnostics.all()) {
    add(each.severity, each.kind, each.loc, each.message, each.remedy);
    for (const Diagnostic::Note& note : each.notes) add(Severity::Note, each.kind, note.loc, note.message, "");
  }
  return list;
}

}  // namespace tkw::api
