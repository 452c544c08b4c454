"""Races a derived backward, through autograd."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import timing
import torch
from contest import device_copy, kernel, normal, pytorch
from race import Peer
from settings import Settings
from timing import Function, Operands
from torch import Tensor
from torch.utils.checkpoint import checkpoint

OWN = Path(__file__).with_name("gradients.tkw")
MOST_ERROR = 2
"""Against float32, as a multiple of PyTorch's own in the same types."""


@dataclass(frozen=True)
class Case:
    name: str
    ours: Function
    draw: Function
    """Gives the inputs."""
    reference: Function
    """It takes any type of float."""
    work: float
    """Of the backward. Where that is in bytes, a device copy of as many is a peer too."""
    unit: str
    peers: Sequence[Peer] = ()
    """By default the reference, eager and compiled."""
    constants: int = 0
    """So many of the last inputs get no gradient."""
    has_tangent: bool = False
    """Whether to time forward mode too."""
    is_deterministic: bool = False
    """For our backward alone."""
    is_whole: bool = False
    """Whether to compare both passes together, and the memory that they take."""


def draw(*shapes: Sequence[int], scale: float = 1) -> Function:
    return lambda: [normal(*shape, scale=scale) for shape in shapes]


def loaded(file: str, **keywords: object) -> Function:
    return lambda *inputs, **scalars: kernel(file, **keywords)(*inputs, **scalars)


def in_parts(function: Function, *parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Calls it on each part of its inputs in turn, and keeps nothing large for the backward."""
    return torch.cat([checkpoint(function, *each, use_reentrant=False) for each in zip(*parts, strict=True)], axis)


@contextlib.contextmanager
def deterministic(mode: bool) -> Iterator[None]:
    # PyTorch gives the module this property at run time, where mypy does not see it.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined, unused-ignore]
    torch.use_deterministic_algorithms(mode)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@dataclass(frozen=True)
class Passes:
    """The last of their operands is the incoming gradient."""

    function: Function
    constants: int
    is_deterministic: bool = False

    def forward(self, *operands: Tensor) -> tuple[list[Tensor], Tensor]:
        varied = len(operands) - 1 - self.constants
        leaves = [x.detach().requires_grad_() for x in operands[:varied]]
        with torch.enable_grad():
            return leaves, self.function(*leaves, *operands[varied:-1])

    def backward(self, *operands: Tensor, again: bool = True) -> Function:
        """Runs the forward, and gives what then runs the backward."""
        leaves, result = self.forward(*operands)

        def run(*_: Tensor) -> Operands:
            with deterministic(self.is_deterministic):
                gradients: Operands = torch.autograd.grad(
                    result, leaves, operands[-1].to(result.dtype), retain_graph=again
                )
            return gradients

        return run

    def both(self, *operands: Tensor) -> Operands:
        gradients: Operands = self.backward(*operands, again=False)()
        return gradients

    def errors(self, operands: Operands, expected: Operands) -> list[float]:
        return [float((x - y).norm() / y.norm()) for x, y in zip(self.both(*operands), expected, strict=True)]

    def peak_bytes(self, operands: Operands) -> int:
        """Beyond the operands and the gradients."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        gradients = self.both(*operands)
        return int(torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in gradients))


def is_accurate(case: Case, ours: Passes, operands: Operands) -> bool:
    reference = Passes(case.reference, case.constants)
    expected = reference.both(*(x.float() if x.is_floating_point() else x for x in operands))
    mine, theirs = (each.errors(operands, expected) for each in (ours, reference))
    ratio = max(own / max(other, 1e-6) for own, other in zip(mine, theirs, strict=True))
    is_right = all(map(math.isfinite, mine)) and ratio <= MOST_ERROR
    print(f"  {'' if is_right else 'WRONG: '}its error is up to {ratio:.2f} times PyTorch's", flush=True)
    return is_right


def ready_peers(case: Case, operands: Operands, settings: Settings) -> dict[str, Passes]:
    peers = {}
    for peer in case.peers or pytorch(case.reference):
        try:
            if not (peer.compiles and settings.fast):
                passes = Passes(peer.function, case.constants)
                passes.both(*operands)
                peers[peer.name] = passes
        except Exception as error:
            print(f"  {peer.name} is left out: {type(error).__name__}: {str(error)[:200]}", flush=True)
    return peers


def tangent(function: Function, *operands: Tensor) -> None:
    torch.func.jvp(function, operands[:-1], operands[:-1])


def time_of(functions: Sequence[Function], operands: Operands) -> list[float]:
    for function in functions:
        function(*operands)
    return timing.time_together(functions, [operands], count=9)


def race(case: Case, settings: Settings) -> bool:
    operands = case.draw()
    operands.append(torch.randn_like(case.ours(*operands)))
    ours = Passes(case.ours, case.constants, case.is_deterministic)
    is_right = is_accurate(case, ours, operands)
    torch.cuda.empty_cache()

    contenders = ready_peers(case, operands, settings) | {"tkw": ours}
    timed = {"copy": device_copy(case.work).function} if case.unit == "GB/s" else {}
    timed |= {name: each.both if case.is_whole else each.backward(*operands) for name, each in contenders.items()}
    seconds = dict(zip(timed, time_of(list(timed.values()), operands), strict=True))
    for name, own in seconds.items():
        memory = f" in {contenders[name].peak_bytes(operands) / 2**20:.0f} MiB" if case.is_whole else ""
        ratios = [f" {other / own:.3f}x {peer}" for peer, other in seconds.items() if name == "tkw" != peer]
        print(f"  {name:24} {own * 1e6:9.1f} us {case.work / own:6.0f} {case.unit}{memory}", *ratios, flush=True)
    if case.has_tangent:
        forward, both = time_of([ours.forward, functools.partial(tangent, case.ours)], operands)
        print(f"  its directional derivative takes {both / forward - 1:.2f} times the forward's time", flush=True)
    return is_right
