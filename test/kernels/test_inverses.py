"""`triangular_inverse`, and the delta rule that needs it."""

import numpy as np
import pytest
from harness import EXAMPLES, KernelError, assert_rows_close, round_to_bf16, tkwc
from numpy.testing import assert_allclose

INVERSE = """kernel k<T = f32, UNIT = false>(a: f32[B, I, J], out t: f32[B, I, J]) {
  t = triangular_inverse(T(a), I, J, UNIT);
}"""


@pytest.mark.parametrize(
    ("element", "side", "unit", "error"),
    [("f16", 64, True, 2**-10), ("tf32", 20, False, 2**-9), ("f32", 7, False, 2**-20), ("bf16", 1, True, 0)],
)
def test_against_numpy(device, rng, element, side, unit, error):
    lower = np.tril(round_to_bf16(rng.uniform(-1, 1, (3, side, side)) / side**0.5), -1)
    diagonal = np.eye(side) * (1 if unit else rng.choice([-2, 1, 1.5], (3, side, 1)))
    unread = np.triu(np.full((side, side), np.nan), 0 if unit else 1)
    t = device.run(INVERSE, a=lower + diagonal + unread, defines={"T": element, "UNIT": unit})
    assert_allclose(t, np.linalg.inv(lower + diagonal), atol=2 * error, rtol=0)


def test_derivatives(ref, rng):
    a = rng.uniform(-0.4, 0.4, (2, 5, 5)) + 2 * np.eye(5)
    ref.check(INVERSE, a=a, flags=["--grad"])
    assert ref.output.startswith("ok: the derivatives of ")


def test_a_gradient_against_its_formula(ref, rng):
    a, w = rng.uniform(-0.4, 0.4, (1, 5, 5)), rng.standard_normal((1, 5, 5))
    path = ref.path_of(INVERSE.replace("UNIT = false", "UNIT = true"))
    source = ref.path_of(tkwc("grad", path).stdout)
    t = np.linalg.inv(np.tril(a, -1) + np.eye(5))
    gradient = ref.run(source, outputs=["grad_a"], flags=["--kernel", "k_backward"], saved_inverse=t, grad_t=w)
    assert_allclose(gradient[0], -np.tril(t[0].T @ w[0] @ t[0].T, -1), atol=1e-5)


def test_the_sides_must_be_equal(ref):
    with pytest.raises(KernelError, match="I == J"):
        ref.run(INVERSE, a=np.ones((1, 3, 4)))
    with pytest.raises(KernelError, match="need not be square"):
        ref.compile(INVERSE.replace("  t =", "  workgroup I by 8; t ="))


def test_gated_delta(sim, rng):
    q, k, v = (round_to_bf16(rng.standard_normal((1, 150, 1, 64))) for _ in range(3))
    k += 1  # Keys that overlap make the system matter.
    k = round_to_bf16(k / np.linalg.norm(k, axis=-1, keepdims=True))
    g, beta = -rng.random((1, 150, 1)) / 20, rng.random((1, 150, 1))
    expected, state = np.zeros(v.shape), np.zeros((64, 64))
    for t in range(150):
        state *= np.exp(g[0, t, 0])
        state += np.outer(k[0, t, 0], beta[0, t, 0] * (v[0, t, 0] - k[0, t, 0] @ state))
        expected[0, t, 0] = 0.125 * q[0, t, 0] @ state
    path, flags = EXAMPLES / "programs/gated_delta.tkw", ["--kernel", "gated_delta"]
    o = sim.run(path, outputs=["o"], flags=flags, q=q, k=k, v=v, g=g, beta=beta, scale=0.125)
    assert_rows_close(o, expected, 4)
