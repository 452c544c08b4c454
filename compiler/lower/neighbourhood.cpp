#include "compiler/lower/neighbourhood.h"

#include <cstddef>

#include "compiler/lower/global_access.h"

namespace tkw::lower {
namespace {

constexpr uint32_t kMostBlocks = 1U << 31;
/// So many blocks take pieces of a range in turn. A smaller grid leaves some out rather than take long over them.
constexpr int kFetchingBlocks = 128;
constexpr int kPieceBytes = 4096;

Word word_at(llvm::Function& entry, size_t offset) {
  return entry.getArg(entry.arg_size() - Neighbourhood::kWords + (offset / sizeof(uint64_t)));
}

Word is_beside(Code& code, llvm::Function& entry) {
  return code.CreateIsNotNull(word_at(entry, offsetof(Neighbourhood, is_beside)));
}

/// `ranges` is where they are in the `Neighbourhood`, and `turn` an i32.
void prefetch(Code& code, llvm::Function& entry, size_t ranges, Word turn) {
  code.when(code.CreateICmpULT(turn, code.i32(kFetchingBlocks)), [&] {
    Word first = code.CreateNUWMul(turn, code.i32(kPieceBytes));
    for (int i = 0; i < Neighbourhood::kRanges; ++i) {
      const size_t range = ranges + (i * sizeof(Neighbourhood::Range));
      Word bytes = code.CreateTrunc(word_at(entry, range + offsetof(Neighbourhood::Range, bytes)), code.getInt32Ty());
      code.loop(
          {first}, [&](const Words& offset) { return code.CreateICmpULT(offset[0], bytes); },
          [&](const Words& offset) {
            Word address = code.CreateAdd(word_at(entry, range), code.CreateZExt(offset[0], code.getInt64Ty()));
            Word left = code.CreateSub(bytes, offset[0]);
            Word size = code.CreateBinaryIntrinsic(llvm::Intrinsic::umin, left, code.i32(kPieceBytes));
            code.ptx("cp.async.bulk.prefetch.L2.global [$0], $1;", {address, size});
            return Words{code.CreateAdd(offset[0], code.i32(int64_t{kFetchingBlocks} * kPieceBytes))};
          });
    }
  });
}

}  // namespace

void add_neighbourhood(Variant& variant) {
  for (int word = 0; word < Neighbourhood::kWords; ++word) variant.arguments.emplace_back(NeighbourhoodArgument{word});
}

void start_stage(Code& code, llvm::Function& entry) {
  // The wait that it leaves out would also have dropped what its multiprocessor's L1 cache holds of earlier stages.
  predicated(code, is_beside(code, entry), "fence.acq_rel.gpu;", {});
  code.when(code.CreateIsNull(code.special_register("tid.x", 1024)), [&] {
    prefetch(code, entry, offsetof(Neighbourhood, first), code.special_register("ctaid.x", kMostBlocks));
  });
}

void follow_earlier_kernels(Code& code, llvm::Function* stage) {
  predicated(code, stage != nullptr ? code.CreateNot(is_beside(code, *stage)) : code.getTrue(), "griddepcontrol.wait;",
             {});
  code.ptx("griddepcontrol.launch_dependents;", {});
  code.keep_order();  // Or loads of read-only tensors could move above the wait.
}

void end_stage(Code& code, llvm::Function& entry) {
  Word block = code.special_register("ctaid.x", kMostBlocks);
  Word from_last = code.CreateAdd(code.special_register("nctaid.x", kMostBlocks), code.CreateNot(block));
  prefetch(code, entry, offsetof(Neighbourhood, last), from_last);
  // The next kernel waits for this one alone, so this one must not end before those that it ran beside.
  predicated(code, code.both(is_beside(code, entry), code.CreateIsNull(from_last)), "griddepcontrol.wait;", {});
}

void end_loads(Emitter& e, int wave) {
  if (!e.setting.has_neighbours) return;
  e.code.when(e.code.CreateICmpEQ(e.threads.wave(), e.code.i32(wave)),
              [&] { e.threads.in_one_lane([&] { end_stage(e.code, e.entry); }); });
}

}  // namespace tkw::lower
