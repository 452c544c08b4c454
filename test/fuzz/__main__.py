"""Compares a device with the reference interpreter on random kernels, and shrinks those that differ.

    python test/fuzz --seconds 120
    python test/fuzz --device cuda --count 500
    python test/fuzz --maths --count 200
    python test/fuzz --seed 1234 --count 1

A case is a function of its seed and its target. The seeds are fresh ones, unless the variable CI is set. A valid kernel
that is refused is a failure too. Each shrunk failure is left in a folder of its own, with its source, its data, its
commands (run.sh) and what went wrong (report.txt).
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from case import Case
from choices import Choices, Dice
from generator import generate
from runner import Outcome, Runner, Verdict
from shrinker import shrink

ROOT = Path(__file__).resolve().parents[2]
_PROGRESS_SECONDS = 30
_TARGETS = ["sm_90a", "sm_80", "sm_90a", "sm_86", "sm_90a", "sm_89", "sm_90", "sm_120a", "sm_100a"]


@dataclass(frozen=True)
class Campaign:
    runner: Runner
    targets: list[str]
    failures: Path
    shrink_seconds: float
    maths: bool

    def target(self, seed: int) -> str:
        return self.targets[seed % len(self.targets)]

    def run(self, case: Case) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="tkw-fuzz-") as folder:
            return self.runner.run(case, Path(folder))

    def trial(self, seed: int) -> tuple[int, Outcome]:
        return seed, self.run(generate(Choices(Dice(seed)), self.target(seed), self.maths))

    def save_shrunk(self, seed: int, bucket: str) -> Path:
        choices = Choices(Dice(seed))
        make = partial(generate, target=self.target(seed), maths=self.maths)
        make(choices)
        case = shrink(choices.record, make, lambda c: self.run(c).bucket == bucket, self.shrink_seconds)
        folder = self.failures / f"{seed}-{case.target}"
        folder.mkdir(parents=True, exist_ok=True)
        outcome = self.runner.run(case, folder)
        extents = " ".join(f"{dim.name}={dim.extent}" for dim in case.dims)
        (folder / "report.txt").write_text(f"{bucket}\n{extents}\n{outcome.report}")
        return folder


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("fuzz", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--tkwc", type=Path, default=os.environ.get("TKWC", ROOT / "build/bin/tkwc"), help="default: $TKWC")
    add("--device", choices=["sim", "cuda", "ref"], default="sim", help="ref checks only that kernels are valid")
    add("--target", nargs="+", default=_TARGETS, help="taken in turn")
    add("--maths", action="store_true", help="kernels with no constraint, whose cuts are derived")
    add("--reprint", action="store_true", help="run the source that `--emit tkw` prints for each")
    add("--seed", type=int, default=0 if os.environ.get("CI") else random.randrange(10**9), help="of the first case")
    add("--count", type=int, help="stop after this many cases")
    add("--seconds", type=float, help="start no case after this long; default: 120, unless there is a count")
    add("--jobs", type=int, default=os.cpu_count() or 1)
    add("--failures", type=Path, default=ROOT / "build/fuzz", help="where shrunk failures go")
    add("--keep", type=int, default=2, help="how many failures of each kind to shrink")
    add("--shrink-seconds", type=float, default=30, help="for each of them")
    options = parser.parse_args()
    if not options.tkwc.is_file():
        parser.error(f"there is no compiler at {options.tkwc}: build it, or give --tkwc")
    return options


def trials(pool: Executor, campaign: Campaign, options: argparse.Namespace) -> Iterator[tuple[int, Outcome]]:
    deadline = time.monotonic() + (options.seconds or (120 if options.count is None else float("inf")))
    seeds = itertools.islice(itertools.count(options.seed), options.count)
    running: set[Future[tuple[int, Outcome]]] = set()
    while True:
        if time.monotonic() < deadline:
            running |= {pool.submit(campaign.trial, s) for s in itertools.islice(seeds, options.jobs - len(running))}
        if not running:
            return
        done, running = wait(running, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in done)


def main() -> int:
    options = parse_options()
    runner = Runner(options.tkwc.resolve(), options.device, options.reprint)
    campaign = Campaign(runner, options.target, options.failures, options.shrink_seconds, options.maths)
    counts: Counter[Verdict] = Counter()
    buckets: dict[tuple[Verdict, str], list[int]] = defaultdict(list)
    start = reported = time.monotonic()
    print(f"from seed {options.seed}", flush=True)

    def summary() -> str:
        return ", ".join(f"{counts[v]} {v.value}" for v in Verdict) + f" in {time.monotonic() - start:.0f} s"

    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, outcome in trials(pool, campaign, options):
            counts[outcome.verdict] += 1
            if outcome.verdict is not Verdict.AGREED:
                buckets[outcome.verdict, outcome.bucket].append(seed)
            if time.monotonic() > reported + _PROGRESS_SECONDS:
                reported = time.monotonic()
                print(summary(), file=sys.stderr)
        print(summary(), flush=True)

        shrunk = {
            bucket: [pool.submit(campaign.save_shrunk, seed, bucket) for seed in sorted(seeds)[: options.keep]]
            for (verdict, bucket), seeds in buckets.items()
            if verdict is Verdict.FAILED
        }
        for (verdict, bucket), seeds in sorted(buckets.items(), key=lambda item: -len(item[1])):
            print(f"{len(seeds):5} {verdict.value}: {bucket} (seeds {' '.join(map(str, sorted(seeds)[:6]))})")
            for folder in shrunk.get(bucket, []):
                print(f"        {folder.result()}", flush=True)
    return 1 if counts[Verdict.FAILED] or not counts[Verdict.AGREED] else 0


if __name__ == "__main__":
    sys.exit(main())
