"""The calls that the native code does not take alone: with outputs to allocate, or arrays to ask for capsules."""

from typing import Any, NamedTuple

from tkw._arrays import UNKNOWN, is_on_gpu, library_of
from tkw._errors import ArgumentError
from tkw._native import Kernel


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
        given = [values[i] for i in tensors if values[i] is not None]
        if not given:
            raise ArgumentError(f"{kernel.name} was given no tensor to tell its device by: pass its outputs")
        library = library_of(given[0])
        # Libraries know nothing of each other's streams, so a mixture is treated like an unknown one.
        streams = library if all(library_of(array) is library for array in given[1:]) else UNKNOWN
        self.stream = streams.stream(given[0]) if is_on_gpu(given[0]) else None
        self.wait = streams.waits

        self.allocated = []
        self.values = list(values)
        shapes = [value.shape if i in tensors and value is not None else value for i, value in enumerate(values)]
        for i in tensors:
            parameter, array = kernel.parameters[i], values[i]
            if array is None:
                array = library.allocate(given[0], kernel._shape(i, *shapes), parameter.type, not parameter.overwritten)
                self.allocated.append(array)
            try:
                self.values[i] = library_of(array).export(array, self.stream)
            except BufferError as error:
                raise refuse(kernel, parameter, f"cannot be exported: {error}") from error

    def check(self, parameter: Parameter, array: Any) -> None:
        if array is None:
            if parameter.access != "out":
                raise refuse(self.kernel, parameter, "is missing")
        elif not hasattr(array, "__dlpack__"):
            raise refuse(self.kernel, parameter, f"is of type {type(array).__name__}, but the kernel declares a tensor")
        elif parameter.access != "in" and not library_of(array).mutable:
            raise refuse(self.kernel, parameter, "is immutable, but the kernel writes it")


def call(kernel: Kernel, values: list[Any]) -> Any:
    ready = Call(kernel, values)
    kernel._launch(*ready.values, stream=ready.stream, wait=ready.wait)
    return ready.allocated[0] if len(ready.allocated) == 1 else tuple(ready.allocated) or None


def ptx(kernel: Kernel, values: list[Any]) -> str:
    return kernel._code(*Call(kernel, values).values)
