"""Every launch gives the same bits while other streams load the memory system. A quiet GPU hides most races."""

import math
from pathlib import Path

import pytest

import tkw

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

EXAMPLES = Path(__file__).resolve().parents[2] / "dsl-examples"
KERNELS = [path for path in sorted(EXAMPLES.glob("*/*.tkw")) if path.parent.name != "programs"]
# An optimiser's step changes its own inputs.
REPEATABLE = [path for path in KERNELS if "atomic" not in path.read_text() and path.parent.name != "optimisers"]
LAUNCHES = 10_000
IN_A_GRAPH = 20

ROW_SUMS = """
kernel row_sums(x: bf16[M, K], out y: bf16[M]) {
  workgroup M by 64;
  tile K by 64;
  var v: f32[M] = 0;
  for K { v += sum(x, K); }
  y = v;
  schedule { copy x with tma; stages K = 2; }
}"""


def extents(text):
    return {name: int(size) for name, size in (word.split("=") for word in text.split())}


# Enough workgroups for every multiprocessor, enough steps to go round each ring, and some ragged edges.
FAMILY_EXTENTS = {
    "attention": "B=4 H=8 HK=4 M=600 N=728 D=128 E=128 S=4 R=64 PAGE=64 ROW=64 SLOT=16 EDGE=5 QUERY=2400 KEY=2912",
    "basics": "M=1000 N=1024 V=500 D=512",
    "convolution": "N=8 C=64 H=32 W=32 F=128 R=3 S=3 P=32 Q=32",
    "experts": "M=1024 J=2 R=2048 K=1024 N=1024 E=8 O=9",
    "gemm": "M=2000 N=2304 K=1024 B=2 S=2 G=8 R=2000 O=9 KB=8 NB=18",
    "layers": "M=1000 N=2048 K=1024 B=2 L=512 H=8 D=128 P=64",
    "maths": "B=4 H=8 M=600 N=728 K=1024 V=2000 D=128 E=128",
    "quantised": "M=1000 N=4096 K=4096",
    "rows": "M=500 N=4096 K=4",
    "sequence": "B=8 H=16 L=600 D=128 E=128 F=64 P=64 G=2 N=128",
}
OWN_EXTENTS = {
    "add": "N=1000000",
    "based": "D=16 E=64",
    "causal_conv1d": "C=512 R=4",
    "evoformer": "B=1 D=32 E=32",
    "fft_conv": "B=4 H=200 I=64 J=64 U=64 V=64",
    "gemm_i4": "M=16 N=8192 K=4096 G=32",
    "gemm_mxfp4": "M=16 N=8192 G=128",
    "gemm_w8": "M=16 N=8192",
    "to_fp8": "G=32",
    "to_mxfp4": "G=128",
    "to_nvfp4": "G=256",
    "latent_decode": "B=32 H=64 E=512",
    "paged_combine": "B=64",
    "paged_decode": "B=32",
    "stencil": "D=64 H=128 W=256",
    "selective_scan": "D=2048 N=16",
}
SCALARS = {"scale": 0.125, "cap": 4.0, "window": 200, "longest": 600, "rate": 0.1, "seed": 1, "eps": 1e-5, "v_scale": 1}
TYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "tf32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
}


def indices(name, shape, sizes):
    """Offsets cut their rows evenly, and no two rows go to one place."""
    ends = {"offsets": "R", "starts": "QUERY", "q_starts": "QUERY", "k_starts": "KEY"}
    if name in ends:
        return torch.linspace(0, sizes[ends[name]], shape[0])
    if name == "lengths":
        return torch.randint(600, sizes["SLOT"] * sizes["ROW"], shape)
    if name == "counts":
        return torch.full(shape, sizes["R"] // sizes["E"])
    if name in ("experts", "ranks"):
        number = torch.arange(math.prod(shape)).view(shape)
        return number % sizes["E"] if name == "experts" else number // sizes["E"]
    return torch.randint(64, shape)


def draw(parameter, sizes):
    if parameter.access == "scalar":
        return SCALARS[parameter.name]
    shape = [sizes[dim] for dim in parameter.dims]
    if parameter.type == "e8m0":
        return torch.randint(120, 130, shape, dtype=torch.uint8, device="cuda").view(torch.float8_e8m0fnu)
    if parameter.type in ("i4", "e2m1"):
        return torch.randint(256, [*shape[:-1], shape[-1] // 2], dtype=torch.uint8, device="cuda")
    if parameter.type == "i32" and parameter.access == "in":
        return indices(parameter.name, shape, sizes).to("cuda", torch.int32)
    values = torch.randn(shape, device="cuda")
    if parameter.name in ("rate", "dt", "mix"):
        values = values.abs() / 8
    return (-values.abs() if parameter.name == "a" and len(shape) == 1 else values).to(TYPES[parameter.type])


class Load:
    """One stream adds and scatters over 256 MB, and another copies to the host."""

    def __init__(self):
        self.memory = torch.zeros(2**26, device="cuda")
        self.places = torch.randint(2**26, [2**22], device="cuda")
        self.host = torch.empty(2**23).pin_memory()
        self.streams = {self.compute: torch.cuda.Stream(), self.copy: torch.cuda.Stream()}
        self.queued = {work: [] for work in self.streams}
        torch.cuda.synchronize()

    def compute(self):
        self.memory.add_(1).index_fill_(0, self.places, 0)

    def copy(self):
        self.host.copy_(self.memory[: len(self.host)], non_blocking=True)

    def keep_up_until(self, event):
        while True:
            for work, stream in self.streams.items():
                queued = self.queued[work] = [each for each in self.queued[work] if not each.query()]
                with torch.cuda.stream(stream):
                    while len(queued) < 4:
                        work()
                        queued.append(stream.record_event())
            if event.query():
                return


@pytest.fixture(scope="module")
def load():
    return Load()


def replay(load, work, times):
    # With priority, a launch starts among the load's blocks and does not wait for them all.
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(priority=-1)
    with torch.cuda.graph(graph, stream=stream):
        work()
    with torch.cuda.stream(stream):
        for _ in range(0, times, 10):
            load.keep_up_until(stream.record_event())
            for _ in range(10):
                graph.replay()
        load.keep_up_until(stream.record_event())


def launches_that_differ(load, kernel, operands, launches):
    """Launches follow one another with nothing between, each into outputs of its own."""
    written = [i for i, parameter in enumerate(kernel.parameters) if parameter.access == "out"]
    results = {i: operands[i].new_empty(IN_A_GRAPH, *operands[i].shape) for i in written}
    expected = {i: operands[i].zero_().view(torch.int16).flatten() for i in written}
    kernel(*operands)
    assert all(bits.any() for bits in expected.values())
    wrong = torch.zeros(IN_A_GRAPH, dtype=torch.int64, device="cuda")

    def work():
        for result in results.values():
            result.zero_()
        for turn in range(IN_A_GRAPH):
            kernel(*(results[i][turn] if i in results else operand for i, operand in enumerate(operands)))
        differs = [(results[i].view(torch.int16).flatten(1) != expected[i]).any(1) for i in written]
        wrong.add_(torch.stack(differs).any(0))

    work()
    replay(load, work, launches // IN_A_GRAPH)
    return int(wrong.sum())


def cases():
    for path in REPEATABLE:
        yield pytest.param(path, {}, id=path.stem)
        if "CAUSAL = false" in path.read_text():
            yield pytest.param(path, {"CAUSAL": True}, id=f"{path.stem}-causal")


@pytest.mark.parametrize(("path", "defines"), list(cases()))
def test_example(load, path, defines):
    (kernel,) = tkw.load(path, **defines)
    sizes = extents(FAMILY_EXTENTS[path.parent.name]) | extents(OWN_EXTENTS.get(path.stem, ""))
    operands = [draw(parameter, sizes) for parameter in kernel.parameters]
    assert launches_that_differ(load, kernel, operands, LAUNCHES) == 0


@pytest.mark.parametrize("join", [0, 1])
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("mlp", "M=2000 K=512 H=2304 N=1024"),
        ("split_k", "M=200 N=300 K=16384"),
        ("paged_attention", "B=4 H=8 HK=4 D=128 E=128 PAGE=64 ROW=64 SLOT=16"),
    ],
)
def test_program(load, name, sizes, join):
    program = tkw.load(EXAMPLES / f"programs/{name}.tkw", schedule={"join": join})[name]
    operands = [draw(parameter, extents(sizes)) for parameter in program.parameters]
    assert launches_that_differ(load, program, operands, LAUNCHES) == 0


def test_threads_read_a_ring_that_tma_fills(load):
    (kernel,) = tkw.compile(ROW_SUMS)
    operands = [draw(parameter, {"M": 8448, "K": 4096}) for parameter in kernel.parameters]
    assert launches_that_differ(load, kernel, operands, 2 * LAUNCHES) == 0


def test_each_launch_reads_what_the_last_wrote(load):
    """A launch may start before the one before it ends. This chain shifts the columns by one with each product."""
    gemm, copy = tkw.load(EXAMPLES / "gemm/gemm.tkw").gemm, tkw.load(EXAMPLES / "basics/copy.tkw").copy
    start = torch.randn(2048, 1024, device="cuda").bfloat16()
    shift = torch.eye(1024, device="cuda").roll(1, 0).bfloat16()
    x, y = start.clone(), torch.empty_like(start)

    def work():
        for _ in range(IN_A_GRAPH // 2):
            gemm(x, shift, y)
            gemm(y, shift, x)
            copy(x, y)
            copy(y, x)

    work()
    replay(load, work, LAUNCHES // IN_A_GRAPH)
    assert torch.equal(x, start.roll(IN_A_GRAPH + LAUNCHES, 1))
