"""PyMC models whose ln Z is known at every λ, by a closed form, quadrature or enumeration.

Each case builds its model in the current `with` block, and returns ln Z as a function of λ.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import betaln, expit, gammaln, logsumexp

import infocomp as ic
from tests.frontend.test_model_kinds import enumerate_labels
from tests.truth import Regression, normal_hierarchy

CASES = {}
norm = stats.norm.logpdf


def case(**variants):
    def register(function):
        for name, arguments in (variants or {"": ()}).items():
            CASES[f"{function.__name__} {name}".strip()] = (
                partial(function, *arguments) if isinstance(arguments, tuple) else partial(function, arguments)
            )
        return function

    return register


def rng():
    return np.random.default_rng(7)


def axis(prior, centre, width, size=1200):
    """Cells that are fine near `centre` and reach into the prior's far tails: midpoints and log prior masses."""
    tails = prior.ppf(stats.norm.cdf(np.linspace(-6, 6, size // 3)))
    edges = np.unique(np.r_[tails, centre + width * np.sinh(np.linspace(-7, 7, size))].clip(tails[0], tails[-1]))
    with np.errstate(divide="ignore"):
        return (edges[1:] + edges[:-1]) / 2, np.log(np.diff(prior.cdf(edges)))


def quadrature(log_lik, *axes):
    points = np.meshgrid(*(a[0] for a in axes), indexing="ij", sparse=True)
    masses = sum(np.meshgrid(*(a[1] for a in axes), indexing="ij", sparse=True))
    with np.errstate(all="ignore"):
        values = np.nan_to_num(log_lik(*points), nan=-np.inf, neginf=-np.inf)
    return lambda lam: logsumexp(masses + values / lam)


def total(log_density, y):
    return lambda *parameters: sum(log_density(value, *parameters) for value in y)


def gaussian(y, prior_covariance, sigma):
    """ln Z of y ~ N(f, σ) with f ~ N(0, prior_covariance)."""
    values, vectors = np.linalg.eigh(prior_covariance)
    z = vectors.T @ y
    return lambda lam: (
        norm(z, 0, np.sqrt(values.clip(0) + lam * sigma**2)).sum()
        + y.size / 2 * (np.log(2 * np.pi * sigma**2 * lam) - np.log(2 * np.pi * sigma**2) / lam)
    )


@case(**{"2": (20, 1), "11": (100, 10), "51": (200, 50), "wide 41": (15, 40), "201": (400, 200)})
def conjugate_regression(n, d):
    truth = Regression.simulated(n, d)
    variance = pm.InverseGamma("variance", 2, 1)
    pm.Normal("y", truth.X @ pm.Normal("b", 0, variance**0.5, shape=d), variance**0.5, observed=truth.y)
    return lambda lam: truth.complexity(lam)["log_z"]


@case(**{"badly scaled": (np.geomspace(1e-4, 1e4, 8), 0.3), "collinear": (np.ones(12), 0.9995)})
def linear(scales, correlation):
    r = rng()
    X = (np.sqrt(1 - correlation) * r.normal(size=(60, scales.size)) + r.normal(size=(60, 1))) * scales
    y = X @ (r.normal(size=scales.size) / scales) + r.normal(size=60)
    pm.Normal("y", X @ pm.Normal("b", 0, 3 / scales), observed=y)
    return gaussian(y, 9 * (X / scales) @ (X / scales).T, 1.0)


@case()
def far_from_the_start():
    y = rng().normal(1e6, 1, 20)
    pm.Normal("y", pm.Normal("mu", 0, 1e6), observed=y)
    return lambda lam: norm(y, y.mean()).sum() / lam + np.log(2 * np.pi * lam / 20) / 2 + norm(y.mean(), 0, 1e6)


@case()
def prior_data_conflict():
    y = rng().normal(12, 1, 5)
    pm.Normal("y", pm.Normal("mu"), observed=y)
    return gaussian(y, np.ones((5, 5)), 1.0)


@case(**{"100": 100, "1000": 1000})
def latent_random_walk(d):
    y = rng().normal(size=d).cumsum() + rng().standard_t(30, d)
    pm.Normal("y", pm.GaussianRandomWalk("x", 0, 1, init_dist=pm.Normal.dist(), steps=d - 1), observed=y)
    return gaussian(y, np.minimum.outer(np.arange(1.0, d + 1), np.arange(1.0, d + 1)), 1.0)


@case()
def latent_gaussian_process():
    t = np.linspace(0, 5, 40)
    y = np.sin(2 * t) + rng().normal(0, 0.3, 40)
    kernel = np.exp(-((t[:, None] - t) ** 2)) + 1e-6 * np.eye(40)
    pm.Normal("y", np.linalg.cholesky(kernel) @ pm.Normal("z", shape=40), 0.3, observed=y)
    return gaussian(y, kernel, 0.3)


@case()
def zero_sum_effects():
    y = rng().normal(size=8)
    pm.Normal("y", pm.ZeroSumNormal("effect", 2, shape=8), 0.5, observed=y)
    return gaussian(y, 4 * (np.eye(8) - 1 / 8), 0.5)


@case()
def cholesky_factor():
    """The data see only the scale of the last row, so the rest is a funnel that they leave as it is."""
    y = rng().normal(size=6)
    sd = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1))[2][-1]
    pm.Normal("y", 0, sd, observed=y)
    grid = (np.arange(200_000) + 0.5) / 8000
    return quadrature(total(lambda v, s: norm(v, 0, s), y), (grid, -grid - np.log(8000)))


@case(**{"1": (1, 2.0), "sparse 30": (30, 0.3), "300": (300, 2.0), "1000": (1000, 5.0)})
def poisson_rates(d, a):
    y = rng().poisson(rng().gamma(a, size=d))
    pm.Poisson("y", pm.Gamma("rate", a, 1, shape=d), observed=y)
    return lambda lam: (
        gammaln(a + y / lam) - gammaln(a) - (a + y / lam) * np.log1p(1 / lam) - gammaln(y + 1) / lam
    ).sum()


@case(**{"no successes": (1, 0.0), "100": (100, 0.3)})
def binomial_shares(d, p):
    y = rng().binomial(20, p, d)
    pm.Binomial("y", 20, pm.Beta("p", 0.5, 0.5, shape=d), observed=y)
    return lambda lam: (
        betaln(0.5 + y / lam, 0.5 + (20 - y) / lam)
        - betaln(0.5, 0.5)
        + (stats.binom.logpmf(y, 20, 0.5) + 20 * np.log(2)) / lam
    ).sum()


@case(**{"5": (5, 1.0), "sparse 40": (40, 0.5)})
def simplex(k, a):
    y = rng().choice(k, 60, p=rng().dirichlet(np.full(k, a)))
    pm.Categorical("y", pm.Dirichlet("p", np.full(k, a)), observed=y)
    return lambda lam: (
        (gammaln(a + np.bincount(y, minlength=k) / lam) - gammaln(a)).sum() + gammaln(k * a) - gammaln(k * a + 60 / lam)
    )


@case(
    **{
        f"{form} {d}{label}": (d, s, form)
        for form in ("centred", "non-centred")
        for d, s, label in ((8, 4.0, " weak"), (30, 0.2, " strong"), (198, 1.5, ""))
    },
    **{"centred 998": (998, 1.0, "centred")},
)
def normal_groups(d, noise, form):
    sigma = noise * rng().uniform(0.5, 2, d)
    y = rng().normal(1, np.hypot(1.5, sigma))
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal(
        "y",
        pm.Normal("theta", mu, tau, shape=d) if form == "centred" else mu + tau * pm.Normal("z", shape=d),
        sigma,
        observed=y,
    )
    return partial(normal_hierarchy, y, sigma)


@case()
def gamma_poisson_groups():
    y = rng().poisson(rng().gamma(3, 2, 20))
    a, b = pm.LogNormal("a", 1, 0.7), pm.Exponential("b", 1)
    pm.Poisson("y", pm.Gamma("rate", a, b, shape=20), observed=y)
    axes = axis(stats.lognorm(0.7, scale=np.e), 3, 0.3, 400), axis(stats.expon(), 0.4, 0.05, 400)

    def marginal(lam, value, a, b):
        return (
            a * np.log(b)
            - gammaln(a)
            + gammaln(a + value / lam)
            - (a + value / lam) * np.log(b + 1 / lam)
            - gammaln(value + 1) / lam
        )

    return lambda lam: quadrature(lambda a, b: sum(marginal(lam, value, a, b) for value in y), *axes)(1)


@case()
def beta_binomial_groups():
    y = rng().binomial(15, rng().beta(2, 6, 25))
    m, k = pm.Beta("m", 2, 2), pm.LogNormal("k", 2, 0.7)
    pm.Binomial("y", 15, pm.Beta("p", m * k, (1 - m) * k, shape=25), observed=y)
    axes = axis(stats.beta(2, 2), 0.25, 0.03, 400), axis(stats.lognorm(0.7, scale=np.exp(2)), 8, 1, 400)
    constant = (stats.binom.logpmf(y, 15, 0.5) + 15 * np.log(2)).sum()
    return lambda lam: (
        constant / lam
        + quadrature(
            lambda m, k: sum(
                betaln(m * k + v / lam, (1 - m) * k + (15 - v) / lam) - betaln(m * k, (1 - m) * k) for v in y
            ),
            *axes,
        )(1)
    )


@case()
def horseshoe():
    y = np.r_[rng().normal(size=7), 4, -5, 7]
    pm.Normal("y", pm.Normal("b", 0, pm.HalfCauchy("local", 1, shape=10)), observed=y)
    return lambda lam: sum(normal_hierarchy(np.array([v]), np.ones(1), lam, 1e-6, stats.halfcauchy()) for v in y)


@case(Laplace=(pm.Laplace, stats.laplace(), 20), Cauchy=(pm.Cauchy, stats.cauchy(), 10))
def shrunken_means(family, prior, d):
    y = rng().normal(0, 2, d)
    pm.Normal("y", family("b", 0, 1, shape=d), observed=y)
    parts = [quadrature(partial(norm, v), axis(prior, v, 0.3, 3000)) for v in y]
    return lambda lam: sum(part(lam) for part in parts)


@case(**{"Student": (pm.StudentT, stats.t, 30), "three points": (pm.StudentT, stats.t, 3)})
def location_and_scale(family, scipy, n):
    y = 2 + rng().standard_t(3, n)
    family("y", 3, mu=pm.Cauchy("mu", 0, 5), sigma=pm.HalfCauchy("sigma", 2), observed=y)
    return quadrature(
        total(lambda v, m, s: scipy.logpdf(v, 3, m, s), y),
        axis(stats.cauchy(0, 5), 2, 0.1),
        axis(stats.halfcauchy(0, 2), 0.7, 0.1),
    )


@case()
def vague_variance():
    y = rng().normal(0, 3, 12)
    pm.Normal("y", 0, tau=pm.Gamma("tau", 0.01, 0.01), observed=y)
    return lambda lam: (
        0.01 * np.log(0.01)
        - gammaln(0.01)
        + gammaln(0.01 + 6 / lam)
        - (0.01 + 6 / lam) * np.log(0.01 + y @ y / 2 / lam)
        - 6 / lam * np.log(2 * np.pi)
    )


@case()
def separated_logistic():
    x = np.linspace(-1, 1, 12)
    pm.Bernoulli("y", logit_p=pm.Cauchy("a", 0, 2.5) + pm.Cauchy("b", 0, 2.5) * x, observed=x > 0)
    return quadrature(
        lambda a, b: sum(np.log(expit(np.sign(v) * (a + b * v))) for v in x), *[axis(stats.cauchy(0, 2.5), 0, 1)] * 2
    )


@case()
def gamma_shape_and_rate():
    y = rng().gamma(4, 0.5, 25)
    pm.Gamma("y", pm.Exponential("a", 0.2), pm.Exponential("b", 0.2), observed=y)
    return quadrature(
        total(lambda v, a, b: stats.gamma.logpdf(v, a, scale=1 / b), y),
        axis(stats.expon(0, 5), 4, 0.5),
        axis(stats.expon(0, 5), 2, 0.3),
    )


@case()
def censored_survival():
    y = np.minimum(rng().weibull(1.5, 25), 1.2)
    pm.Censored("y", pm.Weibull.dist(pm.LogNormal("k", 0, 0.7), pm.LogNormal("s")), lower=None, upper=1.2, observed=y)
    log_lik = total(lambda v, k, s: stats.weibull_min.logpdf(v, k, scale=s) if v < 1.2 else -((v / s) ** k), y)
    return quadrature(log_lik, axis(stats.lognorm(0.7), 1.5, 0.1), axis(stats.lognorm(1), 1, 0.1))


@case()
def against_a_bound():
    y = rng().normal(-1, 1, 30)
    pm.Normal("y", pm.Uniform("mu", 0, 10), observed=y)
    return quadrature(total(norm, y), axis(stats.uniform(0, 10), 0, 0.01, 6000))


@case()
def hard_edge():
    y = rng().uniform(0, 3, 10)
    pm.Uniform("y", 0, pm.LogNormal("top", 1, 1), observed=y)
    return quadrature(
        lambda t: np.where(t > y.max(), -10 * np.log(t), -np.inf),
        axis(stats.lognorm(1, scale=np.e), y.max(), 0.01, 6001),
    )


@case()
def ordered_means():
    y = np.array([0.8, 0.2])
    pm.Normal(
        "y", pm.Normal("mu", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1]), 0.3, observed=y
    )
    free = gaussian(y, np.eye(2), 0.3)
    return lambda lam: (
        free(lam) + np.log(2) + stats.norm.logcdf(-0.6 / (1 + 0.09 * lam) / np.sqrt(0.18 * lam / (1 + 0.09 * lam)))
    )


@case(
    banana=(lambda a, b: b - a**2, 0.0, 0.2),
    ridge=(lambda a, b: a * b, 1.5, 0.2),
    ring=(lambda a, b: a**2 + b**2, 4.0, 0.3),
    **{"four modes": (lambda a, b: (a**2 - 2) ** 2 + (b**2 - 3) ** 2, 0.0, 0.3)},
)
def curved(function, y, sigma):
    pm.Normal("y", function(pm.Normal("a", 0.3, 1.5), pm.Normal("b", 0, 1.5)), sigma, observed=y)
    edges = np.linspace(-9, 9, 1801)
    axes = [((edges[1:] + edges[:-1]) / 2, norm((edges[1:] + edges[:-1]) / 2, m, 1.5) + np.log(0.01)) for m in (0.3, 0)]
    return quadrature(lambda a, b: norm(y, function(a, b), sigma), *axes)


@case()
def aliased_frequency():
    t = np.arange(12.0)
    y = np.sin(1.1 * t) + rng().normal(0, 0.5, 12)
    pm.Normal("y", pt.sin(pm.Normal("w", 4, 4) * t), 0.5, observed=y)
    return quadrature(
        lambda w: norm(y[:, None], np.sin(w * t[:, None]), 0.5).sum(axis=0), axis(stats.norm(4, 4), 4, 8, 200_000)
    )


@case()
def cauchy_clusters():
    y = np.array([-8.2, -8, -7.9, 6, 6.1, 6.3])
    pm.Cauchy("y", pm.Normal("mu", 1, 10), 0.3, observed=y)
    return quadrature(total(lambda v, m: stats.cauchy.logpdf(v, m, 0.3), y), axis(stats.norm(1, 10), 0, 10, 100_000))


@case()
def label_switching():
    y = np.r_[rng().normal(-2, 1, 15), rng().normal(2.5, 1, 25)]
    pm.NormalMixture("y", [0.45, 0.55], pm.Normal("mu", 0, 4, shape=2), 1, observed=y)
    return quadrature(
        total(lambda v, a, b: np.logaddexp(np.log(0.45) + norm(v, a), np.log(0.55) + norm(v, b)), y),
        *[axis(stats.norm(0, 4), 0, 2)] * 2,
    )


@case()
def signs():
    """Six parameters known only up to their signs: 64 modes of unequal mass."""
    y = np.linspace(1, 4, 6)
    pm.Normal("y", pm.Normal("x", 0.4, 1.5, shape=6) ** 2, 0.4, observed=y)
    parts = [quadrature(lambda x, v=v: norm(v, x**2, 0.4), axis(stats.norm(0.4, 1.5), 0, 2, 20_000)) for v in y]
    return lambda lam: sum(part(lam) for part in parts)


@case()
def explicit_labels():
    y = np.array([-2.1, 1.0, -1.4, 2.2, 3.0, -2.6, 1.7, 0.2])
    share, mu = pm.Beta("share", 2, 2), pm.Normal("mu", 0, 2, shape=2)
    pm.Normal("y", mu[pm.Bernoulli("z", share, shape=8)], 1, observed=y)
    return lambda lam: enumerate_labels(y, lam)[0]


@case()
def switch_point():
    y = np.r_[rng().poisson(4, 25), rng().poisson(1, 15)]
    rates = pm.Exponential("rates", 0.5, shape=2)
    pm.Poisson("y", pt.switch(np.arange(40) < pm.DiscreteUniform("k", 0, 40), rates[0], rates[1]), observed=y)

    def side(part, lam):
        return np.log(0.5) + gammaln(1 + part.sum() / lam) - (1 + part.sum() / lam) * np.log(0.5 + part.size / lam)

    return lambda lam: (
        logsumexp([side(y[:k], lam) + side(y[k:], lam) for k in range(41)]) - np.log(41) - gammaln(y + 1).sum() / lam
    )


@case()
def variable_selection():
    X = rng().normal(size=(30, 6))
    y = X[:, 0] - 0.5 * X[:, 1] + rng().standard_t(20, 30)
    pm.Normal("y", X @ (pm.Bernoulli("use", 0.5, shape=6) * pm.Normal("b", shape=6)), observed=y)
    subsets = [gaussian(y, X * [(s >> j) & 1 for j in range(6)] @ X.T, 1.0) for s in range(64)]
    return lambda lam: logsumexp([subset(lam) for subset in subsets]) - np.log(64)


@case()
def unknown_population():
    y, size = rng().binomial(60, 0.3, 8), np.arange(400)
    pm.Binomial("y", pm.Poisson("size", 50), 0.3, observed=y)
    return quadrature(total(lambda v, n: stats.binom.logpmf(v, n, 0.3), y), (size, stats.poisson.logpmf(size, 50)))


# The posteriors below look Gaussian at the mode, and are not.


@case(**{"alone": (1, 3), "among 15": (15, 3), "among 15, far out": (15, 5)})
def heavy_tail(d, knee):
    """The first mean's log-likelihood is quadratic up to the knee, and nearly flat beyond it."""

    def log_lik(mu, log=np.log, exp=np.exp):
        return log(exp(-(mu**2) / 2) + np.exp(-(knee**2) / 2) * (1 + (mu / knee) ** 2) ** -0.75)

    mu = pm.Normal("mu", 0, 30, shape=d)
    ic.loss("y", pt.concatenate([-log_lik(mu[:1], pt.log, pt.exp), mu[1:] ** 2 / 2]))
    first = quadrature(log_lik, axis(stats.norm(0, 30), 0, 1))
    return lambda lam: first(lam) - (d - 1) * np.log1p(900 / lam) / 2


@case(**{"3 rates": (3, 1), "30 rates": (30, 8)})
def skewed(d, mean):
    y = rng().poisson(mean, d)
    pm.Poisson("y", pm.Exponential("rates", 0.1, shape=d), observed=y)
    return lambda lam: np.sum(
        np.log(0.1) + gammaln(1 + y / lam) - (1 + y / lam) * np.log(0.1 + 1 / lam) - gammaln(y + 1) / lam
    )


@case(**{"with a neck": 1.9, "without": 6})
def well_measured_groups(spread):
    """The density has a peak at a positive scale, and a neck beside it that holds more or less of the mass."""
    y = stats.norm.ppf((np.arange(12) + 0.5) / 12, 0, spread)
    pm.Normal("y", pm.Normal("theta", 0, pm.HalfNormal("tau", 5), shape=12), observed=y)
    tau, masses = axis(stats.halfnorm(0, 5), spread, 1)
    return lambda lam: logsumexp(masses + np.array([gaussian(y, t**2 * np.eye(12), 1.0)(lam) for t in tau]))


@case(**{"one overlap": 1, "three overlaps": 3})
def nearly_separated(overlaps):
    x = np.linspace(-2, 2, 60)
    y = (x > 0) ^ np.isin(np.arange(60), [28, 32, 26][:overlaps])
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 20) + pm.Normal("b", 0, 20) * x, observed=y)

    def log_lik(a, b):
        return -sum(np.logaddexp(0, (a + b * value) * (-1 if hit else 1)) for value, hit in zip(x, y, strict=True))

    return quadrature(log_lik, axis(stats.norm(0, 20), 0, 1), axis(stats.norm(0, 20), 8, 3))
