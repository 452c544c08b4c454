"""The launches that are timed. Each is named by its file, its target if not Hopper, its defines and its extents."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
HELD_OUT_PART = 4


class Case(NamedTuple):
    family: str
    name: str
    """As in "attention/attention sm_80 -DCAUSAL=true B=4 M=3072". A path is from dsl-examples, or is PATH:KERNEL."""
    role: str
    """A "benchmark" is a shape of tools/bench, a "training" case is fitted too, and a "held out" one is not."""

    def source(self) -> tuple[str, str | None, dict[str, str], str]:
        """The path from the repository's root, the kernel's name, the defines and the target."""
        file, *words = self.name.split()
        path, _, kernel = file.partition(":")
        defines = dict(word.removeprefix("-D").split("=") for word in words if word.startswith("-D"))
        target = next((word for word in words if "=" not in word), "sm_90a")
        return f"{path}.tkw" if kernel else f"dsl-examples/{path}.tkw", kernel or None, defines, target

    def extents(self) -> dict[str, int]:
        pairs = (word.split("=") for word in self.name.split() if "=" in word and not word.startswith("-D"))
        return {dim: int(extent) for dim, extent in pairs}


def product(file: str, m: int, n: int, k: int) -> str:
    return f"{file} M={m} N={n} K={k}"


def attention(file: str, batch: int, heads: int, length: int, head: int) -> str:
    return f"attention/{file} B={batch} H={heads} HK={heads} M={length} N={length} D={head} E={head}"


def paged(batch: int, length: int, rows: int) -> str:
    return f"-DROW={rows} B={batch} SLOT={length // rows} PAGE={batch * length // rows}"


def convolution(order: str, batch: int, side: int, channels: int, filters: int, stride: int) -> str:
    defines = f"-DSTRIDE={stride} -DR=3 -DS=3"
    return f"convolution/conv2d_{order} {defines} N={batch} H={side} W={side} C={channels} F={filters}"


def sequence(file: str, batch: int, heads: int, length: int) -> str:
    sizes = {"based": "D=16 E=64", "hedgehog": "D=128 E=128 F=64", "mamba2": "P=64 G=1 N=128"}.get(file, "D=128 E=128")
    return f"sequence/{file} B={batch} H={heads} L={length} {sizes}"


def benchmarks() -> Iterator[tuple[str, str]]:
    shapes = [(side,) * 3 for side in (1024, 2048, 4096, 8192)]
    shapes += [(8192, 14336, 4096), (8192, 4096, 14336), (4000, 5000, 3000), (128, 8192, 8192), (16, 14336, 4096)]
    yield from (("gemm", product("gemm/gemm", *shape)) for shape in shapes)
    variations = "gemm -DT=f16", "gemm sm_80", "gemm_transposed_a", "gemm_transposed_b", "batched_gemm B=4"
    for file in *variations, "linear_gelu", "gemm_fp8":
        yield "products", product(f"gemm/{file}", 4096, 4096, 4096)
    yield "products", product("gemm/gemm_fp8", 8192, 8192, 8192)
    yield "products", product("gemm/swiglu", 8192, 14336, 4096)
    yield "products", product("gemm/gemm_i4", 16, 14336, 4096)
    yield "products", product("layers/linear_gate_residual", 4096, 3072, 3072)
    yield "products", product("tools/bench/nests:branches R=4", 4096, 4096, 1024)
    yield "products", product("tools/bench/nests:log_partition", 16384, 4096, 4096)
    yield "products", product("tools/bench/nests:projections", 4096, 4096, 4096)
    yield "products", "gemm/grouped_gemm G=8 R=16384 N=4096 K=4096"
    yield "products", "gemm/grouped_gemm G=64 R=131072 N=2048 K=1024"
    yield "products", "experts/expert_swiglu E=64 R=131072 N=1024 K=2048"
    for tokens in 4096, 32:
        yield "gemm", product("gemm/gemm", tokens, 6144, 4096)
        yield "products", product("gemm/swiglu", tokens, 14336, 4096)
        for depth in 4096, 14336:
            yield "products", product("docs/examples/llama_layer:linear_residual", tokens, 4096, depth)

    for causal in "", " -DCAUSAL=true":
        for batch, length in (8, 1536), (4, 3072), (1, 12288):
            for head in 128, 64:
                yield "attention", attention(f"attention{causal}", batch, 4096 // head, length, head)
        yield "attention", attention(f"backward{causal}", 4, 32, 3072, 128)
    yield "attention", "attention/attention -DCAUSAL=true B=1 H=32 HK=8 M=4096 N=4096 D=128 E=128"
    yield "attention", attention("soft_cap", 4, 32, 3072, 128)
    yield "attention", "attention/evoformer B=1 S=512 M=384 N=384 H=8 D=32 E=32"
    for pages, splits in (paged(64, 4096, 16), 2), (paged(64, 4096, 64), 2), (paged(32, 1024, 64), 1):
        yield "attention", f"attention/paged_decode {pages} H=32 HK=8 D=128 E=128 S={splits}"
    for heads, splits in (128, 1), (16, 2):
        tile = f"-DBH={min(heads, 64)}"
        yield "attention", f"attention/latent_decode {tile} {paged(64, 4096, 64)} H={heads} E=512 R=64 S={splits}"

    for rows, width in (32768, 1024), (16384, 4096), (8192, 16384), (4096, 50257), (2048, 131072):
        yield from (("rows", f"rows/{file} M={rows} N={width}") for file in ("softmax", "rms_norm"))
    yield "rows", f"basics/add N={2**27}"
    yield "rows", "basics/transpose M=16384 N=16384"
    for file in (
        "layers/dropout_residual_norm",
        *(f"tools/costs/rows:{norm}_norm_backward" for norm in ("rms", "layer")),
    ):
        yield "rows", f"{file} M=16384 N=4096"
    yield "rows", "layers/rotary B=4 L=4096 H=32 P=64"
    yield "rows", "experts/combine R=131072 M=16384 J=8 K=2048"

    for order in "nhwc", "nchw":
        yield "convolution", convolution(order, 64, 32, 256, 256, 1)
    yield "convolution", convolution("nhwc", 64, 56, 128, 256, 2)
    yield "convolution", convolution("nchw -DBP=4 -DBQ=32", 64, 56, 128, 256, 2)
    for batch, side in (32, 32), (16, 64):
        yield "convolution", f"convolution/fft_conv -DSIDE={side} B={batch} H=1024"

    yield from (("sequence", sequence(file, 16, 16, 2048)) for file in ("linear_attention", "decayed_attention"))
    yield "sequence", sequence("hedgehog", 16, 16, 2048)
    yield "sequence", sequence("based", 16, 16, 4096)
    yield "sequence", sequence("mamba2", 8, 64, 4096)


class Draw(random.Random):
    """Makes the name of a random launch of each family."""

    def size(self, least: int, most: int, multiple: int = 1) -> int:
        """Even in its logarithm."""
        return multiple * max(1, round(least * (most / least) ** self.random() / multiple))

    def shape(self) -> tuple[int, int, int]:
        """Half are any with aligned rows, and half a number of tokens by the round sizes of weights."""
        if self.random() < 0.5:
            return self.size(64, 8192, 8), self.size(64, 8192, 8), self.size(64, 8192, 8)
        return self.size(8, 8192, 8), self.size(512, 16384, 256), self.size(256, 8192, 256)

    def gemm(self) -> str:
        return product("gemm/gemm", *self.shape())

    def products(self) -> str:
        return product(
            self.choice(["gemm/swiglu", "gemm/linear_gelu", "gemm/gemm sm_80", "gemm/gemm_fp8"]), *self.round()
        )

    def round(self) -> tuple[int, int, int]:
        return self.size(64, 8192, 64), self.size(256, 8192, 64), self.size(256, 4096, 128)

    def attention(self) -> str:
        file = self.choice(["attention", "attention", "attention", "backward"]) + self.choice(["", " -DCAUSAL=true"])
        head = 128 if "backward" in file else self.choice([64, 128])
        return attention(file, self.size(1, 8), self.size(4, 32, 2), self.size(256, 4096, 64), head)

    def rows(self) -> str:
        rows, width = self.size(64, 16384, 8), self.choice([1024, 4096, 16384])
        files = "rows/softmax", "rows/rms_norm", "basics/transpose", "basics/copy"
        return self.choice([f"basics/add N={rows * width}", *(f"{file} M={rows} N={width}" for file in files)])

    def convolution(self) -> str:
        side, channels = self.choice([(56, 64), (32, 128), (28, 128), (16, 256), (14, 256), (7, 512)])
        order = self.choice(["nhwc", "nhwc", "nchw"]) if side % 8 == 0 else "nhwc"
        return convolution(order, self.size(4, 128), side, channels, channels * self.choice([1, 2]), 1)

    def sequence(self) -> str:
        file = self.choice(["linear_attention", "decayed_attention", "based", "hedgehog", "mamba2"])
        return sequence(file, self.size(1, 16), self.size(8, 32, 4), self.size(512, 4096, 128))


def all_cases() -> list[Case]:
    cases = {name: Case(family, name, "benchmark") for family, name in benchmarks()}
    families: list[tuple[Callable[[Draw], str], int]] = [
        (Draw.gemm, 240),
        (Draw.products, 48),
        (Draw.attention, 60),
        (Draw.rows, 40),
        (Draw.convolution, 20),
        (Draw.sequence, 32),
    ]
    for make, count in families:
        draw = Draw(make.__name__)
        for i in range(count):
            name = make(draw)
            cases.setdefault(name, Case(make.__name__, name, "training" if i % HELD_OUT_PART else "held out"))
    return list(cases.values())
