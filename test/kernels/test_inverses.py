"""`triangular_inverse`, and the delta rule that needs it."""

import numpy as np
import pytest
from harness import EXAMPLES, KernelError, assert_rows_close, round_to_bf16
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


def test_the_sides_must_be_equal(ref):
    with pytest.raises(KernelError, match="I == J"):
        ref.run(INVERSE, a=np.ones((1, 3, 4)))
    with pytest.raises(KernelError, match="need not be square"):
        ref.compile(INVERSE.replace("  t =", "  workgroup I by 8; t ="))


def test_gated_delta(hopper, rng):
    q, k, v = (round_to_bf16(rng.standard_normal((1, 150, 1, 64))) for _ in range(3))
    k += 1  # Keys that overlap make the system matter.
    k = round_to_bf16(k / np.linalg.norm(k, axis=-1, keepdims=True))
    g, beta = -rng.random((1, 150, 1)) / 20, rng.random((1, 150, 1))
    expected, state = np.zeros(v.shape), np.zeros((64, 64))
    for t in range(150):
        state *= np.exp(g[0, t, 0])
        state += np.outer(k[0, t, 0], beta[0, t, 0] * (v[0, t, 0] - k[0, t, 0] @ state))
        expected[0, t, 0] = 0.125 * q[0, t, 0] @ state
    o = hopper.run(EXAMPLES / "sequence/gated_delta.tkw", q=q, k=k, v=v, g=g, beta=beta, scale=0.125)
    assert_rows_close(o, expected, 4)
