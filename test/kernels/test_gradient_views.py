"""The gradients of a program's views whose windows slide, against differences."""

import pytest
from test_gradient_masks import assert_follows

SOURCE = """kernel waves(x: f64[A, B, C, D], out y: f64[A, B, C, D]) { y = sin(x + @B - @D); }
program k(x: f64[H, W], out y: f64[P, R, Q, S], stride: i64) { %s }"""


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("columns", ["@Q + @S", "W - 1 - 2 * @Q - @S", "S * @Q + @S"])
def test_windows(ref, rng, stride, columns):
    body = f"waves(view(x[H: stride * @P + @R, W: {columns}], P, R, Q, S), y);"
    assert_follows(ref, rng, SOURCE % body, {"x": (6, 9)}, {"y": (2, 3, 3, 3)}, {"stride": stride})
