"""`sort` and `argsort`, and the subscripts of a tile that need no shared memory."""

import numpy as np
import pytest
from harness import EXAMPLES, KernelError, round_to_bf16
from numpy.testing import assert_allclose, assert_array_equal

SORT = EXAMPLES / "rows/sort.tkw"


def order_of(x, descending):
    """Stable, with NaN the greatest."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


def keys(rng, element, shape):
    if element[0] in "iu":
        dtype = np.dtype(f"{'int' if element[0] == 'i' else 'uint'}{element[1:]}")
        limits = np.iinfo(dtype)
        x = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.where(rng.random(shape) < 0.3, rng.choice(np.array([limits.min, 0, 1, limits.max], dtype), shape), x)
    dtype = np.dtype("f8" if element == "f64" else "f4")
    x = rng.standard_normal(shape).astype(dtype)
    x[..., ::3] = 1 + np.finfo(dtype).eps * rng.integers(0, 9, x[..., ::3].shape)
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 2.0**-130], shape).astype(dtype)
    return np.where(rng.random(shape) < 0.2, special, round_to_bf16(x) if element == "bf16" else x)


@pytest.mark.parametrize(
    ("element", "rows", "width", "descending"),
    [
        ("f32", 37, 100, False),
        ("f32", 2, 3000, True),
        ("bf16", 2, 2049, False),
        ("f64", 3, 33, True),
        ("i32", 2, 1, False),
        ("u64", 2, 300, False),
        ("i8", 9, 7, True),
    ],
)
def test_rows(device, rng, element, rows, width, descending):
    x = keys(rng, element, (rows, width))
    values, positions = device.run(SORT, x=x, defines={"T": element, "DESCENDING": descending})
    assert_array_equal(positions, order_of(x, descending))
    expected = np.take_along_axis(x, positions, 1)
    assert_array_equal(values, expected)
    assert_array_equal(np.signbit(values[values == 0]), np.signbit(expected[expected == 0]))


def test_a_row_that_a_cluster_shares(hopper, rng):
    source = """kernel k(x: i16[N], out at: i32[N]) {
      at = argsort(x, N);
      schedule { cluster N by 2; waves 2; }
    }"""
    x = keys(rng, "i16", (384,))
    assert_array_equal(hopper.run(source, x=x), order_of(x, False))


def test_groups_of_columns(device, rng):
    source = """kernel k(x: f16[M, N], out y: f16[M, N]) {
      dim I = 6, G = M / I;
      workgroup G by 2, N by 16;
      split(y, M, G, I) = sort(split(x, M, G, I), I);
    }"""
    x = rng.standard_normal((18, 20)).astype(np.float16)
    assert_array_equal(device.run(source, x=x), np.sort(x.reshape(3, 6, 20), 1).reshape(18, 20))


def test_values_and_positions_share_one_network(ref):
    ref.call(SORT, "--emit", "ir", "--stop-after", "argsorts", "-DN=256")
    assert ref.output.partition("\n}")[0].count(" = sort ") == 1


def test_derivatives(ref):
    source = "kernel k(x: f32[M, N], w: f32[N], out y: f32[M, N]) { y = sort(x * x, N, true) * w; }"
    ref.check(source, sizes={"M": 3, "N": 9}, flags=["--grad"])
    assert ref.output.startswith("ok: the derivatives of ")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("workgroup N by 8; y = sort(x, N);", "needs all of `N`"),
        ("y = sort(x, N, N > 3);", "the direction of a sort must be a constant"),
        ("tile M by 2; for M where @N < @M { y = sort(x, N); }", "cannot leave out the elements along `N`"),
    ],
)
def test_errors(ref, body, message):
    with pytest.raises(KernelError, match=message):
        ref.compile(f"kernel k(x: f32[M, N], out y: f32[M, N]) {{ {body} }}")


MOVES = {
    "@D ^ 1": lambda d: d ^ 1,
    "(@D + D / 2) % D": lambda d: (d + 32) % 64,
    "D - 1 - @D": lambda d: 63 - d,
    "@D + 1": lambda d: d + 1,
    "@D ^ (@D & 8) * 2": lambda d: d ^ (d & 8) * 2,
}


@pytest.mark.parametrize("subscript", MOVES)
def test_a_subscript_within_a_wave_is_a_shuffle(compiled, rng, subscript):
    source = f"""kernel k(x: f32[M, D], out y: f32[M, D]) {{
      dim D = 64;
      workgroup M by 32;
      let n = x - amax(x, D);
      y = n + 2 * n[D: {subscript}];
    }}"""
    x = rng.integers(-99, 99, (35, 64)).astype(np.float32)
    n = x - x.max(1, keepdims=True)
    assert_array_equal(
        compiled.run(source, x=x), n + 2 * np.pad(n, [(0, 0), (0, 1)])[:, MOVES[subscript](np.arange(64))]
    )
    compiled.call(compiled.path_of(source), "--emit", "ir")
    assert "shared_store" not in compiled.output.partition("\n}")[0]


def test_sampling(device, rng):
    """Every row has the same logits, so the tokens are draws from one distribution."""
    row = round_to_bf16(rng.standard_normal(590) * 2 - 9)
    tokens = device.run(
        EXAMPLES / "programs/sample.tkw",
        outputs=["tokens"],
        flags=["--kernel", "sample"],
        logits=np.tile(row, (300, 1)),
        seed=5,
        temperature=2.0,
        top_p=0.7,
        defines={"TOP_K": 8},
    )
    best = np.argsort(-row, kind="stable")[:8]
    p = np.exp(row[best] / 2) / np.exp(row[best] / 2).sum()
    expected = np.zeros(590)
    expected[best] = np.where(p.cumsum() - p < 0.7, p, 0)
    expected /= expected.sum()
    shares = np.bincount(tokens, minlength=590) / 300
    assert_array_equal(shares > 0, expected > 0)
    assert_allclose(shares, expected, atol=4 * np.sqrt(0.25 / 300))
