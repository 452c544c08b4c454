#include "tools/tkwc/lsp/server.h"

#include <fmt/format.h>
#include <llvm/Support/LSP/Protocol.h>
#include <llvm/Support/LSP/Transport.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "compiler/editor/completion.h"
#include "compiler/editor/hover.h"
#include "compiler/editor/references.h"
#include "compiler/format/format.h"
#include "runtime/module/error.h"
#include "runtime/module/files.h"
#include "tools/tkwc/lsp/documents.h"

namespace tkw::lsp {
namespace {

namespace protocol = llvm::lsp;
using editor::Analysis;
using editor::Completion;
using editor::Symbol;
using llvm::json::Array;
using llvm::json::Object;
using llvm::json::Value;

/// The fields of every message that is read. LLVM's own types refuse a buffer that has no file yet, and lack renaming.
struct Params {
  std::string uri;
  int64_t version = 0;
  std::optional<std::string> text;
  protocol::Position position;
  std::string new_name;
  bool includes_declaration = true;
  std::vector<std::string> roots;

  editor::Position cursor() const { return {position.line, position.character}; }
};

// NOLINTNEXTLINE(readability-identifier-naming)
bool fromJSON(const Value& value, Params& params, llvm::json::Path path) {
  const Object* fields = value.getAsObject();
  if (fields == nullptr) return true;
  const auto read = [&](const Value* object, llvm::StringLiteral key, auto& field) {
    return object == nullptr ||
           (object->getAsObject() != nullptr && llvm::json::ObjectMapper(*object, path).mapOptional(key, field));
  };
  const Value* document = fields->get("textDocument");
  const Array* changes = fields->getArray("contentChanges");
  bool is_valid = read(document, "uri", params.uri) && read(document, "version", params.version) &&
                  read(document, "text", params.text) &&
                  read(changes != nullptr && !changes->empty() ? &changes->back() : nullptr, "text", params.text) &&
                  read(&value, "position", params.position) && read(&value, "newName", params.new_name) &&
                  read(fields->get("context"), "includeDeclaration", params.includes_declaration);
  if (const Array* folders = fields->getArray("workspaceFolders")) {
    for (const Value& folder : *folders) is_valid = read(&folder, "uri", params.roots.emplace_back()) && is_valid;
  } else if (const auto root = fields->getString("rootUri")) {
    params.roots.push_back(root->str());
  }
  return is_valid;
}

/// A file on the disk may have comments in any encoding.
std::string as_utf8(const std::string& text) { return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text); }

/// The columns of any other file depend on how the editor will decode it, so an edit could land on the wrong text.
void check_is_utf8(const std::string& path) {
  if (!llvm::json::isUTF8(read_file(path)))
    throw Error(fmt::format("'{}' would change too, and is not UTF-8: open it, or save it as UTF-8", path));
}

/// One that names no file stands for itself.
std::string path_of(const std::string& uri) {
  const std::optional<protocol::URIForFile> file = llvm::expectedToStdOptional(protocol::URIForFile::fromURI(uri));
  return file ? file->file().str() : uri;
}

Value to_json(const editor::Range& range) {
  return protocol::Range({range.start.line, range.start.character}, {range.end.line, range.end.character});
}

int to_json(Severity severity) {
  using Level = protocol::DiagnosticSeverity;
  return static_cast<int>(severity == Severity::Error     ? Level::Error
                          : severity == Severity::Warning ? Level::Warning
                                                          : Level::Hint);
}

/// How the protocol names each `editor::Category`, in their order.
struct Style {
  llvm::StringLiteral token_type;
  protocol::CompletionItemKind item_kind;
};
using Item = protocol::CompletionItemKind;
constexpr auto kStyles = std::to_array<Style>({{"comment", Item::Text},
                                               {"string", Item::Text},
                                               {"number", Item::Value},
                                               {"keyword", Item::Keyword},
                                               {"type", Item::Struct},
                                               {"typeParameter", Item::TypeParameter},
                                               {"function", Item::Function},
                                               {"parameter", Item::Variable},
                                               {"enumMember", Item::Constant},
                                               {"variable", Item::Variable}});

class Server {
 public:
  Server(protocol::MessageHandler& handler, std::vector<std::string> import_dirs, std::string target)
      : send_marks_(handler.outgoingNotification<Value>("textDocument/publishDiagnostics")),
        documents_(std::move(import_dirs), std::move(target), std::bind_front(&Server::publish, this)) {
    handler.method("initialize", this, &Server::answer<&Server::initialise>);
    handler.method("shutdown", this, &Server::answer<&Server::shut_down>);
    handler.method("textDocument/hover", this, &Server::answer<&Server::hover>);
    handler.method("textDocument/definition", this, &Server::answer<&Server::definition>);
    handler.method("textDocument/references", this, &Server::answer<&Server::references>);
    handler.method("textDocument/prepareRename", this, &Server::answer<&Server::prepare_rename>);
    handler.method("textDocument/rename", this, &Server::answer<&Server::rename>);
    handler.method("textDocument/completion", this, &Server::answer<&Server::complete>);
    handler.method("textDocument/documentSymbol", this, &Server::answer<&Server::outline>);
    handler.method("textDocument/formatting", this, &Server::answer<&Server::reformat>);
    handler.method("textDocument/semanticTokens/full", this, &Server::answer<&Server::highlight>);
    handler.notification("textDocument/didOpen", this, &Server::set_text);
    handler.notification("textDocument/didChange", this, &Server::set_text);
    handler.notification("textDocument/didClose", this, &Server::close);
    handler.notification("textDocument/didSave", this, &Server::refresh);
    handler.notification("workspace/didChangeWatchedFiles", this, &Server::refresh);
  }

  bool is_shut_down() const { return is_shut_down_; }

 private:
  /// No exception may pass through LLVM.
  template <Value (Server::*Handle)(const Params&)>
  void answer(const Params& params, protocol::Callback<Value> reply) {
    const auto fail = [&](const char* message, protocol::ErrorCode code) {
      reply(llvm::make_error<protocol::LSPError>(as_utf8(message), code));
    };
    try {
      reply((this->*Handle)(params));
    } catch (const Error& error) {
      fail(error.what(), protocol::ErrorCode::RequestFailed);
    } catch (const std::exception& error) {
      fail(error.what(), protocol::ErrorCode::InternalError);
    }
  }

  std::string uri_of(const std::string& path) const {
    if (std::string open = documents_.uri_of(path); !open.empty()) return open;
    const std::optional<protocol::URIForFile> file = llvm::expectedToStdOptional(protocol::URIForFile::fromFile(path));
    return file ? file->uri().str() : as_utf8(path);
  }

  Value located(const editor::Location& location) const {
    return Object{{"uri", uri_of(location.path)}, {"range", to_json(location.range)}};
  }

  void publish(const Document& document, const std::vector<editor::Mark>& marks) {
    Array all;
    for (const editor::Mark& mark : marks) {
      Array notes;
      for (const editor::Mark::Note& note : mark.notes)
        notes.push_back(Object{{"location", located(note.location)}, {"message", as_utf8(note.message)}});
      all.push_back(Object{{"range", to_json(mark.range)},
                           {"severity", to_json(mark.severity)},
                           {"source", "tkwc"},
                           {"code", mark.kind.empty() ? "missed-fast-path" : mark.kind},
                           {"message", as_utf8(mark.message)},
                           {"relatedInformation", std::move(notes)}});
    }
    send_marks_(Object{{"uri", document.uri}, {"version", document.version}, {"diagnostics", std::move(all)}});
  }

  Value initialise(const Params& params) {
    for (const std::string& root : params.roots) {
      if (const std::string path = path_of(root); path != root) documents_.add_root(path);
    }
    Array token_types;
    for (const Style& style : kStyles) token_types.push_back(style.token_type);
    Object legend{{"tokenTypes", std::move(token_types)}, {"tokenModifiers", Array()}};
    Object sync{
        {"openClose", true}, {"change", static_cast<int>(protocol::TextDocumentSyncKind::Full)}, {"save", true}};
    return Object{
        {"serverInfo", Object{{"name", "tkwc"}}},
        {"capabilities", Object{{"textDocumentSync", std::move(sync)},
                                {"hoverProvider", true},
                                {"definitionProvider", true},
                                {"referencesProvider", true},
                                {"renameProvider", Object{{"prepareProvider", true}}},
                                {"completionProvider", Object{{"triggerCharacters", Array{"@", "["}}}},
                                {"documentSymbolProvider", true},
                                {"semanticTokensProvider", Object{{"legend", std::move(legend)}, {"full", true}}},
                                {"documentFormattingProvider", true}}}};
  }

  Value shut_down(const Params& /*params*/) {
    is_shut_down_ = true;
    return nullptr;
  }

  void set_text(const Params& params) {
    if (params.text) documents_.set(params.uri, path_of(params.uri), params.version, *params.text);
  }
  void close(const Params& params) { documents_.close(params.uri); }
  void refresh(const Params& /*params*/) { documents_.refresh(); }

  /// The word under the cursor.
  struct Subject {
    Document document;
    std::optional<editor::Spot> spot;
    const Symbol* symbol = nullptr;

    const Analysis& analysis() const { return *document.analysis; }
    Value range() const { return to_json(analysis().location_of(*spot).range); }
  };

  Subject subject_of(const Params& params) const {
    Subject subject{documents_.get(params.uri)};
    subject.spot = subject.analysis().word_at(params.cursor());
    if (subject.spot) subject.symbol = subject.analysis().names().at(*subject.spot);
    return subject;
  }

  Value hover(const Params& params) {
    const Subject subject = subject_of(params);
    if (!subject.spot) return nullptr;
    const editor::Inferences none;
    const editor::Inferences* inferences = subject.document.inferences.get();
    const std::string text = hover_text(subject.analysis(), inferences != nullptr ? *inferences : none, *subject.spot);
    if (text.empty()) return nullptr;
    return Object{{"contents", protocol::MarkupContent{protocol::MarkupKind::Markdown, as_utf8(text)}},
                  {"range", subject.range()}};
  }

  Value definition(const Params& params) {
    const std::optional<editor::Location> found = documents_.get(params.uri).analysis->definition_at(params.cursor());
    return found ? located(*found) : nullptr;
  }

  Value references(const Params& params) {
    const Subject subject = subject_of(params);
    if (subject.symbol == nullptr) return nullptr;
    std::set<editor::Location> found = references_to(documents_.workspace(), subject.analysis(), *subject.symbol);
    if (!params.includes_declaration) found.erase(subject.analysis().location_of(subject.symbol->spot));
    Array all;
    for (const editor::Location& location : found) all.push_back(located(location));
    return all;
  }

  Value prepare_rename(const Params& params) {
    const Subject subject = subject_of(params);
    return subject.symbol == nullptr ? nullptr : subject.range();
  }

  Value rename(const Params& params) {
    const Subject subject = subject_of(params);
    if (subject.symbol == nullptr) throw Error("only what the source declares can be renamed");
    std::map<std::string, Array> edits;
    for (const editor::Location& place :
         places_to_rename(documents_.workspace(), subject.analysis(), *subject.symbol, params.new_name))
      edits[place.path].push_back(Object{{"range", to_json(place.range)}, {"newText", params.new_name}});
    Object changes;
    for (auto& [path, of_file] : edits) {
      if (documents_.uri_of(path).empty()) check_is_utf8(path);
      changes[uri_of(path)] = std::move(of_file);
    }
    return Object{{"changes", std::move(changes)}};
  }

  Value complete(const Params& params) {
    protocol::CompletionList list;
    for (const Completion& each : completions_at(*documents_.get(params.uri).analysis, params.cursor())) {
      const std::string rank = fmt::format("{:06}", list.items.size());
      list.items.emplace_back(each.label, kStyles[static_cast<int>(each.category)].item_kind, rank).detail =
          as_utf8(each.detail);
    }
    return list;
  }

  Value outline(const Params& params) {
    const std::shared_ptr<const Analysis> analysis = documents_.get(params.uri).analysis;
    Array all;
    for (const auto& [spot, symbol] : analysis->names().symbols()) {
      if (spot.file != 0 || symbol.owner != nullptr) continue;
      const bool is_constant = symbol.kind == Symbol::Kind::Constant;
      const int last =
          is_constant ? spot.token
                      : std::max(spot.token,
                                 symbol.to - ((*analysis)[{0, symbol.to}].role == editor::Role::BlockClose ? 0 : 1));
      const editor::Range whole = {analysis->location_of({0, spot.token - 1}).range.start,
                                   analysis->location_of({0, last}).range.end};
      all.push_back(Object{
          {"name", std::string(symbol.name)},
          {"kind", static_cast<int>(is_constant ? protocol::SymbolKind::Constant : protocol::SymbolKind::Function)},
          {"location", Object{{"uri", params.uri}, {"range", to_json(whole)}}}});
    }
    return all;
  }

  /// Each start is given relative to the one before.
  Value highlight(const Params& params) {
    std::vector<int> data;
    editor::Position last;
    for (const auto& [start, length, category] : highlights_of(*documents_.get(params.uri).analysis)) {
      const int across = start.character - (start.line == last.line ? last.character : 0);
      data.insert(data.end(), {start.line - last.line, across, length, static_cast<int>(category), 0});
      last = start;
    }
    return Object{{"data", data}};
  }

  /// What does not parse is left alone: its diagnostics say why.
  Value reformat(const Params& params) {
    const std::shared_ptr<const Analysis> analysis = documents_.get(params.uri).analysis;
    const std::string& text = analysis->input().text.value();
    Diagnostics ignored;
    const std::optional<std::string> formatted = format::formatted(ignored.sources.add("", text), ignored);
    if (!formatted || *formatted == text) return Array();
    return Array{Object{{"range", to_json({{}, analysis->positions(0).end()})}, {"newText", *formatted}}};
  }

  protocol::OutgoingNotification<Value> send_marks_;
  Documents documents_;
  bool is_shut_down_ = false;
};

}  // namespace

void serve(std::vector<std::string> import_dirs, std::string target) {
  protocol::JSONTransport transport(stdin, llvm::outs());
  protocol::MessageHandler handler(transport);
  Server server(handler, std::move(import_dirs), std::move(target));
  llvm::consumeError(transport.run(handler));
  // Every message is flushed, and no one wants the kernel that may be compiling.
  std::_Exit(server.is_shut_down() ? 0 : 1);
}

}  // namespace tkw::lsp
