#include "runtime/cuda/timing.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/cuda/graph.h"
#include "runtime/cuda/stream.h"

namespace tkw::cuda {
namespace {

constexpr double kMaxBurstLaunches = 2000;
constexpr std::string_view kAction = "time the kernel";

using Owned = std::unique_ptr<void, Result (*)(Handle)>;

class Burst {
 public:
  Burst(const std::shared_ptr<Gpu>& gpu, const Stream& stream, std::span<const Launch> launches, size_t count)
      : stream_(stream), count_(count), graph_(gpu, [&](void* capturing) {
          for (size_t i = 0; i < count; ++i) launches[i % launches.size()].run(capturing);
        }) {
    seconds_each();  // The first replay also uploads the graph.
  }

  double seconds_each() const {
    check(api_.event_record(start_.get(), stream_.get()), kAction);
    graph_.launch(stream_.get());
    check(api_.event_record(stop_.get(), stream_.get()), kAction);
    stream_.synchronise();
    float milliseconds = 0;
    check(api_.event_elapsed(&milliseconds, start_.get(), stop_.get()), kAction);
    return milliseconds * 1e-3 / static_cast<double>(count_);
  }

 private:
  Owned make_event() const {
    Handle event = nullptr;
    check(api_.event_create(&event, 0), kAction);
    return {event, api_.event_destroy};
  }

  const Driver& api_ = driver();
  const Stream& stream_;
  size_t count_;
  Owned start_ = make_event();
  Owned stop_ = make_event();
  Graph graph_;
};

}  // namespace

Timing time_launches(const std::shared_ptr<Gpu>& gpu, std::span<const Launch> launches, double burst_seconds,
                     int rounds) {
  const Gpu::Scope scope(*gpu);
  const RelaxedCapture relaxed;
  const Stream stream(gpu);
  const double estimate = Burst(gpu, stream, launches, launches.size()).seconds_each();
  const auto count = static_cast<size_t>(std::min(burst_seconds / estimate, kMaxBurstLaunches));
  const Burst burst(gpu, stream, launches, std::max<size_t>(count / launches.size(), 1) * launches.size());
  std::vector<double> times(rounds);
  for (double& time : times) time = burst.seconds_each();
  std::ranges::sort(times);
  return {.median = times[rounds / 2], .least = times.front(), .most = times.back()};
}

}  // namespace tkw::cuda
