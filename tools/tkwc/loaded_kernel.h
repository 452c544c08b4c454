#pragma once

#include <memory>

#include "compiler/jit/jit.h"
#include "runtime/launch/module.h"
#include "tools/tkwc/options.h"

namespace tkw::tool {

/// The one kernel that a command launches, from source or from a module.
class LoadedKernel {
 public:
  /// Also throws `Error` if `--out` names a file that must not be replaced.
  explicit LoadedKernel(const Options& options);

  const Signature& signature() const { return signature_; }
  /// Throws `Error` if the file was a module.
  const ir::Kernel& source() const;
  /// Likewise.
  Jit& jit() const;
  size_t index() const { return index_; }
  /// Source is compiled for these arguments on this device.
  Compiled compile(const Device& device, const Binding& binding) const;

 private:
  std::string path_;
  std::unique_ptr<Jit> jit_;  ///< For source.
  size_t index_ = 0;          ///< Among its kernels.
  Compiled given_;            ///< For a module.
  Signature signature_;
};

}  // namespace tkw::tool
