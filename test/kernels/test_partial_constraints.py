"""Constraints are optional one by one: what a kernel with no `for` leaves out is derived."""

import re

import pytest
from harness import KernelError, bindings

PRODUCT = "kernel k(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {{ {} c = dot(a, b, K); {} }}"
SOFTMAX = """import "std.tkw";
kernel k(x: f32[M, N], out y: f32[M, N]) {{ {} y = softmax(x, N); }}"""
SIZES = {"M": 70, "N": 300, "K": 300}
NORMAL = ["--data", "normal"]


def dims_of(device, source, *flags):
    """What the derived kernel says of each dimension."""
    device.call(device.path_of(source), "--emit", "ir", "--stop-after", "derive", *flags)
    return dict(re.findall(r"^ *dim (\w+) ?(.*)", device.output, re.MULTILINE))


@pytest.mark.parametrize(
    ("constraints", "dim", "said"),
    [
        ("tile K by 32;", "K", "stepped step_by(32)"),
        ("tile N by 64;", "N", "stepped step_by(64)"),
        ("workgroup M by 64;", "M", "split split_by(64)"),
        ("tune BK in {32, 16}; tile K by 2 * BK;", "K", "stepped step_by(mul(2, #BK))"),
        ("tune BN in {64, 128}; workgroup M by BN;", "N", "split split_by(#BN_)"),
    ],
)
def test_a_product_with_one_constraint(hopper, constraints, dim, said):
    source = PRODUCT.format(constraints, "")
    dims = dims_of(hopper, source)
    assert dims[dim] == said
    assert all("split" in each or "stepped" in each for each in dims.values())
    hopper.check(source, sizes=SIZES, flags=NORMAL)


@pytest.mark.parametrize("constraints", ["tile N by 128;", "tile N;", "workgroup M; tile N by 64;", "tile M by 2;"])
def test_a_tile_with_no_loop_leaves_folds_whole(hopper, constraints):
    hopper.check(SOFTMAX.format(constraints), sizes={"M": 3, "N": 300}, flags=NORMAL)


def test_pins_and_directives_apply_to_a_derived_loop(hopper):
    source = PRODUCT.format("tune BK in {32, 64}; tile K by BK;", "schedule { stages K = 3; }")
    hopper.call(hopper.path_of(source), "--emit", "ir", "-D", "BK=64", "-D", "schedule.waves=4")
    assert re.search(r"dim K stepped step_by\(64\)", hopper.output)
    assert "depth(3)" in hopper.output


def test_a_fold_along_a_workgroups_part_still_covers_that_part(hopper):
    source = """kernel k(x: f32[M, N], at: i32[M], out y: f32[M, N]) {
      workgroup N by 32;
      y = x - amax(x, N) + sum(@N == at ? x + 1 : 0, N);
    }"""
    assert "split" in dims_of(hopper, source)["M"]
    hopper.check(source, sizes={"M": 9000, "N": 40}, flags=NORMAL)


def test_free_dimensions_of_a_modest_size_stay_whole(ref):
    assert dims_of(ref, SOFTMAX.format("workgroup M;"), "-D", "N=50000")["N"] == "extent(50000)"
    assert "stepped" in dims_of(ref, SOFTMAX.format("workgroup M;"), "-D", "N=600000")["N"]


def test_a_function_may_hold_the_loop(ref):
    source = """fn total(x, N) { var t: f32 = 0; for N { t += sum(x, N); } return t; }
    kernel k(x: f32[N], out y: f32[]) { tile N by 8; y = total(x, N); }"""
    ref.call(ref.path_of(source), "--emit", "ir", "--stop-after", "sema")
    assert "stepped step_by(8)" in ref.output


def test_a_step_that_cannot_be_taken_is_refused_with_the_reason(ref):
    source = """kernel k(x: f32[N], out y: f32[J]) {
      dim J = 4;
      tile N by 8;
      let doubled = 2 * x;
      y = doubled[N: 9 * @J];
    }"""
    with pytest.raises(KernelError, match=r"(?s)no loop over it can be derived.*a tile is subscripted along it"):
        ref.compile(source, flags=bindings("-D", {"N": 64}))
