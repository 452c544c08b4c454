"""Makes a failing case small, by simplifying the decisions that made it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from case import Case
from choices import Choices, Node


def _size(case: Case) -> tuple[int, int, int]:
    options = case.ahead_of_time + sum(tensor.view is not None for tensor in case.tensors)
    return len(case.source()) + options, sum(dim.extent for dim in case.dims), sum(dim.tile or 0 for dim in case.dims)


def _descendants(node: Node, label: str) -> Iterator[Node]:
    for child in node.children:
        yield from [child] if child.label == label else _descendants(child, label)


def _coarse_edits(node: Node) -> Iterator[Node]:
    for i, child in enumerate(node.children):
        for replacement in ([], [Node(child.label)], *([part] for part in _descendants(child, child.label))):
            yield replace(node, children=[*node.children[:i], *replacement, *node.children[i + 1 :]])


def _fine_edits(node: Node) -> Iterator[Node]:
    for i, pick in enumerate(node.picks):
        for smaller in sorted({0, pick // 2} - {pick}):
            yield replace(node, picks=[*node.picks[:i], smaller, *node.picks[i + 1 :]])


def _anywhere(node: Node, edits: Callable[[Node], Iterator[Node]]) -> Iterator[Node]:
    yield from edits(node)
    for i, child in enumerate(node.children):
        for edited in _anywhere(child, edits):
            yield replace(node, children=[*node.children[:i], edited, *node.children[i + 1 :]])


def shrink(
    tree: Node, generate: Callable[[Choices], Case], still_fails: Callable[[Case], bool], seconds: float
) -> Case:
    def replay(tree: Node) -> tuple[Case, Node]:
        choices = Choices(tree)
        return generate(choices), choices.record

    deadline = time.monotonic() + seconds
    best, tree = replay(tree)
    tried: set[str] = set()
    improved = True
    while improved:
        improved = False
        for edits in (_coarse_edits, _fine_edits):
            # The smallest candidates go first, since one success there saves trying most of the others.
            candidates = sorted((replay(edited) for edited in _anywhere(tree, edits)), key=lambda c: _size(c[0]))
            for case, record in candidates:
                if _size(case) >= _size(best) or time.monotonic() > deadline:
                    break
                if (key := repr(case)) not in tried:
                    tried.add(key)
                    if improved := still_fails(case):
                        best, tree = case, record
                        break
            if improved:
                break
    return best
