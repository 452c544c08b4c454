#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "compiler/ir/opcode.h"

/// The table of operations: all that the printer, the verifier and the analyses need to know of one.
namespace tkw::ir {

/// What is guaranteed of a kernel. Each phase keeps the guarantees of those before it, and the verifier checks them.
enum class Phase : uint8_t {
  Checked,     ///< As sema builds it.
  Indexed,     ///< Loops are counted, positions are sums of coordinates, and absence is explicit in masks.
  Bounded,     ///< No `Where` is left.
  LaidOut,     ///< Each tile that needs registers has a layout, which covers it with the team's threads.
  Predicated,  ///< Tiles change threads only through shared memory, and accesses check no bounds but their masks.
  Allocated,   ///< Each buffer in use has its offset.
};

enum class Category : uint8_t {
  Leaf,         ///< It has no operands, and is known without running anything.
  Elementwise,  ///< Each element of the result depends only on the same element of each operand.
  AcrossTile,   ///< It combines or moves the elements of a tile, as the language's reductions and products do.
  Access,       ///< To a tensor, with the operands that op.h lists.
  Control,      ///< It has regions, and the effects of what they hold.
  Other,
};

/// What an operation does besides giving its results. One that only reads is dead if they are.
enum Effects : uint8_t {
  kPure = 0,
  kReadsGlobal = 1 << 0,
  kWritesGlobal = 1 << 1,
  kReadsShared = 1 << 2,   ///< Those of its operands that are shared tiles.
  kWritesShared = 1 << 3,  ///< Likewise.
  kSynchronises = 1 << 4,
  kObservable = 1 << 5,    ///< It shows outside the kernel, though not in any tensor.
  kConstrains = 1 << 6,    ///< It tells a later pass something about its block.
  kWritesTensor = 1 << 7,  ///< Its operand in tensor memory.
};

/// Of an elementwise operation. Without one of the first three, it takes any arithmetic type.
enum Traits : uint8_t {
  kOnFloats = 1 << 0,
  kOnIntegers = 1 << 1,
  kOnBooleans = 1 << 2,  ///< As well.
  kTests = 1 << 3,       ///< It gives a boolean.
  kCommutes = 1 << 4,
  kInexact = 1 << 5,  ///< It is not correctly rounded.
  kCostly = 1 << 6,   ///< Too long to compute again at each use.
};

/// The fields of `Attributes` that an operation may set. Any may have a `layout`, and any with an f32 result an
/// `accuracy`; `unlikely` and `cold` are for elementwise ones.
enum Fields : uint32_t {
  kNumber = 1 << 0,
  kDims = 1 << 1,
  kParam = 1 << 2,
  kSymbol = 1 << 3,
  kCombiner = 1 << 4,
  kReversed = 1 << 5,
  kText = 1 << 6,
  kSpecial = 1 << 7,
  kArgument = 1 << 8,
  kInFlight = 1 << 9,
  kReach = 1 << 10,
  kFenced = 1 << 11,
  kProduct = 1 << 12,
  kTransfer = 1 << 13,
  kBuffer = 1 << 14,
  kChannel = 1 << 15,
  kRemote = 1 << 16,
  kCombines = 1 << 17,
  kAssembly = 1 << 18,
  kFunction = 1 << 19,
  kSources = 1 << 20,
};

/// The first and the last phase in which a kernel may have an operation.
struct Lifetime {
  Phase first;
  Phase last;
};

struct Operation {
  static constexpr int kAny = -1;

  Opcode code;
  std::string_view name;  ///< In printed IR.
  Category category;
  int operands;  ///< How many.
  int effects;
  int traits;
  int fields;
  Lifetime lifetime;
};

namespace table {

using enum Category;
inline constexpr int kAny = Operation::kAny;
inline constexpr Lifetime kAlways = {Phase::Checked, Phase::Allocated};
inline constexpr Lifetime kInSource = {Phase::Checked, Phase::Checked};
inline constexpr Lifetime kUntilBounds = {Phase::Checked, Phase::Indexed};
inline constexpr Lifetime kUntilLayouts = {Phase::Checked, Phase::Bounded};
inline constexpr Lifetime kUntilCollectives = {Phase::Checked, Phase::LaidOut};
inline constexpr Lifetime kUntilPredicates = {Phase::Indexed, Phase::LaidOut};
inline constexpr Lifetime kFromIndices = {Phase::Indexed, Phase::Allocated};
inline constexpr Lifetime kOncePredicated = {Phase::Predicated, Phase::Allocated};

inline constexpr auto kOperations = std::to_array<Operation>({
    {Opcode::Constant, "constant", Leaf, 0, kPure, 0, kNumber, kAlways},
    {Opcode::Symbol, "symbol", Leaf, 0, kPure, 0, kSymbol, kInSource},
    {Opcode::Scalar, "scalar", Leaf, 0, kPure, 0, kParam, kAlways},
    {Opcode::Extent, "extent", Leaf, 0, kPure, 0, kDims, kAlways},
    {Opcode::Position, "position", Leaf, 0, kPure, 0, kDims, kInSource},
    {Opcode::Group, "group", Leaf, 0, kPure, 0, kDims, kAlways},
    {Opcode::Neg, "neg", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Not, "not", Elementwise, 1, kPure, kOnIntegers | kOnBooleans, 0, kAlways},
    {Opcode::Abs, "abs", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Floor, "floor", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Ceil, "ceil", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Round, "round", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Sqrt, "sqrt", Elementwise, 1, kPure, kOnFloats, 0, kAlways},
    {Opcode::Rsqrt, "rsqrt", Elementwise, 1, kPure, kOnFloats | kInexact, 0, kAlways},
    {Opcode::Exp, "exp", Elementwise, 1, kPure, kOnFloats | kInexact, 0, kAlways},
    {Opcode::Exp2, "exp2", Elementwise, 1, kPure, kOnFloats | kInexact, 0, kAlways},
    {Opcode::Log, "log", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Log2, "log2", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Log1p, "log1p", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Expm1, "expm1", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Sin, "sin", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Cos, "cos", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Tanh, "tanh", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Erf, "erf", Elementwise, 1, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::Sigmoid, "sigmoid", Elementwise, 1, kPure, kOnFloats | kInexact, 0, kAlways},
    {Opcode::IsNan, "isnan", Elementwise, 1, kPure, kOnFloats | kTests, 0, kAlways},
    {Opcode::PopCount, "popcount", Elementwise, 1, kPure, kOnIntegers, 0, kAlways},
    {Opcode::Clz, "clz", Elementwise, 1, kPure, kOnIntegers, 0, kAlways},
    {Opcode::Add, "add", Elementwise, 2, kPure, kCommutes, 0, kAlways},
    {Opcode::Sub, "sub", Elementwise, 2, kPure, 0, 0, kAlways},
    {Opcode::Mul, "mul", Elementwise, 2, kPure, kCommutes, 0, kAlways},
    {Opcode::MulHi, "mulhi", Elementwise, 2, kPure, kOnIntegers | kCommutes, 0, kAlways},
    {Opcode::Div, "div", Elementwise, 2, kPure, 0, 0, kAlways},
    {Opcode::Mod, "mod", Elementwise, 2, kPure, 0, 0, kAlways},
    {Opcode::CeilDiv, "ceil_div", Elementwise, 2, kPure, kOnIntegers, 0, kAlways},
    {Opcode::Min, "min", Elementwise, 2, kPure, kCommutes, 0, kAlways},
    {Opcode::Max, "max", Elementwise, 2, kPure, kCommutes, 0, kAlways},
    {Opcode::Pow, "pow", Elementwise, 2, kPure, kOnFloats | kInexact | kCostly, 0, kAlways},
    {Opcode::And, "and", Elementwise, 2, kPure, kOnIntegers | kOnBooleans | kCommutes, 0, kAlways},
    {Opcode::Or, "or", Elementwise, 2, kPure, kOnIntegers | kOnBooleans | kCommutes, 0, kAlways},
    {Opcode::Xor, "xor", Elementwise, 2, kPure, kOnIntegers | kOnBooleans | kCommutes, 0, kAlways},
    {Opcode::Shl, "shl", Elementwise, 2, kPure, kOnIntegers, 0, kAlways},
    {Opcode::Shr, "shr", Elementwise, 2, kPure, kOnIntegers, 0, kAlways},
    {Opcode::Eq, "eq", Elementwise, 2, kPure, kTests | kOnBooleans | kCommutes, 0, kAlways},
    {Opcode::Ne, "ne", Elementwise, 2, kPure, kTests | kOnBooleans | kCommutes, 0, kAlways},
    {Opcode::Lt, "lt", Elementwise, 2, kPure, kTests, 0, kAlways},
    {Opcode::Le, "le", Elementwise, 2, kPure, kTests, 0, kAlways},
    {Opcode::Fma, "fma", Elementwise, 3, kPure, 0, 0, kAlways},
    {Opcode::Select, "select", Elementwise, 3, kPure, 0, 0, kAlways},
    {Opcode::Convert, "convert", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Bitcast, "bitcast", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Broadcast, "broadcast", Elementwise, 1, kPure, 0, 0, kAlways},
    {Opcode::Uniform, "uniform", Elementwise, 2, kPure, 0, 0, kAlways},
    {Opcode::RandomBits, "random_bits", Elementwise, 2, kPure, 0, 0, kAlways},
    {Opcode::Ptx, "ptx", Elementwise, kAny, kPure, kCostly, kText | kNumber | kAssembly, kAlways},
    {Opcode::WithDerivative, "with_derivative", Elementwise, kAny, kPure, kOnFloats, 0, kInSource},
    {Opcode::Reduce, "reduce", AcrossTile, 1, kPure, 0, kDims | kCombiner, kAlways},
    {Opcode::ArgReduce, "arg_reduce", AcrossTile, 2, kPure, 0, kDims | kCombiner, kInSource},
    {Opcode::TopK, "topk", AcrossTile, 4, kPure, 0, kDims, kInSource},
    {Opcode::ArgSort, "argsort", AcrossTile, 2, kPure, 0, kDims | kReversed, kUntilBounds},
    {Opcode::Scan, "scan", AcrossTile, 1, kPure, 0, kDims | kCombiner | kReversed, kUntilCollectives},
    {Opcode::ReduceWith, "reduce_with", AcrossTile, kAny, kPure, 0, kDims | kReversed | kFunction, kAlways},
    {Opcode::ScanWith, "scan_with", AcrossTile, kAny, kPure, 0, kDims | kReversed | kFunction, kAlways},
    {Opcode::Inverse, "inverse", AcrossTile, 1, kPure, 0, kDims, kInSource},
    {Opcode::Mma, "mma", AcrossTile, kAny, kReadsShared, 0, kProduct | kBuffer | kChannel, kAlways},
    {Opcode::Gather, "gather", AcrossTile, kAny, kPure, 0, kDims, kUntilLayouts},
    {Opcode::Load, "load", Access, kAny, kReadsGlobal, 0, kDims | kParam | kTransfer, kAlways},
    {Opcode::Store, "store", Access, kAny, kWritesGlobal, 0, kDims | kParam | kTransfer, kAlways},
    {Opcode::Atomic, "atomic", Access, kAny, kReadsGlobal | kWritesGlobal, 0,
     kDims | kParam | kTransfer | kCombiner | kBuffer, kAlways},
    {Opcode::Print, "print", Other, kAny, kObservable, 0, kDims | kText, kAlways},
    {Opcode::Assert, "assert", Other, 1, kObservable, 0, kText, kAlways},
    {Opcode::Ragged, "ragged", Other, 1, kConstrains, 0, kDims, kInSource},
    {Opcode::For, "for", Control, kAny, kPure, 0, kDims | kReversed, kInSource},
    {Opcode::Where, "where", Other, kAny, kConstrains, 0, 0, kUntilBounds},
    {Opcode::If, "if", Control, 1, kPure, 0, 0, kAlways},
    {Opcode::While, "while", Control, kAny, kPure, 0, 0, kAlways},
    {Opcode::Yield, "yield", Other, kAny, kPure, 0, 0, kAlways},
    {Opcode::Loop, "loop", Control, kAny, kPure, 0, kDims, kFromIndices},
    {Opcode::Iota, "iota", Leaf, 0, kPure, 0, kDims, kFromIndices},
    {Opcode::Argument, "argument", Leaf, 0, kPure, 0, kArgument, kFromIndices},
    {Opcode::Special, "special", Leaf, 0, kPure, 0, kSpecial, kFromIndices},
    {Opcode::Relayout, "relayout", Other, 1, kPure, 0, 0, kUntilPredicates},
    {Opcode::Reshape, "reshape", Other, 1, kPure, 0, kDims, kFromIndices},
    {Opcode::Shuffle, "shuffle", Other, 1, kPure, 0, kSources, kFromIndices},
    {Opcode::Sort, "sort", Other, 1, kPure, 0, kNumber | kDims, kFromIndices},
    {Opcode::OrderPairs, "order_pairs", Other, 1, kPure, 0, kNumber | kDims, kFromIndices},
    {Opcode::Partial, "partial", Other, 1, kPure, 0, kDims | kCombiner, kFromIndices},
    {Opcode::WaveReduce, "wave_reduce", Other, 1, kPure, 0, kCombiner, kFromIndices},
    {Opcode::Share, "share", Other, kAny, kSynchronises, 0, 0, kFromIndices},
    {Opcode::Buffer, "buffer", Other, 0, kPure, 0, kBuffer, kFromIndices},
    {Opcode::SharedLoad, "shared_load", Other, kAny, kReadsShared, 0, kDims | kTransfer, kFromIndices},
    {Opcode::Fragments, "fragments", Other, 1, kReadsShared, 0, kNumber | kDims | kProduct, kOncePredicated},
    {Opcode::SharedStore, "shared_store", Other, 2, kWritesShared, 0, kTransfer | kChannel | kRemote, kFromIndices},
    {Opcode::CopyIn, "copy_in", Access, kAny, kReadsGlobal | kWritesShared, 0,
     kDims | kParam | kTransfer | kChannel | kText, kFromIndices},
    {Opcode::CopyOut, "copy_out", Access, kAny, kWritesGlobal | kWritesShared, 0,
     kDims | kParam | kTransfer | kCombiner | kCombines, kFromIndices},
    {Opcode::Warm, "warm", Other, kAny, kObservable, 0, kDims | kParam | kTransfer | kText, kOncePredicated},
    {Opcode::Acquire, "acquire", Other, 0, kSynchronises, 0, kChannel | kText, kOncePredicated},
    {Opcode::Commit, "commit", Other, kAny, kSynchronises, 0, kChannel | kText, kOncePredicated},
    {Opcode::Wait, "wait", Other, 0, kSynchronises, 0, kChannel | kText, kFromIndices},
    {Opcode::Release, "release", Other, 0, kSynchronises, 0, kChannel | kText, kOncePredicated},
    {Opcode::Skip, "skip", Other, 0, kSynchronises, 0, kChannel | kText, kOncePredicated},
    {Opcode::Await, "await", Other, kAny, kSynchronises | kReadsShared, 0, kInFlight, kOncePredicated},
    {Opcode::TensorStore, "tensor_store", Other, 2, kWritesTensor, 0, kProduct, kOncePredicated},
    {Opcode::Mend, "mend", Other, kAny, kReadsShared, 0, kProduct, kOncePredicated},
    {Opcode::Roles, "roles", Control, 0, kPure, 0, 0, kOncePredicated},
    {Opcode::TakeTurn, "take_turn", Other, 0, kSynchronises, 0, 0, kOncePredicated},
    {Opcode::PassTurn, "pass_turn", Other, 0, kSynchronises, 0, 0, kOncePredicated},
    {Opcode::Barrier, "barrier", Other, 0, kSynchronises, 0, kReach | kText, kFromIndices},
    {Opcode::ProxyFence, "proxy_fence", Other, 0, kSynchronises, 0, kFenced | kText, kOncePredicated},
    {Opcode::Follow, "follow", Other, 0, kSynchronises, 0, 0, kOncePredicated},
    {Opcode::DrainStores, "drain_stores", Other, 0, kSynchronises, 0, 0, kOncePredicated},
});

constexpr bool has_every_opcode_in_order() {
  for (size_t i = 0; i < kOperations.size(); ++i) {
    if (kOperations[i].code != static_cast<Opcode>(i)) return false;
  }
  return kOperations.size() == kOpcodeCount;
}
static_assert(has_every_opcode_in_order(), "each opcode needs a row, which says what its effects are");

}  // namespace table

constexpr const Operation& operation_of(Opcode code) { return table::kOperations[static_cast<size_t>(code)]; }

constexpr std::string_view name_of(Opcode code) { return operation_of(code).name; }
std::optional<Opcode> parse_opcode(std::string_view name);

constexpr bool is_leaf(Opcode code) { return operation_of(code).category == Category::Leaf; }
constexpr bool is_elementwise(Opcode code) { return operation_of(code).category == Category::Elementwise; }
constexpr bool is_across_tile(Opcode code) { return operation_of(code).category == Category::AcrossTile; }
constexpr bool is_access(Opcode code) { return operation_of(code).category == Category::Access; }
constexpr bool is_control(Opcode code) { return operation_of(code).category == Category::Control; }

/// Whether it has any of these.
constexpr bool has_effects(Opcode code, int effects) { return (operation_of(code).effects & effects) != 0; }
constexpr bool has_trait(Opcode code, Traits trait) { return (operation_of(code).traits & trait) != 0; }

constexpr bool is_comparison(Opcode code) { return has_trait(code, kTests) && operation_of(code).operands == 2; }
constexpr bool is_draw(Opcode code) { return code == Opcode::Uniform || code == Opcode::RandomBits; }
constexpr bool has_function(Opcode code) { return (operation_of(code).fields & kFunction) != 0; }
constexpr bool is_scan(Opcode code) { return code == Opcode::Scan || code == Opcode::ScanWith; }
constexpr bool writes_global(Opcode code) { return has_effects(code, kWritesGlobal); }

}  // namespace tkw::ir
