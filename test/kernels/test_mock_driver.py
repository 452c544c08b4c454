"""tkwc's use of the CUDA driver, against test/mock_cuda, so that it is tested without a GPU too."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from harness import EXAMPLES, ROOT, TKWC, tkwc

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


@pytest.mark.parametrize(
    ("capability", "target"),
    [
        (80, "sm_80"),
        (90, "sm_90a"),
        (100, "sm_100"),
        (103, "sm_100"),
        (110, "sm_89"),
        (120, "sm_120a"),
        (121, "sm_120"),
    ],
)
def test_the_default_target_suits_the_gpu(capability, target):
    assert f".target {target}\n" in on_mock(EXAMPLES / "basics/add.tkw", "-o", "-", capability=capability).stdout


def compile_without_a_gpu(folder, source, *words):
    result = tkwc(source, "-o", folder / "k.ptx", *words, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0, result.stderr
    return result.stderr


def multiply_on(capability, folder, *words):
    np.save(folder / "ones.npy", np.ones((72, 136)))
    files = ["--in", f"a={folder}/ones.npy", "--in", f"b={folder}/ones.npy", "--out", f"c={folder}/c.npy"]
    result = on_mock("run", folder / "k.ptx", "--device", "cuda", *files, *words, capability=capability)
    if result.returncode == 0:
        np.testing.assert_array_equal(np.load(folder / "c.npy"), np.full((72, 72), 136))
    return result


@pytest.mark.parametrize("capability", [80, 86, 89, 90, 120])
def test_a_module_with_no_target_runs_on_every_gpu(tmp_path, capability):
    assert compile_without_a_gpu(tmp_path, GEMM) == ""
    result = multiply_on(capability, tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_gpu_takes_the_newest_target_of_a_module_that_suits_it(tmp_path):
    assert compile_without_a_gpu(tmp_path, GEMM, "--target", "sm_89,sm_100,sm_90a") == ""
    module = (tmp_path / "k.ptx").read_text()
    assert re.findall(r"^/*\.target (\w+)", module, re.MULTILINE) == ["sm_100", "sm_90a", "sm_89"]
    # An sm_120 could run the first, but for its shared memory.
    for capability, taken in [(100, "sm_100"), (90, "sm_90a"), (120, "sm_89")]:
        (tmp_path / "k.ptx").write_text(re.sub(rf"\.target (?!{taken})\w+", ".target sm_999", module))
        result = multiply_on(capability, tmp_path)
        assert result.returncode == 0, result.stderr
    assert "this GPU is an sm_80" in multiply_on(80, tmp_path).stderr


def test_hopper_gets_the_same_code_from_a_module_with_a_fallback():
    hopper, both = (tkwc(GEMM, "--target", target, "-o", "-").stdout.split("\n", 2)[2] for target in ("sm_90a", "any"))
    assert both.startswith(hopper)
    assert all(line.startswith("//") for line in both.removeprefix(hopper).strip().splitlines())


def test_the_fallback_drops_what_only_hopper_can_do(tmp_path):
    source = GEMM.read_text().rstrip().removesuffix("}")
    (tmp_path / "k.tkw").write_text(source + "schedule { copy a with tma; } }")
    assert compile_without_a_gpu(tmp_path, tmp_path / "k.tkw", "-D", "schedule.cluster=1") == ""
    assert multiply_on(89, tmp_path).returncode == 0


def test_a_kernel_that_fits_only_hopper_leaves_the_others_their_fallback(tmp_path):
    large = """
    kernel large(a: bf16[M, K], b: bf16[N, K], out c: f32[M, N]) {
      workgroup M by 128, N by 128;
      dim K = 256;
      c = dot(a, b, K);
    }"""
    (tmp_path / "k.tkw").write_text(GEMM.read_text() + large)
    assert "warning: `large` will run only on sm_90a" in compile_without_a_gpu(tmp_path, tmp_path / "k.tkw")
    assert multiply_on(89, tmp_path, "--kernel", "gemm").returncode == 0
    result = on_mock("bench", tmp_path / "k.ptx", "--kernel", "large", "--size", "M=8", "--size", "N=8", capability=89)
    assert "large was compiled for sm_90a, but this GPU is an sm_89" in result.stderr


@pytest.mark.parametrize(
    ("target", "capability", "message"),
    [
        ("sm_90a", 80, "gemm was compiled for sm_90a, but this GPU is an sm_80"),
        ("sm_90a", 120, "gemm was compiled for sm_90a, but this GPU is an sm_120"),
        ("sm_89", 86, "gemm was compiled for sm_89, but this GPU is an sm_86"),
        ("sm_80", 89, "bytes of shared memory, but this GPU is an sm_89 with 101376"),
    ],
)
def test_a_named_target_that_does_not_suit_the_gpu(tmp_path, target, capability, message):
    compile_without_a_gpu(tmp_path, GEMM, "--target", target)
    result = multiply_on(capability, tmp_path)
    assert result.returncode == 1
    assert f"compiled for {target}" in result.stderr
    assert message in result.stderr


def test_the_report_for_a_card_covers_each_of_its_targets(tmp_path):
    mock = {"LD_LIBRARY_PATH": os.environ["TKW_MOCK_CUDA"], "MOCK_CUDA_CAPABILITY": "100", "TKWC": str(TKWC), "CI": "1"}
    words = [
        "test/kernels/test_examples.py::test_gather",
        "--random=2",
        "--jobs=1",
        "--no-benchmarks",
        f"--report={tmp_path}/report.txt",
    ]
    result = subprocess.run(
        [sys.executable, ROOT / "tools/card", *words], env={**os.environ, **mock}, capture_output=True, text=True
    )
    report = (tmp_path / "report.txt").read_text()
    assert result.returncode == 0, report
    assert report.startswith("Mock GPU, compute capability 10.0")
    assert report.count("6 passed") == report.count(" 0 failed in") == 2
    assert "== kernel tests for sm_100a: passed" in report


def test_a_launch_takes_tensor_memory_once_it_is_tuned_on_that_gpu(tmp_path, monkeypatch):
    sizes = ["--size", "M=128", "--size", "N=64", "--size", "K=64", "-DBM=128", "-DBN=64", "-DBK=64"]
    record = tmp_path / "record.json"

    monkeypatch.setenv("MOCK_CUDA_PRINT_MODULES", "1")

    def targets_of(command, *words, source=GEMM):
        result = on_mock(command, source, *sizes, *words, capability=100)
        assert result.returncode == 0, result.stderr
        assert ("warning" in result.stderr) == ("--target=sm_100" in words or source != GEMM)
        modules = result.stdout.split("\n.target ")[1:]
        return {module.split()[0] for module in modules if ".entry gemm_0" in module}

    # The tuner compares the two.
    assert targets_of("tune", "--target=sm_100a", "--budget=0.01", "-o", record) == {"sm_100", "sm_100a"}
    assert targets_of("check", "--tuning", record) == {"sm_100a"}
    assert targets_of("check", "--tuning", record, "--target=sm_100") == {"sm_100"}
    (tmp_path / "edited.tkw").write_text(GEMM.read_text().replace("c = acc", "c = -acc"))
    assert targets_of("check", "--tuning", record, source=tmp_path / "edited.tkw") == {"sm_100"}
    record.write_text(record.read_text().replace("Mock GPU", "Another GPU"))
    assert targets_of("check", "--tuning", record) == {"sm_100"}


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
