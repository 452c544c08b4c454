"""Windows that slide, shifted reads and small products: right at every edge, and loaded in whole vectors."""

import re

import numpy as np
import pytest
from harness import EXAMPLES, tkwc
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

FILTER = """kernel k<T = bf16, STEP = 1, TURN = 1, FIRST = -3>(x: T[C, L], w: T[C, R], out y: f32[C, P]) {
  dim P = ceil_div(L, STEP);
  y = sum(x[L: STEP * @P + TURN * @R + FIRST] * w, R);
}"""
DEPTHWISE = """kernel k(x: bf16[H, W, C], w: bf16[R, S, C], out y: f32[H, W, C]) {
  y = sum(x[H: @H + @R - R / 2, W: @W + @S - S / 2] * w, R, S);
}"""
POOL = """kernel k(x: bf16[H, W, C], out y: bf16[P, Q, C]) {
  dim R = 3, S = 3, P = H / 2, Q = W / 2;
  y = amax(x[H: 2 * @P + @R - 1, W: 2 * @Q + @S - 1] else -inf, R, S);
}"""
STENCIL = """kernel k<T = f32>(u: T[D, H, W], out v: f32[D, H, W]) {
  v = u + 2 * u[D: @D - 1] + 3 * u[H: @H + 1] + 4 * u[W: @W - 1] + 5 * (u[W: @W + 3] else 7);
}"""
BATCH = "kernel k<T = f32>(a: T[B, I, K], b: T[B, K, J], out c: f32[B, I, J]) { c = dot(a, b, K); }"
PAIRS = """kernel k(points: f32[N, X], out y: f32[N]) {
  dim J = N;
  let apart = points - points[N: @J];
  y = sum(@J != @N ? sum(apart * apart, X) + 1 : 0, J);
}"""

RECURRENCE = """kernel k(u: f32[L, D], b: f32[L, N], c: f32[L, N], out y: f32[L, D]) {
  workgroup D by 32;
  tile L;
  var state: f32[D, N] = 0;
  for L {
    state = u * b - state;
    y = sum(state * c, N);
  }
}"""

PLANES = "kernel k(pixels: u8[H, W, C], means: f32[C], out y: bf16[C, H, W]) { y = pixels - means; }"


def small(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def explained(tmp_path, source, **sizes):
    (tmp_path / "k.tkw").write_text(source)
    report = tkwc("explain", tmp_path / "k.tkw", "--target=sm_90a", *(f"--size={k}={v}" for k, v in sizes.items()))
    assert report.returncode == 0, report.stderr
    return report.stdout


@pytest.mark.parametrize(
    ("element", "step", "turn", "first", "taps", "length"),
    [
        ("bf16", 1, 1, -3, 4, 520),
        ("bf16", 1, -1, 1, 5, 264),
        ("bf16", 2, 1, -1, 3, 528),
        ("bf16", 3, 2, 0, 2, 301),
        ("f32", 1, 1, -2, 7, 260),
        ("i8", 1, 1, 5, 3, 528),
        ("bf16", 1, 1, -15, 31, 520),
        ("f32", 4, 1, 0, 48, 1028),
    ],
)
@pytest.mark.parametrize("padding", [0, 3])
def test_a_filter_along_rows(compiled, rng, element, step, turn, first, taps, length, padding):
    """With padding, rows start aligned but end within a vector."""
    x, w = small(rng, 9, length)[:, : length - padding], small(rng, 9, taps)
    y = compiled.run(FILTER, x=x, w=w, defines={"T": element, "STEP": step, "TURN": turn, "FIRST": first})
    places = step * np.arange(y.shape[1])[:, None] + turn * np.arange(taps) + first
    assert_array_equal(y, (np.pad(x, [(0, 0), (64, 64)])[:, places + 64] * w[:, None]).sum(2))


@pytest.mark.parametrize(("side", "channels"), [(3, 40), (5, 8), (7, 96), (7, 5)])
def test_a_depthwise_convolution(compiled, rng, side, channels):
    x, w = small(rng, 11, 18, channels), small(rng, side, side, channels)
    padded = np.pad(x, [(side // 2, side // 2)] * 2 + [(0, 0)])
    windows = sliding_window_view(padded, (side, side), (0, 1))
    assert_array_equal(compiled.run(DEPTHWISE, x=x, w=w), np.einsum("hwcrs,rsc->hwc", windows, w))


def test_a_long_filter_along_columns(compiled, rng):
    x, w = small(rng, 1, 45, 136), small(rng, 1, 31, 136)
    windows = sliding_window_view(np.pad(x[0], [(15, 15), (0, 0)]), 31, 0)
    assert_array_equal(compiled.run(DEPTHWISE, x=x, w=w)[0], np.einsum("wcs,sc->wc", windows, w[0]))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 19, 260), (7, 3, 33)], ids=str)
def test_the_stencil_example(device, rng, shape):
    u = small(rng, *shape)
    curvature = sum(np.diff(u, 2, axis, prepend=0, append=0) for axis in range(3))
    assert_array_equal(device.run(EXAMPLES / "convolution/stencil.tkw", u=u, rate=0.125), u + curvature / 8)


def test_a_pool(compiled, rng):
    x = small(rng, 14, 22, 24) - 9
    padded = np.pad(x, [(1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    assert_array_equal(compiled.run(POOL, x=x), sliding_window_view(padded, (3, 3), (0, 1))[::2, ::2].max((3, 4)))


@pytest.mark.parametrize(("element", "width"), [("f32", 132), ("bf16", 136), ("bf16", 131)])
def test_a_stencil(compiled, rng, element, width):
    u = small(rng, 5, 7, width)
    zeros, sevens = (np.pad(u, 3, constant_values=value) for value in (0, 7))
    inner = slice(3, -3)
    expected = u + 2 * zeros[2:-4, inner, inner] + 3 * zeros[inner, 4:-2, inner] + 4 * zeros[inner, inner, 2:-4]
    assert_array_equal(compiled.run(STENCIL, u=u, defines={"T": element}), expected + 5 * sevens[inner, inner, 6:])


@pytest.mark.parametrize(("element", "sides"), [("f32", (4, 4, 4)), ("f32", (3, 17, 5)), ("bf16", (16, 16, 16))])
def test_a_batch_of_small_products(compiled, rng, element, sides):
    a, b = small(rng, 301, *sides[:2]), small(rng, 301, *sides[1:])
    assert_array_equal(compiled.run(BATCH, a=a, b=b, defines={"T": element}), a @ b)


def test_all_pairs_of_points(compiled, rng):
    points = small(rng, 300, 3)
    assert_array_equal(compiled.run(PAIRS, points=points), np.square(points[:, None] - points).sum((1, 2)) + 299)


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (FILTER, {"C": 32768, "L": 2048, "R": 4}),
        (DEPTHWISE, {"H": 2048, "W": 512, "C": 96, "R": 7, "S": 7}),
        (POOL, {"H": 2048, "W": 512, "C": 64}),
    ],
    ids=["filter", "depthwise", "pool"],
)
def test_a_thread_holds_whole_windows(tmp_path, source, sizes):
    report = explained(tmp_path, source, **sizes)
    assert re.search(r"x +global to registers +ld.global, 8 along", report)
    assert not re.search(r"(lane|wave)\([^)]*\b[RS]:|padded|to shared", report)


def test_a_tile_takes_several_small_products(tmp_path):
    report = explained(tmp_path, BATCH, B=2**20, I=4, K=4, J=4)
    assert "the traffic in global memory" in report
    assert "padded" not in report


@pytest.mark.parametrize("states", [1, 13, 16, 40])
def test_the_states_of_a_recurrence(compiled, rng, states):
    u, (b, c) = small(rng, 21, 70), small(rng, 2, 21, states)
    signs = np.tri(21) * (-1.0) ** np.add.outer(range(21), range(21))
    assert_array_equal(compiled.run(RECURRENCE, u=u, b=b, c=c), (signs * (c @ b.T)) @ u)


def test_a_thread_holds_the_states_of_its_channel_and_loads_small_steps_itself(tmp_path):
    report = explained(tmp_path, RECURRENCE, L=2048, D=32768, N=16)
    assert re.search(r"state .* register\(N:16x1\) lane\(D:32x1\)", report)
    assert "cp.async" not in report


@pytest.mark.parametrize("colours", [1, 2, 3, 4, 5])
def test_pixels_become_planes(compiled, rng, colours):
    pixels, means = rng.integers(0, 200, (7, 264, colours), dtype=np.uint8), small(rng, colours)
    assert_array_equal(compiled.run(PLANES, pixels=pixels, means=means), (pixels - means).transpose(2, 0, 1))


def test_a_thread_loads_the_colours_of_its_own_pixels(tmp_path):
    assert "st.shared" not in explained(tmp_path, PLANES, H=4096, W=4096, C=3)
