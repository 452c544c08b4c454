#include "runtime/cuda/graph.h"

#include <exception>

#include "runtime/cuda/stream.h"

namespace tkw::cuda {

Graph::Graph(std::shared_ptr<const Gpu> gpu, const std::function<void(void* stream)>& work) : gpu_(std::move(gpu)) {
  constexpr std::string_view kAction = "make a graph";
  const Driver& api = driver();
  const Gpu::Scope scope(*gpu_);
  const RelaxedCapture relaxed;
  const Stream stream(gpu_);
  check(api.begin_capture(stream.get(), kCaptureRelaxed), kAction);
  std::exception_ptr failure;
  try {
    work(stream.get());
  } catch (...) {
    failure = std::current_exception();
  }
  Handle captured = nullptr;
  const Result ending = api.end_capture(stream.get(), &captured);
  const std::unique_ptr<void, Result (*)(Handle)> graph(captured, api.graph_destroy);
  if (failure) std::rethrow_exception(failure);
  check(ending, kAction);
  check(api.graph_instantiate(&instance_, graph.get(), 0), kAction);
}

Graph::~Graph() {
  if (!gpu_->is_alive()) return;
  const RelaxedCapture relaxed;
  driver().graph_instance_destroy(instance_);
}

void Graph::launch(void* stream) const {
  const Gpu::Scope scope(*gpu_);
  check(driver().graph_launch(instance_, stream), "launch a graph");
}

bool is_capturing(const Gpu& gpu, void* stream) {
  const Gpu::Scope scope(gpu);
  int status = 0;
  check(driver().is_capturing(stream, &status), "query the stream");
  return status != 0;
}

}  // namespace tkw::cuda
