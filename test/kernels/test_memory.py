"""Subscripts, conditional writes, atomics, and derived, ragged and twin dimensions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def integers(rng, *shape):
    return rng.integers(-9, 10, shape).astype(np.float32)


def test_gather_gives_else_outside(device, rng):
    source = """kernel k(table: f32[V, D], ids: i32[N], out y: f32[N, D]) {
      workgroup N by 4;
      y = table[V: ids] else -inf;
    }"""
    table, ids = integers(rng, 6, 5), np.array([5, 0, -1, 6, 2], np.int32)
    expected = np.where(((ids >= 0) & (ids < 6))[:, None], table[ids % 6], -np.inf)
    assert_array_equal(device.run(source, table=table, ids=ids), expected)


def test_scatter_drops_what_is_outside_or_masked(device):
    source = "kernel k(x: f32[N], ids: i32[N], out y: f32[V]) { workgroup N by 2; y[V: ids] = x if x > 0; }"
    y = device.run(source, x=np.array([1, 2, -3, 4, 5]), ids=np.array([3, 4, 1, -1, 0]), y=np.full(4, 9.0))
    assert_array_equal(y, [5, 9, 9, 1])


def test_writes_broadcast_and_transpose_by_name(device, rng):
    source = """kernel k(x: f32[M, N], out t: f32[N, M], out rows: f32[M, N]) {
      workgroup M by 8, N by 16;
      t = x;
      rows = @M;
    }"""
    x = integers(rng, 9, 19)
    t, rows = device.run(source, x=x)
    assert_array_equal(t, x.T)
    assert_array_equal(rows, np.indices(x.shape)[0])


def test_writes_that_workgroups_would_repeat(device, rng):
    source = """kernel k(x: f32[M, N], a: bf16[M, K], b: bf16[P, K], out y: f32[M, N], out c: f32[M, P], out n: i32[]) {
      dim K = 32, P = 64;
      workgroup M by 64, N by 8;
      y = x;
      c = dot(a, b, K);
      n = N;
    }"""
    x, a, b = integers(rng, 150, 19), integers(rng, 150, 32), integers(rng, 64, 32)
    y, c, n = device.run(source, x=x, a=a, b=b)
    assert_array_equal(y, x)
    assert_array_equal(c, a @ b.T)
    assert n == 19


def test_a_repeated_write_lands_though_the_first_workgroups_do_not_run(device):
    source = """kernel k(lengths: i32[B], out ran: i32[]) {
      dim M = lengths upto 20;
      workgroup B, M by 8;
      ran = 7;
    }"""
    assert device.run(source, lengths=np.array([0, 0, 11])) == 7


def test_a_repeated_write_lands_though_the_first_workgroups_skip_its_step(device, rng):
    source = """kernel k(q: f32[M], w: bf16[R, N], out y: f32[R, N]) {
      workgroup M by 16, N by 32;
      tile R;
      for R where @R <= @M { y = w; }
    }"""
    w = integers(rng, 40, 50)
    assert_array_equal(device.run(source, q=np.zeros(64), w=w), w)


def test_a_repeated_write_lands_though_only_later_workgroups_hold_its_position(device):
    source = """kernel k(x: f32[M], out y: i32[]) {
      dim J like M;
      workgroup M by 16;
      let t: i32[J] = 1;
      y = 7 if t[J: 20] == 1;
    }"""
    assert device.run(source, x=np.zeros(40)) == 7


def test_a_repeated_write_lands_though_it_depends_on_what_others_wrote(device):
    source = """kernel k(x: f32[B], inout next: i32[], inout serving: i32[], inout total: i64[], out over: i16[]) {
      workgroup B;
      let ticket = atomic next += 1;
      var now = atomic serving += 0;
      while now != ticket { now = atomic serving += 0; }
      let before = total;
      total = before + 1 if ticket >= 0;
      over = 7 if before == 5;
      let served = atomic serving += 1;
    }"""
    zero = np.array(0)
    assert device.run(source, x=np.zeros(6), next=zero, serving=zero, total=zero) == (6, 6, 6, 7)


def test_workgroups_repeat_an_asynchronous_write(device, rng):
    source = """kernel k(a: bf16[M, K], b: bf16[P, K], r: bf16[M, P], x: f32[N], out c: bf16[M, P]) {
      dim K = 64, P = 128;
      workgroup M by 128, N by 32;
      c = dot(a, b, K) + r;
    }"""
    a, b, r = (rng.integers(-1, 2, shape) for shape in [(200, 64), (128, 64), (200, 128)])
    assert_array_equal(device.run(source, a=a, b=b, r=r, x=np.zeros(70)), a @ b.T + r)


def test_convolution_with_a_derived_dimension(device, rng):
    source = """kernel k(x: f32[H], w: f32[R], out y: f32[P], stride: i32, pad: i32) {
      dim P = (H + 2 * pad - R) / stride + 1;
      workgroup P by 4;
      tile R;
      var acc: f32[P] = 0;
      for R { acc += x[H: @P * stride + @R - pad] * w; }
      y = acc;
    }"""
    x, w = integers(rng, 21), integers(rng, 3)
    assert_array_equal(device.run(source, x=x, w=w, stride=2, pad=1), np.correlate(np.pad(x, 1), w)[::2])


def test_paged_gather(device, rng):
    source = """kernel k(cache: f32[PAGE, ROW], pages: i32[SLOT], out y: f32[N]) {
      workgroup N by 8;
      y = cache[PAGE: pages[SLOT: @N / ROW], ROW: @N % ROW];
    }"""
    cache, pages = integers(rng, 5, 3), np.array([4, 0, 2, 1])
    assert_array_equal(device.run(source, cache=cache, pages=pages, sizes={"N": 11}), cache[pages].ravel()[:11])


def test_subscripts_on_a_tile(device, rng):
    source = """kernel k(x: f32[M, D], out turned: f32[M, D], out shifted: f32[M, D]) {
      workgroup M by 2;
      let t = x * 2;
      turned = t[D: (@D + D / 2) % D];
      shifted = t[D: @D + @M] else 99;
    }"""
    x = integers(rng, 3, 6)
    turned, shifted = device.run(source, x=x)
    assert_array_equal(turned, np.roll(2 * x, -3, 1))
    assert_array_equal(shifted, [np.append(2 * row[m:], [99] * m) for m, row in enumerate(x)])


def test_twins_relate_a_chunk_to_itself(device, rng):
    source = """kernel k(x: f32[L], out prefix: f32[L], out previous: f32[L]) {
      dim J like L;
      tile L by 4;
      for L {
        let t = x;
        prefix = sum(@J <= @L ? t[L: @J] : 0, J);
        previous = t[L: @L - 1] else 99;
      }
    }"""
    x = integers(rng, 10)
    chunks = np.split(x, [4, 8])
    prefix, previous = device.run(source, x=x)
    assert_array_equal(prefix, np.concatenate([chunk.cumsum() for chunk in chunks]))
    assert_array_equal(previous, np.concatenate([np.append(99, chunk[:-1]) for chunk in chunks]))


def test_atomics(device, rng):
    source = """kernel k(ids: i32[N], inout counts: i32[V], inout last: i32[V], inout low: f32[]) {
      workgroup N by 16;
      atomic counts[V: ids] += 1 if @N % 2 == 0;
      atomic last[V: ids] max= @N;
      atomic low min= amin(ids, N) - 0.5;
    }"""
    ids = rng.integers(0, 5, 53)
    counts, last, low = device.run(source, ids=ids, counts=np.zeros(5), last=np.zeros(5), low=np.array(9.0))
    assert_array_equal(counts, np.bincount(ids[::2], minlength=5))
    assert_array_equal(last, [np.flatnonzero(ids == v)[-1] for v in range(5)])
    assert low == -0.5


def test_atomic_gives_old_values(device, rng):
    source = """kernel k(x: f32[N], inout count: i32[ONE], out slots: i32[N]) {
      workgroup N by 8;
      let slot = atomic count[ONE: @N * 0] += 1 if x > 0;
      slots = slot;
    }"""
    x = integers(rng, 29)
    count, slots = device.run(source, x=x, count=np.array([1]))
    assert_array_equal(np.sort(slots[x > 0]), np.arange(1, count[0]))
    assert not slots[x <= 0].any()


def test_ragged_rows(device, rng):
    source = """kernel k(starts: i32[B], ends: i32[B], x: f32[T], out y: f32[T], out ran: i32[B]) {
      dim M = ends - starts upto 6;
      workgroup M by 4, B;
      y[T: starts + @M] = x[T: starts + @M] + M;
      ran = 1;
    }"""
    x = integers(rng, 14)
    y, ran = device.run(source, starts=np.array([0, 5, 5]), ends=np.array([5, 3, 14]), x=x)
    assert_array_equal(y, np.concatenate([x[:5] + 5, x[5:11] + 6, np.zeros(3)]))
    assert_array_equal(ran, [1, 0, 1])


def test_nan_past_a_ragged_end_does_not_leak(device, rng):
    source = """kernel k(p: f16[M, T], v: f16[T, E], length: i32[], out o: f32[M, E]) {
      dim N = length upto T;
      tile N by 32;
      var acc: f32[M, E] = 0;
      for N { acc = mma(p[T: @N], v[T: @N], acc); }
      o = acc;
    }"""
    p, v = integers(rng, 16, 64), integers(rng, 64, 16)
    p[:, 37:] = v[37:] = np.nan
    assert_array_equal(device.run(source, p=p, v=v, length=np.array(37)), p[:, :37] @ v[:37])


def test_into_shares_the_tiles_of_a_ragged_extent(device, rng):
    source = """kernel k(x: f32[T], length: i32[], out parts: f32[S]) {
      dim K = length upto T;
      workgroup K into S;
      tile K by 4;
      var total = 100.0;
      for K { total += sum(x[T: @K], K); }
      parts[S: group(K)] = total;
    }"""
    x = integers(rng, 64)
    parts = device.run(source, x=x, length=np.array(18), sizes={"S": 4})
    assert_array_equal(parts - 100, [x[:8].sum(), x[8:16].sum(), x[16:18].sum(), 0])


@pytest.mark.parametrize(("element", "low"), [("i4", -8), ("u4", 0)])
@pytest.mark.parametrize(("k", "skipped"), [(256, 0), (255, 0), (190, 1), (192, 16)])
def test_packed_operands(device, rng, element, low, k, skipped):
    """The rows start `skipped` bytes into their buffer, and an odd one ends in half a byte of something else."""
    source = f"""kernel k(a: f16[M, K], w: {element}[N, K], out c: f32[M, N]) {{
      workgroup M by 16, N by 64;
      tile K by 128;
      var acc: f32[M, N] = 0;
      for K {{ acc = mma(a, f16(w), acc); }}
      c = acc;
    }}"""
    a, w = rng.integers(-3, 4, (9, k)), rng.integers(low, low + 16, (70, 320))
    nibbles = w.astype(np.int8).view(np.uint8) & 15
    packed = (nibbles[:, ::2] | nibbles[:, 1::2] << 4)[:, skipped : skipped + (k + 1) // 2]
    assert_array_equal(device.run(source, a=a, w=packed), a @ w[:, 2 * skipped : 2 * skipped + k].T)


def test_patches_that_do_not_overlap(device, rng):
    source = """kernel k(x: f16[H, W, C], w: f16[F, R, S, C], out y: f32[P, Q, F]) {
      dim P = H / 4, Q = W / 4;
      workgroup Q by 8, P by 8, F by 32;
      tile R, S;
      var acc: f32[P, Q, F] = 0;
      for R, S { acc = mma(x[H: @P * 4 + @R, W: @Q * 4 + @S], w, acc); }
      y = acc;
    }"""
    x, w = rng.integers(-3, 4, (38, 45, 16)), rng.integers(-3, 4, (40, 4, 4, 16))
    expected = np.einsum("prqsc,frsc->pqf", x[:36, :44].reshape(9, 4, 11, 4, 16), w)
    assert_array_equal(device.run(source, x=x, w=w), expected)


@pytest.mark.parametrize("length", [0, 1, 256, 1000])
def test_loads_a_step_ahead_stop_at_the_last_step(device, rng, length):
    source = """kernel k(x: f32[B, N], out y: f32[B, N]) {
      workgroup B;
      tile N by 256;
      var before: f32 = 0;
      for N { y = before + cumsum(x, N); before += sum(x, N); }
    }"""
    x = rng.integers(-3, 4, (2, length)).astype(np.float32)
    assert_array_equal(device.run(source, x=x), x.cumsum(1))


@pytest.mark.parametrize("step", [1, 2])
def test_a_residual_too_large_to_load_at_once(compiled, rng, step):
    source = """kernel k(a: bf16[M, K], b: bf16[N, K], gate: f32[N], inout c: f32[M, N], inout total: f32[M]) {
      workgroup M by 128, N by 256;
      tile K by 64;
      var acc: f32[M, N] = 0;
      for K { acc = mma(a, b, acc); }
      let x = gate * acc + c;
      c = x;
      atomic total += sum(x, N);
    }"""
    a, b, gate = integers(rng, 133, 24), integers(rng, 301, 24), integers(rng, 301)
    c = integers(rng, 133, 304 * step)[:, : 301 * step : step]
    expected = gate * (a @ b.T) + c
    result, total = compiled.run(source, a=a, b=b, gate=gate, c=c, total=np.zeros(133))
    assert_array_equal(result, expected)
    assert_array_equal(total, expected.sum(1))


@pytest.mark.parametrize("rows", [1, 4, 7])
def test_rows_that_share_a_block_keep_their_accesses_in_order(compiled, rows):
    source = """kernel k(inout x: i32[M, N], out y: i32[M, N]) {
      workgroup M;
      x = x + sum(x, N);
      y = x[N: N - 1 - @N];
    }"""
    x = np.arange(rows * 1024).reshape(rows, 1024)
    expected = x + x.sum(1, keepdims=True)
    np.testing.assert_array_equal(compiled.run(source, x=x), [expected, expected[:, ::-1]])
