"""Sorting, sampling, and the recurrences that need a scan of tuples or a triangular inverse."""

import functools
import importlib
from collections.abc import Iterator

import torch
import triton
import triton.language as tl
from contest import Task, normal, run_tasks
from race import DEVICE, Peer
from settings import Settings
from timing import Operands
from torch import Tensor

SORTED_ELEMENTS = 2**24
TOP_K, TOP_P = 50, 0.9


def sort_task(width: int, dtype: torch.dtype) -> Task:
    name = {torch.float32: "f32", torch.bfloat16: "bf16"}[dtype]

    def sort(x: Tensor) -> Operands:
        return list(torch.sort(x, stable=True))

    def reference(x: Tensor) -> Operands:
        return [result.float() for result in sort(x)]

    return Task(
        f"sort {name} {width}",
        "rows/sort.tkw",
        lambda: [torch.randn(SORTED_ELEMENTS // width, width, device=DEVICE).to(dtype)],
        reference,
        SORTED_ELEMENTS * 1e-9,
        "G keys/s",
        [Peer("torch.sort", sort)],
        outputs=(dtype, torch.int64),
        keywords={"T": name},
    )


def sample(logits: Tensor) -> Tensor:
    best, at = logits.topk(TOP_K)
    p = best.float().softmax(-1)
    kept = p * (p.cumsum(-1) - p < TOP_P)
    return at.gather(-1, (kept / torch.empty_like(kept).exponential_()).argmax(-1, keepdim=True))


def sample_task(rows: int, width: int) -> Task:
    def draw() -> Operands:
        """One token of each row is all but certain, so that the result can be checked."""
        return [normal(rows, width).scatter_(1, torch.randint(width, (rows, 1), device=DEVICE), 30.0)]

    return Task(
        f"sample {rows}x{width}",
        "programs/sample.tkw:sample",
        draw,
        lambda logits: logits.argmax(-1).float(),
        2e-9 * rows * width,
        "GB/s",
        [Peer("eager", sample, "PyTorch")],
        outputs=(torch.int32,),
        scalars={"seed": 1},
    )


@triton.jit
def then(decay: tl.tensor, given: tl.tensor, next_decay: tl.tensor, next_given: tl.tensor) -> tuple[tl.tensor, ...]:
    return decay * next_decay, given * next_decay + next_given


@triton.autotune(
    [
        triton.Config({"block_d": d, "block_l": steps}, num_warps=warps)
        for d, steps, warps in [(16, 16, 4), (32, 8, 4), (32, 4, 1), (8, 16, 1), (64, 8, 4), (16, 4, 1)]
    ],
    key=["length", "width"],
)
@triton.jit
def scan_kernel(
    x: tl.tensor,
    dt: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    skip: tl.tensor,
    y: tl.tensor,
    length: int,
    width: int,
    states: tl.constexpr,
    block_d: tl.constexpr,
    block_l: tl.constexpr,
) -> None:
    """The blocks must divide the extents."""
    d = tl.program_id(0) * block_d + tl.arange(0, block_d)
    n, steps = tl.arange(0, states), tl.arange(0, block_l)
    rate = tl.load(a + d[:, None] * states + n) * 1.4426950408889634
    state = tl.zeros((block_d, states), tl.float32)
    for first in range(0, length, block_l):
        t = tl.program_id(1) * length + first + steps[:, None]
        xs, dts = tl.load(x + t * width + d).to(tl.float32), tl.load(dt + t * width + d).to(tl.float32)
        bs, cs = tl.load(b + t * states + n).to(tl.float32), tl.load(c + t * states + n).to(tl.float32)
        decay, h = tl.associative_scan((tl.exp2(dts[:, :, None] * rate), (dts * xs)[:, :, None] * bs[:, None]), 0, then)
        h += decay * state
        state = tl.sum(tl.where(steps[:, None, None] == block_l - 1, h, 0), 0)
        tl.store(y + t * width + d, tl.sum(h * cs[:, None], 2) + tl.load(skip + d) * xs)


def triton_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    batch, length, width = x.shape
    y = torch.empty_like(x)
    scan_kernel[lambda meta: (width // meta["block_d"], batch)](x, dt, a, b, c, skip, y, length, width, a.shape[1])
    return y


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    y, state = skip * x, torch.zeros_like(a)
    for t in range(x.shape[1]):
        state = (dt[:, t, :, None] * a).exp() * state + (dt[:, t] * x[:, t])[..., None] * b[:, t, None]
        y[:, t] += (state * c[:, t, None]).sum(-1)
    return y


def scan_task(batch: int, length: int, width: int, states: int = 16) -> Task:
    def draw() -> Operands:
        x, b, c = (normal(batch, length, last) for last in (width, states, states))
        a = -1 - 15 * torch.rand(width, states, device=DEVICE)
        return [x, torch.rand_like(x) / 10, a, b, c, torch.randn(width, device=DEVICE)]

    name, work = f"selective_scan {batch}x{length}x{width}", 1e-9 * batch * length * width * states
    return Task(
        name, "sequence/selective_scan.tkw", draw, selective_scan, work, "G steps/s", [Peer("Triton", triton_scan)]
    )


def gated_delta(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    o, state = torch.empty_like(v), torch.zeros(k.shape[-1], v.shape[-1], device=DEVICE)
    for t in range(q.shape[1]):
        key = k[:, t, ..., None]
        state = state * g[:, t, :, None, None].exp()
        state += key * (beta[:, t, :, None] * (v[:, t] - (key * state).sum(-2)))[:, :, None]
        o[:, t] = (q[:, t, ..., None] * state).sum(-2)
    return o


def flash_linear_attention(*inputs: Tensor) -> object:
    return importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule(*inputs, scale=1.0)


def delta_task(batch: int, length: int, heads: int, size: int = 128) -> Task:
    def draw() -> Operands:
        q, k, v = (normal(batch, length, heads, size) for _ in range(3))
        rand = functools.partial(torch.rand, batch, length, heads, device=DEVICE)
        return [q / size**0.5, torch.nn.functional.normalize(k, dim=-1), v, -rand() / 10, rand()]

    name, work = f"gated_delta {batch}x{length}x{heads}", 8e-9 * batch * length * heads * size
    peers = [Peer("flash-linear-attention", flash_linear_attention, compiles=True)]
    return Task(name, "programs/gated_delta.tkw:gated_delta", draw, gated_delta, work, "GB/s", peers)


def tasks() -> Iterator[Task]:
    for width in (128, 512, 1024, 3000, 4096, 16384):
        yield sort_task(width, torch.float32)
    yield sort_task(4096, torch.bfloat16)
    yield sample_task(128, 131072)
    yield scan_task(8, 2048, 2048)
    yield delta_task(8, 2048, 16)


def run(settings: Settings) -> bool:
    return run_tasks(tasks(), settings)
