"""Trains a small decoder whose layers are forward-only TKW kernels, beside the same model in PyTorch.

    python train_transformer.py [--steps 200] [--layers 2]

It learns to continue arithmetic sequences. Without a GPU the kernels run on the simulator.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tkw

BATCH, LENGTH, VOCABULARY, HEADS, HEAD, HIDDEN = 4, 16, 16, 2, 16, 64
WIDTH = HEADS * HEAD
MOST_GAP = 1e-3
"""Between the two losses at any step, as a part of PyTorch's."""


class InPyTorch:
    """What train_transformer.tkw has."""

    linear = staticmethod(functional.linear)

    def embed(self, tokens: Tensor, table: Tensor) -> Tensor:
        return table[tokens]

    def norm(self, x: Tensor, w: Tensor) -> Tensor:
        return functional.rms_norm(x, w.shape, w, 1e-5)

    def mlp(self, x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T

    def attention(self, q: Tensor, k: Tensor, v: Tensor, slope: Tensor) -> Tensor:
        positions = torch.arange(LENGTH, device=q.device)
        distance = positions[:, None] - positions
        scores = torch.einsum("bmhd,bnhd->bhmn", q, k) * HEAD**-0.5 - slope[:, None, None] * distance
        return torch.einsum("bhmn,bnhe->bmhe", scores.where(distance >= 0, -torch.inf).softmax(-1), v)

    def loss(self, x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(x @ w.T, labels.long(), reduction="none")


def weights(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * columns**-0.5)


class Layer(nn.Module):
    def __init__(self, kernels: Any) -> None:
        super().__init__()
        self.kernels = kernels
        self.norms = nn.Parameter(torch.ones(2, WIDTH))
        self.slope = nn.Parameter(torch.linspace(0.1, 1, HEADS))
        self.qkv, self.merge = weights(3 * WIDTH, WIDTH), weights(WIDTH, WIDTH)
        self.gate, self.up, self.down = weights(HIDDEN, WIDTH), weights(HIDDEN, WIDTH), weights(WIDTH, HIDDEN)

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.kernels
        q, k, v = kernels.linear(kernels.norm(x, self.norms[0]), self.qkv).view(BATCH, LENGTH, 3, HEADS, HEAD).unbind(2)
        x = x + kernels.linear(kernels.attention(q, k, v, self.slope).reshape(x.shape), self.merge)
        return x + kernels.mlp(kernels.norm(x, self.norms[1]), self.gate, self.up, self.down)


class Decoder(nn.Module):
    def __init__(self, kernels: Any, layers: int) -> None:
        super().__init__()
        self.kernels = kernels
        self.table, self.head = weights(VOCABULARY, WIDTH), weights(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(Layer(kernels) for _ in range(layers)))
        self.last_norm = nn.Parameter(torch.ones(WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.layers(self.kernels.embed(tokens[:, :-1].flatten(), self.table))
        return self.kernels.loss(self.kernels.norm(x, self.last_norm), self.head, tokens[:, 1:].flatten()).mean()


def train(kernels: Any, layers: int, steps: int) -> Iterator[float]:
    """Gives the loss at each step. Every run starts from the same weights, and sees the same data."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = Decoder(kernels, layers).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    data = torch.Generator().manual_seed(1)
    for _ in range(steps):
        start, stride = (
            torch.randint(low, high, [BATCH, 1], generator=data) for low, high in [(0, VOCABULARY), (1, 4)]
        )
        loss = model(((start + stride * torch.arange(LENGTH + 1)) % VOCABULARY).int().to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--layers", type=int, default=2)
    options = parser.parse_args()
    runs = (
        train(kernels, options.layers, options.steps)
        for kernels in (tkw.load(Path(__file__).with_suffix(".tkw")), InPyTorch())
    )
    widest = 0.0
    for step, (ours, theirs) in enumerate(zip(*runs, strict=True), 1):
        gap = abs(ours - theirs) / theirs
        if step == 1 or step % 20 == 0 or not gap <= MOST_GAP:
            print(f"step {step:3}: loss {ours:.5f}, and {theirs:.5f} in PyTorch", flush=True)
        if not gap <= MOST_GAP:
            raise SystemExit("the losses have parted")
        widest = max(widest, gap)
    print(f"the losses stayed within {widest:.1e} of each other")


if __name__ == "__main__":
    main()
