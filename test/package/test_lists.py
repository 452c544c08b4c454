"""Lists of tensors from Python."""

import importlib
import os
import re

import numpy as np
import pytest
from test_driver import GpuArray, in_fresh_process, open_mock

import tkw

SOURCE = """
kernel scale<T = f32>(x: list T[N], out y: list T[N], by: f32 = 2) { workgroup N by 64; y = by * x; }
kernel add(x: list f32[N], inout y: list f32[N], by: f32 = 1) { workgroup N by 64; assume by > 0; y = y + by * x; }
kernel head(inout y: list f32[N], count: i32) { dim H = count; workgroup H by 2; y[N: @H] = count; }
kernel sums(x: list f32[M, N], out rows: list f32[M], inout total: f32[]) {
  workgroup M by 4;
  rows = sum(x, N);
  atomic total += sum(x, M, N);
}
"""


@pytest.fixture
def module():
    return tkw.compile(SOURCE)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def ones(*shapes, dtype=np.float32):
    return [np.ones(shape, dtype) for shape in shapes]


def test_outputs_come_back_as_lists(module):
    y = module.scale(iter(ones((2, 3), 70, (), (0, 4), dtype=np.float16)), 3)
    assert [(each.shape, each.dtype) for each in y] == [(shape, np.float16) for shape in [(2, 3), (70,), (), (0, 4)]]
    assert all((each == 3).all() for each in y)
    total = np.zeros((), np.float32)
    rows = module.sums(ones((2, 8), (5, 8)), total=total)
    assert ([each.tolist() for each in rows], total) == ([[8] * 2, [8] * 5], 56)
    assert repr(module.sums) == "<tkw.Kernel sums(x: list f32[M, N], out rows: list f32[M], inout total: f32[])>"


def test_empty_lists(module):
    assert module.scale([]) == []
    assert module.add((), ()) is None
    with pytest.raises(tkw.ArgumentError, match="'total' of sums has type f64"):
        module.sums([], [], np.zeros(()))


def test_items_may_share_what_they_read_and_interleave_what_they_write(module):
    (x,), y = ones(5), np.zeros((5, 3), np.float32)
    module.add([x] * 3, list(y.T))
    assert (y == 1).all()
    module.add(list(y), list(y))
    assert (y == 2).all()


MEMORY = np.zeros(9, np.float32)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (ones(1, 2), ones(1), "'y' of add is a list of 1, but 'x' is a list of 2"),
        (ones(1, 2), ones(1, 3), "'y[1]' of add has a mismatched extent: it has N = 3, but 'x[1]' has N = 2"),
        (
            ones(1) + ones(2, dtype=float),
            ones(1, 2),
            "'x[1]' of add has type f64, but the kernel declares `x: list f32",
        ),
        (ones(1) + ones(2, dtype=complex), ones(1, 2), "'x[1]' of add has type complex128"),
        ([*ones(1), 2], ones(1, 2), "'x[1]' of add is of type int"),
        ([*ones(1), None], ones(1, 2), "'x[1]' of add is None"),
        (ones(2)[0], ones(2), "'x' of add is of type ndarray, but the kernel declares a list"),
        (None, ones(2), "'x' of add is missing"),
        ([ones((2, 3))[0].T], ones(6), "'x[0]' of add has 2 axes and is not contiguous"),
        (ones(9, 1, 9), [MEMORY, *ones(1), MEMORY], "'y[0]' of add is written, and overlaps 'y[2]'"),
        ([*ones(4), MEMORY[:6]], [MEMORY[5:], *ones(6)], "'y[0]' of add is written, and overlaps 'x[1]'"),
    ],
)
def test_a_refusal_names_the_tensor(module, x, y, message):
    with pytest.raises(tkw.ArgumentError, match=re.escape(message)):
        module.add(x, y)
    assert not MEMORY.any()


def test_reports_and_tuning(module):
    x, y = ones(3, 200), ones(3, 200)
    assert "item 1 and 1 more" in module.add.explain(x, y).text
    assert "add on" in module.add.explain().text
    assert ".entry add_0" in module.add.ptx(x, y)
    assert not module.add.tune(x, y, budget=0.1, candidates=1).best.fault
    assert (y[1] == 1).all()


def test_jax_cannot_trace_them(module):
    jax = pytest.importorskip("jax")
    with pytest.raises(tkw.ArgumentError, match="scale takes lists, so JAX can neither trace it"):
        jax.jit(module.scale)([jax.numpy.ones(3)])


def call_with_changing_scalars():
    driver, module = open_mock(), tkw.compile(SOURCE)
    x, y = ([GpuArray(driver, [value] * n) for n in (3, 70)] for value in (1, 0))
    for by in 1, 2, 4:
        module.add(x, y, by)
    assert all((each.values == 7).all() for each in y)
    with pytest.raises(tkw.ArgumentError, match="fail `assume`"):
        module.add(x, y, -1)
    # This scalar decides the grids.
    for count, expected in (0, [7, 7, 7]), (1, [1, 7, 7]), (3, [3, 3, 3]):
        module.head(y, count)
        assert [each.values[:3].tolist() for each in y] == [expected] * 2
    assert driver.mock_cuda_allocations() == 4


@pytest.mark.skipif(not os.environ.get("TKW_MOCK_CUDA"), reason="the mock needs cuda.h to build")
def test_a_remembered_call_takes_new_scalars():
    in_fresh_process(call_with_changing_scalars)


def test_adamw_over_300_tensors(torch, root, device):
    (adamw,) = tkw.load(root / "dsl-examples/optimisers/adamw.tkw")
    torch.manual_seed(0)
    shapes = [(50, 60), (), (0, 3), *((1 + i % 5, 1 + i % 11) if i % 2 else (1 + i % 37,) for i in range(297))]
    ours = [torch.nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    theirs = [torch.nn.Parameter(p.detach().clone()) for p in ours]
    optimiser = torch.optim.AdamW(theirs, lr=0.1)
    m, v = ([torch.zeros_like(p) for p in ours] for _ in range(2))
    for step in 1, 2:
        for p in theirs:
            p.grad = torch.randn_like(p)
        optimiser.step()
        with torch.no_grad():
            adamw(ours, [p.grad for p in theirs], m, v, step, lr=0.1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(v, [optimiser.state[p]["exp_avg_sq"] for p in theirs], rtol=2e-5, atol=0)


def test_autograd_learns_of_writes(torch, module):
    x, y = ([torch.ones(n) for n in (2, 3)] for _ in range(2))
    module.add(x, y, torch.tensor(2.0))
    assert [each._version for each in x + y] == [0, 0, 1, 1]
    assert y[1].tolist() == [3] * 3
    x[1].requires_grad_()
    with pytest.raises(tkw.Error, match="scale has no derivative here, since it takes lists"):
        module.scale(x)[1].sum().backward()
    with pytest.raises(tkw.ArgumentError, match=re.escape("'y[0]' of add is a leaf that requires gradients")):
        module.add(x, [each.requires_grad_() for each in y])
    with pytest.raises(tkw.Error, match="takes lists"):
        torch.vmap(lambda row: module.scale([row]))(torch.ones(2, 3))


def test_an_operator(torch, module):
    register = importlib.import_module("tkw.torch").register
    add = register("lists::add", module.add)
    x, y = ([torch.ones(n) for n in (2, 3)] for _ in range(2))
    add(x, y)
    torch.compile(lambda x, y: add(x, y, 3.0), backend="aot_eager", fullgraph=True)(x, y)
    assert torch.cat(y).tolist() == [5] * 5
    with pytest.raises(tkw.ArgumentError, match="needs `inout` in place of `out`"):
        register("lists::scale", module.scale)
