"""Each kind of PyMC model gives the ln Z and KL that a grid does."""

import itertools

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pytensor import wrap_py
from scipy import integrate, stats
from scipy.special import betaln, gammaln, logsumexp

import infocomp as ic
from tests.truth import QUIET, assert_close, assert_mean, on_grid

RNG = np.random.default_rng(3)
Y = RNG.normal(0.7, 1, 12)
COUNTS = RNG.poisson(2, 7)
TIME = np.linspace(0, 3, 12)
COLUMN = Y[:, None]
norm = stats.norm.logpdf


def censored(mu):
    pm.Censored("y", pm.Normal.dist(mu), lower=None, upper=1, observed=np.minimum(Y, 1))
    return lambda m: np.where(COLUMN < 1, norm(COLUMN, m), stats.norm.logsf(1, m)).sum(axis=0)


def mixture(mu):
    pm.NormalMixture("y", [0.3, 0.7], pt.stack([mu, 0.0]), 1, observed=Y)
    return lambda m: np.logaddexp(np.log(0.3) + norm(COLUMN, m), np.log(0.7) + norm(COLUMN)).sum(axis=0)


def random_walk(mu):
    pm.GaussianRandomWalk("y", mu, 1, init_dist=pm.Normal.dist(), observed=Y)
    return lambda m: norm(Y[0]) + norm(np.diff(Y)[:, None], m).sum(axis=0)


def autoregression(mu):
    pm.AR("y", pt.stack([mu]), 1, init_dist=pm.Normal.dist(), observed=Y)
    return lambda m: norm(Y[0]) + norm(COLUMN[1:], m * COLUMN[:-1]).sum(axis=0)


def gaussian_process(mu):
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pt.exp(mu / 2)))
    gp.marginal_likelihood("y", TIME[:, None], Y, 1.0, jitter=0)
    kernels = (np.exp(-((TIME[:, None] - TIME) ** 2) / (2 * np.exp(m))) + np.eye(12) for m in GRID)
    return lambda m: np.array([stats.multivariate_normal(cov=k).logpdf(Y) for k in kernels])


def custom(mu):
    pm.CustomDist("y", mu, logp=lambda value, m: -pt.abs(value - m) - np.log(2), observed=Y)
    return lambda m: stats.laplace.logpdf(COLUMN, m).sum(axis=0)


def several_observed(mu):
    pm.Normal("y", mu, observed=pm.Data("held", Y))
    pm.Poisson("counts", pt.exp(mu), observed=COUNTS)
    return lambda m: norm(COLUMN, m).sum(axis=0) + stats.poisson.logpmf(COUNTS[:, None], np.exp(m)).sum(axis=0)


def single_precision(mu):
    pm.Normal("y", mu, observed=Y.astype("float32"))
    return lambda m: norm(COLUMN.astype("float32"), m).sum(axis=0)


def black_box(mu):
    mean = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda m: np.asarray(np.tanh(m)))(mu)
    pm.Normal("y", mean, observed=Y)
    return lambda m: norm(COLUMN, np.tanh(m)).sum(axis=0)


GRID = np.linspace(-7, 7, 2801)
KINDS = [
    censored,
    mixture,
    random_walk,
    autoregression,
    pytest.param(gaussian_process, marks=pytest.mark.slow),
    custom,
    several_observed,
    single_precision,
    black_box,
]


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("kind", KINDS)
def test_likelihoods(kind):
    with pm.Model():
        log_lik = kind(pm.Normal("mu"))
        fit = ic.gibbs(lam=3, **QUIET)
    truth = on_grid(norm, log_lik, 3, GRID)
    assert_close(fit, "log_z", truth["log_z"], 0.02, 1e-5)
    assert_close(fit, "kl", truth["kl"], 0.03, 1e-5)
    assert_mean(fit, "mu", truth["weights"] @ GRID, 0.04)


def test_pymc_dims():
    with pm.Model(coords={"row": np.arange(12)}):
        x = pmd.Data("x", TIME, dims=["row"])
        slope, sigma = pmd.Normal("slope"), pmd.HalfNormal("sigma")
        pmd.Deterministic("mean", slope * x)
        pmd.Normal("y", slope * x, sigma, observed=pmd.as_xtensor(Y, dims=["row"]))
        fit = ic.gibbs(lam=2, **QUIET)
    truth = on_grid(
        lambda b, s: norm(b) + norm(s),
        lambda b, s: norm(Y[:, None, None], TIME[:, None, None] * b, s).sum(axis=0),
        2, np.linspace(-6, 6, 601), np.arange(0.005, 6, 0.01),
    )  # fmt: skip
    assert_close(fit, "log_z", truth["log_z"], 0.01, 1e-4)
    assert fit["pointwise"]["y"].dims == fit["posterior"]["mean"].dims == ("chain", "draw", "row")


def test_an_angle():
    angles = RNG.vonmises(3.0, 2, 10)
    with pm.Model():
        pm.VonMises("y", pm.VonMises("mu", 0, 0.5), 2, observed=angles)
        fit = ic.gibbs(lam=2, **QUIET)
    truth = on_grid(
        lambda m: 0.5 * np.cos(m),
        lambda m: stats.vonmises.logpdf(angles[:, None], 2, m).sum(axis=0),
        2,
        np.arange(-np.pi, np.pi, np.pi / 1000),
    )
    assert_close(fit, "log_z", truth["log_z"], 0.04)


@pytest.mark.slow
def test_a_simplex():
    counts = np.array([5, 0, 2, 9])
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.full(4, 0.7)), observed=np.repeat(np.arange(4), counts))
        fit = ic.gibbs(lam=2, **QUIET)
    assert_close(fit, "log_z", (gammaln(0.7 + counts / 2) - gammaln(0.7)).sum() + gammaln(2.8) - gammaln(10.8), 0.01)


def explicit_labels(y):
    with pm.Model() as model:
        share, mu = pm.Beta("share", 2, 2), pm.Normal("mu", 0, 2, shape=2)
        pm.Normal("y", mu[pm.Bernoulli("z", share, shape=y.size)], 1, observed=y)
    return model


def enumerate_labels(y, lam):
    """ln Z and the chance that the first two points share a label."""
    labels = np.array(list(itertools.product([0, 1], repeat=y.size)))
    joint = np.array(
        [stats.multivariate_normal(cov=4 * (z[:, None] == z) + lam * np.eye(y.size)).logpdf(y) for z in labels]
    )
    joint += betaln(2 + labels.sum(axis=1), 2 + y.size - labels.sum(axis=1)) - betaln(2, 2)
    log_z = logsumexp(joint) + y.size / 2 * (np.log(2 * np.pi * lam) - np.log(2 * np.pi) / lam)
    return log_z, np.exp(joint - logsumexp(joint)) @ (labels[:, 0] == labels[:, 1])


@pytest.mark.slow
def test_explicit_labels_agree_with_enumeration():
    y = np.array([-2.1, 1.0, -1.4, 2.2, 3.0, -2.6, 1.7, 0.2])
    model = ic.compile(explicit_labels(y), quiet=True)
    (log_z, together) = enumerate_labels(y, 2)
    fit = ic.gibbs(model, lam=2, **QUIET)
    assert fit.attrs["sampler"] == "smc"
    assert_close(fit, "log_z", log_z, 0.05)
    with pytest.warns(ic.ReliabilityWarning, match="no ln Z"):
        stepped = ic.gibbs(model, lam=2, sampler="pymc", cores=1, chains=2, draws=1500, **QUIET)
    for one in (fit, stepped):
        z = one["posterior"]["z"]
        assert z.dtype.kind == "i"
        one["posterior"]["together"] = (z.isel(z_dim_0=0) == z.isel(z_dim_0=1)).astype(float)
        assert_mean(one, "together", together, 0.025)


def test_a_switch_point_with_a_prior_potential():
    y = np.r_[RNG.normal(0, 1, 9), RNG.normal(2, 1, 6)]
    with pm.Model():
        k = pm.DiscreteUniform("k", 0, 15)
        pm.Potential("early", -0.2 * k)
        pm.Normal("y", 2.0 * (np.arange(15) >= k), observed=y)
        fit = ic.gibbs(lam=2, potentials={"early": "prior"}, **QUIET)
    truth = on_grid(
        lambda k: -0.2 * k,
        lambda k: norm(y[:, None], 2.0 * (np.arange(15)[:, None] >= k)).sum(axis=0),
        2,
        np.arange(16.0),
    )
    assert_close(fit, "log_z", truth["log_z"], 0.06)


def test_any_loss():
    with pm.Model():
        residual = Y - pm.Normal("q")
        ic.loss("pinball", pt.maximum(0.8 * residual, -0.2 * residual), observed=Y)
        fit = ic.gibbs(lam=0.5, **QUIET)
        with pytest.raises(ic.Unsupported, match="no distribution"):
            ic.predictive(fit)
    truth = on_grid(norm, lambda q: -np.maximum(0.8 * (COLUMN - q), -0.2 * (COLUMN - q)).sum(axis=0), 0.5, GRID)
    assert_close(fit, "kl", truth["kl"], 0.02, 1e-4)
    assert fit.attrs["measure"] == "loss"


PRIORS = {
    "zero sum": lambda: pm.ZeroSumNormal("v", 2, shape=4),
    "stick breaking": lambda: pm.StickBreakingWeights("v", 2, K=3),
    "random walk": lambda: pm.GaussianRandomWalk("v", init_dist=pm.Normal.dist(), steps=3),
    "truncated": lambda: pm.Truncated("v", pm.Gamma.dist(2, 1), 1, 4),
    "cholesky": lambda: pm.LKJCholeskyCov("v", n=3, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=False),
    "cholesky with half of its scales' prior": lambda: pm.LKJCholeskyCov(
        "v", n=2, eta=2, sd_dist=pm.Normal.dist(2, 2), compute_corr=False
    ),
    "custom without its constant": lambda: pm.CustomDist("v", logp=lambda v: -(v**2) / 2),
    "half of a normal": lambda: pm.Normal("v", default_transform=pm.distributions.transforms.log, initval=1.0),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.slow
def test_a_prior_that_the_data_ignore_costs_nothing(name):
    with pm.Model():
        PRIORS[name]()
        pm.Normal("x", pm.Normal("mu", 0, 2), 1, observed=[0.5, 1.5, 2.5])
        fit = ic.gibbs(lam=2, **QUIET)
    assert_close(fit, "log_z", -3.092434303, 0.03)


def test_a_prior_that_can_give_a_negative_scale_is_cut_there():
    with pm.Model() as model:
        pm.Poisson("y", pm.Exponential("rate", scale=pm.Normal("s", 1, 1)), observed=[2])
    # ∫ exp(−r/s)/s · (r² exp(−r)/2)^½ dr = 1 / (√2 · s · (1/s + ½)²)
    mass = integrate.quad(lambda s: stats.norm.pdf(s, 1) / (2**0.5 * s * (1 / s + 0.5) ** 2), 0, 12)[0]
    assert_close(ic.gibbs(model, lam=2, **QUIET), "log_z", np.log(mass / stats.norm.cdf(1)), 0.04)
