"""Tensors that a launch may leave out."""

import itertools
import subprocess

import numpy as np
import pytest
from harness import ROOT, TKWC, KernelError, tkwc
from numpy.testing import assert_array_equal

AFFINE = """
fn shifted(x, by) { if given(by) { return x + by; } return x; }
kernel affine(x: f32[M, N], out y: f32[M, N], scale: f32[M] = none, bias: f32[N] = none, out sums: f32[M] = none) {
  %s
  let z = shifted(given(scale) ? x * scale : x, bias);
  y = z;
  if given(sums) { sums = sum(z, N); }
}"""
X = np.arange(60, dtype=np.float32).reshape(12, 5)
OPTIONAL = {"scale": np.arange(12, dtype=np.float32), "bias": np.arange(5, dtype=np.float32)}
SETS = [names for count in range(3) for names in itertools.combinations(OPTIONAL, count)]


def affine(names):
    return X * (OPTIONAL["scale"][:, None] if "scale" in names else 1) + (OPTIONAL["bias"] if "bias" in names else 0)


def given(names):
    return {name: OPTIONAL[name] for name in names}


@pytest.mark.parametrize("constraints", ["", "workgroup M by 8;"])
def test_a_launch_takes_the_form_for_its_tensors(device, constraints):
    assert_array_equal(device.run(AFFINE % constraints, x=X, outputs=["y"]), X)
    y, sums = device.run(AFFINE % constraints, x=X, **given(["bias"]))
    assert_array_equal(y, affine(["bias"]))
    assert_array_equal(sums, y.sum(1))


def test_a_module_has_every_form_that_is_not_settled(hopper):
    module = hopper.compile(AFFINE % "workgroup M by 8;", defines={"N": 5, "sums": "none"})
    for names in SETS:
        assert_array_equal(hopper.run(module, x=X, outputs=["y"], **given(names)), affine(names))


@pytest.mark.parametrize("names", SETS)
def test_a_program_passes_them_on(hopper, names):
    program = """
    program twice(x: f32[M, N], out y: f32[M, N], scale: f32[M] = none, bias: f32[N] = none) {
      temp t: f32[M, N];
      affine(x, t, scale);
      if given(bias) { affine(t, y, none, bias); } else { y = t; }
    }"""
    assert_array_equal(hopper.run(AFFINE % "" + program, x=X, outputs=["y"], **given(names)), affine(names))


@pytest.mark.parametrize("names", SETS)
def test_a_statement_may_end_with_the_condition(ref, names):
    source = """kernel k(x: f32[M, N], inout y: f32[M, N], scale: f32[M] = none, bias: f32[N] = none) {
      y = x;
      y *= scale if given(scale);
      atomic y += bias if given(bias) && @N >= 0;
    }"""
    assert_array_equal(ref.run(source, x=X, y=X, **given(names)), affine(names))


def test_a_dimension_of_absent_tensors_is_empty(ref):
    source = "kernel k(out y: i64[], table: f32[R] = none) { y = R; }"
    assert (ref.run(source), ref.run(source, table=X[0])) == (0, 5)


def test_printed_source_has_each_form(ref):
    printed = tkwc(ref.path_of(AFFINE % ""), "--emit=tkw", "-DN=5", "--target=sm_80").stdout
    flags = ["--kernel=affine_without_scale_sums"]
    assert_array_equal(ref.run(printed, x=X, outputs=["y"], flags=flags, **given(["bias"])), affine(["bias"]))


def test_a_derivative_is_that_of_one_form(ref):
    path = ref.path_of(AFFINE % "")
    assert "scale" in tkwc("grad", path).stdout
    result = tkwc("grad", path, "-Dscale=none")
    assert result.returncode == 0
    assert "scale" not in result.stdout


@pytest.mark.parametrize(
    ("source", "defines", "message"),
    [
        ("kernel k(out y: f32[N], b: f32[N] = none) { y = b; }", {}, r"optional tensor `b`(.|\n)*given"),
        ("kernel k(out y: f32[N] = none) { y = 1; }", {}, "optional tensor `y`"),
        ("kernel k(out y: f32[N] = none) { workgroup N; }", {}, "without `y` no workgroup would run"),
        ("kernel k(b: f32[R] = none) { assume R > 0; }", {}, r"never holds(.|\n)*in the form `k without b`"),
        ("kernel k(b: f32 = none) {}", {}, "only a tensor can be optional"),
        ("kernel k(b: f32[] = none) {}", {"b": 1}, "-D b=none"),
        (f"kernel k({', '.join(f'{name}: f32[] = none' for name in 'abcdefg')}) {{}}", {}, "more than 6 optional"),
    ],
)
def test_a_fault_is_named(ref, source, defines, message):
    with pytest.raises(KernelError, match=message):
        ref.compile(source, defines=defines)


def test_c_and_cpp_leave_one_out(tmp_path):
    libraries = TKWC.parent.parent / "lib"
    if not (libraries / "libtkw_runtime.so").exists():
        pytest.skip("no runtime library")
    (tmp_path / "k.tkw").write_text("kernel k(out y: f32[N], b: f32[N] = none) { y = given(b) ? b : 7; }")
    assert tkwc("k.tkw", "--emit=header", "--namespace=own", "-DN=1", "--target=sm_80", cwd=tmp_path).returncode == 0
    (tmp_path / "main.cpp").write_text("""
    #include "k.tkw.h"
    int main() {
      float y = 0, b = 3;
      const tkw::Tensor<float, 1> result(tkw::kCpu, &y, {1}), given(tkw::kCpu, &b, {1});
      own::k(result);
      const float without = y;
      own::k(result, given);
      return without == 7 && y == 3 ? 0 : 1;
    }""")
    flags = [f"-I{ROOT}/runtime/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltkw_runtime"]
    subprocess.run(["c++", "-std=c++17", "main.cpp", *flags], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
