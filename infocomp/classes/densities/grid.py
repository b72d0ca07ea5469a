"""Where cuts may lie, what each costs, and which of them are worth searching.

A cut is a dyadic fraction u of (0, 1), held as an integer, and mapped to the line. Coarse fractions are cheap and
fine ones dear, so a cut is placed only as precisely as the data pay for.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from infocomp.classes.densities.data import Sorted
from infocomp.laws.boxes import LINEAR, STUDENT, UNIT, Coordinate

BITS = 50
# Fractions with up to this many binary digits are equally likely, and together have this share of the prior.
COARSE_BITS, COARSE_SHARE = 6, 0.6
# A tail starts out on a scale of so many times the mean of this many gaps between the observations next to it.
TAIL_WIDTH, TAIL_GAPS = 2.0, 6
# MDL's outer cuts lie at most this share of the data's range beyond it.
OVERHANG = 0.25


@dataclass(frozen=True)
class Cuts:
    """Ascending candidates: their fractions, positions, log prior weights, and the data's weight below each."""

    u: np.ndarray
    x: np.ndarray
    log_prior: np.ndarray
    below: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Cuts":
        return Cuts(self.u[kept], self.x[kept], self.log_prior[kept], self.below[kept])


def simplest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The integer in (low, high] with the most trailing zeros."""
    shift = np.maximum(np.frexp((low ^ high).astype(float))[1] - 1, 0)
    return high >> shift << shift


def _apart(cuts: Cuts, needed: np.ndarray, kept: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Merge cells until each is as wide as `needed` of any cell in it. The dearer of its two cuts goes."""
    kept = kept.copy()
    while True:
        place = np.flatnonzero(kept)
        narrow = np.flatnonzero(np.diff(cuts.x[place]) < np.maximum.reduceat(needed, place)[:-1])
        narrow = narrow[~(outer[place[narrow]] & outer[place[narrow + 1]])]
        if not narrow.size:
            return kept
        cost = np.where(outer, -np.inf, -cuts.log_prior)[place]
        dearer = narrow + (cost[narrow + 1] > cost[narrow])
        kept[place[dearer]] = False


@dataclass(frozen=True)
class Grid:
    """`unit` maps the line, or the stated `support`, onto (0, 1). Each tail is flat on it and its own of `tails`."""

    data: Sorted
    unit: Coordinate
    support: tuple[float, float]
    tails: tuple[Coordinate, ...]
    bits: int = BITS

    @classmethod
    def of(cls, data: Sorted, support: tuple[float, float], location: float, scale: float) -> "Grid":
        bounded = np.isfinite(support).all()
        unit = Coordinate(LINEAR, support[0], support[1] - support[0]) if bounded else Coordinate(UNIT, location, scale)
        return cls(data, unit, support, (unit, unit))

    @property
    def tail_coordinates(self) -> list[tuple[Coordinate]]:
        return [(axis,) for axis in (self.unit, *self.tails)]

    def with_near_tails(self) -> Self:
        """Tails that carry on from the extremes at about the height that the data have there."""
        gaps, ends = min(TAIL_GAPS, self.data.size - 1), self.data.values[[0, -1]]
        widths = np.maximum(TAIL_WIDTH * self.data.end_spans(gaps) / max(gaps, 1), self.data.step_at(ends))
        widths = np.maximum(np.where(widths > 0, widths, self.unit.scale), 1e-6 * self.unit.scale)
        return replace(
            self, tails=tuple(Coordinate(STUDENT, *map(float, one)) for one in zip(ends, widths, strict=True))
        )

    def position(self, u: np.ndarray) -> np.ndarray:
        x = self.data.snapped(self.unit.backward(u / 2.0**BITS))
        return np.where(u == 0, self.support[0], np.where(u == 1 << BITS, self.support[1], x.clip(*self.support)))

    def cuts(self, u: np.ndarray) -> Cuts:
        """The distinct, finite cuts among these fractions. The ends of a stated support are always cuts, and free."""
        u = np.unique(np.concatenate([u, [0, 1 << BITS]]))
        x, level = self.position(u), BITS + 1 - np.frexp((u & -u).astype(float))[1]
        extra = np.maximum(level - COARSE_BITS, 1)
        weight = np.where(
            level <= COARSE_BITS,
            COARSE_SHARE / 2**COARSE_BITS,
            (1 - COARSE_SHARE) / (extra * (extra + 1.0)) / 2.0 ** (level - 1),
        )
        if self.data.rounding:
            step = self.data.step_at(x)
            # Half of the fine fractions' share goes to the borders of cells, by the stretch that rounds to each.
            ends = self.unit.forward(np.clip([x - step / 2, x + step / 2], *self.support))
            weight = weight / np.where(level <= COARSE_BITS, 1, 2) + (1 - COARSE_SHARE) / 2 * (ends[1] - ends[0])
        weight[(x == self.support[0]) | (x == self.support[1])] = 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            order = np.flatnonzero(np.abs(x / self.unit.scale - self.unit.centre / self.unit.scale) < 1e295)
            # Cuts a few floats apart would make pieces whose width is rounding error: the likeliest one stays.
            apart = np.diff(x[order], prepend=-np.inf) > 4e-15 * np.maximum(np.abs(x[order]), abs(self.unit.centre))
        order = order[np.lexsort((-weight[order], np.cumsum(apart)))][apart]
        return Cuts(u[order], x[order], np.log(weight[order]), self.data.below(x[order], self.support[1]))

    def searched(self, u: np.ndarray, beta: float, maximise: bool) -> Cuts:
        """The same, without those that would close in on one heavy observation, or leave MDL a needlessly wide end."""
        cuts, (least, most) = self.cuts(u), self.data.values[[0, -1]]
        first, last = np.searchsorted(cuts.x, [least, most], "right") - [1, 0]
        place = np.arange(cuts.x.size)
        outer = (place <= first) | (place >= min(last, place[-1]))
        kept = np.ones(place.size, dtype=bool)
        if maximise:
            near = np.maximum(least - cuts.x, cuts.x - most) <= OVERHANG * most - OVERHANG * least
            kept = near | (place == first) | (place == last) | np.isin(cuts.x, self.support)
        if (reaches := self.data.reaches(beta)) is not None:
            needed = np.zeros(place.size)
            np.maximum.at(needed, np.searchsorted(cuts.x[:-1], self.data.values, "right") - 1, reaches)
            kept = _apart(cuts, needed, kept, outer)
        return cuts[kept]

    def initial(self, cells: int) -> np.ndarray:
        """Fractions that leave at most 1/`cells` of the data between neighbours, and close in on the extremes."""
        values, total = self.data.values, self.data.total
        found, left = [], np.zeros(1, dtype=np.int64)
        # How finely each extreme is worth bracketing: about the spacing of the values next to it.
        ends, slack = values[[0, -1]], self.data.end_spans(min(4, self.data.size - 1)) / 4
        for level in range(1, self.bits + 1):
            half = 1 << (BITS - level)
            u = (left[:, None] + np.array([0, half, 2 * half])).ravel()
            x = self.position(u).reshape(-1, 3)
            found.append(u[1::3])
            below = self.data.below(x, self.support[1])
            low = x[:, :2].ravel()
            high = x[:, 1:].ravel()
            counts = (below[:, 1:] - below[:, :2]).ravel()
            # There is nothing to find inside a cell that holds one observation.
            several = np.diff(self.data.count_below(x), axis=1).ravel() > 1
            with np.errstate(over="ignore", invalid="ignore"):
                width = high - low
                edge = ((low[:, None] <= ends) & (ends < high[:, None]) & (width[:, None] > slack)).any(axis=1)
                step = self.data.step_at(np.nan_to_num(low / 2 + high / 2))
                wide = width > np.maximum(1.5 * step, 1e-13 * np.minimum(np.abs(low), np.abs(high)))
            left = u.reshape(-1, 3)[:, :2].ravel()[
                wide & (edge | (counts > max(total / cells, 2.0)) & several | ((counts > 0) & (level < 5)))
            ]
            if not left.size:
                break
        return np.concatenate(found)

    def around(self, cuts: Cuts, chosen: np.ndarray, steps: int) -> np.ndarray:
        """Fractions ever closer to the chosen cuts on both sides, wherever the data could tell them apart."""
        width = np.diff(cuts.x) / self.unit.scale
        density = np.pad(np.diff(cuts.below) / width, 1)
        found = []
        for side in (-1, 1):
            near = chosen[(chosen + side >= 0) & (chosen + side < cuts.u.size)]
            cell = near + min(side, 0)
            with np.errstate(over="ignore"):
                expected = width[cell] * np.maximum(density[near], density[near + 1])
            gap = (cuts.u[near + side] - cuts.u[near])[:, None] / 2.0 ** np.arange(1, steps + 1)
            ends = np.sort([cuts.u[near, None] + (gap * factor).astype(np.int64) for factor in (0.7, 1.4)], axis=0)
            found.append(simplest(*ends)[expected[:, None] > 2.0 ** np.arange(steps)])
        u = np.concatenate(found)
        return u[u % (1 << (BITS - self.bits)) == 0]
