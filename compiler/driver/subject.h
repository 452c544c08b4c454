#pragma once

#include <cstddef>

#include "compiler/sema/check.h"
#include "compiler/source/unit.h"

namespace tkw {

/// Rewriting and printing recurse from a value to its operands, through the longest kernel that is allowed.
inline constexpr size_t kRewritingStackBytes = size_t{256} << 20;

/// A kernel or program from which other source is to be made.
struct Subject {
  source::Unit unit;
  source::Callee callee;
  Diagnostics diagnostics;
};

/// A file's one kernel, the program that no other calls, or what `input` names. Its IR keeps what the source says of
/// derivatives. Throws a `CompileError`, or an `Error` if there are several.
Subject check_subject(sema::Input input);

}  // namespace tkw
