#pragma once

#include <set>
#include <variant>

#include "compiler/derive/graph.h"

namespace tkw::gradient {

/// As `derive::lift`, but what shows of the workgroups is no obstacle.
///
/// A split dimension whose shares show, by `group` or otherwise, becomes two: one that numbers the shares, and a ragged
/// one within each. `tune` symbols take their first values.
///
///     workgroup N by 64;                   dim P = ceil_div(N, 64), I = N - 64 * @P upto 64;
///     y[S: group(N)] = sum(x, N);          y[S: @P] = sum(x[N: 64 * @P + @I], I);
///
/// Workgroups may run in any order, so this picks one: all of them do each operation before any does the next, and the
/// elements of an `atomic` go in the order of their positions. The old values that it gives are then a scan. Throws a
/// `Refusal` if that `atomic` is no sum of integers.
std::variant<ir::Kernel, derive::Note> lift_workgroups(ir::Kernel kernel);

/// The `tune` symbols that have several values, and decide the size of such shares.
std::set<ir::SymbolId> symbols_that_show(const ir::Kernel& kernel);

}  // namespace tkw::gradient
