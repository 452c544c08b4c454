"""mxfp8, mxfp4 and nvfp4 products, written as ordinary maths, reach Blackwell's block-scaled instructions."""

import re

import numpy as np
import pytest
from harness import Device, tkwc
from test_assembly import SPILLS, report_on
from test_assembly import pytestmark as needs_ptxas

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
# The elements, the scales, how many share one, and the instruction's kind.
FORMATS = {
    "mxfp8": ("e4m3", "e8m0", 32, "mxf8f6f4"),
    "mxfp4": ("e2m1", "e8m0", 32, "mxf4"),
    "nvfp4": ("e2m1", "e4m3", 16, "mxf4nvf4"),
}
each_target = pytest.mark.parametrize("target", ["sm_100a", "sm_120a"])


def source(format, tiles=(128, 128, 128), function="abs"):
    element, scale, block, _ = FORMATS[format]
    sa, sb = (f"{function if scale == 'e4m3' else ''}({name}[G: @K / {block}])" for name in ("sa", "sb"))
    return f"""kernel k(a: {element}[M, K], sa: {scale}[M, G], b: {element}[N, K], sb: {scale}[N, G],
                        out c: f32[M, N]) {{
      workgroup M by {tiles[0]}, N by {tiles[1]};
      tile K by {tiles[2]};
      var acc: f32[M, N] = 0;
      for K {{ acc += dot(a * {sa}, {sb} * b, K); }}
      c = acc;
    }}"""


def packed(codes):
    return (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)


def operand(rng, format, rows, depth):
    """As it is stored, its scales, and the values that those stand for. The scales go on past the end, as NaNs."""
    element, scale, block, _ = FORMATS[format]
    codes = rng.integers(0, 16, (rows, depth))
    stored = E2M1[codes] if element == "e4m3" else packed(codes)
    scales = 2.0 ** rng.integers(-1, 2, (rows, 32))
    scales *= rng.choice([1, -1.5], scales.shape) if scale == "e4m3" else 1
    scales[:, -(-depth // block) :] = np.nan
    return stored, scales, E2M1[codes] * np.abs(scales).repeat(block, axis=1)[:, :depth]


def check(device, rng, format, kernel, shape=(200, 136, 352)):
    (a, sa, left), (b, sb, right) = (operand(rng, format, rows, shape[2]) for rows in shape[:2])
    module = device.compile(kernel)
    np.testing.assert_array_equal(device.run(module, a=a, sa=sa, b=b, sb=sb, outputs=["c"]), left @ right.T)
    return module.read_text()


@each_target
@pytest.mark.parametrize("format", FORMATS)
def test_formats(tmp_path, rng, target, format):
    ptx = check(Device("sim", target, tmp_path), rng, format, source(format))
    assert f"kind::{FORMATS[format][3]}.block_scale" in ptx


@pytest.mark.parametrize(
    ("target", "format", "tiles"),
    [("sm_100a", "mxfp4", (128, 256, 256)), ("sm_100a", "mxfp8", (48, 200, 64)), ("sm_120a", "mxfp4", (16, 72, 96))],
    ids=str,
)
def test_tiles(tmp_path, rng, target, format, tiles):
    assert "block_scale" in check(Device("sim", target, tmp_path), rng, format, source(format, tiles))


@each_target
def test_threads_pack_rows_that_no_copy_can_take(tmp_path, rng, target):
    check(Device("sim", target, tmp_path), rng, "mxfp4", source("mxfp4", (32, 32, 64)), (40, 24, 70))


def test_threads_pack_an_operand_that_is_stored_transposed(tmp_path, rng):
    (a, sa, left), (b, sb, right) = (operand(rng, "mxfp4", 64, 128) for _ in range(2))
    codes = np.stack([b & 15, b >> 4], axis=2).reshape(64, 128).T
    kernel = source("mxfp4", (64, 64, 64)).replace("b: e2m1[N, K]", "b: e2m1[K, N]")
    c = Device("sim", "sm_120a", tmp_path).run(kernel, a=a, sa=sa, b=packed(codes), sb=sb)
    np.testing.assert_array_equal(c, left @ right.T)


@each_target
def test_two_kinds_of_8_bit_float(tmp_path, rng, target):
    kernel = source("mxfp8", (64, 64, 64)).replace("b: e4m3", "b: e5m2")
    assert "block_scale" in check(Device("sim", target, tmp_path), rng, "mxfp8", kernel, (40, 24, 96))


@pytest.mark.parametrize(
    ("target", "format", "operands"),
    [
        ("sm_100a", "nvfp4", "a * SA * (f32(N) / N * 4), 0.25 * SB * b"),
        ("sm_120a", "nvfp4", "a * (SA * 2), SB * b * 0.5"),
        ("sm_100a", "mxfp8", "bf16(a * SA), bf16(SB * b)"),
    ],
)
def test_other_spellings(tmp_path, rng, target, format, operands):
    sa, sb = re.search(r"dot\(a \* (.*), (.*) \* b", source(format)).groups()
    kernel = source(format).replace(f"a * {sa}, {sb} * b", operands.replace("SA", sa).replace("SB", sb))
    assert "block_scale" in check(Device("sim", target, tmp_path), rng, format, kernel, (130, 24, 352))


def test_a_scale_that_may_be_negative_stays_with_the_threads(tmp_path):
    (tmp_path / "k.tkw").write_text(source("nvfp4", (32, 32, 64), function=""))
    report = tkwc("explain", tmp_path / "k.tkw", "--target", "sm_120a").stdout
    assert "multiply by the `abs` of the scale" in report
    assert "m16n8k64" not in report


@needs_ptxas
@each_target
def test_assembles_cleanly(tmp_path, target):
    report = report_on(Device("ref", target, tmp_path).compile(source("nvfp4")), target, "k_0")
    assert "warning" not in report
    assert not SPILLS.search(report), report
