"""Kernels under JAX's transformations, against the same maths in JAX."""

import numpy as np
import pytest

import tkw

jax = pytest.importorskip("jax")
jnp = jax.numpy

SOURCE = """
import "std.tkw";
kernel layer<T = f32>(x: T[M, K], w: T[N, K], out y: T[M, N], gain: f32 = 1) { y = tanh(gain * dot(x, w, K)); }
kernel rank(x: f32[M, N], out total: f32[M], out best: i32[M]) { total = logsumexp(x, N); best = argmax(x, N); }
kernel step(x: f32[N], inout h: f32[N], out y: f32[N]) { y = h * x if x > 0; h = h + x * x; }
kernel head(x: f32[N], out y: f32[H], count: i32) { assume count <= N; dim H = count; y = x[N: @H]; }
kernel offset(x: f32[N], out y: f32[N], signed: i64, bits: u64 = 0) { y = x + (signed >> 1) + (bits >> 62); }
program twice(x: f32[M, K], w: f32[N, K], out y: f32[M, K], gain: f32 = 1) {
  temp h: f32[M, N];
  layer(x, w, h, gain);
  layer(h, view(w, K, N), y, gain);
}"""


@pytest.fixture(scope="module")
def module():
    return tkw.compile(SOURCE)


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape, np.float32)) for shape in shapes]


def layer(x, w, gain=1):
    return jnp.tanh(gain * jnp.matmul(x, w.T, precision="highest"))


def assert_same(use, ours, theirs, *inputs):
    found = [jax.jit(lambda *values, f=f: use(f, *values))(*inputs) for f in (ours, theirs)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True), *found)


def test_a_kernel_is_one_call_of_the_compiled_function(module):
    x, w = draw((3, 4), (5, 4))
    assert_same(lambda f, x, w: f(x + 1, w, gain=0.5) * 2, module.layer, layer, x, w)
    assert jax.jit(lambda x: module.layer(x, w)).lower(x).as_text().count("custom_call @tkw_launch") == 1
    assert jax.jit(lambda x: module.layer(x, x))(x.astype(jnp.bfloat16)).dtype == jnp.bfloat16


def test_gradients_of_a_program_and_of_a_traced_scalar(module):
    def gradients(f, *inputs):
        return jax.value_and_grad(lambda x, w, gain: jnp.sin(f(x, w, gain=gain)).sum(), (0, 1, 2))(*inputs)

    def twice(x, w, gain):
        return layer(layer(x, w, gain), w.T, gain)

    assert_same(gradients, module.twice, twice, *draw((3, 4), (5, 4)), 0.5)


def test_second_derivatives_without_jit(module):
    x, w = draw((3, 4), (5, 4))

    def curvature(f):
        return jax.grad(lambda w: jnp.square(jax.grad(lambda x: f(x, w).sum())(x)).sum())(w)

    np.testing.assert_allclose(curvature(module.layer), curvature(layer), rtol=1e-4, atol=1e-5)


def test_a_result_that_is_no_float(module):
    def use(f, x):
        return f(x), jax.grad(lambda x: (lambda total, best: (total * best).sum())(*f(x)))(x)

    assert_same(use, module.rank, lambda x: (jax.nn.logsumexp(x, 1), x.argmax(1)), *draw((3, 9)))


def test_an_updated_tensor_is_returned(module):
    def step(x, h):
        return h + x * x, jnp.where(x > 0, h * x, 0)

    def use(f, xs, h):
        return jax.value_and_grad(lambda xs, h: jax.lax.scan(lambda h, x: f(x, h), h, xs)[1].sum(), (0, 1))(xs, h)

    xs, h = draw((3, 9), [9])
    assert_same(use, module.step, step, xs, h)
    before = np.array(h)
    np.testing.assert_allclose(module.step(xs[0], h), step(xs[0], h), rtol=1e-6)
    np.testing.assert_array_equal(h, before)


def test_vmap(module):
    def use(f, xs, w):
        each = jax.vmap(jax.grad(lambda w, x: f(x, w).sum()), (None, 1))(w, xs)
        return each, jax.grad(lambda w: jax.vmap(f, (1, None))(xs, w).sum())(w)

    xs, w = draw((3, 2, 4), (5, 4))
    assert_same(use, module.layer, layer, xs, w)
    text = jax.jit(jax.vmap(lambda x: module.layer(x, w), 1)).lower(xs).as_text()
    assert (text.count("tkw_launch"), text.count("while")) == (1, 0)


def test_faults(module):
    x, w = draw((3, 4), (5, 3))
    with pytest.raises(tkw.ArgumentError, match="'w' of layer has a mismatched extent"):
        jax.jit(lambda x: module.layer(x, w))(x)
    with pytest.raises(tkw.ArgumentError, match="'x' of rank has type i32"):
        jax.jit(lambda x: module.rank(x))(x.astype(jnp.int32))
    with pytest.raises(tkw.Error, match=r"needs the value of 'count' .* static argument"):
        jax.jit(lambda x, count: module.head(x, count=count))(x[0], 2)
    with pytest.raises(Exception, match="fail `assume` count <= N"):
        jax.jit(lambda x: module.head(x, 5))(x[0]).block_until_ready()


def test_jit_takes_a_kernel_itself(module):
    x, w = draw((3, 4), (5, 4))
    np.testing.assert_allclose(jax.jit(module.layer)(x, w), layer(x, w), rtol=1e-5, atol=1e-6)


def test_a_call_on_constants_in_a_trace(module):
    x, w = draw((3, 4), (5, 4))
    assert_same(lambda f, z: f(x, w) * z, module.layer, layer, 2.0)


def test_scalars_of_64_bits_need_no_x64(module):
    x = jnp.zeros(1)
    assert jax.jit(jax.vmap(module.offset, (None, 0)))(x, jnp.array([-6, 6])).tolist() == [[-3], [3]]
    assert jax.jit(lambda x, n: module.offset(x, n, 2**64 - 1))(x, np.uint32(2**31 + 2048)).tolist() == [2**30 + 1024]


def test_shard_map(module):
    rows, whole = jax.sharding.PartitionSpec("rows"), jax.sharding.PartitionSpec()
    mesh = jax.sharding.Mesh(jax.devices()[:2], ["rows"])

    def gradients(f, x, w):
        shared = jax.shard_map(f, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
        return jax.grad(lambda x, w: jnp.sin(shared(x, w)).sum(), (0, 1))(x, w)

    x, w = draw((6, 4), (5, 4))
    assert_same(gradients, module.layer, layer, x, w)
    spread = jax.device_put(x, jax.sharding.NamedSharding(mesh, rows))
    np.testing.assert_allclose(module.layer(spread, w), layer(x, w), rtol=1e-4, atol=1e-5)
