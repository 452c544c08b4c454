#include "compiler/lower/shared_access.h"

#include <fmt/format.h>

#include <numeric>

#include "compiler/analysis/shared_tiles.h"

namespace tkw::lower {
namespace {

constexpr unsigned kSharedSpace = 3;
/// A swizzle changes the first of these bits of an offset according to the second.
constexpr int kSwizzledBits = 0x70;
constexpr int kSwizzleSpan = 0x3ff;
/// Half of one row of all the banks.
constexpr int kHalfRowBytes = 64;

Word shared_pointer(Code& code, Word address) { return code.CreateIntToPtr(address, code.getPtrTy(kSharedSpace)); }

llvm::Type* memory_type(Code& code, const Vector& vector) {
  if (vector.bytes() == 1) return code.getInt8Ty();
  return vector.types().size() == 1 ? vector.types()[0]
                                    : llvm::FixedVectorType::get(vector.types()[0], vector.types().size());
}

Layout in_registers(std::vector<Factor> factors) {
  Layout layout;
  layout[Axis::Register] = std::move(factors);
  return layout;
}

/// Takes register factors out of `rest` that together have `count` positions.
std::vector<Factor> take_registers(Layout& rest, int count, std::span<const Factor> preferred) {
  std::vector<Factor> taken;
  const auto take = [&](const Factor& factor) {
    const bool wanted = factor.dim && factor.size > 1 && count % factor.size == 0;
    const std::optional<Layout> left = wanted ? divide(rest, in_registers({factor})) : std::nullopt;
    if (!left) return;
    rest = *left;
    count /= factor.size;
    taken.push_back(factor);
  };
  for (const Factor& factor : preferred) take(factor);
  for (const Factor& factor : std::vector(rest[Axis::Register]))
    take({factor.dim, std::gcd(count, factor.size), factor.stride});
  return taken;
}

}  // namespace

Word linear_offset(Code& code, const Value& tile, const std::function<Word(DimId)>& coordinate) {
  const std::vector<Factor>& factors = tile.layout[Axis::Offset];
  Word offset = code.i32(0);
  int bytes = analysis::shared_bytes_of(tile.type.element);
  for (const Factor& factor : factors) {
    Word digit = code.CreateUDiv(coordinate(factor.dim), code.i32(factor.stride));
    const auto above = [&](const Factor& other) { return other.dim == factor.dim && other.stride > factor.stride; };
    if (std::ranges::any_of(factors, above) || std::ranges::any_of(tile.layout[Axis::Block], above))
      digit = code.CreateURem(digit, code.i32(factor.size));
    offset = code.CreateNUWAdd(offset, code.CreateNUWMul(digit, code.i32(bytes)));
    bytes *= factor.size;
  }
  return offset;
}

int linear_offset(const Value& tile, const Point& point) {
  return position_of(tile.layout, Axis::Offset, point) * analysis::shared_bytes_of(tile.type.element);
}

Word swizzled(Code& code, const Value& tile, Word offset) {
  if (tile.layout.swizzle_bytes == 0) return offset;
  return code.CreateXor(offset,
                        code.CreateAnd(code.CreateLShr(offset, 3), (tile.layout.swizzle_bytes - 1) & kSwizzledBits));
}

SharedAddresses::SharedAddresses(Emitter& emitter, const Value& tile, Word base, const Layout& layout, Origin origin)
    : e_(emitter), tile_(tile), base_(base), origin_(std::move(origin)) {
  if (!refine(layout, tile.layout)) return;
  own_offset_ = linear_offset(e_.code, tile, [&](DimId dim) { return e_.threads.coordinate({origin_, {}}, dim); });
  std::vector<int> offsets = {0};
  for (const Axis axis : kThreadAxes) {
    const std::vector<int> before = std::exchange(offsets, {});
    for (int index = 0; index < layout.size(axis); ++index) {
      const int step = linear_offset(tile, coordinates(layout, axis, index));
      for (const int offset : before) offsets.push_back((offset + step) & kSwizzleSpan);
    }
    std::ranges::sort(offsets);
    offsets.erase(std::ranges::unique(offsets).begin(), offsets.end());
  }
  for (const int offset : offsets) own_bits_ |= offset;
}

Word SharedAddresses::placed(Word offset) {
  offset = swizzled(e_.code, tile_, offset);
  return flipped_ != nullptr ? e_.code.CreateXor(offset, flipped_) : offset;
}

Word SharedAddresses::at(const Point& point) {
  Code& code = e_.code;
  const int step = linear_offset(tile_, point);
  const int width = tile_.layout.swizzle_bytes;
  if (own_offset_ == nullptr) {
    Word offset = linear_offset(code, tile_, [&](DimId dim) { return e_.threads.coordinate({origin_, point}, dim); });
    return code.CreateNUWAdd(base_, placed(offset));
  }
  if (width == 0) return code.CreateNUWAdd(code.CreateNUWAdd(base_, own_offset_), code.i32(step));
  if ((own_bits_ & step) != 0) return code.CreateNUWAdd(base_, placed(code.CreateNUWAdd(own_offset_, code.i32(step))));
  Word own = code.CreateXor(placed(own_offset_), swizzle(step, width) & kSwizzledBits);
  return code.CreateNUWAdd(code.CreateNUWAdd(base_, own), code.i32(step & ~kSwizzledBits));
}

Words load_shared(Emitter& e, Word address, const Vector& vector) {
  Code& code = e.code;
  Word loaded =
      code.CreateAlignedLoad(memory_type(code, vector), shared_pointer(code, address), llvm::Align(vector.bytes()));
  if (vector.types().size() == 1) return {loaded};
  Words words;
  for (size_t i = 0; i < vector.types().size(); ++i) words.push_back(code.CreateExtractElement(loaded, i));
  return words;
}

void store_shared(Emitter& e, Word address, const Vector& vector, const Words& words) {
  Code& code = e.code;
  llvm::Type* type = memory_type(code, vector);
  Word stored = words.size() == 1 ? code.CreateTrunc(words[0], type) : llvm::PoisonValue::get(type);
  for (size_t i = 0; words.size() > 1 && i < words.size(); ++i) stored = code.CreateInsertElement(stored, words[i], i);
  code.CreateAlignedStore(stored, shared_pointer(code, address), llvm::Align(vector.bytes()));
}

SharedTransfer::SharedTransfer(Emitter& emitter, const Value& tile, Word base, const Layout& layout,
                               const Transfer& transfer, std::span<const Factor> preferred)
    : e_(emitter),
      tile_(tile),
      element_(analysis::is_packed(tile.layout) ? tile.type.element : widened(tile.type.element)),
      layout_(layout),
      transfer_(transfer),
      registers_(layout.size(Axis::Register)) {
  if (!by_matrices()) {
    if (transfer.vector > 1) group_ = in_registers({{transfer.dim, transfer.vector, 1}});
    groups_ = divide(layout, group_).value();
    addresses_.emplace(e_, tile, base, layout, e_.threads.origin(layout));
    return;
  }
  // Each lane names one row of one matrix, which is not a row that it holds.
  const DimId along = layout[Axis::Lane][0].dim;
  const int run = 4 / analysis::shared_bytes_of(element_);
  Layout word = in_registers({{along, run, 1}});
  word[Axis::Lane] = {{along, 4, run}};
  groups_ = divide(layout, word).value();
  Layout rows = groups_;
  if (transfer.method == Transfer::Method::MatrixTransposed) rows[Axis::Lane] = {{along, 8, 1}};

  // By default the next 8 rows come first, as an A operand has them.
  const std::array usual = {Factor{layout[Axis::Lane].back().dim, 2, 8}};
  const std::vector<Factor> matrices = take_registers(groups_, transfer.vector, preferred.empty() ? usual : preferred);
  group_[Axis::Register] = word[Axis::Register];
  group_[Axis::Register].insert(group_[Axis::Register].end(), matrices.begin(), matrices.end());
  rows[Axis::Register] = groups_[Axis::Register];
  rows[Axis::Lane].insert(rows[Axis::Lane].end(), matrices.begin(), matrices.end());
  rows[Axis::Lane].push_back({.size = 4 / transfer.vector});
  addresses_.emplace(e_, tile, base, rows, e_.threads.origin(rows));
}

std::string SharedTransfer::matrix_instruction(std::string_view name) const {
  const bool transposed = transfer_.method == Transfer::Method::MatrixTransposed;
  return fmt::format("{}.sync.aligned.m8n8.x{}{}.shared.b16", name, transfer_.vector, transposed ? ".trans" : "");
}

void SharedTransfer::load_group(const Point& first) {
  const Vector vector(e_, element_, group_.size(Axis::Register));
  Word address = addresses_->at(first);
  const size_t count = vector.types().size();
  Words words =
      by_matrices()
          ? e_.code.ptx(fmt::format("{} {}, [${}];", matrix_instruction("ldmatrix"), operand_list(0, count), count),
                        {&address, 1}, vector.types())
          : load_shared(e_, address, vector);
  if (bits_of(element_) * vector.count() < 8) {
    Word half = e_.code.CreateAnd(e_.threads.coordinate({e_.threads.origin(layout_), first}, transfer_.dim), 1);
    words[0] = e_.code.CreateLShr(words[0], e_.code.CreateTrunc(e_.code.CreateShl(half, 2), words[0]->getType()));
  }
  const Words elements = vector.unpack(words);
  for (int i = 0; i < vector.count(); ++i) {
    registers_[position_of(layout_, Axis::Register, first + coordinates(group_, Axis::Register, i))] = elements[i];
  }
}

Word SharedTransfer::read(const Point& point) {
  const int index = position_of(layout_, Axis::Register, point);
  if (registers_[index] == nullptr)
    load_group(coordinates(groups_, Axis::Register, position_of(groups_, Axis::Register, point)));
  return registers_[index];
}

/// The banks take 8-byte vectors from 16 lanes at a time. Those of a fragment lie in four rows, and the swizzle sends
/// each odd row to the banks of the one before. So its lanes store the two halves of a row in the other order. This
/// gives the registers that tell those halves apart, if a store is of that kind.
std::optional<Factor> SharedTransfer::halves_to_trade(const Vector& vector) const {
  if (by_matrices() || vector.bytes() != 8 || tile_.layout.swizzle_bytes != 2 * kHalfRowBytes) return std::nullopt;
  const Factor halves{transfer_.dim, 2, kHalfRowBytes / analysis::shared_bytes_of(element_)};
  Layout atom = in_registers({halves});
  atom[Axis::Lane] = {{transfer_.dim, 4, vector.count()}, {tile_.layout[Axis::Offset].back().dim, 4, 1}};
  const bool is_fragment = tile_.layout[Axis::Offset].size() == 2 && divide(groups_, atom);
  return is_fragment ? std::optional(halves) : std::nullopt;
}

void SharedTransfer::write(const std::function<Word(const Point&)>& element,
                           const std::function<void(Word, const Vector&, const Words&)>& deliver) {
  const Vector vector(e_, element_, group_.size(Axis::Register));
  const std::vector<Point> within = register_points(group_);
  const std::optional<Factor> halves = halves_to_trade(vector);
  Word trades = nullptr;
  if (halves) {
    Word is_odd = e_.code.CreateAnd(
        e_.threads.coordinate({e_.threads.origin(layout_), {}}, tile_.layout[Axis::Offset].back().dim), 1);
    addresses_->flip(e_.code.CreateNUWMul(is_odd, e_.code.i32(kHalfRowBytes)));
    trades = e_.code.CreateIsNotNull(is_odd);
  }
  for (const Point& first : register_points(groups_)) {
    Words elements;
    for (const Point& point : within) {
      Point place = first + point;
      elements.push_back(element(place));
      if (!halves) continue;
      place[halves->dim] ^= halves->stride;
      elements.back() = e_.code.CreateSelect(trades, element(place), elements.back());
    }
    Words words = vector.pack(elements);
    Word address = addresses_->at(first);
    if (by_matrices()) {
      const std::string text =
          fmt::format("{} [${}], {};", matrix_instruction("stmatrix"), words.size(), operand_list(0, words.size()));
      words.push_back(address);
      e_.code.ptx(text, words);
    } else if (deliver) {
      deliver(address, vector, words);
    } else {
      store_shared(e_, address, vector, words);
    }
  }
}

}  // namespace tkw::lower
