"""Raw random bits, normal variates, stochastic rounding, and attention with dropout."""

import ml_dtypes
import numpy as np
import pytest
from floats import evaluate
from harness import EXAMPLES, assert_rows_close, round_to_bf16, tkwc
from numpy.testing import assert_allclose, assert_array_equal
from philox import random_bits

NUMBERS = {
    "@M * 256 + @N": lambda m, n, start: m * 256 + n,
    "@M * N + @N + start": lambda m, n, start: m * 200 + n + start,
    "@M - 6 * @N": lambda m, n, start: m - 6 * n,
    "@N / 3 + start * 2": lambda m, n, start: n // 3 + start * 2 + 0 * m,
    "@N ^ @M": lambda m, n, start: n ^ m,
}


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_pieces_of_the_stream_in_any_order(device, bits):
    outputs = "".join(f", out y{i}: u{bits}[M, N]" for i in range(len(NUMBERS)))
    body = " ".join(f"y{i} = random_bits(-9, {number}, u{bits});" for i, number in enumerate(NUMBERS))
    source = f"kernel k(start: i64{outputs}) {{ workgroup M by 4, N by 256; {body} }}"
    results = device.run(source, start=2**35 - 77, sizes={"M": 7, "N": 200})
    for actual, (text, number) in zip(results, NUMBERS.items(), strict=True):
        assert_array_equal(actual, random_bits(-9, number(*np.ogrid[:7, :200], 2**35 - 77), bits), text)


def test_normal_variates(device):
    y = device.run("kernel k(out y: f32[N]) { y = normal(3, @N); }", sizes={"N": 20000})
    radius, angle = random_bits(3, np.arange(40000)).reshape(-1, 2).T
    expected = np.sqrt(-2 * np.log((radius + 0.5) / 2**32)) * np.cos(2 * np.pi * (angle >> 8) / 2**24)
    assert_allclose(y, expected, atol=2e-5)
    assert_allclose([y.mean(), y.var(), (y**4).mean() / 3], [0, 1, 1], atol=0.05)


FLOATS = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "e4m3": ml_dtypes.float8_e4m3fn}
FLOATS |= {"e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}


@pytest.mark.parametrize("element", [*FLOATS, "i8"])
@np.errstate(invalid="ignore")
def test_stochastic_rounding_takes_a_neighbour_by_its_nearness(device, rng, element):
    dtype = np.dtype(FLOATS.get(element, np.int8))
    codes = np.arange(16 if element == "e2m1" else 256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    values = np.unique(codes.view(dtype).astype(np.float64))
    values = values[np.isfinite(values)]
    below = np.concatenate([rng.integers(0, len(values) - 1, 3000), [0, len(values) // 2, len(values) - 2]])
    part, draw = rng.integers(0, 16, (2, len(below))) / 16
    x = values[below] + part * (values[below + 1] - values[below])
    (y,) = evaluate(device, [f"round_stochastic(x, {element}, u)"], "f32", "f32", x=x, u=draw)
    assert_array_equal(y, values[below + (draw < part)])


def test_stochastic_rounding_to_the_least_scales(hopper):
    x, draw = np.array([[1.25, 1.25, 0.5, 0, -3, -3], [0.24, 0.25, 0, 0, 0.4, 0.5]])
    (y,) = evaluate(hopper, ["round_stochastic(x, e8m0, u)"], "f32", "f32", x=x * 2.0**-127, u=draw)
    assert_array_equal(y * 2.0**127, [2, 1, 1, 1, 4, 2])


def test_stochastic_rounding_keeps_what_is_not_finite(device):
    x = np.array([np.inf, -np.inf, np.nan, 1e9])
    texts = [f"round_stochastic(x, {element}, 0.0)" for element in ("f16", "e4m3")]
    assert_array_equal(evaluate(device, texts, "f32", "f32", x=x), [[*x[:3], np.inf], [448, -448, np.nan, 448]])


def test_stochastic_rounding_passes_the_gradient(ref):
    source = "kernel k(x: f32[N], out y: f32[N]) { y = 3 * round_stochastic(x, e2m1, uniform(1, @N)) + normal(1, @N); }"
    backward = tkwc("grad", ref.path_of(source)).stdout
    assert_array_equal(ref.run(backward, grad_y=np.arange(4)), 3 * np.arange(4))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_dropout(device, rng, causal):
    q, k, v = (round_to_bf16(rng.standard_normal((1, 2, rows, 64))) for rows in (70, 150, 150))
    path, defines = EXAMPLES / "attention/dropout.tkw", {"CAUSAL": causal}
    o = device.run(path, q=q, k=k, v=v, scale=0.125, rate=0.25, seed=7, defines=defines)
    head, m, n = np.ogrid[:2, :70, :150]
    number = ((head * 5 + m // 16) * 5 + n // 32) * 512 + m % 8 * 64 + n % 8 // 2 * 16
    number = number + m % 16 // 8 * 8 + n % 32 // 8 * 2 + n % 2
    assert np.unique(number).size == number.size
    weights = np.where((n > m + 80) & causal, 0, np.exp(q @ k.swapaxes(2, 3) / 8))
    weights /= weights.sum(3, keepdims=True)
    assert_rows_close(o, weights * (random_bits(7, number, 8) >= 64) @ v / 0.75, 2)
