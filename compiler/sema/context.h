#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/sema/loader.h"
#include "compiler/sema/scope.h"
#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/scoped.h"

namespace tkw::sema {

using ir::Opcode;
using ir::Type;
using ir::ValueId;

/// Thrown once an error is reported, to give up on a statement or a constraint.
struct Rejected {};
/// Thrown once a limit is passed, to give up on the program.
struct Abandoned {};

/// What the checks of a file's kernels share.
struct Session {
  const Parsed& parsed;
  Diagnostics& diagnostics;
  bool keeps_derivatives = false;
  DeclaredTypes* types = nullptr;
  Scope globals;
  size_t steps = 0;
  int repeats = 0;  ///< Of errors that were reported already.
};

/// What a program's call settles of its callee.
struct Specialisation {
  std::map<std::string, syntax::Expr> settings;  ///< For the callee's own names, in place of any `-D`.
  /// What the caller knows of the callee's extents. Their leaves are numbered as `dims` is.
  std::vector<Formula> assumptions;
  std::vector<std::string> dims;
};

/// A conjunct of an enclosing `where` that is not a scalar.
struct Conjunct {
  ValueId condition;
  DimSet loop;  ///< What its `for` steps through.
  SourceLoc loc;
};

/// A `fn` being inlined.
struct Call {
  const syntax::Function* function = nullptr;
  SourceLoc loc;
  Call* caller = nullptr;
  ir::BlockId block;  ///< The one that a `return` must be directly in.
  std::optional<Entity> result;
};

/// Hidden `var`s that say whether a `break` has left the innermost loop, and a `return` the kernel. Each is null where
/// there is no such statement. While a statement is checked, both hold a constant false.
struct Exits {
  Variable* loop = nullptr;
  Variable* kernel = nullptr;
};

/// The state of checking one kernel and building its IR. Both happen in one walk, since the values of constants
/// decide what there is to check.
struct Context {
  Context(Session& session, ir::Kernel& kernel)
      : session(session), kernel(kernel), builder(kernel, kernel.body), scope(&session.globals) {}

  /// Reports an error, with a note for each call that is being inlined and each import that leads to it.
  void report(Diag kind, SourceLoc loc, std::string message, std::string remedy = {},
              std::vector<Diagnostic::Note> notes = {});
  [[noreturn]] void fail(Diag kind, SourceLoc loc, std::string message, std::string remedy = {},
                         std::vector<Diagnostic::Note> notes = {});
  void warn(Diag kind, SourceLoc loc, std::string message, std::string remedy);
  /// Gives up without a word, since an earlier error is the cause.
  [[noreturn]] void reject();
  /// Runs `work`, and says whether it ended without being rejected.
  static bool attempt(const std::function<void()>& work);
  /// Counts a step of work against the limits, and a level of depth while the result lives.
  Scoped<int> descend(SourceLoc loc);
  /// Counts work that is out of proportion to one expression, as that many steps.
  void spend(size_t steps, SourceLoc loc);
  /// Refuses more than `most` of something. `what` continues "the kernel has more than 8".
  void limit(size_t count, int most, SourceLoc loc, std::string_view what, std::string remedy = {});

  /// Adds a name to the innermost scope.
  void declare(const syntax::Name& name, Entity entity);
  /// The `-D` for a name, if any.
  const syntax::Expr* define(const std::string& name) const;

  Element element(const Tile& tile) const { return kernel.type(tile.value).element; }
  DimSet dims(ValueId value) const { return kernel.type(value).dims; }
  /// As in "`M`, `N`".
  std::string spell(DimSet dims) const;
  std::string spell(const Type& type) const;

  Session& session;
  ir::Kernel& kernel;
  ir::Builder builder;
  Scope* scope;
  const Specialisation* specialisation = nullptr;
  bool is_on_host = false;  ///< In a program's body, whose formulas may have positions and inexact functions.
  Call* call = nullptr;
  int depth = 0;
  bool has_failed = false;  ///< The IR is incomplete, even if the error was reported for another kernel.

  /// Settles a dimension's extent, if that is still to do. Constraints come in any order, so each use asks.
  std::function<void(DimId, SourceLoc)> resolve = [](DimId, SourceLoc) {};
  DimSet loops;  ///< What the enclosing `for`s step through.
  /// For a dimension under `tile` that a `var` keeps across its steps, the whole one that holds a step's worth.
  std::map<DimId, DimId> slots;
  std::vector<Conjunct> conjuncts;
  Exits exits;
  std::map<std::string, ValueId> bound;  ///< A value for each `let` and `var` so far, for the schedule.
  /// The operations behind the constants that wrapped at 32 bits as they were folded, and behind those made of them.
  /// One may prove to be an offset, which must not wrap.
  std::map<ValueId, ir::Op> unfolded;
};

}  // namespace tkw::sema
