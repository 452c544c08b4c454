"""The calls that the native code does not take alone: with capsules to ask for, or tensors that stand for others."""

import importlib
import sys
from typing import Any

from tkw._arrays import UNKNOWN, Exported, Jax, PyTorch, element_of, is_on_gpu, library_of
from tkw._derived import Step, derive, typed
from tkw._errors import ArgumentError, Error
from tkw._lists import Spread, as_lists, flat, has_lists
from tkw._native import Kernel, Stream
from tkw._parameters import Parameter, as_returned, is_real, refuse


def is_scalar_array(parameter: Parameter, value: Any) -> bool:
    """Whether an array with no dimensions is passed for a scalar."""
    return parameter.access == "scalar" and getattr(value, "ndim", None) == 0 and hasattr(value, "__dlpack__")


def as_number(parameter: Parameter, value: Any) -> Any:
    """Reading an array waits for its device."""
    return value.item() if is_scalar_array(parameter, value) else value


class Call:
    """Checks that the tensors are arrays, allocates those left out, and exports them all."""

    def __init__(self, kernel: Kernel, passed: list[Any]) -> None:
        self.kernel = kernel
        spread = Spread(kernel, passed)
        parameters, values = spread.parameters, spread.values
        tensors = [i for i, parameter in enumerate(parameters) if parameter.access != "scalar"]
        for i in tensors:
            self.check(parameters[i], values[i])
        given = [i for i in tensors if values[i] is not None]
        if not given and (tensors or not has_lists(kernel)):
            raise ArgumentError(f"{kernel.name} was given no tensor to tell its device by: pass its outputs")
        first = values[given[0]] if given else None
        library = library_of(first)
        # Libraries know nothing of each other's streams, so a mixture is treated like an unknown one.
        streams = library if all(library_of(values[i]) is library for i in given[1:]) else UNKNOWN
        self.wait = streams.waits
        self.stream: int | None = None
        self.values = list(map(as_number, parameters, values))
        shapes = list(self.values)

        # A library raises errors of its own for an array that it cannot export. They get the parameter's name.
        try:
            i = given[0] if given else 0
            if given and is_on_gpu(first):
                self.stream_owner = streams.stream(first)
                self.stream = self.stream_owner.handle if isinstance(self.stream_owner, Stream) else self.stream_owner
            for i in given:
                shapes[i] = values[i].shape
                self.values[i] = library_of(values[i]).export(values[i], self.stream)
        except Error:
            raise
        except (BufferError, RuntimeError, TypeError) as error:
            raise refuse(kernel, parameters[i], f"cannot be exported: {error}") from error

        for i in tensors:
            if values[i] is None:
                values[i] = self.allocate(parameters[i], first, spread.shape_of(i, shapes))
                self.values[i] = library.export(values[i], self.stream)
        self.values = spread.gathered(self.values)
        outcomes = zip(kernel.parameters, passed, spread.gathered(values), strict=True)
        self.allocated = [made for parameter, value, made in outcomes if parameter.access == "out" and value is None]

    def allocate(self, parameter: Parameter, like: Any, shape: list[int]) -> Any:
        try:
            return library_of(like).allocate(like, shape, parameter.type, not parameter.overwritten)
        except TypeError as error:
            raise refuse(self.kernel, parameter, f"cannot be allocated: {error}") from error

    def check(self, parameter: Parameter, array: Any) -> None:
        if array is None:
            if parameter.access != "out":
                raise refuse(self.kernel, parameter, "is missing")
        elif not (hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")):
            raise refuse(self.kernel, parameter, f"is of type {type(array).__name__}, but the kernel declares a tensor")
        elif library_of(array).is_deleted(array):
            raise refuse(self.kernel, parameter, "has been deleted")
        elif parameter.access != "in" and not library_of(array).mutable:
            raise refuse(self.kernel, parameter, "is immutable, but the kernel writes it")


def workspace(like: Any, size: int, stream: int) -> Exported:
    """Memory for a program's temps, from the library of `like`."""
    library = library_of(like)
    exported: Exported = library.export(library.allocate(like, [size], "u8", False), stream)
    return exported


def launch(kernel: Kernel, values: list[Any]) -> Any:
    """Gives the outputs that it allocated. Autograd learns only that they were written."""
    if (returned := kernel._launch_natively(*values)) is not NotImplemented:
        return returned
    ready = Call(kernel, values)
    kernel._launch(*ready.values, stream=ready.stream, wait=ready.wait)
    return as_returned(ready.allocated)


def is_of_pytorch(value: Any) -> bool:
    return hasattr(value, "requires_grad") and isinstance(library_of(value), PyTorch)


def with_scalars_in_memory(kernel: Kernel, values: list[Any]) -> tuple[Kernel, list[Any]]:
    """A call that reads PyTorch's scalars where they are, if that is beside the tensors and the host allows."""
    pairs = list(zip(kernel.parameters, values, strict=True))
    devices = {x.device for x in flat(x for each, x in pairs if each.access != "scalar") if is_of_pytorch(x)}
    stay = {
        each.name: value
        for each, value in pairs
        if is_scalar_array(each, value) and is_of_pytorch(value) and value.device in devices
        # Only the host can check that an integer of another type fits.
        if is_real(each) or element_of(value) == each.type
    }
    try:
        variant = derive(kernel, Step("indirect", ",".join(stay))) if stay else kernel
    except Error:
        return kernel, values
    return variant, [PyTorch.converted(x, each.type) if each.name in stay else x for each, x in pairs]


def resolve(kernel: Kernel, positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[Kernel, list[Any]]:
    """The variant that a call runs, and a value for each of its parameters."""
    kernel, values = kernel._place(*positional, **named)
    if any(value is not None for value in values):
        values = as_lists(kernel, values)
    return with_scalars_in_memory(typed(kernel, values), values)


def may_be_tracked() -> bool:
    """Whether autograd may follow tensors now that do not require gradients: by a tangent, or under torch.func."""
    torch = sys.modules["torch"]
    return bool(torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def is_traced() -> bool:
    """Whether PyTorch is making a graph of the operators that run. A launch by itself would be missing from it."""
    native = sys.modules["torch"]._C
    return bool(native._is_tracing() or native._get_dispatch_mode(native._TorchDispatchModeKey.PROXY) is not None)


def is_distributed(value: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def needs_xla(kernel: Kernel, values: list[Any]) -> bool:
    """Whether it has arrays of JAX's that are traced, lie on several devices or are updated, or any in a trace."""
    given = zip(kernel.parameters, values, strict=True)
    pairs = [(each, x) for each, value in given for x in flat([value]) if isinstance(library_of(x), Jax)]
    if not pairs:
        return False
    jax = sys.modules["jax"]
    if any(
        each.access == "inout" or isinstance(x, jax.core.Tracer) or len(x.sharding.device_set) > 1 for each, x in pairs
    ):
        return True
    # Under `jit`, even the outputs of a call on constants would be allocated as tracers.
    return any(each.access != "scalar" for each, _ in pairs) and isinstance(jax.numpy.zeros(1), jax.core.Tracer)


def call(kernel: Kernel, values: list[Any]) -> Any:
    given, values = values, as_lists(kernel, values)
    if any(isinstance(new, list) and not isinstance(old, list) for old, new in zip(given, values, strict=True)):
        return kernel(*values)  # The native code may take it now.
    kernel = typed(kernel, values)
    if needs_xla(kernel, values):
        if has_lists(kernel):
            raise ArgumentError(f"{kernel.name} takes lists, so JAX can neither trace it nor have it update an array")
        return importlib.import_module("tkw._jax").call(kernel, values)
    if any(map(is_distributed, values)):
        return importlib.import_module("tkw._sharding").call(kernel, values, lambda local: kernel(*local))
    variant, values = with_scalars_in_memory(kernel, values)
    if variant is not kernel:
        return variant(*values)
    tensors = [value for value in flat(values) if is_of_pytorch(value)]
    if tensors and (may_be_tracked() or is_traced() or any(tensor.requires_grad for tensor in tensors)):
        return importlib.import_module("tkw._autograd").call(kernel, values)
    return launch(kernel, values)


def ptx(kernel: Kernel, positional: tuple[Any, ...], named: dict[str, Any]) -> str:
    kernel, values = resolve(kernel, positional, named)
    return kernel._code(*Call(kernel, values).values)
