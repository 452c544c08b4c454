"""Statements that write memory. No two workgroups or elements race, except through atomics that commute."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from accesses import INPUT_BOUND, Place, make_optional, own_place, storable_type
from choices import Choices
from expressions import expression, some_family
from scope import Scope
from values import EXACT, Dims, Family, Value, convert, family_of, tame, union, volume

_INEXACT = [f"{function}({{0}} * 0.25)" for function in ("exp", "exp2", "expm1", "tanh", "erf", "sigmoid")]
_INEXACT += [f"{function}({{0}})" for function in ("log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos")]
_INEXACT += ["abs({0}) / (abs({1}) + 1)", "pow({0}, {1} * 0.5)"]


def _required_dims(scope: Scope) -> Dims:
    """Those that every write must span, lest tile sizes decide what it writes."""
    return union((dim for dim in scope.dims if dim.tuned), scope.masked or ())


def _condition(c: Choices, scope: Scope, dims: Dims) -> str:
    if not c.chance(0.2):
        return ""
    return f" if {expression(c, scope, Family.BOOL, tuple(dim for dim in dims if c.chance(0.7)), 1)}"


def store(c: Choices, scope: Scope, x: Value, dims: Dims = ()) -> bool:
    """Writes `x`, broadcast along `dims`, to a new output, if that tile is not too large."""
    dims = union(x.dims, dims, _required_dims(scope))
    if volume(dims) > 4 * scope.case.most_elements:
        return False
    condition = _condition(c, scope, dims)
    tensor, place = own_place(c, scope, dims).make(c, "out", storable_type(c, x))
    if not condition and not scope.case.has_optional and c.chance(0.02):
        condition = f" if {make_optional(c, tensor)}"
    scope.lines.append(f"{place} = {x}{condition};")
    return True


def write(c: Choices, scope: Scope) -> bool:
    dims = scope.some_dims(c, _required_dims(scope))
    x = expression(c, scope, some_family(c), tuple(dim for dim in dims if not c.chance(0.05)))
    return store(c, scope, x, dims)


def write_nibbles(c: Choices, scope: Scope) -> bool | None:
    dims = scope.some_dims(c, _required_dims(scope))
    element = c.pick(["i4", "u4", "e2m1"])
    x = tame(expression(c, scope, family_of(element), dims, 2), EXACT)
    condition = _condition(c, scope, dims)
    tensor, place = own_place(c, scope, dims).make(c, "out", element)
    # The sign of a zero is not promised, and here it would show.
    scope.lines.append(f"{place} = {x}{' + 0.25' if tensor.type == 'e2m1' else ''}{condition};")
    return True


def write_inexact(c: Choices, scope: Scope) -> bool:
    """An inexact function of exact operands, whose result nothing else uses."""
    dims = scope.some_dims(c, _required_dims(scope))
    form = c.pick(_INEXACT)
    element = c.weighted({"f32": 4, "f64": 1})
    operands = [convert(tame(expression(c, scope, Family.FLOAT, dims, 2), 16), element) for _ in range(form.count("{"))]
    tensor, place = own_place(c, scope, dims).make(c, "out", "f32")
    tensor.inexact = True
    scope.lines.append(f"{place} = {form.format(*operands)};")
    return True


def scratch(c: Choices, scope: Scope) -> bool | None:
    """A part of a tensor that the workgroup both writes and reads from here on, also at other positions."""
    dims = scope.some_dims(c, _required_dims(scope))
    tensor, text = own_place(c, scope, dims, scatter=0).make(c, "inout", c.pick(["f32", "i32", "bf16", "i8"]))
    x = Value(text, tensor.type, dims, 100)
    assign(c, scope, x)
    scope.assignable.append(x)
    scope.values.append(x)
    if whole := [dim for dim in dims if dim.whole]:
        name = c.pick(whole).name
        subscripts = filter(None, [text.partition("[")[2][:-1], f"{name}: {name} - 1 - @{name}"])
        scope.values.append(replace(x, text=f"{tensor.name}[{', '.join(subscripts)}]"))
    store(c, scope, scope.values[-1])
    return True


def assign(c: Choices, scope: Scope, target: Value) -> None:
    x = expression(c, scope, target.family, target.dims, 2)
    scope.lines.append(f"{target} = {tame(x, target.bound)};")


def atomic(c: Choices, scope: Scope) -> bool:
    """Combines into elements that workgroups and positions share."""
    dims = scope.some_dims(c, _required_dims(scope))
    place = Place(scope)
    for dim in dims:
        if dim.tuned or not c.chance(0.3):
            place.along(dim)
        else:
            place.subscripted(3, expression(c, scope, Family.INT, (dim,), 1).text)
    element = c.pick(["f32", "i32", "i64", "u32", "f64", "u64"])
    x = expression(c, scope, family_of(element), tuple(dim for dim in dims if c.chance(0.9)), 2)
    # A tuned tile may be half the size, with twice the workgroups.
    updates = 2 * volume(dims) * scope.repeats * prod(dim.groups or 1 for dim in scope.case.dims)
    operator = c.pick(["+=", "max=", "min="]) if updates < EXACT // 2 else "max="
    if x.family is Family.INT and c.chance(0.4):
        operator = c.pick(["&=", "|=", "^="])
    if x.family is Family.FLOAT:
        x = tame(x, (EXACT - INPUT_BOUND) // updates if operator == "+=" else EXACT, finite=False)
    condition = _condition(c, scope, dims)
    scope.lines.append(f"atomic {place.make(c, 'inout', element)[1]} {operator} {x}{condition};")
    return True


def atomic_with_result(c: Choices, scope: Scope) -> bool:
    """Each element has one updater at a time, so the old values are certain."""
    dims = scope.some_dims(c, _required_dims(scope))
    x = tame(expression(c, scope, Family.INT, dims, 1), 100)
    condition = _condition(c, scope, dims)
    tensor, place = own_place(c, scope, dims).make(c, "inout", c.pick(["i32", "i64"]))
    old = Value(scope.case.fresh("t"), tensor.type, dims, INPUT_BOUND + 100 * scope.repeats)
    update = c.pick(["+= {}", "max= {}", "min= {}", "= {}", "= {} expecting 1"]).format(x)
    scope.lines.append(f"let {old} = atomic {place} {update}{condition};")
    scope.values.append(old)
    return True


def debugging(c: Choices, scope: Scope) -> bool | None:
    if not scope.dims:
        return None
    name = c.pick(scope.dims).name
    scope.lines.append(c.pick([f'assert(@{name} < {name}, "absent");', f'print("extent", {name});']))
    return True
