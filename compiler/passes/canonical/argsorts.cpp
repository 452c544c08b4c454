// Writes a stable sort as sorts of 32-bit words, whose every step is then one minimum or one maximum.
//
// Requires masks, and equal sorts merged. Guarantees that no `ArgSort` is left.
//
// A word has a digit of an element's key above the element's place so far, which breaks ties and says where it came
// from. The digits go from the lowest, as in a radix sort. A 16-bit type has one, and a 32-bit type two.
//
//     %order = argsort %x      becomes     %order = loop 0, 2, 1, (iota) { %digit, %order ->
//                                            %words = sort (or (digit of (gather %x, %order)), (iota))
//                                            yield (gather %order, (and %words, 4095)) }

#include <bit>

#include "compiler/ir/rewriter.h"
#include "compiler/passes/canonical/search.h"
#include "compiler/passes/passes.h"
#include "compiler/support/arithmetic.h"

namespace tkw::passes {
namespace {

constexpr int kWordBits = 32;

class Sorter {
 public:
  Sorter(Builder& b, const Op& op)
      : b_(b),
        op_(op),
        dim_(op.attributes.dims[0]),
        dims_(b.kernel.type(op.result()).dims),
        size_(b.kernel[dim_].size),
        place_bits_(std::bit_width(static_cast<unsigned>(size_ - 1))) {}

  ValueId run() {
    const ValueId x = op_.operands[0];
    const int64_t digit_bits = kWordBits - place_bits_;
    const int64_t digits = ceil_div(bits_of(b_.kernel.type(x).element), digit_bits);
    if (digits == 1) return ranks(keys_of(x));

    const Element narrowest = size_ <= UINT16_MAX ? Element::U16 : Element::U32;
    const ValueId first = b_.broadcast(b_.convert(within_tile(iota()), narrowest), dims_);
    const ValueId begin = b_.i64(0);
    const ValueId end = b_.i64(digits);
    const OpId loop = b_.loop(begin, end, b_.i64(1), {&first, 1}, [&](std::span<const ValueId> step) {
      const ValueId keys = keys_of(element_at(b_, x, dim_, step[1]));
      const ValueId shift = b_.apply(Opcode::Mul, {step[0], b_.i64(digit_bits)});
      const ValueId digit = b_.apply(Opcode::Shr, {keys, b_.convert(shift, b_.kernel.type(keys).element)});
      return std::vector{element_at(b_, step[1], dim_, ranks(digit))};
    });
    return b_.kernel[loop].result();
  }

 private:
  ValueId u32(int64_t number) { return b_.constant(Element::U32, number); }
  ValueId iota() { return b_.convert(b_.leaf(Opcode::Iota, dim_), Element::U32); }
  ValueId within_tile(ValueId place) { return b_.apply(Opcode::Min, {place, u32(size_ - 1)}); }

  /// Where the least of the low bits of `keys` is, then the next, and so on. Absent elements come last.
  ValueId ranks(ValueId keys) {
    ValueId words = b_.apply(Opcode::Shl, {b_.convert(keys, Element::U32), u32(place_bits_)});
    words = b_.apply(Opcode::Or, {words, iota()});
    words = b_.broadcast(b_.apply(Opcode::Select, {op_.operands[kMaskOperand], words, u32(UINT32_MAX)}), dims_);
    words = b_.value(Opcode::Sort, {words}, {Element::U32, dims_}, {.dims = {dim_}});
    return within_tile(b_.apply(Opcode::And, {words, u32((int64_t{1} << place_bits_) - 1)}));
  }

  /// Unsigned numbers of the width of `x`, in the order wanted. Both zeros have one key, and so have all NaNs.
  ValueId keys_of(ValueId x) {
    const Type type = b_.kernel.type(x);
    const int bits = bits_of(type.element);
    const Element word = bits > kWordBits ? Element::U64 : Element::U32;
    const Element raw = bits == 8 ? Element::U8 : bits == 16 ? Element::U16 : word;
    const auto number = [&](uint64_t value) { return b_.constant(word, static_cast<int64_t>(value)); };
    const uint64_t top = uint64_t{1} << (bits - 1);
    const ValueId sign = number(top);
    const ValueId greatest = number(top | (top - 1));
    ValueId key = b_.convert(type.element == raw ? x : b_.value(Opcode::Bitcast, {x}, {raw, type.dims}), word);
    if (is_float(type.element)) {
      const ValueId is_negative = b_.apply(Opcode::Le, {sign, key});
      const ValueId negated = b_.apply(Opcode::Sub, {b_.apply(Opcode::Add, {sign, sign}), key});
      key = b_.apply(Opcode::Select, {is_negative, negated, b_.apply(Opcode::Or, {key, sign})});
      const ValueId is_nan = b_.apply(Opcode::IsNan, {bits > kWordBits ? x : b_.convert(x, Element::F32)});
      key = b_.apply(Opcode::Select, {is_nan, greatest, key});
    } else if (!is_unsigned(type.element)) {
      key = b_.apply(Opcode::Xor, {key, sign});
    }
    return op_.attributes.reversed ? b_.apply(Opcode::Xor, {key, greatest}) : key;
  }

  Builder& b_;
  const Op& op_;
  DimId dim_;
  DimSet dims_;
  int size_;
  int place_bits_;
};

}  // namespace

void argsorts(Kernel& kernel, Context& context) {
  if (!any_op(kernel, is(Opcode::ArgSort))) return;
  Rewriter b(kernel);
  b.run([&](OpId id) {
    const Op& op = kernel[id];
    if (op.code != Opcode::ArgSort) return b.keep(id);
    b.replace(op.result(), b.convert(Sorter(b, op).run(), Element::I64));
  });
  simplify(kernel, context);
}

}  // namespace tkw::passes
