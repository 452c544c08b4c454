#pragma once

#include <cstdint>

#include "runtime/module/manifest.h"

/// How the arguments of a variant lie in the parameters of its PTX entry.
///
/// The entry of a kernel with lists runs the grids of several items end to end. Each argument that may differ between
/// items is an array, with `Variant::items` elements. A last parameter has one more than that, the *starts*: for each
/// item the `.u32` number of its first cluster, and from the last item on the number of all clusters.
///
/// The driver copies parameters at the launch. So launches share no memory, and a CUDA graph holds all that it needs.
namespace tkw {

/// From PTX 8.1 on.
inline constexpr int64_t kMostParameterBytes = 32764;
/// Every launch copies the whole arrays, and every block searches the starts.
inline constexpr int kMostItems = 512;

/// Whether the argument is such an array.
bool is_per_item(const Signature& signature, const EntryArgument& argument);

/// Of the argument, or of each element if it is an array. That is its alignment too.
int argument_bytes(const Signature& signature, const EntryArgument& argument);

/// Of all the entry's parameters.
int64_t parameter_bytes(const Signature& signature, const Variant& variant);

/// Sets `Variant::items` to as many as the parameters have room for.
void make_room_for_items(const Signature& signature, Variant& variant);

}  // namespace tkw
