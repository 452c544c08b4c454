"""A kernel's parameters, whatever the library of its arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
    optional: bool = False
    """A tensor that may be None."""
    is_list: bool = False
    """It takes any number of such tensors."""


def describe(kernel: Kernel) -> str:
    def declare(parameter: Parameter) -> str:
        if parameter.access == "scalar":
            return f"{parameter.name}: {parameter.type}"
        access = "" if parameter.access == "in" else f"{parameter.access} "
        default = " = none" if parameter.optional else ""
        kind = "list " if parameter.is_list else ""
        return f"{access}{parameter.name}: {kind}{parameter.type}[{', '.join(parameter.dims)}]{default}"

    return f"<tkw.Kernel {kernel.name}({', '.join(map(declare, kernel.parameters))})>"


def refuse(kernel: Kernel, parameter: Parameter, fault: str) -> ArgumentError:
    return ArgumentError(f"argument '{parameter.name}' of {kernel.name} {fault}")


def is_real(parameter: Parameter) -> bool:
    return parameter.type != "bool" and parameter.type[0] not in "iu"


def is_written(parameter: Parameter) -> bool:
    return parameter.access in ("out", "inout")


def is_differentiable(parameter: Parameter) -> bool:
    """Whether what it holds before a launch may show in a result."""
    return is_real(parameter) and not (parameter.access == "out" and parameter.overwritten)


def counted_dims(parameter: Parameter) -> tuple[str, ...]:
    """Those whose extents an array has too. It counts the last of a 4-bit tensor in bytes."""
    return parameter.dims[:-1] if parameter.type in ("i4", "u4", "e2m1") else parameter.dims


def written(kernel: Kernel, values: Sequence[Any]) -> list[Any]:
    return [value for parameter, value in zip(kernel.parameters, values, strict=True) if is_written(parameter)]


def as_returned(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return () if returned is None else tuple(returned) if isinstance(returned, tuple | list) else (returned,)
