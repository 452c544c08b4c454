#pragma once

#include <cstdint>
#include <memory>

#include "runtime/cuda/gpu.h"

namespace tkw::cuda {

/// Memory that is taken and given back in the order of a stream, so that work in two streams never shares any. It keeps
/// what it has for as long as it lives, and the same stream usually gets the same address again.
class Pool {
 public:
  /// Its memory goes back to the pool after the work that is in the stream by the time that it is destroyed.
  class Loan {
   public:
    Loan(const Pool& pool, int64_t bytes, void* stream);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    uint64_t address() const { return address_; }

   private:
    Gpu::Scope scope_;
    RelaxedCapture relaxed_;
    void* stream_;
    uint64_t address_ = 0;
  };

  /// All who hold the pool of a context hold the same one.
  static std::shared_ptr<const Pool> of(const std::shared_ptr<Gpu>& gpu);

  explicit Pool(std::shared_ptr<Gpu> gpu);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

 private:
  std::shared_ptr<Gpu> gpu_;
  Handle pool_ = nullptr;
};

}  // namespace tkw::cuda
