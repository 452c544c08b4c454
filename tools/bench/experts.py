"""A mixture of experts against PyTorch: each stage, and the whole layer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from contest import Task, device_copy, normal, pytorch, run_tasks
from race import DEVICE
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.nn.functional import pad, silu


def integers(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int32, device=DEVICE)


def grouped(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
    if x.dtype == torch.bfloat16:
        return torch._grouped_mm(x, w.mT, offs=offsets[1:])
    return torch.cat([part @ each.T for part, each in zip(x.split(offsets.diff().tolist()), w, strict=True)])


def swiglu(x: Tensor, w_gate: Tensor, w_up: Tensor, offsets: Tensor) -> Tensor:
    return silu(grouped(x, w_gate, offsets)) * grouped(x, w_up, offsets)


def combine(x: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return (x[rows] * weights[..., None]).sum(1).to(x.dtype)


@dataclass(frozen=True)
class Mixture:
    tokens: int
    width: int
    hidden: int
    count: int
    chosen: int

    def logits(self) -> Tensor:
        """No two of a token's tie, since PyTorch breaks ties in no set way."""
        return (torch.rand(self.tokens, self.count, device=DEVICE).argsort(1) / 16).bfloat16()

    def weights(self) -> Operands:
        gate, up = normal(2, self.count, self.hidden, self.width, scale=self.width**-0.5)
        return gate, up, normal(self.count, self.width, self.hidden, scale=self.hidden**-0.5)

    def route(self, logits: Tensor) -> Operands:
        """The weights, each token's rows, each row's token, and each expert's first row."""
        largest, experts = logits.topk(self.chosen)
        ordered, order = experts.flatten().sort()
        rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=DEVICE))
        ends = torch.searchsorted(ordered, torch.arange(self.count, device=DEVICE), right=True, out_int32=True)
        return largest.float().softmax(1), rows.view_as(experts).int(), order // self.chosen, pad(ends, (1, 0))

    @functools.cached_property
    def routing(self) -> Operands:
        """What route.tkw writes besides the weights: the experts, the ranks and the counts."""
        return *integers(2, self.tokens, self.chosen), integers(self.count)

    def route_task(self) -> Task:
        def launch(route: Function, logits: Tensor, weights: Tensor) -> None:
            experts, ranks, counts = self.routing
            route(logits, experts, weights, ranks, counts.zero_())

        return Task(
            f"route {self.tokens} tokens to {self.chosen} of {self.count}",
            "experts/route.tkw",
            lambda: [self.logits()],
            lambda logits: self.route(logits)[0],
            1e-6 * self.tokens,
            "tokens/us",
            pytorch(self.route),
            launch,
            [torch.float32],
        )

    def permute_task(self) -> Task:
        def draw() -> Operands:
            _, rows, tokens, offsets = self.route(self.logits())
            experts = torch.searchsorted(offsets, rows, right=True, out_int32=True) - 1
            return normal(self.tokens, self.width), tokens, experts, rows - offsets[experts], offsets.diff()

        def function(x: Tensor, tokens: Tensor, *_: Tensor) -> Tensor:
            return x.index_select(0, tokens)

        def launch(permute: Function, x: Tensor, _tokens: Tensor, *rest: Tensor) -> None:
            permute(x, *rest, integers(self.tokens, self.chosen), integers(self.count + 1))

        return self.moving("permute", draw, function, launch)

    def combine_task(self) -> Task:
        def draw() -> Operands:
            weights, rows, _, _ = self.route(self.logits())
            return normal(rows.numel(), self.width), rows, weights

        return self.moving("combine", draw, combine)

    def moving(
        self, name: str, draw: Callable[[], Operands], function: Function, launch: Function | None = None
    ) -> Task:
        gigabytes = 2e-9 * self.tokens * (1 + self.chosen) * self.width
        title, peers = f"{name} {self.tokens}x{self.chosen}x{self.width}", [device_copy(gigabytes), *pytorch(function)]
        return Task(title, f"experts/{name}.tkw", draw, function, gigabytes, "GB/s", peers, launch)

    def swiglu_task(self) -> Task:
        rows = self.tokens * self.chosen

        def draw() -> Operands:
            return normal(rows, self.width), *self.weights()[:2], self.route(self.logits())[3]

        name = f"expert_swiglu {self.count} of {rows}x{self.hidden}x{self.width}"
        work = 4e-12 * rows * self.hidden * self.width
        return Task(name, "experts/expert_swiglu.tkw", draw, swiglu, work, "TFLOP/s", pytorch(swiglu))

    def whole_task(self) -> Task:
        def function(x: Tensor, logits: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
            weights, rows, tokens, offsets = self.route(logits)
            return combine(grouped(swiglu(x[tokens], w_gate, w_up, offsets), w_down, offsets), rows, weights)

        return Task(
            f"mixture of {self.count} experts, {self.tokens} tokens",
            "programs/mixture.tkw",
            lambda: [normal(self.tokens, self.width), self.logits(), *self.weights()],
            function,
            6e-12 * self.tokens * self.chosen * self.hidden * self.width,
            "TFLOP/s",
            pytorch(function),
            keywords={"CHOSEN": self.chosen},
        )

    def tasks(self) -> list[Task]:
        return [self.route_task(), self.permute_task(), self.swiglu_task(), self.combine_task(), self.whole_task()]


def run(settings: Settings) -> bool:
    return run_tasks(Mixture(tokens=16384, width=2048, hidden=1024, count=64, chosen=8).tasks(), settings)
