// Where loads would not all fit the registers, issues them in batches, each as the work on it begins.
//
// Requires barriers. Guarantees the same results.
//
//     %r = load … vector(4)       becomes     %r = load … vector(4) batch(8)

#include <algorithm>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/load_vectors.h"
#include "compiler/analysis/pressure.h"
#include "compiler/passes/finalise/registers.h"
#include "compiler/passes/passes.h"
#include "compiler/support/arithmetic.h"

namespace tkw::passes {
namespace {

/// A batch waits for memory once, so it should not be too small.
constexpr int kLeastRegisters = 32;

int count_vectors(const Op& load) { return static_cast<int>(vectors_of(load).vectors.size()); }

/// However narrow a vector is, it arrives in a register of its own. Strided elements hold addresses as well.
int arriving_registers(const Kernel& kernel, const LaunchFacts& known, const Op& load) {
  if (!known.tensor(load.attributes.param).contiguous) return 2 * count_vectors(load);
  return std::max(count_vectors(load), registers_of(kernel, load.result()));
}

}  // namespace

void batch_loads(Kernel& kernel, Context& context) {
  const Structure structure(kernel);
  const Pressure pressure(kernel);
  const int room = registers_for_tiles(kernel, context);
  for (const Stretch& stretch : pressure.stretches) {
    int arriving = 0;
    for (const OpId id : stretch.loads) arriving += arriving_registers(kernel, context.known, kernel[id]);
    const int64_t batches = ceil_div(arriving, std::max(room - stretch.live, kLeastRegisters));
    const auto is_within = [&](OpId user) { return structure.position(user) < structure.position(stretch.end); };
    for (const OpId id : stretch.loads) {
      Op& load = kernel[id];
      if (batches > 1 && count_vectors(load) >= batches &&
          std::ranges::all_of(structure.users(load.result()), is_within))
        load.attributes.transfer.batch = static_cast<int>(ceil_div(count_vectors(load), batches));
    }
  }
}

}  // namespace tkw::passes
