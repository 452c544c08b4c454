#include "runtime/api/arguments.h"

#include <fmt/format.h>

#include "runtime/launch/describe.h"
#include "runtime/module/forms.h"

namespace tkw::api {
namespace {

bool operator==(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes; }

std::string name_of(DLDataType dtype) {
  constexpr std::array kPrefixes = {"i", "u", "f", "handle", "bf", "complex"};
  if (dtype.code < kPrefixes.size() && dtype.lanes == 1) return fmt::format("{}{}", kPrefixes[dtype.code], dtype.bits);
  return fmt::format("(code {}, {} bits, {} lanes)", dtype.code, dtype.bits, dtype.lanes);
}

Element element_of(const tkw_kernel& kernel, int index, DLDataType dtype) {
  const Parameter& parameter = kernel.signature.parameters[index];
  if (dtype == kernel.parameters[index].dtype) return parameter.element;
  if (dtype == DLDataType{TKW_DLPACK_E2M1, 4, 2} && parameter.element == Element::E2M1) return parameter.element;
  for (int i = 0; i <= static_cast<int>(Element::F64); ++i) {
    if (const Element stored = storage_of(static_cast<Element>(i)); dtype == dtype_of(stored)) return stored;
  }
  refuse_mismatch(kernel.signature, index, "has type " + name_of(dtype));
}

TensorView view_of(const tkw_kernel& kernel, int index, const DLTensor* tensor) {
  if (tensor == nullptr) refuse_argument(kernel.signature, index, "is a null tensor");
  const int rank = tensor->ndim;
  if (rank < 0 || rank > kMaxRank) refuse_mismatch(kernel.signature, index, fmt::format("has rank {}", rank));
  if (rank > 0 && tensor->shape == nullptr) refuse_argument(kernel.signature, index, "has a null shape");
  TensorView view = TensorView::dense(reinterpret_cast<uint64_t>(tensor->data) + tensor->byte_offset,
                                      element_of(kernel, index, tensor->dtype), std::span(tensor->shape, rank));
  if (tensor->strides != nullptr) std::copy_n(tensor->strides, rank, view.strides.begin());
  return view;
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
      case TKW_TENSOR: arguments[i] = view_of(kernel, i, given[i].value.tensor); break;
      case TKW_INTEGER: arguments[i] = Number(given[i].value.integer); break;
      case TKW_REAL: arguments[i] = Number(given[i].value.real); break;
      default: refuse_argument(kernel.signature, i, "has an unknown `kind`");
    }
  }
  return arguments;
}

int common_place(const Signature& signature, std::span<const tkw_argument> arguments) {
  const auto name = [](int place) { return place == kHost ? "cpu" : fmt::format("cuda:{}", place); };
  std::optional<int> first;
  int common = kHost;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i].kind != TKW_TENSOR) continue;
    const int place = place_of(signature, i, arguments[i].value.tensor->device);
    if (first && place != common) {
      refuse_argument(signature, i,
                      fmt::format("is on device {}, but '{}' is on {}", name(place), signature.parameters[*first].name,
                                  name(common)));
    }
    first = first.value_or(i);
    common = place;
  }
  return common;
}

}  // namespace tkw::api
