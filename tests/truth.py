"""Models with answers that are known independently of infocomp, and the check that compares with them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import digamma, gammaln, logsumexp

# Set INFOCOMP_SEED to run the Monte Carlo tests on other random numbers.
SEED = int(os.environ.get("INFOCOMP_SEED", "0"))
QUIET = {"random_seed": SEED, "progressbar": False}
SHARED = Path(__file__).parents[2] / "shared" / "data"

# The example of the reference table: three members on the alphabet {0, 1, 2}.
Q = [0.5, 0.3, 0.2]
MEMBERS = [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [1 / 3, 1 / 3, 1 / 3]]
PRIOR = [0.5, 0.25, 0.25]
X = [0, 1, 0, 2, 1, 1]


def reference_file(name):
    """A reference data set that is not distributed with the project; the test is skipped without it."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not available")
    return pd.read_csv(SHARED / name) if name.endswith(".csv") else (SHARED / name).read_text()


def assert_close(fit, name, truth, cap, slack=0.0):
    """The estimate is marked reliable, within four of its own errors, and that error is below `cap`."""
    group = fit["complexity"]
    value, error = group[name].values, group[f"{name}_mcse"].values
    assert group["reliable"].all(), group["reason"].values
    assert np.all(error < cap), (name, error)
    assert np.all(np.abs(value - truth) <= 4 * error + slack + 1e-9), (name, value, truth, error)


def assert_mean(fit, name, truth, cap, slack=0.0):
    """The same for a posterior mean, with ArviZ's error."""
    import arviz as az

    error = az.mcse(fit, var_names=[name], method="mean")[name].values
    mean = fit["posterior"][name].mean(("chain", "draw")).values
    assert np.all(error < cap), error
    assert np.all(np.abs(mean - truth) <= 4 * np.hypot(error, slack)), (mean, truth, error)


class Regression:
    """b ~ N(mean, σ²/precision), σ² ~ InverseGamma(shape, scale)."""

    def __init__(self, X, y, mean=0.0, precision=1.0, shape=2.0, scale=1.0):
        self.X = np.asarray(X, float)
        self.y = np.asarray(y, float)
        self.shape = shape
        self.scale = scale
        self.mean, self.precision = (np.broadcast_to(v, self.X.shape[1]).astype(float) for v in (mean, precision))

    @classmethod
    def simulated(cls, n, d, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
        return cls(X, X @ rng.normal(size=d) + rng.normal(size=n))

    def model(self):
        import pymc as pm

        with pm.Model() as model:
            variance = pm.InverseGamma("variance", self.shape, self.scale)
            b = pm.Normal("b", self.mean, pm.math.sqrt(variance / self.precision))
            pm.Normal("y", self.X @ b, pm.math.sqrt(variance), observed=self.y)
        return model

    def exact_class(self, **options):
        import infocomp as ic

        return ic.LinearRegression(
            self.X, mean=self.mean, precision=self.precision, shape=self.shape, scale=self.scale, **options
        )

    def posterior(self, lam, weights=1.0):
        w = np.broadcast_to(weights / lam, self.y.shape)
        precision = np.diag(self.precision) + self.X.T * w @ self.X
        mean = np.linalg.solve(precision, self.precision * self.mean + self.X.T @ (w * self.y))
        misfit = w @ (self.y - self.X @ mean) ** 2 + self.precision @ (mean - self.mean) ** 2
        return mean, precision, self.shape + w.sum() / 2, self.scale + misfit / 2

    def expected_log_lik(self, lam, weights=1.0):
        mean, precision, a, b = self.posterior(lam, weights)
        leverage = np.einsum("ij,ij->i", self.X @ np.linalg.inv(precision), self.X)
        return -(np.log(2 * np.pi * b) - digamma(a) + a / b * (self.y - self.X @ mean) ** 2 + leverage) / 2

    def complexity(self, lam, weights=1.0):
        _, precision, a, b = self.posterior(lam, weights)
        log_z = (
            -(a - self.shape) * np.log(2 * np.pi)
            + (np.log(self.precision).sum() - np.linalg.slogdet(precision)[1]) / 2
            + self.shape * np.log(self.scale) - a * np.log(b) + gammaln(a) - gammaln(self.shape)
        )  # fmt: skip
        loss = -np.sum(weights * self.expected_log_lik(lam, weights))
        return {"log_z": log_z, "loss": loss, "kl": -loss / lam - log_z, "objective": -lam * log_z}

    def predictive(self, lam, weights=1.0, X=None):
        mean, precision, a, b = self.posterior(lam, weights)
        X = self.X if X is None else X
        leverage = np.einsum("ij,ij->i", X @ np.linalg.inv(precision), X)
        return stats.t(2 * a, X @ mean, np.sqrt(b / a * (1 + leverage)))

    def loo(self, lam):
        rows = np.arange(len(self.y))
        return np.array([self.predictive(lam, 1.0 * (rows != i)).logpdf(self.y)[i] for i in rows])


def on_grid(log_prior, log_lik, lam, *axes):
    """ln Z, KL and the posterior's weights, by the trapezoid rule on a fine grid."""
    grid = np.meshgrid(*axes, indexing="ij")
    cell = np.log(np.prod(np.meshgrid(*map(np.gradient, axes), indexing="ij"), axis=0))
    with np.errstate(all="ignore"):
        prior, lik = log_prior(*grid) + cell, log_lik(*grid)
        joint = prior - logsumexp(prior) + lik / lam
        log_z = logsumexp(joint)
        weights = np.exp(joint - log_z)
        return {"log_z": log_z, "kl": np.nansum(weights * lik) / lam - log_z, "weights": weights, "grid": grid}


def normal_hierarchy(y, sigma, lam, mu_sd=5.0, tau=None):
    """ln Z of y ~ N(θ, σ), θ ~ N(μ, τ), μ ~ N(0, mu_sd), τ ~ HalfCauchy(5), by quadrature over τ."""
    tau = tau or stats.halfcauchy(scale=5)
    constant = np.sum(np.log(2 * np.pi * sigma**2 * lam) - np.log(2 * np.pi * sigma**2) / lam) / 2
    u = np.linspace(-14, 14, 4001)
    v = np.exp(2 * u)[:, None] + lam * sigma**2
    a, b = (1 / v).sum(axis=1) + mu_sd**-2, (y / v).sum(axis=1)
    marginal = -(np.log(2 * np.pi * v).sum(axis=1) + np.log(a * mu_sd**2) + (y**2 / v).sum(axis=1) - b**2 / a) / 2
    joint = marginal + tau.logpdf(np.exp(u)) + u
    return constant + joint.max() + np.log(integrate.trapezoid(np.exp(joint - joint.max()), u))
