"""What differs between array libraries. None is imported until the caller passes one of its arrays."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tkw._native import Stream

# Our element types, by the name that the libraries agree on.
DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "u16": "uint16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "u64": "uint64",
    "e2m1": "float4_e2m1fn_x2",
    "e8m0": "float8_e8m0fnu",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
STORAGE = {**DTYPES, "i4": "uint8", "u4": "uint8", "e2m1": "uint8", "tf32": "float32"}

_OURS = {theirs: ours for ours, theirs in DTYPES.items()}

# A library may have these types and yet not export them, so they go as integers with DLPack's code for them.
EXTENSION_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0fnu": 14, "float4_e2m1fn_x2": 1}
CUDA_DEVICES = (2, 13)
LEGACY_STREAM = 1


class Exported(NamedTuple):
    """An array as the native code reads it."""

    capsule: Any
    code: int | None
    """DLPack's code for the type, if the capsule has another."""
    array: Any


class Library:
    """Any library that has DLPack and the array API. Nothing is known of its streams, so launches wait."""

    waits = True
    mutable = True

    def is_deleted(self, array: Any) -> bool:
        return False

    def stream(self, array: Any) -> Stream | int | None:
        """Where to launch on a GPU array. None leaves it to the native code."""
        # A launch on the default stream would wait for other threads' streams, and hold them up.
        return Stream(array.__dlpack_device__()[1])

    def export(self, array: Any, stream: int | None) -> Any:
        """What the native code reads. The array's pending work is ordered before `stream`."""
        return Exported(capsule_of(array, stream), None, array)

    def allocate(self, like: Any, shape: Sequence[int], element: str, clear: bool) -> Any:
        namespace = like.__array_namespace__()
        return namespace.zeros(tuple(shape), dtype=getattr(namespace, STORAGE[element]), device=like.device)


class Jax(Library):
    mutable = False

    def is_deleted(self, array: Any) -> bool:
        return bool(array.is_deleted())

    def export(self, array: Any, stream: int | None) -> Any:
        """The older kind of capsule has no read-only flag, which lets a kernel fill an array that nobody has seen."""
        return Exported(array.__dlpack__(**ordered_before(stream, array)), None, array)

    def allocate(self, like: Any, shape: Sequence[int], element: str, clear: bool) -> Any:
        dtype = STORAGE[element]
        if importlib.import_module("jax").dtypes.canonicalize_dtype(dtype).name != dtype:
            raise TypeError(f"JAX has no {dtype} unless `jax_enable_x64` is set")
        fresh = super().allocate(like, shape, element, clear)
        return fresh if shape else fresh.copy()  # A scalar may share the memory of a constant.


class NumPy(Library):
    name = "numpy"

    def export(self, array: Any, stream: int | None) -> Any:
        code = EXTENSION_CODES.get(array.dtype.name)
        plain = array if code is None else array.view(f"u{array.itemsize}")
        return Exported(capsule_of(plain, stream), code, array)

    def allocate(self, like: Any, shape: Sequence[int], element: str, clear: bool) -> Any:
        dtype = STORAGE[element]
        if dtype in EXTENSION_CODES:
            dtype = getattr(importlib.import_module("ml_dtypes"), dtype)
        library = importlib.import_module(self.name)
        return (library.zeros if clear else library.empty)(shape, dtype)


class CuPy(NumPy):
    name = "cupy"
    waits = False

    def stream(self, array: Any) -> int:
        return int(importlib.import_module("cupy").cuda.get_current_stream(array.device.id).ptr)

    def export(self, array: Any, stream: int | None) -> Any:
        with array.device:
            return super().export(array, stream)

    def allocate(self, like: Any, shape: Sequence[int], element: str, clear: bool) -> Any:
        with like.device:
            return super().allocate(like, shape, element, clear)


class PyTorch(Library):
    waits = False

    def stream(self, array: Any) -> int | None:
        if has_c_exchange(array):
            return None
        return int(importlib.import_module("torch").cuda.current_stream(array.device).cuda_stream)

    def export(self, array: Any, stream: int | None) -> Any:
        if stream is None and has_c_exchange(array):
            return array
        torch = importlib.import_module("torch")
        code = EXTENSION_CODES.get(str(array.dtype).removeprefix("torch."))
        plain = array.detach()
        if code is not None:
            plain = plain.view(getattr(torch, f"int{8 * array.itemsize}"))
        with torch.cuda.device_of(array):
            return Exported(capsule_of(plain, stream), code, array)

    def allocate(self, like: Any, shape: Sequence[int], element: str, clear: bool) -> Any:
        dtype = getattr(importlib.import_module("torch"), STORAGE[element])
        return (like.new_zeros if clear else like.new_empty)(shape, dtype=dtype)

    @staticmethod
    def converted(array: Any, element: str) -> Any:
        return array.to(getattr(importlib.import_module("torch"), STORAGE[element]))


UNKNOWN = Library()
LIBRARIES = {"numpy": NumPy(), "cupy": CuPy(), "torch": PyTorch(), "jax": Jax(), "jaxlib": Jax()}


def library_of(array: Any) -> Library:
    for base in type(array).__mro__:
        if library := LIBRARIES.get(base.__module__.partition(".")[0]):
            return library
    return UNKNOWN


def spell(value: object) -> str:
    """A number, a type or a library's dtype, as source."""
    if isinstance(value, bool):
        return "true" if value else "false"
    name = getattr(value, "__name__", None) or str(value).removeprefix("torch.")
    return _OURS.get(name, name)


def element_of(array: Any) -> str:
    """As in "bf16". It is empty for anything but an array of a type that we have."""
    return _OURS.get(str(getattr(array, "dtype", "")).rpartition(".")[2], "")


def capsule_of(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(max_version=(1, 1), **ordered_before(stream, array))
    except TypeError:
        return array.__dlpack__(**ordered_before(stream, array))


def ordered_before(stream: int | None, array: Any) -> dict[str, int]:
    return {"stream": stream or LEGACY_STREAM} if is_on_gpu(array) else {}


def has_c_exchange(array: Any) -> bool:
    """Whether the native code reads the array, and its library's current stream, by itself."""
    return type(getattr(array, "__dlpack_c_exchange_api__", None)).__name__ == "PyCapsule"


def is_on_gpu(array: Any) -> bool:
    is_cuda = getattr(array, "is_cuda", None)
    return bool(array.__dlpack_device__()[0] in CUDA_DEVICES if is_cuda is None else is_cuda)
