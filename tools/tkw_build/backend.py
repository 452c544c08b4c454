"""scikit-build-core, with a toolchain from conda-forge if the machine lacks one or the setting `portable` is given."""

import sysconfig
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
)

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


def needs_toolchain(settings: Settings) -> bool:
    """It takes its own setting out."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    is_ready = has_headers and all(need.is_met(SYSTEM) for need in (COMPILER, *LIBRARIES))
    return settings.pop("portable", "false") == "true" or not is_ready


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    settings = dict(config_settings or {})
    own = ["py-rattler>=0.30"] if needs_toolchain(settings) else []
    return [*own, *build.get_requires_for_build_wheel(settings)]


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings | None = None) -> str:
    settings = {name: value for name, value in (config_settings or {}).items() if name != "portable"}
    name: str = build.prepare_metadata_for_build_wheel(metadata_directory, settings)
    return name


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    settings = dict(config_settings or {})
    if needs_toolchain(settings):
        variables = toolchain.provide(Path("build/toolchain").absolute())
        settings = {f"cmake.define.{name}": value for name, value in variables.items()} | settings
    name: str = build.build_wheel(wheel_directory, settings, metadata_directory)
    return name
