import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tkw

torch = pytest.importorskip("torch")

SOURCE = "kernel double<T = f32>(x: T[N], out y: T[N]) { workgroup N by 64; y = x + x; }"

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture
def module():
    return tkw.compile(SOURCE)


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


class Foreign:
    """A tensor as an unknown library would show it, so that a call waits."""

    def __init__(self, tensor):
        self.shape, self.__dlpack__, self.__dlpack_device__ = tensor.shape, tensor.__dlpack__, tensor.__dlpack_device__


@needs_gpu
def test_a_call_that_waits_leaves_other_streams_running(module):
    x, y = torch.ones(2, 1000, device="cuda")
    module.double(Foreign(x), Foreign(y))
    other = torch.cuda.Stream()
    with torch.cuda.stream(other):
        torch.cuda._sleep(2_000_000_000)
    module.double(Foreign(x.fill_(3)), Foreign(y))
    assert not other.query()
    assert (y == 6).all()


@needs_gpu
def test_tuning_beside_the_default_stream(gemm):
    a, count = torch.ones(512, 512, dtype=torch.bfloat16, device="cuda"), torch.zeros((), device="cuda")
    launches = 0
    with ThreadPoolExecutor(1) as pool:
        tuning = pool.submit(tkw.load(gemm).gemm.tune, a, a, budget=2)
        while not tuning.done():
            launches += 1
            assert count.add_(1).item() == launches
    assert not any(trial.fault for trial in tuning.result().trials)


@needs_gpu
def test_tuning_beside_a_capture(gemm):
    a, c = torch.ones(2, 512, 512, dtype=torch.bfloat16, device="cuda")
    count, own, graph = torch.zeros((), device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def tune():
        with torch.cuda.stream(own):
            return tkw.load(gemm).gemm.tune(a, a, c, budget=2)

    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        count += 1
        tuning = pool.submit(tune).result()
        count += 1
    graph.replay()
    assert count == 2
    assert not any(trial.fault for trial in tuning.trials)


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
