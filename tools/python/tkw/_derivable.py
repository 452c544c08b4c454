"""Kernels as functions of PyTorch's tensors that change none of them, and the kernels that are derived from them."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tkw._arrays import STORAGE
from tkw._calls import Parameter, launch
from tkw._errors import Error
from tkw._native import Kernel
from tkw._operator import is_real, shape_of

OPERATORS: dict[str, Kernel] = {}
"""The kernel of each operator whose derivatives are derived."""


class Step(NamedTuple):
    """From a kernel to one of those that `tkwc grad` prints for it."""

    suffix: str
    """ "forward", "backward", "primal", "tangent" or "merged"."""
    wrt: str
    """For "merged", the two tensors that are the same view."""
    of: str | None = None
    deterministic: bool = False


def derive(kernel: Kernel, step: Step) -> Kernel:
    """Raises an `Error` if there is no derivative. A forward, primal or merger that is not needed is `kernel`."""
    merges = step.suffix == "merged"
    options = step.wrt, step.of, step.suffix in ("primal", "tangent"), step.deterministic
    request = merges, *options
    if request not in kernel._derivatives:
        try:
            module = kernel._merge(step.wrt) if merges else kernel._differentiate(*options)
            kernel._derivatives[request] = {each.name: each for each in module.kernels()}
        except Error as error:
            kernel._derivatives[request] = str(error).rstrip()
    found = kernel._derivatives[request]
    if isinstance(found, str):
        raise Error(f"{kernel.name} has no derivative:\n{found}")
    return found.get(f"{kernel.name}_{step.suffix}", kernel)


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


def is_written(parameter: Parameter) -> bool:
    return parameter.access in ("out", "inout")


def written(kernel: Kernel, values: Sequence[Any]) -> list[Any]:
    return [value for parameter, value in zip(kernel.parameters, values, strict=True) if is_written(parameter)]


def run(kernel: Kernel, values: Sequence[Any], writes_all: bool) -> list[torch.Tensor]:
    arguments = allocate(kernel, values, writes_all)
    launch(kernel, arguments)
    return written(kernel, arguments)


def as_number(parameter: Parameter, value: Any) -> Any:
    """A scalar that has a gradient comes as a tensor."""
    if parameter.access != "scalar":
        return value
    return parameter.default if value is None else value.item() if isinstance(value, torch.Tensor) else value


def group_of(parameter: Parameter) -> int:
    """Which list of `derived_operator` it goes in."""
    return 0 if parameter.access != "scalar" else 2 if is_real(parameter) else 1


def unpack(recipe: str, *groups: Sequence[Any]) -> tuple[Kernel, list[Any], bool]:
    name, *steps = json.loads(recipe)
    subject = functools.reduce(Derivable.derive, (Step(*step) for step in steps), Derivable(OPERATORS[name]))
    kernel = subject.kernel
    sources = [iter(group) for group in groups]
    return kernel, [next(sources[group_of(parameter)]) for parameter in kernel.parameters], subject.writes_all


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
        return Derivable(kernel, self.recipe and (*self.recipe, step), step.suffix == "backward")

    def run(self, values: Sequence[Any]) -> list[torch.Tensor]:
        """Gives what it writes, in new tensors. An `out` tensor may be None."""
        values = [as_number(each, value) for each, value in zip(self.kernel.parameters, values, strict=True)]
        if not self.recipe:
            return run(self.kernel, values, self.writes_all)
        groups: list[list[Any]] = [[], [], []]
        for parameter, value in zip(self.kernel.parameters, values, strict=True):
            groups[group_of(parameter)].append(
                int(value) if parameter.type == "bool" and group_of(parameter) else value
            )
        results: list[torch.Tensor] = derived_operator()(json.dumps(self.recipe), *groups)
        return results
