#include "compiler/sema/loader.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <system_error>

#include "compiler/sema/optionals.h"
#include "compiler/sema/standard_library.h"
#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/limits.h"
#include "compiler/support/source_files.h"
#include "compiler/support/spelling.h"
#include "compiler/syntax/parser.h"

namespace tkw::sema {
namespace {

namespace fs = std::filesystem;

void add_constants(const syntax::Block& block, std::vector<std::string_view>& names) {
  walk(block, [&](const syntax::Statement& statement) {
    if (const auto* constant = std::get_if<syntax::Constant>(&statement.node)) names.push_back(constant->name.text);
  });
}

/// The names that a `-D` can bind.
std::vector<std::string_view> definable_names(const Parsed& parsed) {
  std::vector<std::string_view> names;
  for (const syntax::File& file : parsed.files) {
    for (const auto& constant : file.constants) names.push_back(constant.name.text);
    for (const auto& function : file.functions) add_constants(function.body, names);
  }
  for (const syntax::Kernel& kernel : parsed.files.front().kernels) {
    std::ranges::copy(settable_names(kernel), std::back_inserter(names));
    for (const syntax::Param& param : kernel.params) {
      if (is_optional(param)) names.push_back(param.name.text);
    }
  }
  return names;
}

class Loader {
 public:
  Loader(const Input& input, std::vector<FileId>& read, Diagnostics& diagnostics)
      : input_(input), read_(read), diagnostics_(diagnostics) {}

  std::optional<Parsed> run() {
    const int errors = diagnostics_.error_count();
    load_file(input_.path, input_.text, {});
    if (diagnostics_.error_count() == errors) load_defines();
    if (diagnostics_.error_count() > errors) return std::nullopt;
    return std::move(parsed_);
  }

 private:
  void load_file(const fs::path& path, std::optional<std::string> text, SourceLoc import) {
    std::error_code error;
    if (refused_ || !seen_.insert(fs::weakly_canonical(path, error)).second) return;
    for (const fs::path& name : {path, fs::weakly_canonical(path, error)}) {
      if (!text && input_.files.contains(name)) text = input_.files.at(name);
    }
    if (error = text ? std::error_code() : read_source(path, text.emplace()); error) {
      diagnostics_.error(Diag::UnreadableFile, import,
                         fmt::format("cannot read `{}`: {}", path.string(), error.message()));
      return;
    }
    if (!admit(path, text->size(), import)) return;
    const FileId id = read_.emplace_back(diagnostics_.sources.add(path.string(), std::move(*text)));
    const size_t reported = diagnostics_.all().size();
    const syntax::File& file = parsed_.files.emplace_back(syntax::parse_file(id, diagnostics_));
    if (import.file) parsed_.imports[id] = import;
    note_imports(reported, id);
    for (const syntax::Name& name : file.imports) load_import(path.parent_path(), name);
  }

  void note_imports(size_t reported, FileId file) {
    for (const Diagnostic::Note& note : parsed_.import_notes(file)) {
      diagnostics_.note_since(reported, note.loc, note.message);
    }
  }

  bool admit(const fs::path& path, size_t bytes, SourceLoc import) {
    bytes_ += bytes;
    refused_ = bytes_ > limits::kSourceBytes || read_.size() >= limits::kFiles;
    if (!refused_) return true;
    const std::string limit = bytes_ > limits::kSourceBytes
                                  ? fmt::format("{} MiB of source", limits::kSourceBytes >> 20)
                                  : fmt::format("{} files", limits::kFiles);
    diagnostics_.error(Diag::LimitExceeded, import,
                       fmt::format("with `{}` the program has more than {}", path.string(), limit));
    return false;
  }

  void load_import(const fs::path& folder, const syntax::Name& name) {
    if (diagnostics_.error_count() >= limits::kErrors) return;
    std::vector<fs::path> folders = {folder};
    folders.insert(folders.end(), input_.import_dirs.begin(), input_.import_dirs.end());
    for (const fs::path& candidate : folders) {
      std::error_code error;
      if (input_.files.contains(candidate / name.text) || fs::is_regular_file(candidate / name.text, error))
        return load_file(candidate / name.text, {}, name.loc);
    }
    if (name.text == kStandardName) return load_file("<std.tkw>", std::string(kStandardLibrary), name.loc);
    diagnostics_.error(Diag::UnreadableFile, name.loc, fmt::format("cannot find `{}`", name.text),
                       "an import is sought beside the importing file, then in each `-I` folder");
    note_imports(diagnostics_.all().size() - 1, name.loc.file);
  }

  void load_defines() {
    const std::vector<std::string_view> names = definable_names(parsed_);
    for (const auto& [name, value] : input_.defines) {
      if (std::ranges::count(names, name) == 0) {
        diagnostics_.error(Diag::BadDefine, {},
                           fmt::format("`-D {}`: no type, constant, `tune` symbol or dimension has this name", name),
                           suggest(name, names));
        continue;
      }
      const FileId id = diagnostics_.sources.add(fmt::format("<-D {}>", name), value);
      if (auto expr = syntax::parse_lone_expression(id, diagnostics_)) parsed_.defines[name] = std::move(*expr);
    }
  }

  const Input& input_;
  std::vector<FileId>& read_;
  Diagnostics& diagnostics_;
  Parsed parsed_;
  std::set<fs::path> seen_;
  size_t bytes_ = 0;
  bool refused_ = false;
};

}  // namespace

std::vector<Diagnostic::Note> Parsed::import_notes(FileId file) const {
  std::vector<Diagnostic::Note> notes;
  for (auto import = imports.find(file); import != imports.end(); import = imports.find(import->second.file)) {
    notes.push_back({import->second, "in the file imported here"});
  }
  return notes;
}

std::vector<std::string_view> settable_names(const syntax::Kernel& kernel) {
  std::vector<std::string_view> names;
  for (const auto& constant : kernel.constants) names.push_back(constant.name.text);
  for (const auto& tune : kernel.tunes) names.push_back(tune.name.text);
  for (const auto& dim : kernel.dims) names.push_back(dim.name.text);
  for (const auto& param : kernel.params) {
    if (!param.type.dims) continue;
    for (const auto& dim : *param.type.dims) names.push_back(dim.text);
  }
  add_constants(kernel.body, names);
  return names;
}

std::optional<Parsed> load(const Input& input, std::vector<FileId>& read, Diagnostics& diagnostics) {
  return Loader(input, read, diagnostics).run();
}

}  // namespace tkw::sema
