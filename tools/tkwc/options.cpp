#include "tools/tkwc/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <functional>

namespace tkw::tool {
namespace {

int64_t parse_integer(std::string_view text, const std::string& option) {
  int64_t value = 0;
  const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (code != std::errc() || end != text.data() + text.size()) {
    throw CLI::ValidationError(option, "'" + std::string(text) + "' is not an integer");
  }
  return value;
}

int64_t parse_size(const std::string& text) {
  const int64_t size = parse_integer(text, "--size");
  if (size < 0) throw CLI::ValidationError("--size", "an extent cannot be negative");
  return size;
}

std::vector<int64_t> parse_sizes(const std::string& text) {
  std::vector<int64_t> sizes;
  for (const std::string& size : CLI::detail::split(text, ',')) sizes.push_back(parse_size(size));
  return sizes;
}

Placement parse_view(const std::string& text) {
  const size_t at = text.find('@');
  Placement placement;
  if (at != std::string::npos) placement.offset = parse_integer(text.substr(at + 1), "--view");
  if (at == 0) return placement;
  placement.strides.emplace();
  for (const std::string& stride : CLI::detail::split(text.substr(0, at), ',')) {
    placement.strides->push_back(parse_integer(stride, "--view"));
  }
  return placement;
}

/// An option that takes NAME=VALUE, any number of times. The last value of a name holds, but `--out` refuses a
/// second, since its first file would never be written.
template <typename Value, typename Parse = std::identity>
void add_bindings(CLI::App& app, const std::string& option, const std::string& form, const std::string& help,
                  std::map<std::string, Value>& bindings, Parse parse = {}) {
  const auto bind = [&bindings, option, form, parse](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const size_t equals = word.find('=');
      if (equals == 0 || equals == std::string::npos || equals + 1 == word.size()) {
        throw CLI::ValidationError(option, "'" + word + "' is not of the form " + form);
      }
      if (option == "--out" && bindings.contains(word.substr(0, equals)))
        throw CLI::ValidationError(option, "'" + word.substr(0, equals) + "' is given twice");
      bindings[word.substr(0, equals)] = parse(word.substr(equals + 1));
    }
  };
  app.add_option_function<std::vector<std::string>>(option, bind, help)->type_name(form)->allow_extra_args(false);
}

template <typename Value>
CLI::Option* add_optional(CLI::App& app, const std::string& option, const std::string& form, const std::string& help,
                          std::optional<Value>& value) {
  const auto set = [&value](const Value& given) { value = given; };
  return app.add_option_function<Value>(option, set, help)->type_name(form);
}

void add_import_option(CLI::App& app, Options& options) {
  app.add_option("-I", options.input.import_dirs, "Look here for imports")->type_name("DIR")->allow_extra_args(false);
}

void add_diagnostics_option(CLI::App& app, Options& options) {
  app.add_option("--diagnostics", options.diagnostics, "Default: auto, colour on a terminal")
      ->check(CLI::IsMember({"auto", "plain", "colour", "json"}));
}

void add_source_options(CLI::App& app, Options& options, const std::string& file_help) {
  app.add_option("FILE", options.input.path, file_help)->type_name("");
  add_bindings(app, "-D", "NAME=VALUE", "Bind a type, constant, tune symbol or dimension", options.input.defines);
  add_import_option(app, options);
  add_optional(app, "--kernel", "NAME", "One kernel of several", options.input.kernel);
  add_diagnostics_option(app, options);
}

void add_program_options(CLI::App& app, Options& options, const std::string& file_help) {
  add_source_options(app, options, file_help);
  add_optional(app, "--target", "NAME", "Default: the GPU present, else any", options.target);
  add_optional(app, "--tuning", "FILE", "Follow this record from `tkwc tune`", options.tuning);
  app.add_flag("--verify", options.code.verify, "Verify the IR after every pass");
  app.add_flag("--lineinfo", options.code.line_info, "Map the PTX to source lines");
}

void add_compile_options(CLI::App& app, Options& options) {
  add_program_options(app, options, "Source (.tkw) or printed IR (.tkir)");
  add_optional(app, "-o", "OUT", "'-' is standard output, the default for llvm, ir and tkw", options.output);
  app.add_option("--emit", options.emit, "Default: ptx")
      ->check(CLI::IsMember({"ptx", "cubin", "llvm", "ir", "tkw", "header"}));
  app.add_option("--namespace", options.header_namespace, "Of a header's functions; default: kernels")
      ->type_name("NAME");
  add_bindings(app, "--size", "DIM=EXTENT,...", "Extents to choose variants for", options.code.sizes, parse_sizes);
  add_optional(app, "--depfile", "FILE", "Write the output's sources as a make rule", options.depfile);
  app.add_option("--stop-after", options.code.stop_after, "Emit the IR after this pass; the first is 'sema'")
      ->type_name("PASS");
}

void add_shape_options(CLI::App& app, Options& options) {
  add_bindings(app, "--size", "DIM=EXTENT",
               "An extent that no input gives; for lists, one for each item, between commas", options.item_sizes,
               parse_sizes);
  add_bindings(app, "--view", "NAME=[STRIDE,...][@OFFSET]", "A tensor's strides and its offset from alignment",
               options.views, parse_view);
}

CLI::Option* add_names(CLI::App& app, const std::string& option, const std::string& help,
                       std::optional<std::vector<std::string>>& names) {
  return add_optional(app, option, "NAME,...", help, names)->delimiter(',')->allow_extra_args(false);
}

/// Gives those that `grad` shares with `check --grad`.
std::vector<CLI::Option*> add_gradient_options(CLI::App& app, GradientOptions& options) {
  return {add_names(app, "--wrt", "The parameters to differentiate by; default: the float tensors read", options.wrt),
          app.add_flag("--deterministic", options.is_deterministic, "Add gradients in a fixed order")};
}

void add_grad_command(CLI::App& parent, Options& options) {
  CLI::App& app = *parent.add_subcommand("grad", "Print the source of a derivative");
  app.callback([&options] { options.command = Command::Grad; });
  add_source_options(app, options, "Source (.tkw)");
  add_optional(app, "-o", "OUT", "Default: standard output", options.output);
  add_gradient_options(app, options.gradient);
  add_names(app, "--of", "The results that have gradients; default: the floats written", options.gradient.of);
  const auto set = [&options](const std::string& mode) { options.gradient.is_forward_mode = mode == "forward"; };
  app.add_option_function<std::string>("--mode", set, "Default: reverse")->check(CLI::IsMember({"reverse", "forward"}));
}

void add_explain_command(CLI::App& parent, Options& options) {
  CLI::App& app = *parent.add_subcommand("explain", "Show what the compiler inferred");
  app.callback([&options] { options.command = Command::Explain; });
  add_program_options(app, options, "Source (.tkw)");
  add_shape_options(app, options);
  CLI::Option* html = add_optional(app, "--html", "OUT", "Write a page with pictures", options.html);
  app.add_flag("--schedule", options.schedule_only, "Print only the choices, as a schedule")->excludes(html);
  app.add_option("--variant", options.variant, "Default: 0, the fastest")
      ->type_name("N")
      ->check(CLI::NonNegativeNumber);
}

void add_editor_commands(CLI::App& parent, Options& options) {
  CLI::App& format = *parent.add_subcommand("fmt", "Lay source out in the usual way");
  format.callback([&options] { options.command = Command::Format; });
  format.add_option("PATH", options.paths, "Files to rewrite, or folders of them; default: '-', standard input")
      ->type_name("");
  format.add_flag("--check", options.only_checks, "Change nothing, and fail if a file is not formatted");
  add_diagnostics_option(format, options);

  CLI::App& server = *parent.add_subcommand("lsp", "Serve an editor on standard input and output");
  server.callback([&options] { options.command = Command::Serve; });
  add_import_option(server, options);
  add_optional(server, "--target", "NAME", "Of homes and hints; default: " + options.code.target, options.target);
  server.add_flag("--stdio")->description("Changes nothing; some editors pass it");
}

CLI::App& add_launch_command(CLI::App& parent, Options& options, Command command, const std::string& name,
                             const std::string& help) {
  CLI::App& app = *parent.add_subcommand(name, help);
  app.callback([&options, command] { options.command = command; });
  const bool needs_source = command == Command::Check || command == Command::Tune;
  add_program_options(app, options, needs_source ? "Source (.tkw)" : "Source (.tkw) or a module (.ptx)");
  app.add_option("--device", options.device, "Default: auto, the GPU if there is one, else sim")
      ->check(CLI::IsMember({"auto", "cuda", "sim", "ref"}));
  add_bindings(app, "--in", "NAME=VALUE", "A .npy file for a tensor, or a number for a scalar", options.inputs);
  add_shape_options(app, options);
  app.add_option("--seed", options.seed, "Of random data and of the simulator's schedule")->type_name("N");
  if (command == Command::Tune) return app;
  app.add_flag("--stats", options.statistics, "Print what the simulator counted");
  if (command != Command::Bench) add_bindings(app, "--out", "NAME=FILE", "Save a tensor as .npy", options.outputs);
  return app;
}

void add_data_option(CLI::App& app, Options& options) {
  const std::vector<std::string> names(kDrawNames.begin(), kDrawNames.end());
  const auto set = [&options](const std::vector<std::string>& given) {
    for (const std::string& name : given)
      options.draws.push_back(static_cast<Draw>(std::ranges::find(kDrawNames, name) - kDrawNames.begin()));
  };
  app.add_option_function<std::vector<std::string>>("--data", set, "The kinds of random floats to try; default: all")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(names));
}

void settle(const CLI::App& app, Options& options) {
  const bool takes_file = options.command != Command::Format && options.command != Command::Serve;
  if (takes_file && options.input.path.empty()) throw CLI::RequiredError("FILE");
  if (options.command != Command::Compile && !app.parse_order().empty()) {
    throw CLI::ValidationError("options go after the command");
  }
  if (!options.code.stop_after.empty()) {
    if (app.count("--emit") > 0 && options.emit != "ir") throw CLI::ValidationError("--stop-after can only emit ir");
    options.emit = "ir";
  }
  if (options.gradient.of && options.gradient.is_forward_mode) throw CLI::ValidationError("--of is for reverse mode");
  for (const auto& [dim, extents] : options.item_sizes) options.sizes[dim] = std::ranges::max(extents);
  if (options.emit == "ir") options.code.output = Output::Ir;
  if (options.emit == "llvm") options.code.output = Output::Llvm;
}

}  // namespace

std::variant<Options, int> parse_command_line(int argc, const char* const* argv) {
  Options options;
  CLI::App app("Compiles TKW kernels to PTX, and runs them.", "tkwc");
  app.set_version_flag("--version", "tkwc " TKW_VERSION);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return "tkwc: error: " + std::string(error.what()) + "\nRun with --help for the options.\n";
  });
  app.require_subcommand(0, 1);
  add_compile_options(app, options);
  add_grad_command(app, options);
  add_explain_command(app, options);
  add_launch_command(app, options, Command::Run, "run", "Run a kernel on .npy files");
  CLI::App& check = add_launch_command(app, options, Command::Check, "check", "Compare a device with the reference");
  add_optional(check, "--tolerance", "X", "Relative; 0 is exact. Default: from each output's types", options.tolerance)
      ->check(CLI::NonNegativeNumber);
  add_data_option(check, options);
  CLI::Option* grad = check.add_flag("--grad", options.checks_gradients, "Check its derivatives instead")
                          ->excludes("--data")
                          ->excludes("--out");
  for (CLI::Option* option : add_gradient_options(check, options.gradient)) option->needs(grad);
  add_launch_command(app, options, Command::Bench, "bench", "Time a kernel");
  CLI::App& tune = add_launch_command(app, options, Command::Tune, "tune", "Find and record the fastest variant");
  add_optional(tune, "-o", "RECORD", "To add to; default: that of --tuning, else FILE.tuning.json", options.output);
  tune.add_option("--budget", options.budget, "Default: 10")->type_name("SECONDS")->check(CLI::PositiveNumber);
  tune.add_option("--candidates", options.candidates, "Sets of tune symbols to start from; default: 16")
      ->type_name("N")
      ->check(CLI::Range(1, 256));
  add_editor_commands(app, options);
  try {
    app.parse(argc, argv);
    settle(app, options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }
  return options;
}

}  // namespace tkw::tool
