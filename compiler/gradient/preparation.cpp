#include "compiler/gradient/preparation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "compiler/gradient/divisions.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/shifts.h"
#include "compiler/gradient/weights.h"
#include "compiler/gradient/workgroups.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/structure.h"
#include "compiler/sema/conversions.h"

namespace tkw::gradient {
namespace {

const char* remedy_for(const Kernel& kernel) {
  if (ir::any_op(kernel, ir::is(Opcode::Print))) return "take the `print` out";
  if (!ir::any_op(kernel, ir::is(Opcode::For)))
    return "write it as plain maths, or give it a backward kernel of its own";
  return "a kernel may have one loop that is no fold, outside any other loop or branch. Keep its state in a `var`, and "
         "give each further one a kernel of its own in a program; or write the backward";
}

Kernel without_cuts(const Kernel& source) {
  std::variant<Kernel, derive::Note> lifted = lift_workgroups(source);
  if (const auto* obstacle = std::get_if<derive::Note>(&lifted))
    throw Refusal{obstacle->loc,
                  fmt::format("the derivative of `{}` cannot be derived, since {}", source.name, obstacle->text),
                  remedy_for(source)};
  return std::get<Kernel>(std::move(lifted));
}

/// Where workgroups once wrote the same elements, a write has dimensions that its target lacks. This folds those first.
void fold_repeated_writes(Kernel& kernel) {
  ir::Rewriter b(kernel);
  b.run([&](OpId id) {
    Op& op = kernel[id];
    DimSet repeated = ir::writes_global(op.code) ? ir::span_of(kernel, op) : DimSet{};
    if (repeated.empty()) return b.keep(id);
    for (const ValueId index : ir::indices_of(op)) repeated = repeated - kernel.type(index).dims;
    op.attributes.dims.clear();
    ValueId& data = op.operands[ir::kDataOperand];
    ValueId& mask = op.operands[ir::kMaskOperand];
    const Element stored = kernel.type(data).element;
    const Element element = stored == Element::Bool ? Element::I32 : sema::promoted(stored);
    for (const DimId dim : op.code == Opcode::Store ? repeated & kernel.type(data).dims : DimSet{}) {
      // Of stores that collide, any one may land.
      const ValueId tries = b.broadcast(b.convert(mask, Element::I32), {dim});
      const ir::Type type{Element::I64, kernel.type(tries).dims - DimSet{dim}};
      const ValueId first =
          b.value(Opcode::ArgReduce, {tries, b.boolean(true)}, type, {.dims = {dim}, .combiner = Opcode::Max});
      mask = b.apply(Opcode::And, {mask, b.apply(Opcode::Eq, {b.leaf(Opcode::Position, dim), first})});
    }
    const DimSet folded = op.code == Opcode::Store ? repeated & kernel.type(data).dims : repeated;
    if (!folded.empty()) {
      ValueId terms = b.convert(data, element);
      if (ir::constant_of(kernel, mask) != Number(int64_t{1}))
        terms = b.apply(Opcode::Select,
                        {mask, terms, b.constant(element, ir::identity_of(op.attributes.combiner, element))});
      data = b.convert(b.reduce(op.attributes.combiner, b.broadcast(terms, folded), folded), stored);
    }
    if (const DimSet dims = repeated & kernel.type(mask).dims; !dims.empty()) mask = b.reduce(Opcode::Or, mask, dims);
    b.keep(id);
  });
}

}  // namespace

Kernel maths_of(const Kernel& source) {
  Kernel kernel = without_cuts(source);
  fold_repeated_writes(kernel);
  // With every dimension whole, a twin is just another dimension of the same extent, and need not stay whole.
  for (ir::Dim& dim : kernel.dims) {
    if (dim.twin_of) dim.extent = Formula::leaf(Formula::Kind::Extent, std::exchange(dim.twin_of, {}).index);
  }
  return derive::graph_of(std::move(kernel));
}

Kernel prepare(const Kernel& source) {
  Kernel graph = maths_of(source);
  mask_weights_once(graph);
  graph = derive::graph_of(std::move(graph));
  stop_idle_extrema(graph);
  divide_last(graph);
  return graph;
}

void forward_stores(Kernel& graph) {
  std::map<ParamId, std::vector<const Op*>> writes;
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    const Op& op = graph[id];
    b.keep(id);
    if (ir::writes_global(op.code)) writes[op.attributes.param].push_back(&op);
    if (op.code != Opcode::Load) return;
    ValueId value = op.result();
    for (const Op* write : writes[op.attributes.param]) {
      if (write->code != Opcode::Store || !is_in_place(graph, *write) || !is_in_place(graph, op)) {
        throw Refusal{op.loc,
                      fmt::format("this has no gradient, since it reads `{}` after a subscript or an `atomic` may have "
                                  "changed it",
                                  graph[op.attributes.param].name),
                      "keep what is written in a `let`, or read it in a later kernel of a program"};
      }
      const ValueId data = b.broadcast(write->operands[ir::kDataOperand], graph.type(value).dims);
      const ValueId mask = write->operands[ir::kMaskOperand];
      value = ir::constant_of(graph, mask) == Number(int64_t{1}) ? data : b.apply(Opcode::Select, {mask, data, value});
    }
    b.replace(op.result(), value);
  });
}

std::set<ValueId> varied_values(const Kernel& graph, std::set<ParamId> wrt) {
  std::set<ValueId> varied;
  const auto is_varied = [&](ValueId x) { return varied.contains(x); };
  for (const OpId id : graph[graph.body].ops) {
    const Op& op = graph[id];
    bool depends = std::ranges::any_of(op.operands, is_varied);
    if (op.code == Opcode::WithDerivative) {
      depends = false;
      for (size_t i = 1; i < op.operands.size(); i += 2) depends = depends || is_varied(op.operands[i]);
    }
    if (op.code == Opcode::TopK && has_earlier_results(graph, op))
      throw Refusal{op.loc, "a `topk` that goes on from earlier results has no derivative",
                    "take one `topk` of the whole dimension, whose loop is then derived"};
    if (op.code == Opcode::Load || op.code == Opcode::Scalar) depends = depends || wrt.contains(op.attributes.param);
    if (ir::writes_global(op.code) && is_varied(op.operands[ir::kDataOperand])) wrt.insert(op.attributes.param);
    const auto is_bits = [&](ValueId x) { return is_varied(x) && is_integer(graph.type(x).element); };
    for (const ValueId result : op.results) {
      const Element element = graph.type(result).element;
      const bool keeps_bits =
          op.code == Opcode::Bitcast || op.code == Opcode::Ptx || std::ranges::any_of(op.operands, is_bits);
      if (depends && (is_float(element) || (is_integer(element) && keeps_bits))) varied.insert(result);
    }
  }
  return varied;
}

}  // namespace tkw::gradient
