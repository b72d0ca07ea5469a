"""Scan a landscape along its axes. A line finds a narrow peak at one evaluation a point, where a climb takes dozens."""

import numpy as np

from infocomp.numerics.indices import blocks
from infocomp.samplers.peaks import Landscape

# A line starts with this many points. It gets this many times more until half of them show nearly as many summits.
FIRST_POINTS, FINER, MORE_SUMMITS = 256, 2, 1.15
# The most points on one line, and the most operations.
MAX_POINTS, LINE_BUDGET = 1 << 20, 3e8
# Climbs start from this many summits of a line. A summit stands this many nats above its lower neighbour.
SUMMITS, RELIEF = 24, 1e-6


def spread_like(pool: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Quantiles of one coordinate of prior draws, with room for the tails that they did not reach."""
    ordered = np.sort(pool)
    few = max(1, ordered.size // 32)
    ends = 2 * ordered[[0, -1]] - ordered[[few, -1 - few]]
    return np.interp(levels, np.linspace(0, 1, ordered.size + 2), np.r_[ends[0], ordered, ends[1]])


def _summits(heights: np.ndarray) -> np.ndarray:
    before, here, after = heights[:-2], heights[1:-1], heights[2:]
    return 1 + np.flatnonzero((here > before) & (here >= after) & (here > np.minimum(before, after) + RELIEF))


class Lines:
    """Lines across the prior's range, which `pool` shows. Each axis keeps the number of points that it has needed."""

    def __init__(self, landscape: Landscape, pool: np.ndarray) -> None:
        self.landscape, self.pool, self.sizes = landscape, pool, dict[int, int]()
        # False once a line has had more summits than its points could show.
        self.resolved = True

    def _heights(self, through: np.ndarray, axis: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        places = spread_like(self.pool[:, axis], (np.arange(size) + self.landscape.rng.random()) / size)
        places = np.unique(places if axis < self.landscape.k else places.round())
        parts = blocks(places.size, through.size)
        return places, np.concatenate([self.landscape.height(_along(through, axis, places[part])) for part in parts])

    def scan(self, through: np.ndarray, axis: int) -> np.ndarray:
        """The highest summits along one axis."""
        size, most = (
            self.sizes.get(axis, FIRST_POINTS),
            min(MAX_POINTS, LINE_BUDGET / self.landscape.target.density.cost),
        )
        while True:
            places, heights = self._heights(through, axis, size)
            summits = _summits(heights)
            if axis in self.sizes or summits.size <= MORE_SUMMITS * _summits(heights[::2]).size + 1:
                break
            # Every integer in the range is on the line.
            if places.size < size / FINER:
                break
            if size * FINER > most:
                self.resolved = False
                break
            size *= FINER
        if size > FIRST_POINTS:
            self.sizes.setdefault(axis, size // 2)
        return _along(through, axis, places[summits[np.argsort(-heights[summits])[:SUMMITS]]])


def _along(through: np.ndarray, axis: int, places: np.ndarray) -> np.ndarray:
    y = np.tile(through, (places.size, 1))
    y[:, axis] = places
    return y
