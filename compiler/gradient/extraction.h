#pragma once

#include "compiler/gradient/heading.h"
#include "compiler/gradient/stages.h"

namespace tkw::gradient {

/// The dimensions that a stage runs along or takes the extent of.
DimSet dims_used_by(const Kernel& graph, const Stage& stage);

/// Writes a stage of a graph as the body of `heading.kernel`.
void extract(const Kernel& graph, const Storage& storage, const Stage& stage, Heading& heading);

}  // namespace tkw::gradient
