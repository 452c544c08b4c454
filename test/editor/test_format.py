"""`tkwc fmt` changes only spaces, settles in one run, and leaves a file whole."""

import os
import random
import re
import subprocess

import pytest
from harness import TKWC, tkwc
from sources import EXAMPLE_FILES, mangled, pieces, random_kernel

UNTIDY = "kernel k(x:f32[N],out y:f32[N]){y=x;y=-x;}"
TIDY = "kernel k(x: f32[N], out y: f32[N]) {\n  y = x;\n  y = -x;\n}\n"


def formatted(text):
    result = subprocess.run([TKWC, "fmt"], input=text.encode(), capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


WORDS = [f"argument_{i}" for i in range(16)]
LAYOUTS = [
    """const A = -1 * (2 - -3) << 1;
fn f(a, b) { return !a && ~b < 0 ? a[M: @M - 1, N: b ? 1 : 2] else -inf : f32(b); }
""",
    """kernel k<T = f16, N = 4 * 2>(x: T[M, K], inout y: f32[], by: i32 = -1) {
  tune A in {1, 2}, B in 2..4;
  require (A + B) % 2 == 0;
  assume -by < 3;
  workgroup M by (A + 1), K into B;
  let (tile, wave) = (x < 1, x > (2));
  tile = tile - 1;
  atomic y max= sum(x, M) if (tile);
  for K reversed where (@K > 0) { y += 1; }
  if tile { y = 1; } else { y = 2; }
  while wave {}
  schedule sm_90a { instruction y = wgmma.m64n256k16; }
}
""",
    """program p(x: f32[N]) {
  temp t: f32[N] = 0;
  k<T = f32, N = 2>(x, y = t);
}
""",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_spaces_follow_from_the_tokens(layout):
    lines = layout.splitlines()
    assert formatted("\n".join("  ".join(pieces(line)) for line in lines)) == layout
    assert (
        formatted(
            "\n".join(re.sub(r"(?<=\W) +|(?<=\w) +(?=[^\w.])", "", line).replace("2--3", "2- -3") for line in lines)
        )
        == layout
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("\n\n// alone  \n\n\n", "// alone\n"),
        ("fn f() {\n\n\n  g();\n\n\n\n  h();\n\n}\nfn g() {\n}", "fn f() {\n  g();\n\n  h();\n}\n\nfn g() {}\n"),
        (
            "fn f(c)\n{\nif c\n{ g(); }\nelse if !c { h(); }\n}",
            "fn f(c) {\n  if c {\n    g();\n  } else if !c {\n    h();\n  }\n}\n",
        ),
        (
            "fn f(a,\n b) { // why\n/* how */ g(a, /* n */ b); // what\n// last\n}",
            "fn f(a, b) {  // why\n  /* how */\n  g(a, /* n */ b);  // what\n  // last\n}\n",
        ),
        (
            "const A = 1;       // a\nconst BCD = 2;     // b\nconst E = 3; // c\n",
            "const A = 1;    // a\nconst BCD = 2;  // b\nconst E = 3;  // c\n",
        ),
        ("fn f(\na, // first\nb,\n) { g(); }", "fn f(\n    a,  // first\n    b,\n) {\n  g();\n}\n"),
        ("kernel k() { tune A in 1. .. .5; }", "kernel k() { tune A in 1. .. .5; }\n"),
        (f"fn f({', '.join(WORDS)}) {{}}", f"fn f(\n    {', '.join(WORDS[:9])},\n    {', '.join(WORDS[9:])}) {{}}\n"),
        (
            f"fn f() {{ g({', '.join(WORDS[:4])},\n{', '.join(WORDS[4:12])}); }}",
            f"fn f() {{\n  g({', '.join(WORDS[:4])},\n    {', '.join(WORDS[4:12])});\n}}\n",
        ),
        (
            f"fn f() {{ y = {' * '.join(WORDS[:6])} + {' * '.join(WORDS[6:12])}; }}",
            f"fn f() {{\n  y = {' * '.join(WORDS[:6])}\n      + {' * '.join(WORDS[6:12])};\n}}\n",
        ),
    ],
    ids=[
        "empty",
        "comment",
        "blank lines",
        "braces",
        "comments",
        "columns",
        "trailing comma",
        "range",
        "heading",
        "authors breaks",
        "sum",
    ],
)
def test_layout(before, after):
    assert formatted(before) == after
    assert formatted(after) == after


def test_formats_what_only_parses():
    wide = " + ".join(WORDS)
    assert pieces(formatted(text := f"fn f() {{ x < {wide} = 1; x < y > z = 2; }}")) == pieces(text)


def test_keeps_the_mark_and_the_line_ends():
    windows = "\N{BYTE ORDER MARK}/* a \r\n b */\r\n" + UNTIDY
    assert formatted(windows) == "\N{BYTE ORDER MARK}/* a\r\n b */\r\n" + TIDY.replace("\n", "\r\n")
    assert formatted("// a\r" + UNTIDY) == "// a\n" + TIDY


def checked_ir(path):
    result = tkwc(path, "--stop-after=sema")
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_meaning_and_comments_are_kept_and_one_run_settles(tmp_path, request):
    rng = random.Random(request.config.getoption("--seed"))
    kernels = [random_kernel(rng.randrange(10**6)) for _ in range(60)]
    originals = [*kernels, *LAYOUTS, *(path.read_text() for path in EXAMPLE_FILES)]
    # Long names make lines that must break everywhere.
    lengthened = [re.sub(r"\b([a-z]\d|[A-Z]\d*)\b", r"\1_of_a_considerable_length", text) for text in originals]
    texts = [*originals, *lengthened, *(mangled(text, rng) for text in 2 * originals + lengthened)]
    paths = [tmp_path / f"{i}.tkw" for i in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    sample = paths[: len(kernels) : 4]
    meanings = [checked_ir(path) for path in sample]

    assert tkwc("fmt", tmp_path).stderr == ""
    assert tkwc("fmt", "--check", tmp_path).stderr == ""
    for path, text in zip(paths, texts, strict=True):
        assert pieces(path.read_text()) == [piece.rstrip() for piece in pieces(text)], path
    for path in paths[: len(originals)]:
        assert max(len(line.partition("//")[0]) for line in path.read_text().splitlines()) <= 122, path
    assert [checked_ir(path) for path in sample] == meanings
    assert [checked_ir(path) for path in paths[2 * len(originals) :][: len(kernels) : 4]] == meanings


def test_check_changes_nothing(tmp_path):
    (tmp_path / "tidy.tkw").write_text(TIDY)
    assert tkwc("fmt", "--check", tmp_path).returncode == 0
    (tmp_path / "untidy.tkw").write_text("// a\n" + UNTIDY)
    result = tkwc("fmt", "--check", tmp_path)
    assert result.returncode == 1
    assert re.findall(r"(\w+)\.tkw' is not formatted, from line (\d)", result.stderr) == [("untidy", "2")]
    assert (tmp_path / "untidy.tkw").read_text() == "// a\n" + UNTIDY
    assert (tkwc("fmt", "--check", input=TIDY).returncode, tkwc("fmt", "--check", "-", input=UNTIDY).returncode) == (
        0,
        1,
    )


def test_a_file_that_does_not_parse_stops_all(tmp_path):
    (tmp_path / "a.tkw").write_text(UNTIDY)
    (tmp_path / "b.tkw").write_text("kernel k() {\n  let x = ;\n}")
    result = tkwc("fmt", tmp_path)
    assert result.returncode == 1
    assert "b.tkw:2:11: error: expected an expression, found `;`" in result.stderr
    assert (tmp_path / "a.tkw").read_text() == UNTIDY
    piped = tkwc("fmt", input="kernel")
    assert (piped.returncode, piped.stdout, piped.stderr[:8]) == (1, "", "<stdin>:")

    (tmp_path / "b.tkw").write_text(skipped := "kernel  ((\n// fmt: skip file, since it tests errors\n")
    assert tkwc("fmt", tmp_path).returncode == 0
    assert [(tmp_path / name).read_text() for name in ("a.tkw", "b.tkw")] == [TIDY, skipped]


def test_replaces_the_file_behind_a_link_and_only_if_it_changes(tmp_path):
    for name, text in {"real": UNTIDY, "tidy.tkw": TIDY, ".hidden.tkw": UNTIDY}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link.tkw").symlink_to("real")
    before = (tmp_path / "tidy.tkw").stat().st_ino
    with (tmp_path / "real").open() as reader:
        assert tkwc("fmt", tmp_path).returncode == 0
        assert reader.read() == UNTIDY
    assert (tmp_path / "link.tkw").is_symlink()
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == (TIDY, 0o640)
    assert ((tmp_path / "tidy.tkw").stat().st_ino, (tmp_path / ".hidden.tkw").read_text()) == (before, UNTIDY)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner(tmp_path):
    file = tmp_path / "k.tkw"
    file.write_text(UNTIDY)
    os.chown(file, 1234, 5678)
    assert tkwc("fmt", file).returncode == 0
    assert (file.read_text(), file.stat().st_uid, file.stat().st_gid) == (TIDY, 1234, 5678)


@pytest.mark.parametrize(("path", "message"), [("/dev/zero", "more than 2 MiB"), ("absent.tkw", "cannot read")])
def test_refuses_what_is_no_source(path, message):
    result = tkwc("fmt", path)
    assert (result.returncode, message in result.stderr) == (1, True)
