"""Awkward input gives the right result, and bad input an error in our own words that names the cause."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, X, assert_close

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
    future.attrs["format_version"] += 1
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


def test_damaged_files_and_fits(tmp_path):
    fit = ic.gibbs(FAMILY, X)
    fit.to_netcdf(tmp_path / "żółć.nc")
    fit.to_zarr(tmp_path / "store")
    for name in ("żółć.nc", "store"):
        pd.testing.assert_frame_equal(ic.summary(ic.load(tmp_path / name)), ic.summary(fit))
    whole = (tmp_path / "żółć.nc").read_bytes()
    for length in np.linspace(0, len(whole) - 1, 12).astype(int):
        (tmp_path / "cut.nc").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            ic.load(tmp_path / "cut.nc")
    bare = fit.copy()
    del bare.attrs["n"]
    for bad in (*map(fit.drop_nodes, ["posterior", "information", "weights"]), fit.sel(chain=0), bare):
        for call in (ic.predictive, ic.compute_divergence, ic.psense, ic.information_gain, ic.certify):
            with pytest.raises(ValueError, match="has lost its"):
                call(bad, FAMILY)


def test_names_in_any_script(tmp_path):
    with pm.Model(coords={"группа": ["α", "水"]}) as model:
        pm.Normal("観測", pm.Normal("μ", dims="группа"), observed=[0.5, 2.0], dims="группа")
    ic.gibbs(model, data_weights={"観測": xr.DataArray([0, 1], {"группа": ["水", "α"]})}, random_seed=0).to_netcdf(
        tmp_path / "fit.nc"
    )
    fit = ic.load(tmp_path / "fit.nc")
    assert_close(fit, "log_z", stats.norm(0, np.sqrt(2)).logpdf(0.5), 0.01)
    assert ic.information_gain(fit, model).index.tolist() == ["μ[α]", "μ[水]"]


def test_labelled_rows_and_columns():
    frame = pd.DataFrame({"one": 1.0, "z": np.linspace(-1, 1, 40)}, index=np.arange(40)[::-1] * 3)
    y, family = pd.Series(COUNTS, frame.index), ic.LinearRegression(frame)
    fit, swapped = ic.gibbs(family, y, random_seed=0), frame[["z", "one"]]
    assert fit["complexity"].equals(ic.gibbs(family, y.reset_index(drop=True))["complexity"])
    np.testing.assert_array_equal(
        ic.predictive(fit, ic.LinearRegression(swapped)).logpdf(y), ic.predictive(fit, family).logpdf(y)
    )
    scores = [ic.compare({"a": fit}, models=family, test_data=(rows, y))["score"].item() for rows in (frame, swapped)]
    assert scores[0] == scores[1]
    nested = frame.set_axis(pd.MultiIndex.from_product([range(8), range(5)]))
    assert fit["complexity"].equals(ic.gibbs(ic.LinearRegression(nested), y)["complexity"])
    for call in (
        lambda: ic.gibbs(family, y.sort_index()),
        lambda: ic.gibbs(CLASSES["histogram"], y, data_weights=y.sort_index()),
        lambda: ic.compare({"a": fit}, models=family, test_data=(frame, y.sort_index())),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()


@pytest.mark.parametrize("name", ["net", "simplex", "histogram", "regression"])
def test_a_predictive_of_nan_is_nan(name):
    law = ic.predictive(ic.gibbs(CLASSES[name], COUNTS), CLASSES[name])
    assert np.isnan([law.cdf(np.nan), law.ppf(np.nan), (law.pmf if law.discrete else law.pdf)(np.nan)]).all()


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


def test_a_prior_with_invalid_parameters_is_named():
    with pm.Model() as model:
        pm.Normal("y", pm.StudentT("centre", nu=4, sigma=np.nan, initval=0.0), observed=[0.0, 1.0])
    with pytest.raises(ValueError, match=r"terms that fail are \['centre'\]"):
        ic.gibbs(model, progressbar=False)
