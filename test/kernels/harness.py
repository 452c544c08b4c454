"""Runs kernels through tkwc on NumPy arrays.

    def test_double(device):
        x = np.arange(5, dtype=np.float32)
        y = device.run("kernel k(x: f32[N], out y: f32[N]) { y = x + x; }", x=x)
        np.testing.assert_array_equal(y, 2 * x)

The environment variable TKWC names the compiler; the default is that of the release build.
"""

import ctypes
import functools
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "dsl-examples"
KERNEL_EXAMPLES = sorted(path for path in EXAMPLES.glob("*/*.tkw") if path.parent.name != "programs")
TKWC = Path(os.environ.get("TKWC", ROOT / "build/bin/tkwc")).resolve()

Source = str | Path
"""The text of a program, or the path of a .tkw or .ptx file."""


class KernelError(Exception):
    """tkwc blamed the program or its data. Any other failure is an AssertionError."""


def tkwc(*words: object, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs tkwc, whatever its exit status."""
    command = [str(word) for word in (TKWC, *words)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=600, **options)


@functools.cache
def gpu_capability() -> int | None:
    """As in 90 for an H100, or None without a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) != 0:
        return None
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    return 10 * major.value + minor.value


def bindings(option: str, values: Mapping[str, object] | None) -> list[str]:
    spelled = {name: str(v).lower() if isinstance(v, bool | np.bool_) else v for name, v in (values or {}).items()}
    return [word for name, value in spelled.items() for word in (option, f"{name}={value}")]


def view_of(array: np.ndarray) -> str:
    """The array's strides and its offset into the array that it is a view of, as --view takes them."""
    base = array.base if isinstance(array.base, np.ndarray) else array
    offset = (array.ctypes.data - base.ctypes.data) // array.itemsize
    return ",".join(str(stride // array.itemsize) for stride in array.strides) + f"@{offset}"


@dataclass
class Device:
    """One way to run a kernel, and a folder for its files."""

    name: str
    target: str
    folder: Path
    output: str = ""
    """What the last command printed."""

    def run(
        self,
        source: Source,
        /,
        *,
        defines: Mapping[str, object] | None = None,
        sizes: Mapping[str, int] | None = None,
        outputs: Sequence[str] | None = None,
        flags: Sequence[object] = (),
        **inputs: Any,
    ) -> Any:
        """Gives the one written tensor, or a tuple of them in the order of `outputs`, by default that declared.

        Arrays are converted to the parameters' types and keep their strides and offsets, so `x[1:, ::-2]` is that view
        on the device too. Guard bytes around every tensor are checked. bf16 and 8-bit floats come back as float32.
        """
        path = self.path_of(source)
        if outputs is None:
            code = re.sub(r"//.*", "", path.read_text())
            outputs = list(dict.fromkeys(re.findall(r"[(,]\s*(?:out|inout)\s+(\w+)\s*:", code)))
        files = {name: self.folder / f"{name}.out.npy" for name in outputs}
        self.launch("run", path, defines, sizes, inputs, [*bindings("--out", files), *flags])
        results = tuple(np.load(file) for file in files.values())
        return results[0] if len(results) == 1 else results

    def check(
        self,
        source: Source,
        /,
        *,
        defines: Mapping[str, object] | None = None,
        sizes: Mapping[str, int] | None = None,
        flags: Sequence[object] = (),
        **inputs: Any,
    ) -> None:
        """Compares the device with the reference interpreter, on random data for the inputs not given."""
        self.launch("check", self.path_of(source), defines, sizes, inputs, flags)

    def compile(
        self, source: Source, /, *, defines: Mapping[str, object] | None = None, flags: Sequence[object] = ()
    ) -> Path:
        """Compiles ahead of time. `run` takes the module that this gives, with `outputs`."""
        module = self.folder / "module.ptx"
        self.call(self.path_of(source), "-o", module, *bindings("-D", defines), *flags)
        return module

    def path_of(self, source: Source) -> Path:
        if isinstance(source, Path):
            return source
        (self.folder / "kernel.tkw").write_text(source)
        return self.folder / "kernel.tkw"

    def launch(
        self,
        command: str,
        path: Path,
        defines: Mapping[str, object] | None,
        sizes: Mapping[str, int] | None,
        inputs: Mapping[str, Any],
        flags: Sequence[object],
    ) -> None:
        arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
        files = {name: self.folder / f"{name}.npy" for name in arrays}
        for name, array in arrays.items():
            np.save(files[name], array)
        words = bindings("-D", defines) + bindings("--size", sizes) + bindings("--in", {**inputs, **files})
        words += bindings("--view", {name: view_of(array) for name, array in arrays.items()})
        self.call(command, path, "--device", self.name, *words, *flags)

    def call(self, *words: object) -> None:
        result = tkwc(*words, "--target", self.target, "--verify")
        self.output = result.stdout
        report = f"{result.stderr}\nfrom: {' '.join(result.args)}"
        if result.returncode == 1:
            raise KernelError(report)
        assert result.returncode == 0, f"exit status {result.returncode}: {report}"


def round_to_bf16(values: np.ndarray) -> np.ndarray:
    """The nearest bf16 values, as float32. They must be finite."""
    bits = np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).reshape(np.shape(values))


def assert_rows_close(actual: np.ndarray, expected: np.ndarray, roundings: int) -> None:
    """The error of each row, as a vector, is within that many roundings to bf16."""
    assert actual.shape == expected.shape
    error, size = (np.linalg.norm(x, axis=-1) for x in (actual - expected, expected))
    np.testing.assert_array_less(error, roundings * 2**-8 * size)
