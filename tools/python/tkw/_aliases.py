"""Calls in which a tensor that is written shares memory with another. Copies of the two would not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from tkw._calls import Call
from tkw._derivable import Derivable
from tkw._derived import Step
from tkw._errors import Error
from tkw._function import is_transformed
from tkw._native import Kernel
from tkw._parameters import is_written


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def unwrapped(value: Any) -> Any:
    return unwrapped(torch._C._functorch.get_unwrapped(value)) if is_transformed(value) else value


def shares_storage(a: Any, b: Any) -> bool:
    if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
        return False
    native: Any = torch._C
    return base_of(a) is base_of(b) or native._is_alias_of(unwrapped(a), unwrapped(b))


def is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Of one storage."""
    return all(fact(a) == fact(b) for fact in (torch.Tensor.storage_offset, torch.Tensor.size, torch.Tensor.stride))


def sharing(kernel: Kernel, values: Sequence[Any]) -> list[tuple[int, int]]:
    """The numbers of each tensor that is written, and of each other in its storage."""
    tensors = [i for i, parameter in enumerate(kernel.parameters) if parameter.access != "scalar"]
    targets = [i for i in tensors if is_written(kernel.parameters[i]) and values[i] is not None]
    return [(i, j) for i in targets for j in tensors if i != j and shares_storage(values[i], values[j])]


def check_overlaps(kernel: Kernel, values: Sequence[Any]) -> None:
    """Raises what a launch on the tensors themselves would. Those that are traced or batched cannot be asked."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if not sharing(kernel, values) or any(is_fake(x) or unwrapped(x).ndim != x.ndim for x in tensors):
        return
    with torch._C._DisableFuncTorch():
        plain = [x.detach() if isinstance(x, torch.Tensor) else x for x in map(unwrapped, values)]
        kernel._check(*Call(kernel, plain).values)


def same_views(kernel: Kernel, values: Sequence[Any]) -> list[tuple[int, int]]:
    return [(i, j) for i, j in sharing(kernel, values) if is_same_view(values[i], values[j])]


def without_aliases(source: Derivable, values: Sequence[Any]) -> tuple[Derivable, Sequence[Any]]:
    """A call that does the same, even to copies of its arguments. Raises an `Error` if none has a derivative."""
    for i, j in same_views(source.kernel, values):
        first, second = (source.kernel.parameters[each].name for each in (i, j))
        merged = source.derive(Step("merged", f"{first},{second}"))
        if merged is source:
            continue
        if base_of(values[i]) is not base_of(values[j]):
            raise Error(
                f"{source.kernel.name} has no derivative here, since '{first}' and '{second}' share memory, "
                "but autograd takes them for different tensors"
            )
        return without_aliases(merged, [*values[:j], *values[j + 1 :]])
    return source, values
