#include "compiler/lower/atomics.h"

#include <fmt/format.h>

#include <map>

#include "compiler/lower/global_access.h"

namespace tkw::lower {
namespace {

/// As in "add.noftz.f16", if one instruction does it.
std::optional<std::string> native_operation(const Target& target, Opcode combiner, Element element) {
  const std::string_view name = combiner == kExchange         ? "exch"
                                : combiner == kCompareAndSwap ? "cas"
                                                              : name_of(combiner);
  if (combiner != Opcode::Add && combiner != Opcode::Min && combiner != Opcode::Max)
    return bits_of(element) >= 32 ? std::optional(fmt::format("{}.b{}", name, bits_of(element))) : std::nullopt;
  if (element == Element::I32) return fmt::format("{}.s32", name);
  if (element == Element::U32 || element == Element::U64) return fmt::format("{}.{}", name, name_of(element));
  if (element == Element::I64) return fmt::format("{}.{}", name, combiner == Opcode::Add ? "u64" : "s64");
  if (combiner != Opcode::Add) return std::nullopt;
  if (element == Element::F32 || element == Element::F64) return fmt::format("add.{}", name_of(element));
  if (element == Element::F16 || (element == Element::BF16 && target.capability >= 90))
    return fmt::format("add.noftz.{}", name_of(element));
  return std::nullopt;
}

Word start_of(const Emitter& e, const Op& access) { return e.argument(e.arguments.parameter(access.attributes.param)); }

/// One atomic for each private copy.
std::map<BufferId, const Op*> private_copies_of(const Emitter& e) {
  std::map<BufferId, const Op*> copies;
  for (const OpId id : e.structure.global_writes()) {
    if (const Op& op = e.kernel[id]; op.attributes.buffer) copies[op.attributes.buffer] = &op;
  }
  return copies;
}

Word identity_bits(Emitter& e, const Op& atomic) {
  const Element element = e.kernel[atomic.attributes.param].element;
  return e.code.getInt32(is_float(element) ? 0 : std::get<int64_t>(identity_of(atomic.attributes.combiner, element)));
}

/// The threads share out the words of a copy. `visit` gets the offset of each.
void for_each_word(Emitter& e, BufferId copy, const std::function<void(Word)>& visit) {
  constexpr int kWordBytes = 4;
  Code& code = e.code;
  Word thread = code.CreateAdd(code.CreateMul(e.threads.wave(), code.i32(kLanes)), e.threads.lane());
  code.count(code.CreateMul(thread, code.i32(kWordBytes)), e.kernel.buffers[copy].bytes,
             code.i32(int64_t{e.kernel.team.waves} * kLanes * kWordBytes), visit);
}

class AtomicWriter {
 public:
  AtomicWriter(Emitter& e, const Op& op)
      : e_(e),
        code_(e.code),
        op_(op),
        element_(e.kernel[op.attributes.param].element),
        origin_(e.threads.origin(op.attributes.layout)),
        access_(e, op, origin_),
        owner_(e.threads.owns(op.attributes.layout)),
        native_(native_operation(e.target, op.attributes.combiner, element_)) {}

  void write() {
    const Transfer& transfer = op_.attributes.transfer;
    const bool orders = !op_.results.empty();
    // The barriers around this operation extend these fences to the whole workgroup.
    if (orders) code_.when(owner_, [&] { code_.ptx("fence.acq_rel.gpu;", {}); });
    Words old;
    for (const Point& first : register_points(op_.attributes.layout, transfer.dim, transfer.vector)) {
      if (transfer.vector > 1) {
        add_vector(first);
      } else {
        old.push_back(update(first));
      }
    }
    if (!orders) return;
    code_.when(owner_, [&] { code_.ptx("fence.acq_rel.gpu;", {}); });
    e_.values.set(op_.result(), std::move(old));
  }

 private:
  Word data(const Point& point) { return e_.values.at(op_.operands[kDataOperand], {origin_, point}); }

  void add_vector(const Point& first) {
    const Transfer& transfer = op_.attributes.transfer;
    Word whole =
        e_.values.holds_throughout(op_.operands[kMaskOperand], {origin_, first}, transfer.dim, transfer.vector);
    const Address to = access_.address(first);
    Words operands = {to.base};
    for (int i = 0; i < transfer.vector; ++i) operands.push_back(data(moved(first, transfer.dim, i)));
    const std::string text = fmt::format("red.relaxed.gpu.global.add.v{}.f32 {}, {};", transfer.vector, to.operand(0),
                                         operand_list(1, transfer.vector));
    predicated(code_, code_.both(owner_, whole), text, std::move(operands));
    if (!transfer.ragged) return;
    code_.when(code_.CreateNot(whole), [&] {
      for (int i = 0; i < transfer.vector; ++i) update(moved(first, transfer.dim, i));
    });
  }

  Word update(const Point& point) {
    Word active = code_.both(owner_, access_.mask(point));
    Word zero = llvm::Constant::getNullValue(llvm_type(code_.getContext(), element_));
    const Address to = access_.address(point);
    Word value = data(point);
    Word expected = compares_and_swaps(op_) ? e_.values.at(op_.operands.back(), {origin_, point}) : nullptr;
    if (!native_) {
      const auto change = [&](Word old) { return combine(old, value, expected); };
      return code_.when(active, [&] { return Words{update_by_swapping(e_, to, element_, change)}; }, {zero})[0];
    }
    if (expected != nullptr) {
      return predicated(code_, active,
                        fmt::format("atom.relaxed.gpu.global.{} $0, {}, $2, $3;", *native_, to.operand(1)),
                        {to.base, expected, value}, {&zero, 1})[0];
    }
    if (const BufferId copy = op_.attributes.buffer) {
      Word offset = code_.CreateSub(code_.CreateAdd(to.base, code_.i64(to.offset)), start_of(e_, op_));
      Word is_within = code_.CreateICmpULT(offset, code_.i64(e_.kernel.buffers[copy].bytes));
      Word own = code_.CreateAdd(e_.buffer_address(copy), code_.CreateTrunc(offset, code_.getInt32Ty()));
      predicated(code_, code_.both(active, is_within), fmt::format("red.relaxed.cta.shared.{} [$0], $1;", *native_),
                 {own, value});
      active = code_.both(active, code_.CreateNot(is_within));
    }
    if (op_.results.empty()) {
      predicated(code_, active, fmt::format("red.relaxed.gpu.global.{} {}, $1;", *native_, to.operand(0)),
                 {to.base, value});
      return zero;
    }
    return predicated(code_, active, fmt::format("atom.relaxed.gpu.global.{} $0, {}, $2;", *native_, to.operand(1)),
                      {to.base, value}, {&zero, 1})[0];
  }

  Word combine(Word old, Word value, Word expected) {
    if (op_.attributes.combiner == kExchange) return value;
    if (expected != nullptr) return code_.CreateSelect(code_.CreateICmpEQ(old, expected), value, old);
    const Arithmetic& arithmetic = e_.arithmetic;
    const Element wide = bits_of(element_) >= 32 ? element_ : is_float(element_) ? Element::F32 : Element::I32;
    const Words operands = {arithmetic.convert(old, element_, wide), arithmetic.convert(value, element_, wide)};
    return arithmetic.convert(arithmetic.apply(op_.attributes.combiner, wide, operands), wide, element_);
  }

  Emitter& e_;
  Code& code_;
  const Op& op_;
  Element element_;
  Origin origin_;
  GlobalAccess access_;
  Word owner_;
  std::optional<std::string> native_;
};

}  // namespace

Word update_by_swapping(Emitter& e, const Address& to, Element element, const std::function<Word(Word)>& change) {
  Code& code = e.code;
  const int bits = bits_of(element) <= 8 ? 32 : bits_of(element);
  llvm::Type* type = code.getIntNTy(bits);
  Word address = code.CreateAdd(to.base, code.i64(to.offset));
  Word shift = llvm::ConstantInt::get(type, 0);
  if (bits != bits_of(element)) {
    shift = code.CreateShl(code.CreateTrunc(code.CreateAnd(address, 3), type), 3);
    if (to.high_nibble != nullptr)
      shift = code.CreateOr(shift, code.CreateSelect(to.high_nibble, code.i32(4), code.i32(0)));
    address = code.CreateAnd(address, code.i64(-4));
  }
  const auto element_in = [&](Word word) { return e.arithmetic.unpack(code.CreateLShr(word, shift), element, 0); };
  Word first = code.ptx(fmt::format("ld.relaxed.gpu.global.b{} $0, [$1];", bits), {&address, 1}, {&type, 1})[0];
  const auto attempt = [&](const Words& state) {
    Word old = element_in(state[0]);
    Word updated = change(old);
    Word old_bits = e.arithmetic.pack({&old, 1}, element);
    Word flips = code.CreateZExt(code.CreateXor(old_bits, e.arithmetic.pack({&updated, 1}, element)), type);
    const Words operands = {address, state[0], code.CreateXor(state[0], code.CreateShl(flips, shift))};
    Word seen =
        code.ptx(fmt::format("atom.relaxed.gpu.global.cas.b{} $0, [$1], $2, $3;", bits), operands, {&type, 1})[0];
    return Words{seen, code.CreateICmpNE(seen, state[0])};
  };
  return element_in(code.loop({first, code.getTrue()}, [](const Words& state) { return state[1]; }, attempt)[0]);
}

void emit_atomic(Emitter& e, const Op& op) { AtomicWriter(e, op).write(); }

void clear_private_copies(Emitter& e) {
  const std::map<BufferId, const Op*> copies = private_copies_of(e);
  for (const auto& [copy, atomic] : copies) {
    for_each_word(e, copy, [&](Word offset) {
      e.code.ptx("st.shared.b32 [$0], $1;",
                 {e.code.CreateAdd(e.buffer_address(copy), offset), identity_bits(e, *atomic)});
    });
  }
  if (!copies.empty()) emit_team_barrier(e);
}

void merge_private_copies(Emitter& e) {
  Code& code = e.code;
  const std::map<BufferId, const Op*> copies = private_copies_of(e);
  if (!copies.empty()) emit_team_barrier(e);
  for (const auto& [copy, atomic] : copies) {
    const Element element = e.kernel[atomic->attributes.param].element;
    const std::string text = fmt::format("red.relaxed.gpu.global.{} [$0], $1;",
                                         native_operation(e.target, atomic->attributes.combiner, element).value());
    for_each_word(e, copy, [&](Word offset) {
      Word own = code.CreateAdd(e.buffer_address(copy), offset);
      Word bits =
          code.ptx("ld.shared.b32 $0, [$1];", std::array{own}, std::array<llvm::Type*, 1>{code.getInt32Ty()})[0];
      // A word that no update has changed may be no element of the tensor.
      predicated(code, code.CreateICmpNE(bits, identity_bits(e, *atomic)), text,
                 {code.CreateAdd(start_of(e, *atomic), code.CreateZExt(offset, code.getInt64Ty())),
                  code.CreateBitCast(bits, llvm_type(code.getContext(), element))});
    });
  }
}

}  // namespace tkw::lower
