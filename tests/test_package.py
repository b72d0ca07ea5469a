"""The package as a whole: imports, the manual's examples, and installing it."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import infocomp as ic

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"checks", "numerics", "quantities", "result"},
    {"laws", "protocol", "rungs", "parallel"},
    {"classes", "sampling", "models"},
    {"estimators", "paths"},
    {"diagnostics", "selection", "guarantees"},
    {"plots"},
]
# A PyMC distribution may be passed wherever a SciPy one may, and only `sampling` can read it.
UPWARD = {("laws/families.py", "sampling")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    level = {name: i for i, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "infocomp").rglob("*.py"):
        relative = path.relative_to(ROOT / "infocomp")
        part = relative.parts[0].removesuffix(".py")
        for library, *inside in imports(path):
            assert part == "sampling" or library not in ("pymc", "pytensor", "nutpie", "bambi"), relative
            if library == "infocomp":
                assert level[inside[0]] <= level[part] or (relative.as_posix(), inside[0]) in UPWARD, (relative, inside)


def test_heavy_libraries_load_only_when_needed():
    code = (
        "import sys, infocomp as ic; heavy = {'pymc', 'pytensor', 'arviz', 'scipy.stats'}; print(heavy & "
        "set(sys.modules));"
        "ic.summary(ic.gibbs(ic.Histograms(), [1.5, 2.25, 7.1])); print(heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()", "set()"]


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.rst").read_text()
    assert [name for name in ic.__all__ if not re.search(rf"\.{name}$", reference, re.MULTILINE)] == []


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
@pytest.mark.parametrize(
    "page", [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(p)], ids=lambda p: p.name
)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(compile(examples(page), page.name, "exec"), namespace)
    plt.close("all")
    assert ic.summary(namespace["fit"])["reliable"].all()


def test_the_quick_start_script(tmp_path):
    printed = subprocess.check_output([sys.executable, ROOT / "notebooks" / "quickstart.py"], cwd=tmp_path, text=True)
    assert re.search(r"λ = 4 .* True", printed)
    assert plt.imread(tmp_path / "quickstart.png").std() > 0


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_readme(source, tmp_path):
    uv, python = os.environ.get("UV") or shutil.which("uv"), tmp_path / "env" / "bin" / "python"
    if source == "wheel":
        subprocess.run([uv, "build", "--wheel", "--out-dir", tmp_path], cwd=ROOT, check=True)
    subprocess.run([uv, "venv", "--python", sys.executable, tmp_path / "env"], cwd=ROOT, check=True)
    requirement = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([uv, "pip", "install", "--python", python, requirement], cwd=ROOT, check=True)
    # With no way to write beside the package, Numba must cache elsewhere. A file in the folder's place stops even root.
    for folder in {path.parent for path in next((tmp_path / "env").rglob("infocomp/py.typed")).parent.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    code = examples(ROOT / "README.md") + "\nfit.to_netcdf('fit.nc')"
    printed = subprocess.check_output(
        [python, "-c", code], cwd=tmp_path, text=True, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    )
    assert "log_z" in printed
    assert list((tmp_path / "cache").rglob("*.nbi"))
