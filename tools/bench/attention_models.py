"""Latent decode and Evoformer attention against PyTorch."""

import torch
from contest import Task, device_copy, kernel, normal, pytorch, run_tasks
from race import DEVICE
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

PAGE_ROWS = 64


def latent_decode(batch: int, heads: int, length: int, splits: int, size: int = 512, rotary: int = 64) -> Task:
    """The pages are in order, so that the peers can take the cache as it is, with no gather."""
    scale = (size + rotary) ** -0.5

    def function(q: Tensor, q_rotary: Tensor, latent: Tensor, k_rotary: Tensor, *_: Tensor) -> Tensor:
        latent, k_rotary = (x.view(batch, length, -1) for x in (latent, k_rotary))
        return torch.baddbmm(q_rotary @ k_rotary.mT, q, latent.mT, beta=scale, alpha=scale).softmax(-1) @ latent

    def draw() -> Operands:
        pages = torch.arange(batch * length // PAGE_ROWS, dtype=torch.int32, device=DEVICE)
        cache = (normal(len(pages), PAGE_ROWS, width) for width in (size, rotary))
        queries = (normal(batch, heads, width) for width in (size, rotary))
        return [*queries, *cache, pages.view(batch, -1), pages.new_full([batch], length)]

    def launch(decode: Function, *operands: Tensor) -> None:
        parts, lse = (torch.empty(batch, heads, splits, *more, device=DEVICE) for more in ([size], []))
        decode(*operands[:-1], parts, lse)
        kernel("attention/paged_combine.tkw")(parts, lse, operands[-1])

    gigabytes = 2e-9 * batch * length * (size + rotary)
    return Task(
        f"latent_decode {batch}x{length}, {heads} heads",
        "attention/latent_decode.tkw",
        draw,
        function,
        gigabytes,
        "GB/s",
        [device_copy(gigabytes), *pytorch(function)],
        launch,
        keywords={"ROW": PAGE_ROWS, "BH": min(heads, 64)},
        scalars={"scale": scale},
    )


def evoformer(rows: int, length: int, heads: int, size: int) -> Task:
    def function(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, pair: Tensor) -> Tensor:
        q, k, v = (x[0].transpose(1, 2) for x in (q, k, v))
        return scaled_dot_product_attention(q, k, v, mask[0, :, None, None] + pair).transpose(1, 2)[None]

    return Task(
        f"evoformer {rows}x{length}x{heads}x{size}",
        "attention/evoformer.tkw",
        lambda: [*normal(3, 1, rows, length, heads, size), normal(1, rows, length), normal(1, heads, length, length)],
        function,
        4e-12 * rows * heads * size * length**2,
        "TFLOP/s",
        pytorch(function),
        scalars={"scale": size**-0.5},
    )


def run(settings: Settings) -> bool:
    tasks = [latent_decode(64, 128, 4096, splits=1), latent_decode(64, 16, 4096, splits=2), evoformer(512, 384, 8, 32)]
    return run_tasks(tasks, settings)
