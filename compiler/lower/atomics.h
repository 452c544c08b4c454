#pragma once

#include <functional>
#include "compiler/lower/emitter.h"
#include "compiler/lower/global_access.h"

namespace tkw::lower {

/// Replaces an element atomically by what `change` makes of it, and gives the old one. One of 8 bits or fewer is
/// updated within the aligned word that holds it.
Word update_by_swapping(Emitter& e, const Address& to, Element element, const std::function<Word(Word)>& change);

/// For the start and the end of an entry: see the pass `private_copies`.
void clear_private_copies(Emitter& e);
void merge_private_copies(Emitter& e);

}  // namespace tkw::lower
