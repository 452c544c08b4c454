#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cuda/graph.h"
#include "runtime/cuda/pool.h"
#include "runtime/program/plan.h"

namespace tkw::api {

/// Memory that a caller lends for temps. Without an address, the runtime finds some.
struct Workspace {
  void* address = nullptr;
  size_t bytes = 0;
};

/// A launch of a program or of a split fold, with its checks done and its code found. It may run any number of times,
/// from any thread.
class ProgramLaunch {
 public:
  /// `gpu` is `device`, or null for the simulator.
  ProgramLaunch(Signature signature, Binding binding, program::Plan plan, std::shared_ptr<Device> device,
                std::shared_ptr<cuda::Gpu> gpu);

  /// With room to align it.
  size_t workspace_bytes() const;
  /// The modules of its steps, one after another.
  const std::string& text() const;
  /// Throws an `ArgumentError` if the workspace will not do.
  void run(void* stream, Workspace workspace) const;

 private:
  /// The launches for one address of the workspace.
  struct Placed {
    uint64_t workspace = 0;
    std::vector<Launch> launches;
    int runs = 0;
    std::optional<cuda::Graph> graph;
  };

  void check(Workspace workspace) const;
  std::shared_ptr<Placed> placed_at(uint64_t workspace) const;
  void run_on_gpu(void* stream, uint64_t workspace) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<cuda::Gpu> gpu_;
  Signature signature_;
  Binding binding_;
  program::Plan plan_;

  mutable std::mutex mutex_;
  mutable std::list<std::shared_ptr<Placed>> recent_;  ///< The latest first.
  mutable std::shared_ptr<const cuda::Pool> pool_;
  mutable std::optional<std::string> text_;
};

}  // namespace tkw::api
