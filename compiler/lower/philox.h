#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>

/// The language's random numbers. Each run of Philox gives a *block* of four words, which is cut into pieces of 8, 16
/// or 32 bits. A piece is handed on in the low bits of an `i32`.
namespace tkw::lower {

using RandomBlock = std::array<llvm::Value*, 4>;

constexpr int pieces_in_block(int bits) { return 128 / bits; }

/// Philox 4x32-10 for the `i64` key `seed`: the block that holds piece `n`.
RandomBlock block_with(llvm::IRBuilder<>& builder, llvm::Value* seed, llvm::Value* n, int bits);

/// Piece `n`, from a block that serves nothing else.
llvm::Value* draw_alone(llvm::IRBuilder<>& builder, llvm::Value* seed, llvm::Value* n, int bits);

/// The top 24 bits of a word, as an `f32` below 1.
llvm::Value* uniform_from(llvm::IRBuilder<>& builder, llvm::Value* word);

}  // namespace tkw::lower
