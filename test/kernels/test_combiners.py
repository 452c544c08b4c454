"""Reductions and scans by a program's own function, and scans from the far end."""

import numpy as np
import pytest
from harness import EXAMPLES, KernelError, assert_rows_close, round_to_bf16, tkwc
from numpy.testing import assert_allclose, assert_array_equal

# Affine maps of integers that wrap: exact, and any change of order shows.
AFFINE = """fn then(f, g) {
  let (a, b) = f;
  let (c, d) = g;
  return (a * c, b * c + d);
}
kernel k<BACK = false>(a: u32[M, N], b: u32[M, N], h0: u32[M], out h: u32[M, N], out last: u32[M]) { BODY }"""
MATHS = "(_, h) = scan(then, (a, b), N, (1, h0), BACK); (_, last) = reduce(then, (a, b), N, (1, h0), BACK);"
STEPS = """workgroup M by 2; tile N by 24;
  var state: u32[M] = h0;
  for N HEADING {
    (_, h) = scan(then, (a, b), N, (1, state), BACK);
    (_, state) = reduce(then, (a, b), N, (1, state), BACK);
  }
  last = state;"""


def recurrence(a, b, state, back):
    h = np.zeros_like(b)
    for i in range(a.shape[1])[:: -1 if back else 1]:
        h[:, i] = state = state * a[:, i] + b[:, i]
    return h, state


def words(rng, *shape):
    return rng.integers(0, 2**32, shape, np.uint32) | 1


@pytest.mark.parametrize(
    ("body", "width", "back"),
    [
        (MATHS, 37, True),
        (MATHS, 0, False),
        ("workgroup M; " + MATHS, 2500, True),
        ("tile N by 1024; " + MATHS, 2500, False),
        ("tile N by 64; " + MATHS, 150, True),
        (STEPS.replace("HEADING", "reversed"), 100, True),
        (STEPS.replace("HEADING", "").replace(" by 24", ""), 5, False),
    ],
    ids=["maths", "empty", "across waves", "derived steps", "derived steps back", "written steps", "unit steps"],
)
def test_a_recurrence(device, rng, body, width, back):
    a, b, h0 = words(rng, 3, width), words(rng, 3, width), words(rng, 3)
    results = device.run(AFFINE.replace("BODY", body), a=a, b=b, h0=h0, defines={"BACK": back})
    for result, expected in zip(results, recurrence(a, b, h0, back), strict=True):
        assert_array_equal(result, expected)


def test_where_and_printing(device, rng):
    source = AFFINE.replace("BODY", STEPS.replace("HEADING", "where (@N + @M) % 3 != 0"))
    device.call(device.path_of(source), "--emit", "tkw")
    a, b, h0 = words(rng, 3, 70), words(rng, 3, 70), words(rng, 3)
    present = np.add.outer(np.arange(3), np.arange(70)) % 3 != 0
    expected, expected_last = recurrence(np.where(present, a, 1), np.where(present, b, 0), h0, False)
    for text in source, device.output:
        h, last = device.run(text, a=a, b=b, h0=h0)
        assert_array_equal(h[present], expected[present])
        assert_array_equal(last, expected_last)


WELFORD = """fn merge(n, mean, m2, k, other, s2) {
  let (delta, share) = (other - mean, f32(k) / (n + k));
  return (n + k, mean + delta * share, m2 + s2 + delta * delta * n * share);
}
kernel k(x: f32[M, N], out variance: f32[M]) {
  CUT
  let (n, _, m2) = reduce(merge, (i32(1), x, 0.0), N, (0, 0, 0));
  variance = m2 / n;
}"""


def test_mixed_types_with_no_identity(device, rng):
    """Two empty parts would give 0 / 0, so padding must never reach the function."""
    x = (100 + rng.standard_normal((3, 700))).astype(np.float32)
    assert_allclose(device.run(WELFORD.replace("CUT", "tile N by 512;"), x=x), x.astype(float).var(1), rtol=1e-4)


@pytest.mark.parametrize(("cut", "width"), [("workgroup M;", 2100), ("tile N by 32;", 70), ("", 9000)])
def test_built_in_scans_from_the_far_end(device, rng, cut, width):
    source = f"""kernel k(x: i32[M, N], out sums: i32[M, N], out least: i32[M, N]) {{
      {cut} sums = cumsum(x, N, true); least = cummin(x + @N, N, true);
    }}"""
    x = rng.integers(-99, 99, (2, width), np.int32)
    sums, least = device.run(source, x=x)
    assert_array_equal(sums, x[:, ::-1].cumsum(1)[:, ::-1])
    assert_array_equal(least, np.minimum.accumulate((x + np.arange(width))[:, ::-1], 1)[:, ::-1])


def test_built_in_functions_and_defaults_combine_too(ref, rng):
    source = """fn both(p, q, pick = min, unused = 0) { let (a, b) = p; let (c, d) = q; return (a + c, pick(b, d)); }
    kernel k(x: i32[N], out y: i32[N], out total: i32[], out least: i32[]) {
      y = scan(max, x, N, 3);
      (total, least) = reduce(both, (x, x), N, (0, 99));
    }"""
    x = rng.integers(-50, 50, 20)
    y, total, least = ref.run(source, x=x)
    assert_array_equal(y, np.maximum.accumulate(x).clip(3))
    assert (total, least) == (x.sum(), x.min())


def test_waves_that_take_turns_down_the_columns_do_not_each_hold_the_tile(hopper, rng):
    source = AFFINE.replace("[M, N]", "[N, M]").replace("BODY", "workgroup M by 128; dim N = 64; " + MATHS)
    a, b, h0 = words(rng, 64, 128), words(rng, 64, 128), words(rng, 128)
    assert "warning" not in tkwc(hopper.path_of(source), "--emit=ir", "--target=sm_90a").stderr
    h, last = hopper.run(source, a=a, b=b, h0=h0)
    for actual, expected in zip((h.T, last), recurrence(a.T, b.T, h0, False), strict=True):
        assert_array_equal(actual, expected)


def test_both_directions_at_once(sim, rng):
    source = "kernel k(x: i32[M, N], out y: i32[M, N]) { y = cumsum(x, N) - cumsum(x, N, true); }"
    x = rng.integers(-99, 99, (2, 5000), np.int32)
    assert_array_equal(sim.run(source, x=x), x.cumsum(1) - x[:, ::-1].cumsum(1)[:, ::-1])


DECAY = """fn then(a, b, c, d) { return (a * c, b * c + d); }
kernel k(a: f32[M, N], b: f32[N], h0: f32[M], out h: f32[M, N]) { BODY }"""


@pytest.mark.parametrize(
    "source",
    [
        DECAY.replace("BODY", "(_, h) = scan(then, (sigmoid(a), b), N, (1, h0));"),
        DECAY.replace("BODY", "let (p, q) = scan(then, (a, b), N, (h0, 0), true); h = p + q * q;"),
        DECAY.replace("BODY", "let (_, q) = reduce(then, (sigmoid(a), b), N, (1, h0), true); h = q * b;"),
        DECAY.replace(
            "BODY", "h = cumsum(a, N, true) + cumprod(a, N, true) + cummin(a * b, N, true) + cummax(a, N, true);"
        ),
        WELFORD.replace("CUT", ""),
    ],
    ids=["scan", "reversed", "reduce", "built in", "welford"],
)
def test_derivatives(ref, source):
    ref.check(source, sizes={"M": 3, "N": 7}, flags=["--grad"])
    assert ref.output.startswith("ok: the derivatives of ")


@pytest.mark.parametrize(
    ("function", "call", "message"),
    [
        ("fn f(a, b) { return a + b; }", "scan(f, (x, x), N, 0)", "the start has 1 values, but each element has 2"),
        ("fn f(a, b) { return (a, b); }", "scan(f, x, N, 0)", "what `f` returns has 2 values"),
        ("fn f(a) { return a; }", "scan(f, x, N, 0)", "cannot combine two elements"),
        ("fn f(a, b) { return a + b; }", "scan(f, x, N, x)", "cannot lie along `N`"),
        ('fn f(a, b) { print("a", a); return b; }', "scan(f, x, N, 0)", "can only compute with them"),
        ("", "scan(x, x, N, 0)", "expected a function"),
        ("", "scan(exp, x, N, 0)", "`exp` cannot combine two elements"),
        ("", "scan(max, x, N, N, 0)", "must be a constant `true` or `false`"),
        ("", "x + max", "found the built-in function `max`"),
    ],
)
def test_errors(ref, function, call, message):
    with pytest.raises(KernelError, match=message):
        ref.compile(f"{function} kernel k(x: f32[N], out y: f32[N]) {{ y = {call}; }}")


def test_selective_scan(device, rng):
    x, b, c = (round_to_bf16(rng.standard_normal((2, 21, last))) for last in (70, 16, 16))
    dt, a, skip = round_to_bf16(rng.random(x.shape) / 4), -8 * rng.random((70, 16)), rng.standard_normal(70)
    expected, state = skip * x, np.zeros((2, 70, 16))
    for t in range(21):
        state = np.exp(dt[:, t, :, None] * a) * state + (dt * x)[:, t, :, None] * b[:, t, None]
        expected[:, t] += (state * c[:, t, None]).sum(-1)
    y = device.run(EXAMPLES / "sequence/selective_scan.tkw", x=x, dt=dt, a=a, b=b, c=c, skip=skip)
    assert_rows_close(y, expected, 1)
