"""An MLP whose hidden units are split over the ranks: y = gelu(x · upᵀ + bias) · downᵀ.

    torchrun --standalone --nproc-per-node 2 docs/examples/tensor_parallel_mlp.py

The weights are DTensors, so each rank runs both layers on its share of the hidden units, and one all-reduce adds the
parts. It uses NCCL where each rank has a GPU of its own, and otherwise gloo, with the kernels on the simulator.
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import tkw

KERNELS = Path(__file__).resolve().parents[2] / "dsl-examples/gemm"
TOKENS, WIDTH, HIDDEN = 96, 128, 512


def main() -> None:
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device, backend = ("cuda", "nccl") if has_gpus else ("cpu", "gloo")
    dist.init_process_group(backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh(device, (ranks,))

    torch.manual_seed(0)
    shapes = [(TOKENS, WIDTH), (HIDDEN, WIDTH), (HIDDEN,), (WIDTH, HIDDEN)]
    x, up, bias, down = ((torch.randn(shape) / 8).to(device, torch.bfloat16) for shape in shapes)

    hidden = tkw.load(KERNELS / "linear_gelu.tkw").linear_gelu(
        distribute_tensor(x, mesh, [Replicate()]),
        distribute_tensor(up, mesh, [Shard(0)]),
        distribute_tensor(bias, mesh, [Shard(0)]),
    )
    parts = tkw.load(KERNELS / "gemm.tkw").gemm(hidden, distribute_tensor(down, mesh, [Shard(1)]))
    y = parts.full_tensor().float()

    expected = torch.nn.functional.gelu(x.float() @ up.float().T + bias) @ down.float().T
    torch.testing.assert_close(y, expected, rtol=2**-7, atol=2**-7)
    if rank == 0:
        print(f"{ranks} ranks on {device} over {backend}: the result matches PyTorch")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
