#include "compiler/sema/combiners.h"

#include "compiler/ir/function.h"
#include "compiler/sema/calls.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/reductions.h"

namespace tkw::sema {
namespace {

constexpr int kMostParts = 128;
/// It is written out for each element.
constexpr int kMostSteps = 4096;

/// A single value counts as a tuple of one.
Arguments parts_in(const Entity& entity) {
  const auto* tuple = entity.as<Entity::Tuple>();
  return tuple != nullptr && !tuple->empty() ? Arguments(*tuple) : Arguments(&entity, 1);
}

Entity entity_of(const Context& context, std::span<const ValueId> parts) {
  Entity::Tuple tuple;
  for (const ValueId part : parts) tuple.push_back({typed(context, part), context.builder.loc});
  return tuple.size() == 1 ? tuple[0] : Entity{std::move(tuple), context.builder.loc};
}

/// `what` is as in "the start".
std::vector<ValueId> converted(Context& context, const Entity& tuple, std::span<const Element> parts,
                               std::string_view what) {
  const Arguments items = parts_in(tuple);
  if (items.size() != parts.size()) {
    context.fail(Diag::TupleMismatch, tuple.loc,
                 fmt::format("{} has {} values, but each element has {}", what, items.size(), parts.size()));
  }
  std::vector<ValueId> values;
  for (const Entity& item : items)
    values.push_back(convert_implicitly(context, as_tile(context, item), parts[values.size()]));
  return values;
}

/// A `fn` or a built-in function.
struct Combiner {
  std::string name;
  size_t least = 0;  ///< Arguments.
  size_t most = 0;
  std::function<Entity(Arguments)> call;

  bool takes(size_t count) const { return least <= count && count <= most; }
};

Combiner as_combiner(Context& context, const Entity& entity) {
  if (const auto* named = entity.as<const Builtin*>()) {
    const Builtin* builtin = *named;
    return {builtin->quoted(), builtin->least, builtin->most,
            [&context, builtin](Arguments arguments) { return builtin->call(context, *builtin, arguments); }};
  }
  const auto* named = entity.as<const syntax::Function*>();
  if (named == nullptr) fail_kind(context, entity, "a function", "name a `fn` that combines two elements into one");
  const syntax::Function* function = *named;
  return {fmt::format("`{}`", function->name.text), function->params.size() - function->defaults.size(),
          function->params.size(), [&context, function, loc = entity.loc](Arguments arguments) {
            return inline_call(context, *function, arguments, loc);
          }};
}

/// Calls it once, on scalars, in a block that is no part of the kernel.
ir::Function trace(Context& context, const Entity& entity, std::span<const Element> parts) {
  const Combiner combiner = as_combiner(context, entity);
  if (!combiner.takes(2) && !combiner.takes(2 * parts.size())) {
    context.fail(Diag::ArgumentCount, entity.loc,
                 fmt::format("{} cannot combine two elements of {} values each", combiner.name, parts.size()),
                 "give it a parameter for each element, or for each value of the earlier and then of the later one");
  }
  ir::Kernel& kernel = context.kernel;
  const Scoped block(context.builder.block, kernel.blocks.add({}));
  const std::vector<ValueId> scalars = ir::add_arguments(context.builder, parts);
  std::vector<Entity> arguments;
  const size_t each = combiner.takes(2) ? parts.size() : 1;
  for (size_t i = 0; i < scalars.size(); i += each)
    arguments.push_back(entity_of(context, std::span(scalars).subspan(i, each)));
  Entity result = combiner.call(arguments);
  result.loc = entity.loc;
  const std::vector<ValueId> results = converted(context, result, parts, fmt::format("what {} returns", combiner.name));
  if (context.has_failed) context.reject();
  for (const ir::OpId id : kernel[context.builder.block].ops) {
    if (ir::can_be_step(kernel[id].code)) continue;
    context.fail(Diag::MisplacedConstruct, kernel[id].loc,
                 fmt::format("{} combines elements, so it can only compute with them", combiner.name),
                 "choose with `c ? a : b`, and do anything else before or after",
                 {{entity.loc, "it is used to combine them here"}});
  }
  ir::Function traced = ir::function_in(kernel, context.builder.block, scalars, results);
  context.limit(traced.steps.size(), kMostSteps, entity.loc, "operations in a function that combines elements");
  return traced;
}

}  // namespace

Entity call_with_function(Context& context, const Builtin& builtin, Arguments arguments) {
  std::vector<ValueId> parts;
  DimSet span;
  context.limit(parts_in(arguments[1]).size(), kMostParts, arguments[1].loc, "values in a tuple that it combines");
  for (const Entity& item : parts_in(arguments[1])) {
    const Tile tile = as_tile(context, item);
    span |= context.dims(parts.emplace_back(convert(context, tile, promoted(settled_type(context, tile)))));
  }
  const std::vector<Element> elements = ir::elements_of(context.kernel, parts);
  const DimSet over = reduced_dims(context, arguments.subspan(2, 1), span);
  const std::vector<ValueId> starts = converted(context, arguments[3], elements, "the start");
  for (const ValueId start : starts) {
    if (!(context.dims(start) & over).empty()) {
      context.fail(Diag::DimensionMismatch, arguments[3].loc,
                   fmt::format("the start of {} cannot lie along {}", builtin.quoted(), context.spell(over)),
                   "it is what precedes the first element");
    }
    span |= context.dims(start);
  }
  ir::Attributes attributes{.reversed = flag_among(context, arguments, 4, "the direction of " + builtin.quoted()),
                            .function = trace(context, arguments[0], elements)};
  const ValueId present = presence(context, span, over, "reduction over");
  if (!over.empty()) {
    attributes.dims = {*over.begin()};
    return entity_of(
        context, ir::combine_with(context.builder, builtin.code, present, parts, starts, span, std::move(attributes)));
  }
  // A unit dimension has one element.
  parts.insert(parts.begin(), starts.begin(), starts.end());
  std::vector<ValueId> results = ir::call(context.builder, attributes.function, parts);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = context.builder.broadcast(select_present(context, present, results[i], starts[i]), span);
  return entity_of(context, results);
}

}  // namespace tkw::sema
