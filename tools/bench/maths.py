"""Kernels with no constraint, against the examples that are cut by hand and against PyTorch."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from contest import Task, device_copy, kernel, normal, pytorch, run_tasks
from race import DEVICE, Peer
from settings import Settings
from timing import Function
from torch import Tensor
from torch.nn import functional

OWN = Path(__file__).with_suffix(".tkw")
ELEMENTS = 2**26


def by_hand(file: str, result: Sequence[int], dtype: torch.dtype = torch.bfloat16, **given: Any) -> Peer:
    """`given` has the constants, in capitals, and the scalars."""
    constants = {name: value for name, value in given.items() if name.isupper()}
    scalars = {name: value for name, value in given.items() if name not in constants}
    output = functools.cache(lambda: torch.empty(*result, dtype=dtype, device=DEVICE))
    return Peer("by hand", lambda *inputs: kernel(file, **constants)(*inputs, output(), **scalars))


def draw(*shapes: Sequence[int], scale: float = 1) -> Function:
    return lambda: [normal(*shape, scale=scale) for shape in shapes]


def product(batch: Sequence[int], m: int, n: int, k: int) -> Task:
    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return a @ b.mT

    ours, theirs = (f"{OWN}:batched", "gemm/batched_gemm.tkw") if batch else ("maths/matmul.tkw", "gemm/gemm.tkw")
    peers = [by_hand(theirs, (*batch, m, n)), Peer("cuBLAS", multiply)]
    name, work = "x".join(map(str, (*batch, m, n, k))), 2e-12 * math.prod(batch) * m * n * k
    return Task(f"product {name}", ours, draw((*batch, m, k), (*batch, n, k)), multiply, work, "TFLOP/s", peers)


def attention(head: int, causal: bool) -> Task:
    shape, scale = (4, 4096 // head, 3072, head), head**-0.5
    attend = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
    return Task(
        f"attention head {head} {'causal' if causal else 'full'}",
        "maths/plain_attention.tkw",
        draw(shape, shape, shape),
        attend,
        4e-12 * math.prod(shape) * shape[2] / (2 if causal else 1),
        "TFLOP/s",
        [by_hand("attention/attention.tkw", shape, CAUSAL=causal, scale=scale), Peer("PyTorch", attend)],
        keywords={"CAUSAL": causal},
        scalars={"scale": scale},
    )


def linear_loss(m: int, k: int, v: int) -> Task:
    def loss(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(x @ w.T, labels.long(), reduction="none")

    return Task(
        f"linear_loss {m}x{k}x{v}",
        f"{OWN}:linear_loss",
        lambda: [*draw((m, k), (v, k), scale=k**-0.25)(), torch.randint(v, [m], dtype=torch.int32, device=DEVICE)],
        loss,
        2e-12 * m * k * v,
        "TFLOP/s",
        [by_hand(f"{OWN}:loss_by_hand", [m], torch.float32), *pytorch(loss)],
        outputs=[torch.float32],
    )


def streaming(name: str, function: Function, *shapes: Sequence[int], sums: bool = False) -> Task:
    """It reads its first input once, and writes as much unless it `sums`."""
    ours = "maths/any_softmax.tkw" if name == "softmax" else f"{OWN}:{name}"
    gigabytes = (2e-9 if sums else 4e-9) * math.prod(shapes[0])
    peers = [device_copy(gigabytes), *pytorch(function)]
    outputs = [torch.float32 if sums else torch.bfloat16]
    name = f"{name} {'x'.join(map(str, shapes[0]))}"
    return Task(name, ours, draw(*shapes), function, gigabytes, "GB/s", peers, outputs=outputs)


def from_zero(task: Task) -> Task:
    """Its kernel adds to the output, so the zeroing is part of its time."""
    return dataclasses.replace(task, launch=lambda main, *operands: main(*operands[:-1], operands[-1].zero_()))


def pooling(*shape: int) -> Task:
    def pool(x: Tensor) -> Tensor:
        return functional.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)

    gigabytes = 2.5e-9 * math.prod(shape)
    peers = [device_copy(gigabytes), *pytorch(pool)]
    return Task(f"pool {'x'.join(map(str, shape))}", f"{OWN}:pool", draw(shape), pool, gigabytes, "GB/s", peers)


def convolution(side: int, channels: int, filters: int, window: int, stride: int) -> Task:
    def convolve(x: Tensor, w: Tensor) -> Tensor:
        y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), stride=stride, padding=window // 2)
        return y.permute(0, 2, 3, 1)

    def cudnn(x: Tensor, w: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return convolve(x, w)

    batch = 64
    return Task(
        f"conv {batch}x{side}x{side}x{channels} to {filters}",
        f"{OWN}:conv",
        draw((batch, side, side, channels), (filters, window, window, channels)),
        convolve,
        2e-12 * batch * (side // stride * window) ** 2 * channels * filters,
        "TFLOP/s",
        [Peer("cuDNN", cudnn)],
        keywords={"STRIDE": stride, "R": window, "S": window},
    )


def histogram(bins: int) -> Task:
    def count(x: Tensor) -> Tensor:
        return torch.histc(x, bins, 0, bins)

    def draw_bins() -> list[Tensor]:
        return [torch.randint(bins, [ELEMENTS], dtype=torch.int32, device=DEVICE)]

    gigabytes = 4e-9 * ELEMENTS
    peers = [device_copy(gigabytes), *pytorch(count)[:1]]
    name, ours = f"histogram of {bins}", "basics/histogram.tkw"
    return from_zero(Task(name, ours, draw_bins, count, gigabytes, "GB/s", peers, outputs=[torch.int32]))


def top_k(rows: int, width: int, count: int, element: str) -> Task:
    def largest(x: Tensor) -> Tensor:
        return x.topk(count).values

    dtype = {"bf16": torch.bfloat16, "f32": torch.float32}[element]
    positions = functools.cache(lambda: torch.empty(rows, count, dtype=torch.int32, device=DEVICE))
    return Task(
        f"top {count} of {rows}x{width} {element}",
        f"{OWN}:top",
        lambda: [torch.randn(rows, width, dtype=dtype, device=DEVICE)],
        largest,
        1e-9 * dtype.itemsize * rows * width,
        "GB/s",
        pytorch(largest)[:1],
        launch=lambda main, x, values: main(x, values, positions()),
        outputs=[dtype],
        keywords={"T": element},
    )


def tasks() -> Iterator[Task]:
    yield from (product((), *shape) for shape in [(4096, 4096, 4096), (4000, 5000, 3000), (16, 14336, 4096)])
    yield product([32], 1024, 1024, 1024)
    yield from (attention(head, causal) for head in (128, 64) for causal in (False, True))
    yield linear_loss(16384, 4096, 32000)
    for width in (4, 8, 100, 1024, 1536, 4096, 50257, 2**18, 2**20):
        yield streaming("softmax", lambda x: torch.softmax(x, -1), (ELEMENTS // width, width))
    for width in (64, 768, 8192):
        shape = (ELEMENTS // width, width)
        yield streaming("layer_norm", lambda x, w: functional.layer_norm(x, w.shape, w), shape, shape[1:])
    for width in (8, 200, 5000):
        yield streaming("add", torch.add, (ELEMENTS // width, width), [width])
    yield streaming("transpose", lambda x: x.T.contiguous(), (8192, 8192))
    yield pooling(64, 112, 112, 64)
    yield from (convolution(*sizes) for sizes in [(224, 3, 64, 7, 2), (56, 64, 64, 3, 1), (7, 512, 512, 3, 1)])
    yield streaming("matvec", torch.mv, (14336, 4096), [4096], sums=True)
    for width in (16, 1024, 2048, 65536):
        yield streaming("row_sums", lambda x: x.sum(1), (ELEMENTS // width, width), sums=True)
    for width in (65536, 4096, 256):
        yield streaming("column_sums", lambda x: x.sum(0), (ELEMENTS // width, width), sums=True)
    yield from_zero(streaming("added_sums", lambda x: x.sum(0), (ELEMENTS // 256, 256), sums=True))
    yield from map(histogram, (256, 4096))
    yield from (top_k(*sizes, element) for sizes in [(64, 131072, 50), (4096, 4096, 64)] for element in ("bf16", "f32"))
    yield streaming("total", torch.sum, (8192, 8192), sums=True)
    yield from_zero(streaming("added_total", torch.sum, (8192, 8192), sums=True))
    for side, depth in [(64, 262144), (512, 32768)]:
        task = product((), side, side, depth)
        name, ours = f"added_{task.name}", f"{OWN}:added_product"
        yield from_zero(dataclasses.replace(task, name=name, ours=ours, outputs=[torch.float32]))


def run(settings: Settings) -> bool:
    return run_tasks(tasks(), settings)
