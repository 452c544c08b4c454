"""A `where` that reads tensors skips the steps that it leaves empty, and gives what it would without skipping."""

import numpy as np
import pytest
from harness import Device, assert_rows_close, round_to_bf16

ATTENTION = """kernel k(q: bf16[M, D], k: bf16[N, D], v: bf16[N, E], {parameter}, out o: f32[M, E]) {{
  workgroup M by 64;
  tile N by {step};
  var top: f32[M] = -inf;
  var total: f32[M] = 0;
  var acc: f32[M, E] = 0;
  for N {order} where {condition} {{
    let s = dot(q, k, D) * 0.25;
    let new_top = max(top, amax(s, N));
    let base = new_top == -inf ? 0 : new_top;
    let p = exp(s - base);
    let decay = exp(top - base);
    total = total * decay + sum(p, N);
    acc = mma(bf16(p), v, acc * decay);
    top = new_top;
  }}
  o = total == 0 ? 0 : acc / total;
}}"""
# It adds 1 for each step that runs, since the count has no dimension that a condition could mask.
COUNT = """kernel k({parameter}, x: f32[M, N], inout steps: i32[], out y: f32[M, N]) {{
  workgroup M by 64;
  tile N by 16;
  for N where {condition} {{ atomic steps += 1; y = x; }}
}}"""

# More than 64 steps of 16, so that a list takes two words.
LENGTH = 1100
queries, keys = np.ogrid[:LENGTH, :LENGTH]
STARTS = np.array([0, 5, 200, 201, 640, 1090])
DOCUMENT = np.searchsorted(STARTS, np.arange(LENGTH), "right")
RECURRING = DOCUMENT % 3
TABLE = np.random.default_rng(0).random((18, 18)) < 0.2

# The parameter, the condition, the parameter's value, and the mask.
CASES = {
    "documents": (
        "t: i32[M]",
        "@N <= @M && @N >= t",
        STARTS[DOCUMENT - 1],
        lambda t: (keys <= queries) & (keys >= t[queries]),
    ),
    "negated": (
        "t: i64[M]",
        "!(@N > @M || t > @N)",
        STARTS[DOCUMENT - 1],
        lambda t: (keys <= queries) & (keys >= t[queries]),
    ),
    "segments": ("t: i32[M]", "t == t[M: @N]", DOCUMENT, lambda t: t[queries] == t[keys]),
    "recurring segments": (
        "t: u8[M]",
        "!(t != t[M: @N]) && @N <= @M",
        RECURRING,
        lambda t: (t[queries] == t[keys]) & (keys <= queries),
    ),
    "huge segments": ("t: i64[M]", "t == t[M: @N]", (DOCUMENT - 3) << 61, lambda t: t[queries] == t[keys]),
    "neighbouring segments": (
        "t: i32[M]",
        "abs(t - t[M: @N]) <= 1",
        DOCUMENT,
        lambda t: abs(t[queries] - t[keys]) <= 1,
    ),
    "difference": ("t: i64[M]", "t - t[M: @N] == 0", DOCUMENT, lambda t: t[queries] == t[keys]),
    "padding": ("t: bool[N]", "t", RECURRING == 0, lambda t: t[keys] & (queries >= 0)),
    "prefix": ("t: i32[]", "@N < t || @N <= @M", np.array(300), lambda t: (keys < t) | (keys <= queries)),
    "sinks and a window": (
        "t: i64[]",
        "@N < 4 || abs(@M - @N) < t",
        np.array(40),
        lambda t: (keys < 4) | (abs(queries - keys) < t),
    ),
    "offset": ("t: i64[]", "@N <= @M + t", np.array(-500), lambda t: keys <= queries + t),
    "table": ("t: bool[I, J]", "t[I: @M / 64, J: @N / 64]", TABLE, lambda t: t[queries // 64, keys // 64]),
    "uneven table": (
        "t: i32[I, J]",
        "t[I: @M / 70, J: @N / 70] > 0",
        TABLE.astype(np.int32),
        lambda t: t[queries // 70, keys // 70] > 0,
    ),
    "narrow positions": ("t: i32[]", "i32(@N) <= i32(@M) + t", np.array(3), lambda t: keys <= queries + t),
    "blocks": ("t: i32[]", "@N / 100 == @M / 100 - t", np.array(1), lambda t: keys // 100 == queries // 100 - t),
}


@pytest.mark.parametrize(("step", "order"), [(16, ""), (64, "reversed")])
@pytest.mark.parametrize("case", CASES)
def test_attention(compiled, rng, case, step, order):
    parameter, condition, t, mask_of = CASES[case]
    q, k, v = round_to_bf16(rng.standard_normal((3, LENGTH, 16)))
    weights = np.exp(q.astype(np.float64) @ k.T / 4) * mask_of(t)
    is_seen = weights.any(1)
    expected = (weights @ v)[is_seen] / weights.sum(1, keepdims=True)[is_seen]
    v[~weights.any(0)] = np.nan

    source = ATTENTION.format(parameter=parameter, condition=condition, step=step, order=order)
    o = compiled.run(source, q=q, k=k, v=v, t=t)
    assert_rows_close(o[is_seen], expected, roundings=2)
    np.testing.assert_array_equal(o[~is_seen], 0)


@pytest.mark.parametrize("case", CASES)
def test_empty_steps_do_not_run(sim, case):
    parameter, condition, t, mask_of = CASES[case]
    tiles = np.pad(mask_of(t), ((0, -LENGTH % 64), (0, -LENGTH % 16))).reshape(18, 64, 69, 16).any((1, 3))
    source = COUNT.format(parameter=parameter, condition=condition)
    steps, _ = sim.run(source, t=t, x=np.zeros((LENGTH, LENGTH), np.float32), steps=np.array(0))
    assert tiles.sum() <= steps <= 1.25 * tiles.sum()


@pytest.mark.parametrize("element", ["i32", "u32", "i64"])
@pytest.mark.parametrize("term", ["t - u", "t + u", "-t", "abs(t - u)"])
def test_ids_that_wrap_skip_nothing_that_counts(sim, element, term):
    source = f"""kernel k(t: {element}[M], u: {element}[N], x: f32[M, N], inout y: f32[M, N]) {{
      workgroup M by 64;
      tile N by 16;
      for N where {term} < 3 {{ y = x; }}
    }}"""
    limits = np.iinfo({"i32": np.int32, "u32": np.uint32, "i64": np.int64}[element])
    ids = np.array([limits.min, limits.min + 1, 0, 1, 5, limits.max - 1, limits.max], limits.dtype)
    # Each tile has two of them, in every combination.
    pairs = np.stack(np.meshgrid(ids, ids), -1).reshape(-1, 2)
    t, u = (np.repeat(pairs, tile // 2, 1).ravel() for tile in (64, 16))
    sim.check(source, t=t, u=u)


def test_a_sum_that_wraps_within_a_tile_skips_nothing_that_counts(device):
    source = """kernel k(x: f32[N], shift: i64, out y: f32[]) {
      tile N by 32;
      var total = 0.0;
      for N where @N + shift < 0 { total += sum(x, N); }
      y = total;
    }"""
    assert device.run(source, x=np.ones(100, np.float32), shift=2**63 - 40) == 60


@pytest.mark.parametrize("index", ["(@N << 1) / 64", "(@N >> 5) << 1", "(@N - @N / 2) / 16", "(@N * 2 - @N) / 32"])
def test_a_table_behind_roundabout_arithmetic(compiled, rng, index):
    source = f"""kernel k(x: i32[N], t: i32[T], out y: i32[]) {{
      tile N by 64;
      var total: i32 = 0;
      for N where t[T: {index}] != 0 {{ total += sum(x, N); }}
      y = total;
    }}"""
    t = (rng.random(80) < 0.2).astype(np.int32)
    expected = t[eval(index.replace("@N", "n").replace("/", "//"), {"n": np.arange(1280)})].sum()
    assert compiled.run(source, x=np.ones(1280, np.int32), t=t) == expected


@pytest.mark.parametrize("directive", ["cluster M by 2", "pingpong tiles", "stages K = 3", "producer off"])
def test_a_schedule_holds_where_steps_are_skipped(tmp_path, rng, directive):
    source = f"""kernel k(a: f16[M, K], b: f16[N, K], live: bool[I, J], out c: f32[M, N]) {{
      workgroup M by 64, N by 64;
      tile K by 64;
      var acc: f32[M, N] = 0;
      for K where live[I: group(N), J: @K / 64] {{ acc = mma(a, b, acc); }}
      c = acc;
      schedule {{ {directive}; }}
    }}"""
    a, b, live = rng.integers(-2, 3, (256, 512)), rng.integers(-2, 3, (192, 512)), rng.random((3, 8)) < 0.5
    c = Device("sim", "sm_90a", tmp_path).run(source, a=a, b=b, live=live)
    np.testing.assert_array_equal(c, a @ (b * live.repeat(64, 0).repeat(64, 1)).T)
