#pragma once

#include <functional>
#include <optional>
#include <string>

#include "compiler/explain/report.h"
#include "compiler/explain/resizing.h"

namespace tkw::explain {

/// Gives what `ptxas --verbose` says of some PTX, or nothing if it is not to be had. It may throw an `Error`.
using Assembler = std::function<std::optional<std::string>(const std::string& ptx)>;

/// Assembles a plan, and adds its real registers and spills to the summary, and a remark if it spills.
void add_spills(const solve::Plan& plan, const Target& target, bool is_stage, const Assembler& assembler,
                const Resizer* resizer, KernelReport& report);

}  // namespace tkw::explain
