import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

SYSTEM = [Path(p) for p in [os.environ.get("CONDA_PREFIX"), "/usr/lib/llvm-22", "/usr/local", "/usr"] if p]


class Need(NamedTuple):
    """Something that is there if any of the programs in `found_as`, or of its files under a prefix, is."""

    found_as: str
    apt: str | None
    conda: str
    version: str = ""
    """What such a file must say."""

    def is_met(self, prefixes: Sequence[Path]) -> bool:
        def suits(path: Path) -> bool:
            return path.exists() and (not self.version or self.version in path.read_text())

        return any(
            any(suits(prefix / name) for prefix in prefixes) if "/" in name else shutil.which(name)
            for name in self.found_as.split()
        )


COMPILER = Need("clang++-22 c++", "g++", "cxx-compiler")
LIBRARIES = [
    Need("lib/cmake/llvm/LLVMConfigVersion.cmake", "llvm-22-dev", "llvmdev=22.1", 'PACKAGE_VERSION "22.1.'),
    Need("lib/libLLVMNVPTXCodeGen.a", "llvm-22-dev", "llvmdev=22.1"),
    Need("include/zlib.h", "zlib1g-dev", "zlib"),
    Need("include/zstd.h", "libzstd-dev", "zstd"),
    Need("include/fmt/format.h", "libfmt-dev", "fmt"),
    Need("include/nlohmann/json.hpp", "nlohmann-json3-dev", "nlohmann_json"),
    Need("include/CLI/CLI.hpp", "libcli11-dev", "cli11"),
    Need("include/dlpack/dlpack.h", "libdlpack-dev", "dlpack"),
]
