"""The kernels of nests.tkw, each against the plain GEMM doing as many multiplications."""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch
from contest import Task, kernel, normal, run_tasks
from race import Peer
from settings import Settings
from timing import Function
from torch import Tensor

DEPTH = 4096


def task(
    name: str, inputs: Sequence[Sequence[int]], reference: Function, m: int, n: int, outputs: Sequence[torch.dtype]
) -> Task:
    """`m` and `n` are the sides of the plain GEMM."""

    @functools.cache
    def operands() -> Sequence[Tensor]:
        return normal(m, DEPTH), normal(n, DEPTH), normal(m, n)

    return Task(
        name,
        f"{Path(__file__).with_suffix('.tkw')}:{name}",
        lambda: [normal(*shape, scale=DEPTH**-0.25) for shape in inputs],
        reference,
        2e-12 * m * n * DEPTH,
        "TFLOP/s",
        [Peer("plain GEMM", lambda *_: kernel("gemm/gemm.tkw")(*operands()))],
        outputs=outputs,
    )


def run(settings: Settings) -> bool:
    side, square, half = 4096, (4096, DEPTH), torch.bfloat16
    tasks = [
        task("branches", [(4, side, DEPTH // 4)] * 2, lambda a, b: (a @ b.mT).relu().sum(0), side, side, [half]),
        task(
            "log_partition",
            [(4 * side, DEPTH), square],
            lambda a, b: (a @ b.T).logsumexp(1),
            4 * side,
            side,
            [torch.float32],
        ),
        task("projections", [square] * 4, lambda x, *weights: [x @ w.T for w in weights], side, 3 * side, [half] * 3),
    ]
    return run_tasks(tasks, settings)
