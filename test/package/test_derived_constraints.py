"""A kernel for a batch, for a scalar in memory or for autograd keeps the constraints of its source."""

import numpy as np
import pytest

import tkw
from tkw._derived import Step, derive

LAYER = """
kernel k(x: f32[M, K], w: f32[N, K], out y: f32[M, N], gain: f32) { invariant M; y = tanh(gain * dot(x, w, K)); }"""


@pytest.mark.parametrize("step", [Step("batched", "x"), Step("indirect", "gain"), Step("forward", "x,w")], ids=str)
def test_a_row_has_the_same_bits_in_any_batch(step):
    kernel = derive(tkw.compile(LAYER).k, step)
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal((rows, 1024), np.float32) for rows in (130, 3))
    gain = np.array(0.01, np.float32)

    def first_row(rows):
        found = kernel(x[:rows, None] if step.kind == "batched" else x[:rows], w, gain=gain)
        return (found[0] if step.kind == "forward" else found)[0]

    np.testing.assert_array_equal(first_row(1), first_row(130))


def test_the_backward_of_an_invariant_kernel_sums_along_the_batch():
    backward = derive(tkw.compile(LAYER).k, Step("backward", "w"))
    x, zeros = np.ones((5, 4), np.float32), np.zeros((5, 4), np.float32)
    given = {"x": x, "w": zeros[:4], "gain": 1.0, "grad_y": x}
    found = backward(*(given.get(each.name, zeros) for each in backward.parameters[:-1]))
    np.testing.assert_array_equal(found, np.full((4, 4), 5))


def test_a_tile_with_no_loop():
    source = "kernel k(x: f32[M, K], out y: f32[M]) { tile K by 32; y = sum(x, K); schedule { unroll K by 2; } }"
    batched = derive(tkw.compile(source).k, Step("batched", "x"))
    np.testing.assert_array_equal(batched(np.ones((2, 3, 100), np.float32)), np.full((2, 3), 100))
