#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/jit/programs.h"
#include "tools/tkwc/options.h"

namespace tkw::tool {

/// The one kernel or program that a command launches, from source or from a module. A kernel counts as a program of one
/// stage.
class LoadedKernel {
 public:
  /// Also throws `Error` if `--out` names a file that must not be replaced.
  explicit LoadedKernel(const Options& options);

  const Signature& signature() const { return signature_; }
  const std::optional<program::Callable>& program() const { return program_; }
  /// Throws `Error` if the file was a module.
  Jit& jit() const;
  /// Of a kernel, among the JIT's.
  size_t index() const { return index_; }

  /// Here and below, there is one item unless the kernel has lists.
  program::Expansion expand(const std::vector<Binding>& items) const;
  /// Source is compiled for these arguments on this device.
  program::Plan plan(const Device& device, const std::vector<Binding>& items) const;
  /// The first launch of a stage that runs its source's loops, when it is joined to no other.
  program::Step first_step(const program::Stage& stage, const Device& device) const;
  /// Throws `Error` if the file was a module.
  const ir::Kernel& source(const program::Stage& stage) const;

 private:
  void load_module(const Options& options);
  void load_source(const Options& options);

  std::string path_;
  std::shared_ptr<Jit> jit_;  ///< For source.
  size_t index_ = 0;
  program::Compile compile_;
  std::optional<program::Callable> program_;
  Signature signature_;
};

/// The program of a file that none of the others calls, if there is just one.
const program::Callable* main_program(const std::vector<program::Callable>& programs);

}  // namespace tkw::tool
