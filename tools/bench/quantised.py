"""Quantising, products with quantised operands, and attention with dropout."""

import functools

import torch
from contest import Task, device_copy, kernel, normal, pytorch, run_tasks
from race import DEVICE, Peer
from settings import Settings
from timing import Operands
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
FP8 = torch.float8_e4m3fn


def pack_e2m1(x: Tensor) -> Tensor:
    """Ties go to even codes."""
    size, code = x.abs(), torch.signbit(x).to(torch.uint8) * 8
    for below in range(7):
        middle = (E2M1[below] + E2M1[below + 1]) / 2
        code = code + (size >= middle if below % 2 else size > middle)
    return (code[..., ::2] + code[..., 1::2] * 16).flatten(1)


def in_groups(x: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """And the largest magnitude of each."""
    groups = x.float().unflatten(1, (-1, size))
    return groups, groups.abs().amax(2, keepdim=True)


def to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    groups, top = in_groups(x, 128)
    return (groups * (448 / top)).to(FP8).flatten(1), top[..., 0] / 448


def to_mxfp4(x: Tensor) -> tuple[Tensor, Tensor]:
    groups, top = in_groups(x, 32)
    power = top.log2().floor() - 2
    return pack_e2m1(groups / power.exp2()), (power[..., 0] + 127).to(torch.uint8)


def to_nvfp4(x: Tensor) -> tuple[Tensor, Tensor]:
    groups, top = in_groups(x, 16)
    scale = (top * (1 / 6)).to(FP8)
    return pack_e2m1(groups * (1 / scale.float())), scale[..., 0]


def quantisers(m: int, n: int) -> list[Task]:
    forms = [
        (to_fp8, 1 + 4 / 128, (FP8, torch.float32), None),
        (to_mxfp4, 1 / 2 + 1 / 32, (torch.uint8,) * 2, lambda f, x, q, s: f(x, q, s.view(torch.float8_e8m0fnu))),
        (to_nvfp4, 1 / 2 + 1 / 16, (torch.uint8, FP8), None),
    ]
    return [
        Task(
            f"{function.__name__} {m}x{n}",
            f"quantised/{function.__name__}.tkw",
            lambda: [normal(m, n)],
            functools.partial(lambda function, x: [part.float() for part in function(x)], function),
            (gigabytes := 1e-9 * m * n * (2 + written)),
            "GB/s",
            [device_copy(gigabytes), *pytorch(function)],
            launch,
            outputs,
            {"overall": "none"} if function is to_nvfp4 else {},
        )
        for function, written, outputs, launch in forms
    ]


def random_bytes(*shape: int, low: int = 0, high: int = 256) -> Tensor:
    return torch.randint(low, high, shape, dtype=torch.uint8, device=DEVICE)


def widened(packed: Tensor, values: list[float]) -> Tensor:
    return torch.tensor(values, device=DEVICE)[torch.stack([packed & 15, packed >> 4], -1).flatten(1).int()]


def thin_products(m: int, n: int, k: int) -> list[Task]:
    """The rate is that of reading the weights and their scales."""

    def mxfp4(a: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        return a @ (widened(w, [*E2M1, *(-x for x in E2M1)]) * scale.repeat_interleave(32, 1)).T

    def i4(a: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        return a @ (widened(w, [*range(8), *range(-8, 0)]) * scale.repeat_interleave(128, 1)).bfloat16().float().T

    def powers() -> Tensor:
        return random_bytes(n, k // 32, low=120, high=128).view(torch.float8_e8m0fnu)

    forms = [
        ("quantised/gemm_mxfp4", 1 / 2 + 1 / 32, lambda: [normal(m, k), random_bytes(n, k // 2), powers()], mxfp4),
        ("gemm/gemm_i4", 1 / 2 + 2 / 128, lambda: [normal(m, k), random_bytes(n, k // 2), normal(n, k // 128)], i4),
        (
            "quantised/gemm_w8",
            1,
            lambda: [normal(m, k), random_bytes(n, k).view(torch.int8), normal(n).float()],
            lambda a, w, scale: a @ w.float().T * scale,
        ),
    ]
    return [
        Task(
            f"{file.partition('/')[2]} {m}x{n}x{k}",
            f"{file}.tkw",
            draw,
            reference,
            (gigabytes := 1e-9 * n * k * size),
            "GB/s",
            [device_copy(gigabytes)],
        )
        for file, size, draw, reference in forms
    ]


def fp8_blocks(side: int) -> Task:
    def draw() -> Operands:
        a_scale, b_scale = (torch.rand(side // 128, rows, device=DEVICE) for rows in (side, side // 128))
        return [normal(side, side).to(FP8), normal(side, side).to(FP8), a_scale.T, b_scale]

    def reference(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        return (a * a_scale.repeat_interleave(128, 1)) @ (b * torch.kron(b_scale, b.new_ones(128, 128))).T

    def scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        rows, blocks = functional.ScalingType.BlockWise1x128, functional.ScalingType.BlockWise128x128
        return functional.scaled_mm(a, b.T, a_scale, rows, b_scale.T, blocks, output_dtype=torch.bfloat16)

    peers = [Peer("scaled_mm", scaled_mm)]
    return Task(f"fp8_blocks {side}", "gemm/gemm_fp8_blocks.tkw", draw, reference, 2e-12 * side**3, "TFLOP/s", peers)


def attention_with_dropout(size: int, causal: bool, batch: int = 4, length: int = 3072) -> Task:
    heads, rate, seed = 4096 // size, 26 / 256, 1

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        result = torch.empty_like(v)
        kept = torch.empty(length, length, dtype=torch.bool, device=DEVICE)
        hidden = torch.full((length, length), -torch.inf if causal else 0, device=DEVICE).triu(1)
        for head, (queries, keys, values, out) in enumerate(
            zip(*(x.flatten(0, 1) for x in (q, k, v, result)), strict=True)
        ):
            kernel("../tools/bench/kept.tkw")(kept, head, round(rate * 256), seed)
            out.copy_((queries @ keys.T * size**-0.5 + hidden).softmax(1) * kept @ values / (1 - rate))
        return result

    def using(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=causal)

    return Task(
        f"dropout, head {size} {'causal' if causal else 'full'} {batch}x{length}",
        "attention/dropout.tkw",
        lambda: [normal(batch, heads, length, size) for _ in range(3)],
        reference,
        4e-12 * batch * heads * size * length**2 / (2 if causal else 1),
        "TFLOP/s",
        [
            Peer("cuDNN", functools.partial(using, SDPBackend.CUDNN_ATTENTION)),
            Peer("FlashAttention-2", functools.partial(using, SDPBackend.FLASH_ATTENTION)),
        ],
        keywords={"CAUSAL": causal},
        scalars={"scale": size**-0.5, "rate": rate, "seed": seed},
    )


def run(settings: Settings) -> bool:
    tasks = [*quantisers(16384, 7168), *thin_products(1, 28672, 8192), *thin_products(16, 28672, 8192)]
    tasks += [attention_with_dropout(size, causal) for size in (128, 64) for causal in (False, True)]
    return run_tasks([*tasks, fp8_blocks(4096)], settings)
