"""`tkwc explain`: its schedule gives the same PTX, its page is true to the hardware, and source text stays text."""

import itertools
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from harness import EXAMPLES, bindings, tkwc
from test_assembly import CASES, static_extents

GEMM = EXAMPLES / "gemm/gemm.tkw"
ATTENTION = [EXAMPLES / "attention/attention.tkw", "-D", "D=128", "-D", "E=128"]
PINNED_GEMM = [GEMM, "-D", "BM=128", "-D", "BN=256", "-D", "BK=64"]


def output(*words, target="sm_90a"):
    result = tkwc(*words, "--target", target)
    assert result.returncode == 0, result.stderr
    return result.stdout


def pasted(source, schedule):
    """The source with each block of `explain --schedule` at the end of its kernel."""
    blocks = re.findall(r"^schedule .*?^}\n", schedule, re.MULTILINE | re.DOTALL)
    pasting, count = re.subn(r"(?ms)^(kernel .*?)^}", lambda kernel: kernel[1] + blocks.pop(0) + "}", source)
    assert count > 0
    assert not blocks
    return pasting


def assert_round_trip(folder, path, flags, target):
    schedule = output("explain", path, "--schedule", *flags, target=target)
    assert re.search(r"^  (waves|copy|vector|grid) ", schedule, re.MULTILINE), schedule
    copy = folder / path.name
    copy.write_text(pasted(path.read_text(), schedule))
    before = output(path, "-o", "-", *flags, target=target)
    assert output(copy, "-o", "-", "-I", path.parent, *flags, target=target) == before, schedule


# A derived cut has no schedule.
TRIPS = [
    (path, defines, "sm_90a")
    for path, defines in CASES
    if re.search(r"^  (workgroup|tile) ", path.read_text(), re.MULTILINE)
]
TRIPS += [(path, defines, "sm_80") for path, defines in CASES if path.stem in ("gemm", "attention", "softmax")]


@pytest.mark.parametrize(("path", "defines", "target"), TRIPS, ids=["-".join([p.stem, *d, t]) for p, d, t in TRIPS])
def test_schedule_gives_the_same_ptx(tmp_path, path, defines, target):
    assert_round_trip(tmp_path, path, bindings("-D", {**static_extents(path), **defines}), target)


def test_one_schedule_serves_every_form(tmp_path):
    """The tile of `r` leaves room for fewer stages."""
    source = (
        GEMM.read_text()
        .replace("out c:", "r: T[M, N] = none, out c:")
        .replace("c = acc;", "c = given(r) ? acc + r : acc;")
    )
    assert "given(r)" in source
    (tmp_path / "source").mkdir()
    (tmp_path / "source/gemm.tkw").write_text(source)
    assert_round_trip(tmp_path, tmp_path / "source/gemm.tkw", ["-DBM=128", "-DBN=128", "-DBK=64"], "sm_90a")


def test_schedule_keeps_choices_that_are_not_the_compilers(tmp_path):
    """The schedule alone holds them, also once the domain of a symbol is in another order."""
    pins = ["-D", "schedule.cluster=1", "-D", "schedule.store_through_TMA=0"]
    schedule = output("explain", GEMM, "--schedule", *pins)
    source = GEMM.read_text().replace("{128, 64}", "{64, 128}")
    assert source != GEMM.read_text()
    (tmp_path / "gemm.tkw").write_text(pasted(source, schedule))
    assert output(tmp_path / "gemm.tkw", "-o", "-") == output(GEMM, "-o", "-", *pins) != output(GEMM, "-o", "-")


def test_schedule_can_replace_the_kernels_own(tmp_path):
    path = EXAMPLES / "attention/scheduled.tkw"
    bare = re.sub(r"(?ms)^  schedule .*?^  }\n", "", path.read_text())
    assert "waves 8" not in bare
    (tmp_path / "bare.tkw").write_text(pasted(bare, output("explain", path, "--schedule", *ATTENTION[1:])))
    assert output(tmp_path / "bare.tkw", "-o", "-", *ATTENTION[1:]) == output(path, "-o", "-", *ATTENTION[1:])


def test_report_agrees_with_the_manifest():
    report = output("explain", *ATTENTION)
    module = output(*ATTENTION, "-o", "-")
    variant = json.loads(module[module.index("{") : module.index("\n")])["kernels"][0]["variants"][0]
    assert re.search(rf"block +{variant['threads']} threads", report)
    assert re.search(rf"shared memory +{variant['shared_bytes'] / 1024:.4g} KiB", report)
    for name, value in variant["symbols"].items():
        assert re.search(rf"\d +{name} +{value} ", report)
    instructions = set(re.findall(r"wgmma\.(m64n\d+k16)", report))
    assert instructions == set(re.findall(r"wgmma.mma_async.sync.aligned.(\w+)", module.split(".entry")[1]))


class Page(HTMLParser):
    """The tags of a page, its text, and the numbers in each of its grids of cells."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.grids = [], "", {}
        self.feed(html)
        for figure in re.findall(r"<details.*?</details>", html, re.DOTALL):
            for caption, table in re.findall(r"<figcaption>(.*?)<.*?<table.*?>(.*?)</table>", figure):
                rows = [[int(n) for n in re.findall(r"(\d+)</td>", row)] for row in table.split("<tr>")[2:]]
                for name in re.search(r"<b>(.*?)</b>", figure)[1].split(", "):
                    self.grids.setdefault((name, caption), rows)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_pictures_show_the_layouts_of_the_ptx_manual():
    grids = Page(output("explain", *PINNED_GEMM, "--html", "-")).grids
    assert grids["acc", "The lane of each element"] == [[r % 8 * 4 + c % 8 // 2 for c in range(32)] for r in range(16)]
    assert grids["acc", "The wave of each element"] == [[wave] for wave in range(8)]
    swizzled = grids["a", "The first bank, under the 128-byte swizzle"]
    assert swizzled == [[4 * (row ^ column) for column in range(8)] for row in range(8)]
    assert grids["a", "Without it"] == [list(range(0, 32, 4))] * 8


def test_timeline_keeps_the_order_of_the_pipeline():
    html = output("explain", *ATTENTION, "--html", "-")
    timeline = html[html.index('class="bars timeline"') : html.index('class="legend"')]
    tracks = {
        name: [
            (float(left), float(left) + float(width)) for left, width in re.findall(r":([\d.]+)%;\w+:([\d.]+)", bars)
        ]
        for name, bars in re.findall(r'"row"><span>(.*?)</span><div>(.*?)</div>', timeline)
    }
    assert {"producer: k", "producer: v", "waves 0\N{EN DASH}3", "waves 4\N{EN DASH}7", "tensor cores"} <= set(tracks)
    assert tracks["tensor cores"][0][0] > max(tracks["producer: q"][0][1], tracks["producer: k"][0][1])
    assert len(tracks["tensor cores"]) >= 2 * (len(tracks["producer: k"]) + len(tracks["producer: v"]))
    for spans in tracks.values():
        assert all(end <= begin + 0.002 for (_, end), (begin, _) in itertools.pairwise(spans))


def test_instructions_stand_beside_the_line_that_defines_them():
    html = output("explain", *ATTENTION, "--html", "-")
    lines = ATTENTION[0].read_text().splitlines()
    passages = re.findall(r'<div data-line="0:(\d+)">([^<]*)</div>', html)
    for instruction, sources in ("ex2.approx", ["exp("]), ("wgmma.mma_async", ["dot(", "mma("]):
        found = {lines[int(line) - 1] for line, text in passages if instruction in text}
        assert found == {line for line in lines if any(source in line for source in sources)}


MARKUP = "</div></script><img src=x onerror=\"document.title='ran'\"> &amp; ` \x1b"
ASSEMBLY = '"); ret; }\n.entry extra() { ret; } //'


@pytest.fixture
def awkward(tmp_path):
    """A kernel whose comments, strings and path would be code, were they not escaped."""
    folder = tmp_path / '<b>\'é" \\ \n.entry extra() { ret; }\n)"'
    folder.mkdir()
    (folder / "k.tkw").write_text(f"""// {MARKUP}
kernel script(style: f32[M, N], out img: f32[N, M]) {{
  workgroup M by 64, N by 64;  /* {ASSEMBLY} */
  assert(style == style, {json.dumps(ASSEMBLY)});
  print("<script>%s</script>", M);
  img = style;  // {MARKUP}
}}""")
    return folder / "k.tkw"


def test_source_stays_text_in_the_page(awkward):
    page = Page(output("explain", awkward, "--html", "-"))
    plain = Page(output("explain", EXAMPLES / "basics/transpose.tkw", "--html", "-"))
    assert {tag for tag, _ in page.tags} <= {tag for tag, _ in plain.tags}
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert not [key for _, attributes in page.tags for key in attributes if key == "src" or key.startswith("on")]
    assert all(attributes["href"].startswith("#") for _, attributes in page.tags if "href" in attributes)
    assert MARKUP.replace("\x1b", "\N{SYMBOL FOR ESCAPE}") in page.text
    assert str(awkward) in page.text


def test_source_stays_text_in_the_module(awkward, tmp_path):
    module = output(awkward, "-o", "-", "--lineinfo")
    manifest = json.loads(module[module.index("{") : module.index("\n")])
    entries = [variant["entry"] for variant in manifest["kernels"][0]["variants"]]
    assert re.findall(r"^[.\w ]*\.entry (\w+)", module, re.MULTILINE) == entries
    assert "onerror" not in module
    (tmp_path / "k.ptx").write_text(module)
    if shutil.which("ptxas"):
        command = ["ptxas", "--verbose", "--gpu-name", "sm_90a", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin"]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert sorted(re.findall(r"entry function '(\w+)'", log)) == entries


def test_page_is_written_whole_or_not_at_all(tmp_path):
    source = shutil.copy(EXAMPLES / "rows/softmax.tkw", tmp_path)
    (tmp_path / "page.html").write_text("before")
    assert tkwc("explain", source, "-D", "N=-1", "--html", tmp_path / "page.html").returncode == 1
    assert (tmp_path / "page.html").read_text() == "before"
    assert "would overwrite a source" in tkwc("explain", source, "-D", "N=8", "--html", source).stderr


CLICK = """<script>
const marked = pane => [...document.querySelectorAll(`.listing > :${pane}-child > .chosen`)].map(e => e.textContent);
[...document.querySelectorAll('.listing > :first-child > div')].find(line => line.textContent.includes(WANTED)).click();
const scrolled = document.querySelector('.listing > :last-child').scrollTop;
document.body.textContent = JSON.stringify([document.title, marked('first'), marked('last').join(''), scrolled]);
</script>"""


@pytest.mark.skipif(shutil.which("chromium") is None, reason="no chromium")
def test_clicking_a_line_in_a_browser_shows_its_ptx(awkward, tmp_path):
    page = tmp_path / "page.html"
    page.write_text(output("explain", awkward, "--html", "-") + CLICK.replace("WANTED", "'img = style'"))
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    title, source, ptx, scrolled = json.loads(Page(dom[dom.index("<body>") :]).text)
    assert title == "script"
    assert len(source) == 1
    assert "<img src=x" in source[0]
    assert "st.global" in ptx
    assert scrolled > 0
