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

/// The axis of a tensor or a view that is sharded, if any.
using Axis = std::optional<int>;

class Solver {
 public:
  Solver(Spreader& spreader, const source::Unit& unit, const Definition& program, std::optional<int> dim)
      : spreader_(spreader),
        unit_(unit),
        program_(program),
        dim_(dim),
        extent_(Formula::leaf(Formula::Kind::Extent, dim.value_or(-1))) {}

  std::optional<Outcome> run(std::vector<Spread> given) && {
    const Signature& signature = program_.signature;
    const std::optional<int64_t> unit = unit_under(signature.assumptions, extent_);
    if (!unit || (dim_ && signature.dims[*dim_].extent) || mentions(definitions_in(signature), extent_))
      return std::nullopt;
    for (const Parameter& parameter : signature.parameters) {
      const auto found = std::ranges::find(parameter.dims, dim_.value_or(-1));
      axes_.push_back(found != parameter.dims.end() ? Axis(found - parameter.dims.begin()) : Axis());
    }
    axes_.resize(given.size() + program_.temps.size());
    outcome_ = {std::move(given), *unit};
    outcome_.parameters.resize(axes_.size(), Spread::Zero);
    for (std::vector<Spread> before; holds_ && std::exchange(before, outcome_.parameters) != outcome_.parameters;)
      visit(program_.body);
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Spread spread = outcome_.parameters[i];
      require(axes_[i] ? is_complete(spread) : spread != Spread::Local && spread != Spread::Unknown);
    }
    outcome_.parameters.resize(signature.parameters.size());
    return holds_ ? std::optional(std::move(outcome_)) : std::nullopt;
  }

 private:
  void require(bool condition) { holds_ = holds_ && condition; }

  /// The one whose extent is that of the dimension. No other may depend on it.
  Axis axis_among(const std::vector<Formula>& extents) {
    Axis found;
    for (int axis = 0; axis < std::ssize(extents); ++axis) {
      if (!mentions(extents[axis], extent_)) continue;
      require(!found && extents[axis] == extent_);
      found = axis;
    }
    return found;
  }

  /// A sharded axis must pass through whole. A new one may only repeat what it views.
  Axis after(const Reindex& step, Axis old) {
    require(!mentions(offsets_of(step), extent_));
    const Axis fresh = axis_among(step.extents);
    for (int axis = 0; axis < std::ssize(step.sources); ++axis) {
      const Reindex::Source& source = step.sources[axis];
      const bool follows = std::ranges::count(source.terms, fresh.value_or(-1), &Reindex::Term::axis) > 0;
      require(follows == (axis == old));
      if (follows)
        require(source.start.as_integer() == 0 && source.terms.size() == 1 && source.terms[0].step.as_integer() == 1);
    }
    return fresh;
  }

  Axis after(const Split& step, Axis old) {
    require(old != step.axis && !mentions(step.extents, extent_));
    return old && *old > step.axis ? Axis(*old + std::ssize(step.extents) - 1) : old;
  }

  Axis after(const Join& step, Axis old) {
    if (!old || *old < step.axis) return old;
    require(*old >= step.axis + step.count);
    return *old - step.count + 1;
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
    require(loop.dim != dim_);
    visit(loop.body);
  }

  void visit(const Branch& branch) {
    require(!mentions(branch.condition, extent_));
    visit(branch.then);
    visit(branch.otherwise);
  }

  void visit(const Call& call) {
    std::vector<Spread> given;
    std::vector<Axis> axes;
    for (const Operand& operand : call.operands) {
      const auto* view = std::get_if<View>(&operand);
      const auto* value = std::get_if<Formula>(&operand);
      require(value == nullptr || !mentions(*value, extent_));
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
        spreader_.outcome_of(source::callee_of(call), callees_dim(parameters, axes), given);
    require(found.has_value());
    if (!found) return;
    outcome_.unit = std::lcm(outcome_.unit, found->unit);
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].access != Access::In) write(call.operands[i], found->parameters[i]);
    }
  }

  /// The callee must know all the sharded axes, and no other, by one name.
  std::optional<int> callees_dim(const std::vector<Parameter>& parameters, const std::vector<Axis>& axes) {
    std::optional<int> dim;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (const Axis axis = axes[i]) dim = parameters[i].dims[*axis];
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      for (int axis = 0; axis < std::ssize(parameters[i].dims); ++axis)
        require((parameters[i].dims[axis] == dim) == (axes[i] == axis));
    }
    return dim;
  }

  void write(const Operand& target, Spread spread) {
    Spread& known = outcome_.parameters[std::get<View>(target).tensor];
    known = join(known, spread);
  }

  Spreader& spreader_;
  const source::Unit& unit_;
  const Definition& program_;
  std::optional<int> dim_;
  Formula extent_;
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

std::optional<Outcome> Spreader::outcome_of(source::Callee callee, std::optional<int> dim,
                                            const std::vector<Spread>& given) {
  const auto [entry, is_new] = known_.try_emplace({callee, dim, given});
  if (!is_new) return entry->second;
  return entry->second = callee.is_program()
                             ? Solver(*this, unit_, unit_.programs[callee.index], dim).run(given)
                             : parallel::outcome_of(maths_of(callee.index), dim ? DimId(*dim) : DimId(), given);
}

}  // namespace tkw::parallel
