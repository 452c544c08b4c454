"""The tensor cores keep 14 bits of a sum of 8-bit floats, so a long one must leave them now and then."""

import numpy as np
import pytest

GEMM = """
kernel k(a: {T}[M, K], b: {T}[N, K], out c: f32[M, N]) {{
  workgroup M by {BM}, N by {BN};
  tile K by {BK};
  var acc: f32[M, N] = 0;
  for K {{ {step} }}
  c = acc;
  schedule {{ {schedule} }}
}}"""
DEFAULTS = {"T": "e4m3", "BM": 64, "BN": 8, "BK": 128, "step": "acc = mma(a, b, acc);", "schedule": ""}


def relative_error(device, rng, k, m=8, n=8, **changes):
    fields = {**DEFAULTS, **changes}
    # Uniform in [0, 1), cut to the bits that the type has.
    bits = 4 if fields["T"] == "e4m3" else 3
    fraction, exponent = np.frexp(np.maximum(rng.random((m + n, k)), 2**-6))
    a, b = np.split(np.ldexp(np.floor(fraction * 2**bits), exponent - bits), [m])
    return np.abs(device.run(GEMM.format(**fields), a=a, b=b) / (a @ b.T) - 1).max()


@pytest.mark.parametrize("k", [4096, 65536])
def test_positive_terms(device, rng, k):
    assert relative_error(device, rng, k) < 1e-3


@pytest.mark.parametrize(
    "changes",
    [
        {"T": "e5m2"},
        {"BK": 64},
        {"BK": 320},
        {"BM": 128, "BN": 256, "m": 70, "n": 140},
        {"BM": 256, "BN": 128, "m": 200},
        {"BK": 1024, "step": "acc += dot(a, b, K) * 1.0 + 0 * f32(@N);"},
        {"step": "acc += dot(a, b, K);"},
        {"step": "acc = mma(e4m3(a + 0.0), b, acc);"},
        {"schedule": "instruction acc = mma.m16n8k32;"},
    ],
    ids=str,
)
def test_every_way_to_multiply(device, rng, changes):
    if device.target == "sm_80" and "instruction" in changes.get("schedule", ""):
        pytest.skip("it has no such instruction")
    assert relative_error(device, rng, 2048, **changes) < 1e-3


def test_the_fast_sum_is_short(compiled, rng):
    error = relative_error(compiled, rng, 4096, schedule="accumulate acc fast;")
    # Ampere has no 8-bit floats, and multiplies them as f16. Tensor memory has no short sums.
    assert error < 1e-5 if compiled.target in ("sm_80", "sm_86", "sm_100a") else 0.03 < error < 0.1
