"""Host time: calls from Python against PyTorch's and Triton's, one from C++ against the driver's, a cached load."""

import functools
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import timing
import torch
from settings import EXAMPLES, ROOT, Settings

import tkw
import tkw.torch

CALLS = 200  # Few enough that the driver's queue never fills.
ROUNDS = 21
CHAIN = Path(__file__).with_name("chain.tkw")


def host_seconds(*functions: Callable[[], object], calls: int = CALLS) -> list[float]:
    rounds: list[list[float]] = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, times in zip(functions, rounds, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                function()
            times.append((time.perf_counter() - start) / calls)
    return [statistics.median(times) for times in rounds]


def from_python(name: str, file: str, shape: tuple[int, ...], peer: Callable[..., None] | None) -> None:
    a, b, c = (torch.randn(shape, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    kernel = tkw.load(EXAMPLES / file)[name]
    pool = torch.empty(c.numel() + 8 * CALLS * ROUNDS, dtype=c.dtype, device=c.device)
    unseen = iter([pool[8 * i :][: c.numel()].view_as(c) for i in range(CALLS * ROUNDS)])
    contenders = [lambda: kernel(a, b, c), lambda: kernel(a, b, next(unseen)), lambda: kernel(a, b)]
    ours, fresh, allocating, *theirs = host_seconds(*contenders, *([lambda: peer(a, b, c)] if peer else []))
    versus = f"; Triton {theirs[0] * 1e6:.2f} us: {ours / theirs[0]:.2f} of its time" if theirs else ""
    others = f"{fresh * 1e6:.2f} us at a new address, {allocating * 1e6:.2f} us allocating its output"
    print(f"{name} from Python: {ours * 1e6:.2f} us ({others}){versus}")
    (loading,) = host_seconds(lambda: tkw.load(EXAMPLES / file)[name](a, b, c), calls=1)
    print(f"{name} from the disk cache: {loading * 1e3:.2f} ms to check, load, launch and unload", flush=True)


def against_pytorch() -> None:
    """Each allocates its result."""
    a, b = (torch.randn(4096, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    trained, half = a.clone().requires_grad_(), a.half()
    add = tkw.load(EXAMPLES / "basics/add.tkw").add
    op = tkw.torch.register("tkw_bench::add", add)
    cases: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "a call": (lambda: add(a, b), lambda: torch.add(a, b)),
        "a call that infers its type": (lambda: add(half, half), lambda: torch.add(half, half)),
        "a call that records a gradient": (lambda: add(trained, b), lambda: torch.add(trained, b)),
        "an operator": (lambda: op(a, b), lambda: torch.add(a, b)),
        "an operator that records a gradient": (lambda: op(trained, b), lambda: torch.add(trained, b)),
    }
    for name, pair in cases.items():
        with torch.enable_grad():
            ours, theirs = host_seconds(*pair)
        print(
            f"{name}: {ours * 1e6:.2f} us; torch.add {theirs * 1e6:.2f} us: {ours / theirs:.2f} of its time", flush=True
        )


def program_from_python() -> None:
    a, b, c = (torch.randn(4096, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    add, chain = tkw.load(EXAMPLES / "basics/add.tkw").add, tkw.load(CHAIN).chain
    one, four = host_seconds(lambda: add(a, b, c), lambda: chain(a, b, c))
    print(f"a program of four kernels from Python: {four * 1e6:.2f} us, {four / one:.2f} times one launch", flush=True)


def from_cpp(settings: Settings) -> bool:
    program, libraries = settings.scratch / "prepared", settings.install / "lib"
    includes = [
        f"-I{folder}" for folder in (settings.install / "include", ROOT / "runtime/include", ROOT / "compiler/include")
    ]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltkw", "-ltkw_runtime", "-ldl"]
    source = Path(__file__).with_name("prepared.cpp")
    built = subprocess.run(["c++", "-O1", "-std=c++17", *includes, source, "-o", program, *linking], check=False)
    command = [program, EXAMPLES / "basics/add.tkw", CHAIN]
    return built.returncode == 0 and subprocess.run(command, check=False).returncode == 0


def run(settings: Settings) -> bool:
    timing.use_gpu()
    add = gemm = None
    if not settings.fast:
        import triton_kernels

        add, gemm = triton_kernels.add, functools.partial(triton_kernels.gemm, bm=128, bn=128, stages=4)
    if settings.wants("calls"):
        against_pytorch()
    if settings.wants("add"):
        from_python("add", "basics/add.tkw", (4096,), add)
    if settings.wants("gemm"):
        from_python("gemm", "gemm/gemm.tkw", (256, 256), gemm)
    if settings.wants("program"):
        program_from_python()
    return not settings.wants("prepared") or from_cpp(settings)
