"""Kernels that Triton compiles for Blackwell with no card, wrapped as modules that `tkwc run` takes."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma


@triton.jit
def gemm(
    a,
    b,
    c,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    ROLES: tl.constexpr,
    B_BY_ROWS: tl.constexpr,
):
    row = tl.program_id(0) * BM
    acc = tl.zeros((BM, BN), tl.float32)
    for k in tl.range(0, K, BK, warp_specialize=ROLES):
        acc = tl.dot(a.load([row, k]), b.load([0, k]).T if B_BY_ROWS else b.load([k, 0]), acc)
    c.store([row, 0], acc)


@triton.jit
def attention(q, k, v, o, KEYS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, ROLES: tl.constexpr):
    row = tl.program_id(0) * BM
    queries = q.load([row, 0])
    top = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for key in tl.range(0, KEYS, BN, warp_specialize=ROLES):
        scores = tl.dot(queries, k.load([key, 0]).T)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(scores - new_top[:, None])
        shrink = tl.exp2(top - new_top)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.bfloat16), v.load([key, 0]), acc * shrink[:, None])
        top = new_top
    o.store([row, 0], acc / total[:, None])


@triton.jit
def from_tiles(tiles, SCALES: tl.constexpr):
    return tiles.reshape(1, SCALES // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(128, SCALES)


@triton.jit
def scaled_gemm(
    a, b, a_scales, b_scales, c, STEPS: tl.constexpr, FORMAT: tl.constexpr, SCALES: tl.constexpr, TILED: tl.constexpr
):
    """Each step takes 128 bytes of a row, and its `SCALES` scales. `TILED` ones lie as `tcgen05.cp` takes them."""
    rows = tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    for step in range(STEPS):
        if TILED:
            left = from_tiles(a_scales.load([0, 0, step * SCALES // 4, 0, 0]), SCALES)
            right = from_tiles(b_scales.load([0, 0, step * SCALES // 4, 0, 0]), SCALES)
        else:
            places = rows[:, None] * STEPS * SCALES + step * SCALES + tl.arange(0, SCALES)
            left, right = tl.load(a_scales + places), tl.load(b_scales + places)
        acc = tl.dot_scaled(a.load([0, step * 128]), left, FORMAT, b.load([0, step * 128]).T, right, FORMAT, acc)
    c.store([0, 0], acc)


@gluon.jit
def paired_gemm(a, b, c, K: gl.constexpr):
    """One product for two blocks, each with half the rows of `a` and half the columns of `b`."""
    M: gl.constexpr = a.block_type.shape[0]
    N: gl.constexpr = b.block_type.shape[1]
    BK: gl.constexpr = a.block_type.shape[1]
    left = gl.allocate_shared_memory(a.dtype, [M, BK], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [BK, N], b.layout)
    loaded = mbarrier.allocate_mbarrier(two_ctas=True)
    multiplied = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, count=1)
    mbarrier.init(multiplied, count=1)
    layout: gl.constexpr = blackwell.TensorMemoryLayout([M // 2, N], col_stride=1, cga_layout=[(1, 0)], two_ctas=True)
    acc = blackwell.allocate_tensor_memory(gl.float32, [M, N], layout)
    for step in range(K // BK):
        mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, step * BK], loaded, left)
        tma.async_load(b, [step * BK, 0], loaded, right)
        mbarrier.wait(loaded, phase=step % 2, deps=[left, right])
        blackwell.tcgen05_mma(left, right, acc, use_acc=step > 0, mbarriers=[multiplied])
        mbarrier.wait(multiplied, phase=step % 2, deps=[left, right])
    result = gl.allocate_shared_memory(c.dtype, [M, N], c.layout)
    result.store(acc.load())
    tma.async_store(c, [0, 0], result)
    tma.store_wait(0)


@dataclass(frozen=True)
class Matrix:
    """A parameter: a tensor map with a `box`, and otherwise a pointer. `halved` is the axis that a pair shares out."""

    type: str
    box: tuple[int, ...] | None = None
    written: bool = False
    halved: int | None = None

    def spelled(self) -> str:
        name = {"f32": "fp32", "f16": "fp16", "e4m3": "fp8e4nv"}.get(self.type, self.type)
        if self.box is None:
            return f"*{name}"
        block = f"{name}{list(self.box)}"
        if self.halved is None:
            return f"tensordesc<{block}>"
        split = [[int(axis == self.halved) for axis in (0, 1)]]
        layout = gl.NVMMASharedLayout.get_default_for(list(self.box), gl.dtype(name), cga_layout=split)
        return f"tensordesc<{block},{layout!r}>"


def module_of(kernel, path: Path, matrices, constants, *, blocks=1, capability=100, **options) -> str:
    """Compiles `kernel`, writes it to `path` under a manifest that passes its arguments, and gives the PTX."""
    signature = {name: matrix.spelled() for name, matrix in matrices.items()} | dict.fromkeys(constants, "constexpr")
    source = (GluonASTSource if kernel.is_gluon() else triton.compiler.ASTSource)(kernel, signature, constants)
    compiled = triton.compile(
        source, target=GPUTarget("cuda", capability, 32), options={"enable_fp_fusion": True, **options}
    )
    facts = compiled.metadata
    maps = iter(facts.tensordesc_meta)
    dims, parameters, arguments = [], [], []
    for index, (name, matrix) in enumerate(matrices.items()):
        access = "out" if matrix.written else "in"
        axes = range(len(matrix.box) if matrix.box else 2)
        own = [len(dims) + axis for axis in axes]
        dims += [{"name": f"{name}{axis}"} for axis in axes]
        parameters.append(
            {
                "name": name,
                "type": matrix.type,
                "dims": own,
                "access": access,
                "overwritten": False,
                "subscripted": False,
            }
        )
        if matrix.box is None:
            arguments.append({"pointer": index})
            continue
        spec = next(maps)
        swizzle = [0, 32, 64, 128][spec["swizzle"]]
        arguments.append(
            {"tensor_map": index, "axes": [*reversed(axes)], "box": spec["block_size"][::-1], "swizzle": swizzle}
        )
        shape = [["extent", dim] for dim in own] + [["stride", index, axis] for axis in axes]
        arguments += [{"formula": formula} for formula in shape]
    arguments += [{"formula": 0}] * 2  # Scratch memory, which none of these has.
    variant = {
        "entry": facts.name,
        "arguments": arguments,
        "conditions": [],
        "symbols": {},
        "clusters": blocks,
        "cluster_size": facts.num_ctas,
        "persistent": False,
        "threads": 32 * facts.num_warps,
        "shared_bytes": facts.shared,
    }
    entry = {"name": facts.name, "dims": dims, "parameters": parameters, "assumptions": [], "variants": [variant]}
    manifest = json.dumps({"version": 1, "target": f"sm_{capability}a", "kernels": [entry]})
    checksum = functools.reduce(
        lambda h, byte: (h ^ byte) * 0x100000001B3 % 2**64, manifest.encode(), 0xCBF29CE484222325
    )
    path.write_text(f"// tkw manifest {manifest}\n// tkw checksum {checksum:016x}\n{compiled.asm['ptx']}")
    return compiled.asm["ptx"]
