#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sim/ptx/types.h"

/// PTX as it is written. Every view points into the text that was parsed.
namespace tkw::sim {

struct Operand {
  enum class Kind : uint8_t {
    Name,     ///< `name + value`, or `!name`.
    Integer,  ///< `value`.
    Single,   ///< `value` is the bits of an `f32`.
    Double,   ///< `value` is the bits of an `f64`.
    Address,  ///< `[items]`.
    List,     ///< `{items}`, `(items)` or `item|item`.
  };

  Kind kind = Kind::Name;
  bool negated = false;
  std::string_view name;
  uint64_t value = 0;
  std::vector<Operand> items;
};

/// What `.loc` said. A line of zero is no position.
struct SourcePosition {
  int file = 0;
  int line = 0;
  int column = 0;
};

struct Statement {
  std::string_view opcode;  ///< With its modifiers.
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  int scope = 0;
  int line = 0;
  std::string_view spelling;
  SourcePosition source;
};

struct Variable {
  std::string_view name;
  Space space = Space::Register;
  Type type;
  uint32_t registers = 0;  ///< The N of `%r<N>`.
  uint64_t bytes = 0;      ///< Zero for an array of no stated size.
  uint64_t alignment = 1;
  std::vector<std::byte> initial;
};

struct Scope {
  int parent = -1;
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, uint32_t> labels;  ///< Indices of statements.
  std::map<std::string_view, std::vector<Operand>> branch_tables;
};

struct Entry {
  std::string_view name;
  std::vector<Variable> parameters;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
  int required_threads = 0;  ///< This and the next three are zero unless a directive gives them.
  int max_threads = 0;
  int max_registers = 0;
  int required_cluster = 0;
  int min_blocks = 1;
};

struct Module {
  int version = 0;        ///< 87 for PTX 8.7.
  int architecture = 0;   ///< 90 for `sm_90` and `sm_90a`.
  bool specific = false;  ///< The `a`.
  std::vector<Variable> variables;
  std::vector<Entry> entries;
  std::map<int, std::string> files;
};

/// Throws a `Fault` at malformed text.
Module parse_module(std::string_view ptx);

}  // namespace tkw::sim
