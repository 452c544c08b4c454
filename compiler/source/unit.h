#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/sema/check.h"
#include "runtime/module/program.h"

/// Writes checked IR and programs back as TKW source, in the names that the author gave.
namespace tkw::source {

/// The `callee` of a call that fills its second operand with its first, as `y = 0;` does.
inline constexpr int kFill = -1;

/// A kernel or a program of a unit.
struct Callee {
  program::Call::Kind kind = program::Call::Kind::Kernel;
  int index = 0;

  bool is_program() const { return kind == program::Call::Kind::Program; }
  auto operator<=>(const Callee&) const = default;
};

inline Callee callee_of(const program::Call& call) { return {call.kind, call.callee}; }
inline bool is_fill(const program::Call& call) { return !callee_of(call).is_program() && call.callee == kFill; }

/// Kernels, and the programs that call them. A call's `callee` is an index into one of the two.
struct Unit {
  std::vector<ir::Kernel> kernels;
  std::vector<program::Definition> programs;  ///< Each calls only those before it.

  std::vector<Parameter> parameters_of(const program::Call& call) const;
  /// Just these, which keep their names, and what they call.
  Unit only(const std::vector<Callee>& entries) const;
};

/// `stages` has the kernels that the programs call, by their numbers. Those that only fill are left out.
Unit unit_of(const std::map<int, const ir::Kernel*>& stages, const program::Definitions& programs,
             const Sources& sources);

/// A file that checks to the same. Where names clash, an exported program keeps its own, or else the first kernel.
/// Throws an `Error` for the few things that IR can say and source cannot.
std::string print(Unit unit);

}  // namespace tkw::source
