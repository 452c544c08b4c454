"""tkwc's use of the CUDA driver, against test/mock_cuda, so that it is tested without a GPU too."""

import os

import pytest
from harness import EXAMPLES, tkwc

GEMM = EXAMPLES / "gemm/gemm.tkw"
SIZES = ["--size", "M=300", "--size", "N=200", "--size", "K=136"]

pytestmark = pytest.mark.skipif(not os.environ.get("TKW_MOCK_CUDA"), reason="the mock needs cuda.h to build")


def on_mock(*words, capability=90):
    mock = {"LD_LIBRARY_PATH": os.environ["TKW_MOCK_CUDA"], "MOCK_CUDA_CAPABILITY": str(capability)}
    return tkwc(*words, env={**os.environ, **mock})


def test_check_runs_on_the_gpu_present():
    result = on_mock("check", GEMM, *SIZES)
    assert "running on cuda (Mock GPU)" in result.stderr
    assert result.returncode == 0, result.stderr


def test_bench_times_one_launch():
    assert "on Mock GPU: 5.00 us" in on_mock("bench", GEMM, *SIZES).stdout


@pytest.mark.parametrize(("capability", "target"), [(80, "sm_80"), (90, "sm_90a"), (120, "sm_89")])
def test_the_default_target_suits_the_gpu(capability, target):
    assert f".target {target}\n" in on_mock(EXAMPLES / "basics/add.tkw", "-o", "-", capability=capability).stdout


def test_a_gpu_that_is_too_old():
    result = on_mock("check", GEMM, *SIZES, capability=75)
    assert result.returncode == 1
    assert "this GPU is an sm_75, and sm_80 is the oldest supported" in result.stderr


@pytest.mark.parametrize("element", ["f32", "f16", "bf16"])
def test_a_bulk_reduction_adds_in_the_tensors_type(tmp_path, element):
    """The driver takes the type from the tensor map."""
    (tmp_path / "k.tkw").write_text("""
    kernel k<T = f32>(a: f16[M, K], b: f16[N, K], inout c: T[M, N]) {
      workgroup M by 64, N by 64;
      atomic c += dot(a, b, K);
    }""")
    words = [tmp_path / "k.tkw", "-D", "K=16", "-D", f"T={element}"]
    assert "cp.reduce.async.bulk.tensor" in on_mock(*words, "-o", "-").stdout
    result = on_mock("check", *words, "--size", "M=64", "--size", "N=64")
    assert result.returncode == 0, result.stderr
