"""The manual is true: its kernels compile, its sessions run as printed, and its links lead somewhere.

A `tkw` block is a program, compiled with its `flags`. A block with a `title` is saved under that name for the `console`
blocks after it, in which `$ ` starts a command and the other lines are its output, with `…` for anything.
"""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import EXAMPLES, ROOT, TKWC, Device

PAGES = [ROOT / "README.md", EXAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)(.*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass
class Block:
    place: str
    language: str
    options: dict[str, str]
    text: str


def blocks_of(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        options = dict(re.findall(r'(\w+)="(.*?)"', match[2]))
        yield Block(f"{page.name}:{line}", match[1], options, match[3])


def is_program(block):
    return block.language == "tkw" or (not block.language and re.search(r"^kernel \w+[<(]", block.text, re.MULTILINE))


PROGRAMS = [block for page in PAGES for block in blocks_of(page) if is_program(block)]
SESSIONS = [page for page in PAGES if any(block.language == "console" for block in blocks_of(page))]


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("block", PROGRAMS, ids=lambda block: block.place)
def test_program_compiles(tmp_path, block, target):
    module = Device("ref", target, tmp_path).compile(block.text, flags=shlex.split(block.options.get("flags", "")))
    assert ".entry" in module.read_text()


@pytest.mark.parametrize("page", SESSIONS, ids=lambda page: page.name)
def test_session_runs_as_printed(tmp_path, page):
    (tmp_path / EXAMPLES.name).symlink_to(EXAMPLES)
    path = os.pathsep.join([str(TKWC.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    for block in blocks_of(page):
        if "title" in block.options:
            (tmp_path / block.options["title"]).write_text(block.text)
        if block.language != "console":
            continue
        for command, printed in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
            result = subprocess.run(
                command, shell=True, cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True, text=True
            )
            output = result.stderr + result.stdout
            assert result.returncode == (1 if "error:" in printed else 0), f"{block.place}: {command}\n{output}"
            assert shows(output, printed), f"{block.place}: {command}\n{output}"


def shows(output, printed):
    """Whether the output has the printed lines, in order. Runs of spaces are alike, since they align columns."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in printed.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        if line.strip() not in ("", "…") and not any(re.fullmatch(pattern, each) for each in lines):
            return False
    return True


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
