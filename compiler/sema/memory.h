#pragma once

#include "compiler/sema/context.h"

/// Reads and writes of tensors, and subscripts on tiles.
namespace tkw::sema {

/// A scalar parameter's value, or a tensor's current tile.
ValueId read_parameter(Context& context, ir::ParamId param);
Tile evaluate_subscript(Context& context, const syntax::Expr& expr);

/// One subscript.
struct Replacement {
  DimId dim;
  ValueId position;
  SourceLoc loc;
};

/// Makes `base` a tile with a type unless it is a tensor, and gives its dimensions.
DimSet dims_to_subscript(Context& context, Entity& base);
/// Reads such a `base`. `remedy` is for a tile that holds only part of a dimension.
ValueId subscript(Context& context, const Entity& base, std::span<const Replacement> replacements,
                  const std::optional<Tile>& otherwise, std::string remedy);

/// The elements of a tensor that an access names.
struct Place {
  ir::ParamId param;
  std::vector<ValueId> indices;
  DimSet dims;
  SourceLoc loc;
};

/// `target` is a tensor that may be written, perhaps subscripted, split or joined.
Place evaluate_target(Context& context, const syntax::Expr& target);
ValueId read(Context& context, const Place& place, const std::optional<Tile>& otherwise = {});
void write(Context& context, const Place& place, const Tile& value, const std::optional<Tile>& condition);

/// Gives the old values if they are `wanted`.
ValueId update_atomically(Context& context, const syntax::Expr& atomic, bool wanted);

}  // namespace tkw::sema
