"""How well the built-in model predicts the timings, and how good the solver's picks are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cases import Case, all_cases
from dataset import Timings
from fit import Samples
from plan import problem_of


class Score(NamedTuple):
    error: float
    """The median, of estimates."""
    ranking_error: float
    """The same without what all choices of a case share."""
    regrets: list[float]
    """How much longer each pick takes than the fastest choice, for the picks that were timed."""
    offered: float
    """The part of the timed choices that the compiler still offers."""


def score(cases: Sequence[Case], timed: Timings) -> Score:
    samples = Samples(cases, timed)
    errors = samples.errors({})
    ranking = errors - samples.levels(errors, np.ones_like(errors))
    times = [timed.microseconds[case.name] for case in cases]
    picks = [problem_of(case).ranked()[0] for case in cases]
    return Score(
        float(np.median(np.abs(np.expm1(errors)))),
        float(np.median(np.abs(np.expm1(ranking)))),
        [each[pick] / min(each.values()) - 1 for each, pick in zip(times, picks, strict=True) if pick in each],
        len(errors) / sum(map(len, times)),
    )


def report(timed: Timings) -> str:
    cases = all_cases()
    held_out = [case for case in cases if case.role == "held out"]
    groups = {f"held out: {case.family}": [c for c in held_out if c.family == case.family] for case in held_out}
    groups |= {role: [case for case in cases if case.role == role] for role in ("held out", "training", "benchmark")}
    lines = [f"{timed.gpu:24}  cases  untimed picks  error  ranking error  mean regret  worst regret"]
    for name, group in groups.items():
        error, ranking, regrets, _ = score(group, timed)
        figures = f"{error:6.1%} {ranking:14.1%} {np.mean(regrets):12.1%} {max(regrets):13.1%}"
        lines.append(f"{name:24} {len(group):6} {len(group) - len(regrets):14} {figures}")
    return "\n".join(lines)
