#include "compiler/gradient/recurrence.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "compiler/derive/lift.h"
#include "compiler/gradient/algebra.h"
#include "compiler/gradient/calls.h"
#include "compiler/gradient/heading.h"
#include "compiler/gradient/movers.h"
#include "compiler/gradient/preparation.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/symbols.h"
#include "compiler/sema/coverage.h"
#include "compiler/support/limits.h"

namespace tkw::gradient {
namespace {

using namespace program;
using Kind = Formula::Kind;

/// The scalars that a step takes last: its first position, the whole extent, and whether it is the first.
enum Progress : uint8_t { kStart, kLength, kIsFirst, kProgressCount };

bool is_position_along(const Kernel& kernel, ValueId x, DimId dim) {
  const Op& op = kernel.def(x);
  return op.code == Opcode::Position && kernel.original(op.attributes.dims[0]) == dim;
}

/// Whether an operation means the same for one step's part of the tensors, once positions are counted from its start.
bool is_local(const Kernel& kernel, const Op& op, DimId dim) {
  const auto is_along = [&](DimId other) { return kernel.original(other) == dim; };
  if (op.code == Opcode::ArgReduce || op.code == Opcode::TopK)
    return std::ranges::none_of(op.attributes.dims, is_along);
  for (size_t axis = 0; ir::is_access(op.code) && axis < ir::indices_of(op).size(); ++axis) {
    const DimId own(kernel[op.attributes.param].dims[axis]);
    if (is_along(own) && (own != dim || !is_position_along(kernel, ir::indices_of(op)[axis], dim))) return false;
  }
  return true;
}

/// The loop that has all the effects of a kernel, if its steps can be launched apart.
OpId recurrence_of(const Kernel& kernel) {
  std::vector<OpId> effects = kernel[kernel.body].ops;
  std::erase_if(effects, [&](OpId id) { return !ir::holds_any(kernel, id, ir::has_effect); });
  if (effects.size() != 1 || kernel[effects[0]].code != Opcode::For) return {};
  const Op& loop = kernel[effects[0]];
  const DimId dim = loop.attributes.dims[0];
  const auto is_in_the_way = [&](const Op& op) {
    return !is_local(kernel, op, dim) ||
           (&op != &loop && op.code == Opcode::For && std::ranges::count(op.attributes.dims, dim) > 0);
  };
  const auto depends = [&](const ir::Dim& other) {
    return other.extent && mentions_extent(kernel, *other.extent, dim);
  };
  // The `var`s of its shares would each need a tensor.
  const auto hides_shares = [&](DimId other) { return kernel[other].stepped && ir::is_unit(kernel, other); };
  const bool suits = loop.attributes.dims.size() == 1 && !kernel[dim].split && !ir::any_op(kernel, is_in_the_way) &&
                     std::ranges::none_of(kernel.dims, depends) && std::ranges::none_of(kernel.grid, hides_shares);
  return suits ? effects[0] : OpId();
}

/// Each step does again what comes before the loop, and must then not see what earlier steps wrote. So this gives those
/// reads further parameters, for copies. It returns the original of each.
std::map<int, int> read_from_copies(Kernel& kernel, OpId loop) {
  std::map<ParamId, ParamId> copies;
  for (const ParamId tensor : kernel.params.ids()) {
    const auto writes = [&](const Op& op) { return ir::writes_global(op.code) && op.attributes.param == tensor; };
    if (kernel[tensor].access == Access::InOut && !ir::any_op(kernel, writes))
      kernel.params[tensor].declared.access = Access::In;
  }
  Algebra names(kernel);
  const auto redirect = [&](OpId id) {
    ParamId& tensor = kernel[id].attributes.param;
    if (kernel[id].code != Opcode::Load || kernel[tensor].access == Access::In) return;
    Parameter copy = kernel[tensor];
    copy.name += "_at_first";
    copy.access = Access::In;
    if (!copies.contains(tensor)) copies[tensor] = names.add_param(std::move(copy));
    tensor = copies.at(tensor);
  };
  for (const OpId id : kernel[kernel.body].ops) {
    if (id == loop) break;
    ir::walk(kernel, id, redirect);
  }
  std::map<int, int> originals;
  for (const auto& [tensor, copy] : copies) originals[copy.index] = tensor.index;
  return originals;
}

/// Makes a kernel of one step. Its parameters go on with a tensor for each `var`, and then its `Progress`.
///
/// Workgroups that hold the same `var` share its tensor, and none may see what another wrote. So until the step is
/// lifted, it reads stand-ins, which come last.
class StepWriter {
 public:
  StepWriter(Kernel& kernel, OpId loop) : kernel_(kernel), loop_(loop) {
    Algebra names(kernel);
    for (const ValueId carried : kernel[loop].results) {
      const std::string& name = kernel[carried].name;
      Parameter state{
          .name = name.substr(name.rfind('.') + 1), .element = kernel.type(carried).element, .access = Access::InOut};
      for (auto dim = kernel.grid.rbegin(); dim != kernel.grid.rend(); ++dim) {
        if (ir::is_unit(kernel, *dim)) state.dims.push_back(dim->index);
      }
      for (const DimId dim : kernel.type(carried).dims) state.dims.push_back(dim.index);
      states_.push_back(names.add_param(std::move(state)));
    }
    for (const char* name : {"start", "length"})
      names.add_param({.name = name, .element = Element::I64, .is_tensor = false});
    names.add_param({.name = "is_first", .element = Element::Bool, .is_tensor = false});
    first_stand_in_ = kernel.params.size();
    for (const ParamId state : states_) {
      Parameter stand_in = kernel[state];
      stand_in.access = Access::In;
      stand_in.subscripted = true;
      names.add_param(std::move(stand_in));
    }
  }

  void drop_stand_ins(Kernel& graph) const {
    ir::walk(graph, graph.body, [&](OpId id) {
      ParamId& param = graph[id].attributes.param;
      if (param.index >= first_stand_in_) param = states_[param.index - first_stand_in_];
    });
    auto params = std::exchange(graph.params, {});
    for (int i = 0; i < first_stand_in_; ++i) graph.params.add(std::move(params[ParamId(i)]));
  }

  /// A whole step has `size` positions.
  void run(const Formula& size) {
    b_.run([&](OpId id) {
      Op& op = kernel_[id];
      if (id == loop_) return take_step(op);
      if (op.code == Opcode::Extent && kernel_.original(op.attributes.dims[0]) == dim_)
        return b_.replace(op.result(), progress(kLength));
      if (op.code == Opcode::Where && b_.block == kernel_.body) return;
      if (op.code == Opcode::Position && is_position_along(kernel_, op.result(), dim_)) {
        const ValueId local = kernel_.type(op.result()).is_scalar()
                                  ? b_.i64(0)
                                  : b_.value(op.code, {}, kernel_.type(op.result()), op.attributes);
        const ValueId global = b_.apply(Opcode::Add, {progress(kStart), local});
        locals_[global] = local;
        return b_.replace(op.result(), global);
      }
      for (size_t axis = 0; ir::is_access(op.code) && axis < ir::indices_of(op).size(); ++axis) {
        if (kernel_[op.attributes.param].dims[axis] == dim_.index)
          make_local(op.operands[ir::kFirstIndexOperand + axis]);
      }
      for (size_t i = 0; op.code == Opcode::Gather && i < op.attributes.dims.size(); ++i) {
        if (kernel_.original(op.attributes.dims[i]) == dim_) make_local(op.operands[2 + i]);
      }
      b_.keep(id);
    });
    const bool has_tiles = !ir::is_unit(kernel_, dim_);
    kernel_[dim_] = {.name = kernel_[dim_].name, .loc = kernel_[dim_].loc};
    const auto has_dim = [&](const ir::Param& param) {
      return std::ranges::count(param.declared.dims, dim_.index) > 0;
    };
    if (has_tiles && std::ranges::none_of(kernel_.params, has_dim)) {
      const auto scalar = [&](Progress which) { return Formula::leaf(Kind::Scalar, param_of(which).index); };
      kernel_[dim_].extent =
          Formula::apply(Kind::Min, {size, Formula::apply(Kind::Sub, {scalar(kLength), scalar(kStart)})});
    }
    std::erase_if(kernel_.assumptions,
                  [&](const ir::Condition& each) { return mentions_extent(kernel_, each.formula, dim_); });
  }

 private:
  ParamId param_of(Progress which) const { return ParamId(first_stand_in_ - kProgressCount + which); }

  ValueId progress(Progress which) {
    const ParamId param = param_of(which);
    return b_.value(Opcode::Scalar, {}, {kernel_[param].element}, {.param = param});
  }

  void make_local(ValueId& position) {
    position = locals_.contains(position) ? locals_.at(position) : b_.apply(Opcode::Sub, {position, progress(kStart)});
  }

  std::vector<ValueId> access(ParamId state, ValueId data) {
    std::vector<ValueId> operands = {data, b_.boolean(true)};
    for (const int dim : kernel_[state].dims) operands.push_back(b_.leaf(Opcode::Position, DimId(dim)));
    return operands;
  }

  void take_step(const Op& loop) {
    for (size_t i = 0; i < states_.size(); ++i) {
      const ir::Type type = kernel_.type(loop.results[i]);
      const ValueId held = b_.value(Opcode::Load, access(states_[i], b_.constant(type.element, int64_t{0})), type,
                                    {.param = ParamId(first_stand_in_ + i)});
      b_.replace(kernel_[loop.regions[0]].arguments[i],
                 b_.apply(Opcode::Select, {progress(kIsFirst), loop.operands[i], held}));
    }
    const std::vector<ValueId> next = b_.splice(loop.regions[0]);
    for (size_t i = 0; i < states_.size(); ++i) {
      b_.add(Opcode::Store, access(states_[i], next[i]), {}, {.param = states_[i]});
      b_.replace(loop.results[i], next[i]);
    }
  }

  Kernel& kernel_;
  OpId loop_;
  DimId dim_ = kernel_[loop_].attributes.dims[0];
  ir::Rewriter b_{kernel_};
  std::vector<ParamId> states_;
  int first_stand_in_ = 0;
  std::map<ValueId, ValueId> locals_;  ///< For each position along the loop, the same from the start of the step.
};

/// The call for `count` positions from `start` on. The temps of `program` are the copies and the states.
Statement call_for(const Definition& program, Callee step, DimId dim, const Formula& start, const Formula& count,
                   bool reversed) {
  const Signature& signature = program.signature;
  Call call{.callee = step.index};
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    call.operands.push_back(operand_for(signature, i));
    if (std::ranges::count(parameter.dims, dim.index) > 0)
      call.operands.back() = View{i, {chunk_of(signature, parameter, dim, start, count)}};
  }
  for (size_t i = 0; i < program.temps.size(); ++i)
    call.operands.emplace_back(View{static_cast<int>(signature.parameters.size() + i)});
  const Formula length = Formula::leaf(Kind::Extent, dim.index);
  const Formula is_first =
      Formula::apply(Kind::Eq, {start, reversed ? Formula::apply(Kind::Sub, {length, count}) : Formula()});
  call.operands.insert(call.operands.end(), {start, length, is_first});
  return {std::move(call)};
}

}  // namespace

std::optional<Callee> step_by_step(source::Unit& unit, int kernel) {
  Kernel step = unit.kernels[kernel];
  const OpId loop = recurrence_of(step);
  if (!loop || std::holds_alternative<Kernel>(derive::lift(step, /*is_for_gradient=*/true))) return std::nullopt;
  const DimId dim = step[loop].attributes.dims[0];
  const bool reversed = step[loop].attributes.reversed;
  for (ir::Symbol& symbol : step.symbols) symbol.domain.resize(1);
  const Formula size = ir::with_first_symbols(step, step[dim].step_by.value_or(Formula::integer(1)));
  const std::map<int, int> originals = read_from_copies(step, loop);
  StepWriter writer(step, loop);
  writer.run(size);
  const auto is_too_deep = [](const ir::Param& param) { return param.declared.dims.size() > limits::kRank; };
  if (std::ranges::any_of(step.params, is_too_deep) || std::holds_alternative<derive::Note>(derive::lift(step)))
    return std::nullopt;
  step = prepare(step);
  writer.drop_stand_ins(step);
  step.name += "_step";
  for (ir::Param& param : step.params) param.declared.overwritten = false;
  sema::mark_overwritten(step);

  Definition program{.signature = signature_of(unit, {.index = kernel})};
  Movers movers(unit);
  for (int i = static_cast<int>(program.signature.parameters.size()); i < step.params.size() - kProgressCount; ++i) {
    const Parameter& state = step[ParamId(i)];
    const View temp =
        declare(program, program.body, state.name, state.element, extents_of(program.signature, state.dims));
    program.body.push_back(originals.contains(i) ? movers.copy({{originals.at(i)}, state.element},
                                                               {temp, state.element}, state.dims.size())
                                                 : zeroing(temp));
  }
  const Formula length = Formula::leaf(Kind::Extent, dim.index);
  const Formula rest = Formula::apply(Kind::Mod, {length, size});
  const int steps = add_dimension(program.signature, {"STEP", Formula::apply(Kind::Div, {length, size})});
  const Callee callee = add_to(unit, std::move(step));
  const Formula start = Formula::apply(Kind::Mul, {size, Formula::leaf(Kind::Position, steps)});
  const auto first = static_cast<std::ptrdiff_t>(program.body.size());
  program.body.push_back({Loop{steps, 1, reversed, {call_for(program, callee, dim, start, size, reversed)}}});
  if (size.as_integer() != 1) {
    Branch last{Formula::apply(Kind::Gt, {rest, Formula()}),
                {call_for(program, callee, dim, Formula::apply(Kind::Sub, {length, rest}), rest, reversed)}};
    program.body.insert(program.body.begin() + first + (reversed ? 0 : 1), {std::move(last)});
  }
  return add_to(unit, std::move(program));
}

}  // namespace tkw::gradient
