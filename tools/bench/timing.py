"""Times contenders against each other. A card throttles under load, so they take turns, in short bursts."""

import contextlib
import random
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

BURST_SECONDS = 0.01
MAX_BURST_CALLS = 2000
ROUNDS = 15
ORDERS = random.Random(0)

Operands = Sequence[torch.Tensor]
Function = Callable[..., Any]

alone: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
"""Keeps other jobs off the GPU."""


class Burst:
    """A CUDA graph of calls that take the sets of operands in turn. The current stream must not be the default one."""

    def __init__(self, function: Function, sets: Sequence[Operands], calls: int) -> None:
        self.calls = calls
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            for call in range(calls):
                function(*sets[call % len(sets)])
        finally:
            self.graph.capture_end()
        self.graph.replay()  # The first replay also uploads the graph.

    def start(self) -> Callable[[], float]:
        """Replays it, and gives a function that waits and tells the seconds of one call."""
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        begin.record()
        self.graph.replay()
        end.record()

        def seconds() -> float:
            end.synchronize()
            return float(begin.elapsed_time(end)) * 1e-3 / self.calls

        return seconds


def time_together(
    functions: Sequence[Function], sets: Sequence[Operands], burst_seconds: float = BURST_SECONDS, count: int = ROUNDS
) -> list[float]:
    """The median seconds of one call of each, over `count` rounds. Each has been called before."""
    with alone():
        bursts = []
        for function in functions:
            trial = Burst(function, sets, len(sets))
            calls = min(round(burst_seconds / trial.start()()), MAX_BURST_CALLS)
            bursts.append(Burst(function, sets, calls) if calls > len(sets) else trial)
        rounds: list[list[Callable[[], float]]] = [[] for _ in bursts]
        # A burst inherits the clock that the one before it left, so no contender always follows the same one.
        for _ in range(count):
            for turn in ORDERS.sample(range(len(bursts)), len(bursts)):
                rounds[turn].append(bursts[turn].start())
        return [statistics.median(seconds() for seconds in each) for each in rounds]


def use_gpu() -> int:
    """Readies the GPU, and gives the size of its L2 cache."""
    if not torch.cuda.is_available():
        raise SystemExit("this family needs a GPU")
    if torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream())
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    torch.set_grad_enabled(False)
    return int(torch.cuda.get_device_properties(0).L2_cache_size)
