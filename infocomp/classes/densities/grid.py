"""Where cuts may lie, what each costs, and which of them are worth searching.

A cut is a dyadic fraction u of (0, 1), held as an integer, and mapped to the line. Coarse fractions are cheap and
fine ones dear, so a cut is placed only as precisely as the data pay for.
"""

from dataclasses import dataclass

import numpy as np

from infocomp.classes.densities.data import Sorted
from infocomp.laws.boxes import LINEAR, UNIT, Coordinate

BITS = 50
# Fractions with up to this many binary digits are equally likely, and together have this share of the prior.
COARSE_BITS, COARSE_SHARE = 6, 0.6


@dataclass(frozen=True)
class Cuts:
    """Ascending candidates: their fractions, positions, log prior weights, and the data's weight below each."""

    u: np.ndarray
    x: np.ndarray
    log_prior: np.ndarray
    below: np.ndarray


def simplest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The integer in (low, high] with the most trailing zeros."""
    shift = np.maximum(np.frexp((low ^ high).astype(float))[1] - 1, 0)
    return high >> shift << shift


@dataclass(frozen=True)
class Grid:
    """`unit` maps the line, or the stated `support`, onto (0, 1)."""

    data: Sorted
    unit: Coordinate
    support: tuple[float, float]
    bits: int = BITS

    @classmethod
    def of(cls, data: Sorted, support: tuple[float, float], location: float, scale: float) -> "Grid":
        bounded = np.isfinite(support).all()
        return cls(
            data,
            Coordinate(LINEAR, support[0], support[1] - support[0]) if bounded else Coordinate(UNIT, location, scale),
            support,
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
        if step := self.data.resolution:
            # Every border between rounding cells also gets the prior mass of the stretch that rounds to it.
            ends = self.unit.forward(np.clip([x - step / 2, x + step / 2], *self.support))
            weight = (weight + (ends[1] - ends[0])) / 2
        weight[(x == self.support[0]) | (x == self.support[1])] = 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            order = np.flatnonzero(np.abs(x / self.unit.scale - self.unit.centre / self.unit.scale) < 1e295)
            # Cuts a few floats apart would make pieces whose width is rounding error: the likeliest one stays.
            apart = np.diff(x[order], prepend=-np.inf) > 4e-15 * np.maximum(np.abs(x[order]), abs(self.unit.centre))
        order = order[np.lexsort((-weight[order], np.cumsum(apart)))][apart]
        return Cuts(u[order], x[order], np.log(weight[order]), self.data.below(x[order], self.support[1]))

    def initial(self, cells: int) -> np.ndarray:
        """Fractions that leave at most 1/`cells` of the data between neighbours, and close in on the extremes."""
        values, total = self.data.values, self.data.total
        found, left = [], np.zeros(1, dtype=np.int64)
        # How finely each extreme is worth bracketing: about the spacing of the values next to it.
        inner = min(4, values.size - 1)
        ends, slack = values[[0, -1]], np.abs(values[[inner, -1 - inner]] - values[[0, -1]]) / 4
        for level in range(1, self.bits + 1):
            half = 1 << (BITS - level)
            u = (left[:, None] + np.array([0, half, 2 * half])).ravel()
            x = self.position(u).reshape(-1, 3)
            found.append(u[1::3])
            below = self.data.below(x, self.support[1])
            low = x[:, :2].ravel()
            high = x[:, 1:].ravel()
            counts = (below[:, 1:] - below[:, :2]).ravel()
            with np.errstate(over="ignore", invalid="ignore"):
                width = high - low
                edge = ((low[:, None] <= ends) & (ends < high[:, None]) & (width[:, None] > slack)).any(axis=1)
                wide = width > np.maximum(1.5 * self.data.resolution, 1e-13 * np.minimum(np.abs(low), np.abs(high)))
            left = u.reshape(-1, 3)[:, :2].ravel()[
                wide & (edge | (counts > max(total / cells, 2.0)) | ((counts > 0) & (level < 5)))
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
