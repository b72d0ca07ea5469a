"""Every distribution and transform of PyMC, as prior and as likelihood, against laws that SciPy computes."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import transforms
from scipy import stats
from scipy.special import logsumexp

import infocomp as ic
from tests.frontend.catalogue import CATALOGUE, Scalar
from tests.truth import QUIET, assert_close

WITH_ATOMS = {"Censored", "HurdleGamma", "HurdleLogNormal"}
# These are priors of matrices, with no density that data could have.
PRIORS_ONLY = {"LKJCorr", "LKJCholeskyCov"}
TRUE_DRAWS, ROWS = 400_000, 6


def cases(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def variable(name, t, **options):
    return getattr(pm, name.split()[0])("v", **CATALOGUE[name][0](t), **options)


def test_the_catalogue_is_whole():
    abstract = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
    aliases = {"DensityDist", "Lognormal", "WishartBartlett"}
    # The first four have no density, and are tested as refusals. The last needs a further package, and is not assumed.
    apart = {"Flat", "HalfFlat", "ICAR", "Simulator", "PolyaGamma"}
    assert set(pm.distributions.__all__) - abstract - aliases - apart == {name.split()[0] for name in CATALOGUE}


def check_prior(model, v, draws):
    """One normal observation of a weighted sum of the variable, whose evidence is a mean over true draws."""
    draws = draws.reshape(len(draws), -1)
    weights = np.cos(np.arange(draws.shape[1]))
    y, sd = np.quantile(draws @ weights, 0.8), stats.iqr(draws @ weights) / 2 or 1.0
    with model:
        pm.Normal("y", v.ravel() @ weights, sd, observed=y)
    likelihood = stats.norm(draws @ weights, sd).pdf(y)
    slack = 4 * stats.sem(likelihood) / likelihood.mean()
    assert_close(ic.gibbs(model, **QUIET), "log_z", np.log(likelihood.mean()), 0.04, slack)


@pytest.mark.parametrize("name", cases(CATALOGUE, {"Weibull", "Censored"}))
def test_as_prior(name):
    with pm.Model() as model:
        v = variable(name, 1.2)
    if name in WITH_ATOMS:
        with model:
            pm.Normal("y", v, observed=1.0)
        with pytest.raises(ValueError, match="point masses"):
            ic.gibbs(model)
    else:
        check_prior(model, v, CATALOGUE[name][1](1.2).rvs(TRUE_DRAWS, np.random.default_rng(1)))


def positive(size, rng):
    return np.abs(rng.normal(size=size))


def increasing(size, rng):
    return np.sort(rng.normal(size=size))


def on_simplex(size, rng):
    """Independent Beta(2, 1) that sum to 1."""
    return rng.dirichlet([2, 2, 2], size[0])


def on_plane(size, rng):
    return (z := rng.normal(size=size)) - z.mean(axis=1, keepdims=True)


# By name: the distribution, its transform, and draws of the prior that they make together.
NORMAL, BETA = (pm.Normal, 0, 1), (pm.Beta, 2, 1)
TRANSFORMS = {
    "log": (NORMAL, transforms.log, positive),
    "log_exp_m1": (NORMAL, transforms.log_exp_m1, positive),
    "logodds": (NORMAL, transforms.logodds, lambda size, rng: stats.truncnorm(0, 1).rvs(size, rng)),
    "Interval": (NORMAL, transforms.Interval(-1, 2), lambda size, rng: stats.truncnorm(-1, 2).rvs(size, rng)),
    "circular": (NORMAL, transforms.circular, lambda size, rng: stats.truncnorm(-np.pi, np.pi).rvs(size, rng)),
    "ordered": (NORMAL, transforms.ordered, increasing),
    "Chain": (NORMAL, transforms.Chain([transforms.log, transforms.ordered]), lambda *a: np.sort(positive(*a))),
    "simplex": (BETA, transforms.simplex, on_simplex),
    "sum_to_1": (BETA, transforms.sum_to_1, on_simplex),
    "ZeroSumTransform": (NORMAL, transforms.ZeroSumTransform([-1]), on_plane),
    "none": (BETA, None, lambda size, rng: rng.beta(2, 1, size)),
}


@pytest.mark.parametrize("name", cases(TRANSFORMS, {"ZeroSumTransform"}))
def test_a_transform_on_another_distribution(name):
    (kind, *parameters), transform, draw = TRANSFORMS[name]
    start = np.array([-0.5, 0.1, 0.4] if name == "ZeroSumTransform" else [0.2, 0.3, 0.5])
    with pm.Model() as model:
        v = kind("v", *parameters, shape=3, default_transform=transform, initval=start)
    check_prior(model, v, draw((TRUE_DRAWS, 3), np.random.default_rng(1)))


@pytest.mark.parametrize("name", cases(sorted(set(CATALOGUE) - PRIORS_ONLY), {"Weibull", "HurdleGamma"}))
def test_as_likelihood(name):
    truth, lam = CATALOGUE[name][1], 2.0
    y = truth(0.8).rvs(ROWS, np.random.default_rng(2))
    with pm.Model() as model:
        variable(name, pm.Uniform("t", 0.5, 1.5), observed=y)
    compiled, nodes = ic.compile(model, quiet=True), 0.5 + (np.arange(400) + 0.5) / 400
    fit = ic.gibbs(compiled, lam=lam, **QUIET)
    pointwise = np.array([truth(t).logpdf(y) for t in nodes])
    assert_close(fit, "log_z", logsumexp(pointwise.sum(axis=1) / lam) - np.log(nodes.size), 0.03, 2e-3)

    # The predictive of a few draws is the mean of their true laws.
    few = fit.isel(chain=[0], draw=slice(8))
    law, laws = ic.predictive(few, compiled), [truth(t) for t in few["posterior"]["t"].values[0]]
    assert (law.shape, law.event_shape) == ((), y.shape[1:])
    np.testing.assert_allclose(np.exp(law.log_density(y)), np.mean([np.exp(one.logpdf(y)) for one in laws], 0), 1e-5)
    rng = np.random.default_rng(3)
    drawn, expected = law.rvs(600, random_state=rng), np.concatenate([one.rvs(500, rng) for one in laws])
    assert drawn.shape == (600, *y.shape[1:])
    assert stats.ks_2samp(drawn.reshape(600, -1)[:, -1], expected.reshape(4000, -1)[:, -1]).pvalue > 1e-4
    if isinstance(laws[0], Scalar):
        assert law.discrete == laws[0].discrete
        points, widths = max(laws, key=lambda one: one.high).grid(4000)
        assert np.exp(law.log_density(points)) @ widths == pytest.approx(1, abs=2e-3)
