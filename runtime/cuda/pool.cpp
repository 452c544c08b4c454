#include "runtime/cuda/pool.h"

#include <fmt/format.h>

#include <map>
#include <mutex>

namespace tkw::cuda {

Pool::Loan::Loan(const Pool& pool, int64_t bytes, void* stream) : scope_(*pool.gpu_), stream_(stream) {
  if (const Result result = driver().allocate_from_pool(&address_, bytes, pool.pool_, stream))
    fail(result, fmt::format("allocate a workspace of {} bytes on the GPU", bytes));
}

Pool::Loan::~Loan() { driver().free_in_stream(address_, stream_); }

std::shared_ptr<const Pool> Pool::of(const std::shared_ptr<Gpu>& gpu) {
  // Never destroyed, because the caller's static objects may launch.
  static auto& mutex = *new std::mutex;
  static auto& pools = *new std::map<const Gpu*, std::weak_ptr<const Pool>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const Pool> pool = pools[gpu.get()].lock();
  if (!pool) pools[gpu.get()] = pool = std::make_shared<Pool>(gpu);
  return pool;
}

Pool::Pool(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {
  const Gpu::Scope scope(*gpu_);
  const RelaxedCapture relaxed;
  const PoolProperties properties{.device = gpu_->device()};
  check(driver().pool_create(&pool_, &properties), "create a memory pool");
  // By default each wait for a stream would give all the memory back to the system, which is slow to get again.
  uint64_t threshold = UINT64_MAX;
  driver().pool_set_attribute(pool_, kPoolReleaseThreshold, &threshold);
}

Pool::~Pool() {
  if (!gpu_->is_alive()) return;
  const RelaxedCapture relaxed;
  driver().pool_destroy(pool_);
}

}  // namespace tkw::cuda
