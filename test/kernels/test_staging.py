"""A kernel that no one cut suits becomes others, and `argmax` is split like any fold."""

import re

import numpy as np
import pytest
from harness import KernelError, tkwc
from numpy.testing import assert_array_equal

BOTH_WAYS = """kernel k(x: f32[M, N], out rows: f32[M], out columns: f32[N], out total: f32[]) {
  rows = sum(x, N);
  columns = amax(x, M);
  total = sum(x, M, N);
}"""
PERCEPTRON = """kernel k(x: bf16[M, K], a: bf16[H, K], b: bf16[N, H], out y: f32[M, N]) {
  y = dot(bf16(max(dot(x, a, K), 0)), b, H);
}"""
SHARED_KEYS = """kernel k(q: bf16[B, H, M, D], k: bf16[B, HK, N, D], bias: f32[H], out y: f32[B, H, M]) {
  y = amax(dot(q, k[HK: @H / (H / HK)], D), N) + bias * @H;
}"""
GREEDY = "kernel k(x: bf16[M, K], w: bf16[V, K], out y: i32[M]) { y = argmax(dot(x, w, K), V); }"
STAGED = {"schedule.staging": 1}


def small(rng, *shape):
    return rng.integers(-2, 3, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("source", "sizes", "launches"),
    [
        (BOTH_WAYS, {"M": 8192, "N": 8192}, ["$head", "$tail$head", "$tail$tail"]),
        (BOTH_WAYS, {"M": 64, "N": 96}, []),
        (PERCEPTRON, {"M": 8192, "K": 1024, "H": 4096, "N": 1024}, ["$make0", "$use0"]),
        (PERCEPTRON, {"M": 8192, "K": 128, "H": 4096, "N": 128}, []),
        (SHARED_KEYS, {"B": 64, "H": 64, "HK": 8, "M": 1, "N": 8192, "D": 128}, ["$runs"]),
        (SHARED_KEYS, {"B": 64, "H": 64, "HK": 8, "M": 2048, "N": 2048, "D": 128}, []),
        (GREEDY, {"M": 16, "K": 4096, "V": 128256}, [""]),
    ],
)
def test_only_what_gains_is_staged(tmp_path, source, sizes, launches):
    (tmp_path / "k.tkw").write_text(source)
    report = tkwc("explain", tmp_path / "k.tkw", "--target=sm_90a", *(f"--size={k}={v}" for k, v in sizes.items()))
    assert report.returncode == 0, report.stderr
    names = re.findall(r"(?m)^  \d+ +(?:first|beside \d+|on the heels of \d+) +k(\S+)", report.stdout)
    assert list(dict.fromkeys(re.sub(r"\$(parts|rest)", "", name) for name in names)) == launches


@pytest.mark.parametrize("shape", [(70, 300), (0, 9), (9, 0)])
def test_results_of_three_shapes(compiled, rng, shape):
    x = small(rng, *shape)
    rows, columns, total = compiled.run(BOTH_WAYS, x=x, defines=STAGED)
    assert_array_equal(rows, x.sum(1))
    assert_array_equal(columns, x.max(0, initial=-np.inf))
    assert total == x.sum()


@pytest.mark.parametrize(
    ("statements", "factor"),
    [("let old = x; x = 2 * old; y = sum(old, N);", 1), ("x = 2 * x; y = sum(x, N);", 2)],
)
def test_a_later_stage_reads_what_its_source_did(compiled, rng, statements, factor):
    x = small(rng, 70, 300)
    source = f"kernel k(inout x: f32[M, N], out y: f32[M]) {{ {statements} }}"
    doubled, y = compiled.run(source, x=x, defines=STAGED)
    assert_array_equal(doubled, 2 * x)
    assert_array_equal(y, factor * x.sum(1))


def test_a_stored_operand(compiled, rng):
    x, a, b = small(rng, 70, 24), small(rng, 131, 24), small(rng, 300, 131)
    assert_array_equal(compiled.run(PERCEPTRON, x=x, a=a, b=b, defines=STAGED), np.maximum(x @ a.T, 0) @ b.T)


@pytest.mark.parametrize(("heads", "shared", "queries"), [(12, 2, 1), (8, 1, 3), (7, 2, 2), (3, 3, 1)])
def test_heads_that_share_keys(compiled, rng, heads, shared, queries):
    q, k, bias = small(rng, 2, heads, queries, 64), small(rng, 2, shared, 150, 64), small(rng, heads)
    keys = np.pad(k, [(0, 0), (0, 1), (0, 0), (0, 0)])[:, np.arange(heads) // (heads // shared)]
    expected = (q @ keys.swapaxes(2, 3)).max(3) + (bias * np.arange(heads))[:, None]
    assert_array_equal(compiled.run(SHARED_KEYS, q=q, k=k, bias=bias, defines=STAGED), expected)


@pytest.mark.parametrize("parts", [3, 40])
@pytest.mark.parametrize("search", ["argmax", "argmin"])
def test_a_split_search_keeps_its_rules(compiled, rng, search, parts):
    x = small(rng, 5, 40000)
    x[1], x[2], x[3, [20000, 39000]], x[4, 39999] = -np.inf, np.inf, np.nan, 9
    source = f"kernel k(x: f32[M, N], out y: i64[M]) {{ y = {search}(x, N); }}"
    assert_array_equal(compiled.run(source, x=x, defines={"schedule.parts": parts}), getattr(x, search)(1))


def test_the_pin_is_checked(sim):
    with pytest.raises(KernelError, match="is 0 or 1, not 2"):
        sim.compile(GREEDY, defines={"schedule.staging": 2})
