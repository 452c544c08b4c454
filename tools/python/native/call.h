#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <tkw/runtime.hpp>
#include <vector>

namespace tkw::python {

namespace nb = nanobind;

struct ExchangeApi;
class PyTorch;

/// The values of one call, in the order of the kernel's parameters, and the arguments that they stand for.
class Call {
 public:
  Call(const Kernel& kernel, const nb::args& positional, const nb::kwargs& named);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// None where nothing was given.
  nb::list values() const;

  /// Reads numbers, arrays of the libraries that offer DLPack's C exchange, and the `Exported` tuples that
  /// `tkw._arrays` makes of the others. Gives false if a tensor is omitted or is none of these.
  bool read();
  /// Reads numbers, and a shape for each tensor that is given.
  void read_shapes();

  const tkw_argument* arguments() const { return arguments_.data(); }
  size_t count() const { return arguments_.size(); }
  /// The current stream of the library that the tensors come from, if it tells.
  void* stream() const;

  /// Takes memory for a program's temps from the library of the first tensor, and keeps it until this call is
  /// destroyed. The library orders its next use after the launch, or else the launch waits.
  Workspace allocate(size_t bytes, void* stream);

  /// Whether autograd would record an operation on these tensors.
  bool is_recorded() const;
  /// Tells the tensors' library which of them the kernel has written.
  void mark_written() const;

 private:
  struct Slot {
    const tkw_parameter* parameter = nullptr;
    nb::handle value = Py_None;
    nb::handle array;                  ///< That `tensor` describes. It differs from `value` if that holds a capsule.
    const PyTorch* pytorch = nullptr;  ///< If the array is one of its tensors.
    DLTensor tensor{};
    std::vector<int64_t> shape;
  };

  void place(const nb::args& positional);
  void place(const nb::kwargs& named);
  tkw_argument read_scalar(const Slot& slot) const;
  bool read_tensor(Slot& slot);
  void borrow(Slot& slot, const ExchangeApi& api);
  void read_capsule(Slot& slot) const;
  void check_memory(const Slot& slot) const;
  [[noreturn]] void refuse_export(const Slot& slot, const nb::python_error& reason) const;
  [[noreturn]] void refuse(const Slot& slot, const std::string& fault) const;
  [[noreturn]] void refuse_call(const std::string& fault) const;

  const Kernel& kernel_;
  std::vector<Slot> slots_;
  std::vector<tkw_argument> arguments_;
  nb::handle last_type_;
  const ExchangeApi* last_api_ = nullptr;  ///< Of that type.
  const ExchangeApi* streams_ = nullptr;
  DLDevice device_{};
  std::shared_ptr<void> workspace_;
};

/// Raises the exception of that name in `tkw._errors`.
[[noreturn]] void raise(const char* type, const std::string& message);

}  // namespace tkw::python
