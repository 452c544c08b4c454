#include "compiler/lower/neighbourhood.h"

#include <cstddef>

#include "compiler/lower/global_access.h"

namespace tkw::lower {
namespace {

/// So many blocks, or all, take the pieces of a range in turn.
constexpr int kFetchingBlocks = 128;
constexpr int kPieceBytes = 4096;
/// A producer that keeps fewer registers has none to spare.
constexpr int kRegistersForPolicies = 32;

Word word_at(llvm::Function& entry, size_t offset) {
  return entry.getArg(entry.arg_size() - Neighbourhood::kWords + (offset / sizeof(uint64_t)));
}

Word is_set(Code& code, llvm::Function& entry, size_t offset) { return code.CreateIsNotNull(word_at(entry, offset)); }

Word is_beside(Code& code, llvm::Function& entry) { return is_set(code, entry, offsetof(Neighbourhood, is_beside)); }

Word lesser(Code& code, Word a, int b) { return code.CreateBinaryIntrinsic(llvm::Intrinsic::umin, a, code.i32(b)); }

/// For one thread of block `block`.
void prefetch(Code& code, llvm::Function& entry, Word block) {
  Word first = code.CreateNUWMul(block, code.i32(kPieceBytes));
  Word stride = code.CreateNUWMul(lesser(code, code.special_register("nctaid.x", kMostBlocks), kFetchingBlocks),
                                  code.i32(kPieceBytes));
  for (int i = 0; i < Neighbourhood::kRanges; ++i) {
    const size_t range = offsetof(Neighbourhood, prefetches) + (i * sizeof(Neighbourhood::Range));
    Word bytes = code.CreateTrunc(word_at(entry, range + offsetof(Neighbourhood::Range, bytes)), code.getInt32Ty());
    const auto is_within = [&](const Words& offset) { return code.CreateICmpULT(offset[0], bytes); };
    code.loop({first}, is_within, [&](const Words& offset) {
      Word address = code.CreateAdd(word_at(entry, range), code.CreateZExt(offset[0], code.getInt64Ty()));
      Word size = lesser(code, code.CreateSub(bytes, offset[0]), kPieceBytes);
      code.ptx(".pragma \"nounroll\";", {});
      code.ptx("cp.async.bulk.prefetch.L2.global [$0], $1;", {address, size});
      return Words{code.CreateAdd(offset[0], stride)};
    });
  }
}

}  // namespace

void add_neighbourhood(Variant& variant) {
  for (int word = 0; word < Neighbourhood::kWords; ++word) variant.arguments.emplace_back(NeighbourhoodArgument{word});
}

void start_stage(Code& code, llvm::Function& entry) {
  predicated(code, is_set(code, entry, offsetof(Neighbourhood, is_awaited)), "griddepcontrol.launch_dependents;", {});
  // The wait that it leaves out would also have dropped what its multiprocessor's L1 cache holds of earlier stages.
  predicated(code, is_beside(code, entry), "fence.acq_rel.gpu;", {});
  Word block = code.special_register("ctaid.x", kMostBlocks);
  Word is_first = code.CreateIsNull(code.special_register("tid.x", kMaxWaves * kLanes));
  code.when(code.both(is_first, code.CreateICmpULT(block, code.i32(kFetchingBlocks))),
            [&] { prefetch(code, entry, block); });
}

void follow_earlier_kernels(Code& code, llvm::Function* stage) {
  predicated(code, stage != nullptr ? code.CreateNot(is_beside(code, *stage)) : code.getTrue(), "griddepcontrol.wait;",
             {});
  code.ptx("griddepcontrol.launch_dependents;", {});
  code.keep_order();  // Or loads of read-only tensors could move above the wait.
}

Word cache_policy(Emitter& e, ParamId tensor) {
  const int kept = e.kernel.team.producer_registers;
  if (!e.setting.has_neighbours || tensor.index >= 64 || (kept > 0 && kept < kRegistersForPolicies)) return nullptr;
  Code& code = e.code;
  const auto policy = [&](const char* priority) {
    return code.pure_ptx(std::string("createpolicy.fractional.L2::") + priority + ".b64 $0, 1.0;", {},
                         code.getInt64Ty());
  };
  Word streams = code.CreateIsNotNull(
      code.CreateAnd(word_at(e.entry, offsetof(Neighbourhood, streamed)), uint64_t{1} << tensor.index));
  Word first = policy("evict_first");
  return code.CreateSelect(streams, first, policy("evict_normal"));
}

void outlast_earlier_kernels(Code& code, llvm::Function& entry, const Target& target) {
  // Read afresh, or it would be held through the whole kernel, and be the one value that spills.
  Word block = target.hoards_registers
                   ? code.ptx("mov.u32 $0, %ctaid.x;", {}, std::array<llvm::Type*, 1>{code.getInt32Ty()})[0]
                   : code.special_register("ctaid.x", kMostBlocks);
  Word is_first = code.CreateIsNull(block);
  predicated(code, code.both(is_beside(code, entry), is_first), "griddepcontrol.wait;", {});
}

}  // namespace tkw::lower
