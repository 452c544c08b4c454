"""Runs the libFuzzer targets in turn, each for some CPU time. Their corpora stay in the build folder and grow."""

import argparse
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TKWC = os.environ.get("TKWC", ROOT / "build/bin/tkwc")
TARGETS = sorted(folder.name for folder in (HERE / "inputs").iterdir())
LONGEST_INPUT = 6000


def compiled(*flags):
    """What tkwc makes of each example."""
    for path in sorted((ROOT / "dsl-examples").rglob("*.tkw")):
        result = subprocess.run([TKWC, path, "-o", "-", *flags], capture_output=True, text=True, check=False)
        if result.returncode == 0:
            yield result.stdout


def modules():
    return [module for target in ("sm_90a", "sm_80") for module in compiled("--target", target, "--lineinfo")]


def small_entries():
    """Whole entries are too long to mutate, so each kind of instruction gets an entry of its own."""
    lines = (line.strip() for module in modules() for line in module.splitlines())
    by_opcode = {line.split()[0]: line for line in lines if re.fullmatch(r"[a-z][^{}]*(\{[^{}]*\}[^{}]*)*;", line)}
    types = {"p": "pred", "rs": "b16", "r": "b32", "rd": "b64"}
    registers = "".join(f".reg .{kind} %{name}<99999>;" for name, kind in types.items())
    return [f".target sm_90a\n.entry k() {{ {registers}\n{line}\n}}" for line in by_opcode.values()]


def seeds(target):
    match target:
        case "source":
            paths = [*(ROOT / "dsl-examples").rglob("*.tkw"), *(ROOT / "test/lit").rglob("*.tkw")]
            return [re.sub(r"//.*\n", "", path.read_text()) for path in paths]
        case "ir":
            texts = [*compiled("--stop-after", "sema"), *compiled("--emit", "ir", "--target", "sm_90a")]
            return [text.partition("\n}\n")[0] + "\n}\n" for text in texts]
        case "manifest":
            return [module.splitlines()[0].removeprefix("// tkw manifest ") for module in modules()]
        case "ptx":
            return small_entries()
    return []


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target, build, seconds):
    folder = build / "campaign" / target
    corpus = folder / "corpus"
    if not corpus.exists():
        texts = seeds(target)
        corpus.mkdir(parents=True)
        for number, text in enumerate(texts):
            (corpus / f"seed-{number}").write_text(text)
    start, runs, found = children_seconds(), 0, False
    # libFuzzer counts wall time, so a busy machine needs several rounds.
    while not found and (left := seconds - (children_seconds() - start)) > 0:
        command = [build / "test/parsers" / f"fuzz_{target}", corpus, HERE / "inputs" / target, "-print_final_stats=1"]
        command += [f"-max_total_time={max(int(left), 30)}", f"-max_len={LONGEST_INPUT}", "-timeout=30"]
        result = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, errors="replace", check=False)
        (folder / "log").write_text(result.stderr)
        runs += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", result.stderr)))
        found = result.returncode != 0
    outcome = f"a finding: see {folder / 'log'}" if found else "no finding"
    print(f"{target}: {runs} inputs in {(children_seconds() - start) / 60:.1f} CPU minutes, {outcome}", flush=True)
    return not found


def main():
    parser = argparse.ArgumentParser("tools/dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--minutes", type=float, default=15, help="of CPU time for each; default: 15")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")
    outcomes = [fuzz(target, ROOT / "build/fuzz", options.minutes * 60) for target in options.targets or TARGETS]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
