"""Attention forward, against cuDNN and FlashAttention-2."""

import torch
from race import Case, Peer, run_cases
from settings import Settings
from timing import Function
from torch.nn.attention import SDPBackend, sdpa_kernel

WIDTH = 4096
SHAPES = [(8, 1536), (4, 3072), (1, 12288)]


def make_case(head: int, causal: bool, batch: int, length: int) -> Case:
    def using(*backends: SDPBackend) -> Function:
        def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, _output: object = None) -> torch.Tensor:
            with sdpa_kernel(list(backends)):
                return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

        return attend

    return Case(
        name=f"head {head} {'causal' if causal else 'full'} {batch}x{length}",
        series="forward",
        file="attention/attention.tkw",
        shapes=[(batch, WIDTH // head, length, head)] * 4,
        work=4e-12 * batch * WIDTH * length**2 / (2 if causal else 1),
        unit="TFLOP/s",
        reference=using(SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH),
        peers=[
            Peer("cuDNN", using(SDPBackend.CUDNN_ATTENTION)),
            Peer("FlashAttention-2", using(SDPBackend.FLASH_ATTENTION)),
        ],
        keywords={"CAUSAL": causal},
        scalars={"scale": head**-0.5},
        noise=2**-6,  # The probabilities are rounded to bf16.
    )


def run(settings: Settings) -> bool:
    cases = [make_case(head, causal, *shape) for head in (128, 64) for causal in (False, True) for shape in SHAPES]
    return run_cases(cases, settings)
