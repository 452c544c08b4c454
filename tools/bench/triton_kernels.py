"""The Triton peers."""

import functools

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BK = 64
ADD_BLOCK = 2048


@triton.jit
def add_kernel(a, b, c, n, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(c + at, tl.load(a + at, mask=at < n) + tl.load(b + at, mask=at < n), mask=at < n)


@triton.jit
def gemm_kernel(a, b, c, m, n, k, bm: tl.constexpr, bn: tl.constexpr, bk: tl.constexpr, sms: tl.constexpr) -> None:
    """Persistent, through TMA. Tiles go down bands of eight rows, so that neighbours share operands in L2."""
    rows = tl.cdiv(m, bm)
    columns = tl.cdiv(n, bn)
    for tile in tl.range(tl.program_id(0), rows * columns, sms, flatten=True):
        top = tile // (8 * columns) * 8
        height = tl.minimum(rows - top, 8)
        within = tile % (8 * columns)
        row = (top + within % height) * bm
        column = within // height * bn
        total = tl.zeros((bm, bn), tl.float32)
        for step in range(tl.cdiv(k, bk)):
            total = tl.dot(a.load([row, step * bk]), b.load([column, step * bk]).T, total)
        c.store([row, column], total.to(tl.bfloat16))


@functools.cache
def multiprocessors() -> int:
    return int(torch.cuda.get_device_properties(0).multi_processor_count)


def add(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    n = a.numel()
    add_kernel[((n + ADD_BLOCK - 1) // ADD_BLOCK,)](a, b, c, n, ADD_BLOCK)


def gemm(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, bm: int, bn: int, stages: int) -> None:
    (m, k), n = a.shape, b.shape[0]
    maps = [TensorDescriptor.from_tensor(*each) for each in ((a, [bm, BK]), (b, [bn, BK]), (c, [bm, bn]))]
    blocks = min(multiprocessors(), -(-m // bm) * -(-n // bn))
    gemm_kernel[(blocks,)](*maps, m, n, k, bm, bn, BK, multiprocessors(), num_warps=8, num_stages=stages)


@triton.jit
def then(decay, given, next_decay, next_given) -> tuple[tl.tensor, tl.tensor]:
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
    x,
    dt,
    a,
    b,
    c,
    skip,
    y,
    length,
    width,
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


def selective_scan(
    x: torch.Tensor, dt: torch.Tensor, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, skip: torch.Tensor
) -> torch.Tensor:
    batch, length, width = x.shape
    y = torch.empty_like(x)
    scan_kernel[lambda meta: (width // meta["block_d"], batch)](x, dt, a, b, c, skip, y, length, width, a.shape[1])
    return y
