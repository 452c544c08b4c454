"""Runs a case on a device and on the reference interpreter, through tkwc, and compares every written tensor."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass, replace
from enum import Enum
from math import prod
from pathlib import Path
from signal import Signals

import numpy as np
from case import Case, Tensor
from numpy.typing import NDArray

# What the language promises of an f32 function, relative or absolute.
_FUNCTION_TOLERANCE = 1e-5
# What a schedule may be refused with: it cannot be met, or it takes more room than the hardware has.
_SCHEDULE_REFUSALS = ("schedule-refused", "shared-memory-exceeded", "registers-exceeded")
# What a kernel with no constraint may be refused with, if a note says that it has a dimension that cannot be cut.
_WHOLE_REFUSALS = ("unbounded-dimension", "shared-memory-exceeded", "registers-exceeded", "bad-loop")
_TIMEOUT_SECONDS = 120


class Verdict(Enum):
    AGREED = "agreed"
    UNSCHEDULED = "agreed without their schedule"
    UNCUT = "had to keep a dimension whole"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    bucket: str = ""  # The same for failures that probably have one cause.
    report: str = ""


def _data(tensor: Tensor, random: np.random.Generator) -> NDArray[np.generic]:
    if tensor.distinct:
        return random.permutation(np.arange(tensor.low, tensor.high + 1))[: prod(tensor.shape)].reshape(tensor.shape)
    strides = tensor.view.strides if tensor.view else [1] * len(tensor.shape)
    stored = [extent if stride else min(extent, 1) for extent, stride in zip(tensor.shape, strides, strict=True)]
    data: NDArray[np.generic] = random.integers(tensor.low, tensor.high, stored, np.int32, endpoint=True)
    if tensor.non_finite:
        replaced = random.random(stored) < tensor.non_finite_share
        data = np.where(replaced, random.choice([np.inf, -np.inf, np.nan], stored), data)
    if tensor.type in ("i4", "u4", "e2m1"):
        nibbles = data.astype(np.uint8) & 15
        return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).astype(np.uint8)
    return np.broadcast_to(data, tensor.shape).copy()


def _bucket(stage: str, stderr: str) -> str:
    lines = [line for line in stderr.splitlines() if "error" in line] or stderr.splitlines() or ["no message"]
    message = re.sub(r"'[^']*'", "'_'", lines[0].partition("error: ")[2] or lines[0])
    return f"{stage}: " + re.sub(r"[%\w]*\d\w*", "_", message)[:100]


@dataclass(frozen=True)
class Runner:
    tkwc: Path
    device: str
    reprints: bool = False  # The device runs the source that `--emit tkw` prints.

    def write(self, case: Case, folder: Path) -> dict[str, list[str]]:
        """Puts the case's files in `folder`, and gives the command of each stage, to be run there."""
        # Some cases run as two like items of lists, of which the second is compared.
        with_lists = case.seed % 11 == 3 and not any(line.startswith("invariant") for line in case.constraints)
        item = "[1]" if with_lists else ""
        (folder / "kernel.tkw").write_text(case.source(with_ptx=self.device != "ref", with_lists=with_lists))
        (folder / "plain.tkw").write_text(case.source(with_ptx=False, with_lists=with_lists))
        random = np.random.default_rng(case.seed)
        arguments = [word for name, (_, value) in case.scalars.items() for word in ("--in", f"{name}={value}")]
        views = []
        for tensor in case.passed:
            np.save(folder / f"{tensor.name}.npy", _data(tensor, random))
            arguments += ["--in", f"{tensor.name}={tensor.name}.npy"]
            if tensor.view:
                views += ["--view", f"{tensor.name}={','.join(map(str, tensor.view.strides))}@{tensor.view.offset}"]

        def run(file: str, device: str, stage: str) -> list[str]:
            outputs = [f"--out={t.name}{item}={t.name}.{stage}.npy" for t in case.passed if t.access]
            return [str(self.tkwc), "run", file, "--device", device, *arguments, *outputs]

        options = ["--target", case.target, "--verify"]
        commands = {"ref": run("plain.tkw", "ref", "ref")}
        file = "kernel.tkw"
        sizes = [f"--size={name}={size}" for name, size in case.sizes.items()]
        if self.reprints:
            # Only static dimensions can stay whole in what is printed.
            defines = [] if case.ahead_of_time else [f"-D{dim.name}={dim.extent}" for dim in case.free_dims()]
            defines += [f"-D{t.name}={'none' if t.omitted else 'given'}" for t in case.tensors if t.optional]
            file = "printed.tkw"
            commands["print"] = [str(self.tkwc), "kernel.tkw", "--emit", "tkw", "-o", file, *defines, *sizes, *options]
        if case.ahead_of_time and self.device != "ref":
            commands["compile"] = [str(self.tkwc), file, "-o", "kernel.ptx", *sizes, *options]
            file = "kernel.ptx"
        else:
            # Few cases are large enough for the cost model to split their folds.
            options += ["-D", f"schedule.parts={2 + case.seed % 5}"] if case.seed % 3 == 0 else []
            options += ["-D", "schedule.exact_widths=0"] if case.seed % 2 == 0 else []
            options += ["-D", "schedule.staging=1"] if case.seed % 5 < 2 else []
        commands["run"] = [*run(file, self.device, "run"), *views, *options, "--seed", str(case.seed)]
        (folder / "run.sh").write_text("".join(shlex.join(command) + "\n" for command in commands.values()))
        return commands

    def run(self, case: Case, folder: Path) -> Outcome:
        """Every generated kernel is valid, so only its schedule may be refused, and it must then run without it.

        A dimension that cannot be cut needs its extent, so such a kernel is tried just in time.
        """
        outcome = self._run_as_written(case, folder)
        if outcome.verdict in (Verdict.AGREED, Verdict.FAILED):
            return outcome
        simpler = replace(case, schedule=[]) if case.schedule else replace(case, ahead_of_time=False)
        plain = self._run_as_written(simpler, folder)
        return outcome if plain.verdict is Verdict.AGREED else plain

    def _run_as_written(self, case: Case, folder: Path) -> Outcome:
        for stage, command in self.write(case, folder).items():
            if outcome := _execute(case, stage, command, folder):
                return outcome
        for tensor in case.passed:
            if tensor.access and (report := _difference(tensor, folder)):
                return Outcome(Verdict.FAILED, "wrong result", report)
        return Outcome(Verdict.AGREED)


def _execute(case: Case, stage: str, command: list[str], folder: Path) -> Outcome | None:
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return Outcome(Verdict.FAILED, f"{stage}: timed out")
    if result.returncode == 0:
        return None
    tag = re.search(r"error: .*\[([\w-]+)\]$", result.stderr, re.MULTILINE)
    if result.returncode == 1 and case.schedule and tag and tag[1] in _SCHEDULE_REFUSALS:
        return Outcome(Verdict.UNSCHEDULED, tag[1])
    if result.returncode == 1 and tag and tag[1] in _WHOLE_REFUSALS and "must stay whole" in result.stderr:
        return Outcome(Verdict.UNCUT, tag[1])
    stderr = result.stderr
    if result.returncode < 0:
        stderr = f"{stderr}error: killed by {Signals(-result.returncode).name}\n"
    return Outcome(Verdict.FAILED, _bucket("ref" if stage == "ref" else "device", stderr), stderr)


def _difference(tensor: Tensor, folder: Path) -> str:
    expected, actual = (np.load(folder / f"{tensor.name}.{stage}.npy") for stage in ("ref", "run"))
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        if tensor.inexact:
            close = np.abs(actual - expected) <= _FUNCTION_TOLERANCE * np.maximum(1, np.abs(expected))
            same |= close & np.isfinite(expected)
    if same.all():
        return ""
    wrong = np.argwhere(~same)
    at = tuple(map(int, wrong[0]))
    return f"{len(wrong)} of {same.size} differ: {tensor.name}{list(at)} is {actual[at]}, not {expected[at]}\n"
