#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/sim/machine/warp.h"

namespace tkw::sim {

class Symbols;

struct Address {
  Space space = Space::Generic;
  Register base;
  uint64_t offset = 0;

  uint64_t in(const Warp& warp, int lane) const { return warp.get(base, lane) + offset; }
};

using Registers = std::vector<Register>;

/// Reads one statement. An instruction's decoder takes the modifiers that it knows and the operands in their order,
/// and returns the behaviour. Whatever it leaves is an error, so nothing is ignored by accident.
class Decoder {
 public:
  Decoder(Kernel& kernel, Symbols& symbols, const Statement& statement, Instruction& instruction);

  std::string_view name() const { return name_; }
  Kernel& kernel() { return kernel_; }
  Instruction& instruction() { return instruction_; }

  bool take(std::string_view modifier);
  /// The first modifier that is one of these, or nothing.
  std::string_view take_any(std::initializer_list<std::string_view> modifiers);
  std::string_view take_prefixed(std::string_view prefix);
  /// The same, as an index, when one of them must be there.
  size_t choose(std::initializer_list<std::string_view> modifiers);
  Type type();
  Space space();
  std::optional<Rounding> rounding();
  /// The N of `.vN`, or one.
  int vector_length();

  size_t operands_left() const { return statement_.operands.size() - next_; }
  /// The length of the operand `ahead` places on, or zero unless it is a list.
  size_t list_length(size_t ahead) const;
  bool at_predicate();
  bool at_address() const { return operands_left() != 0 && statement_.operands[next_].kind == Operand::Kind::Address; }
  Register input(Type type);
  Register output(Type type);
  /// An operand that is a list, or a single one.
  Registers inputs(Type type);
  Registers outputs(Type type);
  Registers inputs(Type type, size_t count);
  Registers outputs(Type type, size_t count);
  /// `d` or `d|p`. In the first case the predicate is left out.
  std::pair<Register, Register> output_and_predicate(Type type);
  /// `[base + offset]`, or with `coordinates`, `[base, {x, y}]`.
  Address address(Space space, Registers* coordinates = nullptr);
  int64_t immediate();
  std::string_view symbol();
  /// The addresses of the parameters in a call's list.
  std::vector<uint64_t> call_parameters();
  /// A label, or the labels of a branch table.
  const std::vector<uint32_t>& targets();
  Register literal(uint64_t value, Type type);

  /// The instruction waits for the lanes in the next operand, or for the whole warp.
  void converge_members();
  void converge_warp();

  void require(bool holds, std::string_view problem) const {
    if (!holds) reject(problem);
  }
  void require_architecture(int least) const;
  [[noreturn]] void reject(std::string_view problem) const;
  void finish();

 private:
  const Operand& next_operand();
  Register source(const Operand& operand, Type type);
  Register target(const Operand& operand, Type type);
  void check_width(const Operand& operand, Register reg, Type type) const;

  Kernel& kernel_;
  Symbols& symbols_;
  const Statement& statement_;
  Instruction& instruction_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
};

/// The decoder of every instruction whose name is `name`.
struct Opcode {
  std::string_view name;
  Behaviour (*decode)(Decoder&);
};

}  // namespace tkw::sim
