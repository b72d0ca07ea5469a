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


@pytest.mark.slow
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
    assert ic.information_gain(fit, family).loc["member"].tolist() == pytest.approx([float(fit["complexity"]["kl"]), 0])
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


def test_parameters_on_a_grid_or_with_an_atom():
    net = ic.Net(stats.norm, loc=[2.5, 3, 3.5], scale=[1, 1.5])
    fit = ic.gibbs(net, Y, lam=4)
    weights = fit["weights"]["weight"].values.reshape(3, 2)
    expected = [stats.entropy(w, np.ones(w.size)) for w in (weights.ravel(), weights.sum(axis=1), weights.sum(axis=0))]
    np.testing.assert_allclose(ic.information_gain(fit, net)["kl"], expected)

    far = ic.Candidates([stats.norm(-30), stats.norm(3)], code_lengths=[1, 1200])
    assert ic.information_gain(ic.gibbs(far, Y), far)["kl"].item() == pytest.approx(1200)

    coin = ic.Simplex(2, m=10)
    posterior = stats.binom.pmf(5, 6, np.arange(11) / 10)
    gain = ic.information_gain(ic.gibbs(coin, [0, 1, 1, 1, 1, 1], random_seed=0), coin)
    assert_gains(gain, stats.entropy(posterior, np.ones(11)), 0.03)

    # The second coefficient is zero in one model, and Student's t in the other.
    truth = Regression.simulated(12, 2, seed=3)
    family = truth.exact_class(nested=True, prior=[1, 1])
    fit = ic.gibbs(family, truth.y, lam=8, random_seed=0)
    weights, (mean, precision, a, b) = fit["weights"]["weight"].values, truth.posterior(8)
    slab = stats.t(2 * a, mean[1], np.sqrt(b / a * np.linalg.inv(precision)[1, 1]))
    expected = stats.entropy(weights, [1, 1]) + weights[1] * ic.rho_divergence(slab, stats.t(4, 0, 0.5**0.5), rho=0)
    assert 0.1 < weights[0] < 0.9
    assert_gains(ic.information_gain(fit, family).loc[["coefficients[1]"]], expected, 0.05)


@pytest.mark.parametrize(
    ("posterior", "prior"),
    [
        (stats.beta(1600, 400), stats.beta(0.5, 0.5)),
        (stats.gamma(0.5), stats.expon()),
        (stats.norm(1, 0.05), stats.t(2)),
    ],
)
def test_gains_from_draws_have_no_bias_to_speak_of(posterior, prior):
    from infocomp.diagnostics.sensitivity import _gain

    rng = np.random.default_rng(0)
    values, errors = np.transpose([_gain(posterior.rvs(2000, rng), prior.rvs(40_000, rng), 4) for _ in range(20)])
    assert abs(values.mean() - ic.rho_divergence(posterior, prior, rho=0)) < errors.mean() < 0.04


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
