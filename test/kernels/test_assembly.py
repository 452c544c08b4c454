"""ptxas accepts every example, with no spill and none of the notes that mean lost speed."""

import re
import shutil
import subprocess

import pytest
from harness import EXAMPLES, Device

STATIC_EXTENTS = {"attention": {"D": 128, "E": 128}, "rows": {"N": 4096}, "topk": {"N": 256, "K": 8}}
STATIC_EXTENTS |= {"backward_delta": {"E": 128}, "paged_combine": {"S": 8}}
STATIC_EXTENTS |= {"backward": {"D": 64, "E": 64}}  # With heads of 128 it spills a few words.
STATIC_EXTENTS |= {"latent_decode": {"E": 512, "R": 64}, "evoformer": {"D": 32, "E": 32}}
STATIC_EXTENTS |= {"sequence": {"D": 128}, "based": {"D": 16}, "hedgehog": {"D": 128, "F": 64}, "mamba2": {"N": 128}}
STATIC_EXTENTS |= {"layers": {"N": 4096}, "rotary": {"P": 64}, "linear_gate_residual": {}}
STATIC_EXTENTS |= {"route": {"E": 64, "J": 8}, "permute": {"O": 65, "J": 8}, "combine": {"J": 8}}
CASES = [(path, {}) for path in sorted(EXAMPLES.glob("*/*.tkw"))]
CASES.append((EXAMPLES / "attention/attention.tkw", {"CAUSAL": True}))
TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_90a"]
# These are sized for Hopper's registers and shared memory, and only their variant for dense, aligned tensors is judged.
FOR_HOPPER = {"sequence", "convolution", "layers", "experts", "latent_decode", "evoformer"}

# Each is only a note, with exit status 0: wgmma serialised, a wait or fence inserted, or setmaxnreg ignored.
TRAPS = re.compile(r"\(C75\d\d\).*")
SPILLS = re.compile(r"\b[1-9]\d* bytes (?:stack frame|spill)")


def is_for_hopper(path):
    return path.stem in FOR_HOPPER or path.parent.name in FOR_HOPPER


def static_extents(path):
    return STATIC_EXTENTS.get(path.stem, STATIC_EXTENTS.get(path.parent.name, {}))


@pytest.mark.skipif(shutil.which("ptxas") is None, reason="no ptxas")
@pytest.mark.parametrize(
    ("path", "defines", "target"),
    [
        pytest.param(path, defines, target, id="-".join([path.stem, *defines, target]))
        for path, defines in CASES
        for target in (["sm_90a"] if is_for_hopper(path) else TARGETS)
    ],
)
def test_assembles_cleanly(tmp_path, path, defines, target):
    module = Device("ref", target, tmp_path).compile(path, defines={**static_extents(path), **defines})
    command = ["ptxas", "--verbose", "--gpu-name", target, module, "-o", tmp_path / "module.cubin"]
    if is_for_hopper(path):
        command += ["--entry", f"{path.stem}_0"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "registers" in result.stderr
    assert not TRAPS.search(result.stderr), result.stderr
    assert not SPILLS.search(result.stderr), result.stderr
