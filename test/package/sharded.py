"""One rank of test_sharding.py. Each call on DTensors must give the results and gradients of one on whole tensors."""

import contextlib
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import tkw
import tkw.torch
from tkw._sharding import Layout, Scatter

MODULE = tkw.compile("""
import "std.tkw";
kernel up(x: f32[M, K], w: f32[N, K], b: f32[N], out y: f32[M, N]) { y = tanh(dot(x, w, K) + b); }
kernel down(x: f32[M, K], w: f32[N, K], b: f32[N], out y: f32[M, N]) {
  workgroup M by 16, N by 16;
  tile K by 16;
  var acc: f32[M, N] = 0;
  for K { acc += dot(x, w, K); }
  y = acc + b;
}
program mlp(x: f32[M, K], w1: f32[H, K], b1: f32[H], w2: f32[N, H], b2: f32[N], out y: f32[M, N]) {
  temp h: f32[M, H];
  up(x, w1, b1, h);
  down(h, w2, b2, y);
}
kernel ramp(x: f32[M, N], out y: f32[M, N]) { y = softmax(x * f32(@N), N); }
kernel top(x: f32[M, N], out y: f32[M]) { y = amax(x, N); }
kernel both(x: f32[M, N], w: f32[N], out y: f32[M, N], out z: f32[N]) { y = x * w; z = w * w; }
kernel gather(x: f32[M, N], inout total: f32[N]) { workgroup M by 4; atomic total += sum(x, M); }
kernel step(inout w: f32[M, N], g: f32[M, N], rate: f32) { w = w - rate * g; }
kernel bump(x: f32[N], inout y: f32[N]) { y += 1; y += x; }
kernel positive(x: f32[M, N], out n: u32[M]) { n = sum(u32(x > 0), N); }
kernel grouped(q: f32[H, D], k: f32[G, D], out y: f32[H]) { y = tanh(dot(q, k[G: @H / 2], D)); }
""")
DEVICE = sys.argv[1]
MLP = [(6, 5), (14, 5), [14], (3, 14), [3]]  # No extent is a multiple of four.
R = Replicate()
HIDDEN = [R, Shard(0), Shard(0), Shard(1), R]
ROWS = [Shard(0), R, R, R, R]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def whole(tensors):
    """`full_tensor` has no second derivative in PyTorch 2.11."""

    def gathered(x):
        everywhere = (R,) * x.device_mesh.ndim
        return Scatter.apply(x, Layout(x.device_mesh, everywhere, everywhere))

    return [gathered(x) if isinstance(x, DTensor) else x for x in tensors]


def draw(mesh, shapes, *placements):
    torch.manual_seed(0)
    tensors = [torch.randn(shape, device=DEVICE) for shape in shapes]
    return tensors, [distribute_tensor(x.clone(), mesh, own) for x, *own in zip(tensors, *placements, strict=True)]


def check(function, mesh, shapes, *placements, gives=None, order=1):
    """With `gives`, the first result has those placements, and the ranks exchange nothing to compute it."""

    def run(inputs):
        with CommDebugMode() if gives else contextlib.nullcontext() as exchanges:
            outputs = as_tuple(function(*(x.requires_grad_() for x in inputs)))
        if gives and isinstance(inputs[0], DTensor):
            assert (outputs[0].placements, exchanges.get_total_counts()) == (gives, 0), outputs[0].placements
        found = outputs = whole(outputs)
        for left in reversed(range(order)):
            loss = sum(y.sin().sum() for y in found)
            found = whole(torch.autograd.grad(loss, inputs, create_graph=left > 0))
        return outputs, found

    plain, sharded = draw(mesh, shapes, *placements)
    torch.testing.assert_close(run(sharded), run(plain), rtol=1e-4, atol=1e-4)


def layers(x, w1, b1, w2, b2):
    return MODULE.down(MODULE.up(x, w1, b1), w2, b2)


def check_updates(mesh):
    (x, total), (rows, shared) = draw(mesh, [(7, 5), [5]], [Shard(0), R])
    MODULE.gather(rows, shared)
    torch.testing.assert_close(shared.full_tensor(), total + x.sum(0))
    memory = rows.to_local().data_ptr()
    MODULE.step(rows, rows, 0.25)
    torch.testing.assert_close(rows.full_tensor(), 0.75 * x)
    assert rows.to_local().data_ptr() == memory


def check_aliases(mesh):
    """The sum goes through a copy, which both parameters must name."""
    ranks = mesh.size()
    y = DTensor.from_local(torch.ones(5, device=DEVICE), mesh, [Partial()])
    MODULE.bump(y.detach(), y)
    assert y.full_tensor().tolist() == [2 * (ranks + 1)] * 5
    tracked = y.requires_grad_() * 1
    with pytest.raises(tkw.ArgumentError, match="another DTensor on the memory of 'y'"):
        MODULE.bump(tracked.detach(), tracked)


def check_what_collectives_cannot_combine(mesh):
    x = torch.arange(32.0, device=DEVICE).view(4, 8)
    x[range(3), range(0, 8, 3)] = torch.nan
    columns = distribute_tensor(x, mesh, [Shard(1)])
    torch.testing.assert_close(MODULE.top(columns).to_local(), x.amax(1), equal_nan=True)
    assert MODULE.positive(columns).to_local().tolist() == [7, 7, 7, 8]


def main():
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    ranks = dist.get_world_size()
    line = init_device_mesh(DEVICE, (ranks,))
    for function in layers, MODULE.mlp:
        check(function, line, MLP, HIDDEN, gives=(Partial(),))
    if ranks == 4:
        check(layers, init_device_mesh(DEVICE, (2, 2)), MLP, ROWS, HIDDEN, gives=(Shard(0), Partial()))
    check(layers, line, MLP, ROWS)  # The last rank would have no rows.
    check(MODULE.ramp, line, [(7, 8)], [Shard(0)], gives=(Shard(0),))
    check(MODULE.ramp, line, [(7, 8)], [Shard(1)])
    check(MODULE.top, line, [(7, 8)], [Shard(1)])
    check(MODULE.both, line, [(7, 8), [8]], [Shard(0), Shard(0)], order=2)
    check(MODULE.grouped, line, [(2 * ranks, 3), (ranks, 3)], [Shard(0), Shard(0)], gives=(Shard(0),))
    for heads, groups in (14, 7), (4 * ranks, ranks):  # Uneven shards, and groups of another size.
        check(MODULE.grouped, line, [(heads, 3), (groups, 3)], [Shard(0), Shard(0)])
    check_updates(line)
    check_aliases(line)
    check_what_collectives_cannot_combine(line)

    op = tkw.torch.register("tkw_sharded::mlp", MODULE.mlp)
    check(op, line, MLP, HIDDEN, gives=(Partial(),))
    check(torch.compile(lambda *inputs: op(*inputs), fullgraph=True, backend="aot_eager"), line, MLP, HIDDEN)
    plain, sharded = draw(line, MLP, HIDDEN)
    with torch.inference_mode():
        torch.testing.assert_close(op(*sharded).full_tensor(), op(*plain))
    print("all agree", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
