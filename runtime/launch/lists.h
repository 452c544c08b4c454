#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/launch/binding.h"

/// A kernel with lists runs once for each *item*: the tensors at one place in all its lists. The other arguments are
/// *shared*. Each item has a `Binding` and extents of its own, so that only a launch sees several at once.
namespace tkw {

/// The tensors of each list of a call, by parameter.
using Lists = std::map<int, std::vector<TensorView>>;

/// Checks each item as `bind_arguments` does, that the lists have one length, and that no item writes what another has.
/// What `arguments` has in the place of a list is ignored. Without lists there is one item.
std::vector<Binding> bind_items(const Signature& signature, std::vector<Argument> arguments, const Lists& lists);

}  // namespace tkw
