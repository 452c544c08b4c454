// C++17 over tkw/runtime.h: handles own what they point to, and failures are exceptions.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <optional>
#include "tkw/runtime.h"

namespace tkw {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  /// Takes ownership.
  explicit Error(tkw_error* error) : std::runtime_error(tkw_error_message(error)), error_(error, tkw_error_free) {}

  tkw_error_kind kind() const { return tkw_error_get_kind(error_.get()); }
  /// Their strings live as long as this error.
  std::vector<tkw_diagnostic> diagnostics() const {
    std::vector<tkw_diagnostic> all;
    while (const tkw_diagnostic* next = tkw_error_diagnostic(error_.get(), all.size())) all.push_back(*next);
    return all;
  }

 private:
  std::shared_ptr<tkw_error> error_;
};

inline void check(tkw_error* error) {
  if (error != nullptr) throw Error(error);
}

// The bits of the floats that C++ lacks.
enum class f16 : uint16_t {};
enum class bf16 : uint16_t {};
enum class e4m3 : uint8_t {};
enum class e5m2 : uint8_t {};
enum class e8m0 : uint8_t {};

template <typename T>
constexpr DLDataType dtype_of() {
  constexpr auto with_code = [](int code) { return DLDataType{static_cast<uint8_t>(code), 8 * sizeof(T), 1}; };
  if constexpr (std::is_same_v<T, bool>) {
    return with_code(TKW_DLPACK_BOOL);
  } else if constexpr (std::is_integral_v<T>) {
    return with_code(std::is_signed_v<T> ? kDLInt : kDLUInt);
  } else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, f16>) {
    return with_code(kDLFloat);
  } else if constexpr (std::is_same_v<T, bf16>) {
    return with_code(kDLBfloat);
  } else if constexpr (std::is_same_v<T, e8m0>) {
    return with_code(TKW_DLPACK_E8M0);
  } else {
    static_assert(std::is_same_v<T, e4m3> || std::is_same_v<T, e5m2>, "not an element type");
    return with_code(std::is_same_v<T, e4m3> ? TKW_DLPACK_E4M3 : TKW_DLPACK_E5M2);
  }
}

inline constexpr DLDevice kCpu = {kDLCPU, 0};
constexpr DLDevice gpu(int ordinal = 0) { return {kDLCUDA, ordinal}; }

/// A typed view of memory that it does not own. Strides count elements.
template <typename T, size_t Rank>
struct Tensor {
  using Extents = std::array<int64_t, Rank>;

  Tensor(DLDevice where, T* first, Extents extents, Extents steps)
      : device(where), data(first), shape(extents), strides(steps) {}
  /// Dense, with the last axis contiguous.
  Tensor(DLDevice where, T* first, Extents extents) : Tensor(where, first, extents, {}) {
    for (size_t axis = Rank; axis > 0; --axis) strides[axis - 1] = axis == Rank ? 1 : strides[axis] * shape[axis];
  }
  template <typename U, typename = std::enable_if_t<std::is_same_v<const U, T>>>
  Tensor(const Tensor<U, Rank>& other) : Tensor(other.device, other.data, other.shape, other.strides) {}

  DLDevice device;
  T* data;
  Extents shape;
  Extents strides;
};

template <typename T>
inline constexpr bool kIsTensor = std::is_same_v<T, DLTensor>;
template <typename T, size_t Rank>
inline constexpr bool kIsTensor<Tensor<T, Rank>> = true;

/// A number, a tensor, a `std::vector` of tensors for a list, or `{}` for a scalar's default or an optional tensor that
/// is left out. It points into a tensor's shape, so make it within the call.
class Argument {
 public:
  Argument() = default;
  Argument(const DLTensor& tensor) : argument_{TKW_TENSOR, {}}, tensor_(tensor) {}

  template <typename T, size_t Rank>
  Argument(const Tensor<T, Rank>& view)
      : Argument(DLTensor{const_cast<std::remove_const_t<T>*>(view.data), view.device, Rank,
                          dtype_of<std::remove_const_t<T>>(), const_cast<int64_t*>(view.shape.data()),
                          const_cast<int64_t*>(view.strides.data()), 0}) {}

  template <typename View, typename = std::enable_if_t<kIsTensor<View>>>
  Argument(const std::vector<View>& views) : argument_{TKW_LIST, {}} {
    const auto list = std::make_shared<List>();
    list->tensors.reserve(views.size());
    for (const View& view : views) list->tensors.push_back(Argument(view).tensor_);
    list->described = {list->tensors.data(), list->tensors.size()};
    argument_.value.list = &list->described;
    list_ = list;
  }

  Argument(std::nullopt_t /*none*/) {}
  template <typename T, size_t Rank>
  Argument(const std::optional<Tensor<T, Rank>>& view) : Argument(view ? Argument(*view) : Argument()) {}
  template <typename View, typename = std::enable_if_t<kIsTensor<View>>>
  Argument(const std::optional<std::vector<View>>& views) : Argument(views ? Argument(*views) : Argument()) {}
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Argument(T number) : argument_{std::is_integral_v<T> ? TKW_INTEGER : TKW_REAL, {}} {
    if constexpr (std::is_integral_v<T>) {
      argument_.value.integer = static_cast<int64_t>(number);
    } else {
      argument_.value.real = number;
    }
  }

  operator tkw_argument() const {
    return argument_.kind == TKW_TENSOR ? tkw_argument{TKW_TENSOR, {&tensor_}} : argument_;
  }

 private:
  struct List {
    std::vector<DLTensor> tensors;
    tkw_list described{};
  };

  tkw_argument argument_{};
  DLTensor tensor_{};
  std::shared_ptr<const List> list_;
};

/// Memory for a program's temps: see `tkw_launch_options`. By default the runtime finds some.
struct Workspace {
  void* data = nullptr;
  size_t size = 0;
};

/// A launch that keeps its checks, code and tensor maps.
class Prepared {
 public:
  /// Takes ownership.
  explicit Prepared(tkw_prepared* prepared) : prepared_(prepared, tkw_prepared_free) {}

  void launch(void* stream = nullptr, Workspace workspace = {}) const {
    const tkw_launch_options options = {sizeof options, stream, 0, workspace.data, workspace.size, nullptr, nullptr};
    check(tkw_prepared_launch(get(), &options));
  }
  size_t workspace_size() const { return tkw_prepared_workspace_size(get()); }
  std::string_view text() const { return tkw_prepared_text(get()); }
  const tkw_prepared* get() const { return prepared_.get(); }

 private:
  std::shared_ptr<tkw_prepared> prepared_;
};

/// A kernel or a program. It keeps its module alive.
class Kernel {
 public:
  explicit Kernel(std::shared_ptr<const tkw_kernel> kernel) : kernel_(std::move(kernel)) {}

  std::string_view name() const { return tkw_kernel_name(get()); }

  void launch(const std::vector<Argument>& arguments, void* stream = nullptr, Workspace workspace = {}) const {
    const std::vector<tkw_argument> list(arguments.begin(), arguments.end());
    const tkw_launch_options options = {sizeof options, stream, 0, workspace.data, workspace.size, nullptr, nullptr};
    check(tkw_launch(get(), list.data(), list.size(), &options));
  }

  size_t workspace_size(const std::vector<Argument>& arguments) const {
    const std::vector<tkw_argument> list(arguments.begin(), arguments.end());
    size_t size = 0;
    check(tkw_workspace_size(get(), list.data(), list.size(), &size));
    return size;
  }

  Prepared prepare(const std::vector<Argument>& arguments) const {
    const std::vector<tkw_argument> list(arguments.begin(), arguments.end());
    tkw_prepared* prepared = nullptr;
    check(tkw_prepare(get(), list.data(), list.size(), &prepared));
    return Prepared(prepared);
  }

  const tkw_kernel* get() const { return kernel_.get(); }

 private:
  std::shared_ptr<const tkw_kernel> kernel_;
};

/// Copies share one module.
class Module {
 public:
  /// Takes ownership.
  explicit Module(tkw_module* module) : module_(module, tkw_module_free) {}

  static Module load(std::string_view text) {
    tkw_module* module = nullptr;
    check(tkw_module_load(text.data(), text.size(), &module));
    return Module(module);
  }

  static Module load_file(const std::string& path) {
    tkw_module* module = nullptr;
    check(tkw_module_load_file(path.c_str(), &module));
    return Module(module);
  }

  Kernel kernel(const std::string& name) const {
    const tkw_kernel* kernel = nullptr;
    check(tkw_module_find(get(), name.c_str(), &kernel));
    return Kernel({module_, kernel});
  }

  std::vector<Kernel> kernels() const {
    std::vector<Kernel> all;
    while (const tkw_kernel* next = tkw_module_kernel(get(), all.size())) all.push_back(Kernel({module_, next}));
    return all;
  }

  /// What `load` takes; empty if the module compiles each launch just in time.
  std::string_view text() const { return tkw_module_text(get()) != nullptr ? tkw_module_text(get()) : ""; }
  const tkw_module* get() const { return module_.get(); }

 private:
  std::shared_ptr<tkw_module> module_;
};

}  // namespace v1
}  // namespace tkw
