#include "compiler/gradient/sweeps.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "compiler/derive/loops.h"
#include "compiler/gradient/extraction.h"
#include "compiler/gradient/refusal.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"

namespace tkw::gradient {
namespace {

Refusal refusal_of(const Kernel& graph) {
  return {graph.loc, "the derivative of this recurrence has no loop like that of the source",
          "make each step a call in a program's loop, or write the backward"};
}

/// Writes one sweep. Until its loop is closed, it stores the first and the next value of each carry to stand-ins.
class SweepWriter {
 public:
  SweepWriter(const Unrolled& unrolled, Kernel graph, const Sweeps& sweeps, const std::vector<Carry>& group)
      : unrolled_(unrolled), graph_(std::move(graph)), is_reversed_(unrolled.is_reversed != sweeps.are_gradients) {
    Algebra b(graph_);
    const auto stand_in = [&](const Carry& carry, ParamId like, ValueId data) {
      const ParamId tensor = add_tape(graph_, like, "stand_in", graph_[carry.current].element);
      return b.write(Opcode::Store, tensor, data, {}, b.own_positions(tensor));
    };
    std::map<ParamId, ParamId> tapes = sweeps.tapes;
    for (const Carry& carry : sweeps.carries) tapes[carry.current] = carry.tape;
    for (const Carry& carry : group) {
      slots_.push_back({carry, stand_in(carry, carry.end, carry.start), stand_in(carry, carry.tape, carry.next)});
      tapes.erase(carry.current);
    }
    keep_on_chip(sweeps.temps);
    read_tapes(graph_, tapes);
  }

  std::optional<Heading> run(const std::vector<ParamId>& spares, std::set<ParamId>& needed) {
    std::set<ParamId> written;
    for (const Slot& slot : slots_) {
      for (const ParamId tensor : {slot.tape, slot.end}) {
        if (needed.contains(tensor)) written.insert(tensor);
      }
    }
    if (written.empty()) return std::nullopt;
    const Work work = drop_idle(written);
    std::set<ParamId> read = work.tensors;
    std::vector<ParamId> stand_ins;
    for (const Slot& slot : slots_) {
      for (const ParamId tensor : {slot.current, target_of(slot.first), target_of(slot.step)})
        read.erase(stand_ins.emplace_back(tensor));
    }
    needed.insert(read.begin(), read.end());

    Heading heading = heading_of(unrolled_.with_true_axes(graph_), read, written, dims_used_by(graph_, work), spares,
                                 /*sizes_results=*/false);
    Kernel& kernel = heading.kernel;
    kernel.name = graph_.name;
    for (const ParamId tensor : written) {
      kernel.name += "_" + graph_[tensor].name;
      kernel.params[heading.params.at(tensor)].declared.access = Access::Out;
    }
    for (ir::Param& param : kernel.params) param.declared.subscripted = false;
    const auto real = kernel.params;
    for (const ParamId tensor : stand_ins) {
      Parameter& declared = kernel.params[heading.params[tensor] = kernel.params.add(graph_.params[tensor])].declared;
      declared.access = Access::InOut;
      declared.subscripted = true;
    }
    extract(graph_, storage_, work, heading);
    add_loops(kernel);
    close_loop(heading, written);
    kernel.params = real;
    for (const ParamId tensor : stand_ins) heading.params.erase(tensor);
    ir::remove_dead_code(kernel);
    return heading;
  }

 private:
  struct Slot : Carry {
    OpId first;  ///< The stores to its stand-ins.
    OpId step;
  };

  ParamId target_of(OpId store) const { return graph_[store].attributes.param; }

  /// A read of a temp, or of a carry at other positions than its own, becomes a subscript of a tile.
  void keep_on_chip(const std::map<ParamId, OpId>& temps) {
    ir::Rewriter b(graph_);
    b.run([&](OpId id) {
      const Op& op = graph_[id];
      const ParamId tensor = op.attributes.param;
      const bool is_current = std::ranges::count(slots_, tensor, &Slot::current) > 0;
      if (op.code != Opcode::Load || !(temps.contains(tensor) || (is_current && !is_in_place(graph_, op))))
        return b.keep(id);
      const ir::Type type{graph_[tensor].element, dims_of(graph_[tensor])};
      std::vector<ValueId> operands = {{}, op.operands[ir::kDataOperand]};
      std::vector<ValueId> read = {b.constant(type.element, int64_t{0}), b.boolean(true)};
      std::vector<DimId> moved;
      for (const DimId axis : axes_of(graph_[tensor])) {
        const ValueId index = op.operands[read.size()];
        read.push_back(b.leaf(Opcode::Position, axis));
        if (graph_.def(index).code == Opcode::Position && graph_.def(index).attributes.dims[0] == axis) continue;
        moved.push_back(axis);
        operands.push_back(index);
      }
      operands[0] = is_current ? b.value(Opcode::Load, std::move(read), type, {.param = tensor})
                               : graph_[temps.at(tensor)].operands[ir::kDataOperand];
      b.replace(op.result(), moved.empty()
                                 ? operands[0]
                                 : b.value(Opcode::Gather, operands, graph_.type(op.result()), {.dims = moved}));
    });
  }

  /// Keeps the carries that are written, and those that they are made from.
  Work drop_idle(const std::set<ParamId>& written) {
    const std::vector<Slot> all = std::exchange(slots_, {});
    Work work;
    for (size_t known = SIZE_MAX; std::exchange(known, slots_.size()) != slots_.size();) {
      slots_ = all;
      std::erase_if(slots_, [&](const Slot& slot) {
        return !written.contains(slot.tape) && !written.contains(slot.end) && !work.tensors.contains(slot.current);
      });
      std::vector<OpId> effects;
      for (const auto store : {&Slot::first, &Slot::step}) {
        for (const Slot& slot : slots_) effects.push_back(slot.*store);
      }
      work = work_of(graph_, storage_, std::move(effects));
    }
    return work;
  }

  /// The source's cut, but that its workgroups now share only what they can, and loops step through the rest.
  void add_loops(Kernel& kernel) const {
    const derive::Freedom freedom = derive::freedom_of(kernel);
    DimSet whole = dims_of(graph_[slots_[0].end]) & freedom.crossed;
    for (const auto& each : freedom.held) whole.insert(each.first);
    for (const DimSet dims : freedom.needs_tile) whole |= unrolled_.cut.units().contains(dims) ? dims : DimSet{};
    if (!(whole & ((unrolled_.cut.units() & unrolled_.cut.split) | DimSet{unrolled_.step})).empty())
      throw refusal_of(graph_);
    derive::Cut cut{.stepped = {unrolled_.step}};
    for (const DimId dim : (unrolled_.cut.split | unrolled_.cut.stepped) & (ir::tile_dims(kernel) - whole)) {
      (freedom.independent.contains(dim) ? cut.split : cut.stepped).insert(dim);
      if (unrolled_.cut.sizes.contains(dim)) cut.sizes[dim] = unrolled_.cut.sizes.at(dim);
    }
    derive::declare_cut(kernel, freedom, cut);
    std::variant<derive::Looped, derive::Tangle> outcome = derive::write_loops(std::move(kernel), cut, freedom.order);
    if (std::holds_alternative<derive::Tangle>(outcome)) throw refusal_of(graph_);
    kernel = std::move(std::get<derive::Looped>(outcome).kernel);
  }

  /// Lets the loop carry what went through the stand-ins.
  void close_loop(Heading& heading, const std::set<ParamId>& written) const {
    Kernel& kernel = heading.kernel;
    ir::Rewriter b(kernel);
    std::map<ParamId, ValueId> held;  // By the stand-ins.
    std::vector<ir::Type> types;
    for (const Slot& slot : slots_)
      types.push_back({graph_[slot.current].element, dims_of(graph_[slot.end]) - unrolled_.cut.units()});
    const auto stored_by = [&](OpId Slot::* store) {
      std::vector<ValueId> values;
      for (const Slot& slot : slots_)
        values.push_back(b.broadcast(held.at(heading.params.at(target_of(slot.*store))), types[values.size()].dims));
      return values;
    };
    const auto write = [&](ParamId tensor, ValueId data) {
      if (!written.contains(tensor)) return;
      const ParamId own = heading.params.at(tensor);
      std::vector<ValueId> operands = {b.convert(data, kernel[own].element), b.boolean(true)};
      for (const DimId dim : axes_of(kernel[own])) operands.push_back(b.leaf(Opcode::Position, dim));
      b.add(Opcode::Store, std::move(operands), {}, {.param = own});
    };
    // A load could not run ahead of a store to what may be the same tensor.
    const auto is_late = [&](ParamId tape) {
      return written.contains(tape) && std::ranges::any_of(heading.params, [&](const auto& each) {
               return kernel[each.second].access == Access::In &&
                      ir::may_alias(kernel, each.second, heading.params.at(tape));
             });
    };
    const auto take_step = [&](ir::BlockId body, std::span<const ValueId> states) {
      for (size_t i = 0; i < slots_.size(); ++i) {
        held[heading.params.at(slots_[i].current)] = states[i];
        if (!is_late(slots_[i].tape)) write(slots_[i].tape, states[i]);
      }
      b.splice(body);
      for (size_t i = 0; i < slots_.size(); ++i) {
        if (is_late(slots_[i].tape)) write(slots_[i].tape, states[i]);
      }
      return stored_by(&Slot::step);
    };
    b.run([&](OpId id) {
      const Op& op = kernel[id];
      const ParamId tensor = op.attributes.param;
      if (op.code == Opcode::Store) return void(held[tensor] = op.operands[ir::kDataOperand]);
      if (op.code == Opcode::Load && kernel[tensor].access == Access::InOut) {
        if (!held.contains(tensor)) throw refusal_of(graph_);
        return b.replace(op.result(), held.at(tensor));
      }
      if (op.code != Opcode::For || !ir::holds_any(kernel, id, ir::is(Opcode::Store))) return b.keep(id);
      if (!op.results.empty() || op.attributes.dims != std::vector{unrolled_.step}) throw refusal_of(graph_);
      const OpId loop =
          b.add(Opcode::For, stored_by(&Slot::first), types, {.dims = {unrolled_.step}, .reversed = is_reversed_});
      b.add_region(loop, types, [&](std::span<const ValueId> states) { return take_step(op.regions[0], states); });
      for (size_t i = 0; i < slots_.size(); ++i) {
        const std::string& name = graph_[slots_[i].tape].name;
        kernel[kernel[loop].results[i]].name = name.substr(0, name.rfind('_'));
        write(slots_[i].end, kernel[loop].results[i]);
      }
    });
  }

  const Unrolled& unrolled_;
  Kernel graph_;
  bool is_reversed_;
  Algebra shapes_{graph_};
  const Storage storage_{shapes_};  ///< It has nothing.
  std::vector<Slot> slots_;
};

}  // namespace

std::vector<Heading> write_sweeps(const Unrolled& unrolled, const Kernel& graph, const Sweeps& sweeps,
                                  const std::vector<ParamId>& spares, std::set<ParamId>& needed) {
  // A value that lacks a dimension which workgroups share cannot depend on one that has it, and for gradients the
  // reverse is true. So each set of those gets a sweep. They are met here from the last to the first.
  std::map<std::pair<int, DimSet>, std::vector<Carry>> groups;
  for (const Carry& carry : sweeps.carries) {
    const DimSet shared = dims_of(graph[carry.end]) & unrolled.cut.split;
    groups[{sweeps.are_gradients ? shared.size() : -shared.size(), shared}].push_back(carry);
  }
  std::vector<Heading> kernels;
  for (const auto& each : groups) {
    if (std::optional<Heading> kernel = SweepWriter(unrolled, graph, sweeps, each.second).run(spares, needed))
      kernels.insert(kernels.begin(), std::move(*kernel));
  }
  return kernels;
}

ParamId add_tape(Kernel& graph, ParamId current, const std::string& name, Element element) {
  return Algebra(graph).add_param(
      {.name = name, .element = element, .access = Access::Out, .dims = graph[current].dims});
}

void read_tapes(Kernel& graph, const std::map<ParamId, ParamId>& tapes) {
  std::map<ValueId, ValueId> reads;  // Of the tapes, by what they are widened to.
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    const Op& op = graph[id];
    if (op.code == Opcode::Convert && reads.contains(op.operands[0]))
      return b.replace(op.result(), b.convert(reads.at(op.operands[0]), graph.type(op.result()).element));
    if (op.code != Opcode::Load || !tapes.contains(op.attributes.param)) return b.keep(id);
    const ParamId tape = tapes.at(op.attributes.param);
    const ir::Type type = graph.type(op.result());
    std::vector<ValueId> operands = op.operands;
    operands[ir::kDataOperand] = b.constant(graph[tape].element, int64_t{0});
    const ValueId read = b.value(Opcode::Load, std::move(operands), {graph[tape].element, type.dims}, {.param = tape});
    const ValueId widened = b.convert(read, type.element);
    reads[widened] = read;
    b.replace(op.result(), widened);
  });
}

ValueId stored_to(const Kernel& graph, ParamId tensor) {
  const auto writes = [&](OpId id) { return graph[id].code == Opcode::Store && graph[id].attributes.param == tensor; };
  return graph[*std::ranges::find_if(graph[graph.body].ops, writes)].operands[ir::kDataOperand];
}

}  // namespace tkw::gradient
