"""From decisions to a whole case."""

from __future__ import annotations

from case import Case, Tensor, View
from choices import Choices
from dimensions import declare_dimensions
from maths import write_maths
from schedules import add_schedule
from scope import Scope
from statements import block


def _view(c: Choices, tensor: Tensor) -> View:
    """Padded, shifted, permuted, stepped or reversed; and if it is only read, perhaps broadcast."""
    axes = list(range(len(tensor.axes)))[::-1]
    strides = [0] * len(axes)
    stride = c.weighted({1: 6, 2: 1})
    for axis in c.shuffled(axes) if c.chance(0.3) else axes:
        if c.chance(0.08) and not tensor.access and not tensor.distinct:
            continue
        strides[axis] = -stride if c.chance(0.1) else stride
        stride = stride * max(tensor.shape[axis], 1) + c.pick([0, 0, 1, 8])
    return View(c.pick([0, 1, 8, 3]), tuple(strides))


def _write_by_hand(c: Choices, case: Case) -> None:
    declare_dimensions(c.child("dimensions"), case)
    scope = Scope(case)
    block(c.child("block"), scope, 1, c.pick([1, 2, 4]))
    case.body = scope.lines
    add_schedule(c.child("schedule"), case)


def generate(c: Choices, target: str, maths: bool) -> Case:
    """With `maths` the kernel has no loop or `workgroup`. Those are cut further when their extents are not known."""
    case = Case(target, ahead_of_time=c.chance(0.5 if maths else 0.25), seed=c.below(100))
    (write_maths if maths else _write_by_hand)(c, case)
    if c.chance(0.35):
        for tensor in case.tensors:
            choices = c.child("view")
            if choices.chance(0.5) and tensor.axes and tensor.type not in ("i4", "u4"):
                tensor.view = _view(choices, tensor)
    return case
