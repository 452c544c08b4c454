"""`invariant`: a row has the same bits in any batch, wherever it lies and whatever its neighbours hold."""

import json
import re

import numpy as np
import pytest
from harness import KernelError, bindings, round_to_bf16, tkwc

GEMM = "kernel k(x: bf16[M, K], w: bf16[N, K], out y: f32[M, N]) { invariant M; y = dot(x, w, K); }"
GEMM_BY_HAND = """kernel k(x: bf16[M, K], w: bf16[N, K], out y: f32[M, N]) {
  invariant M;
  tune BM in {128, 64}, BN in {128, 64};
  workgroup M by BM, N by BN;
  tile K by 64;
  var acc: f32[M, N] = 0;
  for K { acc = mma(x, w, acc); }
  y = acc;
}"""
NORM = """import "std.tkw";
kernel k(x: f32[M, N], out y: f32[M, N]) { invariant M; y = layer_norm(x, N, 1e-5); }"""
NORM_BY_HAND = NORM.replace("invariant M;", "invariant M; workgroup M;")
# A query sees the keys up to its own place, which it brings along.
ATTENTION = """kernel k(x: bf16[M, D], place: i32[M], k: bf16[N, D], v: bf16[N, E], out y: f32[M, E]) {
  invariant M;
  let s = @N <= place ? dot(x, k, D) * 0.125 : -inf;
  let p = exp(s - amax(s, N));
  y = dot(bf16(p / sum(p, N)), v, N);
}"""
# The size of each batch, and the place of the row in it.
BATCHES = [(1, 0), (3, 1), (131, 129)]


def normal(rng, *shape):
    return round_to_bf16(rng.standard_normal(shape))


def among_hostile_rows(rng, row, count, place):
    x = normal(rng, count, row.size)
    x[0::3] *= 2.0**100
    x[1::4, 0] = np.nan
    x[2::5, -1] = np.inf
    x[place] = row
    return x


def results_for(run, rng, row, batches=BATCHES):
    """The different bits that `run` gives that row."""
    results = [run(among_hostile_rows(rng, row, count, place), place)[place] for count, place in batches]
    assert np.isfinite(results[0]).any()
    return {result.tobytes() for result in results}


def code_of(device, source, *flags):
    return re.sub(r"//.*|\.loc.*|\.file.*", "", device.compile(source, flags=flags).read_text())


@pytest.mark.parametrize(("source", "terms"), [(GEMM, 4096), (GEMM_BY_HAND, 331)], ids=["derived", "by_hand"])
def test_a_row_of_a_product(hopper, rng, source, terms):
    w = normal(rng, 16, terms)
    assert len(results_for(lambda x, _: hopper.run(source, x=x, w=w), rng, normal(rng, terms))) == 1


@pytest.mark.parametrize("source", [NORM, NORM_BY_HAND], ids=["derived", "by_hand"])
@pytest.mark.parametrize("width", [50, 1031])
def test_a_row_of_a_norm(hopper, rng, source, width):
    assert len(results_for(lambda x, _: hopper.run(source, x=x), rng, rng.standard_normal(width, np.float32))) == 1


@pytest.mark.parametrize("source", [GEMM, NORM, ATTENTION], ids=["gemm", "norm", "attention"])
def test_printed_source_keeps_the_promise(tmp_path, source):
    (tmp_path / "k.tkw").write_text(source)
    for command in ["--emit", "tkw", "--target", "sm_90a"], ["grad"]:
        printed = tkwc(*command, tmp_path / "k.tkw", *(["-DD=64", "-DE=64"] if source == ATTENTION else [])).stdout
        assert printed.count("invariant M;") == ("nothing saved" not in printed)
        (tmp_path / "printed.tkw").write_text(printed)
        assert tkwc(tmp_path / "printed.tkw", "--emit", "ir", "--stop-after", "sema").returncode == 0


def test_without_it_the_same_rows_differ(hopper, rng):
    source = NORM_BY_HAND.replace("invariant M;", "")
    assert len(results_for(lambda x, _: hopper.run(source, x=x), rng, rng.standard_normal(1031, np.float32))) > 1


@pytest.mark.parametrize("poisoned", [False, True])
def test_a_row_of_attention(sim, rng, poisoned):
    k, v = normal(rng, 300, 64), normal(rng, 300, 64)
    v[5, 7] = np.inf if poisoned else 0

    def run(x, place):
        places = rng.integers(0, 300, len(x), dtype=np.int32)
        places[place] = 290
        return sim.run(module, outputs=["y"], x=x, place=places, k=k, v=v)

    module = sim.compile(ATTENTION, defines={"D": 64, "E": 64})
    assert len(results_for(run, rng, normal(rng, 64))) == 1


def test_a_fold_is_split_by_a_count_that_ignores_the_batch(hopper, rng):
    source = "kernel k(x: f32[M, N], out y: f32[M]) { invariant M; assume M <= 8; y = sum(x, N); }"
    row = rng.standard_normal(1 << 19, np.float32)
    assert len(results_for(lambda x, _: hopper.run(source, x=x, flags=["--stats"]), rng, row, [(5, 3), (1, 0)])) == 1
    assert int(re.search(r"blocks: (\d+)", hopper.output)[1]) > 2


@pytest.mark.parametrize("width", [1, 64, 1031])
def test_a_module_gives_every_batch_the_same_variant(hopper, rng, width):
    module = hopper.compile(NORM, flags=["--size", "M=1,4096"])
    row = rng.standard_normal(width, np.float32)
    assert len(results_for(lambda x, _: hopper.run(module, outputs=["y"], x=x), rng, row, BATCHES[:2])) == 1


def test_the_sizes_of_a_batch_do_not_reach_a_module(ref):
    sizes = bindings("--size", {"N": 4096, "K": 4096})
    assert code_of(ref, GEMM, *sizes, "--size", "M=1,64") == code_of(ref, GEMM, *sizes)


def test_a_record_serves_every_batch(hopper, tmp_path):
    record = tmp_path / "record.json"
    sizes = bindings("--size", {"N": 16, "K": 64})
    hopper.call("tune", hopper.path_of(GEMM_BY_HAND), "--device=sim", "--candidates=1", "--budget=0.01", "-o", record,
                "--size", "M=2", *sizes)  # fmt: skip
    tuned = json.loads(record.read_text())
    (entry,) = tuned["entries"]
    assert entry["extents"] == {"N": 16, "K": 64}
    entry["settings"] = {"BM": 128, "BN": 128}
    record.write_text(json.dumps(tuned))
    hopper.check(GEMM_BY_HAND, sizes={"M": 70}, flags=[*sizes, "--tuning", record, "--data", "normal"])
    assert "BM=128, BN=128" in hopper.output


def test_a_program_gives_each_call_the_same_code(hopper, rng):
    source = (
        NORM_BY_HAND
        + """
    program p(x: f32[M, N], out y: f32[M, N], out z: f32[M, N]) {
      dim M = 3, ONE = 1;
      k(x, y);
      k(x[M: 1 + @ONE], z[M: 1 + @ONE]);
    }"""
    )
    y, z = hopper.run(source, x=rng.standard_normal((3, 1031), np.float32), outputs=["y", "z"], flags=["--kernel", "p"])
    assert y[1].tobytes() == z[1].tobytes()


def test_a_batch_that_lies_otherwise_than_one_row_would_is_refused(hopper, rng):
    x = normal(rng, 4, 65)
    with pytest.raises(KernelError, match=r"needs .*stride"):
        hopper.run(NORM, x=x[:, :64])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "kernel k(x: f32[M, N], out y: f32[M, N]) { invariant M; tile N by 8; for N { y = x; } }",
            "a tile holds all of `M`, whose extent `invariant` keeps out",
        ),
        (
            GEMM_BY_HAND.replace("for K", "for K where @K <= @N"),
            "a NaN at one position would change how this product",
        ),
    ],
    ids=["whole", "masked"],
)
def test_a_plan_that_would_break_the_promise_is_refused(ref, source, message):
    with pytest.raises(KernelError, match=rf"kernel.tkw:\d+:\d+: error: .*{message}"):
        ref.compile(source)


def test_invariant_is_still_a_name(ref):
    source = "kernel k(invariant: f32[N], out y: f32[N]) { invariant N; y = invariant + 1; }"
    assert ref.run(source, invariant=np.zeros(2, np.float32)).tolist() == [1, 1]
    assert ref.run("kernel k(out invariant: f32[]) { invariant = 2; }") == 2
