"""`tkwc lsp`, as an editor sees it."""

import random
import re
import shutil
import statistics
import time

import pytest
from client import Editor, offset_at, text_in
from harness import EXAMPLES, tkwc
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from sources import EXAMPLE_FILES, PIECE, pieces, random_kernel

REQUEST_FAILED = -32803
GEMM = """import "std.tkw";
// Twice as much.
fn twice(x) {
  let t = x + x;
  return t;
}
kernel gemm<T = bf16>(a: T[M, K], b: T[N, K], out c: T[M, N]) {
  tune BN in {128};
  workgroup M by 128, N by BN;
  tile K by 32;
  var acc: f32[M, N] = 0;
  for K {
    let next = mma(a, b, acc);  // One more step.
    acc = next;
  }
  c = relu(twice(acc));
  schedule { place a in shared; }
}
"""


@pytest.fixture
def editor(tmp_path):
    root = tmp_path / "a folder é"
    root.mkdir()
    session = Editor(root, "-I", str(root / "include"))
    yield session
    session.quit()


def save(editor, name, text):
    (editor.root / name).parent.mkdir(exist_ok=True)
    (editor.root / name).write_text(text)


@pytest.mark.parametrize("name", ["k.tkw", "untitled:Untitled-1"])
def test_diagnostics_come_and_go(editor, name):
    broken = GEMM.replace("= next", "= nxet")
    (error,) = editor.write(name, broken)
    assert (error.code, error.severity, text_in(broken, error.range)) == ("unknown-name", 1, "nxet")
    assert error.message == "unknown name `nxet`\nhelp: did you mean `next`?"
    assert editor.write(name, GEMM) == []
    assert editor.write(name, "fn only_for_importers(x) { return x; }") == []


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\N{BYTE ORDER MARK}", "\r\n"), ("", "\r")])
def test_positions_count_utf16(editor, mark, line_end):
    faces = "/* \N{GRINNING FACE}é\N{GRINNING FACE} */"
    text = f"{mark}{faces} kernel k(x: f32[N], {faces} out y: f32[N]) {{{line_end} {faces} y = x + {faces} z;}}"
    (error,) = editor.write("k.tkw", text)
    assert text_in(text, error.range) == "z"
    for place in "= |x +", "= x| +":
        assert offset_at(text, editor.definition("k.tkw", place).range.start) == text.index("x:")
    assert editor.renamed("k.tkw", "out |y", "w") == {"k.tkw": text.replace(" y", " w")}
    assert pieces(editor.formatted("k.tkw")) == pieces(text)


def test_imports_are_read_from_buffers_before_the_disk(editor):
    save(editor, "lib/f.tkw", "fn f(x) { return x; }")
    text = 'import "../lib/f.tkw";\nkernel k(x: f32[N], out y: f32[N]) { y = f(x); }'
    save(editor, "app/k.tkw", "")
    assert editor.write("app/k.tkw", text) == []

    editor.write("lib/f.tkw", "fn f(x) { return expp(x); }")
    (error,) = editor.diagnostics("app/k.tkw", until=bool)
    assert (text_in(text, error.range), error.message.splitlines()[0]) == ("f", "in f.tkw:1: unknown name `expp`")
    assert error.related_information[0].location.uri == editor.uri("lib/f.tkw")
    editor.close("lib/f.tkw")
    editor.diagnostics("app/k.tkw", until=lambda found: not found)

    save(editor, "lib/f.tkw", "fn f(x {")
    editor.client.text_document_did_save(types.DidSaveTextDocumentParams(editor.document("app/k.tkw")))
    assert text_in(text, editor.diagnostics("app/k.tkw", until=bool)[0].range) == '"../lib/f.tkw"'


def test_hover_gives_types_at_once_and_keeps_them_while_typing(editor):
    for text in GEMM, GEMM.replace("acc = next;", "acc = next + ("):
        editor.write("k.tkw", text)
        assert "// One more step.\nlet next: f32[M, N]\n" in editor.hover("k.tkw", "= ne|xt")
        assert "\nlet t: f32[M, N]\n" in editor.hover("k.tkw", "return |t")
        assert "\nout c: T[M, N]\n" in editor.hover("k.tkw", "|c = relu")
        assert "// Twice as much.\nfn twice(x)\n" in editor.hover("k.tkw", "(|twice")
        assert "max(x, 0)" in editor.hover("k.tkw", "|relu")
        assert "mma(a, b, acc)" in editor.hover("k.tkw", "|mma")
        assert editor.hover("k.tkw", "One |more") is None


def test_homes_and_hints_follow(editor):
    text = GEMM.replace("M by 128", "M by 16").replace("{128}", "{32}")
    assert editor.write("k.tkw", text) == []
    hints = editor.diagnostics("k.tkw", until=bool)
    (hint,) = [hint for hint in hints if "uses `mma.sync`" in hint.message]
    assert (hint.severity, text_in(text, hint.range)) == (types.DiagnosticSeverity.Hint, "mma")
    assert "help: make a side of the result a multiple of 64" in hint.message
    assert re.search(r"`f32\[M=16, N=32\]`, home: \d+ registers", editor.hover("k.tkw", "twice(|acc"))
    assert "home: shared" in editor.hover("k.tkw", "mma(|a")
    assert "cut: loop steps; tile: 32" in editor.hover("k.tkw", "for |K")
    assert "on sm_90a" in editor.hover("k.tkw", "kernel |gemm")


def test_inference_assumes_an_open_extent_and_warns_of_what_cannot_fit(editor):
    whole = "kernel k(x: f32[R, M, D], out y: f32[R, D, M]) { workgroup M by 64; tile R; for R { y = x; } }"
    editor.write("k.tkw", whole)
    assert "assuming D = 128" in editor.diagnostics("k.tkw", until=bool)[0].message
    editor.write("k.tkw", GEMM.replace("K by 32", "K by 4096"))
    (warning,) = editor.diagnostics("k.tkw", until=bool)
    assert (warning.severity, warning.message[:11]) == (types.DiagnosticSeverity.Warning, "on sm_90a, ")


SCOPES = """import "lib.tkw";
const C = 2;
kernel k<FAST = true>(x: f32[N], out y: f32[N]) {
  workgroup N by B;
  const B = 64;
  let x = x * C;
  if FAST { let x = x + 1; y = x; } else { let inner = halve(x); y = inner; }
  schedule { place inner in registers; }
}
program p(x: f32[N], out y: f32[N]) {
  let registers = 1;
  k<FAST = false>(x = x, y = y);
}
"""


@pytest.mark.parametrize(
    ("use", "declaration"),
    [
        ("= |x * C", "(|x: f32"),
        ("* |C", "const |C"),
        ("by |B", "const |B"),
        ("workgroup |N", "f32[|N"),
        ("= |x + 1", "let |x = x * C"),
        ("y = |x; }", "let |x = x + 1"),
        ("halve(|x)", "let |x = x * C"),
        ("place |inner", "let |inner"),
        ("|k<FAST = false", "kernel |k"),
        ("<|FAST = false", "<|FAST = true"),
        ("(|x = x,", "(|x: f32"),
        ("(x = |x,", "p(|x: f32"),
    ],
)
def test_definition_follows_scopes(editor, use, declaration):
    editor.write("k.tkw", SCOPES)
    assert editor.definition("k.tkw", use).range.start == editor.at("k.tkw", declaration)["position"]


def test_definition_crosses_files(editor):
    save(editor, "include/lib.tkw", "\N{BYTE ORDER MARK}fn halve(x) { return x / 2; }")
    assert editor.write("k.tkw", SCOPES) == []
    found = editor.definition("k.tkw", "|halve")
    assert (found.uri, found.range.start) == (editor.uri("include/lib.tkw"), types.Position(0, 3))
    assert editor.definition("k.tkw", "li|b.tkw").uri == editor.uri("include/lib.tkw")
    assert [symbol.name for symbol in editor.outline("k.tkw")] == ["C", "k", "p"]


def test_rename_reaches_files_that_are_not_open(editor):
    library = "fn halve(x) { return x / 2; }  // halve\n"
    save(editor, "lib.tkw", library)
    save(editor, "k.tkw", SCOPES)
    save(editor, "unrelated.tkw", 'import "std.tkw";\n' + library)
    editor.write("lib.tkw", library)
    assert editor.renamed("lib.tkw", "fn |halve", "half") == {
        "lib.tkw": library.replace("fn halve", "fn half"),
        "k.tkw": SCOPES.replace("halve", "half"),
    }
    assert len(editor.references("lib.tkw", "fn |halve")) == 2


@pytest.mark.parametrize(("place", "name"), [("let |t = x +", "v"), ("let |t = x *", "v"), ("let |u", "t")])
def test_rename_keeps_the_values_of_a_directive(editor, place, name):
    blocks = (f"if N > 1 {{ let {value}; z += {value[0]}; }}" for value in ("t = x + 1", "t = x * 2", "u = x"))
    text = f"kernel k(x: f32[N], inout z: f32[N]) {{ {' '.join(blocks)} schedule {{ place t in registers; }} }}"
    assert editor.write("k.tkw", text) == []
    with pytest.raises(JsonRpcException, match="would then apply to other values"):
        editor.renamed("k.tkw", place, name)


def test_rename_refuses_a_file_whose_columns_are_in_doubt(editor):
    (editor.root / "old.tkw").write_text('import "lib.tkw"; /* 5° */ const C = halve(1);', "latin-1")
    editor.write("lib.tkw", "fn halve(x) { return x / 2; }")
    save(editor, "lib.tkw", editor.texts["lib.tkw"])
    with pytest.raises(JsonRpcException, match=r"old\.tkw' would change too, and is not UTF-8"):
        editor.renamed("lib.tkw", "fn |halve", "half")


@pytest.mark.parametrize(
    ("place", "name", "why"),
    [
        ("let |inner", "y", "is taken"),
        ("const |C", "B", "is taken"),
        ("fn |f", "exp", "is taken"),
        ("(|unused", "spare", "already defined"),
        ("let |inner", "for", "reserved"),
        ("let |inner", "a b", "not a name"),
        ("|silu", "swish", "standard library"),
        ("|exp(", "e", "only what the source declares"),
    ],
)
def test_rename_refuses_to_change_a_meaning(editor, place, name, why):
    save(editor, "lib.tkw", 'import "std.tkw"; fn halve(x) { return x / 2; }')
    text = SCOPES.replace("  if FAST", "  let (unused, spare) = (silu(x), exp(x));\n  if FAST") + "fn f() {}"
    assert editor.write("k.tkw", text) == []
    with pytest.raises(JsonRpcException, match=why):
        editor.renamed("k.tkw", place, name)


def test_renaming_every_name_keeps_the_kernel(editor, tmp_path):
    def plain_ir(text):
        (tmp_path / "k.tkw").write_text(text)
        result = tkwc(tmp_path / "k.tkw", "--stop-after=sema")
        assert result.returncode == 0, result.stderr
        return result.stdout.replace("_new", "")

    for original in [GEMM, (EXAMPLES / "attention/scheduled.tkw").read_text(), *map(random_kernel, range(4))]:
        text = original
        editor.write("k.tkw", text)
        for index in range(len(pieces(text))):
            word = list(PIECE.finditer(text))[index]
            if word[0].isidentifier() and not word[0].endswith("_new") and editor.definition("k.tkw", word.start()):
                text = editor.renamed("k.tkw", word.start(), word[0] + "_new")["k.tkw"]
                editor.write("k.tkw", text)
        assert text.count("_new") > 10
        assert plain_ir(text) == plain_ir(original)


@pytest.mark.parametrize(
    ("old", "typed", "offered", "absent"),
    [
        ("acc = next;", "acc = ne|", "next acc a BN twice relu exp f32", "t kernel workgroup"),
        ("acc = next;", "acc = a[K: @|", "M N K", "acc exp"),
        ("acc = next;", "acc = a[|];", "K", "acc exp"),
        ("acc = next;", "|", "next let if", "workgroup"),
        ("c = relu(twice(acc));", "|", "acc c", "next"),
        ("let next = mma(a, b, acc);", "let next = mma(a, |", "b acc", "next"),
        ("acc = next;", "br|", "break", "range"),
        ("acc = next;", "for i in |", "range", "exp"),
        ("let next =", "let | =", "", "acc"),
        ("tile K by 32;", "ti|", "tile workgroup", "acc"),
        ("tile K by 32;", "tile K |", "by", "exp"),
        ("place a in shared;", "|", "stages place", "exp"),
        ("return t;", "return |", "t x twice", "acc M"),
        ("// Twice as much.", "|", "kernel fn", "exp"),
        ("// Twice as much.", "// tw|", "", "twice kernel"),
    ],
)
def test_completion_suits_its_place(editor, old, typed, offered, absent):
    text = GEMM.replace(old, typed)
    editor.write("k.tkw", text.replace("|", ""))
    labels = set(editor.completions("k.tkw", text.index("|")))
    assert set(offered.split()) <= labels
    assert not set(absent.split()) & labels


def test_highlights_follow_meanings(editor):
    editor.write(
        "k.tkw", "/* \N{GRINNING FACE}\r\n b */ kernel k(tile: f32[N]) { tile N by 8; for N { exp(tile); break; } }"
    )
    assert " ".join(f"{text.strip()}={kind}" for text, kind in editor.highlights("k.tkw")) == (
        "/* \N{GRINNING FACE}=comment b */=comment kernel=keyword k=function tile=parameter f32=type N=typeParameter "
        "tile=keyword N=typeParameter by=keyword 8=number for=keyword N=typeParameter exp=function tile=parameter "
        "break=keyword"
    )


def test_formatting_is_that_of_the_command(editor):
    editor.write("k.tkw", GEMM.replace(" ", "  "))
    assert editor.formatted("k.tkw") == tkwc("fmt", input=GEMM.replace(" ", "  ")).stdout
    editor.write("k.tkw", "kernel  k(")
    assert editor.formatted("k.tkw") == "kernel  k("


def half_typed(text, rng):
    """Cut short, with a stretch missing, or with stray tokens."""
    start = rng.randrange(len(text))
    end = rng.choice([start, start + rng.randrange(12), start + rng.randrange(200), len(text)])
    strays = [*"(){}[]<>;,:?@\"'#\0\r", "/*", "//", "\N{GRINNING FACE}", *pieces(text)]
    return text[:start] + " ".join(rng.choices(strays, k=rng.choice([0, 0, 1, 3]))) + text[end:], start


def test_survives_half_typed_source(editor, request):
    shutil.copytree(EXAMPLES, editor.root / "examples")
    rng = random.Random(request.config.getoption("--seed"))
    examples = [path for path in EXAMPLE_FILES if path.is_relative_to(EXAMPLES) and path.stat().st_size < 3000]
    for _ in range(request.config.getoption("--edits")):
        path = rng.choice(examples)
        name = str("examples" / path.relative_to(EXAMPLES))
        text, cursor = half_typed(path.read_text(), rng)
        for diagnostic in editor.write(name, text):
            assert diagnostic.code != "internal-error", text
            text_in(text, diagnostic.range)
        editor.completions(name, cursor)
        editor.outline(name)
        editor.highlights(name)
        assert "".join(editor.formatted(name).split()) == "".join(text.split())
        place = rng.randrange(len(text) + 1)
        editor.hover(name, place)
        if editor.definition(name, place) and rng.random() < 0.2:
            try:
                editor.renamed(name, place, "fresh")
            except JsonRpcException as refusal:
                if refusal.code != REQUEST_FAILED:
                    raise
        editor.close(name)


def test_answers_an_edit_to_the_largest_example_at_once():
    largest = max(EXAMPLE_FILES, key=lambda path: path.stat().st_size)
    editor = Editor(largest.parent)
    seconds = []
    for edit in range(7):
        start = time.perf_counter()
        assert editor.write(largest.name, largest.read_text() + " " * edit) == []
        seconds.append(time.perf_counter() - start)
        time.sleep(0.3)  # Inference starts, and must not hold the next edit up.
    editor.quit()
    print(f"{largest.name}: median {statistics.median(seconds) * 1e3:.1f} ms, worst {max(seconds) * 1e3:.1f} ms")
    # A build without optimisation, or a busy machine, gets a few times what the command takes to check the file.
    start = time.perf_counter()
    assert tkwc(largest, "--stop-after=sema").returncode == 0
    assert min(seconds[1:]) < max(0.05, 3 * (time.perf_counter() - start))
