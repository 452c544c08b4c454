"""Arguments that the fast paths cannot take, both compiled for and met by a module compiled ahead of time."""

import numpy as np
import pytest
from harness import EXAMPLES, round_to_bf16

GEMM = EXAMPLES / "gemm/gemm.tkw"

VIEWS = {
    "rows of 250": lambda x, rows: x[:rows, :250].copy(),
    "one element in": lambda x, rows: x[:rows, 1:129],
    "padded": lambda x, rows: x[:rows, :128],
    "transposed": lambda x, rows: x[:128, :rows].T,
    "stepped": lambda x, rows: x[: 2 * rows : 2, :256:2],
    "reversed": lambda x, rows: x[:rows, :128][::-1, ::-1],
    "broadcast row": lambda x, rows: np.broadcast_to(x[0, :128], (rows, 128)),
    "broadcast column": lambda x, rows: np.broadcast_to(x[:rows, :1], (rows, 128)),
}


@pytest.fixture(params=["specialised", "ahead of time"])
def run(request, device):
    if request.param == "specialised":
        return device.run
    if device.name == "ref":
        pytest.skip("the interpreter runs only source")
    return lambda source, **arguments: device.run(device.compile(source), **arguments)


def integers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("view", VIEWS)
def test_a_product_of_views(run, rng, view):
    a, b = (VIEWS[view](integers(rng, 256, 256), rows) for rows in (72, 40))
    np.testing.assert_array_equal(run(GEMM, a=a, b=b, outputs=["c"]), round_to_bf16(a @ b.T))


@pytest.mark.parametrize("view", VIEWS)
def test_a_transpose_of_a_view(run, rng, view):
    x = VIEWS[view](integers(rng, 256, 256), 72)
    np.testing.assert_array_equal(run(EXAMPLES / "basics/transpose.tkw", x=x, outputs=["y"]), x.T)


@pytest.mark.parametrize("view", ["one element in", "padded", "transposed", "stepped", "reversed"])
def test_a_product_into_a_view(run, rng, view):
    a, b, c = integers(rng, 72, 64), integers(rng, 128, 64), VIEWS[view](integers(rng, 256, 256), 72)
    np.testing.assert_array_equal(run(GEMM, a=a, b=b, c=c, outputs=["c"]), round_to_bf16(a @ b.T))


def test_no_rows(run):
    assert run(GEMM, a=np.ones((0, 64)), b=np.ones((24, 64)), outputs=["c"]).shape == (0, 24)


def test_nothing_to_contract_writes_zeros(run):
    c = run(GEMM, a=np.ones((16, 0)), b=np.ones((24, 0)), c=np.ones((16, 24)), outputs=["c"])
    np.testing.assert_array_equal(c, np.zeros((16, 24)))


@pytest.mark.parametrize("axis", range(3))
def test_more_workgroups_than_a_grid_dimension_has(device, axis):
    source = """
    kernel k(out y: i32[A, B, C]) {
      workgroup A, B, C;
      y = (@A * B + @B) * C + @C;
    }"""
    shape = np.roll([70_000, 1, 2 if device.name == "cuda" else 1], axis)
    y = device.run(source, sizes=dict(zip("ABC", shape, strict=True)))
    np.testing.assert_array_equal(y, np.arange(shape.prod()).reshape(shape))


def test_the_far_end_of_a_huge_tensor(device):
    if device.name != "cuda":
        pytest.skip("too large for a CPU")
    source = """
    kernel k(out y: u8[N]) {
      workgroup N by 4096;
      y = @N % 251;
    }"""
    n = 2**31 + 5000
    y = device.run(source, sizes={"N": n})
    (device.folder / "y.out.npy").unlink()
    for start in (0, n - 10_000):
        np.testing.assert_array_equal(y[start : start + 10_000], np.arange(start, start + 10_000) % 251)


def test_a_static_extent_of_zero_compiles_ahead_of_time(sim):
    module = sim.compile("kernel k(x: f32[N], out y: f32[]) { y = 1 + sum(x, N); }", defines={"N": 0})
    assert sim.run(module, x=np.zeros(0), outputs=["y"]) == 1


@pytest.mark.parametrize("columns", [1, 37, 100])
def test_a_product_leaves_the_padding_of_its_rows(device, rng, columns):
    """The rows are aligned, so TMA could address them, but its stores run on to the next 16 bytes."""
    a, b = rng.integers(-3, 4, (70, 64)).astype(np.float32), rng.integers(-3, 4, (columns, 64)).astype(np.float32)
    c = np.zeros((70, 104), np.float32)[:, :columns]
    np.testing.assert_array_equal(device.run(GEMM, a=a, b=b, c=c), round_to_bf16(a @ b.T))
