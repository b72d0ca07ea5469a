"""Families of models with mass that a sampler's draws may never reach. Each takes a generator, for its sizes and data.

Like the cases of the suite, each builds its model in the current `with` block and returns ln Z as a function of λ.
"""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


def regression(X, y, variances, log_prior):
    """ln Z of y ~ N(Xb, 1), where b is normal with one of the rows of `variances`."""

    def log_z(lam):
        scales = np.sqrt(variances)
        precision = np.eye(X.shape[1]) + scales[:, :, None] * (X.T @ X / lam) * scales[:, None]
        pull = scales * (X.T @ y / lam)
        gain = np.sum(pull * np.linalg.solve(precision, pull[..., None])[..., 0], axis=1)
        return logsumexp(log_prior + (gain - np.linalg.slogdet(precision)[1]) / 2) + stats.norm.logpdf(y).sum() / lam

    return log_z


def between(rng, least, most):
    return int(rng.integers(least, most))


def subsets(d):
    return np.array(list(product([0, 1], repeat=d)))


@family
def wide_slab(rng, n=None, width=None, mean=None):
    n, width = n or between(rng, 20, 200), width or 10 ** rng.uniform(2, 5)
    y = rng.normal(size=n)
    y += (mean or np.sqrt((2 * np.log(width * np.sqrt(n)) + rng.uniform(-2, 12)) / n)) - y.mean()
    pm.Normal("y", pm.Bernoulli("z", 0.5) * pm.Normal("b", 0, width), observed=y)
    return regression(np.ones((n, 1)), y, subsets(1) * width**2, -np.log(2))


@family
def wide_slabs(rng):
    n, d, width = between(rng, 40, 120), between(rng, 3, 9), 10 ** rng.uniform(1.5, 3.5)
    X = rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1))
    y = X @ (rng.integers(2, size=d) * rng.uniform(3, 7, d) / np.sqrt(n)) + rng.normal(size=n)
    pm.Normal("y", X @ (pm.Bernoulli("z", 0.5, shape=d) * pm.Normal("b", 0, width, shape=d)), observed=y)
    return regression(X, y, subsets(d) * width**2, -d * np.log(2))


@family
def spike_in_the_likelihood(rng, d=None, unit=None, share=None):
    """Skilling's example. In a large unit the chains start inside the spike, and miss the hill around it."""
    d, unit = d or between(rng, 3, 25), unit or rng.choice([1, 1000])
    share, widths = share or rng.uniform(0.2, 0.9), np.array([0.01, 0.1]) * unit
    x = pm.Normal("x", 0, 0.5 * unit, shape=d)
    parts = [pm.MvNormal.dist(x, width**2 * np.eye(d)) for width in widths]
    pm.Mixture("y", [share, 1 - share], parts, observed=np.zeros(d))
    log_radius = np.linspace(-12, 3, 30_001) + np.log(unit)
    squares, step = np.exp(2 * log_radius), log_radius[1] - log_radius[0]

    def normal(width):
        return -squares / (2 * width**2) - d * np.log(2 * np.pi * width**2) / 2

    shells = normal(0.5 * unit) + d * log_radius + np.log(2 * step) + d / 2 * np.log(np.pi) - gammaln(d / 2)
    log_lik = np.logaddexp(np.log(share) + normal(widths[0]), np.log1p(-share) + normal(widths[1]))
    return lambda lam: logsumexp(shells + log_lik / lam)


def spike_or_slab(rng, together, explicit, n=None, d=None):
    n, d, widths = n or between(rng, 60, 150), d or between(rng, 4, 11), np.array([0.01, 0.5])
    X = rng.normal(size=(n, d))
    y = X @ rng.normal(0, 0.17, d) + rng.normal(size=n)
    if explicit:
        b = pm.Normal("b", 0, pt.constant(widths)[pm.Bernoulli("z", 0.5, shape=() if together else d)], shape=d)
    elif together:
        b = pm.Mixture("b", [0.5, 0.5], [pm.MvNormal.dist(np.zeros(d), width**2 * np.eye(d)) for width in widths])
    else:
        b = pm.NormalMixture("b", [0.5, 0.5], np.zeros(2), widths, shape=d)
    pm.Normal("y", X @ b, observed=y)
    choices = subsets(d)[[0, -1]] if together else subsets(d)
    return regression(X, y, widths[choices] ** 2, -np.log(len(choices)))


@family
def all_spike_or_all_slab(rng, **sizes):
    return spike_or_slab(rng, True, False, **sizes)


@family
def all_spike_or_all_slab_by_a_switch(rng, **sizes):
    return spike_or_slab(rng, True, True, **sizes)


@family
def each_spike_or_slab(rng, **sizes):
    return spike_or_slab(rng, False, False, **sizes)


@family
def each_spike_or_slab_by_a_switch(rng, **sizes):
    return spike_or_slab(rng, False, True, **sizes)


@family
def unknown_period(rng, n=None, span=None, period=None):
    n, span, period = n or between(rng, 40, 100), span or rng.uniform(500, 3000), period or rng.uniform(1.5, 8)
    t = rng.uniform(0, span, n)
    y, ends = 1.5 * np.sin(2 * np.pi * t / period + 1) + rng.normal(size=n), np.log([1.25, 1e4])
    phase = 2 * np.pi * t / pt.exp(pm.Uniform("log_period", *ends))
    pm.Normal("y", pm.Normal("a", 0, 2) * pt.sin(phase) + pm.Normal("b", 0, 2) * pt.cos(phase), observed=y)
    edges = np.unique(np.r_[np.linspace(*ends, 3000), -np.log(np.linspace(1e-4, 0.8, int(60 * span)))])
    phases = 2 * np.pi * t / np.exp((edges[1:] + edges[:-1]) / 2)[:, None]
    s, c = np.sin(phases), np.cos(phases)
    ss, cc, sc, sy, cy = (s * s).sum(axis=1), (c * c).sum(axis=1), (s * c).sum(axis=1), s @ y, c @ y

    def log_z(lam):
        a, b, off = ss / lam + 1 / 4, cc / lam + 1 / 4, sc / lam
        gain = (b * sy**2 - 2 * off * sy * cy + a * cy**2) / lam**2 / (a * b - off**2) - np.log(16 * (a * b - off**2))
        return logsumexp(gain / 2, b=np.diff(edges) / np.ptp(ends)) + stats.norm.logpdf(y).sum() / lam

    return log_z


@family
def nothing_but_successes(rng, n=None, a=None):
    n, a = n or between(rng, 3, 50), a or 10 ** rng.uniform(-3, -1)
    pm.Binomial("y", n, pm.Beta("p", a, a), observed=n)
    return lambda lam: betaln(a + n / lam, a) - betaln(a, a)


@family
def nothing_but_zeros(rng):
    n, a = between(rng, 3, 50), 10 ** rng.uniform(-3, -1)
    pm.Poisson("y", pm.Gamma("rate", a, a), observed=np.zeros(n))
    return lambda lam: a * np.log(a / (a + n / lam))


@family
def empty_cells(rng):
    k, a = between(rng, 3, 6), 10 ** rng.uniform(-3, -1)
    counts = np.r_[0, 0, rng.integers(1, 9, k - 2)][rng.permutation(k)]
    pm.Multinomial("y", counts.sum(), pm.Dirichlet("p", np.full(k, a)), observed=counts)
    constant = gammaln(counts.sum() + 1) - gammaln(counts + 1).sum()
    return lambda lam: (
        (gammaln(a + counts / lam) - gammaln(a)).sum()
        + gammaln(k * a)
        - gammaln(k * a + counts.sum() / lam)
        + constant / lam
    )
