"""What a call may leave out or add: types, constants, optional tensors, and scalars that are tensors."""

import gc
import importlib
import sys
import weakref

import numpy as np
import pytest

import tkw

SOURCE = """
const SHIFT = 0;
kernel scale<T = f32, O = T, TWICE = false>(x: T[N], out y: O[N], by: f32 = 1) {
  workgroup N by 32;
  y = x * by * (TWICE ? 2 : 1) + SHIFT;
}
kernel head(x: f32[N], out y: f32[H], count: i32) { dim H = count; y = x[N: @H]; }
kernel add(x: f32[N], out y: f32[N], amount: i32) { y = x + amount; }
kernel product<T = tf32>(a: T[M, K], b: T[N, K], out c: f32[M, N]) { c = dot(a, b, K); }
kernel first(x: f32[N], out y: f32[N]) { y = x if @N == 0; }
kernel affine<T = f32>(x: T[N], bias: T[N] = none, out y: T[N], out sign: bool[N] = none, by: f32 = 1) {
  y = given(bias) ? x * by + bias : x * by;
  if given(sign) { sign = x > 0; }
}
kernel affine_backward(grad_y: f32[N], by: f32, out grad_x: f32[N], out grad_bias: f32[N] = none) {
  grad_x = grad_y * by;
  if given(grad_bias) { grad_bias = grad_y; }
}
program twice<T = f32>(x: T[N], out y: T[N], by: f32) {
  temp t: T[N];
  scale(x, t, by);
  scale(t, y, by);
}"""
X = np.arange(6, dtype=np.float32)


@pytest.fixture(scope="module")
def module():
    return tkw.compile(SOURCE)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def python_calls_in(function):
    """The functions of the package that it runs."""
    seen = []
    sys.setprofile(lambda frame, event, _: seen.append(frame) if event == "call" else None)
    try:
        function()
    finally:
        sys.setprofile(None)
    return [frame.f_code.co_name for frame in seen if frame.f_globals.get("__name__", "").startswith("tkw")]


def test_types_follow_the_tensors(module):
    half = X.astype(np.float16)
    np.testing.assert_array_equal(module.scale(half, 2), 2 * half, strict=True)
    np.testing.assert_array_equal(module.twice(half, 2), 4 * half, strict=True)
    wide = np.zeros_like(X)
    module.scale(half, wide, 3)
    np.testing.assert_array_equal(wide, 3 * X)
    assert "tf32" in module.product.ptx(*[np.ones((64, 64), np.float32)] * 2)


def test_a_type_that_was_given_is_kept(module):
    for fixed in tkw.compile(SOURCE, T="f32").scale, lambda x: module.scale(x, T=np.float32):
        with pytest.raises(tkw.ArgumentError, match="'x' of scale has type f16"):
            fixed(X.astype(np.float16))


def test_constants_at_the_call(module):
    np.testing.assert_array_equal(module.scale(X, TWICE=True, by=3, SHIFT=1), 6 * X + 1)
    np.testing.assert_array_equal(module.scale(X, TWICE=False), X)
    assert module.scale(X.astype(np.float16), O="f64").dtype == np.float64
    assert module.scale.ptx(X, TWICE=True) == tkw.compile(SOURCE, TWICE=True).scale.ptx(X)
    with pytest.raises(tkw.ArgumentError, match="scale has no parameter 'THRICE', nor a constant"):
        module.scale(X, THRICE=True)
    with pytest.raises(tkw.ArgumentError, match="constants were fixed"):
        tkw.compile(SOURCE.partition("kernel head")[0], ahead_of_time=True).scale(X, TWICE=True)


def test_none_leaves_out_an_optional_tensor(module):
    for found in module.affine(X, 2), module.affine(X, None, by=2), module.affine(X.astype(np.float16), by=2):
        np.testing.assert_array_equal(found, 2 * X)
    sign = np.zeros(6, bool)
    np.testing.assert_array_equal(module.affine(X, X, sign=sign), 2 * X)
    np.testing.assert_array_equal(sign, X > 0)
    assert module.affine.ptx(X) != module.affine.ptx(X, X)
    assert module.affine.tune(X, budget=1e-9).trials
    assert module.affine.explain(X).text.startswith("affine on")


@pytest.mark.parametrize("way", ["call", "operator", "compiled", "supplied"])
def test_gradients_with_and_without_an_optional_tensor(module, torch, device, way):
    register = importlib.import_module("tkw.torch").register
    backward = module.affine_backward if way == "supplied" else None
    op = module.affine if way == "call" else register("tkw_calls::affine", module.affine, backward)
    function = (
        torch.compile(lambda *a, **k: op(*a, **k), fullgraph=True, backend="aot_eager") if way == "compiled" else op
    )
    x, bias = torch.ones(2, 4, device=device).unbind()
    x, bias = x.requires_grad_(), bias.requires_grad_()
    assert function(x).tolist() == [1] * 4
    (function(x, None, by=2.0) + function(x, bias, by=3.0)).sum().backward()
    assert (x.grad.tolist(), bias.grad.tolist()) == ([5] * 4, [1] * 4)
    assert torch.vmap(op)(x.detach()[None]).tolist() == [[1] * 4]


def test_an_array_with_no_dimensions_is_a_scalar(module, torch, device):
    np.testing.assert_array_equal(module.scale(X, by=np.array(2.0)), 2 * X)
    x = torch.arange(6.0, device=device)
    for place in {"cpu", device}:
        assert torch.equal(module.scale(x, by=torch.tensor(2, device=place)), 2 * x)
        assert torch.equal(module.twice(x, by=torch.tensor(2.0, dtype=torch.float64, device=place)), 4 * x)
        assert torch.equal(module.add(x, amount=torch.tensor(2, device=place)), x + 2)
        assert torch.equal(module.head(x, count=torch.tensor(2, dtype=torch.int32, device=place)), x[:2])
    with pytest.raises(tkw.ArgumentError, match="'amount' of add is 4294967296"):
        module.add(x, amount=torch.tensor(2**32, device=device))
    with pytest.raises(tkw.ArgumentError, match=r"'by' of scale is .*, but the kernel declares a scalar"):
        module.scale(x, by=x[:1])


def test_a_scalar_beside_the_tensors_is_read_by_the_device(module, torch, device, monkeypatch):
    x, by = torch.arange(6.0, device=device), torch.tensor(2.0, device=device)
    monkeypatch.setattr(torch.Tensor, "item", None)
    assert module.twice(x, by=by).tolist() == (4 * x).tolist()


def test_the_usual_calls_run_no_python(module, torch, device):
    op = importlib.import_module("tkw.torch").register(f"tkw_calls::scale_{device}", module.scale)
    x = torch.arange(6.0, device=device)
    half, trained = x.half(), x.clone().requires_grad_()

    def calls():
        results = [module.scale(x, 2), module.scale(half, TWICE=True), module.scale(trained, 2), op(trained, 2.0)]
        with torch.inference_mode():
            return [*results, op(half, 2.0), module.affine(x, 2)]

    assert [each.tolist() for each in calls()] == [(2 * x).tolist()] * 6
    assert python_calls_in(calls) == []


def test_an_output_is_zero_where_it_is_not_written(module, torch, device):
    x = torch.full((64,), 7.0, device=device)
    for _ in range(3):
        module.scale(x)  # This leaves the allocator a block that is not zero.
        assert module.first(x).tolist() == [7] + [0] * 63


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "kernel k(x: f32[K], out y: f32[S]) "
            "{ dim S = 4; workgroup K into S; tile K by 4; for K { y[S: group(K)] = sum(x, K); } }",
            [6, 9, 0, 0],
        ),
        (
            "kernel k(x: f32[N], out y: f32[N, J]) { dim J like N; workgroup N by 3; y = 1; }",
            np.kron(np.eye(2), np.ones((3, 3))),
        ),
        (
            "kernel k(x: f32[N], out y: f32[N, J]) { dim J like N; tile N by 3; for N { y = 1; } }",
            np.kron(np.eye(2), np.ones((3, 3))),
        ),
    ],
)
def test_a_write_that_only_seems_to_cover_its_tensor(source, expected):
    kernel = tkw.compile(source).k
    assert not kernel.parameters[1].overwritten
    np.testing.assert_array_equal(kernel(X), expected)


def test_a_scalar_of_any_kind_passes_over_what_is_left_out(module):
    for by in np.float32(3), np.int8(3), np.array(3.0):
        np.testing.assert_array_equal(module.affine(X, by), 3 * X)
    total = np.zeros((), np.float32)
    kernel = tkw.compile("kernel k(x: f32[N], out y: f32[], n: u64 = 2) { y = sum(x, N) + n % 8; }").k
    assert (kernel(X, total), total, kernel(X, np.uint64(2**64 - 1))) == (None, 17, 22)


def test_constants_that_print_alike_are_told_apart(module):
    with np.printoptions(precision=1):
        assert [module.scale(X, SHIFT=np.array(shift))[0] for shift in (0.5, 0.53125)] == [0.5, 0.53125]


@pytest.mark.filterwarnings("ignore:.*(torch.jit|get_attr)")
def test_a_traced_graph_does_not_miss_the_call(module, torch, device):
    def step(x):
        y = module.scale(x, 2)
        module.scale(y, y, 3)
        return y + x

    x = torch.arange(6.0, device=device)
    graph = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx(step)(x)
    assert graph(x + 1).tolist() == (7 * (x + 1)).tolist()
    assert torch.func.linearize(module.scale, x)[1](x + 2).tolist() == (x + 2).tolist()
    with pytest.raises(tkw.Error, match="TorchScript cannot trace"):
        torch.jit.trace(step, x)
    with pytest.raises(RuntimeError, match="Cannot insert a Tensor that requires grad"):
        torch.jit.trace(lambda x: module.scale(x) + x, x.requires_grad_())


def test_code_is_found_again_only_for_the_same_alignment(module):
    pool = np.arange(200, dtype=np.float32)
    for start in 0, 32, 1, 4, 33, 0:
        np.testing.assert_array_equal(module.scale(pool[start : start + 64], start), start * pool[start : start + 64])


def test_a_kernel_that_has_recorded_is_freed(torch):
    kernel = tkw.compile(SOURCE).scale
    plan = weakref.ref(kernel(torch.ones(4, requires_grad=True)).grad_fn.plan)
    del kernel
    gc.collect()
    assert plan() is None
