#include "compiler/sema/declarations.h"

#include <algorithm>

#include "compiler/sema/expressions.h"
#include "compiler/sema/lists.h"
#include "compiler/sema/optionals.h"
#include "compiler/sema/written_loops.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using syntax::Cut;

/// Several places may name one dimension.
DimId declare_dim(Context& context, const syntax::Name& name) {
  const auto found = context.scope->names.find(name.text);
  if (found != context.scope->names.end() && found->second.as<DimId>() != nullptr) return *found->second.as<DimId>();
  context.limit(context.kernel.dims.size() + 1, ir::kMaxDeclaredDims, name.loc, "dimensions");
  const DimId dim = context.kernel.dims.add({.name = name.text, .loc = name.loc});
  if (found == context.scope->names.end()) {
    context.declare(name, {dim});
    return dim;
  }
  context.report(Diag::Redefinition, name.loc,
                 fmt::format("`{}` is already defined, so it cannot be a dimension", name.text),
                 fmt::format("give a dimension a fixed extent with `dim {} = …;`", name.text),
                 {{found->second.loc, "the first definition is here"}});
  return dim;
}

void declare_param(Context& context, const syntax::Param& param) {
  Parameter declared{.name = param.name.text,
                     .is_tensor = param.type.dims.has_value(),
                     .access = param.access,
                     .optional = is_optional(param),
                     .is_list = param.is_list};
  for (const syntax::Name& name : param.type.dims.value_or(std::vector<syntax::Name>())) {
    const int dim = declare_dim(context, name).index;
    if (std::ranges::count(declared.dims, dim) != 0) {
      context.report(Diag::BadParameter, name.loc, fmt::format("a type cannot name `{}` twice", name.text),
                     fmt::format("write `[{0}, {0}2]` and `assume {0} == {0}2;`", name.text));
    }
    declared.dims.push_back(dim);
  }
  if (declared.dims.size() > limits::kRank) {
    context.report(Diag::BadParameter, param.name.loc,
                   fmt::format("a tensor has at most {} dimensions", limits::kRank));
  }
  if (!declared.is_tensor && param.access != Access::In) {
    context.report(Diag::BadParameter, param.name.loc, "a scalar is passed by value, so it cannot be written",
                   "a one-element tensor has brackets, as in `f32[]`");
  }
  context.declare(param.name, {context.kernel.params.add({std::move(declared), param.name.loc})});
}

void declare_twin(Context& context, const syntax::Name& name, const syntax::Name& original) {
  const DimId twin = look_up_dim(context, name);
  const DimId target = context.kernel.original(look_up_dim(context, original));
  if (target == twin)
    context.fail(Diag::CyclicConstraint, original.loc, fmt::format("`{}` is a twin of itself", name.text));
  context.kernel[twin].twin_of = target;
  for (ir::Dim& dim : context.kernel.dims) {
    if (dim.twin_of == twin) dim.twin_of = target;
  }
}

void declare_definitions(Context& context, const syntax::Kernel& source) {
  std::map<std::string, SourceLoc> defined;
  for (const syntax::DimDefinition& definition : source.dims) declare_dim(context, definition.name);
  for (const syntax::DimDefinition& definition : source.dims) {
    Context::attempt([&] {
      const syntax::Name& name = definition.name;
      if (const auto [first, is_new] = defined.emplace(name.text, name.loc); !is_new) {
        context.fail(Diag::ConflictingConstraint, name.loc, fmt::format("`{}` has two `dim` constraints", name.text),
                     "state a second fact with `assume`", {{first->second, "the first is here"}});
      }
      context.kernel[look_up_dim(context, name)].ragged = definition.limit.has_value();
      if (definition.original) declare_twin(context, name, *definition.original);
    });
  }
}

/// Sizes are placeholders here, so that which dimensions are unit is known before any expression is checked.
void declare_cut(Context& context, const Cut& cut) {
  const DimId id = look_up_dim(context, cut.dim);
  ir::Dim& dim = context.kernel[id];
  if (dim.twin_of) {
    context.fail(Diag::ConflictingConstraint, cut.dim.loc,
                 fmt::format("`{}` is a twin, so it has no constraint of its own", dim.name),
                 fmt::format("it is cut as `{}` is", context.kernel[dim.twin_of].name));
  }
  const auto placeholder = [](const auto& size) { return size ? std::optional(Formula::integer(1)) : std::nullopt; };
  const auto once = [&](bool already, std::string_view keyword) {
    if (already)
      context.fail(Diag::ConflictingConstraint, cut.dim.loc,
                   fmt::format("`{}` has two `{}` constraints", dim.name, keyword));
  };
  switch (cut.level) {
    case Cut::Level::Workgroup:
      once(std::exchange(dim.split, true), "workgroup");
      dim.split_by = placeholder(cut.by);
      dim.split_into = placeholder(cut.into);
      context.kernel.grid.push_back(id);
      break;
    case Cut::Level::Tile:
      once(std::exchange(dim.stepped, true), "tile");
      dim.step_by = placeholder(cut.by);
      break;
    case Cut::Level::Wave: once(std::exchange(dim.wave_by, placeholder(cut.by)).has_value(), "wave"); break;
  }
}

void check_cut(Context& context, const Cut& cut) {
  const DimId id = look_up_dim(context, cut.dim);
  const std::string& name = cut.dim.text;
  if (cut.into && !context.kernel[id].stepped) {
    context.fail(Diag::BadConstraint, cut.dim.loc,
                 fmt::format("workgroups share the tiles of `{}`, but it has no `tile`", name),
                 fmt::format("add `tile {} by 64;`", name));
  }
  if (cut.level == Cut::Level::Wave && is_unit(context.kernel, id)) {
    context.fail(Diag::BadConstraint, cut.dim.loc,
                 fmt::format("waves cannot split `{}`, of which a tile has one position", name),
                 "split or step it with `by`");
  }
}

/// In a kernel with no `for`, a `tile` says only how to step, and the body takes the dimension whole.
void leave_steps_to_derive(Context& context, const syntax::Kernel& source) {
  const auto is_only_stepped = [](const ir::Dim& dim) { return dim.stepped && !dim.split; };
  if (std::ranges::none_of(context.kernel.dims, is_only_stepped) ||
      has_written_loop(context.session.parsed, source.body))
    return;
  for (ir::Dim& dim : context.kernel.dims) {
    if (!is_only_stepped(dim)) continue;
    dim.stepped = false;
    dim.step_by.reset();
    dim.derived_step = Formula::integer(1);
  }
}

void check_no_ragged_params(Context& context, const syntax::Kernel& source) {
  for (const ir::ParamId param : context.kernel.params.ids()) {
    const std::vector<int>& dims = context.kernel[param].dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (!context.kernel[context.kernel.original(DimId(dims[axis]))].ragged) continue;
      const syntax::Name& name = source.params[param.index].type.dims.value()[axis];
      context.report(
          Diag::BadParameter, name.loc, fmt::format("`{}` is ragged, so it cannot be in a parameter's type", name.text),
          fmt::format("give the tensor its own dimension, and subscript that, as in `x[T: start + @{}]`", name.text));
    }
  }
}

}  // namespace

void declare_constant(Context& context, const syntax::Constant& constant) {
  context.declare(constant.name, {std::make_shared<Deferred>(Deferred{&constant, context.scope})});
}

void declare_kernel(Context& context, const syntax::Kernel& source) {
  context.limit(source.params.size(), limits::kParameters, source.name.loc, "parameters");
  context.limit(source.tunes.size(), limits::kSymbols, source.name.loc, "`tune` symbols");
  context.limit(source.schedule.size(), limits::kDirectives, source.name.loc, "directives");
  for (const syntax::Constant& constant : source.constants) declare_constant(context, constant);
  for (const syntax::Param& param : source.params) declare_param(context, param);
  for (const syntax::Param& param : source.absent) {
    for (const syntax::Name& dim : param.type.dims.value()) declare_dim(context, dim);
    context.declare(param.name, {Absent{param.name.text}});
  }
  for (const syntax::Tune& tune : source.tunes) {
    context.declare(tune.name, {context.kernel.symbols.add({tune.name.text, tune.name.loc})});
  }
  declare_definitions(context, source);
  check_no_ragged_params(context, source);
  const auto each_cut = [&](const auto& check) {
    return std::ranges::count_if(source.cuts,
                                 [&](const Cut& cut) { return !Context::attempt([&] { check(context, cut); }); });
  };
  if (each_cut(declare_cut) == 0) each_cut(check_cut);
  for (const syntax::Name& name : source.invariants)
    Context::attempt([&] { context.kernel[look_up_dim(context, name)].invariant = true; });
  empty_absent_dims(context, source);
  check_list_parameters(context, source);
  if (!source.is_program) leave_steps_to_derive(context, source);
}

}  // namespace tkw::sema
