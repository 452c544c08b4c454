"""The fused layers, against PyTorch and, if bound by memory, a device copy."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from contest import Task, device_copy, normal, pytorch, run_tasks
from race import Peer
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn.functional import layer_norm, linear

import tkw

EPSILON = 1e-5
RATE, SEED = 0.1, 7


def streaming(
    name: str,
    shape: tuple[int, ...],
    passes: int,
    draw: Callable[[], Operands],
    reference: Function,
    peers: list[Peer],
    **rest: Any,
) -> Task:
    """`passes` counts the reads and writes of a tensor of that shape."""
    gigabytes = 2e-9 * passes * torch.Size(shape).numel()
    title, peers = f"{name} {'x'.join(map(str, shape))}", [device_copy(gigabytes), *peers]
    return Task(title, f"layers/{name}.tkw", draw, reference, gigabytes, "GB/s", peers, **rest)


def dropout_residual_norm(*shape: int) -> Task:
    def function(drop: Function, x: Tensor, residual: Tensor, w: Tensor, b: Tensor) -> Operands:
        stream = residual + drop(x)
        return stream, layer_norm(stream, w.shape, w, b, EPSILON)

    def with_our_mask(x: Tensor) -> Tensor:
        draws = torch.empty_like(x)
        source = f"kernel draw(out u: f32[N]) {{ workgroup N by 4096; u = uniform({SEED}, @N); }}"
        tkw.compile(source).draw(draws.view(-1))
        return x * (draws >= RATE) / (1 - RATE)

    return streaming(
        "dropout_residual_norm",
        shape,
        4,
        lambda: [*normal(2, *shape), *normal(2, shape[1])],
        functools.partial(function, with_our_mask),
        pytorch(lambda *inputs: function(lambda x: torch.dropout(x, RATE, True), *inputs)),
        outputs=[torch.bfloat16] * 2,
        scalars={"rate": RATE, "seed": SEED},
    )


def rotary(*shape: int) -> Task:
    def function(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def draw() -> Operands:
        return [normal(*shape), *normal(2, shape[1], shape[3] // 2)]

    return streaming("rotary", shape, 2, draw, function, pytorch(function))


def linear_gate_residual(m: int, n: int, k: int) -> Task:
    def function(x: Tensor, w: Tensor, bias: Tensor, gate: Tensor, residual: Tensor) -> Tensor:
        return torch.addcmul(residual, gate, linear(x, w, bias))

    return Task(
        f"linear_gate_residual {m}x{n}x{k}",
        "layers/linear_gate_residual.tkw",
        lambda: [normal(m, k), normal(n, k, scale=k**-0.5), *normal(2, n), normal(m, n)],
        function,
        2e-12 * m * n * k,
        "TFLOP/s",
        pytorch(function),
    )


def run(settings: Settings) -> bool:
    rows = 16384, 4096
    tasks = [dropout_residual_norm(*rows), rotary(4, 4096, 32, 128), linear_gate_residual(4096, 3072, 3072)]
    return run_tasks(tasks, settings)
