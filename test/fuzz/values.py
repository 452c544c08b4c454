"""Expressions whose result is the same however the compiler orders, fuses or rounds their parts.

Every finite value is an integer of known magnitude. Integer types wrap, which is exact. Floats are kept within 2²⁴
wherever they are added or multiplied, and are finite wherever they are multiplied, so no order of evaluation rounds.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from math import prod

EXACT = 2**24


class Family(Enum):
    FLOAT = ("f32", "bf16", "f16", "f64", "e4m3", "e5m2")
    INT = ("i32", "i64", "u32", "i8", "u8", "i16", "u16", "u64")
    BOOL = ("bool",)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(self.value)


# The largest magnitude of an integer type; and of a float type, that up to which it holds every integer.
CAPACITY = {
    **{"bool": 1, "i4": 8, "u4": 15, "i8": 2**7, "u8": 255, "i16": 2**15, "i32": 2**31, "u32": 2**32, "i64": 2**63},
    **{"u16": 2**16, "u64": 2**64, "e2m1": 4, "e8m0": 2},
    **{"e5m2": 8, "e4m3": 16, "bf16": 256, "f16": 2048, "tf32": 2048, "f32": EXACT, "f64": 2**53},
}
_SATURATION = {"e2m1": 6, "e4m3": 448, "e5m2": 57344}
_LARGEST_F16 = 65504


def family_of(element: str) -> Family:
    return Family.BOOL if element == "bool" else Family.INT if element[0] in "iu" else Family.FLOAT


def promoted(*elements: str) -> str:
    """The type of arithmetic on these."""
    if any(family_of(element) is Family.FLOAT for element in elements):
        return "f64" if "f64" in elements else "f32"
    if "u64" in elements:
        return "u64"
    if all(element == "u32" for element in elements):
        return "u32"
    return "i64" if {"i64", "u32"} & set(elements) else "i32"


@dataclass(frozen=True, order=True)
class Dim:
    name: str
    extent: int  # At most, if it is ragged.
    tile: int | None = None  # None for a unit dimension.
    groups: int | None = None  # How many workgroups split it.
    looped: bool = False
    static: bool = False
    tuned: bool = False  # The compiler chooses the tile, so no result may depend on it.
    ragged: bool = False
    twin_of: Dim | None = None

    @property
    def whole(self) -> bool:
        return self.groups is None and not self.looped and self.twin_of is None

    @property
    def nameable(self) -> bool:
        """Whether a parameter's type may have it."""
        return not self.ragged and self.twin_of is None

    @property
    def steps(self) -> int:
        return max(1, -(-self.extent // (self.tile or 1)))


Dims = tuple[Dim, ...]


def union(*sets: Iterable[Dim]) -> Dims:
    return tuple(sorted({dim for dims in sets for dim in dims}))


def without(dims: Iterable[Dim], removed: Dims) -> Dims:
    return tuple(dim for dim in dims if dim not in removed)


def volume(dims: Iterable[Dim]) -> int:
    return prod(dim.tile or 1 for dim in dims)


def names(dims: Iterable[Dim]) -> str:
    return ", ".join(dim.name for dim in dims)


@dataclass(frozen=True)
class Value:
    text: str
    type: str
    dims: Dims
    bound: int  # On the magnitude of its finite elements.
    finite: bool = True

    @property
    def family(self) -> Family:
        return family_of(self.type)

    def __str__(self) -> str:
        return self.text


def computed(text: str, element: str, operands: Iterable[Value], bound: int) -> Value:
    """The result of an elementwise operation that would be within `bound` if nothing wrapped."""
    operands = list(operands)
    dims = union(*(operand.dims for operand in operands))
    if family_of(element) is Family.FLOAT:
        return Value(text, element, dims, bound, all(operand.finite for operand in operands))
    return Value(text, element, dims, CAPACITY[element] if element[0] == "u" else min(bound, CAPACITY[element]))


def convert(x: Value, element: str) -> Value:
    if x.type == element:
        return x
    text = f"{element}({x})"
    if family_of(element) is not Family.FLOAT:
        may_wrap = not x.finite or element.startswith("u")
        return Value(text, element, x.dims, CAPACITY[element] if may_wrap else min(x.bound, CAPACITY[element]))
    bound = x.bound if x.bound <= CAPACITY[element] else 2 * x.bound
    if element in _SATURATION:
        bound = min(bound, _SATURATION[element]) if x.finite else _SATURATION[element]
    return Value(text, element, x.dims, bound, x.finite and (element != "f16" or bound <= _LARGEST_F16))


def tame(x: Value, bound: int, *, finite: bool = True) -> Value:
    """`x` if it is within `bound`, else a small residue of it: unlike clamping, that hides no wrong value."""
    if x.bound <= bound and (x.finite or not finite):
        return x
    assert bound >= 1
    half = min(bound, 6)
    residue = Value(f"({convert(x, 'i32')} % {2 * half + 1} - {half})", "i32", x.dims, half)
    return convert(residue, promoted(x.type)) if x.family is Family.FLOAT else residue


def summable(x: Value, terms: int) -> Value:
    """`x`, such that a sum of that many of its like is exact."""
    return tame(x, EXACT // max(terms, 1), finite=False) if x.family is Family.FLOAT else x


def named(x: Value, name: str) -> Value:
    return replace(x, text=name)
