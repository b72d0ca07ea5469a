"""Densities in 2 to 5 dimensions, on recursive halvings of a box.

A box is either a leaf or is halved along one axis, with a Beta share of its mass going to each half. All boxes with
the same number of halvings per axis form one array, so both semirings run on whole arrays, from the finest up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import comb
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, log_softmax, poch

from infocomp.classes.densities.base import DensityModel, kept_data
from infocomp.classes.densities.cube import Cube
from infocomp.classes.densities.data import COMPANY_WEIGHT, HEAVY
from infocomp.classes.densities.posterior import DensityPosterior
from infocomp.classes.exact import ExactProblem
from infocomp.core.arrays import LeftOut
from infocomp.core.origin import Data, DataRecord
from infocomp.core.quantities import APPROXIMATION, Complexity
from infocomp.core.run import Run
from infocomp.laws.base import Law
from infocomp.laws.boxes import Pieces
from infocomp.laws.columns import Column
from infocomp.numerics import shapes
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose_each, combined, times
from infocomp.numerics.threads import threaded

STOP = 0.5
# More than the prior gives to halving along any one axis.
LIKELY = 0.3
MAX_DEGREE = 2
# Up to this tempered weight, the ratios of exact leave-one-out scores stay within floating point.
MOST_POWER = 8
# The most boxes in a class, for flat leaves and for shaped ones.
MAX_BOXES = {False: 2_000_000, True: 40_000}

type Level = tuple[int, ...]


def _halves(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    before = (slice(None),) * axis
    return array[(*before, slice(0, None, 2))], array[(*before, slice(1, None, 2))]


@dataclass
class _Boxes:
    """All boxes of one level. `choice` runs over stopping and then each axis; `degree` over axes and degrees."""

    n: np.ndarray
    sums: np.ndarray
    total: np.ndarray
    choice: np.ndarray
    degree: np.ndarray


@dataclass(eq=False)
class DyadicProblem(ExactProblem):
    """`x` has the numbers of the user's `values`."""

    model: DensityModel
    cube: Cube
    values: np.ndarray
    columns: Sequence[Column]

    @classmethod
    def given(
        cls, model: DensityModel, values: np.ndarray, x: np.ndarray, weights: np.ndarray | None, columns: list[Column]
    ) -> Self:
        """From the output of `read_columns`."""
        cube = Cube.of(model, x, weights, columns)
        record = DataRecord.of(values, weights, "density", resolution=cube.resolution, prior_uses_data=cube.taken)
        return cls(model, x, weights, record, cube, values, columns)

    def __post_init__(self) -> None:
        self.axes, self.u, self.sd = self.cube.axes, self.cube.u, self.model.prior.sd[:MAX_DEGREE]
        self.depth, d = 1, len(self.axes)
        while (
            self.depth < np.log2(self.model.sample_size or self.cube.size) + 2 * d
            and sum(comb(t + d - 1, d - 1) * 2**t for t in range(self.depth + 2)) <= MAX_BOXES[self.sd.size > 0]
        ):
            self.depth += 1
        self.shares = self.cube.shared_out(self.point_weights)
        self.log_slope = times(self.shares, self.cube.log_slopes).sum()

    def weighted(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights, record=self.record.weighted(weights))

    def data(self) -> Data:
        return kept_data(self.values, self.weights, self.columns)

    def log_lik(self, members: Law, rows: Any) -> np.ndarray:
        """Members × rows. A rounded row has the mean over its points."""
        return self.cube.averaged(lambda points: members.log_density(points[:, None]), rows).T

    def _levels(self) -> list[Level]:
        """Coarse to fine."""
        return sorted(
            (level for level in product(range(self.depth + 1), repeat=len(self.axes)) if sum(level) <= self.depth),
            key=sum,
        )

    def _moments(self, beta: float) -> dict[Level, np.ndarray]:
        """Per box: the tempered count, each axis's sums of u and u², and the sum of the squares of heavy weights."""
        weights, d = beta * self.shares, len(self.axes)
        columns = [weights, *(weights * self.u[axis] ** (p + 1) for axis in range(d) for p in range(self.sd.size))]
        if self.cube.single_rows:
            columns.append(np.where(weights > HEAVY, weights**2, 0.0))
        digits, found = (self.u * 2**self.depth).astype(np.int64), {}
        for level in reversed(self._levels()):
            if sum(level) == self.depth:
                index = np.zeros(weights.size, dtype=np.int64)
                for axis, bits in enumerate(level):
                    index = index << bits | digits[axis] >> (self.depth - bits) if bits else index
                found[level] = np.stack([np.bincount(index, c, 2**self.depth) for c in columns], axis=-1).reshape(
                    *(2**bits for bits in level), -1
                )
            else:
                found[level] = np.add(*_halves(found[_finer(level, 0)], 0))
        return found

    def _legendre_sums(self, level: Level, moments: np.ndarray) -> np.ndarray:
        """Boxes × axes × degrees."""
        n, sums = moments[..., 0], np.empty((*moments.shape[:-1], len(level), self.sd.size))
        for axis, bits in enumerate(level if self.sd.size else ()):
            stretch = 2.0 ** (bits + 1)
            shift = (2.0 * np.arange(2**bits) + 1).reshape(-1, *[1] * (len(level) - axis - 1))
            raw = moments[..., 1 + axis * self.sd.size :]
            sums[..., axis, 0] = stretch * raw[..., 0] - shift * n
            if self.sd.size > 1:
                sums[..., axis, 1] = (
                    1.5 * (stretch**2 * raw[..., 1] - 2 * stretch * shift * raw[..., 0] + shift**2 * n) - n / 2
                )
        return sums

    def _solve(self, beta: float, maximise: bool, pilot: dict[Level, _Boxes] | None = None) -> dict[Level, _Boxes]:
        """With a `pilot`, a box is halved or given a shape only in ways that are likely there."""
        d, a = len(self.axes), self.model.prior.concentration
        solved: dict[Level, _Boxes] = {}
        log_degree = log_softmax(self.model.prior.log_degree[: self.sd.size + 1])
        for level, moments in self._moments(beta).items():
            n = moments[..., 0]
            held = n > 0
            sums = self._legendre_sums(level, moments)
            leaf = np.zeros(n.shape)
            degree = np.ones((*moments.shape[:-1], 0, 1))
            if self.sd.size:
                scores = shapes.all_integrals(sums.reshape(-1, self.sd.size), np.repeat(n.ravel(), d), self.sd)
                scores = scores.reshape(*n.shape, d, -1) + log_degree
                each, degree = combined(_only_likely(scores, pilot[level].degree) if pilot else scores, maximise)
                leaf = each.sum(axis=-1)
            options = [leaf + (np.log(STOP) if sum(level) < self.depth else 0.0)]
            for axis in range(d if sum(level) < self.depth else 0):
                finer: _Boxes = solved[_finer(level, axis)]
                left, right = _halves(finer.n, axis)
                split = np.zeros(n.shape)
                split[held] = betaln(a + left[held], a + right[held]) - betaln(a, a) + n[held] * np.log(2)
                if self.cube.single_rows:
                    # A box is not halved if one heavy row, or a few, hold much of its weight.
                    split[moments[..., -1] * (1 + COMPANY_WEIGHT) ** 2 > n**2] = -np.inf
                options.append(np.log((1 - STOP) / d) + split + np.add(*_halves(finer.total, axis)))
            # In memory the options come first, since sums along a short last axis are slow.
            choices = np.moveaxis(np.array(options), 0, -1)
            choices = _only_likely(choices, pilot[level].choice) if pilot else choices
            solved[level] = _Boxes(n, sums, *combined(choices, maximise), degree)
        return solved

    def _pieces(
        self, level: Level, index: np.ndarray, theta: np.ndarray, mass: np.ndarray, owner: np.ndarray
    ) -> Pieces:
        width = 0.5 ** np.array(level)
        return Pieces(
            [self.axes], np.zeros(len(index), dtype=int), index * width, (index + 1) * width, theta, mass, owner
        )

    def _shapes(self, boxes: _Boxes, index: np.ndarray, degree: np.ndarray) -> tuple[np.ndarray, ...]:
        """`shapes.posteriors` for some boxes, with a degree for each of their axes."""
        at, d = tuple(index.T), len(self.axes)
        found = shapes.posteriors(
            boxes.sums[at].reshape(len(index) * d, self.sd.size), np.repeat(boxes.n[at], d), self.sd, degree.ravel()
        )
        return tuple(values.reshape(len(index), d, *values.shape[1:]) for values in found)

    def _average(self, solved: dict[Level, _Boxes]) -> tuple[float, list[Pieces]]:
        """Pass probability and expected mass down from the root: the mean tempered log-likelihood and density."""
        a, d, log_lik, pieces = self.model.prior.concentration, len(self.axes), 0.0, []
        flow = {level: np.zeros((*boxes.n.shape, 2)) for level, boxes in solved.items()}
        flow[(0,) * d] += 1.0
        for level in self._levels():
            boxes, here = solved[level], flow.pop(level)
            if not here.any():
                continue
            for axis in range(boxes.choice.shape[-1] - 1):
                split = here * boxes.choice[..., axis + 1, None]
                for n, half in zip(
                    _halves(solved[_finer(level, axis)].n, axis), _halves(flow[_finer(level, axis)], axis), strict=True
                ):
                    log_lik += (split[..., 0] * n * (digamma(a + n) - digamma(2 * a + boxes.n) + np.log(2))).sum()
                    half += split * np.stack([np.ones_like(n), (a + n) / (2 * a + boxes.n)], axis=-1)
            reach, mass = np.moveaxis(here * boxes.choice[..., :1], -1, 0)
            index = np.argwhere(reach > 1e-6)
            at, theta = tuple(index.T), np.zeros((len(index), d, self.sd.size))
            for degree in range(1, self.sd.size + 1):
                mode, _, shaped = self._shapes(boxes, index, np.full((len(index), d), degree))
                log_lik += reach[at] @ (boxes.degree[at][..., degree] * shaped).sum(axis=1)
                theta += boxes.degree[at][..., degree, None] * mode
            pieces.append(self._pieces(level, index, theta, mass[at], np.zeros(len(index), dtype=int)))
        return log_lik, pieces

    def _draw(self, solved: dict[Level, _Boxes], run: Run) -> tuple[list[Pieces], np.ndarray]:
        a, d, rng = self.model.prior.concentration, len(self.axes), run.rng
        waiting = {(0,) * d: [(np.arange(run.size), np.zeros((run.size, d), dtype=int), np.ones(run.size))]}
        pieces, log_lik = [], np.zeros(run.size)

        for level in (level for level in self._levels() if level in waiting):
            boxes = solved[level]
            owner, index, mass = map(np.concatenate, zip(*waiting.pop(level), strict=True))
            choice = choose_each(boxes.choice[tuple(index.T)], rng)
            for axis in np.unique(choice[choice > 0]) - 1:
                rows, step = choice == axis + 1, np.eye(d, dtype=int)[axis]
                halves = [index[rows] * (1 + step) + side * step for side in (0, 1)]
                shares = rng.gamma([a + solved[_finer(level, axis)].n[tuple(half.T)] for half in halves]) + 1e-300
                waiting.setdefault(_finer(level, axis), []).extend(
                    (owner[rows], half, mass[rows] * share / shares.sum(axis=0))
                    for half, share in zip(halves, shares, strict=True)
                )
            owner, index, mass = owner[choice == 0], index[choice == 0], mass[choice == 0]
            at, theta = tuple(index.T), np.zeros((len(index), d, 0))
            if self.sd.size:
                mode, root, _ = self._shapes(boxes, index, choose_each(boxes.degree[at], rng))
                theta = mode + np.einsum("ixab,ixb->ixa", root, rng.standard_normal(mode.shape))
            height = np.log(mass) + sum(level) * np.log(2) - shapes.log_normaliser(theta).sum(axis=1)
            log_lik += np.bincount(owner, boxes.n[at] * height + (theta * boxes.sums[at]).sum(axis=(1, 2)), run.size)
            pieces.append(self._pieces(level, index, theta, mass, owner))
        return pieces, log_lik

    def _searched(self, lam: float, maximise: bool) -> dict[Level, _Boxes]:
        effective = self.model.searched_at(1 / lam, self.cube.dispersion)
        return self._solve(1 / lam, maximise, self._solve(effective, maximise) if effective < 1 / lam else None)

    def _drawn(
        self, solved: dict[Level, _Boxes], complexity: Complexity, mean: list[Pieces], run: Run
    ) -> DensityPosterior:
        drawn, log_lik = self._draw(solved, run)
        counts = np.bincount(np.concatenate([piece.owner for piece in drawn]))
        log_lik = complexity.lam * log_lik + self.log_slope
        found = DensityPosterior.of(self, complexity, mean, drawn, {"pieces": counts}, log_lik, run)
        found.notes, found.margins = {"depth": self.depth}, self.cube.margins
        return found

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut | None:
        """For flat boxes. Another weight at one point changes Z only through the boxes that hold it."""
        a, d, powers = self.model.prior.concentration, len(self.axes), self.observations.each / lam
        if self.sd.size or self.cube.resolution or estimator != "gibbs" or powers.max() > MOST_POWER:
            return None
        solved, digits = self._searched(lam, False), (self.u * 2**self.depth).astype(np.int64)

        def rising(x: np.ndarray, power: np.ndarray) -> np.ndarray:
            """Γ(x + δ)/Γ(x), where δ takes the point out, puts it back untempered, or adds it once more."""
            without = poch(x, -power)
            return np.array([without, without * (x - power), x])

        def scores(rows: slice) -> np.ndarray:
            power = powers[rows]
            below: dict[Level, np.ndarray] = {}
            doubling = 2.0 ** np.array([-power, 1 - power, np.ones(power.size)])
            for level in reversed(self._levels()):
                at = tuple(digits[axis, rows] >> (self.depth - bits) for axis, bits in enumerate(level))
                n, (stop, *splits) = solved[level].n[at], np.moveaxis(solved[level].choice, -1, 0)
                halved = sum(split[at] * below[_finer(level, axis)] for axis, split in enumerate(splits))
                ratios = stop[at] + halved * doubling / rising(2 * a + n, power)
                below[level] = ratios * rising(a + n, power)
            return np.log([ratios[1] / ratios[0], ratios[2], ratios[0]])

        elpd, lppd, change = np.concatenate(threaded(scores, blocks(powers.size, len(solved) * d, 1 << 20)), axis=1)
        log_z, slopes = solved[(0,) * d].total.item() + self.log_slope / lam, self.cube.log_slopes
        return LeftOut(elpd + slopes, lppd + slopes, log_z + change - powers * slopes)

    def draws_alone(self, lam: float, run: Run) -> DensityPosterior:
        return self._drawn(self._searched(lam, False), Complexity.unknown(lam), [], run)

    def solved(self, lam: float, estimator: str, run: Run) -> DensityPosterior:
        solved = self._searched(lam, estimator == "mdl")
        tempered, mean = self._average(solved)
        total = solved[(0,) * len(self.axes)].total.item() - self.cube.code_length
        log_z = total + self.log_slope / lam if estimator == "gibbs" else None
        complexity = Complexity.exact(lam, -lam * tempered - self.log_slope, tempered - total, log_z)
        found = self._drawn(solved, complexity.labelled(APPROXIMATION) if self.sd.size else complexity, mean, run)
        found.method = f"{'max' if estimator == 'mdl' else 'sum'}-product on dyadic boxes"
        return found


def _only_likely(scores: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Rule out the options along a last axis that are unlikely, but never the first, which is the simplest."""
    return np.where((chances > LIKELY) | (np.arange(scores.shape[-1]) == 0), scores, -np.inf)


def _finer(level: Level, axis: int) -> Level:
    return (*level[:axis], level[axis] + 1, *level[axis + 1 :])
