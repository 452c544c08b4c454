#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/launch/binding.h"
#include "runtime/launch/device.h"
#include "runtime/module/manifest.h"

namespace tkw {

/// Of one launch.
inline constexpr int64_t kMostGridBlocks = (int64_t{1} << 31) - 1;

/// The first variant whose conditions hold, or null.
const Variant* find_variant(const KernelManifest& kernel, const Binding& binding);
/// The same, but it throws `Error` if there is none.
const Variant& choose_variant(const KernelManifest& kernel, const Binding& binding);

LaunchShape launch_shape(const Variant& variant, const Binding& binding);

/// A launch with its checks done and its grid, parameters and tensor maps ready. It may run any number of times, from
/// any thread.
class Launch {
 public:
  /// A launch of nothing.
  Launch() = default;
  /// `function` is `variant` on `device`, and keeps both that and its program alive. There is one item, or with lists
  /// up to `Variant::items` that all suit the variant and have clusters of one size.
  Launch(const Device& device, std::shared_ptr<const Function> function, const Signature& signature,
         const Variant& variant, std::span<const Binding> items, const Neighbourhood& neighbourhood);

  // `pointers_` survives a move, but not a copy.
  Launch(Launch&&) = default;
  Launch& operator=(Launch&&) = default;

  void run(void* stream = nullptr) const;
  /// Of a kernel with lists: with the scalars of `others` in place of its own. No formula is evaluated again.
  void run_with_scalars(const Binding& others, void* stream) const;

 private:
  struct Scalar {
    size_t argument = 0;
    int parameter = 0;
    Element element = Element::F32;
  };

  std::shared_ptr<const Function> function_;
  uint32_t blocks_ = 0;
  std::vector<uint64_t> words_;
  std::vector<TensorMap> maps_;
  std::vector<uint32_t> starts_;
  mutable std::vector<void*> pointers_;  ///< Into the three above. Drivers take it as mutable, but only read it.
  std::vector<Scalar> scalars_;          ///< Like the starts, only with lists.
  std::vector<TensorRegion> regions_;
};

}  // namespace tkw
