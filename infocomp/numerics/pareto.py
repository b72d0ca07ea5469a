"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024) for many observations at once.

ArviZ smooths one observation at a time and needs all of its draws together. Only the largest ratios are smoothed, so
here the draws may arrive in parts: the others are summed as they come, and dropped.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import boxcox, log_softmax

from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import logsumexp, times
from infocomp.numerics.threads import threaded

_LEAST_TAIL = 5
# Above these values of Pareto k, a mean cannot be estimated in practice, and does not exist.
HEAVY_TAIL, NO_MEAN = 0.7, 1.0
# Smoothing needs a tail of five, which is a fifth of the draws.
LEAST_DRAWS = 25


def tail_length(draws: int, r_eff: float = 1.0) -> int:
    """How many of the largest ratios count as the tail."""
    return min(max(int(3 * np.sqrt(draws / r_eff) if draws * r_eff > 225 else draws / 5), _LEAST_TAIL), draws - 1)


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The generalised Pareto's shape and scale for each ascending row (Zhang and Stephens 2009); NaN for ties."""
    n = excess.shape[1]
    points = 30 + int(np.sqrt(n))
    quartile = excess[:, [int(n / 4 - 0.5)]]
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.stack([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates.T], axis=1)
    rate = (rates * np.exp(log_softmax(n * (np.log(-rates / shapes) - shapes - 1), axis=1))).sum(axis=1)
    shape = np.where(quartile[:, 0] > excess[:, 0], np.log1p(-rate[:, None] * excess).mean(axis=1), np.nan)
    # The shape is shrunk towards ½, with the weight of ten draws.
    return (n * shape + 5) / (n + 10), -shape / rate


def _smoothed(largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ascending rows of log ratios, with all but the first replaced by quantiles of the fitted tail, and its shape."""
    top, n = largest[:, -1:], largest.shape[1] - 1
    ratios = np.exp(largest - top)
    shape, scale = _fit(ratios[:, 1:] - ratios[:, :1])
    quantiles = ratios[:, :1] + scale[:, None] * boxcox(n / (n - 0.5 - np.arange(n)), shape[:, None])
    fitted = np.c_[largest[:, :1], top + np.log(np.minimum(quantiles, 1.0))]
    return np.where(np.isnan(shape)[:, None], largest, fitted), shape


def tail_shape(values: np.ndarray) -> float:
    """Pareto k of the upper tail. Ties, or too few values to have a tail, give 0."""
    if not np.isfinite(values).all():
        return np.inf
    tail = np.sort(values)[-tail_length(values.size) :]
    if values.size < 5 * _LEAST_TAIL or tail[0] == tail[int(tail.size / 4 - 0.5)]:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(array_stats.pareto_khat(values[None], r_eff=1.0, tail="right")))


def _sums(log_ratios: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Along each row, the logarithms of Σ ratio, Σ ratio × likelihood and Σ likelihood."""
    return np.array([logsumexp(terms, axis=1) for terms in (log_ratios, log_ratios + values, values)])


def leave_one_out(parts: Iterable[np.ndarray], powers: np.ndarray, draws: int, r_eff: float = 1.0) -> np.ndarray:
    """Rows of each observation's log predictive density without it and with it, and Pareto k.

    `parts` are log-likelihoods, some draws × all observations. The posterior has each likelihood to its power.
    """
    length = tail_length(draws, r_eff) + 1
    least, sums = np.full((powers.size, length), np.inf), np.full((3, powers.size), -np.inf)

    @np.errstate(all="ignore")
    def take(part: np.ndarray, held: int, rows: slice) -> None:
        values = np.concatenate([least[rows, :held], part[:, rows].T], axis=1)
        if values.shape[1] > length:
            values.partition(length - 1, axis=1)
            rest = values[:, length:]
            sums[:, rows] = np.logaddexp(sums[:, rows], _sums(-times(powers[rows, None], rest), rest))
        least[rows, : values.shape[1]] = values[:, :length]

    @np.errstate(all="ignore")
    def close(rows: slice) -> np.ndarray:
        values = np.sort(least[rows], axis=1)[:, ::-1]
        log_ratios, shape = _smoothed(-times(powers[rows, None], values))
        weight, score, plain = np.logaddexp(sums[:, rows], _sums(log_ratios, values))
        # Ties leave no tail to fit. That is harmless unless a few draws hold nearly all the weight.
        even = np.exp(2 * (log_ratios - weight[:, None])).sum(axis=1) < max(0.02, 2 / draws)
        shape = np.where(np.isnan(shape), np.where(even, 0.0, np.inf), shape)
        # A draw under which an observation is impossible has an infinite ratio, so no weights exist.
        average = plain - np.log(draws)
        return np.array([np.where(weight < np.inf, score - weight, average), average, shape])

    seen = 0
    for part in parts:
        threaded(partial(take, part, min(seen, length)), blocks(powers.size, length + len(part), 1 << 17))
        seen += len(part)
    return np.concatenate(threaded(close, blocks(powers.size, length, 1 << 16)), axis=1)
