"""`torch.vmap`, against a loop over the batch."""

import importlib

import pytest

import tkw

torch = pytest.importorskip("torch")

SOURCE = """
kernel layer(x: f32[K], w: f32[N, K], out y: f32[N], gain: f32 = 1) { y = tanh(gain * dot(x, w, K)); }
kernel running(x: f32[L, N], inout state: f32[N], out y: f32[L, N]) {
  workgroup N by 32;
  tile L;
  var h = state;
  for L { h = h * x + f32(@L); y = h; }
  state = h;
}
kernel count(ids: i32[M], inout counts: i32[V]) { workgroup M by 32; atomic counts[V: ids] += 1; }
kernel head(x: f32[N], out y: f32[N], below: f32) { assume below > 0; y = min(x, below); }
kernel square(x: f32[N], out y: f32[N]) { workgroup N by 32; y = x * x; }
kernel square_backward(x: f32[N], grad_y: f32[N], out grad_x: f32[N]) { grad_x = 3 * x * grad_y; }
program stack(x: f32[K], w: f32[L, K, N], out y: f32[K]) {
  assume N == K;
  temp h: f32[K] = x;
  temp turned: f32[N, K];
  for L {
    turned = view(w, N, K);
    layer(h, turned, y);
    h = y;
  }
}"""


@pytest.fixture(scope="module")
def module():
    return tkw.compile(SOURCE)


def draw(device, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device) for shape in shapes]


def layer(x, w, gain=1):
    return (gain * (w @ x)).tanh()


def launches_in(function, monkeypatch):
    derivable = importlib.import_module("tkw._derivable")
    launched, launch = [], derivable.launch
    with monkeypatch.context() as patch:
        patch.setattr(derivable, "launch", lambda kernel, values: launched.append(kernel) or launch(kernel, values))
        function()
    return launched


@pytest.mark.parametrize("way", ["call", "operator"])
def test_any_tensors_may_have_the_batch(module, device, way, monkeypatch):
    ours = module.layer if way == "call" else importlib.import_module("tkw.torch").register("tkw_vmap::k", module.layer)
    x, w = draw(device, (4, 3), (5, 3, 4))
    for axes, inputs in [((1, None), (x, w[:, 0])), ((None, 1), (x[:, 0], w)), ((1, 1), (x, w))]:
        torch.testing.assert_close(torch.vmap(ours, axes)(*inputs), torch.vmap(layer, axes)(*inputs))
    assert len(launches_in(lambda: torch.vmap(ours, 1)(x, w), monkeypatch)) == 1


def test_a_batch_of_vectors_becomes_a_product_on_the_tensor_cores(monkeypatch):
    kernel = tkw.compile("kernel k(x: f16[K], w: f16[N, K], out y: f16[N]) { y = dot(x, w, K); }").k
    x = torch.ones(64, 64, dtype=torch.float16)
    (batched,) = launches_in(lambda: torch.vmap(kernel, (0, None))(x, x), monkeypatch)
    assert "mma" in batched.ptx(x, x)


def test_nested_batches_and_a_batch_of_scalars(module, device, monkeypatch):
    x, w, gain = draw(device, (3, 4), (5, 4), [2])

    def results(function):
        return torch.vmap(lambda g: torch.vmap(lambda x: function(x, w, gain=g))(x))(gain)

    torch.testing.assert_close(results(module.layer), results(layer))
    assert len(launches_in(lambda: results(module.layer), monkeypatch)) == 1


def test_gradients_on_either_side_of_the_batch(module, device):
    x, w = draw(device, (3, 4), (5, 4))

    def results(function):
        each = torch.vmap(torch.func.grad(lambda w, x: function(x, w).sin().sum()), (None, 0))(w, x)
        trained = w.clone().requires_grad_()
        return each, torch.autograd.grad(torch.vmap(function, (0, None))(x, trained).sin().sum(), trained)

    torch.testing.assert_close(results(module.layer), results(layer))


def test_kernels_that_are_cut_by_hand_and_update_a_tensor(module, device):
    x, state = draw(device, (3, 5, 40), (3, 40))
    expected = state.clone()
    y = torch.stack([module.running(*each) for each in zip(x, expected, strict=True)])
    assert torch.equal(torch.vmap(module.running)(x, state), y)
    assert torch.equal(state, expected)

    ids = torch.randint(4, (3, 50), dtype=torch.int32, device=device)
    counts = ids.new_zeros(3, 4)
    torch.vmap(lambda ids, counts: module.count(ids, counts) or counts)(ids, counts)
    assert counts.tolist() == [row.bincount(minlength=4).tolist() for row in ids]


def test_a_program(module, device, monkeypatch):
    x, w = inputs = [each.requires_grad_() for each in draw(device, (3, 4), (2, 4, 4))]

    def results(function):
        y = torch.vmap(function, (0, None))(x, w)
        return y, torch.autograd.grad(y.sin().sum(), inputs)

    torch.testing.assert_close(results(module.stack), results(lambda x, w: layer(layer(x, w[0].T), w[1].T)))
    assert len(launches_in(lambda: torch.vmap(module.stack, (0, None))(x.detach(), w.detach()), monkeypatch)) == 1


def test_a_scalar_that_the_host_needs_takes_a_launch_each(module, device):
    (x,) = draw(device, [9])
    limits = torch.tensor([0.25, 0.5], device=device)
    assert torch.equal(torch.vmap(lambda below: module.head(x, below=below))(limits), x.minimum(limits[:, None]))


def test_a_backward_that_was_supplied(module, device):
    op = importlib.import_module("tkw.torch").register("tkw_vmap::square", module.square, module.square_backward)
    x = draw(device, (3, 4))[0].requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(torch.vmap(op)(x).sum(), x)[0], 3 * x)
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: op(x).sum()))(x), 3 * x)
