// `mma.sync`: one wave multiplies fragments that its threads hold, and has the result when the instruction ends.

#include <fmt/format.h>

#include "compiler/analysis/products.h"
#include "compiler/lower/families/family.h"
#include "compiler/lower/fragments.h"
#include "compiler/lower/ptxas.h"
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
    for (size_t i = 0; i < registers.size(); ++i)
      sums[registers[i]] = partial ? e_.code.CreateFAdd(sums[registers[i]], after[i]) : after[i];
  }
};

}  // namespace

FamilyCode mma_sync_code() {
  return {.multiply = [](Emitter& e, const Op& product) { MmaSyncWriter(e, product).write(); }};
}

}  // namespace tkw::lower
