#include "runtime/api/arguments.h"

#include <fmt/format.h>

#include <cstdint>
#include <utility>

#include "runtime/launch/describe.h"
#include "runtime/launch/lists.h"
#include "runtime/module/forms.h"

namespace tkw::api {
namespace {

bool operator==(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes; }

std::string name_of(DLDataType dtype) {
  constexpr std::array kPrefixes = {"i", "u", "f", "handle", "bf", "complex"};
  if (dtype.code < kPrefixes.size() && dtype.lanes == 1) return fmt::format("{}{}", kPrefixes[dtype.code], dtype.bits);
  return fmt::format("(code {}, {} bits, {} lanes)", dtype.code, dtype.bits, dtype.lanes);
}

Element element_of(const Signature& signature, int index, DLDataType dtype) {
  const Parameter& parameter = signature.parameters[index];
  if (dtype == dtype_of(parameter.element)) return parameter.element;
  if (dtype == DLDataType{TKW_DLPACK_E2M1, 4, 2} && parameter.element == Element::E2M1) return parameter.element;
  for (int i = 0; i <= static_cast<int>(Element::F64); ++i) {
    if (const Element stored = storage_of(static_cast<Element>(i)); dtype == dtype_of(stored)) return stored;
  }
  refuse_mismatch(signature, index, "has type " + name_of(dtype));
}

TensorView view_of(const Signature& signature, int index, const DLTensor* tensor) {
  if (tensor == nullptr) refuse_argument(signature, index, "is a null tensor");
  const int rank = tensor->ndim;
  if (rank < 0 || rank > kMaxRank) refuse_mismatch(signature, index, fmt::format("has rank {}", rank));
  if (rank > 0 && tensor->shape == nullptr) refuse_argument(signature, index, "has a null shape");
  TensorView view = TensorView::dense(reinterpret_cast<uint64_t>(tensor->data) + tensor->byte_offset,
                                      element_of(signature, index, tensor->dtype), std::span(tensor->shape, rank));
  if (tensor->strides != nullptr) std::copy_n(tensor->strides, rank, view.strides.begin());
  return view;
}

std::vector<TensorView> views_of(const Signature& signature, int index, const tkw_argument& argument) {
  if (argument.kind == TKW_OMITTED) refuse_argument(signature, index, "is missing");
  if (argument.kind != TKW_LIST) refuse_mismatch(signature, index, "is no list");
  const tkw_list* list = argument.value.list;
  if (list == nullptr || (list->count > 0 && list->tensors == nullptr))
    refuse_argument(signature, index, "is a null list");
  if (list->count > INT32_MAX) refuse_argument(signature, index, "has 2^31 tensors or more");
  std::vector<TensorView> views;
  views.reserve(list->count);
  for (int item = 0; std::cmp_less(item, list->count); ++item) {
    const auto read = [&](const Signature& named) { return view_of(named, index, &list->tensors[item]); };
    views.push_back(check_item(signature, item, read));
  }
  return views;
}

/// Of an argument that has been checked.
std::span<const DLTensor> tensors_of(const tkw_argument& argument) {
  if (argument.kind == TKW_LIST) return {argument.value.list->tensors, argument.value.list->count};
  return {argument.kind == TKW_TENSOR ? argument.value.tensor : nullptr, argument.kind == TKW_TENSOR ? 1U : 0U};
}

/// A GPU's ordinal, or `kHost`.
int place_of(const Signature& signature, int index, DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return kHost;
  const bool is_cuda = device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
  if (is_cuda && device.device_id >= 0) return device.device_id;
  refuse_argument(signature, index,
                  fmt::format("is on DLPack device ({}, {}), which is neither the CPU nor a CUDA GPU",
                              static_cast<int>(device.device_type), device.device_id));
}

}  // namespace

FormCall call_of_form(const tkw_kernel& kernel, const tkw_argument* given, size_t count) {
  if (count > 0) required(given, "arguments");
  const std::vector<Parameter>& parameters = kernel.signature.parameters;
  // The message about too many should count the parameters that the caller knows of.
  if (count > parameters.size()) return {kernel, {given, given + count}};
  std::vector<tkw_argument> kept;
  std::vector<std::string> absent;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const tkw_argument argument = i < count ? given[i] : tkw_argument{};
    parameters[i].optional&& argument.kind == TKW_OMITTED ? absent.push_back(parameters[i].name)
                                                          : kept.push_back(argument);
  }
  if (absent.empty()) return {kernel, std::move(kept)};
  const auto form = kernel.forms.find(form_name(kernel.signature.name, absent));
  if (form == kernel.forms.end())
    throw Error("the module is damaged: it lacks " + form_name(kernel.signature.name, absent));
  return {*form->second, std::move(kept)};
}

std::vector<Argument> read_arguments(const tkw_kernel& kernel, const tkw_argument* given, size_t count) {
  if (count > 0) required(given, "arguments");
  std::vector<Argument> arguments(std::max(count, kernel.parameters.size()));
  for (int i = 0; i < static_cast<int>(std::min(count, kernel.parameters.size())); ++i) {
    switch (given[i].kind) {
      case TKW_OMITTED: break;
      case TKW_TENSOR: arguments[i] = view_of(kernel.signature, i, given[i].value.tensor); break;
      case TKW_LIST:
        if (!kernel.signature.parameters[i].is_list) refuse_mismatch(kernel.signature, i, "is a list");
        break;
      case TKW_INTEGER: arguments[i] = Number(given[i].value.integer); break;
      case TKW_REAL: arguments[i] = Number(given[i].value.real); break;
      default: refuse_argument(kernel.signature, i, "has an unknown `kind`");
    }
  }
  return arguments;
}

std::vector<Binding> read_items(const tkw_kernel& kernel, std::span<const tkw_argument> given) {
  const Signature& signature = kernel.signature;
  std::vector<Argument> shared = read_arguments(kernel, given.data(), given.size());
  Lists lists;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    if (signature.parameters[i].is_list)
      lists[i] = views_of(signature, i, i < std::ssize(given) ? given[i] : tkw_argument{});
  }
  return bind_items(signature, std::move(shared), lists);
}

Binding read_item(const tkw_kernel& kernel, std::span<const tkw_argument> given, int item) {
  std::vector<Argument> arguments = read_arguments(kernel, given.data(), given.size());
  for (int i = 0; i < std::ssize(given); ++i) {
    if (given[i].kind == TKW_LIST) arguments[i] = view_of(kernel.signature, i, &tensors_of(given[i])[item]);
  }
  return check_item(kernel.signature, item, [&](const Signature& named) { return bind_arguments(named, arguments); });
}

int common_place(const Signature& signature, std::span<const tkw_argument> arguments) {
  const auto name = [](int place) { return place == kHost ? "cpu" : fmt::format("cuda:{}", place); };
  std::optional<int> first;
  int common = kHost;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const std::span<const DLTensor> tensors = tensors_of(arguments[i]);
    for (int item = 0; item < std::ssize(tensors); ++item) {
      const int place =
          check_item(signature, item, [&](const Signature& named) { return place_of(named, i, tensors[item].device); });
      if (first && place != common) {
        refuse_argument(with_item_names(signature, item), i,
                        fmt::format("is on device {}, but '{}' is on {}", name(place),
                                    item_name(signature.parameters[*first], 0), name(common)));
      }
      first = first.value_or(i);
      common = place;
    }
  }
  return common;
}

}  // namespace tkw::api
