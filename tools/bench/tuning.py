"""The solver's choice against the tuner's, and how long tuning takes."""

import functools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import attention
import gemm
import rows
import timing
from race import Case, Race, fault_of
from settings import EXAMPLES, Settings

import tkw

RANDOM_SHAPES = 20
SEED = 7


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


def compare(case: Case, race: Race) -> tuple[float, float] | None:
    """The untuned speed as a part of the tuned, and the seconds that tuning took. None if either is wrong."""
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
    before, after = timing.time_together(functions, sets)
    print(f"{case.name}: {after / before:.3f}x tuned; {len(tuning.trials)} trials in {seconds:.1f} s")
    for name, trial, each in ("untuned", tuning.untuned, before), ("tuned", tuning.best, after):
        choices = " ".join(f"{name}={value}" for name, value in trial.settings.items())
        rate = f"{case.work / each:6.0f} {case.unit}"
        print(
            f"  {name:8} {each * 1e6:9.1f} us {rate}  estimated {trial.estimate * 1e6:.1f} us  [{choices}]", flush=True
        )
    return after / before, seconds


def run(settings: Settings) -> bool:
    race = Race(settings)
    results: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    passed = True
    # Later cases find much of their code in the disk cache, so the first of a series shows the time from cold.
    for case in filter(lambda case: settings.wants(case.name), cases()):
        if result := compare(case, race):
            results[case.series][case.name] = result
        passed &= result is not None
    for series, found in results.items():
        ratios = {name: ratio for name, (ratio, _) in found.items()}
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"{series}, untuned: {statistics.geometric_mean(ratios.values()):.3f}x tuned over {len(ratios)}; "
            f"worst {ratios[worst]:.3f}x at {worst}; tuning took at most {max(s for _, s in found.values()):.1f} s"
        )
    return passed
