import importlib
import subprocess
import sys

import pytest

import tkw

torch = pytest.importorskip("torch")
register = importlib.import_module("tkw.torch").register

SOURCE = """
kernel gain(x: f32[M, N], w: f32[N], out y: f32[M, N], bias: f32 = 0.5) {
  workgroup M by 4, N by 32;
  y = x * x * w + bias;
}
kernel gain_backward(x: f32[M, N], w: f32[N], grad_y: f32[M, N], out grad_x: f32[M, N], inout grad_w: f32[N]) {
  workgroup M by 4, N by 32;
  grad_x = 2 * x * w * grad_y;
  atomic grad_w += sum(x * x * grad_y, M);
}
kernel halve(x: f32[N], out y: f32[H], inout calls: i32[], first: i32) {
  dim H = N / 2;
  workgroup H by 32;
  y = x[N: 2 * @H + first];
  atomic calls += 1 if group(H) == 0;
}
kernel double<T = f32>(x: T[N], out y: T[N]) { workgroup N by 64; y = x + x; }"""

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def module():
    return tkw.compile(SOURCE)


def compiled(function, device):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")


def test_gemm(gemm, device):
    a, b = (torch.randint(-2, 3, shape, device=device).bfloat16() for shape in [(70, 40), (40, 56)])
    module = tkw.load(gemm, T=torch.bfloat16)
    c = torch.empty(70, 56, dtype=torch.bfloat16, device=device)
    module.gemm(a, b.T, c)
    assert torch.equal(c, a @ b)
    assert torch.equal(module.gemm(a, b.T), c)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int64, torch.uint8])
def test_types(device, dtype):
    x = torch.tensor([1.0, 2, 3], device=device).to(dtype)
    assert tkw.compile(SOURCE, T=dtype).double(x).float().tolist() == [2, 4, 6]


def test_parameters_and_empty_tensors(module, device):
    assert module.double(torch.nn.Parameter(torch.ones(2, device=device))).tolist() == [2, 2]
    assert module.double(torch.ones(0, device=device)).shape == (0,)


def test_tensors_without_memory_are_refused(module):
    for x in torch.ones(2, device="meta"), torch.ones(2).to_sparse():
        with pytest.raises(tkw.ArgumentError, match="argument 'x' of double"):
            module.double(x, torch.ones(2))


def test_an_operator_with_a_backward_kernel(module, device):
    op = register(f"tkw_test::gain_{device}", module.gain, backward=module.gain_backward)
    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in [(7, 40), (40,)])
    expected = (x * x * w + 0.5).sin().sum()
    for function in op, compiled(lambda x, w: op(x, w), device):
        actual = function(x, w).sin().sum()
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        gradients = [torch.autograd.grad(loss, (x, w), retain_graph=loss is expected) for loss in (actual, expected)]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    torch.library.opcheck(op, (x, w, 2.0))


def test_an_operator_that_mutates_and_derives_an_extent(module, device):
    op = register(f"tkw_test::halve_{device}", module.halve)
    calls = torch.zeros((), dtype=torch.int32, device=device)
    function = compiled(lambda x, calls: op(x, calls, 1) + 1, device)
    for length in 6, 9:
        x = torch.arange(float(length), device=device)
        assert torch.equal(function(x, calls), x[1::2] + 1)
    assert calls == 2


def test_a_backward_kernel_must_fit(module):
    with pytest.raises(tkw.ArgumentError, match="gain_backward reads 'w', which is neither a parameter of double"):
        register("tkw_test::misfit", module.double, backward=module.gain_backward)


@needs_gpu
def test_devices_must_agree(module):
    with pytest.raises(tkw.ArgumentError, match="argument 'y' of double is on device cpu, but 'x' is on cuda:0"):
        module.double(torch.ones(2, device="cuda"), torch.ones(2))


@needs_gpu
def test_the_current_stream(module):
    x = torch.zeros(1000, device="cuda")
    module.double(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert (module.double(x.fill_(1)) == 2).all()


@needs_gpu
def test_graph_capture_even_of_the_first_call(gemm):
    a = torch.zeros(256, 256, dtype=torch.bfloat16, device="cuda")
    module = tkw.load(gemm)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = module.gemm(a, a)
    a.fill_(1)
    graph.replay()
    assert (c == 256).all()


def test_the_tensor_parallel_example(root, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    example = root / "docs/examples/tensor_parallel_mlp.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    result = subprocess.run([*launcher, *local, example], stdout=subprocess.PIPE, text=True, check=True, timeout=300)
    assert "2 ranks" in result.stdout
    assert "matches" in result.stdout


def test_the_attention_example(root):
    example = root / "docs/examples/attention_autograd.py"
    result = subprocess.run([sys.executable, example], stdout=subprocess.PIPE, text=True, check=True, timeout=300)
    assert result.stdout.count("times the error") == 4


def test_the_llama_example(root):
    pytest.importorskip("transformers")
    example = root / "docs/examples/llama_layer.py"
    result = subprocess.run([sys.executable, example], stdout=subprocess.PIPE, text=True, check=True, timeout=300)
    assert result.stdout.count("times the error") == 3


def test_a_lazily_negated_view_is_refused():
    copy = tkw.compile("kernel k(x: f32[N], out y: f32[N]) { workgroup N by 32; y = x; }").k
    negated = torch.complex(torch.ones(4), torch.ones(4)).conj().imag
    with pytest.raises(tkw.ArgumentError, match=r"resolve_neg|negative"):
        copy(negated)
    assert copy(negated.resolve_neg()).tolist() == [-1] * 4


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("head", [64, 128])
def test_attention_is_as_accurate_as_pytorchs(root, device, head, causal):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 1357 if device == "cuda" else 200, head, dtype=torch.bfloat16, device=device)
    attend = torch.nn.functional.scaled_dot_product_attention
    exact = attend(q.double(), k.double(), v.double(), is_causal=causal)
    ours = tkw.load(root / "dsl-examples/attention/attention.tkw", CAUSAL=causal).attention(q, k, v, scale=head**-0.5)
    error, theirs = ours - exact, attend(q, k, v, is_causal=causal) - exact
    assert error.norm() <= 2 * theirs.norm()
    assert error.abs().max() <= 2 * theirs.abs().max()
