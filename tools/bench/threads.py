"""Work that the tensor cores cannot do: a filter, a norm, a stencil, and products that are `f32` or tiny."""

import functools
from collections.abc import Iterator
from pathlib import Path

import torch
from contest import Task, device_copy, normal, run_tasks, single
from race import Peer
from settings import Settings
from torch import Tensor
from torch.nn import functional

OWN = Path(__file__).with_suffix(".tkw")
F32 = (torch.float32,)


def causal_conv1d(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    padded = functional.pad(x, (w.shape[1] - 1, 0))
    return functional.silu(functional.conv1d(padded, w[:, None], bias, groups=len(w)))


def norm_rotary(x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = (unit := functional.rms_norm(x, w.shape, w, 1e-6)).chunk(2, -1)
    return unit * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def stencil(u: Tensor) -> Tensor:
    walled = functional.pad(u, (1,) * 6)
    around = torch.stack([walled.roll(shift, axis) for shift in (1, -1) for axis in range(3)]).sum(0)
    return 0.4 * u + 0.1 * around[1:-1, 1:-1, 1:-1]


def tasks() -> Iterator[Task]:
    gigabytes = 4e-9 * 2**26
    yield Task(
        "causal_conv1d 8x4096x2048",
        "sequence/causal_conv1d.tkw",
        lambda: [normal(8, 4096, 2048), normal(4096, 4), normal(4096)],
        causal_conv1d,
        gigabytes,
        "GB/s",
        [device_copy(gigabytes)],
    )
    yield Task(
        "norm_rotary 16384x32x128",
        "layers/norm_rotary.tkw",
        lambda: [normal(16384, 32, 128), normal(128), *single(2, 16384, 128)],
        norm_rotary,
        with_angles := gigabytes + 8e-9 * 16384 * 128,
        "GB/s",
        [device_copy(with_angles)],
    )
    yield Task(
        "stencil 256x512x512",
        "convolution/stencil.tkw",
        lambda: [single(256, 512, 512)],
        stencil,
        2 * gigabytes,
        "GB/s",
        [device_copy(2 * gigabytes)],
        outputs=F32,
    )
    for batch, side in ((1, 4096), (65536, 16)):
        yield Task(
            f"f32 products {batch}x{side}",
            f"{OWN}:products",
            functools.partial(lambda *shape: [*single(2, *shape)], batch, side, side),
            torch.bmm,
            2e-12 * batch * side**3,
            "TFLOP/s",
            [Peer("cuBLAS", torch.bmm)],
            outputs=F32,
        )


def run(settings: Settings) -> bool:
    return run_tasks(tasks(), settings)
