"""A whole decode step with the shapes of Llama-3.2-1B, against `torch.compile` in a CUDA graph and a device copy."""

import functools
from collections.abc import Callable

import timing
import torch
from contest import error_of, normal
from race import DEVICE
from settings import EXAMPLES, Entry, Settings
from timing import Function
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

import tkw

LAYERS, WIDTH, HIDDEN, VOCABULARY = 16, 2048, 8192, 128256
HEADS, KEY_HEADS, HEAD = 32, 8, 64
CACHED, PAGE_ROWS = 1024, 64
LAYER_WEIGHTS = "attention_norm", "w_qkv", "w_o", "mlp_norm", "w_gate", "w_up", "w_down"
COPY_BYTES = 1 << 28
"""Of one copy. A much larger one is slower."""


@functools.cache
def weights() -> dict[str, Tensor]:
    def matrices(*shape: int) -> Tensor:
        return normal(*shape, scale=shape[-1] ** -0.5)

    table = matrices(VOCABULARY, WIDTH)
    norms = {name: 1 + normal(LAYERS, WIDTH) / 8 for name in ("attention_norm", "mlp_norm")}
    return norms | {
        "embedding": table,
        "w_qkv": matrices(LAYERS, (HEADS + 2 * KEY_HEADS) * HEAD, WIDTH),
        "b_qkv": table.new_zeros(LAYERS, (HEADS + 2 * KEY_HEADS) * HEAD),
        "w_o": matrices(LAYERS, WIDTH, HEADS * HEAD),
        "w_gate": matrices(LAYERS, HIDDEN, WIDTH),
        "w_up": matrices(LAYERS, HIDDEN, WIDTH),
        "w_down": matrices(LAYERS, WIDTH, HIDDEN),
        "final_norm": 1 + normal(WIDTH) / 8,
        "w_head": table,
    }


def layer(h: Tensor, added: Tensor, keys: Tensor, values: Tensor, turn: Tensor, *own: Tensor) -> tuple[Tensor, Tensor]:
    """The last layer's result is added here, so that it fuses with the norm. The new token fills the cache."""
    attention_norm, w_qkv, w_o, mlp_norm, w_gate, w_up, w_down = own
    h = h + added
    qkv = linear(rms_norm(h, [WIDTH], attention_norm, 1e-5), w_qkv).view(len(h), -1, 1, HEAD)
    (cos, sin), (first, second) = turn, qkv[:, :-KEY_HEADS].chunk(2, -1)
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(h.dtype)
    keys[:, :, -1:], values[:, :, -1:] = turned[:, HEADS:], qkv[:, -KEY_HEADS:]
    h = h + linear(scaled_dot_product_attention(turned[:, :HEADS], keys, values, enable_gqa=True).flatten(1), w_o)
    x = rms_norm(h, [WIDTH], mlp_norm, 1e-5)
    return h, linear(silu(linear(x, w_gate)) * linear(x, w_up), w_down)


def head(h: Tensor, added: Tensor, norm: Tensor, w: Tensor) -> Tensor:
    return linear(rms_norm(h + added, [WIDTH], norm, 1e-5), w)


class Step:
    """One token for each of `batch` sequences. It is the last of the cached ones."""

    def __init__(self, batch: int) -> None:
        self.tokens = torch.randint(VOCABULARY, [batch], dtype=torch.int32, device=DEVICE)
        angles = torch.rand(CACHED, HEAD // 2, device=DEVICE) * 6
        self.turns = torch.stack([angles.cos(), angles.sin()])
        self.cache = normal(2, LAYERS, batch, CACHED, KEY_HEADS, HEAD)

    def ours(self, entry: Entry) -> Function:
        program = tkw.load(entry.file or EXAMPLES / "programs/llama_decode.tkw", **entry.keywords).llama_decode
        keys, values = self.cache.view(2, LAYERS, -1, PAGE_ROWS, KEY_HEADS, HEAD)
        pages = torch.arange(keys.shape[1], dtype=torch.int32, device=DEVICE).view(len(self.tokens), -1)
        logits = torch.full([len(self.tokens), VOCABULARY], torch.nan, device=DEVICE)
        lengths = torch.full_like(self.tokens, CACHED)

        def run() -> Tensor:
            program(self.tokens, lengths, pages, *self.turns, keys=keys, values=values, logits=logits, **weights())
            return logits

        return run

    def theirs(self, dtype: torch.dtype, wrap: Callable[[Function], Function] = lambda function: function) -> Function:
        w = {name: tensor.to(dtype) for name, tensor in weights().items()}
        layers = [
            [
                *(x.transpose(1, 2).to(dtype).contiguous() for x in self.cache[:, i]),
                self.turns[:, -1].clone(),
                *(w[name][i] for name in LAYER_WEIGHTS),
            ]
            for i in range(LAYERS)
        ]
        run_layer, run_head = wrap(layer), wrap(head)
        nothing = torch.zeros(len(self.tokens), WIDTH, dtype=dtype, device=DEVICE)

        def run() -> Tensor:
            state = w["embedding"].index_select(0, self.tokens), nothing
            for own in layers:
                state = run_layer(*state, *own)
            logits: Tensor = run_head(*state, w["final_norm"], w["w_head"])
            return logits

        return run


def race(batch: int, settings: Settings) -> bool:
    step = Step(batch)
    exact = step.theirs(torch.float32)()
    peers = {"eager": step.theirs(torch.bfloat16)}
    if not settings.fast:
        peers["torch.compile"] = step.theirs(torch.bfloat16, functools.partial(torch.compile, dynamic=False))
    allowed = max(error_of(function(), exact) for function in peers.values())

    entries, ours = [Entry("tkw", None, {}), *settings.extra], {}
    for entry in entries:
        function = step.ours(entry)
        if (error := error_of(function(), exact)) <= allowed:
            ours[entry.name] = function
        else:
            print(f"  {entry.name:24} WRONG: off by {error:.3g}, where PyTorch in bf16 is off by {allowed:.3g}")

    read = sum(tensor.nbytes for name, tensor in weights().items() if name != "embedding")
    source, target = normal(2, COPY_BYTES // 2)
    copy, *times = timing.time_together([lambda: target.copy_(source), *peers.values(), *ours.values()], [()])
    rate = 2 * COPY_BYTES / copy
    print(f"  {'copy':24} {rate * 1e-9:19.0f} GB/s")
    for name, seconds in zip([*peers, *ours], times, strict=True):
        ratios = [f"{theirs / seconds:.3f}x {peer}" for peer, theirs in zip(peers, times, strict=False) if name in ours]
        line = f"  {name:24} {seconds * 1e6:9.1f} us {read / seconds * 1e-9:6.0f} GB/s of weights"
        print(line, f"{read / seconds / rate:.3f}x copy", *ratios, sep="  ", flush=True)
    return len(ours) == len(entries)


def run(settings: Settings) -> bool:
    timing.use_gpu()
    passed = True
    for batch in 1, 32:
        if settings.wants(name := f"batch {batch}, {CACHED} tokens"):
            print(name, flush=True)
            passed &= race(batch, settings)
    return passed
