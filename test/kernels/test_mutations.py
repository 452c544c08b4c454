"""Removes each barrier, wait and fence from the GEMM's PTX in turn. The simulator must notice, or we must know why not.

This shows both that the simulator sees what it should and that the compiler emits no synchronisation without a reason.
"""

import re
from collections import Counter
from dataclasses import dataclass

import pytest
from harness import EXAMPLES, Device, KernelError

SYNCHRONISATION = re.compile(
    r"\b(?:bar\.|barrier\.|fence\.|membar|mbarrier\.(?:arrive|try_wait|test_wait)|wgmma\.(?:fence|commit|wait)"
    r"|tcgen05\.(?:fence|wait|commit)|griddepcontrol\.wait|cp\.async\.(?:bulk\.)?(?:commit|wait|mbarrier))[^;\n]*;"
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
# On Blackwell: at most so many of an instruction, and why.
DRAINED = "a later commit, which the block waits for, shows that the ring's last arrivals have landed"
TURNS = "scores and weights go back and forth, and the next hand-over the other way orders the slot as well"
NO_GLOBAL = "the issuer touches no global memory"
REDUNDANT_ON_BLACKWELL = {
    ("sm_120a", "gemm"): [],
    ("sm_120a", "attention"): [],
    ("sm_100a", "gemm"): [(1, "mbarrier.try_wait", DRAINED), (1, "griddepcontrol.wait", NO_GLOBAL)],
    ("sm_100a", "attention"): [
        (1, "griddepcontrol.wait", NO_GLOBAL),
        (2, "mbarrier.try_wait", DRAINED),
        (4, "mbarrier.try_wait", TURNS),
        (3, "tcgen05.fence::after_thread_sync", TURNS),
        (3, "tcgen05.fence::before_thread_sync", TURNS),
        (2, "tcgen05.wait::ld", TURNS),
    ],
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


def failure(device, ptx, arguments, seed=0):
    """What the simulator says of the module, or None if it runs."""
    module = device.folder / "mutant.ptx"
    module.write_text(ptx)
    try:
        device.run(module, **arguments, flags=["--seed", seed])
    except KernelError as error:
        return str(error)
    return None


def is_noticed(device, site, inputs):
    runs = (failure(device, site.removed(), each, seed) for seed in range(SEEDS) for each in inputs)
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
    inputs = [
        {"a": rng.standard_normal((m, k)), "b": rng.standard_normal((n, k)), "outputs": ["c"]} for m, n, k in shapes
    ]
    for each in inputs:
        assert failure(device, ptx, each) is None
    sites = [Site(ptx, match) for match in SYNCHRONISATION.finditer(ptx)]
    assert sites
    missed = [
        site for site in sites if not site.match[0].startswith(WARP_BARRIER) and not is_noticed(device, site, inputs)
    ]
    found = [(site.variant, ".".join(site.match[0].split(".")[:2])) for site in missed]
    assert found == [entry[:2] for entry in REDUNDANT[target]], "\n".join(map(str, missed))


def blackwell_case(rng, name, target):
    """Small tiles, and enough of them for every ring to wrap. The last step of attention is ragged."""
    if name == "gemm":
        arguments = {"a": rng.standard_normal((1536, 192)), "b": rng.standard_normal((64, 192)), "outputs": ["c"]}
        pairs = "cluster M by 2;" if target == "sm_100a" else ""
        return "gemm/gemm.tkw", {"BM": 128, "BN": 64, "BK": 64}, f"stages K = 2; {pairs}", [arguments]
    q, k, v = (rng.standard_normal((1, 1, rows, 32)) for rows in (768, 300, 300))
    arguments = {"q": q, "k": k, "v": v, "scale": 0.25, "outputs": ["o"]}
    # With one step, the producer can get whole workgroups ahead.
    short = {**arguments, "q": rng.standard_normal((1, 1, 3072, 32)), "k": k[:, :, :40], "v": v[:, :, :40]}
    return "attention/attention.tkw", {"D": 32, "E": 32, "BM": 128, "BN": 64}, "stages N = 2;", [arguments, short]


@pytest.mark.parametrize(("target", "name"), REDUNDANT_ON_BLACKWELL)
def test_every_removal_is_reported_on_blackwell(tmp_path, rng, target, name):
    example, defines, schedule, inputs = blackwell_case(rng, name, target)
    device = Device("sim", target, tmp_path)
    source = (EXAMPLES / example).read_text().rstrip().removesuffix("}") + f"schedule {{ {schedule} }} }}"
    ptx = device.compile(source, defines=defines).read_text()
    assert not any(failure(device, ptx, each) for each in inputs)
    sites = [Site(ptx, match) for match in SYNCHRONISATION.finditer(ptx)]
    sites = [site for site in sites if site.variant == 0 and not site.match[0].startswith(WARP_BARRIER)]
    assert len(sites) > 10
    missed = [site for site in sites if not is_noticed(device, site, inputs)]
    found = Counter(".".join(site.match[0].removesuffix(";").split(".")[:2]) for site in missed)
    redundant = Counter(start for count, start, _ in REDUNDANT_ON_BLACKWELL[target, name] for _ in range(count))
    assert found <= redundant, "\n".join(map(str, missed))
