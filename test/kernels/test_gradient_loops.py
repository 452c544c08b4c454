"""Derivatives of counted loops, of ragged recurrences, and of steps that write with subscripts, against differences."""

import numpy as np
import pytest
from test_gradient_masks import assert_follows
from test_gradient_workgroups import integers
from test_gradients import gradient_of

COUNTED = {
    "a fold": "for i in range(L) { h += sin(x[L: i]); }",
    "a recurrence": "for i in range(n) { h = sin(h) + x[L: i]; }",
    "downwards, with a break": "for i in range(L - 1, 0, -2) { h = sin(h) + x[L: i]; if i < 3 { break; } }",
    "no steps": "h = x[L: 0]; for i in range(L, n) { h = sin(h); }",
    "nested": "for i in range(1, L) { for j in range(n) { h += x[L: i] * x[L: j]; } }",
    "a second condition": "var i = 1; while i <= L && i != n { h = sin(h) + x[L: i]; i += 1; } h *= f64(i);",
}


@pytest.mark.parametrize("case", COUNTED)
def test_a_counted_loop(ref, rng, case):
    source = f"kernel k(x: f64[L, N], n: i32, out y: f64[N]) {{ var h: f64[N] = 0; {COUNTED[case]} y = h; }}"
    assert_follows(ref, rng, source, {"x": (7, 2)}, {"y": (2,)}, {"n": 4})


PACKED = """kernel k(x: f64[R, N], starts: i32[EDGE], out y: f64[R, N]) {
  dim B = EDGE - 1, T = starts[EDGE: @B + 1] - starts[EDGE: @B] upto R;
  workgroup B;
  %s
}"""
RAGGED = {
    "one at a time": """tile T;
      var h: f64[N] = 0;
      for T reversed { let at = starts[EDGE: @B] + @T; h = tanh(h + x[R: at]); y[R: at] = h / T; }""",
    "in tiles": """tile T by 2;
      var h: f64[N] = 0;
      for T { let at = starts[EDGE: @B] + @T; y[R: at] = h * x[R: at]; h = sin(h) + amax(x[R: at], T); }""",
}


@pytest.mark.parametrize("case", RAGGED)
def test_a_recurrence_over_packed_sequences(ref, rng, case):
    x = rng.normal(size=(9, 2))
    x[8] = np.nan
    assert_follows(ref, rng, PACKED % RAGGED[case], {"x": x}, {"y": (9, 2)}, {"starts": integers(0, 5, 5, 8)})


@pytest.mark.parametrize(
    ("place", "has_a_call_each"),
    [("9 - @L", False), ("2 * @L + @I", False), ("@L + @I", True), ("@L / 2", True), ("@L - @L", True)],
)
def test_steps_that_write_with_a_subscript(ref, rng, place, has_a_call_each):
    """Where steps meet, the last must win."""
    source = f"""kernel k(x: f64[L], out y: f64[R]) {{
      dim I = 2;
      tile L;
      var h: f64 = 0;
      for L {{ h = sin(h) + x; y[R: {place}] = h; }}
    }}"""
    assert_follows(ref, rng, source, {"x": (5,)}, {"y": (10,)}, {})
    assert (" for " in gradient_of(ref.path_of(source)).partition("\nprogram ")[2]) == has_a_call_each
