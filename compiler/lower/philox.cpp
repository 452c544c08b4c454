#include "compiler/lower/philox.h"

#include <array>
#include <bit>

namespace tkw::lower {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;

// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
constexpr int kRounds = 10;
constexpr std::array<uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

struct Halves {
  Value* low;
  Value* high;
};

Halves split(Builder& b, Value* wide) {
  return {b.CreateTrunc(wide, b.getInt32Ty()), b.CreateTrunc(b.CreateLShr(wide, 32), b.getInt32Ty())};
}

Halves multiply(Builder& b, Value* word, uint32_t multiplier) {
  return split(b, b.CreateMul(b.CreateZExt(word, b.getInt64Ty()), b.getInt64(multiplier)));
}

Value* mix(Builder& b, Value* x, Value* y, Value* key) { return b.CreateXor(b.CreateXor(x, y), key); }

}  // namespace

RandomBlock block_with(Builder& builder, Value* seed, Value* n, int bits) {
  Builder& b = builder;
  Halves key = split(b, seed);
  const Halves counter = split(b, b.CreateAShr(n, std::countr_zero<unsigned>(pieces_in_block(bits))));
  std::array<Value*, 4> state = {counter.low, counter.high, b.getInt32(0), b.getInt32(0)};
  for (int round = 0; round < kRounds; ++round) {
    const Halves first = multiply(b, state[0], kMultipliers[0]);
    const Halves second = multiply(b, state[2], kMultipliers[1]);
    state = {mix(b, second.high, state[1], key.low), second.low, mix(b, first.high, state[3], key.high), first.low};
    key = {b.CreateAdd(key.low, b.getInt32(kKeySteps[0])), b.CreateAdd(key.high, b.getInt32(kKeySteps[1]))};
  }
  return state;
}

Value* draw_alone(Builder& builder, Value* seed, Value* n, int bits) {
  Builder& b = builder;
  const RandomBlock words = block_with(b, seed, n, bits);
  Value* first_bit = b.CreateMul(b.CreateTrunc(n, b.getInt32Ty()), b.getInt32(bits));
  Value* odd = b.CreateIsNotNull(b.CreateAnd(first_bit, 32));
  Value* lower = b.CreateSelect(odd, words[1], words[0]);
  Value* upper = b.CreateSelect(odd, words[3], words[2]);
  Value* word = b.CreateSelect(b.CreateIsNotNull(b.CreateAnd(first_bit, 64)), upper, lower);
  return b.CreateLShr(word, b.CreateAnd(first_bit, 31));
}

Value* uniform_from(Builder& builder, Value* word) {
  Builder& b = builder;
  Value* top_bits = b.CreateUIToFP(b.CreateLShr(word, 8), b.getFloatTy());
  return b.CreateFMul(top_bits, llvm::ConstantFP::get(b.getFloatTy(), 0x1p-24));
}

}  // namespace tkw::lower
