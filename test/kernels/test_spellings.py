"""However a kernel is spelled, it gets the plan of its example, and is right.

In a template, «a‖b‖c» is a choice of spellings. The first of each is the example's. A seed draws one of each, then
renames the variables and reorders the constraints.
"""

import random
import re

import numpy as np
import pytest
from harness import Device
from plans import first_variant, plan_of, tile_work

GEMM = """
fn step(x, y, sum) { return mma(x, y, sum); }
kernel k(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
  tune BM in {128, 64}, BN in {256, 128, 64}, BK in {64, 128};
  workgroup M by BM, N by BN;
  tile K by BK;
  var acc: f32[M, N] = 0;
  for K «‖where @K < K‖where !(@K >= K)» {
    «acc = mma(a, b, acc)‖acc = mma(b, a, acc)‖acc = step(a, b, acc)‖acc += dot(a, b, K)‖acc += sum(a * b, K)
    ‖acc = sum(f32(b) * f32(a), K) + acc‖acc += dot(f32(a), f32(b), K)‖let part = dot(a, b, K); acc = acc + part
    ‖let terms = a * b; acc += sum(terms, K)‖acc += sum(@K < K ? a * b : 0, K)
    ‖acc = mma(a[M: @M % M], b[N: min(@N, N - 1)], acc)‖acc = mma(a[M: i32(@M), K: i32(@K)], b, acc)»;
  }
  c = «acc‖bf16(acc)»;
}"""

ATTENTION = """
fn sees(query, key) { return key <= query; }
fn lowest_to_zero(x) { return x == -inf ? 0 : x; }
kernel k(q: bf16[B, H, M, D], k: bf16[B, H, N, D], v: bf16[B, H, N, E], out o: bf16[B, H, M, E], scale: f32) {
  tune BM in {128, 64}, BN in {128, 64};
  assume scale > 0;
  workgroup «M by BM, H, B‖H, B, M by BM‖B, M by BM, H»;
  tile N by BN;
  var top: f32[M] = -inf;
  var total: f32[M] = 0;
  var acc: f32[M, E] = 0;
  for N where «@N <= @M + N - M‖!(@N > @M + N - M)‖@M - M >= @N - N‖sees(@M + N - M, @N)‖@N < @M + N - M + 1
              ‖(@N > @M + N - M) == false‖@N < min(@M + N - M + 1, N)‖i32(@M) + i32(N) - i32(M) - i32(@N) >= 0» {
    let raw = «dot(q, k, D) * scale‖scale * dot(k, q, D)‖sum(q * k, D) * scale‖sum(q * k * scale, D)»;
    let s = «raw‖@N <= @M + N - M ? raw : -inf‖@N - N > @M - M ? -inf : raw»;
    let new_top = «max(top, amax(s, N))‖max(amax(s, N), top)»;
    let base = «new_top == -inf ? 0 : new_top‖lowest_to_zero(new_top)‖new_top > -inf ? new_top : 0»;
    let p = «exp(s - base)‖exp(-base + s)‖exp(-(base - s))‖exp2((s - base) * 1.44269504)»;
    let decay = «exp(top - base)‖exp2(1.44269504 * (top - base))»;
    «total = total * decay + sum(p, N)‖total = sum(p, N) + decay * total‖total *= decay; total += sum(p, N)»;
    «acc = mma(bf16(p), v, acc * decay)‖acc = acc * decay + dot(bf16(p), v, N)‖acc *= decay; acc += sum(bf16(p) * v, N)
    ‖let pv = dot(v, bf16(p), N); acc = fma(acc, decay, pv)»;
    top = new_top;
  }
  o = total == 0 ? 0 : acc / total;
}"""

NORM = """
fn mean(x, N) { return sum(x, N) / N; }
kernel k(x: bf16[M, N], w: bf16[N], out y: bf16[M, N], eps: f32 = 1e-5) {
  workgroup «M‖M by 1‖M by 4‖M by 16»;
  let squares = «sum(x * x, N) / N‖mean(x * x, N)‖sum(f32(x) * x, N) * (1.0 / N)»;
  y = «x * rsqrt(squares + eps) * w‖w * (rsqrt(eps + squares) * x)»;
}"""

# The template, its static extents, and the others for a run.
KERNELS = {
    "gemm": (GEMM, {}, {"M": 70, "N": 40, "K": 136}),
    "attention": (ATTENTION, {"D": 128, "E": 128}, {"B": 1, "H": 2, "M": 70, "N": 200}),
    "norm": (NORM, {"N": 4096}, {"M": 5}),
}
LOCALS = re.compile(r"\b(acc|top|total|new_top|base|decay|raw|squares|part)\b")
CONSTRAINTS = re.compile(r"^  (?:tune|assume|workgroup|tile) .*\n", re.MULTILINE)


def spell(template, draw=None):
    def choose(found):
        spellings = found[1].split("‖")
        return draw.choice(spellings) if draw else spellings[0]

    text = re.sub("«(.*?)»", choose, template, flags=re.DOTALL)
    if draw is None:
        return text
    constraints = CONSTRAINTS.findall(text)
    draw.shuffle(constraints)
    return CONSTRAINTS.sub(lambda _: constraints.pop(), LOCALS.sub(rf"\1_{draw.randrange(100)}", text))


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("name", KERNELS)
def test_a_respelling_has_the_same_plan_and_result(tmp_path, name, seed):
    template, static, sizes = KERNELS[name]
    device = Device("sim", "sm_90a", tmp_path)
    source = spell(template, random.Random(seed))
    example, respelled = (first_variant(device, each, static) for each in (spell(template), source))
    assert plan_of(respelled) == plan_of(example), source
    assert tile_work(respelled) <= tile_work(example), source
    scalars = {"scale": 0.1} if "scale" in source else {}
    device.check(source, defines=static, sizes=sizes, flags=["--data", "normal"], **scalars)


def test_only_what_holds_for_every_present_position_is_dropped(device):
    source = """kernel k(x: i64[N], out wrapped: i64[N], out clamped: i32[N], out last: bool[N], out total: i64[]) {
      dim R = N;
      tile N by 8, R by 8;
      for N { wrapped = x[N: @N % (N - 1)]; clamped = i32(min(@N, N - 2)); last = !(@N < N - 1); }
      var sum_so_far: i64 = 0;
      for R { sum_so_far += sum(x[N: @R % N] + min(N - 1, @R) + (@R < N ? 1 : 100), R); }
      total = sum_so_far;
    }"""
    x = np.arange(100, 111)
    wrapped, clamped, last, total = device.run(source, x=x)
    assert wrapped.tolist() == [*x[:-1], x[0]]
    assert clamped.tolist() == [*range(10), 9]
    assert last.tolist() == [False] * 10 + [True]
    assert total == x.sum() + sum(range(11)) + 11
