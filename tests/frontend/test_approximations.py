"""Variational fits and MML87."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import infocomp as ic
from tests.truth import QUIET, Regression, assert_close, assert_mean

TRUTH = Regression.simulated(40, 4)


def test_gaussian_posteriors_have_known_gaps():
    with pm.Model():
        pm.Normal("y", TRUTH.X @ pm.Normal("b", shape=4), observed=TRUTH.y)
        model = ic.compile(quiet=True)
    precision = np.eye(4) + TRUTH.X.T @ TRUTH.X / 2
    marginal = stats.multivariate_normal(cov=TRUTH.X @ TRUTH.X.T + 2 * np.eye(40)).logpdf(TRUTH.y)
    optimum = -2 * (marginal + 20 * np.log(4 * np.pi) - 10 * np.log(2 * np.pi))
    gap = np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]
    for family, expected in (("fullrank", 0.0), ("meanfield", gap)):
        fit = ic.variational(model, lam=2, family=family, **QUIET)
        assert_close(fit, "objective", optimum + expected, 0.01, 1e-4)
        assert_mean(fit, "b", np.linalg.solve(precision, TRUTH.X.T @ TRUTH.y / 2), 0.01)
        assert ic.summary(fit).loc["gap", "value"] == pytest.approx(expected, abs=1e-3)
        assert np.isnan(fit["complexity"]["log_z"])


def test_a_skewed_posterior_against_direct_minimisation():
    with pm.Model():
        pm.Poisson("x", pm.Gamma("rate", 2, 1), observed=[0, 2, 3])
        fit = ic.variational(lam=2, **QUIET)

    def objective(theta):
        rate = np.exp(theta[0] + np.exp(2 * theta[1]) / 2)
        return (
            3 * rate - 5 * theta[0] + np.log(12) + 2 * (rate - 2 * theta[0] - theta[1] - np.log(2 * np.pi * np.e) / 2)
        )

    best = optimize.minimize(objective, [0, 0]).fun
    assert_close(fit, "objective", best, 0.01, 0.003)
    assert abs(fit["variational"]["gap"] - (best - 2 * 2.912025047)) < 4 * fit["variational"]["gap_mcse"] + 0.003


@pytest.mark.parametrize("lam", [1, 3])
@pytest.mark.slow
def test_mml87_tends_to_the_gibbs_objective_plus_its_constant(lam):
    constant = lam * 1.5 * (1 + np.log(2 * np.pi * 0.078543))
    gaps = []
    for n in (50, 5000):
        truth = Regression.simulated(n, 2)
        fit = ic.mdl(truth.model(), lam=lam, **QUIET)
        gaps.append(abs(float(fit["complexity"]["objective"]) - truth.complexity(lam)["objective"] - constant))
    assert gaps[1] < min(gaps[0], 0.01 * lam)
    b, variance = (fit["posterior"][name].values[0, 0] for name in ("b", "variance"))
    np.testing.assert_allclose(b, truth.posterior(lam)[0], rtol=1e-6)
    assert float(fit["complexity"]["loss"]) == pytest.approx(
        1.5 * lam - stats.norm.logpdf(truth.y, truth.X @ b, np.sqrt(variance)).sum()
    )
    assert fit["complexity"]["objective"].attrs["kind"] == "approximation"


def test_mml87_kl_stays_positive_when_the_data_say_little():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), 1000, observed=[0.1, 0.3])
        assert 0 < ic.mdl(**QUIET)["complexity"]["kl"] < 0.5


@pytest.mark.slow
def test_mml87_says_when_it_does_not_apply():
    y = np.random.default_rng(0).normal(size=8)
    with pm.Model(), pytest.warns(ic.ReliabilityWarning, match="No mode|singular"):  # noqa: PT031
        pm.Normal("y", pm.Normal("theta", 0, pm.HalfNormal("tau"), shape=8), observed=y)
        assert not ic.mdl(**QUIET)["complexity"]["reliable"]
    with pm.Model(), pytest.warns(ic.ReliabilityWarning, match="singular"):  # noqa: PT031
        pm.NormalMixture("y", pm.Dirichlet("w", [1, 1]), pm.Normal("mu", shape=2), 1, observed=np.tile(y, 5) / 2)
        ic.mdl(**QUIET)
