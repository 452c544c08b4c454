#include <cstdio>
#include <cstdlib>
#include <new>

#include "compiler/driver/compilation.h"
#include "runtime/module/error.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/lsp/server.h"
#include "tools/tkwc/options.h"

namespace tkw::tool {
namespace {

void dispatch(Options options) {
  // The record that `tune` is to add to may be new.
  const auto read = options.command == Command::Tune && !options.output ? read_record_if_any : read_record;
  if (options.tuning) options.code.tuning = std::make_shared<Record>(read(*options.tuning));
  switch (options.command) {
    case Command::Compile: compile(options); break;
    case Command::Run: run(options); break;
    case Command::Grad: grad(options); break;
    case Command::Check: options.checks_gradients ? check_gradients(options) : check(options); break;
    case Command::Explain: explain(options); break;
    case Command::Bench: bench(options); break;
    case Command::Tune: tune_kernel(options); break;
    case Command::Format: format_files(options); break;
    case Command::Serve:
      options.target = options.target.value_or(options.code.target);
      check_target(*options.target);
      lsp::serve(options.input.import_dirs, *options.target);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw Error("cannot write to standard output");
}

int report(int status, const char* kind, const char* message) {
  print_message(kind, message);
  return status;
}

int run_tool(int argc, const char* const* argv) {
  // The tool uses one stream, and the driver starts sooner if it sets up a queue for only one.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 0);
  try {
    const std::variant<Options, int> parsed = parse_command_line(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    set_message_format(std::get<Options>(parsed).diagnostics);
    dispatch(std::get<Options>(parsed));
    return 0;
  } catch (const CompileError& error) {
    print_diagnostics(error.diagnostics());
    return kUserErrorStatus;
  } catch (const Error& error) {
    return report(kUserErrorStatus, "error", error.what());
  } catch (const std::bad_alloc&) {
    return report(kUserErrorStatus, "error", "out of memory");
  } catch (const std::exception& error) {
    report(kInternalErrorStatus, "internal error", error.what());
    return report(kInternalErrorStatus, "note", "this is a bug in tkwc, not in your program");
  }
}

}  // namespace

}  // namespace tkw::tool

int main(int argc, char** argv) { return tkw::tool::run_tool(argc, argv); }
