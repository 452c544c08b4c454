"""The fused layers, against NumPy in float64."""

import numpy as np
import pytest
from harness import EXAMPLES, round_to_bf16
from test_examples import BF16_ROUNDING, assert_close, integers, normal

each_shape = pytest.mark.parametrize("shape", [(1, 37), (35, 257), (3, 4096)], ids=str)


def run(device, example, **arguments):
    return device.run(EXAMPLES / f"layers/{example}.tkw", **arguments)


def mean(x):
    return x.mean(1, keepdims=True)


@each_shape
def test_dropout_residual_norm(device, ref, rng, shape):
    """The mask is that of `uniform` on the reference, which has tests of its own."""
    (x, residual), (w, b) = normal(rng, 2, *shape), normal(rng, 2, shape[1])
    seed = 2**40 + 7
    draw = f"kernel k(out u: f32[N]) {{ workgroup N by 1024; u = uniform({seed}, @N); }}"
    total = residual + (ref.run(draw, sizes={"N": x.size}).reshape(shape) >= 0.25) * x / 0.75
    stream, y = run(device, "dropout_residual_norm", x=x, residual=residual, w=w, b=b, rate=0.25, seed=seed)
    assert_close(stream, total, BF16_ROUNDING)
    assert_close(y, (total - mean(total)) / np.sqrt(total.var(1, keepdims=True) + 1e-5) * w + b, BF16_ROUNDING)


@pytest.mark.parametrize("shape", [(1, 1, 1, 2), (2, 5, 33, 26), (1, 2, 31, 16), (2, 3, 40, 128)], ids=str)
def test_rotary(device, rng, shape):
    x, angle = normal(rng, *shape), rng.uniform(0, 7, (shape[1], shape[3] // 2))
    cos, sin = round_to_bf16(np.cos(angle)), round_to_bf16(np.sin(angle))
    first, second = np.split(x, 2, axis=3)
    turned = (first + 1j * second) * (cos + 1j * sin)[:, None]
    y = run(device, "rotary", x=x, cos=cos, sin=sin)
    assert_close(y, np.concatenate([turned.real, turned.imag], axis=3), BF16_ROUNDING)


@pytest.mark.parametrize("shape", [(1, 1, 2), (5, 33, 26), (3, 40, 128)], ids=str)
def test_norm_rotary(device, rng, shape):
    x, w, angle = normal(rng, *shape), normal(rng, shape[2]), rng.uniform(0, 7, (shape[0], shape[2] // 2))
    first, second = np.split(x / np.sqrt((x * x).mean(2, keepdims=True) + 1e-6) * w, 2, axis=2)
    turned = (first + 1j * second) * np.exp(1j * angle)[:, None]
    y = run(device, "norm_rotary", x=x, w=w, cos=np.tile(np.cos(angle), 2), sin=np.tile(np.sin(angle), 2))
    assert_close(y, np.concatenate([turned.real, turned.imag], axis=2), BF16_ROUNDING)


@pytest.mark.parametrize("shape", [(1, 1, 1), (127, 129, 63), (129, 67, 133), (136, 264, 328)], ids=str)
def test_linear_gate_residual(device, rng, shape):
    m, n, k = shape
    x, w, (bias, gate), residual = integers(rng, m, k), integers(rng, n, k), integers(rng, 2, n), integers(rng, m, n)
    y = run(device, "linear_gate_residual", x=x, w=w, bias=bias, gate=gate, residual=residual)
    np.testing.assert_array_equal(y, round_to_bf16(residual + gate * (x @ w.T + bias)))
