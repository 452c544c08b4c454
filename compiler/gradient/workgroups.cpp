#include "compiler/gradient/workgroups.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compiler/derive/lift.h"
#include "compiler/gradient/algebra.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/window.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/symbols.h"
#include "compiler/sema/tuning/proof.h"

namespace tkw::gradient {
namespace {

using Kind = Formula::Kind;

DimId add_dim(Kernel& kernel, ir::Dim dim) {
  if (kernel.dims.size() >= ir::kMaxDeclaredDims)
    throw Refusal{dim.loc, "the derivative of this needs more dimensions than a kernel may have",
                  "split the kernel in two"};
  return kernel.dims.add(std::move(dim));
}

/// A share has this many positions, or under `into` a multiple of that.
Formula unit_of(const Kernel& kernel, DimId dim) {
  const std::optional<Formula>& size = kernel[dim].split_into ? kernel[dim].step_by : kernel[dim].split_by;
  return ir::with_first_symbols(kernel, size.value_or(Formula::integer(1)));
}

bool has_one_position_each(const ir::Dim& dim) { return !dim.stepped && !dim.split_by && !dim.split_into; }

bool shares_show(const Kernel& kernel, DimId dim) {
  const auto asks = [&](const Op& op) { return op.code == Opcode::Group && op.attributes.dims[0] == dim; };
  if (ir::any_op(kernel, asks)) return true;
  if (!ir::is_unit(kernel, dim)) return !sema::invariance_along(kernel, dim).of_effects;
  // Along a unit dimension that proof takes the loop for the whole, and so says nothing of shares.
  sema::TunedCuts cuts(kernel);
  cuts.shares.insert(dim);
  cuts.counts.insert(dim);
  return !sema::is_proved(kernel, cuts, dim);
}

/// Makes two dimensions of a split one. Tensors keep that, and are subscripted.
class ShareWriter {
 public:
  ShareWriter(Kernel& kernel, DimId dim) : kernel_(kernel), dim_(dim), cut_(kernel[dim]) {
    const Formula whole = Formula::leaf(Kind::Extent, dim.index);
    const DimId local = window_.locals[dim] = add_dim(
        kernel, {.name = cut_.name, .loc = cut_.loc, .ragged = true, .stepped = cut_.stepped, .step_by = cut_.step_by});
    for (const DimId twin : kernel.dims.ids()) {
      if (kernel[twin].twin_of == dim)
        window_.locals[twin] = add_dim(kernel, {.name = kernel[twin].name, .loc = kernel[twin].loc, .twin_of = local});
    }
    shares_ = dim_of_shares(cut_.split_into ? ir::with_first_symbols(kernel, *cut_.split_into)
                                            : Formula::apply(Kind::CeilDiv, {whole, unit_}));
    kernel[shares_].split = true;
    kernel[shares_].ragged = cut_.ragged && !cut_.split_into;
    kernel[local].extent = unit_;
    if (cut_.split_into) {
      const Formula steps = Formula::apply(Kind::CeilDiv, {whole, unit_});
      const Formula each = Formula::apply(Kind::CeilDiv, {steps, Formula::leaf(Kind::Extent, shares_.index)});
      kernel[local].extent = Formula::apply(Kind::Mul, {each, unit_});
    }
    std::ranges::replace(kernel.grid, dim, shares_);
    kernel[dim] = {.name = cut_.name, .loc = cut_.loc, .extent = cut_.extent};
    for (ir::Value& value : kernel.values) window_.move(value.type);
  }

  void run() {
    b_.run([&](OpId id) {
      Op& op = kernel_[id];
      if (!window_.start && !cut_.ragged) open(b_.leaf(Opcode::Extent, dim_));
      if (std::ranges::none_of(op.attributes.dims, [&](DimId dim) { return window_.locals.contains(dim); }))
        return b_.keep(id);
      if (op.code == Opcode::Ragged) {
        const ValueId natural = b_.apply(Opcode::Max, {op.operands[0], b_.i64(0)});
        return open(b_.apply(Opcode::Min, {natural, b_.leaf(Opcode::Extent, dim_)}));
      }
      if (op.code == Opcode::Extent) return b_.replace(op.result(), extent_);
      if (op.code == Opcode::Group) return b_.replace(op.result(), b_.leaf(Opcode::Position, shares_));
      window_.keep(b_, id);
    });
  }

 private:
  /// If one of the kernel's own counts the shares and is free for this, then `y[S: group(N)]` is a plain write.
  DimId dim_of_shares(const Formula& count) {
    if (count.kind == Kind::Extent) {
      const DimId own(count.index);
      const auto is_twin = [&](const ir::Dim& other) { return other.twin_of == own; };
      const ir::Dim& said = kernel_[own];
      if (ir::is_whole(kernel_, own) && !said.ragged && !said.twin_of && !ir::tile_dims(kernel_).contains(own) &&
          std::ranges::none_of(kernel_.dims, is_twin))
        return own;
    }
    return add_dim(kernel_, {.name = cut_.name + "_SHARE", .loc = cut_.loc, .extent = count});
  }

  void open(ValueId extent) {
    extent_ = extent;
    ValueId size = b_.i64(std::get<int64_t>(unit_.value));
    const ValueId units = b_.apply(Opcode::CeilDiv, {extent, size});
    if (cut_.split_into)
      size = b_.apply(Opcode::Mul, {b_.apply(Opcode::CeilDiv, {units, b_.leaf(Opcode::Extent, shares_)}), size});
    if (kernel_[shares_].ragged) b_.add(Opcode::Ragged, {units}, {}, {.dims = {shares_}});
    window_.start = b_.apply(Opcode::Mul, {b_.leaf(Opcode::Position, shares_), size});
    ValueId rest = b_.apply(Opcode::Sub, {extent, window_.start});
    if (cut_.split_into && cut_.ragged) rest = b_.apply(Opcode::Min, {rest, size});
    b_.add(Opcode::Ragged, {rest}, {}, {.dims = {window_.locals.at(dim_)}});
  }

  Kernel& kernel_;
  const DimId dim_;
  const ir::Dim cut_;
  const Formula unit_ = unit_of(kernel_, dim_);
  ir::Rewriter b_{kernel_};
  Window window_;
  DimId shares_;
  ValueId extent_;
};

void write_out_shares(Kernel& kernel) {
  // The earlier results of a `topk` may lie in any share.
  const auto goes_on = [&](const Op& op) { return op.code == Opcode::TopK && has_earlier_results(kernel, op); };
  if (ir::any_op(kernel, goes_on)) return;
  for (const DimId dim : std::vector(kernel.grid)) {
    if (!has_one_position_each(kernel[dim]) && unit_of(kernel, dim).as_integer() > 0 && shares_show(kernel, dim))
      ShareWriter(kernel, dim).run();
  }
  ir::walk(kernel, kernel.body, [&](OpId id) {
    Op& op = kernel[id];
    if (op.code == Opcode::Group && has_one_position_each(kernel[op.attributes.dims[0]])) op.code = Opcode::Position;
  });
}

/// For each element, the sum of those before it along `dims`, of which the first varies fastest.
ValueId sums_before(ir::Builder& b, ValueId terms, DimSet dims) {
  ValueId all = b.constant(b.kernel.type(terms).element, int64_t{0});
  for (const DimId dim : dims) {
    const ValueId sums = b.value(Opcode::Scan, {terms}, b.kernel.type(terms), {.dims = {dim}});
    const ValueId before = b.apply(Opcode::Sub, {sums, terms});
    all = dim == *dims.begin() ? before : b.apply(Opcode::Add, {all, before});
    terms = b.reduce(Opcode::Add, terms, {dim});
  }
  return all;
}

ValueId old_values(ir::Builder& b, const Op& atomic) {
  Kernel& kernel = b.kernel;
  const ir::Type type = kernel.type(atomic.result());
  if (atomic.attributes.combiner != Opcode::Add || !is_integer(type.element)) {
    throw Refusal{atomic.loc,
                  "a kernel that uses the result of this `atomic` has no derivative, since it is no sum of integers",
                  "write it as a scan"};
  }
  const ValueId zero = b.constant(type.element, int64_t{0});
  const auto only_if = [&](ValueId condition, ValueId x) { return b.apply(Opcode::Select, {condition, x, zero}); };
  const std::span<const ValueId> indices = ir::indices_of(atomic);
  DimSet apart;  // Elements at different positions along these never meet.
  for (const ValueId index : indices) {
    if (kernel.def(index).code == Opcode::Position) apart |= kernel.type(index).dims;
  }
  // Any other subscript is compared with each position of its axis.
  DimSet slots;
  ValueId lands = atomic.operands[ir::kMaskOperand];
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const DimId own(kernel[atomic.attributes.param].dims[axis]);
    const ValueId index = indices[axis];
    if (!apart.contains(kernel.type(index).dims)) {
      const DimId slot = add_dim(
          kernel, {.name = kernel[own].name, .loc = atomic.loc, .extent = Formula::leaf(Kind::Extent, own.index)});
      slots.insert(slot);
      lands = b.apply(Opcode::And, {lands, b.apply(Opcode::Eq, {b.leaf(Opcode::Position, slot), index})});
    } else if (kernel.def(index).code != Opcode::Position || kernel.type(index).dims != DimSet{own}) {
      lands = b.apply(Opcode::And, {lands, b.apply(Opcode::Le, {b.i64(0), index})});
      lands = b.apply(Opcode::And, {lands, b.apply(Opcode::Lt, {index, b.leaf(Opcode::Extent, own)})});
    }
  }
  const ValueId terms = b.broadcast(only_if(lands, atomic.operands[ir::kDataOperand]), type.dims);
  ValueId earlier = only_if(lands, sums_before(b, terms, type.dims - apart));
  if (!slots.empty()) earlier = b.reduce(Opcode::Add, earlier, slots);

  std::vector<ValueId> read = {zero, b.boolean(true)};
  ir::Type held{type.element};
  for (const ValueId index : indices) held.dims |= kernel.type(read.emplace_back(index)).dims;
  const ValueId first = b.value(Opcode::Load, std::move(read), held, {.param = atomic.attributes.param});
  return b.broadcast(b.apply(Opcode::Add, {only_if(atomic.operands[ir::kMaskOperand], first), earlier}), type.dims);
}

void put_atomics_in_order(Kernel& kernel) {
  const ir::Structure structure(kernel);
  ir::Rewriter b(kernel);
  b.run([&](OpId id) {
    Op& op = kernel[id];
    if (ir::is_ordering(op)) {
      if (!structure.users(op.result()).empty()) b.replace(op.result(), old_values(b, op));
      op.results.clear();
    }
    b.keep(id);
  });
}

/// Until now, a message about a new dimension would name the one that the source has.
void name_apart(Kernel& kernel, int first_new) {
  std::set<std::string> taken;
  for (const ir::Param& param : kernel.params) taken.insert(param.declared.name);
  for (const DimId dim : kernel.dims.ids()) {
    const std::string wanted = kernel[dim].name;
    for (int number = 2; !taken.insert(kernel[dim].name).second && dim.index >= first_new; ++number)
      kernel[dim].name = wanted + std::to_string(number);
  }
}

}  // namespace

std::variant<Kernel, derive::Note> lift_workgroups(Kernel kernel) {
  const int first_new = kernel.dims.size();
  write_out_shares(kernel);
  std::variant<Kernel, derive::Note> lifted = derive::lift(std::move(kernel), /*is_for_gradient=*/true);
  if (auto* maths = std::get_if<Kernel>(&lifted)) {
    put_atomics_in_order(*maths);
    name_apart(*maths, first_new);
  }
  return lifted;
}

std::set<ir::SymbolId> symbols_that_show(const Kernel& kernel) {
  std::set<ir::SymbolId> symbols;
  for (const DimId id : kernel.grid) {
    std::set<ir::SymbolId> own;
    const auto note = [&](const Formula& leaf) {
      if (leaf.kind == Kind::Symbol && kernel.symbols[ir::SymbolId(leaf.index)].domain.size() > 1)
        own.emplace(leaf.index);
      return leaf;
    };
    const ir::Dim& dim = kernel[id];
    for (const std::optional<Formula>& size : {dim.split_into, dim.split_into ? dim.step_by : dim.split_by}) {
      if (size) substitute(*size, note);
    }
    if (!own.empty() && shares_show(kernel, id)) symbols.merge(own);
  }
  return symbols;
}

}  // namespace tkw::gradient
