"""The Llama layer of docs/examples against the original from `transformers`, as it is and under `torch.compile`."""

import copy
import functools
import importlib.util
import runpy
from typing import Any

import timing
import torch
from contest import Task, normal, pytorch, run_tasks
from race import DEVICE
from settings import ROOT, Settings
from timing import Operands
from torch import Tensor

SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}


class FullCache:
    """One that the new tokens fill, so that the original needs no mask and gets PyTorch's fastest attention."""

    def __init__(self, cache: Tensor, positions: Tensor) -> None:
        self.keys, self.values = (x.transpose(1, 2).contiguous() for x in cache)
        self.positions = positions

    def update(self, keys: Tensor, values: Tensor, _layer: int) -> Operands:
        return self.keys.index_copy_(2, self.positions, keys), self.values.index_copy_(2, self.positions, values)


def step(name: str, batch: int, tokens: int, length: int) -> Task:
    """For the last `tokens` of `length`."""
    example = runpy.run_path(str(ROOT / "docs/examples/llama_layer.py"))
    layer, angles = example["random_layer"](DEVICE, **SIZES)
    fused = example["FusedLayer"](layer, batch, length)
    fused.cache.normal_()
    positions = torch.arange(length - tokens, length, device=DEVICE)
    turns = angles(fused.cache, positions[None])
    lengths = torch.full([batch], length, dtype=torch.int32, device=DEVICE)
    cache = FullCache(fused.cache, positions)

    def original(layer: Any, cache: FullCache, x: Tensor) -> Any:
        return layer(x, position_embeddings=turns, past_key_values=cache)

    return Task(
        f"{name}, {batch} x {tokens} of {length} tokens",
        lambda x: fused(x, turns, lengths),
        lambda: [normal(batch, tokens, SIZES["hidden_size"], scale=1 / 16)],
        lambda x: original(copy.deepcopy(layer).float(), FullCache(fused.cache.float(), positions), x),
        1e-3 * batch * tokens,
        "tokens/ms",
        pytorch(functools.partial(original, layer, cache)),
    )


def run(settings: Settings) -> bool:
    if importlib.util.find_spec("transformers") is None:
        print("left out: it needs `transformers`")
        return True
    timing.use_gpu()
    return run_tasks([step("prefill", 1, 4096, 4096), step("decode", 32, 1, 1024)], settings)
