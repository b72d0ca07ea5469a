"""Probability vectors whose entries are multiples of 1/m: the best one and the sum over all, with no enumeration."""

from dataclasses import dataclass

import numba
import numpy as np
import scipy  # It loads `fft` and `optimize` when first used, which a histogram never does.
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
        """The law of the sum. A Fourier transform leaves noise of 1e-16 of the peak, below which it is cut off."""
        a, b = self.values, other.values
        if min(a.size, b.size) < 500:
            return _Window.of(self.start + other.start, np.convolve(a, b), last)
        length = scipy.fft.next_fast_len(a.size + b.size, real=True)
        values = scipy.fft.irfft(scipy.fft.rfft(a, length) * scipy.fft.rfft(b, length), length)
        return _Window.of(self.start + other.start, np.where(values > 2e-15 * values.max(), values, 0.0), last)

    @property
    def index(self) -> np.ndarray:
        return self.start + np.arange(self.values.size)

    def at(self, index: np.ndarray) -> np.ndarray:
        inside = (index >= self.start) & (index < self.start + self.values.size)
        return self.values.take(index - self.start, mode="clip") * inside


@numba.njit(cache=True, nogil=True)
def _pick(factor: np.ndarray, before: np.ndarray, sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each of `sums`, the first i at which Σ factor[i] × before[sum − i] passes its target."""
    out = np.zeros(sums.size, dtype=np.int64)
    for draw in range(sums.size):
        left = targets[draw]
        for i in range(max(sums[draw] - before.size + 1, 0), min(sums[draw] + 1, factor.size)):
            mass = factor[i] * before[sums[draw] - i]
            if mass > 0:
                out[draw], left = i, left - mass
                if left <= 0:
                    break
    return out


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
        if excess(reach) >= 0 or excess(-reach) <= 0:
            t = reach if excess(reach) >= 0 else -reach
        else:
            t = scipy.optimize.brentq(excess, -reach, reach, xtol=0.2 / (powers.sum() + powers.size))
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
            factor, before = self._factors[a], self._before[a]
            targets = self._before[a + 1].at(left) * rng.random(size)
            out[:, a] = factor.start + _pick(factor.values, before.values, left - factor.start - before.start, targets)
            left = left - out[:, a]
        return out
