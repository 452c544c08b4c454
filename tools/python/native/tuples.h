#pragma once

#include <nanobind/nanobind.h>

namespace tkw::python {

namespace nb = nanobind;

/// Of `item(0)`, `item(1)` and so on, with no list in between.
template <typename Item>
nb::tuple tuple_of(size_t count, const Item& item) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(count)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < count; ++i)
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i), nb::borrow(item(i)).release().ptr());
  return tuple;
}

}  // namespace tkw::python
