// Sizes the team, and pads each dimension to what instructions and threads can share out.
//
// Requires masks that leave out the coordinates past each size. Guarantees a `padded` for each dimension. Masks that
// cannot fail then fold away.
//
//     dim N size(100)       becomes     dim N size(100) padded(128)

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/layout_classes.h"
#include "compiler/analysis/products.h"
#include "compiler/passes/distribute/team.h"
#include "compiler/passes/passes.h"
#include "compiler/support/arithmetic.h"

namespace tkw::passes {
namespace {

/// No layout is built for a tile past this. The checks of shared memory and registers refuse far smaller ones.
constexpr int64_t kLargestVolume = int64_t{1} << 24;

class Padder {
 public:
  Padder(Kernel& kernel, Context& context)
      : kernel_(kernel), context_(context), structure_(kernel), indexing_(kernel, context.known) {}

  void run() {
    const std::vector<DimSet> shapes = largest_shapes();
    size_team(kernel_, context_, shapes.empty() ? DimSet() : shapes.front(), windows_);
    settled_ = windows_.dims;
    for (const OpId id : structure_.ops()) {
      if (on_tensor_cores(kernel_[id])) fit_product(kernel_[id]);
    }
    fit_wave_shares();
    for (const OpId id : structure_.ops()) {
      if (is_access(kernel_[id].code)) fit_vectors(kernel_[id]);
    }
    for (const DimSet shape : shapes) fit_threads(shape - windows_.dims);

    for (const DimId dim : kernel_.dims.ids()) kernel_[dim].padded = static_cast<int>(padded(dim));
    for (const OpId id : structure_.ops()) {
      check_volume(kernel_[id]);
      if (on_tensor_cores(kernel_[id])) choose_width(kernel_[id]);
      if (is_async_product(kernel_[id]) && has_partial_sums(kernel_[id])) make_room_for_partial_sum(kernel_[id]);
    }
  }

 private:
  int64_t multiple(DimId dim) const { return multiples_.contains(dim) ? multiples_.at(dim) : 1; }
  int64_t padded(DimId dim) const { return round_up(kernel_[dim].size, multiple(dim)); }
  void require(DimId dim, int64_t divisor) { multiples_[dim] = std::lcm(multiple(dim), divisor); }

  /// The dimensions of the tiles that threads share out and that no other such tile includes, the largest first.
  std::vector<DimSet> largest_shapes() const {
    std::set<DimSet> all;
    for (const OpId id : structure_.ops()) {
      const Op& op = kernel_[id];
      const auto in_shared = [&](OpId user) {
        return kernel_[user].code == Opcode::Gather && kernel_[user].operands[0] == op.result();
      };
      if (op.code == Opcode::Load && std::ranges::all_of(structure_.users(op.result()), in_shared)) continue;
      if (!is_elementwise(op.code) || kernel_.type(op.result()).element != Element::Bool)
        all.insert(work_dims(kernel_, op));
    }
    std::multimap<int64_t, DimSet, std::greater<>> by_volume;
    for (const DimSet shape : all) {
      const auto includes = [&](DimSet other) { return other != shape && other.contains(shape); };
      if (!shape.empty() && std::ranges::none_of(all, includes)) by_volume.emplace(volume_of(kernel_, shape), shape);
    }
    std::vector<DimSet> shapes;
    for (const auto& [volume, shape] : by_volume) shapes.push_back(shape);
    return shapes;
  }

  const MmaInstruction& instruction_of(const Op& op) const {
    return *context_.target.instruction(op.attributes.product.shape.family, kernel_.type(op.operands[0]).element);
  }

  /// `ptxas` refuses an instruction that would not fit the registers that a block starts with, before a producer's wave
  /// group has given up its own.
  int widest(const MmaInstruction& instruction) const {
    constexpr int kOtherRegisters = 32;
    if (tkw::family_of(instruction.family).in_tensor_memory) return instruction.n_max;
    const int waves = (kernel_.team.waves * kernel_.team.consumer_groups) + kGroupWaves;
    const int columns = (context_.target.registers_for(waves) - kOtherRegisters) * kLanes / kWaveRows;
    return std::clamp(columns / kWaveRows * kWaveRows, instruction.n_step, instruction.n_max);
  }

  void fit_product(const Op& op) {
    const Product& product = op.attributes.product;
    const MmaInstruction& instruction = instruction_of(op);
    require(product.m, row_multiple(product));
    require(product.k, product.shape.k);
    int64_t step = product.shape.n;
    if (step == 0) {
      // Panels of B along N are at least 32 bytes wide, and a wave's share is cut into equal instructions.
      const bool n_major = natural_dim(kernel_, context_.known, indexing_, op.operands[1]) == product.n;
      step = std::max(instruction.n_step, n_major ? 16 : 0);
      if (instruction.n_max > instruction.n_step)
        step *= ceil_div(kernel_[product.n].size, int64_t{column_parts(product)} * widest(instruction));
    }
    require(product.n, std::lcm(step * column_parts(product), 8 * product.n_waves));
    settled_ |= {product.m, product.n, product.k};
    if (block_scales_of(op).empty()) return;
    settled_.insert(scale_dim(kernel_, op));
    if (in_tensor_memory(op)) require(product.n, kTensorLanes);
  }

  void choose_width(Op& op) const {
    Product& product = op.attributes.product;
    if (product.shape.n != 0) return;
    const MmaInstruction& instruction = instruction_of(op);
    product.shape.n = widest(instruction);
    // The scales of 128 columns make one tile in tensor memory.
    if (in_tensor_memory(op) && product.scale_block > 0 && kernel_[product.n].padded % product.shape.n != 0)
      product.shape.n = kTensorLanes;
    while (kernel_[product.n].padded / column_parts(product) % product.shape.n != 0)
      product.shape.n -= instruction.n_step;
  }

  /// A partial sum is one instruction wide, so a narrower instruction needs fewer registers beside the accumulator.
  void make_room_for_partial_sum(Op& op) const {
    constexpr int kOtherRegisters = 40;
    constexpr int kNarrowest = 32;
    int& width = op.attributes.product.shape.n;
    const int share = kernel_[op.attributes.product.n].padded / op.attributes.product.n_waves;
    const int step = instruction_of(op).n_step;
    const auto narrow_to = [&](int64_t most) {
      while (width > step && (width > most || share % width != 0)) width -= step;
    };
    const int room = context_.target.registers_for(kernel_.team.waves * kernel_.team.consumer_groups) -
                     kOtherRegisters - accumulator_layout(kernel_, op).size(Axis::Register);
    narrow_to(std::max(room * kLanes / kWaveRows, kNarrowest));
    std::vector<int64_t> options = {width};
    while (options.back() >= 2 * kNarrowest) options.push_back(options.back() / 2);
    narrow_to(context_.choices.pick("partial sum width", std::move(options), {Diag::RegistersExceeded}));
  }

  void fit_wave_shares() {
    const Directive* directive = find_directive(kernel_, Directive::Kind::Wave);
    const DimSet open = tile_dims(kernel_) - settled_;
    for (const auto& [dim, share] : wave_shares(kernel_, open, directive != nullptr ? directive->names[0] : "")) {
      if (share > 2 * kernel_[dim].size) continue;
      require(dim, share);
      settled_.insert(dim);
    }
  }

  /// How much longer than its size `dim` would be with one more factor of two.
  double waste_of_doubling(DimId dim) const {
    const int64_t doubled = std::lcm(multiple(dim), 2 * power_of_two_in(padded(dim)));
    return static_cast<double>(round_up(kernel_[dim].size, doubled)) / kernel_[dim].size;
  }
  void double_up(DimId dim) { require(dim, 2 * power_of_two_in(padded(dim))); }

  /// Rows should divide into vectors for a few neighbouring lanes.
  void fit_vectors(const Op& access) {
    constexpr int64_t kRow = 32;
    const std::vector<DimId> order = memory_order(kernel_, context_.known, indexing_, access);
    if (order.empty() || settled_.contains(order[0])) return;
    while (power_of_two_in(padded(order[0])) < kRow && waste_of_doubling(order[0]) <= kSmallWaste) double_up(order[0]);
  }

  /// Threads come in powers of two, so a tile needs enough factors of two for each to get a part: at almost any price,
  /// and for each to get whole vectors at a small one.
  void fit_threads(DimSet shape) {
    constexpr int64_t kVector = 8;
    const int64_t threads = power_of_two_in(int64_t{kLanes} * kernel_.team.waves * kernel_.team.blocks);
    while (true) {
      int64_t twos = 1;
      DimId cheapest;
      for (const DimId dim : shape) {
        twos = std::min(twos * power_of_two_in(padded(dim)), threads * kVector);
        if (settled_.contains(dim)) continue;
        if (!cheapest || waste_of_doubling(dim) < waste_of_doubling(cheapest)) cheapest = dim;
      }
      if (!cheapest || twos == threads * kVector) return;
      if (twos < threads ? waste_of_doubling(cheapest) >= 2 : waste_of_doubling(cheapest) > kSmallWaste) return;
      double_up(cheapest);
    }
  }

  void check_volume(const Op& op) const {
    if (volume_of(kernel_, op.code == Opcode::Mma ? work_dims(kernel_, op) : span_of(kernel_, op)) <= kLargestVolume)
      return;
    if (!op.results.empty() && is_elementwise(op.code) && kernel_.type(op.result()).element == Element::Bool) return;
    if (op.code == Opcode::Gather || !op.regions.empty() || op.code == Opcode::Yield) return;
    const std::string tile = op.results.empty() ? "this tile" : describe(kernel_, op.result());
    throw Refusal(Diag::RegistersExceeded, op.loc,
                  tile + " is far too large for the registers and shared memory of a workgroup",
                  "choose smaller tiles");
  }

  static constexpr double kSmallWaste = 1.34;

  Kernel& kernel_;
  Context& context_;
  Structure structure_;
  Indexing indexing_;
  Windows windows_ = windows_of(kernel_, context_.known, indexing_);
  std::map<DimId, int64_t> multiples_;
  DimSet settled_;
};

}  // namespace

void pad(Kernel& kernel, Context& context) {
  Padder(kernel, context).run();
  simplify(kernel, context);
}

}  // namespace tkw::passes
