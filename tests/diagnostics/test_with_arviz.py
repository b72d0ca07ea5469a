"""Results agree with PyMC's and ArviZ's where they should, and cannot be misread by them where they differ."""

import datetime
import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import infocomp as ic
from tests.truth import QUIET

EFFECTS, ERRORS = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = {
    "date": DAYS.date,
    "zone": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
    "time": [datetime.time(hour) for hour in range(3)],
    "period": DAYS.to_period("D"),
    "interval": pd.interval_range(0, 1.5, 3),
    "span": pd.interval_range(DAYS[0], periods=3, closed="left"),
    "naive": DAYS,
}


def schools(centred):
    with pm.Model(coords={"school": list("abcdefgh")}) as model:
        mu, tau = pm.Normal("mu", 0, 100), pm.HalfNormal("tau", 100)
        theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS, dims="school")
        pm.Normal("pilot", mu, 30, observed=[3.0, 9.0])
    return model


@pytest.fixture(scope="module")
def hierarchy():
    model = schools(True)
    compiled = ic.compile(model, quiet=True)
    return model, compiled, ic.gibbs(compiled, **QUIET)


@pytest.mark.parametrize(
    "names", [{}, {"prior_var_names": ["theta"], "likelihood_var_names": ["pilot"]}, {"likelihood_var_names": "y"}]
)
def test_psense_scales_the_terms_asked_for(hierarchy, names):
    _, compiled, fit = hierarchy
    draws, tree = fit["posterior"].to_dataset(), fit.copy()
    mu, tau, theta = draws["mu"], draws["tau"], draws["theta"]
    priors = {
        "mu": -((mu / 100) ** 2) / 2,
        "tau": -((tau / 100) ** 2) / 2,
        "theta": -(((theta - mu) / tau) ** 2) / 2 - np.log(tau),
    }
    tree["log_prior"] = xr.Dataset(priors)
    found = ic.psense(fit, compiled, var_names=["mu", "tau"], **names)
    expected = az.psense_summary(tree, var_names=["mu", "tau"], **{"prior_var_names": ["mu", "tau"]} | names)
    np.testing.assert_allclose(found[["prior", "likelihood"]], expected[["prior", "likelihood"]], atol=2e-3)
    assert names or (found["diagnosis"] == "✓").all()
    with pytest.raises(ValueError, match="prior_var_names"):
        ic.psense(fit, compiled, prior_var_names=["y"])


@pytest.mark.slow
def test_group_effects_are_known_however_they_are_written():
    from infocomp.frontend.hierarchy import top_level

    def names(model):
        return {term.name for term in top_level(ic.compile(model, quiet=True).build.terms)}

    assert names(schools(False)) == {"mu", "tau"}
    frame = pd.DataFrame({"y": EFFECTS, "x": ERRORS, "g": list("aabbccdd")})
    assert names(bmb.Model("y ~ x + (x|g)", frame)) == {"Intercept", "x", "sigma", "1|g_sigma", "x|g_sigma"}
    with pm.Model() as model:
        factor = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        effects = pm.math.dot(factor, pm.Normal("z", shape=(2, 8))).sum(axis=0)
        walk = pm.Normal("steps", shape=8).cumsum() * pm.math.exp(pm.Normal("log_step"))
        levels = pm.ZeroSumNormal("levels", shape=8) * pm.HalfNormal("spread")
        slopes = np.c_[ERRORS, EFFECTS] @ (pm.Normal("b", shape=2) * pm.Bernoulli("used", 0.5, shape=2))
        pm.Normal("y", effects + walk + levels + slopes, pm.HalfNormal("sigma"), observed=EFFECTS)
    assert names(model) == {"cov", "log_step", "spread", "b", "used", "sigma"}


def test_several_variables_are_labelled_and_the_error_is_arvizs(hierarchy):
    fit = hierarchy[2]
    with warnings.catch_warnings(action="ignore"):
        found, each = ic.loo(fit), [az.loo(fit, var_name=name, pointwise=True) for name in ("pilot", "y")]
    np.testing.assert_allclose(found.elpd_i.sel(observation="y[c]"), each[1].elpd_i.sel(school="c"), atol=1e-6)
    np.testing.assert_allclose(found.elpd_i[found.elpd_i["variable"] == "pilot"], each[0].elpd_i, atol=1e-6)
    assert found.se == pytest.approx(np.sqrt(10) * np.std(np.concatenate([one.elpd_i for one in each]), ddof=1))


def test_lp_is_pymcs(hierarchy):
    model, _, fit = hierarchy
    logp = model.compile_logp(mode="FAST_COMPILE")
    for draw in range(3):
        one = fit["posterior"].isel(chain=0, draw=draw)
        point = {"mu": one["mu"].values, "tau_log__": np.log(one["tau"].values), "theta": one["theta"].values}
        assert fit["sample_stats"]["lp"][0, draw] == pytest.approx(logp(point))


@pytest.fixture(scope="module")
def labelled():
    with pm.Model(coords=LABELS) as model:
        total = sum(pm.Normal(f"by_{dim}", dims=dim).sum() for dim in LABELS)
        pm.Normal("y", total, 9, observed=EFFECTS[:3], dims="zone")
    return model, ic.gibbs(model, lam=4, **QUIET)


@pytest.mark.parametrize("suffix", [None, ".nc", ".zarr"])
def test_labels_select_as_on_pymcs_trace_and_survive_saving(labelled, suffix, tmp_path):
    model, original = labelled
    fit = original.isel(draw=slice(100))
    if suffix:
        (fit.to_netcdf if suffix == ".nc" else fit.to_zarr)(tmp_path / f"fit{suffix}")
        fit = ic.load(tmp_path / f"fit{suffix}")
    for dim, labels in LABELS.items():
        draws = fit["posterior"][f"by_{dim}"]
        np.testing.assert_array_equal(draws.sel({dim: labels[1]}), original["posterior"][f"by_{dim}"][:, :100, 1])
        assert list(draws.indexes[dim]) == list(labels)
    assert len(az.summary(fit)) == 3 * len(LABELS)
    assert ic.predictive(fit, model).pdf(0) > 0


def test_arviz_refuses_a_tempered_fit_even_with_a_log_likelihood(labelled, tmp_path):
    model, fit = labelled
    fit.to_netcdf(tmp_path / "fit.nc")
    fit = ic.load(tmp_path / "fit.nc")
    with pytest.raises(ic.Unsupported, match=r"ic\.loo"):
        az.loo(fit)
    pm.compute_log_likelihood(fit, model=model, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"})
    np.testing.assert_allclose(fit["log_likelihood"]["y"], fit["pointwise"]["y"])
    for call in (az.loo, lambda fit: az.compare({"a": fit, "b": fit})):
        with pytest.raises(ic.Unsupported):
            call(fit)


def test_scores_under_different_weights_are_not_ranked():
    model = ic.Candidates([stats.norm(mean, 15) for mean in (0, 5, 10)])
    plain, half, again = (
        ic.loo(ic.gibbs(model, EFFECTS, lam=lam, data_weights=w)) for lam, w in ((1, None), (1, 0.5), (2, 0.5))
    )
    assert len(az.compare({"a": half, "b": again})) == 2
    with pytest.raises(ValueError, match="data_weights"):
        az.compare({"a": plain, "b": half})


def test_evidence_weights_are_doubted_under_priors_that_saw_the_data():
    model = ic.compile(bmb.Model("y ~ 1", pd.DataFrame({"y": np.tile(EFFECTS, 4)})), quiet=True)
    fits = dict.fromkeys("ab", ic.gibbs(model, **QUIET))
    table = ic.compare(fits)
    assert not table["reliable"].any()
    assert table["reason"].str.contains("fixed in advance").all()
    assert ic.compare(fits, by="loo")["reliable"].all()
