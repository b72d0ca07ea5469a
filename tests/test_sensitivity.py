"""Information gain per variable, and power-scaling sensitivity."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, QUIET, Regression, X

Y = np.random.default_rng(0).normal(3, 1, 24)


def assert_gains(table, expected, cap):
    assert (table["mcse"] < cap).all(), table
    assert (np.abs(table["kl"] - expected) < 4 * table["mcse"]).all(), (table, expected)


def test_roots_children_and_deterministics():
    with pm.Model():
        parent = pm.Normal("parent")
        child = pm.Normal("child", parent)
        pm.Normal("ignored", shape=2)
        pm.Deterministic("grown", pm.math.exp(child))
        pm.Normal("y", child, observed=Y)
        fit = ic.gibbs(lam=2, **QUIET)
        table, derived = ic.information_gain(fit), ic.information_gain(fit, var_names="grown")
    variance = 1 / (0.5 + 12)
    mean = variance * Y.sum() / 2
    child = ic.rho_divergence(stats.norm(mean, np.sqrt(variance)), stats.norm(0, np.sqrt(2)), rho=0)
    parent = ic.rho_divergence(stats.norm(mean / 2, np.sqrt(0.5 + variance / 4)), stats.norm(), rho=0)
    assert table.index.tolist() == ["parent", "child", "ignored[0]", "ignored[1]"]
    assert_gains(table, [parent, child, 0, 0], 0.12)
    assert_gains(derived, child, 0.15)


def test_exact_classes():
    family = ic.Candidates(MEMBERS, PRIOR)
    fit = ic.gibbs(family, X * 20, random_seed=0)
    assert_gains(ic.information_gain(fit, family), float(fit["complexity"]["kl"]), 0.03)
    truth = Regression.simulated(30, 1)
    mean, precision, a, b = truth.posterior(1)
    expected = [
        ic.rho_divergence(
            stats.t(2 * a, mean[0], np.sqrt(b / a / precision[0, 0])), stats.t(4, 0, np.sqrt(0.5)), rho=0
        ),
        ic.rho_divergence(stats.invgamma(a, scale=b), stats.invgamma(2), rho=0),
    ]
    assert_gains(
        ic.information_gain(ic.gibbs(truth.exact_class(), truth.y, random_seed=0), truth.exact_class()), expected, 0.08
    )


def test_psense_matches_arviz_on_an_equivalent_plain_model():
    def model(sigma):
        with pm.Model() as built:
            pm.Normal("y", pm.TruncatedNormal("mu", 0, 0.5, lower=0), sigma, observed=Y)
        return built

    # Tempering a normal likelihood by λ = 4 is the same as doubling its standard deviation.
    fit = ic.gibbs(model(1), lam=4, **QUIET)
    plain = fit.copy()
    pm.compute_log_likelihood(plain, model=model(2), progressbar=False)
    pm.stats.compute_log_prior(plain, model=model(2), progressbar=False)
    found, expected = ic.psense(fit, model(1)), az.psense_summary(plain)
    assert found.loc["mu", "prior"] == pytest.approx(expected.loc["mu", "prior"], abs=1e-3)
    assert found.loc["mu", "likelihood"] == pytest.approx(expected.loc["mu", "likelihood"], abs=1e-3)
    assert found.loc["mu", "diagnosis"] == "potential prior-data conflict"
