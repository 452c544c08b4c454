#pragma once

#include "compiler/lower/entry.h"

namespace tkw::lower {

/// Opens the entry of a kernel with lists: see runtime/module/entry_layout.h. The body then sees the grid that its item
/// would have in a launch of its own, so no pass knows of lists. The result refers to the arguments.
Item find_item(Entry& entry, const Signature& signature, const Variant& variant);

}  // namespace tkw::lower
