"""Simulation studies, in one process and on several."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.array as da
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, QUIET, Q

FAMILY = ic.Candidates(MEMBERS, PRIOR)
BINS = ic.Histograms(4, support=(0, 1))


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as found,
    ):
        yield found


def assert_risk(study, name, expected, cap):
    assert (study[f"{name}_mcse"] < cap).all()
    assert (np.abs(study[name].values.squeeze() - expected) < 4 * study[f"{name}_mcse"].values.squeeze()).all()


def test_the_risks_of_the_reference_table():
    study = ic.simulate(FAMILY, Q, n=6, lam=2, estimator=["mdl", "gibbs"], repeats=20_000, **QUIET)
    assert_risk(study, "risk", [0.06075850708, 0.08087285661], 5e-4)
    assert (study["risk_log_form"] < study["bound"]).all()
    assert study["bound"].sel(estimator="mdl").item() == pytest.approx(0.5570354358)


@pytest.mark.parametrize("family", [stats.norm, stats.laplace])
def test_many_repeats_at_once_equal_one_by_one(family):
    net = ic.Net(family, loc=np.linspace(-2, 2, 201))
    options = {"n": [5, 40], "lam": 2, "bound": False, **QUIET}
    fast = ic.simulate(net, stats.norm(), repeats=2000, **options)
    slow = ic.simulate(ic.Union({"net": net}), stats.norm(), repeats=60, draws=8, **options)
    for name in ("risk", "excess"):
        assert (np.abs(fast[name] - slow[name]) < 4 * np.hypot(fast[f"{name}_mcse"], slow[f"{name}_mcse"])).all()
    if family is stats.norm:
        assert_risk(fast.sel(n=40), "risk_log_form", 3 / 80, 1e-3)


def line(n, rng):
    x = rng.choice([-1.0, 1.0], n)
    return x, stats.norm(0.5 * x)


@pytest.mark.parametrize("held", [False, True], ids=["constant response", "response in pm.Data"])
@pytest.mark.slow
def test_a_pymc_regression_is_compiled_once(monkeypatch, held):
    from infocomp.frontend import build

    with pm.Model() as model:
        response = pm.Data("response", np.zeros(3)) if held else np.zeros(3)
        pm.Normal("y", pm.Normal("b") * pm.Data("x", np.ones(3)), observed=response)
    real, calls = build.compile_target, []
    monkeypatch.setattr(build, "compile_target", lambda *args: calls.append(1) or real(*args))
    n = np.array([10, 60])
    study = ic.simulate(model, line, n=n, lam=2, repeats=40, bound=False, **QUIET)
    precision = 1 + n / 2
    assert_risk(study, "risk_log_form", (1 / precision + (n / 4 + 0.25) / precision**2) / 2, 0.02)
    assert len(calls) == 1
    assert ic.bounds.resolvability(model, line, n=60, lam=2) == pytest.approx(
        2 / 60 * (np.log(31) + 0.25 * 30 / 31) / 2, abs=1e-4
    )


def test_results_do_not_depend_on_the_workers(client):
    options = {"n": [20, 80], "lam": 2, "estimator": ["gibbs", "mdl"], "repeats": 6, **QUIET}
    alone = ic.simulate(BINS, stats.beta(2, 2), **options)
    assert (alone["risk_log_form"] < alone["bound"]).all()
    with ThreadPoolExecutor(3) as threads:
        for executor in (threads, client):
            xr.testing.assert_identical(ic.simulate(BINS, stats.beta(2, 2), executor=executor, **options), alone)


class Fragile:
    """A regression truth that ends its process, or raises, on some samples while a file exists."""

    def __init__(self, flag, kill):
        self.flag, self.kill = flag, kill

    def __call__(self, n, rng):
        x = rng.normal(size=(n, 1))
        if x[0, 0] > 1.3 and os.path.exists(self.flag):
            if self.kill:
                os._exit(1)
            raise RuntimeError("no sample today")
        return x, stats.norm(x[:, 0])


@pytest.mark.parametrize("kill", [False, True])
def test_failures_are_counted_and_retried(kill, tmp_path):
    model, truth = ic.LinearRegression([[1.0]]), Fragile(tmp_path / "flag", kill)
    options = {"n": 20, "repeats": 30, "bound": False, "random_seed": 1, "progressbar": False}
    whole = ic.simulate(model, truth, **options)
    truth.flag.touch()
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.warns(ic.ReliabilityWarning, match="gave no result"),
    ):
        partial = ic.simulate(model, truth, executor=pool if kill else None, checkpoint=tmp_path / "study", **options)
    assert 0 < partial["failed"].item() == 30 - len(list((tmp_path / "study").glob("*.npy"))) < 30
    truth.flag.unlink()
    xr.testing.assert_identical(ic.simulate(model, truth, checkpoint=tmp_path / "study", **options), whole)
    for other, changed in (
        (model, {"n": 21}),
        (model, {"random_seed": 3}),
        (ic.LinearRegression([[1.0]], scale=2), {}),
    ):
        with pytest.raises(ValueError, match=f"another .*{next(iter(changed), 'model')}"):
            ic.simulate(other, truth, checkpoint=tmp_path / "study", **options | changed)


def test_a_killed_study_resumes(tmp_path):
    call = (
        "ic.simulate(ic.Histograms(4, support=(0, 1)), stats.beta(2, 2), n=50, repeats=80, random_seed=0, "
        "checkpoint={!r})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", "import infocomp as ic; from scipy import stats; " + call.format(str(tmp_path))]
    ) as process:
        while len(list(tmp_path.glob("*.npy"))) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.npy")}
    assert 3 <= len(kept) < 80
    xr.testing.assert_identical(eval(call.format(str(tmp_path))), eval(call.format(None)))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_dask_arrays_are_reduced_chunk_by_chunk(client):
    x = stats.beta(2, 3).rvs(30_000, random_state=0)
    symbols = ic.MarkovSource([[0.8, 0.2], [0.4, 0.6]]).rvs(5000, 0) + 3
    for model, data, tolerance in (
        (ic.Histograms("equal"), x, 1e-6),
        (ic.Histograms(support=(0, 1), cells=64), x, 1e-6),
        (ic.PiecewisePolynomials(support=(0, 1), cells=16), x, 0.05),
        (ic.PiecewisePolynomials(), x, 5),
        (ic.Histograms(), np.round(x, 2), 1),
        (ic.ContextTrees(4), symbols, 1e-8),
        (ic.MarkovChains(3), symbols, 1e-8),
    ):
        whole = ic.gibbs(model, data, draws=1)
        with client.as_current():
            chunks = ic.gibbs(model, da.from_array(data, ((2, 1, 997, data.size - 1000),)), draws=1)
        assert float(chunks["complexity"]["log_z"]) == pytest.approx(float(whole["complexity"]["log_z"]), abs=tolerance)
        assert chunks.attrs["fingerprint"] == whole.attrs["fingerprint"]
    with pytest.raises(ValueError, match=r"1 missing.*position 30000"):
        ic.mdl(ic.Histograms(), da.from_array(np.r_[x, np.nan], 7000))
