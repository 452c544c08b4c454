"""Every form of expression, and how often each is tried."""

from __future__ import annotations

from collections.abc import Callable

import accesses
import collectives
import elementwise
from choices import Choices
from scope import Request, Scope
from values import Dims, Family, Value

Forms = dict[Callable[[Choices, Request], Value | None], float]

_LEAVES: Forms = {accesses.load: 5, elementwise.name: 20, elementwise.position: 1.5, elementwise.scalar: 3}
_ALL: Forms = {
    **_LEAVES,
    accesses.gather: 2,
    accesses.optional_load: 0.4,
    elementwise.addition: 3,
    elementwise.multiplication: 2,
    elementwise.conversion: 2,
    elementwise.extremum: 1,
    elementwise.unary: 1,
    elementwise.integer: 3,
    elementwise.comparison: 8,
    elementwise.selection: 1,
    elementwise.bitcast: 0.4,
    elementwise.with_defaults: 0.3,
    elementwise.inline_ptx: 0.8,
    elementwise.uniform: 0.2,
    elementwise.random_bits: 0.5,
    elementwise.bit_function: 0.5,
    elementwise.coarse_rounding: 0.4,
    collectives.reduction: 5,
    collectives.arg_reduction: 3,
    collectives.top_k: 8,
    collectives.scan: 1.5,
    collectives.with_function: 2,
    collectives.sort: 1,
    collectives.reshape: 1,
    collectives.inverse: 6,
    collectives.tile_subscript: 2,
    collectives.product: 5,
}


def generate(c: Choices, request: Request) -> Value:
    compound = request.depth > 0 and not request.scope.case.crowded
    return c.child("expression").construct(_ALL if compound else _LEAVES, request)


def request_for(scope: Scope, family: Family, dims: Dims, depth: int = 3) -> Request:
    return Request(scope, family, dims, depth, generate)


def expression(c: Choices, scope: Scope, family: Family, dims: Dims, depth: int = 3) -> Value:
    return generate(c, request_for(scope, family, dims, depth))


def some_family(c: Choices) -> Family:
    return c.weighted({Family.FLOAT: 6, Family.INT: 3, Family.BOOL: 0.5})
