"""Removes each barrier, wait and fence from the GEMM's PTX in turn. The simulator must notice, or we must know why not.

This shows both that the simulator sees what it should and that the compiler emits no synchronisation without a reason.
"""

import re
from dataclasses import dataclass

import pytest
from harness import EXAMPLES, Device, KernelError

SYNCHRONISATION = re.compile(
    r"\b(?:bar\.|barrier\.|fence\.|membar|mbarrier\.(?:arrive|try_wait|test_wait)|wgmma\.(?:fence|commit|wait)"
    r"|griddepcontrol\.wait|cp\.async\.(?:bulk\.)?(?:commit|wait|mbarrier))[^;\n]*;"
)
WAIT_RESULT = re.compile(r"mbarrier\.\w+_wait\S*\s+([^,]+),")
REPORT = re.compile(r"(data race|missing fence|use in flight|uninitialised read|deadlock|illegal operation) in '")
SEEDS = 3

WARP_BARRIER = "bar.warp.sync"  # wgmma.wait_group, ldmatrix and stmatrix are warp-wide, so the warp has met anyway.

# Every other removal that goes unnoticed: the variant, the start of the instruction, and why it is redundant there.
CHAINED = "the loop's products add to an accumulator that only earlier products of that shape have touched"
TWO_WAITS = "the last wait only ties the accumulator's registers: the one before the last release has waited already"
FIRST_LAP = "the first copies fill slots that nobody has used"
REDUNDANT = {
    "sm_90a": [
        (0, "wgmma.wait_group", TWO_WAITS),
        (0, "wgmma.fence", CHAINED),
        (1, "mbarrier.try_wait", FIRST_LAP),
        (1, "mbarrier.try_wait", FIRST_LAP),
        (1, "wgmma.fence", CHAINED),
        (1, "wgmma.wait_group", "nothing refills the last slot, and the next wait covers the accumulator"),
        (1, "mbarrier.arrive", "nothing refills the last slot"),
        (1, "wgmma.wait_group", TWO_WAITS),
    ],
    "sm_80": [(0, "mbarrier.test_wait", FIRST_LAP), (1, "mbarrier.test_wait", FIRST_LAP)],
}


@dataclass(frozen=True)
class Site:
    ptx: str
    match: re.Match[str]

    @property
    def variant(self) -> int:
        return self.ptx.count(".entry ", 0, self.match.start()) - 1

    def replaced_by(self, code: str) -> str:
        return self.ptx[: self.match.start()] + code + self.ptx[self.match.end() :]

    def removed(self) -> str:
        """A wait on an mbarrier succeeds at once. Any other instruction gives way to one that does nothing."""
        wait = WAIT_RESULT.match(self.match[0])
        return self.replaced_by(f"mov.pred {wait[1]}, 1;" if wait else "nanosleep.u32 0;")

    def __str__(self) -> str:
        return f"line {self.ptx.count(chr(10), 0, self.match.start()) + 1}: {' '.join(self.match[0].split())}"


def failure(device, ptx, a, b, seed=0):
    """What the simulator says of the module, or None if it runs."""
    module = device.folder / "mutant.ptx"
    module.write_text(ptx)
    try:
        device.run(module, a=a, b=b, outputs=["c"], flags=["--seed", seed])
    except KernelError as error:
        return str(error)
    return None


def is_noticed(device, site, inputs):
    runs = (failure(device, site.removed(), a, b, seed) for seed in range(SEEDS) for a, b in inputs)
    report = next(filter(None, runs), None)
    assert report is None or REPORT.search(report), f"{site} gives another error: {report}"
    return report is not None


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_every_removal_is_reported(tmp_path, rng, target):
    device = Device("sim", target, tmp_path)
    ptx = device.compile(EXAMPLES / "gemm/gemm.tkw").read_text()
    # Enough tiles and steps for the grid and the rings to wrap. Rows of 391 elements take the general variant. After a
    # lone step, all of the previous tile's result is still to be sent.
    shapes = [(500, 264, 392), (500, 264, 391), (768, 512, 64), (768, 512, 328)]
    inputs = [(rng.standard_normal((m, k)), rng.standard_normal((n, k))) for m, n, k in shapes]
    for a, b in inputs:
        assert failure(device, ptx, a, b) is None
    sites = [Site(ptx, match) for match in SYNCHRONISATION.finditer(ptx)]
    assert sites
    missed = [
        site for site in sites if not site.match[0].startswith(WARP_BARRIER) and not is_noticed(device, site, inputs)
    ]
    found = [(site.variant, ".".join(site.match[0].split(".")[:2])) for site in missed]
    assert found == [entry[:2] for entry in REDUNDANT[target]], "\n".join(map(str, missed))
