// Random numbers on a tile. A thread runs Philox once for each block that its elements draw from, wherever in the tile
// they lie.
//
// The number that an element draws is written out in terms of the bits of the thread's coordinates. Elements whose
// numbers then differ only by a constant are a series. Its *phase* is the place within a block of its number 0: often
// a constant, and otherwise one of a few values, among whose words the thread selects.

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Support/KnownBits.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/lower/philox.h"
#include "compiler/lower/values.h"
#include "compiler/support/arithmetic.h"

namespace tkw::lower {
namespace {

using symbolic::Expr;

/// With a variable for each bit that may be set, so that quotients and remainders by powers of two come out.
Expr bits_of_coordinate(const Code& code, DimId dim, const Origin::Coordinate& coordinate) {
  constexpr int kUnusedVariables = -100'000;
  const llvm::KnownBits known = llvm::computeKnownBits(coordinate.value, code.GetInsertBlock()->getDataLayout());
  Expr sum;
  for (int bit = 0; coordinate.reach >> bit != 0; ++bit) {
    if (!known.Zero[bit])
      sum = sum + (Expr::variable(kUnusedVariables - (32 * dim.index) - bit, {0, 1}) * (int64_t{1} << bit));
  }
  return sum;
}

/// The multiples of `step` up to `last`.
struct Phases {
  int step;
  int last;
};

Phases phases_of(const Expr& number, int pieces) {
  Expr within;
  int64_t step = pieces;
  for (const symbolic::Term& term : number.terms()) {
    if (term.coefficient % pieces == 0) continue;
    within = within + Expr::from_term(term);
    step = std::gcd(step, term.coefficient % pieces);
  }
  const symbolic::Range range = within.range();
  return {static_cast<int>(step),
          static_cast<int>(symbolic::Range{0, pieces - 1}.contains(range) ? range.max : pieces - step)};
}

}  // namespace

std::optional<Expr> Values::in_thread(ValueId integer, const Site& site) {
  const Expr whole = indexing.modular(integer);
  const auto is_tile = [&](int variable) {
    const ValueId unknown = analysis::Indexing::value_behind(variable);
    return unknown && !kernel_.type(unknown).is_scalar();
  };
  if (whole.mentions(is_tile)) return std::nullopt;
  std::map<int, Expr> coordinates;
  for (const DimId dim : kernel_.type(integer).dims) {
    const auto own = site.origin.coordinates.find(dim);
    coordinates[analysis::Indexing::variable_of(dim)] =
        (own == site.origin.coordinates.end() ? Expr() : bits_of_coordinate(code_, dim, own->second)) +
        site.offset[dim];
  }
  Expr expr = substitute(whole, [&](int variable) {
    return coordinates.contains(variable) ? coordinates.at(variable) : indexing.as_multiple(variable);
  });
  return expr.valid() ? std::optional(std::move(expr)) : std::nullopt;
}

Values::Series& Values::series_of(const Op& draw, const Site& site, const Expr& number, int bits) {
  Series wanted{at(draw.operands[0], site), bits, number - number.constant()};
  for (const auto& [dim, coordinate] : site.origin.coordinates) {
    if (kernel_.type(draw.operands[1]).dims.contains(dim)) wanted.thread.emplace(dim, coordinate.value);
  }
  const auto found = std::ranges::find_if(series_, [&](const Series& each) {
    return each.seed == wanted.seed && each.bits == bits && each.thread == wanted.thread && each.start == wanted.start;
  });
  if (found != series_.end()) return *found;
  wanted.first = code_.CreateSub(at(draw.operands[1], site), code_.i64(number.constant()));
  code_.on_leaving([this] { series_.pop_back(); });
  return series_.emplace_back(std::move(wanted));
}

Word Values::piece_in_series(const Op& draw, const Site& site, const Expr& number, int bits) {
  const int pieces = pieces_in_block(bits);
  const int in_word = 32 / bits;
  Series& series = series_of(draw, site, number, bits);
  const auto within = static_cast<int>(floor_mod(number.constant(), pieces));
  const auto word_at = [&](int phase) {
    const int place = within + phase;
    const uint64_t offset = static_cast<uint64_t>(number.constant()) - within + (place >= pieces ? pieces : 0);
    const auto [entry, fresh] = series.blocks.try_emplace(offset);
    if (fresh) {
      entry->second = block_with(code_, series.seed, code_.CreateAdd(series.first, code_.getInt64(offset)), bits);
      code_.on_leaving([&series, entry] { series.blocks.erase(entry); });
    }
    return entry->second[place % pieces / in_word];
  };

  const auto [step, last] = phases_of(series.start, pieces);
  Word phase =
      last == 0 ? code_.i32(0) : code_.CreateAnd(code_.CreateTrunc(series.first, code_.getInt32Ty()), pieces - 1);
  Word word = word_at(0);
  for (int later = step; later <= last; later += step) {
    Word next = word_at(later);
    if (next != word_at(later - step))
      word = code_.CreateSelect(code_.CreateICmpUGE(phase, code_.i32(later)), next, word);
  }
  Word place = step % in_word == 0 ? code_.i32(within) : code_.CreateAdd(phase, code_.i32(within));
  return code_.CreateLShr(word, code_.CreateMul(code_.CreateAnd(place, in_word - 1), code_.i32(bits)));
}

Word Values::draw(const Op& op, const Site& site) {
  const int bits = bits_of(kernel_.type(op.result()).element);
  Word piece = nullptr;
  if (const std::optional<Expr> number = in_thread(op.operands[1], site)) {
    piece = piece_in_series(op, site, *number, bits);
  } else {
    Word seed = at(op.operands[0], site);
    piece = draw_alone(code_, seed, at(op.operands[1], site), bits);
  }
  return op.code == Opcode::Uniform ? uniform_from(code_, piece) : code_.CreateTrunc(piece, code_.getIntNTy(bits));
}

}  // namespace tkw::lower
