"""Decides which choices of each case to time."""

import functools
from typing import Any

import tkw_cost_model as model
from cases import ROOT, Case, all_cases
from dataset import Timings

SYMBOL_SETS = 12
LEADERS = 3
MOST_CHOICES = 15
REACH = 1.6
"""A choice that the model expects to take more than this many times the pick's time teaches little."""
RIVALS, CLOSE, ANCHORS = 12, 1.07, 3


@functools.cache
def source(path: str, kernel: str | None, defines: tuple[tuple[str, str], ...], target: str) -> Any:
    return model.Source(str(ROOT / path), kernel, dict(defines), target)


def problem_of(case: Case) -> Any:
    path, kernel, defines, target = case.source()
    return model.Problem(source(path, kernel, tuple(defines.items()), target), case.extents())


def seconds(problem: Any, choice: str) -> float:
    return float(model.estimate([problem.sample(choice)], {})[0])


def first_choices(problem: Any) -> list[str]:
    """The pick, the best other symbols, and other options on the leaders."""
    pick, *tried = problem.ranked()
    sets = problem.ranked(SYMBOL_SETS)
    others = tried + sets + problem.neighbours(pick, for_timing=True)
    for leader in sets[:LEADERS]:
        others += problem.neighbours(leader, for_timing=False)
    estimates = {choice: seconds(problem, choice) for choice in {pick, *others}}
    # The model cannot learn to tell apart the choices that have the same counts.
    distinct: dict[float, str] = {}
    for choice in pick, *sets[: MOST_CHOICES // 3], *sorted(others, key=estimates.__getitem__):
        if estimates[choice] < REACH * estimates[pick]:
            distinct.setdefault(estimates[choice], choice)
    return list(distinct.values())[:MOST_CHOICES]


def further_choices(problem: Any, times: dict[str, float]) -> list[str]:
    """The pick and its close rivals if they have no timings, with a few anchors that have."""
    timed = {seconds(problem, choice): choice for choice in times if problem.sample(choice)}
    pick, *others = problem.ranked()
    rivals = {seconds(problem, choice): choice for choice in reversed([pick, *others[:RIVALS]])}
    close = [choice for each, choice in rivals.items() if each < CLOSE * seconds(problem, pick) and each not in timed]
    untimed = list({pick, *close} - times.keys())
    # Anchors that were chosen for their timings would be lucky ones, and flatter the others.
    return untimed + [timed[each] for each in sorted(timed)[:ANCHORS]] if untimed else []


def plan(timed: Timings) -> list[dict[str, Any]]:
    """What `measure` needs for each case that lacks timings."""
    jobs = []
    for case in all_cases():
        problem, times = problem_of(case), timed.microseconds.get(case.name)
        if choices := further_choices(problem, times) if times else first_choices(problem):
            pins = {choice: problem.pinned(choice) for choice in sorted(choices)}
            jobs.append({"case": case, "tensors": problem.tensors, "pins": pins})
    return jobs
