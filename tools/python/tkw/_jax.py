"""Kernels in JAX's traces, as calls of its foreign function interface. XLA launches them on its own stream."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from tkw import _native
from tkw._arrays import STORAGE, element_of
from tkw._calls import as_number
from tkw._derived import Step, before, derive, values_for
from tkw._errors import Error
from tkw._native import Kernel
from tkw._parameters import Parameter, as_returned, is_differentiable, is_real, is_written, refuse

TARGET = "tkw_launch"
OMITTED, OPERAND, RESULT, INTEGER, REAL_BITS = range(5)
"""As `Source` in native/xla.h."""
WIDE_INTEGERS = ("i64", "u64")

jax.ffi.register_ffi_target(TARGET, _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(TARGET, _native.xla_handler(True), platform="CUDA")

Tensors = dict[str, Any]
"""By the names of parameters."""
Numbers = dict[str, int | float]


def dtype_of(kernel: Kernel, parameter: Parameter) -> str:
    dtype = STORAGE[parameter.type]
    if jax.dtypes.canonicalize_dtype(dtype).name != dtype:
        raise refuse(kernel, parameter, f"cannot be allocated: JAX has no {dtype} unless `jax_enable_x64` is set")
    return dtype


def varying_axes(x: Any) -> frozenset[Any]:
    """Those of a `shard_map` along which devices may have different values."""
    own = jax.typeof(x)
    return frozenset(own.manual_axis_type.varying if hasattr(own, "manual_axis_type") else own.vma)


def varying_like(x: Any, others: Iterable[Any]) -> Any:
    """JAX requires that of the operands of one step. Its transpose sums a gradient over the devices."""
    missing = frozenset().union(*map(varying_axes, others)) - varying_axes(x)
    return jax.lax.pcast(x, tuple(missing), to="varying") if missing else x


def as_operand(parameter: Parameter, x: Any) -> Any:
    """Without `jax_enable_x64`, a 64-bit integer goes as its two halves, the low one first."""
    if parameter.type not in WIDE_INTEGERS or x.dtype.itemsize == 8:
        return x
    high = -(x < 0).astype(np.int32)
    return jnp.stack([x.astype(np.int32), high], axis=-1)


def results_of(kernel: Kernel, tensors: Tensors, numbers: Numbers) -> dict[str, jax.ShapeDtypeStruct]:
    shapes = [
        tensors[each.name].shape if each.name in tensors else numbers.get(each.name) for each in kernel.parameters
    ]
    return {
        each.name: jax.ShapeDtypeStruct(tuple(kernel._shape(i, *shapes)), dtype_of(kernel, each))
        for i, each in enumerate(kernel.parameters)
        if is_written(each)
    }


def custom_call(kernel: Kernel, numbers: Numbers, tensors: Tensors) -> Tensors:
    """Gives all that it writes. A tensor that it updates is both an operand and a result, in one buffer."""
    if TARGET not in kernel._derived:
        kernel._derived[TARGET] = kernel._enrol_with_xla()
    results = results_of(kernel, tensors, numbers)
    words = [kernel._derived[TARGET]]
    operands: list[Any] = []
    aliases = {}
    for each in kernel.parameters:
        if is_written(each):
            result = results[each.name]
            words += [RESULT, list(results).index(each.name)]
            if not each.overwritten:
                aliases[len(operands)] = words[-1]
                old = tensors[each.name] if each.name in tensors else jnp.zeros(result.shape, result.dtype)
                operands.append(varying_like(old, tensors.values()))
        elif each.name in tensors:
            words += [OPERAND, len(operands)]
            operands.append(as_operand(each, tensors[each.name]))
        elif isinstance(number := numbers.get(each.name), float):
            words += [REAL_BITS, int(np.float64(number).view(np.int64))]
        else:
            words += [OMITTED, 0] if number is None else [INTEGER, number]
    function = jax.ffi.ffi_call(TARGET, list(results.values()), input_output_aliases=aliases)
    found = function(*operands, call=np.array([word % 2**64 for word in words], np.uint64).view(np.int64))
    return {name: varying_like(x, operands) for name, x in zip(results, found, strict=True)}


def launch(kernel: Kernel, numbers: Numbers, tensors: Tensors) -> Tensors:
    """As `custom_call`, with a rule for `jax.vmap`."""
    function = custom_vmap(lambda tensors: custom_call(kernel, numbers, tensors))

    @function.def_vmap
    def for_batch(size: int, are_batched: list[dict[str, bool]], tensors: Tensors) -> tuple[Tensors, dict[str, bool]]:
        names = [name for name, is_batched in are_batched[0].items() if is_batched]
        try:
            batched = derive(kernel, Step("batched", ",".join(names)))
        except Error:
            results = jax.lax.map(
                lambda own: launch(kernel, numbers, tensors | own), {name: tensors[name] for name in names}
            )
        else:
            shared = {each.name for each in kernel.parameters if is_written(each)}.intersection(tensors).difference(
                names
            )
            repeated = {name: jnp.broadcast_to(tensors[name], (size, *tensors[name].shape)) for name in shared}
            results = launch(batched, numbers, tensors | repeated)
        return results, dict.fromkeys(results, True)

    results: Tensors = function(tensors)
    return results


def differentiable(kernel: Kernel, numbers: Numbers, tensors: Tensors) -> Tensors:
    """As `launch`, with a rule for `jax.grad`. Its backward is such a call too, so it can be differentiated again."""
    function = jax.custom_vjp(lambda tensors: launch(kernel, numbers, tensors))
    floats = [each.name for each in kernel.parameters if is_written(each) and is_real(each)]
    own = [each.name for each in kernel.parameters if is_written(each)]

    def forward(primals: Tensors) -> tuple[Tensors, Any]:
        values = {name: primal.value for name, primal in primals.items()}
        varied = (each for each in kernel.parameters if is_differentiable(each) and each.name in primals)
        wrt = tuple(each.name for each in varied if primals[each.name].perturbed)
        if not wrt or not floats:
            return launch(kernel, numbers, values), jax.tree_util.Partial(lambda _: dict.fromkeys(values))
        saving = derive(kernel, Step("forward", ",".join(wrt)))
        backward = derive(kernel, Step("backward", ",".join(wrt)))
        results = differentiable(saving, numbers, values)
        known = results | values
        known |= {before(name): values.get(name, jnp.zeros_like(x)) for name, x in results.items()}
        known |= {each.name: results[each.name] for each in saving.parameters if each.access == "out"}
        names = values_for(backward, saving, len(floats) + len(wrt))
        pairs = list(zip(backward.parameters, names, strict=False))
        kept = {each.name: known[name] for each, name in pairs if name in known}
        passed = {each.name: numbers[name] for each, name in pairs if name in numbers}
        rest = [each.name for each in backward.parameters[len(names) :]]

        def pull_back(kept: Tensors, incoming: Tensors) -> Tensors:
            gradients = {
                name: varying_like(dense(incoming[result]), kept.values())
                for name, result in zip(rest, floats, strict=False)
            }
            found = differentiable(backward, passed, kept | gradients)
            return dict.fromkeys(values) | {
                name: found[result] for name, result in zip(wrt, rest[len(floats) :], strict=True)
            }

        return {name: results[name] for name in own}, jax.tree_util.Partial(pull_back, kept)

    function.defvjp(forward, lambda pull_back, incoming: (pull_back(incoming),), symbolic_zeros=True)
    results: Tensors = function(tensors)
    return results


def dense(gradient: Any) -> Any:
    return jnp.zeros(gradient.shape, gradient.dtype) if isinstance(gradient, SymbolicZero) else gradient


def tensor_for(kernel: Kernel, parameter: Parameter, value: Any) -> Any:
    if value is None:
        raise refuse(kernel, parameter, "is missing")
    if parameter.access == "out":
        raise refuse(kernel, parameter, "is immutable, but the kernel writes it")
    if not isinstance(value, jax.Array | np.ndarray):
        raise refuse(kernel, parameter, f"is of type {type(value).__name__}, but the kernel declares a tensor")
    array = jnp.asarray(value)
    if array.dtype.name != STORAGE[parameter.type]:
        found = element_of(array) or array.dtype.name
        raise refuse(kernel, parameter, f"has type {found}, but the kernel declares {parameter.type}")
    return array


def number_for(kernel: Kernel, parameter: Parameter, value: Any) -> int | float:
    number = value.item() if isinstance(value, np.generic) else as_number(parameter, value)
    if not isinstance(number, int | float):
        fault = (
            "is missing" if value is None else f"is of type {type(value).__name__}, but the kernel declares a scalar"
        )
        raise refuse(kernel, parameter, fault)
    return float(number) if is_real(parameter) else number


def scalar_for(kernel: Kernel, parameter: Parameter, value: Any) -> Any:
    """Of one that is traced."""
    if value.ndim > 0 or (jnp.issubdtype(value.dtype, jnp.inexact) and not is_real(parameter)):
        raise refuse(kernel, parameter, f"is {jax.typeof(value)}, but the kernel declares a scalar {parameter.type}")
    if parameter.type in WIDE_INTEGERS and jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        return value
    return value.astype(dtype_of(kernel, parameter))


def call(kernel: Kernel, values: Sequence[Any]) -> Any:
    """Gives the new values of all the tensors that it writes."""
    tensors, numbers, traced = {}, {}, []
    for parameter, value in zip(kernel.parameters, values, strict=True):
        if parameter.access != "scalar":
            if value is not None or parameter.access != "out":
                tensors[parameter.name] = tensor_for(kernel, parameter, value)
        elif isinstance(value, jax.core.Tracer):
            tensors[parameter.name] = scalar_for(kernel, parameter, value)
            traced.append(parameter.name)
        else:
            numbers[parameter.name] = number_for(kernel, parameter, parameter.default if value is None else value)
    if traced:
        try:
            kernel = derive(kernel, Step("indirect", ",".join(traced)))
        except Error as error:
            raise Error(f"{error}, so it cannot be traced: make it a static argument") from None
    results = differentiable(kernel, numbers, {name: varying_like(x, tensors.values()) for name, x in tensors.items()})
    return as_returned([results[each.name] for each in kernel.parameters if is_written(each)])
