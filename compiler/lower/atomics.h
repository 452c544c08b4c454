#pragma once

#include "compiler/lower/emitter.h"

namespace tkw::lower {

/// For the start and the end of an entry: see the pass `private_copies`.
void clear_private_copies(Emitter& e);
void merge_private_copies(Emitter& e);

}  // namespace tkw::lower
