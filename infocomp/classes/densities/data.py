"""Numbers on a line, as the density classes read them: sorted, with their rounding and their atoms found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# Gauss-Legendre nodes that stand for a value spread evenly over its rounding cell, exactly up to degree 5.
CELL_NODES, CELL_WEIGHTS = np.array([-1, 0, 1]) * np.sqrt(0.15), np.array([5, 8, 5]) / 18
_NOISE = 2.5 * np.finfo(float).eps


def _decimal_step(values: np.ndarray) -> float:
    """The unit of the last decimal digit that any of a few values has."""
    size = np.abs(values).max()
    top = 0 if 0 <= size < 1e15 and (size == 0 or size > 1e-3) else int(np.floor(np.log10(size)))
    for power in range(min(top, int(np.log10(size or 1)) + 1 if size < 1 else top), top - 16, -1):
        if np.allclose(values / 10.0**power, np.round(values / 10.0**power), rtol=1e-12, atol=0):
            return 10.0**power
    return 10.0 ** (top - 15)


@dataclass(frozen=True)
class Sorted:
    """Ascending values. With a `resolution`, each stands for its cell on a lattice through `anchor`."""

    values: np.ndarray
    weights: np.ndarray | None = None
    resolution: float = 0.0
    anchor: float = 0.0

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values, counting those within rounding error as one, and how often each occurs."""
        x = self.values
        starts = np.r_[0, np.flatnonzero(np.diff(x) > _NOISE * np.abs(x[1:])) + 1]
        return x[starts], np.diff(np.r_[starts, x.size])

    @cached_property
    def tied(self) -> bool:
        """Whether ties are too many to be an accident of floating point. Large data are judged on every 16th value."""
        x, step = self.values, 1 if self.values.size < 50_000 else 16
        near, far = (
            (np.abs(x[lag::step] - x[:-lag:step]) <= _NOISE * np.abs(x[lag::step]) for lag in (1, 4))
            if x.size > 4
            else (np.ones(1), np.ones(1))
        )
        return bool(near.mean() > 0.01 or far.any())

    def at_resolution(self, resolution: float | None) -> "Sorted":
        """Use the stated resolution, or find one from the ties."""
        if resolution == 0 or (resolution is None and not self.tied):
            return self
        distinct, counts = self._runs
        if resolution is None:
            gaps = np.diff(distinct)
            if distinct.size == self.values.size > 1:
                return self
            if distinct.size < 5:
                resolution = max(_decimal_step(distinct), gaps.min() / 100) if gaps.size else _decimal_step(distinct)
                resolution = min(resolution, gaps.min(initial=np.inf))
            else:
                # Values that were converted from another unit, or heaped, leave a few gaps below the real step.
                resolution = np.quantile(gaps, 0.25, method="lower") if np.mean(counts > 1) > 0.3 else gaps.min()
                steps = np.round(gaps / resolution)
                resolution = gaps[steps == 1].sum() / (steps == 1).sum()
            floor = 4 * _NOISE * np.abs(distinct[[distinct.size // 4, 3 * distinct.size // 4]]).max()
            run = max(20, self.values.size // 100)
            if resolution < floor and not (self.values[run:] == self.values[:-run]).any():
                return self
            resolution = float(f"{max(resolution, floor):.9g}")
        return replace(self, resolution=resolution, anchor=float(distinct[counts.argmax()]))

    @cached_property
    def _cumulative(self) -> np.ndarray:
        assert self.weights is not None
        return np.r_[0.0, np.cumsum(self.weights)]

    def below(self, edges: np.ndarray, upper: float = np.inf) -> np.ndarray:
        """The weight strictly below each edge; all of it at the closed `upper` end of a support."""
        index = np.where(edges >= upper, self.values.size, np.searchsorted(self.values, edges))
        return index.astype(float) if self.weights is None else self._cumulative[index]

    @property
    def total(self) -> float:
        return float(self.values.size if self.weights is None else self._cumulative[-1])

    def snapped(self, edges: np.ndarray) -> np.ndarray:
        """The nearest borders between rounding cells."""
        if not self.resolution:
            return edges
        with np.errstate(over="ignore", invalid="ignore"):
            moved = self.anchor + (np.floor((edges - self.anchor) / self.resolution) + 0.5) * self.resolution
        return np.where(np.isfinite(moved), moved, edges)

    def cells(self, x: np.ndarray, support: tuple[float, float]) -> np.ndarray:
        """The points that stand for each of x, along a last axis."""
        if not self.resolution:
            return x[:, None]
        right = self.snapped(x + self.resolution / 2)
        right = np.where(right - x > self.resolution, right - self.resolution, right)
        left = np.maximum(right - self.resolution, support[0])
        right = np.minimum(right, support[1])
        return (left + right)[:, None] / 2 + (right - left)[:, None] * CELL_NODES

    def spread_out(self, support: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
        """Ascending points and weights whose sums give the likelihood, rounding cells included."""
        if not self.resolution:
            return self.values, np.ones(self.values.size) if self.weights is None else self.weights
        index = np.round((self.values - self.anchor) / self.resolution)
        starts = np.r_[0, np.flatnonzero(np.diff(index)) + 1]
        counts = np.diff(np.r_[starts, index.size]) if self.weights is None else np.add.reduceat(self.weights, starts)
        return self.cells(self.values[starts], support).ravel(), np.outer(counts, CELL_WEIGHTS).ravel()

    def location_and_scale(self) -> tuple[float, float]:
        """The median, and the standard deviation that a normal with these quartiles has."""
        x = self.values
        if self.resolution and x.size > 1 and self._runs[1].max() > x.size / 10:
            x = self._runs[0]
        low, middle, high = x[[(x.size - 1) // 4, (x.size - 1) // 2, x.size - 1 - (x.size - 1) // 4]]
        scale = max(high / 1.35 - low / 1.35, self.resolution) or x[-1] - x[0] or abs(middle) or 1.0
        return float(middle), float(scale)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """Values that recur far more often than their neighbours, and their shares of the data."""
        if not self.resolution:
            return np.empty(0), np.empty(0)
        values = self._runs[0] if self.weights is not None else self._runs[0][self._runs[1] >= 5]
        near = np.diff(self.below(values[:, None] + self.resolution * np.array([-2.5, -0.5, 0.5, 2.5])), axis=1)
        found = near[:, 1] >= 5 + 5 * near[:, [0, 2]].max(axis=1)
        return values[found], near[found, 1] / self.total

    def thinned(self, size: int) -> "Sorted":
        """About `size` evenly spaced order statistics."""
        step = int(self.total // size)
        if step < 2 or self.values.size < 2 * size:
            return self
        ranks = np.arange(step / 2, self.total, step)
        index = ranks.astype(int) if self.weights is None else np.searchsorted(self._cumulative[1:], ranks)
        return replace(self, values=self.values[index], weights=None)
