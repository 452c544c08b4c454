"""`e2m1` and `e8m0` against ml_dtypes, writes of 4-bit tensors, and the examples that use them."""

import ml_dtypes
import numpy as np
import pytest
from floats import assert_same_bits, evaluate, every_magnitude
from harness import EXAMPLES, assert_rows_close, round_to_bf16, tkwc
from numpy.testing import assert_array_equal

E2M1, E8M0, E4M3 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu, ml_dtypes.float8_e4m3fn


def packed(codes):
    codes = codes.astype(np.uint8) & 15
    return codes[..., ::2] | codes[..., 1::2] << 4


def packed_e2m1(x):
    return packed(x.astype(np.float32).astype(E2M1).view(np.uint8))


def test_every_code_is_read_as_its_value(device):
    source = """kernel k(w: e2m1[N], bits: u8[N], out a: f32[N], out b: bf16[N], out c: f16[N], out d: f32[N],
        out e: bf16[N], out f: f16[N]) {
      workgroup N by 1024;
      let s = bitcast(bits, e8m0);
      a = w; b = w; c = w; d = s; e = w * s; f = w * s;
    }"""
    codes, bits = (grid.ravel().astype(np.uint8) for grid in np.meshgrid(range(16), range(256)))
    w, s = codes.view(E2M1).astype(np.float64), bits.view(E8M0).astype(np.float64)
    with np.errstate(over="ignore"):
        expected = [w, w, w, s, (w * s).astype(np.float32).astype(ml_dtypes.bfloat16), (w * s).astype(np.float16)]
    for actual, wanted in zip(device.run(source, w=packed(codes), bits=bits), expected, strict=True):
        assert_same_bits(actual, wanted.astype(np.float32))


def test_rounding_to_each(device, rng):
    ties = np.concatenate([np.arange(-28, 29) / 4, 1.5 * 2.0 ** np.arange(-127, 128)]).astype(np.float32)
    x = np.concatenate([ties, *(np.nextafter(ties, np.float32(to)) for to in (-np.inf, np.inf))])
    x = np.concatenate([x, every_magnitude(rng, 500), rng.uniform(-7, 7, 500)]).astype(np.float32)
    element, scale = evaluate(device, ["e2m1(x)", "x"], "f32", ["f32", "e8m0"], x=x)
    assert_same_bits(element, np.where(np.isnan(x), 6, x).astype(E2M1).astype(np.float32))
    # ml_dtypes does not saturate, and takes every subnormal above 2⁻¹²⁷ up.
    size = np.where(abs(x) < 1.5 * 2.0**-127, 2.0**-127, np.minimum(abs(x), 2.0**127))
    assert_same_bits(scale, size.astype(E8M0).astype(np.float32))


WRITES = {
    "derived": ("y = x;", 96),
    "an odd length": ("workgroup M, N by 64; y = x;", 75),
    "a byte across workgroups": ("workgroup M, N by 5; y = x;", 22),
    "a mask": ("workgroup M by 2, N by 512; y = x if @N % 3 != 0;", 512),
    "backwards": ("workgroup M by 4, N by 32; y[N: N - 1 - @N] = x[N: N - 1 - @N];", 50),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_of_4_bit_elements_leaves_the_others(device, rng, name):
    body, length = WRITES[name]
    x = rng.integers(-20, 20, (3, length))
    before = rng.integers(0, 16, (3, length + length % 2))
    y = device.run(f"kernel k(x: i32[M, N], out y: i4[M, N]) {{ {body} }}", x=x, y=packed(before))
    before[:, :length] = np.where((np.arange(length) % 3 != 0) | ("if" not in body), x, before[:, :length])
    assert_array_equal(y, packed(before))


def test_a_product_is_written_in_4_bits(device, rng):
    source = "kernel k(a: bf16[M, K], b: e2m1[N, K], out c: e2m1[M, N]) { c = sum(a * b, K) / 8 + 0.125; }"
    a, b = rng.integers(-1, 2, (70, 64)), rng.integers(-4, 5, (96, 64)) / 2
    assert_array_equal(device.run(source, a=a, b=packed_e2m1(b)), packed_e2m1(a @ b.T / 8 + 0.125))


def test_a_program_has_4_bit_temps(hopper, rng):
    source = "program p(x: f32[M, N], out y: f32[M, N]) { temp q: e2m1[M, N] = 1.5; q[M: 0] = x[M: 0]; y = q; }"
    x = rng.uniform(-6, 6, (2, 301)).astype(np.float32)
    assert_array_equal(hopper.run(source, x=x), [x[0].astype(E2M1).astype(np.float32), np.full(301, 1.5)])


def test_quantised_weights_get_no_gradient(ref):
    path = EXAMPLES / "quantised/gemm_mxfp4.tkw"
    result = tkwc("check", path, "--grad", "--device=ref", "--size=M=3", "--size=N=8", "--size=K=64")
    assert result.returncode == 0, result.stderr
    assert "finer steps" in tkwc("grad", path, "--wrt=w").stderr


def in_groups(rng, size):
    """Rows that end within a group, the same with zeros after them, and the largest magnitude of each group."""
    x = round_to_bf16(rng.standard_normal((9, 1160)) * 2.0 ** rng.integers(-4, 5, (9, 1)))
    x[0] = 0
    groups = np.pad(x, [(0, 0), (0, -1160 % size)]).reshape(9, -1, size)
    return x, groups, abs(groups).max(2, keepdims=True)


def rows_of(groups):
    return groups.reshape(9, -1)[:, :1160]


def test_to_fp8(device, rng):
    x, groups, top = in_groups(rng, 128)
    top = np.maximum(top, np.float32(1e-12))
    q, scale = device.run(EXAMPLES / "quantised/to_fp8.tkw", x=x)
    np.testing.assert_allclose(scale, top[..., 0] / 448, rtol=2e-7)
    assert_array_equal(q, rows_of(groups * (448 / top)).astype(E4M3).astype(np.float32))


def test_to_mxfp4(device, rng):
    x, groups, top = in_groups(rng, 32)
    power = 2.0 ** (np.floor(np.log2(np.maximum(top, 2.0**-125))) - 2)
    q, scale = device.run(EXAMPLES / "quantised/to_mxfp4.tkw", x=x)
    assert_array_equal(scale, power[..., 0])
    assert_array_equal(q, packed_e2m1(rows_of(groups / power)))


@pytest.mark.parametrize("overall", [None, 0.25])
def test_to_nvfp4(device, rng, overall):
    x, groups, top = in_groups(rng, 16)
    outer = np.float32(overall or 1)
    inner = (top * (1 / (6 * outer))).astype(E4M3).astype(np.float32)
    q, scale = device.run(EXAMPLES / "quantised/to_nvfp4.tkw", x=x, **({"overall": np.array(outer)} if overall else {}))
    assert_array_equal(scale, inner[..., 0])
    assert_array_equal(q, packed_e2m1(rows_of(groups * (1 / np.where(inner == 0, np.inf, inner * outer)))))


@pytest.mark.parametrize("m", [1, 16])
def test_products_with_quantised_weights(device, rng, m):
    a = round_to_bf16(rng.standard_normal((m, 544)))
    w, scale = rng.uniform(-6, 6, (72, 544)).astype(E2M1).astype(np.float32), 2.0 ** rng.integers(-9, 3, (72, 17))
    c = device.run(EXAMPLES / "quantised/gemm_mxfp4.tkw", a=a, w=packed_e2m1(w), scale=scale)
    assert_rows_close(c, a @ (w * scale.repeat(32, 1)).T, 1)
    w = rng.integers(-128, 128, (72, 544))
    assert_rows_close(
        device.run(EXAMPLES / "quantised/gemm_w8.tkw", a=a, w=w, scale=scale[:, 0]), a @ w.T * scale[:, 0], 1
    )
