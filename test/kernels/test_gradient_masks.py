"""What reaches no result does not reach a gradient either, even if it is infinite or NaN."""

import numpy as np
import pytest
from test_gradient_workgroups import assert_follows_the_source, integers
from test_gradients import gradient_of

ROWS = np.array([[1, -2, 0.5], [0, 0, 0], [3, 1, 2]])
SPOILT = ROWS + np.array([[0], [np.nan], [0]])
KEPT = np.array([True, False, True])
WITH_ZERO = np.array([2, 0, 0.5])

# The parameters, the body, the floats that it reads and writes, and its other arguments.
CASES = {
    "two masks": (
        "x: f64[M, N], a: bool[M], b: bool[M], out y: f64[M], out z: f64[M]",
        "let r = sqrt(sum(x * x, N)); y = a ? r : 0; z = b ? r : 0;",
        {"x": ROWS},
        {"y": (3,), "z": (3,)},
        {"a": KEPT, "b": np.array([True, False, False])},
    ),
    "a mask that is summed over": (
        "x: f64[M, N], g: f64[M], out y: f64[M, N]",
        "y = @N < abs(@M - 1) ? x * log(g) : 0;",
        {"x": ROWS, "g": WITH_ZERO},
        {"y": (3, 3)},
        {},
    ),
    "a count of zero": (
        "x: f64[M, N], g: f64[M], out y: f64[M, N]",
        "let keep = @N < @M; y = keep ? x * (g / sum(f64(keep), N)) : 0;",
        {"x": ROWS, "g": (3,)},
        {"y": (3, 3)},
        {},
    ),
    "distances without the diagonal": (
        "x: f64[M, D], out y: f64[M]",
        """dim J like M;
        let d = x - x[M: @J];
        let r = sqrt(sum(d * d, D));
        y = amax(@M == @J ? -inf : r, J) - amin(@M != @J ? r : inf, J);""",
        {"x": (4, 2)},
        {"y": (4,)},
        {},
    ),
    "elements that are not gathered": (
        "x: f64[N], at: i32[M], out y: f64[M]",
        "y = log(x)[N: at];",
        {"x": WITH_ZERO},
        {"y": (3,)},
        {"at": integers(2, 0, 2)},
    ),
    "elements past a slice": ("x: f64[N], out y: f64[M]", "y = sqrt(x)[N: @M];", {"x": ROWS[0]}, {"y": (1,)}, {}),
    "a write that is dropped": (
        "x: f64[N], w: f64[N], out y: f64[N]",
        "y[N: @N + 2] = w / x;",
        {"x": WITH_ZERO, "w": (3,)},
        {"y": (3,)},
        {},
    ),
    "rows of a product": (
        "x: f64[M, K], w: f64[N, K], keep: bool[M], out y: f64[M, N]",
        "y = keep ? dot(x, w, K) : 0;",
        {"x": SPOILT, "w": (2, 3)},
        {"y": (3, 2)},
        {"keep": KEPT},
    ),
    "a branch with a write and a var": (
        "x: f64[M, N], keep: bool[M], out y: f64[M, N], out z: f64[M, N]",
        "workgroup M; var h: f64[N] = 0; if keep { h = tanh(x); y = h; } z = h;",
        {"x": SPOILT},
        {"y": (3, 3), "z": (3, 3)},
        {"keep": KEPT},
    ),
    "a temperature after the mask": (
        "x: f64[M, N], t: f64[M], out y: f64[M, N]",
        "let s = @N <= @M ? x : -inf; y = exp(s * t) + exp(s / t);",
        {"x": (3, 3), "t": np.array([0.7, 1, 2])},
        {"y": (3, 3)},
        {},
    ),
    "logarithms of no weight": (
        "a: f64[N], b: f64[N], out y: f64[N]",
        "y = exp(log(exp(a) + exp(b))) + exp(log(cumsum(exp(a), N)));",
        {"a": np.array([-np.inf, 1, -np.inf]), "b": np.array([-np.inf, 0, 2])},
        {"y": (3,)},
        {},
    ),
}


def assert_follows(ref, rng, source, reads, writes, given):
    path = ref.folder / "source.tkw"
    path.write_text(source)
    assert_follows_the_source(ref, rng, path, ["--kernel", "k"], reads, writes, given, 1e-6, 1e-6)


@pytest.mark.parametrize("case", CASES)
def test_in_a_kernel(ref, rng, case):
    parameters, body, *arguments = CASES[case]
    assert_follows(ref, rng, f"kernel k({parameters}) {{ {body} }}", *arguments)


def test_a_later_stage_has_the_mask(ref, rng):
    source = """kernel logs(x: f64[N], out y: f64[N]) { y = log(x); }
    kernel choose(x: f64[N], keep: bool[N], out y: f64[N]) { y = keep ? x : 0; }
    program k(x: f64[N], keep: bool[N], out y: f64[N]) { temp t: f64[N]; logs(x, t); choose(t, keep, y); }"""
    assert_follows(ref, rng, source, {"x": WITH_ZERO}, {"y": (3,)}, {"keep": KEPT})


def test_a_second_derivative_past_the_last_step(ref, rng):
    source = """kernel k(x: f64[N], out y: f64[N]) {
      tile N by 2;
      var carry: f64 = 0;
      for N { y = carry + log(x); carry = tanh(sum(carry + log(x), N)); }
    }"""
    backward = gradient_of(ref.path_of(source)).replace("program k_backward", "program k")
    assert_follows(ref, rng, backward, {"x": np.array([1, 2, 0.5]), "grad_y": (3,)}, {"grad_x": (3,)}, {})


def test_an_epsilon_needs_no_guard(ref):
    source = "kernel k(x: f32[M, N], out y: f32[M, N]) { y = x > 0 ? x * rsqrt(sum(x * x, N)%s) : 0; }"
    assert ["inf" in gradient_of(ref.path_of(source % epsilon)) for epsilon in ("", " + 1e-5")] == [True, False]
