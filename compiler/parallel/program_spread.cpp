#include "compiler/parallel/program_spread.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/derive/lift.h"
#include "compiler/parallel/formulas.h"
#include "compiler/parallel/kernel_spread.h"

namespace tkw::parallel {
namespace {

using namespace program;

struct ShardedAxis {
  int number = 0;
  int dim = 0;  ///< The sharded dimension of the program whose extent it has.
};
/// A tensor or a view has at most one.
using Axis = std::optional<ShardedAxis>;

bool is_at(const Axis& axis, int number) { return axis && axis->number == number; }

class Solver {
 public:
  Solver(Spreader& spreader, const source::Unit& unit, const Definition& program, const Sharded& sharded)
      : spreader_(spreader), unit_(unit), program_(program), sharded_(sharded) {}

  std::optional<Outcome> run(std::vector<Spread> given) && {
    const Signature& signature = program_.signature;
    const std::optional<int64_t> unit = unit_under(signature.assumptions, sharded_);
    if (!unit || sharded_.changes(definitions_in(signature))) return std::nullopt;
    for (const std::optional<int> dim : {sharded_.dim, sharded_.groups}) require(!dim || !signature.dims[*dim].extent);
    for (const Parameter& parameter : signature.parameters) {
      std::vector<Formula> extents;
      extents.reserve(parameter.dims.size());
      for (const int dim : parameter.dims) extents.push_back(Formula::leaf(Formula::Kind::Extent, dim));
      axes_.push_back(axis_among(extents));
    }
    axes_.resize(given.size() + program_.temps.size());
    outcome_ = {std::move(given), *unit};
    outcome_.parameters.resize(axes_.size(), Spread::Zero);
    for (std::vector<Spread> before; holds_ && std::exchange(before, outcome_.parameters) != outcome_.parameters;)
      visit(program_.body);
    for (size_t i = 0; i < axes_.size(); ++i) require(can_hold(axes_[i].has_value(), outcome_.parameters[i]));
    outcome_.parameters.resize(signature.parameters.size());
    return holds_ ? std::optional(std::move(outcome_)) : std::nullopt;
  }

 private:
  void require(bool condition) { holds_ = holds_ && condition; }

  /// The one whose extent is that of a sharded dimension. No other may depend on those.
  Axis axis_among(const std::vector<Formula>& extents) {
    Axis found;
    for (int axis = 0; axis < std::ssize(extents); ++axis) {
      if (!sharded_.changes(extents[axis])) continue;
      require(!found && sharded_.is_extent(extents[axis]));
      found = {axis, extents[axis].index};
    }
    return found;
  }

  /// A sharded axis must pass through whole. A new one may only repeat what it views.
  Axis after(const Reindex& step, const Axis& old) {
    require(!sharded_.changes(offsets_of(step)));
    const Axis fresh = axis_among(step.extents);
    require(!old || (fresh && fresh->dim == old->dim));
    for (int axis = 0; axis < std::ssize(step.sources); ++axis) {
      const Reindex::Source& source = step.sources[axis];
      const bool follows = fresh && std::ranges::count(source.terms, fresh->number, &Reindex::Term::axis) > 0;
      require(follows == is_at(old, axis));
      if (follows)
        require(source.start.as_integer() == 0 && source.terms.size() == 1 && source.terms[0].step.as_integer() == 1);
    }
    return fresh;
  }

  Axis after(const Split& step, Axis axis) {
    require(!is_at(axis, step.axis) && !sharded_.changes(step.extents));
    if (axis && axis->number > step.axis) axis->number += static_cast<int>(step.extents.size()) - 1;
    return axis;
  }

  Axis after(const Join& step, Axis axis) {
    if (!axis || axis->number < step.axis) return axis;
    require(axis->number >= step.axis + step.count);
    axis->number -= step.count - 1;
    return axis;
  }

  Axis axis_of(const View& view) {
    Axis axis = axes_[view.tensor];
    for (const ViewStep& step : view.steps) std::visit([&](const auto& each) { axis = after(each, axis); }, step);
    return axis;
  }

  void visit(const Block& block) {
    for (const Statement& statement : block) std::visit([&](const auto& each) { visit(each); }, statement.node);
  }

  void visit(const Declare& temp) {
    axes_[program_.signature.parameters.size() + temp.temp] = axis_among(temp.extents);
  }

  void visit(const Loop& loop) {
    require(!sharded_.has(loop.dim));
    visit(loop.body);
  }

  void visit(const Branch& branch) {
    require(!sharded_.changes(branch.condition));
    visit(branch.then);
    visit(branch.otherwise);
  }

  void visit(const Call& call) {
    std::vector<Spread> given;
    std::vector<Axis> axes;
    for (const Operand& operand : call.operands) {
      const auto* view = std::get_if<View>(&operand);
      const auto* value = std::get_if<Formula>(&operand);
      require(value == nullptr || !sharded_.changes(*value));
      given.push_back(view != nullptr ? outcome_.parameters[view->tensor] : Spread::Same);
      axes.push_back(view != nullptr ? axis_of(*view) : Axis());
    }
    if (!holds_) return;
    if (source::is_fill(call)) {
      const auto& value = std::get<Formula>(call.operands[0]);
      const bool is_zero = value.kind == Formula::Kind::Constant && !is_true(value.value);
      return write(call.operands[1], is_zero ? Spread::Zero : Spread::Same);
    }
    const std::vector<Parameter> parameters = unit_.parameters_of(call);
    const std::optional<Outcome> found =
        spreader_.outcome_of(source::callee_of(call), sharded_in_callee(parameters, axes), given);
    require(found && outcome_.require_group_size(found->group_size));
    if (!found) return;
    outcome_.unit = std::lcm(outcome_.unit, found->unit);
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].access != Access::In) write(call.operands[i], found->parameters[i]);
    }
  }

  /// The callee must know all the axes of a sharded dimension, and no other, by one name.
  std::optional<int> callees_dim(std::optional<int> own, const std::vector<Parameter>& parameters,
                                 const std::vector<Axis>& axes) {
    const auto has_it = [&](const Axis& axis) { return axis && axis->dim == own; };
    std::optional<int> dim;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (const Axis& axis = axes[i]; axis && has_it(axis)) dim = parameters[i].dims[axis->number];
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      for (int axis = 0; axis < std::ssize(parameters[i].dims); ++axis)
        require((parameters[i].dims[axis] == dim) == (has_it(axes[i]) && is_at(axes[i], axis)));
    }
    return dim;
  }

  /// To one that sees only the groups, they are a dimension like any other.
  Sharded sharded_in_callee(const std::vector<Parameter>& parameters, const std::vector<Axis>& axes) {
    const Sharded both{callees_dim(sharded_.dim, parameters, axes), callees_dim(sharded_.groups, parameters, axes)};
    return both.dim ? both : Sharded{both.groups};
  }

  void write(const Operand& target, Spread spread) {
    Spread& known = outcome_.parameters[std::get<View>(target).tensor];
    known = join(known, spread);
  }

  Spreader& spreader_;
  const source::Unit& unit_;
  const Definition& program_;
  Sharded sharded_;
  std::vector<Axis> axes_;  ///< Of the parameters and then the temps,
  Outcome outcome_;         ///< like the spreads here.
  bool holds_ = true;
};

}  // namespace

const ir::Kernel& Spreader::maths_of(int kernel) {
  const auto [entry, is_new] = maths_.try_emplace(kernel, unit_.kernels[kernel]);
  if (is_new && !derive::is_unconstrained(entry->second)) {
    std::variant<ir::Kernel, derive::Note> lifted = derive::lift(entry->second);
    if (auto* maths = std::get_if<ir::Kernel>(&lifted)) entry->second = std::move(*maths);
  }
  return entry->second;
}

std::optional<Outcome> Spreader::outcome_of(source::Callee callee, const Sharded& sharded,
                                            const std::vector<Spread>& given) {
  const auto [entry, is_new] = known_.try_emplace({callee, sharded, given});
  if (!is_new) return entry->second;
  return entry->second = callee.is_program() ? Solver(*this, unit_, unit_.programs[callee.index], sharded).run(given)
                                             : parallel::outcome_of(maths_of(callee.index), sharded, given);
}

}  // namespace tkw::parallel
