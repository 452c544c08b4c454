"""A program from Python and PyTorch, and its workspace."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tkw

SOURCE = """
kernel reverse(x: f32[N], out y: f32[N], plus: f32) { workgroup N by 256; y = x[N: N - 1 - @N] + plus; }
kernel double(x: f32[N], out y: f32[N]) { workgroup N by 256; y = x + x; }

program affine(x: f32[N], out y: f32[N], plus: f32 = 1) {
  temp t: f32[N];
  temp u: f32[N];
  reverse(x, t, plus);
  double(t, u);
  reverse(u, y, 0);
}

program affine_backward(grad_y: f32[N], out grad_x: f32[N]) { affine(grad_y, grad_x, 0); }
"""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda(torch):
    return "cuda" if torch.cuda.is_available() else pytest.skip("no GPU")


@pytest.fixture(params=[0, 1], ids=["apart", "joined"])
def module(request):
    return tkw.compile(SOURCE, schedule={"join": request.param})


def test_a_program_is_called_as_a_kernel_is(module):
    x, y = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    assert [parameter.name for parameter in module.affine.parameters] == ["x", "y", "plus"]
    module.affine(x, y, plus=3)
    np.testing.assert_array_equal(y, 2 * x + 6)
    np.testing.assert_array_equal(module.affine(x[::-2]), 2 * x[::-2] + 2)
    assert module.affine(x[:0]).shape == (0,)


def test_a_written_tensor_shares_memory_only_as_the_same_view(module):
    x = np.ones(10, np.float32)
    with pytest.raises(tkw.ArgumentError, match="overlaps"):
        module.affine(x[1:], x[:-1])
    assert (x == 1).all()
    module.affine(x, x)
    assert (x == 4).all()


def test_a_saved_module_keeps_its_programs(tmp_path):
    (tmp_path / "saved.ptx").write_bytes(bytes(tkw.compile(SOURCE, ahead_of_time=True)))
    assert tkw.load(tmp_path / "saved.ptx").affine(np.ones(3, np.float32)).tolist() == [4] * 3


def test_threads_do_not_share_a_workspace(module):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: module.affine(np.full(5000, i, np.float32)), range(12))
    assert [set(result) for result in results] == [{2 * i + 2} for i in range(12)]


def test_an_operator_with_a_program_for_its_backward(torch, device):
    module = tkw.compile(SOURCE)
    register = importlib.import_module("tkw.torch").register
    affine = register(f"programs::affine_{device}", module.affine, backward=module.affine_backward)
    x = torch.arange(300.0, device=device, requires_grad=True)
    y = torch.compile(lambda x: affine(x) * x.detach(), fullgraph=True, backend="aot_eager")(x)
    y.sum().backward()
    assert torch.equal(y, (2 * x + 2) * x)
    assert torch.equal(x.grad, 2 * x)


def test_the_workspace_is_pytorchs(torch, cuda, module):
    x, y = torch.ones(2, 2**20, device=cuda)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    module.affine(x, y)
    assert torch.cuda.max_memory_allocated() >= before + 2 * x.nbytes
    assert torch.cuda.memory_allocated() == before


def test_a_launch_that_repeats_sees_new_values(torch, cuda, module):
    x, y = torch.empty(2, 100_000, device=cuda)
    for turn in range(20):
        module.affine(x.fill_(turn), y, turn // 10)
        assert (y == 2 * (turn + turn // 10)).all()


def test_streams_do_not_share_a_workspace(torch, cuda, module):
    x = torch.arange(4.0, device=cuda)[:, None].repeat(1, 2**20)
    y, streams = torch.empty_like(x), [torch.cuda.Stream() for _ in x]
    torch.cuda.synchronize()
    for _ in range(50):
        for i, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                module.affine(x[i], y[i])
                module.affine(y[i], x[i])
                x[i].sub_(6).div_(4)
    torch.cuda.synchronize()
    assert (x == torch.arange(4, device=cuda)[:, None]).all()


def test_graph_capture_even_of_the_first_call(torch, cuda, module):
    x, graph = torch.zeros(100_000, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module.affine(module.affine(x))
    for turn in range(3):
        x.fill_(turn)
        graph.replay()
        assert (y == 4 * turn + 6).all()


def test_a_workspace_that_cannot_be_had_is_a_memory_error():
    program = tkw.compile("""
        kernel fill(out t: f32[A, B]) { t = 1; }
        kernel first(t: f32[A, B], out y: f32[N]) { y = t[A: 0, B: @N]; }
        program huge(out y: f32[N]) { dim A = 1 << 23, B = 1 << 23; temp t: f32[A, B]; fill(t); first(t, y); }""").huge
    with pytest.raises(MemoryError):
        program(np.zeros(4, np.float32))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_staged_kernel_reads_its_input_before_it_is_overwritten(in_place):
    source = """kernel k(x: f32[M, N], out y: f32[M, N], out total: f32[]) {
      let old = x;
      y = old + 1;
      total = sum(old, M, N);
    }"""
    x, total = np.ones((70, 300), np.float32), np.zeros((), np.float32)
    y = x if in_place else np.empty_like(x)
    tkw.compile(source, **{"schedule.staging": 1}).k(x, y, total)
    assert (y == 2).all()
    assert total == 21000
