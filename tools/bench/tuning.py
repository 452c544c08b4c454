"""The solver's choice against the tuner's, the tuned GEMM against its peers, and how long tuning takes."""

import functools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import attention
import gemm
import rows
import timing
from race import Case, Race, fault_of, ready_peers
from settings import EXAMPLES, Settings

import tkw

RANDOM_SHAPES = 20
SEED = 11


class Result(NamedTuple):
    ratios: dict[str, float]
    """Of speeds, by what they compare."""
    tuning_seconds: float


def random_shapes() -> Iterator[tuple[int, int, int]]:
    """Sides from 64 to 8192, even in their logarithms, and multiples of 8 so that rows are aligned."""
    draw = random.Random(SEED)
    for _ in range(RANDOM_SHAPES):
        m, n, k = (8 * round(2 ** draw.uniform(3, 10)) for _ in range(3))
        yield m, n, k


def cases() -> Iterator[Case]:
    for series, shapes in ("gemm", gemm.SHAPES), ("random", random_shapes()):
        for shape in shapes:
            case = gemm.plain(*shape)
            yield replace(case, name=f"{series} {case.name}", series=series)
    for head in 128, 64:
        for causal in False, True:
            for batch, length in attention.SHAPES:
                yield replace(attention.make_case(head, causal, batch, length), series="attention")
    for case in rows.cases():
        yield replace(case, series="rows")


def compare(case: Case, race: Race) -> Result | None:
    """None if the untuned or the tuned kernel is wrong."""
    sets = race.make_sets(case)
    expected = case.reference(*(operand.float() for operand in sets[0][:-1]))
    untuned, tuned = (next(iter(tkw.load(EXAMPLES / case.file, T=case.dtype, **case.keywords))) for _ in range(2))
    start = time.perf_counter()
    tuning = tuned.tune(*sets[0], **case.scalars, progress=False)
    seconds = time.perf_counter() - start

    functions = [functools.partial(kernel, **case.scalars) for kernel in (untuned, tuned)]
    faults = [fault_of(case, function, sets[0], expected) for function in functions]
    faults += [tuning.describe(trial) for trial in tuning.trials if trial.fault]
    if any(faults):
        print(f"{case.name}: {'; '.join(filter(None, faults))}", flush=True)
        return None
    peers = ready_peers(case, sets[0], expected, race.settings) if case.series == "gemm" else []
    before, after, *theirs = timing.time_together([*functions, *(peer.function for peer in peers)], sets)
    ratios = {"untuned to tuned": after / before}
    if peers:
        ratios["tuned to the best peer"] = min(theirs) / after
    figures = "; ".join(f"{name} {ratio:.3f}x" for name, ratio in ratios.items())
    print(f"{case.name}: {figures}; {len(tuning.trials)} trials in {seconds:.1f} s")
    for peer, each in zip(peers, theirs, strict=True):
        print(f"  {peer.name:16} {each * 1e6:9.1f} us {case.work / each:6.0f} {case.unit}")
    for name, trial, each in ("untuned", tuning.untuned, before), ("tuned", tuning.best, after):
        choices = " ".join(f"{name}={value}" for name, value in trial.settings.items())
        rate = f"{case.work / each:6.0f} {case.unit}"
        print(
            f"  {name:16} {each * 1e6:9.1f} us {rate}  estimated {trial.estimate * 1e6:.1f} us  [{choices}]", flush=True
        )
    return Result(ratios, seconds)


def run(settings: Settings) -> bool:
    race = Race(settings)
    results: dict[str, dict[str, Result]] = defaultdict(dict)
    passed = True
    # Later cases find much of their code in the disk cache, so the first of a series shows the time from cold.
    for case in filter(lambda case: settings.wants(case.name), cases()):
        if result := compare(case, race):
            results[case.series][case.name] = result
        passed &= result is not None
    for series, found in results.items():
        for kind in dict.fromkeys(kind for result in found.values() for kind in result.ratios):
            ratios = {name: result.ratios[kind] for name, result in found.items() if kind in result.ratios}
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            print(f"{series}, {kind}: {mean:.3f}x over {len(ratios)}; worst {ratios[worst]:.3f}x at {worst}")
        print(f"{series}: tuning took at most {max(result.tuning_seconds for result in found.values()):.1f} s")
    return passed
