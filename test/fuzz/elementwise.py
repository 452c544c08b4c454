"""Expressions that treat each element alone."""

from __future__ import annotations

from dataclasses import replace

from accesses import read
from choices import Choices
from scope import Request
from values import CAPACITY, EXACT, Family, Value, computed, convert, named, promoted, summable, tame

_NUMBERS = (Family.FLOAT, Family.INT)


def _into_family(x: Value, family: Family) -> Value:
    if x.family is family:
        return x
    return computed(f"({x} % 3 != 0)", "bool", [x], 1) if family is Family.BOOL else convert(x, family.types[0])


def name(c: Choices, request: Request) -> Value | None:
    known = [x for x in request.scope.values if x.family is request.family and x.dims == request.dims]
    return c.pick(known[::-1]) if known else None


def position(c: Choices, request: Request) -> Value:
    scope = request.scope
    scalars = [(f"@{dim.name}", dim.extent) for dim in scope.units] + [("i64(3)", 3)]
    scalars += [(dim.name, dim.extent) for dim in scope.case.dims]
    scalars += [(f"group({dim.name})", dim.groups) for dim in scope.case.dims if dim.groups and not dim.tuned]
    text, bound = c.pick(scalars)
    for dim in request.dims:
        step = c.pick([1, 2, 3, 8])
        text, bound = f"{text} {c.pick('+-')} @{dim.name} * {step}", bound + dim.extent * step
    return _into_family(Value(f"({text})", "i64", request.dims, bound), request.family)


def scalar(c: Choices, request: Request) -> Value | None:
    if request.dims or request.family is Family.BOOL:
        return None
    element, value = c.pick(request.family.types[:2]), c.pick([1, 0, 2, -1, -3, 7])
    text = request.scope.case.scalar(element, value) if c.chance(0.6) else f"{element}({value})"
    return Value(text, element, (), abs(value))


def conversion(c: Choices, request: Request) -> Value:
    x, element = request.operand(c, c.pick(list(Family))), c.pick(request.family.types)
    if x.family is Family.FLOAT and c.chance(0.5):
        x = tame(x, 1000)
        x = computed(f"({x} * 37)", promoted(x.type), [x], x.bound * 37)  # Enough to round and to saturate.
    result = convert(x, element)
    return named(result, f"cast({x}, {element})") if c.chance(0.1) else result


def addition(c: Choices, request: Request) -> Value | None:
    if request.family is Family.BOOL:
        return None
    first, second = request.broadcast_dims(c, 2)
    a = summable(request.operand(c, dims=first), 2)
    b = read(c, request.scope, "i32", second) if c.chance(0.1) else summable(request.operand(c, dims=second), 2)
    return computed(f"({a} {c.pick('+-')} {b})", promoted(a.type, b.type), [a, b], a.bound + b.bound)


def multiplication(c: Choices, request: Request) -> Value | None:
    if request.family is Family.BOOL:
        return None
    operands = request.operands(c, c.weighted({2: 4, 3: 1}))
    if request.family is Family.FLOAT:
        operands = [tame(x, 2**11) for x in operands]
    a, b, *addend = operands
    text = f"fma({a}, {b}, {addend[0]})" if addend else f"({a} * {b})"
    bound = a.bound * b.bound + sum(x.bound for x in addend)
    return computed(text, promoted(*(x.type for x in operands)), operands, bound)


def with_defaults(c: Choices, request: Request) -> Value | None:
    if request.family is Family.BOOL:
        return None
    x = tame(request.operand(c), 2**11)
    rest = c.pick(["", ", 3", ", 3, 0"])
    return computed(f"affine({x}{rest})", promoted(x.type), [x], 3 * x.bound + 2)


def inline_ptx(c: Choices, request: Request) -> Value | None:
    if request.family is Family.BOOL:
        return None
    if request.family is Family.FLOAT:
        a, b = (convert(tame(x, 1000), "f16") for x in request.operands(c, 2))
        return computed(f"half_sum({a}, {b})", "f16", [a, b], a.bound + b.bound)
    if c.chance(0.5):
        a, b = (convert(x, "u8") for x in request.operands(c, 2))
        return computed(f"flip({a}, {b})", "u8", [a, b], CAPACITY["u8"])
    x, pair = request.operand(c), [request.scope.case.fresh("t") for _ in range(2)]
    request.scope.lines.append(f"let ({', '.join(pair)}) = words(i64({x}));")
    return computed(c.pick(pair), "u32", [x], CAPACITY["u32"])


def extremum(c: Choices, request: Request) -> Value | None:
    if request.family is Family.BOOL:
        return None
    a, b = request.operands(c, 2)
    result = computed(f"{c.pick(['min', 'max'])}({a}, {b})", promoted(a.type, b.type), [a, b], max(a.bound, b.bound, 3))
    if c.chance(0.15):
        pair = [request.scope.case.fresh("t") for _ in range(2)]
        request.scope.lines.append(f"let ({', '.join(pair)}) = ordered({a}, {b});")
        return named(result, c.pick(pair))
    return named(result, f"clamp({result}, 1, 3)") if c.chance(0.15) else result


def unary(c: Choices, request: Request) -> Value:
    x = request.operand(c)
    if x.family is Family.BOOL:
        return named(x, f"!{x}")
    if x.family is Family.INT:
        return computed(c.pick(["(-{})", "abs({})", "(~{})"]).format(x), promoted(x.type), [x], x.bound + 1)
    x = tame(x, EXACT, finite=False)
    form = c.pick(["(-{})", "abs({})", "floor({} * 0.25)", "ceil({} * 0.25)", "round({} * 0.5)", "({} % 3)"])
    return computed(form.format(x), promoted(x.type), [x], x.bound + 3)


def integer(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.INT:
        return None
    operator = c.pick(["/", "%", "ceil_div", "&", "|", "^", "<<", ">>"])
    if c.chance(0.5):
        a = request.operand(c)
        b = Value(str(c.pick([2, 3, 4, 8, 7, 1, 0, 33, 64])), a.type, (), 64)
    else:
        a, b = request.operands(c, 2)
    element = promoted(a.type) if operator in ("<<", ">>") else promoted(a.type, b.type)
    bound = CAPACITY[element] if operator == "<<" else 2 * max(a.bound, b.bound) + 1
    return computed(
        f"ceil_div({a}, {b})" if operator == "ceil_div" else f"({a} {operator} {b})", element, [a, b], bound
    )


def bit_function(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.INT:
        return None
    if c.chance(0.6):
        x = request.operand(c)
        return computed(f"{c.pick(['popcount', 'clz'])}({x.type}({x}))", promoted(x.type), [x], 64)
    a, b = request.operands(c, 2)
    element = promoted(a.type, b.type)
    return computed(f"mulhi({element}({a}), {element}({b}) * 1234567891)", element, [a, b], CAPACITY[element])


def coarse_rounding(c: Choices, request: Request) -> Value | None:
    """To a type that no name can have, or one of whose values is not an integer."""
    if request.family is not Family.FLOAT:
        return None
    x = tame(request.operand(c), 100)
    draw = f"uniform(5, {request.operand(c, Family.INT)})"
    forms = ["(e2m1({0} * 0.25) * 2)", "f32(i4({0}))", "f32(e8m0(abs({0}) + 1))"]
    forms += [f"f32(round_stochastic(f32({{0}}), {element}, {{1}}))" for element in ("e4m3", "e5m2")]
    return computed(c.pick(forms).format(x, draw), "f32", [x], 128)


def comparison(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.BOOL:
        return None
    if c.chance(0.1):
        x = request.operand(c, Family.FLOAT)
        return computed(f"isnan({x})", "bool", [x], 1)
    family = c.weighted({Family.INT: 2, Family.FLOAT: 2, Family.BOOL: 1})
    a, b = request.operands(c, 2, family)
    operators = ["==", "!="]
    if family is not Family.BOOL:
        operators += ["<", "<=", ">", ">="]
    elif bool(a.dims) == bool(b.dims):  # A constant operand would drop the other's dimensions.
        operators += ["&&", "||"]
    operator = c.pick(operators)
    return computed(f"({a} {operator} {b})", "bool", [a, b], 1)


def selection(c: Choices, request: Request) -> Value:
    dims = request.broadcast_dims(c, 3)
    if not dims[2]:
        dims[:2] = [request.dims] * 2  # A constant condition drops the other arm, and its dimensions with it.
    a, b = request.operand(c, dims=dims[0]), request.operand(c, dims=dims[1])
    if a.type not in a.family.types:
        a = convert(a, promoted(a.type))
    b, condition = convert(b, a.type), request.operand(c, Family.BOOL, dims[2])
    return computed(f"({condition} ? {a} : {b})", a.type, [condition, a, b], max(a.bound, b.bound))


def bitcast(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.INT:
        return None
    source, element = c.pick([("f32", "i32"), ("i32", "u32"), ("bf16", "i16"), ("f64", "i64"), ("e4m3", "u8")])
    x = tame(request.operand(c, c.pick(_NUMBERS)), 100)
    # Neither the sign of a zero nor the bits of a NaN are promised.
    x = convert(replace(x, text=f"abs({x})", type=promoted(x.type)), source)
    return computed(f"bitcast({x}, {element})", element, [x], CAPACITY[element])


def uniform(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.FLOAT:
        return None
    seed, n = request.operand(c, Family.INT, ()), request.operand(c, Family.INT)
    return Value(f"(uniform({seed}, {n}) * {EXACT})", "f32", request.dims, EXACT)


def random_bits(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.INT:
        return None
    seed, element = request.operand(c, Family.INT, ()), c.pick(["u8", "u16", "u32"])
    n = position(c, request) if c.chance(0.7) else request.operand(c)
    return Value(f"random_bits({seed}, {n}, {element})", element, request.dims, CAPACITY[element])
