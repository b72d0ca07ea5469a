"""Sums and maxima over all ways to cut a line at some of m positions.

A partition scores start[first cut] + Σ piece[i, j] + end[last cut] + by_count[number of pieces]. All but the last
term factorise, so one recursion gives the sum over partitions (sum-product) or the best one (max-product). The last
term must be convex in the count; it is replaced by a straight line, the *tilt*, and then corrected exactly.
"""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from infocomp.numerics.logspace import choose, log, logsumexp

MANY_CUTS = 500


@numba.njit(cache=True, nogil=True)
def _sweep(
    piece: np.ndarray, first: np.ndarray, start: np.ndarray, tilt: float, maximise: bool, before: np.ndarray
) -> np.ndarray:
    """The total of everything that ends with a cut at each position. `before` gets the best cut before it."""
    total = start.copy()
    for j in range(start.size):
        for i in range(first[j], j):
            if total[i] + piece[j, i] + tilt > total[j]:
                total[j], before[j] = total[i] + piece[j, i] + tilt, i
        if not maximise and total[j] > -np.inf:
            terms = np.exp(start[j] - total[j])
            for i in range(first[j], j):
                terms += np.exp(total[i] + piece[j, i] + tilt - total[j])
            total[j] += np.log(terms)
    return total


@numba.njit(cache=True, nogil=True)
def _walk_back(
    step: np.ndarray, first: np.ndarray, forward: np.ndarray, counts: np.ndarray, ends: np.ndarray, uniform: np.ndarray
) -> np.ndarray:
    out, at = np.empty((counts.sum(), 2), dtype=np.int64), 0
    for draw in range(counts.size):
        j = ends[draw]
        for k in range(counts[draw] - 1, -1, -1):
            left, chosen = uniform[at + k] * forward[k + 1, j], j - 1
            for i in range(j - 1, first[j] - 1, -1):
                if forward[k, i] * step[j, i] > 0:
                    left, chosen = left - forward[k, i] * step[j, i], i
                    if left <= 0:
                        break
            out[at + k, 0], out[at + k, 1], j = chosen, j, chosen
        at += counts[draw]
    return out


def _for_products(step: np.ndarray) -> Any:
    """Among many cuts, only near ones are joined by a piece, so the matrix is sparse."""
    if len(step) < MANY_CUTS:
        return step
    from scipy.sparse import csr_array

    return csr_array(step)


@dataclass(frozen=True)
class Scores:
    """`piece[j, i]` scores the piece from cut i to cut j, for first[j] ≤ i < j. No position is both start and end."""

    piece: np.ndarray
    first: np.ndarray
    start: np.ndarray
    end: np.ndarray
    by_count: np.ndarray

    def _recursion(self, tilt: float, maximise: bool) -> tuple[np.ndarray, np.ndarray]:
        before = np.full(self.start.size, -1)
        return _sweep(self.piece, self.first, self.start, tilt, maximise, before), before

    def _best_at(self, tilt: float) -> tuple[np.ndarray, float]:
        total, before = self._recursion(tilt, True)
        cuts, links = [int(np.argmax(total + self.end))], before.tolist()
        value = total[cuts[0]] + self.end[cuts[0]]
        while links[cuts[-1]] >= 0:
            cuts.append(links[cuts[-1]])
        return np.array(cuts[::-1]), value - tilt * (len(cuts) - 1)

    def best(self) -> tuple[np.ndarray, float]:
        """The best partition's cuts and score.

        A convex term is the upper envelope of its tangents, so the best partition is also best under some tilt.
        Ranges of tilts are searched until none can hold a better one.
        """
        slopes = np.diff(self.by_count[1:]) if self.by_count.size > 2 else np.zeros(1)
        found = {tilt: self._best_at(tilt) for tilt in (slopes.min(), slopes.max())}

        def score(tilt: float) -> float:
            return found[tilt][1] + self.by_count[len(found[tilt][0]) - 1]

        ranges = [(slopes.min(), slopes.max())]
        while ranges:
            low, high = ranges.pop()
            (few, a), (many, b) = ((len(found[tilt][0]) - 1, found[tilt][1]) for tilt in (low, high))
            between = np.arange(few + 1, many)
            ceiling = np.minimum(a - low * (between - few), b + high * (many - between)) + self.by_count[between]
            if (
                between.size
                and ceiling.max() > max(map(score, found)) + 1e-9
                and (tilt := (a - b) / (many - few)) not in found
            ):
                found[tilt] = self._best_at(tilt)
                if few < len(found[tilt][0]) - 1 < many:
                    ranges += [(low, tilt), (tilt, high)]
        winner = max(found, key=score)
        return found[winner][0], score(winner)

    def posterior(self) -> "Posterior":
        """The distribution over partitions in proportion to exp(score)."""
        m, likely = self.start.size, len(self.best()[0]) - 1
        tilt = self.by_count[min(likely + 1, m - 1)] - self.by_count[likely]
        total = self._recursion(tilt, False)[0]
        reached = np.where(total > -np.inf, total, np.inf)
        inside = (np.arange(m) >= self.first[:, None]) & np.tri(m, k=-1, dtype=bool)
        step = np.zeros((m, m))
        j, i = np.nonzero(inside)
        step[j, i] = np.exp(self.piece[j, i] + tilt + total[i] - reached[j])
        step[step < 1e-150] = 0.0
        # forward[k, j]: among the tilted partial partitions that end at j, the share with k pieces.
        forward, matrix = [np.exp(self.start - reached)], _for_products(step)
        while len(forward) < m and forward[-1].any():
            forward.append(matrix @ forward[-1])
            forward[-1][forward[-1] < 1e-150] = 0.0
        counts = np.arange(len(forward))
        closing = (total + self.end) + (self.by_count[counts] - tilt * counts)[:, None]
        joint = log(np.array(forward)) + closing
        log_sum = logsumexp(joint)
        last = np.flatnonzero(logsumexp(joint, axis=1) > log_sum - 45)[-1] + 1
        return Posterior(
            float(log_sum),
            step,
            self.first,
            np.array(forward[:last]),
            np.exp(np.minimum(closing[:last] - log_sum, 400)),
        )


@dataclass(frozen=True)
class Posterior:
    """A Markov chain over (number of pieces so far, last cut)."""

    log_sum: float
    step: np.ndarray
    first: np.ndarray
    forward: np.ndarray
    closing: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """The probability of each number of pieces, from 0."""
        return (self.forward * self.closing).sum(axis=1)

    def expected(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """E[factor[number of pieces] × indicator] for each piece [j, i], each first cut and each last cut."""
        backward, matrix = self.closing * factor[:, None], _for_products(self.step.T)
        ends = (self.forward * backward).sum(axis=0)
        for k in range(len(backward) - 2, -1, -1):
            backward[k] += matrix @ backward[k + 1]
        return self.step * (backward[1:].T @ self.forward[:-1]), self.forward[0] * backward[0], ends

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's number of pieces, and the (i, j) of all their pieces, left to right."""
        counts, ends = np.divmod(choose(log(self.forward * self.closing).ravel(), size, rng), self.first.size)
        return counts, _walk_back(self.step, self.first, self.forward, counts, ends, rng.random(counts.sum()))
