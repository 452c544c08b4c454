"""A loop that has been written out is a long chain. Its backward grows no faster than it does, and keeps the limits."""

import numpy as np
import pytest
from test_gradient_masks import assert_follows
from test_gradients import gradient_of

STEPS = {
    "folds": "p -= log(sum(exp(p), N)); p -= log(sum(exp(p), M));",
    "subscripts": "p += 0.1 * sin(p[N: @N - 1] + p[N: @N + 1] - 2 * p);",
}


def repeated(step, times):
    return f"kernel k(x: f64[M, N], out y: f64[M, N]) {{ var p = x; for i in range({times}) {{ {step} }} y = p; }}"


@pytest.mark.parametrize("case", STEPS)
def test_twice_the_steps_take_about_twice_the_source(ref, rng, case):
    short, long = (len(gradient_of(ref.path_of(repeated(STEPS[case], times)))) for times in (30, 60))
    assert long < 2.7 * short
    assert_follows(ref, rng, repeated(STEPS[case], 20), {"x": (2, 3)}, {"y": (2, 3)}, {})


def test_more_sums_than_a_kernel_may_have_parameters(ref, rng):
    source = """kernel k(x: f64[N], w: f64[R], out y: f64[N]) {
      var total: f64[N] = 0;
      for i in range(260) { total += x[N: @N + i] * w[R: i]; }
      y = total;
    }"""
    (ref.folder / "g.tkw").write_text(gradient_of(ref.path_of(source), "--wrt", "w"))
    given = {"x": rng.normal(size=260), "w": np.ones(260), "grad_y": rng.normal(size=260)}
    found = ref.run(ref.folder / "g.tkw", outputs=["grad_w"], flags=["--kernel", "k_backward"], **given)
    np.testing.assert_allclose(found, np.correlate(given["x"], given["grad_y"], "full")[259:])
