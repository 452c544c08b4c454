"""TKW as its users get it, from outside the checkout. The programs are those in the manual."""

import importlib
import os
import re
import shutil
import subprocess
import sys

import pytest


def run(*words, **options):
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """An install that has been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(root, gemm, tmp_path):
    folder = tmp_path / "a project"
    folder.mkdir()
    shutil.copy(gemm, folder)
    page = (root / "docs/embedding.md").read_text() + (root / "docs/python.md").read_text()
    for name, code in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page, re.DOTALL | re.MULTILINE):
        (folder / name).write_text(code)
    return folder


def test_a_cmake_project(prefix, project, build_dir):
    with (project / "gemm.tkw").open("a") as source:
        source.write('import "extra.tkw";\n')
        source.write("kernel new(out class: f32[], stream: i32 = EXTRA, int: f32 = inf) { class = stream + int; }\n")
    (project / "extra.tkw").write_text("const EXTRA = 1;")
    build = project / "build"
    run("cmake", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror")
    run("cmake", "--build", build, "--parallel", 2)
    assert run(build / "just_in_time") == run(build / "ahead_of_time") == "c[0] = 48\n"

    assert "// tkw fallback" in (build / "ahead_of_time.tkw/gemm.tkw.h").read_text()
    assert "libtkw.so" not in run("ldd", build / "ahead_of_time")
    assert f"{build_dir}/" not in run("ldd", build / "just_in_time")
    (project / "extra.tkw").write_text("const EXTRA = 2;")
    run("cmake", "--build", build)
    assert "int32_t stream_ = 2" in (build / "ahead_of_time.tkw/gemm.tkw.h").read_text()


def test_a_programs_workspace_in_cpp(root, prefix, tmp_path):
    folder, lib = root / "test/package/programs", prefix / "lib"
    run(prefix / "bin/tkwc", folder / "twice.tkw", "--emit=header", "--target=sm_90a", cwd=tmp_path)
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", f"-I{prefix}/include", f"-Wl,-rpath,{lib}"]
    run("c++", *flags, folder / "workspace.cpp", lib / "libtkw_runtime.so", cwd=tmp_path)
    assert run(tmp_path / "a.out").splitlines() == [
        "4",
        "4",
        "the workspace has 4351 bytes, but with these arguments twice needs 4352: 0",
        "argument 'x' of twice overlaps the workspace: 0",
    ]


def test_the_headers_are_c(prefix):
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    run("cc", *strict, f"-I{prefix}/include", "-x", "c", prefix / "include/tkw/compiler.h")


def test_the_libraries_show_only_the_c_interface(prefix):
    for library in "libtkw.so", "libtkw_runtime.so":
        symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib" / library).split()
        assert symbols
        assert [symbol for symbol in symbols if not symbol.startswith("tkw_")] == []
        assert not re.search("LLVM|libcuda|libstdc", run("ldd", prefix / "lib" / library))


def test_the_installed_python_package(prefix, project):
    assert run(sys.executable, "call.py", cwd=project, env={**os.environ, "PYTHONPATH": prefix / "python"}) == "48.0\n"


@pytest.mark.parametrize("first", ["tkw", "torch"])
def test_either_order_of_imports(first):
    """The one that comes first must not bring a libstdc++ that is too old for the other."""
    pytest.importorskip("torch")
    program = f"""
import {first}, tkw, torch
print(tkw.compile("kernel k(x: f32[N], out y: f32[]) {{ y = sum(x, N); }}").k(torch.ones(3)).item())"""
    assert run(sys.executable, "-c", program) == "3.0\n"


def test_the_oldest_nanobind_that_is_allowed(root, prefix, project, tmp_path):
    oldest = re.search(r'"nanobind>=([\d.]+)"', (root / "pyproject.toml").read_text())[1]
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path / "site", f"nanobind=={oldest}")
    build = tmp_path / "build"
    found = [f"-Dnanobind_DIR={tmp_path}/site/nanobind/cmake", f"-DPython_EXECUTABLE={sys.executable}"]
    run("cmake", "-S", root / "tools/python", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *found)
    run("cmake", "--build", build, "--parallel", 2)
    assert run(sys.executable, "call.py", cwd=project, env={**os.environ, "PYTHONPATH": build / "python"}) == "48.0\n"


@pytest.mark.parametrize("llvm", [None, "18.1.8", "22.1.8"])
def test_a_machine_without_this_llvm_gets_a_toolchain(root, tmp_path, monkeypatch, llvm):
    pytest.importorskip("scikit_build_core")
    monkeypatch.syspath_prepend(root / "tools")
    monkeypatch.chdir(root)
    monkeypatch.setenv("CXX", "c++")
    backend = importlib.import_module("tkw_build.backend")
    monkeypatch.setattr(backend, "SYSTEM", [tmp_path])
    for need in backend.LIBRARIES if llvm else []:
        (tmp_path / need.found_as).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / need.found_as).write_text(f'set(PACKAGE_VERSION "{llvm}")')
    for hook in backend.get_requires_for_build_wheel, backend.get_requires_for_build_editable:
        assert any(name.startswith("py-rattler") for name in hook()) == (llvm != "22.1.8")


@pytest.mark.usefixtures("build_dir")
def test_a_wheel_from_a_git_url(root, project, tmp_path):
    if not (root / ".git").exists():
        pytest.skip("this is not a git checkout")
    # This builds the committed tree again, so it does without optimisation.
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    quick = ["--config-settings=cmake.build-type=None", "--config-settings=cmake.define.TKW_PRECOMPILE_HEADERS=ON"]
    run(
        *pip,
        "wheel",
        "--no-build-isolation",
        "--no-deps",
        "--no-cache-dir",
        *quick,
        "-w",
        tmp_path,
        f"git+file://{root}",
    )
    site = tmp_path / "site"
    run(*pip, "install", "--no-index", "--target", site, *tmp_path.glob("tkw-*.whl"))

    assert run(sys.executable, "call.py", cwd=project, env={**os.environ, "PYTHONPATH": site}) == "48.0\n"
    sizes = ["--size", "M=17", "--size", "N=23", "--size", "K=32"]
    assert run(site / "bin/tkwc", "check", "gemm.tkw", *sizes, cwd=project).startswith("ok")
    assert (site / "tkw/py.typed").exists()
    assert (site / "tkw/_native.pyi").exists()

    package = run(sys.executable, "-m", "tkw", "--cmake-dir", env={**os.environ, "PYTHONPATH": site}).strip()
    run("cmake", "-S", project, "-B", project / "build", f"-Dtkw_DIR={package}")
    run("cmake", "--build", project / "build")
    assert run(project / "build/just_in_time") == run(project / "build/ahead_of_time") == "c[0] = 48\n"
