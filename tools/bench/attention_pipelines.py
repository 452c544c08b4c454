"""Attention that takes several launches, timed whole: backward against cuDNN, and paged decode against a device copy.

One set of operands overflows the L2 cache. `--also` changes the program.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import timing
import torch
from race import DEVICE
from settings import EXAMPLES, Entry, Settings
from timing import Function
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tkw

HEADS, HEAD = 32, 128
SCALE = HEAD**-0.5
TOLERANCE = 2**-6
"""Of the error's norm over one head, as a part of the result's."""


def load(name: str, entry: Entry | None = None, **keywords: Any) -> Function:
    entry = entry or Entry("tkw", None, {})
    module = tkw.load(entry.file or EXAMPLES / f"{name}.tkw", **{**keywords, **entry.keywords})
    kernel: Function = next(iter(module))
    return kernel


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    error, size = (x.flatten(2).norm(dim=2) for x in (actual.float() - expected, expected))
    return bool((error <= TOLERANCE * size).all())


def contest(
    settings: Settings,
    build: Callable[[Entry], Function],
    expected: Sequence[torch.Tensor],
    work: float,
    unit: str,
    peer: tuple[str, Function, float],
) -> bool:
    """A contender takes nothing and gives its results. The peer is a name, a function and its work."""
    entries = [Entry("tkw", None, {}), *settings.extra]
    ours = []
    for entry in entries:
        try:
            function = build(entry)
            if all(is_close(*pair) for pair in zip(function(), expected, strict=True)):
                ours.append((entry.name, function))
            else:
                print(f"  {entry.name:24} WRONG", flush=True)
        except tkw.Error as error:
            print(f"  {entry.name:24} FAILED: {error}", flush=True)
    peer_name, peer_function, peer_work = peer
    peer_function()
    peer_seconds, *times = timing.time_together([peer_function, *(function for _, function in ours)], [()])
    theirs = peer_work / peer_seconds
    print(f"  {peer_name:24} {peer_seconds * 1e6:9.1f} us {theirs:6.0f} {unit}")
    for (name, _), seconds in zip(ours, times, strict=True):
        rate = work / seconds
        print(f"  {name:24} {seconds * 1e6:9.1f} us {rate:6.0f} {unit}  {rate / theirs:.3f}x {peer_name}", flush=True)
    return len(ours) == len(entries)


def backward(settings: Settings, causal: bool, batch: int = 4, length: int = 3072) -> bool:
    q, k, v, grad_o = (normal(batch, HEADS, length, HEAD) for _ in range(4))
    o, lse = load("attention/forward", CAUSAL=causal)(q, k, v, scale=SCALE)

    def differentiate(dtype: torch.dtype, *backends: SDPBackend) -> Function:
        with torch.enable_grad(), sdpa_kernel(list(backends)):
            inputs = [x.to(dtype, copy=True).requires_grad_() for x in (q, k, v)]
            output = scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], is_causal=causal)
        return functools.partial(torch.autograd.grad, output, inputs, grad_o.to(dtype), retain_graph=True)

    def build(entry: Entry) -> Function:
        program = load("programs/attention_backward", entry, CAUSAL=causal)
        gradients = [torch.full_like(x, torch.nan) for x in (q, k, v)]

        def contender() -> Sequence[torch.Tensor]:
            program(q, k, v, o, lse, grad_o, *gradients, scale=SCALE)
            return gradients

        return contender

    expected = differentiate(torch.float32, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH)()
    work = 10e-12 * batch * HEADS * HEAD * length**2 / (2 if causal else 1)
    cudnn = differentiate(q.dtype, SDPBackend.CUDNN_ATTENTION)
    return contest(settings, build, expected, work, "TFLOP/s", ("cuDNN", cudnn, work))


def decode(settings: Settings, rows: int, batch: int = 64, length: int = 4096, key_heads: int = 8) -> bool:
    q = normal(batch, HEADS, HEAD)
    cache = normal(2, batch * length // rows, rows, key_heads, HEAD)
    k, v = cache
    pages = torch.randperm(len(k), dtype=torch.int32, device=DEVICE).view(batch, -1)
    lengths = torch.full((batch,), length, dtype=torch.int32, device=DEVICE)

    def build(entry: Entry) -> Function:
        program = load("programs/paged_attention", entry, ROW=rows)
        o = torch.full_like(q, torch.nan)

        def contender() -> Sequence[torch.Tensor]:
            program(q, k, v, pages, lengths, o, scale=SCALE)
            return (o,)

        return contender

    keys, values = (x[pages.long()].flatten(1, 2).transpose(1, 2).float() for x in (k, v))
    scores = q.view(batch, key_heads, -1, HEAD).float() @ keys.mT * SCALE
    expected = (scores.softmax(-1) @ values).flatten(1, 2)
    gigabytes = 1e-9 * cache.nbytes
    copy = functools.partial(torch.empty_like(cache).copy_, cache)
    return contest(settings, build, [expected], gigabytes, "GB/s", ("copy", copy, 2 * gigabytes))


CASES: dict[str, Callable[[Settings], bool]] = {
    "backward full": functools.partial(backward, causal=False),
    "backward causal": functools.partial(backward, causal=True),
    "decode pages of 16": functools.partial(decode, rows=16),
    "decode pages of 64": functools.partial(decode, rows=64),
}


def run(settings: Settings) -> bool:
    timing.use_gpu()
    passed = True
    for name, case in CASES.items():
        if settings.wants(name):
            print(name, flush=True)
            passed &= case(settings)
    return passed
