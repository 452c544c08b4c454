#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/program/plan.h"

namespace tkw::api {

/// The launches of a call with lists, with their checks done and their arrays filled. They may run any number of times,
/// from any thread, and with other values of most scalars.
class ListLaunch {
 public:
  ListLaunch(const program::Plan& plan, const std::shared_ptr<Device>& device);

  /// Whether it serves a call with the same tensors and the scalars of `item`.
  bool serves(const Binding& item) const;
  /// With the scalars of an item that it serves.
  void run(const Binding& item, void* stream) const;
  /// The modules of its launches, one after another.
  const std::string& text() const { return text_; }

 private:
  void fix_scalars_of(const program::Step& step);

  std::vector<Launch> launches_;
  std::string text_;
  std::map<int, Number> fixed_;  ///< The scalars that the checks, the grids or the arrays depend on, by parameter.
};

}  // namespace tkw::api
