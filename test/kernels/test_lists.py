"""Lists of tensors through tkwc: a kernel runs once for each item."""

import re

import numpy as np
import pytest
from harness import EXAMPLES, Device, KernelError, tkwc
from test_assembly import SPILLS, TRAPS, report_on
from test_assembly import pytestmark as needs_ptxas

ADAMW = EXAMPLES / "optimisers/adamw.tkw"
SCALE = "kernel k(x: list f32[N], out y: list f32[N], by: f32 = 2) { y = by * x; }"
PRODUCTS = """kernel k(a: list bf16[M, K], b: bf16[N, K], out c: list bf16[M, N]) {
  workgroup M by 128, N by 128;
  tile K by 64;
  var acc: f32[M, N] = 0;
  for K { acc = mma(a, b, acc); }
  c = acc;
}"""


def run(device, source, outputs, count, **given):
    """Gives a list for each of `outputs`."""
    named = {}
    for name, value in given.items():
        named |= {f"{name}[{i}]": x for i, x in enumerate(value)} if isinstance(value, list) else {name: value}
    found = device.run(source, outputs=[f"{name}[{i}]" for name in outputs for i in range(count)], **named)
    return [list(found[i * count : (i + 1) * count]) for i in range(len(outputs))]


def launches_of(device, source, *flags):
    device.call("explain", device.path_of(source), *flags)
    return int(re.search(r"in (\d+) launch", device.output)[1])


def test_adamw(device, rng):
    shapes = [(37,), (3, 700), (0,), (2, 3, 5), (1,), (4100,)]
    p, g, m, v = ([rng.standard_normal(shape, np.float32) for shape in shapes] for _ in range(4))
    v = [x * x for x in v]
    found = run(device, ADAMW, "pmv", len(shapes), p=p, g=g, m=m, v=v, step=3, lr=0.1)
    b1, b2 = np.float32([0.9, 0.999]).astype(float)
    for i in range(len(shapes)):
        first, second = b1 * m[i] + (1 - b1) * g[i].astype(float), b2 * v[i] + (1 - b2) * g[i].astype(float) ** 2
        change = first / (1 - b1**3) / (np.sqrt(second / (1 - b2**3)) + 1e-8)
        for actual, expected in zip(found, (p[i] - 0.1 * (0.01 * p[i] + change), first, second), strict=True):
            assert actual[i].shape == shapes[i]
            np.testing.assert_allclose(actual[i], expected, rtol=2e-5, atol=1e-6)


def test_items_meet_in_a_shared_tensor(device, rng):
    source = """kernel k(x: list i32[N], start: list i64[], inout total: i32[], out all: i32[T]) {
      workgroup N by 64;
      atomic total += sum(x, N);
      all[T: start + @N] = x;
    }"""
    x = [rng.integers(-9, 9, n) for n in (70, 0, 200, 1)]
    named = {f"x[{i}]": x[i] for i in range(4)}
    for i, start in enumerate([0, 70, 70, 270]):
        np.save(device.folder / f"{i}.npy", start)
        named[f"start[{i}]"] = device.folder / f"{i}.npy"
    np.save(device.folder / "total.npy", 5)
    total, joined = device.run(source, sizes={"T": 271}, total=device.folder / "total.npy", **named)
    np.testing.assert_array_equal(joined, np.concatenate(x))
    assert total == 5 + joined.sum()


def test_items_of_any_layout(sim, rng):
    memory = rng.standard_normal(3000, np.float32)
    x = [memory[1:2600], memory[:300], memory[::3], memory[::-1], memory[2:9]]
    (y,) = run(sim, SCALE, "y", len(x), x=x)
    for actual, given in zip(y, x, strict=True):
        np.testing.assert_array_equal(actual, 2 * given)


def test_more_items_than_a_launch_holds(hopper):
    sizes = {"N": ",".join(str(1 + i % 7) for i in range(520))}
    hopper.check(SCALE, sizes=sizes, flags=["--data=normal"])
    assert f"matches ref in {sum(1 + i % 7 for i in range(520))} elements" in hopper.output
    assert launches_of(hopper, SCALE, f"--size=N={sizes['N']}") == 2


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "sm_100a"])
def test_products_with_tensor_maps_clusters_and_a_persistent_grid(tmp_path, target):
    device = Device("sim", target, tmp_path)
    device.check(PRODUCTS, sizes={"M": "100,256,0,130", "N": 136, "K": 72}, flags=["--data=normal"])
    assert device.output.startswith("ok")


@needs_ptxas
def test_tensor_maps_fit_among_the_parameters(hopper):
    module = hopper.compile(PRODUCTS)
    report = report_on(module, "sm_90a", "k_0")
    assert "cp.async.bulk.tensor" in module.read_text()
    assert not TRAPS.search(report)
    assert not SPILLS.search(report)


def test_rows_of_several_widths(hopper):
    source = "kernel k(x: list f32[M, N], out y: list f32[M, N]) { let e = exp(x - amax(x, N)); y = e / sum(e, N); }"
    hopper.check(source, sizes={"M": "3,40,9", "N": "100,8,100"}, flags=["--data=normal"])
    assert hopper.output.startswith("ok")


def test_a_flattened_tensor_may_be_held_whole(hopper):
    hopper.check("kernel k(x: list i32[N], out y: list i32[N]) { y = sort(x, N); }", sizes={"N": "40,7,40"})
    assert "matches ref in 87 elements" in hopper.output


def test_items_share_launches(hopper):
    assert launches_of(hopper, ADAMW, "--size=N=768,2359296,0,3,589824") == 1
    # One that is misaligned takes neither the others' code, nor theirs away.
    assert launches_of(hopper, SCALE, "--size=N=768,2359296,3", "--view=x[1]=@1") == 2
    # A fixed number of workgroups suits only items of about one size.
    norm = "kernel k(g: list f32[N], inout total: f32[]) { atomic total += sum(g * g, N); }"
    assert launches_of(hopper, norm, "--size=N=40000000,768,30000000,1024") == 2


def test_a_module_has_its_lists(hopper, rng):
    module = hopper.compile(SCALE)
    assert '"version":3' in module.read_text()
    x = [rng.standard_normal(n, np.float32)[1:] for n in (9, 3000)] + [np.ones(5, np.float32)]
    (y,) = run(hopper, module, "y", 3, x=x, by=3)
    np.testing.assert_array_equal(np.concatenate(y), 3 * np.concatenate(x))


def test_printed_forms_keep_the_lists(ref):
    ref.call(ref.path_of(SCALE), "--emit=tkw")
    assert "k(x: list f32[N], out y: list f32[N]" in ref.output
    ref.call(ref.path_of(SCALE), "--stop-after=sema")
    (ref.folder / "k.tkir").write_text(ref.output)
    assert '"list":true' in ref.compile(ref.folder / "k.tkir").read_text()
    ref.call(ref.path_of(SCALE), "--emit=header", "-o-")
    assert "k(const std::vector<::tkw::Tensor<const float, 1>>& x, " in ref.output


def test_list_is_still_a_name(ref):
    source = "const list = f32; kernel k(x: list[N], s: list, out y: list[N]) { let list = x; y = list * s; }"
    np.testing.assert_array_equal(ref.run(source, x=np.ones(3), s=2), [2, 2, 2])
    ref.check("kernel k(list: list f32[N], out y: list f32[N]) { y = list; }", sizes={"N": "1,2"})


def test_a_list_may_be_optional(ref):
    source = "kernel k(x: list f32[N], b: list f32[N] = none, out y: list f32[N]) { y = given(b) ? x + b : x; }"
    x = [np.ones(2), np.ones(3)]
    assert np.concatenate(run(ref, source, "y", 2, x=x)[0]).tolist() == [1] * 5
    assert np.concatenate(run(ref, source, "y", 2, x=x, b=x)[0]).tolist() == [2] * 5


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (SCALE, ["--size=N=1,2", "--out=y=y.npy"], "'y' has 2 tensors, so --out must name one, as in y[0]"),
        (SCALE, ["--size=N=1,2", "--view=x[2]=@1"], "--size gives 2 extents of N, but the lists have 3 items"),
        (SCALE, ["--size=N=1", "--view=x[-1]=@1"], "'x[-1]' names no tensor"),
        (SCALE, ["--size=N=1", "--in=by[0]=1"], "k has no list 'by'"),
        (SCALE.replace("list ", ""), ["--size=N=1,2"], "--size gives N several extents, but k takes no list"),
        (SCALE, ["--size=N=1", "--grad"], "k takes lists, so it has no derivative"),
        (SCALE.replace("{", "{ assume N < 5;"), ["--size=N=1,9"], "N is 9 (from 'x[1]')"),
    ],
)
def test_refusals(ref, source, flags, message):
    with pytest.raises(KernelError, match=re.escape(message)):
        ref.check(source, flags=flags)


def test_tuning_serves_the_whole_list(hopper):
    path, record = hopper.path_of(SCALE), hopper.folder / "record.json"
    hopper.call("tune", path, "--device=sim", "--size=N=10,3000", "--candidates=2", "--budget=1", "-o", record)
    assert '"N":3000' in record.read_text()
    result = tkwc("check", path, "--device=sim", "--size=N=10,3000", "--data=normal", "--tuning", record)
    assert (result.returncode, result.stderr) == (0, "")
