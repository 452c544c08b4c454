"""A compiler and libraries from conda-forge, in a folder of their own. What they build needs only glibc 2.28."""

import asyncio
import platform
import sys
from pathlib import Path

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PLATFORM = f"linux-{'64' if platform.machine() == 'x86_64' else 'aarch64'}"
# A user's build fetches these long after they were tried, so none may move on to another major version.
PACKAGES = [
    *("clangxx=22.1", "lld=22.1", f"sysroot_{PLATFORM}=2.28", f"libstdcxx-devel_{PLATFORM}<17"),
    *("llvmdev=22.1", "zlib=1", "zstd-static=1", "fmt=12", "nlohmann_json=3", "cli11=2", "dlpack=1"),
    f"python={PYTHON}",  # For its headers, which a system's Python may lack.
]


async def fetch(prefix: Path) -> None:
    import rattler  # Only a build that fetches asks pip for it.

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def provide(prefix: Path) -> dict[str, str]:
    """Gives the variables with which CMake builds with it."""
    print(f"tkw: fetching a compiler and LLVM from conda-forge into {prefix}", flush=True)
    asyncio.run(fetch(prefix))
    # Its own configuration would also leave the prefix on the search path of what it links.
    flags = f'--no-default-config "--sysroot={prefix}/{platform.machine()}-conda-linux-gnu/sysroot"'
    return {
        "CMAKE_C_COMPILER": f"{prefix}/bin/clang",
        "CMAKE_CXX_COMPILER": f"{prefix}/bin/clang++",
        "CMAKE_C_FLAGS": flags,
        "CMAKE_CXX_FLAGS": flags,
        "CMAKE_PREFIX_PATH": str(prefix),
        "Python_INCLUDE_DIR": f"{prefix}/include/python{PYTHON}",
        "TKW_PRECOMPILE_HEADERS": "ON",
        "TKW_STATIC_COMPRESSION": "ON",
    }
