#include "compiler/sema/programs/invocations.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/lists.h"
#include "compiler/sema/optionals.h"
#include "compiler/sema/programs/callees.h"
#include "compiler/sema/programs/extents.h"
#include "compiler/sema/programs/views.h"
#include "compiler/support/spelling.h"

namespace tkw::sema {
namespace {

using syntax::Expr;
using Contents = TensorState::Contents;
using Given = syntax::Invocation::Argument;

/// A `tf32` is stored as an `f32`.
bool are_stored_alike(Element a, Element b) {
  const auto stored = [](Element element) { return element == Element::TF32 ? Element::F32 : element; };
  return stored(a) == stored(b);
}

Expr type_literal(Element element, SourceLoc loc) {
  return {.kind = Expr::Kind::Type, .loc = loc, .text = std::string(name_of(element))};
}

/// The value of an entry of `<…>`, as a `-D` would give it.
Expr evaluate_setting(Context& context, const Expr& expr) {
  const Entity entity = evaluate(context, expr);
  if (const auto* element = entity.as<Element>()) return type_literal(*element, expr.loc);
  if (const auto* text = entity.as<std::string>()) return {.kind = Expr::Kind::String, .loc = expr.loc, .text = *text};
  const Tile tile = as_tile(context, entity);
  const std::optional<Formula> formula = formula_of(context, tile.in_f64 ? tile.in_f64 : tile.value);
  if (!formula || formula->kind != Formula::Kind::Constant) {
    context.fail(Diag::NotConstant, expr.loc, "an entry of `<…>` is a type or a constant",
                 "extents come from the tensors that are passed, and other numbers go as scalar parameters");
  }
  if (context.element(tile) != Element::Bool)
    return {.loc = expr.loc, .text = to_string(formula->value), .number = formula->value};
  return {.kind = Expr::Kind::Boolean,
          .loc = expr.loc,
          .text = is_true(formula->value) ? "true" : "false",
          .number = formula->value};
}

/// For each of `names`, what was given by position or by name. Only the first `positional` can go by position.
std::vector<const Expr*> match(Context& context, std::span<const Given> given,
                               const std::vector<std::string_view>& names, size_t positional,
                               const syntax::Name& callee, std::string_view what) {
  std::vector<const Expr*> values(names.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const auto& [name, value] = given[i];
    const size_t place = name ? std::ranges::find(names, name->text) - names.begin() : i;
    if (name && place == names.size())
      context.fail(Diag::UnknownName, name->loc, fmt::format("`{}` has no {} `{}`", callee.text, what, name->text),
                   suggest(name->text, names));
    if (!name && i > 0 && given[i - 1].name)
      context.fail(Diag::ArgumentCount, value.loc, "this follows one that is given by name, so it needs a name too");
    if (!name && place >= positional) {
      context.fail(
          Diag::ArgumentCount, value.loc,
          fmt::format("`{}` has only {} {}{}", callee.text, positional, what, positional == 1 ? "" : "s"),
          positional > 0 ? fmt::format("they are {}", fmt::join(std::span(names).first(positional), ", ")) : "");
    }
    if (std::exchange(values[place], &value) != nullptr)
      context.fail(Diag::ArgumentCount, value.loc, fmt::format("`{}` is given twice", names[place]));
  }
  return values;
}

bool is_none(Context& context, const Expr& argument) {
  return !is_view(context, argument) && evaluate(context, argument).as<Absent>() != nullptr;
}

/// Whether it is all of what these loops have in hand, along the tensor's own dimensions, and nothing else.
bool is_this_turns_part(const TensorRef& tensor, DimSet loops) {
  const auto splits = [](const program::ViewStep& step) { return std::holds_alternative<program::Split>(step); };
  return tensor.is_whole && tensor.cut_by.contains(loops) && std::ranges::none_of(tensor.view.steps, splits);
}

/// One call, from its evaluated arguments to its statement.
class CallBuilder {
 public:
  CallBuilder(Host& host, const syntax::Kernel& source, SourceLoc loc)
      : host_(host), context_(host.context), source_(source), loc_(loc) {}

  void set(std::string_view name, Expr value) { specialisation_.settings[std::string(name)] = std::move(value); }

  void pass(int parameter, TensorRef tensor, SourceLoc loc) {
    const syntax::Param& param = source_.params[parameter];
    if (tensor.axes.size() != param.type.dims->size()) {
      context_.fail(Diag::DimensionMismatch, loc,
                    fmt::format("`{}` of `{}` has {} dimension{}, but this is {}", param.name.text, source_.name.text,
                                param.type.dims->size(), param.type.dims->size() == 1 ? "" : "s", spell(host_, tensor)),
                    "reshape it with `join`, `split` or `view`, or select a position",
                    {{param.name.loc, "it is declared here"}});
    }
    infer_type(param.type.element, tensor.element, loc);
    tensors_.push_back({parameter, std::move(tensor), loc});
  }

  void pass(int parameter, const Tile& scalar) { scalars_.emplace(parameter, scalar); }

  void finish(program::Call::Kind kind) {
    pass_on_extents(host_, source_, tensors_, specialisation_);
    const Callees::Callee& callee = host_.callees.specialise(context_, source_, specialisation_, loc_);
    const std::vector<Parameter>& parameters = callee.signature.parameters;
    const std::filesystem::path file = context_.session.diagnostics.sources.path(loc_.file);
    program::Call call{kind, callee.number, fmt::format("{}:{}", file.filename().string(), loc_.line)};
    call.operands.resize(parameters.size());
    for (const auto& [parameter, tile] : scalars_) {
      call.operands[parameter] = host_formula(host_, convert_implicitly(context_, tile, parameters[parameter].element),
                                              tile.loc, "this argument");
    }
    for (const Passed& passed : tensors_) {
      check_type(parameters[passed.parameter], passed);
      call.operands[passed.parameter] = passed.tensor.view;
    }
    check_extents(host_, callee.signature, tensors_);
    if (kind != program::Call::Kind::Clear) {
      for (const Passed& passed : tensors_) check_access(parameters[passed.parameter], passed);
      for (const Passed& passed : tensors_) note_use(parameters[passed.parameter], passed.tensor);
      for (const bool reads : {true, false}) {
        for (const Passed& passed : tensors_) {
          if ((parameters[passed.parameter].access == Access::In) == reads)
            note_order(parameters[passed.parameter], passed.tensor);
        }
      }
    }
    host_.block->push_back({std::move(call)});
  }

 private:
  /// A type of the `<…>` list that the call does not give is that of the first tensor that has it.
  void infer_type(const Expr& declared, Element element, SourceLoc loc) {
    for (const syntax::Constant& setting : std::span(source_.constants).first(source_.settings)) {
      if (declared.kind != Expr::Kind::Name || setting.name.text != declared.text) continue;
      const std::optional<Element> fallback = parse_element(setting.value.text);
      specialisation_.settings.try_emplace(
          declared.text, type_literal(fallback && are_stored_alike(*fallback, element) ? *fallback : element, loc));
    }
  }

  void check_type(const Parameter& parameter, const Passed& passed) {
    if (are_stored_alike(parameter.element, passed.tensor.element)) return;
    context_.fail(Diag::TypeMismatch, passed.loc,
                  fmt::format("`{}` of `{}` has type `{}`, but this is {}", parameter.name, source_.name.text,
                              name_of(parameter.element), spell(host_, passed.tensor)),
                  "a view never converts; assign it to a temp of that type",
                  {{source_.params[passed.parameter].name.loc, "it is declared here"}});
  }

  void check_access(const Parameter& parameter, const Passed& passed) {
    TensorState& state = host_.tensors[passed.tensor.view.tensor];
    const std::string& name = host_.definition.tensor_name(passed.tensor.view.tensor);
    if (parameter.access != Access::In && state.access == Access::In) {
      context_.fail(Diag::BadAccess, passed.loc, fmt::format("`{}` is read-only, but this writes it", name),
                    "declare it `out` or `inout`");
    }
    if (parameter.access == Access::Out) return;
    if (!state.unfinished.empty() && !is_this_turns_part(passed.tensor, state.unfinished))
      state.contents = Contents::Other;
    if (state.contents != Contents::Unwritten) return;
    state.contents = Contents::Other;
    // A later statement of a loop's earlier turn may have written it.
    if (host_.branches > 0 && context_.loops != state.loops) return;
    context_.fail(Diag::BadAccess, passed.loc, fmt::format("`{}` is read before anything writes it", name),
                  state.access == Access::Out ? fmt::format("declare it `inout`, or first write `{} = 0;`", name)
                                              : "give it a starting value, as in `temp t: f32[M] = 0;`");
  }

  void note_use(const Parameter& parameter, const TensorRef& tensor) {
    const auto temp = tensor.view.tensor - std::ssize(host_.definition.signature.parameters);
    if (source_.is_program && temp >= 0) host_.definition.temps[temp].is_dense = true;  // The callee may join its rows.
    TensorState& state = host_.tensors[tensor.view.tensor];
    if (parameter.access == Access::In || state.contents != Contents::Unwritten) return;
    const bool is_complete = parameter.overwritten && tensor.is_whole && tensor.cut_by == context_.loops - state.loops;
    const bool is_known = tensor.cut_by.empty() || is_this_turns_part(tensor, tensor.cut_by);
    state.contents = is_complete && is_known ? Contents::Overwritten : Contents::Other;
    state.unfinished = tensor.cut_by;
  }

  /// An input may be the same view as a written parameter only if all its reads come first. `Parameter::subscripted`
  /// tells a launch to refuse that.
  void note_order(const Parameter& parameter, const TensorRef& tensor) {
    std::vector<Parameter>& own = host_.definition.signature.parameters;
    if (tensor.view.tensor >= std::ssize(own)) return;
    const bool is_in_loop = !context_.loops.empty();
    if (parameter.access == Access::In) {
      own[tensor.view.tensor].subscripted |=
          host_.has_written_parameter && own[tensor.view.tensor].access == Access::In;
      host_.tensors[tensor.view.tensor].is_read_in_loop |= is_in_loop;
      return;
    }
    host_.has_written_parameter = true;
    for (size_t i = 0; i < own.size() && is_in_loop; ++i)
      own[i].subscripted |= host_.tensors[i].is_read_in_loop && own[i].access == Access::In;
  }

  Host& host_;
  Context& context_;
  const syntax::Kernel& source_;
  SourceLoc loc_;
  Specialisation specialisation_;
  std::vector<Passed> tensors_;
  std::map<int, Tile> scalars_;
};

void fill(Host& host, const TensorRef& target, const Tile& value, SourceLoc loc, program::Call::Kind kind) {
  CallBuilder call(host, host.callees.assignment(target.axes.size(), false), loc);
  call.pass(0, value);
  call.pass(1, target, loc);
  call.finish(kind);
}

}  // namespace

void invoke(Host& host, const syntax::Invocation& call) {
  Context& context = host.context;
  const syntax::Kernel& declared = host.callees.find(context, call.callee);
  std::vector<std::string_view> names;
  for (const syntax::Param& param : declared.params) names.push_back(param.name.text);
  const std::vector<const Expr*> given = match(context, call.arguments, names, names.size(), call.callee, "parameter");
  std::vector<const Expr*> values;
  std::set<std::string> absent;
  for (size_t i = 0; i < given.size(); ++i) {
    const bool is_left_out = is_optional(declared.params[i]) && (given[i] == nullptr || is_none(context, *given[i]));
    is_left_out ? void(absent.emplace(names[i])) : values.push_back(given[i]);
  }
  const syntax::Kernel& source = host.callees.form_of(declared, absent);
  check_callable(context, source, call.callee.loc);
  CallBuilder builder(host, source, call.callee.loc);

  const std::vector<std::string_view> settable = settable_names(declared);
  const std::vector<const Expr*> settings =
      match(context, call.settings, settable, source.settings, call.callee, "setting");
  for (size_t i = 0; i < settings.size(); ++i) {
    if (settings[i] != nullptr) builder.set(settable[i], evaluate_setting(context, *settings[i]));
  }

  for (int i = 0; i < std::ssize(values); ++i) {
    const syntax::Param& param = source.params[i];
    if (values[i] == nullptr && !param.value) {
      context.fail(Diag::ArgumentCount, call.callee.loc,
                   fmt::format("this call of `{}` lacks `{}`", source.name.text, param.name.text),
                   fmt::format("its parameters are {}", fmt::join(names, ", ")));
    }
    if (values[i] == nullptr) continue;
    param.type.dims ? builder.pass(i, evaluate_view(host, *values[i]), values[i]->loc)
                    : builder.pass(i, evaluate_tile(context, *values[i]));
  }
  builder.finish(source.is_program ? program::Call::Kind::Program : program::Call::Kind::Kernel);
}

void assign(Host& host, const TensorRef& target, const Expr& value, SourceLoc loc) {
  Context& context = host.context;
  if (!is_view(context, value)) {
    const Tile scalar = evaluate_tile(context, value);
    substitute(host_formula(host, scalar.value, scalar.loc, "this value"),
               [&](const Formula& leaf) -> std::optional<Formula> {
                 if (leaf.kind != Formula::Kind::Position || !context.kernel[DimId(leaf.index)].step_by)
                   return std::nullopt;
                 context.fail(Diag::DimensionMismatch, scalar.loc,
                              fmt::format("a fill takes one value, but `@{}` has a whole tile of them",
                                          context.kernel[DimId(leaf.index)].name),
                              "pass it to a kernel, which gets the first position of the tile");
               });
    return fill(host, target, scalar, loc, program::Call::Kind::Kernel);
  }
  TensorRef source = evaluate_view(host, value);
  // A joined dimension has no name to go by, so then they go by position.
  const auto has_names = [](const TensorRef& tensor) {
    return std::ranges::all_of(tensor.axes, [](const TensorRef::Axis& axis) { return static_cast<bool>(axis.dim); });
  };
  if (has_names(source) && has_names(target)) source = arrange(host, source, target.axes, value.loc);
  CallBuilder call(host, host.callees.assignment(target.axes.size(), true), loc);
  call.pass(0, std::move(source), value.loc);
  call.pass(1, target, loc);
  call.finish(program::Call::Kind::Kernel);
}

void clear_if_needed(Host& host, const TensorRef& temp, SourceLoc loc) {
  fill(host, temp, {host.context.builder.constant(temp.element, int64_t{0}), loc}, loc, program::Call::Kind::Clear);
}

}  // namespace tkw::sema
