"""On Blackwell, our main loops take no more instructions for the same products than Triton's shortest."""

import importlib

from harness import Device
from test_blackwell import ATTENTION, GEMM, HEADS
from test_triton_on_simulator import peers  # noqa: F401

LOADS = {"UTMALDG": 2}


def count(module, target, entry, *roles):
    return importlib.import_module("sass").per_step(module, target, entry, roles)


def ours(folder, path, target, defines, *roles):
    return count(Device("ref", target, folder).compile(path, defines=defines), target, f"{path.stem}_0", *roles)


def tritons_gemm(triton, folder, capability, columns, *roles):
    matrices = {"a": triton.Matrix("bf16", (128, 64)), "b": triton.Matrix("bf16", (columns, 64))}
    matrices["c"] = triton.Matrix("bf16", (128, columns), written=True)
    constants = {"K": 8192, "BM": 128, "BN": columns, "BK": 64, "ROLES": capability == 100, "B_BY_ROWS": True}
    triton.module_of(triton.gemm, folder / "peer.ptx", matrices, constants, capability=capability, num_stages=3)
    return count(folder / "peer.ptx", f"sm_{capability}a", "gemm", *roles)


def test_gemm_in_tensor_memory(peers, tmp_path):  # noqa: F811
    # One issuer serves a pair of blocks.
    own = ours(tmp_path, GEMM, "sm_100a", {}, (0.5, {"UTCHMMA": 4}), (1, LOADS))
    assert own <= tritons_gemm(peers, tmp_path, 100, 256, (1, {"UTCHMMA": 4}), (1, LOADS))


def test_gemm_with_mma_sync(peers, tmp_path):  # noqa: F811
    own = ours(tmp_path, GEMM, "sm_120a", {}, (8, {"HMMA": 128}), (1, LOADS))
    assert own <= 2 * tritons_gemm(peers, tmp_path, 120, 128, (4, {"HMMA": 128}))


def test_attention_in_tensor_memory(peers, tmp_path):  # noqa: F811
    matrices = {name: peers.Matrix("bf16", (128, 128), written=name == "o") for name in "qkvo"}
    constants = {"KEYS": 8192, "BM": 128, "BN": 128, "D": 128, "ROLES": True}
    peers.module_of(peers.attention, tmp_path / "peer.ptx", matrices, constants, num_stages=2)
    issuer, softmax, rescaling = {"UTCHMMA": 16}, {"MUFU": 128}, {"FMUL": 128, "STTM": 1}
    theirs = count(tmp_path / "peer.ptx", "sm_100a", "attention", (4, softmax), (4, rescaling), (1, issuer), (1, LOADS))
    tiles = {**HEADS, "BM": 128, "BN": 128}
    assert ours(tmp_path, ATTENTION, "sm_100a", tiles, (8, {"MUFU": 64}), (1, issuer), (1, {"UTMALDG": 4})) <= theirs
