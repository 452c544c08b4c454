"""Derived gradients in PyTorch, against its own in float64."""

import importlib
import re
import subprocess
import sys

import pytest

import tkw

torch = pytest.importorskip("torch")
functional = torch.nn.functional
register = importlib.import_module("tkw.torch").register

SOURCE = """
import "std.tkw";
kernel attend(q: f32[M, D], k: f32[N, D], v: f32[N, E], out o: f32[M, E], scale: f32 = 0.5) {
  o = dot(softmax(@N <= @M ? dot(q, k, D) * scale : -inf, N), v, N);
}
kernel pair(x: f32[M, N], w: f32[N], out y: f32[M, N], out total: f32[M], out best: i32[M]) {
  y = sin(x) * w;
  total = logsumexp(x, N);
  best = argmax(x, N);
}
kernel step(x: f32[N], inout h: f32[N], out y: f32[N]) {
  workgroup N by 32;
  y = h * h + x;
  h = h * x if x > 0;
}
kernel embed(ids: i32[M], table: f32[V, D], out y: f32[M, D]) { y = table[V: ids]; }
kernel evens(x: f32[H], out y: f32[N]) { y[N: 2 * @H] = x * x; }
kernel kinks(x: f32[N], out y: f32[N], out top: f32[]) {
  y = relu(x) + 2 * abs(x) + 4 * clamp(x, -1, 1) + 8 * max(x, 1);
  top = amax(x, N);
}
fn rounded(x) { return with_derivative(round(x), x, 1); }
kernel chosen(x: f32[N], out y: f32[N]) { y = rounded(x) * stop_gradient(x); }
kernel layer(x: f32[M, K], w: f32[N, K], inout y: f32[M, N]) { y = tanh(y + dot(x, w, K)); }
kernel recurrent(x: f32[L, N], w: f32[N], out y: f32[L, N]) {
  workgroup N by 32;
  tile L;
  var state: f32[N] = w;
  for L reversed {
    state = tanh(state * w + x + f32(@L) / L);
    y = state;
  }
}
program stack(x: f32[M, K], w: f32[L, N, K], out y: f32[M, N]) {
  temp state: f32[M, N] = 1;
  for L { layer(x, w, state); }
  y = state;
}"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TKW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return tkw.compile(SOURCE)


def draw(device, *shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]


def doubled(tensors):
    return [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in tensors]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def assert_same_gradients(ours, theirs, inputs):
    def gradients(function, tensors):
        return torch.autograd.grad(function(*tensors).sin().sum(), [x for x in tensors if x.requires_grad])

    assert_close(gradients(ours, inputs), gradients(theirs, doubled(inputs)))


def attend(q, k, v, scale=0.5):
    seen = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).tril()
    return (q @ k.T * scale).where(seen, -torch.inf).softmax(-1) @ v


@pytest.fixture
def qkv(device):
    return draw(device, (5, 4), (6, 4), (6, 3))


@pytest.fixture(params=["call", "operator"])
def ours(request, module):
    return module.attend if request.param == "call" else register("tkw_gradients::attend", module.attend)


def test_backward(ours, qkv):
    assert_same_gradients(ours, attend, qkv)


def test_only_what_is_asked_for_is_computed(device):
    kernel = tkw.compile("kernel k(a: f32[M, K], b: f32[N, K], out c: f32[M, N]) { c = dot(a, b, K); }").k
    a, b = draw(device, (3, 4), (5, 4))
    c = kernel(a, b.detach())
    assert [tuple(x.shape) for x in c.grad_fn.saved_tensors] == [(5, 4)]
    c.sum().backward()
    assert_close(a.grad, b.detach().sum(0).expand(3, 4))


def test_transforms(ours, qkv):
    def results(function, q, k, v):
        def loss(q, k):
            return function(q, k, v).sin().sum()

        gradient = torch.func.grad(loss, (0, 1))
        return (
            gradient(q, k),
            torch.func.jvp(function, (q, k, v), (q.cos(), k.cos(), v.cos())),
            torch.func.jvp(gradient, (q, k), (q.cos(), k.cos())),
            torch.func.grad(lambda k: torch.func.grad(loss)(q, k).square().sum())(k),
            torch.func.jacrev(lambda q: function(q, k, v)[-1])(q),
        )

    plain = [x.detach() for x in qkv]
    assert_close(results(ours, *plain), results(attend, *doubled(plain)))


def test_dual_tensors(ours, qkv):
    forward_ad = torch.autograd.forward_ad
    q, k, v = (x.detach() for x in qkv)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(k, k.cos())
        assert_close(*(forward_ad.unpack_dual(function(q, dual, v)).tangent for function in (ours, attend)))


def test_second_derivatives(ours, qkv):
    def gradients_of(function):
        def first(*inputs):
            gradients = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
            return torch.cat([each.flatten() for each in gradients])

        return first

    assert_same_gradients(gradients_of(ours), gradients_of(attend), qkv)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(module, qkv, reentrant):
    checkpoint = importlib.import_module("torch.utils.checkpoint").checkpoint
    checkpoint(module.attend, *qkv, use_reentrant=reentrant).sum().backward()
    expected = doubled(qkv)
    attend(*expected).sum().backward()
    assert_close([x.grad for x in qkv], [x.grad for x in expected])


def compiled(function, device):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")


def test_a_compiled_operator(module, device):
    op = register("tkw_gradients::compiled", module.attend)
    function = compiled(lambda q, k, v: op(q + 1, k, v, 0.25), device)
    for length in 5, 7:
        inputs = draw(device, (length, 4), (6, 4), (6, 3))
        assert_same_gradients(function, lambda q, k, v: attend(q + 1, k, v, 0.25), inputs)
    torch.library.opcheck(op, inputs)


def test_an_operators_own_derivative_wins(module, qkv):
    op = register("tkw_gradients::own", module.attend)
    op.register_autograd(lambda _, gradient: (torch.ones_like(qkv[0]), None, None, None))
    op(*qkv).sum().backward()
    assert (qkv[0].grad == 1).all()
    assert qkv[1].grad is None


def test_a_scalar_with_a_gradient(module, qkv, device):
    scale = torch.tensor(0.7, device=device, requires_grad=True)
    assert_same_gradients(lambda q, k, v, s: module.attend(q, k, v, scale=s), attend, [*qkv, scale])
    with torch.no_grad():
        assert_close(module.attend(*qkv, scale=scale), attend(*qkv, scale))


@pytest.mark.parametrize("use", [lambda y, _: y, lambda _, total: total, lambda y, total: y * total[:, None]])
def test_any_of_several_results(module, device, use):
    x, w = draw(device, (3, 5), [5])
    assert not module.pair(x, w)[2].requires_grad
    assert_same_gradients(lambda x: use(*module.pair(x, w)[:2]), lambda x: use(x.sin() * w, x.logsumexp(1)), [x])


@pytest.mark.parametrize("way", ["call", "operator", "compiled"])
def test_a_state_that_is_updated_in_place(module, device, way):
    step = module.step if way == "call" else register("tkw_gradients::step", module.step)

    def ours(x, start):
        h = start.clone()
        return step(x, h) * step(x + 1, h) + h

    def theirs(x, start):
        h = torch.where(x > 0, start * x, start)
        return (start * start + x) * (h * h + x + 1) + torch.where(x + 1 > 0, h * (x + 1), h)

    assert_same_gradients(compiled(ours, device) if way == "compiled" else ours, theirs, draw(device, [9], [9]))


def test_an_output_that_is_given_keeps_what_is_not_written(module, device):
    def ours(x, rest):
        y = rest * 3
        module.evens(x, y)
        return y

    def theirs(x, rest):
        return torch.stack([x * x, rest[1::2] * 3], 1).flatten()

    assert_same_gradients(ours, theirs, draw(device, [4], [8]))


def test_an_output_may_be_the_input(module, device):
    def ours(x):
        y = x * 2
        module.chosen(y, y)
        return y

    assert_same_gradients(
        ours, lambda x: (2 * x + ((2 * x).round() - 2 * x).detach()) * 2 * x.detach(), draw(device, [9])
    )


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_gather(module, device, deterministic):
    ids = torch.tensor([2, 0, 2, 2, 4], dtype=torch.int32, device=device)
    (table,) = draw(device, (6, 3))
    torch.use_deterministic_algorithms(deterministic)
    try:
        assert_same_gradients(module.embed, lambda ids, table: table[ids], [ids, table])
        backward, _ = module.embed(ids, table).grad_fn.plan.backward(["y"])
    finally:
        torch.use_deterministic_algorithms(False)
    code = backward.kernel.ptx(ids, table, table.new_ones(5, 3))
    assert bool(re.search(r"\b(red|atom)\.", code)) != deterministic


def test_ties_and_edges_are_as_in_pytorch(module, device):
    def theirs(x):
        return x.relu() + 2 * x.abs() + 4 * x.clamp(-1, 1) + 8 * torch.maximum(x, torch.ones_like(x)) + x.amax()

    x = torch.tensor([-2.0, -1, 0, 1, 2, 2], device=device, requires_grad=True)
    assert_same_gradients(lambda x: sum(module.kinks(x)), theirs, [x])


def test_a_program_with_a_loop(module, device):
    def theirs(x, w):
        state = 1
        for layer in w:
            state = (state + x @ layer.T).tanh()
        return state

    x, w = inputs = draw(device, (4, 3), (3, 5, 3))
    assert_same_gradients(lambda x, w: module.stack(x, w).mul_(2), lambda x, w: theirs(x, w) * 2, inputs)
    assert_close(*(torch.func.jvp(function, (x, w), (x.cos(), w.cos())) for function in (module.stack, theirs)))


def test_a_loop_that_is_no_fold(module, device):
    def theirs(x, w):
        states = [w]
        for position in reversed(range(len(x))):
            states.append((states[-1] * w + x[position] + position / len(x)).tanh())
        return torch.stack(states[:0:-1])

    x, w = inputs = draw(device, (4, 5), [5])
    assert_same_gradients(module.recurrent, theirs, inputs)
    assert_close(*(torch.func.jvp(function, (x, w), (x.cos(), w.cos())) for function in (module.recurrent, theirs)))


def test_a_recurrence_in_chunks(root, device):
    """Two whole chunks, and a short one."""
    (kernel,) = tkw.load(root / "dsl-examples/sequence/decayed_attention.tkw", T="f32", BL=8, BE=8)

    def theirs(q, k, v, rate):
        distance = torch.arange(19, device=device)[:, None] - torch.arange(19, device=device)
        return (q @ k.mT * (-rate[:, None, None].square() * distance.abs()).exp()).tril() @ v

    inputs = [0.5 * x for x in draw(device, *[(1, 2, 19, 4)] * 3, [2])]
    assert_same_gradients(lambda q, k, v, rate: kernel(q, k, v, rate.square()), theirs, inputs)


def test_packed_sequences(root, device):
    """One has no keys, and the last rows belong to none."""
    (kernel,) = tkw.load(root / "dsl-examples/attention/packed.tkw", T="f32")
    starts = [torch.tensor(each, dtype=torch.int32, device=device) for each in ([0, 3, 4, 6], [0, 2, 2, 7])]

    def ours(*tensors):
        q, k, v = (functional.pad(x, (0, 0, 0, 1), value=torch.nan)[:, None] for x in tensors)
        return kernel(q, k, v, *starts, scale=0.5, longest=4)[:-1, 0]

    def theirs(q, k, v):
        parts = zip(q.split([3, 1, 2]), k.split([2, 0, 5]), v.split([2, 0, 5]), strict=True)
        return torch.cat([(q @ k.T * 0.5).softmax(-1) @ v for q, k, v in parts])

    assert_same_gradients(ours, theirs, draw(device, (6, 4), (7, 4), (7, 3)))


def test_the_source_is_taken_as_it_was_loaded(tmp_path, device):
    (tmp_path / "f.tkw").write_text("fn f(x) { return 3 * x; }")
    (tmp_path / "k.tkw").write_text('import "f.tkw"; kernel k(x: f32[N], out y: f32[N]) { y = f(x); }')
    kernel = tkw.load(tmp_path / "k.tkw").k
    (tmp_path / "f.tkw").unlink()
    (tmp_path / "k.tkw").write_text("")
    assert_same_gradients(kernel, lambda x: 3 * x, draw(device, [4]))


def grouped_attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.125, enable_gqa=True)


def convolution(x, w):
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), stride=2, padding=1).permute(0, 2, 3, 1)


EXAMPLES = {
    "attention/attention": ({"CAUSAL": True}, [(1, 4, 150, 64), *[(1, 2, 150, 64)] * 2], grouped_attention),
    "rows/layer_norm": ({}, [(70, 200), [200], [200]], lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
    "convolution/conv2d_nhwc": ({"STRIDE": 2}, [(2, 9, 8, 32), (32, 3, 3, 32)], convolution),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_as_accurate_as_pytorch(root, device, name):
    defines, shapes, theirs = EXAMPLES[name]
    (kernel,) = tkw.load(root / f"dsl-examples/{name}.tkw", **defines)
    scalars = {"scale": 0.125} if "attention" in name else {}
    inputs = draw(device, *shapes, dtype=torch.bfloat16)
    incoming = torch.randn_like(theirs(*inputs))

    def gradients(function, tensors, **more):
        return torch.autograd.grad(function(*tensors, **more), tensors, incoming.to(tensors[0].dtype))

    found = gradients(kernel, inputs, **scalars), gradients(theirs, inputs), gradients(theirs, doubled(inputs))
    for ours, own, exact in zip(*found, strict=True):
        assert (ours - exact).norm() <= 2 * (own - exact).norm()


def test_the_transformer_example(root):
    command = [sys.executable, root / "docs/examples/train_transformer.py", "--steps=3", "--layers=1"]
    assert "stayed within" in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
