#pragma once

#include <vector>

#include "compiler/explain/report.h"

/// The tables that follow from a finished kernel alone. The copies that passes make of an operation share a row.
namespace tkw::explain {

Section dimensions_of(const ir::Kernel& kernel);
Section values_of(const ir::Kernel& kernel, const ir::Kernel& source);
Section products_of(const ir::Kernel& kernel);
Section transfers_of(const ir::Kernel& kernel);
/// Everything that waits or orders, with the hazard that it guards.
Section barriers_of(const ir::Kernel& kernel);
/// By offset.
std::vector<Allocation> allocations_of(const ir::Kernel& kernel);

}  // namespace tkw::explain
