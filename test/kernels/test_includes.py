"""A folder includes only those before it, and only `lower` includes LLVM."""

import re

import pytest
from harness import ROOT

RUNTIME = ["include", "module", "launch", "program", "sim", "cuda", "api", "c"]
COMPILER = ["include", "support", "symbolic", "layout", "target", "ir", "syntax", "format", "sema", "reference"]
COMPILER += ["analysis", "cost", "passes", "derive", "source", "gradient", "parallel", "solve", "lower"]
COMPILER += ["driver", "explain", "editor", "jit", "tune", "c"]
ORDER = [f"runtime/{name}" for name in RUNTIME] + [f"compiler/{name}" for name in COMPILER]
# The reference shares no code with what it checks.
APART = dict.fromkeys(["compiler/analysis", "compiler/passes", "compiler/lower"], "compiler/reference")


def test_every_folder_has_a_place():
    folders = [path for top in ("runtime", "compiler") for path in (ROOT / top).iterdir() if path.is_dir()]
    assert sorted(str(path.relative_to(ROOT)) for path in folders) == sorted(ORDER)


@pytest.mark.parametrize("folder", ORDER)
def test_includes_follow_the_order(folder):
    allowed = set(ORDER[: ORDER.index(folder) + 1]) - {APART.get(folder)}
    for path in (ROOT / folder).rglob("*.[ch]*"):
        text = path.read_text()
        assert set(re.findall(r'#include "(\w+/\w+)/', text)) <= allowed, path
        assert folder == "compiler/lower" or "#include <llvm" not in text, path
