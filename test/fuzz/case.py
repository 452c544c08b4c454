"""A generated kernel with everything needed to run it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

from values import Dim, Dims, Value, names, volume

_ENOUGH_TENSORS = 14
_SMALL_TARGETS = ("sm_86", "sm_89", "sm_120", "sm_120a")  # With 99 KB of shared memory.
_FUNCTIONS = {
    "compose": "fn compose(a, b, c, d) { return (a * c, b * c + d); }",
    "cast": "fn cast(x, T) { return T(x); }",
    "total": "fn total(x, D) { return sum(x, D); }",
    "ordered": "fn ordered(a, b) { let low = min(a, b); return (low, max(a, b)); }",
    "affine": "fn affine(x, scale = 2, shift = scale - 1) { return x * scale + shift; }",
    "flip": "fn flip(a, b) { return u8(a ^ b); }",
    "half_sum": "fn half_sum(a, b) { return f16(a + b); }",
    "words": "fn words(x) { return (u32(x), u32(x >> 32)); }",
}
# The same for compiled code, since the reference runs no PTX.
_IN_PTX = {
    "flip": 'fn flip(a, b) { return ptx(u8, 4, "xor.b32 $0, $1, $2;", a, b); }',
    "half_sum": 'fn half_sum(a, b) { return ptx(f16, 2, ".reg .b32 t; add.f16x2 t, $1, $2; mov.b32 $0, t;", a, b); }',
    "words": 'fn words(x) { return ptx((u32, u32), "mov.b64 {$0, $1}, $2;", x); }',
}


@dataclass(frozen=True)
class View:
    """Where a tensor's elements lie in its buffer."""

    offset: int
    strides: tuple[int, ...]


@dataclass
class Tensor:
    name: str
    access: str  # "", "out" or "inout".
    type: str
    axes: Dims
    low: int  # The data are integers from `low` to `high`.
    high: int
    distinct: bool = False
    non_finite: bool = False  # Some are infinite or NaN instead.
    non_finite_share: float = 0.03
    inexact: bool = False  # An inexact function writes it.
    view: View | None = None
    optional: bool = False
    omitted: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.axes)

    def declaration(self, is_list: bool = False) -> str:
        kind = f"{'list ' * is_list}{self.type}[{names(self.axes)}]"
        return f"{self.access} {self.name}: {kind}{' = none' * self.optional}".strip()


@dataclass
class Case:
    target: str
    ahead_of_time: bool  # Compiled without sight of the arguments.
    seed: int  # Of the data, and of the simulator's schedule.
    dims: list[Dim] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    scalars: dict[str, tuple[str, int]] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    schedule: list[str] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)  # To plan for ahead of time; launches may have others.
    # What a schedule can name.
    tiles: list[Value] = field(default_factory=list)
    products: list[Value] = field(default_factory=list)
    loops: list[Dim] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix]}"

    @property
    def crowded(self) -> bool:
        """Whether to stop growing, for the sake of time and of the limit on dimensions."""
        return len(self.tensors) >= _ENOUGH_TENSORS

    @property
    def passed(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if not tensor.omitted]

    @property
    def has_optional(self) -> bool:
        """One is enough, since each doubles what is compiled."""
        return any(tensor.optional for tensor in self.tensors)

    @property
    def most_elements(self) -> int:
        """Of one tile. A kernel whose own tiles overfill the hardware is not valid."""
        return 4096 if self.target in _SMALL_TARGETS else 16384

    def holds_in_shared(self, dims: Dims, element: str) -> bool:
        """Whether a few such tiles fit in shared memory, as operands of products and subscripted tiles must."""
        size = 8 if element.endswith("64") else 4
        return volume(dims) * size <= 4 * self.most_elements

    def axis(self, extent: int, taken: list[Dim]) -> Dim:
        """A dimension that is always subscripted away."""
        known = (axis for tensor in self.tensors for axis in tensor.axes if axis not in self.dims + taken)
        return next((axis for axis in known if axis.extent == extent), None) or Dim(self.fresh("V"), extent)

    def scalar(self, element: str, value: int) -> str:
        name = self.fresh("s")
        self.scalars[name] = (element, value)
        return name

    def mentions(self, name: str) -> int:
        return len(re.findall(rf"\b{name}\b", " ".join(self.body)))

    def source(self, *, with_ptx: bool = True, with_lists: bool = False) -> str:
        """With lists, every other tensor that is only read stays shared."""
        parameters = [t.declaration(with_lists and (bool(t.access) or i % 2 == 0)) for i, t in enumerate(self.tensors)]
        parameters += [f"{name}: {element}" for name, (element, _) in self.scalars.items()]
        schedule = ["schedule {", *indented(self.schedule), "}"] if self.schedule else []
        functions = _FUNCTIONS | _IN_PTX if with_ptx else _FUNCTIONS
        lines = [text for name, text in functions.items() if self.mentions(name)]
        lines.append(f"kernel fuzzed({', '.join(parameters)}) {{")
        lines += indented([*self.constraints, *self._missing_extents(), *self.body, *schedule])
        return "\n".join([*lines, "}", ""])

    def free_dims(self) -> list[Dim]:
        """Those that only the arguments give an extent."""
        given = self._given()
        return [dim for dim in self.dims if dim in given and dim.name not in self._defined()]

    def _given(self) -> set[Dim]:
        return {axis for tensor in self.tensors if not tensor.optional for axis in tensor.axes}

    def _defined(self) -> set[str]:
        return {line.split()[1] for line in self.constraints if line.startswith("dim ")}

    def _missing_extents(self) -> list[str]:
        given = self._given()
        defined = self._defined()
        return [f"dim {dim.name} = {dim.extent};" for dim in self.dims if dim not in given and dim.name not in defined]


def indented(lines: list[str]) -> list[str]:
    return ["  " + line for line in lines]
