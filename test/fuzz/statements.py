"""Blocks, names and control flow."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from math import prod

import effects
from accesses import read
from choices import Choices
from collectives import contraction, extreme_over, sum_over, top_k
from expressions import expression, request_for, some_family
from scope import Scope
from values import (
    Dim,
    Dims,
    Family,
    Value,
    computed,
    convert,
    family_of,
    names,
    promoted,
    summable,
    tame,
    union,
    volume,
    without,
)

_MAX_DIMS = 5
_MAX_NESTING = 3
_MAX_REPEATS = 30
_MAX_TERMS = 2**17  # The reference holds all the terms of a product that is spelled as a sum.


def block(c: Choices, scope: Scope, least: int, most: int, finish: Callable[[], None] = lambda: None) -> None:
    """Fills `scope`. Each value that it names and then forgets is written out, so that a wrong one is seen."""
    inherited = len(scope.values)
    forms = _ALL if scope.masked is None else _UNDER_WHERE
    for choices in c.repeat("statement", least, most):
        choices.construct(forms, scope)
        if scope.case.crowded:
            break
    finish()
    for x in scope.values[inherited:]:
        uses = len(re.findall(rf"\b{re.escape(x.text)}\b", " ".join(scope.lines)))
        if x.text[0] != "z" and (uses == 1 or x in scope.assignable):
            effects.store(c.child("observation"), scope, x)


def _let(c: Choices, scope: Scope) -> bool:
    scope.values.append(scope.let(expression(c, scope, some_family(c), scope.some_dims(c))))
    return True


def _ranking(c: Choices, scope: Scope) -> bool | None:
    """A `topk` over a new dimension, since few kernels happen to have one that suits."""
    kept = scope.some_dims(c, most=c.below(2))
    if not scope.reducible(kept) or len(scope.case.dims) > _MAX_DIMS:
        return None
    count = c.pick([2, 1, 4, 13, 8])
    rank = Dim(scope.case.fresh("D"), count, count, static=True)
    scope.case.dims.append(rank)
    scope.case.constraints.append(f"dim {rank.name} = {count};")
    request = request_for(scope, c.pick([Family.FLOAT, Family.INT]), union(kept, [rank]), 2)
    return effects.store(c, scope, top_k(c, request) or request.operand(c))


def _declare(scope: Scope, variable: Value, start: object) -> Value:
    dims = f"[{names(variable.dims)}]" if variable.dims else ""
    scope.lines.append(f"var {variable}: {variable.type}{dims} = {start};")
    scope.case.tiles.append(variable)
    return variable


def _var(c: Choices, scope: Scope) -> bool:
    dims, element = scope.some_dims(c), c.pick(["f32", "i32", "i64", "bf16", "f64", "i16", "bool"])
    start = expression(c, scope, family_of(element), tuple(dim for dim in dims if c.chance(0.6)), 1)
    variable = _declare(scope, Value(scope.case.fresh("v"), element, dims, 100), tame(start, 100))
    scope.values.append(variable)
    scope.assignable.append(variable)
    return True


def _slots(c: Choices, scope: Scope) -> bool | None:
    """A `var` that has the dimension of a loop, from before that until after it."""
    loops = [dim for dim in without(scope.case.dims, scope.entered) if dim.looped and dim.tile and not dim.twin_of]
    loops = [dim for dim in loops if dim.groups is None and not dim.tuned and not dim.ragged]
    loops = [dim for dim in loops if scope.repeats * dim.steps <= _MAX_REPEATS]
    if not loops or scope.nesting >= _MAX_NESTING:
        return None
    dim = c.pick(loops)
    body = scope.inner((dim,), dim.steps)
    dims = union(scope.some_dims(c, most=1), [dim])
    if not scope.case.holds_in_shared(dims, "i64"):
        return None
    variable = _declare(scope, Value(scope.case.fresh("v"), "i32", dims, 2**31), 1)
    where = _where(c.child("where"), body, (dim,), without(dims, (dim,))) if c.chance(0.3) else ""
    body.lines.append(f"{variable} = 3 * {variable} + {convert(expression(c, body, Family.INT, dims, 1), 'i32')};")
    scope.emit_block(f"for {dim.name}{where}", body)
    return effects.store(c, scope, sum_over(variable, (dim,)))


def _assignment(c: Choices, scope: Scope) -> bool | None:
    if not scope.assignable:
        return None
    effects.assign(c, scope, c.pick(scope.assignable))
    return True


def _if(c: Choices, scope: Scope) -> bool | None:
    if scope.nesting >= _MAX_NESTING:
        return None
    headings = [f"if {expression(c, scope, Family.BOOL, (), 2)}"] + ["else"] * c.chance(0.5)
    # A schedule cannot name what is in a branch, which a constant condition may drop.
    case = scope.case
    nameable = list(case.tiles), list(case.products), list(case.loops)
    for heading in headings:
        branch = scope.inner()
        block(c.child("block"), branch, 1, 2)
        scope.emit_block(heading, branch)
    case.tiles, case.products, case.loops = nameable
    return True


def _while(c: Choices, scope: Scope) -> bool | None:
    if scope.nesting >= _MAX_NESTING or scope.repeats * 3 > _MAX_REPEATS:
        return None
    limit = scope.let(tame(expression(c, scope, Family.INT, (), 2), 2))
    is_counted = c.chance(0.5)
    counter = Value(scope.case.fresh("v"), "i64" if is_counted else "i32", (), 3)
    body = scope.inner(repeats=3)
    body.values.append(counter)
    if c.chance(0.3):
        body.lines.append(f"if {expression(c, body, Family.BOOL, (), 1)} {{ break; }}")
    block(c.child("block"), body, 1, 2)
    if is_counted:
        bounds = c.pick(
            [f"-1, {limit}", f"{limit}, -1, -1", "2", "3, 0, -2", f"-i64({limit}), {limit}, 2 * i64({limit}) - 1"]
        )
        scope.emit_block(f"for {counter} in range({bounds})", body)
    else:
        body.lines.append(f"{_declare(scope, counter, -1)} += 1;")
        scope.emit_block(f"while {counter} < {limit}", body)
    return True


def _return(c: Choices, scope: Scope) -> bool | None:
    """Not in a loop whose steps the compiler sizes, nor on a condition that may be constant."""
    if any(dim.tuned for dim in scope.entered):
        return None
    scope.lines.append(f"if {read(c, scope, 'i32', ())} > 2 {{ return; }}")
    for dim in scope.dims:
        if dim.tuned and c.chance(0.5):
            scope.lines.append(f"if group({dim.name}) * B{dim.name} >= {dim.name} {{ return; }}")
    return True


def _where(c: Choices, body: Scope, stepped: Dims, kept: Dims) -> str:
    """A condition on the loop's last dimension and on those of its accumulator. It marks `body` as masked by them."""
    dim = stepped[-1]
    at = f"@{dim.name}"
    along = (dim,) if dim.tile else ()
    masked = [dim]

    def test(choices: Choices) -> str:
        form = choices.pick(["bound", "diagonal", "memory", "stride", "row bound", "segments", "blocks"])
        comparison, offset = choices.pick(["<=", ">=", "<", ">"]), choices.pick([0, 1, 5, 40])
        integer = choices.pick(["i32", "i64", "u8"])
        fitting = [other for other in kept if volume(union(stepped, masked, [other])) <= body.case.most_elements]
        if form in ("diagonal", "row bound", "segments", "blocks") and fitting:
            masked.append(other := choices.pick(fitting))
            if form == "diagonal":
                return f"{at} {comparison} @{other.name} + {offset}"
            if form == "blocks":
                return f"{at} / {offset + 3} {choices.pick([comparison, '==', '!='])} @{other.name} / {offset + 2}"
            own = read(choices, body, integer, (other,))
            if form == "segments":
                return f"{read(choices, body, integer, along)} == {own}"
            return f"{at} {comparison} {own} * {offset}"
        if form == "memory":
            return read(choices, body, "bool", along).text
        if form == "stride":
            return f"{at} % 3 != 1"
        return f"{at} {comparison} {read(choices, body, integer, ())} + {offset}"

    conjuncts = []
    for choices in c.repeat("conjunct", 1, 2):
        first = test(choices.child("test"))
        either = f"({first} || {test(choices.child('test'))})" if choices.chance(0.2) else f"({first})"
        conjuncts.append(f"!{either}" if choices.chance(0.2) else either)
    body.masked = union(dim for dim in masked if dim.tile)
    return " where " + " && ".join(conjuncts)


def _accumulate(c: Choices, body: Scope, total: Value, stepped: Dims, steps: int) -> tuple[Value, str]:
    """The final `total`, with its type settled, and the statement that updates it. Absent elements leave it alone."""
    request = request_for(body, total.family, total.dims, 2)
    if stepped and c.chance(0.65) and (p := contraction(c, request, stepped, steps)):
        result = replace(total, type=p.type, bound=p.bound + total.bound)
        if c.chance(0.3) and volume(union(total.dims, stepped)) <= _MAX_TERMS:
            return result, f"{total} {c.pick('+-')}= sum({p.a} * {p.b}, {names(stepped)});"
        body.case.products.append(total)
        return result, f"{total} = mma({p.a}, {p.b}, {total});"
    dims = union(total.dims, stepped)
    if volume(dims) > body.case.most_elements:
        dims = union(stepped, body.masked or ())
    x = expression(c, body, total.family, dims, 2)
    if c.chance(0.3):
        x = extreme_over("amax", x, stepped) if stepped else x
        element = promoted(x.type)
        return replace(total, type=element, bound=max(x.bound, 4), finite=x.finite), f"{total} = max({total}, {x});"
    # Tamed before the sum, so that a step with nothing present adds zero.
    x = summable(x, 2 * steps * volume(stepped))
    x = sum_over(x, stepped) if stepped else x
    x = convert(x, "i64") if x.type == "u32" else x
    result = replace(total, type=promoted(x.type), bound=x.bound * steps + total.bound, finite=x.finite)
    return result, f"{total} {c.pick('+-')}= {x};"


def _epilogue(c: Choices, scope: Scope, total: Value) -> Value:
    if not c.chance(0.35):
        return total
    a = summable(total, 2)
    b = summable(expression(c, scope, a.family, tuple(dim for dim in a.dims if c.chance(0.6)), 1), 2)
    return computed(f"({a} + {b})", promoted(a.type, b.type), [a, b], a.bound + b.bound)


def _for(c: Choices, scope: Scope) -> bool | None:
    free = [dim for dim in without(scope.case.dims, scope.entered) if dim.looped]
    dims = tuple(c.shuffled(free)[: c.weighted({1: 4, 2: 1})])
    steps = prod(dim.steps for dim in dims)
    if not dims or scope.nesting >= _MAX_NESTING or scope.repeats * steps > _MAX_REPEATS:
        return None
    if volume(dims) > scope.case.most_elements:
        return None
    family = c.weighted({Family.FLOAT: 5, Family.INT: 1})
    total = Value(scope.case.fresh("v"), family.types[0], scope.some_dims(c, most=c.weighted({2: 6, 3: 1})), 3)
    body = scope.inner(dims, steps)
    nested = len(dims) > 1 and c.chance(0.5)
    reverse = " reversed" if c.chance(0.15) and (nested or len(dims) == 1) else ""
    where = _where(c.child("where"), body, dims, total.dims) if c.chance(0.35) else ""

    def update() -> None:
        nonlocal total
        guard = expression(c, body, Family.BOOL, (), 1) if c.chance(0.08) else None
        total, statement = _accumulate(c.child("update"), body, total, union(dim for dim in dims if dim.tile), steps)
        body.lines.append(f"if {guard} {{ {statement} }}" if guard else statement)

    block(c.child("block"), body, 0, c.weighted({0: 2, 2: 2}), update)
    _declare(scope, total, c.pick([0, 3]))
    if nested:
        outer = scope.inner()
        outer.emit_block(f"for {dims[1].name}{reverse}{where}", body)
        scope.emit_block(f"for {dims[0].name}", outer)
    else:
        scope.emit_block(f"for {names(dims)}{reverse}{where}", body)
    scope.case.loops += dims
    scope.values.append(total)
    effects.store(c.child("observation"), scope, _epilogue(c.child("epilogue"), scope, total))
    return True


Forms = dict[Callable[[Choices, Scope], bool | None], float]

_UNDER_WHERE: Forms = {effects.write: 1, _let: 2}
_ALL: Forms = {
    effects.write: 4,
    _for: 12,
    _let: 3,
    _var: 2,
    _ranking: 0.5,
    _slots: 1,
    _assignment: 8,
    _if: 1.2,
    _while: 1,
    _return: 0.4,
    effects.write_nibbles: 0.4,
    effects.write_inexact: 0.7,
    effects.atomic: 1.2,
    effects.atomic_with_result: 0.4,
    effects.scratch: 0.7,
    effects.debugging: 0.1,
}
