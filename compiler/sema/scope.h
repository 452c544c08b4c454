#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/op.h"
#include "compiler/syntax/tree.h"

namespace tkw::sema {

struct Builtin;
struct Scope;
struct TensorRef;

/// A value, with what the type rules need beyond its IR type.
struct Tile {
  enum class Nature : uint8_t {
    Typed,
    Literal,  ///< Made of numbers and `tune` symbols. It is an i64 or an f64 until its context gives it a type.
    Choice,   ///< A `?:` between literals, whose arms take a type as they would.
  };

  ir::ValueId value;
  SourceLoc loc;
  Nature nature = Nature::Typed;
  bool is_quotient = false;  ///< Of an integer division, so it must not become a float unasked.
  /// For an f32 that is made of literals and integers alone, such as `1.0 / N`: the same computed in f64, which is
  /// what it converts to.
  ir::ValueId in_f64;

  bool is_typed() const { return nature == Nature::Typed; }
};

struct Variable {
  std::string name;
  ir::Type type;
  ir::ValueId current;
  int assignments = 0;
};

/// A constant that may be used before its definition, so that each use evaluates it.
struct Deferred {
  struct Known {
    Element element;
    Number number;
    std::optional<Number> in_f64;
    Tile traits;
  };

  const syntax::Constant* constant = nullptr;
  Scope* scope = nullptr;
  bool in_progress = false;
  bool failed = false;
  std::optional<Known> known;  ///< If it proved to be a plain number.
};

/// Stands for what had an error, so that its uses report no more.
struct Poison {};

/// An optional tensor that is left out, or the word for one.
struct Absent {
  std::string name;
};
inline constexpr std::string_view kNone = "none";

/// What an expression denotes. The last three are what only a name can: looking one up gives its value.
struct Entity {
  using Tuple = std::vector<Entity>;

  std::variant<Poison, Absent, Tile, ir::ParamId, DimId, Element, std::string, Tuple, const syntax::Function*,
               const Builtin*, std::shared_ptr<const TensorRef>, ir::SymbolId, std::shared_ptr<Variable>,
               std::shared_ptr<Deferred>>
      meaning;
  SourceLoc loc;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&meaning);
  }
};

struct Scope {
  Scope* parent = nullptr;
  std::map<std::string, Entity, std::less<>> names;

  const Entity* find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) return &found->second;
    }
    return nullptr;
  }
};

}  // namespace tkw::sema
