#pragma once

#include <span>
#include <vector>

#include "runtime/api/handles.h"

namespace tkw::api {

/// In place of a GPU's ordinal.
inline constexpr int kHost = -1;

/// A call of the form of a kernel that has just the optional tensors given.
struct FormCall {
  const tkw_kernel& kernel;
  std::vector<tkw_argument> arguments;
};
FormCall call_of_form(const tkw_kernel& kernel, const tkw_argument* given, size_t count);

/// Parameters past `count` are omitted. A list gives nothing.
std::vector<Argument> read_arguments(const tkw_kernel& kernel, const tkw_argument* given, size_t count);

/// Reads the arguments and their lists, and checks them with `bind_items`.
std::vector<Binding> read_items(const tkw_kernel& kernel, std::span<const tkw_argument> given);

/// The same for one item of arguments that have passed that before, but for their scalars.
Binding read_item(const tkw_kernel& kernel, std::span<const tkw_argument> given, int item);

/// Where the tensors are: a GPU's ordinal, or `kHost`. Throws an `ArgumentError` unless they are all in one place.
int common_place(const Signature& signature, std::span<const tkw_argument> arguments);

}  // namespace tkw::api
