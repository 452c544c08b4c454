#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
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
  /// What code is made from: one of `kernels()` with the `where`s that it implies, or one that `add_kernel` has
  /// numbered.
  const ir::Kernel& kernel(size_t index) const { return *unit(index).kernel; }
  /// The one of `kernels()` that it is made from.
  const ir::Kernel& origin_of(size_t index) const { return kernels_[unit(index).origin]; }
  /// Its cuts. Each may stand for that kernel below.
  derive::Deriver& deriver(size_t index) const { return *unit(index).deriver; }
  /// Takes in a kernel that was made from `origin`, and gives its index.
  size_t add_kernel(ir::Kernel kernel, size_t origin) const;

  const solve::Pins& pins() const { return pins_; }
  /// Into how many parts every fold is split that can be, or 0 to leave that to the cost model.
  int64_t parts() const { return parts_; }
  /// Whether every kernel is staged that can be, or nothing to leave that to the cost model.
  std::optional<bool> staging() const { return staging_; }
  /// For how many widths each kernel gets code of their own just in time, before it takes classes of extents.
  int64_t exact_widths() const { return exact_widths_; }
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
  struct Unit {
    const ir::Kernel* kernel = nullptr;
    size_t origin = 0;  ///< Among `kernels()`.
    std::unique_ptr<derive::Deriver> deriver;
  };
  /// It grows as threads launch, but what is in it stays put.
  struct Units {
    std::mutex mutex;
    std::deque<Unit> all;
    std::deque<ir::Kernel> added;
  };

  const Unit& unit(size_t index) const;
  /// Of the one among `kernels()` that it is, or is made from.
  size_t index_of(const ir::Kernel& kernel) const;
  void add_programs(sema::Checked& checked, const solve::Pins& pins);
  Code generate(std::span<const KernelJob> jobs, const CodeOptions& options,
                const program::Definitions& programs) const;

  Diagnostics diagnostics_;
  solve::Pins pins_;
  int64_t parts_ = 0;
  std::optional<bool> staging_;
  int64_t exact_widths_ = 0;
  std::vector<ir::Kernel> kernels_;
  std::vector<std::map<std::string, std::string>> defines_;  ///< For each kernel.
  std::unique_ptr<Units> units_ = std::make_unique<Units>();
  size_t first_stage_ = 0;
  std::shared_ptr<const program::Library> library_;
  int counter_fill_ = 0;
};

/// Whether `CodeOptions::stop_after` names checking, so that the output is the IR before any inference.
bool stops_after_checking(const CodeOptions& options);

/// A name in place of a target, for code that runs on every GPU that is supported.
inline constexpr std::string_view kAnyTarget = "any";

/// Sets the target for compiling ahead of time: those `named`, between commas, else that of the GPU present, else
/// `kAnyTarget`, which is Hopper with a fallback. `present` gives a `Device::capability`, and is called only if need
/// be.
void choose_target(CodeOptions& options, const std::optional<std::string>& named, int (*present)());

/// The target for a device of that `Device::capability`. Throws `Error` if the GPU is too old.
std::string default_target(int capability);

/// Throws an `Error` that lists the targets, unless `name` is one.
void check_target(const std::string& name);

}  // namespace tkw
