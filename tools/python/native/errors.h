#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <string>
#include <string_view>
#include <tkw/runtime.hpp>

namespace tkw::python {

namespace nb = nanobind;

/// Messages quote source, which may not be UTF-8.
nb::object text_of(std::string_view bytes);
nb::object to_python(const tkw_diagnostic& found);

/// Raises the exception of that name in `tkw._errors`.
[[noreturn]] void raise(const char* type, const std::string& message);

/// Sets Python's exception for an `Error`, and lets any other pass.
void translate(const std::exception_ptr& thrown, void* payload);

/// The body of a type's slot, which must not throw.
template <typename Body>
PyObject* guarded(const Body& body) try {
  return body().release().ptr();
} catch (nb::python_error& error) {
  error.restore();
  return nullptr;
} catch (const Error&) {
  translate(std::current_exception(), nullptr);
  return nullptr;
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, error.what());
  return nullptr;
}

}  // namespace tkw::python
