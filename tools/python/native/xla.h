#pragma once

#include <cstdint>
#include <tkw/runtime.hpp>

/// Launches from XLA's foreign function interface. They run on XLA's threads, without Python.
namespace tkw::python::xla {

/// How a call's attribute gives an argument. That is an array of `int64_t`: the number of the kernel, and then for each
/// parameter one of these and a value.
enum class Source : uint8_t { Omitted, Operand, Result, Integer, RealBits };

/// The number by which calls know the kernel. It is kept for good, since nothing says when their executables go.
int64_t enrol(Kernel kernel);

/// An `XLA_FFI_Handler*`.
void* handler(bool is_for_gpu);

}  // namespace tkw::python::xla
