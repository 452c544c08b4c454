"""Source to PTX ahead of time, both variants, as a whole process."""

from collections.abc import Sequence

from process import measure
from settings import EXAMPLES, Settings

CASES = {
    "add": ["basics/add.tkw"],
    "softmax": ["rows/softmax.tkw", "-D", "N=4096"],
    "gemm": ["gemm/gemm.tkw"],
    "attention": ["attention/attention.tkw", "-D", "D=128", "-D", "E=128"],
}


def stacked_layers(count: int) -> str:
    """Each layer is about as long as the body of the attention example."""
    layer = """
    let s{0} = dot(bf16(h), w[L: {0}], K);
    let e{0} = exp(s{0} - amax(s{0}, N));
    h = mma(bf16(e{0} / sum(e{0}, N)), v[L: {0}], h);"""
    return f"""kernel layers(x: bf16[M, K], w: bf16[L, N, K], v: bf16[L, N, K], out y: bf16[M, K]) {{
    dim K = 64, N = 64;
    workgroup M by 128;
    var h: f32[M, K] = x;{"".join(map(layer.format, range(count)))}
    y = h;\n}}"""


def chain(count: int) -> str:
    steps = "".join(f"v = v * x + {i};\n" for i in range(count))
    return f"kernel chain(x: f32[N], out y: f32[N]) {{ workgroup N by 1024; var v = x;\n{steps}y = v; }}"


def gemms(count: int) -> str:
    gemm = (EXAMPLES / "gemm/gemm.tkw").read_text()
    return "".join(gemm.replace("kernel gemm", f"kernel gemm_{i}") for i in range(count))


# Time and memory should grow no faster than these counts.
GROWTH = {
    "layers": (stacked_layers, [1, 10, 100]),
    "statements": (chain, [30, 300, 3000]),
    "kernels": (gemms, [10, 100]),
}


def report(settings: Settings, name: str, words: Sequence[object], rounds: int) -> bool:
    cost = measure(settings, [*words, "--target", "sm_90a", "-o", settings.scratch / "k.ptx"], rounds)
    if cost:
        print(f"{name:18} {cost.seconds * 1e3:8.1f} ms {cost.megabytes:6.0f} MB", flush=True)
    return cost is not None


def run(settings: Settings) -> bool:
    passed = True
    for name, (file, *flags) in CASES.items():
        if settings.wants(name):
            passed &= report(settings, name, [EXAMPLES / file, *flags], 9)
    source = settings.scratch / "grown.tkw"
    for name, (make, counts) in GROWTH.items():
        for count in counts if settings.wants(name) else []:
            source.write_text(make(count))
            passed &= report(settings, f"{count} {name}", [source], 1)
    return passed
