// `uniform` on a tile. One run of Philox serves four consecutive numbers.

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Support/KnownBits.h>

#include "compiler/lower/philox.h"
#include "compiler/lower/values.h"

namespace tkw::lower {

Word Values::draw_in_run(const Op& op, const Site& site) {
  constexpr int kWords = 4;
  const ValueId n = op.operands[1];
  DimId dim;
  for (const DimId each : kernel_.type(n).dims) {
    if (kernel_[n].home == Home::None && linear(n) && linear(n)->coefficients.at(each) == 1) dim = each;
  }
  if (!dim) return nullptr;

  const int within = site.offset[dim] % kWords;
  const Site start{site.origin, moved(site.offset, dim, -within)};
  Word seed = at(op.operands[0], site);
  Word base = at(n, {site.origin, moved(site.offset, dim, -site.offset[dim])});
  const auto block_at = [&](int offset) {
    const auto [entry, fresh] = draws_.try_emplace({seed, base, offset});
    if (fresh) {
      entry->second = philox(code_, seed, code_.CreateAdd(base, code_.i64(offset)));
      code_.on_leaving([this, entry] { draws_.erase(entry); });
    }
    return entry->second;
  };
  const bool aligned =
      kernel_[dim].padded % kWords == 0 && indexing.at_run_start(n, dim, kWords).is_multiple_of(kWords);
  Word phase = code_.CreateAnd(aligned ? threads_.coordinate(start, dim) : code_.CreateTrunc(base, code_.getInt32Ty()),
                               kWords - 1);
  const uint64_t latest =
      llvm::computeKnownBits(phase, code_.GetInsertBlock()->getDataLayout()).getMaxValue().getZExtValue();

  // The element's word for each phase that the run may start in.
  std::array<Word, kWords> words{};
  for (int i = 0; i < kWords; ++i) {
    const int place = std::min(i, static_cast<int>(latest)) + within;
    words[i] = block_at(start.offset[dim] + (place / kWords * kWords))[place % kWords];
  }
  return uniform_from(code_, words, phase);
}

}  // namespace tkw::lower
