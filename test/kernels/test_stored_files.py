"""A module and a tuning record that the first release wrote still open whole. Neither file may be made again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import KernelError, bindings, tkwc

DATA = Path(__file__).parent / "data"
SOURCE, MODULE, RECORD = DATA / "stored.tkw", DATA / "released.ptx", DATA / "released.tuning.json"


@pytest.mark.parametrize("compiled", ["sim-sm_90a", "cuda-sm_90a"], indirect=True)
@pytest.mark.parametrize("order", "CF", ids=["fast variant", "general variant"])
def test_a_module_runs(compiled, rng, order):
    a, b = (np.asarray(rng.integers(-3, 4, shape), np.float16, order) for shape in [(72, 16), (24, 16)])
    c = np.ones((72, 24))
    np.testing.assert_array_equal(compiled.run(MODULE, outputs=["c"], a=a, b=b, c=c), c + a @ b.T / 2)
    with pytest.raises(KernelError, match="fail `assume` scale > 0"):
        compiled.run(MODULE, outputs=["c"], a=a, b=b, c=c, scale=-1)


def test_a_record_is_followed_and_kept(tmp_path):
    """Its `store_late` has no effect beside its `persistent`, which must not pass for a misspelling."""
    [entry] = json.loads(RECORD.read_text())["entries"]
    launch = [SOURCE, "--device", "sim", *bindings("--size", entry["extents"])]
    result = tkwc("check", *launch, "--tuning", RECORD)
    assert (result.returncode, result.stderr) == (0, "")
    symbols = {name: int(value) for name, value in re.findall(r"(B\w)=(\d+)", result.stdout)}
    assert symbols.items() <= entry["settings"].items()
    # The solver may choose those tiles by itself, so another record shows that it is the file that decides.
    other = tmp_path / "other.json"
    other.write_text(RECORD.read_text().replace('"BN":16', '"BN":8'))
    assert "BN=8" in tkwc("check", *launch, "--tuning", other).stdout

    copy = shutil.copy(RECORD, tmp_path)
    assert tkwc("tune", *launch, "-D", "NEGATE=true", "--budget", "1e-9", "-o", copy).returncode == 0
    old, new = json.loads(Path(copy).read_text())["entries"]
    assert (old, new["defines"]) == (entry, {"NEGATE": "true"})
