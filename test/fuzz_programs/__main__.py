"""Compares random programs with NumPy: on the reference, and on a device with their stages apart and joined.
Also runs what `--emit tkw` prints of them, and compares the two modes of their derivatives.

    python test/fuzz_programs --count 200
    python test/fuzz_programs --device cuda --count 500
    python test/fuzz_programs --seed 1234 --count 1

The seeds are fresh ones, unless the variable CI is set. A failure is printed with its source and its command.
"""

import argparse
import functools
import os
import random
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from generator import Program

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ["sm_90a", "sm_90a", "sm_80"]
ONE_AHEAD_OF_TIME_IN = 8
ONE_DERIVED_IN = 4


def commands_for(seed, device):
    target = ["--target", TARGETS[seed % len(TARGETS)]]
    launch = ["--device", device, "--seed", str(seed), *target]
    yield ["run", "program.tkw", "--device", "ref"]
    yield ["run", "program.tkw", *launch, "-D", "schedule.join=0"]
    yield ["run", "program.tkw", *launch, "-D", "schedule.join=1"]
    if seed % ONE_DERIVED_IN == 1:
        yield ["program.tkw", "--emit", "tkw", "-o", "printed.tkw", *target]
        yield ["run", "printed.tkw", "--kernel", "random", "--device", "ref"]
        yield ["check", "program.tkw", "--grad", "--device", "ref"]
    if seed % ONE_AHEAD_OF_TIME_IN == 0:
        yield ["program.tkw", "-o", "program.ptx", *target]
        yield ["run", "program.ptx", *launch]


def try_seed(options, seed):
    """Gives what went wrong, if anything."""
    program = Program(seed)
    expected = program.evaluate()
    with tempfile.TemporaryDirectory(prefix="tkw-fuzz-") as name:
        folder = Path(name)
        (folder / "program.tkw").write_text(program.source())
        data = ["--in", f"flag={program.flag}"]
        for tensor, values in program.inputs.items():
            np.save(folder / f"{tensor}.npy", values)
            data += ["--in", f"{tensor}={tensor}.npy"]
        saved = [word for tensor in expected for word in ("--out", f"{tensor}={tensor}.out.npy")]

        for words in commands_for(seed, options.device):
            launches = words[0] == "run"
            command = [options.tkwc, *words, "-I", Path(__file__).resolve().parent]
            command += {"run": data + saved, "check": data}.get(words[0], [])
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
            fault = result.stderr or f"status {result.returncode}" if result.returncode != 0 else ""
            if result.returncode == 1 and "no one temp can hold that [no-derivative]" in fault:
                continue
            for tensor, values in expected.items() if launches and not fault else ():
                if wrong := np.count_nonzero(np.load(folder / f"{tensor}.out.npy") != values):
                    fault += f"{wrong} elements of {tensor} differ\n"
            if fault:
                return f"seed {seed}, {program.extents}: tkwc {shlex.join(words)}\n{program.source()}{fault}"
    return None


def main():
    parser = argparse.ArgumentParser(
        "fuzz_programs", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--tkwc", type=lambda path: Path(path).resolve(), default=os.environ.get("TKWC", str(ROOT / "build/bin/tkwc")))
    add("--device", choices=["sim", "cuda"], default="sim")
    add("--seed", type=int, default=0 if os.environ.get("CI") else random.randrange(10**9), help="of the first case")
    add("--count", type=int, default=100)
    add("--jobs", type=int, default=os.cpu_count() or 1)
    options = parser.parse_args()
    print(f"from seed {options.seed}", flush=True)
    failures = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        seeds = range(options.seed, options.seed + options.count)
        for report in filter(None, pool.map(functools.partial(try_seed, options), seeds)):
            print(report, flush=True)
            failures += 1
    print(f"{options.count - failures} agreed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
