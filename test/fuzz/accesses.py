"""Tensors, and the places in them that a kernel reads and writes."""

from __future__ import annotations

from dataclasses import dataclass, field

from case import Tensor
from choices import Choices
from scope import Request, Scope
from values import Dim, Dims, Family, Value, convert, family_of, union, without

INPUT_BOUND = 4
WIDER = {"i4": "i8", "u4": "u8", "e2m1": "e4m3"}


@dataclass
class Place:
    """The axes of a tensor that is yet to be made, and the subscripts on them."""

    scope: Scope
    axes: list[Dim] = field(default_factory=list)
    subscripts: list[str] = field(default_factory=list)

    def subscripted(self, extent: int, index: str) -> None:
        axis = self.scope.case.axis(extent, self.axes)
        self.axes.append(axis)
        self.subscripts.append(f"{axis.name}: {index}")

    def along(self, dim: Dim) -> None:
        if dim.nameable:
            self.axes.append(dim)
        else:
            self.subscripted(dim.extent, f"@{dim.name}")

    def make(self, c: Choices, access: str, element: str, bound: int = INPUT_BOUND) -> tuple[Tensor, str]:
        """The tensor, and the text that names this place in it."""
        case = self.scope.case
        axes = tuple(c.shuffled(self.axes))
        if element in WIDER and (not axes or axes[-1].extent % 2):
            element = WIDER[element]  # A file of packed bytes cannot say that its extent is odd.
        low, high = (0, 1) if element == "bool" else (0 if element.startswith("u") else -bound, bound)
        tensor = Tensor(case.fresh({"": "x", "out": "y", "inout": "z"}[access]), access, element, axes, low, high)
        case.tensors.append(tensor)
        return tensor, tensor.name + (f"[{', '.join(self.subscripts)}]" if self.subscripts else "")


def _place_along(c: Choices, scope: Scope, dims: Dims) -> Place:
    place = Place(scope)
    for dim in (*dims, *(unit for unit in scope.units if c.chance(0.5))):
        place.along(dim)
    return place


def _input_type(c: Choices, family: Family) -> str:
    types = family.types + (("i4", "u4") if family is Family.INT else ())
    return c.weighted({element: 3 if rank < 2 else 1 for rank, element in enumerate(types)})


def read(c: Choices, scope: Scope, element: str, dims: Dims, bound: int = INPUT_BOUND) -> Value:
    tensor, text = _place_along(c, scope, dims).make(c, "", element, bound)
    return Value(text, tensor.type, dims, tensor.high)


def load(c: Choices, request: Request) -> Value:
    tensor, text = _place_along(c, request.scope, request.dims).make(c, "", _input_type(c, request.family))
    tensor.non_finite = c.chance(0.1) and tensor.type in ("f32", "f16", "bf16", "f64")
    return Value(text, tensor.type, request.dims, tensor.high, not tensor.non_finite)


def make_optional(c: Choices, tensor: Tensor) -> str:
    """Gives the condition under which it can be used."""
    tensor.optional, tensor.omitted = True, c.chance(0.5)
    return f"given({tensor.name})"


def optional_load(c: Choices, request: Request) -> Value | None:
    if request.scope.case.has_optional:
        return None
    tensor, text = _place_along(c, request.scope, request.dims).make(c, "", c.pick(request.family.types))
    given = make_optional(c, tensor)
    x = convert(request.operand(c), tensor.type)
    return Value(f"({given} ? {text} : {x})", x.type, x.dims, max(x.bound, tensor.high), x.finite)


def _window(c: Choices, request: Request, place: Place, dims: Dims) -> None:
    steps = {dim: c.pick([1, 2, 8, -1]) for dim in (*dims, *request.scope.units[:1])}
    start = c.pick([0, 1, -1, 8, -3]) + sum(dim.extent for dim, step in steps.items() if step < 0)
    extent = 1 + sum(dim.extent * abs(step) for dim, step in steps.items()) - c.below(2)
    place.subscripted(extent, " + ".join([*(f"@{dim.name} * {step}" for dim, step in steps.items()), str(start)]))


def _lookup(c: Choices, request: Request, place: Place, dims: Dims) -> None:
    extent = c.pick([3, 16, 37])
    index, text = _place_along(c, request.scope, dims).make(c, "", c.pick(["i32", "i64", "i16"]))
    index.low, index.high = -1, extent
    place.subscripted(extent, text)


def _paged(c: Choices, request: Request, place: Place, dims: Dims) -> None:
    if len(dims) != 1:
        _lookup(c, request, place, dims)
        return
    position, rows = f"@{dims[0].name}", c.pick([4, 8, 16, 3, 64])
    table = Place(request.scope)
    table.subscripted(dims[0].extent // rows + 1, f"{position} / {rows}")
    place.subscripted(INPUT_BOUND, f"abs({table.make(c, '', 'i32')[1]})")
    place.subscripted(rows, f"{position} % {rows}")


def _computed(c: Choices, request: Request, place: Place, dims: Dims) -> None:
    place.subscripted(c.pick([3, 16]), request.operand(c, Family.INT, dims).text)


def with_default(c: Choices, x: Value) -> Value:
    """A subscripted read, perhaps with an `else`."""
    defaults = {Family.FLOAT: ["3", "-inf", "nan"], Family.INT: ["3"], Family.BOOL: ["true"]}[x.family]
    if not c.chance(0.4):
        return x
    default = c.pick(defaults[:1] if x.type.startswith("e") else defaults)
    return Value(f"({x} else {default})", x.type, x.dims, max(x.bound, 3), x.finite and default in ("3", "true"))


def gather(c: Choices, request: Request) -> Value:
    indexed = tuple(dim for dim in request.dims if c.chance(0.5))[:2]
    direct = union(without(request.dims, indexed), [dim for dim in indexed[1:] if c.chance(0.2)])
    place = _place_along(c, request.scope, direct)
    c.pick([_window, _lookup, _paged, _computed])(c, request, place, indexed)
    tensor, text = place.make(c, "", _input_type(c, request.family))
    return with_default(c, Value(text, tensor.type, request.dims, tensor.high))


def own_place(c: Choices, scope: Scope, dims: Dims, scatter: float = 0.15) -> Place:
    """A place with an element for each element of a tile of `dims` in each workgroup."""
    place = Place(scope)
    for dim in scope.case.dims:
        if dim in dims or (dim in scope.units and (dim.groups or c.chance(0.7))):
            if c.chance(scatter):
                _scatter(c, place, dim)
            else:
                place.along(dim)
        elif dim.groups:
            place.subscripted(dim.groups, f"group({dim.name})")
    return place


def _scatter(c: Choices, place: Place, dim: Dim) -> None:
    """No two positions collide, and some are out of bounds."""
    if c.chance(0.5):
        source = Place(place.scope)
        source.along(dim)
        index, text = source.make(c, "", "i32")
        index.low, index.high, index.distinct = -1, dim.extent, True
        place.subscripted(dim.extent, text)
    else:
        step = c.pick([1, 2, -1])
        start = c.pick([0, 1, -1, 8]) + (dim.extent if step < 0 else 0)
        place.subscripted(dim.extent * abs(step), f"@{dim.name} * {step} + {start}")


def storable_type(c: Choices, x: Value) -> str:
    """The type of `x`, or another to which writing converts it."""
    return c.pick(family_of(x.type).types) if c.chance(0.4) or x.type not in x.family.types else x.type
