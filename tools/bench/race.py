"""Checks TKW's contenders in each case, times the right ones with the peers, and prints ratios."""

import functools
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import timing
import torch
from settings import EXAMPLES, Entry, Settings
from timing import Function, Operands

import tkw

DEVICE = "cuda"
MOST_SETS = 200
"""Of operands. Tiny ones stay in the L2 cache."""


@dataclass(frozen=True)
class Peer:
    name: str
    function: Function
    """Takes the inputs and then the output, which it may ignore."""
    group: str = ""
    """A ratio is to the fastest of a group. By default the peer is alone in one."""
    compiles: bool = False
    work: float = 0
    """If it is not that of the case."""


@dataclass(frozen=True)
class Case:
    name: str
    series: str
    """The cases that are summarised together."""
    file: str
    shapes: Sequence[Sequence[int]]
    """Of the inputs, and last of the output."""
    work: float
    """In units of `unit` times a second."""
    unit: str
    reference: Function
    """From the inputs as float32."""
    peers: Sequence[Peer]
    dtype: torch.dtype = torch.bfloat16
    keywords: dict[str, Any] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)
    noise: float = 2**-9
    """The error allowed beyond the output's rounding, as a part of the typical magnitude in its row."""
    draw: Callable[[], Operands] | None = None
    """Makes the operands, in place of normal ones of `shapes` and `dtype`."""

    def operands(self) -> Operands:
        if self.draw:
            return self.draw()
        return [torch.randn(shape, dtype=self.dtype, device=DEVICE) for shape in self.shapes]


def fault_of(case: Case, function: Function, operands: Operands, expected: torch.Tensor) -> str | None:
    output = operands[-1].fill_(math.nan)
    function(*operands)
    allowed = torch.finfo(case.dtype).eps * expected.abs() + case.noise * expected.square().mean(-1, True).sqrt()
    wrong = ~((output.float() - expected).abs() <= allowed)
    if not wrong.any():
        return None
    first = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
    return f"WRONG in {int(wrong.sum())} of {wrong.numel()}: {first} is {output[first]:.5g}, not {expected[first]:.5g}"


def build(case: Case, operands: Operands, entry: Entry) -> tuple[Function | None, str]:
    """The contender, and the choices made for it; or None, and why."""
    try:
        keywords = {"T": case.dtype, **case.keywords, **entry.keywords}
        kernel = next(iter(tkw.load(entry.file or EXAMPLES / case.file, **keywords)))
        launches = re.findall(r"(?m)^// tkw manifest (.*)", kernel.ptx(*operands, **case.scalars))
    except tkw.Error as error:
        return None, f"FAILED: {error}"
    kernels = (json.loads(manifest)["kernels"][0] for manifest in launches)
    variant = next(each for each in kernels if "$copy" not in each["name"])["variants"][0]
    choices = [f"{name}={value}" for name, value in variant["symbols"].items()]
    choices += [f"{variant['threads']} threads", f"{variant['shared_bytes'] // 1024} KB"]
    choices += [f"{len(launches)} launches"] if len(launches) > 1 else []
    return functools.partial(kernel, **case.scalars), " ".join(choices)


def ready_peers(case: Case, operands: Operands, expected: torch.Tensor, settings: Settings) -> list[Peer]:
    peers = []
    for peer in case.peers:
        if peer.compiles and settings.fast:
            continue
        try:
            peer.function(*operands)
            # The libraries are taken on trust, but not the Triton kernel, which is ours.
            fault = fault_of(case, peer.function, operands, expected) if peer.group == "Triton" else None
        except Exception as error:
            fault = f"{type(error).__name__}: {str(error)[:200]}"
        if fault:
            print(f"  {peer.name} is left out: {fault}", flush=True)
        else:
            peers.append(peer)
    return peers


class Race:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.entries = [Entry("tkw", None, {}), *settings.extra]
        self.cache_bytes = timing.use_gpu()
        self.ratios: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
        self.passed = True

    def make_sets(self, case: Case) -> list[Operands]:
        """Enough to overflow the L2 cache three times."""
        first = case.operands()
        count = min(math.ceil(3 * self.cache_bytes / sum(operand.nbytes for operand in first)), MOST_SETS)
        return [first, *(case.operands() for _ in range(count - 1))]

    def run(self, case: Case) -> None:
        print(f"{case.name}", flush=True)
        sets = self.make_sets(case)
        expected = case.reference(*(operand.float() for operand in sets[0][:-1]))
        with ThreadPoolExecutor() as pool:
            built = list(pool.map(functools.partial(build, case, sets[0]), self.entries))
        ours = []
        for entry, (function, remark) in zip(self.entries, built, strict=True):
            fault = fault_of(case, function, sets[0], expected) if function else remark
            if function and not fault:
                ours.append((entry.name, function, remark))
            else:
                print(f"  {entry.name:24} {fault}", flush=True)
                self.passed = False
        if not ours:
            return
        peers = ready_peers(case, sets[0], expected, self.settings)
        times = timing.time_together([peer.function for peer in peers] + [each[1] for each in ours], sets)

        best: dict[str, float] = defaultdict(float)
        for peer, seconds in zip(peers, times, strict=False):
            rate = (peer.work or case.work) / seconds
            best[peer.group or peer.name] = max(best[peer.group or peer.name], rate)
            print(f"  {peer.name:24} {seconds * 1e6:9.1f} us {rate:6.0f} {case.unit}")
        for (name, _, remark), seconds in zip(ours, times[len(peers) :], strict=True):
            rate = case.work / seconds
            for group, theirs in best.items():
                self.ratios[case.series, name, group][case.name] = rate / theirs
            ratios = "  ".join(f"{rate / theirs:.3f}x {group}" for group, theirs in best.items())
            print(f"  {name:24} {seconds * 1e6:9.1f} us {rate:6.0f} {case.unit}  {ratios}  [{remark}]", flush=True)

    def summarise(self) -> None:
        for (series, name, group), ratios in self.ratios.items():
            if len(ratios) > 1:
                worst = min(ratios, key=ratios.__getitem__)
                mean = statistics.geometric_mean(ratios.values())
                print(
                    f"{series}, {name}: {mean:.3f}x {group} over {len(ratios)}; worst {ratios[worst]:.3f}x at {worst}"
                )


def run_cases(cases: Iterable[Case], settings: Settings) -> bool:
    """Whether every contender of ours compiled and was right."""
    race = Race(settings)
    for case in cases:
        if settings.wants(case.name):
            race.run(case)
    race.summarise()
    return race.passed
