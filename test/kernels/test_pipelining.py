"""Whatever runs ahead of its step, or after it, a loop gives the same for any number of steps."""

import numpy as np
import pytest
from harness import EXAMPLES, Device, KernelError

# The scores cross between the wave groups, since the second product sums over the rows that those split.
EXCHANGE = """kernel k(a: bf16[N, D], b: bf16[M, D], c: bf16[N, E], count: i32, inout y: f32[M, E], out z: f32[N, D]) {
  dim D = 64, E = 128;
  workgroup N by 128;
  tile M by 64;
  var acc: f32[N, D] = 0;
  for M where @M < count {
    let s = bf16(dot(a, b, D));
    acc = mma(s, b, acc);
    atomic y += dot(s, c, N);
  }
  z = acc;
}"""
GATHER = """kernel k(a: f16[M, K], b: f16[R, N], ids: i32[P], out c: f32[M, N]) {
  workgroup M by 64, N by 64;
  tile K by 64;
  var acc: f32[M, N] = 0;
  for K {
    let rows = ids[P: sum(@K / 64, K) / 64];
    acc = mma(a, b[R: rows * 64 + @K % 64], acc);
  }
  c = acc;
  schedule { delay rows by 1; }
}"""
# The load is a step ahead and its use a step late. The value from the step before passes through two variables.
SPANNING = """kernel k(x: f32[M, N], w: f32[N], out y: f32[M, N], out z: f16[M, N]) {
  workgroup M by 8;
  tile N by 32;
  var last: f32[M] = 1;
  var before_last: f32[M] = 2;
  for N {
    z = x + 1;
    let scaled = x * w;
    y = scaled + before_last;
    before_last = last;
    last = sum(scaled, N);
  }
  schedule { delay scaled by 1; }
}"""
# A producer fills the ring of `v` before the next step's `g`, so nothing may wait for that ahead of the inner loop.
NESTED = """kernel k(a: bf16[M, D], g: bf16[R, P, D], h: bf16[R, P, E], v: bf16[R, N, E], out o: f32[M]) {
  dim D = 64, P = 64, E = 64;
  workgroup M by 128;
  tile R, N by 64;
  var top: f32[M] = 0;
  for R {
    let p = bf16(sign_of(dot(a, g, D)));
    let t = dot(p, h, P);
    for N { top = max(top, amax(dot(bf16(t), v, E), N)); }
  }
  o = top;
  SCHEDULE
}
fn sign_of(x) { return x > 0 ? 1 : 0; }"""
SEGMENTS = """kernel k(q: bf16[M, D], k: bf16[N, D], row: i32[M], column: i32[N], out o: f32[M, D]) {
  dim D = 64;
  workgroup M by 64;
  tile N by 64;
  var acc: f32[M, D] = 0;
  for N where CONDITION { acc = mma(bf16(dot(q, k, D)), k, acc); }
  o = acc;
  schedule sm_90a { SCHEDULE }
}"""


def small(rng, *shape):
    """Every sum of their products is exact."""
    return rng.integers(-1, 2, shape).astype(np.float32)


def test_an_exchange_goes_on_a_ring(tmp_path):
    device = Device("ref", "sm_90a", tmp_path)
    device.call(device.path_of(EXCHANGE), "--emit", "ir")
    assert "route(across)" in device.output


@pytest.mark.parametrize("count", [0, 1, 64, 65, 330])
def test_a_late_exchange(compiled, rng, count):
    a, b, c, y = small(rng, 256, 64), small(rng, 336, 64), small(rng, 256, 128), small(rng, 336, 128)
    s = (a @ b.T) * (np.arange(336) < count)
    result, z = compiled.run(EXCHANGE, a=a, b=b, c=c, count=count, y=y)
    np.testing.assert_array_equal(result, y + s.T @ c)
    np.testing.assert_array_equal(z, s @ b)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_an_index_a_step_late(compiled, rng, steps):
    a, b, ids = small(rng, 64, 64 * steps), small(rng, 64 * steps, 64), rng.permutation(steps).astype(np.int32)
    rows = b.reshape(steps, 64, 64)[ids].reshape(-1, 64)
    np.testing.assert_array_equal(compiled.run(GATHER, a=a, b=b, ids=ids), a @ rows)


@pytest.mark.parametrize("steps", [1, 2, 3, 7])
def test_a_value_that_spans_three_stages(compiled, rng, steps):
    x, w = small(rng, 16, 32 * steps), small(rng, 32 * steps)
    sums = np.hstack([np.tile([2, 1], (16, 1)), (x * w).reshape(16, steps, 32).sum(2)])
    y, z = compiled.run(SPANNING, x=x, w=w)
    np.testing.assert_array_equal(y, x * w + sums[:, :steps].repeat(32, 1))
    np.testing.assert_array_equal(z, x + 1)


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
@pytest.mark.parametrize("depth", [8, 64, 136, 384])
def test_a_sliced_product(compiled, rng, stages, depth):
    source = (EXAMPLES / "gemm/gemm.tkw").read_text().rstrip()[:-1]
    source += f"schedule {{ instruction acc = mma.m16n8k16; stages K = {stages}; }} }}"
    a, b = small(rng, 136, depth), small(rng, 128, depth)
    np.testing.assert_array_equal(compiled.run(source, a=a, b=b), a @ b.T)


@pytest.mark.parametrize("producers", [2, 4])
def test_several_producers(compiled, producers):
    if compiled.target != "sm_90a":
        pytest.skip("it has no producer")
    defines = {"schedule.producers": producers, "D": 128, "F": 64}
    sizes = {"B": 1, "H": 2, "L": 192, "E": 128}
    compiled.check(EXAMPLES / "sequence/hedgehog.tkw", defines=defines, sizes=sizes, scale=0.1)


def run_nested(device, rng, schedule):
    a, g, h, v = small(rng, 128, 64), small(rng, 2, 64, 64), small(rng, 2, 64, 64), small(rng, 2, 640, 64)
    top = device.run(NESTED.replace("SCHEDULE", schedule), a=a, g=g, h=h, v=v)
    np.testing.assert_array_equal(top, (((a @ g.swapaxes(1, 2)) > 0) @ h @ v.swapaxes(1, 2)).max((0, 2)))


def test_an_inner_loop_is_not_put_off_behind_its_producer(compiled, rng):
    run_nested(compiled, rng, "")


def test_nor_can_a_directive_put_it_off(tmp_path, rng):
    with pytest.raises(KernelError, match="would hold back a load"):
        run_nested(Device("sim", "sm_90a", tmp_path), rng, "schedule { delay t by 1; }")


@pytest.mark.parametrize(
    ("condition", "schedule"),
    [
        ("row == column", "pingpong tiles; delay acc by 1;"),
        ("row == column", "grid persistent; copy column with tma;"),
        ("column == 1", "cluster M by 2;"),
    ],
)
def test_a_shared_list_of_steps_under_a_schedule(compiled, rng, condition, schedule):
    # There are two words of steps, and more workgroups than the simulator has blocks.
    q, k = small(rng, 1280, 64), small(rng, 4224, 64)
    row, column = np.arange(1280, dtype=np.int32) // 100, np.arange(4224, dtype=np.int32) // 150 % 13
    seen = column == (row[:, None] if "row" in condition else 1)
    source = SEGMENTS.replace("CONDITION", condition).replace("SCHEDULE", schedule)
    np.testing.assert_array_equal(compiled.run(source, q=q, k=k, row=row, column=column), ((q @ k.T) * seen) @ k)
