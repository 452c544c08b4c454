// Breaks the reductions and scans that cross waves into steps that stay within one.
//
// Requires layouts. Guarantees that waves exchange values only through shared memory, and that every scan is a
// `ScanWith` with no mask, which gives its totals too.
//
//     %s = reduce %x dims(N)      becomes     %parts: f32[_waves8] = partial %x dims(N)
//                                             %s = reduce (relayout %parts) dims(_waves8)

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/function.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/distribute/parts.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

constexpr std::array kBetweenWaves = {Axis::Wave, Axis::Block};

/// Moves `value` so that every wave has all of `dim`: across lanes that were replicas if it is long, else in registers.
ValueId bring_into_waves(Builder& b, ValueId value, DimId dim) {
  constexpr int kShort = 8;
  Kernel& kernel = b.kernel;
  const Type type = kernel.type(value);
  Layout layout = project(kernel[value].layout, type.dims - DimSet{dim});
  std::vector<Factor>& lanes = layout[Axis::Lane];
  const auto replicas = std::ranges::find(lanes, DimId(), &Factor::dim);
  if (replicas != lanes.end() && kernel[dim].padded > kShort) {
    const int used = std::gcd(replicas->size, kernel[dim].padded);
    replicas->size /= used;
    lanes.insert(replicas, {dim, used, 1});
  }
  return in_registers(kernel, b.value(Opcode::Relayout, {value}, type),
                      complete(layout, sizes_of(kernel, type.dims)).value());
}

/// Each wave reduces what it has, and then every wave reduces those partial results.
ValueId reduce_across_waves(Builder& b, const Op& op) {
  Kernel& kernel = b.kernel;
  Type type = kernel.type(op.result());
  const std::optional<Parts> parts = name_parts(kernel, op.attributes.layout, type.dims, kBetweenWaves);
  if (!parts) return {};
  type.dims.insert(parts->dim);
  const ValueId partial =
      in_registers(kernel, b.value(Opcode::Partial, op.operands, type, op.attributes), parts->layout);
  const ValueId all = bring_into_waves(b, partial, parts->dim);
  const Layout& layout = kernel[all].layout;
  const Attributes across{.dims = {parts->dim}, .combiner = op.attributes.combiner, .layout = layout};
  type = kernel.type(op.result());
  return in_registers(kernel, b.value(Opcode::Reduce, {all}, type, across), project(layout, type.dims));
}

using Tuple = std::vector<ValueId>;

/// A `ScanWith` or a `ReduceWith` to be.
struct Sweep {
  Attributes attributes;
  DimSet span;
  Tuple parts;
  Tuple starts;
  bool scans = false;
};

struct Swept {
  Tuple scanned;
  Tuple totals;
};

Swept within_waves(Builder& b, const Sweep& sweep) {
  Kernel& kernel = b.kernel;
  const Opcode code = sweep.scans ? Opcode::ScanWith : Opcode::ReduceWith;
  const Tuple results = combine_with(b, code, b.boolean(true), sweep.parts, sweep.starts, sweep.span, sweep.attributes);
  Swept swept = sweep.scans ? Swept{.scanned = results} : Swept{.totals = results};
  const OpId op = kernel[results[0]].def;
  for (const ValueId scanned : swept.scanned) {
    const Type type{kernel.type(scanned).element, sweep.span - DimSet{sweep.attributes.dims[0]}};
    kernel[op].results.push_back(swept.totals.emplace_back(kernel.values.add({.type = type, .def = op})));
  }
  for (const ValueId result : kernel[op].results)
    in_registers(kernel, result, project(sweep.attributes.layout, kernel.type(result).dims));
  return swept;
}

/// For each chunk, in `layout`: what a scan over the chunks gives for the one before, or `start` for the first.
ValueId preceding(Builder& b, ValueId scanned, ValueId start, const Attributes& along, const Layout& layout) {
  Kernel& kernel = b.kernel;
  const Type type = kernel.type(scanned);
  const DimId chunks = along.dims[0];
  const ValueId tile =
      store_shared(b, scanned, kernel[scanned].layout, exchange_layout(kernel, type, kernel[scanned].layout, layout));
  const ValueId chunk = b.convert(b.leaf(Opcode::Iota, chunks), Element::I64);
  const ValueId first = b.i64(along.reversed ? kernel[chunks].padded - 1 : 0);
  const ValueId previous = b.apply(along.reversed ? Opcode::Min : Opcode::Max,
                                   {b.apply(Opcode::Add, {chunk, b.i64(along.reversed ? 1 : -1)}), first});
  const ValueId shifted =
      in_registers(kernel, b.value(Opcode::SharedLoad, {tile, previous}, type, {.dims = {chunks}}), layout);
  return in_registers(kernel, b.apply(Opcode::Select, {b.apply(Opcode::Eq, {chunk, first}), start, shifted}), layout);
}

/// The length of the runs along the dimension that each lie in one wave.
int chunk_of(const Kernel& kernel, const Sweep& sweep) {
  const DimId dim = sweep.attributes.dims[0];
  int chunk = kernel[dim].padded;
  for (const Axis axis : kBetweenWaves) {
    for (const Factor& factor : sweep.attributes.layout[axis])
      chunk = factor.dim == dim ? std::min(chunk, factor.stride) : chunk;
  }
  return chunk;
}

/// Cuts the dimension into chunks that each lie in one wave. Every wave sweeps their totals, and each chunk is then
/// scanned from what precedes it.
Swept across_waves(Builder& b, const Sweep& sweep) {
  Kernel& kernel = b.kernel;
  const DimId dim = sweep.attributes.dims[0];
  const Layout& whole = sweep.attributes.layout;
  const int chunk = chunk_of(kernel, sweep);
  if (chunk == kernel[dim].padded) return within_waves(b, sweep);
  const DimId inner = helper_dim(kernel, "chunk", chunk);
  const DimId outer = helper_dim(kernel, "chunks", kernel[dim].padded / chunk);
  const Layout cut = split_dim(whole, dim, chunk, inner, outer).value();
  const auto reshape = [&](ValueId x, DimSet old, DimSet fresh, const Layout& before, const Layout& after) {
    const Type from = kernel.type(x);
    if (!from.dims.contains(old)) return x;
    const Type to{from.element, (from.dims - old) | fresh};
    const Attributes attributes{.dims = {dim, inner, outer}, .layout = project(before, from.dims)};
    return in_registers(kernel, b.value(Opcode::Reshape, {x}, to, attributes), project(after, to.dims));
  };

  Sweep local{sweep.attributes, (sweep.span - DimSet{dim}) | DimSet{inner, outer}};
  local.attributes.dims = {inner};
  local.attributes.layout = cut;
  for (const ValueId part : sweep.parts) local.parts.push_back(reshape(part, {dim}, {inner, outer}, whole, cut));
  Sweep global{sweep.attributes, local.span - DimSet{inner}, {}, sweep.starts, sweep.scans};
  for (const ValueId total : within_waves(b, local).totals) global.parts.push_back(bring_into_waves(b, total, outer));
  global.attributes.dims = {outer};
  global.attributes.layout = kernel[global.parts[0]].layout;
  Swept swept = within_waves(b, global);
  if (!sweep.scans) return swept;

  local.scans = true;
  for (size_t i = 0; i < sweep.parts.size(); ++i)
    local.starts.push_back(
        preceding(b, swept.scanned[i], sweep.starts[i], global.attributes, project(cut, global.span)));
  swept.scanned = within_waves(b, local).scanned;
  for (ValueId& scanned : swept.scanned) scanned = reshape(scanned, {inner, outer}, {dim}, cut, whole);
  return swept;
}

/// How many registers the totals of its chunks take. Where waves take turns along the dimension, as they do down the
/// columns of a tile, each element is a chunk, and so every wave holds the whole tile.
int64_t registers_of_totals(const Kernel& kernel, const Sweep& sweep) {
  const DimId dim = sweep.attributes.dims[0];
  const int chunks = kernel[dim].padded / chunk_of(kernel, sweep);
  const Layout rows = project(sweep.attributes.layout, sweep.span - DimSet{dim});
  int64_t words = 0;
  for (const ValueId part : sweep.parts) words += std::max(bits_of(kernel.type(part).element) / 32, 1);
  const auto spare = std::ranges::find(rows[Axis::Lane], DimId(), &Factor::dim);
  const int held = chunks / (spare != rows[Axis::Lane].end() ? std::gcd(chunks, spare->size) : 1);
  return chunks > 1 ? words * rows.size(Axis::Register) * held : 0;
}

/// Sweeps in a layout that gives each thread the longest run that it can have, and moves the results back.
Swept in_long_runs(Builder& b, Sweep sweep) {
  Kernel& kernel = b.kernel;
  const Layout home = sweep.attributes.layout;
  std::vector<DimId> order = sweep.attributes.dims;
  for (const DimId dim : sweep.span - DimSet{order[0]}) order.push_back(dim);
  sweep.attributes.layout = blocked(order, sizes_of(kernel, sweep.span), home.size(Axis::Register),
                                    home.size(Axis::Lane), home.size(Axis::Wave), 1);
  const auto move = [&](Tuple& tuple, const Layout& layout) {
    for (ValueId& x : tuple) {
      const Type type = kernel.type(x);
      if (kernel[x].home == Home::Registers && kernel[x].layout != project(layout, type.dims))
        x = in_registers(kernel, b.value(Opcode::Relayout, {x}, type), project(layout, type.dims));
    }
  };
  move(sweep.parts, sweep.attributes.layout);
  move(sweep.starts, sweep.attributes.layout);
  Swept swept = across_waves(b, sweep);
  move(swept.scanned, home);
  move(swept.totals, home);
  return swept;
}

/// Moving the tile twice is the first option only if the totals would spill, and smaller tiles are no way out.
Swept carry_out(Builder& b, Context& context, const Sweep& sweep) {
  constexpr int kManyRegisters = 64;
  const int64_t registers = registers_of_totals(b.kernel, sweep);
  if (registers <= kManyRegisters || sweep.attributes.layout.size(Axis::Block) > 1) return across_waves(b, sweep);
  const bool is_needed =
      context.last_resort || (registers > context.target.thread_registers && b.kernel.symbols.size() == 0);
  const bool regroups =
      context.choices.pick("regroup scans", {is_needed ? 1 : 0, is_needed ? 0 : 1}, {}, std::vector<int64_t>()) == 1;
  return regroups ? in_long_runs(b, sweep) : across_waves(b, sweep);
}

ValueId scan(Builder& b, Context& context, const Op& op) {
  const Opcode combiner = op.attributes.combiner;
  const Type type = b.kernel.type(op.result());
  Attributes attributes{.dims = op.attributes.dims, .reversed = op.attributes.reversed, .layout = op.attributes.layout};
  attributes.function = build_function({&type.element, 1}, [&](Builder& own, std::span<const ValueId> arguments) {
    return Tuple{own.apply(combiner, {arguments[0], arguments[1]})};
  });
  const ValueId identity = b.constant(type.element, identity_of(combiner, type.element));
  return carry_out(b, context, {std::move(attributes), type.dims, op.operands, {identity}, true}).scanned[0];
}

/// The reduction or the scan in the same block that does the other of those two to the same, if any.
OpId partner_of(const Kernel& kernel, const Structure& structure, OpId id) {
  const Op& op = kernel[id];
  for (const OpId user : structure.users(parts_of(op)[0])) {
    const Op& other = kernel[user];
    if (has_function(other.code) && other.code != op.code && other.operands == op.operands &&
        other.attributes == op.attributes && structure.block(user) == structure.block(id))
      return user;
  }
  return {};
}

/// Does the work of `id`, and that of its `partner` if it has one.
void sweep_together(Rewriter& b, Context& context, OpId id, OpId partner) {
  Kernel& kernel = b.kernel;
  absorb_mask(b, id);
  const Op& op = kernel[id];
  const Swept swept = carry_out(b, context,
                                {op.attributes,
                                 span_of(kernel, op),
                                 {parts_of(op).begin(), parts_of(op).end()},
                                 {starts_of(op).begin(), starts_of(op).end()},
                                 partner || op.code == Opcode::ScanWith});
  for (const OpId each : {id, partner}) {
    if (!each) continue;
    const Tuple& results = kernel[each].code == Opcode::ScanWith ? swept.scanned : swept.totals;
    b.replace_results(each, std::span(results).first(kernel[each].results.size()));
  }
}

}  // namespace

void collectives(Kernel& kernel, Context& context) {
  const Structure structure(kernel);
  std::map<OpId, OpId> partners;
  for (const OpId id : structure.ops()) {
    if (has_function(kernel[id].code)) partners[id] = partner_of(kernel, structure, id);
  }
  std::set<OpId> done;
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    const Op& op = kernel[id];
    if (has_function(op.code)) {
      const OpId partner = partners.at(id);
      if (done.insert(id).second)
        sweep_together(rewriter, context, id, partner && done.insert(partner).second ? partner : OpId());
      return;
    }
    ValueId result;
    if (op.code == Opcode::Reduce) result = reduce_across_waves(rewriter, op);
    if (op.code == Opcode::Scan) result = scan(rewriter, context, op);
    if (!result) return rewriter.keep(id);
    rewriter.replace(op.result(), result);
  });
}

}  // namespace tkw::passes
