#include "runtime/launch/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "runtime/launch/describe.h"
#include "runtime/module/error.h"

namespace tkw {
namespace {

static_assert(std::endian::native == std::endian::little, "a 32-bit parameter is the first half of its word");

constexpr int64_t kMaxCluster = 16;
constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

const Formula* failed_condition(const Variant& variant, const Binding& binding) {
  for (const Formula& condition : variant.conditions) {
    if (!is_true(binding.evaluate(condition))) return &condition;
  }
  return nullptr;
}

uint32_t grid_size(const Function& function, const Signature& signature, const Variant& variant,
                   const Binding& binding) {
  const int cluster_size = launch_shape(variant, binding).cluster_size;
  int64_t clusters = binding.evaluate_integer(variant.clusters);
  if (clusters > 0 && variant.persistent) clusters = std::min<int64_t>(clusters, function.resident_clusters());
  if (clusters < 0 || clusters > kMaxBlocks / cluster_size) {
    throw ArgumentError(
        fmt::format("{} needs more than the 2^31-1 blocks that a grid can have: its workgroups number {}",
                    signature.name, describe(signature, variant.clusters, binding)));
  }
  return static_cast<uint32_t>(clusters * cluster_size);
}

TensorMapShape shape_of(const TensorMapSpec& spec, const TensorView& tensor) {
  TensorMapShape shape{.element = storage_of(tensor.element),
                       .address = tensor.address,
                       .rank = static_cast<int>(spec.axes.size()),
                       .swizzle_bytes = spec.swizzle_bytes};
  for (int i = 0; i < shape.rank; ++i) {
    shape.extents[i] = tensor.extents[spec.axes[i]];
    shape.strides[i] = (i == 0 ? 1 : tensor.strides[spec.axes[i]]) * storage_bytes(tensor.element);
    if (!spec.steps.empty()) shape.steps[i] = spec.steps[i];
    shape.box[i] = spec.box[i] * shape.steps[i];
  }
  return shape;
}

uint64_t word_of(const EntryArgument& argument, const Signature& signature, const Binding& binding,
                 const Neighbourhood& neighbourhood) {
  if (const auto* word = std::get_if<NeighbourhoodArgument>(&argument))
    return std::bit_cast<std::array<uint64_t, Neighbourhood::kWords>>(neighbourhood)[word->index];
  if (const auto* pointer = std::get_if<PointerArgument>(&argument)) return binding.tensor(pointer->parameter).address;
  if (const auto* scalar = std::get_if<ScalarArgument>(&argument)) {
    return scalar_bits(signature.parameters[scalar->parameter].element, binding.scalar(scalar->parameter));
  }
  return binding.evaluate_integer(std::get<FormulaArgument>(argument).formula);
}

std::vector<TensorRegion> regions_of(const Signature& signature, const Binding& binding) {
  std::vector<TensorRegion> regions;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!parameter.is_tensor) continue;
    const TensorView& view = binding.tensor(i);
    regions.push_back({.name = parameter.name,
                       .address = view.address,
                       .element_bits = 8 * storage_bytes(view.element),
                       .extents = {view.extents.begin(), view.extents.begin() + view.rank},
                       .strides = {view.strides.begin(), view.strides.begin() + view.rank},
                       .writable = parameter.access != Access::In});
  }
  return regions;
}

}  // namespace

const Variant& choose_variant(const KernelManifest& kernel, const Binding& binding) {
  const Formula* failed = nullptr;
  for (const Variant& variant : kernel.variants) {
    failed = failed_condition(variant, binding);
    if (failed == nullptr) return variant;
  }
  require_intact(failed != nullptr, "a kernel has no variant");
  throw ArgumentError(fmt::format("no variant of {} takes these arguments: the most general needs {}",
                                  kernel.signature.name, describe(kernel.signature, *failed, binding)));
}

LaunchShape launch_shape(const Variant& variant, const Binding& binding) {
  const int64_t cluster_size = binding.evaluate_integer(variant.cluster_size);
  require_intact(cluster_size >= 1 && cluster_size <= kMaxCluster, "a cluster has an impossible size");
  return {.threads = variant.threads,
          .shared_bytes = variant.shared_bytes,
          .cluster_size = static_cast<int>(cluster_size),
          .clustered = variant.cluster_size.as_integer() != 1,
          .overlaps = variant.overlaps,
          .is_joined = variant.is_joined};
}

Launch::Launch(const Device& device, std::shared_ptr<const Function> function, const Signature& signature,
               const Variant& variant, const Binding& binding, const Neighbourhood& neighbourhood)
    : function_(std::move(function)), blocks_(grid_size(*function_, signature, variant, binding)) {
  if (blocks_ == 0) return;
  const auto is_map = [](const EntryArgument& argument) { return std::holds_alternative<TensorMapSpec>(argument); };
  maps_.reserve(std::ranges::count_if(variant.arguments, is_map));
  words_.reserve(variant.arguments.size());
  pointers_.reserve(variant.arguments.size());
  for (const EntryArgument& argument : variant.arguments) {
    if (const auto* spec = std::get_if<TensorMapSpec>(&argument)) {
      pointers_.push_back(&maps_.emplace_back(device.encode(shape_of(*spec, binding.tensor(spec->parameter)))));
    } else {
      pointers_.push_back(&words_.emplace_back(word_of(argument, signature, binding, neighbourhood)));
    }
  }
  if (device.checks_accesses()) regions_ = regions_of(signature, binding);
}

void Launch::run(void* stream) const {
  if (blocks_ > 0) function_->launch(blocks_, pointers_, regions_, stream);
}

}  // namespace tkw
