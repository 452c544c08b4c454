#include "compiler/gradient/kernel_reversal.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/gradient/backpropagation.h"
#include "compiler/gradient/calls.h"
#include "compiler/gradient/chunks.h"
#include "compiler/gradient/extraction.h"
#include "compiler/gradient/preparation.h"
#include "compiler/gradient/slopes.h"
#include "compiler/ir/dead_code.h"
#include "compiler/sema/coverage.h"

namespace tkw::gradient {
namespace {

/// The widest side of a product that one tile spans.
constexpr int64_t kWidestSide = 256;

/// The folds of tensors that the forward kernel could save. This adds those that find where a maximum is, which share
/// its pass.
std::vector<ValueId> savable_values(Kernel& graph) {
  Algebra b(graph);
  const Storage storage(b);
  const std::vector<OpId> own = graph[graph.body].ops;
  for (const OpId id : own) {
    const Op& op = graph[id];
    const bool ranks = op.attributes.combiner == Opcode::Max || op.attributes.combiner == Opcode::Min;
    if (op.code == Opcode::Reduce && ranks && is_float(b.element(op.result()))) slope_of_reduction(b, op);
  }
  std::vector<ValueId> values;
  std::set<ValueId> from_tensors;
  for (size_t i = 0; i < graph[graph.body].ops.size(); ++i) {
    const Op& op = graph[graph[graph.body].ops[i]];
    if (op.code != Opcode::Load &&
        std::ranges::none_of(op.operands, [&](ValueId x) { return from_tensors.contains(x); }))
      continue;
    from_tensors.insert(op.results.begin(), op.results.end());
    if (!ir::is_across_tile(op.code) || op.code == Opcode::Gather || (i >= own.size() && op.code != Opcode::ArgReduce))
      continue;
    const bool is_large = op.code == Opcode::Mma || ir::is_scan(op.code) || op.code == Opcode::Inverse;
    for (const ValueId result : op.results) {
      if (is_large ? storage.fits_output(b.dims(result)) : storage.fits(b.dims(result))) values.push_back(result);
    }
  }
  return values;
}

/// One graph with the forward kernel, what it saves, and the gradients.
class Reverser {
 public:
  Reverser(Kernel graph, const std::vector<ValueId>& saved, const ReverseTask& task) : graph_(std::move(graph)) {
    const int own = graph_.params.size();
    for (const ValueId value : saved) saves_[storage_.save(value)] = value;
    forward_ = graph_;
    task_ = {.ops = graph_[graph_.body].ops, .is_deterministic = task.is_deterministic};
    for (const ParamId param : forward_.params.ids()) {
      const Parameter& tensor = graph_[param];
      roles_[param] = {Role::Kind::Value, param.index};
      if (tensor.access == Access::In || !has_gradient(tensor.element)) continue;
      if (task.of ? !task.of->contains(tensor.name) : param.index >= own) continue;
      spares_.push_back(task_.incoming[param] = add_gradient(param, Role::Kind::Incoming));
    }
    for (const ParamId param : forward_.params.ids()) {
      if (task.wrt.contains(param.index))
        results_[param] = add_gradient(*task_.wrt.insert(param).first, Role::Kind::Result);
    }
    // Of the forward's tensors, its inputs are the likeliest to be at hand anyway.
    for (const bool is_input : {true, false}) {
      for (const ParamId param : forward_.params.ids()) {
        if ((graph_[param].access == Access::In) == is_input) spares_.push_back(param);
      }
    }
  }

  std::vector<ValueId> values_read() {
    std::vector<ValueId> values;
    const Plan plan = plans_for(/*keeps_all=*/false).front();
    for (const auto& [tensor, value] : saves_) {
      if (std::ranges::any_of(plan.stages, [&](const Stage& stage) { return stage.tensors.contains(tensor); }))
        values.push_back(value);
    }
    return values;
  }

  Kernel forward() const {
    Kernel kernel = forward_;
    kernel.name += "_forward";
    ir::remove_dead_code(kernel);
    sema::mark_overwritten(kernel);
    return kernel;
  }

  void add_backward(source::Unit& unit, Reversal& reversal) {
    std::vector<Plan> plans = plans_for(/*keeps_all=*/false);
    Formula is_narrow = are_narrow(plans[0].sides);
    if (is_narrow.as_integer() == 0) plans.clear();
    const size_t first_wide = plans.size();
    if (is_narrow.as_integer() != 1) std::ranges::move(plans_for(/*keeps_all=*/true), std::back_inserter(plans));

    std::set<ParamId> read;
    std::set<ParamId> written;
    DimSet dims;
    for (const auto& each : task_.incoming) read.insert(each.second);
    for (const auto& each : results_) written.insert(each.second);
    for (Plan& plan : plans) {
      for (const Stage& stage : plan.stages) {
        dims |= dims_used_by(graph_, stage);
        for (const auto& [param, own] : plan.headings.emplace_back(heading_for(stage)).params) {
          if (roles_.contains(param) && !written.contains(param)) read.insert(param);
        }
      }
    }
    Heading entry = heading_of(graph_, read, written, dims | plans[0].sides, spares_, /*sizes_results=*/true);
    entry.kernel.name = graph_.name + "_backward";
    for (const auto& each : entry.params) reversal.roles.push_back(roles_.at(each.first));
    if (plans.size() == 1 && plans[0].stages.size() == 1) {
      extract(graph_, plans[0].storage, plans[0].stages[0], entry);
      reversal.backward = add_to(unit, std::move(entry.kernel));
      return;
    }
    program::Definition program{.signature = ir::signature_of(entry.kernel, {})};
    std::vector<program::Block> blocks;
    blocks.reserve(plans.size());
    for (Plan& plan : plans) blocks.push_back(calls_of(plan, entry, program, unit));
    program.body = std::move(blocks.back());
    for (size_t i = plans.size() - 1; i-- > 0;) {
      Formula suits = i < first_wide ? is_narrow : is_longest(std::span(plans).subspan(i), program.signature);
      if (suits.as_integer() == 1) program.body = std::move(blocks[i]);
      if (suits.as_integer()) continue;
      program::Branch branch{std::move(suits), std::move(blocks[i]), std::move(program.body)};
      program.body = {{std::move(branch)}};
    }
    reversal.backward = add_to(unit, std::move(program));
  }

 private:
  struct Plan : Staging {
    DimSet sides;
    std::vector<Heading> headings;  ///< Of the stages.
  };

  ParamId add_gradient(ParamId param, Role::Kind kind) {
    const ParamId gradient = b_.add_param(gradient_of(graph_[param], kind));
    roles_[gradient] = {kind, param.index};
    return gradient;
  }

  /// There are several only if it `keeps_all`, and then each goes in chunks of another dimension.
  std::vector<Plan> plans_for(bool keeps_all) {
    Storage storage = storage_;
    task_.keeps_all = keeps_all;
    const Gradients gradients = backpropagate(b_, storage, task_);
    std::vector<OpId> stores;
    for (const auto& [param, result] : results_)
      stores.push_back(b_.write(Opcode::Store, result, gradients.values.at(param), {}, b_.own_positions(result)));
    std::vector<Plan> plans;
    if (keeps_all) {
      for (Staging& way : plan_in_chunks(b_, storage, stores)) plans.push_back({std::move(way), gradients.sides});
    } else {
      std::vector<Stage> stages = plan_stages(b_, storage, stores);
      plans.push_back({{std::move(storage), std::move(stages)}, gradients.sides});
    }
    return plans;
  }

  /// Whether the first goes along the longest dimension, which leaves the smallest chunks and totals.
  static Formula is_longest(std::span<const Plan> plans, const Signature& program) {
    using Kind = Formula::Kind;
    std::vector<int> dims;
    for (const Plan& plan : plans) {
      if (plan.chunks) dims.push_back(plan.chunks->dim.index);
    }
    const std::vector<Formula> extents = extents_of(program, dims);
    Formula longest = extents.back();
    for (size_t i = 1; i + 1 < extents.size(); ++i) longest = Formula::apply(Kind::Max, {extents[i], longest});
    return Formula::apply(Kind::Ge, {extents[0], longest});
  }

  Formula are_narrow(DimSet sides) const {
    using Kind = Formula::Kind;
    std::optional<Formula> all;
    for (const DimId dim : sides) {
      const std::optional<int64_t> known = graph_[dim].extent ? graph_[dim].extent->as_integer() : std::nullopt;
      if (known > kWidestSide) return Formula::integer(0);
      const Formula fits =
          Formula::apply(Kind::Le, {Formula::leaf(Kind::Extent, dim.index), Formula::integer(kWidestSide)});
      if (!known) all = all ? Formula::apply(Kind::And, {*all, fits}) : fits;
    }
    return all.value_or(Formula::integer(1));
  }

  Heading heading_for(const Stage& stage) const {
    std::set<ParamId> read = stage.tensors;
    std::set<ParamId> written;
    std::string name = graph_.name;
    for (const OpId effect : stage.effects) {
      written.insert(read.extract(graph_[effect].attributes.param));
      name += "_" + graph_[graph_[effect].attributes.param].name;
    }
    Heading heading = heading_of(graph_, read, written, dims_used_by(graph_, stage), spares_, /*sizes_results=*/false);
    heading.kernel.name = name;
    return heading;
  }

  program::Block calls_of(Plan& plan, const Heading& entry, program::Definition& program, source::Unit& unit) const {
    const Chunks chunks = plan.chunks.value_or(Chunks());
    program::Block block;
    std::vector<ChunkCall> inside;
    std::map<ParamId, program::Operand> operands;
    for (const auto& [param, own] : entry.params) operands[param] = operand_for(program.signature, own.index);
    for (size_t i = 0; i < plan.stages.size(); ++i) {
      Heading& heading = plan.headings[i];
      program::Call call;
      std::vector<ParamId> params;
      for (const auto& each : heading.params) {
        const Parameter& tensor = graph_[params.emplace_back(each.first)];
        if (!operands.contains(each.first) && !chunks.large.contains(each.first)) {
          const program::View temp =
              declare(program, block, tensor.name, tensor.element, extents_of(program.signature, tensor.dims));
          if (tensor.access == Access::InOut || chunks.totals.contains(each.first)) block.push_back(zeroing(temp));
          operands[each.first] = temp;
        }
        call.operands.push_back(chunks.large.contains(each.first) ? program::Operand() : operands.at(each.first));
      }
      extract(graph_, plan.storage, plan.stages[i], heading);
      const bool is_inside = chunks.first <= i && i < chunks.end;
      const bool takes_start = is_inside && take_one_chunk(heading, chunks);
      call.callee = add_to(unit, std::move(heading.kernel)).index;
      if (is_inside) {
        inside.push_back({std::move(call), std::move(params), takes_start});
      } else {
        block.push_back({std::move(call)});
      }
      if (i + 1 == chunks.end) add_loop(graph_, chunks, inside, program, block);
    }
    return block;
  }

  Kernel graph_;
  Algebra b_{graph_};
  Storage storage_{b_};
  Kernel forward_;
  Backpropagation task_;
  std::map<ParamId, ValueId> saves_;
  std::map<ParamId, ParamId> results_;  ///< The gradient of each parameter that is to have one.
  std::map<ParamId, Role> roles_;       ///< Of all parameters but the temps.
  std::vector<ParamId> spares_;         ///< Those that a stage may take just for their extents.
};

}  // namespace

Reversal reverse_kernel(source::Unit& unit, int kernel, const ReverseTask& task) {
  Kernel graph = prepare(unit.kernels[kernel]);
  forward_stores(graph);
  const std::vector<ValueId> savable = savable_values(graph);
  const std::vector<ValueId> saved = Reverser(graph, savable, {.wrt = task.wrt}).values_read();

  Reverser reverser(std::move(graph), saved, task);
  Reversal reversal{saved.empty() ? Callee{.index = kernel} : add_to(unit, reverser.forward())};
  reverser.add_backward(unit, reversal);
  return reversal;
}

}  // namespace tkw::gradient
