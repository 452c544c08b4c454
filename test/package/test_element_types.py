"""The unsigned and microscaling types, from PyTorch."""

import pytest

import tkw

torch = pytest.importorskip("torch")


def test_unsigned_tensors_and_scalars():
    kernel = tkw.compile("kernel k(x: u16[N], out y: u64[N], s: u64) { y = s + x; }").k
    y = kernel(torch.tensor([1, 65535]).to(torch.uint16), s=2**63 + 1)
    assert (y.dtype, y.tolist()) == (torch.uint64, [2**63 + 2, 2**63 + 65536])


def test_microscaled_tensors():
    source = """kernel k(w: e2m1[N], s: e8m0[], out y: f32[N], out half: e8m0[], out q: e2m1[N]) {
      y = w * s; half = s / 2; q = -w; }"""
    packed = torch.tensor([0x71, 0xA3], dtype=torch.uint8)
    for w in packed, packed.view(torch.float4_e2m1fn_x2):
        y, half, q = tkw.compile(source).k(w, torch.tensor(4.0).to(torch.float8_e8m0fnu))
        assert y.tolist() == [2, 24, 6, -4]
        assert (half.dtype, half.float().item()) == (torch.float8_e8m0fnu, 2)
        assert q.tolist() == [0xF9, 0x2B]
