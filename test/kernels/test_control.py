"""Loops, branches and `where`."""

import numpy as np
import pytest
from harness import round_to_bf16
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("direction", ["", "reversed"])
def test_order_of_steps(device, direction):
    source = f"""kernel k(out y: i32[R, C]) {{
      tile R, C by 2;
      var step: i32 = 0;
      for R, C {direction} {{ y = step; step += 1; }}
    }}"""
    ascending = np.array([[0, 0, 1], [2, 2, 3]])
    assert_array_equal(device.run(source, sizes={"R": 2, "C": 3}), 3 - ascending if direction else ascending)


def test_steps_stay_within_the_workgroups_share(device):
    source = """kernel k(out y: i32[N]) {
      workgroup N by 5;
      tile N by 3;
      for N { y = 10 * group(N) + sum(@N * 0 + 1, N); }
    }"""
    assert_array_equal(device.run(source, sizes={"N": 11}), [3, 3, 3, 2, 2, 13, 13, 13, 12, 12, 21])


def test_if_and_while(device):
    source = """kernel k(x: i32[B], out steps: i32[B]) {
      workgroup B;
      var n = x;
      var count = 0;
      while n != 1 {
        if n % 2 == 0 { n = n / 2; } else if n > 1 { n *= 3; n += 1; } else { n = 1; count -= 2; }
        count += 1;
      }
      steps = count;
    }"""
    assert_array_equal(device.run(source, x=np.array([1, 6, 27, -3])), [0, 8, 111, -1])


def test_while_on_a_reduction(device):
    source = """kernel k(x: f32[N], out y: f32[N]) {
      assume N <= 64;
      var v = x;
      while any(v > 1, N) { v = v / 2 if v > 1; }
      y = v;
    }"""
    assert_array_equal(device.run(source, x=np.array([0.5, 3, 40])), [0.5, 0.75, 0.625])


def test_where_applies_to_what_spans_it(device, rng):
    source = """kernel k(x: f32[M, N], skip: bool[S], out kept: f32[M, N], out total: f32[M], out last: i32[M]) {
      workgroup M by 4;
      tile N by 4;
      var sums: f32[M] = 0;
      var at: i32[M] = -1;
      for N where @N <= @M && @M != 2 && !skip[S: amin(@N, N) / 4] {
        assert(@N <= @M + 0 * i32(x), "absent elements are skipped");
        kept = x;
        sums += sum(x, N);
        at = max(at, i32(argmax(x * 0 + @N, N)));
      }
      total = sums;
      last = at;
    }"""
    x = rng.integers(1, 9, (11, 13)).astype(np.float32)
    m, n = np.indices(x.shape)
    present = (n <= m) & (m != 2) & (n // 4 != 1)
    kept, total, last = device.run(source, x=x, skip=np.array([False, True, False, False]))
    assert_array_equal(kept, x * present)
    assert_array_equal(total, (x * present).sum(1))
    assert_array_equal(last, np.where(present, n, -1).max(1))


@pytest.mark.parametrize("condition", ["@K >= 3", "@K <= @M", "@K <= @M + @N", "@M != @N"])
def test_where_on_a_product(device, rng, condition):
    source = f"""kernel k(a: f16[M, K], b: f16[N, K], out c: f32[M, N]) {{
      workgroup M by 16, N by 16;
      tile K by 16;
      var acc: f32[M, N] = 0;
      for K where {condition} {{ acc = mma(a, b, acc); }}
      c = acc;
    }}"""
    a, b = rng.integers(-3, 4, (19, 40)), rng.integers(-3, 4, (17, 40))
    present = eval(condition.replace("@", ""), dict(zip("MNK", np.indices((19, 17, 40)), strict=True)))
    assert_array_equal(device.run(source, a=a, b=b), (a[:, None] * b * present).sum(2))


ATTENTION = """kernel k(q: bf16[H, M, D], k: bf16[HK, N, D], v: bf16[HK, N, E], out o: f32[H, M, E], window: i32) {
  tune BM in {64}, BN in {64};
  workgroup M by BM, H;
  tile N by BN;
  let kv_head = @H / (H / HK);
  var top: f32[M] = -1e30;
  var total: f32[M] = 0;
  var acc: f32[M, E] = 0;
  for N where @N <= @M + N - M && @N > @M + N - M - window {
    let s = dot(q, k[HK: kv_head], D) * 0.25;
    let new_top = max(top, amax(s, N));
    let p = exp(s - new_top);
    let decay = exp(top - new_top);
    total = total * decay + sum(p, N);
    acc = mma(bf16(p), v[HK: kv_head], acc * decay);
    top = new_top;
  }
  o = total == 0 ? 0 : acc / total;
}"""


@pytest.mark.parametrize(("rows", "keys", "window"), [(65, 211, 999), (131, 63, 999), (150, 150, 20)])
def test_attention_with_masked_steps_and_rows(device, rng, rows, keys, window):
    q, k, v = (round_to_bf16(rng.normal(size=shape)) for shape in [(2, rows, 16), (1, keys, 16), (1, keys, 32)])
    m, n = np.indices((rows, keys))
    p = np.exp(q @ k.swapaxes(1, 2) * 0.25) * ((n <= m + keys - rows) & (n > m + keys - rows - window))
    expected = p @ v / np.maximum(p.sum(2, keepdims=True), 1e-30)
    # Rounding each probability to bf16 moves it by 2^-8 of itself at most.
    assert_allclose(device.run(ATTENTION, q=q, k=k, v=v, window=window), expected, atol=2**-8 * np.abs(v).max())


@pytest.mark.parametrize(
    ("condition", "present"),
    [
        ("abs(@M - @N) < 20", lambda m, n: abs(m - n) < 20),
        ("@N < 8 || (@N <= @M && @N > @M - 30)", lambda m, n: (n < 8) | ((n <= m) & (n > m - 30))),
        ("@N <= @M || @N < 100", lambda m, n: (n <= m) | (n < 100)),
        ("@N == @M || @N == N - 1 - @M", lambda m, n: (n == m) | (n == 329 - m)),
        ("(group(M) + amin(@N, N) / 64) % 2 == 0 || @N < 3", lambda m, n: ((m // 64 + n // 64) % 2 == 0) | (n < 3)),
    ],
    ids=["band", "sink", "prefix", "cross", "blocks"],
)
def test_masks_that_leave_gaps(device, rng, condition, present):
    source = f"""kernel k(q: f16[M, D], k: f16[N, D], v: f16[N, E], out o: f32[M, E]) {{
      workgroup M by 64;
      tile N by 64;
      var acc: f32[M, E] = 0;
      for N where {condition} {{ acc = mma(f16(dot(q, k, D)), v, acc); }}
      o = acc;
    }}"""
    q, k, v = (rng.integers(-2, 3, (rows, 16)) for rows in (300, 330, 330))
    assert_array_equal(device.run(source, q=q, k=k, v=v), (q @ k.T * present(*np.indices((300, 330)))) @ v)


def test_a_huge_finite_mask_in_memory(device, rng):
    """Scaling -1e30 and the row's maximum apart would leave a difference of 1e22."""
    source = """kernel k(q: f16[M, D], k: f16[N, D], bias: f32[M, N], out p: f32[M, N]) {
      workgroup M by 64;
      let s = (dot(q, k, D) + bias) * 0.3;
      p = exp(s - amax(s, N));
    }"""
    q, k = rng.integers(-1, 2, (2, 64, 16))
    bias = np.where(np.arange(64)[:, None] % 2 == 0, -1e30, np.zeros((64, 64))).astype(np.float32)
    s = (q @ k.T + bias).astype(np.float32) * np.float32(0.3)
    assert_allclose(device.run(source, q=q, k=k, bias=bias), np.exp(s - s.max(1, keepdims=True)), atol=1e-5)


@pytest.mark.parametrize(("test", "step"), [("k < end", 3), ("k <= end", 1), ("k > end", -2), ("end <= k", -5)])
@pytest.mark.parametrize(("start", "end"), [(2, 17), (17, 2), (4, 4)])
def test_a_while_that_counts(device, test, step, start, end):
    source = f"""kernel k(x: i64[N], start: i64, end: i64, out total: i64[], out last: i64[]) {{
      var k = start;
      var seen = 0;
      while {test} {{
        seen = 3 * seen + x[N: k];
        k += {step};
      }}
      total = seen;
      last = k;
    }}"""
    x, k, seen = np.arange(20) ** 2, start, 0
    while {"k < end": k < end, "k <= end": k <= end, "k > end": k > end, "end <= k": end <= k}[test]:
        seen, k = 3 * seen + x[k], k + step
    assert device.run(source, x=x, start=start, end=end) == (seen, k)
