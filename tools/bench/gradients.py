"""Derived gradients, against those of PyTorch and of its libraries."""

import traceback
from collections.abc import Iterator

import gradients_attention
import gradients_sequence
import layers
import timing
import torch
import torch._functorch.config
from backwards import OWN, Case, draw, in_parts, loaded, race
from contest import pytorch
from race import DEVICE, Peer
from settings import Settings
from timing import Function
from torch import Tensor
from torch.nn import functional


def products(m: int, k: int, n: int) -> Iterator[Case]:
    work, scale = 4e-12 * m * k * n, k**-0.25
    yield Case(
        "linear_gelu",
        loaded(f"{OWN}:linear_gelu"),
        draw((m, k), (n, k), [n], scale=scale),
        lambda x, w, b: functional.gelu(functional.linear(x, w, b)),
        work,
        "TFLOP/s",
    )
    yield Case(
        "swiglu",
        loaded(f"{OWN}:swiglu"),
        draw((m, k), (n, k), (n, k), scale=scale),
        lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
        2 * work,
        "TFLOP/s",
    )


def linear_loss(m: int, k: int, vocabulary: int) -> Case:
    def loss(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy((x @ w.T).float(), labels.long(), reduction="none")

    def reference(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        """In a narrow type, parts would add roundings."""
        parts = 8 if x.dtype == torch.float32 else 1
        return in_parts(loss, x.chunk(parts), [w] * parts, labels.chunk(parts))

    def tokens() -> list[Tensor]:
        return [*draw((m, k), (vocabulary, k), scale=k**-0.25)(), torch.randint(vocabulary, [m], device=DEVICE).int()]

    ours, work = loaded(f"{OWN}:linear_loss"), 6e-12 * m * k * vocabulary
    return Case("linear_loss", ours, tokens, reference, work, "TFLOP/s", pytorch(loss)[1:], constants=1, is_whole=True)


def rows(m: int, n: int) -> Iterator[Case]:
    """The work is a read of the input and the incoming gradient, and a write of the result."""
    functions: dict[str, tuple[Function, int]] = {
        "softmax": (lambda x: x.softmax(-1), 0),
        "rms_norm": (lambda x, w: functional.rms_norm(x, [n], w, 1e-5), 1),
        "layer_norm": (lambda x, w, b: functional.layer_norm(x, [n], w, b), 2),
    }
    for name, (function, weights) in functions.items():
        yield Case(name, loaded(f"rows/{name}.tkw"), draw((m, n), *[[n]] * weights), function, 6e-9 * m * n, "GB/s")


def cross_entropy(m: int, n: int) -> Case:
    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits.float(), labels.long(), reduction="none")

    def inputs() -> list[Tensor]:
        return [*draw((m, n))(), torch.randint(n, [m], device=DEVICE).int()]

    return Case("cross_entropy", loaded("rows/cross_entropy.tkw"), inputs, loss, 4e-9 * m * n, "GB/s", constants=1)


def rotary(*shape: int) -> Case:
    task = layers.rotary(*shape)
    return Case("rotary", loaded("layers/rotary.tkw"), task.draw, task.reference, task.work, "GB/s", constants=2)


def convolution(batch: int, side: int, channels: int) -> Case:
    def convolve(x: Tensor, w: Tensor) -> Tensor:
        return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)

    inputs = draw((batch, side, side, channels), (channels, 3, 3, channels))
    work = 36e-12 * batch * (side * channels) ** 2
    ours = loaded("convolution/conv2d_nhwc.tkw")
    return Case(
        f"convolution {batch}x{side}x{channels}", ours, inputs, convolve, work, "TFLOP/s", [Peer("cuDNN", convolve)]
    )


def cases() -> Iterator[Case]:
    yield from gradients_attention.cases()
    yield from products(8192, 4096, 8192)
    yield linear_loss(8192, 4096, 128256)
    yield from rows(16384, 4096)
    yield cross_entropy(4096, 50257)
    yield rotary(4, 4096, 32, 128)
    yield convolution(64, 28, 256)
    yield convolution(32, 56, 128)
    yield convolution(8, 64, 256)
    yield from gradients_sequence.cases()


def run(settings: Settings) -> bool:
    """A case that fails does not stop the others."""
    timing.use_gpu()
    # A compiled backward could otherwise run only once for each forward.
    torch._functorch.config.donated_buffer = False
    passed = True
    for case in cases():
        if settings.wants(case.name):
            print(case.name, flush=True)
            try:
                passed &= race(case, settings)
            except Exception:
                traceback.print_exc()
                passed = False
            torch.cuda.empty_cache()
    return passed
