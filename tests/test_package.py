"""The package as a whole: imports, the manual's examples, and installing it."""

import ast
import graphlib
import inspect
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
RELEASE = "b38bbd6"
# Each part may import only those before it.
LAYERS = [
    *("checks", "numerics", "laws", "core", "format", "samplers", "frontend", "inputs", "classes", "binding"),
    *("estimators", "paths", "diagnostics", "selection", "guarantees", "plots"),
]


def imports(path):
    """Those inside functions, and those only for type checkers, too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules():
    """Each module's name, with all that it imports."""
    files = (ROOT / "infocomp").rglob("*.py")
    return {".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports(path)) for path in files}


def test_imports_point_one_way_and_form_no_circle():
    found, graph = modules(), {}
    for module, names in found.items():
        part = module.split(".")[1]
        for library, *inside in (name.split(".") for name in names):
            assert part == "frontend" or library not in ("pymc", "pytensor", "bambi", "formulae"), module
            assert library != "nutpie" or module == "infocomp.samplers.callback"
            assert library != "infocomp" or LAYERS.index(inside[0]) <= LAYERS.index(part), (module, inside)
        graph[module] = {name if name in found else name.rpartition(".")[0] for name in names} & found.keys()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(found)


def test_only_format_knows_the_groups_of_a_fit():
    groups = set(re.findall(r"`(\w+)`", re.sub(r"(?m)^\|(.*?)\|.*$", r"\1", groups_table())))
    assert {"posterior", "complexity", "model"} <= groups
    for path in (ROOT / "infocomp").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())) if path.parent.name != "format" else ():
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                # Settings and tables have keys of their own.
                assert node.slice.value not in groups - {"members", "mean", "weights"}, (path, node.lineno)
            assert getattr(node, "attr", "") not in ("children", "to_dataset"), (path, node.lineno)


def groups_table():
    text = (ROOT / "docs" / "format.md").read_text().split("## Groups")[1].split("##")[0]
    return "\n".join(line for line in text.splitlines() if line.startswith("|"))


def test_every_option_is_in_its_functions_signature():
    functions = [getattr(owner, name) for owner in (ic, ic.bounds) for name in owner.__all__]
    open_ended = {
        function.__name__
        for function in filter(inspect.isfunction, functions)
        if any(p.kind == p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    }
    # Its keywords are the names of a family's parameters.
    assert open_ended == {"upper_discretisation"}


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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
def test_the_examples_of_the_last_release_still_run(tmp_path, monkeypatch):
    """But for the one that the changelog says to upgrade."""
    subprocess.run(f"git archive {RELEASE} README.md docs | tar -x -C {tmp_path}", shell=True, cwd=ROOT, check=True)
    monkeypatch.chdir(tmp_path)
    pages = [page for page in tmp_path.rglob("*.md") if examples(page) and page.name != "extend.md"]
    assert len(pages) >= 7
    for page in pages:
        exec(compile(examples(page), page.name, "exec"), {})
        plt.close("all")


@pytest.mark.slow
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
