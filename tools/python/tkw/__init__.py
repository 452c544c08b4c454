"""Compiles TKW kernels and calls them on PyTorch, NumPy, JAX and CuPy arrays.

module = tkw.load("gemm.tkw")
module.gemm(a, b, c)   # CUDA tensors use the current stream, CPU arrays the simulator
c = module.gemm(a, b)  # omitted `out` tensors are allocated and returned
"""

import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tkw import _native
from tkw._arrays import spell
from tkw._errors import ArgumentError, CompileError, Diagnostic, Error
from tkw._native import Kernel
from tkw._parameters import Parameter
from tkw._report import Report
from tkw._tuning import Trial, Tuning

__all__ = [
    "ArgumentError",
    "CompileError",
    "Diagnostic",
    "Error",
    "Kernel",
    "Module",
    "Parameter",
    "Report",
    "Trial",
    "Tuning",
    "compile",
    "load",
]
__version__ = _native.version()

_Path = str | os.PathLike[str]


class Module:
    """Its kernels are its attributes. It also gives them by name with `[]`, and in order when iterated."""

    def __init__(self, native: _native.Module) -> None:
        self.__native = native
        self.__kernels = {kernel.name: kernel for kernel in native.kernels()}
        vars(self).update(self.__kernels)

    def __getattr__(self, name: str) -> Kernel:
        known = ", ".join(vars(self).get("_Module__kernels", ()))
        raise AttributeError(f"the module has no kernel '{name}': it has {known}")

    def __getitem__(self, name: str) -> Kernel:
        return self.__kernels[name]

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self.__kernels.values())

    def __repr__(self) -> str:
        return f"<tkw.Module with {', '.join(self.__kernels)}>"

    def __deepcopy__(self, memo: object) -> "Module":
        """Like a function, it is shared between the copies of whatever holds it."""
        return self

    def __bytes__(self) -> bytes:
        """The contents of a .ptx file that `load` takes."""
        if text := self.__native.text():
            return text.encode()
        raise Error("only a module compiled with ahead_of_time=True can be saved")


def _compile(
    source: str,
    is_path: bool,
    /,
    *,
    defines: Mapping[str, object] | None = None,
    import_dirs: Sequence[_Path] = (),
    target: str | None = None,
    ahead_of_time: bool = False,
    line_info: bool = False,
    tuning: _Path | None = None,
    **keywords: object,
) -> Module:
    if isinstance(pins := keywords.get("schedule"), Mapping):
        del keywords["schedule"]
        keywords.update({f"schedule.{key}": int(value) for key, value in pins.items()})
    spelled = {name: spell(value) for name, value in {**(defines or {}), **keywords}.items()}
    folders = [os.fspath(folder) for folder in import_dirs]
    record = os.fspath(tuning or "")
    return Module(_native.compile(source, is_path, spelled, folders, target or "", ahead_of_time, line_info, record))


def compile(source: str, /, **options: Any) -> Module:
    """Checks a program. Each kernel is compiled when a call first brings new strides, alignment or whole dimensions.

    Keywords are -D, as in T="f16", T=torch.float16 or CAUSAL=True, except for these:

    defines        more -D, as a mapping, for names that are taken here
    schedule       options for the compiler's choices, as in {"waves": 8}
    import_dirs    as -I
    target         by default that of each call's GPU, else "any", which runs on every GPU
    ahead_of_time  generate code now, for any arguments
    line_info      map the PTX to source lines, for profilers
    tuning         a record from `Kernel.tune` or `tkwc tune`, to follow where it applies
    """
    return _compile(source, False, **options)


def load(path: _Path, /, **options: Any) -> Module:
    """Like `compile` for a .tkw file. A .ptx file from tkwc is loaded as it is."""
    name = os.fspath(path)
    if not name.endswith(".ptx"):
        return _compile(name, True, **options)
    if options:
        raise ArgumentError(f"'{name}' is already compiled, so {', '.join(options)} cannot apply")
    return Module(_native.load(name))


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext tkw` gives the cell magic `%%tkw`."""
    shell.register_magics(importlib.import_module("tkw._notebook").TkwMagics)
