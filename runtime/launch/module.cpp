#include "runtime/launch/module.h"

#include <fmt/format.h>

#include <charconv>
#include <tuple>

#include "runtime/module/error.h"
#include "runtime/module/fallback.h"
#include "runtime/module/validate.h"

namespace tkw {
namespace {

/// Finds a module that was cut short without loading it. LLVM closes an entry with a brace that starts a line.
void check_entry(std::string_view ptx, const std::string& entry) {
  const size_t start = ptx.find(".entry " + entry);
  require_intact(start != std::string_view::npos && ptx.find("\n}", start) != std::string_view::npos,
                 fmt::format("the code of '{}' is missing or cut short", entry));
}

bool are_same(const KernelManifest& a, const KernelManifest& b) {
  return a.signature.name == b.signature.name && a.stage == b.stage;
}

/// PTX runs on its own generation and on later ones, but that of a target such as "sm_90a" only on its own.
bool can_run(const Device& device, std::string_view target) {
  int needed = 0;
  const std::string_view number = target.substr(target.find('_') + 1);
  std::from_chars(number.data(), number.data() + number.size(), needed);
  return device.capability() == 0 ||
         (target.ends_with('a') ? device.capability() == needed : device.capability() >= needed);
}

void check_suits(const Device& device, const std::string& target, const Signature& kernel, const Variant& variant) {
  constexpr std::string_view kRemedy = "compile it for this GPU, or for the target `any`";
  if (!can_run(device, target)) {
    throw Error(fmt::format("{} was compiled for {}, but this GPU is an sm_{}: {}", kernel.name, target,
                            device.capability(), kRemedy));
  }
  if (variant.shared_bytes <= device.shared_bytes()) return;
  throw Error(
      fmt::format("{} was compiled for {} and needs {} bytes of shared memory, but this GPU is an sm_{} with {}: {}",
                  kernel.name, target, variant.shared_bytes, device.capability(), device.shared_bytes(), kRemedy));
}

}  // namespace

/// Each member needs those above it.
struct Module::Loaded {
  std::shared_ptr<Device> device;
  std::unique_ptr<Program> program;
  /// By cluster size and `LaunchShape::is_beside` too.
  std::map<std::tuple<const Variant*, int, bool>, std::unique_ptr<Function>> functions;
};

Module::Module(std::string text) : text_(std::move(text)), manifest_(read_manifest(text_)) {
  for (const KernelManifest& kernel : manifest_.kernels) {
    for (const Variant& variant : kernel.variants) check_entry(text_, variant.entry);
  }
  if (!manifest_.has_fallback) return;
  std::string carried = extract_fallback(text_);
  // Each further fallback lies one comment deeper.
  constexpr size_t kMostTargets = 16;
  require_intact(carried.find("\n" + std::string(kMostTargets * 2, '/')) == std::string::npos,
                 "it has too many fallbacks");
  fallback_ = std::make_shared<Module>(std::move(carried));
  for (const KernelManifest& other : fallback_->manifest().kernels) {
    for (const KernelManifest& kernel : manifest_.kernels) {
      if (are_same(kernel, other))
        require_intact(are_alike(kernel.signature, other.signature), "its fallback takes other arguments");
    }
  }
}

std::shared_ptr<const Function> Module::function(const std::shared_ptr<Device>& device, const Variant& variant,
                                                 const LaunchShape& shape) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Loaded>& loaded = loaded_[device.get()];
  if (!loaded) loaded = std::make_shared<Loaded>(Loaded{.device = device, .program = device->load(text_)});
  std::unique_ptr<Function>& function = loaded->functions[{&variant, shape.cluster_size, shape.is_beside}];
  if (!function) function = loaded->program->function(variant.entry, shape);
  return {loaded, function.get()};
}

Launch Module::prepare(const std::shared_ptr<Device>& device, const KernelManifest& kernel,
                       std::span<const Binding> items, const Neighbourhood& neighbourhood) const {
  const Variant& variant = choose_variant(kernel, items[0]);
  check_suits(*device, manifest_.target, kernel.signature, variant);
  LaunchShape shape = launch_shape(variant, items[0]);
  shape.is_beside = neighbourhood.is_beside != 0;
  return {*device, function(device, variant, shape), kernel.signature, variant, items, neighbourhood};
}

std::optional<Compiled> Compiled::fallback() const {
  if (!module->fallback()) return std::nullopt;
  for (const KernelManifest& other : module->fallback()->manifest().kernels) {
    if (are_same(*kernel, other)) return Compiled{module->fallback(), &other};
  }
  return std::nullopt;
}

Compiled Compiled::on(const Device& device) const {
  const std::optional<Compiled> next = fallback();
  const auto fits = [&](const Variant& variant) { return variant.shared_bytes <= device.shared_bytes(); };
  const bool suits = can_run(device, module->manifest().target) && std::ranges::all_of(kernel->variants, fits);
  return suits || !next ? *this : next->on(device);
}

}  // namespace tkw
