#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/infer/products.h"
#include "compiler/infer/shared_access.h"
#include "compiler/lower/shared_access.h"

namespace tkw::lower {
namespace {

std::string_view ptx_type(Element element) {
  if (element == Element::I8) return "s8";
  return element == Element::I32 ? "s32" : name_of(element);
}

/// What both families share: the instructions that make up a product, and the registers that each takes.
class ProductWriter {
 public:
  ProductWriter(Emitter& e, const Op& op)
      : e_(e),
        op_(op),
        product_(op.attributes.product),
        layout_(op.attributes.layout),
        fragment_(fragment_layout(Fragment::Accumulator, product_.shape, Element::F32, product_.m, product_.n)),
        steps_(box_corners(infer::sizes_of(e.kernel, type(0).dims - e.kernel.type(op.result()).dims),
                           {{product_.k, product_.shape.k}})) {
    for (const Point& point : register_points(layout_)) {
      if (point[product_.m] % kWaveRows == 0 && point[product_.n] % product_.shape.n == 0) corners_.push_back(point);
    }
  }

  void write_synchronous() {
    const std::array<Operand, 2> operands = {in_registers(Fragment::A), in_registers(Fragment::B)};
    Words sums = e_.values.all(op_.operands[2], op_.result());
    for (const Point& step : steps_) {
      for (const Point& corner : corners_) multiply(fragments(operands, corner + step), corner, sums);
    }
    e_.values.set(op_.result(), std::move(sums));
  }

  /// Each slice along K is read while the one before it is multiplied. Before a loop, that one is zeros.
  void write_lagging() {
    const std::array<Operand, 2> operands = {in_registers(Fragment::A), in_registers(Fragment::B)};
    Words sums = e_.values.all(op_.operands[2], op_.result());
    for (const Point& step : steps_) {
      std::vector<Words> slice;
      for (const Point& corner : corners_) slice.push_back(fragments(operands, corner + step));
      // Halfway, the other waves have long released the slot. The commit can wait for the end.
      if (&step == &steps_[steps_.size() / 2]) refill(1);
      if (&step == &steps_.back()) refill(0);
      exchange_slice(slice, sums);
    }
    e_.values.set(op_.result(), std::move(sums));
  }

  void catch_up(ValueId result) {
    Words sums = e_.values.all(result, result);
    exchange_slice(std::vector(corners_.size(), Words(kFragmentWords, e_.code.i32(0))), sums);
    e_.values.set(result, std::move(sums));
  }

  /// All instructions are one statement, so that nothing can come between the fence and them.
  void write_asynchronous() {
    const bool a_in_shared = e_.kernel[op_.operands[0]].home == Home::Shared;
    const Operand a_fragments = a_in_shared ? Operand() : in_registers(Fragment::A);
    const bool from_zero = infer::is_zero(e_.kernel, op_.operands[2]);
    const size_t count = layout_.size(Axis::Register);
    std::string text = "{\n\t.reg .b32 start;\n\t.reg .b64 a, b;\n\twgmma.fence.sync.aligned;\n\t";
    Words inputs = {descriptor_start(1)};
    if (a_in_shared) inputs.push_back(descriptor_start(0));
    for (const Point& step : steps_) {
      for (const Point& corner : corners_) {
        std::string a = "a";
        if (a_in_shared) {
          text += describe(0, count + 1, corner + step);
        } else {
          const Words words = lend(a_fragments(corner + step));
          a = operand_list(count + inputs.size(), words.size());
          inputs.insert(inputs.end(), words.begin(), words.end());
        }
        text += describe(1, count, corner + step);
        text += fmt::format("wgmma.mma_async.sync.aligned.{}.{} {{${}}}, {}, b, {}{};\n\t", shape_name(), type_names(),
                            fmt::join(registers_at(corner), ", $"), a, from_zero && &step == steps_.data() ? 0 : 1,
                            immediates(a_in_shared));
      }
    }
    text += "wgmma.commit_group.sync.aligned;\n\t}";
    const std::vector<llvm::Type*> fresh(count, llvm_type(e_.code.getContext(), e_.kernel.type(op_.result()).element));
    e_.values.set(op_.result(), from_zero
                                    ? e_.code.ptx(text, inputs, fresh)
                                    : e_.code.ptx(text, inputs, {}, e_.values.all(op_.operands[2], op_.result())));
  }

 private:
  /// What an instruction takes for one operand, given the corner of its part of the product.
  using Operand = std::function<Words(const Point&)>;

  static constexpr size_t kFragmentWords = 6;  ///< Four of A, and two of B.

  static Words fragments(const std::array<Operand, 2>& operands, const Point& corner) {
    Words words = operands[0](corner);
    for (Word word : operands[1](corner)) words.push_back(word);
    return words;
  }

  void multiply(const Words& inputs, const Point& corner, Words& sums) {
    const std::string instruction =
        fmt::format("mma.sync.aligned.{}.row.col.{}.{} {}, {}, {}, {};", shape_name(), type_names(),
                    ptx_type(e_.kernel.type(op_.result()).element), operand_list(0, 4), operand_list(4, 4),
                    operand_list(8, 2), operand_list(0, 4));
    const std::vector<int> registers = registers_at(corner);
    Words before;
    for (const int index : registers) before.push_back(sums[index]);
    const Words after = e_.code.ptx(instruction, inputs, {}, before);
    for (size_t i = 0; i < registers.size(); ++i) sums[registers[i]] = after[i];
  }

  /// Multiplies the slice that is held, and holds `next`.
  void exchange_slice(const std::vector<Words>& next, Words& sums) {
    Code& code = e_.code;
    // Instructions share their fragments, and so must share the variables.
    std::map<Word, Word> variables;
    for (size_t i = held_.size(); i < corners_.size(); ++i) {
      Words& own = held_.emplace_back();
      for (Word word : next[i]) {
        if (!variables.contains(word)) variables[word] = code.variable(code.i32(0));
        own.push_back(variables[word]);
      }
    }
    for (size_t i = 0; i < corners_.size(); ++i) {
      Words inputs;
      for (Word variable : held_[i]) inputs.push_back(code.CreateLoad(code.getInt32Ty(), variable));
      multiply(inputs, corners_[i], sums);
    }
    for (size_t i = 0; i < corners_.size(); ++i) {
      for (size_t j = 0; j < kFragmentWords; ++j) code.CreateStore(next[i][j], held_[i][j]);
    }
  }

  void refill(size_t left) {
    for (; e_.refills.size() > left; e_.refills.pop_front()) e_.refills.front()();
  }

  const Type& type(int operand) const { return e_.kernel.type(op_.operands[operand]); }
  std::string shape_name() const {
    return fmt::format("m{}n{}k{}", product_.shape.m, product_.shape.n, product_.shape.k);
  }
  std::string type_names() const {
    return fmt::format("{}.{}.{}", ptx_type(e_.kernel.type(op_.result()).element), ptx_type(type(0).element),
                       ptx_type(type(1).element));
  }
  bool is_transposed(int operand) const {
    return e_.kernel[op_.operands[operand]].layout[Axis::Offset][0].dim != product_.k;
  }

  /// The signs of the operands, and whether each is transposed, for the types that have those.
  std::string immediates(bool a_in_shared) const {
    if (is_integer(type(0).element)) return "";
    if (bits_of(type(0).element) != 16) return ", 1, 1";
    return fmt::format(", 1, 1{}, {:d}", a_in_shared ? fmt::format(", {:d}", is_transposed(0)) : "", is_transposed(1));
  }

  std::vector<int> registers_at(const Point& corner) const {
    std::vector<int> registers;
    for (const Point& point : register_points(fragment_))
      registers.push_back(position_of(layout_, Axis::Register, corner + point));
    return registers;
  }

  Operand in_registers(Fragment which) {
    const ValueId value = op_.operands[which == Fragment::A ? 0 : 1];
    const Value& held = e_.kernel[value];
    const DimId own = which == Fragment::A ? product_.m : product_.n;
    const DimId other = which == Fragment::A ? product_.n : product_.m;
    const Layout layout = infer::operand_layout(e_.kernel, op_, which);
    std::shared_ptr<SharedTransfer> reader;
    if (held.home == Home::Shared) {
      // An instruction takes consecutive registers, so one `ldmatrix` should fill them in its order.
      const Factor rows{own, 2, 8};
      const Factor halves{product_.k, 2, product_.shape.k / 2};
      reader = std::make_shared<SharedTransfer>(
          e_, held, e_.values.scalar(value), layout, infer::shared_transfer(layout, held, true),
          which == Fragment::A ? std::array{rows, halves} : std::array{halves, rows});
    }
    const std::vector<Point> points =
        register_points(fragment_layout(which, product_.shape, held.type.element, own, product_.k));
    const Vector vector(e_, held.type.element, static_cast<int>(points.size()));
    return [this, value, reader, points, vector, other, packed = std::map<Point, Words>(),
            origin = e_.threads.origin(layout)](Point corner) mutable {
      corner[other] = 0;
      if (const auto found = packed.find(corner); found != packed.end()) return found->second;
      Words elements;
      for (const Point& point : points)
        elements.push_back(reader ? reader->read(corner + point) : e_.values.at(value, {origin, corner + point}));
      return packed[corner] = vector.pack(elements);
    };
  }

  /// Gives the registers of an A fragment to the product until it is awaited.
  Words lend(Words words) {
    for (Word& word : words) {
      // LLVM would make a constant afresh for the wait, and so reuse its register meanwhile.
      word = e_.code.pure_ptx("mov.b32 $0, $1;", {&word, 1}, word->getType());
      e_.lent[op_.operands[0]].push_back(word);
    }
    return words;
  }

  /// The low word of the descriptor of an operand's first part.
  Word descriptor_start(int operand) {
    Code& code = e_.code;
    const Value& tile = e_.kernel[op_.operands[operand]];
    // The four waves of a group share one descriptor.
    Layout group;
    group[Axis::Wave] = {{product_.m, kGroupWaves, kWaveRows}};
    group[Axis::Wave] = divide(layout_, group).value()[Axis::Wave];
    group[Axis::Wave].insert(group[Axis::Wave].begin(), {.size = kGroupWaves});
    const Origin origin = e_.threads.origin(group);
    Word offset = linear_offset(code, tile, [&](DimId dim) { return e_.threads.coordinate({origin, {}}, dim); });
    Word address = code.CreateNUWAdd(e_.values.scalar(op_.operands[operand]), offset);

    const Factor row = tile.layout[Axis::Offset][0];
    const int next_panel = is_transposed(operand) ? linear_offset(tile, moved({}, row.dim, row.size)) : 0;
    return code.CreateOr(code.CreateAnd(code.CreateLShr(address, 4), 0x3fff), next_panel >> 4 << 16);
  }

  /// Sets `a` or `b` to the descriptor of the part at `corner`, given which input holds its `descriptor_start`.
  /// Made any earlier, a product's descriptors could overflow the uniform registers, and `ptxas` would then keep all
  /// addresses and counters in the threads' own.
  std::string describe(int operand, size_t input, const Point& corner) const {
    const Value& tile = e_.kernel[op_.operands[operand]];
    const int width = tile.layout.swizzle_bytes;
    const uint32_t mode = width == 128 ? 1 : width == 64 ? 2 : 3;
    return fmt::format("add.s32 start, ${}, {};\n\tmov.b64 {}, {{start, {}}};\n\t", input,
                       linear_offset(tile, corner) >> 4, operand == 0 ? "a" : "b", (mode << 30) | (8U * width >> 4));
  }

  Emitter& e_;
  const Op& op_;
  const Product& product_;
  const Layout& layout_;
  Layout fragment_;
  std::vector<Point> steps_;    ///< Along the dimensions summed over.
  std::vector<Point> corners_;  ///< Of each instruction's part of the accumulator.
  std::vector<Words> held_;     ///< For each corner, the variables that hold a lagging product's fragments.
};

}  // namespace

void emit_product(Emitter& e, const Op& op) {
  const auto writer = std::make_shared<ProductWriter>(e, op);
  if (infer::is_group_product(op)) return writer->write_asynchronous();
  if (!infer::lags(op)) return writer->write_synchronous();
  writer->write_lagging();
  e.catch_up = [&e, &op, writer](const Op& loop) {
    const std::vector<ValueId>& yielded = e.kernel[e.kernel[loop.regions[0]].ops.back()].operands;
    writer->catch_up(loop.results[std::ranges::find(yielded, op.result()) - yielded.begin()]);
  };
}

void emit_await(Emitter& e, const Op& op) {
  const std::string text = fmt::format("wgmma.wait_group.sync.aligned {};", op.attributes.integer());
  // The product's registers pass through the statement, so that no use or reuse of them can move above the wait.
  Words lent;
  for (const ValueId operand : op.operands) {
    if (auto entry = e.lent.extract(operand)) lent.insert(lent.end(), entry.mapped().begin(), entry.mapped().end());
  }
  const Words sums =
      e.code.ptx(text, lent, {}, op.results.empty() ? Words() : e.values.all(op.operands[0], op.result()));
  if (!op.results.empty()) e.values.set(op.result(), sums);
}

}  // namespace tkw::lower
