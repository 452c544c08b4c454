"""One kernel as a `torch.library` custom operator, without a derivative."""

import keyword
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from tkw._arrays import STORAGE
from tkw._calls import Parameter, as_returned
from tkw._errors import ArgumentError
from tkw._native import Kernel

# PyTorch parses a schema with the lexer of TorchScript, and pastes its names into Python code.
RESERVED = {*keyword.kwlist, "NoneType", "Ellipsis"}


def spell_name(parameter: Parameter, all_parameters: Sequence[Parameter]) -> str:
    """A reserved name gets underscores until it is free."""
    name = parameter.name
    taken = RESERVED | {other.name for other in all_parameters if other.name != name}
    while name in taken:
        name += "_"
    return name


def is_real(parameter: Parameter) -> bool:
    return parameter.type != "bool" and parameter.type[0] not in "iu"


def declare_scalar(parameter: Parameter, name: str, optional: bool) -> str:
    kind: Any = float if is_real(parameter) else bool if parameter.type == "bool" else int
    spelled = "SymInt" if kind is int else kind.__name__
    if not optional:
        return f"{spelled} {name}"
    default = kind(parameter.default)
    if math.isfinite(default) and not 0 < abs(default) < sys.float_info.min:
        return f"{spelled} {name}={default!r}"
    # A schema cannot spell infinity, NaN or a subnormal. The kernel takes None to mean its default.
    return f"{spelled}? {name}=None"


def schema_of(inputs: Sequence[Parameter], mutated: Sequence[Parameter], results: int) -> str:
    declared = []
    for index, parameter in enumerate(inputs):
        name = spell_name(parameter, inputs)
        if parameter.access == "scalar":
            declared.append(declare_scalar(parameter, name, all(each.default is not None for each in inputs[index:])))
        else:
            declared.append(f"Tensor(a{index}!) {name}" if parameter in mutated else f"Tensor {name}")
    returned = ", ".join(["Tensor"] * results)
    return f"({', '.join(declared)}) -> {returned if results == 1 else f'({returned})'}"


def shape_of(kernel: Kernel, result: Parameter, given: dict[str, Any]) -> list[Any]:
    """Extents that the tensors given have stay symbolic. Only a derived one makes torch.compile specialise."""
    extents: dict[str, Any] = {}
    for parameter in kernel.parameters:
        if isinstance(tensor := given.get(parameter.name), torch.Tensor) and parameter.type not in ("i4", "u4"):
            extents.update(zip(parameter.dims, tensor.shape, strict=False))
    if all(dim in extents for dim in result.dims):
        return [extents[dim] for dim in result.dims]
    values = [given.get(parameter.name) for parameter in kernel.parameters]
    shapes = [[int(n) for n in value.shape] if isinstance(value, torch.Tensor) else value for value in values]
    return kernel._shape(kernel.parameters.index(result), *shapes)


class Operator:
    """It allocates and returns the `fresh` tensors, and takes the kernel's other parameters.

    Of its `inout` tensors, it mutates all but those in `copied`. It returns changed copies of those, after the others.
    """

    def __init__(self, name: str, kernel: Kernel, fresh: Sequence[Parameter], copied: Sequence[Parameter] = ()) -> None:
        self.kernel = kernel
        self.fresh = list(fresh)
        self.copied = list(copied)
        self.results = [*fresh, *copied]
        self.inputs = [parameter for parameter in kernel.parameters if parameter not in fresh]
        if all(parameter.access == "scalar" for parameter in self.inputs):
            raise ArgumentError(f"{kernel.name} reads no tensor, so an operator could not tell its device")
        mutated = [parameter for parameter in self.inputs if parameter.access == "inout" and parameter not in copied]
        self.schema = schema_of(self.inputs, mutated, len(self.results))
        names = [spell_name(parameter, self.inputs) for parameter in mutated]
        self.op = torch.library.custom_op(name, self.run, mutates_args=names, schema=self.schema)
        self.op.register_fake(self.fake)

    def allocate(self, values: Sequence[Any]) -> tuple[dict[str, Any], Any]:
        """Every argument by name, and what the operator returns."""
        given = {parameter.name: value for parameter, value in zip(self.inputs, values, strict=False)}
        like = next(value for value in values if isinstance(value, torch.Tensor))
        made = {}
        for result in self.fresh:
            new = like.new_empty if result.overwritten else like.new_zeros
            made[result.name] = new(shape_of(self.kernel, result, given), dtype=getattr(torch, STORAGE[result.type]))
        for result in self.copied:
            made[result.name] = given[result.name].clone(memory_format=torch.contiguous_format)
        return given | made, as_returned(list(made.values()))

    def run(self, *values: Any) -> Any:
        arguments, returned = self.allocate(values)
        self.kernel(**arguments)
        return returned

    def fake(self, *values: Any) -> Any:
        return self.allocate(values)[1]
