"""`return` from a kernel, `break`, counted loops, and the defaults of a `fn`."""

import numpy as np
import pytest
from harness import KernelError, tkwc
from numpy.testing import assert_allclose, assert_array_equal

NESTED = """
kernel k(limit: i32[M], x: i32[M, N], inout y: i32[M]) {
  workgroup M;
  tile N by 4;
  if limit < 0 { return; }
  var total = 0;
  for N {
    total += sum(x, N);
    if total > limit { break; }
    for i in range(limit % 5, 0, -1) {
      if i == 1 { total += 1; break; } else if total + i == 13 { y = -total; return; }
      total += i;
    }
    total += 1;
  }
  y = total;
}"""


def nested(limit, row):
    if limit < 0:
        return 99
    total = 0
    for first in range(0, len(row), 4):
        total += row[first : first + 4].sum()
        if total > limit:
            break
        for i in range(limit % 5, 0, -1):
            if i == 1:
                total += 1
                break
            if total + i == 13:
                return -total
            total += i
        total += 1
    return total


def test_exits_from_nested_loops(device, rng):
    limit, x = np.arange(-2, 60), rng.integers(0, 4, (62, 18))
    expected = list(map(nested, limit, x))
    assert min(expected) < 0
    printed = device.compile(NESTED, flags=["--emit=tkw"]).read_text()
    for source in NESTED, printed:
        assert_array_equal(device.run(source, limit=limit, x=x, y=np.full(62, 99)), expected)


@pytest.mark.parametrize("stop", [0, 1])
def test_a_derived_cut_takes_a_return_and_a_short_loop(device, stop):
    source = """fn step(x, r, weight = 0.5, rest = 1 - weight) { return weight * r + rest * x / r; }
    kernel k(x: f32[N], inout y: f32[N], stop: i32) {
      if stop == 1 { return; }
      var r = x;
      for _ in range(8) { r = step(x, r); }
      y = r;
    }"""
    x = np.linspace(1, 9, 5000)
    assert_allclose(device.run(source, x=x, y=x, stop=stop), x if stop else np.sqrt(x), rtol=1e-6)
    assert "workgroup N" in device.compile(source, flags=["--emit=tkw"]).read_text()


@pytest.mark.parametrize("bounds", [(0,), (5,), (3, 10, 3), (9, -2, -4), (4, 1), (2000,), (10**5, 0, -7)], ids=str)
def test_a_range_is_pythons(ref, bounds):
    source = f"kernel k(out y: i64[]) {{ var t = 0; for i in range{bounds} {{ t = t * 3 % 1009 + i; }} y = t; }}"
    total = 0
    for i in range(*bounds):
        total = total * 3 % 1009 + i
    assert ref.run(source) == total


def test_a_step_may_be_any_scalar(hopper):
    source = """kernel k(bounds: i32[M, P], out y: i64[M]) {
      workgroup M;
      var t = 0;
      for i in range(bounds[P: 0], bounds[P: 1], bounds[P: 2]) { t = t * 100 + i; }
      y = t;
    }"""
    bounds = np.array([[1, 10, 3], [9, 1, -4], [1, 9, -1], [9, 1, 2], [1, 9, 0], [9, 1, 0]])
    assert hopper.run(source, bounds=bounds).tolist() == [10407, 905, 0, 0, 0, 0]


def test_exits_and_short_loops_have_derivatives(ref):
    source = """kernel k(x: f64[M, N], skip: i32[M], inout y: f64[M, N]) {
      workgroup M;
      if skip % 2 == 0 { return; }
      for i in range(1, 4) { y = y * sin(x * i) + erf(x); }
    }"""
    result = tkwc("check", ref.path_of(source), "--grad", "--device=ref", "--size=M=6", "--size=N=5")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("break;", "in no loop"),
        ("while n > 0 { leave(); }", "cannot leave its caller's loop"),
        ("while true { }", "would never end"),
        ("for i in 0..4 { }", "expected `range`"),
        ("for i in range(0, 4, 0) { }", "cannot be 0"),
        ("for i in range(@N) { }", "must be a scalar"),
        ("for i in range(2.5) { }", "must be an integer"),
        ("for i in range(2) { i += 1; }", "neither a `var` nor a tensor"),
        ("atomic y |= 1;", "takes integers"),
        ("y = both(1, 2, 3);", "at most 2 arguments"),
        ('y = ptx(f32, 3, "", y);', "a power of two"),
        ('y = ptx(f32, "neg.f32 $0, $1", y);', "end each one with `;`"),
        ("y = -9223372036854775809;", "does not fit in 64 bits"),
        ("assume u64(n) > 1;", "cannot take a `u64`"),
        ("y = random_bits(1, 2, i64);", "come as `u32`"),
    ],
)
def test_a_fault_is_named(ref, text, message):
    functions = "fn leave() { break; } fn both(a, b = 2) { return a + b; }"
    with pytest.raises(KernelError, match=message):
        ref.compile(f"{functions} kernel k(inout y: f32[N], n: i32) {{ {text} }}")
