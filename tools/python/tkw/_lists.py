"""Calls of kernels with lists, which the rest of the package sees a tensor at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tkw._native import Kernel
from tkw._parameters import Parameter, refuse


def has_lists(kernel: Kernel) -> bool:
    return any(parameter.is_list for parameter in kernel.parameters)


def as_lists(kernel: Kernel, values: Sequence[Any]) -> list[Any]:
    """A list may be given as any iterable but an array, as `model.parameters()` is."""

    def as_list(parameter: Parameter, value: Any) -> Any:
        if not parameter.is_list or (value is None and parameter.access == "out"):
            return value
        if value is None:
            raise refuse(kernel, parameter, "is missing")
        if not isinstance(value, Iterable) or hasattr(value, "__dlpack__"):
            raise refuse(kernel, parameter, f"is of type {type(value).__name__}, but the kernel declares a list")
        return list(value)

    return list(map(as_list, kernel.parameters, values))


def flat(values: Iterable[Any]) -> list[Any]:
    """With the tensors of each list in its place."""
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


class Spread:
    """The values of a call, as if each tensor of a list had a parameter of its own, named as in `g[3]`."""

    def __init__(self, kernel: Kernel, values: Sequence[Any]) -> None:
        self.kernel = kernel
        pairs = list(zip(kernel.parameters, values, strict=True))
        lengths = [len(value) for each, value in pairs if each.is_list and value is not None]
        self.parameters: list[Parameter] = []
        self.values: list[Any] = []
        self.places: list[range] = []
        """Where each parameter of the kernel is in those two."""
        for parameter, value in pairs:
            first = len(self.values)
            if not parameter.is_list:
                self.parameters.append(parameter)
                self.values.append(value)
            elif value is None and not lengths:
                raise refuse(kernel, parameter, "is missing, and no other list gives its length")
            else:
                for item, tensor in enumerate([None] * min(lengths) if value is None else value):
                    self.parameters.append(parameter._replace(name=f"{parameter.name}[{item}]"))
                    self.values.append(tensor)
                    if tensor is None and value is not None:
                        raise refuse(kernel, self.parameters[-1], "is None")
            self.places.append(range(first, len(self.values)))

    def gathered(self, values: Sequence[Any]) -> list[Any]:
        """The inverse: a value for each parameter of the kernel."""
        pairs = zip(self.kernel.parameters, self.places, strict=True)
        return [[values[i] for i in places] if each.is_list else values[places[0]] for each, places in pairs]

    def shape_of(self, place: int, shapes: Sequence[Any]) -> list[int]:
        """Of a tensor that was left out. `shapes` has those of the tensors given, and the scalars."""
        index = next(i for i, places in enumerate(self.places) if place in places)
        wanted, item = self.kernel.parameters[index], self.places[index].index(place)
        own: list[Any] = []
        for each, places in zip(self.kernel.parameters, self.places, strict=True):
            offset = item if each.is_list else 0
            own.append(shapes[places[offset]] if offset < len(places) else None)
        shape = self.kernel._shape(index, *own)
        # Tensors that a list flattens give their shape to its results.
        for each, given in zip(self.kernel.parameters, own, strict=True):
            if wanted.is_list and each.is_list and each.dims == wanted.dims and given is not None:
                return list(given) if math.prod(given) == math.prod(shape) else shape
        return shape
