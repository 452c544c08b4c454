// `tkw._native`.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <tkw/compiler.hpp>

#include "tools/python/native/dispatch.h"
#include "tools/python/native/errors.h"
#include "tools/python/native/tuples.h"
#include "tools/python/native/xla.h"

namespace tkw::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

void read_all(Call& call) {
  if (!call.read() || call.lacks_outputs()) raise("ArgumentError", "a tensor was not exported");
}

void* stream_for(const Call& call, std::optional<uintptr_t> given) {
  return given ? reinterpret_cast<void*>(*given) : call.stream();
}

void launch_exported(const PythonKernel& self, const nb::args& values, std::optional<uintptr_t> stream, bool wait) {
  Call call(self, values);
  read_all(call);
  call.launch(stream_for(call, stream), wait);
}

/// Without autograd. Gives `NotImplemented` unless the call is one of the usual.
nb::object launch_natively(nb::pointer_and_handle<PythonKernel> self, const nb::args& values) {
  Call call(*self.p, values);
  const nb::object outputs = call_natively(self.h, call, Recording::Ignore);
  return outputs.is_valid() ? outputs : nb::borrow(Py_NotImplemented);
}

std::string code_for(const PythonKernel& self, const nb::args& values) {
  Call call(self, values);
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
  Call call(self, values);
  read_all(call);
  const nb::gil_scoped_release unlocked;
  size_t unused = 0;
  check(tkw_workspace_size(self.kernel.get(), call.arguments(), call.count(), &unused));
}

/// The text and the page. With no values, they are about the code for any.
nb::tuple explain(const PythonKernel& self, const nb::args& values) {
  Call call(self, values);
  const size_t count = values.size();
  if (count > 0) read_all(call);
  tkw_report* report = nullptr;
  {
    const nb::gil_scoped_release unlocked;
    check(tkw_explain(self.kernel.get(), call.arguments(), count, &report));
  }
  const std::unique_ptr<tkw_report, void (*)(tkw_report*)> owned(report, tkw_report_free);
  return nb::make_tuple(text_of(tkw_report_text(report)), text_of(tkw_report_html(report)));
}

std::vector<int64_t> shape_of(const PythonKernel& self, size_t index, const nb::args& shapes) {
  Call call(self, shapes);
  call.read_shapes();
  return call.shape_of(index);
}

nb::object describe(const tkw_tuning* tuning) {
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
      if (!self.progress.is_none()) self.progress(describe(so_far));
    } catch (...) {
      self.raised = std::current_exception();
    }
    return self.raised ? 1 : 0;
  }
};

nb::object tune_exported(const PythonKernel& self, const nb::args& values, std::optional<uintptr_t> stream,
                         double budget, size_t candidates, const std::optional<std::string>& record,
                         nb::handle progress) {
  Call call(self, values);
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
  return describe(tuning);
}

/// A method that is written in Python, and takes the arguments of a call.
auto method_in(const char* module, const char* name) {
  return [=](nb::handle self, const nb::args& positional, const nb::kwargs& named) {
    return nb::module_::import_(module).attr(name)(self, positional, named);
  };
}

/// The variant for the constants among them and the tensors that they leave out, and a value for each of its
/// parameters.
nb::tuple place(nb::pointer_and_handle<PythonKernel> self, const nb::args& positional, const nb::kwargs& named) {
  const auto [kernel, rest] = take_constants(self.h, named);
  Call call(*nb::inst_ptr<PythonKernel>(kernel), positional, rest);
  const nb::object form = take_absent(kernel, call);
  return nb::make_tuple(form, call.values());
}

/// The form without those optional tensors, which have commas between.
PythonKernel form_without(const PythonKernel& self, const std::string& absent) {
  std::vector<tkw_argument> arguments(self.declared.size(), {TKW_TENSOR});
  for (const nb::handle name : nb::cast(absent).attr("split")(",")) arguments[self.number_of(name).value()] = {};
  const tkw_kernel* form = nullptr;
  check(tkw_kernel_form(self.kernel.get(), arguments.data(), arguments.size(), &form));
  return {Kernel({self.warnings, form}), self.warnings};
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

/// Nothing if the settings change nothing.
std::optional<Module> specialise(const PythonKernel& self, const std::map<std::string, std::string>& constants,
                                 const std::string& types) {
  std::vector<tkw_define> defines;
  defines.reserve(constants.size());
  for (const auto& [name, value] : constants) defines.push_back({name.c_str(), value.c_str()});
  const tkw_specialise_options options = {sizeof options, defines.data(), defines.size(), types.c_str()};
  tkw_module* module = nullptr;
  check(tkw_specialise(self.kernel.get(), &options, &module));
  return module != nullptr ? std::optional(Module(module)) : std::nullopt;
}

template <auto Rewrite>
Module rewrite(const PythonKernel& self, const std::string& names) {
  tkw_module* module = nullptr;
  check(Rewrite(self.kernel.get(), names.c_str(), &module));
  return Module(module);
}

nb::list sharding_of(const PythonKernel& self) {
  constexpr std::array kPlacements = {"replicated", "sharded", "sum", "max", "min"};
  tkw_sharding* sharding = nullptr;
  check(tkw_find_sharding(self.kernel.get(), &sharding));
  const std::unique_ptr<tkw_sharding, void (*)(tkw_sharding*)> owned(sharding, tkw_sharding_free);
  nb::list rules;
  while (const tkw_sharding_rule* rule = tkw_sharding_get_rule(sharding, rules.size())) {
    const auto placement = [&](size_t i) { return nb::str(kPlacements[rule->placements[i]]); };
    rules.append(nb::make_tuple(rule->dim, rule->unit, tuple_of(self.declared.size(), placement),
                                rule->groups != nullptr ? rule->groups : "", rule->group_size));
  }
  return rules;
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

  static const std::array<PyType_Slot, 4> slots = {{{Py_tp_call, reinterpret_cast<void*>(call_kernel)},
                                                    {Py_tp_traverse, reinterpret_cast<void*>(traverse_kernel)},
                                                    {Py_tp_clear, reinterpret_cast<void*>(clear_kernel)},
                                                    {}}};
  nb::class_<PythonKernel>(native, "Kernel",
                           "One kernel or program of a module. Call it with arguments by position or by name.",
                           nb::type_slots(slots.data()), nb::is_weak_referenceable())
      .def("ptx", method_in("tkw._calls", "ptx"), "The module that a call with these arguments would run.")
      .def("explain", method_in("tkw._report", "explain"),
           "What the compiler makes of a call with these arguments, or with none of the code for any.")
      .def("tune", method_in("tkw._tuning", "tune"),
           "Finds the fastest variant for arguments like these, which stay unchanged. Later calls use it.\n\n"
           "Further keywords: budget (seconds), candidates, record (a file to add to) and progress.")
      .def("__repr__", [](nb::handle self) { return nb::module_::import_("tkw._parameters").attr("describe")(self); })
      .def("__deepcopy__", [](nb::handle self, nb::handle /*memo*/) { return nb::borrow(self); })
      .def_prop_ro("name", [](const PythonKernel& self) { return self.kernel.name(); })
      .def_ro("parameters", &PythonKernel::parameters)
      .def_ro("_derived", &PythonKernel::derived)
      .def("_launch_natively", launch_natively)
      .def("_launch", launch_exported, nb::arg("values"), nb::arg("stream").none(), nb::arg("wait"))
      .def("_tune", tune_exported, nb::arg("values"), nb::arg("stream").none(), nb::arg("budget"),
           nb::arg("candidates"), nb::arg("record").none(), nb::arg("progress").none())
      .def("_differentiate", derivative_of, nb::arg("wrt"), nb::arg("of").none(), nb::arg("forward_mode"),
           nb::arg("deterministic"), Unlocked())
      .def("_merge", merge, Unlocked())
      .def("_specialise", specialise, Unlocked())
      .def("_without", form_without)
      .def("_batch", rewrite<tkw_batch>, Unlocked())
      .def("_scalars_in_memory", rewrite<tkw_scalars_in_memory>, Unlocked())
      .def("_sharding", sharding_of)
      .def("_enrol_with_xla", [](const PythonKernel& self) { return xla::enrol(self.kernel); })
      .def("_explain", explain)
      .def("_check", check_arguments)
      .def("_place", place)
      .def("_code", code_for)
      .def("_shape", shape_of);

  nb::enum_<Recording>(native, "Recording")
      .value("IGNORE", Recording::Ignore)
      .value("DERIVE", Recording::Derive)
      .value("REFER", Recording::Refer);

  static const std::array<PyType_Slot, 2> entry_slots = {{{Py_tp_call, reinterpret_cast<void*>(call_operator)}, {}}};
  nb::class_<OperatorEntry>(native, "OperatorEntry", nb::type_slots(entry_slots.data()))
      .def("__init__", [](OperatorEntry* self, nb::pointer_and_handle<PythonKernel> kernel, Recording recording,
                          nb::callable otherwise) {
        new (self) OperatorEntry{nb::borrow(kernel.h), recording, std::move(otherwise)};
      });

  nb::class_<Module>(native, "Module").def("kernels", kernels_of).def("text", &Module::text);

  nb::class_<Stream>(native, "Stream").def(nb::init<int32_t>()).def_prop_ro("handle", [](const Stream& self) {
    return reinterpret_cast<uintptr_t>(tkw_stream_handle(self.stream.get()));
  });

  native.def("compile", compile_source, Unlocked());
  native.def("load", Module::load_file, Unlocked());
  static std::array<PyMethodDef, 2> functions = {{{"adopt_results", adopt_results, METH_VARARGS}, {}}};
  if (PyModule_AddFunctions(native.ptr(), functions.data()) != 0) throw nb::python_error();
  native.def("xla_handler",
             [](bool is_for_gpu) { return nb::steal(PyCapsule_New(xla::handler(is_for_gpu), nullptr, nullptr)); });
  native.def("version", tkw_version);
}

}  // namespace
}  // namespace tkw::python

NB_MODULE(_native, native) { tkw::python::define(native); }
