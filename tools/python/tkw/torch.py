"""Kernels as PyTorch operators, which work under torch.compile(fullgraph=True) and with autograd."""

from collections.abc import Sequence
from typing import Any

import torch

from tkw._aliases import check_overlaps, same_views
from tkw._autograd import record
from tkw._calls import Parameter, as_returned, as_tuple
from tkw._derivable import OPERATORS, Derivable, derived_operator
from tkw._errors import ArgumentError
from tkw._native import Kernel
from tkw._operator import Operator

__all__ = ["register"]

GRADIENT = "grad_"
# These come before the key at which an operator has its own derivative. The last is where torch.func starts.
_DERIVING_KEYS = "AutogradCPU", "AutogradCUDA", "FuncTorchDynamicLayerFrontMode"
_deriving: dict[str, torch.library.Library] = {}
"""For each operator, what puts derived gradients at those keys. Dropping it takes them away."""


def _with_access(kernel: Kernel, *accesses: str) -> list[Parameter]:
    return [parameter for parameter in kernel.parameters if parameter.access in accesses]


def _check_backward(forward: Kernel, backward: Kernel) -> None:
    own = {parameter.name for parameter in forward.parameters}
    readable = own | {GRADIENT + result.name for result in _with_access(forward, "out")}
    passed_through = {GRADIENT + state.name for state in _with_access(forward, "inout")}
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
    written = {parameter.name for parameter in _with_access(backward, "out", "inout")}
    if not written & {GRADIENT + parameter.name for parameter in _with_access(forward, "in", "inout")}:
        raise ArgumentError(f"{backward.name} writes no '{GRADIENT}' of an input of {forward.name}")


def _missing_gradient(parameter: Parameter, backward: Kernel) -> ArgumentError:
    return ArgumentError(f"autograd needs '{GRADIENT}{parameter.name}', which {backward.name} does not write")


def _add_backward(name: str, forward: Operator, kernel: Kernel) -> None:
    """`forward` mutates nothing."""
    written = _with_access(kernel, "out", "inout")
    passed_through = [each for each in written if each.name in {GRADIENT + state.name for state in forward.copied}]
    backward = Operator(name, kernel, [each for each in written if each not in passed_through], passed_through)
    needed = {parameter.name for parameter in backward.inputs}

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = {}
        for parameter, value in zip((*forward.inputs, *forward.fresh), (*inputs, *as_tuple(output)), strict=False):
            if parameter.name not in needed:
                continue
            if parameter.access == "inout":
                value = value.clone()  # The caller's tensor is about to get the new value.
            kept[parameter.name] = parameter.default if value is None else value
        ctx.scalars = {name: value for name, value in kept.items() if not isinstance(value, torch.Tensor)}
        ctx.tensors = [name for name in kept if name not in ctx.scalars]
        ctx.save_for_backward(*(kept[name] for name in ctx.tensors))

    def differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        known = dict(zip(ctx.tensors, ctx.saved_tensors, strict=True)) | ctx.scalars
        known |= {GRADIENT + result.name: each for result, each in zip(forward.results, gradients, strict=True)}
        returned = backward.op(*(known.get(parameter.name, parameter.default) for parameter in backward.inputs))
        found = dict(zip((parameter.name for parameter in backward.results), as_tuple(returned), strict=True))
        for parameter, is_needed in zip(forward.inputs, ctx.needs_input_grad, strict=False):
            if is_needed and GRADIENT + parameter.name not in found:
                raise _missing_gradient(parameter, kernel)
        return tuple(found.get(GRADIENT + parameter.name) for parameter in forward.inputs)

    forward.op.register_autograd(differentiate, setup_context=save)


def _register_mutating(name: str, kernel: Kernel, backward: Kernel) -> Any:
    """PyTorch takes derivatives only for operators that mutate nothing.

    So while autograd records, this one runs the kernel on copies of its `inout` tensors, and then assigns them back.
    """
    outputs, states = _with_access(kernel, "out"), _with_access(kernel, "inout")
    in_place = Operator(f"{name}_in_place", kernel, outputs)
    functional = Operator(f"{name}_functional", kernel, outputs, states)
    _add_backward(f"{name}_backward", functional, backward)
    gradients = {parameter.name for parameter in backward.parameters}

    def run(*values: Any) -> Any:
        if not torch.is_grad_enabled() or not any(getattr(value, "requires_grad", False) for value in values):
            return in_place.op(*values)
        given = {parameter.name: value for parameter, value in zip(in_place.inputs, values, strict=False)}
        for state in states:
            if given[state.name].requires_grad and GRADIENT + state.name not in gradients:
                raise _missing_gradient(state, backward)
        arguments = [given.get(parameter.name) for parameter in kernel.parameters]
        check_overlaps(kernel, arguments)
        for pair in same_views(kernel, arguments):
            first, second = (kernel.parameters[i].name for i in pair)
            raise ArgumentError(f"'{first}' and '{second}' share memory, of which {backward.name} knows nothing")
        results = as_tuple(functional.op(*values))
        for state, changed in zip(states, results[len(outputs) :], strict=True):
            given[state.name].copy_(changed if GRADIENT + state.name in gradients else changed.detach())
        return as_returned(results[: len(outputs)])

    torch.library.define(name, in_place.schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(name, "CompositeImplicitAutograd", run)
    namespace, _, short_name = name.partition("::")
    return getattr(getattr(torch.ops, namespace), short_name).default


def _register_derived(name: str, kernel: Kernel) -> Any:
    """`register_autograd` knows neither of tangents nor of torch.func, so this takes the calls before it would."""
    operator = Operator(name, kernel, _with_access(kernel, "out"))
    OPERATORS[name] = kernel
    derived_operator()

    def run(*arguments: Any) -> Any:
        def in_place() -> Any:
            with torch._C._AutoDispatchBelowAutograd(), torch._C._DisableFuncTorch():
                return operator.op(*arguments)

        given = {parameter.name: value for parameter, value in zip(operator.inputs, arguments, strict=False)}
        return record(Derivable(kernel, (name,)), [given.get(each.name) for each in kernel.parameters], in_place)

    namespace, _, short_name = name.partition("::")
    _deriving[name] = torch.library.Library(namespace, "FRAGMENT")
    for key in _DERIVING_KEYS:
        _deriving[name].impl(short_name, run, key)
    op: Any = operator.op
    register_own = op.register_autograd

    def register_autograd(*arguments: Any, **keywords: Any) -> None:
        register_own(*arguments, **keywords)
        _deriving.pop(name, None)

    op.register_autograd = register_autograd
    return op


def register(name: str, kernel: Kernel, backward: Kernel | None = None) -> Any:
    """Defines and gives the operator `name`, as in "mylib::gemm".

    The operator takes the kernel's parameters but for the `out` tensors, which it allocates and returns. A parameter
    named like a Python keyword gets a trailing underscore.

    Without `backward`, its derivatives are derived from the kernel's source.

    The parameters of `backward` are matched by name. It may read any of the forward kernel's, and `grad_y` for an
    output `y`. It writes `grad_x` for an input `x`; as an `inout` tensor, that starts as zeros.

    An `inout` tensor `s` of the forward kernel is read as it was before the call. `inout grad_s` comes in as the
    gradient of its new value, and must leave as that of its old one. Without `grad_s`, it is a buffer, through which
    no gradient flows.
    """
    _deriving.pop(name, None)
    if backward is None:
        return _register_derived(name, kernel)
    _check_backward(kernel, backward)
    if _with_access(kernel, "inout"):
        return _register_mutating(name, kernel, backward)
    forward = Operator(name, kernel, _with_access(kernel, "out"))
    _add_backward(f"{name}_backward", forward, backward)
    return forward.op
