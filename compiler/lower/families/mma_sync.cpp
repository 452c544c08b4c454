// `mma.sync`: one wave multiplies fragments that its threads hold, and has the result when the instruction ends.

#include <fmt/format.h>

#include <deque>

#include "compiler/analysis/products.h"
#include "compiler/lower/families/family.h"
#include "compiler/lower/fragments.h"
#include "compiler/lower/ptxas.h"
#include "compiler/lower/shared_access.h"
#include "compiler/lower/term_masks.h"

namespace tkw::lower {
namespace {

class MmaSyncWriter : ProductParts {
 public:
  using ProductParts::ProductParts;

  void write() {
    wind();
    const Words before = e_.values.all(op_.operands[kAccumulatorOperand], op_.result());
    const auto on_tensor_cores = [&] {
      const std::array<FragmentReader, 2> operands = {fragment_reader(e_, op_, Fragment::A),
                                                      fragment_reader(e_, op_, Fragment::B)};
      Words sums = before;
      for (const Point& step : steps_) {
        for (const Point& corner : corners_) multiply(fragments(operands, corner + step), corner, sums);
      }
      add_partial_sums(sums, 0);
      return sums;
    };
    const auto one_by_one = [&] { return add_present_terms(e_, op_, before); };
    Words sums = term_masks_of(op_).empty() ? on_tensor_cores()
                                            : e_.code.branch(must_select_terms(e_, op_), one_by_one, on_tensor_cores);
    cut_history(e_, sums);
    e_.values.set(op_.result(), std::move(sums));
  }

 private:
  /// Goes along the columns, down one and up the next. Each instruction then has an operand of the one before, which
  /// the hardware need not read from the registers again.
  void wind() {
    std::map<Point, std::vector<Point>> columns;
    for (const Point& corner : corners_) columns[moved(corner, product_.m, -corner[product_.m])].push_back(corner);
    corners_.clear();
    bool upwards = false;
    for (auto& [first, column] : columns) {
      if (std::exchange(upwards, !upwards)) std::ranges::reverse(column);
      corners_.insert(corners_.end(), column.begin(), column.end());
    }
  }

  static Words fragments(const std::array<FragmentReader, 2>& operands, const Point& corner) {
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
    const bool partial = analysis::has_partial_sums(op_);
    Words before;
    for (const int index : registers)
      before.push_back(partial ? llvm::Constant::getNullValue(sums[0]->getType()) : sums[index]);
    const Words after = e_.code.ptx(instruction, inputs, {}, before);
    if (!partial) {
      for (size_t i = 0; i < registers.size(); ++i) sums[registers[i]] = after[i];
      return;
    }
    started_.push_back({registers, after});
    if (!e_.target.hoards_registers) return add_partial_sums(sums, 0);
    // One batch runs while the one before is added, and no further one starts.
    constexpr size_t kBatch = 4;
    if (started_.size() < 2 * kBatch) return;
    add_partial_sums(sums, kBatch);
    e_.code.keep_order();
  }

  /// All but the latest `left`.
  void add_partial_sums(Words& sums, size_t left) {
    for (; started_.size() > left; started_.pop_front()) {
      const auto& [registers, words] = started_.front();
      for (size_t i = 0; i < registers.size(); ++i)
        sums[registers[i]] = e_.code.CreateFAdd(sums[registers[i]], words[i]);
    }
  }

  std::deque<PartialSum> started_;
};

/// With block scales, both operands are in shared memory, and 4-bit ones are read as the bytes that they are packed in.
class ScaledWriter : ProductParts {
 public:
  using ProductParts::ProductParts;

  void write() {
    Words sums = e_.values.all(op_.operands[kAccumulatorOperand], op_.result());
    const bool are_exponents = type(kFirstScaleOperand).element == Element::E8M0;
    for (const Point& step : steps_) {
      const int block = step[product_.k] / product_.scale_block;
      const std::string instruction = fmt::format(
          "mma.sync.aligned.{0}.row.col.{1}.{2}.f32.{3} {4}, {5}, {6}, {4}, $8, {{{7}, 0}}, $11, {{{7}, 0}};",
          shape_name(), scaled_kind(e_.kernel, op_), type_names(), are_exponents ? "ue8m0" : "ue4m3",
          operand_list(0, 4), operand_list(4, 4), operand_list(9, 2), block % kScalesInWord);
      for (const Point& corner : corners_) {
        Words inputs = operand(0, corner + step);
        for (Word word : operand(1, corner + step)) inputs.push_back(word);
        const std::vector<int> registers = registers_at(corner);
        Words before;
        for (const int index : registers) before.push_back(sums[index]);
        const Words after = e_.code.ptx(instruction, inputs, {}, before);
        for (size_t i = 0; i < registers.size(); ++i) sums[registers[i]] = after[i];
      }
    }
    cut_history(e_, sums);
    e_.values.set(op_.result(), std::move(sums));
  }

 private:
  /// The words of a fragment, and then that of its scales.
  const Words& operand(int side, Point corner) {
    corner[side == 0 ? product_.n : product_.m] = 0;
    Words& words = read_[side][corner];
    if (!words.empty()) return words;
    // Each lane names one row of one of the matrices.
    const Value& tile = e_.kernel[op_.operands[side]];
    const Factor halves{product_.k, 2, product_.shape.k / 2};
    Layout rows = project(layout_, tile.type.dims);
    rows[Axis::Lane] = side == 0 ? std::vector<Factor>{{product_.m, kWaveRows, 1}, halves}
                                 : std::vector<Factor>{{product_.n, 8, 1}, halves, {.size = 2}};
    rows = complete(rows, analysis::sizes_of(e_.kernel, tile.type.dims)).value();
    Word address =
        SharedAddresses(e_, tile, e_.values.scalar(op_.operands[side]), rows, e_.threads.origin(rows)).at(corner);
    const size_t count = side == 0 ? 4 : 2;
    words = e_.code.ptx(
        fmt::format("ldmatrix.sync.aligned.m8n8.x{0}.shared.b16 {1}, [${0}];", count, operand_list(0, count)),
        {&address, 1}, std::vector<llvm::Type*>(count, e_.code.getInt32Ty()));
    const int first = std::exchange(corner[product_.k], 0) / product_.scale_block / kScalesInWord * kScalesInWord;
    const Origin origin = e_.threads.origin(analysis::scale_layout(e_.kernel, op_, side));
    words.push_back(
        scale_word(e_, block_scales_of(op_)[side], analysis::scale_dim(e_.kernel, op_), {origin, corner}, first));
    return words;
  }

  std::array<std::map<Point, Words>, 2> read_;
};

void multiply(Emitter& e, const Op& product) {
  block_scales_of(product).empty() ? MmaSyncWriter(e, product).write() : ScaledWriter(e, product).write();
}

}  // namespace

FamilyCode mma_sync_code() { return {.multiply = multiply}; }

}  // namespace tkw::lower
