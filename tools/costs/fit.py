"""Fits the constants by least squares, on the logarithms of times and on what the picks lose."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import dataset
import numpy as np
import tkw_cost_model as model
from cases import ROOT, Case, all_cases
from dataset import Timings
from numpy.typing import NDArray
from plan import problem_of
from scipy.optimize import least_squares

FITTED = ROOT / "compiler/cost/fitted.inc"

NOISE = 0.04
"""An error counts as its square up to about this, and from there on in proportion, since some timings have spills."""
LEVEL_WEIGHT = 0.2
"""Of an error that all choices of a case share, which changes no pick."""
CONTENTION = 0.25
"""A choice counts for less the slower it is: for 1/e if it takes this much longer than the fastest."""
UNJUDGED_WEIGHT = 0.15
"""Of a choice that the solver leaves to the tuner."""
REGRET_WEIGHT = {"training": 0.3, "benchmark": 5}
"""Of the time that a case's pick loses, against the sum of its squared errors."""
TEMPERATURES = 0.03, 0.01, 0.005
"""So that regret has a slope, a choice whose score is this much worse is picked 1/e times as often. Each fit starts
from that at the temperature before."""
PRIOR_WEIGHT = 0.1
"""The error of one timing that weighs as much as a constant that is e times its prior."""

Array = NDArray[np.float64]
Constants = dict[str, float]


class Samples:
    """The model's input and the measured time, for each timed choice of some cases that the compiler still offers."""

    def __init__(self, cases: Sequence[Case], timed: Timings) -> None:
        rows = []
        for index, case in enumerate(cases):
            problem = problem_of(case)
            for choice, microseconds in timed.microseconds[case.name].items():
                if sample := problem.sample(choice):
                    rows.append((sample, index, np.log(microseconds * 1e-6)))
        self.inputs, self.case, self.measured = (np.array(column) for column in zip(*rows, strict=True))

    def errors(self, constants: Constants) -> Array:
        """Logarithms of the estimate over the measured time. Constants that are not given are the built-in ones."""
        errors: Array = np.log(model.estimate(list(self.inputs), constants)) - self.measured
        return errors

    def levels(self, errors: Array, weights: Array) -> Array:
        """The mean error of each sample's case."""
        means = np.bincount(self.case, errors * weights) / np.bincount(self.case, weights)
        levels: Array = means[self.case]
        return levels


def fit(timed: Timings) -> Constants:
    cases = [case for case in all_cases() if case.role != "held out"]
    samples = Samples(cases, timed)
    fastest = np.log([min(timed.microseconds[case.name].values()) * 1e-6 for case in cases])
    excess = samples.measured - fastest[samples.case]
    margins = np.log([sample.margin for sample in samples.inputs])
    weights = np.exp(-excess / CONTENTION) * np.where(np.isinf(margins), UNJUDGED_WEIGHT, 1)
    starts = np.flatnonzero(np.diff(samples.case, prepend=-1))
    stakes = np.array([REGRET_WEIGHT[case.role] for case in cases])

    def constants(logarithms: Array) -> Constants:
        return {name: prior * np.exp(x) for (name, prior), x in zip(model.PRIORS.items(), logarithms, strict=True)}

    def softened(errors: Array) -> Array:
        result: Array = errors * np.sqrt(2 * weights / (1 + np.hypot(1, errors / NOISE)))
        return result

    def regrets(errors: Array, temperature: float) -> Array:
        scores = errors + samples.measured + margins
        odds = np.exp((np.minimum.reduceat(scores, starts)[samples.case] - scores) / temperature)
        result: Array = np.add.reduceat(odds * excess, starts) / np.add.reduceat(odds, starts)
        return result

    def residuals(logarithms: Array, temperature: float) -> Array:
        errors = samples.errors(constants(logarithms))
        levels = samples.levels(errors, weights)
        losses = np.sqrt(stakes * (regrets(errors, temperature) + NOISE))
        parts = softened(errors - levels), LEVEL_WEIGHT * softened(levels), losses, PRIOR_WEIGHT * logarithms
        return np.concatenate(parts)

    logarithms = np.zeros(len(model.PRIORS))
    for temperature in TEMPERATURES:
        logarithms = least_squares(residuals, logarithms, ftol=1e-6, args=[temperature]).x
    return constants(logarithms)


def text_of(constants: Constants, timings: Path) -> str:
    """Its digest ties the constants to the timings, so that neither changes alone."""
    lines = "".join(f"costs.{name} = {value:.3g};\n" for name, value in constants.items())
    digest = hashlib.sha256(timings.read_bytes() + lines.encode()).hexdigest()[:12]
    return (
        f"// Written by `tools/costs fit`, from timings on the {dataset.read(timings).gpu}. Digest: {digest}\n{lines}"
    )
