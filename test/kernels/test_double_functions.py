"""The functions of f64 are within the ulps that the manual states, of NumPy's in extended precision."""

import math
import shutil

import numpy as np
import pytest
from floats import SPECIAL, evaluate, pairs
from test_assembly import report_on

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="no extended precision")


def erf(x):
    """By a series of positive terms."""
    x = np.clip(x, -7, 7)
    term = total = x
    for n in range(1, 200):
        term = term * 2 * x * x / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


FUNCTIONS = {name: (getattr(np, name), 1) for name in ("log", "log2", "log1p")}
FUNCTIONS |= {name: (getattr(np, name), 2) for name in ("exp", "exp2", "sin", "cos")}
FUNCTIONS |= {"rsqrt": (lambda x: 1 / np.sqrt(x), 2), "erf": (erf, 2), "expm1": (np.expm1, 3), "tanh": (np.tanh, 4)}
FUNCTIONS |= {"sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4)}
# The first is the double that lies nearest to a multiple of π/2.
AWKWARD = [
    math.ldexp(6381956970095103, 797),
    5e-324,
    1.7e308,
    709.78,
    709.79,
    -745.1,
    -745.2,
    1023.9,
    1024,
    -1074,
    0.75,
]


def assert_within(actual, exact, ulps, name):
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(exact), name)
    rounded = exact.astype(np.float64)
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]), name)
    errors = np.where((actual == rounded) | np.isnan(exact), 0, abs(actual - exact) / np.spacing(abs(rounded)))
    assert errors.max() <= ulps, f"{name}: {errors.max()} at {errors.argmax()}"


@np.errstate(all="ignore")
def test_functions_of_one_argument(device, rng):
    signs = rng.choice([-1, 1], 3000)
    drawn = [signs * 2 ** rng.uniform(-1074, 1024, 3000), signs * 2 ** rng.uniform(-60, 10, 3000)]
    drawn += [rng.uniform(-7, 7, 6000), rng.uniform(-1.5, 1.5, 6000), 1 + signs * 2 ** rng.uniform(-53, 0, 3000)]
    x = np.concatenate([SPECIAL, AWKWARD, np.arange(300) * np.pi / 2, *drawn])
    results = evaluate(device, [f"{name}(x)" for name in FUNCTIONS], "f64", "f64", x=x)
    for actual, (name, (function, ulps)) in zip(results, FUNCTIONS.items(), strict=True):
        assert_within(actual, function(x.astype(np.longdouble)), ulps, name)


@np.errstate(all="ignore")
def test_pow(device, rng):
    bases = np.concatenate([2 ** rng.uniform(-1074, 1024, 3000), rng.uniform(0.5, 2, 6000)])
    x, y = pairs([*SPECIAL, 2.0**53 - 1, 5e-324])
    x, y = np.concatenate([x, bases]), np.concatenate([y, rng.uniform(-750, 712, 9000) / np.log(bases)])
    (actual,) = evaluate(device, ["pow(x, y)"], "f64", "f64", x=x, y=y)
    assert_within(actual, x.astype(np.longdouble) ** y, 3, "pow")


def test_a_derived_softmax_keeps_every_digit(sim, rng):
    source = 'import "std.tkw"; kernel k(x: f64[M, N], out y: f64[M, N]) { y = softmax(x, N) + logsumexp(x, N); }'
    e = np.exp(x := rng.standard_normal((2, 40000)))
    total = e.sum(1, keepdims=True)
    np.testing.assert_allclose(sim.run(source, x=x), e / total + np.log(total), rtol=1e-14)


@pytest.mark.skipif(shutil.which("ptxas") is None, reason="no ptxas")
def test_ptxas_takes_the_rarer_operations(sim):
    source = f"""kernel k(x: f64[N], w: u64[N], inout y: f64[N], inout z: u64[N], inout s: u16[N], out q: i4[N]) {{
      workgroup N by 32;
      let old = atomic y = {" + ".join(f"{name}(x)" for name in FUNCTIONS)} expecting pow(x, x);
      atomic z ^= u64(old) + mulhi(w, w) + mulhi(i64(w), 7) + clz(w) + popcount(w) + u64(e8m0(w)) + w / z;
      atomic s = random_bits(w, @N, u16);
      let (low, high) = ptx((u32, u32), "mov.b64 {{$0, $1}}, $2;", w);
      q = round_stochastic(normal(low, high), i4, 0.5);
    }}"""
    assert "0 bytes spill" in report_on(sim.compile(source), sim.target)
