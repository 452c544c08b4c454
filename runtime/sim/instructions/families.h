#pragma once

#include "runtime/sim/instructions/decoder.h"

/// The instruction set, a family to a file.
namespace tkw::sim {

std::span<const Opcode> integer_opcodes();
std::span<const Opcode> bit_opcodes();
std::span<const Opcode> float_opcodes();
std::span<const Opcode> comparison_opcodes();
std::span<const Opcode> conversion_opcodes();
std::span<const Opcode> move_opcodes();
std::span<const Opcode> control_opcodes();
std::span<const Opcode> collective_opcodes();
std::span<const Opcode> load_store_opcodes();
std::span<const Opcode> atomic_opcodes();
std::span<const Opcode> barrier_opcodes();
std::span<const Opcode> mbarrier_opcodes();
std::span<const Opcode> copy_opcodes();
std::span<const Opcode> mma_opcodes();
std::span<const Opcode> wgmma_opcodes();
std::span<const Opcode> tensor_memory_opcodes();

/// What follows `cp.async.bulk` or `cp.reduce.async.bulk`.
Behaviour decode_bulk_copy(Decoder& d, bool reduces);
/// What follows `cp.async.mbarrier`.
Behaviour decode_copy_arrival(Decoder& d);
/// What follows `tcgen05.mma`, for a group of so many blocks.
Behaviour decode_tensor_product(Decoder& d, int blocks);
Behaviour decode_call(Decoder& d);

}  // namespace tkw::sim
