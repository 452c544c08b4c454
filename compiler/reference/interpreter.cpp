#include "compiler/reference/interpreter.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/scalar.h"
#include "compiler/reference/frame.h"
#include "compiler/support/arithmetic.h"
#include "runtime/module/error.h"

namespace tkw::reference {
namespace {

using ir::Opcode;
using Tiles = std::vector<Tile>;

/// No extent reaches this, so a larger tile means the same, and products of sizes and counts stay small.
constexpr int64_t kLargestSize = int64_t{1} << 48;

/// How a dimension is cut, in numbers.
struct Cut {
  int64_t workgroups = 1;
  int64_t split = 1;
  int64_t step = 1;
  int64_t group = 0;  ///< The number of the running workgroup.
};

Order originals_of(const ir::Kernel& kernel) {
  Order originals;
  for (const DimId dim : kernel.dims.ids()) originals.push_back(kernel.original(dim));
  return originals;
}

class Interpreter {
 public:
  Interpreter(const ir::Kernel& kernel, std::span<const int64_t> symbols, std::span<const int64_t> extents,
              std::span<const Argument> arguments, std::FILE* output)
      : kernel_(kernel),
        symbols_(symbols),
        limits_(extents),
        output_(output),
        frame_{kernel,
               arguments,
               {extents.begin(), extents.end()},
               Shape(originals_of(kernel)),
               Tiles(kernel.values.size())} {
    for (const DimId dim : kernel.dims.ids()) cuts_.push_back(cut_of(dim));
  }

  void run() { run_workgroups(kernel_.grid); }

 private:
  Number scalar(ir::ParamId param) const {
    const Element element = kernel_[param].element;
    return std::visit(
        [&](auto x) {
          return is_float(element) ? Number(ir::scalar::to_float(element, x))
                                   : Number(ir::scalar::to_integer(element, x));
        },
        frame_.arguments[param.index].scalar);
  }

  int64_t integer(const Formula& formula) const {
    return std::get<int64_t>(evaluate(formula, [&](const Formula& leaf) -> Number {
      if (leaf.kind == Formula::Kind::Scalar) return scalar(ir::ParamId(leaf.index));
      return (leaf.kind == Formula::Kind::Symbol ? symbols_ : limits_)[leaf.index];
    }));
  }

  Cut cut_of(DimId id) const {
    const ir::Dim& dim = kernel_[id];
    const auto size = [&](const std::optional<Formula>& formula) {
      const int64_t value = formula ? integer(*formula) : 1;
      if (value < 1) throw Error(fmt::format("the tile size of `{}` is {}, but must be positive", dim.name, value));
      return std::min(value, kLargestSize);
    };
    Cut cut{.split = size(dim.split_by), .step = size(dim.step_by)};
    if (dim.split) cut.workgroups = dim.split_into ? integer(*dim.split_into) : ceil_div(limits_[id.index], cut.split);
    return cut;
  }

  /// The running workgroup's part of a dimension.
  Window share_of(DimId id) const {
    const Cut& cut = cuts_[id.index];
    const int64_t extent = frame_.extents[id.index];
    if (!kernel_[id].split) return {0, extent};
    const int64_t size =
        kernel_[id].split_into ? ceil_div(ceil_div(extent, cut.step), cut.workgroups) * cut.step : cut.split;
    const int64_t start = cut.group * size;
    return {start, std::clamp<int64_t>(extent - start, 0, size)};
  }

  /// Runs one for each number along `grid`, whose first dimension varies fastest.
  void run_workgroups(std::span<const DimId> grid) {
    if (grid.empty()) return run_workgroup();
    Cut& cut = cuts_[grid.back().index];
    for (cut.group = 0; cut.group < cut.workgroups; ++cut.group) run_workgroups(grid.first(grid.size() - 1));
  }

  void run_workgroup() {
    std::ranges::copy(limits_, frame_.extents.begin());
    for (const DimId dim : kernel_.dims.ids()) {
      if (!kernel_[dim].twin_of) frame_.shape[dim] = share_of(dim);
    }
    for (const ir::OpId id : kernel_[kernel_.body].ops) {
      if (kernel_[id].code != Opcode::Ragged) {
        run_op(kernel_[id]);
      } else if (!open_ragged(kernel_[id])) {
        return;
      }
    }
  }

  /// Whether the workgroup goes on.
  bool open_ragged(const ir::Op& op) {
    const DimId dim = op.attributes.dims[0];
    frame_.extents[dim.index] = std::clamp<int64_t>(frame_[op.operands[0]].cells[0].integer, 0, limits_[dim.index]);
    frame_.shape[dim] = share_of(dim);
    return !kernel_[dim].split || kernel_[dim].split_into || frame_.shape[dim].count > 0;
  }

  Tiles get(std::span<const ir::ValueId> values) const {
    Tiles tiles;
    for (const ir::ValueId value : values) tiles.push_back(frame_[value]);
    return tiles;
  }

  void set(std::span<const ir::ValueId> values, Tiles tiles) {
    for (size_t i = 0; i < values.size(); ++i) frame_[values[i]] = std::move(tiles[i]);
  }

  /// Gives what the region yields.
  Tiles run_region(ir::BlockId region, Tiles arguments) {
    set(kernel_[region].arguments, std::move(arguments));
    for (const ir::OpId id : kernel_[region].ops) run_op(kernel_[id]);
    return get(kernel_[kernel_[region].ops.back()].operands);
  }

  /// Steps through `dims`, the last fastest.
  Tiles run_steps(const ir::Op& loop, std::span<const DimId> dims, Tiles carried) {
    if (dims.empty()) return run_region(loop.regions[0], std::move(carried));
    const Window share = share_of(dims[0]);
    const int64_t size = cuts_[dims[0].index].step;
    const int64_t steps = ceil_div(share.count, size);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t skipped = (loop.attributes.reversed ? steps - 1 - i : i) * size;
      frame_.shape[dims[0]] = {share.start + skipped, std::min(size, share.count - skipped)};
      carried = run_steps(loop, dims.subspan(1), std::move(carried));
    }
    return carried;
  }

  Tiles run_control(const ir::Op& op) {
    const auto holds = [](const Tile& condition) { return condition.cells[0].integer != 0; };
    if (op.code == Opcode::If) return run_region(op.regions[holds(frame_[op.operands[0]]) ? 0 : 1], {});
    Tiles carried = get(op.operands);
    if (op.code == Opcode::For) return run_steps(op, op.attributes.dims, std::move(carried));
    while (holds(run_region(op.regions[0], carried)[0])) carried = run_region(op.regions[1], std::move(carried));
    return carried;
  }

  Tile run_leaf(const ir::Op& op) const {
    const ir::Attributes& attributes = op.attributes;
    switch (op.code) {
      case Opcode::Constant: return {{}, {cell(attributes.number)}};
      case Opcode::Symbol: return {{}, {cell(symbols_[attributes.symbol.index])}};
      case Opcode::Scalar: return {{}, {cell(scalar(attributes.param))}};
      case Opcode::Extent: return {{}, {cell(frame_.extents[kernel_.original(attributes.dims[0]).index])}};
      case Opcode::Group: return {{}, {cell(cuts_[kernel_.original(attributes.dims[0]).index].group)}};
      default: break;
    }
    Tile positions = frame_.shape.allocate(order_of({frame_.dims(op.result())}));
    for (int64_t position = frame_.shape[attributes.dims[0]].start; Cell& x : positions.cells) x = cell(position++);
    return positions;
  }

  void run_op(const ir::Op& op) {
    if (is_leaf(op.code)) {
      frame_[op.result()] = run_leaf(op);
      return;
    }
    if (is_elementwise(op.code)) return run_elementwise(frame_, op);
    switch (op.code) {
      case Opcode::Reduce: return run_reduce(frame_, op);
      case Opcode::ArgReduce:
      case Opcode::TopK: return run_ranking(frame_, op);
      case Opcode::Scan: return run_scan(frame_, op);
      case Opcode::ArgSort: return run_argsort(frame_, op);
      case Opcode::ReduceWith:
      case Opcode::ScanWith: return run_with_function(frame_, op);
      case Opcode::Inverse: return run_inverse(frame_, op);
      case Opcode::Mma: return run_mma(frame_, op);
      case Opcode::Gather: return run_gather(frame_, op);
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Atomic: return run_access(frame_, op);
      case Opcode::Print: return run_print(frame_, op, output_);
      case Opcode::Assert: return run_assert(frame_, op);
      case Opcode::For:
      case Opcode::If:
      case Opcode::While: return set(op.results, run_control(op));
      case Opcode::Where:  // Only permits skipping.
      case Opcode::Yield: return;
      default: throw InternalError("the reference was given an operation that sema does not build");
    }
  }

  const ir::Kernel& kernel_;
  std::span<const int64_t> symbols_;
  std::span<const int64_t> limits_;
  std::FILE* output_;
  Frame frame_;
  std::vector<Cut> cuts_;
};

void expect_checked_ir(const ir::Kernel& kernel) {
  ir::walk(kernel, kernel.body, [&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    if (op.code == Opcode::Ptx) {
      throw Error(fmt::format("`{}` has inline PTX at line {}, which the reference cannot run; use `sim` or `cuda`",
                              kernel.name, op.loc.line));
    }
    if (operation_of(op.code).lifetime.first != ir::Phase::Checked) {
      throw Error(
          fmt::format("the reference runs IR from before inference, and `{}` has `{}`", kernel.name, name_of(op.code)));
    }
  });
}

}  // namespace

void run(const ir::Kernel& kernel, std::span<const int64_t> symbols, std::span<const int64_t> extents,
         std::span<const Argument> arguments, std::FILE* output) {
  expect_checked_ir(kernel);
  Interpreter(kernel, symbols, extents, arguments, output).run();
}

}  // namespace tkw::reference
