"""Derived gradients, through autograd, against PyTorch's. A backward's time is both passes less the forward."""

import functools
import math
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import timing
import torch
from contest import kernel, normal, pytorch
from race import DEVICE, Peer
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

OWN = Path(__file__).with_suffix(".tkw")
MOST_ERROR = 2
"""Against float32, as a multiple of PyTorch's own in the same types."""


@dataclass(frozen=True)
class Case:
    name: str
    ours: Function
    draw: Function
    """Gives the inputs."""
    reference: Function
    """It takes any type of float."""
    work: float
    """Of the backward."""
    unit: str
    peers: Sequence[Peer] = ()
    """By default the reference, eager and compiled."""
    has_tangent: bool = False
    """Whether to time forward mode too."""


def draw(*shapes: Sequence[int], scale: float = 1) -> Function:
    return lambda: [normal(*shape, scale=scale) for shape in shapes]


def attention(
    name: str, shape: Sequence[int], groups: int = 1, causal: bool = False, cap: int = 0, file: str = ""
) -> Case:
    batch, heads, length, head = shape
    keys = batch, heads // groups, length, head

    def ours(*inputs: Tensor) -> Tensor:
        attend = kernel(file, CAUSAL=causal) if file else kernel(f"{OWN}:attention", CAUSAL=causal, CAP=cap)
        result: Tensor = attend(*inputs, scale=head**-0.5)
        return result

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (x.repeat_interleave(groups, 1) for x in (k, v))
        if not cap:
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return (torch.tanh(q @ k.mT * (head**-0.5 / cap)) * cap).softmax(-1) @ v

    def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=groups > 1)

    work = 10e-12 * math.prod(shape) * length / (2 if causal else 1)
    peers = [] if cap else [Peer("cuDNN", cudnn)]
    return Case(f"attention {name}", ours, draw(shape, keys, keys), reference, work, "TFLOP/s", peers, name == "full")


def loaded(file: str) -> Function:
    return lambda *inputs: kernel(file)(*inputs)


def products(m: int, k: int, n: int, vocabulary: int) -> Iterator[Case]:
    def loss(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy((x @ w.T).float(), labels.long(), reduction="none")

    def tokens() -> list[Tensor]:
        return [*draw((m, k), (vocabulary, k), scale=k**-0.25)(), torch.randint(vocabulary, [m], device=DEVICE).int()]

    work, scale = 4e-12 * m * k, k**-0.25
    yield Case(
        "linear_gelu",
        loaded(f"{OWN}:linear_gelu"),
        draw((m, k), (n, k), [n], scale=scale),
        lambda x, w, b: functional.gelu(functional.linear(x, w, b)),
        work * n,
        "TFLOP/s",
    )
    yield Case(
        "swiglu",
        loaded(f"{OWN}:swiglu"),
        draw((m, k), (n, k), (n, k), scale=scale),
        lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
        2 * work * n,
        "TFLOP/s",
    )
    yield Case("linear_loss", loaded(f"{OWN}:linear_loss"), tokens, loss, work * vocabulary, "TFLOP/s")


def rows(m: int, n: int) -> Iterator[Case]:
    """The work is a read of the input and the incoming gradient, and a write of the result."""
    functions: dict[str, tuple[Function, int]] = {
        "softmax": (lambda x: x.softmax(-1), 0),
        "rms_norm": (lambda x, w: functional.rms_norm(x, [n], w, 1e-5), 1),
        "layer_norm": (lambda x, w, b: functional.layer_norm(x, [n], w, b), 2),
    }
    for name, (function, weights) in functions.items():
        yield Case(name, loaded(f"rows/{name}.tkw"), draw((m, n), *[[n]] * weights), function, 6e-9 * m * n, "GB/s")


def convolution(batch: int, side: int, channels: int) -> Case:
    def convolve(x: Tensor, w: Tensor) -> Tensor:
        return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)

    inputs = draw((batch, side, side, channels), (channels, 3, 3, channels))
    work = 36e-12 * batch * (side * channels) ** 2
    ours = loaded("convolution/conv2d_nhwc.tkw")
    return Case("convolution", ours, inputs, convolve, work, "TFLOP/s", [Peer("cuDNN", convolve)])


def cases() -> Iterator[Case]:
    shape = 4, 32, 3072, 128
    yield attention("full", shape)
    yield attention("causal", shape, causal=True)
    yield attention("grouped", shape, groups=4, causal=True)
    yield attention("cut by hand", shape, causal=True, file="attention/attention.tkw")
    yield attention("soft cap", (1, 32, 3072, 128), cap=50)
    yield from products(8192, 4096, 8192, 32000)
    yield from rows(16384, 4096)
    yield convolution(64, 28, 256)


def forward(function: Function, *operands: Tensor) -> tuple[list[Tensor], Tensor]:
    """The last operand is the incoming gradient."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in operands[:-1]]
    with torch.enable_grad():
        return [x for x in leaves if x.requires_grad], function(*leaves)


def both(function: Function, *operands: Tensor) -> Operands:
    leaves, result = forward(function, *operands)
    gradients: Operands = torch.autograd.grad(result, leaves, operands[-1].to(result.dtype))
    return gradients


def errors_of(gradients: Operands, expected: Operands) -> list[float]:
    return [float((x.float() - y).norm() / y.norm()) for x, y in zip(gradients, expected, strict=True)]


def tangent(function: Function, *operands: Tensor) -> None:
    torch.func.jvp(function, operands[:-1], operands[:-1])


def race(case: Case, settings: Settings) -> bool:
    operands = case.draw()
    operands.append(torch.randn_like(case.reference(*operands).contiguous()))
    expected = both(case.reference, *(x.float() if x.is_floating_point() else x for x in operands))
    ours, theirs = (errors_of(both(function, *operands), expected) for function in (case.ours, case.reference))
    ratio = max(mine / max(other, 1e-6) for mine, other in zip(ours, theirs, strict=True))
    is_right = all(map(math.isfinite, ours)) and ratio <= MOST_ERROR
    print(f"  {'' if is_right else 'WRONG: '}its error is up to {ratio:.2f} times PyTorch's", flush=True)

    contenders = {}
    for peer in case.peers or pytorch(case.reference):
        try:
            if not (peer.compiles and settings.fast):
                both(peer.function, *operands)
                contenders[peer.name] = peer.function
        except Exception as error:
            print(f"  {peer.name} is left out: {type(error).__name__}: {str(error)[:200]}", flush=True)
    contenders["tkw"] = case.ours
    functions = [functools.partial(passes, each) for each in contenders.values() for passes in (forward, both)]
    times = timing.time_together(functions, [operands], count=5)
    backward = {name: total - first for name, first, total in zip(contenders, times[::2], times[1::2], strict=True)}
    for (name, seconds), first in zip(backward.items(), times[::2], strict=True):
        ratios = [f" {other / seconds:.3f}x {peer}" for peer, other in backward.items() if name == "tkw" != peer]
        print(
            f"  {name:24} {seconds * 1e6:9.1f} us {case.work / seconds:6.0f} {case.unit}",
            f"(forward {first * 1e6:.1f} us)",
            *ratios,
            flush=True,
        )
    if case.has_tangent:
        tangent(case.ours, *operands)
        (total,) = timing.time_together([functools.partial(tangent, case.ours)], [operands], count=5)
        print(f"  its directional derivative takes {total / times[-2] - 1:.2f} times the forward's time", flush=True)
    return is_right


def run(settings: Settings) -> bool:
    """A case that fails does not stop the others."""
    timing.use_gpu()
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
