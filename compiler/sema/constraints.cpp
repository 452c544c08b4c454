#include "compiler/sema/constraints.h"

#include <algorithm>

#include "compiler/ir/printer.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/presence.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using syntax::Expr;
using Kind = Formula::Kind;

constexpr int64_t kExtentLimit = int64_t{1} << 48;
constexpr size_t kValuesPerStep = 64;

int64_t plain_integer(Context& context, const Entity& entity, std::string_view what) {
  const Tile tile = as_tile(context, entity);
  if (const auto number = constant_integer(context, tile, what).as_integer()) return *number;
  context.fail(Diag::NotConstant, tile.loc, fmt::format("{} cannot depend on a `tune` symbol", what),
               "relate symbols with `require`");
}

/// Settles extents on demand, which finds their order and their cycles.
class Extents {
 public:
  Extents(Context& context, const syntax::Kernel& source) : context_(context), scope_(context.scope) {
    for (const syntax::DimDefinition& definition : source.dims)
      definitions_[look_up_dim(context, definition.name)] = &definition;
  }

  void resolve(DimId id, SourceLoc use) {
    if (failed_.contains(id)) context_.reject();
    if (settled_.contains(id)) return;
    if (in_progress_.contains(id)) {
      context_.fail(Diag::CyclicConstraint, use,
                    fmt::format("the extent of `{}` depends on itself", context_.kernel[id].name));
    }
    const Scoped in_progress(in_progress_, in_progress_ | DimSet{id});
    const Scoped scope(context_.scope, scope_);
    const Scoped call(context_.call, nullptr);
    const Scoped block(context_.builder.block, context_.kernel.body);
    const Scoped loc(context_.builder.loc, context_.kernel[id].loc);
    const bool succeeded = Context::attempt([&] { settle_extent(id); });
    (succeeded ? settled_ : failed_).insert(id);
    if (!succeeded) context_.reject();
  }

 private:
  void settle_extent(DimId id) {
    ir::Dim& dim = context_.kernel[id];
    const syntax::DimDefinition* definition = definitions_[id];
    if (definition != nullptr && definition->limit) {
      dim.extent = launch_integer(context_, evaluate_tile(context_, *definition->limit), "a limit");
      open_ragged(id, definition->extent.value());
    } else if (definition != nullptr && definition->extent) {
      dim.extent = launch_integer(context_, evaluate_tile(context_, *definition->extent), "an extent");
    }
    if (const Expr* define = context_.define(dim.name)) pin(dim, *define);
    if (dim.extent && dim.extent->as_integer() >= kExtentLimit) {
      context_.fail(Diag::BadConstraint, dim.loc, fmt::format("the extent of `{}` is not below 2^48", dim.name));
    }
  }

  void open_ragged(DimId id, const Expr& expr) {
    const ir::Kernel& kernel = context_.kernel;
    const size_t first = kernel[kernel.body].ops.size();
    const ValueId extent = as_bound(context_, evaluate_tile(context_, expr), "a ragged extent");
    for (const ir::OpId op_id : std::span(kernel[kernel.body].ops).subspan(first)) {
      const ir::Op& op = kernel[op_id];
      if (const DimSet dims = span_of(kernel, op); !dims.empty()) {
        context_.fail(Diag::NotScalar, op.loc,
                      fmt::format("a ragged extent is made of scalars, and this has {}", context_.spell(dims)),
                      "let each workgroup take one position of it, or subscript it away");
      }
      if (is_access(op.code) && kernel[op.attributes.param].access != Access::In) {
        context_.fail(
            Diag::BadAccess, op.loc,
            fmt::format("a ragged extent cannot depend on `{}`, which is written", kernel[op.attributes.param].name),
            "read it from a read-only tensor");
      }
    }
    context_.builder.add(Opcode::Ragged, {extent}, {}, {.dims = {id}});
  }

  /// A `-D` replaces a static extent. One that is derived must agree with it.
  void pin(ir::Dim& dim, const Expr& define) {
    const int64_t value = plain_integer(context_, evaluate_define(context_, define), "an extent");
    if (dim.ragged || dim.twin_of || value < 0) {
      context_.fail(Diag::BadDefine, define.loc,
                    value < 0 ? "an extent cannot be negative"
                              : fmt::format("the extent of `{}` cannot be fixed: it is {}", dim.name,
                                            dim.ragged ? "ragged" : "a twin"));
    }
    if (dim.extent && !dim.extent->as_integer()) {
      const Formula derived = Formula::apply(Kind::Max, {*dim.extent, Formula::integer(0)});
      context_.kernel.assumptions.push_back({Formula::apply(Kind::Eq, {derived, Formula::integer(value)}), dim.loc});
    }
    dim.extent = Formula::integer(value);
  }

  Context& context_;
  Scope* scope_;
  std::map<DimId, const syntax::DimDefinition*> definitions_;
  DimSet settled_;
  DimSet failed_;
  DimSet in_progress_;
};

void evaluate_element(Context& context, const syntax::Param& param, Parameter& declared) {
  declared.element = as_type(context, evaluate(context, param.type.element));
  if (bits_of(declared.element) < 8 && declared.is_tensor &&
      (declared.dims.empty() || declared.access == Access::InOut)) {
    context.fail(Diag::BadParameter, param.type.element.loc,
                 fmt::format("a tensor of `{}` needs a dimension, and cannot be `inout`", name_of(declared.element)),
                 "two elements share a byte; read one tensor and write another, or use a wider type");
  }
}

void evaluate_default(Context& context, const Expr& expr, Parameter& declared) {
  if (declared.is_tensor)
    context.fail(Diag::BadParameter, expr.loc, "only a scalar can have a default",
                 "write `= none` for a tensor that may be left out");
  const Entity entity = evaluate(context, expr);
  if (entity.as<Absent>() != nullptr) {
    context.fail(Diag::BadParameter, expr.loc, "only a tensor can be optional",
                 fmt::format("give the scalar a default number, or make it a `{}[]`", name_of(declared.element)));
  }
  const ValueId value = convert_implicitly(context, as_tile(context, entity), declared.element);
  declared.value = ir::constant_of(context.kernel, value);
  if (!declared.value) context.fail(Diag::NotConstant, expr.loc, "a default must be a constant");
}

std::vector<int64_t> evaluate_domain(Context& context, const syntax::Tune& tune) {
  constexpr std::string_view kWhat = "a value of a `tune` symbol";
  if (const Expr* define = context.define(tune.name.text))
    return {plain_integer(context, evaluate_define(context, *define), kWhat)};
  std::vector<int64_t> written;
  for (const Expr& value : tune.values) written.push_back(plain_integer(context, evaluate(context, value), kWhat));
  std::vector<int64_t> domain;
  const auto add = [&](int64_t value) {
    if (domain.size() >= limits::kDomainSize) {
      context.fail(Diag::LimitExceeded, tune.name.loc,
                   fmt::format("`{}` has more than {} values", tune.name.text, limits::kDomainSize));
    }
    if (tune.is_range || std::ranges::count(domain, value) == 0) domain.push_back(value);
  };
  if (!tune.is_range) {
    std::ranges::for_each(written, add);
  } else if (written[0] <= written[1]) {
    for (int64_t value = written[0]; value < written[1]; ++value) add(value);
    add(written[1]);
  }
  if (domain.empty())
    context.fail(Diag::BadConstraint, tune.name.loc, fmt::format("`{}` has no values", tune.name.text));
  context.spend(domain.size() / kValuesPerStep, tune.name.loc);
  return domain;
}

void evaluate_cut(Context& context, const syntax::Cut& cut) {
  using Level = syntax::Cut::Level;
  ir::Dim& dim = context.kernel[look_up_dim(context, cut.dim)];
  if (cut.into) {
    dim.split_into = launch_integer(context, evaluate_tile(context, *cut.into), "a number of workgroups");
    if (dim.split_into->as_integer().value_or(1) < 1) {
      context.fail(Diag::BadConstraint, cut.into->loc, "a number of workgroups must be positive");
    }
  }
  if (!cut.by) return;
  const Formula size = constant_integer(context, evaluate_tile(context, *cut.by), "a tile size");
  const auto is_positive = [](int64_t value) { return value > 0; };
  const bool is_symbol = size.kind == Kind::Symbol;
  if (size.as_integer().value_or(1) < 1 ||
      (is_symbol && std::ranges::none_of(context.kernel.symbols[ir::SymbolId(size.index)].domain, is_positive))) {
    context.fail(Diag::BadTileSize, cut.by->loc, fmt::format("the tile size of `{}` must be positive", dim.name));
  }
  std::optional<Formula>& step = dim.derived_step ? dim.derived_step : dim.step_by;
  (cut.level == Level::Workgroup ? dim.split_by : cut.level == Level::Tile ? step : dim.wave_by) = size;
}

/// One for each conjunct, so that a failed check names just what failed.
void add_conditions(Context& context, const Expr& expr, std::string_view keyword,
                    std::vector<ir::Condition>& conditions) {
  for (const ValueId conjunct : split_conjuncts(context, as_condition(context, evaluate_tile(context, expr)))) {
    const SourceLoc loc = context.kernel.def(conjunct).loc;
    Formula formula = launch_condition(context, {conjunct, loc}, fmt::format("the condition of `{}`", keyword));
    if (formula.as_integer() == 0) {
      context.fail(Diag::BadConstraint, loc, fmt::format("this `{}` never holds", keyword),
                   "check the constants, the static extents and any `-D`");
    }
    conditions.push_back({std::move(formula), loc});
    context.limit(conditions.size(), limits::kConditions, loc, fmt::format("conditions of `{}`", keyword));
  }
}

/// The extent of a whole dimension passes, since the JIT makes it static later.
void check_requirement(Context& context, const Formula& formula, SourceLoc loc) {
  const auto is_cut = [&](DimId dim) { return !is_whole(context.kernel, dim) || context.kernel[dim].derived_step; };
  if (formula.kind == Kind::Scalar || (formula.kind == Kind::Extent && is_cut(DimId(formula.index)))) {
    context.fail(Diag::NotConstant, loc,
                 fmt::format("`require` cannot mention `{}`, which is known only at launch",
                             ir::to_string(context.kernel, formula)),
                 "state a fact about the arguments with `assume`");
  }
  for (const Formula& operand : formula.operands) check_requirement(context, operand, loc);
}

}  // namespace

void evaluate_constraints(Context& context, const syntax::Kernel& source) {
  ir::Kernel& kernel = context.kernel;
  Extents extents(context, source);
  const Scoped resolve(context.resolve, [&](DimId dim, SourceLoc use) { extents.resolve(dim, use); });
  // What follows a group that failed would only repeat its errors.
  const auto for_each = [&](const auto& items, const auto& work) {
    bool succeeded = true;
    for (const auto& item : items) succeeded &= Context::attempt([&] { work(item); });
    if (!succeeded) context.reject();
  };
  for_each(kernel.params.ids(), [&](ir::ParamId id) {
    const syntax::Param& param = source.params[id.index];
    evaluate_element(context, param, kernel.params[id].declared);
    if (param.value && !kernel[id].optional) evaluate_default(context, *param.value, kernel.params[id].declared);
  });
  for_each(kernel.symbols.ids(),
           [&](ir::SymbolId id) { kernel.symbols[id].domain = evaluate_domain(context, source.tunes[id.index]); });
  for_each(kernel.dims.ids(), [&](DimId id) { extents.resolve(id, kernel[id].loc); });
  for_each(source.constants, [&](const syntax::Constant& constant) {
    evaluate(context, {.kind = Expr::Kind::Name, .loc = constant.name.loc, .text = constant.name.text});
  });
  for_each(source.cuts, [&](const syntax::Cut& cut) { evaluate_cut(context, cut); });
  for_each(source.assumptions, [&](const Expr& expr) { add_conditions(context, expr, "assume", kernel.assumptions); });
  for_each(source.requirements,
           [&](const Expr& expr) { add_conditions(context, expr, "require", kernel.requirements); });
  for_each(kernel.requirements,
           [&](const ir::Condition& condition) { check_requirement(context, condition.formula, condition.loc); });
}

}  // namespace tkw::sema
