"""Times the choices of a plan on the GPU. Processes compile side by side, and then time one after another."""

import functools
import math
import multiprocessing
import os
import statistics
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import dataset
import timing
import torch
from cases import ROOT, Case
from timing import Function
from torch import Tensor

import tkw
from tkw._arrays import DTYPES

SCALARS = {"scale": 0.125, "cap": 50.0, "rate": 0.1, "seed": 7}
MOST_SETS = 400
ROUNDS = 5
BURST_CALLS, SHORTEST_BURST, LONGEST_BURST = 20, 0.001, 0.005
COMPILE_SECONDS = 600

Job = dict[str, Any]


@functools.cache
def load(path: str, name: str | None, target: str, defines: tuple[tuple[str, object], ...]) -> Function:
    module = tkw.load(ROOT / path, defines=dict(defines), target=target)
    kernel = module[name] if name else next(iter(module))
    scalars = {each.name for each in kernel.parameters if each.access == "scalar"}
    return functools.partial(kernel, **{key: value for key, value in SCALARS.items() if key in scalars})


def contenders(job: Job) -> list[Function]:
    path, name, defines, target = Case(*job["case"]).source()
    return [load(path, name, target, tuple({**defines, **pins}.items())) for pins in job["pins"].values()]


def draw(job: Job) -> Iterator[Tensor]:
    """Every sequence fills its pages, every group has as many rows, and every row is gathered once."""
    case = Case(*job["case"])
    extents, (_, _, defines, _) = case.extents(), case.source()
    for name, element, shape in job["tensors"]:
        match name:
            case "pages" | "rows":
                values = torch.randperm(math.prod(shape), device="cuda").view(shape)
            case "lengths":
                values = torch.full(shape, extents["SLOT"] * int(defines["ROW"]), device="cuda")
            case "offsets":
                values = torch.linspace(0, extents["R"], shape[0], device="cuda")
            case _ if element == "u8":
                values = torch.randint(256, shape, device="cuda")
            case _:
                values = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        yield values.to(getattr(torch, DTYPES[element]))


def compile_job(job: Job) -> None:
    operands = list(draw(job))
    for function in contenders(job):
        function(*operands)
    torch.cuda.synchronize()


def time_job(job: Job, cache_bytes: int) -> dict[str, float]:
    functions, sets = contenders(job), [list(draw(job))]
    count = min(math.ceil(3 * cache_bytes / sum(x.nbytes for x in sets[0])), MOST_SETS)
    sets += [[x.clone() for x in sets[0]] for _ in range(count - 1)]
    burst = min(max(BURST_CALLS * timing.Burst(functions[0], sets, count).start()(), SHORTEST_BURST), LONGEST_BURST)
    return dict(zip(job["pins"], timing.time_together(functions, sets, burst, ROUNDS), strict=True))


def merged(earlier: dict[str, float], seconds: dict[str, float]) -> dict[str, float]:
    """Cards differ, so further timings are scaled to agree with the earlier ones on the choices that both have."""
    scale = statistics.median([earlier[choice] / seconds[choice] for choice in earlier.keys() & seconds] or [1e6])
    return dict(sorted(({choice: float(f"{scale * each:.4g}") for choice, each in seconds.items()} | earlier).items()))


def share_out(jobs: list[Job], count: int) -> list[list[Job]]:
    """Each job goes to the process that then has the fewest different kernels to compile."""
    shares: list[tuple[list[Job], set[str]]] = [([], set()) for _ in range(count)]
    for job in sorted(jobs, key=lambda job: -len(job["pins"])):
        needs = {f"{Case(*job['case']).source()} {choice}" for choice in job["pins"]}
        share, kernels = min(shares, key=lambda each: len(each[1] | needs) + len(needs - each[1]))
        share.append(job)
        kernels |= needs
    return [share for share, _ in shares if share]


def work(jobs: list[Job], path: Path, compiled: Barrier, turn: Lock) -> None:
    cache_bytes, ready = timing.use_gpu(), []
    for job in jobs:
        try:
            compile_job(job)
            ready.append(job)
        except (tkw.Error, RuntimeError) as error:
            print(f"{Case(*job['case']).name} is left out: {error}", flush=True)
        torch.cuda.empty_cache()
    compiled.wait()
    with turn:
        gpu, known = torch.cuda.get_device_name(), dataset.read(path)
        if known.gpu not in ("", gpu):
            raise SystemExit(f"{path} is of the {known.gpu}, but this is the {gpu}")
        for job in ready:
            name = Case(*job["case"]).name
            known.microseconds[name] = merged(known.microseconds.get(name, {}), time_job(job, cache_bytes))
        dataset.write(path, known._replace(gpu=gpu))
        torch.cuda.empty_cache()
        print(f"timed {len(ready)} cases", flush=True)


def measure(jobs: list[Job], path: Path) -> bool:
    """Adds to the timings at `path`. Gives whether every process came to its end."""
    context = multiprocessing.get_context("fork")
    shares = share_out(jobs, len(os.sched_getaffinity(0)))
    shared = context.Barrier(len(shares), timeout=COMPILE_SECONDS), context.Lock()
    workers = [context.Process(target=work, args=(share, path, *shared)) for share in shares]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return all(worker.exitcode == 0 for worker in workers)
