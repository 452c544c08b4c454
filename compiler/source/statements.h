#pragma once

#include <map>
#include <set>
#include <string>

#include "compiler/source/expressions.h"

namespace tkw::source {

/// The expression of each ragged dimension's extent.
std::map<DimId, std::string> ragged_extents(const ir::Kernel& kernel, Speller& speller);

/// Writes the body of a kernel that has been through `drop_implied`. `names` has those that are taken already.
///
/// A value gets a `let` if the author named it or it has several uses, and a `var` if a loop or a branch carries it.
/// Any other becomes a part of the expression that uses it.
/// Gives the names that it declares.
std::set<std::string> write_body(const ir::Kernel& kernel, Speller& speller, Names names, Lines& lines);

}  // namespace tkw::source
