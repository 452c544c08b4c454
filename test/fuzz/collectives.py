"""Expressions that combine or move the elements of a tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isqrt

from accesses import INPUT_BOUND, read, with_default
from choices import Choices
from scope import Request
from values import (
    CAPACITY,
    Dims,
    Family,
    Value,
    computed,
    convert,
    names,
    promoted,
    summable,
    tame,
    union,
    volume,
    without,
)


def _factors(c: Choices, request: Request, dims: Dims) -> Value:
    """Operands whose products neither vanish nor round."""
    if request.family is Family.INT:
        x = request.operand(c, dims=dims)
        element = promoted(x.type)
        return computed(f"({x} | 1)", element, [x], CAPACITY[element])
    return Value(f"({request.operand(c, Family.BOOL, dims)} ? f32(-1) : f32(1))", "f32", dims, 1)


def sum_over(x: Value, removed: Dims) -> Value:
    x = summable(x, volume(removed))
    result = computed(f"sum({x}, {names(removed)})", promoted(x.type), [x], x.bound * volume(removed))
    return replace(result, dims=without(x.dims, removed))


def extreme_over(function: str, x: Value, removed: Dims) -> Value:
    """Of no elements it is an infinity, or the end of an integer type."""
    element, dims = promoted(x.type), without(x.dims, removed)
    text = f"{function}({x}, {names(removed)})"
    if all(dim.extent and not dim.ragged for dim in removed):
        return Value(text, element, dims, x.bound, x.finite)
    if x.family is Family.FLOAT:
        return Value(text, element, dims, x.bound, finite=False)
    return Value(text, element, dims, CAPACITY[element])


def _removable(c: Choices, request: Request) -> Dims:
    """One dimension or two, or none if there is none to take."""
    removed: Dims = ()
    while (free := request.scope.reducible(union(request.dims, removed))) and (not removed or c.chance(0.2)):
        removed += (c.pick(free),)
    return removed


def reduction(c: Choices, request: Request) -> Value | None:
    if not (removed := _removable(c, request)):
        return None
    dims = union(request.dims, removed)
    if request.family is Family.BOOL:
        return Value(
            f"{c.pick(['any', 'all'])}({request.operand(c, dims=dims)}, {names(removed)})", "bool", request.dims, 1
        )
    function = c.weighted({"sum": 4, "amax": 2, "amin": 1, "prod": 1, "total": 0.5})
    if function == "prod":
        x = _factors(c, request, dims)
        return replace(x, text=f"prod({x}, {names(removed)})", dims=request.dims)
    x = request.operand(c, dims=dims)
    if function in ("amax", "amin"):
        return extreme_over(function, x, removed)
    result = sum_over(x, removed)
    return replace(result, text=result.text.replace("sum", function, 1)) if len(removed) == 1 else result


def arg_reduction(c: Choices, request: Request) -> Value | None:
    if request.family is not Family.INT or not (free := request.scope.reducible(request.dims)):
        return None
    dim = c.pick(free)
    x = request.operand(c, c.pick([Family.FLOAT, Family.INT]), union(request.dims, [dim]))
    return Value(f"{c.pick(['argmax', 'argmin'])}({x}, {dim.name})", "i64", request.dims, dim.extent + 1)


def top_k(c: Choices, request: Request) -> Value | None:
    ranks = [dim for dim in request.dims if dim.static and dim.extent <= 16]
    if request.family is Family.BOOL or not ranks or not (free := request.scope.reducible(request.dims)):
        return None
    rank, dim = c.pick(ranks), c.pick(free)
    family = Family.FLOAT if request.family is Family.FLOAT else c.pick([Family.FLOAT, Family.INT])
    x = request.operand(c, family, union(without(request.dims, (rank,)), [dim]))
    values, positions = (request.scope.case.fresh("t") for _ in range(2))
    earlier = ""
    if c.below(3) == 2:
        earlier = f", {request.operand(c, Family.BOOL, request.dims)} ? 1 : 0, 5 * @{rank.name} - 7"
    request.scope.lines.append(f"let ({values}, {positions}) = topk({x}, {dim.name}, {rank.name}{earlier});")
    if request.family is Family.INT:
        return Value(positions, "i64", request.dims, dim.extent + 5 * rank.extent)
    return Value(values, promoted(x.type), request.dims, max(x.bound, 1), finite=False)


def scan(c: Choices, request: Request) -> Value | None:
    along = [dim for dim in without(request.dims, request.scope.masked or ()) if not dim.tuned]
    if request.family is Family.BOOL or not along:
        return None
    dim, function = c.pick(along), c.weighted({"cumsum": 3, "cummax": 1, "cumprod": 1, "cummin": 0.5})
    terms = volume([dim]) if function == "cumsum" else 1
    x = _factors(c, request, request.dims) if function == "cumprod" else summable(request.operand(c), terms)
    return computed(f"{function}({x}, {dim.name}{_flag(c)})", promoted(x.type), [x], x.bound * terms)


def _flag(c: Choices) -> str:
    return ", true" if c.chance(0.3) else ""


def with_function(c: Choices, request: Request) -> Value | None:
    """Composes affine maps of integers, so the order of the elements shows."""
    along = [dim for dim in without(request.dims, request.scope.masked or ()) if not dim.tuned]
    choices = [("scan", dim) for dim in along] + [("reduce", dim) for dim in request.scope.reducible(request.dims)]
    if request.family is not Family.INT or not choices:
        return None
    function, dim = c.pick(choices)
    dims, element = union(request.dims, [dim]), c.pick(["i32", "u32", "i64"])
    # Each element is a pair.
    if not request.scope.case.holds_in_shared(dims, element):
        return None
    factor, term = (convert(x, element) for x in replace(request, dims=dims).operands(c, 2))
    start = convert(request.operand(c, dims=tuple(d for d in without(dims, (dim,)) if c.chance(0.5))), element)
    name = request.scope.case.fresh("t")
    arguments = f"compose, ({factor} | 1, {term}), {dim.name}, (1, {start}){_flag(c)}"
    request.scope.lines.append(f"let (_, {name}) = {function}({arguments});")
    return Value(name, element, request.dims, CAPACITY[element])


def sort(c: Choices, request: Request) -> Value | None:
    along = [dim for dim in without(request.dims, request.scope.masked or ()) if dim.whole]
    if not along or not request.scope.case.holds_in_shared(request.dims, "i64"):
        return None
    dim = c.pick(along)
    if request.family is Family.INT and c.chance(0.6):
        x = request.operand(c, c.pick(list(Family)))
        return Value(f"argsort({x}, {dim.name}{_flag(c)})", "i64", request.dims, dim.extent)
    x = request.operand(c)
    return replace(x, text=f"sort({x}, {dim.name}{_flag(c)})")


def tile_subscript(c: Choices, request: Request) -> Value | None:
    scope = request.scope
    moves = [(dim, dim) for dim in request.dims if dim.whole]
    moves += [(source, dim) for dim in request.dims for source in scope.reducible(request.dims) if source.whole]
    moves += [(dim.twin_of, dim) for dim in request.dims if dim.twin_of and dim.twin_of not in request.dims]
    if not (moves := [move for move in moves if move[0] not in (scope.masked or ())]):
        return None
    source, dim = c.pick(moves)
    held = union(without(request.dims, (dim,)), [source])
    if not scope.case.holds_in_shared(held, "i64"):
        return None
    x = scope.let(request.operand(c, dims=held))
    at, extent = f"@{dim.name}", source.name
    index = c.pick([at, f"{at} - 1", f"({at} + {extent} / 2) % {extent}", f"{at} ^ 1", f"{extent} - 1 - {at}", None])
    index = index or request.operand(c, Family.INT, union([dim], [d for d in request.dims if c.chance(0.3)])).text
    return with_default(c, replace(x, text=f"{x}[{source.name}: {index}]", dims=request.dims))


def reshape(c: Choices, request: Request) -> Value | None:
    """The extents need not agree, since what lies past one reads as 0."""
    scope = request.scope
    sources = [dim for dim in c.shuffled(scope.reducible(request.dims)) if dim.whole]
    targets = c.shuffled([dim for dim in request.dims if not dim.ragged])
    if not sources or not targets:
        return None
    function = c.pick(["concat", *["split"] * (len(targets) > 1), *["join"] * (len(sources) > 1)])
    old, new = tuple(sources[: 1 + (function == "join")]), tuple(targets[: 1 + (function == "split")])
    held = union(without(request.dims, new), old)
    if not scope.case.holds_in_shared(held, "i64"):
        return None
    x = request.operand(c, dims=held)
    if function != "concat":
        return replace(x, text=f"{function}({x}, {names(old + new)})", dims=request.dims)
    y = convert(request.operand(c, dims=held), x.type)
    text = f"concat({x}, {names(old)}, {y}, {names(old + new)})"
    return Value(text, x.type, request.dims, max(x.bound, y.bound), x.finite and y.finite)


def inverse(c: Choices, request: Request) -> Value | None:
    """With only signs and zeros just below the diagonal, the inverse has nothing else either."""
    free = [dim for dim in without(request.dims, request.scope.masked or ()) if not dim.tuned]
    pairs = [(dim, dim.twin_of) for dim in free if dim.twin_of in free]
    pairs += [(a, b) for a in free for b in free if a < b and a.static and b.static and a.whole and b.whole]
    pairs = [(a, b) for a, b in pairs if a.extent == b.extent and volume([a]) <= 64]
    if request.family is not Family.FLOAT or not pairs or not request.scope.case.holds_in_shared(request.dims, "i64"):
        return None
    rows, columns = (dim.name for dim in c.shuffled(c.pick(pairs)))
    x = f"@{rows} - @{columns} > 1 ? 0 : {request.operand(c, Family.BOOL)} ? 1 : -1"
    text = f"triangular_inverse({c.pick(['f16', 'bf16', 'tf32', 'f32'])}({x}), {rows}, {columns}{_flag(c)})"
    return Value(text, "f32", request.dims, 1)


@dataclass(frozen=True)
class Product:
    a: Value
    b: Value
    type: str
    bound: int  # On the sum of all its terms.
    room: int  # For what it is added to.


def contraction(c: Choices, request: Request, contracted: Dims, repeats: int = 1) -> Product | None:
    """Operands of a product over `contracted` that stays exact when it is accumulated `repeats` times."""
    sides: list[Dims] = [contracted, contracted]
    for i, dim in enumerate(c.shuffled(request.dims)):
        owners = c.weighted({(i % 2,): 12, (1 - i % 2,): 1, (0, 1): 1})
        sides = [union(side, [dim]) if j in owners else side for j, side in enumerate(sides)]
    terms = volume(contracted) * repeats
    if volume(request.dims + contracted) > 2**21 or terms > 2**20:
        return None

    floats = {"bf16": 6, "f16": 4, "tf32": 2, "f32": 2, "f64": 1, "e4m3": 2, "e5m2": 1}
    element = c.weighted(floats if request.family is Family.FLOAT else {"i8": 2, "u8": 1})
    if element.startswith("e") and terms > 2**11:
        element = "bf16"
    if not all(request.scope.case.holds_in_shared(side, element) for side in sides):
        return None
    # Tensor cores align terms to the largest and drop the rest. They keep fewer bits of 8-bit floats.
    half = 2**11 if element.startswith("e") else 2**21
    limit = min(isqrt(half // terms), CAPACITY[element])
    elements = [element, c.pick(["e4m3", "e5m2"]) if element.startswith("e") else element]
    a, b = (_product_operand(c.child("operand"), request, *side, limit) for side in zip(elements, sides, strict=True))
    result = "i32" if request.family is Family.INT else promoted(element)
    return Product(a, b, result, a.bound * b.bound * terms, half)


def _product_operand(c: Choices, request: Request, element: str, dims: Dims, limit: int) -> Value:
    limit = min(limit, CAPACITY[element])
    if c.chance(0.35):
        return convert(tame(request.operand(c, dims=dims), limit), element)
    stored = "f32" if element == "tf32" else element
    return convert(read(c, request.scope, stored, dims, min(limit, INPUT_BOUND)), element)


def product(c: Choices, request: Request) -> Value | None:
    if request.family is Family.BOOL:
        return None
    free = [dim for dim in without(request.scope.dims, request.dims + (request.scope.masked or ())) if not dim.tuned]
    contracted = tuple(c.shuffled(free)[: c.weighted({1: 6, 2: 1})])
    if not contracted or (p := contraction(c, request, contracted)) is None:
        return None
    if c.chance(0.6):
        result = Value(f"dot({p.a}, {p.b}, {names(contracted)})", p.type, request.dims, p.bound)
    else:
        start = convert(tame(request.operand(c), p.room), p.type)
        result = Value(f"mma({p.a}, {p.b}, {start})", p.type, request.dims, p.bound + start.bound)
    result = request.scope.let(result)
    request.scope.case.products.append(result)
    return result
