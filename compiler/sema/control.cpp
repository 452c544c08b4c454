#include "compiler/sema/control.h"

#include <algorithm>
#include <set>

#include "compiler/ir/structure.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/exits.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/statements.h"
#include "compiler/sema/written_loops.h"
#include "compiler/support/arithmetic.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using Values = std::span<const ValueId>;

using Statements = std::span<const syntax::Statement>;

constexpr size_t kVisitsPerStep = 32;
/// A counted loop with constant bounds is written out if that takes no more operations than this.
constexpr int64_t kMostUnrolled = 4096;

/// The `var`s in scope that some blocks may assign, and any `hidden` ones.
class Carried {
 public:
  Carried(Context& context, std::initializer_list<Statements> blocks, std::vector<Variable*> hidden = {})
      : context_(context), variables_(std::move(hidden)) {
    for (const Statements block : blocks) {
      syntax::walk(block, [&](const syntax::Statement& statement) {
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

bool does_anything(const ir::Kernel& kernel, ir::BlockId block) {
  return std::ranges::any_of(kernel[block].ops,
                             [&](ir::OpId id) { return has_effect(kernel[id]) || is_control(kernel[id].code); });
}

/// `condition` holds only if no exit has been taken.
void branch_on(Context& context, ValueId condition, Statements then, Statements otherwise) {
  ir::Kernel& kernel = context.kernel;
  const Carried carried(context, {then, otherwise});
  const std::vector<ValueId> before = carried.values();
  const std::vector<Variable*> flags = flags_of(context.exits);
  std::vector<std::vector<ValueId>> history(flags.size());  // Before the branch, and after each arm.
  const auto note_flags = [&] {
    for (size_t i = 0; i < flags.size(); ++i) {
      history[i].push_back(flags[i]->current);
      flags[i]->current = history[i].front();
    }
  };
  const auto arm = [&](Statements block) {
    return [&, block](Values) {
      carried.set(before);
      if (!block.empty()) clear_flags(context);
      execute_block(context, block);
      note_flags();
      return carried.values();
    };
  };
  note_flags();
  const ir::OpId op = context.builder.branch(condition, arm(then), arm(otherwise));
  carried.set(kernel[op].results);
  for (size_t i = 0; i < flags.size(); ++i)
    flags[i]->current = flag_after(context, op, history[i][0], history[i][1], history[i][2]);
  const bool only_exits = !flags.empty() && kernel[op].results.empty() &&
                          !does_anything(kernel, kernel[op].regions[0]) &&
                          !does_anything(kernel, kernel[op].regions[1]);
  if (only_exits) std::erase(kernel[context.builder.block].ops, op);
}

/// While it lives, the context has the flags that the body of a loop can set.
class LoopExits {
 public:
  LoopExits(Context& context, Statements body)
      : done_(breaks(body) ? std::optional(new_flag(context, "done")) : std::nullopt),
        exits_(context.exits, Exits{done_ ? &*done_ : nullptr, returns(body) ? context.exits.kernel : nullptr}) {}

 private:
  std::optional<Variable> done_;
  Scoped<Exits> exits_;
};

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
  if (!loop.where) return execute_unless_left(context, loop.body);
  const Scoped conjuncts(context.conjuncts, context.conjuncts);
  ValueId runs = context.builder.boolean(true);
  Context::attempt([&] { runs = open_where(context, *loop.where, dims); });
  const size_t condition_ops = context.kernel[context.builder.block].ops.size();
  const std::vector<ValueId> arguments = carried.values();
  const std::vector<int> assignments = carried.assignments();
  runs = combine(context, Opcode::And, runs, goes_on(context));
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

/// A loop that runs `step` while `test` gives true and no exit has been taken. Gives that test, without the exits.
ValueId repeat(Context& context, Statements body, std::vector<Variable*> hidden, const std::function<ValueId()>& test,
               const std::function<void()>& step) {
  const LoopExits exits(context, body);
  const std::vector<Variable*> flags = flags_of(context.exits);
  hidden.insert(hidden.end(), flags.begin(), flags.end());
  const Carried carried(context, {body}, std::move(hidden));
  const std::vector<ValueId> before = carried.values();
  const ir::OpId op = context.builder.add(Opcode::While, before, carried.types());
  ValueId condition;
  const ir::BlockId heading = context.builder.add_region(op, carried.types(), [&](Values arguments) {
    carried.set(arguments);
    condition = test();
    return std::vector{flags.empty() ? condition : combine(context, Opcode::And, goes_on(context), condition)};
  });
  if (truth_of(context, condition) == false) {
    context.kernel[context.builder.block].ops.pop_back();
    carried.set(before);
    return condition;
  }
  if (!flags.empty() && does_anything(context.kernel, heading)) {
    context.report(Diag::BadLoop, context.builder.loc,
                   "this loop can be left early, so its condition cannot write, branch or loop",
                   "write `while true`, and test the condition in the body");
  }
  context.builder.add_region(op, carried.types(), [&](Values arguments) {
    carried.set(arguments);
    clear_flags(context);
    step();
    return carried.values();
  });
  carried.set(context.kernel[op].results);
  return condition;
}

/// Scalar i64s.
struct Range {
  ValueId start;
  ValueId end;
  ValueId step;
};

Range evaluate_range(Context& context, const syntax::Counted& loop) {
  std::vector<ValueId> bounds;
  for (const syntax::Expr& expr : loop.bounds) {
    const DimSet dims = context.dims(bounds.emplace_back(as_bound(context, evaluate_tile(context, expr), "a bound")));
    if (dims.empty()) continue;
    context.fail(Diag::NotScalar, expr.loc,
                 fmt::format("a bound must be a scalar, and this has {}", context.spell(dims)),
                 fmt::format("reduce it, as in `amax(n, {})`", context.kernel[*dims.begin()].name));
  }
  if (bounds.size() == 1) bounds.insert(bounds.begin(), context.builder.i64(0));
  if (bounds.size() == 2) bounds.push_back(context.builder.i64(1));
  if (ir::constant_of(context.kernel, bounds[2]) == Number(int64_t{0}))
    context.fail(Diag::BadLoop, loop.bounds.back().loc, "the step of a range cannot be 0");
  return {bounds[0], bounds[1], bounds[2]};
}

/// A step that proves to be 0 makes no turn.
ValueId is_short_of_end(Context& context, ValueId count, const Range& range) {
  ir::Builder& b = context.builder;
  const auto is_before = [&](ValueId x, ValueId y, bool rises) {
    return b.apply(Opcode::Lt, {rises ? x : y, rises ? y : x});
  };
  if (const std::optional<Number> step = ir::constant_of(context.kernel, range.step))
    return is_before(count, range.end, to_real(*step) > 0);
  const auto going = [&](bool rises) {
    return b.apply(Opcode::And, {is_before(b.i64(0), range.step, rises), is_before(count, range.end, rises)});
  };
  return b.apply(Opcode::Or, {going(true), going(false)});
}

void execute_turn(Context& context, const syntax::Counted& loop, ValueId count) {
  Scope inner{context.scope};
  const Scoped scope(context.scope, &inner);
  // Whether the loop is written out must not show, so the count is hidden as a `var`'s value is.
  const bool is_known = ir::constant_of(context.kernel, count).has_value();
  context.declare(loop.name,
                  {Tile{is_known ? context.builder.value(Opcode::Bitcast, {count}, {Element::I64}) : count}});
  execute_block(context, loop.body);
}

/// Writes out the turns of a short loop, which then hinders neither a derived cut nor a derivative. Gives the count
/// at which a loop has to go on, if any has to.
ValueId unroll(Context& context, const syntax::Counted& loop, const Range& range) {
  const auto modest = [&](ValueId bound) {
    const std::optional<Number> number = ir::constant_of(context.kernel, bound);
    return number && std::abs(to_real(*number)) < 0x1p48 ? std::optional(std::get<int64_t>(*number)) : std::nullopt;
  };
  const ValueId start = range.start;
  const std::optional<int64_t> first = modest(start);
  const std::optional<int64_t> last = modest(range.end);
  const int64_t step = modest(range.step).value_or(0);
  if (!first || !last || step == 0 || breaks(loop.body) || returns(loop.body) ||
      has_written_loop(context.session.parsed, loop.body))
    return start;
  const int64_t turns = step > 0 ? ceil_div(*last - *first, step) : ceil_div(*first - *last, -step);
  if (turns > kMostUnrolled) return start;
  for (int64_t turn = 0; turn < turns; ++turn) {
    const int64_t before = context.kernel.ops.size();
    execute_turn(context, loop, context.builder.i64(*first + (turn * step)));
    if (context.has_failed) break;
    if (turn == 0 && turns > 1 && (context.kernel.ops.size() - before) * turns > kMostUnrolled)
      return context.builder.i64(*first + step);
  }
  return {};
}

}  // namespace

void execute(Context& context, const syntax::For& loop) {
  DimSet dims;
  ir::Attributes attributes{.dims = stepped_dims(context, loop, dims), .reversed = loop.reversed};
  const Scoped loops(context.loops, context.loops | dims);
  const LoopExits exits(context, loop.body);
  const Carried carried(context, {loop.body}, flags_of(context.exits));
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
  const ValueId condition = repeat(
      context, loop.body, {}, [&] { return evaluate_scalar_condition(context, loop.condition, "while"); },
      [&] { execute_block(context, loop.body); });
  if (truth_of(context, condition) == true && !breaks(loop.body) && !returns(loop.body)) {
    context.report(Diag::BadLoop, loop.condition.loc, "this loop would never end",
                   "leave it with `break`, or test a `var` that the body changes");
  }
}

void execute(Context& context, const syntax::Counted& loop) {
  const Range range = evaluate_range(context, loop);
  Variable counter{loop.name.text, {Element::I64}, unroll(context, loop, range)};
  if (!counter.current) return;
  const auto test = [&] { return is_short_of_end(context, counter.current, range); };
  repeat(context, loop.body, {&counter}, test, [&] {
    execute_turn(context, loop, counter.current);
    counter.current = context.builder.apply(Opcode::Add, {counter.current, range.step});
  });
}

void execute_unless_left(Context& context, std::span<const syntax::Statement> statements) {
  const ValueId runs = goes_on(context);
  const std::optional<bool> truth = truth_of(context, runs);
  if (truth == true) execute_block(context, statements);
  if (!truth) branch_on(context, runs, statements, {});
}

}  // namespace tkw::sema
