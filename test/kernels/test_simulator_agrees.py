"""The simulator against the hardware: the same PTX must give the same bits on both."""

import functools
import itertools

import numpy as np
import pytest
from harness import EXAMPLES, KERNEL_EXAMPLES, Device


@pytest.fixture
def twin(gpu, tmp_path):
    return Device("sim", gpu.target, tmp_path)


def assert_same_bits(simulated, measured):
    np.testing.assert_array_equal(simulated.view(f"u{simulated.itemsize}"), measured.view(f"u{measured.itemsize}"))


# Examples. The simulator does not have the last bit of the approximate instructions, so those that use them get
# integers at which they are exact: exponentials are 1 or 0, and divisors and radicands are powers of four.


def integers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def four_peaks(rng, rows, width):
    return rng.permuted(np.where(np.arange(width) < 4, 0, -256.0 * rng.integers(1, 4, (rows, width))), axis=1)


def balanced(rng, rows, width):
    return rng.permuted(np.tile([-2.0, 2.0], (rows, width // 2)), axis=1)


def attention_inputs(rng):
    """Each query matches four of the keys."""
    q = np.eye(64)[rng.integers(0, 64, (2, 2, 200))]
    k = np.eye(64)[rng.permuted(np.tile(np.arange(64), (2, 1, 4)), axis=2)] - 1
    return {"q": q, "k": k, "v": integers(rng, 2, 1, 256, 64), "scale": 256.0}


def attention_variant(rng, name):
    """Those queries and keys, then keys that nothing matches, so that a causal mask hides no match."""
    q, k, _, scale = attention_inputs(rng).values()
    k = np.pad(k, [(0, 0), (0, 0), (0, 208), (0, 0)], constant_values=-1)
    v, grad_o = integers(rng, *k.shape), integers(rng, *q.shape)
    dense = {"q": q, "k": k, "v": v, "scale": scale}
    packed = {**dense, **{key: np.concatenate(dense[key].swapaxes(1, 2)) for key in "qkv"}}
    pages = {"pages": np.arange(58).reshape(2, 29), "lengths": np.array([464, 460])}
    paged = {**packed, **pages, **{key: packed[key].reshape(58, 16, 1, 64).copy() for key in "kv"}}
    starts = np.array([0, 200, 400])
    saved = {"lse": np.zeros(q.shape[:3]), "delta": integers(rng, *q.shape[:3])}
    return {
        "forward": dense,
        "scheduled": {**dense, **{key: np.tile(dense[key], 2) for key in "qkv"}},
        "sliding_window": {**dense, "window": 464},
        "soft_cap": {**dense, "scale": scale**2, "cap": scale},
        "biased": {**dense, "bias": np.where(np.arange(464) < 300, np.zeros((2, 200, 1)), -np.inf)},
        "attention_e4m3": {**dense, "v": v.swapaxes(2, 3).copy()},
        "packed": {**packed, "q_starts": starts, "k_starts": np.array([0, 464, 928]), "longest": 200},
        "paged_prefill": {**paged, "starts": starts, "longest": 200},
        "paged_decode": {**paged, "q": q[:, :, 0].copy(), "sizes": {"S": 1}},
        "latent_decode": {
            **pages,
            "q": np.zeros((2, 2, 64)),
            "q_rotary": q[:, :, 0].copy(),
            "latent": v.reshape(58, 16, 64),
            "k_rotary": k.reshape(58, 16, 64),
            "scale": scale,
            "sizes": {"S": 1},
        },
        "evoformer": {
            **{key: x.swapaxes(1, 2)[None].copy() for key, x in zip("qkv", (q[:, :1], k, v), strict=True)},
            "mask": np.where(np.arange(464) < 300, np.zeros((1, 2, 1)), -np.inf),
            "pair": np.ones((1, 1, 200, 464)),
            "scale": scale,
        },
        "backward": {**dense, **saved, "grad_o": grad_o, "grad_q": np.zeros_like(q)},
    }[name]


ATTENTION_VARIANTS = ["forward", "scheduled", "sliding_window", "soft_cap", "biased", "attention_e4m3", "packed"]
ATTENTION_VARIANTS += ["paged_prefill", "paged_decode", "latent_decode", "evoformer", "backward"]

M, N, K = 264, 392, 328


def factors(rng, k=K):
    return {"a": integers(rng, M, k), "b": integers(rng, N, k)}


def drawn(rng, **shapes):
    return {name: integers(rng, *shape) for name, shape in shapes.items()}


def sequence(rng, key_size):
    return drawn(rng, q=(1, 2, 200, key_size), k=(1, 2, 200, key_size), v=(1, 2, 200, 64))


def hedgehog_inputs(rng):
    """Each query matches only its own key."""
    q = np.eye(128)[np.tile(np.arange(200) % 128, (1, 2, 1))]
    maps = {"q_map": np.zeros((2, 128, 64)), "k_map": np.zeros((2, 128, 64)), "mix": np.zeros(2)}
    return {**sequence(rng, 128), "q": q, "k": q - 1, **maps, "scale": 256.0}


def fft_inputs(rng):
    """Only the first time and the first frequency, whose roots are all 1."""
    shapes = {"x": (3, 2, 64, 64), "spectrum_re": (2, 64, 64), "spectrum_im": (2, 64, 64)}
    return {name: x * (np.arange(4096).reshape(64, 64) == 0) for name, x in drawn(rng, **shapes).items()}


INPUTS = {
    "add": lambda rng: {"a": integers(rng, 5003), "b": integers(rng, 5003)},
    "copy": lambda rng: {"x": integers(rng, 111, 813)},
    "double_in_shared": lambda rng: {"x": integers(rng, 37, 40)},
    "gather": lambda rng: {"table": integers(rng, 19, 200), "ids": rng.integers(-2, 21, 50)},
    "histogram": lambda rng: {"x": rng.integers(-2, 40, 5003), "counts": rng.integers(0, 9, 37)},
    "transpose": lambda rng: {"x": integers(rng, 136, 200)},
    "gemm": lambda rng: {"a": integers(rng, M, K), "b": integers(rng, N, K)},
    "gemm_transposed_a": lambda rng: {"a": integers(rng, K, M), "b": integers(rng, N, K)},
    "gemm_transposed_b": lambda rng: {"a": integers(rng, M, K), "b": integers(rng, K, N)},
    "batched_gemm": lambda rng: {"a": integers(rng, 3, 131, 67), "b": integers(rng, 3, 70, 67)},
    "linear_gelu": lambda rng: {"a": 32 * integers(rng, M, K), "b": integers(rng, N, K), "bias": 32 * integers(rng, N)},
    "split_k_atomic": lambda rng: {**factors(rng), "c": integers(rng, M, N)},
    "split_k_parts": lambda rng: {**factors(rng), "sizes": {"S": 4}},
    "split_k_sum": lambda rng: {"parts": integers(rng, 4, M, N)},
    "stream_k": lambda rng: {**factors(rng), "c": integers(rng, M, N), "defines": {"WORKERS": 7}},
    "gemm_fp8": lambda rng: {**factors(rng, 400), "a_scale": np.array(0.5), "b_scale": np.array(3.0)},
    "gemm_fp8_blocks": lambda rng: {
        **factors(rng, 400),
        "a_scale": integers(rng, M, 4),
        "b_scale": integers(rng, 4, 4),
    },
    "gemm_i8": lambda rng: factors(rng, 400),
    "gemm_tf32": factors,
    "gemm_i4": lambda rng: {
        "a": integers(rng, 20, 416),
        "w": rng.integers(0, 256, (N, 208), np.uint8),
        "scale": integers(rng, N, 4),
    },
    "gemm_mxfp4": lambda rng: {
        "a": integers(rng, 20, 416),
        "w": rng.integers(0, 256, (N, 208), np.uint8),
        "scale": 2.0 ** integers(rng, N, 13),
    },
    "gemm_w8": lambda rng: drawn(rng, a=(20, 416), w=(N, 416), scale=(N,)),
    **{name: lambda rng: {"x": rng.standard_normal((9, 1200))} for name in ("to_fp8", "to_mxfp4", "to_nvfp4")},
    "dropout": lambda rng: {**attention_inputs(rng), "rate": 0.5, "seed": 1},
    "swiglu": lambda rng: {"x": 256 * integers(rng, M, K), "w_gate": integers(rng, N, K), "w_up": integers(rng, N, K)},
    "grouped_gemm": lambda rng: {
        "a": integers(rng, M, K),
        "b": integers(rng, 3, N, K),
        "offsets": np.array([0, 131, 131, M]),
    },
    "attention": attention_inputs,
    **{name: functools.partial(attention_variant, name=name) for name in ATTENTION_VARIANTS},
    "backward_delta": lambda rng: {"o": integers(rng, 2, 2, 70, 64), "grad_o": integers(rng, 2, 2, 70, 64)},
    "paged_combine": lambda rng: {"parts": integers(rng, 1, 3, 7, 80), "lse": four_peaks(rng, 3, 7)[None]},
    "softmax": lambda rng: {"x": four_peaks(rng, 5, 4099)},
    "cross_entropy": lambda rng: {"logits": four_peaks(rng, 5, 4099), "labels": rng.integers(0, 4099, 5)},
    "rms_norm": lambda rng: {"x": balanced(rng, 5, 4096), "w": integers(rng, 4096), "eps": 0.0},
    "layer_norm": lambda rng: {
        "x": balanced(rng, 5, 4096) + 3,
        "w": integers(rng, 4096),
        "b": integers(rng, 4096),
        "eps": 0.0,
    },
    "cumsum": lambda rng: {"x": integers(rng, 5, 4099)},
    "topk": lambda rng: {"x": integers(rng, 5, 300), "defines": {"K": 5}},
    "sort": lambda rng: {"x": integers(rng, 5, 3000)},
    "selective_scan": lambda rng: {
        **drawn(rng, x=(2, 20, 70), dt=(2, 20, 70), b=(2, 20, 16), c=(2, 20, 16), skip=(70,)),
        "a": np.zeros((70, 16)),
    },
    "linear_attention": lambda rng: sequence(rng, 64),
    "decayed_attention": lambda rng: {**sequence(rng, 64), "rate": np.zeros(2)},
    "based": lambda rng: {**sequence(rng, 16), "scale": 1.0},
    "hedgehog": hedgehog_inputs,
    "mamba2": lambda rng: {
        **drawn(rng, x=(1, 200, 2, 64), b=(1, 200, 1, 64), c=(1, 200, 1, 64)),
        "dt": rng.integers(0, 3, (1, 200, 2)),
        "a": np.zeros(2),
    },
    "causal_conv1d": lambda rng: {**drawn(rng, w=(9, 4)), "x": 256 * integers(rng, 2, 9, 520), "bias": np.zeros(9)},
    "stencil": lambda rng: drawn(rng, u=(5, 19, 260)),
    "norm_rotary": lambda rng: {
        **drawn(rng, w=(128,), cos=(3, 128), sin=(3, 128)),
        "x": 512 * balanced(rng, 120, 128).reshape(3, 40, 128),
    },
    "conv2d_nhwc": lambda rng: drawn(rng, x=(2, 9, 17, 72), w=(40, 3, 3, 72)),
    "conv2d_nchw": lambda rng: drawn(rng, x=(2, 72, 9, 16), w=(40, 3, 3, 72)),
    "fft_conv": fft_inputs,
    "dropout_residual_norm": lambda rng: {
        **drawn(rng, w=(4096,), b=(4096,)),
        **{"x": np.zeros((5, 4096)), "residual": balanced(rng, 5, 4096), "rate": 0.75, "seed": 1, "eps": 0.0},
    },
    "rotary": lambda rng: drawn(rng, x=(2, 3, 40, 128), cos=(3, 64), sin=(3, 64)),
    "linear_gate_residual": lambda rng: drawn(rng, x=(M, K), w=(N, K), bias=(N,), gate=(N,), residual=(M, N)),
    "route": lambda rng: {"logits": four_peaks(rng, 31, 64), "counts": np.zeros(64), "sizes": {"J": 8}},
    "permute": lambda rng: {
        "x": integers(rng, 9, 200),
        "experts": np.tile([2, 0], (9, 1)),
        "ranks": np.arange(18).reshape(9, 2) // 2,
        "counts": np.array([9, 0, 9]),
    },
    "expert_swiglu": lambda rng: {
        **drawn(rng, w_gate=(3, N, K), w_up=(3, N, K)),
        "x": 256 * integers(rng, M, K),
        "offsets": np.array([0, 131, 131, M]),
    },
    "combine": lambda rng: {**drawn(rng, x=(27, 200), weights=(9, 3)), "rows": rng.permutation(27).reshape(9, 3)},
    "adamw": lambda rng: {
        **drawn(rng, p=(4099,), g=(4099,), m=(4099,), v=(4099,)),
        **{"step": 1, "beta1": 0.0, "beta2": 0.0},
    },
    "matmul": factors,
    "any_softmax": lambda rng: {"x": four_peaks(rng, 70, 100)},
    "nearest": lambda rng: drawn(rng, points=(M, 72), centres=(N, 72), squared_norms=(N,)),
    "plain_attention": lambda rng: {name: x[:, :1] if name == "q" else x for name, x in attention_inputs(rng).items()},
}


def test_every_example_has_inputs():
    assert {path.stem for path in KERNEL_EXAMPLES} == INPUTS.keys()


@pytest.mark.parametrize("example", INPUTS)
def test_example(gpu, twin, rng, example):
    (path,) = EXAMPLES.glob(f"*/{example}.tkw")
    inputs = INPUTS[example](rng)
    simulated, measured = (device.run(path, **inputs) for device in (twin, gpu))
    for pair in zip(simulated, measured, strict=True) if isinstance(simulated, tuple) else [(simulated, measured)]:
        assert_same_bits(*pair)


# Instructions, on all triples of awkward words. `$0` is the result and `$1` to `$3` are the inputs, of 32 bits.
# `h0` and `h1` stand for them in 16 bits, `d0` to `d2` in 64, and `p` is a result that is a predicate.

WORDS = [
    0,
    1,
    5,
    31,
    33,
    0x00008000,
    0x007FFFFF,
    0x3C01C200,
    0x3F800000,
    0x3F818000,
    0x3F801000,
    0xC0200000,
    0x477FF000,
]
WORDS += [0x4F000000, 0xDF000001, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC07E00, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]


def forms(pattern, *choices):
    return [pattern.format(*words) for words in itertools.product(*(choice.split() for choice in choices))]


INSTRUCTIONS = [
    *forms("{}.{}32 $0, $1, $2", "mul.hi mul24.lo mul24.hi min max shr", "s u"),
    *forms("{}.{}32 $0, $1, $2, $3", "mad.hi sad bfe dp4a.s32 dp2a.hi.u32", "s u"),
    *forms("{}.{}64 d0, d1, d2", "mul.hi min", "s u"),
    *forms("{} $0, $1", "popc.b32 clz.b32 brev.b32 bfind.s32 bfind.shiftamt.u32 abs.s32"),
    *forms("{} $0, $1, $2", "add.sat.s32 shl.b32 bmsk.clamp.b32 szext.wrap.s32 copysign.f32"),
    *forms("{} $0, $1, $2, $3", "prmt.b32 prmt.b32.b4e prmt.b32.ecr shf.l.wrap.b32 shf.r.clamp.b32"),
    "bfi.b32 $0, $1, $2, $3, 7",
    "cvt.pack.sat.s8.s32.b32 $0, $1, $2, $3",
    *forms("{}.{}.f32 $0, $1, $2", "add mul div", "rn rz rm rp rn.ftz"),
    *forms("fma.{} $0, $1, $2, $3", "rn.f32 rm.f32 rn.ftz.sat.f32 rn.f16x2 rn.relu.f16x2 rn.bf16x2"),
    *forms("{}.{} $0, $1, $2", "min max", "f32 NaN.f32 f16x2 bf16x2"),
    *forms("{}.rn.f32 $0, $1", "sqrt rcp"),
    *forms("setp.{}.f32 p, $1, $2", "lt ne geu nan"),
    *forms("cvt.{}.{}32.f32 $0, $1", "rni rzi rmi rpi", "s u f"),
    *forms("cvt.rzi.{}64.f32 d0, $1", "s u"),
    *forms("cvt.rzi.{}32.f64 $0, d1", "s u"),
    *forms("cvt.{}.f32.{} $0, d1", "rn rz", "s64 u64"),
    *forms("cvt.{}.{}.f32 $0, $1, $2", "rn rz rn.relu", "f16x2 bf16x2"),
    *forms("cvt.{}.f16.{} h0, $1", "rn rm", "f32 s32"),
    "cvt.f32.f16 $0, h1",
]
HOPPER_INSTRUCTIONS = [
    *forms("cvt.rn.satfinite.{}x2.f32 h0, $1, $2", "e4m3 e5m2"),
    *forms("cvt.rn.f16x2.{}x2 $0, h1", "e4m3 e5m2"),
    *forms("{} $0, $1, $2", "add.s16x2 max.u16x2 min.relu.s16x2 add.rn.bf16x2 mul.rn.bf16x2"),
    "cvt.rn.bf16.u32 h0, $1",
]


def wrap(instruction):
    """Gives the instruction its registers, and folds its result into `$0`."""
    result = instruction.split()[1]
    fold = {"h0,": "cvt.u32.u16 $0, h0;", "d0,": "mov.b64 {x, y}, d0; xor.b32 $0, x, y;", "p,": "selp.b32 $0, 1, 0, p;"}
    setup = "cvt.u16.u32 h1, $1; mov.b64 d1, {$2, $1}; mov.b64 d2, {$1, $3};"
    registers = ".reg .b16 h<2>; .reg .b32 x, y; .reg .b64 d<3>; .reg .pred p;"
    return f"{{ {registers} {setup} {instruction}; {fold.get(result, '')} }}"


def test_instructions(gpu, twin):
    instructions = INSTRUCTIONS + (HOPPER_INSTRUCTIONS if gpu.target == "sm_90a" else [])
    writes = [f'y[I: {i}] = ptx(u32, "{wrap(code)}", a, b, c);' for i, code in enumerate(instructions)]
    source = (
        "kernel k(a: u32[N], b: u32[N], c: u32[N], out y: u32[I, N]) { workgroup N by 128;\n" + "\n".join(writes) + "}"
    )
    a, b, c = np.array(list(itertools.product(WORDS, repeat=3)), np.uint32).T.copy()
    simulated, measured = (device.run(source, a=a, b=b, c=c, sizes={"I": len(instructions)}) for device in (twin, gpu))
    differences = [
        f"{code} of {a[n]:#x}, {b[n]:#x}, {c[n]:#x} is {theirs[n]:#x}, not {ours[n]:#x}"
        for code, ours, theirs in zip(instructions, simulated, measured, strict=True)
        for n in np.flatnonzero(ours != theirs)[:1]
    ]
    assert not differences, "\n".join(differences)
