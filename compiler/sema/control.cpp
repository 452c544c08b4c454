#include "compiler/sema/control.h"

#include <algorithm>
#include <set>

#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/statements.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using Values = std::span<const ValueId>;

constexpr size_t kVisitsPerStep = 32;

/// The `var`s in scope that some blocks may assign.
class Carried {
 public:
  Carried(Context& context, std::initializer_list<const syntax::Block*> blocks) : context_(context) {
    for (const syntax::Block* block : blocks) {
      walk(*block, [&](const syntax::Statement& statement) {
        ++visits_;
        if (const auto* assignment = std::get_if<syntax::Assignment>(&statement.node)) add(assignment->target);
      });
    }
    context.limit(variables_.size(), limits::kCarried, context.builder.loc, "`var`s that one loop or branch assigns");
    // This also reads the branches that will prove dead, and does so at each call.
    context.spend(variables_.size() + (visits_ / kVisitsPerStep), context.builder.loc);
  }

  const std::vector<Variable*>& variables() const { return variables_; }

  std::vector<ValueId> values() const { return collect(&Variable::current); }
  std::vector<Type> types() const { return collect(&Variable::type); }
  std::vector<int> assignments() const { return collect(&Variable::assignments); }

  void set(Values values) const {
    for (size_t i = 0; i < values.size(); ++i) {
      variables_[i]->current = values[i];
      std::string& name = context_.kernel[values[i]].name;
      if (name.empty()) name = variables_[i]->name;
    }
  }

 private:
  void add(const syntax::Expr& target) {
    ++visits_;
    if (target.kind == syntax::Expr::Kind::Tuple) {
      for (const syntax::Expr& item : target.operands) add(item);
    }
    const Entity* entity = target.kind == syntax::Expr::Kind::Name ? context_.scope->find(target.text) : nullptr;
    const auto* variable = entity != nullptr ? entity->as<std::shared_ptr<Variable>>() : nullptr;
    if (variable != nullptr && seen_.insert(variable->get()).second) variables_.push_back(variable->get());
  }

  template <typename T>
  std::vector<T> collect(T Variable::* member) const {
    std::vector<T> items;
    for (const Variable* variable : variables_) items.push_back(variable->*member);
    return items;
  }

  Context& context_;
  std::vector<Variable*> variables_;
  std::set<const Variable*> seen_;
  size_t visits_ = 0;
};

ValueId evaluate_scalar_condition(Context& context, const syntax::Expr& expr, std::string_view keyword) {
  const ValueId condition = as_condition(context, evaluate_tile(context, expr));
  const DimSet dims = context.dims(condition);
  if (dims.empty()) return condition;
  context.fail(Diag::NotScalar, expr.loc,
               fmt::format("the condition of `{}` must be a scalar, and this has {}", keyword, context.spell(dims)),
               fmt::format("reduce it, as in `any(c, {})`, or choose each element with `c ? a : b` or `y = v if c;`",
                           context.kernel[*dims.begin()].name));
}

void branch_on(Context& context, ValueId condition, const syntax::Block& then, const syntax::Block& otherwise) {
  const Carried carried(context, {&then, &otherwise});
  const std::vector<ValueId> before = carried.values();
  const auto arm = [&](const syntax::Block& block) {
    return [&](Values) {
      carried.set(before);
      execute_block(context, block);
      return carried.values();
    };
  };
  carried.set(context.kernel[context.builder.branch(condition, arm(then), arm(otherwise))].results);
}

std::vector<DimId> stepped_dims(Context& context, const syntax::For& loop, DimSet& set) {
  std::vector<DimId> dims;
  for (const syntax::Name& name : loop.dims) {
    const DimId dim = dims.emplace_back(look_up_dim(context, name));
    const ir::Dim& declared = context.kernel[dim];
    if (declared.twin_of) {
      context.fail(Diag::BadLoop, name.loc, fmt::format("`{}` is a twin, so it has no loop of its own", declared.name),
                   fmt::format("it follows the loop over `{}`", context.kernel[declared.twin_of].name));
    }
    if (!declared.stepped) {
      context.fail(Diag::BadLoop, name.loc,
                   fmt::format("`{}` has no `tile`, so `for` cannot step through it", declared.name),
                   fmt::format("add `tile {0} by 64;`, or `tile {0};` to step by one", declared.name));
    }
    if ((context.loops | set).contains(dim)) {
      context.fail(Diag::BadLoop, name.loc, fmt::format("this is already inside a loop over `{}`", declared.name),
                   "step through a second dimension of the same extent, and subscript with its positions");
    }
    set.insert(dim);
  }
  return dims;
}

/// Marks each conjunct, and records those that are tiles. Gives the conjunction of the scalars.
ValueId open_where(Context& context, const syntax::Expr& where, DimSet loop) {
  ValueId scalars = context.builder.boolean(true);
  const Scoped loc(context.builder.loc, where.loc);
  for (const ValueId conjunct : split_conjuncts(context, as_condition(context, evaluate_tile(context, where)))) {
    context.builder.add(Opcode::Where, {conjunct});
    if (context.dims(conjunct).empty()) {
      scalars = combine(context, Opcode::And, scalars, conjunct);
    } else {
      context.conjuncts.push_back({conjunct, loop, context.kernel.def(conjunct).loc});
    }
  }
  return scalars;
}

/// The first `count` operations of the loop's body are its condition. `changed` names the carried values that change.
void check_where_is_invariant(Context& context, size_t count, const std::map<ValueId, std::string>& changed) {
  const ir::Kernel& kernel = context.kernel;
  const ir::BlockId body = context.builder.block;
  std::set<ir::ParamId> written;
  ir::walk(kernel, body, [&](ir::OpId id) {
    if (kernel[id].code == Opcode::Store || kernel[id].code == Opcode::Atomic)
      written.insert(kernel[id].attributes.param);
  });
  const auto check = [&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    const auto refuse = [&](const std::string& name) {
      context.report(Diag::LoopDependentCondition, op.loc,
                     fmt::format("`where` reads `{}`, which the loop changes", name),
                     "test it in the body, with `if` or `?:`");
    };
    if (op.code == Opcode::Load && written.contains(op.attributes.param)) refuse(kernel[op.attributes.param].name);
    for (const ValueId operand : op.operands) {
      if (changed.contains(operand)) refuse(changed.at(operand));
    }
  };
  for (const ir::OpId id : std::span(kernel[body].ops).first(count)) {
    check(id);
    for (const ir::BlockId region : kernel[id].regions) ir::walk(kernel, region, check);
  }
}

void execute_step(Context& context, const syntax::For& loop, DimSet dims, const Carried& carried) {
  if (!loop.where) return execute_block(context, loop.body);
  const Scoped conjuncts(context.conjuncts, context.conjuncts);
  ValueId runs = context.builder.boolean(true);
  Context::attempt([&] { runs = open_where(context, *loop.where, dims); });
  const size_t condition_ops = context.kernel[context.builder.block].ops.size();
  const std::vector<ValueId> arguments = carried.values();
  const std::vector<int> assignments = carried.assignments();
  if (truth_of(context, runs) == true) {
    execute_block(context, loop.body);
  } else {
    branch_on(context, runs, loop.body, {});
  }
  std::map<ValueId, std::string> changed;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (carried.variables()[i]->assignments != assignments[i]) changed[arguments[i]] = carried.variables()[i]->name;
  }
  check_where_is_invariant(context, condition_ops, changed);
}

}  // namespace

void execute(Context& context, const syntax::For& loop) {
  DimSet dims;
  ir::Attributes attributes{.dims = stepped_dims(context, loop, dims), .reversed = loop.reversed};
  const Scoped loops(context.loops, context.loops | dims);
  const Carried carried(context, {&loop.body});
  const ir::OpId op = context.builder.add(Opcode::For, carried.values(), carried.types(), std::move(attributes));
  context.builder.add_region(op, carried.types(), [&](Values arguments) {
    carried.set(arguments);
    execute_step(context, loop, dims, carried);
    return carried.values();
  });
  carried.set(context.kernel[op].results);
}

void execute(Context& context, const syntax::If& branch) {
  const ValueId condition = evaluate_scalar_condition(context, branch.condition, "if");
  if (const auto truth = truth_of(context, condition))
    return execute_block(context, *truth ? branch.then : branch.otherwise);
  branch_on(context, condition, branch.then, branch.otherwise);
}

void execute(Context& context, const syntax::While& loop) {
  const Carried carried(context, {&loop.body});
  const std::vector<ValueId> before = carried.values();
  const ir::OpId op = context.builder.add(Opcode::While, before, carried.types());
  ValueId condition;
  context.builder.add_region(op, carried.types(), [&](Values arguments) {
    carried.set(arguments);
    return std::vector{condition = evaluate_scalar_condition(context, loop.condition, "while")};
  });
  if (truth_of(context, condition) == false) {
    context.kernel[context.builder.block].ops.pop_back();
    return carried.set(before);
  }
  if (truth_of(context, condition) == true) {
    context.report(Diag::BadLoop, loop.condition.loc, "this loop would never end",
                   "TKW has no `break`; test a `var` that the body changes");
  }
  context.builder.add_region(op, carried.types(), [&](Values arguments) {
    carried.set(arguments);
    execute_block(context, loop.body);
    return carried.values();
  });
  carried.set(context.kernel[op].results);
}

}  // namespace tkw::sema
