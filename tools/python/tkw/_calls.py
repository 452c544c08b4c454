"""The calls that the native code does not take alone: with outputs to allocate, capsules to ask for or gradients."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tkw._arrays import UNKNOWN, Exported, PyTorch, is_on_gpu, library_of
from tkw._errors import ArgumentError, Error
from tkw._native import Kernel, Stream


class Parameter(NamedTuple):
    name: str
    type: str
    """As in "bf16"."""
    access: str
    """ "scalar", "in", "out" or "inout"."""
    dims: tuple[str, ...]
    default: int | float | None
    overwritten: bool
    """Every launch writes every element."""


def describe(kernel: Kernel) -> str:
    def declare(parameter: Parameter) -> str:
        if parameter.access == "scalar":
            return f"{parameter.name}: {parameter.type}"
        access = "" if parameter.access == "in" else f"{parameter.access} "
        return f"{access}{parameter.name}: {parameter.type}[{', '.join(parameter.dims)}]"

    return f"<tkw.Kernel {kernel.name}({', '.join(map(declare, kernel.parameters))})>"


def refuse(kernel: Kernel, parameter: Parameter, fault: str) -> ArgumentError:
    return ArgumentError(f"argument '{parameter.name}' of {kernel.name} {fault}")


class Call:
    """Checks that the tensors are arrays, allocates those left out, and exports them all."""

    def __init__(self, kernel: Kernel, values: list[Any]) -> None:
        self.kernel = kernel
        tensors = [i for i, parameter in enumerate(kernel.parameters) if parameter.access != "scalar"]
        for i in tensors:
            self.check(kernel.parameters[i], values[i])
        given = [i for i in tensors if values[i] is not None]
        if not given:
            raise ArgumentError(f"{kernel.name} was given no tensor to tell its device by: pass its outputs")
        first = values[given[0]]
        library = library_of(first)
        # Libraries know nothing of each other's streams, so a mixture is treated like an unknown one.
        streams = library if all(library_of(values[i]) is library for i in given[1:]) else UNKNOWN
        self.wait = streams.waits
        self.stream: int | None = None
        self.allocated = []
        self.values = list(values)
        shapes = list(values)

        # A library raises errors of its own for an array that it cannot export. They get the parameter's name.
        try:
            i = given[0]
            if is_on_gpu(first):
                self.stream_owner = streams.stream(first)
                self.stream = self.stream_owner.handle if isinstance(self.stream_owner, Stream) else self.stream_owner
            for i in given:
                shapes[i] = values[i].shape
                self.values[i] = library_of(values[i]).export(values[i], self.stream)
        except Error:
            raise
        except (BufferError, RuntimeError, TypeError) as error:
            raise refuse(kernel, kernel.parameters[i], f"cannot be exported: {error}") from error

        for i in tensors:
            if values[i] is None:
                array = self.allocate(kernel.parameters[i], first, kernel._shape(i, *shapes))
                self.allocated.append(array)
                self.values[i] = library.export(array, self.stream)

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


def as_returned(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


def launch(kernel: Kernel, values: list[Any]) -> Any:
    """Gives the outputs that it allocated. Autograd learns only that they were written."""
    ready = Call(kernel, values)
    kernel._launch(*ready.values, stream=ready.stream, wait=ready.wait)
    return as_returned(ready.allocated)


def may_be_tracked() -> bool:
    """Whether autograd may follow tensors now that do not require gradients: by a tangent, or under torch.func."""
    torch = sys.modules["torch"]
    return bool(torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def call(kernel: Kernel, values: list[Any]) -> Any:
    tensors = [value for value in values if hasattr(value, "requires_grad") and isinstance(library_of(value), PyTorch)]
    if tensors and (may_be_tracked() or any(tensor.requires_grad for tensor in tensors)):
        return importlib.import_module("tkw._autograd").call(kernel, values)
    return launch(kernel, values)


def ptx(kernel: Kernel, values: list[Any]) -> str:
    return kernel._code(*Call(kernel, values).values)
