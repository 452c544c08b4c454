"""A call of compiled code has no derivative, and autograd must find that out rather than give a wrong gradient."""

import pytest

import tkw

torch = pytest.importorskip("torch")

SOURCE = """
kernel double(x: f32[N], out y: f32[N]) { workgroup N by 32; y = x + x; }
kernel add_to(x: f32[N], inout total: f32[N]) { workgroup N by 32; total = total + x; }
kernel three(x: f32[N], out low: f32[N], out high: f32[N], out sign: bool[N]) {
  workgroup N by 32;
  low = x - 1;
  high = x + 1;
  sign = x < 0;
}"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("module") / "module.ptx"
    path.write_bytes(bytes(tkw.compile(SOURCE, ahead_of_time=True)))
    return path


@pytest.fixture
def module(compiled):
    return tkw.load(compiled)


@pytest.fixture
def x(device):
    return torch.ones(4, device=device, requires_grad=True)


@pytest.mark.parametrize("exchange", [True, False])
@pytest.mark.parametrize("name", ["double", "add_to"])
def test_writing_a_saved_tensor_makes_backward_raise(module, x, name, exchange, monkeypatch):
    if not exchange:
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    saved = torch.ones_like(x)
    loss = (x * saved).sum()
    module[name](torch.ones_like(x)[2:], saved[2:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_what_writes_nothing_leaves_a_saved_tensor_good(x):
    module = tkw.compile(SOURCE)
    saved = torch.full_like(x, 3)
    loss = (x * saved).sum()
    module.double(saved, torch.empty_like(x))
    module.double.ptx(x, saved)
    module.double.tune(x, saved)
    with pytest.raises(tkw.ArgumentError, match="mismatched extent"):
        module.double(x[1:], saved)
    loss.backward()
    assert x.grad.tolist() == [3] * 4


def test_an_allocated_output_raises_on_backward(module, x):
    low, high, sign = module.three(x)
    assert (low.tolist(), high.tolist(), sign.requires_grad) == ([0] * 4, [2] * 4, False)
    for output in low, high:
        with pytest.raises(tkw.Error, match=r"(?s)three has no derivative.*tkw\.torch\.register"):
            (output + x).sum().backward()


def test_given_outputs_raise_on_backward(module, x):
    both = x.new_zeros(2, 4)
    module.three(x, both[0], both[1])
    assert both.tolist() == [[0] * 4, [2] * 4]
    with pytest.raises(tkw.Error, match="three has no derivative"):
        (both + x).sum().backward()


def test_an_updated_tensor_loses_its_history(module, x):
    hidden = 3 * x
    module.add_to(torch.ones_like(x), hidden)
    with pytest.raises(tkw.Error, match="add_to has no derivative"):
        hidden.sum().backward()


def test_an_overwritten_tensor_no_longer_depends_on_what_it_held(module, x):
    hidden = 3 * x
    module.double(torch.ones_like(x), hidden)
    (hidden + x).sum().backward()
    assert x.grad.tolist() == [1] * 4


def test_without_gradients_an_output_is_plain(module, x):
    assert not module.double(x.detach()).requires_grad
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            y = torch.empty_like(x)
            module.double(x, y)
            assert not module.double(x).requires_grad
        assert (y.tolist(), y.requires_grad) == ([2] * 4, False)


def test_a_parameter_can_be_updated_in_place(module, x):
    module.add_to(torch.ones_like(x), x)
    (x * x).sum().backward()
    assert x.grad.tolist() == [4] * 4


def test_a_parameter_cannot_come_to_depend_on_another(module, x):
    weight = torch.nn.Parameter(torch.zeros_like(x))
    for written in weight, weight[:]:
        with pytest.raises(tkw.ArgumentError, match=r"'total' of add_to is a leaf .*torch\.no_grad"):
            module.add_to(x, written)
    assert not weight.any()
    with torch.no_grad():
        module.add_to(x, weight)
    assert weight.tolist() == [1] * 4


def test_the_error_shows_what_has_no_derivative(x):
    kernel = tkw.compile("kernel k(x: f32[N], out y: f32[N]) {\n  y = bitcast(bitcast(x, i32) >> 1, f32);\n}").k
    y = kernel(x)
    with pytest.raises(tkw.Error, match=r"(?s)k has no derivative.*:2:7: error: .*\[no-derivative\]"):
        y.sum().backward()


def test_a_function_may_supply_the_derivative(module, x):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda _, x: module.double(x))
        backward = staticmethod(lambda _, gradient: module.double(gradient))

    Double.apply(x).sum().backward()
    assert x.grad.tolist() == [2] * 4


@pytest.mark.parametrize("allocates", [True, False])
def test_a_tangent_is_not_dropped(module, device, allocates):
    x = torch.ones(4, device=device)
    outputs = [] if allocates else [torch.empty_like(x)]
    with torch.autograd.forward_ad.dual_level(), torch.no_grad():
        dual = torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))
        with pytest.raises(tkw.Error, match="double has no derivative"):
            module.double(dual, *outputs)
        assert module.double(dual.detach()).tolist() == [2] * 4
