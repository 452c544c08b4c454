"""Variants by shape, tuning records, and `tkwc tune`."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import TKWC, bindings, tkwc

GEMM = """
kernel gemm<T = bf16, NEGATE = false>(a: T[M, K], b: T[N, K], out c: T[M, N]) {
  tune BM in {128, 64}, BN in {256, 128, 64}, BK in {64, 32};
  workgroup M by BM, N by BN;
  tile K by BK;
  var acc: f32[M, N] = 0;
  for K { acc = mma(a, b, acc); }
  c = NEGATE ? -acc : acc;
}"""
# A short row wastes less of a short tile, and the solver sees no gain in that.
SCALE = "kernel scale(x: f32[N], out y: f32[N]) { tune BN in {128, 64, 32}; workgroup N by BN; y = 2 * x; }"
# BN, spelled so that the compiler cannot tell that it decides the result.
HIDDEN_BN = "(@N / BN + 1 - group(N)) * BN"
VERSION_1 = Path(__file__).parent / "data/version_1.tuning.json"
SMALL = {"M": 100, "N": 200, "K": 64}


@pytest.fixture(autouse=True)
def _sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gemm.tkw").write_text(GEMM)
    Path("scale.tkw").write_text(SCALE)


def succeed(*words, **options):
    result = tkwc(*words, **options)
    assert result.returncode == 0, result.stderr
    return result


def launch(command, file, sizes, *words, device="sim"):
    if command == "tune" and "--budget" not in words:
        words = (*words, "--budget", 600)  # However busy the machine is.
    return succeed(command, file, "--device", device, *bindings("--size", sizes), *words)


def symbols_run(file, sizes, *words, command="bench"):
    return {name: int(n) for name, n in re.findall(r"(B\w)=(\d+)", launch(command, file, sizes, *words).stdout)}


def variants_of(*words):
    succeed("gemm.tkw", "--target", "sm_90a", "-o", "gemm.ptx", *words)
    line = Path("gemm.ptx").read_text().partition("\n")[0]
    return json.loads(line[line.index("{") :])["kernels"][0]["variants"]


def entries(path="scale.tuning.json"):
    return json.loads(Path(path).read_text())["entries"]


def test_a_module_has_a_variant_for_each_size_that_wants_its_own():
    assert len(variants_of()) == 2
    thin, square, general = variants_of("--size", "M=16,8192,16384", "--size", "N=8192", "--size", "K=4096")
    assert thin["symbols"]["BM"] == 64
    assert square["symbols"] == general["symbols"] == {"BM": 128, "BN": 256, "BK": 64}
    # 362 is the geometric mean of 16 and 8192.
    assert symbols_run("gemm.ptx", {"M": 362, "N": 8, "K": 8}) == thin["symbols"]
    assert symbols_run("gemm.ptx", {"M": 363, "N": 8, "K": 8}) == square["symbols"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--size", "Q=1"], 1, "a size is given for 'Q', but no kernel has that dimension"),
        (["--size", "M=1,x"], 2, "'x' is not an integer"),
        (bindings("--size", dict.fromkeys("MNK", "1,2,3,4,5,6,7")), 1, "the sizes make more than 256 combinations"),
    ],
)
def test_bad_sizes(words, status, message):
    result = tkwc("gemm.tkw", "--target", "sm_90a", *words)
    assert result.returncode == status
    assert message in result.stderr


def test_a_record_of_version_1_is_followed():
    simulated = {"BK": 32, "BM": 128, "BN": 64}
    assert symbols_run("gemm.tkw", SMALL, "--tuning", VERSION_1, command="check") == simulated
    assert symbols_run("gemm.tkw", {"M": 112, "N": 224, "K": 64}, "--tuning", VERSION_1, "-D", "T=bf16") == simulated
    outside = {**SMALL, "M": 113}
    assert symbols_run("gemm.tkw", outside, "--tuning", VERSION_1) == symbols_run("gemm.tkw", outside)
    assert symbols_run("gemm.tkw", SMALL, "--tuning", VERSION_1, "--target", "sm_80") == {"BK": 32, "BM": 64, "BN": 64}


def test_a_module_holds_the_recorded_variants():
    recorded, usual, _ = variants_of("--tuning", VERSION_1, "--depfile", "gemm.d")
    assert symbols_run("gemm.ptx", SMALL) == recorded["symbols"] == {"BK": 32, "BM": 64, "BN": 128}
    assert symbols_run("gemm.ptx", {**SMALL, "M": 96}) == usual["symbols"]
    assert VERSION_1.name in Path("gemm.d").read_text()


def test_a_recorded_option_is_taken():
    Path("simulated.json").write_text(json.dumps({"tkw tuning": 1, "entries": entries(VERSION_1)[1:2]}))
    four_waves = variants_of("-D", "BM=128", "-D", "BN=64", "-D", "BK=32", "-D", "schedule.waves=4")[0]
    assert variants_of("--tuning", "simulated.json")[0]["threads"] == four_waves["threads"]
    assert variants_of("-D", "BM=128", "-D", "BN=64", "-D", "BK=32")[0]["threads"] > four_waves["threads"]


@pytest.mark.parametrize(
    ("define", "warning"),
    [
        (
            "BK=64",
            "the tuning record's `BK=32 BM=128 BN=64 schedule.waves=4` is not used: a domain, a `require` or a -D",
        ),
        ("T=f16", "the tuning record has no entry for `gemm` on sm_90a with these tensors and constants"),
        ("NEGATE=true", "the tuning record has no entry for `gemm`"),
    ],
)
def test_a_record_that_does_not_apply_is_a_warning(define, warning):
    assert warning in launch("check", "gemm.tkw", SMALL, "--tuning", VERSION_1, "-D", define).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tkw tuning":1', '"tkw tuning":2', "it has version 2, and this TKW reads version 1"),
        ("]}", "", "on line 5, it is not JSON: syntax error while parsing array - unexpected end of input"),
        (
            '"BN":128}',
            '"BN":128,}',
            "on line 2, it is not JSON: syntax error while parsing object key - unexpected '}'",
        ),
        ("4.25", "1e999", "on line 2, it is not JSON: number overflow"),
        ('"BN":128', '"BN":128,"BN":64', 'on line 2, "BN" is given twice'),
        ('"untuned":6', '"untuend":6', 'in the entry on line 4, "untuend" is not a field: did you mean `untuned`?'),
        ('"entries"', '"more":[1],"entries"', '"more" is not a field'),
        ("}}\n]", "}},\n7]", "in the entry on line 5, it is not an object"),
        ('"BM":64', f'"BM":{2**63}', 'in the entry on line 2, "BM" is too large'),
        ('"gpu":"simulator",', "", 'in the entry on line 3, "gpu" is missing'),
        ('"BM":64', '"BM":64.5', 'in the entry on line 2, "BM" is not an integer'),
        ('"M":100', '"M":-1', "in the entry on line 2, the extent of M is -1"),
    ],
)
def test_a_bad_record_is_refused_and_kept(old, new, message):
    text = VERSION_1.read_text().replace(old, new)
    Path("bad.json").write_text(text)
    for words in ["scale.tkw", "--tuning"], ["tune", "scale.tkw", "--size", "N=8", "-o"]:
        result = tkwc(*words, "bad.json")
        assert result.returncode == 1
        assert f"cannot use 'bad.json' as a tuning record: {message}" in result.stderr
    assert Path("bad.json").read_text() == text


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("schedule.waves", "schedule.wavez", "`schedule.wavez=4` is not used: the kernel has no such choice"),
        ('waves":4', 'waves":5', "`schedule.waves=5` is not used: the options are"),
        ("schedule.waves", "waves", "is not used: the kernel has no symbol `waves`"),
        ('"K":64', '"Q":64', "this entry is never used: `gemm` has no extent `Q`"),
        ('"K":64,', "", "this entry is never used: it lacks the extent `K`"),
        ('"c":', '"d":', "this entry is never used: `gemm` has no tensor `d`"),
        ("sm_90a", "sm90a", "this entry is never used: there is no target `sm90a`"),
        ('"gemm"', '"gem"', "the tuning record has no entry for `gemm`: this one is for `gem`"),
    ],
)
def test_what_a_record_cannot_apply_is_a_warning_at_its_line(old, new, warning):
    entry = VERSION_1.read_text().splitlines()[2].rstrip(",")
    Path("odd.json").write_text('{"tkw tuning":1,"entries":[\n\n' + entry.replace(old, new) + "]}")
    ahead_of_time = succeed("gemm.tkw", "--target", "sm_90a", "--tuning", "odd.json")
    for result in ahead_of_time, launch("bench", "gemm.tkw", SMALL, "--tuning", "odd.json"):
        assert re.search(rf"^odd.json:3:1: warning: .*{re.escape(warning)}", result.stderr, re.MULTILINE)


def test_an_entry_that_another_hides_is_a_warning():
    lines = VERSION_1.read_text().splitlines()
    Path("merged.json").write_text("\n".join([*lines[:2], *lines[1:]]))
    warnings = succeed("gemm.tkw", "--target", "sm_90a", "--tuning", "merged.json").stderr
    assert "merged.json:3:1: warning: this entry is never used: the one on line 2 is for the same" in warnings


def test_tuning_records_the_best_for_each_class_of_shapes():
    result = launch("tune", "scale.tkw", {"N": 30})
    counts = [int(count) for count in re.findall(r"\[\d+/\d+\] .*?: (\d+) instructions", result.stderr)]
    assert len(counts) >= 3
    assert f"takes {min(counts)} instructions, against {counts[0]} instructions untuned" in result.stdout
    [first] = entries()
    assert first["settings"]["BN"] == 32
    assert symbols_run("scale.tkw", {"N": 29}, "--tuning", "scale.tuning.json", command="check") == {"BN": 32}

    launch("tune", "scale.tkw", {"N": 8192}, "--tuning", "scale.tuning.json")
    launch("tune", "scale.tkw", {"N": 31})
    assert [entry["extents"] for entry in entries()] == [{"N": 31}, {"N": 8192}]


def test_a_short_search_keeps_an_earlier_winner():
    launch("tune", "scale.tkw", {"N": 30})
    before = entries()
    assert "out of time after 2 trials" in launch("tune", "scale.tkw", {"N": 30}, "--budget", "1e-9").stdout
    assert entries() == before


def test_a_variant_that_disagrees_is_left_out():
    Path("scale.tkw").write_text(SCALE.replace("2 * x", f"{HIDDEN_BN} == 32 ? 2.001 * x : 2 * x"))
    assert "BN=32: left out: 'y' differs from the untuned result in" in launch("tune", "scale.tkw", {"N": 30}).stderr
    assert entries()[0]["settings"]["BN"] != 32


@pytest.mark.parametrize(("row", "is_left_out"), [(0, False), (1, True)])
def test_a_row_of_large_values_may_round_more_than_the_others(row, is_left_out):
    # The first row is 1000 and the tensor's root mean square 31, so the two allow errors of 0.12 and 0.004.
    Path("rows.tkw").write_text(f"""kernel rows(out y: f32[M, N]) {{
      tune BN in {{64, 32}};
      workgroup N by BN, M;
      y = @N == 0 ? ({HIDDEN_BN} == 32 && @M == {row} ? 0.03 : 0.0) : (@M == 0 ? 1000.0 : 1.0) * exp(f32(@N) * 1e-6);
    }}""")
    assert ("BN=32: left out" in launch("tune", "rows.tkw", {"M": 1024, "N": 30}).stderr) == is_left_out


@pytest.mark.parametrize(("condition", "is_left_out"), [("@N == 5", False), ("@N % 4 == 1", True)])
def test_few_rounded_integers_may_differ_by_one(condition, is_left_out):
    body = f"i32(round(50 * x)) + ({HIDDEN_BN} == 32 && {condition} ? 1 : 0)"
    Path("scale.tkw").write_text(SCALE.replace("y: f32", "y: i32").replace("2 * x", body))
    assert ("BN=32: left out" in launch("tune", "scale.tkw", {"N": 30}).stderr) == is_left_out


@pytest.fixture
def on_nfs(tmp_path_factory):
    library = tmp_path_factory.mktemp("nfs") / "network_files.so"
    subprocess.run(["cc", "-shared", "-fPIC", VERSION_1.with_name("network_files.c"), "-o", library], check=True)
    return {**os.environ, "LD_PRELOAD": str(library)}


@pytest.mark.parametrize("place", ["local", "nfs"])
def test_processes_share_a_record(request, place):
    environment = request.getfixturevalue("on_nfs") if place == "nfs" else None
    sizes = [8, 64, 512, 4096]
    command = [TKWC, "tune", "scale.tkw", "--device", "sim", "--size"]
    processes = [subprocess.Popen([*command, f"N={n}"], stderr=subprocess.DEVNULL, env=environment) for n in sizes]
    assert [process.wait() for process in processes] == [0] * len(sizes)
    assert sorted(entry["extents"]["N"] for entry in entries()) == sizes
    assert sorted(os.listdir()) == ["gemm.tkw", "scale.tkw", "scale.tuning.json"]


def test_a_record_is_saved_where_nothing_can_be_locked(on_nfs):
    succeed("tune", "scale.tkw", "--device", "sim", "--size", "N=8", env={**on_nfs, "NO_LOCKS": "1"})
    assert [entry["extents"] for entry in entries()] == [{"N": 8}]
    assert sorted(os.listdir()) == ["gemm.tkw", "scale.tkw", "scale.tuning.json"]


def test_an_interrupted_search_keeps_the_best_so_far():
    command = [TKWC, "tune", "gemm.tkw", "--device", "sim", "--budget", "600", *bindings("--size", SMALL)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "[2/" in line)
        process.send_signal(signal.SIGINT)
        summary, _ = process.communicate()
    assert process.returncode == -signal.SIGINT
    assert "interrupted after" in summary
    [entry] = entries("gemm.tuning.json")
    assert " ".join(f"{name}={value}" for name, value in entry["settings"].items()) + " takes" in summary


@pytest.mark.skipif(not os.environ.get("TKW_MOCK_CUDA"), reason="the mock needs cuda.h to build")
def test_tuning_times_launches_on_the_gpu():
    # The mock then charges for each block, so the longest tile wins, though it runs the most instructions.
    Path("scale.tkw").write_text(SCALE.replace("128, 64, 32", "1024, 2048, 32").replace("out y", "inout y"))
    mock = {"LD_LIBRARY_PATH": os.environ["TKW_MOCK_CUDA"], "MOCK_CUDA_BLOCK_MICROSECONDS": "10"}
    succeed("tune", "scale.tkw", "--size", "N=2000", "--budget", 600, env={**os.environ, **mock})
    [entry] = entries()
    assert (entry["gpu"], entry["settings"], entry["microseconds"]) == ("Mock GPU", {"BN": 2048}, 15)


def test_tuning_on_a_gpu(gpu):
    sizes = {"M": 1000, "N": 1200, "K": 512}
    assert "left out" not in launch("tune", "gemm.tkw", sizes, "--target", gpu.target, device="cuda").stderr
    [entry] = entries("gemm.tuning.json")
    assert 0 < entry["microseconds"] <= entry["untuned"]
    gpu.check(Path("gemm.tkw"), sizes=sizes, flags=["--tuning", "gemm.tuning.json"])
    assert f"BN={entry['settings']['BN']}" in gpu.output


def test_what_cannot_be_tuned():
    shutil.copy(VERSION_1, "record.json")
    succeed("scale.tkw", "--target", "sm_90a")
    for words, message in [
        (["tune", "scale.ptx"], "tuning needs source"),
        (["tune", "scale.tkw", "--device", "ref"], "the reference interpreter has no code to tune"),
        (["tune", "scale.tkw", "-o", "missing/record.json"], "cannot write 'missing/record.json'"),
        (["bench", "scale.ptx", "--tuning", "record.json"], "--tuning does not apply to 'scale.ptx'"),
        (["bench", "scale.tkw", "--tuning", "missing.json"], "cannot read 'missing.json'"),
        (["scale.tkw", "--tuning", "record.json", "-o", "record.json"], "would overwrite a source file"),
    ]:
        result = tkwc(*words, "--size", "N=8")
        assert result.returncode == 1
        assert message in result.stderr
