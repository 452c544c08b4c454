"""Derived gradients where memory is shared or partly written, factors are zero, extents are ragged or sums are long."""

import functools
import importlib

import pytest

import tkw

torch = pytest.importorskip("torch")
register = importlib.import_module("tkw.torch").register

SOURCE = """
kernel positive(x: f64[N], out y: f64[N]) { y = x if x > 0; }
kernel times(a: f64[N], b: f64[N], out y: f64[N]) { y = a * b; }
kernel two(a: f64[N], out y: f64[N], out z: f64[N]) { y = a * a; z = a * 3; }
kernel both(inout p: f64[N], inout q: f64[N], by: f64 = 2) { p += q * q; q *= by * p; }
kernel both_backward(inout grad_p: f64[N], inout grad_q: f64[N]) { grad_p += grad_q; }

program partly(x: f64[N], w: f64[N], out y: f64[N], out z: f64[N]) { positive(x, y); times(y, w, z); times(x, z, y); }
program nested(x: f64[N], w: f64[N], out y: f64[N], out z: f64[N]) {
  temp blank: f64[N];
  temp filled: f64[N] = w;
  partly(x, w, blank, y);
  partly(x, y, filled, z);
}
program in_place(x: f64[N], out y: f64[N], out z: f64[N]) { temp t: f64[N] = x; two(t, t, z); two(t, y, y); }
program rows(inout x: f64[S, N], i: i64, j: i64) { both(x[S: i], x[S: j]); }

kernel reread(x: f64[N], inout s: f64[], out y: f64[N]) {
  tile N;
  let first = s;
  var c: f64 = 1;
  for N { c = c * x + first; y = c * s; s = c; }
}
kernel twin(x: f64[N], out y: f64[N]) {
  tile N by 2;
  dim J like N;
  assume J > 2;
  var c: f64 = 1;
  for N { y = c * x / J; c = c * amax(x, N); }
}

kernel ragged(x: f64[B, L], lengths: i32[B], out y: f64[B, L], out z: f64[B]) {
  dim N = lengths upto L;
  workgroup B;
  let v = x[L: @N] + 1;
  y[L: @N] = cumsum(v, N) * v[N: @N + 1];
  z = v[N: argmin(v, N)] + prod(v, N) * N;
}
kernel ragged_steps(x: f64[B, L], lengths: i32[B], inout y: f64[B]) {
  dim M = lengths upto L, N = M - 1 upto L;
  workgroup B, M;
  tile N;
  var total = x[L: 0];
  for N { total += x[L: @N] * x[L: @M] + 1; }
  atomic y += total;
}

kernel packed(x: f64[N], inout count: i32[], out y: f64[N]) {
  workgroup N;
  let at = atomic count += 1;
  y[N: at] = x * x;
  schedule { raster N reversed; }
}

kernel running(x: f64[N], out y: f64[N]) { y = cumprod(x, N); }
kernel whole(x: f64[N], out y: f64[]) { y = prod(x, N); }
kernel power(x: f32[N], out y: f32[]) { y = pow(x[N: 0], x[N: 1]); }
kernel flat(x: f64[N], out y: f64[N]) { let zero: f64[N] = 0; y = with_derivative(zero, x, 2); }

kernel narrow(x: f32[N], w: bf16[], out y: f32[N], by: bf16) {
  tile N;
  var c: f32 = 0;
  for N { c = c * x + w + by; y = c; }
}
kernel copy(x: bf16[], out y: bf16[]) { y = x; }
program narrow_temp(w: bf16[], out y: bf16[N]) { temp t: bf16[]; copy(w, t); for N { copy(t, y); } }"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TKW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return tkw.compile(SOURCE)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


X, W = doubles(2, -3, 1), doubles(0.5, 4, -2)


def changing(call):
    """A function that changes nothing, and gives the call's results and then its arguments."""

    def function(*inputs):
        copies = [x * 1 for x in inputs]
        results = call(*copies)
        results = () if results is None else results if isinstance(results, tuple) else (results,)
        return torch.cat([x.flatten() for x in (*results, *copies)])

    return function


def assert_follows_the_launch(call, *inputs):
    """While autograd records it gives what a plain launch does, and both modes give the slopes of that."""
    function = changing(call)
    tracked = [x.clone().requires_grad_() for x in inputs]
    torch.testing.assert_close(function(*tracked), function(*inputs))
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(
        function, tracked, check_forward_ad=True, check_undefined_grad=False, fast_mode=True
    )


def test_a_program_reads_what_it_has_not_written(module):
    assert_follows_the_launch(module.partly, X, W)
    assert_follows_the_launch(module.partly, X, W, X + W)
    assert_follows_the_launch(module.nested, X, W)


def test_a_stage_gets_one_view_twice(module):
    assert_follows_the_launch(module.in_place, X)
    for j in 0, 1:
        assert_follows_the_launch(functools.partial(module.rows, i=1, j=j), torch.stack([X, W]))


def test_a_call_gets_one_view_twice(module):
    assert_follows_the_launch(lambda x: module.two(x, x), X)
    assert_follows_the_launch(lambda x: module.two(x, x, x), X)
    assert_follows_the_launch(lambda x: (module.both(x[0], x[0]), module.both(x[0], x[1]))[0], torch.stack([X, W]))
    assert_follows_the_launch(lambda x, w, y: module.partly(x, w, y, y), X, W, X + W)


def test_an_operator_gets_one_view_twice(module):
    op = register("tkw_corners::both", module.both)
    assert_follows_the_launch(lambda x: op(x, x), X)
    torch.compiler.reset()
    x = X.clone().requires_grad_()
    y = torch.compile(changing(lambda x: op(x, x)), fullgraph=True, backend="aot_eager")(x)
    torch.testing.assert_close(y, 2 * (X + X * X) ** 2)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 4 * (X + X * X) * (1 + 2 * X))


def test_sharing_that_has_no_derivative(module):
    x = X.clone().requires_grad_() * 1
    with pytest.raises(tkw.ArgumentError, match="overlaps"):
        module.both(x[1:], x[:-1])
    with pytest.raises(tkw.ArgumentError, match="'p' and 'q' share memory"):
        register("tkw_corners::by_hand", module.both, module.both_backward)(x, x)
    module.both(x, x.detach())
    torch.testing.assert_close(x, 2 * (X + X * X) ** 2)
    with pytest.raises(tkw.Error, match="autograd takes them for different tensors"):
        x.sum().backward()


def test_steps_see_the_whole_kernel_as_it_began(module):
    assert_follows_the_launch(module.reread, X, W[0])
    assert_follows_the_launch(module.twin, doubles(1, 2, 3, 4, 5))


def test_ragged_dimensions(module):
    x, lengths = torch.stack([X, W, X + W, X * W]), torch.tensor([2, 0, 7, 1], dtype=torch.int32)
    assert_follows_the_launch(lambda x: module.ragged(x, lengths), x)
    assert_follows_the_launch(lambda x, y: module.ragged_steps(x, lengths, y), x, x[:, 0])


def running_product(x):
    return torch.stack([functools.reduce(torch.mul, x[: i + 1]) for i in range(len(x))])


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_second_derivatives_at_factors_of_zero(module, outer, inner):
    def hessian(function, x):
        return getattr(torch.func, outer)(getattr(torch.func, inner)(function))(x)

    for x in doubles(2, 0, 3, 5), doubles(2, 0, 3, 0), doubles(0, 0, 0, 5):
        expected = hessian(running_product, x)
        torch.testing.assert_close(hessian(module.running, x), expected)
        torch.testing.assert_close(hessian(module.whole, x), expected[-1])


def test_a_third_derivative_at_three_zeros_is_not_taken_for_zero(module):
    def third(function, x):
        y = function(x.requires_grad_()).sum()
        for _ in range(2):
            y = torch.autograd.grad(y, x, create_graph=True)[0].sum()
        return torch.autograd.grad(y, x)[0]

    x = doubles(2, 0, 3, 0)
    torch.testing.assert_close(third(module.running, x), third(running_product, x))
    assert third(module.running, doubles(0, 0, 0, 5)).isnan().any()
    assert third(module.whole, doubles(0, 0, 0, 5)).isnan().any()


def test_a_power_at_an_exponent_of_zero(module):
    hessian = torch.autograd.functional.hessian(module.power, torch.tensor([2.0, 0]))
    torch.testing.assert_close(hessian, torch.tensor([[0, 0.5], [0.5, 0.480453]]))


def test_a_constant_has_the_slope_that_it_is_given(module):
    for jacobian in torch.func.jacrev, torch.func.jacfwd:
        torch.testing.assert_close(jacobian(module.flat)(X), 2 * torch.eye(3).double())


def test_long_sums_of_narrow_gradients(module):
    """Adding ones in bf16 stops at 256."""
    w, by = (torch.ones((), dtype=torch.bfloat16, requires_grad=True) for _ in range(2))
    assert torch.autograd.grad(module.narrow(torch.zeros(260), w, by=by).sum(), (w, by)) == (260, 260)
    y = torch.empty(260, dtype=torch.bfloat16)
    module.narrow_temp(w, y)
    assert torch.autograd.grad(y.sum(), w) == (260,)


def test_tangents_and_gradients_follow_the_order_that_the_atomics_had(module, device):
    x = torch.arange(1, 301, dtype=torch.float64, device=device)

    def squares(x):
        return module.packed(x, torch.zeros((), dtype=torch.int32, device=device))

    y, tangent = torch.func.jvp(squares, (x,), (x,))
    torch.testing.assert_close((y, tangent), (x * x, 2 * x * x))
    y, pull = torch.func.vjp(squares, x)
    torch.testing.assert_close(pull(y)[0], 2 * x**3)
