"""The cost model still agrees with the timings. If it does not, see "Fitting the cost model" in docs/development.md."""

import statistics

import dataset
import pytest
import tkw_cost_model as model
from cases import all_cases
from fit import FITTED, text_of
from report import score

TIMED = dataset.read(dataset.PATH)


def test_the_constants_were_fitted_to_these_timings():
    assert FITTED.read_text() == text_of(model.BUILT_IN, dataset.PATH)


def test_the_timings_are_of_these_cases():
    assert TIMED.microseconds.keys() == {case.name for case in all_cases()}


@pytest.mark.parametrize(("role", "most_regret"), [("held out", 0.045), ("benchmark", 0.015)])
def test_the_model_predicts_the_timings(role, most_regret):
    cases = [case for case in all_cases() if case.role == role]
    found = score(cases, TIMED)
    assert found.offered > 0.95
    assert found.error < 0.085
    assert found.ranking_error < 0.045
    assert len(found.regrets) > 0.85 * len(cases)
    assert statistics.mean(found.regrets) < most_regret
