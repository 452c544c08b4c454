"""A random program on the kernels of kernels.tkw, as source and as NumPy code that shares nothing with the compiler."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

DIMS = "A", "B", "C"
CHUNK = 24
"""What `for A` steps by."""


def small(x):
    return x % 7 - 3


def mix(a, b, c, plus):
    c[...] = small(a + 2 * b + plus)


def mix_twice(a, b, c, plus):
    c[...] = small(small(a + 2 * b + plus) + 2 * a)


UNARY = {
    "accumulate": lambda a, c: np.copyto(c, small(c + a)),
    "add_row_sums": lambda a, c: np.copyto(c, small(a + a.sum(1, keepdims=True))),
    "shift": lambda a, c: np.copyto(c, np.concatenate([a[1:], 0 * a[:1]])),
    "keep_positive": lambda a, c: np.copyto(c, a, where=a > 0),
}


@dataclass(frozen=True)
class View:
    """It has two dimensions. `array` gives it in a state, which has the tensors and the positions of the loops."""

    text: str
    dims: tuple[str, str]
    array: Callable
    tensor: str
    writable: bool = True


@dataclass(frozen=True)
class Statement:
    lines: list[str]
    run: Callable


def run_all(statements, state):
    for statement in statements:
        statement.run(state)


def indented(statements):
    return [f"  {line}" for statement in statements for line in statement.lines]


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.extents = {dim: self.random.choice([8, 32, 64, 72, 128, 136, self.random.randint(2, 90)]) for dim in DIMS}
        self.extents |= {"L": self.random.randint(1, 3)} | {f"{dim}2": self.extents[dim] // 2 for dim in DIMS}
        self.flag = self.random.randint(0, 1)
        self.loops = set()
        self.temps = 0
        self.inputs, self.parameters, self.written = {}, [], []
        self.tensors = []
        numbers = np.random.default_rng(seed)
        pairs = [(a, b) for a in DIMS for b in DIMS if a < b]
        for i, pair in enumerate(pairs * 2):
            name, is_written = f"p{i}", i >= len(pairs)
            dims = (*(["L"] if self.random.random() < 0.3 else []), *self.random.sample(pair, 2))
            self.inputs[name] = numbers.integers(-3, 4, [self.extents[dim] for dim in dims]).astype(np.float32)
            self.parameters.append(f"{'inout ' * is_written}{name}: bf16[{', '.join(dims)}]")
            self.written += [name] * is_written
            self.tensors.append((name, dims, is_written, frozenset()))
        self.body = self.block(self.random.randint(2, 6), depth=0)

    def source(self):
        halves = ", ".join(f"{dim}2 = {dim} / 2" for dim in DIMS)
        layers = "" if "L," in "".join(self.parameters) else f", L = {self.extents['L']}"
        heading = [f"program random({', '.join(self.parameters)}, flag: i32) {{", f"  dim {halves}{layers};"]
        return "\n".join(['import "kernels.tkw";', *heading, f"  tile A by {CHUNK};", *indented(self.body), "}\n"])

    def evaluate(self):
        state = {name: values.copy() for name, values in self.inputs.items()}
        run_all(self.body, state)
        return {name: state[name] for name in self.written}

    def block(self, length, depth):
        """Its temps end with it, so they are all added to a parameter first."""
        outer = len(self.tensors)
        kinds = [self.call] * 3 + [self.temp] * 3 + [self.loop, self.branch] * (depth < 2)
        statements = [self.random.choice(kinds)(depth) for _ in range(length)]
        for tensor in self.tensors[outer:]:
            source = self.whole(tensor)
            target = self.view(source.dims, self.tensors[:outer], writable=True)
            statements.append(self.invoke("accumulate", [source, target], UNARY["accumulate"]))
        del self.tensors[outer:]
        return statements

    def loop(self, depth):
        dim = self.random.choice("AL")
        if dim in self.loops:
            return self.call(depth)
        self.loops.add(dim)
        body = self.block(self.random.randint(1, 2), depth + 1)
        self.loops.remove(dim)
        reverse = self.random.random() < 0.3

        def run(state):
            positions = range(0, self.extents[dim], CHUNK if dim == "A" else 1)
            for state[dim] in reversed(positions) if reverse else positions:
                run_all(body, state)

        return Statement([f"for {dim}{' reversed' * reverse} {{", *indented(body), "}"], run)

    def branch(self, depth):
        conditions = {"flag == 1": lambda _: self.flag == 1, "B > C": lambda _: self.extents["B"] > self.extents["C"]}
        if "L" in self.loops:
            conditions["@L % 2 == 0"] = lambda state: state["L"] % 2 == 0
        text, holds = self.random.choice(list(conditions.items()))
        then, otherwise = (self.block(self.random.randint(0, 2), depth + 1) for _ in range(2))
        lines = [f"if {text} {{", *indented(then), "} else {", *indented(otherwise), "}"]
        return Statement(lines, lambda state: run_all(then if holds(state) else otherwise, state))

    def temp(self, _depth):
        """It is written at once, whole or in part."""
        self.temps += 1
        name, dims = f"t{self.temps}", tuple(self.random.sample(DIMS, 2))
        start = self.random.choice([None, None, 2])
        tensor = name, dims, True, frozenset(self.loops)
        is_chunk = "A" in self.loops

        def declare(state):
            extents = self.extents | ({"A": min(CHUNK, self.extents["A"] - state["A"])} if is_chunk else {})
            state[name] = np.full([extents[dim] for dim in dims], start or 0, np.float32)

        target = self.whole(tensor)
        first = self.write(self.sliced(target) if start else target, may_read=bool(start))
        self.tensors.append(tensor)
        line = f"temp {name}: bf16[{', '.join(dims)}]{f' = {start}' if start else ''};"
        return Statement([line, *first.lines], lambda state: (declare(state), first.run(state)))

    def call(self, _depth):
        return self.write(
            self.sliced(self.view(self.random.sample(DIMS, 2), self.tensors, writable=True)), may_read=True
        )

    def write(self, target, may_read):
        others = [tensor for tensor in self.tensors if tensor[0] != target.tensor]
        rows, columns = target.dims
        kind = self.random.choice(["mix", "mix_twice", "transpose", "product", "product", "copy", "fill", *UNARY])
        if kind == "fill" or (kind == "accumulate" and not may_read):
            return Statement([f"{target.text} = 1;"], lambda state: target.array(state).fill(1))
        if kind == "copy":
            source = self.view(target.dims, others)
            return Statement([f"{target.text} = {source.text};"], lambda s: np.copyto(target.array(s), source.array(s)))
        if kind == "transpose":
            return self.invoke(kind, [self.view((columns, rows), others), target], lambda a, c: np.copyto(c, a.T))
        if kind == "product":
            (inner,) = set(DIMS) - {rows[0], columns[0]}
            views = [self.view((rows, inner), others), self.view((columns, inner), others), target]
            return self.invoke(kind, views, lambda a, b, c: np.copyto(c, small(a @ b.T)))
        if kind in UNARY:
            return self.invoke(kind, [self.view(target.dims, others), target], UNARY[kind])
        views = [self.view(target.dims, others), self.view(target.dims, others), target]
        function = mix if kind == "mix" else mix_twice
        return self.invoke(kind, views, lambda *arrays: function(*arrays, self.flag + 1), ", plus = flag + 1")

    def invoke(self, kernel, views, function, more=""):
        tiles = f"<TM = {self.random.choice([8, 16, 24, 64])}, TN = {self.random.choice([16, 32, 64])}>"
        line = f"{kernel}{tiles}({', '.join(view.text for view in views)}{more});"
        return Statement([line], lambda state: function(*(view.array(state) for view in views)))

    def whole(self, tensor):
        """As much of it as the loops have in hand. Outside a loop over layers, that is one of them."""
        name, dims, writable, loops_at_declaration = tensor
        layer = None if "L" in self.loops else self.random.randrange(self.extents["L"])
        cuts = "A" in self.loops - loops_at_declaration

        def array(state):
            index = {"L": state["L"] if layer is None else layer}
            index |= {"A": slice(state["A"], state["A"] + CHUNK)} if cuts else {}
            return state[name][tuple(index.get(dim, slice(None)) for dim in dims)]

        text = f"{name}[L: {layer}]" if "L" in dims and layer is not None else name
        return View(text, dims[-2:], array, name, writable)

    def view(self, dims, tensors, writable=False):
        """One with those dimensions, of which any may be a half. Later tensors are likelier, so that chains form."""
        wanted = {dim[0] for dim in dims}
        fitting = [tensor for tensor in tensors if set(tensor[1][-2:]) == wanted and (tensor[2] or not writable)]
        view = self.whole(self.random.choice([*fitting, fitting[-1]]))
        if view.dims[0] != dims[0][0]:
            turned = view.dims[::-1]
            view = replace(
                view, text=f"view({view.text}, {', '.join(turned)})", dims=turned, array=lambda s, v=view: v.array(s).T
            )
        for axis, dim in enumerate(dims):
            view = self.half(view, axis) if dim.endswith("2") else view
        return view

    def sliced(self, view):
        for axis, dim in enumerate(view.dims):
            view = self.half(view, axis) if dim not in self.loops and self.random.random() < 0.2 else view
        return view

    def half(self, view, axis):
        dim = view.dims[axis]
        whole, count = self.extents[dim], self.extents[f"{dim}2"]
        position, part = self.random.choice(
            [
                (f"@{dim}2", slice(count)),
                (f"{dim} - {dim}2 + @{dim}2", slice(whole - count, None)),
                (f"2 * @{dim}2 + 1", slice(1, None, 2)),
                (f"{dim} - 1 - @{dim}2", slice(None, whole - count - 1, -1)),
            ]
        )
        dims = tuple(f"{each}2" if each == dim else each for each in view.dims)
        index = (slice(None),) * axis + (part,)
        return replace(
            view, text=f"{view.text}[{dim}: {position}]", dims=dims, array=lambda state: view.array(state)[index]
        )
