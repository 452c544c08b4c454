"""One kernel as a `torch.library` custom operator, without a derivative."""

import keyword
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from tkw._calls import launch
from tkw._derivable import OPERATORS, Derivable, allocate
from tkw._derived import absent_in
from tkw._errors import ArgumentError
from tkw._lists import has_lists
from tkw._native import Kernel, OperatorEntry, Recording
from tkw._parameters import Parameter, as_returned, is_real

# PyTorch parses a schema with the lexer of TorchScript, and pastes its names into Python code.
RESERVED = {*keyword.kwlist, "NoneType", "Ellipsis"}


def spell_name(parameter: Parameter, all_parameters: Sequence[Parameter]) -> str:
    """A reserved name gets underscores until it is free."""
    name = parameter.name
    taken = RESERVED | {other.name for other in all_parameters if other.name != name}
    while name in taken:
        name += "_"
    return name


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


def schema_of(inputs: Sequence[Parameter], results: int) -> str:
    declared = []
    for index, parameter in enumerate(inputs):
        name = spell_name(parameter, inputs)
        has_default = all(each.default is not None or each.optional for each in inputs[index:])
        if parameter.access == "scalar":
            declared.append(declare_scalar(parameter, name, has_default))
        else:
            tensor = f"Tensor(a{index}!)" if parameter.access == "inout" else "Tensor"
            tensor += "[]" if parameter.is_list else ""
            declared.append(f"{tensor}{'?' if parameter.optional else ''} {name}{'=None' if has_default else ''}")
    returned = ", ".join(["Tensor"] * results)
    return f"({', '.join(declared)}) -> {returned if results == 1 else f'({returned})'}"


class Operator:
    """It allocates and returns the kernel's `out` tensors, and takes its other parameters."""

    def __init__(self, name: str, kernel: Kernel) -> None:
        self.name = name
        self.kernel = kernel
        self.inputs = [parameter for parameter in kernel.parameters if parameter.access != "out"]
        if all(parameter.access == "scalar" for parameter in self.inputs):
            raise ArgumentError(f"{kernel.name} reads no tensor, so an operator could not tell its device")
        if has_lists(kernel) and len(self.inputs) < len(kernel.parameters):
            raise ArgumentError(f"{kernel.name} takes lists, so as an operator it needs `inout` in place of `out`")
        OPERATORS[name] = kernel
        schema = schema_of(self.inputs, len(kernel.parameters) - len(self.inputs))
        mutated = [spell_name(parameter, self.inputs) for parameter in self.inputs if parameter.access == "inout"]
        self.op: Any = torch.library.custom_op(name, self.run, mutates_args=mutated, schema=schema)
        self.op.register_fake(self.fake)
        # The wrapper that `custom_op` puts round a function takes longer than a launch.
        namespace, _, short_name = name.partition("::")
        self.library = torch.library.Library(namespace, "FRAGMENT")
        for key in "CPU", "CUDA":
            self.library.impl(short_name, OperatorEntry(kernel, Recording.IGNORE, self.run), key)

    def resolve(self, arguments: Sequence[Any]) -> tuple[Derivable, list[Any]]:
        """The variant that a call runs, and a value for each of its parameters."""
        given = iter(arguments)
        values = [None if parameter.access == "out" else next(given, None) for parameter in self.kernel.parameters]
        return Derivable(self.kernel, (self.name,)).for_call(values, absent_in(self.kernel, values))

    def call(self, variant: Kernel, values: Sequence[Any]) -> Any:
        """The inverse. The dispatcher leaves out only the defaults at the end, or those that it spells as None."""
        given = {parameter.name: value for parameter, value in zip(variant.parameters, values, strict=True)}
        arguments = [given.get(parameter.name) for parameter in self.inputs]
        while arguments[-1] is None:
            arguments.pop()
        return self.op(*arguments)

    def run(self, *arguments: Any) -> Any:
        source, values = self.resolve(arguments)
        return launch(source.kernel, values)

    def fake(self, *arguments: Any) -> Any:
        if has_lists(self.kernel):
            return None
        source, values = self.resolve(arguments)
        made = zip(source.kernel.parameters, allocate(source.kernel, values, False), strict=True)
        return as_returned([tensor for parameter, tensor in made if parameter.access == "out"])
