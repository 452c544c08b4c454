"""Blackwell's targets, on the simulator and through ptxas. `--all-targets` runs the other files' cases on them too."""

import re

import numpy as np
import pytest
from harness import EXAMPLES, Device, KernelError, tkwc
from test_examples import check_attention, integers

GEMM = EXAMPLES / "gemm/gemm.tkw"
ATTENTION = EXAMPLES / "attention/attention.tkw"
HEADS = {"D": 128, "E": 128}


@pytest.fixture
def b200(tmp_path):
    return Device("sim", "sm_100a", tmp_path)


def first_entry(module):
    return module.read_text().split(".entry ")[1]


def product(body, schedule="", tiles="M by 128, N by 128", element="bf16", result="f32"):
    return f"""kernel k(a: {element}[M, K], b: {element}[N, K], out c: {result}[M, N]) {{
      workgroup {tiles};
      tile K by 64;
      {body}
      schedule {{ {schedule} }}
    }}"""


SUM = "var acc: f32[M, N] = 0; for K { acc = mma(a, b, acc); } c = acc;"


def test_the_gemm_takes_the_two_block_form_with_two_accumulators(b200):
    ptx = first_entry(b200.compile(GEMM))
    descriptors = {int(bits, 16) for bits in re.findall(r"mma\.cta_group::2\.kind::f16 .* (0x\w+),", ptx)}
    assert {(16 * (bits >> 24), 8 * (bits >> 17 & 63)) for bits in descriptors} == {(256, 256)}
    report = tkwc("explain", GEMM, "--target", "sm_100a").stdout
    for words in ("512 of 512 columns", "two-block products", "issuer (2 waves)", "a sum (ring of 2)", "published"):
        assert words in report


@pytest.mark.parametrize("rows", [1, 300, 1000], ids=["alone", "odd", "persistent"])
def test_a_pair_of_blocks_takes_any_number_of_tiles(b200, rng, rows):
    a, b, before = integers(rng, rows, 200), integers(rng, 136, 200), integers(rng, rows, 136)
    source = product(SUM.replace("c = acc", "atomic c += acc"), "cluster M by 2;").replace("out c", "inout c")
    module = b200.compile(source)
    assert "cta_group::2" in first_entry(module)
    np.testing.assert_array_equal(b200.run(module, a=a, b=b, c=before, outputs=["c"]), before + a @ b.T)


@pytest.mark.parametrize("columns", [128, 256])
def test_a_pair_shares_out_the_panels_of_a_transposed_operand(b200, rng, columns):
    a, b = integers(rng, 256, 128), integers(rng, 128, 256)
    module = b200.compile(product(SUM, tiles=f"M by 128, N by {columns}").replace("[N, K]", "[K, N]"))
    assert "cta_group::2" in first_entry(module)
    np.testing.assert_array_equal(b200.run(module, a=a, b=b, outputs=["c"]), a @ b)


@pytest.mark.parametrize(
    ("schedule", "tiles", "defines"),
    [
        ("producer off; instruction acc = tcgen05.m128n64k16;", "M by 128, N by 128", {}),
        ("cluster M by 4; waves 4;", "M by 128, N by 64", {}),
        ("instruction acc = tcgen05.m64n48k16; waves 8;", "M by 128, N by 96", {}),
        ("wave acc: M by 32, N by 32; waves 16;", "M by 256, N by 64", {}),
        ("waves 12;", "M by 384, N by 32", {}),
        ("copy a with cp_async; place b in shared;", "M by 128, N by 128", {}),
        ("cluster M by 2;", "M by 128, N by 128", {"schedule.issuer": 0}),
    ],
    ids=str,
)
def test_schedules(b200, rng, schedule, tiles, defines):
    a, b = integers(rng, 512, 264), integers(rng, 136, 264)
    module = b200.compile(product(SUM, schedule, tiles), defines=defines)
    assert "tcgen05.mma" in first_entry(module)
    np.testing.assert_array_equal(b200.run(module, a=a, b=b, outputs=["c"]), a @ b.T)


@pytest.mark.parametrize("seed", range(10))
def test_random_products(b200, seed):
    """Few of the fuzzer's kernels are plain enough for pairs of blocks."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([64, 128, 128, 256]), rng.choice([32, 64, 96, 128, 128, 192])
    source = product(SUM, tiles=f"M by {rows}, N by {columns}")
    m, n, k = 8 * rng.integers(1, 40, 3)
    a, b = integers(rng, m, k), integers(rng, n, k)
    given = {"a": a, "b": b}
    for name, own in (("a", "M"), ("b", "N")):
        if rng.random() < 0.5:
            source, given[name] = source.replace(f"[{own}, K]", f"[K, {own}]"), given[name].T.copy()
    np.testing.assert_array_equal(b200.run(source, **given), a @ b.T)


@pytest.mark.parametrize(("element", "result"), [("tf32", "f32"), ("e5m2", "f32"), ("i8", "i32")])
def test_types(b200, rng, element, result):
    a, b = integers(rng, 256, 208), integers(rng, 128, 208)
    source = product(SUM.replace("f32", result), element=element, result=result)
    np.testing.assert_array_equal(b200.run(source, a=a, b=b), a @ b.T)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (SUM.replace("= 0", "= f32(@N)"), lambda a, b: a @ b.T + np.arange(len(b))),
        (SUM.replace("mma(a, b", "mma(bf16(a + 1), b"), lambda a, b: (a + 1) @ b.T),
        (SUM.replace("mma(a, b", "mma(a, bf16(b + 1)"), lambda a, b: a @ (b + 1).T),
        # The first workgroup's loop has no steps.
        (SUM.replace("for K", "for K where @K < @M / 128 * 128"), lambda a, b: np.r_[0 * a[:128], a[128:]] @ b.T),
    ],
    ids=["a first value", "A from threads", "B from threads", "no steps"],
)
def test_running_sums(b200, rng, body, expected):
    a, b = integers(rng, 256, 128), integers(rng, 128, 128)
    np.testing.assert_array_equal(b200.run(product(body), a=a, b=b), expected(a, b))


def test_the_consumers_issue_products_that_depend_on_their_results(b200, rng):
    body = """var acc: f32[M, N] = 0;
      for K { if amax(amax(acc, N), M) < 150 { acc = mma(a, b, acc); } }
      c = acc;"""
    b200.check(product(body), a=integers(rng, 128, 640), b=integers(rng, 128, 640))


def test_an_absent_term_does_not_spread_its_nan(b200, rng):
    q, k, v = (rng.standard_normal((1, 1, 256, 64)) for _ in range(3))
    v[0, 0, 200, 5] = np.nan
    o = b200.run(ATTENTION, q=q, k=k, v=v, scale=0.125, defines={"CAUSAL": True})
    np.testing.assert_array_equal(np.argwhere(np.isnan(o[0, 0])), [[row, 5] for row in range(200, 256)])


def test_what_tensor_memory_cannot_do_is_refused(b200):
    with pytest.raises(KernelError, match="`pingpong tiles` is for sums in registers"):
        b200.compile(product(SUM, "pingpong tiles; instruction acc = tcgen05.m128n128k16;"))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("target", ["sm_100a", "sm_120a"])
def test_attention(tmp_path, rng, target, causal):
    check_attention(Device("sim", target, tmp_path), rng, (1, 2, 1, 300, 400, 64, 64), causal)


@pytest.mark.parametrize("target", ["sm_100", "sm_120", "sm_120a"])
def test_tma_with_mma_sync(tmp_path, rng, target):
    device = Device("sim", target, tmp_path)
    module = device.compile(product(SUM))
    assert "mma.sync" in first_entry(module)
    assert f"tensor.2d.shared::{'cluster' if target == 'sm_100' else 'cta'}.global" in first_entry(module)
    a, b = integers(rng, 130, 328), integers(rng, 136, 328)
    np.testing.assert_array_equal(device.run(module, a=a, b=b, outputs=["c"]), a @ b.T)


def test_a_product_of_floats_is_rounded_before_it_is_added(b200):
    # `ptxas` would fuse these two, though both say `.rn`.
    ptx = first_entry(b200.compile(product(SUM.replace("c = acc", "c = acc * acc + 1"))))
    assert "add.f32x2" in ptx
    assert not re.search(r"(mul|fma)\.\S*f32x2", ptx)
