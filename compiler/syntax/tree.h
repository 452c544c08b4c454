#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <span>
#include "compiler/support/source_loc.h"
#include "runtime/module/manifest.h"

/// The syntax tree. It records what was written; what names mean is sema's business.
namespace tkw::syntax {

struct Name {
  std::string text;
  SourceLoc loc;
};

struct Expr {
  enum class Kind : uint8_t {
    Number,       ///< `number`
    Boolean,      ///< `number` is 0 or 1.
    String,       ///< `text`
    Name,         ///< `text`
    Type,         ///< `text` is an element type.
    Position,     ///< `@text`
    Unary,        ///< The operator `text` on one operand.
    Binary,       ///< The operator `text` on two.
    Conditional,  ///< (condition, if true, if false)
    Call,         ///< (callee, arguments...)
    Subscript,    ///< (base, a position for each of `dims`, perhaps the `else` value)
    Tuple,
    /// (target, value, perhaps a condition); `text` is what precedes the `=`. If it is "expecting", the value is
    /// followed
    /// by what is expected.
    Atomic,
  };

  Kind kind = Kind::Number;
  SourceLoc loc;
  std::string text;
  Number number = int64_t{0};
  std::vector<Expr> operands;
  std::vector<Name> dims;
  int height = 1;
};

/// `f32`, or `T[M, N]`.
struct TypeExpr {
  Expr element;
  std::optional<std::vector<Name>> dims;
};

/// A `const`, or an entry of a kernel's `<…>` list.
struct Constant {
  Name name;
  Expr value;
};

struct Statement;
using Block = std::vector<Statement>;

/// `let` or `var`. Several names unpack a tuple.
struct Binding {
  bool is_variable = false;
  std::vector<Name> names;
  std::optional<TypeExpr> type;
  Expr value;
};

/// To a `var`, a tensor, or a tuple of them.
struct Assignment {
  Expr target;
  std::string combiner;  ///< "+" for `+=`, and so on; empty for `=`.
  Expr value;
  std::optional<Expr> condition;
};

struct For {
  std::vector<Name> dims;
  bool reversed = false;
  std::optional<Expr> where;
  Block body;
};

/// `for name in range(…)`.
struct Counted {
  Name name;
  std::vector<Expr> bounds;  ///< The end; or the start and the end; or those and the step.
  Block body;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

struct While {
  Expr condition;
  Block body;
};

struct Break {};

struct Return {
  std::optional<Expr> value;
};

/// A call or an atomic whose result is not used.
struct Effect {
  Expr expr;
};

/// `temp name: type`, perhaps with a starting value.
struct Temp {
  Name name;
  TypeExpr type;
  std::optional<Expr> start;
};

/// A program's call of a kernel or of another program.
struct Invocation {
  struct Argument {
    std::optional<Name> name;
    Expr value;
  };

  Name callee;
  std::vector<Argument> settings;  ///< Its `<…>` list.
  std::vector<Argument> arguments;
};

struct Statement {
  SourceLoc loc;
  std::variant<Effect, Constant, Binding, Assignment, For, Counted, If, While, Break, Return, Temp, Invocation> node;
};

/// One item of `workgroup`, `tile` or `wave`.
struct Cut {
  enum class Level : uint8_t { Workgroup, Tile, Wave };

  Level level = Level::Workgroup;
  Name dim;
  std::optional<Expr> by;
  std::optional<Expr> into;
};

struct Tune {
  Name name;
  std::vector<Expr> values;
  bool is_range = false;  ///< Then `values` has both ends.
};

/// `dim name = extent`, perhaps `upto limit`; or `dim name like original`.
struct DimDefinition {
  Name name;
  std::optional<Expr> extent;
  std::optional<Expr> limit;
  std::optional<Name> original;
};

/// One line of a `schedule`, with its parts sorted by what they are.
struct Directive {
  Name keyword;
  std::optional<Name> target;
  std::vector<Name> names;
  std::vector<Name> dims;
  std::vector<Expr> numbers;
  Name word;
};

struct Param {
  Name name;
  Access access = Access::In;
  TypeExpr type;
  std::optional<Expr> value;
  bool is_list = false;
};

/// A `kernel`, or a `program`.
struct Kernel {
  Name name;
  bool is_program = false;
  std::vector<Constant> constants;  ///< The `<…>` list,
  size_t settings = 0;              ///< which has this many, and then those among the constraints.
  std::vector<Param> params;
  std::vector<Param> absent;  ///< The optional tensors that sema has taken out of those.
  std::vector<Cut> cuts;
  std::vector<Tune> tunes;
  std::vector<DimDefinition> dims;
  std::vector<Name> invariants;
  std::vector<Expr> requirements;
  std::vector<Expr> assumptions;
  Block body;
  std::vector<Directive> schedule;
};

struct Function {
  Name name;
  std::vector<Name> params;
  Block body;
  std::vector<Expr> defaults;  ///< Of the last parameters.
};

struct File {
  std::vector<Name> imports;
  std::vector<Constant> constants;
  std::vector<Function> functions;
  std::vector<Kernel> kernels;  ///< And programs.
};

/// Calls `visit(const Statement&)` on every statement in and under `block`.
template <typename Visit>
void walk(std::span<const Statement> block, const Visit& visit) {
  for (const Statement& statement : block) {
    visit(statement);
    if (const auto* loop = std::get_if<For>(&statement.node)) walk(loop->body, visit);
    if (const auto* loop = std::get_if<Counted>(&statement.node)) walk(loop->body, visit);
    if (const auto* loop = std::get_if<While>(&statement.node)) walk(loop->body, visit);
    if (const auto* branch = std::get_if<If>(&statement.node)) {
      walk(branch->then, visit);
      walk(branch->otherwise, visit);
    }
  }
}

}  // namespace tkw::syntax
