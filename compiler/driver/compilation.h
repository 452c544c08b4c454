#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/driver/variants.h"
#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"
#include "compiler/sema/check.h"
#include "compiler/support/diagnostics.h"
#include "runtime/module/error.h"
#include "runtime/program/expansion.h"

namespace tkw {

/// The faults of a source file. The message is the diagnostics, rendered.
class CompileError : public Error {
 public:
  explicit CompileError(const Diagnostics& diagnostics)
      : Error(diagnostics.render()), diagnostics_(std::make_shared<Diagnostics>(diagnostics)) {}

  const Diagnostics& diagnostics() const { return *diagnostics_; }

 private:
  std::shared_ptr<const Diagnostics> diagnostics_;
};

/// Generated text, and the warnings and remarks that came with it.
struct Code {
  std::string text;
  Diagnostics diagnostics;
};

/// A checked file, from which any number of threads may generate code. Faults are thrown as `CompileError`.
class Compilation {
 public:
  /// A path that ends in ".tkir" holds printed IR, and any other holds source. A define whose name
  /// starts with `solve::kKeyPrefix` is a pin.
  explicit Compilation(sema::Input input);

  /// The file's own, and then the stages of its programs.
  std::span<const ir::Kernel> kernels() const { return kernels_; }
  std::span<const ir::Kernel> own_kernels() const { return kernels().first(first_stage_); }
  size_t index_of_stage(int stage) const { return first_stage_ + stage; }
  const std::shared_ptr<const program::Library>& library() const { return library_; }
  /// The stage that fills a vector of `i32`, if there are programs.
  int counter_fill() const { return counter_fill_; }
  /// The cuts of one of `kernels()`. Each may stand for that kernel below.
  derive::Deriver& deriver(size_t kernel) const { return *derivers_[kernel]; }

  const solve::Pins& pins() const { return pins_; }
  /// Those that one of its kernels was checked with.
  const std::map<std::string, std::string>& defines_of(const ir::Kernel& kernel) const {
    return defines_[index_of(kernel)];
  }
  KernelJob job_for(const ir::Kernel& kernel, std::vector<ir::Facts> variants) const;
  /// For its own kernels and the stages that its programs may call, with any arguments.
  std::vector<KernelJob> jobs(const CodeOptions& options) const;
  /// The warnings of checking, and every file that was read.
  const Diagnostics& diagnostics() const { return diagnostics_; }

  /// Every kernel and program, for any arguments.
  Code generate(const CodeOptions& options) const;
  /// One of the kernels, for arguments of which `facts` hold, as `choice` says.
  Code generate(const ir::Kernel& kernel, const ir::Facts& facts, const CodeOptions& options,
                const solve::Choice& choice) const;

  /// Runs `work`, which may solve and lower any of the kernels and throw an `passes::Refusal`. Gives what it reports.
  Diagnostics infer(const std::function<void(Diagnostics&)>& work) const;

 private:
  /// Of one of its kernels, or of the one that it is a cut of.
  size_t index_of(const ir::Kernel& kernel) const;
  void add_programs(sema::Checked& checked, const solve::Pins& pins);
  Code generate(std::span<const KernelJob> jobs, const CodeOptions& options,
                const program::Definitions& programs) const;

  Diagnostics diagnostics_;
  solve::Pins pins_;
  std::vector<ir::Kernel> kernels_;
  std::vector<std::map<std::string, std::string>> defines_;  ///< For each kernel.
  std::vector<std::shared_ptr<derive::Deriver>> derivers_;   ///< Likewise.
  size_t first_stage_ = 0;
  std::shared_ptr<const program::Library> library_;
  int counter_fill_ = 0;
};

/// Whether `CodeOptions::stop_after` names checking, so that the output is the IR before any inference.
bool stops_after_checking(const CodeOptions& options);

/// A name in place of a target, for code that runs on every GPU that is supported.
inline constexpr std::string_view kAnyTarget = "any";

/// Sets the target for compiling ahead of time: the one `named`, else that of the GPU present, else `kAnyTarget`, which
/// is Hopper with a fallback. `present` gives a `Device::capability`, and is called only if need be.
void choose_target(CodeOptions& options, const std::optional<std::string>& named, int (*present)());

/// The target for a device of that `Device::capability`. Throws `Error` if the GPU is too old.
std::string default_target(int capability);

/// Throws an `Error` that lists the targets, unless `name` is one.
void check_target(const std::string& name);

}  // namespace tkw
