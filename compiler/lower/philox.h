#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>
#include <span>

namespace tkw::lower {

/// The four words of Philox 4x32-10 for the `i64` key `seed` and the counter `n / 4`.
std::array<llvm::Value*, 4> philox(llvm::IRBuilder<>& builder, llvm::Value* seed, llvm::Value* n);

/// The language's `uniform`: the top 24 bits of the word that the `i32` `index`, from 0 to 3, picks, as an `f32`.
llvm::Value* uniform_from(llvm::IRBuilder<>& builder, std::span<llvm::Value* const, 4> words, llvm::Value* index);

}  // namespace tkw::lower
