import numpy as np
import pytest

import tkw

SOURCE = "kernel double<T = f32>(x: T[M, N], out y: T[M, N]) { workgroup M by 4, N by 32; y = x + x; }"
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax(dtype):
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(X, dtype)
    double = tkw.compile(SOURCE, T=x.dtype).double
    y = double(x)
    assert y.device == x.device
    assert (y == 2 * x).all()
    assert not jnp.zeros_like(x).any()
    with pytest.raises(tkw.ArgumentError, match="'y' of double is immutable"):
        double(x, y)


@pytest.mark.parametrize("element", ["i64", "f64"])
def test_jax_needs_its_64_bit_mode_for_wide_outputs(element):
    jax = pytest.importorskip("jax")
    widen = tkw.compile(f"kernel widen(x: i32[N], out y: {element}[N]) {{ workgroup N by 32; y = x; }}").widen
    x = jax.numpy.arange(3, dtype="int32")
    with pytest.raises(tkw.ArgumentError, match=r"'y' of widen cannot be allocated: .*jax_enable_x64"):
        widen(x)
    jax.config.update("jax_enable_x64", True)
    try:
        assert widen(x).tolist() == [0, 1, 2]
    finally:
        jax.config.update("jax_enable_x64", False)


def test_jax_arrays_without_memory_are_refused():
    jax = pytest.importorskip("jax")
    double = tkw.compile(SOURCE).double
    x = jax.numpy.array(X)
    x.delete()
    with pytest.raises(tkw.ArgumentError, match="'x' of double has been deleted"):
        double(x)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    double = tkw.compile(SOURCE).double
    np.testing.assert_array_equal(double(cupy.asarray(X)).get(), 2 * X)
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(double(cupy.asarray(X).T).get(), 2 * X.T)


def test_any_array_with_dlpack():
    class Bare:
        def __init__(self, array):
            self.shape = array.shape
            self.__dlpack_device__ = array.__dlpack_device__
            self.__dlpack__ = lambda: array.__dlpack__()

    y = np.zeros_like(X)
    tkw.compile(SOURCE).double(Bare(X), Bare(y))
    np.testing.assert_array_equal(y, 2 * X)


def test_a_mixture():
    torch = pytest.importorskip("torch")
    y = np.zeros_like(X)
    tkw.compile(SOURCE).double(torch.from_numpy(X), y)
    np.testing.assert_array_equal(y, 2 * X)
