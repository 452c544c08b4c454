"""These tests share the harness of the kernel tests, and the fuzzer's generator."""

import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS / "kernels"), str(TESTS / "fuzz")]


def pytest_addoption(parser):
    parser.addoption("--edits", type=int, default=300, help="how many half-typed files the server gets")
    parser.addoption("--seed", type=int, default=0, help="of those, and of what the formatter gets")
