#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "compiler/driver/record.h"
#include "compiler/solve/solve.h"

/// Between the solver, which numbers things, and tuning records, which name them.
namespace tkw {

Tunable tunable_of(const ir::Kernel& kernel, const std::map<std::string, std::string>& defines, const ir::Facts& facts,
                   std::string target);

/// Without twins.
std::map<std::string, int64_t> named_extents(const ir::Kernel& kernel, std::span<const int64_t> extents);

Settings settings_of(const ir::Kernel& kernel, const solve::Choice& choice);

/// The choice that an entry of a record stands for. If the kernel has changed so that it is not allowed or does not
/// fit, this warns and gives nothing.
std::optional<solve::Choice> recorded_choice(solve::Solver& solver, const Tuned& entry, Diagnostics& diagnostics);

/// Warns if `record` has entries, but none for any of these kernels as they are compiled.
void check_relevant(const Record& record, std::span<const Tunable> subjects, Diagnostics& diagnostics);

}  // namespace tkw
