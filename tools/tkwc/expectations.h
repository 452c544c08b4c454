#pragma once

#include <map>

#include "compiler/ir/precision.h"
#include "tools/tkwc/loaded_kernel.h"

namespace tkw::tool {

/// How near two executors should come in a written tensor.
struct Expectation {
  const ir::Kernel* writer = nullptr;  ///< The last, or null if nothing writes it.
  ir::ParamId written;                 ///< As that kernel knows it.
  double tolerance = 0;
  bool depends_on_atomic_order = false;

  ir::Allowance allowance(double given_tolerance, double typical) const {
    return writer != nullptr ? ir::allowance_of(*writer, written, given_tolerance, typical) : ir::Allowance();
  }
};

struct Expectations {
  std::map<int, Expectation> tensors;         ///< By parameter.
  const char* reason_to_draw_once = nullptr;  ///< Why it should run on normal data alone, if it should.
  bool has_rounded_weights = false;           ///< See rerounding.h.
};

/// Along a chain of stages, errors add as independent ones do. A temp passes on its own rounding too.
Expectations expectations_of(const LoadedKernel& loaded, const Binding& binding);

}  // namespace tkw::tool
