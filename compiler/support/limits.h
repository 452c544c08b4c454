#pragma once

#include <cstddef>

/// What the compiler accepts, far above real use. docs/language.md lists the same figures.
namespace tkw::limits {

inline constexpr size_t kSourceBytes = size_t{2} << 20;  ///< Of a program, its imports included.
inline constexpr int kFiles = 256;
inline constexpr size_t kNameBytes = 1024;
inline constexpr int kNesting = 128;          ///< Of brackets and blocks.
inline constexpr int kExpressionDepth = 512;  ///< Of operators, counted through calls and constants.
inline constexpr int kCallDepth = 64;
inline constexpr int kSteps = 250'000;  ///< Expressions and statements in a program, after inlining.
inline constexpr int kFormulaNodes = 4096;
inline constexpr int kDomainSize = 4096;
inline constexpr int kKernels = 1024;
inline constexpr int kParameters = 256;
inline constexpr int kOptionals = 6;  ///< The optional tensors of an entry point that no `-D` settles.
inline constexpr int kSymbols = 32;
inline constexpr int kConditions = 256;  ///< Conjuncts of `assume`, and those of `require`.
inline constexpr int kDirectives = 256;
inline constexpr int kCarried = 1024;          ///< The `var`s that one loop or branch assigns.
inline constexpr int kOperations = 32'768;     ///< Of a kernel after inlining, and those that unrolling adds.
inline constexpr int kInstructions = 262'144;  ///< Operations times the elements that a thread holds of each.
inline constexpr int kRank = 8;
inline constexpr int kErrors = 20;

}  // namespace tkw::limits
