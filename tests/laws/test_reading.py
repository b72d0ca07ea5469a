"""Other libraries' distributions are read as they mean, and upper tails keep their precision."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import gammaln, multigammaln

import infocomp as ic
from infocomp.inputs import as_law
from infocomp.laws.families import Family
from infocomp.laws.mixture import Mixture

ANGLES = np.linspace(-np.pi, np.pi, 20_001)


def on_circle(q, p, rho):
    if not rho:
        return integrate.simpson(q * np.log(q / p), x=ANGLES)
    return (1 - integrate.simpson(q ** (1 - rho) * p**rho, x=ANGLES)) / (rho * (1 - rho))


@settings(deadline=None, derandomize=True, max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.3, 0.5, 0.9]))
def test_von_mises(seed, rho):
    rng = np.random.default_rng(seed)
    kappa, loc = np.exp(rng.normal(size=3)), rng.uniform(-7, 7, 3)
    laws = [stats.vonmises(*pair) for pair in zip(kappa, loc, strict=True)]
    a, b, c = (law.pdf(ANGLES) for law in laws)
    assert ic.rho_divergence(laws[0], laws[1], rho=rho) == pytest.approx(on_circle(a, b, rho), abs=1e-8)
    mixture = Mixture(Family(stats.vonmises, kappa=kappa[1:], loc=loc[1:]))
    assert ic.rho_divergence(laws[0], mixture, rho=rho) == pytest.approx(on_circle(a, (b + c) / 2, rho), abs=1e-8)
    assert mixture.cdf(0) == pytest.approx(integrate.simpson((b + c)[:10_001] / 2, x=ANGLES[:10_001]))
    assert mixture.cdf(mixture.ppf(0.3)) == pytest.approx(0.3)
    assert np.abs(mixture.rvs(50, random_state=0)).max() <= np.pi


def test_von_mises_against_a_law_on_the_line():
    expected = on_circle(stats.vonmises(2, 3).pdf(ANGLES), stats.norm.pdf(ANGLES), 0.5)
    for law in (stats.vonmises(2, 3), pm.VonMises.dist(3, 2)):
        assert ic.rho_divergence(law, stats.norm()) == pytest.approx(expected)


def assert_affinity(q, p, log_affinity):
    value, error = ic.rho_divergence(q, p, return_error=True)
    assert abs(value + 4 * np.expm1(log_affinity)) < 4 * error < 0.03


def test_laws_whose_points_lie_along_a_last_axis():
    def log_beta(a):
        return gammaln(a).sum() - gammaln(a.sum())

    a, b = np.array([1.0, 2, 3]), np.array([2.0, 2, 2])
    assert_affinity(stats.dirichlet(a), stats.dirichlet(b), log_beta((a + b) / 2) - (log_beta(a) + log_beta(b)) / 2)
    x = np.r_[stats.dirichlet(a).rvs(2, 0), [[0.5, 0.6, 0.1]]]
    np.testing.assert_allclose(as_law(stats.dirichlet(a)).logpdf(x), [*stats.dirichlet(a).logpdf(x[:2].T), -np.inf])
    matrices = stats.wishart(4, np.eye(2)).rvs(2, 0)
    for law in (stats.wishart(4, np.eye(2)), stats.invwishart(4, np.eye(2))):
        np.testing.assert_allclose(as_law(law).logpdf(matrices), [law.logpdf(matrix) for matrix in matrices])


@pytest.mark.slow
def test_wishart():
    log_affinity = multigammaln(2.5, 2) - (multigammaln(2, 2) + multigammaln(3, 2)) / 2
    assert_affinity(stats.wishart(4, np.eye(2)), stats.wishart(6, np.eye(2)), log_affinity)


def test_poisson_binomial():
    assert ic.rho_divergence(stats.poisson_binom([0.3] * 4), stats.binom(4, 0.3)) == pytest.approx(0, abs=1e-12)
    rows = stats.poisson_binom([[0.1, 0.5], [0.2, 0.9], [0.3, 0.3]], loc=2)
    np.testing.assert_allclose(as_law(rows).pmf(3), [0.5, 0.74, 0.42])


class LikePreliZ:
    """PreliZ's interface: `kind` tells masses from densities, `logpdf` serves both, and `support` is a pair."""

    def __init__(self, frozen, kind):
        self.kind, self.support, self.cdf, self.ppf, self.rvs = (
            kind,
            frozen.support(),
            frozen.cdf,
            frozen.ppf,
            frozen.rvs,
        )
        self.logpdf = frozen.logpmf if kind == "discrete" else frozen.logpdf


@pytest.mark.parametrize(
    ("q", "p"),
    [(stats.poisson(2), stats.poisson(3)), (stats.gamma(2), stats.gamma(3)), (stats.norm([0, 1]), stats.norm())],
)
def test_preliz(q, p):
    law = LikePreliZ(q, "discrete" if hasattr(q, "pmf") else "continuous")
    np.testing.assert_allclose(ic.rho_divergence(law, p), ic.rho_divergence(q, p), atol=1e-8)


def test_far_upper_tails():
    laws = [stats.norm(0, 1), stats.norm(1, 2)]
    for members in (laws, [stats.poisson(1), stats.geom(0.9)], [[1 - 1e-30, 1e-30], [1 - 1e-40, 1e-40]]):
        fit = ic.gibbs(ic.Candidates(members), [1], lam=1e12)
        x, tails = (0, [1e-30, 1e-40]) if isinstance(members[0], list) else (40, [law.sf(40) for law in members])
        assert ic.predictive(fit).sf(x) == pytest.approx(np.mean(tails), rel=1e-6, abs=0)


@pytest.mark.parametrize("model", [ic.Histograms(), ic.PiecewisePolynomials()])
def test_a_densitys_upper_tail(model):
    law = ic.predictive(ic.gibbs(model, stats.skewnorm(3).rvs(300, 0), draws=10, random_seed=0))
    x = np.linspace(-3, 6, 37)
    np.testing.assert_allclose(law.sf(x) + law.cdf(x), 1, atol=1e-7)
    between = integrate.quad(lambda u: law.pdf(np.exp(u)) * np.exp(u), 30, 31, epsabs=0)[0]
    assert law.sf(np.exp(30)) - law.sf(np.exp(31)) == pytest.approx(between, rel=1e-5, abs=0)
