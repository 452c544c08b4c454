"""A Llama decoder layer from Hugging Face `transformers`, replaced by one call of a TKW program.

    python docs/examples/llama_layer.py

It runs a small layer with random weights, on the GPU if there is one and otherwise on the simulator.
"""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding

import tkw

PROGRAM = Path(__file__).resolve().with_suffix(".tkw")
PAGE_ROWS = 64


class FusedLayer:
    """Holds the keys and values of `batch` sequences of up to `capacity` tokens, a whole number of pages."""

    def __init__(self, layer: Any, batch: int, capacity: int) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        w_qkv = torch.cat([each.weight for each in (attention.q_proj, attention.k_proj, attention.v_proj)])
        self.program = tkw.load(PROGRAM).llama_layer
        self.weights = [layer.input_layernorm.weight, w_qkv, attention.o_proj.weight]
        self.weights += [
            each.weight for each in (layer.post_attention_layernorm, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        ]
        self.eps = layer.input_layernorm.variance_epsilon
        self.cache = w_qkv.new_zeros(2, batch, capacity, attention.config.num_key_value_heads, attention.head_dim)
        self.pages = torch.arange(batch * capacity // PAGE_ROWS, dtype=torch.int32, device=w_qkv.device).view(batch, -1)

    def __call__(self, x: Tensor, turns: tuple[Tensor, Tensor], lengths: Tensor) -> Tensor:
        """`x` is [batch, tokens, width]: whole prompts, or one more token of each. `lengths` includes them."""
        cos, sin = (each.chunk(2, 2)[0].expand(len(x), -1, -1) for each in turns)
        y: Tensor = self.program(x, cos, sin, self.pages, lengths, *self.weights, *self.cache, eps=self.eps)
        return y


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
