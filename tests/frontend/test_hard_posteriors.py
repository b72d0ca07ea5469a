"""Posteriors that NUTS with bridge sampling cannot be trusted on."""

import tracemalloc
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import infocomp as ic
from infocomp.numerics.warps import Funnel
from infocomp.samplers.modes import Search
from infocomp.samplers.target import Sample
from tests.calibration.hidden import FAMILIES
from tests.truth import QUIET, SEED, Regression, assert_close, assert_mean, normal_hierarchy, on_grid


def two_modes(d, start, widths=(0.3, 0.3)):
    """Modes at ±6 in every coordinate, of posterior mass 0.9 and 0.1 when equally wide."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 5, shape=d, initval=np.full(d, start))
        parts = [
            np.log(w) + pm.logp(pm.Normal.dist(m, s), x).sum()
            for w, m, s in zip((0.9, 0.1), (6, -6), widths, strict=True)
        ]
        pm.Potential("modes", pt.logaddexp(*parts))
    masses = np.log([0.9, 0.1]) + d * stats.norm.logpdf(6, 0, np.hypot(5, widths))
    return (
        ic.compile(model, potentials={"modes": "likelihood"}, quiet=True),
        np.logaddexp(*masses),
        np.exp(masses[0] - np.logaddexp(*masses)),
    )


@pytest.mark.parametrize(
    ("d", "start", "widths"),
    [(1, 6.0, (0.3, 0.3)), (2, -6.0, (0.3, 0.3)), (10, 6.0, (0.3, 0.3)), (2, -6.0, (0.15, 1.0))],
)
@pytest.mark.slow
def test_two_far_modes_when_every_chain_starts_in_one(d, start, widths):
    model, log_z, share = two_modes(d, start, widths)
    fit = ic.gibbs(model, **QUIET)
    assert fit.attrs["sampler"] == "smc"
    assert_close(fit, "log_z", log_z, 0.04)
    assert float((fit["posterior"]["x"].isel(x_dim_0=0) > 0).mean()) == pytest.approx(share, abs=0.03)


def test_forced_nuts_admits_the_mode_that_it_missed():
    with pytest.warns(ic.ReliabilityWarning, match="found a mode"):
        fit = ic.gibbs(two_modes(2, -6.0)[0], sampler="nuts", **QUIET)
    assert not fit["complexity"]["reliable"]


@pytest.mark.slow
def test_label_switching_alone_and_along_a_path():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-2, 1, 20), rng.normal(2, 1, 20)]
    with pm.Model():
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 3, shape=2), 1, observed=y)
        model = ic.compile(quiet=True)

    def truth(lam):
        def log_lik(a, b):
            return sum(np.logaddexp(stats.norm.logpdf(v, a), stats.norm.logpdf(v, b)) - np.log(2) for v in y)

        return on_grid(lambda a, b: -(a**2 + b**2) / 18, log_lik, lam, *[np.linspace(-15, 15, 301)] * 2)

    fit = ic.gibbs(model, **QUIET)
    assert_close(fit, "log_z", truth(1)["log_z"], 0.03)
    assert_close(fit, "kl", truth(1)["kl"], 0.05)
    path = ic.path(model, lam=[1, 3, 30], **QUIET)
    assert path["rungs"].attrs["sampler"] == "smc"
    assert_close(path, "log_z", [truth(lam)["log_z"] for lam in (1, 3, 30)], 0.05)


@pytest.mark.parametrize("sampler", ["auto", "smc"])
def test_a_funnel(sampler):
    y, sigma = np.random.default_rng(0).normal(0, 10, 10), np.full(10, 10.0)
    with pm.Model():
        tau = pm.HalfCauchy("tau", 5)
        pm.Normal("y", pm.Normal("theta", pm.Normal("mu", 0, 5), tau, shape=10), sigma, observed=y)
        pm.Deterministic("neck", (tau < 0.5) * 1.0)
        fit = ic.gibbs(sampler=sampler, **QUIET)
    log_z = normal_hierarchy(y, sigma, 1)
    assert_close(fit, "log_z", log_z, 0.03)

    class Neck:
        def logpdf(self, t):
            return np.where(t < 0.5, stats.halfcauchy.logpdf(t, scale=5), -np.inf)

    assert_mean(fit, "neck", np.exp(normal_hierarchy(y, sigma, 1, tau=Neck()) - log_z), 0.012)


@pytest.mark.slow
def test_smc_is_unbiased_on_fifty_correlated_predictors():
    from tests.truth import Regression

    truth = Regression.simulated(100, 49)
    fit = ic.gibbs(truth.model(), sampler="smc", random_seed=SEED, progressbar=False)
    assert_close(fit, "log_z", truth.complexity(1)["log_z"], 0.05)


@pytest.mark.slow
def test_a_funnel_that_causes_no_divergences():
    """The rows of a Cholesky factor shrink with their scale. The data ignore it, so ln Z is that of the rest."""
    with pm.Model():
        pm.LKJCholeskyCov("v", n=3, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=False)
        pm.Normal("y", pm.Normal("mu"), observed=[0.0])
        model = ic.compile(quiet=True)
    fits = [ic.gibbs(model, random_seed=seed, progressbar=False) for seed in range(4)]
    for fit in fits:
        assert_close(fit, "log_z", stats.norm(0, np.sqrt(2)).logpdf(0), 0.06)
    scale = np.array([fit["posterior"]["v"][..., 2] ** 2 + fit["posterior"]["v"][..., 1] ** 2 for fit in fits]) ** 0.5
    assert np.mean(scale < 0.1) == pytest.approx(stats.expon.cdf(0.1), abs=0.025)


@pytest.mark.slow
def test_a_funnel_that_non_centring_cannot_remove_is_straightened():
    """The data fix where the coefficients are, and the variance still sets how far they stray."""
    truth = Regression.simulated(500, 50)
    fit = ic.gibbs(truth.model(), lam=60, **QUIET)
    mean, precision, shape, scale = truth.posterior(60)
    assert float(az.ess(fit, var_names=["variance"])["variance"]) > 2000
    posterior = fit["posterior"]
    offsets, posterior["inverse"] = posterior["b"].values - mean, 1 / posterior["variance"]
    posterior["chi_square"] = np.einsum("cdi,ij,cdj->cd", offsets, precision, offsets) * posterior["inverse"]
    assert_mean(fit, "inverse", shape / scale, 0.01 * shape / scale)
    assert_mean(fit, "chi_square", 50, 0.5)
    assert_close(fit, "log_z", truth.complexity(60)["log_z"], 0.01)


def test_a_funnel_is_found_among_many_coordinates_in_linear_memory():
    rng = np.random.default_rng(SEED)
    x = rng.normal(size=(200, 20_000))
    x[:, :-1] *= np.exp(x[:, -1:] / 2)
    tracemalloc.start()
    funnel = Funnel.fit(x, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert funnel.axis == 19_999
    assert np.median(funnel.growth) / funnel.scale == pytest.approx(0.5, abs=0.03)
    assert peak < 15 * x.nbytes


# The family, its sizes, and λ.
HIDDEN = [
    ("wide_slab", {"n": 50, "width": 1000, "mean": 0.75}, 1),
    ("wide_slab", {"n": 150, "width": 1e5, "mean": 0.6}, 0.5),
    ("spike_in_the_likelihood", {"d": 10, "unit": 1, "share": 0.9}, 1),
    pytest.param("spike_in_the_likelihood", {"d": 20, "unit": 1, "share": 0.9}, 1, marks=pytest.mark.slow),
    pytest.param("all_spike_or_all_slab", {"n": 100, "d": 10}, 1, marks=pytest.mark.slow),
    pytest.param("each_spike_or_slab", {"n": 100, "d": 10}, 1, marks=pytest.mark.slow),
    pytest.param("unknown_period", {"n": 60, "span": 2000, "period": 3.1}, 1, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("name", "sizes", "lam"), HIDDEN)
def test_mass_that_the_draws_would_not_reach(name, sizes, lam):
    with pm.Model() as model:
        log_z = FAMILIES[name](np.random.default_rng(0), **sizes)
    assert_close(ic.gibbs(model, lam=lam, **QUIET), "log_z", log_z(lam), 0.05)


@pytest.mark.parametrize("sigma", [0.05, 0.1, 0.2])
def test_the_other_arm_of_a_bent_ridge_is_missed(sigma):
    """Exact draws of one arm of the hyperbola ab = 2, with its share of Z."""
    with pm.Model():
        pm.Normal("y", pm.Normal("a", 0, 1.5) * pm.Normal("b", 0, 1.5), sigma, observed=2.0)
        target = ic.compile(quiet=True).build.target
    rng = np.random.default_rng(SEED)
    x = np.abs(rng.normal(0, 1.5, (500_000, 2)))
    likelihood = stats.norm.pdf(2, x.prod(axis=1), sigma)
    draws = target.evaluate(rng.choice(x, 4000, p=likelihood / likelihood.sum()))
    arm = Sample(target, 1.0, draws, 4, "nuts", {}, (np.log(likelihood.mean() / 4), 0.01))
    prior = SimpleNamespace(pool=rng.normal(0, 1.5, (256, 2)), log_mass=(0.0, 0.0))
    assert Search(arm, prior).missed(arm)
