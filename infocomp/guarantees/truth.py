"""A known source of data, and the *expected sample* from it.

Fitting a class to the expected sample, a weighted set of points that stands for n draws, minimises
n·KL(q‖p) + λ·K up to the entropy of q. So every class's resolvability comes from its own estimator.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.capabilities import Markov, Nonparametric, Regression, Sampled, Sized, offers
from infocomp.core.model import Model, Problem
from infocomp.inputs import as_law
from infocomp.laws.base import Law
from infocomp.laws.markov import MarkovSource
from infocomp.numerics.logspace import log, times

MAX_GRAMS = 300_000
# A regression's expected sample averages over this many rows of covariates.
DESIGN_ROWS = 1000


class Truth:
    """A distribution, or a function from n and a generator to covariates and the response's distribution."""

    def __init__(self, truth: Any) -> None:
        self.function = truth if callable(truth) and not hasattr(truth, "rvs") else None
        self.law = None if self.function else as_law(truth, "truth")
        if self.law is not None and self.law.shape:
            raise ValueError("truth must be one distribution. For a regression, pass a function of n and a generator.")

    def rows(self, n: int, rng: np.random.Generator) -> tuple[Any, Law]:
        """The covariates, if any, and the law of the response."""
        if self.law is not None:
            return None, self.law
        covariates, law = self.function(n, rng)  # type: ignore[misc]
        if (law := as_law(law, "The truth's response")).shape not in ((), (n,)):
            raise ValueError(f"The truth must give one distribution for each of {n} rows, but gave shape {law.shape}.")
        return covariates, law

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Any, Law, np.ndarray]:
        """`rows`, and n responses."""
        covariates, law = self.rows(n, rng)
        return (
            covariates,
            law,
            law.rvs(n, rng) if isinstance(law, MarkovSource) else law.draw(() if law.shape else (n,), rng),
        )


def rows_of(covariates: Any, index: Any) -> Any:
    """Some rows of an array or a data frame, or of each array of a dict."""
    if covariates is None:
        return None
    if isinstance(covariates, pd.DataFrame):
        return covariates.iloc[index]
    if not isinstance(covariates, Mapping):
        return np.asarray(covariates)[index]
    return {name: np.asarray(values)[index] for name, values in covariates.items()}


@dataclass(frozen=True)
class Expected:
    """A problem on the expected sample, and that sample's log-likelihood under the truth."""

    problem: Problem
    log_q: float


def _nodes(law: Law, count: int, even: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points along a first axis, with weights that sum to one along it."""
    if not law.integrable:
        x = law.draw((count if law.shape else max(count, 20_000) if even else 2000,), rng)
        return x, np.full((len(x), *law.shape), 1 / len(x))
    column = (-1, *[1] * len(law.shape))
    if law.discrete:
        low, high = law.ppf(1e-12), law.ppf(1 - 1e-12)
        x = low + np.arange(
            checks.count(int(np.max(high - low)) + 1, "The number of values of the truth", most=100_000)
        ).reshape(column)
        weights = np.exp(law.log_density(x))
        return np.where(weights > 0, x, low), weights / weights.sum(axis=0)
    if even:
        return law.ppf((np.arange(count) + 0.5) / count), np.full(count, 1 / count)
    # Gauss-Hermite nodes, carried to the law by its quantiles, are exact for a normal truth and a quadratic loss.
    z, weights = hermegauss(count)
    z, weights = z[np.abs(z) < 7.5], weights[np.abs(z) < 7.5]
    return law.ppf(ndtr(z).reshape(column)), np.broadcast_to(
        (weights / weights.sum()).reshape(column), (z.size, *law.shape)
    )


def _sequences(model: Markov, source: Any, n: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Every string one longer than the memory; its last symbol stands for all later positions."""
    if not isinstance(source, MarkovSource) or model.initial != "uniform":
        raise Unsupported('A sequence class needs an ic.MarkovSource as its truth, and initial="uniform".')
    k, depth = source.k, max(model.depth, source.depth)
    checks.count(k ** (depth + 1), "symbols^(depth + 1)", most=MAX_GRAMS)
    strings = np.stack(np.unravel_index(np.arange(k ** (depth + 1)), [k] * (depth + 1)), axis=1)
    steps, context = np.full(strings.shape, 1 / k), np.zeros(len(strings), dtype=int)
    for i in range(depth + 1):
        if i >= source.depth:
            steps[:, i] = source.table[context, strings[:, i]]
        context = (strings[:, i] * len(source.table) + context) // k
    gram, total = steps.prod(axis=1), np.zeros(len(strings))
    weights = gram[:, None] * (np.arange(depth + 1) < n)
    for i in range(depth, n):
        total = total + gram
        previous = gram
        gram = np.repeat(gram.reshape(k, -1).sum(axis=0), k) * steps[:, -1]
        if np.abs(gram - previous).max() < 1e-16:
            total += gram * (n - i - 1)
            break
    weights[:, -1] = total
    return strings if depth else strings[:, 0], weights.ravel(), float(times(weights, log(steps)).sum())


def at_covariates(model: Model, covariates: Any) -> Model:
    """An exact class, ready for a sample of a truth."""
    if model.holds_data:
        raise Unsupported(f"This {model.name} holds data of its own, for which a truth cannot stand in.")
    if covariates is None:
        return model
    if not offers(model, Regression):
        raise Unsupported(f"{model.name} has no covariates, so its truth must be a single distribution.")
    return model.with_covariates(covariates)


def _merged(covariates: Any, x: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """One row for each distinct pair of covariates and response. `x` runs through the design again and again."""
    columns = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    design = pd.concat([pd.DataFrame(np.asarray(values).reshape(DESIGN_ROWS, -1)) for values in columns], axis=1)
    kind, row = pd.factorize(pd.util.hash_pandas_object(design, index=False))[0], np.arange(x.size) % DESIGN_ROWS
    _, first, same = np.unique(np.c_[kind[row], x], axis=0, return_index=True, return_inverse=True)
    return rows_of(covariates, row[first]), x[first], np.bincount(same.ravel(), weights)


def expected(model: Model, truth: Truth, n: int, rng: np.random.Generator) -> Expected:
    """The model on the expected sample of size n."""
    model = model.for_expected_sample(n) if offers(model, Sized) else model
    if offers(model, Markov):
        strings, weights, log_q = _sequences(model, truth.law, n)
        return Expected(cast(Model, model).given(strings, weights), log_q)
    (covariates, law), even = truth.rows(DESIGN_ROWS, rng), offers(model, Nonparametric)
    x, weights = _nodes(
        law, 12 if covariates is not None else int(np.clip(8 * n, 50_000, 2_000_000)) if even else 120, even, rng
    )
    log_q = n * times(weights, law.log_density(x)).sum(axis=0).mean()
    if covariates is not None:
        x, weights = (
            np.broadcast_to(v.reshape(len(v), -1), (len(v), DESIGN_ROWS)).ravel() for v in (x, weights / DESIGN_ROWS)
        )
        covariates, x, weights = _merged(covariates, x, weights)
    if offers(model, Sampled):
        return Expected(model.observing(covariates, x).given(None, n * weights), float(log_q))
    return Expected(at_covariates(model, covariates).given(x, n * weights), float(log_q))
