"""The rules that the compiler proves for sharding, and DTensors that follow them."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tkw

MLP = """
kernel linear(x: f32[M, K], w: f32[N, K], out y: f32[M, N]) { y = dot(x, w, K); }
kernel squash(inout x: f32[M, N]) { x = tanh(x); }
kernel scale(x: f32[M, N], out y: f32[M, N], by: f32) { y = x * by; }
"""
MAP = "kernel k(x: f32[M, N], out y: f32[M, N])"
FOLD = "kernel k(x: f32[M, N], out y: f32[M])"
PROGRAM = MLP + "program k(x: f32[M, N], out y: f32[M, N])"
GROUPED = "kernel k(q: f32[H, D], t: f32[G, D], out y: f32[H])"
HEADS = """
kernel linear(x: f32[K], w: f32[N, K], out y: f32[N]) { y = dot(x, w, K); }
kernel mix(q: f32[H], t: f32[G], out y: f32[H]) { assume H % G == 0; workgroup H; y = tanh(q * t[G: @H / (H / G)]); }
"""

# For each dimension with a rule, a letter for each parameter: Sharded, Replicated, + for a sum, > and < for extremes.
RULES = {
    MAP + "{ y = exp(x); }": "M:SS N:SS",
    MAP + "{ y = x + f32(@N); }": "M:SS",
    MAP + "{ y = x / N; }": "M:SS",
    MAP + "{ y = x[N: @N + 1]; }": "M:SS",
    MAP + "{ y = x - amax(x, N); }": "M:SS",
    MAP + "{ y = cumsum(x, N); }": "M:SS",
    MAP + "{ y = x * uniform(1, @M); }": "N:SS",
    MAP + "{ assume N % 8 == 0 && N <= 64 && M >= 4; y = x; }": "N/8:SS",
    MAP + "{ dim N = 16; y = x; }": "M:SS",
    MAP + "{ dim J like N; y = sum(x * x[N: @J], J); }": "M:SS",
    MAP + '{ assert(@M < 99, "few"); y = x; }': "N:SS",
    MAP + "{ workgroup M by 4, N by 32; y = x - sum(x, N); }": "M:SS",
    MAP + "{ workgroup M by 4, N by 32; y = x + f32(group(M)); }": "N:SS",
    MAP + "{ workgroup M; tile N; var h = 0.0; for N { h = h * x + 1; y = h; } }": "M:SS",
    FOLD + "{ y = -2 * sum(x * x, N); }": "M:SS N:S+",
    FOLD + "{ y = amax(x, N); }": "M:SS N:S>",
    FOLD + "{ y = min(amin(x, N), 1); }": "M:SS N:S<",
    FOLD + "{ y = -amax(x, N); }": "M:SS",
    FOLD + "{ y = sum(x, N) + 1; }": "M:SS",
    FOLD + "{ y = sqrt(sum(x, N)); }": "M:SS",
    FOLD + "{ y = sum(x, N) * sum(x, N); }": "M:SS",
    FOLD + "{ y = 1 / sum(x, N); }": "M:SS",
    FOLD + "{ y = prod(x, N); }": "M:SS",
    FOLD + "{ y = f32(argmax(x, N)); }": "M:SS",
    FOLD + "{ y = x[N: 0]; }": "M:SS",
    FOLD + "{ workgroup M; tile N by 8; var t = 0.0; for N { t += sum(x, N); } y = t; }": "M:SS N:S+",
    FOLD + "{ workgroup M; tile N by 8; var t = 0.0; for N { t = t / 2 + sum(x, N); } y = t; }": "M:SS",
    "kernel k(x: f32[M, N], out y: e4m3[M]) { y = sum(x, N); }": "M:SS",
    "kernel k(x: f32[M, N], b: f32[M], out y: f32[M]) { y = sum(x, N) + b; }": "M:SSS N:S++",
    "kernel k(x: f32[M, N], b: f32[M], out y: f32[M]) { y = sum(x * b, N) + b; }": "M:SSS",
    "kernel k(ids: i32[M], t: f32[V, D], out y: f32[M, D]) { y = t[V: ids]; }": "M:SRS D:RSS",
    "kernel k(ids: i32[M], x: f32[M], out y: f32[V]) { y[V: ids] = x; }": "",
    "kernel k(ids: i32[M], inout n: i32[V]) { workgroup M by 32; atomic n[V: ids] += 1; }": "M:S+",
    "kernel k(x: f32[M], inout n: i32[]) { workgroup M by 32; atomic n += 1; }": "",
    "kernel k(x: u4[M, N], out y: f32[M]) { y = sum(f32(x), N); }": "M:SS",
    PROGRAM + "{ temp t: f32[M, N] = x; squash(t); y = t; }": "M:SS N:SS",
    PROGRAM + "{ scale(x, y, 1.0 / M); }": "N:SS",
    PROGRAM + "{ if N > 8 { y = x; } else { y = 0; } }": "M:SS",
    PROGRAM + "{ y = x[M: M - 1 - @M]; }": "N:SS",
    PROGRAM + "{ scale(view(x, N, M), view(y, N, M), 2); }": "M:SS N:SS",
    MLP + "program k(x: f32[M, K], w: f32[N, K], out y: f32[M, N]) { linear(x, w, y); squash(y); }": "M:SRS N:RSS",
    MLP + "program k(x: f32[M, K], w: f32[N, K], out y: f32[M, N]) "
    "{ temp t: f32[M, N]; linear(x, w, t); scale(t, y, 2); }": "M:SRS K:SS+ N:RSS",
    GROUPED + "{ y = dot(q, t[G: @H / (H / G)], D); }": "D:SS+ H,G:SSS",
    GROUPED + "{ y = tanh(dot(q, t[G: G * @H / H], D)) * f32(H / G); }": "H,G:SSS",
    GROUPED + "{ dim S = H / G; y = tanh(dot(q, t[G: @H / S], D)); }": "H,G:SSS",
    GROUPED + "{ y = tanh(dot(q, t[G: @H / 4], D)); }": "H,G*4:SSS",
    GROUPED + "{ y = tanh(dot(q, t[G: @H / 4] + t[G: @H / 2], D)); }": "",
    GROUPED + "{ y = tanh(dot(q, t[G: @H % G], D)); }": "",
    GROUPED + "{ y = tanh(dot(q, t[G: @H / 4 + 1], D)); }": "",
    GROUPED + "{ y = tanh(dot(q, t[G: @H / 4], D)) + G; }": "",
    GROUPED + "{ y = tanh(dot(q, t[G: @H / 4], D)) + f32(@H / 4); }": "",
    GROUPED + "{ y = tanh(dot(q, t[G: @H / 4] + sum(t, G), D)); }": "",
    "kernel k(x: f32[H], inout y: f32[G]) { workgroup H; atomic y[G: @H / (H / G)] += x; }": "H,G:SS",
    HEADS + "program k(x: f32[K], wq: f32[H, K], wt: f32[G, K], wo: f32[K, H], out y: f32[K]) "
    "{ temp q: f32[H]; temp t: f32[G]; temp m: f32[H]; linear(x, wq, q); linear(x, wt, t); mix(q, t, m); "
    "linear(m, wo, y); }": "H,G:RSSS+",
}


def rules_of(kernel):
    letters = {"sharded": "S", "replicated": "R", "sum": "+", "max": ">", "min": "<"}
    return " ".join(
        f"{dim}{groups and f',{groups}'}{f'*{size}' if size else ''}{f'/{unit}' if unit > 1 else ''}:"
        + "".join(map(letters.get, placements))
        for dim, unit, placements, groups, size in kernel._sharding()
    )


def check_on_two_shards(kernel, dims, placements):
    rng = np.random.default_rng(0)
    dtypes = {"f32": np.float32, "i32": np.int32, "u4": np.uint8, "e4m3": ml_dtypes.float8_e4m3fn}
    whole = [
        rng.uniform(0, 3, [4 if dim == "G" else 16 for dim in each.dims]).astype(dtypes[each.type])
        for each in kernel.parameters
    ]

    def axis_of(parameter):
        return next(axis for axis, dim in enumerate(parameter.dims) if dim in dims)

    def shares(parameter, x, placement):
        if placement == "sharded":
            return np.split(x, 2, axis_of(parameter))
        return [x, np.zeros_like(x) if placement == "sum" else x]

    ranks = [[x.copy() for x in own] for own in zip(*map(shares, kernel.parameters, whole, placements), strict=True)]
    for arguments in whole, *ranks:
        kernel(*arguments)
    for parameter, placement, expected, *parts in zip(kernel.parameters, placements, whole, *ranks, strict=True):
        if placement == "sharded":
            found = np.concatenate(parts, axis_of(parameter))
        else:
            found = {"replicated": np.maximum, "sum": np.add, "max": np.maximum, "min": np.minimum}[placement](*parts)
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("source", RULES, ids=lambda source: source.removeprefix(MLP).removeprefix(HEADS))
def test_rules(source):
    kernel = tkw.compile(source).k
    assert rules_of(kernel) == RULES[source]
    for dim, _, placements, groups, _ in kernel._sharding():
        check_on_two_shards(kernel, (dim, groups), placements)


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("gemm/gemm", "M:SRS K:SS+ N:RSS"),
        ("rows/softmax", "M:SS"),
        ("basics/add", "N:SSS"),
        ("attention/attention", "B:SSSSR M:SRRSR E:RRSSR H,HK:SSSSR"),
    ],
)
def test_rules_of_the_examples(root, name, rules):
    (kernel,) = tkw.load(root / f"dsl-examples/{name}.tkw")
    assert rules_of(kernel) == rules


def run_ranks(root, ranks, device):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    command = [*launcher, *local, root / "test/package/sharded.py", device]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600, env=environment)
    assert done.stdout.count("all agree") == ranks


def test_dtensors(root, device):
    """Over gloo on the simulator, and over NCCL with a rank for each GPU."""
    torch = pytest.importorskip("torch")
    run_ranks(root, 4 if device == "cpu" else torch.cuda.device_count(), device)
