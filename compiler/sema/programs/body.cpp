#include "compiler/sema/programs/body.h"

#include <algorithm>

#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/kernels.h"
#include "compiler/sema/programs/invocations.h"
#include "compiler/sema/programs/views.h"
#include "compiler/sema/statements.h"

namespace tkw::sema {
namespace {

using syntax::Expr;
using Contents = TensorState::Contents;
using Kind = Formula::Kind;

void execute_block(Host& host, const syntax::Block& block, program::Block& statements);

[[noreturn]] void refuse(Host& host, std::string_view what, std::string remedy) {
  host.context.fail(Diag::MisplacedConstruct, host.context.builder.loc, fmt::format("a program has no {}", what),
                    std::move(remedy));
}

/// After an error in `make`, uses of the name report nothing more.
void declare_tensor(Host& host, const syntax::Name& name, const std::function<TensorRef()>& make) {
  Entity entity;
  Context::attempt([&] { entity = {std::make_shared<const TensorRef>(make())}; });
  host.context.declare(name, entity);
}

TensorRef make_temp(Host& host, const syntax::Temp& temp) {
  Context& context = host.context;
  if (!temp.type.dims) {
    context.fail(Diag::TypeMismatch, temp.name.loc, "a temp is a tensor",
                 "one of a single element has brackets, as in `f32[]`");
  }
  const Entity type = evaluate(context, temp.type.element);
  std::vector<TensorRef::Axis> axes = axes_named(host, *temp.type.dims);
  const TensorRef tensor{.view = {static_cast<int>(host.tensors.size())},
                         .element = axes.empty() ? as_value_type(context, type) : as_type(context, type),
                         .axes = std::move(axes)};
  program::Declare declare{static_cast<int>(host.definition.temps.size())};
  for (const TensorRef::Axis& axis : tensor.axes) declare.extents.push_back(axis.extent);
  host.block->push_back({std::move(declare)});
  host.definition.temps.push_back({temp.name.text, tensor.element});
  host.tensors.push_back({.contents = Contents::Unwritten, .loops = context.loops});

  const std::optional<Expr>& start = temp.start;
  if (!start) {
    clear_if_needed(host, tensor, temp.name.loc);
  } else if (start->kind != Expr::Kind::Name || start->text != "undefined" ||
             context.scope->find(start->text) != nullptr) {
    assign(host, tensor, *start, temp.name.loc);
  }
  return tensor;
}

void execute(Host& host, const syntax::Temp& temp, const syntax::Statement& /*statement*/) {
  declare_tensor(host, temp.name, [&] { return make_temp(host, temp); });
}

void execute(Host& host, const syntax::Invocation& call, const syntax::Statement& /*statement*/) {
  if (Context::attempt([&] { invoke(host, call); })) return;
  // It may have been meant to write any of them.
  for (TensorState& tensor : host.tensors) tensor.contents = Contents::Other;
}

/// A kernel's results go to its arguments.
void refuse_call_as_value(Host& host, const Expr& value) {
  if (value.kind != Expr::Kind::Call || host.context.scope->find(value.operands[0].text) != nullptr) return;
  const std::string& name = value.operands[0].text;
  for (const syntax::File& file : host.context.session.parsed.files) {
    if (std::ranges::none_of(file.kernels, [&](const syntax::Kernel& kernel) { return kernel.name.text == name; }))
      continue;
    host.context.fail(Diag::WrongKind, value.loc, fmt::format("a call of `{}` has no value", name),
                      fmt::format("pass the tensor that it is to write, as in `{}(x, y);`", name));
  }
}

void execute(Host& host, const syntax::Binding& binding, const syntax::Statement& statement) {
  Context& context = host.context;
  if (!is_view(context, binding.value)) refuse_call_as_value(host, binding.value);
  if (binding.is_variable) refuse(host, "`var`", "name a scalar or a view with `let`, and a tensor with `temp`");
  if (binding.names.size() > 1 || !is_view(context, binding.value)) return execute_statement(context, statement);
  declare_tensor(host, binding.names[0], [&] {
    const TensorRef tensor = evaluate_view(host, binding.value);
    if (!binding.type) return tensor;
    if (as_type(context, evaluate(context, binding.type->element)) != tensor.element) {
      context.fail(Diag::TypeMismatch, binding.value.loc,
                   fmt::format("this is {}, and a view never converts", spell(host, tensor)),
                   "write `temp` for `let`, which makes a copy");
    }
    return arrange(host, tensor, axes_named(host, binding.type->dims.value_or(std::vector<syntax::Name>())),
                   binding.value.loc);
  });
}

void execute(Host& host, const syntax::Assignment& assignment, const syntax::Statement& statement) {
  if (!assignment.combiner.empty() || assignment.condition)
    refuse(host, "arithmetic on tensors", "it can only fill or copy one; call a kernel for anything else");
  if (!is_view(host.context, assignment.value)) refuse_call_as_value(host, assignment.value);
  assign(host, evaluate_view(host, assignment.target), assignment.value, statement.loc);
}

void execute_loops(Host& host, const syntax::For& loop, size_t level, program::Block& statements) {
  if (level == loop.dims.size()) return execute_block(host, loop.body, statements);
  Context& context = host.context;
  const syntax::Name& name = loop.dims[level];
  const DimId dim = look_up_dim(context, name);
  if (context.loops.contains(dim))
    context.fail(Diag::BadLoop, name.loc, fmt::format("this is already inside a loop over `{}`", name.text));
  const Scoped loops(context.loops, context.loops | DimSet{dim});
  program::Loop result{dim.index, context.kernel[dim].step_by.value_or(Formula::integer(1)).as_integer().value(),
                       loop.reversed};
  execute_loops(host, loop, level + 1, result.body);
  for (TensorState& tensor : host.tensors) tensor.unfinished = tensor.unfinished - DimSet{dim};
  context.spend(host.tensors.size() / 16, name.loc);
  statements.push_back({std::move(result)});
}

void execute(Host& host, const syntax::For& loop, const syntax::Statement& /*statement*/) {
  if (loop.where) refuse(host, "`where`", "put the body under an `if`");
  execute_loops(host, loop, 0, *host.block);
}

/// As a comparison if it can be, since only those bound an extent.
Formula negated(Formula condition) {
  static const std::map<Kind, Kind> kOpposites = {{Kind::Lt, Kind::Ge}, {Kind::Le, Kind::Gt}, {Kind::Gt, Kind::Le},
                                                  {Kind::Ge, Kind::Lt}, {Kind::Eq, Kind::Ne}, {Kind::Ne, Kind::Eq}};
  if (!kOpposites.contains(condition.kind)) return Formula::apply(Kind::Not, {std::move(condition)});
  condition.kind = kOpposites.at(condition.kind);
  return condition;
}

void add_conjuncts(const Formula& condition, std::vector<Formula>& conjuncts) {
  if (condition.kind != Kind::And) return conjuncts.push_back(condition);
  for (const Formula& operand : condition.operands) add_conjuncts(operand, conjuncts);
}

void execute(Host& host, const syntax::If& branch, const syntax::Statement& /*statement*/) {
  Context& context = host.context;
  const Tile condition = evaluate_tile(context, branch.condition);
  program::Branch result{host_formula(host, as_condition(context, condition), condition.loc, "this condition")};
  if (result.condition.kind == Kind::Constant)
    return execute_block(host, is_true(result.condition.value) ? branch.then : branch.otherwise, *host.block);

  const auto contents = [&] {
    std::vector<Contents> all;
    for (const TensorState& tensor : host.tensors) all.push_back(tensor.contents);
    context.spend(all.size() / 16, condition.loc);
    return all;
  };
  const auto execute_side = [&](const Formula& holds, const syntax::Block& block, program::Block& statements) {
    const size_t known = host.known.size();
    const Scoped branches(host.branches, host.branches + 1);
    add_conjuncts(holds, host.known);
    execute_block(host, block, statements);
    host.known.resize(known);
  };
  const std::vector<Contents> before = contents();
  execute_side(result.condition, branch.then, result.then);
  const std::vector<Contents> after_then = contents();
  for (size_t i = 0; i < before.size(); ++i) host.tensors[i].contents = before[i];
  execute_side(negated(result.condition), branch.otherwise, result.otherwise);
  for (size_t i = 0; i < before.size(); ++i) {
    if (host.tensors[i].contents != after_then[i]) host.tensors[i].contents = Contents::Other;
  }
  host.block->push_back({std::move(result)});
}

void execute(Host& host, const syntax::Constant& /*constant*/, const syntax::Statement& statement) {
  execute_statement(host.context, statement);
}

void execute(Host& host, const syntax::While& /*loop*/, const syntax::Statement& /*statement*/) {
  refuse(host, "`while`", "it cannot see its tensors' values, so step through a dimension with `for`");
}

void execute(Host& host, const syntax::Counted& /*loop*/, const syntax::Statement& /*statement*/) {
  refuse(host, "`range`", "write `dim S = n;` and `for S`");
}

void execute(Host& host, const syntax::Break& /*exit*/, const syntax::Statement& /*statement*/) {
  refuse(host, "`break`", "skip calls with `if`");
}

void execute(Host& host, const syntax::Return& /*result*/, const syntax::Statement& /*statement*/) {
  refuse(host, "`return`", "write results to `out` tensors, and skip calls with `if`");
}

void execute(Host& host, const syntax::Effect& /*effect*/, const syntax::Statement& /*statement*/) {
  refuse(host, "`atomic`", "call a kernel for that");
}

void execute_block(Host& host, const syntax::Block& block, program::Block& statements) {
  Context& context = host.context;
  Scope inner{context.scope};
  const Scoped scope(context.scope, &inner);
  const Scoped target(host.block, &statements);
  for (const syntax::Statement& statement : block) {
    const auto level = context.descend(statement.loc);
    const Scoped loc(context.builder.loc, statement.loc);
    Context::attempt([&] { std::visit([&](const auto& node) { execute(host, node, statement); }, statement.node); });
  }
}

/// A temp that is surely overwritten first needs no kernel to clear it.
void drop_idle_clears(const Host& host, program::Block& block) {
  std::erase_if(block, [&](program::Statement& statement) {
    if (auto* loop = std::get_if<program::Loop>(&statement.node)) drop_idle_clears(host, loop->body);
    if (auto* branch = std::get_if<program::Branch>(&statement.node)) {
      drop_idle_clears(host, branch->then);
      drop_idle_clears(host, branch->otherwise);
    }
    const auto* call = std::get_if<program::Call>(&statement.node);
    return call != nullptr && call->kind == program::Call::Kind::Clear &&
           host.tensors[std::get<program::View>(call->operands.back()).tensor].contents != Contents::Other;
  });
}

void check_constraints(Context& context, const syntax::Kernel& source) {
  const auto refuse_constraint = [&](SourceLoc loc, std::string_view what) {
    context.report(Diag::MisplacedConstruct, loc, fmt::format("a program has no {}", what),
                   "its constraints are `dim … = …`, `assume` and `tile`");
  };
  for (const syntax::Cut& cut : source.cuts) {
    if (cut.level != syntax::Cut::Level::Tile) refuse_constraint(cut.dim.loc, "workgroups or waves");
  }
  for (const syntax::Tune& tune : source.tunes) refuse_constraint(tune.name.loc, "`tune` symbols");
  for (const syntax::Name& name : source.invariants) {
    context.report(Diag::MisplacedConstruct, name.loc, "a program has no `invariant`",
                   "write it in each kernel that the program calls");
  }
  for (const Expr& requirement : source.requirements) refuse_constraint(requirement.loc, "`require`");
  for (const syntax::DimDefinition& dim : source.dims) {
    if (dim.limit || dim.original) refuse_constraint(dim.name.loc, dim.limit ? "ragged dimensions" : "twins");
  }
}

void read_schedule(Context& context, const syntax::Kernel& source, program::Definition& definition) {
  for (const syntax::Directive& directive : source.schedule) {
    if (directive.target)
      context.report(Diag::BadDirective, directive.target->loc, "a program's schedule is the same for every target");
    const bool is_on = directive.word.text == "on";
    if (directive.keyword.text == "overlap") definition.overlaps = is_on;
    if (directive.keyword.text == "join")
      definition.joining = is_on ? program::Joining::WhereItCan : program::Joining::Never;
  }
}

void declare_parameters(Host& host, const syntax::Kernel& source) {
  for (int i = 0; i < std::ssize(source.params); ++i) {
    const syntax::Param& param = source.params[i];
    const Parameter& declared = host.definition.signature.parameters[i];
    host.tensors.push_back({declared.access, declared.access == Access::Out ? Contents::Unwritten : Contents::Other});
    if (!declared.is_tensor) continue;
    const TensorRef tensor{{i}, declared.element, axes_named(host, *param.type.dims)};
    host.context.scope->names[param.name.text].meaning = std::make_shared<const TensorRef>(tensor);
  }
}

}  // namespace

std::optional<program::Definition> check_program(Session& session, Callees& callees, const syntax::Kernel& source,
                                                 const Specialisation* specialisation) {
  ir::Kernel scalars{.name = source.name.text, .loc = source.name.loc};
  Context context(session, scalars);
  Scope scope{&session.globals};
  context.scope = &scope;
  context.specialisation = specialisation;
  check_constraints(context, source);
  if (context.has_failed || !check_heading(context, source)) return std::nullopt;

  program::Definition definition{.signature = ir::signature_of(scalars, {}), .is_exported = specialisation == nullptr};
  Host host{
      .context = context, .callees = callees, .definition = definition, .known = definition.signature.assumptions};
  context.is_on_host = true;
  declare_parameters(host, source);
  execute_block(host, source.body, definition.body);
  read_schedule(context, source, definition);
  for (const ir::Op& op : scalars.ops) {
    if (op.code == Opcode::Print || op.code == Opcode::Assert)
      context.report(Diag::MisplacedConstruct, op.loc, "only a kernel can print or assert",
                     "check a program's arguments with `assume`");
  }
  if (context.has_failed) return std::nullopt;

  drop_idle_clears(host, definition.body);
  for (size_t i = 0; i < source.params.size(); ++i)
    definition.signature.parameters[i].overwritten = host.tensors[i].contents == Contents::Overwritten;
  return definition;
}

}  // namespace tkw::sema
