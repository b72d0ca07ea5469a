"""Finite classes: the reference table, and the identities that hold on any of them."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, Q, X

FAMILY = ic.Candidates(MEMBERS, PRIOR)
MATRIX = np.log(MEMBERS)[:, X]


def numbers(fit):
    return ic.summary(fit)["value"]


@pytest.mark.parametrize(
    ("family", "data"),
    [
        (FAMILY, X),
        (ic.Candidates([stats.rv_discrete(values=([0, 1, 2], p)) for p in MEMBERS], [2, 1, 1]), X),
        (ic.Candidates([pm.Categorical.dist(p) for p in MEMBERS], code_lengths=-np.log(PRIOR)), X),
        (
            ic.Candidates(dict(zip("abc", MEMBERS, strict=True)), {"c": 1, "a": 2, "b": 1}),
            pd.Series(X, index=range(9, 3, -1)),
        ),
        (ic.Candidates.from_log_likelihood(MATRIX, PRIOR), None),
    ],
)
def test_reference_rows(family, data):
    fit, best = ic.gibbs(family, data, lam=2), ic.mdl(family, data, lam=2)
    weights = fit["weights"]["weight"].values
    np.testing.assert_allclose(weights, [0.4514444921, 0.2804057146, 0.2681497933])
    np.testing.assert_allclose(numbers(fit)[["log_z", "kl", "objective"]], [-3.365921703, 0.004859637399, 6.731843405])
    assert weights @ MATRIX.sum(axis=1) ** 2 - numbers(fit)["loss"] ** 2 == pytest.approx(0.03879461502)
    assert numbers(best)["objective"] == pytest.approx(8.322449115)
    assert best["posterior"]["member"].values.tolist() == [[0]]
    assert np.isnan(numbers(best)["log_z"])
    assert (ic.summary(fit)["kind"] == "exact").all()


def test_draws_follow_the_weights():
    fit = ic.gibbs(FAMILY, X, lam=2, random_seed=0)
    counts = np.bincount(fit["posterior"]["member"].values.ravel())
    assert stats.chisquare(counts, 4000 * fit["weights"]["weight"]).pvalue > 1e-3
    np.testing.assert_allclose(fit["pointwise"]["x"].sum("x_dim_0"), -fit["information"]["loss"])
    assert az.summary(fit).index.tolist() == ["member"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.floats(-6, 6), st.integers(1, 6), st.integers(2, 7))
def test_identities_on_random_classes(seed, log_lam, members, n):
    rng, lam = np.random.default_rng(seed), 10.0**log_lam
    matrix = np.where(rng.random((members, n)) < 0.1, -np.inf, rng.normal(size=(members, n)) * 10)
    matrix[0] = rng.normal(size=n)
    prior = rng.dirichlet(np.ones(members))
    family = ic.Candidates.from_log_likelihood(matrix, prior)
    fit, best = ic.gibbs(family, lam=lam, draws=5), ic.mdl(family, lam=lam)
    log_z = logsumexp(np.log(prior) + matrix.sum(axis=1) / lam)
    assert numbers(fit)["objective"] == pytest.approx(-lam * log_z, rel=1e-8, abs=1e-8)
    chosen = fit["weights"]["log_weight"].values[best["posterior"]["member"].item()]
    assert numbers(best)["objective"] - numbers(fit)["objective"] == pytest.approx(-lam * chosen, rel=1e-7, abs=1e-7)
    without = np.log(prior) + np.delete(matrix, 0, axis=1).sum(axis=1) / lam
    assert ic.loo(fit).elpd_i[0] == pytest.approx(logsumexp(without - logsumexp(without) + matrix[:, 0]), abs=1e-6)
    assert ic.loo(best).elpd_i[0] == matrix[without.argmax(), 0]


def test_zero_likelihood_ties_and_short_codes():
    family = ic.Candidates([stats.uniform(0, 1), stats.uniform(0, 2), stats.uniform(0, 2)], code_lengths=[1, 2, 2])
    fit = ic.gibbs(family, [0.5, 1.5])
    np.testing.assert_allclose(fit["weights"]["weight"], [0, 0.5, 0.5])
    assert numbers(fit)["kl"] == pytest.approx(2 - np.log(2))
    assert ic.mdl(family, [0.5, 1.5])["posterior"]["member"].item() == 1
    for estimator in (ic.gibbs, ic.mdl):
        with pytest.raises(ValueError, match=r"Every member .* zero likelihood"):
            estimator(family, [3.0])
    with pytest.raises(ValueError, match="Kraft"):
        ic.Candidates(MEMBERS, code_lengths=[1, 1, 1])


def test_array_parameters_lists_and_mixed_families_agree():
    x, means = np.random.default_rng(0).normal(size=30), np.linspace(-1, 1, 5)
    expected = softmax(stats.norm.logpdf(x[:, None], means).sum(axis=0) / 3)
    mixed = [
        stats.Normal(mu=-1, sigma=1),
        pm.Normal.dist(-0.5),
        stats.skewnorm(0),
        pm.SkewNormal.dist(alpha=0, mu=0.5, sigma=1),
        stats.norm(1),
    ]
    for members in (stats.norm(means), [stats.norm(m) for m in means], pm.Normal.dist(means), mixed):
        np.testing.assert_allclose(ic.gibbs(ic.Candidates(members), x, lam=3)["weights"]["weight"], expected, rtol=1e-6)


def test_multivariate_members():
    x = np.random.default_rng(0).normal(size=(9, 2))
    members = [stats.multivariate_normal([m, 0]) for m in (0, 1)]
    fit = ic.gibbs(ic.Candidates(members), x)
    np.testing.assert_allclose(fit["weights"]["weight"], softmax([m.logpdf(x).sum() for m in members]))
    mixture = ic.predictive(fit, ic.Candidates(members))
    np.testing.assert_allclose(mixture.pdf(x), fit["weights"]["weight"].values @ [m.pdf(x) for m in members])
    assert mixture.rvs(5).shape == (5, 2)


def test_weights_equal_repeats():
    weighted = ic.gibbs(FAMILY, [0, 1, 2], lam=2, data_weights=[2, 3, 1])
    np.testing.assert_allclose(numbers(weighted), numbers(ic.gibbs(FAMILY, X, lam=2)))


def test_predictive_is_the_exact_mixture():
    members = [stats.norm(0, 1), stats.laplace(2, 0.5)]
    fit = ic.gibbs(ic.Candidates(members), [0.9, 1.5])
    mixture = ic.predictive(fit, ic.Candidates(members))
    weights = fit["weights"]["weight"].values
    grid = np.linspace(-3, 4, 9)
    np.testing.assert_allclose(mixture.pdf(grid), weights @ [m.pdf(grid) for m in members])
    np.testing.assert_allclose(mixture.ppf(mixture.cdf(grid)), grid)
    assert stats.kstest(mixture.rvs(2000, random_state=0), mixture.cdf).pvalue > 1e-3
    masses = ic.predictive(ic.gibbs(FAMILY, X), FAMILY)
    assert not hasattr(masses, "pdf")
    assert masses.pmf([0, 1, 2]).sum() == pytest.approx(1)
    assert masses.ppf([0.01, 0.6, 0.999]).tolist() == [0, 1, 2]


def test_divergence_of_each_draw():
    fit = ic.compute_divergence(ic.gibbs(FAMILY, X), FAMILY, reference=Q, rho=0.25)
    first = fit["information"]["rho_divergence"].values[fit["posterior"]["member"] == 0]
    np.testing.assert_allclose(first, 0.04535011868)
    assert fit["information"]["rho_divergence"].attrs["rho"] == 0.25
    spread = ic.compute_divergence(fit, FAMILY)["information"]["rho_spread"].values[fit["posterior"]["member"] == 0]
    centre = fit["weights"]["weight"].values @ MEMBERS
    np.testing.assert_allclose(spread, 2 * ((np.sqrt(centre) - np.sqrt(MEMBERS[0])) ** 2).sum())
    assert "rho_spread" not in fit["information"]


@pytest.mark.parametrize("estimator", [ic.gibbs, ic.mdl])
def test_saving(estimator, tmp_path):
    family = ic.Candidates(dict(zip(["é", ("a", 1), 3], MEMBERS, strict=True)))
    fit = ic.compute_divergence(estimator(family, X, lam=2), family, reference=Q)
    fit.to_netcdf(tmp_path / "fit.nc")
    fit.to_zarr(tmp_path / "fit.zarr")
    for reopened in (xr.open_datatree(tmp_path / "fit.nc"), xr.open_datatree(tmp_path / "fit.zarr")):
        xr.testing.assert_equal(fit, reopened)
        assert ic.summary(reopened).equals(ic.summary(fit))
        assert ic.loo(reopened).elpd == ic.loo(fit).elpd
