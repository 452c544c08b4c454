"""Fused kernels with a large intermediate and no constraint, against PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from contest import Task, normal, pytorch, run_tasks
from race import DEVICE
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn import functional

OWN = Path(__file__).with_suffix(".tkw")


def fused(
    function: Function,
    sizes: Sequence[int],
    draw: Callable[[], Operands],
    terms: int,
    outputs: Sequence[torch.dtype] = (torch.bfloat16,),
) -> Task:
    """The kernel has the function's name, and its products have that many terms."""
    name, ours = f"{function.__name__} {'x'.join(map(str, sizes))}", f"{OWN}:{function.__name__}"
    return Task(name, ours, draw, function, 2e-12 * terms, "TFLOP/s", pytorch(function), outputs=outputs)


def unit(*shape: int) -> Tensor:
    """Rows of about length 1."""
    return normal(*shape, scale=shape[-1] ** -0.5)


def k_means(*sizes: int) -> Task:
    """The positions are judged as one row, so near ties may change about one in 2,000, and the distances must hold."""
    points, count, width = sizes

    def assign(x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        squared = x.square().sum(1, keepdim=True) - 2 * x @ centres.T + centres.square().sum(1)
        distance, nearest = squared.min(1)
        return distance, nearest

    def draw() -> Operands:
        return [normal(points, width), normal(count, width)]

    return fused(assign, sizes, draw, math.prod(sizes), [torch.float32, torch.int32])


def distillation(*sizes: int) -> Task:
    tokens, words, narrow, wide = sizes

    def distil(x: Tensor, w: Tensor, xt: Tensor, wt: Tensor) -> Tensor:
        student = functional.log_softmax((x @ w.T).float() / 2, -1)
        teacher = functional.log_softmax((xt @ wt.T).float() / 2, -1)
        return functional.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)

    def draw() -> Operands:
        return [normal(tokens, narrow), unit(words, narrow), normal(tokens, wide), unit(words, wide)]

    return fused(distil, sizes, draw, tokens * words * (narrow + wide), [torch.float32])


def clip(pairs: int, width: int) -> Task:
    def contrastive(images: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        logits = 14 * images @ texts.T
        labels = torch.arange(len(logits), device=logits.device)
        by_image = functional.cross_entropy(logits, labels, reduction="none")
        return by_image, functional.cross_entropy(logits.T, labels, reduction="none")

    def draw() -> Operands:
        return [unit(pairs, width), unit(pairs, width)]

    return fused(contrastive, (pairs, width), draw, pairs * pairs * width, [torch.float32] * 2)


def siglip(pairs: int, width: int) -> Task:
    def sigmoid_loss(images: Tensor, texts: Tensor) -> Tensor:
        logits = 10 * images @ texts.T - 10
        signs = 2 * torch.eye(len(logits), dtype=logits.dtype, device=logits.device) - 1
        return -functional.logsigmoid(signs * logits).sum() / len(logits)

    def draw() -> Operands:
        return [unit(pairs, width), unit(pairs, width)]

    return fused(sigmoid_loss, (pairs, width), draw, pairs * pairs * width, [torch.float32])


def colbert(*sizes: int) -> Task:
    def max_sim(queries: Tensor, passages: Tensor) -> Tensor:
        return torch.einsum("qsd,pld->qpsl", queries, passages).amax(-1).sum(-1)

    def draw() -> Operands:
        return [unit(*sizes[:2], sizes[-1]), unit(*sizes[2:])]

    return fused(max_sim, sizes, draw, math.prod(sizes), [torch.float32])


def regression(*sizes: int) -> Task:
    points, count, width, targets = sizes

    def kernel_ridge(x: Tensor, support: Tensor, alpha: Tensor) -> Tensor:
        squared = x.square().sum(1, keepdim=True) + support.square().sum(1) - 2 * x @ support.T
        return torch.exp(-0.5 * squared) @ alpha

    def draw() -> Operands:
        return [unit(points, width), unit(count, width), normal(count, targets)]

    return fused(kernel_ridge, sizes, draw, points * count * (width + targets))


def swin(*sizes: int) -> Task:
    tokens, width, hidden = sizes

    def perceptron(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
        return functional.linear(functional.gelu(functional.linear(x, w1, b1)), w2, b2)

    def draw() -> Operands:
        return [normal(tokens, width), unit(hidden, width), normal(hidden), unit(width, hidden), normal(width)]

    return fused(perceptron, sizes, draw, 2 * math.prod(sizes))


def sparse_retrieval(*sizes: int) -> Task:
    texts, length, width, words = sizes

    def splade(hidden: Tensor, w: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
        return (torch.log1p(torch.relu(functional.linear(hidden, w, bias))) * mask[..., None]).amax(1)

    def draw() -> Operands:
        mask = (normal(texts, length) < 1).bfloat16()
        return [normal(texts, length, width), unit(words, width), normal(words), mask]

    return fused(splade, sizes, draw, math.prod(sizes))


def reinforcement(*sizes: int) -> Task:
    count, width, words = sizes

    def policy(x: Tensor, w: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = (x @ w.T).float()
        total = logits.logsumexp(-1)
        log_prob = logits.gather(1, tokens.long()[:, None])[:, 0] - total
        return log_prob, total - (logits.softmax(-1) * logits).sum(-1)

    def draw() -> Operands:
        tokens = torch.randint(words, [count], dtype=torch.int32, device=DEVICE)
        return [normal(count, width, scale=3), unit(words, width), tokens]

    return fused(policy, sizes, draw, math.prod(sizes), [torch.float32] * 2)


def sparse_attention(*sizes: int) -> Task:
    queries, heads, width, keys = sizes

    def indexer(q: Tensor, k: Tensor, weights: Tensor) -> Tensor:
        return (torch.relu(q @ k.T) * weights[..., None]).sum(1)

    def draw() -> Operands:
        return [normal(queries, heads, width), unit(keys, width), normal(queries, heads)]

    return fused(indexer, sizes, draw, math.prod(sizes))


def tasks() -> Iterator[Task]:
    yield k_means(131072, 2048, 128)
    yield distillation(4096, 32000, 2048, 4096)
    yield clip(16384, 512)
    yield siglip(16384, 768)
    yield colbert(128, 32, 512, 180, 128)
    yield regression(20000, 20000, 64, 16)
    yield swin(128 * 56 * 56, 96, 384)
    yield sparse_retrieval(32, 256, 768, 30522)
    yield reinforcement(2048, 1536, 151936)
    yield sparse_attention(1024, 64, 128, 6144)


def run(settings: Settings) -> bool:
    return run_tasks(tasks(), settings)
