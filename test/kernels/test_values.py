"""Types, literals, conversions and functions."""

import numpy as np
import pytest
from harness import KernelError, round_to_bf16
from numpy.testing import assert_allclose, assert_array_equal
from philox import random_bits


def mapped(expression, given="f32", giving="f32"):
    return f"kernel k(x: {given}[N], out y: {giving}[N]) {{ workgroup N by 32; y = {expression}; }}"


@pytest.mark.parametrize("position", ["0", "@N", "x"], ids=["folded", "simplified", "computed"])
def test_integer_division_is_floored(device, position):
    source = f"""kernel k(x: i32[N], out q: i32[N], out r: i32[N], out c: i32[N]) {{
      q = ({position} - 5) / 4; r = ({position} - 5) % 4; c = ceil_div({position} - 5, 4);
    }}"""
    assert [y[0] for y in device.run(source, x=np.arange(8, dtype=np.int32))] == [-2, 3, -1]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x / 0 + x % 0 + ceil_div(x, 0)", [0, 0, 0]),
        ("x + x", [-2, 0, 10]),
        ("x + 4294967296", [2**32 + 2**31 - 1, 2**31, 2**32 + 5]),
        ("x + u32(1)", [2**31, 1 - 2**31, 6]),
        ("x / -1", [1 - 2**31, -(2**31), -5]),
        ("x << 33", [-2, 0, 10]),
        ("u32(x) >> 1", [2**30 - 1, 2**30, 2]),
        ("i8(x)", [-1, 0, 5]),
        ("~x & 6 | 1 ^ 9", [8, 14, 10]),
        ("1 + 2 * 3 << 1 == 14 && !false ? x : 0", [2**31 - 1, -(2**31), 5]),
        ("clamp(x, -3, 3)", [3, -3, 3]),
    ],
)
def test_integers(device, expression, expected):
    x = np.array([2**31 - 1, -(2**31), 5], np.int32)
    assert_array_equal(device.run(mapped(expression, "i32", "i64"), x=x), expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("i8(x)", [2, -2, 127, -128, 0, 127]),
        ("u8(x)", [2, 0, 255, 0, 0, 255]),
        ("e4m3(x)", [2.5, -2.75, 448, -448, np.nan, 448]),
        ("e5m2(x)", [2.5, -3, 1024, -57344, np.nan, 57344]),
        ("f16(x)", [2.5, -2.75, 1000, -np.inf, np.nan, np.inf]),
        ("round(x)", [2, -3, 1000, -1e6, np.nan, np.inf]),
        ("x % 2", [0.5, 1.25, 0, 0, np.nan, np.nan]),
        ("max(x, 0)", [2.5, 0, 1000, 0, np.nan, np.inf]),
        ("min(0, x)", [0, -2.75, 0, -1e6, np.nan, 0]),
        ("f32(isnan(x))", [0, 0, 0, 0, 1, 0]),
        ("bitcast(bitcast(x, u32) & 0x7FFFFFFF, f32)", [2.5, 2.75, 1000, 1e6, np.nan, np.inf]),
    ],
)
def test_floats(device, expression, expected):
    x = np.array([2.5, -2.75, 1000, -1e6, np.nan, np.inf], np.float32)
    assert_array_equal(device.run(mapped(expression), x=x), np.array(expected, np.float32))


def test_bf16_rounds_to_even(device, rng):
    x = np.concatenate([rng.normal(size=99), [1 + 2**-8, 1 + 3 * 2**-8]]).astype(np.float32)
    assert_array_equal(device.run(mapped("x", giving="bf16"), x=x), round_to_bf16(x))


def test_conversions_round_once(device):
    assert device.run(mapped("x", "f64", "bf16"), x=np.array([1 + 2**-8 + 2**-40]))[0] == 1 + 2**-7
    assert device.run(mapped("x", "i64"), x=np.array([2**60 + 2**36 + 1]))[0] == 2**60 + 2**37


def test_functions_constants_and_tuples(device, rng):
    source = """
    const HALF = 1.0 / TWO;
    const TWO = 2;
    fn moments(x, D, T) {
      let mean = sum(x, D) / D;
      return (T(mean), sum((x - mean) * (x - mean), D) / D);
    }
    fn shifted(t, D) { return t[D: @D + 1] else -1; }
    fn store(target, value) { target = value; }
    fn exp(x) { if TWO == 2 { return x * HALF; } return x; }
    kernel k<SWAP = false>(x: f32[N], out y: f32[N], bias: f32 = 0.25) {
      var (a, b) = moments(x, N, f32);
      if SWAP { (a, b) = (b, a); }
      store(y, exp(shifted(x, N)) * a + b + bias);
    }"""
    x = rng.normal(size=11).astype(np.float32)
    half = np.append(x[1:], -1) / 2
    assert_allclose(device.run(source, x=x), half * x.mean() + x.var() + 0.25, atol=1e-5)
    swapped = device.run(source, x=x, bias=1, defines={"SWAP": True})
    assert_allclose(swapped, half * x.var() + x.mean() + 1, atol=1e-5)


def test_contextual_words_are_names(device):
    source = """kernel k(tile: f32[by], out: f32, inout order: f32[by],) {
      workgroup by by 4;
      let schedule = tile * out;
      order += schedule;
    }"""
    x = np.arange(6, dtype=np.float32)
    assert_array_equal(device.run(source, tile=x, out=2, order=x, outputs=["order"]), 3 * x)


def test_uniform_is_philox(device):
    assert random_bits(0, 0) == 0x6627E8D5  # Random123's known answer for a zero key and counter.
    n = [0, 1, 2, 3, 4, 2**40 + 5, -3]
    seed = 2**35 + 7
    y = device.run(mapped(f"uniform({seed}, x)", "i64"), x=np.array(n))
    assert_array_equal(y, (random_bits(seed, n) >> 8) / 2**24)


@pytest.mark.parametrize("start", ["0", "@M * 64", "@M * N", "offset - @M"])
def test_neighbours_share_a_run_of_philox(device, start):
    source = f"""kernel k(out y: f32[M, N], offset: i64) {{
      workgroup M by 2, N by 512;
      y = uniform(9, {start} + @N);
    }}"""
    starts = [eval(start.replace("@", ""), {"M": m, "N": 524, "offset": -6}) for m in range(3)]
    expected = [(random_bits(9, first + np.arange(524)) >> 8) / 2**24 for first in starts]
    assert_array_equal(device.run(source, sizes={"M": 3, "N": 524}, offset=-6), expected)


@pytest.mark.parametrize(("element", "expected"), [("u4", [1, 15, 8, 7]), ("i4", [1, -1, -8, 7])])
def test_four_bit_tensors(device, element, expected):
    assert_array_equal(device.run(mapped("x", element, "i32"), x=np.array([0xF1, 0x78], np.uint8)), expected)


def test_assert_skips_absent_elements(device):
    source = 'kernel k(x: f32[N], out y: f32[N]) { workgroup N by 8; assert(x > 0, "positive"); y = x; }'
    assert_array_equal(device.run(source, x=np.ones(5, np.float32)), np.ones(5))
    with pytest.raises(KernelError, match=r"(?i)assert"):
        device.run(source, x=np.array([1, 0, 1], np.float32))


def test_reference_prints_present_elements(ref):
    ref.run('kernel k(x: f32[B, N]) { workgroup B, N by 8; print("x", x, x > 1); }', x=np.array([[0.5, 2]]))
    assert ref.output.splitlines() == ["x [B=0, N=0] 0.5 false", "x [B=0, N=1] 2 true"]


def test_inline_ptx_without_inputs(compiled):
    source = mapped('x + ptx(f32, "mov.f32 $0, 0f40E00000;")')
    np.testing.assert_array_equal(compiled.run(source, x=np.arange(3.0)), [7, 8, 9])


def test_reference_refuses_inline_ptx(ref):
    with pytest.raises(KernelError, match="inline PTX"):
        ref.run(mapped('ptx(f32, "neg.f32 $0, $1;", x)'), x=np.ones(2))


@pytest.mark.parametrize(("expression", "arms"), [("f64(x)", (1, 0)), ("x ? f64(3) : f64(-0.5)", (3, -0.5))])
def test_doubles_that_share_their_low_word_narrow_each_for_itself(device, rng, expression, arms):
    source = f"""
    kernel k(x: bool[M, N], out y: f16[M, V]) {{
      dim V = 2 * N;
      workgroup N by 4, M by 229;
      y[V: @N * 2 + 1] = {expression};
    }}"""
    x = rng.random((459, 3))[:, ::2] < 0.5
    np.testing.assert_array_equal(device.run(source, x=x)[:, 1::2], np.where(x, *arms))


@pytest.mark.parametrize(("width", "value"), [(128, "dot(a, b, K)"), (176, "dot(a, b, K)"), (8192, "x")])
@pytest.mark.parametrize(
    "condition",
    ["@N <= 3 * @M - low", "(@N > @M - low) & (@N < 2 * @M + 5) & (@N <= N - @M)", "(@N >= 29 * @M) & (@N % 3 != 1)"],
)
def test_a_band_starts_and_ends_at_any_register(compiled, width, value, condition):
    source = f"""
    kernel k(a: f16[M, K], b: f16[N, K], x: f32[M, N], low: i32, out y: f32[M, N]) {{
      workgroup M by {64 if "dot" in value else 1}, N by {width};
      y = {condition.replace("&", "&&")} ? {value} : -1;
    }}"""
    rows, columns = 200, width + 50
    m, n = np.ogrid[:rows, :columns]
    present = eval(condition.replace("@M", "m").replace("@N", "n"), {"m": m, "n": n, "N": columns, "low": 37})
    a, b = np.full((rows, 16), 0.25), np.full((columns, 16), 0.25)
    y = compiled.run(source, a=a, b=b, x=np.ones((rows, columns)), low=37)
    np.testing.assert_array_equal(y, np.where(present, 1, -1))
