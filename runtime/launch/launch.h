#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/launch/binding.h"
#include "runtime/launch/device.h"
#include "runtime/module/manifest.h"

namespace tkw {

/// The first variant whose conditions hold. Throws `Error` if there is none.
const Variant& choose_variant(const KernelManifest& kernel, const Binding& binding);

LaunchShape launch_shape(const Variant& variant, const Binding& binding);

/// A launch with its checks done and its grid, parameters and tensor maps ready. It may run any number of times, from
/// any thread.
class Launch {
 public:
  /// A launch of nothing.
  Launch() = default;
  /// `function` is `variant` on `device`, and keeps both that and its program alive.
  Launch(const Device& device, std::shared_ptr<const Function> function, const Signature& signature,
         const Variant& variant, const Binding& binding, const Neighbourhood& neighbourhood);

  // `pointers_` survives a move, but not a copy.
  Launch(Launch&&) = default;
  Launch& operator=(Launch&&) = default;

  void run(void* stream = nullptr) const;

 private:
  std::shared_ptr<const Function> function_;
  uint32_t blocks_ = 0;
  std::vector<uint64_t> words_;
  std::vector<TensorMap> maps_;
  mutable std::vector<void*> pointers_;  ///< Into the two above. Drivers take it as mutable, but only read it.
  std::vector<TensorRegion> regions_;
};

}  // namespace tkw
