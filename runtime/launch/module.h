#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "runtime/launch/binding.h"
#include "runtime/launch/device.h"
#include "runtime/launch/launch.h"
#include "runtime/module/manifest.h"

namespace tkw {

/// Compiled kernels, loaded on each device when it first launches one. It is safe to share between threads.
class Module {
 public:
  /// Throws `Error` if `text` is no module, or is damaged or too new.
  explicit Module(std::string text);

  const std::string& text() const { return text_; }
  const Manifest& manifest() const { return manifest_; }
  /// The module that it carries for other GPUs, or null. That may lack some of the kernels.
  const std::shared_ptr<const Module>& fallback() const { return fallback_; }

  /// `kernel` is one of the manifest's. The launch may outlive this module.
  Launch prepare(const std::shared_ptr<Device>& device, const KernelManifest& kernel, const Binding& binding,
                 const Neighbourhood& neighbourhood = {}) const {
    return prepare(device, kernel, std::span(&binding, 1), neighbourhood);
  }
  /// The same for the items of one launch of a kernel with lists.
  Launch prepare(const std::shared_ptr<Device>& device, const KernelManifest& kernel, std::span<const Binding> items,
                 const Neighbourhood& neighbourhood = {}) const;

 private:
  struct Loaded;

  std::shared_ptr<const Function> function(const std::shared_ptr<Device>& device, const Variant& variant,
                                           const LaunchShape& shape) const;

  std::string text_;
  Manifest manifest_;
  std::shared_ptr<const Module> fallback_;
  mutable std::mutex mutex_;
  mutable std::map<const Device*, std::shared_ptr<Loaded>> loaded_;
};

/// One kernel of a module.
struct Compiled {
  std::shared_ptr<const Module> module;
  const KernelManifest* kernel = nullptr;

  /// The same kernel in the module's fallback, if that has it.
  std::optional<Compiled> fallback() const;
  /// That one if `device` cannot run this one's code, and otherwise this one.
  Compiled on(const Device& device) const;

  Launch prepare(const std::shared_ptr<Device>& device, const Binding& binding,
                 const Neighbourhood& neighbourhood = {}) const {
    return module->prepare(device, *kernel, binding, neighbourhood);
  }
};

}  // namespace tkw
