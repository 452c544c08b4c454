"""Kernels as PyTorch operators, which work under torch.compile(fullgraph=True) and with autograd."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import torch

from tkw import _autograd, _supplied
from tkw._calls import is_distributed
from tkw._derivable import OPERATORS, Derivable, derived_operator
from tkw._derived import with_constants
from tkw._errors import ArgumentError
from tkw._function import is_tracked
from tkw._lists import has_lists
from tkw._native import Kernel, OperatorEntry, Recording
from tkw._operator import Operator

__all__ = ["register"]

_operators: dict[str, Operator] = {}
_intercepts: dict[str, torch.library.Library] = {}
"""For each operator, what takes its calls before autograd would. Dropping it leaves them to the operator's own."""


def _on_shards(operator: Operator, arguments: Sequence[Any]) -> Any:
    source, values = operator.resolve(arguments)
    run = functools.partial(operator.call, source.kernel)
    return importlib.import_module("tkw._sharding").call(source.kernel, values, run)


def _intercept(name: str, operator: Operator, backward: Derivable | None) -> torch.library.Library:
    """`register_autograd` knows neither of tangents nor of torch.func, and refuses an operator that mutates."""

    def run(*arguments: Any) -> Any:
        def in_place() -> Any:
            with torch._C._AutoDispatchBelowAutograd(), torch._C._DisableFuncTorch():
                return operator.op(*arguments)

        if any(map(is_distributed, arguments)):
            return _on_shards(operator, arguments)
        source, values = operator.resolve(arguments)
        if backward is None:
            return _autograd.record(source, values, in_place)
        return _supplied.record(source, backward, values) if is_tracked(values) else in_place()

    namespace, _, short_name = name.partition("::")
    library = torch.library.Library(namespace, "FRAGMENT")
    entry = OperatorEntry(operator.kernel, Recording.DERIVE if backward is None else Recording.REFER, run)
    library.impl(short_name, entry, "AutogradCPU")
    library.impl(short_name, entry, "AutogradCUDA")
    library.impl(short_name, run, "FuncTorchDynamicLayerFrontMode")
    return library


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
    # The number of its results is fixed.
    if unwanted := {each.name: "none" for each in kernel.parameters if each.optional and each.access == "out"}:
        kernel = with_constants(kernel, unwanted)
    if backward is not None:
        if has_lists(kernel) or has_lists(backward):
            raise ArgumentError(f"neither {kernel.name} nor its `backward` can take lists")
        _supplied.check_backward(kernel, backward)
        OPERATORS[f"{name} backward"] = backward
    if name in _operators:
        _operators.pop(name).library._destroy()
    _intercepts.pop(name, None)
    derived_operator()
    operator = _operators[name] = Operator(name, kernel)
    _intercepts[name] = _intercept(name, operator, Derivable(backward, (f"{name} backward",)) if backward else None)

    op = operator.op
    if torch.distributed.is_available():
        # In inference mode, calls pass by autograd.
        dtensor = importlib.import_module("torch.distributed.tensor").DTensor

        def dispatch(cls: type, func: Any, types: Any, arguments: Any, keywords: Any) -> Any:
            return _on_shards(operator, arguments)

        op.register_torch_dispatch(dtensor, dispatch)
    register_own = op.register_autograd

    def register_autograd(*arguments: Any, **keywords: Any) -> None:
        register_own(*arguments, **keywords)
        _intercepts.pop(name, None)

    op.register_autograd = register_autograd
    return op
