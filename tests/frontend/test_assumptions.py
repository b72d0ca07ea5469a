"""The front end measures or refuses what it does not know: a prior's mass, smoothness, and the measure of the data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse, stats
from scipy.special import betaln, logsumexp

import infocomp as ic
from infocomp.core.quantities import Complexity
from tests.frontend.catalogue import W
from tests.truth import QUIET, assert_close

slow = pytest.mark.slow
Y = np.random.default_rng(0).normal(1, 1, 30)
GRID, STEP = np.linspace(-8, 8, 160_001, retstep=True)


def on_grid(log_prior, log_lik, lam=1):
    """ln Z, loss and KL of one parameter."""
    joint = log_prior + log_lik / lam
    log_z, held = logsumexp(joint) + np.log(STEP), np.isfinite(joint)
    loss = -np.exp(joint[held] - logsumexp(joint)) @ log_lik[held]
    return {"log_z": log_z, "loss": loss, "kl": -loss / lam - log_z}


def compiled(model):
    return ic.compile(model, quiet=True)


@pytest.mark.parametrize("with_switch", [False, pytest.param(True, marks=slow)])
def test_a_parameter_that_can_be_out_of_range_cuts_the_prior(with_switch):
    """PyMC draws from this one without complaint where b < 0."""
    with pm.Model() as model:
        b = pm.Uniform("b", -1, 2, initval=1)
        shift = 0 * pm.Bernoulli("z", 0.5) if with_switch else 0
        pm.Normal("y", pm.AsymmetricLaplace("v", kappa=1, mu=shift, b=b), 1, observed=0.5)
    b = (np.arange(400) + 0.5)[:, None] / 200
    v, step = np.linspace(-9, 10, 3801, retstep=True)
    evidence = (stats.laplace(0, 1 / b).pdf(v) * stats.norm(v).pdf(0.5)).sum(axis=1).mean() * step
    assert_close(ic.gibbs(model, **QUIET), "log_z", np.log(evidence), 0.06)


@slow
def test_a_parameter_that_only_the_draws_of_an_ordered_prior_put_out_of_range():
    with pm.Model() as model:
        a = pm.Normal("a", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.AsymmetricLaplace("v", kappa=1, mu=0, b=pt.switch(a[1] > 0, 1.0, -1.0))
        pm.Normal("y", pm.Normal("other"), observed=0.0)
    assert_close(ic.gibbs(model, **QUIET), "log_z", stats.norm(0, np.sqrt(2)).logpdf(0), 0.06)


@pytest.mark.parametrize("lam", [1, pytest.param(50, marks=slow)])
def test_a_vague_inverse_gamma(lam):
    with pm.Model() as model:
        pm.Normal("y", 0, pt.sqrt(pm.InverseGamma("variance", 0.001, 0.001)), observed=Y)
    shape, scale = 0.001 + Y.size / 2 / lam, 0.001 + Y @ Y / 2 / lam
    log_z = stats.invgamma(0.001, 0, 0.001).logpdf(1) + stats.norm.logpdf(Y).sum() / lam
    assert_close(ic.gibbs(model, lam=lam, **QUIET), "log_z", log_z - stats.invgamma(shape, 0, scale).logpdf(1), 0.05)


@pytest.mark.parametrize("a", [pytest.param(0.1, marks=slow), 0.001])
@pytest.mark.slow
def test_probabilities_that_round_to_one(a):
    group, y = np.array([0, 0, 0, 1, 1]), np.array([1, 1, 1, 0, 0])
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", a, a, shape=2)[group], observed=y)
    assert_close(ic.gibbs(model, **QUIET), "log_z", betaln(a + 3, a) + betaln(a, a + 2) - 2 * betaln(a, a), 0.05)


@slow
def test_mass_beyond_floating_point_is_doubted():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Kumaraswamy("p", 3, 0.02), observed=10)
    with pytest.warns(ic.ReliabilityWarning):
        assert not ic.gibbs(model, **QUIET)["complexity"]["reliable"]


ATOMS = {
    "censored": lambda: pm.Censored("v", pm.Normal.dist(), lower=0),
    "spike": lambda: pm.Mixture("v", [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist()], default_transform=None),
    "hurdle": lambda: pm.HurdleGamma("v", 0.5, 2, 1, default_transform=None),
    "clipped": lambda: pm.CustomDist("v", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, 1)),
    "nested": lambda: pm.Mixture("v", [0.5, 0.5], [pm.Censored.dist(pm.Normal.dist(), lower=0), pm.Normal.dist()]),
}


@pytest.mark.parametrize("name", ATOMS)
def test_a_free_variable_with_atoms_is_refused(name):
    with pm.Model() as model:
        pm.Normal("y", ATOMS[name](), observed=Y)
    with pytest.raises(ValueError, match="'v' has point masses"):
        ic.gibbs(model)


def test_likelihoods_that_are_none_are_refused():
    def refused(make, match):
        with pm.Model() as model:
            make(pm.HalfNormal("t"))
        with pytest.raises(ValueError, match=match):
            ic.gibbs(model)

    with pytest.warns(pm.exceptions.ImputationWarning):
        refused(lambda t: pm.Censored("y", pm.Normal.dist(t), upper=1, observed=[0, 1, np.nan]), "'y' has missing")
    parts = [pm.DiracDelta.dist(0.0), pm.Normal.dist()]
    refused(lambda t: pm.Mixture("y", [t / (1 + t), 1 / (1 + t)], parts, observed=[0, 1.5]), "mass to the other")
    refused(lambda t: pm.ICAR("y", W, t, observed=np.zeros(4)), "ICAR")


@slow
@pytest.mark.parametrize("adjacency", [W, sparse.csr_matrix(W * 1.0)])
def test_an_observed_car_is_its_normal_law(adjacency):
    y, precision = Y[:4], np.diag(W.sum(axis=0)) - 0.7 * W
    with pm.Model() as car:
        pm.CAR("y", pm.Normal("mu") * np.ones(4), adjacency, 0.7, 2.0, observed=y)
    assert_close(
        ic.gibbs(car, **QUIET), "log_z", stats.multivariate_normal(cov=1 + np.linalg.inv(2 * precision)).logpdf(y), 0.01
    )


class ForestRV(RandomVariable):
    """Like BART: another library's variable, whose log density is a placeholder."""

    name, signature, dtype = "forest", "()->()", "floatX"

    @classmethod
    def rng_fn(cls, rng, mean, size):
        return rng.normal(mean, size=size)


class Forest(pm.Continuous):
    rv_op = ForestRV()

    @classmethod
    def dist(cls, mean, **options):
        return super().dist([mean], **options)

    def logp(value, mean):
        return pt.zeros_like(value)

    def support_point(rv, size, mean):
        return pt.full(size, mean)


def test_a_placeholder_density_is_refused():
    with pm.Model() as model:
        pm.Normal("y", Forest("f", 0.0, shape=Y.size), observed=Y)
    with pytest.raises(ValueError, match="log density is 0 everywhere"):
        ic.gibbs(model)


def test_a_term_that_is_both_prior_and_likelihood_is_refused():
    class JointRV(pm.SymbolicRandomVariable):
        pass

    def streams():
        return [pt.random.rng(), pt.random.rng()]

    rngs = streams()
    draws = [pt.random.normal(rng=rng, return_next_rng=True) for rng in rngs]
    op = JointRV(inputs=rngs, outputs=[draws[0][1], draws[1][1], draws[0][0], draws[1][0]], ndim_supp=0)
    free, seen, *_ = op(*(pt.random.shared_rng(seed=0) for _ in rngs))
    with pm.Model() as model:
        model.register_rv(free, "x", default_transform=None)
        model.register_rv(seen, "y", observed=1.0)
    with pytest.raises(ValueError, match="share one log density"):
        ic.gibbs(model)


def test_a_negative_kl_is_not_clipped_in_silence():
    assert not Complexity.sampled(1, (10, 0.01), (-9.99, 0.01)).doubts
    assert "below 0" in Complexity.sampled(1, (10, 0.01), (-9, 0.01)).doubts[0].message


def box_mixture(mu):
    pm.Mixture("y", [0.5, 0.5], [pm.Uniform.dist(mu - 1, mu + 1), pm.Normal.dist(mu, 2)], observed=Y)
    return np.log(0.25 * (np.abs(Y[:, None] - GRID) <= 1) + 0.5 * stats.norm(GRID, 2).pdf(Y[:, None])).sum(axis=0)


def stepped_density(mu):
    def logp(y, mu):
        return pm.logp(pm.Normal.dist(mu), y) + pt.log(pt.switch(y > mu, 1.4, 0.6))

    pm.CustomDist("y", mu, logp=logp, observed=Y)
    return (stats.norm(GRID).logpdf(Y[:, None]) + np.log(np.where(Y[:, None] > GRID, 1.4, 0.6))).sum(axis=0)


def cast_mean(mu):
    pm.Normal("y", mu / 2 + (4 * mu).astype("int64") / 8, observed=Y)
    return stats.norm(GRID / 2 + np.trunc(4 * GRID) / 8).logpdf(Y[:, None]).sum(axis=0)


@pytest.mark.parametrize("make", [stepped_density, *(pytest.param(m, marks=slow) for m in (box_mixture, cast_mean))])
def test_a_jump_inside_a_log_density(make):
    with pm.Model() as model:
        log_lik = make(pm.Normal("mu"))
    fit = ic.gibbs(model, **QUIET)
    for name, value in on_grid(stats.norm.logpdf(GRID), log_lik).items():
        assert_close(fit, name, value, 0.12)


@pytest.mark.slow
def test_smooth_models_keep_their_control_variates():
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", shape=2), pm.HalfNormal("sigma")
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sigma, observed=Y)
        pm.Censored("z", pm.Normal.dist(mu[0], sigma), upper=1, observed=Y.clip(max=1))
    assert compiled(model).build.graph.smooth


@slow
def test_a_gaussian_that_gradients_led_astray_is_doubted():
    with pm.Model() as model:
        stepped_density(pm.Normal("mu"))
    with pytest.warns(ic.ReliabilityWarning, match="not converged"):
        ic.variational(model, **QUIET)


@pytest.mark.parametrize("columns", [1, pytest.param(3, marks=slow)])
def test_mml87_does_not_take_a_kink_for_a_curvature(columns):
    X = np.c_[np.ones(29), np.random.default_rng(1).normal(size=(29, columns - 1))]
    with pm.Model() as model:
        residual = Y[:29] - X @ pm.Normal("b", 0, 5, shape=columns)
        ic.loss("pinball", pt.maximum(0.75 * residual, -0.25 * residual), observed=Y[:29])
    with pytest.warns(ic.ReliabilityWarning, match="kinked"):
        assert np.isnan(ic.mdl(model, **QUIET)["complexity"]["kl"])


@pytest.mark.slow
def test_masses_compare_only_with_masses_at_the_same_rows():
    import arviz as az

    y = Y.clip(0, 1.5)

    def measure(make):
        with pm.Model() as model:
            make(pm.Normal("mu"))
        return model, compiled(model).given(None).record.measure

    plain, density = measure(lambda mu: pm.Normal("y", mu, observed=y))
    censored, both = measure(lambda mu: pm.Censored("y", pm.Normal.dist(mu), lower=0, upper=1.5, observed=y))
    _, zeros = measure(lambda mu: pm.HurdleLogNormal("y", 0.5, mu, 1, observed=y))
    assert len({density, both, zeros}) == 3
    assert measure(lambda mu: pm.Censored("y", pm.Laplace.dist(mu, 1), lower=0, observed=y))[1] == zeros
    assert measure(lambda mu: pm.Censored("y", pm.Normal.dist(mu), lower=-9, observed=y))[1] == density

    def by_hand(y, mu):
        return pt.switch(pt.eq(y, 0), np.log(0.2), np.log(0.8) + pm.logp(pm.Exponential.dist(pt.exp(mu)), y))

    assert measure(lambda mu: pm.CustomDist("y", mu, logp=by_hand, observed=y))[1] == zeros
    fits = {"plain": ic.gibbs(plain, **QUIET), "censored": ic.gibbs(censored, **QUIET)}
    for call in (lambda: ic.bayes_factor(*fits.values()), lambda: ic.compare(fits, by="loo")):
        with pytest.raises(ValueError, match="Censoring and hurdles"):
            call()
    with pytest.raises(ValueError, match="point masses"):
        az.compare({name: ic.loo(fit) for name, fit in fits.items()})
