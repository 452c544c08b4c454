// Writes a sort as a bitonic network (Batcher, 1968), of which most steps stay within a thread.
//
// Requires layouts. Guarantees that each `Sort` stays within a thread, and each `OrderPairs` within a wave.
//
// Each thread sorts a run of any length. Then neighbouring runs merge, until there is one. A run that has to fall is
// kept complemented, so every step puts the lesser first. A merge that spans waves starts in a layout in which its
// farthest pairs share a thread.
//
//     %y = sort %x dims(N)      becomes     %runs = sort (xor %x, …) dims(_run16) number(16)
//                                           %pairs = order_pairs (xor %runs, …) dims(_runs256) number(1)
//                                           %halves = order_pairs %pairs dims(_run16) number(8)
//                                           …

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

int twos_in(int64_t number) { return std::countr_zero(static_cast<uint64_t>(number)); }

class Network {
 public:
  Network(Builder& b, const Op& sort) : b_(b), sort_(sort), dim_(sort.attributes.dims[0]) {
    // Runs are longest if the threads share out the rows first.
    const Team& team = kernel_.team;
    const DimSet rows = kernel_.type(sort.result()).dims - DimSet{dim_};
    const int64_t threads = int64_t{kLanes} * team.waves * team.blocks;
    levels_ = std::min(twos_in(threads / std::gcd(threads, volume_of(kernel_, rows))), twos_in(kernel_[dim_].padded));
    length_ = kernel_[dim_].padded >> levels_;
    run_ = helper_dim(kernel_, "run", length_);
    runs_ = helper_dim(kernel_, "runs", 1 << levels_);
    type_ = {Element::U32, rows | DimSet{run_, runs_}};
    std::vector<DimId> order = {runs_};
    for (const DimId row : rows) order.push_back(row);
    home_ = filled(blocked(order, sizes_of(kernel_, rows | DimSet{runs_}), 1, kLanes, team.waves, team.blocks));
  }

  ValueId run() {
    Layout whole = home_;
    for (const Axis axis : kThreadAxes) {
      for (Factor& factor : whole[axis]) {
        if (factor.dim == runs_) factor = {dim_, factor.size, factor.stride * length_};
      }
    }
    const Type type = kernel_.type(sort_.result());
    whole = complete(std::move(whole), sizes_of(kernel_, type.dims)).value();

    x_ = sort_.operands[0];
    move_to(whole);
    reshape(type_, whole, home_);
    turn(0);
    step(Opcode::Sort, run_, length_);
    for (int level = 1; level <= levels_; ++level) merge(level);
    reshape(type, home_, whole);
    move_to(sort_.attributes.layout);
    return x_;
  }

 private:
  Layout filled(Layout layout) const { return complete(std::move(layout), sizes_of(kernel_, type_.dims)).value(); }

  void move_to(const Layout& layout) {
    if (kernel_[x_].home == Home::Registers && kernel_[x_].layout != layout)
      x_ = in_registers(kernel_, b_.value(Opcode::Relayout, {x_}, kernel_.type(x_)), layout);
  }

  void reshape(Type to, const Layout& before, const Layout& after) {
    x_ = in_registers(kernel_, b_.value(Opcode::Reshape, {x_}, to, {.dims = {dim_, run_, runs_}, .layout = before}),
                      after);
  }

  void step(Opcode code, DimId dim, int64_t number) {
    if (code == Opcode::Sort && number == 1) return;
    x_ = in_registers(kernel_, b_.value(code, {x_}, type_, {.number = number, .dims = {dim}}), kernel_[x_].layout);
  }

  /// Leaves complemented every second group of 2 to the power `level` runs, in place of those of the level before.
  void turn(int level) {
    if (levels_ == 0) return;
    const ValueId number = b_.convert(b_.leaf(Opcode::Iota, runs_), Element::U32);
    const auto u32 = [&](int64_t value) { return b_.constant(Element::U32, value); };
    const ValueId changes = b_.apply(Opcode::Xor, {number, b_.apply(Opcode::Shl, {number, u32(1)})});
    const ValueId turns = b_.apply(Opcode::And, {b_.apply(Opcode::Shr, {changes, u32(level)}), u32(1)});
    x_ = in_registers(kernel_, b_.apply(Opcode::Xor, {x_, b_.apply(Opcode::Sub, {u32(0), turns})}), home_);
  }

  /// A layout in which a thread, or else a wave, has the `count` bits of a run's number from `lowest` on.
  Layout across_runs(int lowest, int count) const {
    const bool in_thread = length_ % 2 == 0;
    std::vector<Factor> bits;
    for (int bit = 0; bit < count; ++bit)
      bits.push_back(in_thread ? Factor{run_, 2, 1 << bit} : Factor{runs_, 2, 1 << (lowest + bit)});
    for (int bit = 0; bit < levels_; ++bit) {
      if (bit < lowest || bit >= lowest + count) bits.push_back({runs_, 2, 1 << bit});
    }
    Layout layout;
    auto next = bits.begin();
    for (const Axis axis : kThreadAxes) {
      for (const Factor& factor : home_[axis]) {
        if (factor.dim != runs_) layout[axis].push_back(factor);
        for (int size = 1; factor.dim == runs_ && size < factor.size; size *= 2) layout[axis].push_back(*next++);
      }
    }
    return filled(std::move(layout));
  }

  /// Sorts each group of 2 to the power `level` runs, whose first half rises and whose second falls.
  void merge(int level) {
    turn(level);
    const int lane_bits = twos_in(kLanes);
    int bit = level;
    while (bit > lane_bits) {
      const int count = length_ % 2 == 0 ? std::min(twos_in(length_), bit) : lane_bits;
      move_to(across_runs(bit - count, count));
      for (int i = 0; i < count; ++i) step(Opcode::OrderPairs, runs_, 1 << --bit);
    }
    move_to(home_);
    while (bit > 0) step(Opcode::OrderPairs, runs_, 1 << --bit);
    int length = length_;
    while (length % 2 == 0) step(Opcode::OrderPairs, run_, length /= 2);
    step(Opcode::Sort, run_, length);
  }

  Builder& b_;
  Kernel& kernel_ = b_.kernel;
  const Op& sort_;
  DimId dim_;
  int levels_ = 0;
  int length_ = 0;  ///< Of a run.
  DimId run_;
  DimId runs_;
  Type type_;
  Layout home_;  ///< Each thread has one run, and lanes have neighbouring ones.
  ValueId x_;
};

}  // namespace

void sorting_networks(Kernel& kernel, Context& /*context*/) {
  if (!any_op(kernel, is(Opcode::Sort))) return;
  Rewriter b(kernel);
  b.run([&](OpId id) {
    const Op& op = kernel[id];
    op.code == Opcode::Sort ? b.replace(op.result(), Network(b, op).run()) : b.keep(id);
  });
}

}  // namespace tkw::passes
