"""scikit-build-core, with a toolchain from conda-forge if the machine lacks one or the setting `portable` is given."""

import os
import sysconfig
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist

from tkw_build import toolchain
from tkw_build.needs import COMPILER, LIBRARIES, SYSTEM

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]]


def needs_toolchain(settings: Settings | None) -> bool:
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    # Unless it is told, CMake looks for no compiler with a version in its name.
    has_compiler = "CXX" in os.environ or COMPILER._replace(found_as="c++").is_met(SYSTEM)
    is_ready = has_headers and has_compiler and all(need.is_met(SYSTEM) for need in LIBRARIES)
    return (settings or {}).get("portable") == "true" or not is_ready


def passed_on(settings: Settings | None) -> Settings:
    return {name: value for name, value in (settings or {}).items() if name != "portable"}


def to_fetch_with(settings: Settings | None) -> list[str]:
    return ["py-rattler>=0.30"] if needs_toolchain(settings) else []


def with_toolchain(settings: Settings | None) -> Settings:
    variables = toolchain.provide(Path("build/toolchain").absolute()) if needs_toolchain(settings) else {}
    return {f"cmake.define.{name}": value for name, value in variables.items()} | passed_on(settings)


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    return [*to_fetch_with(config_settings), *build.get_requires_for_build_wheel(passed_on(config_settings))]


def get_requires_for_build_editable(config_settings: Settings | None = None) -> list[str]:
    return [*to_fetch_with(config_settings), *build.get_requires_for_build_editable(passed_on(config_settings))]


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings | None = None) -> str:
    name: str = build.prepare_metadata_for_build_wheel(metadata_directory, passed_on(config_settings))
    return name


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    name: str = build.build_wheel(wheel_directory, with_toolchain(config_settings), metadata_directory)
    return name


def build_editable(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    name: str = build.build_editable(wheel_directory, with_toolchain(config_settings), metadata_directory)
    return name
