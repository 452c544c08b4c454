#pragma once

#include <memory>
#include <string>

#include "runtime/cuda/driver.h"
#include "runtime/launch/device.h"

namespace tkw::cuda {

/// The `Device::capability` of the first GPU, or 0 without one. It creates no context.
int present_capability();

/// Lets this thread load code, allocate and wait while some stream is being captured into a graph. By default the
/// driver refuses those calls, and spoils that capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { api_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { api_.exchange_capture_mode(&mode_); }

 private:
  const Driver& api_ = driver();
  int mode_ = kCaptureRelaxed;
};

/// One CUDA context. Whatever is loaded or launched through it uses that context, whichever is current.
class Gpu final : public Device {
 public:
  /// Makes the context current for a while.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_ = false;
  };

  /// The calling thread's context if it is on GPU `ordinal`, else that GPU's primary context.
  static std::shared_ptr<Gpu> get(int ordinal);

  int capability() const override { return capability_; }
  int shared_bytes() const override { return shared_bytes_; }
  bool checks_accesses() const override { return false; }
  std::unique_ptr<Program> load(std::string_view ptx) override;
  TensorMap encode(const TensorMapShape& shape) const override;

  /// As the driver knows it.
  int device() const { return device_; }
  std::string name() const;
  int attribute(int which) const;
  /// False once its owner has destroyed or reset the context.
  bool is_alive() const;
  /// Whether it is this thread's context.
  bool is_current() const;
  /// Waits for the work in one stream, and throws if a launch failed.
  void synchronise(void* stream) const;
  /// Copies from the GPU after the work in `stream`, and waits for that.
  void read(uint64_t address, std::span<std::byte> bytes, void* stream) const;

 private:
  Gpu(Handle context, unsigned long long id, int ordinal);

  Handle context_;
  unsigned long long id_;
  int device_;
  int capability_;
  int shared_bytes_;
};

}  // namespace tkw::cuda
