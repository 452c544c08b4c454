"""`tkwc check` fails what is wrong, passes what is right, and says how much it compared."""

import re

import numpy as np
import pytest
from harness import KERNEL_EXAMPLES, KernelError

# A stand-in for a fault of the compiler: 1000 on the reference, and 1001 on a device, whose partial sums overflow.
FAULT = "(1001 - f32(abs(sum(w, N)) < inf))"


@pytest.fixture
def cancelling(rng):
    return rng.permutation(np.repeat([3e38, -3e38], 256))


def test_each_output_has_its_own_tolerance(sim, cancelling):
    source = """
    kernel k(w: f32[N], out rough: f32[], out fine: f32[]) {{
      tile S by 1;
      dim S = 2;
      var a: f32 = 0;
      var b: f32 = 0;
      for S {{
        a += bf16({0}) * 0.5;
        b += {1};
      }}
      rough = a;
      fine = b;
    }}"""
    with pytest.raises(
        KernelError, match=r"from ref\n'fine' is wrong in 1 of 1 .*\n.*\n  its tolerance is 6.1e-05\n\n"
    ):
        sim.check(source.format(FAULT, FAULT), w=cancelling)
    sim.check(source.format(FAULT, FAULT + " + a"), w=cancelling)


def test_imprecision_passes_through_memory(sim, cancelling):
    source = f"""
    kernel k(w: f32[N], inout kept: f32[], out y: f32[]) {{
      kept = bf16(amax(w, N)) * 1e-38;
      y = kept + {FAULT};
    }}"""
    sim.check(source, w=cancelling)


@pytest.mark.parametrize(
    ("data", "only_then"),
    [("positive", "amin(x, M) > 1e-9"), ("tiny", "amax(abs(x), M) < 1e-5"), ("huge", "amax(abs(x), M) > 1e5")],
)
def test_a_difference_on_one_kind_of_data(sim, cancelling, data, only_then):
    source = f"kernel k(x: f32[M], w: f32[N], out y: f32[]) {{ y = {only_then} ? {FAULT} : 1.0; }}"
    with pytest.raises(KernelError, match=f"differs from ref on {data} data\n'y' is wrong"):
        sim.check(source, sizes={"M": 64}, w=cancelling)
    others = ",".join(sorted({"normal", "positive", "tiny", "huge"} - {data}))
    sim.check(source, sizes={"M": 64}, w=cancelling, flags=["--data", others])


def test_an_ill_conditioned_result_is_not_wrong(sim):
    source = "kernel k(x: f32[M, N], out y: f32[M]) { workgroup M; y = sum(x, N) % 1001; }"
    sim.check(source, sizes={"M": 16, "N": 512})
    assert sim.output.startswith("ok: ")
    assert re.search(r"on huge data: \d+ of 16 elements; \d+ of 'y' are ill-conditioned", sim.output)


@pytest.mark.parametrize(
    ("element", "nothing"),
    [
        ("f32", "sum(x - sum(x, N) / N, N)"),
        ("f64", "sum(x / sum(abs(x), N) * (x < 0 ? -1 : 1), N) - 1"),
        ("bf16", "dot(x, bf16(x * 3), N) - sum(cumsum(x * bf16(x * 3), N) * f32(@N == N - 1), N)"),
    ],
)
def test_sums_may_cancel_but_hide_no_fault(hopper, cancelling, element, nothing):
    source = f"kernel k(x: {element}[M, N], out y: f64[M]) {{ y = {nothing}; }}"
    hopper.check(source, sizes={"M": 8, "N": 512})
    assert hopper.output.startswith("ok: k ")
    faulty = source.replace("y = ", f"y = ({FAULT} - 1000) / 2 + ").replace("out", "w: f32[N], out")
    with pytest.raises(KernelError, match="'y' is wrong in 8 of 8"):
        hopper.check(faulty, sizes={"M": 8}, w=cancelling)


def test_it_says_how_much_was_nan_on_both(sim):
    source = "kernel k(x: f32[N], out y: f32[N]) {{ workgroup N by 256; y = sqrt({}); }}"
    sim.check(source.format("x"), sizes={"N": 1000})
    found = re.match(r"partly checked: .* in (\d+) of 1000 elements; (\d+) of 'y' are NaN on both", sim.output)
    assert 400 < int(found[1]) == 1000 - int(found[2]) < 600
    assert "on positive data: 1000 elements;" in sim.output
    with pytest.raises(KernelError, match="nothing of k on sim could be compared with ref; 1000 of 'y' are NaN"):
        sim.check(source.format("-1 - x * x"), sizes={"N": 1000})


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ('assert(abs(x) < 100, "too large"); y = x;', "on huge data: not run, since it fails an `assert`"),
        ("var v = amax(x, N); while v > 0 { v -= 0.25; } y = v;", "a `while` loop depends on floats"),
        ("var i = 0; while i < 3 { i += 1; } y = x * i;", "on huge data: 8 elements"),
    ],
)
def test_data_that_a_kernel_cannot_take_is_left_out(sim, body, note):
    sim.check(f"kernel k(x: f32[N], out y: f32[N]) {{ {body} }}", sizes={"N": 8})
    assert sim.output.startswith("ok: ")
    assert note in sim.output


def test_tickets_may_come_in_any_order(sim, cancelling):
    source = """
    kernel k(w: f32[N], inout next: i32[S], out tickets: i32[M], out sums: i32[M]) {{
      workgroup M by 256;
      let ticket = atomic next[S: @M % 2] += 1;
      tickets = ticket;
      sums = {};
    }}"""
    arguments = {"sizes": {"M": 256}, "w": cancelling, "next": np.zeros(2)}
    sim.check(source.format("1"), **arguments)
    assert re.match(r"partly checked: .* of 514 elements; \d+ of 'tickets' depend on the order of atomics", sim.output)
    with pytest.raises(KernelError, match="from ref\n'sums' is wrong in 256"):
        sim.check(source.format(f"i32(100 * {FAULT})"), **arguments)


def test_given_inputs_are_checked_once(sim):
    sim.check("kernel k(x: f32[N], out y: f32[N]) { y = 2 * x; }", x=np.ones(8))
    assert sim.output.count("\n") == 1


# The first rows have few keys, so their results and their rounding errors are far above the tensor's typical ones.
CAUSAL = """kernel k(s: f32[M, N], v: bf16[N, E], terms: f32[T], out o: f32[M, E]) {{
  tile N by 64;
  let masked = @N <= @M ? s : -inf;
  let p = exp(masked - amax(masked, N));
  o = dot(bf16(p / sum(p, N)), v, N){};
}}"""


def test_weights_may_be_rounded_at_another_scale(sim, cancelling):
    options = {"sizes": {"M": 512, "N": 512, "E": 32}, "terms": cancelling}
    sim.check(CAUSAL.format(""), flags=["--data", "normal"], **options)
    assert sim.output.startswith("ok:")
    with pytest.raises(KernelError, match="differs from ref"):
        sim.check(CAUSAL.format(""), flags=["--data", "normal", "--tolerance", 2**-7], **options)


def test_rounded_weights_excuse_no_other_error(sim, cancelling):
    source = CAUSAL.format(" + (@M == 100 && !(abs(sum(terms, T)) < inf) ? 0.02 : 0)")
    with pytest.raises(KernelError, match=r"wrong in 32 of"):
        sim.check(source, sizes={"M": 128, "N": 128, "E": 32}, terms=cancelling, flags=["--data", "normal"])


# An extent that is not listed is 2.
EXTENTS = {"M": 72, "N": 136, "K": 128, "D": 64, "E": 64, "R": 64, "L": 128, "T": 16, "V": 50, "F": 32, "C": 16}
EXTENTS |= {"P": 32, "HK": 1, "G": 1, "PAGE": 8, "ROW": 16, "SLOT": 4, "QUERY": 100, "KEY": 100, "BINS": 16}
EXTENTS |= {"EDGE": 3}
IMAGES = {"N": 2, "H": 10, "W": 10, "R": 3, "S": 3}
OWN_EXTENTS = {"topk": {"K": 4}, "based": {"D": 16}, "mamba2": {"N": 64}, "scheduled": {"D": 128, "E": 128}}
OWN_EXTENTS |= {"latent_decode": {"E": 128}, "expert_swiglu": {"E": 3}, "conv2d_nchw": IMAGES, "conv2d_nhwc": IMAGES}
OWN_EXTENTS |= {"selective_scan": {"N": 16, "L": 16}}
# Random offsets would give two experts the same rows to write.
OWN_INPUTS = {"expert_swiglu": {"offsets": np.array([0, 10, 10, 64])}}
# Random rates would make the recurrence diverge.
OWN_INPUTS |= {"selective_scan": {"a": -np.ones((64, 16)), "dt": np.full((2, 16, 64), 0.125)}}


@pytest.mark.parametrize("compiled", ["sim-sm_90a", "cuda-sm_90a", "sim-sm_100a", "sim-sm_120a"], indirect=True)
@pytest.mark.parametrize("path", KERNEL_EXAMPLES, ids=lambda path: path.stem)
def test_every_example_passes_on_every_kind_of_data(compiled, path):
    sizes = dict(OWN_EXTENTS.get(path.stem, {}))
    while True:
        try:
            compiled.check(path, sizes=sizes, **OWN_INPUTS.get(path.stem, {}))
            break
        except KernelError as error:
            missing = re.search(r"give it with --size (\w+)=EXTENT", str(error))
            if not missing:
                raise
            sizes[missing[1]] = EXTENTS.get(missing[1], 2)
    assert re.search(r"matches ref in [1-9]", compiled.output)
