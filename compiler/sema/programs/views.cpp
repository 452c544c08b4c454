#include "compiler/sema/programs/views.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using syntax::Expr;
using Axis = TensorRef::Axis;
using Kind = Formula::Kind;

/// `start`, plus a multiple of the position along each of some new axes.
struct Linear {
  Formula start = Formula::integer(0);
  std::vector<std::pair<Axis, Formula>> terms;
};

Formula plus(Formula a, Formula b) {
  return a.as_integer() == 0 ? b : b.as_integer() == 0 ? a : Formula::apply(Kind::Add, {std::move(a), std::move(b)});
}

Formula times(Formula a, Formula b) {
  if (a.as_integer() == 0 || b.as_integer() == 1) return a;
  return a.as_integer() == 1 || b.as_integer() == 0 ? b : Formula::apply(Kind::Mul, {std::move(a), std::move(b)});
}

Linear scaled(Linear linear, const Formula& factor) {
  linear.start = times(std::move(linear.start), factor);
  for (auto& term : linear.terms) term.second = times(std::move(term.second), factor);
  return linear;
}

Formula position_leaf(DimId dim) { return Formula::leaf(Kind::Position, dim.index); }

/// The positions of a dimension that are in hand. It is nothing if that is a single one.
std::optional<Axis> in_hand(Host& host, DimId dim, SourceLoc loc) {
  Context& context = host.context;
  const Formula extent = formula_of(context, extent_of(context, dim, loc)).value();
  if (!context.loops.contains(dim)) return Axis{dim, extent};
  const std::optional<Formula>& step = context.kernel[dim].step_by;
  if (!step) return std::nullopt;
  return Axis{dim, Formula::apply(Kind::Min, {*step, Formula::apply(Kind::Sub, {extent, position_leaf(dim)})}), true};
}

/// Nothing if the positions that are not scalars are used otherwise than in a sum of multiples.
std::optional<Linear> linear_form(Host& host, const Formula& formula, SourceLoc loc) {
  if (formula.kind == Kind::Position) {
    const DimId dim(formula.index);
    Linear linear{host.context.loops.contains(dim) ? formula : Formula::integer(0)};
    if (const std::optional<Axis> axis = in_hand(host, dim, loc)) linear.terms.emplace_back(*axis, Formula::integer(1));
    return linear;
  }
  std::vector<Linear> parts;
  for (const Formula& operand : formula.operands) {
    std::optional<Linear> part = linear_form(host, operand, loc);
    if (!part) return std::nullopt;
    parts.push_back(std::move(*part));
  }
  if (std::ranges::all_of(parts, [](const Linear& part) { return part.terms.empty(); })) return Linear{formula};
  if (formula.kind == Kind::Neg) return scaled(parts[0], Formula::integer(-1));
  if (formula.kind == Kind::Mul && parts[0].terms.empty()) return scaled(parts[1], parts[0].start);
  if (formula.kind == Kind::Mul && parts[1].terms.empty()) return scaled(parts[0], parts[1].start);
  if (formula.kind != Kind::Add && formula.kind != Kind::Sub) return std::nullopt;
  if (formula.kind == Kind::Sub) parts[1] = scaled(parts[1], Formula::integer(-1));
  parts[0].start = plus(parts[0].start, parts[1].start);
  std::ranges::move(parts[1].terms, std::back_inserter(parts[0].terms));
  return parts[0];
}

Linear identity(const Axis& axis) { return {.terms = {{axis, Formula::integer(1)}}}; }

std::string name_of(const Host& host, const Axis& axis) { return axis.dim ? host.context.kernel[axis.dim].name : "…"; }

void add_step(Host& host, TensorRef& tensor, program::ViewStep step, std::vector<Axis> axes, SourceLoc loc) {
  Context& context = host.context;
  if (axes.size() > limits::kRank)
    context.fail(Diag::BadSubscript, loc, fmt::format("a view has at most {} dimensions", limits::kRank));
  if (bits_of(tensor.element) == 4 && (axes.empty() || axes.back().dim != tensor.axes.back().dim)) {
    context.fail(Diag::BadSubscript, loc,
                 "the last dimension of a 4-bit tensor is packed, so a view keeps it whole and last");
  }
  tensor.view.steps.push_back(std::move(step));
  tensor.axes = std::move(axes);
  context.spend(tensor.view.steps.size() * limits::kRank, loc);
}

void check_bounds(Host& host, const Axis& axis, const Linear& position, SourceLoc loc) {
  std::optional<int64_t> least = position.start.as_integer();
  std::optional<int64_t> most = least;
  for (const auto& [along, step] : position.terms) {
    const std::optional<int64_t> reach = times(step, plus(along.extent, Formula::integer(-1))).as_integer();
    if (!reach || !least || along.extent.as_integer() == 0) return;
    int64_t& end = *reach < 0 ? *least : *most;
    end = plus(Formula::integer(end), Formula::integer(*reach)).as_integer().value();
  }
  if (!least || (*least >= 0 && *most < axis.extent.as_integer().value_or(INT64_MAX))) return;
  host.context.fail(Diag::BadSubscript, loc,
                    fmt::format("this view reaches position {}, which is outside `{}`", *least < 0 ? *least : *most,
                                name_of(host, axis)));
}

/// `positions` has one entry for each axis. New axes that `axes` lacks follow in the order in which they first appear.
void reindex(Host& host, TensorRef& tensor, const std::vector<Linear>& positions, std::vector<Axis> axes,
             SourceLoc loc) {
  program::Reindex step;
  for (size_t old = 0; old < positions.size(); ++old) {
    check_bounds(host, tensor.axes[old], positions[old], loc);
    step.sources.push_back({name_of(host, tensor.axes[old]), positions[old].start});
    for (const auto& [axis, factor] : positions[old].terms) {
      const auto same = axis.dim ? std::ranges::find(axes, axis.dim, &Axis::dim) : axes.end();
      step.sources.back().terms.push_back({static_cast<int>(same - axes.begin()), factor});
      if (same == axes.end()) axes.push_back(axis);
    }
  }
  const std::vector<program::Reindex::Term>* last = step.sources.empty() ? nullptr : &step.sources.back().terms;
  if (bits_of(tensor.element) == 4 &&
      (last->size() != 1 || (*last)[0].step.as_integer() != 1 || positions.back().start.as_integer() != 0))
    axes.clear();
  for (const Axis& axis : axes) step.extents.push_back(axis.extent);
  add_step(host, tensor, std::move(step), std::move(axes), loc);
}

size_t find_axis(Host& host, const TensorRef& tensor, const syntax::Name& name) {
  const auto found = std::ranges::find(tensor.axes, look_up_dim(host.context, name), &Axis::dim);
  if (found != tensor.axes.end()) return found - tensor.axes.begin();
  host.context.fail(Diag::BadSubscript, name.loc, fmt::format("this has no dimension `{}`", name.text),
                    "it is " + spell(host, tensor));
}

Linear evaluate_position(Host& host, const Expr& expr, const Axis& axis) {
  Context& context = host.context;
  const std::optional<Formula> formula =
      formula_of(context, as_index(context, evaluate_tile(context, expr), "a subscript"));
  std::optional<Linear> linear = formula ? linear_form(host, *formula, expr.loc) : std::nullopt;
  if (!linear) {
    context.fail(Diag::BadSubscript, expr.loc,
                 "the subscript of a view is a sum of multiples of positions, as in `start + @H * D + @D`",
                 "make one dimension of several with `join(x, H, D)`; anything else needs a kernel");
  }
  if (axis.is_tile) linear->start = Formula::apply(Kind::Sub, {linear->start, position_leaf(axis.dim)});
  return std::move(*linear);
}

/// Takes the parts that the enclosing loops have in hand, and applies a subscript if there is one.
TensorRef select(Host& host, TensorRef tensor, const Expr* subscript, SourceLoc loc) {
  Context& context = host.context;
  std::vector<std::optional<Linear>> given(tensor.axes.size());
  for (size_t i = 0; subscript != nullptr && i < subscript->dims.size(); ++i) {
    const syntax::Name& name = subscript->dims[i];
    const size_t axis = find_axis(host, tensor, name);
    if (given[axis]) context.fail(Diag::BadSubscript, name.loc, fmt::format("`{}` is subscripted twice", name.text));
    given[axis] = evaluate_position(host, subscript->operands[i + 1], tensor.axes[axis]);
    tensor.is_whole = false;
  }
  bool changes = subscript != nullptr;
  std::vector<Linear> positions;
  for (size_t i = 0; i < given.size(); ++i) {
    const Axis& axis = tensor.axes[i];
    if (!given[i] && axis.dim && !axis.is_tile && context.loops.contains(axis.dim)) {
      given[i] = linear_form(host, position_leaf(axis.dim), loc);
      tensor.cut_by.insert(axis.dim);
      changes = true;
    }
    positions.push_back(given[i].value_or(identity(axis)));
  }
  if (changes) reindex(host, tensor, positions, {}, loc);
  return tensor;
}

const TensorRef* tensor_named(const Context& context, const Expr& expr) {
  const Entity* entity = expr.kind == Expr::Kind::Name ? context.scope->find(expr.text) : nullptr;
  const auto* tensor = entity != nullptr ? entity->as<std::shared_ptr<const TensorRef>>() : nullptr;
  return tensor != nullptr ? tensor->get() : nullptr;
}

TensorRef split(Host& host, TensorRef tensor, std::span<const syntax::Name> names, SourceLoc loc) {
  const size_t whole = find_axis(host, tensor, names[0]);
  program::Split step{static_cast<int>(whole)};
  std::vector<Axis> axes = tensor.axes;
  auto next = axes.erase(axes.begin() + step.axis);
  Formula product = Formula::integer(1);
  for (const syntax::Name& name : names.subspan(1)) {
    const DimId dim = look_up_dim(host.context, name);
    if (std::ranges::count(axes, dim, &Axis::dim) > 0)
      host.context.fail(Diag::BadSubscript, name.loc, fmt::format("the view would have `{}` twice", name.text));
    step.extents.push_back(formula_of(host.context, extent_of(host.context, dim, name.loc)).value());
    product = times(product, step.extents.back());
    next = axes.insert(next, {dim, step.extents.back()}) + 1;
  }
  if (const auto extent = tensor.axes[whole].extent.as_integer();
      extent && product.as_integer().value_or(*extent) != *extent) {
    host.context.fail(
        Diag::DimensionMismatch, loc,
        fmt::format("`{}` is {}, but its parts come to {}", names[0].text, *extent, *product.as_integer()));
  }
  add_step(host, tensor, std::move(step), std::move(axes), loc);
  return select(host, std::move(tensor), nullptr, loc);
}

TensorRef join(Host& host, TensorRef tensor, std::span<const syntax::Name> names, SourceLoc loc) {
  const size_t first = find_axis(host, tensor, names[0]);
  Axis joined{.extent = Formula::integer(1)};
  for (size_t i = 0; i < names.size(); ++i) {
    if (find_axis(host, tensor, names[i]) != first + i) {
      host.context.fail(Diag::BadSubscript, names[i].loc, "the dimensions to join are neighbours, in their order",
                        fmt::format("this is {}; reorder it with `view(x, …)`", spell(host, tensor)));
    }
    joined.extent = times(joined.extent, tensor.axes[first + i].extent);
  }
  const program::Join step{static_cast<int>(first), static_cast<int>(names.size())};
  std::vector<Axis> axes = tensor.axes;
  axes.insert(axes.erase(axes.begin() + step.axis, axes.begin() + step.axis + step.count), joined);
  add_step(host, tensor, step, std::move(axes), loc);
  if (const auto temp = tensor.view.tensor - std::ssize(host.definition.signature.parameters); temp >= 0)
    host.definition.temps[temp].is_dense = true;
  return tensor;
}

TensorRef call_view_function(Host& host, const Expr& call) {
  Context& context = host.context;
  const std::string& function = call.operands[0].text;
  const size_t least = function == "view" ? 1 : function == "join" ? 2 : 3;
  if (call.operands.size() <= least) {
    context.fail(Diag::ArgumentCount, call.loc, fmt::format("`{}` takes at least {} arguments", function, least),
                 "write `view(x, B, H, L)`, `join(x, H, D)` or `split(x, N, H, D)`");
  }
  TensorRef tensor = evaluate_view(host, call.operands[1]);
  std::vector<syntax::Name> names;
  for (const Expr& operand : std::span(call.operands).subspan(2))
    names.push_back({context.kernel[as_dim(context, evaluate(context, operand))].name, operand.loc});
  if (function == "split") return split(host, std::move(tensor), names, call.loc);
  if (function == "join") return join(host, std::move(tensor), names, call.loc);
  return arrange(host, tensor, axes_named(host, names), call.loc);
}

}  // namespace

bool is_view(const Context& context, const Expr& expr) {
  if (expr.kind == Expr::Kind::Subscript) return is_view(context, expr.operands[0]);
  if (expr.kind != Expr::Kind::Call) return tensor_named(context, expr) != nullptr;
  const std::string& function = expr.operands[0].text;
  return (function == "view" || function == "split" || function == "join") && context.scope->find(function) == nullptr;
}

TensorRef evaluate_view(Host& host, const Expr& expr) {
  Context& context = host.context;
  const auto level = context.descend(expr.loc);
  if (!is_view(context, expr)) fail_kind(context, evaluate(context, expr), "a tensor or a view of one");
  if (expr.kind == Expr::Kind::Call) return call_view_function(host, expr);
  if (expr.kind == Expr::Kind::Name) return select(host, *tensor_named(context, expr), nullptr, expr.loc);
  if (expr.operands.size() > expr.dims.size() + 1)
    context.fail(Diag::BadSubscript, expr.operands.back().loc, "a view lies within its tensor, so it has no `else`");
  const TensorRef* named = tensor_named(context, expr.operands[0]);
  return select(host, named != nullptr ? *named : evaluate_view(host, expr.operands[0]), &expr, expr.loc);
}

TensorRef arrange(Host& host, const TensorRef& tensor, std::span<const Axis> axes, SourceLoc loc) {
  std::vector<Linear> positions;
  for (const Axis& axis : tensor.axes) {
    if (!axis.dim || std::ranges::count(axes, axis.dim, &Axis::dim) == 0) {
      host.context.fail(Diag::DimensionMismatch, loc,
                        fmt::format("this is {}, and {} has no place among the dimensions wanted", spell(host, tensor),
                                    axis.dim ? host.context.spell(DimSet{axis.dim}) : "what was joined"),
                        "select a position of it, or rename it, as in `x[M: @N]`");
    }
    positions.push_back(identity(axis));
  }
  TensorRef arranged = tensor;
  arranged.is_whole &= axes.size() == tensor.axes.size();
  reindex(host, arranged, positions, {axes.begin(), axes.end()}, loc);
  return arranged;
}

std::vector<Axis> axes_named(Host& host, std::span<const syntax::Name> dims) {
  std::vector<Axis> axes;
  DimSet seen;
  for (const syntax::Name& name : dims) {
    const DimId dim = look_up_dim(host.context, name);
    if (seen.contains(dim)) {
      host.context.fail(Diag::DimensionMismatch, name.loc, fmt::format("a tensor cannot have `{}` twice", name.text),
                        fmt::format("give it a second name: `dim {0}2 = {0};`", name.text));
    }
    seen.insert(dim);
    if (const std::optional<Axis> axis = in_hand(host, dim, name.loc)) axes.push_back(*axis);
  }
  if (axes.size() > limits::kRank)
    host.context.fail(Diag::DimensionMismatch, dims.back().loc,
                      fmt::format("a tensor has at most {} dimensions", limits::kRank));
  return axes;
}

Formula host_formula(Host& host, ValueId value, SourceLoc loc, std::string_view what) {
  Context& context = host.context;
  const std::optional<Formula> formula = formula_of(context, value);
  if (!formula) {
    context.fail(Diag::NotConstant, loc, fmt::format("the host cannot compute {}", what),
                 "use arithmetic, `sqrt`, `exp`, `log` and `pow` on constants, extents and scalar parameters");
  }
  return substitute(*formula, [&](const Formula& leaf) -> std::optional<Formula> {
    if (leaf.kind != Kind::Position || context.loops.contains(DimId(leaf.index))) return std::nullopt;
    const std::string& name = context.kernel[DimId(leaf.index)].name;
    context.fail(Diag::OutsideLoop, loc, fmt::format("`@{}` is a scalar only inside `for {} {{ … }}`", name, name));
  });
}

std::string spell(const Host& host, const TensorRef& tensor) {
  std::vector<std::string> names;
  for (const Axis& axis : tensor.axes) names.push_back(name_of(host, axis));
  return fmt::format("`{}[{}]`", tkw::name_of(tensor.element), fmt::join(names, ", "));
}

}  // namespace tkw::sema
