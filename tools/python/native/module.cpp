// `tkw._native`. A call never leaves C++ if its tensors are all given, offer DLPack's C exchange and need no gradient.
// Any other goes to `tkw._calls`, which comes back with plain capsules.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <tkw/compiler.hpp>

#include "tools/python/native/call.h"

namespace tkw::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// Messages quote source, which may not be UTF-8.
nb::object text_of(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

nb::object to_python(const tkw_diagnostic& found) {
  return nb::module_::import_("tkw._errors")
      .attr("Diagnostic")(found.severity, found.kind, text_of(found.file), found.line, found.column,
                          text_of(found.message), text_of(found.remedy));
}

nb::object to_python(const tkw_parameter& parameter) {
  constexpr std::array kAccesses = {"scalar", "in", "out", "inout"};
  nb::list dims;
  for (int axis = 0; axis < parameter.rank; ++axis) dims.append(parameter.dims[axis]);
  nb::object fallback = nb::none();
  if (parameter.fallback.kind == TKW_INTEGER) fallback = nb::int_(parameter.fallback.value.integer);
  if (parameter.fallback.kind == TKW_REAL) fallback = nb::float_(parameter.fallback.value.real);
  return nb::module_::import_("tkw._calls")
      .attr("Parameter")(parameter.name, parameter.type, kAccesses[parameter.access], nb::tuple(dims), fallback,
                         parameter.overwritten != 0);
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

/// Passes each warning of a module on to Python, once. The module's kernels share it, since any call may compile.
struct Warnings {
  Module module;
  size_t shown = 0;

  void show() {
    while (const tkw_diagnostic* next = tkw_module_diagnostic(module.get(), shown)) {
      ++shown;
      nb::module_::import_("tkw._errors").attr("show")(to_python(*next));
    }
  }
};

struct PythonKernel {
  PythonKernel(Kernel given, std::shared_ptr<Warnings> shared) : kernel(std::move(given)), warnings(std::move(shared)) {
    nb::list all;
    while (const tkw_parameter* next = tkw_kernel_parameter(kernel.get(), all.size())) all.append(to_python(*next));
    parameters = nb::tuple(all);
  }

  Kernel kernel;
  std::shared_ptr<Warnings> warnings;
  nb::object parameters;
  nb::dict derivatives;  ///< For `tkw._derivable` to keep those that it has asked for.
};

/// Takes a launch's workspace from the library of its tensors.
struct Allocator {
  Call& call;
  void* stream;
  std::exception_ptr failure;

  static int allocate(void* context, size_t size, void** workspace) noexcept {
    auto& self = *static_cast<Allocator*>(context);
    const nb::gil_scoped_acquire locked;
    try {
      *workspace = self.call.allocate(size, self.stream).data;
    } catch (...) {
      self.failure = std::current_exception();
    }
    return self.failure ? 1 : 0;
  }
};

void launch(const PythonKernel& self, Call& call, void* stream, bool wait) {
  Allocator allocator{call, stream};
  const tkw_launch_options options = {.size = sizeof options,
                                      .stream = stream,
                                      .wait = wait ? 1 : 0,
                                      .allocate = Allocator::allocate,
                                      .context = &allocator};
  try {
    const nb::gil_scoped_release unlocked;
    check(tkw_launch(self.kernel.get(), call.arguments(), call.count(), &options));
  } catch (const Error& error) {
    if (allocator.failure) std::rethrow_exception(allocator.failure);
    // A kernel that failed as it ran may have written a part of its results.
    if (error.kind() == TKW_ERROR_RUNTIME) call.mark_written();
    throw;
  }
  call.mark_written();
  self.warnings->show();
}

/// Whether the call can go straight to its launch. Python accepts a few arguments that this refuses, such as the
/// tensors of `torch.func`, and reports the others itself.
bool is_plain(Call& call) try { return call.read() && !call.is_recorded(); } catch (const nb::python_error& error) {
  if (!error.matches(nb::object(nb::module_::import_("tkw._errors").attr("ArgumentError")))) throw;
  return false;
}

/// The type's own slot, since a bound `__call__` would add a tenth to the time of a launch.
PyObject* call_kernel(PyObject* self, PyObject* positional, PyObject* named) try {
  if (!nb::inst_ready(self)) raise("Error", "a kernel comes from a module");
  const PythonKernel& kernel = *nb::inst_ptr<PythonKernel>(self);
  Call call(kernel.kernel, nb::borrow<nb::args>(positional), nb::borrow<nb::kwargs>(named));
  if (!is_plain(call))
    return nb::module_::import_("tkw._calls").attr("call")(nb::handle(self), call.values()).release().ptr();
  launch(kernel, call, call.stream(), false);
  return nb::none().release().ptr();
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

void read_all(Call& call) {
  if (!call.read()) raise("ArgumentError", "a tensor was not exported");
}

void* stream_for(const Call& call, std::optional<uintptr_t> given) {
  return given ? reinterpret_cast<void*>(*given) : call.stream();
}

void launch_exported(const PythonKernel& self, const nb::args& values, std::optional<uintptr_t> stream, bool wait) {
  Call call(self.kernel, values, nb::kwargs());
  read_all(call);
  launch(self, call, stream_for(call, stream), wait);
}

std::string code_for(const PythonKernel& self, const nb::args& values) {
  Call call(self.kernel, values, nb::kwargs());
  read_all(call);
  std::string text;
  {
    const nb::gil_scoped_release unlocked;
    tkw_prepared* prepared = nullptr;
    check(tkw_prepare(self.kernel.get(), call.arguments(), call.count(), &prepared));
    text = Prepared(prepared).text();
  }
  self.warnings->show();
  return text;
}

/// Raises what a launch would say of the arguments.
void check_arguments(const PythonKernel& self, const nb::args& values) {
  Call call(self.kernel, values, nb::kwargs());
  read_all(call);
  const nb::gil_scoped_release unlocked;
  size_t unused = 0;
  check(tkw_workspace_size(self.kernel.get(), call.arguments(), call.count(), &unused));
}

nb::object ptx_of(nb::pointer_and_handle<PythonKernel> self, const nb::args& positional, const nb::kwargs& named) {
  return nb::module_::import_("tkw._calls").attr("ptx")(self.h, Call(self.p->kernel, positional, named).values());
}

std::vector<int64_t> shape_of(const PythonKernel& self, size_t index, const nb::args& shapes) {
  Call call(self.kernel, shapes, nb::kwargs());
  call.read_shapes();
  const tkw_parameter* parameter = tkw_kernel_parameter(self.kernel.get(), index);
  std::vector<int64_t> shape(parameter != nullptr ? parameter->rank : 0);
  check(tkw_kernel_shape(self.kernel.get(), call.arguments(), call.count(), index, shape.data()));
  return shape;
}

nb::object to_python(const tkw_tuning* tuning) {
  nb::list rows;
  while (const tkw_trial* trial = tkw_tuning_trial(tuning, rows.size()))
    rows.append(nb::make_tuple(trial->settings, trial->estimate, trial->cost, text_of(trial->fault)));
  const tkw_tuning_summary& summary = *tkw_tuning_get_summary(tuning);
  return nb::module_::import_("tkw._tuning")
      .attr("make_tuning")(rows, summary.best, summary.planned, summary.complete != 0, summary.simulated != 0);
}

/// Passes progress to Python. Whatever is raised there, as by Ctrl-C, stops the search and is raised again after it.
struct Watcher {
  nb::handle progress;
  std::exception_ptr raised;

  static int notify(void* context, const tkw_tuning* so_far) {
    Watcher& self = *static_cast<Watcher*>(context);
    const nb::gil_scoped_acquire locked;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!self.progress.is_none()) self.progress(to_python(so_far));
    } catch (...) {
      self.raised = std::current_exception();
    }
    return self.raised ? 1 : 0;
  }
};

nb::object tune_exported(const PythonKernel& self, const nb::args& values, std::optional<uintptr_t> stream,
                         double budget, size_t candidates, const std::optional<std::string>& record,
                         nb::handle progress) {
  Call call(self.kernel, values, nb::kwargs());
  read_all(call);
  Watcher watcher{progress};
  const tkw_tune_options options = {
      sizeof options,          budget, candidates, record ? record->c_str() : nullptr, Watcher::notify, &watcher,
      stream_for(call, stream)};
  tkw_tuning* tuning = nullptr;
  {
    const nb::gil_scoped_release unlocked;
    check(tkw_tune(self.kernel.get(), call.arguments(), call.count(), &options, &tuning));
  }
  const std::unique_ptr<tkw_tuning, void (*)(tkw_tuning*)> owned(tuning, tkw_tuning_free);
  if (watcher.raised) std::rethrow_exception(watcher.raised);
  self.warnings->show();
  return to_python(tuning);
}

nb::object tune_kernel(nb::pointer_and_handle<PythonKernel> self, const nb::args& positional, const nb::kwargs& named) {
  return nb::module_::import_("tkw._tuning").attr("tune")(self.h, positional, named);
}

nb::list place(const PythonKernel& self, const nb::args& positional, const nb::kwargs& named) {
  return Call(self.kernel, positional, named).values();
}

Module compile_source(const std::string& source, bool is_path, std::map<std::string, std::string> defines,
                      std::vector<std::string> import_dirs, std::string target, bool ahead_of_time, bool line_info,
                      std::string tuning) {
  CompileOptions options{std::move(defines), std::move(import_dirs), std::move(target)};
  options.tuning = std::move(tuning);
  if (ahead_of_time) options.flags |= TKW_COMPILE_AHEAD_OF_TIME;
  if (line_info) options.flags |= TKW_COMPILE_LINE_INFO;
  return is_path ? compile_file(source, options) : compile(source, options);
}

Module derivative_of(const PythonKernel& self, const std::string& wrt, const std::optional<std::string>& of,
                     bool forward_mode, bool deterministic) {
  tkw_gradient_options options = {.wrt = wrt.c_str(), .of = of ? of->c_str() : nullptr};
  if (forward_mode) options.flags |= TKW_GRADIENT_FORWARD_MODE;
  if (deterministic) options.flags |= TKW_GRADIENT_DETERMINISTIC;
  return differentiate(self.kernel, options);
}

Module merge(const PythonKernel& self, const std::string& same) {
  return differentiate(self.kernel, {.same = same.c_str()});
}

/// Also shows the module's warnings so far.
nb::list kernels_of(const Module& module) {
  const auto warnings = std::make_shared<Warnings>(Warnings{module});
  warnings->show();
  nb::list all;
  for (const Kernel& kernel : module.kernels()) all.append(PythonKernel(kernel, warnings));
  return all;
}

struct Stream {
  explicit Stream(int32_t device) {
    tkw_stream* created = nullptr;
    check(tkw_stream_create(device, &created));
    stream.reset(created, tkw_stream_free);
  }

  std::shared_ptr<tkw_stream> stream;
};

void define(nb::module_& native) {
  // Programs keep modules in globals, and operator registries keep kernels until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  static const std::array<PyType_Slot, 2> slots = {{{Py_tp_call, reinterpret_cast<void*>(call_kernel)}, {}}};
  nb::class_<PythonKernel>(native, "Kernel",
                           "One kernel or program of a module. Call it with arguments by position or by name.",
                           nb::type_slots(slots.data()))
      .def("ptx", ptx_of, "The module that a call with these arguments would run.")
      .def("tune", tune_kernel,
           "Finds the fastest variant for arguments like these, which stay unchanged. Later calls use it.\n\n"
           "Further keywords: budget (seconds), candidates, record (a file to add to) and progress.")
      .def("__repr__", [](nb::handle self) { return nb::module_::import_("tkw._calls").attr("describe")(self); })
      .def("__deepcopy__", [](nb::handle self, nb::handle /*memo*/) { return nb::borrow(self); })
      .def_prop_ro("name", [](const PythonKernel& self) { return self.kernel.name(); })
      .def_ro("parameters", &PythonKernel::parameters)
      .def_ro("_derivatives", &PythonKernel::derivatives)
      .def("_launch", launch_exported, nb::arg("values"), nb::arg("stream").none(), nb::arg("wait"))
      .def("_tune", tune_exported, nb::arg("values"), nb::arg("stream").none(), nb::arg("budget"),
           nb::arg("candidates"), nb::arg("record").none(), nb::arg("progress").none())
      .def("_differentiate", derivative_of, nb::arg("wrt"), nb::arg("of").none(), nb::arg("forward_mode"),
           nb::arg("deterministic"), Unlocked())
      .def("_merge", merge, Unlocked())
      .def("_check", check_arguments)
      .def("_place", place)
      .def("_code", code_for)
      .def("_shape", shape_of);

  nb::class_<Module>(native, "Module").def("kernels", kernels_of).def("text", &Module::text);

  nb::class_<Stream>(native, "Stream").def(nb::init<int32_t>()).def_prop_ro("handle", [](const Stream& self) {
    return reinterpret_cast<uintptr_t>(tkw_stream_handle(self.stream.get()));
  });

  native.def("compile", compile_source, Unlocked());
  native.def("load", Module::load_file, Unlocked());
  native.def("version", tkw_version);
}

}  // namespace
}  // namespace tkw::python

NB_MODULE(_native, native) { tkw::python::define(native); }
