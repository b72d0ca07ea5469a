"""Every distribution that PyMC ships, with one parameter t, beside the same law written with SciPy."""
# ruff: noqa: C408

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

W = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 0]])
COV = np.array([[1.0, 0.4], [0.4, 2.0]])
CUTS = np.array([-0.5, 1.0])


class Scalar:
    """A law on the line from its log density or mass, drawn from on a fine grid. `atoms` hold mass of their own."""

    def __init__(self, function, low, high, discrete=False, atoms=()):
        self.function, self.low, self.high, self.discrete, self.atoms = function, low, high, discrete, atoms

    def logpdf(self, x):
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.function(np.asarray(x, float)), nan=-np.inf, neginf=-np.inf)

    def grid(self, size=20_000):
        """Points and their weights, with which a sum stands for the integral."""
        if self.discrete:
            return np.arange(self.low, self.high + 1), np.ones(self.high + 1 - self.low)
        edges = np.linspace(np.arcsinh(self.low), np.arcsinh(self.high), size + 1)
        points, widths = np.sinh((edges[1:] + edges[:-1]) / 2), np.diff(np.sinh(edges))
        return np.r_[points, self.atoms], np.r_[widths, np.ones(len(self.atoms))]

    def rvs(self, size, random_state):
        points, widths = self.grid()
        masses = np.exp(self.logpdf(points)) * widths
        assert abs(masses.sum() - 1) < 1e-3
        return random_state.choice(points, size, p=masses / masses.sum())


def of(frozen):
    low, high = frozen.support()
    if hasattr(frozen, "logpmf"):
        return Scalar(frozen.logpmf, int(low), int(min(high, 300)), True)
    return Scalar(frozen.logpdf, max(low, -1e5), min(high, 1e5))


def mixed(weights, parts):
    def function(x):
        return special.logsumexp([np.log(w) + part.logpdf(x) for w, part in zip(weights, parts, strict=True)], axis=0)

    return Scalar(function, min(p.low for p in parts), max(p.high for p in parts), parts[0].discrete)


def inflated(psi, frozen):
    return mixed([1 - psi, psi], [of(stats.randint(0, 1)), of(frozen)])


def hurdle(psi, frozen):
    law = of(frozen)

    def function(x):
        return np.where(x == 0, np.log1p(-psi), np.log(psi) + law.logpdf(x) - frozen.logsf(0))

    return Scalar(function, 0, law.high, law.discrete, () if law.discrete else (0.0,))


def truncated(frozen, low, high):
    law = of(frozen)
    mass = frozen.cdf(high) - frozen.cdf(low - law.discrete)
    return Scalar(
        lambda x: np.where((x >= low) & (x <= high), law.logpdf(x), -np.inf) - np.log(mass), low, high, law.discrete
    )


def censored(frozen, high):
    law = of(frozen)

    def function(x):
        return np.where(x < high, law.logpdf(x), np.where(x == high, frozen.logsf(high - law.discrete), -np.inf))

    return Scalar(function, law.low, high, law.discrete, () if law.discrete else (high,))


def table(masses):
    return of(stats.rv_discrete(values=(np.arange(len(masses)), masses))())


def ordered(link, t):
    return np.diff(np.r_[0, link(CUTS - t), 1])


class Vector:
    """A law of arrays, from the log density of one and a function that draws many."""

    def __init__(self, function, draw):
        self.function, self.draw = function, draw

    def logpdf(self, x):
        return np.array([self.function(one) for one in x])

    def rvs(self, size, random_state):
        return self.draw(size, random_state)


def many(frozen):
    return Vector(getattr(frozen, "logpdf", None) or frozen.logpmf, lambda n, rng: frozen.rvs(size=n, random_state=rng))


def walk(start, step, length):
    """`step(previous)` is the law of the next value, for one series or many."""

    def draw(n, rng):
        values = [start.rvs(size=n, random_state=rng)]
        for _ in range(length - 1):
            values.append(step(values).rvs(random_state=rng))
        return np.stack(values, axis=1)

    return Vector(lambda x: start.logpdf(x[0]) + sum(step(x[:i]).logpdf(x[i]) for i in range(1, length)), draw)


def summed(start, step):
    def draw(n, rng):
        return np.stack([law.rvs(size=n, random_state=rng) for law in (start, step, step)], axis=1).cumsum(axis=1)

    return Vector(lambda x: start.logpdf(x[0]) + step.logpdf(np.diff(x, axis=0)).sum(), draw)


def garch(t):
    def step(values):
        variance = 1.0
        for value in values:
            variance = t + 0.2 * value**2 + 0.3 * variance
        return stats.norm(0, np.sqrt(variance))

    return walk(stats.norm(), step, 3)


def sticks(t):
    def function(x):
        left = 1 - np.r_[0, x[0]]
        return (stats.beta(1, 3 * t).logpdf(x[:2] / left) - np.log(left)).sum()

    def draw(n, rng):
        a, b = rng.beta(1, 3 * t, (2, n))
        return np.c_[a, (1 - a) * b, (1 - a) * (1 - b)]

    return Vector(function, draw)


def dirichlet_multinomial(t):
    law, cells = stats.dirichlet_multinomial(t * np.array([1, 2, 3]), 4), np.array(list(product(range(5), repeat=3)))
    cells = cells[cells.sum(axis=1) == 4]
    return Vector(law.logpmf, lambda n, rng: rng.choice(cells, n, p=law.pmf(cells)))


def correlation(t):
    """PyMC's variable is the Cholesky factor. Of two rows, its one free entry is the correlation."""

    def draw(n, rng):
        r = 2 * rng.beta(2 * t, 2 * t, n) - 1
        return np.stack([np.ones(n), np.zeros(n), r, np.sqrt(1 - r * r)], axis=1).reshape(n, 2, 2)

    return Vector(None, draw)


def cholesky(t):
    def draw(n, rng):
        return (correlation(t).draw(n, rng) * rng.exponential(size=(n, 2, 1)))[:, [0, 1, 1], [0, 0, 1]]

    return Vector(None, draw)


def plane(t):
    law = stats.multivariate_normal(np.zeros(3), t**2 * (np.eye(3) - 1 / 3), allow_singular=True)
    return Vector(law.logpdf, lambda n, rng: (z := rng.normal(0, t, (n, 3))) - z.mean(axis=1, keepdims=True))


N = pm.Normal.dist
# By name: PyMC's arguments, and the truth.
CATALOGUE = {
    "AsymmetricLaplace": (lambda t: dict(kappa=t, mu=0.3, b=2), lambda t: of(stats.laplace_asymmetric(t, 0.3, 0.5))),
    "Beta": (lambda t: dict(alpha=3 * t, beta=2), lambda t: of(stats.beta(3 * t, 2))),
    "Cauchy": (lambda t: dict(alpha=1, beta=t), lambda t: of(stats.cauchy(1, t))),
    "ChiSquared": (lambda t: dict(nu=5 * t), lambda t: of(stats.chi2(5 * t))),
    "ExGaussian": (lambda t: dict(mu=1, sigma=2, nu=t), lambda t: of(stats.exponnorm(t / 2, 1, 2))),
    "Exponential": (lambda t: dict(lam=t), lambda t: of(stats.expon(0, 1 / t))),
    "Gamma": (lambda t: dict(alpha=3, beta=t), lambda t: of(stats.gamma(3, 0, 1 / t))),
    "Gumbel": (lambda t: dict(mu=1, beta=t), lambda t: of(stats.gumbel_r(1, t))),
    "HalfCauchy": (lambda t: dict(beta=t), lambda t: of(stats.halfcauchy(0, t))),
    "HalfNormal": (lambda t: dict(sigma=t), lambda t: of(stats.halfnorm(0, t))),
    "HalfStudentT": (lambda t: dict(nu=4, sigma=t), lambda t: truncated(stats.t(4, 0, t), 0, 1e5)),
    "Interpolated": (
        lambda t: dict(x_points=np.arange(3.0), pdf_points=np.array([0, 2.0, 0])),
        lambda t: of(stats.triang(0.5, 0, 2)),
    ),
    "InverseGamma": (lambda t: dict(alpha=3, beta=t), lambda t: of(stats.invgamma(3, 0, t))),
    "Kumaraswamy": (
        lambda t: dict(a=2, b=3 * t),
        lambda t: Scalar(lambda x: np.log(6 * t * x * (1 - x * x) ** (3 * t - 1)), 0, 1),
    ),
    "Laplace": (lambda t: dict(mu=1, b=t), lambda t: of(stats.laplace(1, t))),
    "LogNormal": (lambda t: dict(mu=0.5, sigma=t), lambda t: of(stats.lognorm(t, 0, np.exp(0.5)))),
    "Logistic": (lambda t: dict(mu=1, s=t), lambda t: of(stats.logistic(1, t))),
    "LogitNormal": (lambda t: dict(mu=0.5, sigma=t), lambda t: of(stats.johnsonsb(-0.5 / t, 1 / t))),
    "Moyal": (lambda t: dict(mu=1, sigma=t), lambda t: of(stats.moyal(1, t))),
    "Normal": (lambda t: dict(mu=1, sigma=t), lambda t: of(stats.norm(1, t))),
    "Pareto": (lambda t: dict(alpha=3 * t, m=0.5), lambda t: of(stats.pareto(3 * t, 0, 0.5))),
    "Rice": (lambda t: dict(nu=1, sigma=t), lambda t: of(stats.rice(1 / t, 0, t))),
    "SkewNormal": (lambda t: dict(mu=1, sigma=t, alpha=2), lambda t: of(stats.skewnorm(2, 1, t))),
    "SkewStudentT": (lambda t: dict(a=2, b=3, mu=1, sigma=t), lambda t: of(stats.jf_skew_t(2, 3, 1, t))),
    "StudentT": (lambda t: dict(nu=4, mu=1, sigma=t), lambda t: of(stats.t(4, 1, t))),
    "Triangular": (lambda t: dict(lower=0, c=t, upper=2), lambda t: of(stats.triang(t / 2, 0, 2))),
    "TruncatedNormal": (lambda t: dict(mu=1, sigma=t, lower=0, upper=3), lambda t: truncated(stats.norm(1, t), 0, 3)),
    "Uniform": (lambda t: dict(lower=-1, upper=1 + t), lambda t: of(stats.uniform(-1, 2 + t))),
    "VonMises": (lambda t: dict(mu=2, kappa=t), lambda t: Scalar(stats.vonmises(t, 2).logpdf, -np.pi, np.pi)),
    "Wald": (lambda t: dict(mu=t, lam=2), lambda t: of(stats.invgauss(t / 2, 0, 2))),
    "Weibull": (lambda t: dict(alpha=2, beta=t), lambda t: of(stats.weibull_min(2, 0, t))),
    "Bernoulli": (lambda t: dict(p=t / 2), lambda t: of(stats.bernoulli(t / 2))),
    "BetaBinomial": (lambda t: dict(alpha=t, beta=2, n=6), lambda t: of(stats.betabinom(6, t, 2))),
    "Binomial": (lambda t: dict(n=6, p=t / 2), lambda t: of(stats.binom(6, t / 2))),
    "Categorical": (lambda t: dict(p=[t / 2, 0.1, 0.9 - t / 2]), lambda t: table([t / 2, 0.1, 0.9 - t / 2])),
    "DiracDelta": (lambda t: dict(c=2), lambda t: of(stats.randint(2, 3))),
    "DiscreteUniform": (lambda t: dict(lower=-1, upper=4), lambda t: of(stats.randint(-1, 5))),
    "DiscreteWeibull": (
        lambda t: dict(q=t / 2, beta=1.2),
        lambda t: Scalar(lambda x: np.log((t / 2) ** x**1.2 - (t / 2) ** (x + 1) ** 1.2), 0, 60, True),
    ),
    "Geometric": (lambda t: dict(p=t / 2), lambda t: of(stats.geom(t / 2))),
    "HyperGeometric": (lambda t: dict(N=12, k=5, n=4), lambda t: of(stats.hypergeom(12, 5, 4))),
    "NegativeBinomial": (lambda t: dict(mu=2 * t, alpha=3), lambda t: of(stats.nbinom(3, 3 / (3 + 2 * t)))),
    "OrderedLogistic": (lambda t: dict(eta=t, cutpoints=CUTS), lambda t: table(ordered(special.expit, t))),
    "OrderedProbit": (lambda t: dict(eta=t, cutpoints=CUTS), lambda t: table(ordered(special.ndtr, t))),
    "Poisson": (lambda t: dict(mu=2 * t), lambda t: of(stats.poisson(2 * t))),
    "Censored": (lambda t: dict(dist=N(t, 1), upper=1.5), lambda t: censored(stats.norm(t), 1.5)),
    "Censored counts": (
        lambda t: dict(dist=pm.Poisson.dist(2 * t), upper=3),
        lambda t: censored(stats.poisson(2 * t), 3),
    ),
    "Truncated": (
        lambda t: dict(dist=pm.Gamma.dist(3, t), lower=1, upper=6),
        lambda t: truncated(stats.gamma(3, 0, 1 / t), 1, 6),
    ),
    "Truncated counts": (
        lambda t: dict(dist=pm.Poisson.dist(2 * t), lower=1, upper=4),
        lambda t: truncated(stats.poisson(2 * t), 1, 4),
    ),
    "Mixture": (
        lambda t: dict(w=[0.3, 0.7], comp_dists=[N(t), pm.Laplace.dist(-1, t)]),
        lambda t: mixed([0.3, 0.7], [of(stats.norm(t)), of(stats.laplace(-1, t))]),
    ),
    "NormalMixture": (
        lambda t: dict(w=[0.3, 0.7], mu=[2, 0], sigma=t),
        lambda t: mixed([0.3, 0.7], [of(stats.norm(m, t)) for m in (2, 0)]),
    ),
    "HurdleGamma": (lambda t: dict(psi=t / 2, alpha=3, beta=t), lambda t: hurdle(t / 2, stats.gamma(3, 0, 1 / t))),
    "HurdleLogNormal": (lambda t: dict(psi=t / 2, mu=0, sigma=t), lambda t: hurdle(t / 2, stats.lognorm(t))),
    "HurdleNegativeBinomial": (
        lambda t: dict(psi=t / 2, n=3, p=t / 2),
        lambda t: hurdle(t / 2, stats.nbinom(3, t / 2)),
    ),
    "HurdlePoisson": (lambda t: dict(psi=t / 2, mu=2 * t), lambda t: hurdle(t / 2, stats.poisson(2 * t))),
    "ZeroInflatedBinomial": (lambda t: dict(psi=t / 2, n=5, p=t / 2), lambda t: inflated(t / 2, stats.binom(5, t / 2))),
    "ZeroInflatedNegativeBinomial": (
        lambda t: dict(psi=t / 2, n=3, p=t / 2),
        lambda t: inflated(t / 2, stats.nbinom(3, t / 2)),
    ),
    "ZeroInflatedPoisson": (lambda t: dict(psi=t / 2, mu=2 * t), lambda t: inflated(t / 2, stats.poisson(2 * t))),
    "CustomDist": (lambda t: dict(dist=lambda size: pt.exp(N(0, 1, size=size))), lambda t: of(stats.lognorm(1))),
    "CAR": (
        lambda t: dict(mu=np.ones(4), W=W, alpha=0.6, tau=t),
        lambda t: many(stats.multivariate_normal(np.ones(4), np.linalg.inv(t * (np.diag(W.sum(0)) - 0.6 * W)))),
    ),
    "Dirichlet": (lambda t: dict(a=t * np.array([2, 3, 4])), lambda t: many(stats.dirichlet(t * np.array([2, 3, 4])))),
    "DirichletMultinomial": (lambda t: dict(n=4, a=t * np.array([1, 2, 3])), dirichlet_multinomial),
    "KroneckerNormal": (
        lambda t: dict(mu=np.zeros(4), covs=[t * COV, COV], sigma=0.5),
        lambda t: many(stats.multivariate_normal(np.zeros(4), np.kron(t * COV, COV) + np.eye(4) / 4)),
    ),
    "LKJCholeskyCov": (lambda t: dict(n=2, eta=2 * t, sd_dist=pm.Exponential.dist(1), compute_corr=False), cholesky),
    "LKJCorr": (lambda t: dict(n=2, eta=2 * t), correlation),
    "MatrixNormal": (
        lambda t: dict(mu=np.zeros((2, 2)), rowcov=t * COV, colcov=COV),
        lambda t: many(stats.matrix_normal(np.zeros((2, 2)), t * COV, COV)),
    ),
    "Multinomial": (
        lambda t: dict(n=4, p=[t / 2, 0.1, 0.9 - t / 2]),
        lambda t: many(stats.multinomial(4, [t / 2, 0.1, 0.9 - t / 2])),
    ),
    "MvNormal": (
        lambda t: dict(mu=np.ones(2), cov=t * COV),
        lambda t: many(stats.multivariate_normal(np.ones(2), t * COV)),
    ),
    "MvStudentT": (
        lambda t: dict(nu=4, mu=np.ones(2), scale=t * COV),
        lambda t: many(stats.multivariate_t(np.ones(2), t * COV, 4)),
    ),
    "OrderedMultinomial": (
        lambda t: dict(eta=t, cutpoints=CUTS, n=4),
        lambda t: many(stats.multinomial(4, ordered(special.expit, t))),
    ),
    "StickBreakingWeights": (lambda t: dict(alpha=3 * t, K=2), sticks),
    "Wishart": (lambda t: dict(nu=4, V=t * COV / 4), lambda t: many(stats.wishart(4, t * COV / 4))),
    "ZeroSumNormal": (lambda t: dict(sigma=t, support_shape=[3]), plane),
    "AR": (
        lambda t: dict(rho=[0.5], sigma=t, init_dist=N(), steps=2),
        lambda t: walk(stats.norm(), lambda x: stats.norm(0.5 * x[-1], t), 3),
    ),
    "EulerMaruyama": (
        lambda t: dict(dt=0.25, sde_fn=lambda x, s: (-x, s), sde_pars=(t,), init_dist=N(), steps=2),
        lambda t: walk(stats.norm(), lambda x: stats.norm(0.75 * x[-1], t / 2), 3),
    ),
    "GARCH11": (lambda t: dict(omega=t, alpha_1=0.2, beta_1=0.3, initial_vol=1.0, steps=2), garch),
    "GaussianRandomWalk": (
        lambda t: dict(mu=0.2, sigma=t, init_dist=N(), steps=2),
        lambda t: summed(stats.norm(), stats.norm(0.2, t)),
    ),
    "RandomWalk": (
        lambda t: dict(innovation_dist=pm.Laplace.dist(0, t), init_dist=N(), steps=2),
        lambda t: summed(stats.norm(), stats.laplace(0, t)),
    ),
    "MvGaussianRandomWalk": (
        lambda t: dict(mu=np.zeros(2), cov=t * COV, init_dist=pm.MvNormal.dist(np.zeros(2), COV), steps=2),
        lambda t: summed(stats.multivariate_normal(cov=COV), stats.multivariate_normal(cov=t * COV)),
    ),
    "MvStudentTRandomWalk": (
        lambda t: dict(nu=4, mu=np.zeros(2), scale=t * COV, init_dist=pm.MvNormal.dist(np.zeros(2), COV), steps=2),
        lambda t: summed(stats.multivariate_normal(cov=COV), stats.multivariate_t(shape=t * COV, df=4)),
    ),
}
