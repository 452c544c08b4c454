import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tkw._calls import Call, resolve
from tkw._errors import ArgumentError
from tkw._native import Kernel


class Trial(NamedTuple):
    settings: dict[str, int]
    """As -D, so `tkw.load(path, **settings)` pins them."""
    estimate: float
    """The cost model's, in seconds."""
    cost: float
    """Of one launch, in `Tuning.unit`."""
    fault: str
    """Why it is out of the running, if it is."""


class Tuning(NamedTuple):
    best: Trial
    untuned: Trial
    trials: list[Trial]
    """In the order tried."""
    planned: int
    """The trials that are done or in line."""
    complete: bool
    """Nothing cut the search short."""
    unit: str
    """ "seconds" on a GPU, and "instructions" on the simulator."""

    def __repr__(self) -> str:
        return f"<tkw.Tuning of {len(self.trials)} trials: {self.describe(self.best)}>"

    def describe(self, trial: Trial) -> str:
        cost = f"{trial.cost * 1e6:.2f} us" if self.unit == "seconds" else f"{trial.cost:.0f} {self.unit}"
        settings = " ".join(f"{name}={value}" for name, value in trial.settings.items())
        return f"{settings or 'untuned'}: {trial.fault or cost}"


def make_tuning(
    rows: list[tuple[str, float, float, str]], best: int, planned: int, complete: bool, counts: bool
) -> Tuning:
    def parse(settings: str) -> dict[str, int]:
        return {name: int(value) for name, _, value in (word.partition("=") for word in settings.split())}

    trials = [Trial(parse(settings), estimate, cost, fault) for settings, estimate, cost, fault in rows]
    return Tuning(trials[best], trials[0], trials, planned, complete, "instructions" if counts else "seconds")


def status_of(tuning: Tuning, trial: Trial) -> str:
    return f"[{len(tuning.trials)}/{tuning.planned}] {tuning.describe(trial)}"


def show(tuning: Tuning) -> None:
    print(status_of(tuning, tuning.trials[-1]), file=sys.stderr)


def reporter_for(progress: bool | None) -> Callable[[Tuning], object] | None:
    """By default, progress shows where somebody is watching: on a terminal, or in a notebook."""
    if progress is False:
        return None
    if sys.stderr is not None and sys.stderr.isatty():
        return show
    if "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None:
        bar: Callable[[Tuning], object] = importlib.import_module("tkw._notebook").ProgressBar()
        return bar
    return show if progress else None


def run(
    kernel: Kernel,
    values: list[Any],
    *,
    budget: float = 10,
    candidates: int = 16,
    record: str | os.PathLike[str] | None = None,
    progress: Callable[[Tuning], object] | bool | None = None,
) -> Tuning:
    if not budget > 0 or candidates < 1:
        raise ArgumentError("tuning needs a positive `budget` and at least one of `candidates`")
    report = progress if callable(progress) else reporter_for(progress)
    path = None if record is None else os.fspath(record)
    ready = Call(kernel, values)
    return kernel._tune(
        *ready.values, stream=ready.stream, budget=budget, candidates=candidates, record=path, progress=report
    )


def tune(kernel: Kernel, positional: tuple[Any, ...], named: dict[str, Any]) -> Tuning:
    """A name is an option unless the kernel has a parameter of that name."""
    own = {parameter.name for parameter in kernel.parameters}
    options = {name: named.pop(name) for name in list(named) if name in (run.__kwdefaults__ or {}) and name not in own}
    return run(*resolve(kernel, positional, named), **options)
