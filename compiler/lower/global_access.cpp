#include "compiler/lower/global_access.h"

#include <fmt/format.h>

#include "compiler/ir/aliasing.h"

#include "compiler/lower/atomics.h"
#include "compiler/lower/neighbourhood.h"

namespace tkw::lower {
namespace {

/// In a joined launch another stage may write what this one only reads.
const char* coherence_of(const Emitter& e, const Op& load) {
  // Where launches overlap, the kernel before may still write the tensor after this one has started, and `ptxas` is
  // free to move such a load above the wait for it.
  const bool may_change = e.is_joined() || e.target.overlaps_launches;
  return is_constant(e.kernel, load.attributes.param) && !may_change ? ".nc" : "";
}

constexpr int64_t kLargestOffset = 1 << 23;
constexpr int kAddressesTogether = 16;

}  // namespace

std::string Address::operand(size_t index) const {
  return offset == 0 ? fmt::format("[${}]", index) : fmt::format("[${}+{}]", index, offset);
}

Run run_from(const Point& first, DimId dim, int count) {
  Run run;
  for (int i = 0; i < count; ++i) run.push_back(moved(first, dim, i));
  return run;
}

Words predicated(Code& code, Word condition, const std::string& text, Words operands, std::span<const Word> updated) {
  if (is_always(condition, false)) return {updated.begin(), updated.end()};
  if (is_always(condition, true)) {
    std::vector<llvm::Type*> results;
    for (Word word : updated) results.push_back(word->getType());
    return code.ptx(text, operands, results);
  }
  operands.push_back(condition);
  return code.ptx(fmt::format("@${} {}", updated.size() + operands.size() - 1, text), operands, {}, updated);
}

GlobalAccess::GlobalAccess(Emitter& emitter, const Op& op, const Origin& origin)
    : e_(emitter),
      op_(op),
      origin_(origin),
      element_(emitter.kernel[op.attributes.param].element),
      dim_(op.attributes.transfer.dim) {
  Code& code = e_.code;
  first_ = e_.argument(e_.arguments.parameter(op.attributes.param));
  const int64_t bytes = bits_of(element_) / 8;
  for (int axis = 0; bytes > 0 && axis < std::ssize(indices_of(op)); ++axis) {
    const ValueId index = indices_of(op)[axis];
    const std::optional<Linear>& linear = e_.values.linear(index);
    const auto huge = [](const auto& term) { return std::abs(term.second) > kLargestOffset; };
    if (!linear || std::ranges::any_of(linear->coefficients, huge)) {
      other_axes_.push_back(axis);
      continue;
    }
    Word pitch = code.CreateMul(stride(axis), code.i64(bytes));
    first_ = code.CreateAdd(first_, code.CreateMul(e_.values.at(index, {origin, {}}), pitch));
    for (const auto& [dim, coefficient] : linear->coefficients) {
      if (llvm::isa<llvm::Constant>(pitch)) {
        steps_[dim] += coefficient * bytes;
      } else if (coefficient != 0) {
        Word part = code.CreateMul(pitch, code.i64(coefficient));
        pitches_[dim] = pitches_.contains(dim) ? code.CreateAdd(pitches_[dim], part) : part;
      }
    }
  }
}

Word GlobalAccess::stride(int axis) {
  const ParamId tensor = op_.attributes.param;
  if (axis == e_.known.tensor(tensor).contiguous) return e_.code.i64(1);
  return e_.argument(e_.arguments.formula(Formula::leaf(Formula::Kind::Stride, tensor.index, axis)));
}

/// The outer strides count nibbles, and the last counts the bytes between pairs.
Address GlobalAccess::nibble_address(const Point& point) {
  Code& code = e_.code;
  const std::span<const ValueId> indices = indices_of(op_);
  Address address{.base = first_, .high_nibble = code.getFalse()};
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    Word index = e_.values.at(indices[axis], {origin_, point});
    const bool last = axis + 1 == std::ssize(indices);
    if (last) address.high_nibble = code.CreateTrunc(index, code.getInt1Ty());
    Word count = last ? code.CreateAShr(index, 1) : index;
    address.base =
        code.CreateAdd(address.base, code.CreateMul(count, last ? stride(axis) : code.CreateAShr(stride(axis), 1)));
  }
  return address;
}

Address GlobalAccess::address(const Point& point) {
  if (bits_of(element_) == 4) return nibble_address(point);
  Code& code = e_.code;
  Address address{first_};
  for (const auto& [dim, pitch] : pitches_) {
    if (point[dim] != 0) address.base = code.CreateAdd(address.base, code.CreateMul(pitch, code.i64(point[dim])));
  }
  for (const int axis : other_axes_) {
    Word pitch = code.CreateMul(stride(axis), code.i64(bits_of(element_) / 8));
    address.base =
        code.CreateAdd(address.base, code.CreateMul(e_.values.at(indices_of(op_)[axis], {origin_, point}), pitch));
  }
  for (const auto& [dim, step] : steps_) address.offset += step * point[dim];
  if (address.offset < 0 || address.offset >= kLargestOffset)
    address.base = code.CreateAdd(address.base, code.i64(std::exchange(address.offset, 0)));
  return address;
}

Address GlobalAccess::address_after(Address address, const Point& before, const Point& point) {
  const auto moves_in_row = [&](const auto& step) { return point[step.first] != before[step.first]; };
  if (bits_of(element_) == 4 || !other_axes_.empty() || std::ranges::any_of(steps_, moves_in_row))
    return this->address(point);
  for (const auto& [dim, pitch] : pitches_) {
    Word step = e_.code.CreateMul(pitch, e_.code.i64(point[dim] - before[dim]));
    address.base = e_.code.pure_ptx("add.s64 $0, $1, $2;", std::array{address.base, step}, step->getType());
  }
  return address;
}

/// Without a contiguous axis, each offset from the first element would take registers of its own.
Address GlobalAccess::next_address(const Point& point) {
  if (e_.known.tensor(op_.attributes.param).contiguous) return address(point);
  if (++visits_ % kAddressesTogether == 0 && e_.target.hoards_registers) e_.code.keep_order();
  const llvm::BasicBlock* block = e_.code.GetInsertBlock();
  last_ = {last_.block == block ? address_after(last_.address, last_.point, point) : address(point), point, block};
  return last_.address;
}

Word GlobalAccess::holds_throughout(const Run& run) {
  const auto count = static_cast<int>(run.size());
  if (count == 1 || !op_.attributes.transfer.ragged) return mask(run[0]);
  if (run.back() == moved(run[0], dim_, count - 1))
    return e_.values.holds_throughout(op_.operands[kMaskOperand], {origin_, run[0]}, dim_, count);
  // A mask that slides is linear, so its ends tell.
  Word first = mask(run[0]);
  return e_.code.both(first, mask(run.back()));
}

Words GlobalAccess::load_if(Word condition, const Point& first, const Vector& vector) {
  const Words otherwise = vector.gather(op_.operands[kDataOperand], {origin_, first}, dim_);
  if (is_always(condition, false)) return otherwise;
  const Address from = next_address(first);
  // Only whole vectors are worth the registers of a policy.
  Word policy = otherwise.size() * sizeof(uint32_t) >= kVectorBytes ? cache_policy(e_, op_.attributes.param) : nullptr;
  const std::string text =
      fmt::format("ld.global{}{}{}{} {}, {}{};", coherence_of(e_, op_), policy != nullptr ? ".L2::cache_hint" : "",
                  op_.attributes.transfer.reads_on ? ".L2::128B" : "", vector.suffix(), vector.operands(0),
                  from.operand(otherwise.size()), policy != nullptr ? fmt::format(", ${}", otherwise.size() + 1) : "");
  Words words =
      predicated(e_.code, condition, text, policy != nullptr ? Words{from.base, policy} : Words{from.base}, otherwise);
  if (from.high_nibble != nullptr && vector.count() == 1) {
    Word high = e_.code.CreateLShr(words[0], 4);
    words[0] = e_.code.CreateSelect(e_.code.both(condition, from.high_nibble), high, words[0]);
  }
  return words;
}

Word GlobalAccess::load_one(const Point& point) {
  const Vector one(e_, element_, 1);
  return one.unpack(load_if(mask(point), point, one))[0];
}

Words GlobalAccess::load_elements(const Run& run) {
  Words elements;
  for (const Point& point : run) elements.push_back(load_one(point));
  return vector_for(run).pack(elements);
}

/// Whether the aligned words around `count` elements are sure to lie within their row.
Word GlobalAccess::has_margins(const Point& first, int count) {
  const ParamId tensor = op_.attributes.param;
  const ValueId index = indices_of(op_)[e_.known.tensor(tensor).contiguous.value()];
  const Formula length = row_length(e_.kernel, e_.known, tensor);
  const symbolic::Range range = e_.values.range_at(index, {origin_, first});
  Word position = e_.values.at(index, {origin_, first});
  Word before = range.min >= count ? e_.code.getTrue() : e_.code.CreateICmpSGE(position, e_.code.i64(count));
  if (range.max <= e_.known.range(length).min - (2 * int64_t{count})) return before;
  Word last = e_.code.CreateSub(e_.argument(e_.arguments.formula(length)), e_.code.i64(2 * int64_t{count}));
  return e_.code.both(before, e_.code.CreateICmpSLE(position, last));
}

/// Where `condition` is false, the result means nothing.
Words GlobalAccess::load_shifted_if(Word condition, const Point& first, const Vector& vector) {
  Code& code = e_.code;
  constexpr int kWordBytes = 4;
  const Address exact = address(first);
  Word start = code.CreateAdd(exact.base, code.i64(exact.offset % kWordBytes));
  Word bits = code.CreateShl(code.CreateTrunc(start, code.getInt32Ty()), 3);
  Address aligned{code.CreateAnd(start, -int64_t{kWordBytes}), exact.offset / kWordBytes * kWordBytes};
  Words words;
  for (; words.size() <= vector.types().size(); aligned.offset += kWordBytes) {
    const std::string text = fmt::format("ld.global{}.b32 $0, {};", coherence_of(e_, op_), aligned.operand(1));
    words.push_back(predicated(code, condition, text, {aligned.base}, std::array{code.i32(0)})[0]);
  }
  for (size_t i = 0; i + 1 < words.size(); ++i)
    words[i] =
        code.pure_ptx("shf.r.wrap.b32 $0, $1, $2, $3;", std::array{words[i], words[i + 1], bits}, code.getInt32Ty());
  words.pop_back();
  return words;
}

std::vector<Words> GlobalAccess::load(std::span<const Run> runs) {
  Code& code = e_.code;
  const Transfer& transfer = op_.attributes.transfer;
  std::vector<Words> loaded;
  Words missing;
  for (const Run& run : runs) {
    const Vector vector = vector_for(run);
    Word whole = holds_throughout(run);
    if (transfer.shifted) whole = code.both(whole, has_margins(run[0], vector.count()));
    loaded.push_back(transfer.shifted ? load_shifted_if(whole, run[0], vector) : load_if(whole, run[0], vector));
    const bool cuts = transfer.shifted || (transfer.ragged && vector.count() > 1);
    missing.push_back(cuts ? code.CreateNot(whole) : code.getFalse());
  }
  // A thread waits for the elements of a cut vector, so all whole ones should be on their way by then.
  for (size_t i = 0; i < runs.size(); ++i)
    loaded[i] = code.when(missing[i], [&] { return load_elements(runs[i]); }, loaded[i]);
  return loaded;
}

void GlobalAccess::store_if(Word condition, const Point& first, const Vector& vector) {
  if (is_always(condition, false)) return;
  const Address to = next_address(first);
  if (to.high_nibble != nullptr && vector.count() == 1) {
    // Another thread may be writing the rest of the byte.
    Word nibble = e_.values.at(op_.operands[kDataOperand], {origin_, first});
    return e_.code.when(condition, [&] { update_by_swapping(e_, to, element_, [&](Word) { return nibble; }); });
  }
  Words operands = vector.gather(op_.operands[kDataOperand], {origin_, first}, dim_);
  // Scattered writes may collide, which is a race unless they are at least relaxed. So may those swaps.
  const char* order = e_.kernel[op_.attributes.param].subscripted || to.high_nibble != nullptr ? ".relaxed.gpu" : "";
  const std::string text =
      fmt::format("st{}.global{} {}, {};", order, vector.suffix(), to.operand(operands.size()), vector.operands(0));
  operands.push_back(to.base);
  predicated(e_.code, condition, text, std::move(operands));
}

void GlobalAccess::store(const Point& first, const Vector& vector, Word owner) {
  Word whole = holds_throughout(run_from(first, dim_, vector.count()));
  store_if(e_.code.both(owner, whole), first, vector);
  if (vector.count() == 1 || !op_.attributes.transfer.ragged) return;
  e_.code.when(e_.code.both(owner, e_.code.CreateNot(whole)), [&] {
    for (int i = 0; i < vector.count(); ++i)
      store_if(mask(moved(first, dim_, i)), moved(first, dim_, i), Vector(e_, element_, 1));
  });
}

}  // namespace tkw::lower
