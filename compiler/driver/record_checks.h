#pragma once

#include <span>
#include <string>

#include "compiler/driver/record.h"
#include "compiler/solve/solve.h"

/// A tuning record outlives edits to its kernels, so what no longer suits them is no error. But it is never left out
/// without a warning, which points at the entry's line.
namespace tkw {

/// Warns of entries for these kernels that no launch could ever take, and of a record that is for none of them.
void check_entries(const Record& record, std::span<const ir::Kernel> kernels, Diagnostics& diagnostics);

/// Warns of the entries for the halves of split kernels, which a module never has.
void check_none_is_split(const Record& record, Diagnostics& diagnostics);

/// Warns if `record` has entries for the kernel of these `subjects`, but none for any way in which they compile it.
void check_relevant(const Record& record, std::span<const Tunable> subjects, Diagnostics& diagnostics);

/// The choice that an entry of a record stands for. If the kernel has changed so that it is not allowed or does not
/// fit, this warns and gives nothing. It also warns of each option that is not on offer, and goes on without it.
std::optional<solve::Choice> recorded_choice(solve::Solver& solver, const Tuned& entry, Diagnostics& diagnostics);

/// For an entry whose `checked_code` is not what the source now gives.
void warn_of_other_code(const Tuned& entry, Diagnostics& diagnostics);

}  // namespace tkw
