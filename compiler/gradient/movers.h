#pragma once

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

 private:
  /// `kept` says which axes of the source the target has.
  int kernel_for(Element source, Element target, const std::vector<bool>& kept, bool adds);

  source::Unit& unit_;
  std::map<std::tuple<Element, Element, std::vector<bool>, bool>, int> kernels_;
};

}  // namespace tkw::gradient
