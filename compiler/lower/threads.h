#pragma once

#include <map>
#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/lower/code.h"

namespace tkw::lower {

/// The part of an element's coordinates that is known only at run time, usually by which thread this is.
struct Origin {
  struct Coordinate {
    Word value = nullptr;  ///< An i32.
    int reach = 0;         ///< The most that it can be.
  };
  std::map<DimId, Coordinate> coordinates;
};

/// One element of a tile, for this thread.
struct Site {
  const Origin& origin;
  Point offset;
};

/// Which thread of its role this is.
class Threads {
 public:
  /// With `uniform_wave`, `ptxas` is shown that the wave's number is the same in all lanes. It then keeps what follows
  /// from it in the uniform registers that TMA and `wgmma` take their operands from.
  Threads(Code& code, const ir::Team& team, int block_waves, bool uniform_wave);

  Word lane() const { return lane_; }
  /// Counted within the role.
  Word wave() const { return wave_; }
  Word consumer_group() const { return consumer_group_; }
  /// Runs `body` as the role that begins at wave `first`; if `alone`, only one thread is running.
  void in_role(int first, bool alone, const std::function<void()>& body);
  /// Runs `body` as consumer groups of `waves` each, within which waves are then counted.
  void in_consumer_groups(int waves, const std::function<void()>& body);
  /// Runs `body` in one thread of each wave, always the same, or of only the role's first wave.
  void in_one_lane(const std::function<void()>& body);
  void in_one_thread(const std::function<void()>& body);

  /// Where `layout` puts this thread's first register.
  Origin origin(const Layout& layout);
  /// Moves `origin` by position `index` of an axis that has `factors`.
  void advance(Origin& origin, std::span<const Factor> factors, Word index);
  /// Whether this thread is the first of those on `axes` that hold the same elements. An empty layout is a scalar's.
  Word owns(const Layout& layout, std::span<const Axis> axes = kThreadAxes);

  Word coordinate(const Site& site, DimId dim);

 private:
  Word position(Axis axis);
  Word digit(Word index, int below, int size);

  Code& code_;
  int blocks_;
  Word consumer_group_;
  Word lane_;
  Word wave_;
  bool alone_ = false;
  std::map<std::array<std::vector<Factor>, 3>, Origin> origins_;
};

/// The coordinates of each register of a layout, or of the first in each run of `vector` along `dim`.
std::vector<Point> register_points(const Layout& layout, DimId dim = {}, int vector = 1);
/// The corners of the boxes of `sides` in a tile of `sizes`. A dimension without a side is cut into ones.
std::vector<Point> box_corners(const PerDim& sizes, const PerDim& sides);
Point moved(Point point, DimId dim, int steps);

}  // namespace tkw::lower
