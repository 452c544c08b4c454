#pragma once

#include <span>
#include <vector>

#include "compiler/driver/variants.h"
#include "compiler/explain/report.h"
#include "compiler/explain/spills.h"

namespace tkw::explain {

struct Request {
  CodeOptions code;
  int variant = 0;
  bool for_page = false;      ///< Also the pictures and the PTX.
  bool with_schedule = true;  ///< Finding it takes several more compilations.
  Assembler assembler;        ///< Without one, the report says nothing of spills.
};

/// Solves a kernel as compiling would, and reports on one of its variants. Throws `CompileError` or `Error`.
KernelReport report_on(const KernelJob& job, const Sources& sources, const Request& request);

/// The same for each. The forms of a kernel share one schedule, which is in the report of the first.
std::vector<KernelReport> reports_on(std::span<const KernelJob> jobs, const Sources& sources, const Request& request);

}  // namespace tkw::explain
