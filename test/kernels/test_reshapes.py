"""`split`, `join` and `concat`, and values that keep a dimension across the steps of its loop."""

import numpy as np
import pytest
from harness import KernelError
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("value", ["x + 1", "cumsum(x, N)"])
def test_split_and_join(device, rng, value):
    source = f"""kernel k(x: i32[M, N], out tops: i32[M, G], out y: i32[M, N]) {{
      dim I = 8, G = ceil_div(N, I);
      let groups = split({value}, N, G, I);
      let top = amax(groups, I);
      tops = top;
      y = join(groups - top, G, I, N);
    }}"""
    x = rng.integers(-99, 9, (5, 43), np.int32)
    groups = np.pad(x + 1 if value == "x + 1" else x.cumsum(1), [(0, 0), (0, 5)]).reshape(5, 6, 8)
    tops, y = device.run(source, x=x)
    assert_array_equal(tops, groups.max(2))
    assert_array_equal(y, (groups - tops[..., None]).reshape(5, 48)[:, :43])


def test_nibbles_need_no_tile_of_their_bytes(device, rng):
    source = """kernel k(packed: u8[H], x: i32[K], scale: i32[G], out y: i32[]) {
      dim P = 2, I = 16;
      tile K by 64;
      let nibbles = packed >> 4 * @P & 15;
      var total = i32(0);
      for K { total += sum(join(nibbles, H, P, K) * join(scale, G, I, K) * x, K); }
      y = total;
    }"""
    packed, x, scale = rng.integers(0, 256, 80, np.uint8), rng.integers(-9, 9, 160), rng.integers(1, 9, 10)
    nibbles = np.stack([packed & 15, packed >> 4], 1).ravel()
    y = device.run(
        device.compile(source) if device.name != "ref" else source, outputs=["y"], packed=packed, x=x, scale=scale
    )
    assert y == (nibbles * scale.repeat(16) * x).sum()


def test_concat_and_targets(device, rng):
    source = """kernel k(a: f32[M, A], b: f16[M, B], out y: f32[M, G, I], inout z: f32[N]) {
      dim N = A + B + A, I = 2, G = N / I;
      let all = concat(a, A, 2 * b, B, cumsum(a, A), A, N);
      join(y, G, I, N) = all;
      atomic split(z, N, G, I) += sum(split(all, N, G, I), M);
    }"""
    a, b = rng.integers(-9, 9, (3, 5)), rng.integers(-9, 9, (3, 4))
    y, z = device.run(source, a=a, b=b, z=np.zeros(14))
    expected = np.concatenate([a, 2 * b, a.cumsum(1)], 1)
    assert_array_equal(y, expected.reshape(3, 7, 2))
    assert_array_equal(z, expected.sum(0))


def test_derivatives(ref):
    source = """kernel k(x: f32[M, N], w: f32[M, A], out y: f32[M, C]) {
      dim I = 4, G = N / I, C = N + A;
      let groups = split(tanh(x), N, G, I);
      y = concat(join(groups * sum(groups, I), G, I, N), N, w * w, A, C);
    }"""
    ref.check(source, sizes={"M": 2, "N": 12, "A": 3}, flags=["--grad"])
    assert ref.output.startswith("ok: the derivatives of ")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = sum(split(x, G, N, I), I);", "the operand has `N` already"),
        ("y = join(x, G, I, M);", "the operand has no dimension `G`"),
        ("y = concat(x, N, x, N, G, I);", "each piece needs its dimension"),
        ("split(y, N) = x;", "takes at least 4 arguments"),
        (
            "workgroup G by 2; y = join(cumsum(split(x, N, G, I), I), G, I, N);",
            "reshape the tensor that is read or written",
        ),
    ],
)
def test_errors(ref, body, message):
    with pytest.raises(KernelError, match=message):
        ref.compile(f"kernel k(x: f32[N], out y: f32[N]) {{ dim G = 4, I = 4, M = 16; {body} }}")


SLOTS = """kernel k(x: f32[M, K], out total: f32[M], out at: i32[M]) {
  tune BK in {128, 256};
  workgroup M by 4;
  tile K by BK;
  var parts: f32[M, K] = 0;
  var best: f32[M, K] = -inf;
  var places: i32[M, K] = -1;
  for K where @K % 5 != 0 {
    parts += x + 1;
    places = @K if x > best;
    best = max(best, x);
  }
  total = sum(parts, K);
  at = amin(best == amax(best, K) ? places : 1 << 30, K);
}"""


@pytest.mark.parametrize("width", [50, 300])
def test_a_var_keeps_a_slot_for_each_place_in_a_step(device, rng, width):
    x = rng.integers(-99, -9, (6, width)).astype(np.float32)
    present = np.arange(width) % 5 != 0
    device.call(device.path_of(SLOTS), "--emit", "tkw")
    total, at = device.run(SLOTS if width == 300 else device.output, x=x)
    assert_array_equal(total, ((x + 1) * present).sum(1))
    assert_array_equal(at, np.where(present, x, -np.inf).argmax(1))


def test_each_slot_keeps_its_place_under_where_and_in_print(ref, rng):
    source = """kernel k(x: i32[M, K], out y: i32[S, M, P]) {
      workgroup K by 20;
      tile K by 8;
      var parts: i32[M, K] = 0;
      for K where @K % 20 >= 3 && x > 0 { parts += x; }
      y[S: group(K)] = parts[K: @P];
    }"""
    x = rng.integers(-5, 9, (3, 40))
    kept = (x.clip(0) * (np.arange(40) % 20 >= 3)).reshape(3, 2, 20)
    expected = np.pad(kept, [(0, 0), (0, 0), (0, 4)]).reshape(3, 2, 3, 8).sum(2).swapaxes(0, 1)
    for text in source, ref.compile(source, defines={"M": 3, "P": 8}, flags=["--emit=tkw"]).read_text():
        assert_array_equal(ref.run(text, x=x, sizes={"S": 2, "P": 8}), expected)
    with pytest.raises(KernelError, match="this value has `K`, which the target lacks"):
        ref.compile(source.replace("[K: @P]", ""))


def test_slots_stay_in_their_threads(ref):
    ref.call(ref.path_of(SLOTS), "--emit", "ir", "--stop-after", "shuffles")
    assert "shared_store" not in ref.output.partition("\n}")[0]


def test_slots_that_are_still_constant_after_a_lone_whole_step(device, rng):
    source = """kernel k(x: i32[V], out y: i32[]) {
      dim K = 1023;
      tile K by 512;
      var slots: i32[K] = 1;
      for K { slots = 3 * slots + x[V: @K]; }
      y = sum(slots, K);
    }"""
    x = rng.integers(-9, 10, 1024, dtype=np.int32)
    first = 3 + x[:512]
    assert device.run(source, x=x) == (3 * first[:511] + x[512:1023]).sum() + first[511]
