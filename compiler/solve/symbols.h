#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "compiler/ir/kernel.h"

/// The values of `tune` symbols that `require` allows. `extents` has those that are known besides the static ones, and
/// a requirement on any other rules nothing out.
namespace tkw::solve {

/// The first combination in the order written, the last symbol varying fastest.
std::optional<std::vector<int64_t>> first_symbols(const ir::Kernel& kernel,
                                                  const std::map<DimId, int64_t>& extents = {});

/// The `most` combinations that are nearest the start of every domain, the nearest first. If there is none, throws an
/// `passes::Refusal` that names a least set of requirements that conflict.
std::vector<std::vector<int64_t>> candidate_symbols(const ir::Kernel& kernel, const std::map<DimId, int64_t>& extents,
                                                    size_t most);

/// Whether each value is in its domain, and they satisfy `require`.
bool are_allowed(const ir::Kernel& kernel, const std::map<DimId, int64_t>& extents,
                 const std::vector<int64_t>& symbols);

void collect_symbols(const Formula& formula, std::vector<ir::SymbolId>& symbols);

}  // namespace tkw::solve
