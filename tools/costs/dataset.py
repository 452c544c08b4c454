"""The file of timings, with a line for each case."""

import json
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("timings.json")


class Timings(NamedTuple):
    gpu: str
    microseconds: dict[str, dict[str, float]]
    """By the name of a case, and then by choice."""


def read(path: Path) -> Timings:
    return Timings(**json.loads(path.read_text())) if path.exists() else Timings("", {})


def write(path: Path, timings: Timings) -> None:
    lines = [json.dumps({name: times}, separators=(",", ":"))[1:-1] for name, times in timings.microseconds.items()]
    path.write_text(f'{{"gpu": {json.dumps(timings.gpu)}, "microseconds": {{\n' + ",\n".join(sorted(lines)) + "\n}}\n")
