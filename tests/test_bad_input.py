"""Awkward input gives the right result, and bad input an error in our own words that names the cause."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, Q, X

pytestmark = pytest.mark.filterwarnings("ignore::infocomp.SelectionWarning")
FAMILY = ic.Candidates(MEMBERS, PRIOR)
COUNTS = np.random.default_rng(0).poisson(3, 40)
CLASSES = {
    "net": ic.Net(stats.poisson, mu=[2, 3, 4]),
    "countable": ic.Countable(stats.poisson, stats.geom(0.5)),
    "simplex": ic.Simplex(),
    "histogram": ic.Histograms(),
    "equal": ic.Histograms("equal"),
    "polynomial": ic.PiecewisePolynomials(),
    "chain": ic.MarkovChains(2),
    "tree": ic.ContextTrees(2),
    "regression": ic.LinearRegression(np.ones(40)),
    "union": ic.Union({"a": ic.Simplex(), "b": ic.Net(stats.poisson, mu=[3])}),
}
QUICK = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = [
    list,
    tuple,
    read_only,
    lambda x: x.astype("float32"),
    lambda x: x.astype("uint8"),
    lambda x: x.astype(object),
    lambda x: x.astype(">f8"),
    lambda x: np.repeat(x, 2)[::2],
    lambda x: x[:, None],
    np.ma.masked_array,
    xr.DataArray,
    pd.DataFrame,
    lambda x: pd.Series(x, index=x[::-1]),
    lambda x: pd.Series(x, dtype="Int64"),
    lambda x: pd.Series(x, dtype="Float32"),
    lambda x: pd.Series(x, dtype="category"),
    lambda x: pd.Series(x, dtype="int64[pyarrow]"),
]


@pytest.mark.parametrize("name", CLASSES)
def test_data_as_users_hold_it(name):
    expected = ic.gibbs(CLASSES[name], COUNTS, lam=2, draws=2, random_seed=0)
    for form in FORMS:
        data = form(COUNTS)
        fit = ic.gibbs(CLASSES[name], data, lam=np.float32(2), draws=np.int8(2), random_seed=0)
        xr.testing.assert_equal(fit["complexity"], expected["complexity"])
        assert (
            fit.attrs["fingerprint"]
            == expected.attrs["fingerprint"]
            == ic.gibbs(CLASSES["net"], COUNTS).attrs["fingerprint"]
        )
        np.testing.assert_array_equal(np.ravel(data), COUNTS)


@pytest.mark.parametrize("name", CLASSES)
def test_missing_and_empty_data(name):
    gap = np.arange(40) == 7
    for data in (
        np.where(gap, np.nan, COUNTS),
        np.where(gap, np.inf, COUNTS),
        np.ma.masked_array(COUNTS, gap),
        pd.Series(COUNTS, dtype="Int64").mask(gap),
    ):
        with pytest.raises(ValueError, match=r"1 missing .* position 7"):
            ic.gibbs(CLASSES[name], data)
        assert ic.mdl(CLASSES[name], data, nan_policy="omit").attrs["n"] == 39
    with pytest.raises(ValueError, match="empty"):
        ic.gibbs(CLASSES[name], [])


@pytest.mark.parametrize("lam", [0, -1, np.nan, np.inf, "2", None, True, [1, 2], 1j, 1e300])
def test_bad_lambda(lam):
    for call in (ic.gibbs, ic.mdl, ic.variational):
        with pytest.raises((TypeError, ValueError), match="lam"):
            call(FAMILY, X, lam=lam)
    with pytest.raises((TypeError, ValueError), match="lam"):
        ic.path(FAMILY, X, lam=np.array([1, lam], dtype=object))


@pytest.mark.filterwarnings("ignore:Members beyond")
@pytest.mark.parametrize("lam", [1e-12, 1e-4, 1e6, 1e12])
@pytest.mark.parametrize("name", CLASSES)
def test_extreme_lambda(name, lam):
    fit, best = (estimator(CLASSES[name], COUNTS, lam=lam, draws=2)["complexity"] for estimator in (ic.gibbs, ic.mdl))
    assert np.isfinite([fit["loss"], fit["log_z"], best["objective"]]).all()
    assert float(fit["objective"]) == pytest.approx(-lam * float(fit["log_z"]), rel=1e-3)
    assert fit["objective"] <= best["objective"] + 1e-3 * abs(best["objective"])


def test_bad_pymc_models():
    def model(observed, covariate=1.0):
        with pm.Model() as built:
            pm.Exponential("y", pm.HalfNormal("rate") * covariate, observed=observed)
        return built

    for bad, cause in (
        (model(None), "nothing observed"),
        (model(np.empty(0)), "empty"),
        (model([1.0, 2.0], np.array([1, np.nan])), "NaN.* position 1"),
        (model([1.0, -2.0]), r"\['y'\].*support"),
        (model([1.0, np.inf]), "finite"),
    ):
        with pytest.raises(ValueError, match=cause):
            ic.gibbs(bad)
    with pytest.raises(TypeError, match="No model"):
        ic.gibbs()
    with pytest.raises(TypeError, match="holds its own data"):
        ic.gibbs(model([1.0]), [1.0])
    with pytest.raises(ValueError, match=r"names 'z'.*\['y'\]"):
        ic.gibbs(model([1.0]), data_weights={"z": 1})


def test_a_fit_knows_its_model_and_covariates():
    def model(labels):
        with pm.Model(coords={"group": labels}) as built:
            mean = pm.Normal("b", dims="group").sum() * pm.Data("x", np.arange(5))
            pm.Normal("y", mean, observed=pm.Data("response", np.arange(5.0)))
        return built

    source = model(["a", "b"])
    fit = ic.gibbs(source, random_seed=0)
    with pytest.raises(ValueError, match="not of this model"):
        ic.predictive(fit, model(["b", "c"]))
    for test_data, cause in (({"y": np.ones(5)}, "no new values for 'x'"), ({"x": [0.5], "y": [1]}, "cannot hold")):
        with pytest.raises(ValueError, match=cause):
            ic.compare({"fit": fit}, models=source, test_data=test_data)
    pm.set_data({"x": np.arange(5)[::-1]}, model=source)
    with pytest.raises(ValueError, match="restore the data"):
        ic.loo(fit, source)
    pm.set_data({"x": [1, 2]}, model=source)
    slope = float(fit["posterior"]["b"].sum("group").mean())
    np.testing.assert_allclose(ic.predictive(fit, source).ppf(0.5), [slope, 2 * slope], atol=0.01)


def test_weights_survive_zarr_and_data_passed_again(tmp_path):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=COUNTS[:20] / 3)
        pm.Normal("b", mu, observed=COUNTS[20:30] / 3)
        fit = ic.gibbs(data_weights={"y": 0.0}, random_seed=0)
    assert not fit.attrs["prior_uses_data"]
    fit.to_zarr(tmp_path / "fit")
    assert ic.loo(xr.open_datatree(tmp_path / "fit", engine="zarr"), model).elpd == pytest.approx(ic.loo(fit).elpd)
    assert ic.loo(fit).elpd_i.values[10:].tolist() == [0] * 20
    best = ic.mdl(CLASSES["histogram"], COUNTS, data_weights=np.arange(40) % 3)
    assert ic.loo(best, CLASSES["histogram"], data=COUNTS).elpd == ic.loo(best, CLASSES["histogram"]).elpd


def test_foreign_future_and_mismatched_fits(tmp_path):
    fit = ic.gibbs(FAMILY, X)
    future = fit.copy()
    future.attrs["format_version"] = 2
    xr.DataTree.from_dict({"posterior": fit["posterior"].to_dataset()}).to_netcdf(tmp_path / "foreign.nc")
    fit.to_netcdf(tmp_path / "fit.nc")
    for bad, cause in (
        (future, "Upgrade"),
        (xr.load_datatree(tmp_path / "foreign.nc"), "not one"),
        (xr.load_dataset(tmp_path / "fit.nc"), "open_datatree"),
        (fit.drop_nodes("complexity"), "lost"),
    ):
        for call in (ic.summary, ic.loo, lambda f: ic.predictive(f, FAMILY)):
            with pytest.raises((TypeError, ValueError), match=cause):
                call(bad)
    for other in (ic.Histograms(), ic.Candidates(MEMBERS[:2]), ic.Candidates(MEMBERS[::-1])):
        with pytest.raises(ValueError, match="not of this model"):
            ic.compute_divergence(fit, other)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("saved/*.nc")), ids=lambda path: path.stem)
def test_fits_saved_by_a_release_still_open(path):
    from tests.saved.make import CASES

    model, make = CASES[path.stem.split("-", 1)[1]]
    old, new = xr.load_datatree(path), make(model)
    pd.testing.assert_index_equal(ic.summary(old).index, ic.summary(new).index)
    assert abs(old["complexity"]["objective"] - new["complexity"]["objective"]).max() < 0.5
    old = ic.at(old, 2, model) if "lam" in old["complexity"].dims else old
    assert np.isfinite(ic.compare({"old": old}, models=model, test_data=[0, 1])["score"]).all()


JUNK = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.sampled_from([10**30, 2**63]),
    st.floats(),
    st.text(max_size=3),
    st.binary(max_size=2),
    st.lists(
        st.one_of(st.floats(), st.none(), st.text(max_size=1), st.lists(st.integers(0, 2), max_size=2)), max_size=4
    ),
    st.dictionaries(st.text(max_size=1), st.integers(0, 1), max_size=2),
    arrays.arrays(
        st.sampled_from(["f4", "i2", "?", "c8", "U2", "M8[D]"]),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
    ),
)
FIT = ic.gibbs(FAMILY, X, lam=2, draws=50, random_seed=0)
PATH = ic.path(FAMILY, X, lam=[1, 3])
CALLS = [
    *((ic.gibbs, {"model": model, "data": COUNTS, "data_weights": None, "draws": 2}) for model in CLASSES.values()),
    (
        ic.mdl,
        {
            "model": FAMILY,
            "data": X,
            "lam": 1,
            "nan_policy": "raise",
            "random_seed": 0,
            "chains": 1,
            "potentials": None,
            "var_names": None,
        },
    ),
    (ic.path, {"model": FAMILY, "data": X, "lam": [1, 2]}),
    (ic.at, {"path": PATH, "lam": 2, "model": FAMILY}),
    (
        ic.select_lambda,
        {"model": FAMILY, "data": X, "lam": [1, 2], "method": "safebayes", "loss": "r-log", "order": "auto", "skip": 0},
    ),
    (ic.summary, {"fit": FIT, "units": "nats"}),
    (ic.compare, {"fits": {"a": FIT}, "models": FAMILY, "test_data": X, "reference": Q, "by": None, "rho": 0.5}),
    (ic.loo, {"fit": FIT, "model": FAMILY, "max_refits": 1}),
    (ic.rho_divergence, {"q": Q, "p": Q, "rho": 0.5, "random_seed": 0}),
    (ic.compute_divergence, {"fit": FIT, "model": FAMILY, "reference": Q, "rho": 0.5}),
    (ic.credible_band, {"fit": FIT, "model": FAMILY, "x": [0], "prob": 0.9}),
    (ic.information_gain, {"fit": FIT, "model": FAMILY, "var_names": None}),
    (ic.certify, {"fit": FIT, "model": FAMILY, "delta": 0.1, "loss": "zero-one", "loss_range": (0, 1), "eta": None}),
    (ic.certify, {"fit": FIT, "model": FAMILY, "rho": 0.5, "family": None, "max_density": None, "lipschitz": None}),
    (ic.held_out_divergence, {"fit": FIT, "model": FAMILY, "test_data": X, "reference": Q}),
    (
        ic.bounds.risk,
        {
            "model": FAMILY,
            "truth": Q,
            "n": 5,
            "lam": 2,
            "estimator": "mdl",
            "rho": 0.5,
            "gap": None,
            "discretisation": None,
        },
    ),
    (ic.simulate, {"model": FAMILY, "truth": Q, "n": 5, "lam": 2, "estimator": "mdl", "repeats": 2, "executor": None}),
    (
        ic.bin_edges,
        {
            "data": COUNTS,
            "support": None,
            "resolution": None,
            "bins": "irregular",
            "location": None,
            "scale": None,
            "cells": None,
        },
    ),
    (ic.Candidates, {"members": MEMBERS, "prior": None, "code_lengths": None}),
    (ic.Candidates.from_log_likelihood, {"matrix": [[0.0]]}),
    (
        lambda family, **grids: ic.Net(family, **grids),
        {"family": stats.norm, "loc": [0, 1], "scale": [1], "prior": None},
    ),
    (ic.LinearRegression, {"X": [[1.0]], "mean": 0, "precision": 1, "shape": 1}),
    (ic.ContextTrees, {"max_depth": 1, "alphabet": None, "stop": None, "initial": "uniform"}),
    (ic.Union, {"members": {"a": FAMILY}, "prior": None, "potentials": None}),
    (ic.MarkovSource, {"transition": [0.5, 0.5]}),
]


@pytest.mark.filterwarnings("ignore")
@settings(QUICK, max_examples=60)
@pytest.mark.parametrize(
    ("function", "arguments"), CALLS, ids=[getattr(function, "__name__", "") for function, _ in CALLS]
)
@given(st.data(), JUNK)
def test_junk_gets_a_result_or_an_error_of_our_own(function, arguments, data, junk):
    try:
        function(**arguments | {data.draw(st.sampled_from(list(arguments))): junk})
    except (TypeError, ValueError) as error:
        import traceback

        raised = traceback.extract_tb(error.__traceback__)[-1]
        assert Path(ic.__file__).parent in Path(raised.filename).parents, error  # noqa: PT017
        assert raised.line.startswith("raise"), error  # noqa: PT017


@pytest.mark.filterwarnings("ignore::infocomp.ReliabilityWarning")
@settings(QUICK, max_examples=150)
@given(
    st.lists(
        st.floats(-1e100, 1e100).map(lambda v: v * (abs(v) > 1e-100)) | st.integers(-2, 2), min_size=1, max_size=12
    ),
    st.sampled_from(["histogram", "equal", "polynomial"]),
)
@example([2, 0.0, 1e-38, 2, 2], "polynomial")
def test_any_numbers_give_a_density(x, name):
    fit = ic.gibbs(CLASSES[name], x, draws=2)
    density = ic.predictive(fit, CLASSES[name])
    assert np.isfinite(density.logpdf(x)).all()
    assert np.isfinite(fit["complexity"]["objective"])
    assert density.cdf(np.inf) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["draws=2_000_000", "draws=20_000, sampler='smc'"])
def test_ctrl_c_ends_a_long_fit(options):
    code = (
        "import numpy as np, pymc as pm, infocomp as ic\n"
        "with pm.Model():\n"
        "    pm.Normal('y', pm.Normal('mu'), pm.HalfNormal('s'), observed=np.arange(20_000.0) % 3)\n"
        "    model = ic.compile(quiet=True)\n"
        f"ic.gibbs(model, draws=100); print(flush=True); ic.gibbs(model, {options})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        time.sleep(12)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=10)[1]
