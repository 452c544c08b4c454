#pragma once

#include <vector>

#include "compiler/jit/jit.h"
#include "runtime/program/expansion.h"

namespace tkw {

/// A launch of one of a compilation's kernels.
struct Piece {
  size_t kernel = 0;
  Binding binding;
};

/// The launches to take the place of one, or none unless the cost model expects a gain: see `derive::Staging`. The
/// temps between them are added to `expansion`.
std::vector<Piece> staged(Jit& jit, const Device& device, const Piece& whole, program::Expansion& expansion);

}  // namespace tkw
