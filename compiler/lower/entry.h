#pragma once

#include <functional>
#include <span>
#include <string>

#include "compiler/lower/emitter.h"
#include "compiler/solve/solve.h"

namespace tkw::lower {

/// A PTX entry that is being written.
struct Entry {
  /// `variant` has its name, its arguments and its threads. Lines are tracked from `start`, unless that is nowhere.
  Entry(llvm::Module& module, const Signature& signature, const Variant& variant, const Target& target,
        const Sources& sources, SourceLoc start);

  /// The i32 address of its shared memory.
  Word shared_base();
  /// Writes a kernel's body at the present place.
  void emit(const solve::Plan& plan, const EntryArguments& arguments, const Setting& setting);

  const Target& target;
  const Sources& sources;
  llvm::Function& function;
  Code code;
  std::function<void(SourceLoc)> locate;
};

}  // namespace tkw::lower
