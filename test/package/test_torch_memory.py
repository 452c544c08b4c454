"""PyTorch tensors whose memory does not hold their values, which DLPack exports all the same."""

import importlib

import pytest

import tkw

torch = pytest.importorskip("torch")

SOURCE = "kernel copy<T = f32>(x: T[N], out y: T[N]) { workgroup N by 32; y = x; }"


@pytest.fixture(params=["as installed", "capsules"])
def copy(request, monkeypatch):
    """Tensors go through capsules where PyTorch lacks DLPack's C exchange, as 2.8 does."""
    if request.param == "capsules":
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    return tkw.compile(SOURCE).copy


def fake(device):
    with importlib.import_module("torch._subclasses.fake_tensor").FakeTensorMode():
        return torch.ones(64, device=device)[16:]


def resized(device, size):
    view = torch.ones(64, device=device)[16:]
    view.untyped_storage().resize_(size)
    return view


WITHOUT_MEMORY = {
    "fake": fake,
    "freed": lambda device: resized(device, 0),
    "shrunk": lambda device: resized(device, 255),
    "meta": lambda _: torch.ones(64, device="meta")[16:],
    "sparse": lambda device: torch.ones(48, device=device).to_sparse(),
    "nested": lambda device: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], device=device),
}


@pytest.mark.filterwarnings("ignore:.*(FakeTensor|nested tensors)")
@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_a_tensor_without_memory_is_refused(copy, device, kind):
    bad, good = WITHOUT_MEMORY[kind](device), torch.ones(48, device=device)
    for name, use in [
        ("x", lambda: copy(bad, good)),
        ("x", lambda: copy(bad)),
        ("x", lambda: copy.tune(bad)),
        ("y", lambda: copy(good, bad)),
    ]:
        with pytest.raises(tkw.ArgumentError, match=f"argument '{name}' of copy"):
            use()


def test_a_tensor_under_vmap_stands_for_each_of_its_batch(copy):
    x = torch.arange(8.0).view(2, 4)
    assert torch.equal(torch.vmap(copy, 1, 1)(x), x)


def test_a_view_may_end_where_its_storage_does(copy, device):
    x = torch.arange(64.0, device=device)
    for view in x[16:], x[3::4], x[63].expand(100), x[64:]:
        assert torch.equal(copy(view), view)


def test_a_lazily_negated_view_is_refused(copy, device):
    ones = torch.ones(4, device=device)
    negated = torch.complex(ones, ones).conj().imag
    for arguments in [negated], [negated, ones], [ones, negated]:
        with pytest.raises(tkw.ArgumentError, match="is a negated view"):
            copy(*arguments)
    assert copy(negated.resolve_neg()).tolist() == [-1] * 4


@pytest.mark.usefixtures("copy")
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16])
def test_narrow_floats_keep_their_type(device, dtype):
    x = torch.arange(8.0, device=device).to(dtype)[1::2]
    assert tkw.compile(SOURCE, T=dtype).copy(x).float().tolist() == [1, 3, 5, 7]
    with pytest.raises(tkw.ArgumentError, match="but the kernel declares `x: u8"):
        tkw.compile(SOURCE, T="u8").copy(x)
