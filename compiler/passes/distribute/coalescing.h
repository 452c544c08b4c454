#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "compiler/analysis/windows.h"
#include "compiler/passes/context.h"

/// Register layouts that suit accesses to global memory.
namespace tkw::passes {

/// The team spread over `order`, fastest first, with up to `vector` consecutive elements in a thread and with the
/// waves' shares that the kernel asks for the value `name`.
Layout spread(const Kernel& kernel, std::span<const DimId> order, int vector, std::string_view name,
              const Windows& windows);

/// For a tile that combines each element of one shared tile with each of another. A thread takes a block of it, and a
/// wave a square of those, so that a few vectors from shared memory serve many elements. None if the tile is too small.
std::optional<Layout> outer_product_layout(const Kernel& kernel, DimSet dims, DimId row, DimId column);

/// The elements in a vector of `access` along `dim`: what the schedule says, or as many as alignment allows.
int wanted_vector(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access, DimId dim);

/// The layout in which `access` is quickest, with the vectors of `partners` in mind where they run the same way.
Layout coalesced_layout(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access,
                        std::span<const OpId> partners = {}, std::string_view name = {}, const Windows& windows = {});

/// Whether it loads whole rows that are shorter than a vector, such as the colours of pixels.
bool has_short_rows(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access);

/// The consecutive elements along `dim` that one wave covers with one vector in each lane.
int wave_run(const Layout& layout, DimId dim);

}  // namespace tkw::passes
