"""Every family of Bambi: ln Z by importance sampling with SciPy's laws, and the predictive on old and new rows."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from bambi.defaults.families import BUILTIN_FAMILIES
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import infocomp as ic
from tests.frontend.catalogue import Scalar, hurdle, inflated, many, of, table
from tests.truth import QUIET, assert_close

X, CUTS = np.linspace(-1, 1, 12), np.array([-0.5, 1.0])
# Bambi takes no constant for an array.
AT_CUTS = bmb.Prior("Normal", mu=CUTS, sigma=1e-7)


def stopping(eta):
    first, second = expit(CUTS - eta)
    return table([first, (1 - first) * second, (1 - first) * (1 - second)])


# By family: its fixed parameters, and the law of a row from its linear predictor.
FAMILIES = {
    "asymmetriclaplace": ({"b": 2.0, "kappa": 1.5}, lambda eta: of(stats.laplace_asymmetric(1.5, eta, 0.5))),
    "bernoulli": ({}, lambda eta: of(stats.bernoulli(expit(eta)))),
    "beta": ({"kappa": 9.0}, lambda eta: of(stats.beta(9 * expit(eta), 9 * expit(-eta)))),
    "beta_binomial": ({"kappa": 9.0}, lambda eta: of(stats.betabinom(5, 9 * expit(eta), 9 * expit(-eta)))),
    "binomial": ({}, lambda eta: of(stats.binom(5, expit(eta)))),
    "categorical": ({}, lambda eta: table(softmax([0, eta]))),
    "cumulative": ({"threshold": AT_CUTS}, lambda eta: table(np.diff(np.r_[0, expit(CUTS - eta), 1]))),
    "dirichlet_multinomial": ({}, None),
    "exgaussian": ({"sigma": 1.0, "nu": 2.0}, lambda eta: of(stats.exponnorm(2, eta))),
    "exponential": ({}, lambda eta: of(stats.expon(0, np.exp(eta)))),
    "gamma": ({"alpha": 3.0}, lambda eta: of(stats.gamma(3, 0, np.exp(eta) / 3))),
    "gaussian": ({"sigma": 2.0}, lambda eta: of(stats.norm(eta, 2))),
    "hurdle_gamma": ({"alpha": 3.0, "psi": 0.7}, lambda eta: hurdle(0.7, stats.gamma(3, 0, np.exp(eta) / 3))),
    "hurdle_lognormal": ({"sigma": 0.5, "psi": 0.7}, lambda eta: hurdle(0.7, stats.lognorm(0.5, 0, np.exp(eta)))),
    "hurdle_negativebinomial": (
        {"alpha": 3.0, "psi": 0.7},
        lambda eta: hurdle(0.7, stats.nbinom(3, 3 / (3 + np.exp(eta)))),
    ),
    "hurdle_poisson": ({"psi": 0.7}, lambda eta: hurdle(0.7, stats.poisson(np.exp(eta)))),
    "laplace": ({"b": 2.0}, lambda eta: of(stats.laplace(eta, 2))),
    "lognormal": ({"sigma": 0.5}, lambda eta: of(stats.lognorm(0.5, 0, np.exp(eta)))),
    "multinomial": ({}, lambda eta: many(stats.multinomial(5, softmax([0, eta])))),
    "negativebinomial": ({"alpha": 3.0}, lambda eta: of(stats.nbinom(3, 3 / (3 + np.exp(eta))))),
    "poisson": ({}, lambda eta: of(stats.poisson(np.exp(eta)))),
    "sratio": ({"threshold": AT_CUTS}, stopping),
    "t": ({"sigma": 2.0, "nu": 4.0}, lambda eta: of(stats.t(4, eta, 2))),
    "vonmises": ({"kappa": 2.0}, lambda eta: Scalar(stats.vonmises(2, eta).logpdf, -np.pi, np.pi)),
    "wald": ({"lam": 2.0}, lambda eta: of(stats.invgauss(np.exp(eta) / 2, 0, 2))),
    "weibull": ({"alpha": 2.0}, lambda eta: of(stats.weibull_min(2, 0, np.exp(eta) / np.sqrt(np.pi / 4)))),
    "zero_inflated_binomial": ({"psi": 0.7}, lambda eta: inflated(0.7, stats.binom(5, expit(eta)))),
    "zero_inflated_negativebinomial": (
        {"alpha": 3.0, "psi": 0.7},
        lambda eta: inflated(0.7, stats.nbinom(3, 3 / (3 + np.exp(eta)))),
    ),
    "zero_inflated_poisson": ({"psi": 0.7}, lambda eta: inflated(0.7, stats.poisson(np.exp(eta)))),
}
LINKS = {"gamma": "log", "wald": "log", "hurdle_gamma": "log"}


def test_the_table_is_whole():
    assert set(FAMILIES) == set(BUILTIN_FAMILIES)


def built(family, y):
    frame, response = pd.DataFrame({"x": X, "n": 5}), "y"
    if y.ndim == 2:
        frame[["y", "z"]], response = y, "counts(y, z)"
    else:
        frame["y"] = pd.Categorical(y, ordered=True) if family in ("categorical", "cumulative", "sratio") else y
        response = "p(y, n)" if family in ("binomial", "beta_binomial", "zero_inflated_binomial") else "y"
    priors = {"x": bmb.Prior("Normal", mu=0, sigma=1), **FAMILIES[family][0]}
    formula = f"{response} ~ {'' if 'threshold' in priors else '0 + '}x"
    return bmb.Model(formula, frame, family=family, link=LINKS.get(family), priors=priors), frame


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name, (_, law) in FAMILIES.items() if law])
def test_family(family):
    truth, rng = FAMILIES[family][1], np.random.default_rng(0)
    y = np.concatenate([truth(x).rvs(1, rng) for x in X])
    model, frame = built(family, y)
    model = ic.compile(model, quiet=True)
    fit, (slopes, step) = ic.gibbs(model, lam=2, **QUIET), np.linspace(-4, 5, 91, retstep=True)

    def log_densities(slopes):
        return np.array([[truth(b * x).logpdf(y[i : i + 1])[0] for i, x in enumerate(X)] for b in slopes])

    joint = stats.norm.logpdf(slopes) + log_densities(slopes).sum(axis=1) / 2
    assert_close(fit, "log_z", logsumexp(joint) + np.log(step), 0.02, 3e-3)
    few = fit.isel(chain=[0], draw=slice(5))
    expected = np.exp(log_densities(few["posterior"]["x"].values.ravel())).mean(axis=0)
    for law, rows in ((ic.predictive(few, model), slice(None)), (ic.predictive(few, model, data=frame[:4]), slice(4))):
        assert law.rvs(2, random_state=0).shape == (2, *y[rows].shape)
        np.testing.assert_allclose(np.exp(law.log_density(y[rows])), expected[rows], 1e-6)
        if y.ndim == 1:
            points, widths = truth(0).grid(2000)
            np.testing.assert_allclose(widths @ np.exp(law.log_density(points[:, None])), 1, atol=5e-3)


@pytest.mark.slow
def test_dirichlet_multinomial():
    """Each of its two concentrations has a slope."""
    first = np.random.default_rng(0).integers(6, size=12)
    model, frame = built("dirichlet_multinomial", np.c_[first, 5 - first])
    fit, (slopes, step) = ic.gibbs(model, **QUIET), np.linspace(-5, 5, 101, retstep=True)
    a, b = slopes[:, None, None], slopes[:, None]
    joint = stats.betabinom(5, np.exp(a * X), np.exp(b * X)).logpmf(first).sum(axis=2)
    assert_close(
        fit, "log_z", logsumexp(joint + stats.norm.logpdf(b) + stats.norm.logpdf(slopes)) + 2 * np.log(step), 0.02
    )
    outcomes = np.c_[np.arange(6), 5 - np.arange(6)][:, None]
    for data in (None, frame[:4]):
        np.testing.assert_allclose(
            ic.predictive(fit.isel(draw=slice(5)), model, data=data).pmf(outcomes).sum(axis=0), 1
        )


def test_a_weighted_response_means_data_weights():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": X, "y": X + rng.normal(size=12), "w": rng.uniform(0, 3, 12)})
    model = bmb.Model("weighted(y, w) ~ 0 + x", frame, priors={"x": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 1.0})
    compiled = ic.compile(model, quiet=True)
    fit, (slopes, step) = ic.gibbs(compiled, **QUIET), np.linspace(-6, 6, 601, retstep=True)
    joint = stats.norm.logpdf(slopes) + stats.norm(slopes[:, None] * X).logpdf(frame["y"]) @ frame["w"]
    assert_close(fit, "log_z", logsumexp(joint) + np.log(step), 0.01)
    assert model.response_term.is_weighted
    np.testing.assert_array_equal(fit["data_weights"]["weighted(y, w)"], frame["w"])
    densities = stats.norm(fit["posterior"]["x"].values.reshape(-1, 1) * X).pdf(frame["y"]).mean(axis=0)
    for data in (None, frame[["x"]]):
        np.testing.assert_allclose(ic.predictive(fit, compiled, data=data).pdf(frame["y"]), densities)
    score = ic.compare({"fit": fit}, models=compiled, test_data=frame)["score"].item()
    assert score == pytest.approx(frame["w"] @ np.log(densities))
