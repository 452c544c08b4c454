"""Calls that change their arguments, as autograd sees them. It never takes their results for constants."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tkw._aliases import base_of, check_overlaps, shares_storage, without_aliases
from tkw._calls import is_traced, launch
from tkw._derivable import Derivable
from tkw._errors import ArgumentError, Error
from tkw._function import Plan, is_tracked, is_transformed, may_have_tangent
from tkw._lists import Spread, flat, has_lists
from tkw._native import Kernel
from tkw._parameters import as_returned, as_tuple, is_differentiable, is_written, refuse, written

ADVICE = (
    "backward() needs one: give it one with tkw.torch.register or a torch.autograd.Function, or call it under "
    "torch.no_grad() if its results are constants"
)


class NoDerivative(torch.autograd.Function):
    """Makes `written` depend on `sources`, by a step that raises when a backward pass reaches it."""

    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, reason: str, *sources: torch.Tensor) -> torch.Tensor:
        ctx.reason = reason
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise Error(f"{ctx.reason}\n{ADVICE}")


def is_trained_leaf(value: Any) -> bool:
    """Whether gradients end at this tensor, or at the one that it is a view of."""
    return isinstance(value, torch.Tensor) and base_of(value).requires_grad and base_of(value).is_leaf


class History:
    """What autograd must learn of a call that has no derivative. Making it checks the call and changes nothing."""

    def __init__(self, kernel: Kernel, values: Sequence[Any], reason: str) -> None:
        self.reason = reason
        self.results: list[torch.Tensor] = []
        self.sources: list[torch.Tensor] = []
        spread = Spread(kernel, values)
        for parameter, tensor in zip(spread.parameters, spread.values, strict=True):
            if is_transformed(tensor):
                raise refuse(kernel, parameter, f"is under a transform of torch.func, but {reason}")
            if may_have_tangent(tensor):
                raise refuse(kernel, parameter, f"carries a tangent, but {reason}\ndetach() it if it is a constant")
        leaves = []
        is_derived = False
        for parameter, tensor in zip(spread.parameters, spread.values, strict=True):
            if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
                continue
            if is_differentiable(parameter) and tensor.requires_grad:
                self.sources.append(tensor)
            if is_written(parameter) and is_trained_leaf(tensor):
                leaves.append(parameter)
                continue
            is_derived |= parameter.access != "out" and tensor.requires_grad
            if is_written(parameter):
                self.results.append(tensor)
        # A leaf can have no history. An optimiser's step needs none, but gradients of other tensors would be lost.
        if leaves and is_derived:
            fault = "is a leaf that requires gradients, and would depend on others that do: use torch.no_grad()"
            raise refuse(kernel, leaves[0], fault)

    def record(self, allocated: Sequence[Any]) -> None:
        floats = [each for each in flat(allocated) if isinstance(each, torch.Tensor) and each.is_floating_point()]
        # One step for each, since autograd lets a step that changes a view have no other result.
        for result in self.results + floats:
            NoDerivative.apply(result, self.reason, *(source for source in self.sources if source is not result))


def obstacle_in(kernel: Kernel, values: Sequence[Any]) -> str | None:
    """What about these arguments rules out working on copies."""
    if has_lists(kernel):
        return "it takes lists"
    for parameter, value in zip(kernel.parameters, values, strict=True):
        if (
            parameter.access != "scalar"
            and not isinstance(value, torch.Tensor)
            and (value is not None or parameter.access != "out")
        ):
            return f"'{parameter.name}' is no tensor of PyTorch's"
        if is_written(parameter) and torch.is_grad_enabled() and is_trained_leaf(value):
            return f"it writes '{parameter.name}', a leaf that requires gradients"
    return None


def on_copies(kernel: Kernel, values: Sequence[Any], apply: Callable[[list[Any]], Sequence[torch.Tensor]]) -> Any:
    """Autograd differentiates only what changes nothing. So the kernel writes new tensors, which are assigned back."""
    targets = written(kernel, values)
    inputs = []
    for parameter, value in zip(kernel.parameters, values, strict=True):
        if isinstance(value, torch.Tensor) and parameter.overwritten:
            inputs.append(value.detach())
        elif any(shares_storage(value, target) for target in targets):
            inputs.append(value.clone())
        else:
            inputs.append(value)
    results = apply(inputs)
    for target, result in zip(targets, results, strict=True):
        if target is not None:
            target.copy_(result)
    return as_returned([result for target, result in zip(targets, results, strict=True) if target is None])


def record(source: Derivable, values: Sequence[Any], in_place: Callable[[], Any]) -> Any:
    """Does a call so that autograd knows of it. `in_place` does it without."""
    kernel = source.kernel
    if not is_tracked(flat(values)):
        return in_place()
    if obstacle := obstacle_in(kernel, values):
        reason = f"{kernel.name} has no derivative here, since {obstacle}"
    else:
        check_overlaps(kernel, values)
        try:
            source, distinct = without_aliases(source, values)
        except Error as error:
            reason = str(error)
        else:
            plan = Plan.for_call(source, distinct)
            if plan.refusal is None or source.recipe or any(map(is_transformed, values)):
                return on_copies(source.kernel, distinct, plan.apply)
            reason = plan.refusal
    history = History(kernel, values, reason)
    returned = in_place()
    history.record(as_tuple(returned))
    return returned


def as_operator(kernel: Kernel, values: Sequence[Any]) -> Any:
    """Does a call so that a graph that is being traced has it. Autograd does not learn of it."""
    with torch.no_grad():
        if obstacle := obstacle_in(kernel, values):
            raise ArgumentError(f"{kernel.name} cannot be traced, since {obstacle}")
        check_overlaps(kernel, values)
        source, distinct = without_aliases(Derivable(kernel), values)
        return on_copies(source.kernel, distinct, source.run)


def call(kernel: Kernel, values: Sequence[Any]) -> Any:
    """A plain call."""
    for parameter, value in zip(kernel.parameters, values, strict=True):
        if parameter.access == "scalar" and isinstance(value, torch.Tensor) and value.ndim > 0:
            raise refuse(kernel, parameter, "is a tensor with dimensions, but the kernel declares a scalar")
    return record(Derivable(kernel), values, lambda: (as_operator if is_traced() else launch)(kernel, list(values)))
