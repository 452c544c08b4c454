"""Races work that has several results or takes several launches. All of it is inside the time."""

import functools
import math
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import timing
import torch
from race import DEVICE, Peer
from settings import EXAMPLES, Entry, Settings
from timing import Function, Operands
from torch import Tensor

import tkw

TOLERANCE = 2**-6
"""Of the error's norm over each row of a result, as a part of that row's norm or a typical row's."""


@dataclass(frozen=True)
class Task:
    name: str
    ours: str | Function
    """The file of the main kernel, which `--also` changes; or a whole program, from the inputs to its result."""
    draw: Callable[[], Operands]
    """The inputs."""
    reference: Function
    """From the inputs as float32, to a result or several."""
    work: float
    unit: str
    peers: Sequence[Peer]
    """They take the inputs alone."""
    launch: Function | None = None
    """Takes the main kernel, the inputs and the outputs. By default it only passes them on."""
    outputs: Sequence[torch.dtype] = (torch.bfloat16,)
    keywords: dict[str, Any] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)


def normal(*shape: int, scale: float = 1) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device=DEVICE).normal_(std=scale)


def single(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE)


@functools.cache
def kernel(file: str, **keywords: Any) -> Function:
    """The first in the file, or the one that `FILE:NAME` names."""
    path, _, name = file.partition(":")
    module = tkw.load(EXAMPLES / path, **keywords)
    found: Function = module[name] if name else next(iter(module))
    return found


def pytorch(function: Function, name: str = "eager") -> list[Peer]:
    """The function as it is and under `torch.compile`."""

    @functools.cache
    def compiled() -> Function:
        optimised: Function = torch.compile(function, dynamic=False)
        return optimised

    return [
        Peer(name, function, "PyTorch"),
        Peer(f"{name}, torch.compile", lambda *inputs: compiled()(*inputs), "PyTorch", compiles=True),
    ]


def device_copy(gigabytes: float) -> Peer:
    """One that reads and writes that much in all."""

    @functools.cache
    def buffers() -> Tensor:
        return normal(2, int(gigabytes * 1e9) // 2**12 * 2**10)

    return Peer("copy", lambda *_: buffers()[0].copy_(buffers()[1]))


def error_of(actual: Tensor, expected: Tensor) -> float:
    error, size = (x.norm(dim=-1) for x in (actual.float() - expected, expected.float()))
    return float((error / size.clamp(min=size.median())).nan_to_num(math.inf).max())


class Contest:
    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings = task, settings
        cache_bytes = timing.use_gpu()
        inputs = task.draw()
        self.count = len(inputs)
        expected = task.reference(*(x.float() if x.is_floating_point() else x for x in inputs))
        self.expected: Operands = [expected] if isinstance(expected, Tensor) else expected
        self.sets = [self.with_outputs(inputs)]
        while len(self.sets) * sum(x.nbytes for x in self.sets[0]) < 3 * cache_bytes:
            self.sets.append(self.with_outputs(task.draw()))

    def with_outputs(self, inputs: Operands) -> Operands:
        pairs = zip(self.expected, self.task.outputs, strict=True)
        return [*inputs, *(torch.empty(x.shape, dtype=dtype, device=DEVICE) for x, dtype in pairs)]

    def on_inputs(self, function: Function) -> Function:
        return lambda *operands: function(*operands[: self.count])

    def contender(self, entry: Entry) -> Function | None:
        task = self.task
        outputs = [x.fill_(math.nan if x.is_floating_point() else -1) for x in self.sets[0][self.count :]]
        try:
            if isinstance(task.ours, str):
                file = str(entry.file.resolve()) if entry.file else task.ours
                main = functools.partial(kernel(file, **{**task.keywords, **entry.keywords}), **task.scalars)
                function: Function = functools.partial(task.launch, main) if task.launch else main
                function(*self.sets[0])
            else:
                function = self.on_inputs(task.ours)
                outputs = [function(*self.sets[0])]
        except tkw.Error as error:
            print(f"  {entry.name:24} FAILED: {error}", flush=True)
            return None
        if (worst := max(map(error_of, outputs, self.expected))) > TOLERANCE:
            print(f"  {entry.name:24} WRONG: a row is off by {worst:.3g} of its norm", flush=True)
            return None
        return function

    def rival(self, peer: Peer) -> Function | None:
        function = self.on_inputs(peer.function)
        if peer.compiles and self.settings.fast:
            return None
        try:
            function(*self.sets[0])
        except Exception as error:
            print(f"  {peer.name} is left out: {type(error).__name__}: {str(error)[:200]}", flush=True)
            return None
        return function

    def run(self) -> bool:
        entries = [Entry("tkw", None, {}), *self.settings.extra]
        ours = {entry.name: function for entry in entries if (function := self.contender(entry))}
        peers = {peer: function for peer in self.task.peers if (function := self.rival(peer))}
        times = timing.time_together([*peers.values(), *ours.values()], self.sets)

        def line(name: str, seconds: float) -> str:
            return f"  {name:24} {seconds * 1e6:9.1f} us {self.task.work / seconds:6.0f} {self.task.unit}"

        best: dict[str, float] = {}
        for peer, seconds in zip(peers, times, strict=False):
            best[peer.group or peer.name] = min(seconds, best.get(peer.group or peer.name, math.inf))
            print(line(peer.name, seconds))
        for name, seconds in zip(ours, times[len(peers) :], strict=True):
            print(line(name, seconds), *(f" {theirs / seconds:.3f}x {group}" for group, theirs in best.items()))
        return len(ours) == len(entries)


def run_tasks(tasks: Iterable[Task], settings: Settings) -> bool:
    """Whether every contender of ours compiled and was right. A task that fails does not stop the others."""
    passed = True
    for task in tasks:
        if settings.wants(task.name):
            print(task.name, flush=True)
            try:
                passed &= Contest(task, settings).run()
            except Exception:
                traceback.print_exc()
                passed = False
    return passed
