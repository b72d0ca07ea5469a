"""ρ-divergences against formulas worked by hand and against SciPy's quadrature."""

import itertools

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import infocomp as ic
from tests.truth import MEMBERS, QUIET, Q, Regression

RHOS = [0, 1e-12, 1e-5, 0.25, 0.5, 0.9, 1 - 1e-9, 1]


def by_definition(q, p, rho):
    if hasattr(q, "pmf"):
        k = np.arange(3000)
        return (1 - np.sum(q.pmf(k) ** (1 - rho) * p.pmf(k) ** rho)) / (rho * (1 - rho))
    cuts = np.unique(np.r_[q.ppf(np.linspace(0, 1, 11)), p.ppf(np.linspace(0, 1, 11))])
    parts = [
        integrate.quad(lambda x: q.pdf(x) ** (1 - rho) * p.pdf(x) ** rho, a, b)[0] for a, b in itertools.pairwise(cuts)
    ]
    return (1 - sum(parts)) / (rho * (1 - rho))


def test_reference_row():
    assert ic.rho_divergence(Q, MEMBERS[0], rho=0) == pytest.approx(0.04746865772)
    assert ic.rho_divergence(Q, MEMBERS[0], rho=0.25) == pytest.approx(0.04535011868)
    assert ic.rho_divergence(Q, MEMBERS[0], rho=0.25, log_form=True) == pytest.approx(0.04554402806)


@pytest.mark.parametrize("rho", [0.2, 0.5, 0.9])
@pytest.mark.parametrize(
    ("q", "p"),
    [
        (stats.norm(0, 1), stats.norm(1, 2)),
        (stats.lognorm(1), stats.lognorm(0.5, scale=2)),
        (stats.gamma(2), stats.gamma(0.7, scale=3)),
        (stats.expon(), stats.expon(scale=3)),
        (stats.expon(), stats.expon(loc=1)),
        (stats.beta(2, 3), stats.beta(0.6, 0.8)),
        (stats.poisson(3), stats.poisson(5)),
        (stats.bernoulli(0.2), stats.bernoulli(1.0)),
        (stats.binom(9, 0.2), stats.binom(9, 0.5)),
        (stats.binom(9, 0.2), stats.binom(12, 0.5)),
        (stats.nbinom(3, 0.1), stats.poisson(20)),
        (stats.cauchy(), stats.norm(1)),
        (stats.uniform(), stats.laplace(0.3)),
        (stats.gamma(0.3), stats.t(3)),
    ],
)
def test_against_the_definition(q, p, rho):
    assert ic.rho_divergence(q, p, rho=rho) == pytest.approx(by_definition(q, p, rho), abs=1e-6)


@pytest.mark.parametrize("rho", RHOS)
@pytest.mark.parametrize(("mean", "sd"), [(0.5, 1), (1e-4, 1), (60, 1), (0, 1e-6), (3, 1e-3), (1e4, 30)])
def test_quadrature_equals_the_closed_form_even_when_narrow_or_far_apart(mean, sd, rho):
    # A skew-normal with no skew is a normal that the closed form does not recognise.
    exact = ic.rho_divergence(stats.norm(), stats.norm(mean, sd), rho=rho, log_form=True)
    found = ic.rho_divergence(stats.norm(), stats.skewnorm(0, mean, sd), rho=rho, log_form=True)
    assert found == pytest.approx(exact, rel=1e-6)
    if sd == 1:
        assert exact == pytest.approx(mean**2 / 2)


def test_kl_limits_and_unequal_supports():
    narrow, wide = stats.uniform(0, 1), stats.uniform(0, 2)
    assert ic.rho_divergence(narrow, wide, rho=0) == pytest.approx(np.log(2))
    assert ic.rho_divergence(narrow, wide, rho=1) == np.inf
    assert ic.rho_divergence(narrow, wide, rho=1 - 1e-9) == pytest.approx(0.5e9, rel=1e-6)
    assert ic.rho_divergence(narrow, stats.uniform(5, 1)) == pytest.approx(4)
    assert ic.rho_divergence(narrow, stats.uniform(5, 1), log_form=True) == np.inf
    assert ic.rho_divergence(stats.cauchy(), stats.norm(), rho=0) == np.inf
    assert ic.rho_divergence(stats.t(3), stats.norm(), rho=0) == pytest.approx(
        np.log(2 * np.pi) / 2 + 1.5 - stats.t(3).entropy()
    )
    assert ic.rho_divergence(stats.gamma(2), stats.gamma(3), rho=1e-13) == pytest.approx(np.log(2) - 1 + np.euler_gamma)
    assert ic.rho_divergence(stats.poisson(2), stats.binom(5, 0.4), rho=0) == np.inf
    assert ic.rho_divergence(stats.poisson(1e6), stats.nbinom(5, 0.5)) == pytest.approx(4)
    with pytest.raises(ValueError, match="both be densities"):
        ic.rho_divergence(stats.norm(), stats.poisson(1))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.floats(1e-6, 1 - 1e-6))
def test_symmetry_and_hellinger_equivalence(seed, rho):
    q, p = np.random.default_rng(seed).dirichlet(np.full(4, 0.5), 2)
    value, half = ic.rho_divergence(q, p, rho=rho), ic.rho_divergence(q, p) / 2
    assert value == pytest.approx(ic.rho_divergence(p, q, rho=1 - rho))
    assert min(rho, 1 - rho) * value <= half + 1e-12
    assert half <= max(rho, 1 - rho) * value + 1e-12


@pytest.mark.parametrize("rho", [0, 0.3, 0.8])
def test_multivariate_laws_by_formula_and_by_monte_carlo(rho):
    q, p = stats.multivariate_normal([0, 0], np.diag([1, 2])), stats.multivariate_normal([1, 0])
    exact = 0.5 + ic.rho_divergence(stats.norm(0, np.sqrt(2)), stats.norm(), rho=rho, log_form=True)
    assert ic.rho_divergence(q, p, rho=rho, log_form=True) == pytest.approx(exact)
    value, error = ic.rho_divergence(q, stats.multivariate_t([1, 0], df=1e8), rho=rho, return_error=True)
    assert abs(value - ic.rho_divergence(q, p, rho=rho)) < 4 * error < 0.03


@pytest.mark.slow
def test_a_regression_is_conditional_on_its_rows():
    truth = Regression.simulated(25, 2)
    model = ic.compile(truth.model(), quiet=True)
    fit = ic.gibbs(model, lam=2, draws=250, **QUIET)
    mixture, exact = ic.predictive(fit, model), truth.predictive(2)
    np.testing.assert_allclose(mixture.cdf(truth.y), exact.cdf(truth.y), atol=0.02)
    assert mixture.pdf(np.zeros((7, 1))).shape == mixture.rvs(7).shape == (7, 25)
    np.testing.assert_allclose(mixture.cdf(mixture.ppf(0.9)), 0.9)
    b = fit["posterior"]["b"].values[0, 0]
    sd = np.sqrt(fit["posterior"]["variance"].values[0, 0])
    for family in (stats.norm, stats.laplace):
        found = ic.compute_divergence(fit, model, reference=family(truth.X @ [1, -1]))["information"]["rho_divergence"]
        rows = [by_definition(family(x @ [1, -1]), stats.norm(x @ b, sd), 0.5) for x in truth.X]
        assert found.values[0, 0] == pytest.approx(np.mean(rows), abs=1e-4)
    spread = ic.compute_divergence(fit, model)["information"]["rho_spread"].values[0, 0]
    rows = [by_definition(mixture[i], stats.norm(truth.X[i] @ b, sd), 0.5) for i in range(0, 25, 6)]
    assert 0 < spread < 4 * max(rows)


@pytest.mark.slow
def test_a_family_that_scipy_lacks_uses_the_models_own_density():
    y = np.minimum(np.random.default_rng(0).normal(size=40), 1)
    with pm.Model():
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), lower=None, upper=1, observed=y)
        model = ic.compile(quiet=True)
    fit = ic.gibbs(model, draws=200, **QUIET)
    mixture, mu = ic.predictive(fit, model), fit["posterior"]["mu"].values.ravel()
    np.testing.assert_allclose(mixture.pdf([0, 0.5]), stats.norm.pdf([[0], [0.5]], mu).mean(axis=1))
    assert mixture.cdf(0.3) == pytest.approx(stats.norm.cdf(0.3, mu).mean())
    assert np.mean(mixture.rvs(2000, random_state=0) == 1) == pytest.approx(stats.norm.sf(1, mu).mean(), abs=0.035)
    spread = ic.compute_divergence(fit, model)["information"]["rho_spread"]
    grid = np.linspace(-8, 1, 2000)
    affinity = np.trapezoid(np.sqrt(mixture.pdf(grid[:-1]) * stats.norm.pdf(grid[:-1], mu[:, None])), grid[:-1], axis=1)
    affinity += (grid[-1] - grid[-2]) * np.sqrt(mixture.pdf(grid[-2]) * stats.norm.pdf(grid[-2], mu))
    affinity += np.sqrt(stats.norm.sf(1, mu).mean() * stats.norm.sf(1, mu))
    assert spread.attrs["method"] == "Monte Carlo"
    assert abs(spread.mean() - 4 * (1 - affinity.mean())) < 4 * spread.attrs["error"] + 2e-5 < 1e-3


@pytest.mark.parametrize("family", [stats.norm, stats.poisson, lambda m: stats.t(1.5, m), stats.gamma])
@pytest.mark.parametrize("spread", [0.01, 2])
def test_quantiles_of_a_mixture_invert_its_cdf(family, spread):
    from infocomp.inputs import as_law
    from infocomp.laws.mixture import Mixture

    means = np.random.default_rng(0).lognormal(1, spread, (50, 4))
    law, q = Mixture(as_law(family(means))), np.array([1e-6, 0.03, 0.5, 0.97, 1 - 1e-6])[:, None]
    for levels in (q, q[2:3]):
        x = law.ppf(levels)
        if law.discrete:
            assert (family(means).cdf(x[:, None]).mean(axis=1) >= levels).all()
            assert (family(means).cdf(x[:, None] - 1).mean(axis=1) < levels).all()
        else:
            inside = x > 1e-300
            np.testing.assert_allclose(
                family(means).cdf(x[:, None]).mean(axis=1)[inside], (levels + 0 * x)[inside], 1e-9
            )


def test_a_flat_stretch_of_the_cdf_gives_its_start():
    family = ic.Candidates(stats.uniform([0, 5]), [1, 1])
    assert ic.predictive(ic.gibbs(family, [0.5], data_weights=0), family).ppf(0.5) == pytest.approx(1)


@pytest.mark.parametrize(
    ("q", "p", "options"),
    [
        (lambda k: stats.gamma(0.2, scale=np.ones(k)), stats.lognorm(1), {"rho": 0}),
        (lambda k: stats.gennorm(4, np.full(k, 300.0)), stats.norm(), {"log_form": True}),
        (lambda k: stats.t(3, np.ones(k)), stats.laplace(), {}),
    ],
)
def test_many_rows_agree_with_one(q, p, options):
    np.testing.assert_allclose(ic.rho_divergence(q(65), p, **options), ic.rho_divergence(q(1), p, **options)[0], 1e-5)


@pytest.mark.parametrize("rho", [0, 0.3, 1])
def test_a_classifiers_predictive_is_a_table(rho):
    from infocomp.inputs import as_law
    from infocomp.laws.mixture import Mixture

    truth, *draws = np.random.default_rng(0).random((6, 80))
    found = ic.rho_divergence(stats.bernoulli(truth), Mixture(as_law(stats.bernoulli(draws))), rho=rho)
    np.testing.assert_allclose(
        found, ic.rho_divergence(stats.bernoulli(truth), stats.bernoulli(np.mean(draws, 0)), rho=rho), 1e-8
    )


ROWS = np.linspace(0.5, 3, 70)
DRAWN = np.random.default_rng(0).uniform(0.8, 1.2, (5, 1))


@pytest.mark.parametrize("rho", [0, 0.3, 0.99, 1])
@pytest.mark.parametrize(
    ("q", "members"),
    [
        (lambda r: stats.norm(r), lambda r: stats.norm(r * DRAWN, DRAWN)),
        (lambda r: stats.t(3, r), lambda r: stats.norm(r * DRAWN)),
        (lambda r: stats.cauchy(r), lambda r: stats.logistic(r * DRAWN)),
        (lambda r: stats.norm(r), lambda r: stats.laplace(r * DRAWN)),
        (lambda r: stats.norm(r), lambda r: stats.norm(r * r * DRAWN, 0.05 + (DRAWN > 1))),
        (lambda r: stats.norm(r), lambda r: stats.truncnorm(-7.5, 7.5, r + 0 * DRAWN)),
        (lambda r: stats.gamma(r), lambda r: stats.gamma(r * DRAWN)),
        (lambda r: stats.poisson(r**5), lambda r: stats.poisson(r**5 * DRAWN)),
        (lambda r: stats.logser(0.9 + r / 60), lambda r: stats.geom(r * DRAWN / 8)),
        (lambda r: stats.truncnorm(-5.1, 5.1, r), lambda r: stats.norm(r + 0 * DRAWN)),
        (lambda r: stats.nbinom(r, 0.3), lambda r: stats.poisson(2 * r * DRAWN)),
    ],
)
def test_rows_at_once_agree_with_each_row_alone(q, members, rho):
    from infocomp.inputs import as_law
    from infocomp.laws.mixture import Mixture

    p = Mixture(as_law(members(ROWS)))
    found = ic.rho_divergence(q(ROWS), p, rho=rho, return_error=True)[0]
    alone = [ic.rho_divergence(q(ROWS[i]), p[i], rho=rho, return_error=True)[0] for i in range(0, 70, 9)]
    np.testing.assert_allclose(found[::9], alone, rtol=1e-5, atol=2e-6)


def test_short_grids_settle_smooth_rows():
    from infocomp.inputs import as_law
    from infocomp.laws.rows import settled_rows

    q, p = stats.norm(ROWS), stats.t(30, 1.1 * ROWS)
    log_form = settled_rows(as_law(q), as_law(p), 0.3)[0]
    truth = [by_definition(stats.norm(r), stats.t(30, 1.1 * r), 0.3) for r in ROWS[::23]]
    np.testing.assert_allclose(-np.expm1(-0.21 * log_form[::23]) / 0.21, truth, atol=3e-7)


@pytest.mark.parametrize(
    "shifted",
    [
        lambda p: stats.betabinom(2, 1e9 * p, 1e9 * (1 - p), loc=0.5),
        lambda p: stats.rv_discrete(values=([0.5, 1.25, 2], stats.binom.pmf(range(3), 2, p)))(),
    ],
)
def test_masses_between_the_integers(shifted):
    value, error = ic.rho_divergence(
        shifted(0.3),
        ic.predictive(ic.gibbs(family := ic.Candidates([shifted(0.6)]), [shifted(0.6).median()]), family),
        return_error=True,
    )
    assert error < 0.005
    assert abs(value - by_definition(stats.binom(2, 0.3), stats.binom(2, 0.6), 0.5)) < 4 * error
