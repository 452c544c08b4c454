"""An operator's derivative from a backward kernel that its author wrote."""

from collections.abc import Sequence
from typing import Any

import torch

from tkw._aliases import check_overlaps, same_views
from tkw._autograd import on_copies
from tkw._derivable import Derivable
from tkw._errors import ArgumentError
from tkw._function import call, materialised, requires_grad
from tkw._native import Kernel
from tkw._parameters import Parameter, is_written, written

GRADIENT = "grad_"


def with_access(kernel: Kernel, *accesses: str) -> list[Parameter]:
    return [parameter for parameter in kernel.parameters if parameter.access in accesses]


def check_backward(forward: Kernel, backward: Kernel) -> None:
    own = {parameter.name for parameter in forward.parameters}
    readable = own | {GRADIENT + result.name for result in with_access(forward, "out")}
    passed_through = {GRADIENT + state.name for state in with_access(forward, "inout")}
    for parameter in backward.parameters:
        if parameter.name in passed_through and parameter.access != "inout":
            raise ArgumentError(f"{backward.name} must declare '{parameter.name}' `inout`, as its tensor is")
        if parameter.name in own and parameter.access == "inout":
            raise ArgumentError(f"{backward.name} may read '{parameter.name}' of {forward.name}, but not update it")
        if parameter.access in ("in", "scalar") and parameter.name not in readable and parameter.default is None:
            raise ArgumentError(
                f"{backward.name} reads '{parameter.name}', which is neither a parameter of {forward.name} "
                f"nor '{GRADIENT}' and the name of one of its outputs"
            )
    written = {parameter.name for parameter in with_access(backward, "out", "inout")}
    if not written & {GRADIENT + parameter.name for parameter in with_access(forward, "in", "inout")}:
        raise ArgumentError(f"{backward.name} writes no '{GRADIENT}' of an input of {forward.name}")


def missing_gradient(parameter: Parameter, backward: Kernel) -> ArgumentError:
    return ArgumentError(f"autograd needs '{GRADIENT}{parameter.name}', which {backward.name} does not write")


class Supplied(torch.autograd.Function):
    """It changes nothing, and gives all that the forward kernel writes."""

    generate_vmap_rule = True

    @staticmethod
    def forward(source: Derivable, backward: Derivable, *values: Any) -> tuple[torch.Tensor, ...]:
        return tuple(call(source, values))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
        ctx.source, ctx.backward_source, *values = inputs
        parameters = ctx.source.kernel.parameters
        known = {each.name: each.default if x is None else x for each, x in zip(parameters, values, strict=True)}
        results = zip(filter(is_written, parameters), output, strict=True)
        known |= {each.name: x for each, x in results if each.access == "out"}
        kept = {each.name: known[each.name] for each in ctx.backward_source.kernel.parameters if each.name in known}
        ctx.scalars = {name: value for name, value in kept.items() if not isinstance(value, torch.Tensor)}
        ctx.tensors = [name for name in kept if name not in ctx.scalars]
        ctx.save_for_backward(*(kept[name] for name in ctx.tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        parameters, kernel = ctx.source.kernel.parameters, ctx.backward_source.kernel
        known = dict(zip(ctx.tensors, ctx.saved_tensors, strict=True)) | ctx.scalars
        results = zip(filter(is_written, parameters), gradients, strict=True)
        known |= {GRADIENT + each.name: materialised(gradient) for each, gradient in results}
        passed_through = {GRADIENT + each.name for each in parameters if each.access == "inout"}
        values = [
            None if is_written(each) and each.name not in passed_through else known.get(each.name)
            for each in kernel.parameters
        ]
        # An optional gradient is wanted if the forward had its tensor.
        present = known.keys() | {GRADIENT + each.name for each in parameters}
        absent = [each.name for each in kernel.parameters if each.optional and each.name not in present]
        source, values = ctx.backward_source.for_call(values, absent)
        names = [each.name for each in source.kernel.parameters if is_written(each)]
        found = dict(zip(names, call(source, values), strict=True))
        for parameter, is_needed in zip(parameters, ctx.needs_input_grad[2:], strict=True):
            if is_needed and GRADIENT + parameter.name not in found:
                raise missing_gradient(parameter, kernel)
        return None, None, *(None if each.access == "out" else found.get(GRADIENT + each.name) for each in parameters)


def record(source: Derivable, backward: Derivable, values: Sequence[Any]) -> Any:
    """Does a call of which autograd must know."""
    kernel = source.kernel
    gradients = {parameter.name for parameter in backward.kernel.parameters}
    is_buffer = [each.access == "inout" and GRADIENT + each.name not in gradients for each in kernel.parameters]
    for parameter, value, is_constant in zip(kernel.parameters, values, is_buffer, strict=True):
        if is_constant and torch.is_grad_enabled() and requires_grad(value):
            raise missing_gradient(parameter, backward.kernel)
    check_overlaps(kernel, values)
    for pair in same_views(kernel, values):
        first, second = (kernel.parameters[i].name for i in pair)
        raise ArgumentError(f"'{first}' and '{second}' share memory, of which {backward.kernel.name} knows nothing")

    def apply(inputs: list[Any]) -> list[torch.Tensor]:
        results = zip(Supplied.apply(source, backward, *inputs), written(kernel, is_buffer), strict=True)
        return [result.detach() if is_constant else result for result, is_constant in results]

    return on_copies(kernel, values, apply)
