"""Kernels as functions of PyTorch's tensors that change none of them, and the kernels that are derived from them."""

import functools
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tkw._arrays import STORAGE
from tkw._calls import as_number, is_traced, launch
from tkw._derived import Step, derive, typing_of
from tkw._errors import Error
from tkw._native import Kernel
from tkw._parameters import Parameter, as_tuple, counted_dims, is_real, is_written, written

OPERATORS: dict[str, Kernel] = {}
"""The kernels from which recipes start."""


def shape_of(kernel: Kernel, result: Parameter, given: dict[str, Any]) -> list[Any]:
    """Extents that the tensors given have stay symbolic. Only a derived one makes torch.compile specialise."""
    extents: dict[str, Any] = {}
    for parameter in kernel.parameters:
        if isinstance(tensor := given.get(parameter.name), torch.Tensor):
            extents.update(zip(counted_dims(parameter), tensor.shape, strict=False))
    if counted_dims(result) == result.dims and all(dim in extents for dim in result.dims):
        return [extents[dim] for dim in result.dims]
    values = [as_number(parameter, given.get(parameter.name)) for parameter in kernel.parameters]
    shapes = [[int(n) for n in value.shape] if isinstance(value, torch.Tensor) else value for value in values]
    return kernel._shape(kernel.parameters.index(result), *shapes)


def allocate(kernel: Kernel, values: Sequence[Any], writes_all: bool) -> list[Any]:
    """The arguments, with a new tensor for each that is written. That is a copy, if the old values could show."""
    given = {parameter.name: value for parameter, value in zip(kernel.parameters, values, strict=True)}
    like = next(
        given[each.name] for each in kernel.parameters if each.access != "scalar" and given[each.name] is not None
    )

    def new(parameter: Parameter, value: Any) -> Any:
        if value is None:
            make = like.new_empty if parameter.overwritten or writes_all else like.new_zeros
            return make(shape_of(kernel, parameter, given), dtype=getattr(torch, STORAGE[parameter.type]))
        return (
            value.new_empty(value.shape)
            if parameter.overwritten
            else value.clone(memory_format=torch.contiguous_format)
        )

    return [new(each, given[each.name]) if is_written(each) else given[each.name] for each in kernel.parameters]


def run(kernel: Kernel, values: Sequence[Any], writes_all: bool) -> list[torch.Tensor]:
    def is_plain_output(parameter: Parameter, value: Any) -> bool:
        return value is None and parameter.access == "out" and (parameter.overwritten or not writes_all)

    if all(map(is_plain_output, written(kernel, kernel.parameters), written(kernel, values))):
        return list(as_tuple(launch(kernel, list(values))))
    arguments = allocate(kernel, values, writes_all)
    launch(kernel, arguments)
    return written(kernel, arguments)


def group_of(parameter: Parameter) -> int:
    """Which list of `derived_operator` it goes in."""
    return 0 if parameter.access != "scalar" else 2 if is_real(parameter) else 1


def unpack(recipe: str, *groups: Sequence[Any]) -> tuple[Kernel, list[Any], bool]:
    name, *steps = json.loads(recipe)
    if name not in OPERATORS:
        raise Error(f"this graph calls '{name}', but no operator of that name is registered in this process")
    subject = functools.reduce(Derivable.derive, (Step(*step) for step in steps), Derivable(OPERATORS[name]))
    kernel = subject.kernel
    sources = [iter(group) for group in groups]
    return kernel, [next(sources[group_of(parameter)]) for parameter in kernel.parameters], subject.writes_all


def name_in_graphs(kernel: Kernel) -> str:
    """For a plain call that is traced. No other process has this name, and the kernel stays loaded for its graph."""
    if torch._C._is_tracing():
        raise Error(f"TorchScript cannot trace a plain call of {kernel.name}: make an operator with tkw.torch.register")
    name: str = kernel._derived.setdefault(name_in_graphs, f"{kernel.name} {uuid.uuid4()}")
    OPERATORS[name] = kernel
    return name


@functools.cache
def derived_operator() -> Any:
    """One operator runs every derived kernel. Its recipe names that kernel in any process, as cached graphs need."""
    schema = "(str recipe, Tensor?[] tensors, SymInt[] integers, float[] reals) -> Tensor[]"
    operator = torch.library.custom_op("tkw::derived", lambda *a: run(*unpack(*a)), mutates_args=(), schema=schema)

    @operator.register_fake
    def fake(*arguments: Any) -> list[Any]:
        kernel, values, writes_all = unpack(*arguments)
        return written(kernel, allocate(kernel, values, writes_all))

    return operator


@dataclass(frozen=True)
class Derivable:
    kernel: Kernel
    recipe: tuple[str | Step, ...] = ()
    """If torch.compile must be able to trace its launches: the name of an operator, and the steps from its kernel."""
    writes_all: bool = False
    """A backward writes every element of its results, even where the compiler cannot prove that."""

    def derive(self, step: Step) -> "Derivable":
        kernel = derive(self.kernel, step)
        if kernel is self.kernel:
            return self
        writes_all = step.kind == "backward" or (self.writes_all and step.kind == "batched")
        return Derivable(kernel, self.recipe and (*self.recipe, step), writes_all)

    def for_call(self, values: Sequence[Any], absent: Sequence[str]) -> tuple["Derivable", list[Any]]:
        """The form without the `absent` tensors and for the types of the others, and its values."""
        kept = [x for each, x in zip(self.kernel.parameters, values, strict=True) if each.name not in absent]
        form = self.derive(Step("without", ",".join(absent)))
        return form.derive(typing_of(form.kernel, kept)), kept

    def run(self, values: Sequence[Any]) -> list[torch.Tensor]:
        """Gives what it writes, in new tensors. An `out` tensor may be None."""
        pairs = zip(self.kernel.parameters, values, strict=True)
        values = [each.default if value is None else as_number(each, value) for each, value in pairs]
        if not self.recipe and not is_traced():
            return run(self.kernel, values, self.writes_all)
        groups: list[list[Any]] = [[], [], []]
        for parameter, value in zip(self.kernel.parameters, values, strict=True):
            groups[group_of(parameter)].append(
                int(value) if parameter.type == "bool" and group_of(parameter) else value
            )
        recipe = self.recipe or (name_in_graphs(self.kernel),)
        results: list[torch.Tensor] = derived_operator()(json.dumps(recipe), *groups)
        return results
