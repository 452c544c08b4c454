"""The IR after any pass can be printed, read back and given to the next pass alone."""

import re

import pytest
from harness import EXAMPLES, Device, tkwc

CASES = [
    ("gemm/gemm", "sm_80", ["-DBM=128", "-DBN=128", "-DBK=64"]),
    ("attention/attention", "sm_90a", ["-DD=64", "-DE=64", "-DCAUSAL=true", "-DBM=128", "-DBN=128"]),
    ("rows/softmax", "sm_90a", ["-DN=4096"]),
    ("sequence/selective_scan", "sm_80", ["-DN=4"]),
]


def passes():
    refusal = tkwc(EXAMPLES / "gemm/gemm.tkw", "--emit", "ir", "--stop-after", "none").stderr
    return re.search("the passes are sema, (.*)", refusal)[1].split(", ")


def without_lines(ir):
    """Hazards and buffers name lines of the file that was read."""
    return re.sub(r' (text|name)\("(?:[^"]*)"\)', "", ir)


@pytest.mark.parametrize(("example", "target", "defines"), CASES, ids=[case[0] for case in CASES])
def test_each_pass_gives_from_text_what_it_gives_in_the_pipeline(tmp_path, example, target, defines):
    device = Device("ref", target, tmp_path)

    def after(name, *source):
        device.call(*source, "--emit", "ir", "--stop-after", name)
        return device.output.partition("\n}")[0] + "\n}\n"

    before = tmp_path / "before.tkir"
    for name in passes():
        expected = after(name, EXAMPLES / f"{example}.tkw", *defines)
        if before.exists():
            assert without_lines(after(name, before)) == without_lines(expected), name
        before.write_text(expected)
