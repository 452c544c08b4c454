#include "runtime/module/entry_layout.h"

#include <variant>

namespace tkw {
namespace {

constexpr int kTensorMapBytes = 128;

}  // namespace

bool is_per_item(const Signature& signature, const EntryArgument& argument) {
  if (const auto* pointer = std::get_if<PointerArgument>(&argument))
    return signature.parameters[pointer->parameter].is_list;
  if (const auto* map = std::get_if<TensorMapSpec>(&argument)) return signature.parameters[map->parameter].is_list;
  return std::holds_alternative<FormulaArgument>(argument) && signature.has_lists();
}

int argument_bytes(const Signature& signature, const EntryArgument& argument) {
  if (std::holds_alternative<TensorMapSpec>(argument)) return kTensorMapBytes;
  const auto* scalar = std::get_if<ScalarArgument>(&argument);
  return scalar != nullptr && bits_of(signature.parameters[scalar->parameter].element) < 64 ? 4 : 8;
}

int64_t parameter_bytes(const Signature& signature, const Variant& variant) {
  int64_t bytes = 0;
  for (const EntryArgument& argument : variant.arguments) {
    const int64_t size = argument_bytes(signature, argument);
    const int64_t start = (bytes + size - 1) / size * size;
    bytes = start + (size * (is_per_item(signature, argument) ? variant.items : 1));
  }
  return bytes + (variant.items > 0 ? int64_t{sizeof(uint32_t)} * (variant.items + 1) : 0);
}

void make_room_for_items(const Signature& signature, Variant& variant) {
  variant.items = signature.has_lists() ? kMostItems : 0;
  while (variant.items > 1 && parameter_bytes(signature, variant) > kMostParameterBytes) --variant.items;
}

}  // namespace tkw
