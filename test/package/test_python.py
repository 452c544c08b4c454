import copy
import re
import threading
import time

import ml_dtypes
import numpy as np
import pytest

import tkw

SOURCE = """
kernel scale<T = f32>(x: T[M, N], out y: T[M, N], by: f32 = 2) {
  assume by > 0;
  workgroup M by 4, N by 32;
  y = x * by;
}
kernel split(x: i32[N], out even: i32[H], out marks: bool[N], inout total: i32[]) {
  dim H = ceil_div(N, 2);
  even = x[N: 2 * @H];
  marks = true if x > 2;
  atomic total += sum(x, N);
}"""
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def module():
    return tkw.compile(SOURCE)


def test_gemm(gemm):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in [(70, 40), (50, 40)])
    np.testing.assert_array_equal(tkw.load(gemm, T=np.float16).gemm(a, b), a @ b.T, strict=True)


def test_arguments_by_position_and_by_name(module):
    y = np.zeros_like(X)
    assert module.scale(X, y) is None
    np.testing.assert_array_equal(y, 2 * X)
    module["scale"](by=np.float32(3), y=y, x=X)
    np.testing.assert_array_equal(y, 3 * X)
    np.testing.assert_array_equal(module.scale(X, 4), 4 * X)


def test_omitted_outputs_are_allocated_and_cleared(module):
    total = np.array(100, np.int32)
    even, marks = module.split(np.arange(5, dtype=np.int32), total=total)
    assert even.tolist() == [0, 2, 4]
    assert marks.tolist() == [False, False, False, True, True]
    assert total == 110


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_floats_that_numpy_lacks(dtype):
    x = X.astype(dtype)
    y = tkw.compile(SOURCE, T=dtype).scale(x)
    assert y.dtype == dtype
    np.testing.assert_array_equal(y.astype(np.float32), 2 * x.astype(np.float32))


def test_the_far_end_of_a_tensor_past_two_to_the_31():
    """The system gives memory only to the pages that are touched."""
    source = "kernel k(inout x: u8[N], out last: u8[S]) { dim S = 4; last = x[N: N - 4 + @S]; x[N: N - 8 + @S] = 9; }"
    x = np.zeros(2**31 + 100, np.uint8)
    x[-4:] = 1, 2, 3, 4
    assert tkw.compile(source).k(x).tolist() == [1, 2, 3, 4]
    assert x[-9:].tolist() == [0, 9, 9, 9, 9, 1, 2, 3, 4]


@pytest.mark.parametrize(("length", "start", "uses_tma"), [(256, 0, True), (250, 0, False), (256, 1, False)])
def test_only_aligned_rows_are_loaded_by_tma(gemm, length, start, uses_tma):
    a = np.ones((72, length), np.float16)[:, start:]
    kernel = tkw.load(gemm, T="f16").gemm
    assert ("cp.async.bulk.tensor.2d.shared" in kernel.ptx(a, a)) == uses_tma
    assert (kernel(a, a) == length - start).all()


def test_views_are_not_copied(module):
    whole = np.zeros((6, 8), np.float32)
    module.scale(np.broadcast_to(X[0, ::-1], (4, 6)), whole.T[::2])
    np.testing.assert_array_equal(whole[:, ::2].T, np.tile(2 * X[0, ::-1], (4, 1)))
    assert not whole[:, 1::2].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, y: k(X.astype(np.float64), y), "'y' of scale has type f32, but the kernel declares `out y: f64"),
        (lambda k, y: k(X.astype(np.complex64), y), "'x' of scale has type complex64"),
        (lambda k, y: k(X.astype(">f4"), y), "'x' of scale cannot be exported"),
        (lambda k, y: k(X[0]), "'x' of scale has rank 1"),
        (lambda k, y: k(X[:3], y), "'y' of scale has a mismatched extent: it has M = 4, but 'x' has M = 3"),
        (lambda k, y: k(X, y, -1), "fail `assume` by > 0"),
        (lambda k, y: k(y[:3], y[1:]), "'y' of scale is written, and overlaps 'x'"),
        (lambda k, y: k(X, np.broadcast_to(y, y.shape)), "'y' of scale is read-only"),
        (lambda k, y: k(X.tolist(), y), "'x' of scale is of type list"),
        (lambda k, y: k(X, y, "2"), "'by' of scale is of type str"),
        (lambda k, y: k(X, y, X), "'by' of scale is of type ndarray"),
        (lambda k, y: k(y=y), "'x' of scale is missing"),
        (lambda k, y: k(X, y, x=X), "'x' of scale is given twice"),
        (lambda k, y: k(X, y, z=1), "scale has no parameter 'z'"),
        (lambda k, y: k(X, y, 1, 2), "scale takes 3 arguments, not 4"),
    ],
)
def test_bad_calls_launch_nothing(module, call, message):
    y = np.ones_like(X)
    with pytest.raises(tkw.ArgumentError, match=re.escape(message)):
        call(module.scale, y)
    assert (y == 1).all()


def test_compile_errors_show_the_line():
    with pytest.raises(tkw.CompileError, match=r"y = nothing;\n[ |]*\^") as raised:
        tkw.compile("kernel k(out y: f32[]) {\n  y = nothing;\n}")
    assert raised.value.diagnostics[0][:5] == ("error", "unknown-name", "<source>", 2, 7)


def test_a_fault_of_code_generation_is_raised_by_the_call(gemm):
    a = np.zeros((8, 8), np.float16)
    with pytest.raises(tkw.CompileError, match="shared memory"):
        tkw.load(gemm, T="f16", BM=128, BN=128, BK=2048).gemm(a, a)


def test_a_module_describes_itself(module):
    assert [kernel.name for kernel in module] == ["scale", "split"]
    assert module.scale.parameters[1] == tkw.Parameter("y", "f32", "out", ("M", "N"), None, True)
    with pytest.raises(AttributeError, match="no kernel 'other': it has scale, split"):
        module.other(X)


def test_saved_modules(tmp_path):
    text = bytes(tkw.compile(SOURCE, ahead_of_time=True, N=6))
    path = tmp_path / "saved.ptx"
    path.write_bytes(text)
    np.testing.assert_array_equal(tkw.load(path).scale(X), 2 * X)
    for damaged, message in [
        (text.replace(b'"version":1', b'"version":9'), "newer"),
        (text.replace(b'"f32"', b'"i32"'), "damaged"),
        (text[: len(text) // 2], "damaged"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(tkw.Error, match=f"saved.ptx.*{message}"):
            tkw.load(path)


def test_other_threads_run_while_it_compiles(gemm):
    compiling = threading.Thread(target=lambda: tkw.load(gemm, ahead_of_time=True))
    ticks = 0
    compiling.start()
    while compiling.is_alive():
        time.sleep(0.001)
        ticks += 1
    assert ticks > 3


def test_a_module_is_shared_by_copies_and_shows_its_kernels():
    module = tkw.compile("kernel k(x: f32[M, N], out y: f32[M], by: i32) { workgroup M; y = by * sum(x, N); }")
    assert copy.deepcopy([module, module.k]) == [module, module.k]
    assert repr(module.k) == "<tkw.Kernel k(x: f32[M, N], out y: f32[M], by: i32)>"
    with pytest.raises(tkw.ArgumentError, match="k takes 3 arguments, not 4"):
        module.k(1, 2, 3, 4)
