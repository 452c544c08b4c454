"""The backward of attention against cuDNN's, and of its variants against compiled FlexAttention's."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from attention_variants import CAP, HEAD, HEADS, SCALE
from backwards import OWN, Case, draw, in_parts, loaded
from masks import make_masks
from race import DEVICE, Peer
from timing import Function
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

SHORT, LONG = (4, HEADS, 3072, HEAD), (1, HEADS, 12288, HEAD)
WINDOW = 1024


def is_earlier(query: Tensor, key: Tensor) -> Tensor:
    return key <= query


def plain(name: str, groups: int = 1, causal: bool = False, file: str = f"{OWN}:attention", **options: Any) -> Case:
    batch, heads, length, head = SHORT
    keys = batch, heads // groups, length, head

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (x.repeat_interleave(groups, 1) for x in (k, v))
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=groups > 1)

    ours = functools.partial(loaded(file, CAUSAL=causal), scale=SCALE)
    work = 10e-12 * math.prod(SHORT) * length / (2 if causal else 1)
    inputs, peers = draw(SHORT, keys, keys), [Peer("cuDNN", cudnn)]
    return Case(f"attention {name}", ours, inputs, reference, work, "TFLOP/s", peers, **options)


def variant(
    name: str,
    shape: Sequence[int],
    weigh: Function,
    flex: Function,
    sees: Function | None = None,
    learned: Sequence[Sequence[int]] = (),
    given: Sequence[Tensor] = (),
) -> Case:
    """`weigh` makes the weights of one head from its scores and its part of what is `learned`. `flex` takes the
    keywords of FlexAttention, and then the inputs."""
    length = shape[2]
    positions = torch.arange(length, device=DEVICE)

    def hidden() -> Tensor:
        return ~sees(positions[:, None], positions) if sees else torch.zeros([], dtype=torch.bool, device=DEVICE)

    def one_head(q: Tensor, k: Tensor, v: Tensor, *own: Tensor) -> Tensor:
        result: Tensor = weigh((q @ k.mT * SCALE).masked_fill(hidden(), -torch.inf), *own) @ v
        return result

    def reference(*inputs: Tensor) -> Tensor:
        own = (x.split(1) for x in inputs[3 : 3 + len(learned)])
        return in_parts(one_head, *(x.split(1, 1) for x in inputs[:3]), *own, axis=1)

    @functools.cache
    def compiled() -> Function:
        torch.compiler.reset()
        mask = sees and create_block_mask(
            lambda _b, _h, query, key: sees(query, key), None, None, length, length, DEVICE
        )
        return functools.partial(torch.compile(flex, dynamic=False), {"block_mask": mask})

    pairs = length**2 - int(hidden().sum())
    return Case(
        f"attention with {name}",
        functools.partial(loaded(f"{OWN}:{name}"), scale=SCALE),
        lambda: [*draw(shape, shape, shape, *learned)(), *given],
        reference,
        10e-12 * math.prod(shape) * pairs / length,
        "TFLOP/s",
        [Peer("FlexAttention", lambda *inputs: compiled()(*inputs), compiles=True)],
        constants=len(given),
    )


def variants() -> Iterator[Case]:
    def softmax(scores: Tensor) -> Tensor:
        return scores.softmax(-1)

    def masked(keywords: dict[str, Any], q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Any:
        return flex_attention(q, k, v, **keywords)

    def squeeze(scores: Tensor, *_: Tensor) -> Tensor:
        return torch.tanh(scores / CAP) * CAP

    def capped(keywords: dict[str, Any], q: Tensor, k: Tensor, v: Tensor) -> Any:
        return flex_attention(q, k, v, squeeze, **keywords)

    def biased(keywords: dict[str, Any], q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Any:
        return flex_attention(q, k, v, lambda score, _b, h, query, key: score + bias[h, query, key], **keywords)

    def beside_sink(scores: Tensor, sink: Tensor) -> Tensor:
        return torch.cat([scores, sink.expand(*scores.shape[:-1], 1)], -1).softmax(-1)[..., :-1]

    def with_sinks(keywords: dict[str, Any], q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Any:
        o, lse = flex_attention(q, k, v, return_lse=True, **keywords)
        return (o * torch.sigmoid(lse - sinks[:, None])[..., None]).to(o.dtype)

    ids, shares_document = make_masks(LONG[2])["segments"]
    yield variant("soft_cap", SHORT, lambda scores: softmax(squeeze(scores)), capped)
    yield variant("window", LONG, softmax, masked, lambda query, key: (key <= query) & (key > query - WINDOW))
    yield variant("documents", LONG, softmax, masked, shares_document, given=[ids[None]])
    yield variant("bias", SHORT, lambda scores, bias: softmax(scores + bias), biased, learned=[(HEADS, 3072, 3072)])
    yield variant("sinks", SHORT, beside_sink, with_sinks, is_earlier, learned=[[HEADS]])


def cases() -> Iterator[Case]:
    yield plain("full", has_tangent=True)
    yield plain("causal", causal=True)
    yield plain("grouped", groups=4, causal=True)
    yield plain("cut by hand", causal=True, file="attention/attention.tkw")
    yield plain("deterministic", is_deterministic=True)
    yield plain("deterministic causal", causal=True, is_deterministic=True)
    yield from variants()
