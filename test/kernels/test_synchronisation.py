"""Kernels in which a missing or surplus wait would hang, race or read too early."""

import numpy as np
import pytest

GEMM = """
kernel gemm(a: f16[M, K], b: f16[N, K], out c: f32[M, N]) {{
  workgroup M by 64, N by 64;
  tile K by 64;
  var acc: f32[M, N] = 0;
  for K {{
    acc = mma(a, b, acc);
    {step}
  }}
  c = acc;
  schedule {{ {schedule} }}
}}"""

seeds = pytest.mark.parametrize("seed", [0, 1, 2])


def integers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@seeds
@pytest.mark.parametrize("producer", ["on", "off"])
@pytest.mark.parametrize("steps", [0, 1, 2, 5])
def test_a_loop_shorter_than_its_pipeline(device, rng, steps, producer, seed):
    a, b = integers(rng, 2, 64, 64 * steps)
    source = GEMM.format(step="", schedule=f"stages K = 4; producer {producer};")
    np.testing.assert_array_equal(device.run(source, a=a, b=b, flags=["--seed", seed]), a @ b.T)


@seeds
def test_persistent_tiles_start_mid_ring(device, rng, seed):
    # There must be several tiles for each resident workgroup.
    side = 2048 if device.name == "cuda" else 256
    a, b = integers(rng, 2, side, 320)
    source = GEMM.format(step="", schedule="grid persistent; stages K = 3;")
    np.testing.assert_array_equal(device.run(source, a=a, b=b, flags=["--seed", seed]), a @ b.T)


@pytest.mark.parametrize(("m", "n", "k", "splits"), [(64, 64, 128, 5), (70, 40, 0, 2), (300, 300, 300, 2)])
def test_empty_splits_add_nothing(device, rng, m, n, k, splits):
    source = """
    kernel split_k(a: f16[M, K], b: f16[N, K], inout c: f32[M, N], splits: i32) {
      workgroup M by 64, N by 64, K into splits;
      tile K by 64;
      var acc: f32[M, N] = 0;
      for K { acc = mma(a, b, acc); }
      atomic c += acc;
    }"""
    a, b, c = integers(rng, m, k), integers(rng, n, k), integers(rng, m, n)
    np.testing.assert_array_equal(device.run(source, a=a, b=b, c=c, splits=splits), c + a @ b.T)


@seeds
def test_a_reduction_across_waves_inside_if(device, rng, seed):
    source = """
    kernel k(x: f32[M, N], out y: f32[M, N]) {
      workgroup M;
      var v = x;
      if @M % 2 == 0 { v -= sum(v, N); } else { if amax(v, N) > 2 { v *= amin(v, N); } }
      y = v - amax(v, N);
      schedule { waves 8; }
    }"""
    x = integers(rng, 6, 2000)
    x[3] = np.minimum(x[3], 1)
    v = np.stack([r - r.sum() if i % 2 == 0 else r * r.min() if r.max() > 2 else r for i, r in enumerate(x)])
    np.testing.assert_array_equal(device.run(source, x=x, flags=["--seed", seed]), v - v.max(1, keepdims=True))


@seeds
@pytest.mark.parametrize("turns", [0, 3])
def test_a_layout_conversion_inside_while(device, rng, turns, seed):
    source = """
    kernel k(x: f32[M, N], out y: f32[M, N], turns: i32) {
      var v = x;
      var turn: i32 = 0;
      while turn < turns {
        v = v[M: @N, N: @M] * 2 + x;
        turn += 1;
      }
      y = v;
      schedule { waves 4; }
    }"""
    x = v = integers(rng, 48, 48)
    for _ in range(turns):
        v = v.T * 2 + x
    np.testing.assert_array_equal(device.run(source, x=x, turns=turns, flags=["--seed", seed]), v)


@seeds
@pytest.mark.parametrize(
    ("step", "update"),
    [
        ("acc = max(acc, 0);", lambda acc, step: np.maximum(acc, 0)),
        ("if amin(@K, K) == 64 { acc = -acc; }", lambda acc, step: -acc if step == 1 else acc),
        ("acc -= amax(acc, N);", lambda acc, step: acc - acc.max(1, keepdims=True)),
    ],
    ids=["at once", "in a branch", "reduced"],
)
def test_an_accumulator_is_waited_for(device, rng, step, update, seed):
    a, b = integers(rng, 128, 256), integers(rng, 64, 256)
    expected = 0
    for i in range(4):
        expected = update(expected + a[:, 64 * i : 64 * i + 64] @ b[:, 64 * i : 64 * i + 64].T, i)
    c = device.run(GEMM.format(step=step, schedule=""), a=a, b=b, flags=["--seed", seed])
    np.testing.assert_array_equal(c, expected)


@seeds
def test_an_accumulator_is_read_in_the_next_step(device, rng, seed):
    source = GEMM.format(step="", schedule="").replace("acc = mma(a, b, acc);", "acc = mma(a, b, 2 * acc);")
    a, b = integers(rng, 2, 64, 256)
    c = device.run(source, a=a, b=b, flags=["--seed", seed])
    np.testing.assert_array_equal(c, (a * np.repeat([8, 4, 2, 1], 64)) @ b.T)


@seeds
def test_a_workgroup_reads_back_what_it_wrote(device, rng, seed):
    source = """
    kernel k(x: f16[B, M, N], inout z: f16[B, M, N], out y: f32[B, M, N]) {
      workgroup B;
      z = x + 1;
      y = z[M: @N, N: @M];
      z = 0;
    }"""
    x = integers(rng, 3, 64, 64)
    z, y = device.run(source, x=x, z=np.full_like(x, 99), flags=["--seed", seed])
    np.testing.assert_array_equal(y, x.swapaxes(1, 2) + 1)
    assert not z.any()


@seeds
def test_a_product_reads_back_what_was_written(device, rng, seed):
    source = """
    kernel k(x: f16[M, K], b: f16[N, K], inout z: f16[M, K], out c: f32[M, N]) {
      workgroup M by 64;
      tile K by 64;
      for K { z = x + 1; }
      var acc: f32[M, N] = 0;
      for K { acc = mma(z, b, acc); }
      c = acc;
    }"""
    x, b = integers(rng, 128, 192), integers(rng, 64, 192)
    _, c = device.run(source, x=x, b=b, z=np.full_like(x, 99), flags=["--seed", seed])
    np.testing.assert_array_equal(c, (x + 1) @ b.T)


@seeds
@pytest.mark.parametrize("tiles", [1, 2, 7])
def test_crews_share_a_ring(device, rng, tiles, seed):
    """Five steps over three slots, so each crew starts where the other stopped. Each also has buffers of its own."""
    source = """
    kernel k(a: f16[M, K], b: f16[N, K], out c: f32[M, N]) {
      dim N = 64;
      workgroup M by 64;
      tile K by 64;
      var acc: f32[M, N] = 0;
      for K { acc = mma(a, b, acc); }
      c = acc[N: 63 - @N];
      schedule sm_90a { pingpong tiles; stages K = 3; }
    }"""
    a, b = integers(rng, 64 * tiles, 320), integers(rng, 64, 320)
    np.testing.assert_array_equal(device.run(source, a=a, b=b, flags=["--seed", seed]), (a @ b.T)[:, ::-1])


@pytest.mark.parametrize("tiles", [1, 2, 3, 5, 6, 133, 300])
def test_tiles_taken_in_pairs_are_each_taken_once(device, rng, tiles):
    source = """
    kernel k(a: f16[M, K], b: f16[N, K], inout c: f32[M, N]) {
      workgroup M by 64, N by 16;
      tile K by 16;
      var acc: f32[M, N] = 0;
      for K where @K <= @M { acc = mma(a, b, acc); }
      atomic c += acc;
    }"""
    a, b = integers(rng, 64 * tiles, 96), integers(rng, 16, 96)
    np.testing.assert_array_equal(device.run(source, a=a, b=b, c=np.ones((64 * tiles, 16))), np.tril(a) @ b.T + 1)


@seeds
@pytest.mark.parametrize("schedule", ["", "grid persistent;"])
@pytest.mark.parametrize(("k", "j"), [(320, 192), (64, 0)])
def test_loops_in_turn_share_a_ring(device, rng, k, j, schedule, seed):
    source = f"""kernel k(a: f16[M, K], b: f16[N, K], u: f16[M, J], v: f16[N, J], out c: f32[M, N]) {{
      workgroup M by 128, N by 64;
      tile K by 64, J by 32;
      var acc: f32[M, N] = 0;
      for K {{ acc = mma(a, b, acc); }}
      for J {{ acc = mma(u, v, acc); }}
      c = acc;
      schedule {{ {schedule} }}
    }}"""
    (a, b), (u, v) = integers(rng, 2, 400, k), integers(rng, 2, 400, j)
    np.testing.assert_array_equal(device.run(source, a=a, b=b, u=u, v=v, flags=["--seed", seed]), a @ b.T + u @ v.T)


@seeds
def test_tma_and_threads_fill_one_ring_in_turn(device, rng, seed):
    source = """kernel k(a: f16[M, K], b: f16[N, K], out c: f32[M, N], length: i64) {
      assume length >= 0 && length < 4096;
      workgroup M by 128, N by 64;
      tile K by 64;
      var acc: f32[M, N] = 0;
      for K where @K >= 8 * length { acc = mma(a, b, acc); }
      c = acc;
    }"""
    a, b = integers(rng, 2, 136, 456)
    a[:, :72] = np.nan
    c = device.run(source, a=a, b=b, length=9, flags=["--seed", seed])
    np.testing.assert_array_equal(c, a[:, 72:] @ b[:, 72:].T)


@seeds
def test_two_results_leave_by_tma(device, rng, seed):
    source = """kernel k(a: f16[M, K], b: f16[N, K], out c: f16[M, N], out d: f16[M, N]) {
      workgroup M by 128, N by 64;
      tile K by 64;
      var acc: f32[M, N] = 0;
      for K { acc = mma(a, b, acc); }
      c = acc;
      d = max(acc, 0);
    }"""
    a, b = integers(rng, 2, 136, 128)
    c, d = device.run(source, a=a, b=b, flags=["--seed", seed])
    np.testing.assert_array_equal(c, a @ b.T)
    np.testing.assert_array_equal(d, np.maximum(a @ b.T, 0))


@pytest.mark.parametrize(("column", "is_ordered"), [("@N", False), ("@N + i", True), ("(@N + i) % 256", True)])
def test_rows_that_may_meet_need_a_barrier_only_between_threads(sim, ref, column, is_ordered):
    source = f"""kernel k(rows: i32[L], x: f32[N], out y: f32[M, W]) {{
      dim N = 256, M = 2, W = 256;
      for i in range(L) {{ y[M: rows[L: i], W: {column}] = x + i; }}
      schedule {{ waves 4; }}
    }}"""
    inputs = {"rows": np.array([1, 1, 0, 1, 0, 0], np.int32), "x": np.arange(256, dtype=np.float32)}
    np.testing.assert_array_equal(sim.run(source, **inputs), ref.run(source, **inputs))
    ref.call(ref.path_of(source), "--emit", "ir")
    assert ("write after write of `y`" in ref.output) == is_ordered
