#pragma once

// The usual calls never leave C++: those whose tensors offer DLPack's C exchange, and whose outputs are given or are
// PyTorch's. Python does the rest, and makes what a kernel needs once: its variants, and how autograd records it.

#include <cstdint>
#include <utility>

#include "tools/python/native/call.h"

namespace tkw::python {

/// What to do with a call of which autograd must know.
enum class Recording : uint8_t {
  Ignore,  ///< Launch it all the same.
  Derive,  ///< Record it with its derived backward.
  Refer,   ///< Leave it to Python.
};

/// The variant of `kernel` for those keywords that name no parameter, and the other keywords.
std::pair<nb::object, nb::kwargs> take_constants(nb::handle kernel, const nb::kwargs& named);

/// Takes the optional tensors that are None out of `call`, and gives the form of `kernel` that it then is a call of.
nb::object take_absent(nb::handle kernel, Call& call);

/// Gives the outputs that it allocated. If the call is not one of the usual, it does nothing and gives no valid object.
nb::object call_natively(nb::handle kernel, Call& call, Recording recording);

/// The slot that calls a `tkw.Kernel`. A bound `__call__` would add a tenth to the time of a launch.
PyObject* call_kernel(PyObject* self, PyObject* positional, PyObject* named);

/// What PyTorch's dispatcher calls for an operator, with every parameter but the outputs.
struct OperatorEntry {
  nb::object kernel;
  Recording recording;
  nb::object otherwise;  ///< Takes the calls that are not usual.
};

PyObject* call_operator(PyObject* self, PyObject* positional, PyObject* named);

/// The `forward` of the call that this thread is recording, which has already run. It takes the context, and the
/// tensors that require gradients.
PyObject* adopt_results(PyObject* module, PyObject* arguments);

}  // namespace tkw::python
