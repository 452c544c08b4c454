#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "compiler/format/lexemes.h"

/// What an editor asks about source, which is seldom whole. Nothing here knows the protocol.
namespace tkw::editor {

using format::Lexed;
using format::Lexeme;
using format::Role;

/// A token of one of a program's files.
struct Spot {
  int file = 0;
  int token = 0;

  auto operator<=>(const Spot&) const = default;
};

/// Something that source gives a name.
struct Symbol {
  enum class Kind : uint8_t { Kernel, Program, Function, Constant, Parameter, Dimension, Tuned, Let, Var, Temp };

  Kind kind = Kind::Let;
  Spot spot;  ///< Of its name.
  std::string_view name;
  const Symbol* owner = nullptr;  ///< The kernel, program or function that it is in.
  int from = 0;                   ///< The tokens that it is visible at, if it has an owner.
  int to = 0;

  bool is_entry_point() const { return kind == Kind::Kernel || kind == Kind::Program; }
};

/// Which symbol each name means, by the scopes of the language. Unlike sema it reads dead branches, functions that
/// nothing calls, and text that does not parse.
class Names {
 public:
  /// The files outlive it, and share one set of file-level names.
  explicit Names(const std::vector<Lexed>& files);
  Names(const Names&) = delete;
  Names& operator=(const Names&) = delete;

  const std::map<Spot, Symbol>& symbols() const { return symbols_; }
  /// Every name that has a meaning, declarations included.
  const std::map<Spot, const Symbol*>& uses() const { return uses_; }
  const Symbol* at(Spot spot) const;
  /// What `name` would mean as a value there.
  const Symbol* look_up(Spot spot, std::string_view name) const;
  /// The kernel, program or function that reaches over it.
  const Symbol* owner_of(Spot spot) const;
  /// What the arguments in that bracket are passed to.
  const Symbol* callee_of(Spot bracket) const;

 private:
  void declare_file(int file);
  void declare_heading(const Symbol& owner, int end);
  /// Gives whether it is one of the constraints, which open a kernel.
  bool declare_statement(const Symbol& owner, int first, int end, bool among_constraints);
  const Symbol& declare(Symbol::Kind kind, Spot spot, const Symbol* owner, int from, int to);
  const Symbol* resolve(Spot spot) const;
  const Symbol* resolve_in_schedule(Spot spot, const Symbol& owner) const;

  const std::vector<Lexed>& files_;
  std::map<Spot, Symbol> symbols_;
  std::map<Spot, const Symbol*> uses_;
  std::map<Spot, const Symbol*> owners_;                              ///< By their first tokens.
  std::map<std::pair<std::string_view, Spot>, const Symbol*> local_;  ///< By where they become visible.
  std::map<std::string_view, const Symbol*> global_;
  std::multimap<std::string_view, const Symbol*> entry_points_;
};

/// The token after the statement that has this one.
int end_of_statement(const Lexed& file, int token);

}  // namespace tkw::editor
