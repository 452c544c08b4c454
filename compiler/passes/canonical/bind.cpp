// Gives the symbols their values, and each tile its size.
//
// Requires a value for each `tune` symbol. Guarantees that every dimension of a tile has a `size`, and that the
// schedule is for this target.
//
//     dim M split_by(#BM)       becomes     dim M split_by(128) size(128)
//     %n = symbol BM                        %n = constant 128

#include <fmt/format.h>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/thin_tiles.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

constexpr int64_t kLargestTile = int64_t{1} << 22;
constexpr int64_t kLargestShare = int64_t{1} << 48;

int64_t positive_constant(const Kernel& kernel, const Formula& formula, SourceLoc loc, std::string_view what,
                          int64_t most) {
  const std::optional<int64_t> value = formula.as_integer();
  if (!value) {
    throw Refusal(Diag::BadTileSize, loc,
                  fmt::format("{} is `{}`, which is not known when compiling", what, to_string(kernel, formula)),
                  "make the extents that it uses static with `dim` or -D");
  }
  if (*value < 1 || *value > most) {
    throw Refusal(Diag::BadTileSize, loc, fmt::format("{} is {}, but must be from 1 to {}", what, *value, most));
  }
  return *value;
}

int tile_size(const Kernel& kernel, DimId id, const LaunchFacts& known) {
  const Dim& dim = kernel[id];
  if (!is_whole(kernel, id)) {
    const Formula& size = (dim.stepped ? dim.step_by : dim.split_by).value();
    return static_cast<int>(
        positive_constant(kernel, size, dim.loc, fmt::format("the tile of `{}`", dim.name), kLargestTile));
  }
  if (dim.derived_step) {
    throw Refusal(Diag::BadLoop, dim.loc,
                  fmt::format("`{}` has a `tile`, but no loop over it can be derived", dim.name),
                  fmt::format("write `for {} {{ … }}`, or remove the `tile`", dim.name));
  }
  const symbolic::Range extent = known.extent(id);
  if (extent.max <= kLargestTile) return static_cast<int>(std::max<int64_t>(extent.max, 1));
  const std::string cut = fmt::format("cut it with `workgroup {0} by …;` or `tile {0} by …;`", dim.name);
  if (batch_dims(kernel).contains(id)) {
    throw Refusal(Diag::NotInvariant, dim.loc,
                  fmt::format("a tile holds all of `{}`, whose extent `invariant` keeps out of the code", dim.name),
                  fmt::format("bound it with `assume {0} <= …;`, or {1}", dim.name, cut));
  }
  if (extent.max < (int64_t{1} << 31) - 1) {
    throw Refusal(Diag::BadTileSize, dim.loc,
                  fmt::format("a tile holds all of `{}`, up to {} elements, which is more than the {} that fit",
                              dim.name, extent.max, kLargestTile),
                  cut);
  }
  throw Refusal(Diag::UnboundedDimension, dim.loc,
                fmt::format("a tile holds all of `{}`, so its extent must be static or bounded", dim.name),
                fmt::format("give it with -D {0}=…, bound it with `assume {0} <= …;`, or {1}", dim.name, cut));
}

void bind_dims(Kernel& kernel, const LaunchFacts& known) {
  for (Dim& dim : kernel.dims) {
    for (std::optional<Formula>* formula : {&dim.extent, &dim.split_by, &dim.split_into, &dim.step_by, &dim.wave_by}) {
      if (*formula) *formula = known.fold(**formula);
    }
    const auto check = [&](const std::optional<Formula>& size, std::string_view what, int64_t most) {
      if (size) positive_constant(kernel, *size, dim.loc, fmt::format("{} of `{}`", what, dim.name), most);
    };
    check(dim.step_by, "the tile", kLargestTile);
    check(dim.split_by, dim.stepped ? "a workgroup's share" : "the tile", dim.stepped ? kLargestShare : kLargestTile);
    check(dim.wave_by, "a wave's share", kLargestTile);
  }
  for (const DimId id : tile_dims(kernel)) {
    const DimId original = kernel.original(id);
    kernel[id].size = kernel[original].size = tile_size(kernel, original, known);
  }
}

void bind_schedule(Kernel& kernel, const Context& context) {
  std::erase_if(kernel.schedule, [&](const Directive& directive) {
    return !directive.target.empty() && directive.target != context.target.name;
  });
  for (Directive& directive : kernel.schedule) {
    const auto bind_number = [&](Formula& number) {
      number = context.known.fold(number);
      const int64_t least = directive.kind == Directive::Kind::Delay ? 0 : 1;
      const int64_t value = number.as_integer().value_or(-1);
      if (value < least || value > kLargestTile) {
        refuse(directive,
               fmt::format("`{}` is not a constant from {} to {}", to_string(kernel, number), least, kLargestTile));
      }
    };
    if (directive.amount) bind_number(*directive.amount);
    for (Formula& size : directive.sizes) bind_number(size);
  }
}

}  // namespace

void bind(Kernel& kernel, Context& context) {
  for (const DimId id : thinnable_dims(kernel, context.known)) {
    const int64_t tile = context.choices.pick(thin_key(kernel[id]), {0, kThinTiles[0], kThinTiles[1]}, {});
    if (tile > 0) kernel[id].split_by = Formula::integer(tile);
  }
  bind_dims(kernel, context.known);
  for (const DimId id : separable_dims(kernel)) {
    const int64_t rows =
        context.choices.pick("rows_" + kernel[id].name, {1, kernel[id].size}, {}, std::vector<int64_t>());
    kernel[id].split_by = Formula::integer(rows);
    kernel[id].size = static_cast<int>(rows);
  }
  bind_schedule(kernel, context);
  for (const SymbolId id : kernel.symbols.ids()) kernel.symbols[id].domain = {context.known.symbols()[id.index]};

  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    const Op& op = kernel[id];
    if (op.code != Opcode::Symbol) return rewriter.keep(id);
    rewriter.replace(op.result(), rewriter.i64(context.known.symbols()[op.attributes.symbol.index]));
  });
  // So that passes can treat the body like any region.
  const std::vector<OpId>& body = kernel[kernel.body].ops;
  if (body.empty() || kernel[body.back()].code != Opcode::Yield) rewriter.add(Opcode::Yield, {});
}

}  // namespace tkw::passes
