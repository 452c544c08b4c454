#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "compiler/gradient/derivative.h"

namespace tkw::gradient {

/// Calls of the small kernels that move gradients between the stages of a program. Each kernel is written once.
class Movers {
 public:
  explicit Movers(source::Unit& unit) : unit_(unit) {}

  struct Place {
    program::View view;
    Element element = Element::F32;
  };

  program::Statement copy(Place from, Place to, size_t rank);
  /// Adds a tensor of that rank to a view. If the view repeats its tensor along some axes, it sums over those.
  program::Statement add(Place from, Place to, size_t rank);
  /// Adds `factor` times the sum of such a tensor to one that has no axes.
  program::Statement add_sum(Place from, Place to, size_t rank, const Formula& factor);

 private:
  enum class Way : uint8_t { Copies, Adds, AddsScaled };

  /// `kept` says which axes of the source the target has.
  int kernel_for(Element source, Element target, const std::vector<bool>& kept, Way way);

  source::Unit& unit_;
  std::map<std::tuple<Element, Element, std::vector<bool>, Way>, int> kernels_;
};

}  // namespace tkw::gradient
