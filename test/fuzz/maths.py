"""Kernels with no constraint, whose cuts and loops the compiler derives.

Values are small integers, so no order of a fold rounds. What has exponentials or non-finite data is only written.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from case import Case, Tensor
from choices import Choices
from values import EXACT, Dim, Dims, names

_EXTENTS = {5: 3, 1: 1, 2: 1, 8: 2, 17: 2, 33: 2, 64: 2, 70: 3, 130: 3, 300: 3, 1100: 1, 4500: 1, 20000: 1, 0: 0.4}
_MOST_ELEMENTS = 150_000
_MOST_MAGNITUDE = 4096  # Of a value that others are made from.


@dataclass(frozen=True)
class Term:
    text: str
    dims: frozenset[Dim]
    bound: int


@dataclass
class Body:
    case: Case
    lets: list[Term] = field(default_factory=list)
    updated: list[Tensor] = field(default_factory=list)

    def tensor(self, c: Choices, dims: frozenset[Dim], access: str = "", element: str = "f32") -> Tensor:
        axes: Dims = tuple(c.shuffled(sorted(dims)) if c.chance(0.25) else sorted(dims))
        self.case.tensors.append(Tensor(self.case.fresh("y" if access else "x"), access, element, axes, -3, 3))
        return self.case.tensors[-1]

    def let(self, term: Term) -> Term:
        name = self.case.fresh("v")
        self.case.body.append(f"let {name} = {term.text};")
        return Term(name, term.dims, term.bound)

    def write(self, c: Choices, text: str, dims: frozenset[Dim], inexact: bool = False) -> bool:
        target = self.tensor(c, dims, "out")
        target.inexact = inexact
        self.case.body.append(f"{target.name} = {text};")
        return True

    def some_dims(self, c: Choices, share: float = 0.8) -> frozenset[Dim]:
        return frozenset(dim for dim in self.case.dims if not c.chance(1 - share))


Request = tuple[Body, frozenset[Dim], int]  # A value with just these dimensions, and how deep it may be.


def _subset(c: Choices, dims: frozenset[Dim]) -> frozenset[Dim]:
    return frozenset(dim for dim in sorted(dims) if not c.chance(0.3))


def _term(c: Choices, body: Body, dims: frozenset[Dim], depth: int = 2) -> Term:
    return c.child("term").construct(_TERMS if depth > 0 else {_load: 1, _earlier: 2}, (body, dims, depth - 1))


def _small(term: Term, most: int) -> Term:
    return term if term.bound <= most else Term(f"clamp({term.text}, -3, 3)", term.dims, 3)


def _condition(c: Choices, body: Body, dims: frozenset[Dim]) -> str:
    """Some leave whole rows out."""
    if not dims:
        return f"{_term(c, body, dims, 0).text} > 0"
    first, second = c.pick(sorted(dims)).name, c.pick(sorted(dims)).name
    form = c.weighted({"order": 4, "data": 2, "both": 1, "either": 1})
    if form == "order":
        return f"@{first} {c.pick(['<=', '>', '=='])} @{second} + {c.pick([0, -2, 3, -70, 70])}"
    if form == "data":
        return f"{_term(c, body, _subset(c, dims), 0).text} > 0"
    left, right = (_condition(c.child("condition"), body, dims) for _ in range(2))
    return f"({left} {'&&' if form == 'both' else '||'} {right})"


def _load(c: Choices, request: Request) -> Term:
    body, dims, _ = request
    known = [t for t in body.case.tensors if not t.access and not t.non_finite and frozenset(t.axes) == dims]
    tensor = c.pick(known) if known and (body.case.crowded or c.chance(0.5)) else None
    return Term(f"f32({(tensor or body.tensor(c, dims, '', c.pick(['f32', 'bf16', 'i32']))).name})", dims, 3)


def _earlier(c: Choices, request: Request) -> Term | None:
    body, dims, _ = request
    updated = [Term(t.name, frozenset(t.axes), _MOST_MAGNITUDE) for t in body.updated]
    known = [term for term in body.lets + updated if term.dims == dims]
    return c.pick(known) if known else None


def _window(c: Choices, request: Request) -> Term | None:
    body, dims, _ = request
    if not dims:
        return None
    moved = c.pick(sorted(dims))
    index = f"@{moved.name} + @{c.pick(sorted(dims)).name} - 2"
    return Term(f"({body.tensor(c, dims).name}[{moved.name}: {index}] else 1)", dims, 3)


def _arithmetic(c: Choices, request: Request) -> Term:
    body, dims, depth = request
    some = _subset(c, dims)
    a, b = (_small(_term(c, body, part, depth), 64) for part in (some, (dims - some) | _subset(c, some)))
    form = c.pick(["({} + {})", "({} * {})", "max({}, {})", "abs({} - {})"])
    return Term(form.format(a.text, b.text), dims, max(a.bound * b.bound, a.bound + b.bound))


def _choice(c: Choices, request: Request) -> Term:
    body, dims, depth = request
    x = _term(c, body, dims, depth)
    return Term(f"({_condition(c, body, dims)} ? {x.text} : {c.pick([0, 0, 1])})", dims, x.bound)


def _folded(c: Choices, body: Body, dims: frozenset[Dim]) -> frozenset[Dim]:
    others = [dim for dim in body.case.dims if dim not in dims]
    return frozenset(c.shuffled(others)[: c.pick([1, 1, 2])])


def _count(dims: frozenset[Dim]) -> int:
    return prod(max(dim.extent, 1) for dim in dims)


def _reduction(c: Choices, request: Request) -> Term | None:
    body, dims, depth = request
    if not (over := _folded(c, body, dims)):
        return None
    x = _small(_term(c, body, dims | over, depth), EXACT // _count(over))
    listed, first = names(tuple(sorted(over))), min(over).name
    forms = [f"sum({x.text}, {listed})", f"max(amax({x.text}, {listed}), -9)", f"min(amin({x.text}, {listed}), 9)"]
    forms += [f"f32(any({x.text} > 2, {listed}))"]
    forms += [f"f32({name}({x.text}, {first}))" for name in ("argmax", "argmin") if len(over) == 1]
    # The remainder keeps it small, and still shows a term that is lost.
    return Term(f"({c.pick(forms)} % 7)", dims, 7)


def _sides(c: Choices, dims: frozenset[Dim]) -> tuple[frozenset[Dim], frozenset[Dim]]:
    sides = {dim: c.weighted({"left": 3, "right": 3, "both": 1}) for dim in sorted(dims)}
    return frozenset(d for d in dims if sides[d] != "right"), frozenset(d for d in dims if sides[d] != "left")


def _product(c: Choices, request: Request) -> Term | None:
    body, dims, depth = request
    if not (over := _folded(c, body, dims)):
        return None
    a, b = (_small(_term(c, body, side | over, depth), 7) for side in _sides(c, dims))
    element, listed = c.pick(["bf16", "f16", "f32", "tf32"]), names(tuple(sorted(over)))
    form = c.pick(["dot({0}({1}), {0}({2}), {3})", "sum({0}({1}) * {0}({2}), {3})"])
    return Term(f"({form.format(element, a.text, b.text, listed)} % 7)", dims, 7)


def _scan(c: Choices, request: Request) -> Term | None:
    body, dims, depth = request
    if not dims:
        return None
    x = _small(_term(c, body, dims, depth), 64)
    along = c.pick(sorted(dims)).name + (", true" if c.chance(0.3) else "")
    return Term(f"({c.pick(['cumsum', 'cummax'])}({x.text}, {along}) % 7)", dims, 7)


def _fold_by_function(c: Choices, request: Request) -> Term | None:
    body, dims, depth = request
    span = dims | body.some_dims(c, 0.3)
    if not span or len(span - dims) > 1:
        return None
    x = _small(_term(c, body, span, depth), 64)
    along, name = c.pick(sorted(span - dims or dims)).name, body.case.fresh("t")
    arguments = f"compose, (i32(3), i32({x.text})), {along}, (1, 2){', true' * c.chance(0.3)}"
    body.case.body.append(f"let (_, {name}) = {'scan' if span == dims else 'reduce'}({arguments});")
    return Term(f"f32({name} % 7)", dims, 7)


_TERMS: dict[Callable[[Choices, Request], Term | None], float] = {
    _load: 2,
    _earlier: 4,
    _window: 0.5,
    _arithmetic: 3,
    _choice: 1.5,
    _reduction: 3,
    _product: 3,
    _scan: 0.5,
    _fold_by_function: 0.5,
}


def _write(c: Choices, body: Body) -> bool:
    term = _term(c, body, body.some_dims(c, 0.6), 3)
    return body.write(c, term.text, term.dims)


def _name(c: Choices, body: Body) -> bool:
    body.lets.append(body.let(_term(c, body, body.some_dims(c))))
    return _write(c, body)


def _update(c: Choices, body: Body) -> bool:
    """Its old value stays in reach, so that later statements must not read it again."""
    if not body.updated or c.chance(0.3):
        body.updated.append(body.tensor(c, body.some_dims(c), "inout"))
    target = c.pick(body.updated)
    dims = frozenset(target.axes)
    body.lets.append(body.let(Term(target.name, dims, _MOST_MAGNITUDE)))
    form = c.pick(["{0} = {1};", "{0} += {1};", "atomic {0} += {1};", "{0} = {1} if {2};", "if {3} {{ {0} = {1}; }}"])
    value = _small(_term(c, body, dims), 64).text
    body.case.body.append(form.format(target.name, value, _condition(c, body, dims), _condition(c, body, frozenset())))
    return True


def _accumulate(c: Choices, body: Body) -> bool | None:
    dims = body.some_dims(c, 0.5)
    if not (over := _folded(c, body, dims)):
        return None
    a, b = (_small(_term(c, body, side | over, 1), 7).text for side in _sides(c, dims))
    update = c.pick(["+= sum({} + {}, {})", "+= dot(bf16({}), bf16({}), {})", "max= amax({} + {}, {})"])
    target = body.tensor(c, dims, "inout")
    body.case.body.append(f"atomic {target.name} {update.format(a, b, names(tuple(sorted(over))))};")
    return True


def _extreme_data(c: Choices, body: Body, dims: frozenset[Dim], over: frozenset[Dim]) -> Term:
    tensor = body.tensor(c, dims)
    tensor.non_finite, tensor.non_finite_share = True, 1 / (1 + _count(over))
    return Term(tensor.name, dims, 3)


def _extremes(c: Choices, body: Body) -> bool:
    over = frozenset([c.pick(body.case.dims)])
    x = _extreme_data(c, body, body.some_dims(c) | over, over)
    name = c.pick(["argmax", "argmin", "amax", "sum", "cummax"])
    text = c.pick([x.text, f"{_condition(c, body, x.dims)} ? {x.text} : {c.pick(['-inf', '0'])}"])
    return body.write(c, f"f32({name}({text}, {min(over).name}))", x.dims if name == "cummax" else x.dims - over)


def _softmax(c: Choices, body: Body) -> bool:
    over = _folded(c, body, frozenset())
    dims, listed = body.some_dims(c, 0.6) | over, names(tuple(sorted(over)))
    x = body.let(_extreme_data(c, body, dims, over) if c.chance(0.4) else _small(_term(c, body, dims), 7)).text
    keeps = _condition(c, body, dims)
    s = body.let(Term(c.pick([x, f"{keeps} ? {x} : -inf", f"!({keeps}) ? -inf : {x}"]), dims, 7)).text
    top = body.let(Term(f"amax({s}, {listed})", dims - over, 7)).text
    base = c.pick([top, f"({top} == -inf ? 0 : {top})"])
    power = c.pick(["exp", "exp2"])
    e = body.let(Term(c.pick([f"{power}({s} - {base})", f"{keeps} ? {power}({x} - {base}) : 0"]), dims, 1)).text
    total = body.let(Term(f"sum({e}, {listed})", dims - over, 1)).text
    p = c.pick([f"{e} / {total}", f"{e} * (1 / {total})", f"({total} == 0 ? 0 : {e} / {total})"])
    p = c.pick([p, p, f"exp({s} - ({base} + log(sum(exp({s} - {base}), {listed}))))"])
    for choices in c.repeat("use", 1, 2):
        use = choices.pick(["weights", "mean", "total", "pick"])
        if use == "mean":
            v = _small(_term(choices, body, body.some_dims(choices, 0.5) | over, 1), 7)
            weights = choices.pick([p, f"({_condition(choices, body, dims)} ? {p} : 0)"])
            form = choices.pick(["dot({}, {}, {})", "sum({} * {}, {})"])
            body.write(choices, form.format(weights, v.text, listed), (dims | v.dims) - over, inexact=True)
        elif use == "pick":
            shifted = choices.pick([f"{s} - {base}", f"{s} - {base} - 2"])
            label = f"@{min(over).name} == i32({_term(choices, body, dims - over, 0).text})"
            keeps = choices.pick([_condition(choices, body, dims), label])
            term = choices.pick([shifted, f"{keeps} ? {shifted} : 0", f"{keeps} ? {shifted} : 0"])
            body.write(choices, f"sum({term}, {listed})", dims - over)
        else:
            body.write(choices, *((p, dims) if use == "weights" else (total, dims - over)), inexact=True)
    return True


_STATEMENTS: dict[Callable[[Choices, Body], bool | None], float] = {
    _write: 3,
    _name: 2,
    _update: 2,
    _accumulate: 1,
    _extremes: 1,
    _softmax: 4,
}


def write_maths(c: Choices, case: Case) -> None:
    for choices in c.repeat("dimension", 2, 4):
        room = _MOST_ELEMENTS // _count(frozenset(case.dims))
        extents = {extent: weight for extent, weight in _EXTENTS.items() if extent <= room}
        dim = Dim(case.fresh("D"), choices.weighted(extents))
        case.dims.append(dim)
        case.sizes[dim.name] = max(dim.extent // choices.pick([1, 4, 16]), 1)
        if choices.chance(0.1):
            case.constraints.append(f"dim {dim.name} = {dim.extent};")
        if choices.chance(0.1):
            case.constraints.append(f"tile {dim.name} by {choices.pick([16, 8, 32, 1])};")
    body = Body(case)
    for choices in c.repeat("statement", 1, c.pick([1, 1, 3])):
        choices.construct(_STATEMENTS, body)
