"""The chunked sequence models against their definitions, a token at a time or as one masked matrix, in float64."""

import numpy as np
import pytest
from harness import EXAMPLES, assert_rows_close, round_to_bf16
from test_examples import BF16_ROUNDING, assert_close, normal, softmax

# Length, key size, value size. The second takes the general variant, and the third the fast one.
each_shape = pytest.mark.parametrize(
    "shape", [(1, 16, 16), (131, 13, 21), (263, 64, 136), (63, 16, 129), (65, 16, 127)], ids=str
)


def run(device, example, **arguments):
    return device.run(EXAMPLES / f"sequence/{example}.tkw", **arguments)


def operands(rng, shape):
    length, key_size, value_size = shape
    return (normal(rng, 1, 2, length, size) for size in (key_size, key_size, value_size))


@each_shape
def test_linear_attention(device, rng, shape):
    """With signs for operands the scores and the state are exact in bf16."""
    q, k, v = map(np.sign, operands(rng, shape))
    o = run(device, "linear_attention", q=q, k=k, v=v)
    np.testing.assert_array_equal(o, round_to_bf16(np.tril(q @ k.swapaxes(2, 3)) @ v))


@each_shape
def test_decayed_attention(device, rng, shape):
    """The faster rate makes the terms that the mask hides overflow."""
    q, k, v = operands(rng, shape)
    rate = np.array([2**-7, 2.0])
    age = np.tril(np.subtract.outer(*[np.arange(shape[0])] * 2))
    o = run(device, "decayed_attention", q=q, k=k, v=v, rate=rate)
    assert_rows_close(o, np.tril(q @ k.swapaxes(2, 3) * np.exp(-rate[:, None, None] * age)) @ v, roundings=3)


@pytest.mark.parametrize("shape", [(1, 16, 16), (131, 5, 21), (199, 16, 72), (127, 16, 65)], ids=str)
def test_based(device, rng, shape):
    q, k, v = operands(rng, shape)
    s = q @ k.swapaxes(2, 3) / 4
    assert_rows_close(run(device, "based", q=q, k=k, v=v, scale=0.25), np.tril(1 + s + s * s / 2) @ v, roundings=3)


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 16, 16), 16), ((197, 13, 21), 7), ((263, 128, 128), 64), ((63, 16, 129), 16)], ids=str
)
def test_hedgehog(device, rng, shape, size):
    q, k, v = operands(rng, shape)
    q_map, k_map = normal(rng, 2, 2, shape[1], size) / 8
    mix, scale = np.array([8.0, 0.5]), shape[1] ** -0.5
    o = run(device, "hedgehog", q=q, k=k, v=v, q_map=q_map, k_map=k_map, mix=mix, scale=scale)

    q_features, k_features = (np.concatenate([softmax(z), softmax(-z)], -1) for z in (q @ q_map, k @ k_map))
    chunk = np.arange(shape[0]) // 64
    old = chunk < chunk[:, None] - 1
    s = np.where(np.tril(~old), q @ k.swapaxes(2, 3) * scale, -np.inf)
    weights = np.exp(s - s.max(-1, keepdims=True)) + old * mix[:, None, None] * (q_features @ k_features.swapaxes(2, 3))
    assert_rows_close(o, weights @ v / weights.sum(-1, keepdims=True), roundings=3)


@pytest.mark.parametrize("shape", [(1, 16, 16), (131, 13, 21), (199, 128, 64), (63, 16, 65)], ids=str)
def test_mamba2(device, rng, shape):
    length, state_size, head_size = shape
    x, (b, c) = normal(rng, 1, length, 4, head_size), normal(rng, 2, 1, length, 2, state_size)
    dt, a = rng.uniform(0, 0.25, (1, length, 4)).astype(np.float32), np.array([0, -0.125, -1, -16])
    y = run(device, "mamba2", x=x, dt=dt, a=a, b=b, c=c)

    state, expected = np.zeros((4, state_size, head_size)), np.empty_like(x)
    for t in range(length):
        fed = np.einsum("h,hn,hp->hnp", dt[0, t], b[0, t].repeat(2, 0), x[0, t])
        state = np.exp(a * dt[0, t])[:, None, None] * state + fed
        expected[0, t] = np.einsum("hn,hnp->hp", c[0, t].repeat(2, 0), state)
    assert_rows_close(y, expected, roundings=3)


@pytest.mark.parametrize(("length", "taps"), [(1, 4), (520, 4), (131, 3), (264, 31)])
def test_causal_conv1d(device, rng, length, taps):
    x, w, bias = normal(rng, 2, 5, length), normal(rng, 5, taps), normal(rng, 5)
    filtered = [[np.convolve(row, own[::-1])[:length] for row, own in zip(rows, w, strict=True)] for rows in x]
    z = np.array(filtered, np.float64) + bias[:, None]
    assert_close(run(device, "causal_conv1d", x=x, w=w, bias=bias), z / (1 + np.exp(-z)), BF16_ROUNDING)
