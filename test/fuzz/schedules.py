"""Schedule directives. They are well formed, but a target may be unable to honour them."""

from __future__ import annotations

from collections.abc import Callable

from case import Case
from choices import Choices


def _inputs(case: Case) -> list[str]:
    return [tensor.name for tensor in case.tensors if tensor.axes and not tensor.access and case.mentions(tensor.name)]


def _split_dims(case: Case) -> list[str]:
    return [dim.name for dim in case.dims if dim.groups and dim.tile and not dim.looped]


def _waves(c: Choices, case: Case) -> str:
    return f"waves {c.pick([4, 1, 2, 8, 3, 16])};"


def _stages(c: Choices, case: Case) -> str | None:
    return f"stages {c.pick(case.loops).name} = {c.pick([2, 1, 3, 4])};" if case.loops else None


def _unroll(c: Choices, case: Case) -> str | None:
    return f"unroll {c.pick(case.loops).name} by {c.pick([2, 3])};" if case.loops else None


def _producer(c: Choices, case: Case) -> str | None:
    return f"producer {c.pick(['off', 'on'])};" if case.loops else None


def _place(c: Choices, case: Case) -> str | None:
    tiles = _inputs(case) + [x.text for x in case.tiles if x.dims]
    return f"place {c.pick(tiles)} in {c.pick(['shared', 'registers'])};" if tiles else None


def _copy(c: Choices, case: Case) -> str | None:
    return f"copy {c.pick(inputs)} with {c.pick(['load', 'cp_async', 'tma'])};" if (inputs := _inputs(case)) else None


def _vector(c: Choices, case: Case) -> str | None:
    return f"vector {c.pick(inputs)} by {c.pick([1, 2, 4, 8])};" if (inputs := _inputs(case)) else None


def _instruction(c: Choices, case: Case) -> str | None:
    return f"instruction {c.pick(case.products)} = {c.pick(['fma', 'mma.m16n8k16'])};" if case.products else None


def _grid(c: Choices, case: Case) -> str:
    return f"grid {c.pick(['persistent', 'plain'])};"


def _pingpong(c: Choices, case: Case) -> str | None:
    turns = ["tiles", "off", *(loop.name for loop in case.loops)]
    return f"pingpong {c.pick(turns)};" if case.products and case.loops and case.target == "sm_90a" else None


def _delay(c: Choices, case: Case) -> str | None:
    names = [*case.products, *(x.text for x in case.tiles if x.dims)]
    return f"delay {c.pick(names)} by {c.pick([1, 0])};" if names and case.loops else None


def _order(c: Choices, case: Case) -> str | None:
    names = [x.text for x in case.tiles if x.dims]
    return f"order {', '.join(dict.fromkeys([c.pick(names), c.pick(names)]))};" if len(names) > 1 else None


def _raster(c: Choices, case: Case) -> str | None:
    return f"raster {c.pick(dims)} {c.pick(['by 2', 'by 8', 'reversed'])};" if (dims := _split_dims(case)) else None


def _cluster(c: Choices, case: Case) -> str | None:
    dims = _split_dims(case) + [dim.name for dim in case.dims if dim.whole]
    return f"cluster {c.pick(dims)} by {c.pick([2, 4])};" if dims and case.target in ("sm_90a", "sm_100a") else None


_DIRECTIVES: dict[Callable[[Choices, Case], str | None], float] = {
    _waves: 3,
    _stages: 8,
    _producer: 8,
    _place: 2,
    _copy: 2,
    _vector: 1,
    _grid: 2,
    _raster: 1,
    _cluster: 1,
    _instruction: 1,
    _pingpong: 2,
    _delay: 1,
    _order: 0.5,
    _unroll: 0.5,
}


def add_schedule(c: Choices, case: Case) -> None:
    directives = [choices.construct(_DIRECTIVES, case) for choices in c.repeat("directive", 0, c.pick([0, 3]))]
    case.schedule = list({directive.split()[0]: directive for directive in directives}.values())
