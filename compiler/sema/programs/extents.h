#pragma once

#include <span>

#include "compiler/sema/programs/host.h"

namespace tkw::sema {

/// A tensor that a call passes.
struct Passed {
  int parameter = 0;
  TensorRef tensor;
  SourceLoc loc;
};

/// Gives the callee the extents that are static, and what is known of those that are a dimension of the caller.
void pass_on_extents(const Host& host, const syntax::Kernel& callee, std::span<const Passed> tensors,
                     Specialisation& specialisation);

/// Rejects extents that cannot agree, and two dimensions that nothing says do. The launch checks all others.
void check_extents(Host& host, const Signature& callee, std::span<const Passed> tensors);

}  // namespace tkw::sema
