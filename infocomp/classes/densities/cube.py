"""Carry the rows of several columns onto the unit cube, where the boxes are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infocomp.classes.densities.base import DensityModel, taken_from_data
from infocomp.classes.densities.data import Sorted
from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.line import IrregularProblem
from infocomp.classes.densities.posterior import MarginTable
from infocomp.core.origin import DataRecord
from infocomp.core.run import Run
from infocomp.core.weights import ROWS, Observations, reading
from infocomp.laws.boxes import LINEAR, STUDENT, Boxes, Coordinate, Pieces
from infocomp.laws.columns import Column
from infocomp.numerics.indices import ranges
from infocomp.numerics.logspace import times

# Ties are spread over at most about this many points in all, or else one for each distinct row.
MOST_POINTS = 1_000_000


def _spread(grids: list[Grid], x: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's place among the distinct ones, the number of points that stand for each of those, and the points.

    Rounded values are spread over their cells by a fixed sequence, so that boxes cannot close in on ties.
    """
    distinct, kind = np.unique(x, axis=0, return_inverse=True)
    counts = np.bincount(kind := kind.ravel(), copies)
    counts = np.minimum(counts, max(MOST_POINTS // int(np.count_nonzero(counts)), 1)).astype(int)
    turns, owner = ranges(np.cumsum(counts) - counts, np.maximum(counts, 1))
    points = distinct[owner]
    for axis, (grid, prime) in enumerate(zip(grids, (2, 3, 5, 7, 11), strict=False)):
        if rounding := grid.data.rounding:
            left, right = np.clip(rounding.cell(points[:, axis]), *grid.support)
            points[:, axis] = left + (right - left) * ((turns + 1) * np.sqrt(prime) % 1)
    return kind, np.maximum(counts, 1), points


def _margin(model: DensityModel, grid: Grid, line: Coordinate) -> tuple[Pieces, float]:
    """The mean density of one column at λ = 1, and its ln Z."""
    record, nothing = DataRecord(grid.data.size, "", "density"), np.empty(0)
    found = IrregularProblem(model, nothing, None, record, grid, line, nothing, ()).solved(1.0, "gibbs", Run().single())
    return found.mean_pieces.pieces(), found.complexity.log_z.value


def _table(margins: list[Pieces]) -> MarginTable:
    coordinates = [axes for margin in margins for axes in margin.coordinates]
    starts = np.cumsum([0, *(len(margin.coordinates) for margin in margins)])
    moved = [
        replace(margin, coordinates=coordinates, coordinate=margin.coordinate + start, owner=margin.owner + axis)
        for axis, (margin, start) in enumerate(zip(margins, starts, strict=False))
    ]
    return MarginTable.of(Pieces.joined(moved), len(margins))


@dataclass(frozen=True)
class Cube:
    """Row i is the distinct row `kind[i]`, which has `counts` of the `points`. They lie at `u`, axes × points.

    Polynomials get there by a density fitted to each column, which has a code, unless the settings fix the prior.
    """

    kind: np.ndarray
    counts: np.ndarray
    points: np.ndarray
    u: np.ndarray
    log_slopes: np.ndarray
    axes: tuple[Coordinate, ...]
    margins: MarginTable | None
    code_length: float
    size: int
    # Whether weights belong to single rows.
    single_rows: bool
    dispersion: float
    resolution: float
    taken: str

    @classmethod
    def of(cls, model: DensityModel, x: np.ndarray, weights: np.ndarray | None, columns: Sequence[Column]) -> "Cube":
        observations, d = Observations.of(weights, len(x), reading(weights)), x.shape[1]
        copies = observations.copies if observations.size else np.ones(len(x))
        found = [
            model.grid(Sorted.of(x[:, axis], weights).at_resolution(model.resolution, c.origin), axis, d, c.origin)
            for axis, c in enumerate(columns)
        ]
        grids, taken = [grid for grid, _, _ in found], [name for _, _, names in found for name in names]
        resolution = max(grid.data.resolution for grid in grids)
        kind, counts, points = _spread(grids, x, copies) if resolution else (np.arange(len(x)), np.ones(len(x), int), x)
        margins, log_z = None, 0.0
        if model.prior.sd.size and "scale" in taken:
            fitted = [_margin(model, grid, line) for grid, line, _ in found]
            margins, log_z = _table([pieces for pieces, _ in fitted]), sum(own for _, own in fitted)
            axes, laws = (Coordinate(LINEAR, 0.0, 1.0),) * d, [Boxes(pieces) for pieces, _ in fitted]
            maps: Any = [(law.cdf, law.log_density) for law in laws]
            taken.append("margins")
        else:
            axes = tuple(g.unit if g.unit.kind == LINEAR else replace(line, kind=STUDENT) for g, line, _ in found)
            maps = [(axis.forward, axis.log_slope) for axis in axes]
        u = np.clip([forward(column) for (forward, _), column in zip(maps, points.T, strict=True)], 0, 1 - 1e-16)
        log_slopes = np.sum([slope(column) for (_, slope), column in zip(maps, points.T, strict=True)], axis=0)
        single_rows = reading(weights) == ROWS and not model.sample_size
        # Ties in one column are duplicated rows only if whole rows recur as often.
        totals = np.bincount(kind, copies * observations.each)
        dispersion = min(
            max(grid.data.dispersion for grid in grids), totals @ totals / totals.sum() if totals.any() else 1
        )
        described = int(copies.sum()), single_rows, dispersion, resolution, taken_from_data(taken)
        cube = cls(kind, counts, points, u, log_slopes, axes, margins, 0.0, *described)
        if margins is None:
            return cube
        # Under a flat density on the cube, ln Z is then the sum of the margins' own.
        log_lik = times(cube.shared_out(observations.copies * observations.each), log_slopes).sum()
        return replace(cube, code_length=max(log_lik - log_z, 0.0))

    def shared_out(self, weights: np.ndarray) -> np.ndarray:
        """The weight of each point, from that of each row."""
        return np.repeat(np.bincount(self.kind, weights) / self.counts, self.counts)

    def averaged(self, function: Callable[[np.ndarray], np.ndarray], rows: Any) -> np.ndarray:
        """For some rows, the mean of a function over their points. Both run along the first axis."""
        kinds, inverse = np.unique(self.kind[rows], return_inverse=True)
        counts = self.counts[kinds]
        values = function(self.points[ranges((np.cumsum(self.counts) - self.counts)[kinds], counts)[0]])
        return (np.add.reduceat(values, np.cumsum(counts) - counts) / counts[:, None])[inverse]
