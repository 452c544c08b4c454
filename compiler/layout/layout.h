#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/support/dim_set.h"

/// Where the elements of a tile are.
///
/// A position along a hardware axis is a mixed-radix number, and each digit is a *factor* that moves along one
/// dimension of the tile. The accumulator of `wgmma.m64n176k16` is, with the fastest digit first,
///
///     register: N 2×1, M 2×8, N 22×8      lane: N 4×2, M 8×1      wave: M 4×16
///
/// where `N 4×2` is a digit of 4 values that steps 2 along `N`. Register 5 is the digits (1, 0, 1), lane 6 is (2, 1),
/// so in wave 3 that element is at N = 1 + 8 + 4 = 13 and M = 1 + 48 = 49. Sizes are any integers, like that 22.
///
/// The factors of one dimension, sorted by stride, are the digits of its coordinate: each stride is the product of
/// the sizes before it. A factor with no dimension is *replicated*: positions that differ only there hold one element.
///
/// A tile in shared memory has the single axis `Offset`, counted in elements, and may swizzle its byte addresses. If
/// it is *packed*, a `Register` factor tells apart the two 4-bit elements that share each offset.
namespace tkw {

enum class Axis : uint8_t { Register, Lane, Wave, Block, Offset };
inline constexpr std::array kAxes = {Axis::Register, Axis::Lane, Axis::Wave, Axis::Block, Axis::Offset};
/// The axes that tell threads apart.
inline constexpr std::array kThreadAxes = {Axis::Lane, Axis::Wave, Axis::Block};

struct Factor {
  DimId dim;  ///< None if replicated, and then the stride is 0.
  int size = 1;
  int stride = 0;

  auto operator<=>(const Factor&) const = default;
};

/// An integer for each of some dimensions.
using PerDim = std::map<DimId, int>;

/// A place in a tile. It has a coordinate for every dimension, 0 unless set.
struct Point {
  std::array<int32_t, DimSet::kCapacity> coordinates{};

  int32_t& operator[](DimId dim) { return coordinates[dim.index]; }
  int32_t operator[](DimId dim) const { return coordinates[dim.index]; }
  auto operator<=>(const Point&) const = default;
};
Point operator+(Point a, const Point& b);

struct Layout {
  std::array<std::vector<Factor>, kAxes.size()> axes;
  /// Of a shared layout: 0, or the width of the 32, 64 or 128-byte XOR swizzle.
  int swizzle_bytes = 0;

  std::vector<Factor>& operator[](Axis axis) { return axes[static_cast<int>(axis)]; }
  const std::vector<Factor>& operator[](Axis axis) const { return axes[static_cast<int>(axis)]; }
  auto operator<=>(const Layout&) const = default;

  /// How many positions the axis has, replicas included.
  int size(Axis axis) const;
  /// The dimensions that some factor of `axis` moves along.
  DimSet dims(Axis axis) const;
  bool replicated(Axis axis) const;
};

/// The one spelling of a layout: no factor of size 1, and neighbours that continue each other merged. Register
/// factors, whose order carries no meaning, are never replicated and are sorted by stride, then by dimension.
Layout normalise(Layout layout);

/// Whether each element of a tile of `sizes` has exactly one position, apart from replicas.
bool covers(const Layout& layout, const PerDim& sizes);

/// Keeps the thread axes of `layout`, and gives each thread in registers what they leave of a tile of `sizes`.
/// Normalised. Fails if the thread factors are not digits of those sizes.
std::optional<Layout> complete(Layout layout, const PerDim& sizes);

/// What position `index` of `axis` adds to an element's coordinates.
Point coordinates(const Layout& layout, Axis axis, int index);

/// The position on `axis` that holds `point`, with replicated digits 0. It reads only the digits that the axis has, so
/// the other digits and dimensions of `point` do not matter.
int position_of(const Layout& layout, Axis axis, const Point& point);

/// The layout of what remains when only `kept` do, as after a reduction or before a broadcast: the other dimensions'
/// thread factors become replicated, and their register factors vanish. Normalised.
Layout project(const Layout& layout, DimSet kept);

/// Cuts the factors of both layouts until each digit of a dimension is one factor in both. Fails if the cuts do not
/// nest, as with 2×3 against 3×2. The results are not normalised.
std::optional<std::pair<Layout, Layout>> refine(const Layout& a, const Layout& b);

/// Takes `atom` (a vector, the rows of an `ldmatrix`, a fragment) out of `layout`, and returns the factors that repeat
/// it. The atom's factors must lead each axis, except that register factors may stand anywhere. Factors are cut as
/// needed, and the rest keep their strides.
std::optional<Layout> divide(const Layout& layout, const Layout& atom);

/// Renames the digits of `dim` below `inner_size` to `inner`, and those above to `outer`. Normalised. Fails if a
/// factor straddles `inner_size` and cannot be cut there.
std::optional<Layout> split_dim(const Layout& layout, DimId dim, int inner_size, DimId inner, DimId outer);

/// How many consecutive elements along `dim` start each run: in one thread's registers, or at consecutive offsets.
int run_length(const Layout& layout, Axis axis, DimId dim);

/// The layout that suits memory accesses. `order` lists the dimensions, the contiguous one first. A thread takes up to
/// `vector` consecutive elements of the first, then `lanes`, `waves` and `blocks` spread along the dimensions in order
/// as far as they divide them, and registers take the rest. Threads left over are replicas.
Layout blocked(std::span<const DimId> order, const PerDim& sizes, int vector, int lanes, int waves, int blocks);

/// A shared layout of panels: `order` lists the dimensions, fastest first, and the first is cut into panels of `width`
/// elements, which divides it. The panel's number is the slowest digit.
Layout panels(std::span<const DimId> order, const PerDim& sizes, int width, int swizzle_bytes);

/// The address of the byte at `offset` of a swizzled tile whose start is aligned to `8 * swizzle_bytes`.
constexpr int swizzle(int offset, int swizzle_bytes) {
  return swizzle_bytes == 0 ? offset : offset ^ ((offset >> 7 & ((swizzle_bytes / 16) - 1)) << 4);
}

/// As in `register(N:2x1, M:2x8) lane(N:4x2, *:8) swizzle(128)`. Empty axes are left out.
std::string to_string(const Layout& layout, const std::function<std::string(DimId)>& name);

}  // namespace tkw
