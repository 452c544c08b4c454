"""The manual's lines set Neovim up, and a TextMate engine reads source as the grammar means it to."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from babi.highlight import Grammars, highlight_line
from harness import ROOT, TKWC
from sources import EXAMPLE_FILES

EXTENSION = ROOT / "editors/vscode"


def has_neovim():
    if shutil.which("nvim") is None:
        return False
    version = subprocess.run(["nvim", "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"v(\d+)\.(\d+)", version).groups())) >= (0, 11)


@pytest.mark.skipif(not has_neovim(), reason="no Neovim 0.11")
def test_neovim_works_as_the_manual_sets_it_up(tmp_path):
    lines = re.search(r"```lua\n(.*?)```", (ROOT / "docs/editors.md").read_text(), re.DOTALL)[1]
    (tmp_path / "init.lua").write_text(lines)
    face = "/* \N{GRINNING FACE} */"
    source = "\N{BYTE ORDER MARK}kernel k(x:f32[N],out y:f32[N]){\r\nworkgroup N by 256;\r\n"
    source += f"let {face} power=expp(x);y=power;}}\r\n"
    (tmp_path / "k.tkw").write_bytes(source.encode())
    environment = {**os.environ, "PATH": f"{TKWC.parent}{os.pathsep}{os.environ['PATH']}"}
    environment |= {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    command = [
        "nvim",
        "--headless",
        "-n",
        "-u",
        "init.lua",
        "k.tkw",
        "-S",
        Path(__file__).with_name("neovim.lua"),
        "+qa!",
    ]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600, check=True
    )
    assert result.stdout, result.stderr
    seen = json.loads(result.stdout)
    assert (seen["marked"], seen["highlight"]) == ("expp", "keyword")
    assert "let power: f32[N]" in seen["hover"]
    tidy = f"kernel k(x: f32[N], out y: f32[N]) {{\n  workgroup N by 256;\n  let {face} e = exp(x);\n  y = e;\n}}\n"
    assert (tmp_path / "k.tkw").read_bytes().decode() == "\N{BYTE ORDER MARK}" + tidy.replace("\n", "\r\n")


@pytest.fixture
def scopes(tmp_path):
    """Gives each stretch of some text with its innermost scope."""
    (grammar,) = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
    shutil.copy(EXTENSION / grammar["path"], tmp_path / f"{grammar['scopeName']}.json")
    compiler = Grammars(str(tmp_path)).compiler_for_scope(grammar["scopeName"])

    def read(text):
        state, found = compiler.root_state, []
        for number, line in enumerate(text.splitlines(keepends=True)):
            state, regions = highlight_line(compiler, state, line, number == 0)
            found += [(line[each.start : each.end].strip(), each.scope[-1].removesuffix(".tkw")) for each in regions]
        assert state == compiler.root_state
        return found

    return read


@pytest.mark.parametrize(
    ("text", "word", "scope"),
    [
        ("kernel gemm<T = bf16>() {}", "gemm", "entity.name.function"),
        ("kernel gemm<T = bf16>() {}", "bf16", "support.type"),
        ("kernel k(out y: f32[N]) {}", "out", "storage.modifier"),
        ("kernel k(out: f32[N]) {}", "out", "variable.other"),
        ("{ tile K by 64; }", "tile", "keyword.other.constraint"),
        ("{ tile K by 64; }", "by", "keyword.other"),
        ("{ tile = by; }", "tile", "variable.other"),
        ("{ tile = by; }", "by", "variable.other"),
        ("tune S in 2..4;", "2", "constant.numeric"),
        ("tune S in 2..4;", "4", "constant.numeric"),
        ("y = 1.5e-3 * x2;", "1.5e-3", "constant.numeric"),
        ("y = x[N: @N] else -inf;", "@N", "variable.language.position"),
        ("schedule sm_90a {\n  copy a with tma;\n}", "copy", "keyword.other.directive"),
        ("schedule { instruction c = wgmma.m64n8k16; }", "wgmma.m64n8k16", "support.constant"),
        ('print("// no");', "// no", "string.quoted.double"),
        ("/* a\nkernel\n*/ x", "kernel", "comment.block"),
    ],
)
def test_grammar_tells_words_by_their_place(scopes, text, word, scope):
    assert (word, scope) in scopes(text)


def test_grammar_knows_every_word_of_the_examples(scopes):
    """Two plain names are never neighbours, so a word that it took for a name would show."""
    for path in EXAMPLE_FILES:
        found = [(text, scope) for text, scope in scopes(path.read_text()) if text]
        assert not [text for text, scope in found if scope == "source" and re.search(r"\w", text)], path
        is_name = [scope in ("variable.other", "entity.name.type") for _, scope in found]
        assert not [found[i : i + 2] for i in range(len(found) - 1) if is_name[i] and is_name[i + 1]], path
