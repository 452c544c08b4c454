"""First attempts at kernels from daily training and serving work, against PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from contest import Task, normal, pytorch, run_tasks, single
from race import DEVICE
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn import functional

OWN = Path(__file__).with_suffix(".tkw")
F32 = (torch.float32,)


def smoothed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), labels.long(), reduction="none", label_smoothing=0.1)


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    p = logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    miss = 1 - (p * targets + (1 - p) * (1 - targets))
    return ((0.25 * targets + 0.75 * (1 - targets)) * entropy * miss.square()).sum() / len(logits)


def lion(p: Tensor, m: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    return p * 0.99 - 0.1 * torch.sign(0.9 * m + 0.1 * g), 0.99 * m + 0.01 * g


def adafactor_moments(g: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    squared = g.square() + 1e-30
    return rows.lerp(squared.mean(1), 0.2), columns.lerp(squared.mean(0), 0.2)


def group_norm_silu(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(x.flatten(1, 2), len(w), w.flatten(), b.flatten())).view(x.shape)


def batch_norm_relu(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return functional.batch_norm(x.permute(0, 3, 1, 2), None, None, w, b, training=True).relu().permute(0, 2, 3, 1)


def geglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return functional.gelu(gate, approximate="tanh") * up


def average_pool(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 2)


def sentence_pool(x: Tensor, lengths: Tensor) -> Tensor:
    mask = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
    return functional.normalize((x * mask[..., None]).sum(1) / lengths[:, None])


def embedding_bag(table: Tensor, ids: Tensor) -> Tensor:
    return functional.embedding_bag(ids, table, mode="mean")


def int8_gemv(w: Tensor, scales: Tensor, x: Tensor) -> Tensor:
    return functional.linear(x[None], w.to(x.dtype))[0] * scales


def heat(u: Tensor) -> Tensor:
    wide = functional.pad(u, (1, 1, 1, 1))
    return u + 0.2 * (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * u)


def causal_conv(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    y = functional.conv1d(x, w[:, None], b, padding=w.shape[1] - 1, groups=len(w))
    return functional.silu(y[..., : x.shape[-1]])


def rotary(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], cosines[:, None], sines[:, None]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2).to(x.dtype)


def render(depths: Tensor, colours: Tensor) -> Tensor:
    weights = torch.exp(depths - depths.cumsum(1)) * (1 - torch.exp(-depths))
    return (weights[..., None] * colours).sum(1)


def potential(positions: Tensor, charges: Tensor) -> Tensor:
    inverse = torch.rsqrt((positions[:, None] - positions).square().sum(-1) + 1e-4)
    itself = torch.eye(len(charges), dtype=torch.bool, device=charges.device)
    return charges * (inverse.masked_fill(itself, 0) * charges).sum(1)


def compose(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def upsample(x: Tensor) -> Tensor:
    y: Tensor = functional.interpolate(x, scale_factor=2, mode="bilinear")
    return y


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = x.abs().amax(1).float().clamp(min=1e-8) / 127
    return (x / scales[:, None]).round().to(torch.int8), scales


def depthwise(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(2, 0, 1)[:, None], b, padding=len(w) // 2, groups=len(b))
    return y.permute(0, 2, 3, 1)


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.randint(low, high, shape, dtype=dtype, device=DEVICE)


def task(
    function: Function,
    shape: Sequence[int],
    moved: float,
    draw: Callable[..., Operands],
    outputs: Sequence[torch.dtype] = (torch.bfloat16,),
) -> Task:
    """The kernel has the function's name, and moves that many bytes for each element of the shape that `draw` takes."""
    name, ours = f"{function.__name__} {'x'.join(map(str, shape))}", f"{OWN}:{function.__name__}"
    gigabytes = 1e-9 * moved * math.prod(shape)
    return Task(name, ours, lambda: draw(*shape), function, gigabytes, "GB/s", pytorch(function), outputs=outputs)


def tasks() -> Iterator[Task]:
    yield task(smoothed_loss, (4096, 32128), 2, lambda m, v: [normal(m, v), integers(0, v, m)], F32)
    yield task(focal_loss, (800000, 80), 4, lambda *s: [normal(*s), (normal(*s) > 2).bfloat16()], F32)
    yield task(lion, [4096 * 11008], 18, lambda n: [single(n), single(n), normal(n)], F32 * 2)
    yield task(adafactor_moments, (4096, 10240), 4, lambda m, n: [single(m, n), single(m), single(n)], F32 * 2)
    yield task(group_norm_silu, (16, 32, 10, 4096), 4, lambda *s: [normal(*s), normal(*s[1:3]), normal(*s[1:3])])
    yield task(batch_norm_relu, (64, 56, 56, 256), 4, lambda *s: [normal(*s), normal(s[-1]), normal(s[-1])])
    yield task(geglu, (4096, 28672), 3, lambda *s: [normal(*s)])
    yield task(average_pool, (128, 128, 56, 56), 2.5, lambda *s: [normal(*s)])
    yield task(sentence_pool, (256, 512, 768), 2, lambda b, n, d: [normal(b, n, d), integers(1, n + 1, b)])
    yield task(embedding_bag, (16384, 40, 128), 2, lambda b, n, d: [normal(64 * b, d), integers(0, 64 * b, b, n)])
    yield task(
        int8_gemv, (28672, 4096), 1, lambda n, k: [integers(-127, 128, n, k, dtype=torch.int8), normal(n), normal(k)]
    )
    yield task(heat, (8192, 8192), 8, lambda *s: [single(*s)], F32)
    yield task(causal_conv, (8, 4096, 2048), 4, lambda b, c, n: [normal(b, c, n), normal(c, 4), normal(c)])
    yield task(rotary, (4, 4096, 32, 128), 4, lambda *s: [normal(*s), *(single(s[1], s[3] // 2) for _ in range(2))])
    yield task(render, (131072, 192), 16, lambda *s: [single(*s).abs() / 32, single(*s, 3).sigmoid()], F32)
    yield task(potential, [16384], 20, lambda n: [single(n, 3), single(n)], F32)
    yield task(compose, (2**21, 4, 4), 12, lambda *s: [single(*s), single(*s)], F32)
    yield task(upsample, (16, 256, 64, 64), 10, lambda *s: [normal(*s)])
    yield task(quantise, (16384, 5120), 3, lambda *s: [normal(*s)], (torch.int8, torch.float32))
    yield task(depthwise, (128, 56, 56, 96), 4, lambda *s: [normal(*s), normal(7, 7, s[-1]), normal(s[-1])])


def run(settings: Settings) -> bool:
    return run_tasks(tasks(), settings)
