"""The posterior over partitions of the line at given candidate cuts, on one coordinate.

The prior draws a number of cuts, then their positions; each piece's degree and coefficients; and Dirichlet masses
for the pieces and for the two tails beyond the outer cuts. Partitions whose tails hold data are not searched.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln

from infocomp.classes.densities.grid import Cuts, Grid
from infocomp.laws.boxes import Coordinate, Pieces
from infocomp.numerics import shapes
from infocomp.numerics.logspace import choose_each, combined, log_gamma, logsumexp
from infocomp.numerics.partitions import Posterior, Scores
from infocomp.numerics.pieces import flat_scores, power_sums, shaped_scores

# This share of a tail falls so slowly that any outlier keeps a usable density.
FAR_SHARE = 0.04


@dataclass(frozen=True)
class PiecePrior:
    """`sd` has one entry per degree above 0, and `log_degree` one per degree from 0."""

    concentration: float
    # A new observation lies beyond either extreme about once in n, and the pieces give part of that.
    tail: float = 0.5
    sd: np.ndarray = field(default_factory=lambda: np.empty(0))
    log_degree: np.ndarray = field(default_factory=lambda: np.zeros(1))


@dataclass(frozen=True)
class Placed:
    """The data on one coordinate, with weights, and the sum of ln dt/dx over them."""

    coordinate: Coordinate
    t: np.ndarray
    weights: np.ndarray
    log_slope: float


class Partitions:
    """Sum-product for Gibbs; max-product over cuts and degrees for MDL, which is Gibbs in masses and shapes."""

    def __init__(self, grid: Grid, cuts: Cuts, placed: Placed, prior: PiecePrior, beta: float, maximise: bool) -> None:
        self.grid = grid
        self.cuts = cuts
        self.placed = placed
        self.prior = prior
        self.beta = beta
        self.maximise = maximise
        self.edges = edges = placed.coordinate.forward(cuts.x)
        self.open, m = np.isinf(grid.support), edges.size
        self.n = beta * grid.data.total
        counts, ends = np.arange(m), self.open.sum()
        self.concentration = prior.concentration * counts + prior.tail * ends
        free = counts - 1 + ends
        with np.errstate(divide="ignore", invalid="ignore"):
            by_count = (
                gammaln(free + 1)
                - np.log(counts * (counts + 1.0))
                + gammaln(self.concentration)
                - gammaln(self.concentration + self.n)
            )
        by_count[0] = -np.inf
        values = grid.data.values
        start = np.where(cuts.x <= values[0] if self.open[0] else counts == 0, cuts.log_prior, -np.inf)
        end = np.where(cuts.x > values[-1] if self.open[1] else counts == m - 1, 0.0, -np.inf)
        # The dearest extra piece there can be, so that no piece is dropped that a dear cut would have saved.
        tilt = float(np.diff(by_count[1:]).min()) if m > 2 else 0.0
        first, self.sums = np.zeros(m, dtype=np.int64), np.zeros((m, m, prior.sd.size))
        self.modes = np.zeros((m, m, prior.sd.size + 1, prior.sd.size))
        if prior.sd.size:
            bounds = np.where(cuts.x >= grid.support[1], placed.t.size, np.searchsorted(placed.t, edges))
            powers = beta * power_sums(placed.t, placed.weights, bounds, edges)
            self.by_degree = shaped_scores(
                edges,
                powers,
                cuts.log_prior,
                start,
                prior.concentration,
                tilt,
                prior.sd,
                prior.log_degree,
                first,
                self.sums,
                self.modes,
            )
            piece = self.by_degree.max(axis=2) if maximise else logsumexp(self.by_degree, axis=2)
        else:
            piece = flat_scores(edges, beta * cuts.below, cuts.log_prior, start, prior.concentration, tilt, first)
        self.scores = Scores(piece, first, start, end, by_count)
        if maximise:
            self.best, total = self.scores.best()
        else:
            self.posterior: Posterior = self.scores.posterior()
            total = self.posterior.log_sum
        # ln Z over the searched partitions for Gibbs, and minus the objective over λ for MDL.
        self.log_z = total + beta * placed.log_slope

    def _expected(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The pieces (i, j) with any weight, and E[factor[count] × indicator] of them and of the outer cuts."""
        if self.maximise:
            outer, value = np.zeros((2, self.edges.size)), factor[self.best.size - 1]
            outer[[0, 1], self.best[[0, -1]]] = value
            return self.best[:-1], self.best[1:], np.full(self.best.size - 1, value), outer
        pieces, *ends = self.posterior.expected(factor[: len(self.posterior.counts)])
        j, i = np.nonzero(pieces > 1e-14 * factor[1])
        return i, j, pieces[j, i], np.array(ends)

    @cached_property
    def _likely(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self._expected(np.ones(self.edges.size))

    @property
    def cut_probability(self) -> np.ndarray:
        """The posterior probability of a cut at each candidate."""
        i, _, probability, outer = self._likely
        return np.bincount(i, probability, self.edges.size) + outer[1]

    def _degree_weights(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        if not self.prior.sd.size:
            return np.ones((i.size, 1))
        return combined(self.by_degree[j, i], self.maximise)[1]

    def _count(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.beta * (self.cuts.below[j] - self.cuts.below[i])

    def _posteriors(self, i: np.ndarray, j: np.ndarray, degree: np.ndarray) -> tuple[np.ndarray, ...]:
        return shapes.posteriors(self.sums[j, i], self._count(i, j), self.prior.sd, degree, self.modes[j, i, degree])

    def _shaped(self, i: np.ndarray, j: np.ndarray, weight: np.ndarray, least: float) -> tuple[np.ndarray, ...]:
        """Split pieces by degree: i, j, weight, mode and mean tempered log-likelihood of each shape."""
        weight = weight[:, None] * self._degree_weights(i, j)
        rows, degree = np.nonzero(weight > least)
        i, j = i[rows], j[rows]
        theta, _, log_lik = self._posteriors(i, j, degree)
        return i, j, weight[rows, degree], theta, log_lik

    def mean_log_lik(self) -> float:
        i, j, probability, _ = self._likely
        n = self._count(i, j)
        counts = np.eye(1, self.edges.size, self.best.size - 1)[0] if self.maximise else self.posterior.counts
        total = counts[1:] @ digamma(self.concentration[1 : counts.size] + self.n)
        flat = probability @ (
            n * (digamma(self.prior.concentration + n) - total - np.log(self.edges[j] - self.edges[i]))
        )
        _, _, weight, _, shaped = self._shaped(i, j, probability, 1e-8)
        return (flat + weight @ shaped) / self.beta + self.placed.log_slope

    def _pieces(
        self, coordinates: list, i: np.ndarray, j: np.ndarray, theta: np.ndarray, mass: np.ndarray, owner: np.ndarray
    ) -> Pieces:
        index = np.full(i.size, coordinates.index((self.placed.coordinate,)))
        return Pieces(coordinates, index, self.edges[i, None], self.edges[j, None], theta[:, None], mass, owner)

    def _tails(self, coordinates: list, side: int, cut: np.ndarray, mass: np.ndarray, owner: np.ndarray) -> Pieces:
        return tail_pieces(self.grid, coordinates, side, self.cuts.x[cut], mass, owner, self.prior.sd.size)

    def mean(self, coordinates: list, share: float) -> list[Pieces]:
        """The posterior mean density, times `share`, with each piece's shape at its mode."""
        with np.errstate(divide="ignore"):
            unit = 1 / (self.concentration + self.n)
        unit[0] = 0.0
        i, j, weight, outer = self._expected(unit)
        i, j, weight, theta, _ = self._shaped(i, j, weight, 1e-6 * unit[1] / share)
        parts = [
            self._pieces(
                coordinates, i, j, theta, share * weight * (self.prior.concentration + self._count(i, j)), 0 * i
            )
        ]
        for side in np.flatnonzero(self.open).tolist():
            cut = np.flatnonzero(outer[side] > 1e-9 * unit[1])
            parts.append(self._tails(coordinates, side, cut, share * outer[side, cut] * self.prior.tail, 0 * cut))
        return parts

    def draw(
        self, coordinates: list, owners: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Pieces], np.ndarray, np.ndarray]:
        """A density for each of `owners`, with its number of pieces and its log-likelihood."""
        if self.maximise:
            counts = np.full(owners.size, self.best.size - 1)
            i, j = np.tile(self.best[:-1], owners.size), np.tile(self.best[1:], owners.size)
        else:
            counts, pairs = self.posterior.sample(owners.size, rng)
            i, j = pairs.T
        draw = np.repeat(np.arange(owners.size), counts)
        n = self._count(i, j)
        theta = np.empty((i.size, 0))
        log_lik = np.zeros(i.size)
        if self.prior.sd.size:
            degree = choose_each(self._degree_weights(i, j), rng)
            _, one, same = np.unique((i * self.edges.size + j) * 8 + degree, return_index=True, return_inverse=True)
            modes, roots, _ = self._posteriors(i[one], j[one], degree[one])
            theta = modes[same] + np.einsum(
                "iab,ib->ia", roots[same], rng.standard_normal((i.size, self.prior.sd.size))
            )
            log_lik = (theta * self.sums[j, i]).sum(axis=1) - n * shapes.log_normaliser(theta)
        masses = rng.gamma(self.prior.concentration + n) + 1e-300
        tails = (
            np.maximum(np.exp(log_gamma(np.full((2, owners.size), self.prior.tail), rng)), 1e-200) * self.open[:, None]
        )
        totals = np.bincount(draw, masses) + tails.sum(axis=0)
        masses /= totals[draw]
        log_lik += n * (np.log(masses) - np.log(self.edges[j] - self.edges[i]))
        last = np.cumsum(counts) - 1
        parts = [self._pieces(coordinates, i, j, theta, masses, owners[draw])]
        parts += [
            self._tails(coordinates, side, (i[last - counts + 1], j[last])[side], tails[side] / totals, owners)
            for side in np.flatnonzero(self.open).tolist()
        ]
        return parts, counts, np.bincount(draw, log_lik) / self.beta + self.placed.log_slope


def tail_pieces(
    grid: Grid, coordinates: list, side: int, edge: np.ndarray, mass: np.ndarray, owner: np.ndarray, degrees: int
) -> Pieces:
    """Flat pieces from `edge` out to infinity on the left (0) or right (1), on two scales."""
    parts, near = [], np.abs(side - grid.tails[side].forward(edge)) > 1e-9
    for axis, share in ((grid.tails[side], near * (1 - FAR_SHARE)), (grid.unit, np.where(near, FAR_SHARE, 1.0))):
        inner, flat = axis.forward(edge)[:, None], np.zeros((edge.size, 1, degrees))
        left, right = (np.zeros_like(inner), inner) if side == 0 else (inner, np.ones_like(inner))
        index = np.full(edge.size, coordinates.index((axis,)))
        parts.append(Pieces(coordinates, index, left, right, flat, share * mass, owner)[share > 0])
    return Pieces.joined(parts)
