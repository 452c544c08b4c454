"""`%%tkw`, reports and progress, in a shell of IPython's."""

import html
import importlib
import re
import shutil

import numpy as np
import pytest

import tkw

shells = pytest.importorskip("IPython.core.interactiveshell")
capture_output = pytest.importorskip("IPython.utils.capture").capture_output

SOURCE = """kernel scale<BY = 2>(x: f32[M, N], out y: f32[M, N]) {
  tune BN in {128, 64, 32};
  workgroup N by BN, M;
  y = BY * x; // "<b>"
}
program twice(x: f32[M, N], out y: f32[M, N]) { temp t: f32[M, N]; scale(x, t); scale(t, y); }
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    settings = importlib.import_module("traitlets.config").Config(HistoryManager={"enabled": False})
    shell = shells.InteractiveShell.instance(config=settings, user_ns={"x": np.ones((2, 30), np.float32)})
    shell.run_cell("%load_ext tkw").raise_error()
    yield shell
    shell.restore_sys_module_state()
    shells.InteractiveShell.clear_instance()


def outputs_of(shell, cell):
    with capture_output() as captured:
        shell.run_cell(cell).raise_error()
    return captured.outputs


def test_a_cell_defines_its_kernels(shell):
    outputs_of(shell, "%%tkw\n" + SOURCE)
    outputs_of(shell, "%%tkw other -D BY=5\n" + SOURCE)
    assert [shell.ev(f"{name}(x)[0, 0]") for name in ("scale", "twice", "other.scale")] == [2, 4, 5]


def test_options_are_quoted_as_in_a_shell(shell):
    outputs_of(shell, """%%tkw -D "BY=2 + 3" --target='sm_80'  # Five times.\n""" + SOURCE)
    assert shell.ev("scale(x)[0, 0]") == 5


def test_an_error_shows_the_line_of_the_cell_and_no_python(shell):
    with capture_output() as captured:
        result = shell.run_cell("%%tkw\nkernel k(out y: f32[]) {\n  y = nothing;\n}")
    assert isinstance(result.error_in_exec, tkw.CompileError)
    assert captured.stdout.startswith("<source>:3:7: error: unknown name `nothing`")
    assert "Traceback" not in captured.stdout


def test_a_report_shows_as_a_page(shell):
    kernel, program = outputs_of(shell, "%%tkw --explain --target sm_80\n" + SOURCE)
    assert kernel.data["text/plain"].startswith("scale on sm_80")
    assert ("no spills" in kernel.data["text/plain"]) or not shutil.which("ptxas")
    assert program.data["text/plain"].startswith("twice on sm_80")
    (launch,) = outputs_of(shell, "display(twice.explain(x))")
    assert "2, in 2 launches" in launch.data["text/plain"]
    page = re.fullmatch(r'<iframe [^>]* srcdoc="([^"<>]*)"></iframe>', launch.data["text/html"])[1]
    assert html.unescape(page) == shell.ev("twice.explain(x).page")


def test_tuning_keeps_one_bar_up_to_date(shell):
    outputs_of(shell, "%%tkw\n" + SOURCE)
    first, *later = outputs_of(shell, "tuning = scale.tune(x, budget=600)")
    trials = len(shell.ev("tuning.trials"))
    assert [(each.update, each.transient) for each in later] == [(True, first.transient)] * (trials - 1)
    assert later[-1].data["text/html"].startswith(f'<progress value="{trials}" max="{trials}">')
    assert outputs_of(shell, "tuning = scale.tune(x, progress=False)") == []
