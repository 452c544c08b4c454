"""`tkwc explain` names what a kernel's time goes to, and whoever follows a remedy is rid of the remark."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field

import pytest
from harness import EXAMPLES, tkwc

NO_PTXAS = {**os.environ, "PATH": "", "CUDA_HOME": "/absent", "CUDA_VISIBLE_DEVICES": ""}
needs_ptxas = pytest.mark.skipif(shutil.which("ptxas") is None, reason="no ptxas")


@dataclass
class Report:
    text: str

    def __getitem__(self, label):
        return re.search(rf"^  {label}  +(.*)", self.text, re.MULTILINE)[1]

    @property
    def remarks(self):
        return re.findall(r"^  \S+:\d+:\d+: .*\n(?:    .*\n)+", self.text, re.MULTILINE)

    def remark(self, words):
        found = [remark for remark in self.remarks if words in remark]
        assert found, self.remarks
        return found[0]

    @property
    def microseconds(self):
        number, unit = self["estimate"].split()[:2]
        return float(number) * (1000 if unit.startswith("ms") else 1)


@pytest.fixture
def explain(tmp_path):
    def run(source, flags="", env=NO_PTXAS):
        (tmp_path / "k.tkw").write_text(source)
        words = [re.sub(r"^([A-Z]+=)", r"--size=\1", word) for word in flags.split()]
        target = [] if "--target" in flags else ["--target=sm_90a"]
        result = tkwc("explain", tmp_path / "k.tkw", *target, *words, env=env)
        assert result.returncode == 0, result.stderr
        return Report(result.stdout)

    return run


GEMM = """kernel k(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
  workgroup M by 128, N by 128;
  tile K by 64;
  var acc: f32[M, N] = 0;
  for K {
    acc = mma(a, b, acc);
  }
  c = acc;
}"""
SIZES = "M=4096 N=4096 K=4096"
COPY = "kernel k(x: f32[M, N], n: i64, out y: f32[M, N]) {\n  workgroup M by 16, N by 128;\n  y = x;\n}"
DROPOUT = """import "std.tkw";
kernel k(q: bf16[B, M, D], k: bf16[B, N, D], v: bf16[B, N, D], out o: bf16[B, M, D], seed: i64) {
  dim D = 128;
  let p = softmax(dot(q, k, D), N);
  let keep = uniform(seed, (@B * M + @M) * N + @N) > 0.1;
  o = dot(bf16(keep ? p : 0), v, N);
}"""
SERIES = """kernel k(x: f32[N], out y: f32[N]) {
  let a = x * 3;
  let b = sin(a) + cos(a) + pow(a, x) + sin(x) + log(x) + pow(x, a);
  y = b + 1;
}"""
RECURRENCE = """kernel k(x: f32[L, D], out y: f32[L, D]) {
  workgroup D by 1024;
  tile L;
  var h: f32[D] = 0;
  for L {
    h = tanh(h + x);
    y = h;
  }
}"""


def edited(source, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


@pytest.mark.parametrize(
    ("source", "sizes", "bound", "floor", "line"),
    [
        (edited(GEMM, "N by 128", "N by 256"), SIZES, "tensor cores", "its products", "6"),
        (COPY, "M=8192 N=8192", "memory", "moving each tensor once", "3"),
        (SERIES, "N=100000000", "issue", "moving each tensor once", "3"),
        (RECURRENCE, "L=4096 D=4096", "latency", "moving each tensor once", "6"),
    ],
    ids=["product", "copy", "series", "recurrence"],
)
def test_names_the_bound_the_distance_and_the_line(explain, source, sizes, bound, floor, line):
    report = explain(source, sizes)
    assert report["bound"].startswith(bound + ":")
    assert report["costliest line"].startswith(line + ",")
    assert report["costliest line"].endswith(f"`{source.splitlines()[int(line) - 1].strip()}`")
    times, least = re.match(rf"([\d.]+) times the ([\d.]+) us of {floor}", report["distance"]).groups()
    assert float(times) == pytest.approx(report.microseconds / float(least), rel=0.06)
    assert float(times) >= 1
    assert bool(report.remarks) == (float(times) > 2)


def test_floors_are_those_of_the_hardware(explain):
    """An H100 has 132 multiprocessors at 1.98 GHz, each with 2048 multiply-adds of `bf16` a cycle, or 128 of `f32`."""
    cycles = 4096**3 / (132 * 1.98e9)
    assert f"the {cycles / 2048 * 1e6:.1f} us of its products" in explain(GEMM, SIZES)["distance"]
    sgemm = edited(GEMM, "bf16", "f32", "by 64", "by 16")
    assert f"the {cycles / 128 * 1e3:.2f} ms of its arithmetic" in explain(sgemm, SIZES)["distance"]


def test_blames_a_draw_and_not_the_line_that_uses_it(explain):
    report = explain(DROPOUT, "B=64 M=4096 N=4096")
    assert report["costliest line"].startswith("5,")


def test_a_short_launch_is_not_far_from_anything(explain):
    report = explain(COPY, "M=16 N=128")
    assert report["distance"] == "little more than the time of any launch"
    assert not report.remarks


def with_sizes(source, remark):
    """The source with the constraints that a remedy names, in place of its own."""
    for level, dim, size in re.findall(r"`(workgroup|tile) (\w+) by (\d+)`", remark):
        source, count = re.subn(rf"\b{dim}( by \d+|(?=;\n))", f"{dim} by {size}", source, count=1)
        if not count:
            source = source.replace(") {\n", f") {{\n  {level} {dim} by {size};\n", 1)
    return source


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (edited(GEMM, "128", "16", "by 64", "by 16"), SIZES),
        (edited(COPY, "M by 16, N by 128", "M by 256, N by 2"), "M=4096 N=4096"),
        (RECURRENCE, "L=4096 D=4096"),
    ],
    ids=["small tiles", "short rows", "few workgroups"],
)
def test_other_sizes_give_the_estimate_that_is_promised(explain, source, sizes):
    before = explain(source, sizes)
    remark = before.remark("the kernel takes")
    after = explain(with_sizes(source, remark), sizes + " -Dschedule.parts=1")
    assert f"the estimate is {after['estimate'].partition(',')[0]}" in remark
    assert after.microseconds < before.microseconds / 1.2


def test_a_workgroup_for_each_element_is_told_to_take_more(explain):
    source = "kernel k(x: f32[N], out y: f32[N]) {\n  workgroup N;\n  y = x + 1;\n}"
    before = explain(source, "N=10000000")
    after = explain(with_sizes(source, before.remark("one element at a time")), "N=10000000")
    assert after.microseconds < before.microseconds / 10


SPILLING = """kernel k(x: f32[M, N], out y: f32[M, N]) {
  workgroup M by 128, N by 256;
  y = cumsum(x, N) * cumsum(x, M);
  schedule { waves 4; }
}"""


@needs_ptxas
def test_spills_are_those_of_ptxas_and_the_remedy_ends_them(explain, tmp_path):
    report = explain(SPILLING, env=os.environ)
    assert tkwc(tmp_path / "k.tkw", "--target=sm_90a", "-o", tmp_path / "k.ptx").returncode == 0
    command = ["ptxas", "-v", "--gpu-name=sm_90a", "--entry=k_0", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    stores, loads, registers = re.search(
        r"(\d+) bytes spill stores, (\d+) bytes spill loads\n.*Used (\d+)", log
    ).groups()
    assert int(stores) > 0
    assert report["ptxas"] == f"{registers} registers, {stores} bytes of spill stores and {loads} of spill loads"
    after = explain(with_sizes(SPILLING, report.remark("each thread spills")), env=os.environ)
    assert after["ptxas"].endswith("and no spills")


def test_says_why_spills_are_unknown(explain, tmp_path):
    assert "there is no `ptxas`" in explain(COPY)["ptxas"]
    (tmp_path / "ptxas").write_text("#!/bin/sh\necho 'too old' >&2\nexit 1\n")
    (tmp_path / "ptxas").chmod(0o755)
    report = explain(COPY, env={**NO_PTXAS, "PATH": str(tmp_path)})
    assert report["ptxas"] == "spills are unknown: ptxas failed: too old"


def test_cuda_driver_stands_in_for_ptxas(explain, gpu):
    without_ptxas = {**os.environ, "PATH": "", "CUDA_HOME": "/absent"}
    if gpu.target != "sm_90a":
        pytest.skip("the driver assembles only for its own GPU")
    for _ in ("cold", "cached"):
        assert re.search(r"[1-9]\d* bytes of spill stores", explain(SPILLING, env=without_ptxas)["ptxas"])


@dataclass
class Case:
    """A kernel that gets a remark, and the edits or the flags with which its author follows the remedy."""

    remedy: str
    source: str
    edits: list[str] = field(default_factory=list)
    flags: str = ""
    new_flags: str | None = None


def gemm(*pairs):
    return edited(GEMM, *pairs)


def copy(*pairs):
    return edited(COPY, *pairs)


ODD = "M=512 N=512 K=250 -Dschedule.parts=1"
EVEN = "M=512 N=512 K=512 -Dschedule.parts=1"
PAGED = gemm("b: bf16[N, K]", "b: bf16[R, K], t: i32[P]", "(a, b, acc)", "(a, b[R: t[P: @N / 2] * 2 + @N % 2], acc)")
DIVIDING = copy("y = x;", "y = x + f32(@N / n);")
CASES = [
    Case("pad its rows", GEMM, flags=ODD, new_flags=ODD + " --view=a=256,1 --view=b=256,1"),
    Case("stride of 1", GEMM, flags=EVEN + " --view=a=1024,2", new_flags=EVEN),
    Case(
        "drop the `else`",
        gemm("(a, b,", "(a[M: @M + 1] else 1, b,"),
        ["a[M: @M + 1] else 1", "@M + 1 < M ? a[M: @M + 1] : 1"],
    ),
    Case("convert them with", gemm("bf16", "f32", "by 64", "by 16"), ["(a, b,", "(tf32(a), tf32(b),"]),
    Case("at least 16 by 8", gemm("128", "2", "by 64", "by 2"), ["M by 2, N by 2", "M by 16, N by 8", "by 2", "by 16"]),
    Case("a multiple of 64", gemm("128", "16"), ["M by 16", "M by 64"]),
    Case("loosen the schedule", gemm("c = acc;", "c = acc; schedule { waves 2; }", "128", "64"), ["waves 2;", ""]),
    Case("smaller tiles", gemm("by 64", "by 256"), ["by 256", "by 64"]),
    Case(
        "out of its `if`",
        gemm("acc = mma(a, b, acc);", "if uniform(1, amax(@K, K)) > 0.5 { acc = mma(a, b, acc); }"),
        ["if uniform(1, amax(@K, K)) > 0.5 { acc = mma(a, b, acc); }", "acc = mma(a, b, acc);"],
        "--target=sm_80",
    ),
    Case(
        "scale the product",
        gemm("(a, b,", "(bf16(a * 2), bf16(b * 4),"),
        ["bf16(a * 2), bf16(b * 4)", "a, b", "= acc", "= acc * 8"],
    ),
    Case(
        "earlier kernel",
        gemm(
            "(a, b, acc);",
            "(a[K: @K + s], b, acc); s = s * 2 + 8;",
            "  for",
            "  var s = 0; for",
            "out c",
            "t: i32[S], out c",
        ),
        ["@K + s", "@K + t[S: @K / 64]"],
    ),
    Case(
        "different tensors",
        gemm(
            "a: bf",
            "inout a: bf",
            ", N by 128;",
            "; dim N = 128;",
            "acc = mma(a, b, acc);",
            "a[M: @M + 128] = 0; acc = mma(a, b, acc);",
        ),
        ["inout a: bf16[M, K]", "a: bf16[M, K], out z: bf16[M, K]", "a[M:", "z[M:"],
    ),
    Case(
        "at least 8 rows",
        PAGED.replace("workgroup M", "dim N = 2 * P; workgroup M"),
        ["/ 2] * 2 + @N % 2", "/ 8] * 8 + @N % 8"],
    ),
    Case(
        "sums over contiguous",
        gemm("bf16[M, K]", "e4m3[K, M]", "bf16[N, K]", "e4m3[N, K]", "by 64", "by 128"),
        ["[K, M]", "[M, K]"],
    ),
    Case(
        "`i32` multiples", gemm("(a, b,", "(a[K: @K + n], b,", "out c", "n: i64, out c"), ["@K + n", "@K + 8 * i32(n)"]
    ),
    Case("use no `if`", gemm("c = acc;", "c = acc if acc > 0;"), [" if acc > 0", ""]),
    Case(
        "write each tile once",
        gemm("out c", "inout c", "c = acc;", "c = acc; c[M: @M + 1] = c;"),
        [" c[M: @M + 1] = c;", ""],
    ),
    Case("one contiguous dimension", copy("y: f32[M, N]", "y: f32[N, M]", "by 16", "by 64"), ["[N, M]", "[M, N]"]),
    Case("tile size that is", copy("M by 16, N by 128", "M by 512, N by 2"), ["by 2", "by 4"]),
    Case("`8 * n`", copy("y = x;", "y = x[N: @N + n];"), ["@N + n", "@N + 4 * n"]),
    Case("`assume`", copy("y = x;", "y = x[N: @N + M];"), ["workgroup", "assume M % 4 == 0; workgroup"]),
    Case(
        "contiguous dimension",
        copy("y = x;", "y = x[N: @N * n];"),
        ["x: f32[M, N]", "x: f32[N, M]", "y: f32[M, N]", "y: f32[N, M]"],
    ),
    Case(
        "condition on `group",
        "kernel k(x: f32[M], w: f32[N], out y: f32[N]) { workgroup M, N by 64; y = w; }",
        ["y = w;", "if group(M) == 0 { y = w; }"],
    ),
    Case(
        "in its place",
        "kernel k(x: f32[N], t: i32[B], out y: f32[N]) { tile N by 1024; for N where x > 0 { y = x; } }",
        ["where x > 0", "where t[B: @N / 1024] != 0"],
    ),
    Case("`assume`", DIVIDING, ["workgroup", "assume N <= 1000000 && n > 0 && n <= 1000000; workgroup"]),
    Case("make the divisor static", DIVIDING, ["/ n", "/ 12"]),
    Case("`i32(…)`", DIVIDING, ["@N / n", "i32(@N) / i32(n)"]),
]


@pytest.mark.parametrize("case", CASES, ids=[case.remedy for case in CASES])
def test_following_a_remedy_ends_its_remark(explain, case):
    before = explain(case.source, case.flags)
    missed = {
        remark.splitlines()[0].split(": ", 1)[1]
        for remark in before.remarks
        if case.remedy in remark.partition("help:")[2]
    }
    assert missed, before.remarks
    after = explain(edited(case.source, *case.edits), case.new_flags or case.flags)
    assert not [remark for remark in after.remarks if remark.splitlines()[0].split(": ", 1)[1] in missed]


def test_examples_that_are_fast_miss_nothing():
    for example, flags in ("gemm/gemm.tkw", []), ("attention/attention.tkw", ["-DD=128", "-DE=128"]):
        assert not Report(tkwc("explain", EXAMPLES / example, "--target=sm_90a", *flags, env=NO_PTXAS).stdout).remarks
