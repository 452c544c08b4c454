"""`--emit tkw` prints source that compiles to the same code."""

import re
from collections import Counter

import numpy as np
import pytest
from harness import EXAMPLES, KERNEL_EXAMPLES, Device, bindings
from plans import plan_of
from test_assembly import static_extents


def printed(device, source, *flags):
    device.call(device.path_of(source), "--emit", "tkw", *flags)
    path = device.folder / "printed.tkw"
    path.write_text(device.output)
    return path


def code_of(device, path, *flags):
    """The plan and the operations of the fastest variant. Their order may differ where that changes nothing."""
    device.call(path, "--emit", "ir", *flags)
    ir = device.output.partition("\n}")[0]
    return plan_of(ir), Counter(re.findall(r" = (?!constant)([a-z_0-9]+)", ir))


@pytest.mark.parametrize("path", KERNEL_EXAMPLES, ids=lambda path: path.stem)
def test_an_example_keeps_its_code(ref, path):
    defines = bindings("-D", static_extents(path))
    assert code_of(ref, printed(ref, path, *defines)) == code_of(ref, path, *defines)


PROGRAMS = {"mlp": [], "split_k": [], "attention_backward": ["-DD=64", "-DE=64"]}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_printed_program_prints_as_itself(ref, name):
    text = printed(ref, EXAMPLES / f"programs/{name}.tkw", *PROGRAMS[name]).read_text()
    ref.call(ref.path_of(text), "--emit", "tkw", "--kernel", name)
    assert ref.output[ref.output.index("program ") :] == text[text.index("program ") :]


def test_the_cut_is_in_the_authors_names(ref):
    path = EXAMPLES / "maths/plain_attention.tkw"
    text = printed(ref, path, "-DCAUSAL=true", "-DD=64", "-DE=64").read_text()
    for line in "workgroup M by BM, H, B;", "tile N by BN;", "for N where @N <= ", "let s = dot(q, k, D) * scale;":
        assert line in text


def test_sizes_choose_the_cut(ref):
    source = "kernel k(a: bf16[B, L, K], b: bf16[N, K], out c: bf16[B, L, N]) { c = dot(a, b, K); }"
    assert "L by 4" in printed(ref, source, "--size", "L=4").read_text()
    assert "L by BL" in printed(ref, source, "--size", "L=4096").read_text()


def test_views_loops_and_branches_of_a_program(ref, rng):
    source = """
    kernel add(x: f32[M, N], inout y: f32[M, N], by: f32 = 1) { workgroup M by 4, N by 4; y += by * x; }
    program p(x: f32[L, M, N], inout y: f32[M, N], out z: f32[J], flag: bool) {
      dim H = N / 2, TWO = 2, J = M * N;
      tile M by 3;
      for L reversed { for M { add(x, y, by = exp(0.1 * @L)); } }
      temp t: f32[M, N] = 2;
      if flag { add(view(x[L: 0, M: 1], M, N), t); } else { t = y; }
      add(split(x[L: 1], N, H, TWO)[TWO: 1], t[N: N - 1 - @H]);
      z = join(t, M, N);
    }"""
    inputs = {"x": rng.normal(size=(2, 7, 6)), "y": rng.normal(size=(7, 6)), "flag": True}
    expected = ref.run(source, outputs=["y", "z"], **inputs)
    for actual, wanted in zip(ref.run(printed(ref, source), outputs=["y", "z"], **inputs), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_a_parameter_that_hides_a_function(tmp_path, rng):
    ref = Device("ref", "sm_80", tmp_path)
    source = "fn f(x) { return exp(x); } kernel k(exp: f32[N], out y: f32[N]) { workgroup N by 32; y = f(exp); }"
    x = rng.normal(size=9).astype(np.float32)
    np.testing.assert_allclose(ref.run(printed(ref, source), exp=x), np.exp(x), rtol=1e-6)
