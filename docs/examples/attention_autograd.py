"""Attention that PyTorch can differentiate, from the forward kernel and the backward program.

    python docs/examples/attention_autograd.py

It runs on the GPU if there is one, and otherwise on the simulator.
"""

import functools
from pathlib import Path
from typing import Any

import torch

import tkw

KERNELS = Path(__file__).resolve().parents[2] / "dsl-examples"


@functools.cache
def kernel(folder: str, name: str, **defines: Any) -> Any:
    return tkw.load(KERNELS / folder / f"{name}.tkw", **defines)[name]


class Attention(torch.autograd.Function):
    """Tensors are [batch, heads, length, size]. Keys and values may have fewer heads than queries."""

    @staticmethod
    def forward(ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
        q, k, v = q.detach(), k.detach(), v.detach()
        ctx.causal, ctx.scale = causal, q.shape[-1] ** -0.5
        o, lse = kernel("attention", "forward", T=q.dtype, CAUSAL=causal)(q, k, v, scale=ctx.scale)
        ctx.save_for_backward(q, k, v, o, lse)
        return o

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_o: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, o, lse = ctx.saved_tensors
        backward = kernel("programs", "attention_backward", T=q.dtype, CAUSAL=ctx.causal)
        return *backward(q, k, v, o.detach(), lse, grad_o, scale=ctx.scale), None


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    q, k, v, grad_o = (torch.randn(1, heads, 100, 64).to(device, torch.bfloat16) for heads in (4, 2, 2, 4))

    def results(attend: Any, dtype: torch.dtype) -> list[torch.Tensor]:
        inputs = [x.to(dtype, copy=True).requires_grad_() for x in (q, k, v)]
        o = attend(*inputs)
        return [x.double() for x in (o, *torch.autograd.grad(o, inputs, grad_o.to(dtype)))]

    sdpa = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    ours = results(lambda *inputs: Attention.apply(*inputs, True), torch.bfloat16)
    theirs, exact = results(sdpa, torch.bfloat16), results(sdpa, torch.float64)
    for name, a, b, x in zip(["o", "grad_q", "grad_k", "grad_v"], ours, theirs, exact, strict=True):
        ratio = (a - x).norm() / (b - x).norm()
        print(f"{name}: {ratio:.2f} times the error of PyTorch's bf16 attention")
        assert ratio <= 2


if __name__ == "__main__":
    main()
