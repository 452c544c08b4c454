"""A `tune` symbol never decides a result.

Each kernel runs with the symbol pinned to each of its values. Left open, it compiles if those runs agree. If they do
not, it is refused, or else the symbol keeps its first value.
"""

import numpy as np
import pytest
from harness import KernelError

SOURCE = """kernel k(x: f32[N], w: f32[N], ids: i32[N], inout y: f32[N], inout s: f32[], inout p: f32[P]) {{
  tune B in {{8, 16}};
  dim J like N, R = 2, T = 2;
  {cut}
  tile R;
  var (v, u, n) = (0.0, 0.0, 0.0);
  var top = -1e30;
  {body}
}}"""
STEPS = "tile N by B;"
GROUPS = "workgroup N by B;"
SHARES = "workgroup N into 2; tile N by B;"
WORKERS = "workgroup N into B; tile N;"

RIGHT = {
    STEPS: {
        "elementwise": "for N { y = x * w + f32(@N % 3); }",
        "sum": "for N { v += sum(x, N); } s = v;",
        "product": "for N { v = mma(x, w, v); } s = v;",
        "scaled terms": "for N { v -= 2 * sum(x, N) / N + dot(x, w, N); } s = sqrt(abs(v));",
        "logarithm of a product": "for N { v += log(prod(abs(x), N)); } s = v;",
        "scaled maximum": "for N { top = max(top, -amin(x, N) * 2); } s = top;",
        "flag": "var seen = false; for N { seen = seen || amax(x, N) > 1; } s = f32(seen);",
        "flag in a branch": "for N { if any(x > 1, N) { v = 1; } } s = v;",
        "flag in memory": "for N { if any(x > 1, N) { s = 1; } }",
        "same at every step": "for N { v = 3; u = max(u, 2); s = 5; } p[P: 0] = v + u;",
        "two passes": "for N { top = max(top, amax(x, N)); } for N { y = x - top; }",
        "where": "for N where @N % 3 == 1 { v += sum(x, N); } s = v;",
        "inner loop": "for N { for R { v += sum(x, N) * f32(@R); } } s = v;",
        "inner recurrence": "for N { var t = 0.0; for R { t = t * 2 + sum(x, N); } v += t; } s = v;",
        "outer loop": "for R { v *= 0.5; for N { v += sum(x, N); } } s = v;",
        "joint loop": "for R, N { v += sum(x, N) if @R == 1; } s = v;",
        "atomics": "for N { atomic s += sum(x, N); atomic p[P: 0] max= amax(x, N); atomic p[P: ids + 1] += 1; }",
        "sum in memory": "for N { s += sum(x, N); }",
        "last of a running sum": "for N { v += sum(x, N); s = v; }",
        "last of a running mean": "for N { v += sum(x, N); u = v / N; } s = u;",
        "carried scan": "for N { y = v + cumsum(x, N); v += sum(x, N); }",
        "carried maximum": "for N { y = max(top, cummax(x, N)); top = max(top, amax(x, N)); }",
        "scan carried in memory": "for N { y = s + cumsum(x, N); s += sum(x, N); }",
        "scan carried by its end": "for N { let c = v + cumsum(abs(x), N); y = c; v = amax(c, N); }",
        "scan by a twin": "for N { y = v + sum(@J <= @N ? x[N: @J] : 0, J); v += sum(x, N); }",
        "compaction": """var at = 0;
            for N { let c = cumsum(i32(x > 0), N); y[N: at + c - 1] = x if x > 0; at += amax(c, N); }""",
        "online softmax": """for N {
            let m = max(top, amax(x, N)); v = v * exp(top - m) + sum(exp(x - m), N); top = m; }
            for N { y = exp(x - top) / v; }""",
        "terms scaled and back": "for N { let m = amax(x, N); v += exp(m) * sum(exp(x - m), N); } s = v;",
        "Welford": """for N {
            n += sum(f32(@N >= 0), N); let mean = u + sum(x - u, N) / n; v += sum((x - u) * (x - mean), N); u = mean; }
            s = v;""",
        "Chan": """for N {
            let count = sum(f32(@N >= 0), N); let mean = sum(x, N) / count; let d = mean - u;
            v += sum((x - mean) * (x - mean), N) + d * d * n * count / (n + count);
            n += count; u += d * count / n; }
            s = v;""",
        "means weighted again": "for N { let count = sum(f32(@N >= 0), N); v += sum(x, N) / count * count; } s = v;",
        "count down": "var left = N; for N { let count = min(B, left); left -= count; v += count; } s = v;",
        "count by the ends": "for N { v += amax(@N, N) - amin(@N, N) + 1; } s = v;",
        "argmax": "for N { v = argmax(x, N) if amax(x, N) > top; top = max(top, amax(x, N)); } s = v;",
        "first hit": "var at = N; for N { at = min(at, any(x > 1, N) ? argmax(i32(x > 1), N) : N); } s = at;",
        "topk": """var best: f32[T] = -inf;
            for N { let (new, _) = topk(x, N, T); let (a, b) = (best[T: 0], new[T: 0]);
              best = @T == 0 ? max(a, b) : max(min(a, b), max(best, new)); }
            p[P: @T] = best;""",
        "running decay": "v = 1; for N { y = x * v * exp(-0.1 * (@N % B)); v *= exp(-0.1 * B); }",
        "scale for each block": "for N { v += dot(x, x, N) * w[N: amin(@N, N) / 16]; } s = v;",
        "twin renamed": "for N { let t = x[N: @J]; y = t[J: @N]; }",
        "pairs swapped": "for N { let t = x[N: @J]; y = t[J: @N ^ 1]; }",
        "blocks within the tile": "for N { y = sum(@J / 4 == @N / 4 ? x[N: @J] : 0, J); }",
        "edge from memory": "for N { let t = x[N: @J]; y = t[J: @N - 1] else x[N: @N - 1]; }",
        "until all are done": "for N { var t = abs(x); while any(t < 8, N) { t = t * 2 if t < 8; } y = t; }",
        "empty steps skipped": "for N { if any(x > 1, N) { y = x if x > 1; v += sum(max(x - 1, 0), N); } } s = v;",
        "fast path": "for N { if all(x < 1.5, N) { y = x; } else { y = min(x, 1.5); } }",
        "the step that has it": "for N { if any(@N == 20, N) { s = sum(@N == 20 ? x : 0, N); } }",
        "first step": "for N { if amin(@N, N) == 0 { v += 5; } v += sum(x, N); } s = v;",
        "shift in place": "for N { y = y[N: @N + 1]; }",
        "not written": 'for N { v += 1; assert(amax(x, N) < B * v, "small"); y = x; }',
    },
    GROUPS: {
        "atomics": "atomic s += sum(x, N); atomic p[P: 0] min= amin(x, N) * 2;",
        "packed argmax": "atomic s max= floor(amax(x, N) * 1024) * 64 + argmax(x, N);",
        "first workgroup": "if group(N) == 0 { s = 1; atomic p[P: 0] += 1; }",
        "position": "y = group(N) * B + @N % B;",
        "workgroup that exists": "if group(N) * B < N { y = x; atomic s += sum(x, N); }",
        "counted workgroup": "y = group(N) >= ceil_div(N, B) ? w : x;",
        "exit past a length": "if group(N) * B >= ids[N: 0] + 15 { return; } y = x if @N < ids[N: 0] + 15;",
        "exit before a start": "if (group(N) + 1) * B <= 9 || amin(@N, N) > 33 { return; } y = x if @N > 8 && @N < 34;",
        "tile with nothing to write": "let (c, d) = (x < 1.5, w > 0); if !all(c, N) && any(d, N) { y = x if !c && d; }",
        "last one": "let m = ids[N: 0] + 15; if group(N) <= (min(m, N) - 1) / B { v = 2; y = v if @N < m; }",
    },
    SHARES: {
        "atomics": "v = 1; for N { v += sum(x, N); } atomic s += v;",
    },
    WORKERS: {
        "atomics": "for N { v += x; n += 1; y = w; } atomic s += v + n + 1.0 / B;",
        "bias in the first": "v = group(N) == 0 ? 3 : 0; for N { v += x; } atomic s += v;",
    },
    "dim N = 45; workgroup N by 2 * B;": {"static extent": "if group(N) < ceil_div(N, 2 * B) { y = x; }"},
    "workgroup N by B, P by B / 4;": {
        "above a diagonal": "if group(P) * B / 4 < (group(N) + 1) * B { atomic y[N: @N + 0 * @P] += x if @P <= @N; }"
    },
    "assume N <= 48; tile N by 6 * B;": {"one tile": "for N { y = cumsum(x, N); }"},
    "dim I = B, C = ceil_div(N, B); tile C;": {"tiled by hand": "for C { v += sum(x[N: @C * B + @I], I); } s = v;"},
}

WRONG = {
    STEPS: {
        "scan": "for N { y = cumsum(x, N); }",
        "sum": "for N { y = sum(x, N); }",
        "sum overwritten in memory": "for N { s = sum(x, N); }",
        "product": "for N { y = dot(x, w, N); }",
        "softmax": "for N { let e = exp(x - amax(x, N)); y = e / sum(e, N); }",
        "mean": "for N { y = sum(x, N) / B; }",
        "argmax": "for N { y = argmax(x, N); }",
        "topk": "for N { let (best, _) = topk(x, N, T); y = best[T: 1]; }",
        "subscript of a tile": "for N { let t = x[N: @J]; y = t[J: @N - 1]; }",
        "scan renamed": "for N { let t = cumsum(x[N: @J], J); y = t[J: @N]; }",
        "twin": "for N { y = sum(@J <= @N ? x[N: @J] : 0, J); }",
        "blocks across tiles": "for N { y = sum(@J / 16 == @N / 16 ? x[N: @J] : 0, J); }",
        "pairs written": "for N { y[N: @J + @N] = 1; }",
        "in a subscript": "for N { p[P: argmax(x, N) % 8] = 1; }",
        "in a condition": "for N { y = 1 if amax(x, N) > 1.2; }",
        "in a branch": "for N { if amin(x, N) < -1 { y = 1; } }",
        "in a while": "for N { var t = abs(x); while amax(t, N) < 3 { t *= 2; } y = t; }",
        "overwritten": "for N { v = sum(x, N); } s = v;",
        "overwritten in a branch": "for N { if s != 7 { v = sum(x, N); } } s = v;",
        "carry overwritten": "for N { y = v + cumsum(x, N); v = sum(x, N); }",
        "carry without a scan": "for N { y = v + x; v += sum(x, N); }",
        "running maximum": "for N { top = max(top, amax(x + @N, N)); y = x - top; }",
        "sum before the last step": "for N { s = v; v += sum(x, N); }",
        "steps": "for N { v += 1; } s = v;",
        "step number": "for N { y = v; v += 1; }",
        "steps in memory": "for N { s += 1; }",
        "steps by an atomic": "for N { atomic s += 1; }",
        "steps with a hit": "for N { if any(x > 0, N) { v += 1; } } s = v;",
        "steps by a function": "v = 2; for N { v = sqrt(v); } s = v;",
        "steps of an inner loop": "for N { for R { v += 1; } } s = v;",
        "bias at every step": "for N { v += sum(x, N) + 1; } s = v;",
        "decay at every step": "for N { v = v * 0.5 + sum(x, N); } s = v;",
        "moving average of maxima": "for N { v = v * 0.9 + amax(x, N) * 0.1; } s = v;",
        "sum of maxima": "for N { v += amax(x, N); } s = v;",
        "sum of maxima in memory": "for N { s += amax(x, N); }",
        "sum of maxima by an atomic": "for N { atomic s += amax(x, N); }",
        "maximum of sums": "for N { top = max(top, sum(x, N)); } s = top;",
        "maximum of minima": "for N { top = max(top, amin(x, N)); } s = top;",
        "maximum of positions": "for N { v = max(v, argmax(x, N) % 16); } s = v;",
        "maximum of negated maxima": "for N { top = max(top, -amax(x, N)); } s = top;",
        "sum of truncated sums": "var whole = 0; for N { whole += i32(sum(x, N)); } s = whole;",
        "product of shifted products": "v = 1; for N { v *= 1 + prod(x, N); } s = v;",
        "sum of norms": "for N { v += sqrt(sum(x * x, N)); } s = v;",
        "sum of means": "for N { v += sum(x, N) / sum(f32(@N >= 0), N); } s = v;",
        "sum of scans": "for N { v += sum(cumsum(x, N), N); } s = v;",
        "variance within tiles": "for N { let d = x - sum(x, N) / N; v += sum(d * d, N); } s = v;",
        "softmax not rescaled": "for N { top = max(top, amax(-x, N)); v += sum(exp(-x - top), N); } s = v;",
        "symbol": "for N { y = x * B; }",
        "symbol in a sum": "for N { v += sum(x, N) / B; } s = v;",
        "symbol as a start": "v = B; for N { v += sum(x, N); } s = v;",
        "symbol in a subscript": "for N { y = x[N: @N % B]; }",
        "symbol in a branch": "if B == 8 { for N { y = x > 0 ? 1 : 2; } }",
        "sums of tiles": "for N { p[P: @N / B] = 1; }",
        "start of the tile": "for N { y = amin(@N, N); }",
        "recurrence in place": "for N { y = y[N: @N - 1] + x; }",
    },
    GROUPS: {
        "sum": "y = sum(x, N);",
        "subscript of a tile": "let t = x[N: @J]; y = t[J: @N - 1];",
        "group": "y = group(N);",
        "start of the tile": "y = group(N) * B;",
        "first workgroup": "if group(N) == 0 { y = x; }",
        "sum of the first workgroup": "if group(N) == 0 { s = sum(x, N); }",
        "workgroups": "atomic s += 1;",
        "whole tiles only": "if group(N) * B + B <= N { y = x; }",
        "exit with no condition on the write": "if group(N) * B >= 20 { return; } y = x;",
        "exit one too early": "if group(N) * B >= 24 { return; } y = x if @N <= 24;",
        "one write of two": "if group(N) * B < 20 { y = x if @N < 20; y = w if @N > 20; }",
        "all in place of any": "if all(@N < 24, N) { y = x if @N < 24; }",
        "sum of maxima": "atomic s += amax(x, N);",
    },
    SHARES: {
        "share": "for N { v += sum(x, N); } for N { y = v; }",
        "carried scan": "for N { y = v + cumsum(x, N); v += sum(x, N); }",
        "last step of a part": "for N { p[P: group(N)] = sum(x, N); }",
    },
    WORKERS: {
        "running sum": "for N { v += x; y = v; }",
        "bias in each": "v = 1; for N { v += x; } atomic s += v;",
        "sum of maxima": "for N { v = max(v, x); } atomic s += v;",
    },
    "": {"symbol that cuts nothing": "s = B;"},
}

# The cuts show in these, but only algebra could tell them from right ones.
UNPROVED = {
    STEPS: {
        "sum of some steps": "for N { if amax(x, N) > 1.2 { v += sum(x, N); } } s = v;",
        "some steps written": "for N { if any(x > 1.2, N) { y = max(x, 0); } }",
        "some steps clamped": "for N { var t = x; if amax(x, N) > 1.2 { t = min(x, 0); } y = t; }",
        "widest range": "for N { v = max(v, amax(x + @N, N) - amin(x + @N, N)); } s = v;",
        "test of a sum": "var seen = false; for N { seen = seen || sum(abs(x), N) > 11; } s = f32(seen);",
        "magnitude at every step": "for N { v = abs(v + sum(x - 1, N) + 3 * sum(w, N)); } s = v;",
        "root at every step": "for N { v = sqrt(v + sum(x * x, N)); } s = v;",
        "carry added early": "for N { v += sum(x, N); y = v + cumsum(x, N); }",
        "scan times the steps": "for N { y = cumsum(x, N) * v; v += 1; }",
        "rescaled twice": """for N {
            let m = max(top, amax(x + @N / 8.0, N)); v = v * exp(2 * (top - m)) + sum(exp(x - m), N); top = m; }
            s = v;""",
        "rescaled and decayed": """for N {
            let m = max(top, amax(x, N)); v = v * exp(top - m - 1) + sum(exp(x - m), N); top = m; }
            s = v;""",
        "a first step of minus infinity": """var high = -inf;
            for N { let z = @N < 8 ? -inf : x; let m = max(high, amax(z, N));
              v = v * exp(high - m) + sum(exp(z - m), N); high = m; }
            s = v;""",
        "guard turned round": """var high = -inf;
            for N { let m = max(high, amax(x + @N / 8.0, N)); let base = m != -inf ? 0 : m;
              v = v * exp(high - base) + sum(exp(x - base), N); high = m; }
            s = v;""",
        "sums that wrap": "var whole: i64 = 0; for N { whole += sum(ids + 200000000, N); } s = whole;",
        "sums that saturate": "for N { v += f32(e4m3(sum(abs(x) * 50, N))); } s = v;",
        "shifted by the last step": """for N {
            let m = amax(x - @N / 2.0, N); v = v * exp(top - m) + sum(exp(x - m), N); top = m; }
            s = v;""",
    }
}

# The solver may choose for these.
ONLINE = "for N {{ let m = {top}; let (p, decay) = ({p}, {decay}); {more} top = m; }} s = {result};"
PROVED = {
    STEPS: {
        name: RIGHT[STEPS][name]
        for name in ["elementwise", "sum", "product", "scaled terms", "two passes", "where", "inner loop", "atomics"]
    }
    | {
        name: ONLINE.format(top=top, p=p, decay=decay, result=result, more=more)
        for more in ["v = v * decay + sum(p, N); u = mma(p, w, decay * u);"]
        for name, top, p, decay, result in [
            ("online softmax", "max(top, amax(x, N))", "exp(x - m)", "exp(top - m)", "v"),
            ("scaled late", "max(amax(x, N), top)", "exp2((x - m) * 1.442695)", "exp(top - m)", "u / v"),
            ("scaled maximum", "max(top, amax(x, N) * 0.5)", "exp(x * 0.5 - m)", "exp(top - m)", "top + log(v)"),
        ]
    },
    GROUPS: {
        name: RIGHT[GROUPS][name]
        for name in ["workgroup that exists", "exit past a length", "exit before a start", "tile with nothing to write"]
    },
}


def cases(table):
    return [
        pytest.param(SOURCE.format(cut=cut, body=body), id=f"{cut} {name}")
        for cut, bodies in table.items()
        for name, body in bodies.items()
    ]


def run(ref, source, **defines):
    random = np.random.default_rng(0)
    x, w, y = random.standard_normal((3, 45)).astype(np.float32)
    inputs = {"x": x, "w": w, "ids": random.integers(0, 5, 45), "y": y, "s": np.array(0.0), "p": np.zeros(8)}
    return np.concatenate([np.ravel(result) for result in ref.run(source, defines=defines, **inputs)])


def agree(a, b):
    return np.allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("source", cases(RIGHT))
def test_a_kernel_that_gives_the_same_for_every_value_compiles(ref, source):
    assert agree(run(ref, source), run(ref, source, B=16))


@pytest.mark.parametrize("source", cases(WRONG))
def test_a_kernel_that_does_not_is_refused(ref, source):
    assert not agree(run(ref, source, B=8), run(ref, source, B=16))
    with pytest.raises(KernelError, match="so the tuner would pick this result"):
        run(ref, source)


def is_unproved(ref, source):
    ref.call(ref.path_of(source), "--emit", "ir", "--stop-after", "sema")
    return "unproved" in ref.output


@pytest.mark.parametrize("source", cases(UNPROVED))
def test_a_kernel_that_does_not_and_is_not_refused_has_no_proof(ref, source):
    assert not agree(run(ref, source, B=8), run(ref, source, B=16))
    assert is_unproved(ref, source)


@pytest.mark.parametrize("source", cases(PROVED))
def test_folds_are_proved_however_they_are_rescaled(ref, source):
    assert agree(run(ref, source, B=8), run(ref, source, B=16))
    assert not is_unproved(ref, source)


def test_an_exclusive_or_counts_its_workgroups(ref):
    source = "kernel k(x: i32[N], inout y: i32[]) { tune B in {8, 16}; workgroup N by B; atomic y ^= 1; }"
    with pytest.raises(KernelError, match="`y` changes once for each tile"):
        ref.compile(source)
    ref.compile(source.replace("^=", "|="))


def test_a_symbol_with_no_proof_keeps_its_first_value(device):
    """The model would take the longer step."""
    source = """kernel k(x: f32[N], out y: f32[]) {
      tune BN in {64, 1024};
      tile N by BN;
      var widest = 0.0;
      for N { widest = max(widest, amax(x, N) - amin(x, N)); }
      y = widest;
    }"""
    assert device.run(source, x=np.arange(8192, dtype=np.float32)) == 63


def test_the_spelling_that_the_error_shows_is_right(device):
    source = "kernel k(x: f32[N], out y: f32[N]) {{ tune BN in {{128, 256}}; tile N by BN; {} }}"
    ones = np.ones(300, np.float32)
    for wrong, result, expected in [("cumsum", "f32[N]", np.arange(1, 301)), ("sum", "f32[]", 300)]:
        with pytest.raises(KernelError, match="help: ") as error:
            device.run(source.format(f"for N {{ y = {wrong}(x, N); }}"), x=ones)
        advice = str(error.value).partition("help: ")[2].split("`")[1]
        mended = source.format(advice).replace("y: f32[N]", f"y: {result}")
        np.testing.assert_array_equal(device.run(mended, x=ones), expected)
