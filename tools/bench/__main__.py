"""Checks TKW's kernels, races them against their peers on this GPU, and prints ratios.

examples:
  python3 tools/bench                          everything
  python3 tools/bench compile sim              what needs no GPU
  python3 tools/bench gemm --fast --only '^4096' --also BN=128,BK=128 --also other.tkw,target=sm_80
"""

import argparse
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
    "rows": "rows",
    "attention": "attention",
    "variants": "attention_variants",
    "pipelines": "attention_pipelines",
    "models": "attention_models",
    "sequence": "sequence_models",
    "convolution": "convolution",
    "layers": "layers",
    "experts": "experts",
    "llama": "llama",
    "tuning": "tuning",
    "launch": "launch",
}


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


def main() -> int:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(FAMILIES)}")
    parser.add_argument("--tkw", default=os.environ.get("TKW"), metavar="DIR", help="an unpacked bundle; default $TKW")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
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
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"unknown family: {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(find_install(options.tkw, scratch), Path(scratch), options.only, options.fast, options.also)
        sys.path.insert(0, str(settings.install / "python"))
        os.environ["TKW_CACHE_DIR"] = f"{scratch}/cache"
        passed = True
        for family, module in FAMILIES.items():
            if family in options.families or not options.families:
                print(f"\n== {family}", flush=True)
                passed &= importlib.import_module(module).run(settings)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
