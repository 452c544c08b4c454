#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "runtime/launch/binding.h"
#include "tools/tkwc/data/host_tensor.h"
#include "tools/tkwc/options.h"

namespace tkw::tool {

/// The arguments of one launch, with the tensors in host memory. A copy is deep.
struct Workload {
  std::vector<Argument> scalars;      ///< For each parameter, or number of items.h; nothing for a tensor.
  std::map<int, HostTensor> tensors;  ///< By the same.

  std::vector<Argument> arguments() const;
};

/// Reads `--in`. For `run`, an `out` tensor without one is zeros. The other commands draw random inputs, and poison
/// `out` tensors so that a missing write shows.
Workload make_workload(const Signature& signature, const Options& options);

/// The views that `--size` and `--view` describe, with no memory behind them and no scalars.
Binding imagine_tensors(const Signature& signature, const Options& options);

/// Throws `Error` if a launch changed a guard byte or a tensor that it may only read.
void check_guards(const Signature& signature, const Workload& before, const Workload& after);

/// Writes the files that `--out` names: all of them, or none.
void save_outputs(const Signature& signature, const Workload& workload, const Options& options);

}  // namespace tkw::tool
