#include "runtime/sim/instructions/decode.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/symbols.h"

namespace tkw::sim {
namespace {

using OpcodeTable = std::unordered_map<std::string_view, const Opcode*>;

OpcodeTable make_table(std::initializer_list<std::span<const Opcode>> families) {
  OpcodeTable table;
  for (const std::span<const Opcode> family : families) {
    for (const Opcode& opcode : family) table.emplace(opcode.name, &opcode);
  }
  return table;
}

bool has_float_type(std::string_view opcode) {
  const std::optional<Type> type = parse_type(opcode.substr(opcode.rfind('.') + 1));
  return type && type->is_float();
}

/// Names such as `add` are two instructions, told apart by their type.
const Opcode* find_opcode(std::string_view name, std::string_view opcode) {
  static const OpcodeTable floats = make_table({float_opcodes()});
  static const OpcodeTable others =
      make_table({integer_opcodes(), bit_opcodes(), comparison_opcodes(), conversion_opcodes(), move_opcodes(),
                  control_opcodes(), collective_opcodes(), load_store_opcodes(), atomic_opcodes(), barrier_opcodes(),
                  mbarrier_opcodes(), copy_opcodes(), mma_opcodes(), wgmma_opcodes(), tensor_memory_opcodes()});
  const OpcodeTable& table = floats.contains(name) && has_float_type(opcode) ? floats : others;
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

}  // namespace

Kernel decode_entry(const Module& module, const ModuleData& data, const Entry& entry) {
  Kernel kernel{.module = &module, .entry = &entry};
  Symbols symbols(kernel, data);
  kernel.instructions.reserve(entry.statements.size());
  for (const Statement& statement : entry.statements) {
    Instruction& instruction = kernel.instructions.emplace_back();
    Decoder decoder(kernel, symbols, statement, instruction);
    const Opcode* opcode = find_opcode(decoder.name(), statement.opcode);
    if (opcode == nullptr) decoder.reject("the simulator does not know this instruction");
    instruction.run = opcode->decode(decoder);
    decoder.finish();
  }
  rank_instructions(kernel.instructions);
  return kernel;
}

}  // namespace tkw::sim
