"""Numbers on a line, as the density classes read them: sorted, with their rounding and their atoms found."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from infocomp.classes.densities.rounding import NOISE, Rounding, as_written, on_lattice, usual_gap, without_noise
from infocomp.core.weights import ROWS, reading

# Gauss-Legendre nodes that stand for a value spread evenly over its rounding cell, exactly up to degree 5.
CELL_NODES, CELL_WEIGHTS = np.array([-1, 0, 1]) * np.sqrt(0.15), np.array([5, 8, 5]) / 18
# Data with this many atoms are heaped, unless they lie on a lattice.
HEAPED_ATOMS = 3
# Where most values recur, but fewer times than this, the rows were duplicated and make no atoms.
DUPLICATES = 8
# One observation gains more from a spike than two cuts cost, once its tempered weight is above this.
HEAVY = 2.0
# So it shares its piece with this many others, which together weigh this many times as much.
COMPANIONS, COMPANY_WEIGHT = 4, 2.0


@dataclass(frozen=True)
class Sorted:
    """Distinct, ascending values. With a `rounding`, each stands for its cell.

    At each lie `copies` observations, of total weight `weights`, the heaviest of which weighs `heaviest`. None stands
    for ones. A table of counts and its rows therefore look the same.
    """

    values: np.ndarray
    weights: np.ndarray | None = None
    copies: np.ndarray | None = None
    heaviest: np.ndarray | None = None
    rounding: Rounding | None = None
    # How many times as much as a plain count the weight in a bin varies, through uneven weights or duplicated rows.
    dispersion: float = 1.0

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None) -> Self:
        if weights is None:
            x = np.sort(x)
            if (new := x[1:] != x[:-1]).all():
                return cls(x)
            starts = np.r_[0, np.flatnonzero(new) + 1]
            return cls(x[starts], copies := np.diff(np.r_[starts, x.size]).astype(float), copies)
        if not weights.any():
            return replace(found := cls.of(x, None), weights=np.zeros(found.values.size))
        (values, place), weights = np.unique(x[weights > 0], return_inverse=True), weights[weights > 0]
        totals, heaviest = np.bincount(place, weights), np.zeros(values.size)
        if reading(weights) != ROWS:
            return cls(values) if (totals == 1).all() else cls(values, totals, totals)
        np.maximum.at(heaviest, place, weights)
        return cls(values, totals, np.bincount(place).astype(float), heaviest, None, weights @ weights / weights.sum())

    def reweighted(self, x: np.ndarray, weights: np.ndarray) -> Self:
        """The same values under new weights for the rows x. Those that lose their weight stay in the range."""
        place = np.searchsorted(self.values, x).clip(max=self.values.size - 1)
        return replace(self, weights=np.bincount(place, weights, self.values.size))

    def only(self, kept: np.ndarray) -> "Sorted":
        columns = (self.values, self.weights, self.copies, self.heaviest)
        return Sorted(*(None if column is None else column[kept] for column in columns), self.rounding, self.dispersion)  # type: ignore[arg-type, call-arg]

    @property
    def resolution(self) -> float:
        """The finest step of the rounding, or 0."""
        return self.rounding.step if self.rounding else 0.0

    def _or_ones(self, column: np.ndarray | None) -> np.ndarray:
        return np.ones(self.values.size) if column is None else column

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.r_[0.0, np.cumsum(self._or_ones(self.copies))]

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return np.r_[0.0, np.cumsum(self._or_ones(self.weights))]

    @property
    def size(self) -> int:
        """The number of observations."""
        return self.values.size if self.copies is None else int(self._ranks[-1])

    @property
    def total(self) -> float:
        """Their weight."""
        return float(self.values.size if self.weights is None else self._cumulative[-1])

    def ranked(self, ranks: Any) -> np.ndarray:
        """The observations at these places in their order, counted from 0."""
        index = np.asarray(ranks) if self.copies is None else np.searchsorted(self._ranks, ranks, "right") - 1
        return self.values[index.clip(0, self.values.size - 1).astype(int)]

    def end_spans(self, count: int) -> np.ndarray:
        """How far the `count` observations next to each extreme reach."""
        return np.abs(self.ranked([count, self.size - 1 - count]) - self.values[[0, -1]])

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The values, counting those within rounding error as one, and how often each occurs."""
        x = self.values
        starts = np.r_[0, np.flatnonzero(np.diff(x) > NOISE * np.abs(x[1:])) + 1]
        return x[starts], np.diff(self._ranks[np.r_[starts, x.size]])

    @cached_property
    def tied(self) -> bool:
        """Whether ties are too many to be an accident of floating point. Without exact ones, a sample shows it."""
        if self.size <= 4:
            return True
        if self.copies is not None:
            return bool(self._runs[0].size < 0.99 * self.size + 0.01 or self._runs[1].max() >= 5)
        x, step = self.values, 1 if self.values.size < 50_000 else 16
        near, far = (np.abs(x[lag::step] - x[:-lag:step]) <= NOISE * np.abs(x[lag::step]) for lag in (1, 4))
        return bool(near.mean() > 0.01 or far.any())

    def at_resolution(self, resolution: float | None, origin: float = 0.0) -> Self:
        """Use the stated resolution, or find the rounding from the ties. The values are measured from `origin`."""
        if resolution == 0 or (resolution is None and not self.tied):
            return self
        distinct, counts = self._runs
        anchor = float(distinct[counts.argmax()])
        if resolution is not None:
            return replace(self, rounding=Rounding.to_step(resolution, anchor))
        if distinct.size == self.size > 1:
            return self
        distinct, counts = without_noise(distinct, counts)
        written, step = as_written(distinct), usual_gap(distinct, counts)
        if written and written.ramp.x.size > 1:
            return replace(self, rounding=written)
        floor = 4 * NOISE * np.abs(distinct[[distinct.size // 4, 3 * distinct.size // 4]]).max()
        # A few ties are then only those of floating point.
        if counts.max() <= (max(20, self.size // 100) if step < floor else 3 * (step < 4 * NOISE * abs(origin))):
            return self
        step = float(f"{max(step, floor):.9g}")
        found = replace(self, rounding=Rounding.to_step(step, anchor))
        if on_lattice(distinct, step):
            return found
        if np.median(counts) > 1 and np.quantile(counts, 0.9) < DUPLICATES:
            few = counts[counts < DUPLICATES]
            return replace(found, dispersion=self.dispersion * (few @ few) / few.sum())
        # Gaps that change slowly are those of a transformed lattice, such as logarithms of whole numbers.
        irregular = distinct.size > 2 and np.median(np.abs(np.diff(np.log(np.diff(distinct))))) > 0.2
        recurring = counts[counts >= max(5, self.least_atom)].sum() > self.size / 2
        mostly_single = np.mean(counts > 1) <= 0.3
        if (written and mostly_single) or (irregular and recurring) or found.atoms()[0].size >= HEAPED_ATOMS:
            # The usual gap is no rounding, but only the distance between values that recur.
            finest = written or Rounding.to_step(max(np.diff(distinct).min(), floor), anchor)
            return replace(self, rounding=finest)
        return found

    def below(self, edges: np.ndarray, upper: float = np.inf) -> np.ndarray:
        """The weight strictly below each edge; all of it at the closed `upper` end of a support."""
        index = np.where(edges >= upper, self.values.size, np.searchsorted(self.values, edges))
        return index.astype(float) if self.weights is None else self._cumulative[index]

    def count_below(self, edges: np.ndarray) -> np.ndarray:
        """The number of observations strictly below each edge."""
        index = np.searchsorted(self.values, edges)
        return index if self.copies is None else self._ranks[index]

    def snapped(self, edges: np.ndarray) -> np.ndarray:
        """The nearest borders between rounding cells."""
        return self.rounding.snapped(edges) if self.rounding else edges

    def step_at(self, x: Any) -> np.ndarray:
        """The width of the rounding cells there."""
        return self.rounding.step_at(x) if self.rounding else np.zeros(np.shape(x))

    def cells(self, x: np.ndarray, support: tuple[float, float]) -> np.ndarray:
        """The points that stand for each of x, along a last axis."""
        if not self.rounding:
            return x[:, None]
        left, right = np.clip(self.rounding.cell(x), *support)
        return (left + right)[:, None] / 2 + (right - left)[:, None] * CELL_NODES

    def by_cell(self) -> "Sorted":
        """Rounded data, with the values of each cell merged into its first."""
        assert self.rounding is not None
        index = self.rounding.index(self.values)
        starts = np.r_[0, np.flatnonzero(index[1:] != index[:-1]) + 1]
        weights, copies = (np.add.reduceat(self._or_ones(column), starts) for column in (self.weights, self.copies))
        heaviest = None if self.heaviest is None else np.maximum.reduceat(self.heaviest, starts)
        return replace(self, values=self.values[starts], weights=weights, copies=copies, heaviest=heaviest)

    def spread_out(self, support: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
        """Ascending points and weights whose sums give the likelihood, rounding cells included."""
        if not self.rounding:
            return self.values, self._or_ones(self.weights)
        merged = self.by_cell()
        return self.cells(merged.values, support).ravel(), np.outer(merged.weights, CELL_WEIGHTS).ravel()  # type: ignore[arg-type]

    def location_and_scale(self) -> tuple[float, float]:
        """The median, and the standard deviation that a normal with these quartiles has."""
        data = self
        if self.rounding and self.size > 1 and self._runs[1].max() > self.size / 10:
            data = Sorted(self._runs[0])
        last = data.size - 1
        low, middle, high = data.ranked([last // 4, last // 2, last - last // 4])
        step = float(self.step_at(middle))
        return float(middle), float(max(high / 1.35 - low / 1.35, step) or np.ptp(self.values) or abs(middle) or 1.0)

    @cached_property
    def least_atom(self) -> float:
        """The fewest observations that stand out from duplicated rows."""
        return float(min(3 * np.median(self._runs[1]), DUPLICATES))

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """Values that recur far more often than their neighbours, and their shares of the weight."""
        if not self.rounding or not self.total:
            return np.empty(0), np.empty(0)
        values = self._runs[0][self._runs[1] >= max(5, self.least_atom)]
        places = self.rounding.index(values)[:, None] + np.array([-2.5, -0.5, 0.5, 2.5])
        borders = np.searchsorted(self.values, self.rounding.ramp.forward(places))
        near = np.diff(self._ranks[borders], axis=1)
        found = near[:, 1] >= 5 + 5 * near[:, [0, 2]].max(axis=1)
        return values[found], np.diff(self._cumulative[borders[found, 1:3]]).ravel() / self.total

    def reaches(self, beta: float) -> np.ndarray | None:
        """For each value, the least width of a piece that holds it, if one observation could make a spike there."""
        if beta * (1.0 if self.heaviest is None else self.heaviest.max()) <= HEAVY:
            return None
        own, x = self._or_ones(self.heaviest), np.r_[-np.inf, self.values, np.inf]
        needs = ((self._cumulative, (1 + COMPANY_WEIGHT) * own), (self._ranks, 1 + COMPANIONS))
        right = np.maximum(*(np.searchsorted(sums, sums[:-1] + need) for sums, need in needs))
        left = np.minimum(*(np.searchsorted(sums, sums[1:] - need, "right") for sums, need in needs))
        reach = np.minimum(x[right] - self.values, self.values - x[left]).clip(max=np.ptp(self.values))
        return np.where((beta * own > HEAVY) & (self._or_ones(self.weights) > 0), reach, 0.0)

    def thinned(self, size: int) -> "Sorted":
        """About `size` evenly spaced order statistics."""
        if self.values.size < 2 * size or (step := int(self.total // size)) < 2:
            return self
        ranks = np.arange(step / 2, self.total, step)
        index = ranks.astype(int) if self.weights is None else np.searchsorted(self._cumulative[1:], ranks)
        kept, copies = np.unique(index, return_counts=True)
        heaviest = None if self.heaviest is None else self.heaviest[kept] / step
        return Sorted(self.values[kept], copies.astype(float), copies.astype(float), heaviest, self.rounding)
