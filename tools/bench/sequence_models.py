"""The chunked sequence models, against the same chunks in PyTorch and against a device copy."""

import math
from collections.abc import Callable

import torch
from contest import Task, device_copy, normal, pytorch, run_tasks
from race import DEVICE
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn.functional import pad

CHUNK = 64


def chunks(x: Tensor) -> Tensor:
    return torch.unflatten(x, 2, (-1, CHUNK))


def earlier(x: Tensor, by: int = 1) -> Tensor:
    """For each chunk, that of `by` chunks before."""
    return pad(x, (0, 0, 0, 0, by, 0))[:, :, :-by]


def linear(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = map(chunks, (q, k, v))
    return ((q @ k.mT).tril() @ v + q @ earlier((k.mT @ v).cumsum(2))).flatten(2, 3)


def decayed(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor) -> Tensor:
    def between(fall: Tensor) -> Tensor:
        return (fall[..., :, None] - fall[..., None, :]).clamp(max=0).exp().tril()

    q, k, v = map(chunks, (q, k, v))
    fall = chunks(log_decay).cumsum(3)
    added = k.mT @ (v * (fall[..., -1:] - fall).exp()[..., None]).to(v.dtype)
    states = (between(fall[..., -1].cumsum(2)).to(v.dtype) @ added.flatten(3)).view_as(added)
    within = (q @ k.mT * between(fall)).to(v.dtype) @ v
    return (within + q @ earlier(states) * fall.exp()[..., None]).to(v.dtype).flatten(2, 3)


def make_task(
    name: str, shape: tuple[int, ...], function: Function, draw: Callable[[], Operands], values: int, **scalars: float
) -> Task:
    """`values` counts the bf16 elements read and written."""
    peers = [device_copy(2e-9 * values), *pytorch(function)]
    title = f"{name} {'x'.join(map(str, shape))}"
    return Task(title, f"sequence/{name}.tkw", draw, function, 2e-9 * values, "GB/s", peers, scalars=scalars)


def linear_attention(*shape: int) -> Task:
    return make_task("linear_attention", shape, linear, lambda: list(normal(3, *shape)), 4 * math.prod(shape))


def decayed_attention(*shape: int) -> Task:
    def draw() -> Operands:
        return [*normal(3, *shape), torch.logspace(-8, -1, shape[1], 2, device=DEVICE)]

    def function(q: Tensor, k: Tensor, v: Tensor, rate: Tensor) -> Tensor:
        return decayed(q, k, v, -rate[None, :, None].expand(-1, -1, shape[2]))

    return make_task("decayed_attention", shape, function, draw, 4 * math.prod(shape))


def based(*shape: int, key_size: int = 16) -> Task:
    scale = key_size**-0.5

    def features(x: Tensor) -> Tensor:
        square = (x[..., None] * x[..., None, :]).flatten(-2)
        return torch.cat([torch.ones_like(x[..., :1]), x * scale**0.5, square * (scale * 0.5**0.5)], -1)

    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = map(chunks, (q, k, v))
        s = q @ k.mT * scale
        past = features(q) @ earlier((features(k).mT @ v).cumsum(2))
        return torch.flatten((1 + s + s * s / 2).tril() @ v + past, 2, 3)

    def draw() -> Operands:
        return [*normal(2, *shape[:3], key_size), normal(*shape)]

    return make_task("based", shape, function, draw, 2 * math.prod(shape[:3]) * (key_size + shape[3]), scale=scale)


def hedgehog(*shape: int, size: int = 64) -> Task:
    _, heads, _, head = shape
    scale = head**-0.5

    def features(x: Tensor, weights: Tensor) -> Tensor:
        z = x @ weights
        return chunks(torch.cat([z.softmax(-1), (-z).softmax(-1)], -1))

    def function(q: Tensor, k: Tensor, v: Tensor, q_map: Tensor, k_map: Tensor, mix: Tensor) -> Tensor:
        q_features, k_features = features(q, q_map) * mix.to(q.dtype)[:, None, None, None], features(k, k_map)
        q, k, v = map(chunks, (q, k, v))
        states = earlier((k_features.mT @ v).cumsum(2), 2)
        totals = earlier(k_features.sum(3, keepdim=True).cumsum(2), 2)
        present = torch.ones_like(k[:1, :1, ..., :1]).mT
        seen = torch.cat([earlier(present), present], -1).expand(-1, -1, -1, CHUNK, -1).tril(CHUNK) > 0
        s = (q @ torch.cat([earlier(k), k], 3).mT * scale).where(seen, -torch.inf)
        p = (s - s.amax(-1, keepdim=True)).exp()
        total = p.sum(-1, keepdim=True) + (q_features * totals).sum(-1, keepdim=True)
        return torch.flatten((p @ torch.cat([earlier(v), v], 3) + q_features @ states) / total, 2, 3)

    def draw() -> Operands:
        return [*normal(3, *shape), *normal(2, heads, head, size, scale=scale), torch.rand(heads, device=DEVICE)]

    return make_task("hedgehog", shape, function, draw, 4 * math.prod(shape), scale=scale)


def mamba2(*shape: int, state: int = 128) -> Task:
    batch, length, heads, _ = shape

    def function(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        operands = c, b, (x * dt[..., None]).to(x.dtype), a * dt
        return decayed(*(each.transpose(1, 2) for each in operands)).transpose(1, 2)

    def draw() -> Operands:
        dt, a = torch.rand(shape[:3], device=DEVICE) / 10, -torch.logspace(-4, 2, heads, 2, device=DEVICE)
        return [normal(*shape), dt, a, *normal(2, batch, length, 1, state)]

    return make_task("mamba2", shape, function, draw, 2 * (math.prod(shape) + batch * length * (heads + state)))


def run(settings: Settings) -> bool:
    shape = 16, 16, 2048, 128
    tasks = [linear_attention(*shape), decayed_attention(*shape), based(16, 16, 4096, 64), hedgehog(*shape)]
    return run_tasks([*tasks, mamba2(8, 4096, 64, 64)], settings)
