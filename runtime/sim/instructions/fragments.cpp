#include "runtime/sim/instructions/fragments.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <list>
#include <mutex>
#include <optional>

#include "runtime/sim/instructions/short_sum.h"

namespace tkw::sim {
namespace {

const float* table_of(Type type) {
  static std::mutex mutex;
  static std::list<std::pair<Type, std::vector<float>>> tables;
  const std::lock_guard lock(mutex);
  for (const auto& [known, table] : tables) {
    if (known == type) return table.data();
  }
  std::vector<float>& table = tables.emplace_back(type, size_t{1} << type.bits).second;
  for (size_t bits = 0; bits < table.size(); ++bits) {
    table[bits] = type.is_float() ? static_cast<float>(to_double(type, bits))
                                  : static_cast<float>(static_cast<int64_t>(extend(type, bits)));
  }
  return table.data();
}

/// One element of the accumulator in every lane. Halves are packed in pairs.
Row addend(const Warp& warp, const Accumulation& accumulation, size_t index, Mask adding) {
  Row row;
  if (accumulation.from == kF16) {
    const Row& pairs = warp.rows[accumulation.addends[index / 2].row];
    for (int lane = 0; lane < kLanes; ++lane) {
      row[lane] = std::bit_cast<uint32_t>(static_cast<float>(to_double(kF16, pairs[lane] >> index % 2 * 16)));
    }
  } else {
    row = warp.rows[accumulation.addends[index].row];
  }
  for (const int lane : EachLane(~adding)) row[lane] = 0;
  return row;
}

void add(Row& row, const Sums& sums, int column, const Accumulation& accumulation) {
  for (int lane = 0; lane < kLanes; ++lane)
    row[lane] = add_sum(row[lane], sums[2 * lane + column], accumulation.to, accumulation.saturates);
}

Row pack_halves(const Row& low, const Row& high) {
  Row row;
  for (int lane = 0; lane < kLanes; ++lane) {
    row[lane] = static_cast<uint32_t>(from_double(kF16, std::bit_cast<float>(high[lane])) << 16 |
                                      from_double(kF16, std::bit_cast<float>(low[lane])));
  }
  return row;
}

}  // namespace

Sums multiply_block(const float* a, const float* b, int n, int k) {
  using Four = float __attribute__((vector_size(16)));
  Sums sums;
  for (ptrdiff_t row = 0; row < 8; row += 4) {
    Four tile[4][2] = {};
    for (ptrdiff_t depth = 0; depth < k; ++depth) {
      Four columns[2];
      std::memcpy(columns, b + depth * n, sizeof columns);
      for (ptrdiff_t i = 0; i < 4; ++i) {
        const float factor = a[(row + i) * k + depth];
        tile[i][0] += factor * columns[0];
        tile[i][1] += factor * columns[1];
      }
    }
    std::memcpy(&sums[8 * row], tile, sizeof tile);
  }
  return sums;
}

float block_scale(uint32_t byte, bool is_exponent) {
  if (!is_exponent) return static_cast<float>(to_double(kE4M3, byte & 0x7f));
  return byte == 0xff ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, static_cast<int>(byte) - 127);
}

ProductShape take_product_shape(Decoder& d) {
  const std::string name(d.take_prefixed("m"));
  ProductShape shape;
  int length = 0;
  const int fields = std::sscanf(name.c_str(), "m%3dn%3dk%3d%n", &shape.m, &shape.n, &shape.k, &length);
  d.require(fields == 3 && static_cast<size_t>(length) == name.size(), "it lacks a shape");
  return shape;
}

Widener::Widener(Type type) : bits_(type.bits), table_(type.bits <= 16 ? table_of(type) : nullptr) {}

void gather_a(const Warp& warp, std::span<const Register> registers, const Widener& widen, int k, float* a) {
  const int per_word = 32 / widen.bits();
  for (int i = 0; i < static_cast<int>(registers.size()); ++i) {
    const Row& words = warp.rows[registers[i].row];
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = lane / 4 + 8 * (i % 2);
      const int depth = (4 * (i / 2) + lane % 4) * per_word;
      widen(words[lane], &a[row * k + depth], 1);
    }
  }
}

void multiply(Warp& warp, const float* a, const float* b, int n, int k, const Accumulation& accumulation, Mask adding) {
  // Blocks go down, then across. Results are written last, since they may be any of the addends.
  std::array<Row, kMaxColumns / 2> totals;
  std::optional<ShortSum> short_sum;
  if (accumulation.operands[0].is_float() && accumulation.operands[0].bits == 8 && !accumulation.is_scaled)
    short_sum.emplace(a, b, n, k, accumulation.operands);
  for (int block = 0; block < n / 4; ++block) {
    const int top = block % 2 * 8;
    const int left = block / 2 * 8;
    const Sums sums = short_sum ? Sums() : multiply_block(a + ptrdiff_t{top} * k, b + left, n, k);
    for (const int column : {0, 1}) {
      Row& total = totals[2 * block + column] = addend(warp, accumulation, 2 * block + column, adding);
      if (!short_sum) add(total, sums, column, accumulation);
      for (int lane = 0; short_sum && lane < kLanes; ++lane) {
        total[lane] = bits_of_result(
            (*short_sum)(top + lane / 4, left + 2 * (lane % 4) + column, std::bit_cast<float>(total[lane])));
      }
    }
  }
  for (size_t i = 0; i < accumulation.results.size(); ++i) {
    warp.rows[accumulation.results[i].row] =
        accumulation.to == kF16 ? pack_halves(totals[2 * i], totals[2 * i + 1]) : totals[i];
  }
}

}  // namespace tkw::sim
