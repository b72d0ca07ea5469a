"""ic.gibbs on PyMC models against closed forms and published values."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import infocomp as ic
from tests.truth import QUIET, SEED, Regression, assert_close, assert_mean, normal_hierarchy, on_grid

SMALL = Regression.simulated(60, 4)


@pytest.fixture(scope="module")
def compiled():
    return ic.compile(SMALL.model(), quiet=True)


def test_normal_mean_reference_row():
    with pm.Model():
        pm.Normal("x", pm.Normal("mu", 0, 2), 1, observed=[0.5, 1.5, 2.5])
        fit = ic.gibbs(lam=2, **QUIET)
    assert_close(fit, "log_z", -3.092434303, 0.005)
    assert_close(fit, "kl", 0.7510162990, 0.005)


def test_regression_reference_row():
    truth = Regression([[1, 0], [1, 1], [1, 2]], [1, 2, 2])
    assert truth.complexity(2)["log_z"] == pytest.approx(-3.074832301)
    fit = ic.gibbs(truth.model(), lam=2, **QUIET)
    assert_close(fit, "log_z", -3.074832301, 0.01)
    assert_close(fit, "kl", 1.106780416, 0.02)


def test_poisson_reference_row():
    with pm.Model():
        pm.Poisson("x", pm.Gamma("rate", 2, 1), observed=[0, 2, 3])
        fit = ic.gibbs(lam=2, **QUIET)
    assert_close(fit, "log_z", -2.912025047, 0.005)
    assert_close(fit, "kl", 0.1510222088, 0.01)
    assert fit.attrs["measure"] == "mass"


@pytest.mark.parametrize("lam", [0.01, 0.5, 1, 7, 300, 1e5])
def test_every_quantity_at_any_lambda(compiled, lam):
    fit, truth = ic.gibbs(compiled, lam=lam, **QUIET), SMALL.complexity(lam)
    for name, cap in (("log_z", 0.01), ("kl", 0.02), ("loss", 0.02 * lam), ("objective", 0.01 * lam)):
        assert_close(fit, name, truth[name], cap)
    assert_mean(fit, "b", SMALL.posterior(lam)[0], 0.03)
    table = fit["complexity"]
    assert float(table["objective"]) == pytest.approx(float(table["loss"] + lam * table["kl"]))
    error = float(az.mcse(fit, group="information")["log_w"])
    assert float(fit["information"]["log_w"].mean()) == pytest.approx(truth["kl"], abs=4 * error + 0.01)


@pytest.mark.slow
def test_fifty_parameters_and_honest_errors():
    truth = Regression.simulated(500, 49)
    model, scores = ic.compile(truth.model(), quiet=True), []
    for seed in range(12):
        lam = (1, 2, 10)[seed % 3]
        found = ic.gibbs(model, lam=lam, random_seed=SEED + seed)["complexity"]
        exact = truth.complexity(lam)
        assert abs(found["log_z"] - exact["log_z"]) < 0.05
        assert abs(found["kl"] - exact["kl"]) < max(0.1, 0.003 * exact["kl"])
        scores += [abs(found[name] - exact[name]) / found[f"{name}_mcse"] for name in ("log_z", "kl")]
    assert np.mean(np.array(scores) < 2) >= 0.9


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.slow
def test_hierarchy_of_two_hundred_parameters(centred):
    rng = np.random.default_rng(1)
    sigma = rng.uniform(0.5, 4, 198)
    y = rng.normal(rng.normal(1, 1.5, 198), sigma)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=198) if centred else mu + tau * pm.Normal("z", shape=198)
        pm.Normal("y", theta, sigma, observed=y)
    model = ic.compile(model, quiet=True)
    for lam in (1, 10):
        assert_close(ic.gibbs(model, lam=lam, **QUIET), "log_z", normal_hierarchy(y, sigma, lam), 0.075)


def test_data_weights(compiled):
    weights = np.random.default_rng(0).integers(0, 3, 60)
    fit = ic.gibbs(compiled, lam=2, data_weights={"y": weights}, **QUIET)
    assert_close(fit, "kl", SMALL.complexity(2, weights)["kl"], 0.02)
    halved = ic.gibbs(compiled, data_weights={"y": 0.5}, **QUIET)
    assert_close(halved, "log_z", SMALL.complexity(2)["log_z"], 0.01)
    assert "log_likelihood" not in halved.children


def test_a_seed_reproduces_the_fit_on_any_number_of_cores(compiled):
    first, second, other = (ic.gibbs(compiled, random_seed=s, cores=c) for s, c in ((5, 1), (5, 2), (6, 2)))
    xr.testing.assert_identical(first, second)
    assert not np.array_equal(first["posterior"]["b"], other["posterior"]["b"])


def test_draws_chains_and_var_names(compiled):
    fit = ic.gibbs(compiled, draws=300, chains=3, tune=200, target_accept=0.9, var_names=["b"], **QUIET)
    assert dict(fit["posterior"].sizes) == {"chain": 3, "draw": 300, "b_dim_0": 4}
    assert list(fit["posterior"].data_vars) == ["b"]


def test_too_few_draws_are_marked_unreliable(compiled):
    with pytest.warns(ic.ReliabilityWarning, match="too few"):
        fit = ic.gibbs(compiled, draws=4, sampler="nuts", **QUIET)
    assert not fit["complexity"]["reliable"]
    assert np.isnan(fit["complexity"]["log_z"])


def test_arviz_and_pymc_read_the_fit(tmp_path):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(3), 8)
    with pm.Model(coords={"école": ["a", "b", "ç"], "row": np.arange(24)}):
        index = pm.Data("index", group, dims="row")
        effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), dims="école")
        mean = pm.Deterministic("mean", effect[index], dims="row")
        pm.Normal("y", mean, 1, observed=rng.normal(group), dims="row")
        fit = ic.gibbs(lam=2, **QUIET)
        predictions = pm.sample_posterior_predictive(fit, **QUIET)
    np.testing.assert_allclose(fit["posterior"]["mean"], fit["posterior"]["effect"].values[..., group])
    spread = predictions["posterior_predictive"]["y"].var(("chain", "draw")) - fit["posterior"]["mean"].var(
        ("chain", "draw")
    )
    assert float(spread.mean()) == pytest.approx(1, abs=0.03)
    assert "effect[ç]" in az.summary(fit).index
    assert list(az.summary(fit, group="information").index) == ["loss", "log_w"]
    np.testing.assert_array_equal(fit["constant_data"]["index"], group)
    for plot in (az.plot_trace, az.plot_forest):
        assert "effect" in str(plot(fit, var_names=["effect"], backend="none").viz)
    assert az.plot_energy(fit, backend="none").viz.children
    fit.to_netcdf(tmp_path / "fit.nc")
    reopened = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_equal(fit, reopened)
    assert ic.summary(reopened).equals(ic.summary(fit))
    assert ic.loo(reopened).elpd == ic.loo(fit).elpd


def test_a_likelihood_with_a_hard_edge():
    x = np.random.default_rng(0).uniform(0, 3, 15)
    with pm.Model():
        pm.Uniform("x", 0, pm.Exponential("top", 0.2), observed=x)
        fit = ic.gibbs(lam=2, **QUIET)
    truth = on_grid(
        stats.expon(scale=5).logpdf,
        lambda t: np.where(t >= x.max(), -15 * np.log(t), -np.inf),
        2,
        np.linspace(1e-6, 120, 2_000_001),
    )
    assert_close(fit, "log_z", truth["log_z"], 0.04)
    assert_close(fit, "kl", truth["kl"], 0.08)


def test_a_likelihood_that_jumps_gets_no_control_variates():
    x = np.random.default_rng(0).normal(0.2, 1, 10)
    with pm.Model():
        mu = pm.Normal("mu")
        pm.Normal("x", mu, pm.math.switch(mu > 0.3, 1.0, 1.15), observed=x)
        fit = ic.gibbs(**QUIET)
    truth = on_grid(
        stats.norm.logpdf,
        lambda m: stats.norm.logpdf(x[:, None], m, np.where(m > 0.3, 1, 1.15)).sum(axis=0),
        1,
        np.linspace(-8, 8, 100_001),
    )
    assert_close(fit, "kl", truth["kl"], 0.04)


def test_pointwise_values_are_recomputed_when_too_many_to_store(compiled, monkeypatch):
    stored = ic.loo(ic.gibbs(compiled, lam=2, **QUIET))
    monkeypatch.setattr("infocomp.core.model.POINTWISE_LIMIT", 50_000)
    fit = ic.gibbs(compiled, lam=2, **QUIET)
    assert "pointwise" not in fit.children
    with pytest.raises(TypeError, match="model is needed"):
        ic.loo(fit)
    np.testing.assert_allclose(ic.loo(fit, compiled).elpd_i, stored.elpd_i)
