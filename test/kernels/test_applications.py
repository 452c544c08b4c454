"""Whole kernels unlike the examples, in which several features have to work together."""

import numpy as np
from harness import Device
from numpy.testing import assert_array_equal


def small(rng, *shape):
    """Integers whose products and sums every type here holds exactly."""
    return rng.integers(-2, 3, shape).astype(np.float32)


def test_convolution_with_a_halo(device, rng):
    source = """kernel k(x: bf16[H, W, C], w: bf16[F, R, S, C], out y: f32[H, W, F]) {
      workgroup W by 16, H by 4, F by 32;
      tile R, S, C by 16;
      var acc: f32[H, W, F] = 0;
      for R, S, C { acc = mma(x[H: @H + @R - 1, W: @W + @S - 1], w, acc); }
      y = acc;
    }"""
    x, w = small(rng, 5, 18, 24), small(rng, 8, 3, 3, 24)
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    expected = sum(padded[r : r + 5, s : s + 18] @ w[:, r, s].T for r in range(3) for s in range(3))
    assert_array_equal(device.run(source, x=x, w=w), expected)


def test_chunked_linear_attention(device, rng):
    source = """kernel k(q: f16[L, D], key: f16[L, D], v: f16[L, E], out o: f32[L, E]) {
      tile L by 64;
      dim J like L;
      var state: f32[D, E] = 0;
      for L {
        let s = @J <= @L ? dot(q, key[L: @J], D) : 0.0;
        o = mma(f16(s), v[L: @J], dot(q, f16(state), D));
        state = mma(key, v, state);
      }
    }"""
    q, key, v = small(rng, 150, 16), small(rng, 150, 16), small(rng, 150, 32)
    assert_array_equal(device.run(source, q=q, key=key, v=v), np.tril(q @ key.T) @ v)


def test_causal_backward_products(device, rng):
    source = """kernel k(q: f16[M, D], key: f16[N, D], inout dq: f32[M, D], out dk: f32[N, D]) {
      workgroup N by 64;
      tile M by 64;
      var acc: f32[N, D] = 0;
      for M where @N <= @M {
        let ds = f16(dot(q, key, D));
        acc = mma(ds, q, acc);
        atomic dq += dot(ds, key, N);
      }
      dk = acc;
    }"""
    q, key = small(rng, 140, 32), small(rng, 100, 32)
    dq, dk = device.run(source, q=q, key=key, dq=np.zeros_like(q))
    ds = np.tril(q @ key.T)
    assert_array_equal(dq, ds @ key)
    assert_array_equal(dk, ds.T @ q)


def test_paged_scores_ignore_what_follows_the_end(device, rng):
    source = """kernel k(
        q: f16[G, D], cache: f16[PAGE, ROW, D], pages: i32[B, SLOT], lengths: i32[B], out o: f32[B, G]) {
      dim ROW = 16;
      dim N = lengths upto SLOT * ROW;
      workgroup B;
      tile N by 64;
      var total: f32[G] = 0;
      for N { total += sum(dot(q, cache[PAGE: pages[SLOT: @N / ROW], ROW: @N % ROW], D), N); }
      o = total;
    }"""
    q, cache = small(rng, 4, 32), small(rng, 12, 16, 32)
    pages, lengths = rng.permutation(12).reshape(2, 6), np.array([70, 0])
    cache[pages[0, 4], 6:] = cache[pages[0, 5]] = cache[pages[1]] = np.nan
    expected = [q @ cache[row].reshape(-1, 32)[:length].sum(0) for row, length in zip(pages, lengths, strict=True)]
    assert_array_equal(device.run(source, q=q, cache=cache, pages=pages, lengths=lengths), expected)


def test_bitonic_sort(device, rng):
    source = """kernel k(x: f32[N], out y: f32[N]) {
      var v = x;
      var run: i64 = 2;
      while run <= N {
        var gap = run / 2;
        while gap > 0 {
          let other = v[N: @N ^ gap];
          v = ((@N & run) == 0) == ((@N & gap) == 0) ? min(v, other) : max(v, other);
          gap = gap / 2;
        }
        run *= 2;
      }
      y = v;
    }"""
    x = rng.standard_normal(1024, dtype=np.float32)
    assert_array_equal(device.run(source, x=x), np.sort(x))


def test_an_operand_changes_while_its_product_is_in_flight(device, rng):
    source = """kernel k(x: f16[M, K], w: f16[T, N, K], out c: f32[M, N]) {
      tile T;
      var h: f16[M, K] = x;
      var acc: f32[M, N] = 0;
      for T { acc = mma(h, w, acc); h = h * 0.5; }
      c = acc;
    }"""
    x, w = small(rng, 64, 64), small(rng, 3, 64, 64)
    assert_array_equal(device.run(source, x=x, w=w), sum(x / 2**t @ w[t].T for t in range(3)))


def test_a_pipelined_loop_of_no_steps_reads_nothing(device, rng):
    source = """kernel k(a: f16[R, M, K], b: f16[R, N, K], bias: f32[R], out c: f32[M, N], first: i32) {
      workgroup M by 64, N by 64;
      tile R;
      var acc: f32[M, N] = 1;
      var total: f32 = 0;
      for R where @R >= first { total += bias; acc = mma(a, b, acc); }
      c = acc + total;
    }"""
    c = device.run(source, a=small(rng, 3, 200, 64), b=small(rng, 3, 64, 64), bias=small(rng, 3), first=5000)
    assert_array_equal(c, np.ones((200, 64)))


def test_a_barrier_between_the_products_of_a_step(device, rng):
    source = """kernel k(q: f16[M, D], a: f16[N, D], b: f16[N, D], inout z: f32[M]) {
      workgroup M by 128;
      tile N by 64;
      for N {
        let s = dot(q, a, D);
        let before = z;
        let u = dot(q, b, D);
        z = before + sum(s * u, N);
      }
    }"""
    q, a, b, z = small(rng, 128, 64), small(rng, 200, 64), small(rng, 200, 64), small(rng, 128)
    assert_array_equal(device.run(source, q=q, a=a, b=b, z=z), z + (q @ a.T * (q @ b.T)).sum(1))


def test_a_neighbour_multicasts_while_shared_memory_holds_other_tiles(device, rng):
    source = """kernel k(x: f32[M, D], a: f16[M, K], b: f16[N, K], out t: f32[D, M], out c: f32[M, N]) {
      workgroup M by 64;
      tile K by 64;
      t = x;
      var acc: f32[M, N] = 0;
      for K { acc = mma(a, b, acc); }
      c = acc;
      schedule sm_90a { producer off; cluster M by 2; }
    }"""
    x, a, b = small(rng, 128, 256), small(rng, 128, 320), small(rng, 64, 320)
    t, c = device.run(source, x=x, a=a, b=b)
    assert_array_equal(t, x.T)
    assert_array_equal(c, a @ b.T)


def test_a_mask_hides_nan_in_the_offset_of_an_exponential(device):
    source = """kernel k(a: f16[M, K], b: f16[N, K], offset: f32[M], out c: f32[M, N]) {
      c = @M < 10 ? exp(dot(a, b, K) * 0.125 - max(offset, -1e30)) : 0.0;
    }"""
    offset = np.where(np.arange(64) < 10, 0, np.nan)
    c = device.run(source, a=np.zeros((64, 32)), b=np.zeros((16, 32)), offset=offset)
    assert_array_equal(c, np.broadcast_to(offset[:, None] == 0, (64, 16)))


def test_a_chain_of_thousands_of_operations(tmp_path):
    steps = 4000
    body = "v = v * 3 + 1; w = -w + 1;\n" * steps
    source = f"""kernel k(x: i32[N], out y: i32[N], out z: f32[N]) {{
      workgroup N by 32;
      var v = x;
      var w = f32(x);
      {body}
      y = v;
      z = w;
    }}"""
    x = np.arange(5, dtype=np.int32)
    expected = x
    for _ in range(steps):
        expected = expected * 3 + 1
    y, z = Device("sim", "sm_90a", tmp_path).run(source, x=x)
    assert_array_equal(y, expected)
    assert_array_equal(z, x)


def test_a_padded_operand_keeps_its_registers_while_another_product_runs(device, rng):
    source = """kernel k(a: e5m2[N, P], b: f16[M, N], c: f32[N, M], d: bf16[M, P], out y: f32[G, P, N]) {
      workgroup M by 4, N by 229, P by 64;
      let first = dot(bf16(a), bf16(b), N);
      let second = dot(c, f32(d), M);
      y[G: group(M)] = mma(bf16(f32(b)), bf16(f32(i32(first) % 13 - 6)), second);
    }"""
    a, b, c, d = small(rng, 229, 120), small(rng, 4, 229), small(rng, 229, 4), small(rng, 4, 120)
    y = device.run(source, a=a, b=b, c=c, d=d, sizes={"G": 1})
    assert_array_equal(y[0], (c @ d + b.T @ (b @ a % 13 - 6)).T)


def test_short_dimensions_on_every_side_of_a_product(device, rng):
    """Each pair is fused and then padded. The vector and the second sum see one fused dimension too."""
    source = """kernel k(
        a: f16[P, Q, R, S], b: f16[F, G, R, S], bias: f32[Q], out c: f32[P, Q, F, G], inout total: f32[F, G]) {
      workgroup P by 5, Q by 7;
      let z = dot(a, b, R, S) + bias;
      c = z;
      atomic total += sum(z, P, Q);
    }"""
    a, b, bias = small(rng, 7, 10, 3, 7), small(rng, 3, 9, 3, 7), small(rng, 10)
    c, total = device.run(source, a=a, b=b, bias=bias, total=np.zeros((3, 9)))
    expected = np.einsum("pqrs,fgrs->pqfg", a, b) + bias[:, None, None]
    assert_array_equal(c, expected)
    assert_array_equal(total, expected.sum((0, 1)))
