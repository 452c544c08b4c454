#include "tools/python/native/errors.h"

namespace tkw::python {

nb::object text_of(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

nb::object to_python(const tkw_diagnostic& found) {
  return nb::module_::import_("tkw._errors")
      .attr("Diagnostic")(found.severity, found.kind, text_of(found.file), found.line, found.column,
                          text_of(found.message), text_of(found.remedy));
}

void raise(const char* type, const std::string& message) {
  PyErr_SetString(nb::module_::import_("tkw._errors").attr(type).ptr(), message.c_str());
  throw nb::python_error();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::module_ errors = nb::module_::import_("tkw._errors");
    const nb::object message = text_of(error.what());
    nb::list diagnostics;
    for (const tkw_diagnostic& each : error.diagnostics()) diagnostics.append(to_python(each));
    const nb::object raised = [&] {
      switch (error.kind()) {
        case TKW_ERROR_COMPILE: return errors.attr("CompileError")(message, diagnostics);
        case TKW_ERROR_ARGUMENT: return errors.attr("ArgumentError")(message);
        case TKW_ERROR_MEMORY: return nb::handle(PyExc_MemoryError)(message);
        default: return errors.attr("Error")(message);
      }
    }();
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace tkw::python
