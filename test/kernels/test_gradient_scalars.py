"""The derivatives of scalars that a program computes, against differences."""

import numpy as np
import pytest
from test_gradients import gradient_of

SOURCE = """kernel scale(x: f64[N], inout y: f64[N], by: f64) { y = y + by * x; }
program p(x: f64[N], out y: f64[N], s: f64, t: f64) { y = s * t; scale(x, y, %s); }"""


@pytest.mark.parametrize(
    "formula",
    [
        "sqrt(s) / N - exp(-t) / s",
        "pow(s, t) + pow(s, 2) * log(s)",
        "max(s, t) + min(s, 1.5) * abs(t)",
        "(t < 0 ? s * s : t) + s % t",
    ],
)
def test_a_scalar_that_a_program_computes(ref, rng, formula):
    source, x, grad_y = SOURCE % formula, rng.normal(size=3), rng.normal(size=3)
    (ref.folder / "g.tkw").write_text(gradient_of(ref.path_of(source), "--wrt", "s,t"))
    flags = ["--kernel", "p_backward"]
    found = ref.run(ref.folder / "g.tkw", outputs=["grad_s", "grad_t"], flags=flags, x=x, grad_y=grad_y, s=1.3, t=-0.4)

    def loss(ds, dt):
        return grad_y @ ref.run(source, outputs=["y"], x=x, s=1.3 + ds, t=-0.4 + dt)

    expected = [(loss(*step) - loss(*-step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    ref.check(source, flags=["--grad", "--wrt", "s,t"], x=x, s=1.3, t=-0.4)
