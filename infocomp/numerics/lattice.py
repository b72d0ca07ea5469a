"""Probability vectors whose entries are multiples of 1/m: the best one and the sum over all, with no enumeration."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, xlogy

from infocomp.numerics.logspace import logsumexp

# The most symbols × m for which the sum is taken.
MAX_TABLE = 50_000_000


def log_size(k: int, m: int) -> float:
    """ln of the number of such vectors, C(m + k − 1, k − 1)."""
    return float(gammaln(m + k) - gammaln(m + 1) - gammaln(k))


def best_point(weights: np.ndarray, m: int) -> np.ndarray | None:
    """The c that maximises Σ weight × ln c with Σ c = m; None if every c gives a weighted symbol zero."""
    seen = weights > 0
    if seen.sum() > m:
        return None
    if not seen.any():
        return (m + np.arange(weights.size)[::-1]) // weights.size
    # The optimum gives each symbol at least this much, and concavity lets the rest go one unit at a time.
    c = np.where(seen, np.maximum(np.floor((m - seen.sum()) * weights / weights.sum()), 1), 0).astype(int)
    for _ in range(m - c.sum()):
        c[np.argmax(weights * np.log1p(1 / np.maximum(c, 1)))] += 1
    return c


@dataclass(frozen=True)
class _Window:
    """The part of a sequence that is not negligible, and the index at which it starts."""

    start: int
    values: np.ndarray

    @classmethod
    def of(cls, start: int, values: np.ndarray, last: int) -> "_Window":
        values = values[: last - start + 1]
        kept = np.flatnonzero(values > 1e-22 * values.max())
        return cls(start + int(kept[0]), values[kept[0] : kept[-1] + 1])

    def plus(self, other: "_Window", last: int) -> "_Window":
        return _Window.of(self.start + other.start, np.convolve(self.values, other.values), last)

    @property
    def index(self) -> np.ndarray:
        return self.start + np.arange(self.values.size)

    def at(self, index: np.ndarray) -> np.ndarray:
        return np.r_[0.0, self.values, 0.0][np.clip(index - self.start + 1, 0, self.values.size + 1)]


class LatticePosterior:
    """The distribution ∝ Π (c/m)^power over Σ c = m.

    Each factor is tilted by exp(−t·c), with t such that the means add up to m. The factors become distributions,
    and the sum that is wanted is the peak of their convolution, so plain arithmetic loses nothing of it.
    """

    def __init__(self, powers: np.ndarray, m: int) -> None:
        self.m, c = m, np.arange(m + 1)
        distinct, self._kind = np.unique(powers, return_inverse=True)
        logs, repeats = xlogy(distinct[:, None], c / m), np.bincount(self._kind)

        def excess(t: float) -> float:
            tilted = logs - np.sinh(t) / m * c
            tilted = np.exp(tilted - tilted.max(axis=1, keepdims=True))
            return repeats @ (tilted @ c / tilted.sum(axis=1)) - m

        reach = np.arcsinh(m * (powers.sum() + 60.0))
        t = (
            reach
            if excess(reach) >= 0
            else -reach
            if excess(-reach) <= 0
            else brentq(excess, -reach, reach, xtol=0.2 / (powers.sum() + powers.size))
        )
        tilted = logs - np.sinh(t) / m * c
        totals = logsumexp(tilted, axis=1)
        kinds = [_Window.of(0, np.exp(row - total), m) for row, total in zip(tilted, totals, strict=True)]
        self._factors = [kinds[kind] for kind in self._kind]
        self._before = [_Window(0, np.ones(1))]
        for factor in self._factors:
            self._before.append(self._before[-1].plus(factor, m))
        self.log_mean = float(
            np.log(self._before[-1].at(np.array(m))) + repeats @ totals + np.sinh(t) - log_size(powers.size, m)
        )

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The means of c/m and of ln(c/m); the second is 0 where c can be 0."""
        after, rows = _Window(0, np.ones(1)), []
        for factor, before in zip(self._factors[::-1], self._before[-2::-1], strict=True):
            mass = factor.values * before.plus(after, self.m).at(self.m - factor.index)
            rows.append(
                np.array([factor.index / self.m, np.log(np.maximum(factor.index, 1) / self.m)]) @ mass / mass.sum()
            )
            after = after.plus(factor, self.m)
        return tuple(np.array(rows[::-1]).T)

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of c, one symbol at a time from the last."""
        left, out = np.full(size, self.m), np.empty((size, len(self._factors)), dtype=int)
        for a in reversed(range(len(self._factors))):
            distinct, same = np.unique(left, return_inverse=True)
            factor = self._factors[a]
            ends = np.cumsum(factor.values * self._before[a].at(distinct[:, None] - factor.index), axis=1)
            position = np.searchsorted(
                (ends / ends[:, -1:] + np.arange(len(ends))[:, None]).ravel(), same + rng.random(size), side="right"
            )
            out[:, a] = factor.start + position - same * ends.shape[1]
            left = left - out[:, a]
        return out
