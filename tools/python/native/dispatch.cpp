#include "tools/python/native/dispatch.h"

#include <algorithm>
#include <bit>
#include <string>

#include "tools/python/native/errors.h"
#include "tools/python/native/pytorch.h"
#include "tools/python/native/tuples.h"

namespace tkw::python {
namespace {

using Slot = Call::Slot;

/// Of the parameters of a call that is recorded here. Each is a bit of a word.
constexpr size_t kMostRecorded = 63;

const PythonKernel& kernel_in(nb::handle object) { return *nb::inst_ptr<PythonKernel>(object); }

/// What `kernel` keeps under `key`. The first time, that is what `make` gives.
template <typename Make>
nb::object remembered(nb::handle kernel, nb::handle key, const Make& make) {
  PyObject* derived = kernel_in(kernel).derived.ptr();
  if (PyObject* found = PyDict_GetItemWithError(derived, key.ptr())) return nb::borrow(found);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  nb::object made = make();
  if (PyDict_SetItem(derived, key.ptr(), made.ptr()) != 0) throw nb::python_error();
  return made;
}

/// Python accepts a few arguments that this refuses, such as the tensors of `torch.func`, and reports the others
/// itself.
bool can_read(Call& call) try {
  return call.read() && call.first_tensor() != nullptr;
} catch (const nb::python_error& error) {
  if (!error.matches(nb::object(nb::module_::import_("tkw._errors").attr("ArgumentError")))) throw;
  return false;
}

/// The variant for the types of the call's tensors.
nb::object typed(nb::handle kernel, const Call& call) {
  const auto differs = [](const Slot& slot) {
    return slot.array.is_valid() &&
           std::bit_cast<uint32_t>(slot.tensor.dtype) != std::bit_cast<uint32_t>(slot.parameter->dtype);
  };
  if (std::ranges::none_of(call.slots(), differs)) return nb::borrow(kernel);
  std::string types;
  for (const Slot& slot : call.slots())
    types.append(reinterpret_cast<const char*>(&slot.tensor.dtype), sizeof(DLDataType));
  return remembered(kernel, nb::bytes(types.data(), types.size()),
                    [&] { return nb::module_::import_("tkw._derived").attr("typed")(kernel, call.values()); });
}

bool has_plain_tensors(const Call& call) {
  return std::ranges::all_of(call.slots(), [](const Slot& slot) {
    return !slot.array.is_valid() || (slot.pytorch != nullptr && slot.pytorch->is_plain(slot.array));
  });
}

/// Above the back end, a launch takes the place of all that the dispatcher would do next. So nothing else may want to
/// see this argument of an operator.
bool is_ordinary(nb::handle value) {
  if (nb::isinstance<nb::list>(value)) return std::all_of(value.begin(), value.end(), is_ordinary);
  const PyTorch* pytorch = PyTorch::of(value);
  return pytorch == nullptr || pytorch->is_plain(value);
}

/// Of the first `count` parameters, as a call returns them.
nb::object outputs_of(const Call& call, size_t count) {
  const std::span slots = call.slots().first(count);
  const auto is_output = [](const Slot& slot) { return slot.allocated.is_valid(); };
  auto next = slots.begin();
  const auto take = [&](size_t /*place*/) {
    next = std::find_if(next, slots.end(), is_output);
    return (next++)->allocated;
  };
  const auto outputs = static_cast<size_t>(std::ranges::count_if(slots, is_output));
  if (outputs == 0) return nb::none();
  return outputs == 1 ? take(0) : nb::object(tuple_of(outputs, take));
}

/// What `adopt_results` needs. As an argument of the function that is applied, it would cost autograd more time.
struct Finished {
  const Call& call;
  const nb::tuple& kept;
};
thread_local const Finished* being_recorded = nullptr;

/// Makes the call a step of autograd, as a `tkw._function.Recorder` says.
nb::object record(nb::handle kernel, Call& call, const PyTorch& pytorch, uint64_t wrt) {
  const size_t count = call.count();
  const auto is_written = [](const Slot& slot) { return slot.pytorch != nullptr && slot.parameter->access != TKW_IN; };
  if (count > kMostRecorded || !call.lacks_outputs() || std::ranges::any_of(call.slots(), is_written) ||
      pytorch.is_under_torch_func())
    return {};
  const nb::object recorder = remembered(kernel, nb::int_((wrt << 1) | (pytorch.is_deterministic() ? 1 : 0)), [&] {
    return nb::module_::import_("tkw._function").attr("recorder_for")(kernel, call.values());
  });
  if (recorder.is_none()) return {};
  const auto field = [&](Py_ssize_t index) { return nb::handle(PyTuple_GetItem(recorder.ptr(), index)); };
  const nb::handle forward = field(0);
  const auto kept = nb::borrow<nb::tuple>(field(1));
  const nb::handle apply = field(2);

  call.redirect(kernel_in(forward));
  call.allocate_outputs();
  call.launch(call.stream(), false);

  const nb::tuple inputs = tuple_of(std::popcount(wrt), [&](size_t /*place*/) {
    return call.slots()[std::countr_zero(std::exchange(wrt, wrt & (wrt - 1)))].value;
  });
  // The results come back as the very objects, since none of them is an input.
  const Finished finished{call, kept};
  const Finished* outer = std::exchange(being_recorded, &finished);
  PyObject* results = PyObject_CallObject(apply.ptr(), inputs.ptr());
  being_recorded = outer;
  if (!nb::steal(results).is_valid()) throw nb::python_error();
  return outputs_of(call, count);
}

}  // namespace

std::pair<nb::object, nb::kwargs> take_constants(nb::handle kernel, const nb::kwargs& named) {
  const auto is_parameter = [&](nb::handle name) { return kernel_in(kernel).number_of(name).has_value(); };
  bool has_constants = false;
  if (named.is_valid()) {
    for (const auto [name, value] : named) has_constants = has_constants || !is_parameter(name);
  }
  if (!has_constants) return {nb::borrow(kernel), named};
  const nb::dict constants;
  const nb::dict rest;
  nb::list key;
  for (const auto [name, value] : named) {
    (is_parameter(name) ? rest : constants)[name] = value;
    if (is_parameter(name)) continue;
    // Equal floats may differ in the sign of zero, and anything else may have no hash.
    const bool is_exact = PyLong_Check(value.ptr()) || PyUnicode_Check(value.ptr());
    key.append(nb::make_tuple(name, value.type(), is_exact ? nb::borrow(value) : nb::str(value)));
  }
  const auto specialise = [&] {
    return nb::module_::import_("tkw._derived").attr("with_constants")(kernel, constants);
  };
  return {remembered(kernel, nb::tuple(key), specialise), nb::borrow<nb::kwargs>(rest)};
}

nb::object take_absent(nb::handle kernel, Call& call) {
  std::string absent;
  for (const Slot& slot : call.slots()) {
    if (slot.is_absent()) absent.append(absent.empty() ? "" : ",").append(slot.parameter->name);
  }
  if (absent.empty()) return nb::borrow(kernel);
  const nb::str names(absent.data(), absent.size());
  nb::object form = remembered(kernel, names, [&] { return kernel.attr("_without")(names); });
  call.narrow(kernel_in(form));
  return form;
}

nb::object call_natively(nb::handle kernel, Call& call, Recording recording) {
  if (!can_read(call)) return {};
  const Slot& first = *call.first_tensor();
  const bool allocates = call.lacks_outputs();
  const bool has_lists = std::ranges::any_of(call.slots(), [](const Slot& slot) { return slot.parameter->list != 0; });
  if (allocates && has_lists) return {};
  if (allocates && !(has_plain_tensors(call) && first.pytorch->allocates_on(first.tensor.device))) return {};
  const nb::object variant = typed(kernel, call);
  call.redirect(kernel_in(variant));

  const auto of_pytorch = std::ranges::find_if(call.slots(), &Slot::pytorch);
  if (recording != Recording::Ignore && of_pytorch != call.slots().end()) {
    const PyTorch& pytorch = *of_pytorch->pytorch;
    if (pytorch.is_in_forward_mode() || pytorch.is_watched()) return {};
    const auto requires_grad = [&](const Slot& slot) {
      return slot.pytorch != nullptr && pytorch.requires_grad(slot.array);
    };
    if (has_lists && pytorch.is_grad_enabled() &&
        (std::ranges::any_of(call.slots(), requires_grad) || std::ranges::any_of(call.items(), requires_grad)))
      return {};
    uint64_t wrt = 0;
    for (size_t i = 0; i < call.count(); ++i) {
      if (requires_grad(call.slots()[i])) wrt |= uint64_t{1} << std::min(i, kMostRecorded);
    }
    if (wrt != 0 && pytorch.is_grad_enabled())
      return recording == Recording::Derive ? record(variant, call, pytorch, wrt) : nb::object();
    // A call that is recorded need not ask, since TorchScript itself refuses that step.
    if (pytorch.is_traced_by_torchscript()) return {};
  }
  if (allocates) call.allocate_outputs();
  call.launch(call.stream(), false);
  return outputs_of(call, call.count());
}

PyObject* call_kernel(PyObject* self, PyObject* positional, PyObject* named) {
  return guarded([&] {
    if (!nb::inst_ready(self)) raise("Error", "a kernel comes from a module");
    const auto [kernel, rest] = take_constants(self, nb::borrow<nb::kwargs>(named));
    Call call(kernel_in(kernel), nb::borrow<nb::args>(positional), rest);
    const nb::object form = take_absent(kernel, call);
    nb::object outputs = call_natively(form, call, Recording::Derive);
    return outputs.is_valid() ? outputs : nb::module_::import_("tkw._calls").attr("call")(form, call.values());
  });
}

PyObject* call_operator(PyObject* self, PyObject* positional, PyObject* named) {
  return guarded([&] {
    if (!nb::inst_ready(self)) raise("Error", "an operator comes from `tkw.torch.register`");
    const OperatorEntry& entry = *nb::inst_ptr<OperatorEntry>(self);
    const auto arguments = nb::borrow<nb::args>(positional);
    if (entry.recording == Recording::Ignore || std::all_of(arguments.begin(), arguments.end(), is_ordinary)) {
      Call call(kernel_in(entry.kernel), arguments, nb::borrow<nb::kwargs>(named), Call::Order::ParametersButOutputs);
      const nb::object form = take_absent(entry.kernel, call);
      if (nb::object outputs = call_natively(form, call, entry.recording); outputs.is_valid()) return outputs;
    }
    return entry.otherwise(*arguments);
  });
}

PyObject* adopt_results(PyObject* /*module*/, PyObject* arguments) {
  return guarded([&] {
    static const nb::handle to_save = PyUnicode_InternFromString("to_save");
    static const nb::handle numbers = PyUnicode_InternFromString("numbers");
    static const nb::handle materialize_grads = PyUnicode_InternFromString("materialize_grads");
    const nb::handle context = PyTuple_GetItem(arguments, 0);
    if (being_recorded == nullptr || !context.is_valid()) raise("Error", "only a call of a kernel can be recorded");
    const Call& call = being_recorded->call;
    const nb::tuple& kept = being_recorded->kept;
    const std::span slots = call.slots();

    const auto saved = [&](size_t i) { return slots[nb::cast<size_t>(kept[i])].value; };
    if (const size_t count = kept.size(); count > 0) nb::setattr(context, to_save, tuple_of(count, saved));
    const auto is_number = [](const Slot& slot) {
      return slot.parameter->access == TKW_SCALAR && !slot.value.is_none();
    };
    const auto number = [&](size_t i) { return is_number(slots[i]) ? slots[i].value : nb::handle(Py_None); };
    if (std::ranges::any_of(slots, is_number)) nb::setattr(context, numbers, tuple_of(slots.size(), number));
    nb::object results = outputs_of(call, slots.size());
    if (nb::isinstance<nb::tuple>(results)) nb::setattr(context, materialize_grads, Py_False);
    return results;
  });
}

}  // namespace tkw::python
