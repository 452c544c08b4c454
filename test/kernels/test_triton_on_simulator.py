"""Triton's code for Blackwell is known to work on the hardware, so it must run on the simulator and be right.

No such card has run our own code. This is the check of the simulator that does not rest on our reading of the manual.
"""

import importlib
import os

import numpy as np
import pytest
from harness import Device, round_to_bf16
from test_block_scales import E2M1
from test_examples import integers


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    # CI installs Triton, so there its absence is a failure.
    if not os.environ.get("CI"):
        pytest.importorskip("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", os.environ.get("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton"))))
        yield importlib.import_module("triton_peers")


def run(folder, output, shape, capability=100, **inputs):
    """Under several seeds, which must agree."""
    device = Device("sim", f"sm_{capability}a", folder)
    sizes = {f"{output}{axis}": extent for axis, extent in enumerate(shape)}
    first, *others = (
        device.run(folder / "peer.ptx", outputs=[output], sizes=sizes, flags=["--seed", seed], **inputs)
        for seed in range(3)
    )
    for other in others:
        np.testing.assert_array_equal(other, first)
    return first


@pytest.mark.parametrize(
    ("type", "tile", "roles", "by_rows", "warps"),
    [
        ("bf16", (128, 128, 64), True, True, 4),
        ("f16", (64, 64, 32), False, False, 4),
        ("e4m3", (128, 64, 64), False, False, 8),
        ("f32", (64, 32, 8), False, True, 8),
    ],
    ids=str,
)
def test_gemm(peers, tmp_path, rng, type, tile, roles, by_rows, warps):
    rows, columns, depth = tile
    a, b = integers(rng, 2 * rows, 7 * depth), integers(rng, columns, 7 * depth)
    matrices = {
        "a": peers.Matrix(type, (rows, depth)),
        "b": peers.Matrix(type, (columns, depth) if by_rows else (depth, columns)),
        "c": peers.Matrix("f32", (rows, columns), written=True),
    }
    constants = {"K": 7 * depth, "BM": rows, "BN": columns, "BK": depth, "ROLES": roles, "B_BY_ROWS": by_rows}
    ptx = peers.module_of(peers.gemm, tmp_path / "peer.ptx", matrices, constants, blocks=2, num_warps=warps)
    assert "tcgen05.mma" in ptx
    c = run(tmp_path, "c", (2 * rows, columns), a=a, b=b if by_rows else b.T.copy())
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize("rows", [256, 128])
def test_gemm_on_a_pair_of_blocks(peers, tmp_path, rng, rows):
    a, b = integers(rng, rows, 192), integers(rng, 192, 128)
    matrices = {
        "a": peers.Matrix("bf16", (rows, 64), halved=0),
        "b": peers.Matrix("bf16", (64, 128), halved=1),
        "c": peers.Matrix("f32", (rows, 128), written=True, halved=0),
    }
    ptx = peers.module_of(peers.paired_gemm, tmp_path / "peer.ptx", matrices, {"K": 192}, num_ctas=2)
    assert "tcgen05.mma.cta_group::2" in ptx
    np.testing.assert_array_equal(run(tmp_path, "c", (rows, 128), a=a, b=b), a @ b)


@pytest.mark.parametrize(("rows", "roles"), [(128, True), (64, False)])
def test_attention(peers, tmp_path, rng, rows, roles):
    q, k, v = (round_to_bf16(rng.standard_normal((n, 64)) / 2) for n in (rows, 320, 320))
    matrices = {name: peers.Matrix("bf16", (rows if name == "q" else 64, 64)) for name in "qkv"}
    matrices["o"] = peers.Matrix("f32", (rows, 64), written=True)
    constants = {"KEYS": 320, "BM": rows, "BN": 64, "D": 64, "ROLES": roles}
    assert "tcgen05.st" in peers.module_of(peers.attention, tmp_path / "peer.ptx", matrices, constants)
    weights = np.exp2(q.astype(np.float64) @ k.T)
    weights /= weights.sum(1, keepdims=True)
    o = run(tmp_path, "o", q.shape, q=q, k=k, v=v)
    # Each weight is rounded to bf16.
    assert np.all(np.abs(o - weights @ v) <= 2**-8 * (weights @ np.abs(v)))


def scaled_operand(rng, kind, steps):
    """128 rows as they are stored, their scales likewise, and the values that those stand for."""
    if kind == "mxfp8":
        stored = values = integers(rng, 128, 128 * steps)
    else:
        codes = rng.integers(0, 16, (128, 256 * steps))
        stored, values = (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8), E2M1[codes]
    block = 16 if kind == "nvfp4" else 32
    exponents = rng.integers(-1, 2, (128, values.shape[1] // block))
    factors = 2.0**exponents * (rng.choice([1, 1.5], exponents.shape) if kind == "nvfp4" else 1)
    scales = factors if kind == "nvfp4" else (exponents + 127).astype(np.uint8)
    return stored, scales, values * factors.repeat(block, axis=1)


def in_tiles(scales):
    """Each four scales of all 128 rows in 512 bytes, as two rows of 256."""
    return scales.reshape(4, 32, -1, 4).transpose(2, 1, 0, 3).reshape(1, 1, -1, 2, 256).copy()


@pytest.mark.parametrize(
    ("kind", "capability", "tiled", "instruction"),
    [
        ("mxfp8", 100, True, "tcgen05.cp"),
        ("mxfp8", 100, False, "kind::mxf8f6f4"),
        ("mxfp4", 100, True, "kind::mxf4"),
        ("nvfp4", 100, True, "kind::mxf4nvf4"),
        ("mxfp8", 120, False, "kind::mxf8f6f4"),
        ("mxfp4", 120, False, "scale_vec::2X"),
        ("nvfp4", 120, False, "scale_vec::4X"),
    ],
)
def test_block_scaled_product(peers, tmp_path, rng, kind, capability, tiled, instruction):
    steps = 4
    (a, a_scales, left), (b, b_scales, right) = (scaled_operand(rng, kind, steps) for _ in range(2))
    count = a_scales.shape[1] // steps
    operand = peers.Matrix("e4m3" if kind == "mxfp8" else "u8", (128, 128))
    scales = peers.Matrix("e4m3" if kind == "nvfp4" else "u8", (1, 1, count // 4, 2, 256) if tiled else None)
    matrices = {"a": operand, "b": operand, "a_scales": scales, "b_scales": scales}
    matrices["c"] = peers.Matrix("f32", (128, 128), written=True)
    constants = {"STEPS": steps, "FORMAT": "e4m3" if kind == "mxfp8" else "e2m1", "SCALES": count, "TILED": tiled}
    ptx = peers.module_of(
        peers.scaled_gemm, tmp_path / "peer.ptx", matrices, constants, capability=capability, num_stages=3
    )
    assert instruction in ptx
    if tiled:
        a_scales, b_scales = in_tiles(a_scales), in_tiles(b_scales)
    c = run(tmp_path, "c", (128, 128), capability, a=a, b=b, a_scales=a_scales, b_scales=b_scales)
    np.testing.assert_array_equal(c, left @ right.T)
