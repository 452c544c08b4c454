#pragma once

#include <functional>
#include <memory>

#include "runtime/cuda/gpu.h"

namespace tkw::cuda {

/// Launches that the host starts with one call. It is for one thread at a time, and must not outlive their code.
class Graph {
 public:
  /// `work` launches them into the stream that it is given, which runs nothing.
  Graph(std::shared_ptr<const Gpu> gpu, const std::function<void(void* stream)>& work);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  /// Launches that have started go on.
  ~Graph();

  void launch(void* stream) const;

 private:
  std::shared_ptr<const Gpu> gpu_;
  Handle instance_ = nullptr;
};

/// Whether work in that stream goes into a graph instead of running.
bool is_capturing(const Gpu& gpu, void* stream);

}  // namespace tkw::cuda
