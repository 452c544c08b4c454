"""A random kernel with no constraint, as source and as NumPy code. Every value stays near 1, so `f32` is accurate."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tiles
from tiles import Tile

UNARY = {
    "-{0}": np.negative,
    "abs({0})": np.abs,
    "exp(0.3 * {0})": lambda x: np.exp(0.3 * x),
    "exp2(tanh({0}))": lambda x: np.exp2(np.tanh(x)),
    "expm1(sin({0}))": lambda x: np.expm1(np.sin(x)),
    "log(2 + cos({0}))": lambda x: np.log(2 + np.cos(x)),
    "log2(1 + sigmoid({0}))": lambda x: np.log2(1 + 1 / (1 + np.exp(-x))),
    "log1p(abs({0}))": lambda x: np.log1p(np.abs(x)),
    "sqrt(1 + abs({0}))": lambda x: np.sqrt(1 + np.abs(x)),
    "rsqrt(2 + sin({0}))": lambda x: (2 + np.sin(x)) ** -0.5,
    "erf({0})": np.vectorize(math.erf, otypes=[float]),
    "clamp({0}, -0.7, 0.6)": lambda x: np.clip(x, -0.7, 0.6),
    "f32(f64({0}) * 0.5)": lambda x: x * 0.5,
    "with_derivative(sin({0}), {0}, cos({0}))": np.sin,
    # The side not taken is NaN, and so is its derivative.
    "({0} > 0.1 ? log({0}) : {0})": lambda x: np.where(x > 0.1, np.log(np.abs(x) + (x == 0)), x),
}
BINARY = {
    "({0} + {1})": np.add,
    "({0} - {1})": np.subtract,
    "({0} * {1})": np.multiply,
    "({0} / (2 + sin({1})))": lambda a, b: a / (2 + np.sin(b)),
    "max({0}, {1} + 0.1)": lambda a, b: np.maximum(a, b + 0.1),
    "min({0} - 0.1, {1})": lambda a, b: np.minimum(a - 0.1, b),
    "pow(2 + sin({0}), cos({1}))": lambda a, b: (2 + np.sin(a)) ** np.cos(b),
    "fma({0}, {1}, {0})": lambda a, b: a * b + a,
    "(({0} + 0.1) % (2 + sin({1})))": lambda a, b: (a + 0.1) % (2 + np.sin(b)),
}
# Of the positions along two dimensions and the second's extent.
SUBSCRIPTS = {
    "{0} + 1": lambda i, j, n: i + 1,
    "4 - {0}": lambda i, j, n: 4 - i,
    "2 * {0} - 1": lambda i, j, n: 2 * i - 1,
    "{0} + {1} - 2": lambda i, j, n: i + j - 2,
    "{0} * 2 - {1}": lambda i, j, n: i * 2 - j,
    "{0} * {2} + {1}": lambda i, j, n: i * n + j,
    "{0} / 2": lambda i, j, n: i // 2,
    "{0} / {2}": lambda i, j, n: i // n,
    "{0} % 3": lambda i, j, n: i % 3,
    "{1}": lambda i, j, n: j,
    "1": lambda i, j, n: np.array(1),
}
ONE_TO_ONE = ["{0} + 1", "4 - {0}", "2 * {0} - 1"]
# Of the positions along a dimension, and its extent.
PARTS = [
    {"@{0} + {0}": lambda i, n: i + n, "@{0}": lambda i, n: i},
    {"2 * @{0}": lambda i, n: 2 * i, "@{0} * 2 + 1": lambda i, n: 2 * i + 1},
    {"3 * @{0}": lambda i, n: 3 * i, "2 + 3 * @{0}": lambda i, n: 3 * i + 2},
]
TRUE = Tile(np.True_)
THEN = "fn then(a, b, c, d) { return (a * c, b * c + d); }\n"


@dataclass(frozen=True)
class Term:
    text: str
    dims: frozenset[str]
    value: Callable[[dict], Tile]
    """Of a state, which has every tensor and `let` by name."""


@dataclass(frozen=True)
class Parameter:
    access: str  # "scalar", "in", "out" or "inout".
    type: str
    dims: tuple[str, ...]


def mapped(text, function, *terms):
    dims = frozenset().union(*(term.dims for term in terms))
    return Term(
        text.format(*(t.text for t in terms)), dims, lambda s: tiles.apply(function, *(t.value(s) for t in terms))
    )


class Kernel:
    def __init__(self, seed, large):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.parameters, self.data, self.lines, self.steps, self.lets = {}, {}, [], [], []
        self.generate(large)

    def generate(self, large):
        names = "ABCD"[: self.random.randint(2, 3 if large else 4)]
        self.extents = {dim: self.random.choice([3, 20, 33, 70] if large else [1, 2, 3, 4, 5, 7]) for dim in names}
        # The dimensions that a fold or a scan may run along, and those that a subscript may.
        self.crossable = self.addressable = frozenset(names)
        for _ in range(self.random.randint(1, 3)):
            self.random.choice([self.write, self.write, self.update])()

    def source(self):
        declared = [
            f"{name}: {p.type}"
            if p.access == "scalar"
            else f"{p.access} {name}: {p.type}[{', '.join(p.dims)}]".removeprefix("in ")
            for name, p in self.parameters.items()
        ]
        given = {dim for p in self.parameters.values() for dim in p.dims}
        static = [f"dim {dim} = {extent};" for dim, extent in self.extents.items() if dim not in given]
        functions = THEN * any("(then, " in line for line in self.lines)
        return functions + "\n  ".join([f"kernel k({', '.join(declared)}) {{", *static, *self.lines]) + "\n}\n"

    def evaluate(self, data):
        """Gives the written tensors."""
        state = {name: Tile(data[name], parameter.dims) for name, parameter in self.parameters.items()}
        for step in self.steps:
            step(state)
        return {name: state[name].array for name, p in self.parameters.items() if p.access in ("out", "inout")}

    def parameter(self, access, dims, element="f32"):
        name, axes = f"p{len(self.parameters)}", tuple(self.random.sample(sorted(dims), len(dims)))
        shape = [self.extents[dim] for dim in axes]
        self.parameters[name] = Parameter(access, element, axes)
        values = self.numbers.integers(-1, 5, shape) if element == "i32" else self.numbers.normal(size=shape)
        self.data[name] = values if element == "i32" else np.asarray(values, np.float32).astype(np.float64)
        return Term(name, frozenset(dims), lambda state: state[name])

    def let(self, term):
        name = f"v{len(self.lines)}"
        self.lines.append(f"let {name} = {term.text};")
        self.steps.append(lambda state: state.update({name: term.value(state)}))
        return Term(name, term.dims, lambda state: state[name])

    def some(self, dims, share=0.6):
        return frozenset(dim for dim in sorted(dims) if self.random.random() < share)

    def position(self, dim):
        return Term(f"@{dim}", frozenset(dim), lambda _: tiles.position(dim, self.extents[dim]))

    def offset(self, dim):
        """The positions from the start of the tile."""
        return self.position(dim)

    def term(self, dims, depth):
        """With just those dimensions."""
        kinds = [self.unary, self.binary, self.binary, self.choice, self.reduction, self.product, self.softmax]
        kinds += [self.subscripted, self.subscripted, self.scan, self.recurrence, self.largest, self.parts]
        term = self.random.choice(kinds)(dims, depth - 1) if depth > 0 else None
        if term is None:
            return self.leaf(dims)
        self.lets.append(self.let(term))
        return self.lets[-1]

    def leaf(self, dims):
        known = [term for term in self.lets if term.dims == dims]
        if known and self.random.random() < 0.5:
            return self.random.choice(known)
        self.lets.append(self.parameter("scalar" if not dims and self.random.random() < 0.5 else "in", dims))
        return self.lets[-1]

    def unary(self, dims, depth):
        return mapped(*self.random.choice(list(UNARY.items())), self.term(dims, depth))

    def operands(self, dims, depth):
        some = self.some(dims)
        return self.term(some, depth), self.term((dims - some) | self.some(some), depth)

    def binary(self, dims, depth):
        return mapped(*self.random.choice(list(BINARY.items())), *self.operands(dims, depth))

    def condition(self, dims):
        if dims and self.random.random() < 0.6:
            pair = (self.position(self.random.choice(sorted(dims))) for _ in range(2))
            return mapped("{0} + 1 > {1} * 2 - 2", lambda i, j: i + 1 > j * 2 - 2, *pair)
        return mapped("{0} > 0.05", lambda x: x > 0.05, self.parameter("in", self.some(dims)))

    def choice(self, dims, depth):
        return mapped("({0} ? {1} : {2})", np.where, self.condition(dims), *self.operands(dims, depth))

    def folded(self, dims):
        others = sorted(self.crossable - dims)
        return frozenset(self.random.sample(others, min(len(others), self.random.choice([1, 1, 2]))))

    def reduced(self, name, function, x, over):
        text = f"{name}({x.text}, {', '.join(sorted(over))})"
        return Term(text, x.dims - over, lambda state: tiles.reduce(function, x.value(state), over))

    def scaled(self, x, over):
        factor = round(math.prod(self.extents[dim] for dim in over) ** -0.75, 4)
        return mapped(f"({{0}} * {factor})", lambda each: each * factor, x)

    def factors(self, x, over):
        """Near 1, with a few zeros."""
        near = self.scaled(x, over)
        first = self.position(min(over))
        return (
            mapped(
                "({1} == 1 ? {0} - {0} : 1 + 0.3 * sin({0}))",
                lambda a, i: np.where(i == 1, 0, 1 + 0.3 * np.sin(a)),
                near,
                first,
            )
            if self.random.random() < 0.3
            else mapped("(1 + 0.3 * sin({0}))", lambda a: 1 + 0.3 * np.sin(a), near)
        )

    def reduction(self, dims, depth):
        if not (over := self.folded(dims)):
            return None
        x = self.term(dims | over, depth)
        name, function = self.random.choice([("sum", np.sum), ("amax", np.max), ("amin", np.min), ("prod", np.prod)])
        result = self.reduced(name, function, self.factors(x, over) if name == "prod" else x, over)
        return self.scaled(result, over) if name == "sum" else result

    def dot(self, a, b, over):
        text = self.random.choice(["dot({}, {}, {})", "sum({} * {}, {})"]).format(
            a.text, b.text, ", ".join(sorted(over))
        )
        return Term(text, (a.dims | b.dims) - over, lambda s: tiles.product(a.value(s), b.value(s), over))

    def product(self, dims, depth):
        if not (over := self.folded(dims)):
            return None
        left = self.some(dims, 0.5)
        a, b = self.term(left | over, depth), self.term((dims - left) | self.some(left, 0.2) | over, depth)
        return self.scaled(self.dot(a, b, over), over)

    def softmax(self, dims, depth):
        """Its weights, a mean under them, a log-sum-exp, or a total from which the maximum does not cancel."""
        use = self.random.choice(["weights", "mean", "mean", "log", "total"])
        if not (over := frozenset(sorted(dims & self.crossable)[-1:]) if use == "weights" else self.folded(dims)):
            return None
        rows = self.some(dims) if use == "mean" else dims - over
        s = self.term(rows | over, depth)
        if self.random.random() < 0.5:
            keeps = mapped("{0} == 0 || {1}", lambda i, c: (i == 0) | c, self.offset(min(over)), self.condition(s.dims))
            s = self.let(mapped("{0} ? {1} : -inf", lambda c, x: np.where(c, x, -np.inf), keeps, s))
        top = self.let(self.reduced("amax", np.max, s, over))
        e = self.let(mapped("exp({0} - {1})", lambda x, t: np.exp(x - t), s, top))
        total = self.let(self.reduced("sum", np.sum, e, over))
        if use in ("log", "total"):
            return (
                mapped("({0} + log({1}))", lambda t, n: t + np.log(n), top, total)
                if use == "log"
                else self.scaled(total, over)
            )
        form = self.random.choice(["({0} / {1})", "({0} * (1 / {1}))", "({1} == 0 ? 0 : {0} / {1})"])
        p = mapped(form, np.divide, e, total)
        return p if use == "weights" else self.dot(p, self.term((dims - rows) | self.some(rows) | over, depth), over)

    def scan(self, dims, depth):
        if not dims & self.crossable:
            return None
        dim, x = self.random.choice(sorted(dims & self.crossable)), self.term(dims, depth)
        name, function = self.random.choice([("cumsum", np.add), ("cumprod", np.multiply), ("cummax", np.maximum)])
        x = self.factors(x, dim) if name == "cumprod" else self.scaled(x, dim) if name == "cumsum" else x
        return Term(f"{name}({x.text}, {dim})", dims, lambda state: tiles.scan(function, x.value(state), dim))

    def recurrence(self, dims, depth):
        """A scan or a reduction by a function, in either direction."""
        if not self.crossable:
            return None
        dim, back = self.random.choice(sorted(self.crossable)), self.random.random() < 0.5
        decay = mapped("(sin({0}) / 2)", lambda x: np.sin(x) / 2, self.leaf(self.some(dims) | {dim}))
        x, start, name = self.term(dims | {dim}, depth), self.leaf(self.some(dims - {dim})), f"h{len(self.lines)}"
        arguments = f"then, ({decay.text}, {x.text}), {dim}, (1, {start.text}){', true' * back}"
        self.lines.append(f"let (_, {name}) = {'scan' if dim in dims else 'reduce'}({arguments});")

        def step(state):
            tile, factors, first = x.value(state), decay.value(state), start.value(state)
            h, running = [], first
            for i in range(self.position(dim).value(state).array.size)[:: -1 if back else 1]:
                a, b = (tiles.gather(t, {dim: Tile(np.array(i))}, Tile(np.array(0.0))) for t in (factors, tile))
                h.append(running := tiles.apply(lambda total, a, b: total * a + b, running, a, b))
            scanned = Tile(np.stack([t.array for t in h[:: -1 if back else 1]]), (dim, *running.dims))
            state[name] = tiles.apply(np.positive, scanned) if dim in dims else running

        self.steps.append(step)
        return Term(name, dims, lambda state: state[name])

    def largest(self, dims, depth):
        pairs = [
            (k, n)
            for k in sorted(dims & self.addressable)
            for n in sorted(self.addressable)
            if n not in dims and self.extents[k] <= min(self.extents[n], 8)
        ]
        if not pairs:
            return None
        ranks, dim = self.random.choice(pairs)
        x, name = self.term(dims - {ranks} | {dim}, depth), f"top{len(self.lines)}"
        self.lines.append(f"let ({name}, _) = topk({x.text}, {dim}, {ranks});")

        def step(state):
            tile = x.value(state)
            ordered = Tile(-np.sort(-tile.array, tile.dims.index(dim)), tile.dims)
            state[name] = tiles.gather(ordered, {dim: tiles.position(ranks, self.extents[ranks])}, Tile(np.array(0.0)))

        self.steps.append(step)
        return Term(name, dims, lambda state: state[name])

    def index(self, dims, forms):
        if not dims or (forms is SUBSCRIPTS and self.random.random() < 0.25):
            return self.parameter("in", self.some(dims), "i32")
        form, (i, j) = self.random.choice(list(forms)), self.random.choices(sorted(dims), k=2)
        used = frozenset(dim for dim, slot in ((i, "{0}"), (j, "{1}")) if slot in form)

        def value(state):
            first, second = (self.position(dim).value(state) if dim in used else Tile(np.array(0)) for dim in (i, j))
            return tiles.apply(lambda a, b: SUBSCRIPTS[form](a, b, self.extents[j]), first, second)

        return Term(form.format(f"@{i}", f"@{j}", j), used, value)

    def subscripted(self, dims, depth):
        """A read of a tensor or of a tile."""
        axes = self.random.sample(sorted(self.addressable), self.random.choice([1, 1, 2]))
        indices = {axis: self.index(dims, SUBSCRIPTS) for axis in axes}
        plain = (dims - frozenset().union(*(index.dims for index in indices.values()))) | self.some(dims, 0.3)
        base = self.term(plain | set(axes), depth * self.random.randint(0, 1))
        otherwise = self.leaf(self.some(dims, 0.3))
        subscripts = ", ".join(f"{axis}: {index.text}" for axis, index in indices.items())
        text = f"({base.text}[{subscripts}] else {otherwise.text})"
        spanned = (base.dims - set(axes)).union(otherwise.dims, *(index.dims for index in indices.values()))

        def value(state):
            return tiles.gather(
                base.value(state), {a: i.value(state) for a, i in indices.items()}, otherwise.value(state)
            )

        read = Term(text, spanned, value)
        return read if spanned == dims else mapped("({0} + {1})", np.add, read, self.leaf(dims))

    def parts(self, dims, _depth):
        """Two reads of one tensor that never meet. They may leave some of its axis, or pass the end."""
        if not dims & self.addressable or not self.addressable - dims:
            return None
        dim, axis = (self.random.choice(sorted(some)) for some in (dims & self.addressable, self.addressable - dims))
        tensor, forms = self.parameter("in", dims - {dim} | {axis}), self.random.choice(PARTS)

        def read(form):
            def value(state):
                index = tiles.apply(lambda i: forms[form](i, self.extents[dim]), self.position(dim).value(state))
                return tiles.gather(tensor.value(state), {axis: index}, Tile(np.array(0.0)))

            return Term(f"{tensor.text}[{axis}: {form.format(dim)}]", dims, value)

        return mapped(*self.random.choice(list(BINARY.items())[:4]), *map(read, forms))

    def assign(self, target, value, indices, condition, adds=False):
        subscripts = f"[{', '.join(f'{axis}: {i.text}' for axis, i in indices.items())}]" if indices else ""
        guard = f" if {condition.text}" if condition else ""
        self.lines.append(f"{'atomic ' * adds}{target.text}{subscripts} {'+' * adds}= {value.text}{guard};")

        def step(state):
            places = {axis: index.value(state) for axis, index in indices.items()}
            lands = condition.value(state) if condition else TRUE
            state[target.text] = tiles.scatter(state[target.text], places, value.value(state), lands, adds)

        self.steps.append(step)

    def write(self):
        """Several writes to one tensor may overlap, but the elements of one do not collide."""
        dims = self.some(self.extents)
        target = self.parameter("out", dims)
        for _ in range(self.random.choice([1, 1, 1, 2])):
            moved = self.some(dims, 0.15)
            indices = {axis: self.index({axis}, ONE_TO_ONE) for axis in sorted(moved)}
            condition = self.condition(dims) if self.random.random() < 0.2 else None
            self.assign(target, self.term(self.some(dims, 0.9), self.random.randint(1, 4)), indices, condition)

    def update(self):
        dims = self.some(self.extents)
        target = self.parameter("inout", dims)
        self.lets.append(self.let(target))
        if dims and self.random.random() < 0.4:
            axis = self.random.choice(sorted(dims))
            index = self.index(self.some(self.extents), SUBSCRIPTS)
            return self.assign(target, self.term(dims - {axis} | index.dims, 2), {axis: index}, None, adds=True)
        condition = self.condition(dims) if self.random.random() < 0.5 else None
        self.assign(
            target, mapped("sin({0}) * {1}", lambda a, b: np.sin(a) * b, target, self.term(dims, 2)), {}, condition
        )
        self.lets.append(self.let(target))
        return None
