#include <filesystem>

#include "compiler/driver/compilation.h"
#include "compiler/driver/derived_source.h"
#include "compiler/jit/assembler.h"
#include "runtime/cuda/gpu.h"
#include "runtime/module/files.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/header.h"
#include "tools/tkwc/output.h"

namespace tkw::tool {
namespace {

namespace fs = std::filesystem;

std::string output_path(const Options& options) {
  if (options.output) return *options.output;
  if (options.code.output != Output::Module || options.emit == "tkw") return "-";
  return fs::path(options.input.path).filename().replace_extension(options.emit == "header" ? "tkw.h" : options.emit);
}

std::string make_rule(const std::string& output, const Sources& sources) {
  const auto escaped = [](const std::string& path) {
    std::string word;
    for (const char c : path) {
      if (c == ' ' || c == '#' || c == '$') word += c == '$' ? '$' : '\\';
      word += c;
    }
    return word;
  };
  std::string rule = escaped(output) + ":";
  for (const FileId file : sources.ids()) {
    if (std::error_code ignored; fs::exists(sources.path(file), ignored)) rule += " " + escaped(sources.path(file));
  }
  return rule + "\n";
}

}  // namespace

void compile(const Options& options) {
  const Compilation compilation(options.input);
  print_diagnostics(compilation.diagnostics());
  CodeOptions code_options = options.code;
  if (!stops_after_checking(code_options)) choose_target(code_options, options.target, cuda::present_capability);
  if (options.emit == "cubin") code_options.with_fallback = false;
  if (options.emit == "cubin" && !code_options.further_targets.empty()) throw Error("a cubin is for one target");
  Code code =
      options.emit == "tkw" ? Code{derived_source(compilation, code_options)} : compilation.generate(code_options);
  print_diagnostics(code.diagnostics);
  if (options.emit == "cubin") code.text = assemble(code.text, code_options.target);
  if (options.emit == "header") code.text = make_header(code.text, options.header_namespace);

  const std::string path = output_path(options);
  Sources sources = compilation.diagnostics().sources;
  if (options.tuning) sources.add(*options.tuning, "");
  std::vector outputs = {path};
  if (options.depfile) outputs.push_back(*options.depfile);
  check_outputs(outputs, options, sources);
  // The rule must not change unless the output does.
  std::optional<PendingFile> rule;
  if (options.depfile) rule.emplace(*options.depfile, make_rule(path, sources));
  write_output(path, code.text);
  if (rule) rule->commit();
}

void grad(const Options& options) {
  const GradientSource gradient = gradient_source(options.input, options.gradient);
  const std::string path = options.output.value_or("-");
  check_outputs({path}, options, gradient.sources);
  write_output(path, gradient.text);
}

}  // namespace tkw::tool
