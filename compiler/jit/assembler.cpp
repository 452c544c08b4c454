#include "compiler/jit/assembler.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "runtime/cuda/gpu.h"
#include "runtime/module/error.h"
#include "runtime/module/files.h"

namespace tkw {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  ScratchFolder() {
    const char* parent = std::getenv("TMPDIR");
    std::string name = fmt::format("{}/tkwc-XXXXXX", parent != nullptr ? parent : "/tmp");
    if (mkdtemp(name.data()) == nullptr) throw Error(fmt::format("cannot create a temporary folder '{}'", name));
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string file(const char* name) const { return path_ / name; }

 private:
  DeferredSignals signals_;
  fs::path path_;
};

/// Whether the program could be started. Throws if it then fails. Its standard error goes to `log`, if that is given.
bool run_program(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (!log.empty()) posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  const int failure = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return false;
  int status = 0;
  if (DeferredSignals::pending() || waitpid(child, &status, 0) < 0) {
    // It must not go on to write in a folder that is being removed.
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    throw Error(words[0] + " was interrupted");
  }
  if (status != 0) throw Error(words[0] + " failed" + (log.empty() ? "" : ": " + read_file(log)));
  return true;
}

std::string ptxas_of_toolkit() {
  const char* home = std::getenv("CUDA_HOME");
  return fmt::format("{}/bin/ptxas", home != nullptr ? home : "/usr/local/cuda");
}

enum class Product : uint8_t { Cubin, Log };

/// Nothing if there is no `ptxas`.
std::optional<std::string> run_ptxas(const std::string& ptx, const std::string& target, Product wanted) {
  const ScratchFolder folder;
  write_file(folder.file("module.ptx"), ptx);
  const std::string log = wanted == Product::Log ? folder.file("log") : "";
  for (const std::string& ptxas : {std::string("ptxas"), ptxas_of_toolkit()}) {
    std::vector<std::string> words = {
        ptxas, "--gpu-name", target, folder.file("module.ptx"), "-o", folder.file("module.cubin")};
    if (wanted == Product::Log) words.emplace_back("--verbose");
    if (run_program(words, log)) return read_file(wanted == Product::Log ? log : folder.file("module.cubin"));
  }
  return std::nullopt;
}

std::string driver_log(const std::string& ptx) {
  // Of `CUjit_option`.
  constexpr int kInfoLog = 3;
  constexpr int kInfoLogBytes = 4;
  constexpr int kLogVerbose = 12;
  std::array<char, 8192> log{};
  std::array options = {kInfoLog, kInfoLogBytes, kLogVerbose};
  std::array<void*, 3> values = {log.data(), reinterpret_cast<void*>(log.size() - 1), reinterpret_cast<void*>(1)};
  const std::shared_ptr<cuda::Gpu> gpu = cuda::Gpu::get(0);
  const cuda::Gpu::Scope scope(*gpu);
  cuda::Handle module = nullptr;
  cuda::check(cuda::driver().module_load(&module, ptx.c_str(), options.size(), options.data(), values.data()),
              "load the module");
  cuda::driver().module_unload(module);
  return log.data();
}

}  // namespace

std::string assemble(const std::string& ptx, const std::string& target) {
  if (std::optional<std::string> cubin = run_ptxas(ptx, target, Product::Cubin)) return std::move(*cubin);
  throw Error("--emit cubin needs NVIDIA's ptxas, which is neither on the PATH nor at " + ptxas_of_toolkit());
}

std::optional<std::string> assembler_log(const std::string& target, const std::string& ptx) {
  if (std::optional<std::string> log = run_ptxas(ptx, target, Product::Log)) return log;
  const int capability = cuda::present_capability();
  const bool is_of_target = target == fmt::format("sm_{}", capability) || target == fmt::format("sm_{}a", capability);
  return is_of_target ? std::optional(driver_log(ptx)) : std::nullopt;
}

}  // namespace tkw
