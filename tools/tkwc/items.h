#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/launch/binding.h"
#include "tools/tkwc/options.h"

/// Lists on the command line. `--size N=5,300` gives each item an extent, and `g[1]` names one tensor of a list.
///
/// The tensors and scalars of a call are numbered: first all that item 0 has, by parameter, and then each further item
/// in as many places, of which it uses those of the lists.
namespace tkw::tool {

/// For each item, the options as they would be for that one alone. Without lists there is one item.
std::vector<Options> options_of_items(const Signature& signature, const Options& options);

/// Whether `--in` or `--out` names the parameter, or one of its tensors.
bool is_named(const std::map<std::string, std::string>& named, const Parameter& parameter);

/// The parameter behind a number. A list has the name of that one tensor.
Parameter parameter_at(const Signature& signature, int number);

/// The number of what a name such as `x` or `g[1]` stands for. `options_of_items` has checked it.
int number_of(const Signature& signature, const std::string& name);

/// As `bind_items`, from arguments by number.
std::vector<Binding> bind_numbered(const Signature& signature, std::span<const Argument> arguments);

}  // namespace tkw::tool
