"""A Llama decoder layer from Hugging Face `transformers`, with every operation replaced by a kernel of ours.

    python docs/examples/llama_layer.py

It runs a small layer with random weights, on the GPU if there is one and otherwise on the simulator.
"""

import copy
import functools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding

import tkw

OWN = Path(__file__).resolve().with_suffix(".tkw")
EXAMPLES = OWN.parents[2] / "dsl-examples"
PAGE_ROWS = 64
MULTIPROCESSORS = 132


@functools.cache
def kernel(name: str, **defines: Any) -> Any:
    """One of dsl-examples by its path there, or one of llama_layer.tkw."""
    path = EXAMPLES / f"{name}.tkw" if "/" in name else OWN
    return tkw.load(path, **defines)[Path(name).name]


def product(name: str, x: Tensor, w: Tensor, *more: Tensor) -> Tensor:
    y = x.new_empty(len(x), len(w))
    kernel(name)(x, w, *more, y)
    return y


def normalise(x: Tensor, norm: Any) -> Tensor:
    y = torch.empty_like(x)
    kernel("rows/rms_norm")(x, norm.weight, y, eps=norm.variance_epsilon)
    return y


class FusedLayer:
    """Holds the keys and values of `batch` sequences of up to `capacity` tokens, a whole number of pages."""

    def __init__(self, layer: Any, batch: int, capacity: int) -> None:
        self.layer, attention = layer, layer.self_attn
        self.w_qkv = torch.cat([each.weight for each in (attention.q_proj, attention.k_proj, attention.v_proj)])
        self.heads, self.key_heads = attention.config.num_attention_heads, attention.config.num_key_value_heads
        self.cache = self.w_qkv.new_zeros(2, batch, capacity, self.key_heads, attention.head_dim)
        pages = torch.arange(batch * capacity // PAGE_ROWS, dtype=torch.int32, device=self.cache.device)
        self.pages = pages.view(batch, -1)

    def __call__(self, hidden: Tensor, turns: tuple[Tensor, Tensor], lengths: Tensor) -> Tensor:
        """`hidden` is [batch, tokens, width]: whole prompts, or one more token of each. `lengths` includes them."""
        layer, (batch, tokens, _) = self.layer, hidden.shape
        x = hidden.flatten(0, 1)

        qkv = product("gemm/gemm", normalise(x, layer.input_layernorm), self.w_qkv)
        q, k, v = qkv.view(batch, tokens, -1, layer.self_attn.head_dim).split([self.heads, *[self.key_heads] * 2], 2)
        cos, sin = (each.chunk(2, 2)[0].expand(batch, -1, -1) for each in turns)
        queries, attended = q.new_empty(2, *q.shape)
        kernel("rotate_and_cache")(q, k, v, cos, sin, lengths, queries, *self.cache)
        if tokens > 1:
            self.prefill(queries, attended)
        else:
            self.decode(queries[:, 0], lengths, attended[:, 0])
        x = product("linear_residual", attended.view(len(x), -1), layer.self_attn.o_proj.weight, x)

        mlp, normalised = layer.mlp, normalise(x, layer.post_attention_layernorm)
        inner = product("gemm/swiglu", normalised, mlp.gate_proj.weight, mlp.up_proj.weight)
        return product("linear_residual", inner, mlp.down_proj.weight, x).view_as(hidden)

    def prefill(self, q: Tensor, o: Tensor) -> None:
        views = (x.transpose(1, 2) for x in (q, *self.cache[:, :, : q.shape[1]], o))
        kernel("attention/attention", CAUSAL=True)(*views, scale=self.layer.self_attn.scaling)

    def decode(self, q: Tensor, lengths: Tensor, o: Tensor) -> None:
        k, v = self.cache.view(2, -1, PAGE_ROWS, *self.cache.shape[3:])
        # A small batch fills the GPU only if several workgroups share each sequence's keys.
        splits = min(8, math.ceil(MULTIPROCESSORS / (len(q) * self.key_heads)))
        lse = q.new_empty(*q.shape[:2], splits, dtype=torch.float32)
        parts = lse.new_empty(*lse.shape, q.shape[2]) if splits > 1 else o.unsqueeze(2)
        attend = kernel("attention/paged_decode", ROW=PAGE_ROWS, PART=parts.dtype)
        attend(q, k, v, self.pages, lengths, parts, lse, scale=self.layer.self_attn.scaling)
        if splits > 1:
            kernel("attention/paged_combine")(parts, lse, o)


def random_layer(device: str, **sizes: int) -> tuple[Any, Any]:
    """A layer in bf16, and the module that gives its cosines and sines."""
    config = LlamaConfig(**sizes, num_hidden_layers=1, attn_implementation="sdpa")
    with torch.device(device):
        layer = LlamaDecoderLayer(config, 0).requires_grad_(False)
        for norm in layer.input_layernorm, layer.post_attention_layernorm:
            norm.weight.uniform_(0.5, 2)
        return layer.bfloat16(), LlamaRotaryEmbedding(config)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 328, "num_attention_heads": 4, "num_key_value_heads": 2}
    layer, angles = random_layer(device, **sizes)
    wide, fused = copy.deepcopy(layer).float(), FusedLayer(layer, batch=2, capacity=128)
    cache, wide_cache = DynamicCache(), DynamicCache()

    for name, start, end in ("prefill", 0, 70), ("decode", 70, 71), ("decode", 71, 72):
        # The input is small, so that it does not hide what the layer adds to it.
        x = (torch.randn(2, end - start, 256) / 16).to(device, torch.bfloat16)
        turns = angles(x, torch.arange(start, end, device=device)[None])
        ours = fused(x, turns, torch.full([2], end, dtype=torch.int32, device=device))
        theirs = layer(x, position_embeddings=turns, past_key_values=cache)
        exact = wide(x.float(), position_embeddings=turns, past_key_values=wide_cache)
        ratio = (ours - exact).norm() / (theirs - exact).norm()
        print(f"{name} to token {end}: {ratio:.2f} times the error of the original in bf16")
        assert ratio <= 1.25


if __name__ == "__main__":
    main()
