"""`topk` in each of its forms: by rounds and by a threshold, whole and as a fold."""

import numpy as np
import pytest
from harness import KernelError
from numpy.testing import assert_array_equal

TOP = """kernel k<T = f32>(x: T[M, N], out values: T[M, J], out at: i32[M, J]) {
  CUT
  (values, at) = topk(x, N, J);
}"""


def top(x, count):
    """NaN first, then the greatest, and of equals the earliest."""
    wide = x.astype(np.float64)
    at = np.lexsort((-np.nan_to_num(wide, nan=0, posinf=np.inf, neginf=-np.inf), ~np.isnan(wide)), axis=1)[:, :count]
    missing = [(0, 0), (0, count - at.shape[1])]
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.pad(np.take_along_axis(x, at, 1), missing, constant_values=lowest), np.pad(
        at, missing, constant_values=-1
    )


def awkward_rows(rng, width):
    """Every value is exact in `bf16` and in `f16`."""
    few = rng.integers(-100, 100, width) / 8
    rising = np.arange(width) * 250 // width
    special = rng.choice([0.0, -0.0, -np.inf, np.inf, np.nan, 2.0**-24], width, p=[0.3, 0.3, 0.394] + [0.002] * 3)
    return np.array([few, -abs(few), rising, -rising, special, np.full(width, -np.inf), np.full(width, np.nan)], "f4")


def check(device, source, x, count, **defines):
    values, at = device.run(source, x=x, defines={"J": count, **defines})
    expected_values, expected_at = top(x, count)
    assert_array_equal(at, expected_at)
    assert_array_equal(values, expected_values)


@pytest.mark.parametrize(
    ("element", "width", "count"),
    [("f32", 1000, 9), ("bf16", 4096, 64), ("f16", 2051, 50), ("f32", 20, 33), ("bf16", 700, 300), ("bf16", 40000, 50)],
)
def test_awkward_rows(device, rng, element, width, count):
    check(device, TOP.replace("CUT", ""), awkward_rows(rng, width), count, T=element)


@pytest.mark.parametrize(("cut", "count"), [("tile N by 1024;", 20), ("tile N by 128;", 20), ("tile N by 512;", 3)])
def test_steps(device, rng, cut, count):
    x = np.concatenate([awkward_rows(rng, 2500), rng.standard_normal((2, 2500), np.float32)])
    check(device, TOP.replace("CUT", f"workgroup M by 2; {cut}"), x, count)


@pytest.mark.parametrize(("element", "dtype"), [("i32", np.int32), ("u32", np.uint32), ("i64", np.int64)])
def test_integers_of_the_whole_range(device, rng, element, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = rng.integers(least, most, (3, 1100), dtype)
    x[0], x[1, ::90] = least, most
    check(device, TOP.replace("CUT", "tile N by 1024;"), x, 17, T=element)


def test_earlier_results_in_any_order(device):
    source = """kernel k(x: f32[N], inout values: f32[J], inout at: i32[J]) {
      (values, at) = topk(x, N, J, values, at);
    }"""
    x = np.array([4, 9, 1], np.float32)
    values, at = device.run(source, x=x, values=np.array([2, 50, 9, 4, 7], "f4"), at=np.array([10, -3, 11, 12, -1]))
    assert_array_equal(values, [9, 9, 4, 4, 2])
    assert_array_equal(at, [1, 11, 0, 12, 10])


def test_a_loop_by_hand_under_where(device, rng):
    source = """kernel k(x: f32[M, N], out values: f32[M, J], out at: i32[M, J]) {
      tune BN in {1024, 256};
      workgroup M;
      tile N by BN;
      var best: f32[J] = 0;
      var places: i64[J] = -1;
      for N where @N < 1500 { (best, places) = topk(x, N, J, best, places); }
      (values, at) = (best, places);
    }"""
    x = awkward_rows(rng, 3000)
    values, at = device.run(source, x=x, defines={"J": 12})
    assert_array_equal(at, top(x[:, :1500], 12)[1])
    assert_array_equal(values, top(x[:, :1500], 12)[0])


def test_nearest_neighbours(device, rng):
    source = """kernel k(a: bf16[M, K], b: bf16[N, K], out values: f32[M, J], out at: i32[M, J]) {
      (values, at) = topk(dot(a, b, K), N, J);
    }"""
    a, b = (rng.integers(-3, 4, (rows, 64)).astype(np.float32) for rows in (70, 600))
    values, at = device.run(source, a=a, b=b, defines={"J": 10})
    assert_array_equal(at, top(a @ b.T, 10)[1])
    assert_array_equal(values, top(a @ b.T, 10)[0])


def test_a_wide_row_is_filtered_by_its_own_top(device, rng):
    source = """kernel k(x: bf16[M, N], out y: bf16[M, N]) {
      dim J = 40;
      let (values, _) = topk(x, N, J);
      y = x >= amin(values, J) ? x : -inf;
    }"""
    x = rng.integers(-250, 250, (2, 50257)).astype(np.float32)
    assert_array_equal(device.run(source, x=x), np.where(x >= top(x, 40)[0][:, -1:], x, -np.inf))


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("let (v, at) = topk(x, N, J, 0);", "needs the positions of these values too"),
        ("let (v, at) = topk(x, N, J, x, 0);", "cannot lie along"),
        ("let (v, at) = topk(x, N, J, 0, 0.5);", "a position"),
        ("workgroup N; let (v, at) = topk(x, N, J, 0, 0);", "along a unit dimension"),
    ],
)
def test_bad_earlier_results(ref, statements, message):
    with pytest.raises(KernelError, match=message):
        ref.compile(f"kernel k(x: f32[N], out y: f32[J]) {{ dim J = 4; {statements} y = v; }}")


def test_earlier_results_are_sorted_though_nothing_joins_them(device):
    source = """kernel k(x: i32[M, N], out values: i32[M, J], out at: i32[M, J]) {
      (values, at) = topk(x, N, J, i32(@J), @J - 1);
    }"""
    _, at = device.run(source, x=np.zeros((40, 0), np.int32), defines={"J": 256})
    assert_array_equal(at[0], np.arange(254, -2, -1))
