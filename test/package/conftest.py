"""`import tkw` comes from PYTHONPATH. The tests that install it again need TKW_BUILD_DIR, as ctest sets it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TKW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def gemm():
    return ROOT / "dsl-examples/gemm/gemm.tkw"


@pytest.fixture(scope="session")
def build_dir():
    return os.environ.get("TKW_BUILD_DIR") or pytest.skip("TKW_BUILD_DIR is not set")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """One of PyTorch's."""
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no GPU")
    return request.param
