"""Checks TKW's kernels, races them against their peers on this GPU, and prints ratios.

examples:
  python3 tools/bench                          everything
  python3 tools/bench compile sim              what needs no GPU
  python3 tools/bench gemm --fast --only '^4096' --also BN=128,BK=128 --also other.tkw,target=sm_80
  python3 tools/bench --together gemm rows:softmax rows:rms
"""

import argparse
import dataclasses
import functools
import importlib
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from settings import ROOT, Entry, Settings

# Those that measure a process's memory go first, since a child starts with its parent's peak.
FAMILIES = {
    "compile": "compile_time",
    "sim": "simulator",
    "gemm": "gemm",
    "products": "products",
    "quantised": "quantised",
    "nests": "nests",
    "rows": "rows",
    "maths": "maths",
    "shapes": "shapes",
    "fused": "fused",
    "everyday": "everyday",
    "threads": "threads",
    "gradients": "gradients",
    "attention": "attention",
    "variants": "attention_variants",
    "masks": "masks",
    "pipelines": "attention_pipelines",
    "models": "attention_models",
    "sequence": "sequence_models",
    "orders": "orders",
    "convolution": "convolution",
    "layers": "layers",
    "optimisers": "optimisers",
    "experts": "experts",
    "llama": "llama",
    "decode": "decode",
    "tuning": "tuning",
    "launch": "launch",
}
SOLITARY = {"compile", "sim", "tuning", "launch"}
"""They time the host, or outside `timing`."""


def parse_entry(text: str) -> Entry:
    words = [word.partition("=") for word in text.split(",")]
    files = [Path(name) for name, equals, _ in words if not equals]
    return Entry(text, files[0] if files else None, {name: value for name, equals, value in words if equals})


def find_install(given: str | None, scratch: str) -> Path:
    """A folder with bin/, lib/ and python/."""
    bundle = ROOT / "build/bundle.tar.xz"
    if given:
        return Path(given).resolve()
    if (ROOT / "build/python").exists() or ((ROOT / "build/bin").exists() and not bundle.exists()):
        return ROOT / "build"
    if not bundle.exists():
        sys.exit("there is no build: run `tools/dev build`, or give an unpacked bundle with --tkw")
    with tarfile.open(bundle) as archive:
        archive.extractall(scratch, filter="data")
    return Path(scratch)


def run_job(job: str, settings: Settings) -> bool:
    family, _, only = job.partition(":")
    print(f"\n== {job}", flush=True)
    settings = dataclasses.replace(settings, only=only or settings.only)
    return bool(importlib.import_module(FAMILIES[family]).run(settings))


def run_jobs(jobs: list[str], settings: Settings, together: bool) -> bool:
    jobs = sorted(jobs, key=lambda job: list(FAMILIES).index(job.partition(":")[0]))
    sharing = [job for job in jobs if together and job.partition(":")[0] not in SOLITARY]
    passed = True
    if sharing:
        from together import run_together

        passed = run_together([functools.partial(run_job, job, settings) for job in sharing], settings.scratch)
    for job in jobs:
        passed &= job in sharing or run_job(job, settings)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY[:REGEX]", help=f"any of {', '.join(FAMILIES)}")
    parser.add_argument("--tkw", default=os.environ.get("TKW"), metavar="DIR", help="an unpacked bundle; default $TKW")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
    parser.add_argument("--together", action="store_true", help="prepare the families side by side, and time in turn")
    parser.add_argument("--fast", action="store_true", help="leave out the peers that compile: Triton, torch.compile")
    parser.add_argument(
        "--also",
        type=parse_entry,
        action="append",
        default=[],
        metavar="[FILE.tkw,]NAME=VALUE,...",
        help="one more contender in every case: another file, -D values, or target=sm_80",
    )
    options = parser.parse_args()
    if unknown := {job.partition(":")[0] for job in options.families} - set(FAMILIES):
        parser.error(f"unknown family: {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(find_install(options.tkw, scratch), Path(scratch), options.only, options.fast, options.also)
        sys.path.insert(0, str(settings.install / "python"))
        os.environ["TKW_CACHE_DIR"] = f"{scratch}/cache"
        return 0 if run_jobs(options.families or list(FAMILIES), settings, options.together) else 1


if __name__ == "__main__":
    sys.exit(main())
