"""AdamW over lists of tensors, against PyTorch's fused one and a device copy."""

import functools
import math
from collections.abc import Sequence

import timing
import torch
from contest import device_copy, kernel, single
from settings import Entry, Settings
from timing import Function
from torch import Tensor

STEP, RATE, BETAS, EPSILON, DECAY = 10, 1e-3, (0.9, 0.999), 1e-8, 0.01
BYTES = 28
"""For each element: four floats are read, and three written."""
TOLERANCE = 1e-3
"""Of the error's norm, as a part of that of the change."""

Shapes = Sequence[tuple[int, ...]]


def transformer(width: int) -> Shapes:
    """The 300 tensors of 25 layers: four weights with biases, and two norms."""
    weights = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    return [*weights, *((rows,) for rows, _ in weights), *[(width,)] * 4] * 25


def draw(shapes: Shapes) -> list[Tensor]:
    """The parameters, gradients and both moments, one list after another, and then PyTorch's count of steps."""
    tensors = [single(*shape) for shape in [*shapes] * 3] + [single(*shape).square_() for shape in shapes]
    return [*tensors, tensors[0].new_full((), STEP)]


def lists_in(operands: Sequence[Tensor]) -> list[list[Tensor]]:
    count = len(operands) // 4
    return [list(operands[i * count : (i + 1) * count]) for i in range(4)]


def fused(*operands: Tensor) -> None:
    """The kernels of `torch.optim.AdamW(fused=True)`, without the launch that counts its steps."""
    p, g, m, v = lists_in(operands)
    torch._fused_adamw_(
        p,
        g,
        m,
        v,
        [],
        [operands[-1]] * len(p),
        lr=RATE,
        beta1=BETAS[0],
        beta2=BETAS[1],
        weight_decay=DECAY,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
    )


def ours(entry: Entry, *operands: Tensor) -> None:
    file = str(entry.file.resolve()) if entry.file else "optimisers/adamw.tkw"
    kernel(file, **entry.keywords)(*lists_in(operands), STEP, RATE, *BETAS, EPSILON, DECAY)


def error_of(function: Function, operands: Sequence[Tensor]) -> float:
    """The worst among the lists."""
    actual, expected = ([x.clone() for x in operands] for _ in range(2))
    function(*actual)
    fused(*expected)

    def distance(xs: Sequence[Tensor], ys: Sequence[Tensor]) -> Tensor:
        return torch.stack([torch.dist(x, y) for x, y in zip(xs, ys, strict=True)])

    written = zip(*([p, m, v] for p, _, m, v in map(lists_in, (operands, actual, expected))), strict=True)
    errors = [distance(found, wanted) / distance(old, wanted) for old, found, wanted in written]
    return float(torch.stack(errors).nan_to_num(math.inf).max())


def race(shapes: Shapes, settings: Settings) -> bool:
    cache_bytes = timing.use_gpu()
    gigabytes = 1e-9 * BYTES * sum(map(math.prod, shapes))
    sets = [draw(shapes)]
    while len(sets) * sum(x.nbytes for x in sets[0]) < 3 * cache_bytes:
        sets.append(draw(shapes))
    peers = {"copy": device_copy(gigabytes).function, "PyTorch, fused": fused}
    entries = [Entry("tkw", None, {}), *settings.extra]
    contenders: dict[str, Function] = {}
    for entry in entries:
        function = functools.partial(ours, entry)
        if (error := error_of(function, sets[0])) > TOLERANCE:
            print(f"  {entry.name:24} WRONG: a tensor is off by {error:.3g} of its change", flush=True)
        else:
            contenders[entry.name] = function
    functions = peers | contenders
    for each in functions.values():
        each(*sets[0])
    times = dict(zip(functions, timing.time_together(list(functions.values()), sets), strict=True))
    for name, seconds in times.items():
        ratios = [f" {times[peer] / seconds:.3f}x {peer}" for peer in peers if name in contenders]
        print(f"  {name:24} {seconds * 1e6:9.1f} us {gigabytes / seconds:6.0f} GB/s", *ratios)
    return len(contenders) == len(entries)


def run(settings: Settings) -> bool:
    passed = True
    for width in 768, 128:
        if settings.wants(name := f"adamw 300 tensors, width {width}"):
            print(name, flush=True)
            passed &= race(transformer(width), settings)
    return passed
