// `tcgen05.mma`: one thread multiplies for its block, or for a pair of blocks, into tensor memory.
#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/shared_matrix.h"
#include "runtime/sim/machine/memory.h"
#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

using By = TensorMemory::By;

enum Kind : uint8_t { F16, Tf32, F8, I8, ScaledF8, ScaledF4, ScaledNvF4 };

struct Product {
  size_t kind = F16;
  int blocks = 1;
  int scale_count = 0;  ///< For each row of A and column of B.
  Address accumulator;
  Address a_cells;  ///< If A is in tensor memory, and otherwise
  Register a_matrix;
  Register b_matrix;
  Register descriptor;
  std::array<Address, 2> scales;
  Register adds;
};

/// One issue of a product, by one thread.
class Multiplier {
 public:
  Multiplier(Warp& warp, int thread, const Product& product)
      : warp_(warp),
        thread_(thread),
        product_(product),
        descriptor_(static_cast<uint32_t>(warp.get(product.descriptor, thread))),
        reading_(warp.access(warp.tensor_products, lane_bit(thread), Use::Read)),
        rows_(16 * field(24, 5) / product.blocks),
        n_(8 * field(17, 6)),
        types_{operand_type(field(7, 3)), operand_type(field(10, 3))},
        k_(8 * kDepthBytes / types_[0].bits) {}

  void run() {
    check();
    const std::span<Block> group = warp_.cluster->group_of(warp_, product_.blocks);
    // Each block of a pair holds half of B, and both multiply by all of it.
    Floats b;
    const int share = n_ / product_.blocks;
    for (size_t i = 0; i < group.size(); ++i) {
      visit(warp_, reading_, group[i]);
      read_matrix(warp_, reading_, group[i], matrix(product_.b_matrix), Widener(types_[1]), is_transposed(1),
                  {0, share, 1, n_}, b.data() + (i * share));
    }
    for (Block& block : group) multiply_in(block, b);
    ++warp_.cluster->statistics.matrix_instructions;
  }

 private:
  using Floats = std::array<float, size_t{kMaxDepth} * kMaxColumns>;

  /// What one run of lanes holds of the result.
  struct Part {
    int lane;
    int row;
    int column;
    int columns;
  };

  int field(int first, int bits) const { return static_cast<int>(descriptor_ >> first & low_bits(bits)); }
  bool is_transposed(int operand) const { return field(15 + operand, 1) != 0; }
  SharedMatrix matrix(Register reg) const { return shared_matrix(warp_, lane_bit(thread_), warp_.get(reg, thread_)); }

  void require(bool holds, std::string_view problem, FaultKind kind = FaultKind::Illegal) const {
    if (!holds)
      fail(warp_, lane_bit(thread_), kind, text("the instruction descriptor {:#010x} {}", descriptor_, problem));
  }

  Type operand_type(int code) const {
    const size_t kind = product_.kind;
    if (kind == F16 && code <= 1) return code == 0 ? kF16 : kBF16;
    if (kind == Tf32 && code == 2) return kTF32;
    if (kind == I8 && code <= 1) return {code == 0 ? Type::Kind::Unsigned : Type::Kind::Signed, 8};
    if ((kind == F8 || kind == ScaledF8) && code <= 1) return code == 0 ? kE4M3 : kE5M2;
    require(kind >= ScaledF4 && code == 1, "has a type that the simulator does not know for its kind",
            FaultKind::Unsupported);
    return kE2M1;
  }

  void check() const {
    const bool is_scaled = product_.scale_count > 0;
    require((descriptor_ & (is_scaled ? 0x8000004f : 0xe0800047)) == 0, "is sparse, or has a reserved bit",
            FaultKind::Unsupported);
    require(is_scaled || field(4, 2) == (product_.kind == I8 ? 2 : 1),
            "has an accumulator that is not 32 bits of its kind", FaultKind::Unsupported);
    const bool coarse =
        (is_transposed(1) && types_[1].bits == 8) || (product_.kind == I8 && (product_.blocks == 2 || n_ > 32));
    require((rows_ == 128 || (rows_ == 64 && !is_scaled)) && n_ > 0 && n_ <= kMaxColumns &&
                n_ % (8 * product_.blocks * (coarse ? 2 : 1)) == 0,
            text("has no shape of its kind: M is {} and N is {}", rows_ * product_.blocks, n_));
    require(!(is_transposed(0) && (types_[0].bits == 4 || !product_.a_matrix)) &&
                !(is_transposed(1) && types_[1].bits == 4),
            "transposes an operand that must be K-major");
    require(product_.kind != Tf32 || field(15, 2) == 0, "transposes tf32", FaultKind::Unsupported);
    require(!is_scaled || (field(4, 2) % product_.scale_count == 0 && field(29, 2) % product_.scale_count == 0 &&
                           (field(23, 1) == 1 || product_.scale_count == 4)),
            "has no scales of its kind");
  }

  /// 64 rows take half of each quarter's lanes, unless a pair puts the two halves of N one above the other.
  std::vector<Part> parts() const {
    std::vector<Part> all;
    for (int row = 0; row < rows_; row += kLaneRun) {
      if (rows_ == kTensorLanes || product_.blocks == 1) {
        all.push_back({row * kTensorLanes / rows_, row, 0, n_});
      } else {
        for (const int half : {0, 1}) all.push_back({row + (half * rows_), row, half * n_ / 2, n_ / 2});
      }
    }
    return all;
  }

  Cells cells_of(const Address& address, const Part& part, int columns) const {
    Cells cells = cells_at(address.in(warp_, thread_), kLaneRun, columns);
    if (cells.lane != 0 && (cells.lane != kLaneRun || rows_ * product_.blocks != 64)) {
      fail(warp_, lane_bit(thread_), FaultKind::Misaligned,
           text("a product of {} rows cannot start at lane {} of tensor memory", rows_ * product_.blocks, cells.lane));
    }
    cells.lane += part.lane;
    return cells;
  }

  void read_a(Block& block, const Part& part, float* a) {
    const Widener widen(types_[0]);
    if (product_.a_matrix)
      return read_matrix(warp_, reading_, block, matrix(product_.a_matrix), widen, is_transposed(0),
                         {part.row, kLaneRun, k_, 1}, a);
    const Cells cells = cells_of(product_.a_cells, part, kDepthBytes / 4);
    block.tensor_memory.claim(warp_, reading_, By::Operand, cells);
    for (int row = 0; row < kLaneRun; ++row) {
      for (int word = 0; word < cells.columns; ++word)
        widen(block.tensor_memory.lane(cells.lane + row)[cells.column + word],
              &a[(row * k_) + (word * k_ / cells.columns)], 1);
    }
  }

  /// Each quarter of the lanes has all the scales: those of line `i` in its lane `i % 32`, in column `i / 32`.
  void apply_scales(Block& block, const Part& part, int operand, const Window& window, float* elements) {
    const int last = window.first + window.count - 1;
    Cells cells =
        cells_at(product_.scales[operand].in(warp_, thread_), kLanes, (last / kLanes) - (window.first / kLanes) + 1);
    cells.lane += part.lane / kLanes * kLanes;
    const int first_column = std::exchange(cells.column, cells.column + (window.first / kLanes));
    block.tensor_memory.claim(warp_, reading_, By::Operand, cells);
    const int length = k_ / product_.scale_count;
    for (int line = window.first; line <= last; ++line) {
      uint32_t word = block.tensor_memory.lane(cells.lane + (line % kLanes))[first_column + (line / kLanes)];
      word >>= 8 * field(operand == 0 ? 29 : 4, 2);
      for (int first = 0; first < k_; first += length, word >>= 8) {
        const float scale = block_scale(word & 0xff, field(23, 1) == 1);
        for (int depth = first; depth < first + length; ++depth)
          elements[((line - window.first) * window.mn_stride) + (depth * window.k_stride)] *= scale;
      }
    }
  }

  void multiply_in(Block& block, const Floats& plain_b) {
    const bool adds = (warp_.predicate(product_.adds) & lane_bit(thread_)) != 0;
    const Type type = product_.kind == I8 ? kS32 : kF32;
    Access writing = reading_;
    writing.use = Use::Write;
    Floats scaled_b;
    for (const Part& part : parts()) {
      std::array<float, size_t{kLaneRun} * kMaxDepth> a;
      read_a(block, part, a.data());
      if (field(13, 1) != field(14, 1)) {
        for (int i = 0; i < kLaneRun * k_; ++i) a[i] = -a[i];
      }
      if (product_.scale_count > 0) apply_scales(block, part, 0, {part.row, kLaneRun, k_, 1}, a.data());
      if (product_.scale_count > 0 && part.lane % kLanes == 0) {
        std::copy_n(plain_b.begin(), k_ * n_, scaled_b.begin());
        apply_scales(block, part, 1, {0, n_, 1, n_}, scaled_b.data());
      }
      const float* b = (product_.scale_count > 0 ? scaled_b : plain_b).data() + part.column;
      const Cells cells = cells_of(product_.accumulator, part, part.columns);
      if (adds) block.tensor_memory.claim(warp_, reading_, By::Accumulation, cells);
      block.tensor_memory.claim(warp_, writing, By::Accumulation, cells);
      for (int top = 0; top < kLaneRun; top += 8) {
        for (int left = 0; left < part.columns; left += 8) {
          const Sums sums = multiply_block(&a[static_cast<size_t>(top) * k_], b + left, n_, k_);
          for (int row = 0; row < 8; ++row) {
            uint32_t* cell = block.tensor_memory.lane(cells.lane + top + row) + cells.column + left;
            for (int i = 0; i < 8; ++i)
              cell[i] = add_sum(adds ? cell[i] : 0, sums[(8 * row) + i], type, field(3, 1) != 0);
          }
        }
      }
    }
  }

  Warp& warp_;
  int thread_;
  const Product& product_;
  uint32_t descriptor_;
  Access reading_;
  int rows_;  ///< In each block.
  int n_;
  std::array<Type, 2> types_;
  int k_;
};

int take_scale_count(Decoder& d, size_t kind) {
  if (kind < ScaledF8) return 0;
  d.choose({"block_scale"});
  const int usual = kind == ScaledF8 ? 1 : 2;
  const std::string_view size = d.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32"});
  const int count = size.ends_with('X') ? size[size.size() - 2] - '0' : size == "block16" ? 2 * usual : usual;
  d.require(count == usual || (count == 4 && kind == ScaledNvF4), "its kind has no such scales");
  return count;
}

}  // namespace

Behaviour decode_tensor_product(Decoder& d, int blocks) {
  Product product{.kind = d.choose({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4",
                                    "kind::mxf4", "kind::mxf4nvf4"}),
                  .blocks = blocks};
  product.scale_count = take_scale_count(d, product.kind);
  product.accumulator = d.address(Space::Shared);
  if (d.at_address()) {
    product.a_cells = d.address(Space::Shared);
  } else {
    product.a_matrix = d.input(kU64);
  }
  product.b_matrix = d.input(kU64);
  product.descriptor = d.input(kU32);
  if (product.scale_count > 0) product.scales = {d.address(Space::Shared), d.address(Space::Shared)};
  product.adds = d.input(kPredicate);
  return [product](Warp& warp, Mask lanes) {
    for (const int thread : EachLane(lanes)) Multiplier(warp, thread, product).run();
  };
}

}  // namespace tkw::sim
