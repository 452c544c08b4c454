#include "runtime/launch/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/launch/describe.h"
#include "runtime/module/entry_layout.h"
#include "runtime/module/error.h"

namespace tkw {
namespace {

static_assert(std::endian::native == std::endian::little, "a 32-bit parameter is the first half of its word");

constexpr int64_t kMaxCluster = 16;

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
  if (clusters < 0 || clusters > kMostGridBlocks / cluster_size) {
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

std::vector<TensorRegion> regions_of(const Signature& signature, std::span<const Binding> items) {
  std::vector<TensorRegion> regions;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!parameter.is_tensor) continue;
    for (const Binding& each : parameter.is_list ? items : items.first(1)) {
      const TensorView& view = each.tensor(i);
      regions.push_back({.name = item_name(parameter, each.item),
                         .address = view.address,
                         .element_bits = 8 * storage_bytes(view.element),
                         .extents = {view.extents.begin(), view.extents.begin() + view.rank},
                         .strides = {view.strides.begin(), view.strides.begin() + view.rank},
                         .writable = parameter.access != Access::In});
    }
  }
  return regions;
}

}  // namespace

const Variant* find_variant(const KernelManifest& kernel, const Binding& binding) {
  const auto holds = [&](const Variant& variant) { return failed_condition(variant, binding) == nullptr; };
  const auto found = std::ranges::find_if(kernel.variants, holds);
  return found != kernel.variants.end() ? &*found : nullptr;
}

const Variant& choose_variant(const KernelManifest& kernel, const Binding& binding) {
  if (const Variant* variant = find_variant(kernel, binding)) return *variant;
  require_intact(!kernel.variants.empty(), "a kernel has no variant");
  const Formula& failed = *failed_condition(kernel.variants.back(), binding);
  throw ArgumentError(fmt::format("no variant of {} takes these arguments: the most general needs {}",
                                  kernel.signature.name,
                                  describe(with_item_names(kernel.signature, binding.item), failed, binding)));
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
               const Variant& variant, std::span<const Binding> items, const Neighbourhood& neighbourhood)
    : function_(std::move(function)) {
  for (const Binding& item : items) {
    if (variant.items > 0) starts_.push_back(blocks_);
    blocks_ += grid_size(*function_, signature, variant, item);
  }
  if (blocks_ == 0) return;

  const auto is_array = [&](const EntryArgument& each) { return variant.items > 0 && is_per_item(signature, each); };
  const auto length_of = [&](const EntryArgument& each) { return is_array(each) ? variant.items : 1; };
  size_t maps = 0;
  size_t words = 0;
  for (const EntryArgument& each : variant.arguments)
    (std::holds_alternative<TensorMapSpec>(each) ? maps : words) += length_of(each);
  maps_.resize(maps);
  words_.resize(words);
  pointers_.reserve(variant.arguments.size() + 1);

  TensorMap* map = maps_.data();
  uint64_t* word = words_.data();
  for (const EntryArgument& argument : variant.arguments) {
    const std::span<const Binding> own = is_array(argument) ? items : items.first(1);
    if (const auto* scalar = std::get_if<ScalarArgument>(&argument); scalar != nullptr && variant.items > 0)
      scalars_.push_back({pointers_.size(), scalar->parameter, signature.parameters[scalar->parameter].element});
    if (const auto* spec = std::get_if<TensorMapSpec>(&argument)) {
      std::ranges::transform(
          own, map, [&](const Binding& item) { return device.encode(shape_of(*spec, item.tensor(spec->parameter))); });
      pointers_.push_back(std::exchange(map, map + length_of(argument)));
    } else {
      std::ranges::transform(own, word,
                             [&](const Binding& item) { return word_of(argument, signature, item, neighbourhood); });
      pointers_.push_back(std::exchange(word, word + length_of(argument)));
    }
  }
  if (variant.items > 0) {
    const int cluster_size = launch_shape(variant, items[0]).cluster_size;
    starts_.resize(variant.items + 1, blocks_);
    for (uint32_t& start : starts_) start /= cluster_size;
    pointers_.push_back(starts_.data());
  }
  if (device.checks_accesses()) regions_ = regions_of(signature, items);
}

void Launch::run(void* stream) const {
  if (blocks_ > 0) function_->launch(blocks_, pointers_, regions_, stream);
}

void Launch::run_with_scalars(const Binding& others, void* stream) const {
  std::vector<void*> pointers = pointers_;
  std::vector<uint64_t> words;
  words.reserve(scalars_.size());
  for (const auto& [argument, parameter, element] : scalars_)
    pointers[argument] = &words.emplace_back(scalar_bits(element, others.scalar(parameter)));
  if (blocks_ > 0) function_->launch(blocks_, pointers, regions_, stream);
}

}  // namespace tkw
