"""Find what makes rounded data spiky, so that the pieces need fit only what is smooth.

*Heaps* are round numbers that are favoured over their neighbours. A warp of the line widens their cells until the data
are level. *Atoms* are single values that recur far more often than that explains. Each gets a mass of its own, and the
warp closes up its cell.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from infocomp.classes.densities.data import Sorted
from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.rounding import Rounding
from infocomp.numerics.ramps import Ramp

# Round numbers are the multiples of these times a power of ten.
ROUND = (1.0, 2.0, 2.5, 5.0)
# Each order of magnitude has heaps of its own, if it has this many observations; and at most this many of one kind.
LEAST_OBSERVATIONS, MOST_HEAPS = 30, 10_000
# A kind of round number is favoured if it is this many times as common as expected, with this log-likelihood ratio.
LEAST_EXCESS, LEAST_EVIDENCE = 1.5, 8.0
# An atom has this many times what the nearest values on either side suggest.
ATOM_EXCESS, NEIGHBOURS = 5.0, 8
MOST_ATOMS = 5000
# At least this many values remain for the pieces.
LEAST_REST = 8
# Of each atom's mass. The rest weighs as much as all atoms together.
CONCENTRATION = 0.5
# Cells are numbered exactly up to here.
LARGEST_INDEX = 2.0**50


def _surprise(count: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """A Poisson log-likelihood ratio."""
    return xlogy(count, count / expected) - count + expected


def _favoured(rounding: Rounding, cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Among the occupied cells of one order of magnitude: the heaps, their and then the others' stretch, and kinds."""
    (low, high), span = rounding.ramp.forward(cells[[0, -1]]), cells[-1] - cells[0] + 1
    step = float(rounding.step_at((low + high) / 2))
    # No single value may pass for a kind.
    counts = np.minimum(counts, np.sort(counts)[-3])
    spread = step * np.ptp(cells[np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.25, 0.75]))])
    sizes = np.outer(10.0 ** (np.floor(np.log10(step)) + np.arange(16)), ROUND).ravel()
    whole = np.isclose(sizes / step, np.round(sizes / step), rtol=1e-6)
    sizes = sizes[whole & (sizes > 1.5 * step) & (sizes <= spread / 2) & (high - low <= MOST_HEAPS * sizes)]
    kinds = [rounding.index(size * np.arange(np.floor(low / size), high / size + 1)) for size in sizes]
    kinds = [kind[(kind >= cells[0]) & (kind <= cells[-1])] for kind in kinds]
    table = np.unique(np.concatenate([[], *kinds]))
    place = np.searchsorted(cells, table)
    # The last entry stands for all other cells.
    seen = np.where(cells[place] == table, counts[place], 0.0)
    seen, widths = np.r_[seen, counts.sum() - seen.sum()], np.r_[np.ones(table.size), span - table.size]
    level, rates = np.zeros(seen.size, dtype=int), np.array([counts.sum() / span])
    for kind in kinds:
        members = np.searchsorted(table, kind)
        count, expected = seen[members].sum(), rates[level[members]].sum()
        if count > LEAST_EXCESS * expected and _surprise(count, expected) > LEAST_EVIDENCE:
            level[members] = rates.size
            rates = (np.bincount(level, seen) + 0.5) / np.maximum(np.bincount(level, widths), 1)
    stretch = rates[level] * span / (rates[level] @ widths)
    heaped = level[:-1] > 0
    return table[heaped], stretch[np.r_[heaped, True]], rates.size - 1


def _levelling(rounding: Rounding, cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Borders of cells, the stretch after each, and the number of kinds of heap."""
    values = rounding.ramp.forward(cells)
    decade = np.sign(values) * np.floor(400 + np.log10(np.abs(values) + 1e-300) + 1e-12)
    borders, stretches, kinds = [cells[:1] - 0.5], [np.ones(1)], 0
    for start, stop in pairwise(np.r_[0, np.flatnonzero(np.diff(decade)) + 1, cells.size]):
        if stop - start < LEAST_REST or counts[start:stop].sum() < LEAST_OBSERVATIONS:
            continue
        heaps, stretch, found = _favoured(rounding, cells[start:stop], counts[start:stop])
        if found:
            kinds += found
            borders += [cells[[start]] - 0.5, np.c_[heaps - 0.5, heaps + 0.5].ravel(), cells[[stop - 1]] + 0.5]
            stretches += [stretch[-1:], np.c_[stretch[:-1], np.full(heaps.size, stretch[-1])].ravel(), np.ones(1)]
    every, after = np.concatenate(borders), np.concatenate(stretches)
    last = np.r_[every[1:] != every[:-1], True]
    return every[last], after[last], kinds


def _warp(rounding: Rounding, borders: np.ndarray, stretch: np.ndarray, closed: np.ndarray) -> Ramp:
    """The map that stretches the line so, and gives the `closed` cells no width. The knot nearest 0 stays."""
    knots = np.unique(np.r_[borders, closed - 0.5, closed + 0.5])
    slopes = np.r_[1.0, stretch][np.searchsorted(borders, knots[:-1], "right")] * ~np.isin(knots[:-1] + 0.5, closed)
    x = rounding.ramp.forward(knots)
    rises, middle = slopes * np.diff(x), np.abs(x).argmin()
    return Ramp(x, x[middle] + np.r_[-np.cumsum(rises[:middle][::-1])[::-1], 0.0, np.cumsum(rises[middle:])])


def _atoms(left: np.ndarray, right: np.ndarray, counts: np.ndarray, least: float) -> np.ndarray:
    """Which occupied cells are atoms. Each round compares them with the nearest cells that are not."""
    atom, places, widths = np.zeros(counts.size, dtype=bool), np.arange(counts.size), right - left
    for _ in range(4):
        rest = np.flatnonzero(~atom)
        sums, rates = np.r_[0.0, np.cumsum(counts[rest])], []
        before, after = np.searchsorted(rest, places), np.searchsorted(rest, places, "right")
        first, last = np.maximum(before - NEIGHBOURS, 0), np.minimum(after + NEIGHBOURS, rest.size)
        with np.errstate(divide="ignore", invalid="ignore"):
            rates.append((sums[before] - sums[first]) / (left - left[rest[first.clip(max=rest.size - 1)]]))
            rates.append((sums[last] - sums[after]) / (right[rest[last - 1]] - right))
            expected = np.fmax(*rates) * widths
            # An atom must also pay for saying where it is.
            gain = _surprise(counts, expected) - np.log(counts.sum() / expected)
        found = atom | (counts >= np.maximum(least, ATOM_EXCESS * expected)) & (gain > 0)
        found[np.argsort(-counts * found, kind="stable")[min(MOST_ATOMS, counts.size - LEAST_REST) :]] = False
        if (found == atom).all():
            break
        atom = found
    return atom


@dataclass(frozen=True)
class Heaping:
    """The warp, the atoms' cells and their borders, and the length of a code for all that."""

    warp: Ramp
    cells: np.ndarray
    left: np.ndarray
    right: np.ndarray
    support: tuple[float, float]
    code_length: float

    @classmethod
    def of(cls, grid: Grid) -> "Heaping | None":
        """None if the data have neither heaps nor atoms."""
        if not (rounding := grid.data.rounding):
            return None
        data = grid.data.by_cell()
        cells, counts = rounding.index(data.values), np.asarray(data.copies)
        cells, counts = cells[np.abs(cells) < LARGEST_INDEX], counts[np.abs(cells) < LARGEST_INDEX]
        if cells.size <= LEAST_REST:
            return None
        borders, stretch, kinds = _levelling(rounding, cells, counts)
        sides = rounding.ramp.forward(cells + np.array([[-0.5], [0.5]]))
        left, right = _warp(rounding, borders, stretch, np.empty(0)).forward(sides)
        duplication = data.dispersion if data.heaviest is None else 1.0
        atom = _atoms(left, right, counts, grid.data.least_atom * duplication)
        if not kinds and not atom.any():
            return None
        left, right = sides[:, atom].clip(*grid.support)
        shares = np.log(right - left) + grid.unit.log_slope((left + right) / 2)
        places = -shares.sum() - gammaln(left.size + 1) + np.log((left.size + 1) * (left.size + 2))
        code_length = max(places, 0.0) + kinds * np.log(data.size)
        warp = _warp(rounding, borders, stretch, cells[atom])
        if not (np.diff(warp.forward(sides[:, ~atom]), axis=0) > 0).all():
            # Some cells are too narrow for floating point.
            return None
        return cls(warp, cells[atom], left, right, grid.support, float(code_length))

    def split(self, data: Sorted, beta: float = 1.0) -> tuple[Sorted, "AtomMasses"]:
        """The data that are no atoms, moved by the warp; and the posterior of the atoms."""
        assert data.rounding is not None
        rounding, data = data.rounding, data.by_cell()
        cells, weights = rounding.index(data.values), np.asarray(data.weights)
        kept, held = ~np.isin(cells, self.cells), weights[np.searchsorted(cells, self.cells)]
        # A value may lie on the border of its cell, where the slope changes.
        centres = np.mean(rounding.cell(data.values[kept]), axis=0).clip(*self.support)
        log_stretch = weights[kept] @ np.log(self.warp.slope(centres)) - held @ np.log(self.right - self.left)
        rest = replace(data.only(kept), values=self.warp.forward(centres), rounding=rounding.moved(self.warp))
        return rest, AtomMasses(self.code_length, beta * np.r_[held, rest.total], float(beta * log_stretch))

    def edges(self, moved: np.ndarray) -> np.ndarray:
        """Where cuts of the rest lie on the line, with the outer ones beyond all atoms."""
        edges = self.warp.backward(moved)
        edges[[0, -1]] = self.left.min(initial=edges[0]), self.right.max(initial=edges[-1])
        return edges


@dataclass(frozen=True)
class AtomMasses:
    """The Dirichlet posterior of the atoms' masses and, last, that of the rest."""

    code_length: float
    # Their tempered weights, and what the widths of the cells add to the tempered log-likelihood.
    weights: np.ndarray
    log_stretch: float

    @property
    def prior(self) -> np.ndarray:
        atoms = self.weights.size - 1
        return CONCENTRATION * np.r_[np.ones(atoms), max(atoms, 1)]

    @property
    def mean(self) -> np.ndarray:
        return (self.prior + self.weights) / (self.prior + self.weights).sum()

    def log_lik_and_kl(self) -> tuple[float, float]:
        """What they add to the mean tempered log-likelihood, and to the KL."""
        prior, own = self.prior, self.prior + self.weights
        log_z = (gammaln(own) - gammaln(prior)).sum() + gammaln(prior.sum()) - gammaln(own.sum())
        log_lik = self.weights @ (digamma(own) - digamma(own.sum()))
        return log_lik + self.log_stretch, log_lik - log_z + self.code_length

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Masses, and what each draw adds to the tempered log-likelihood."""
        masses = rng.gamma(self.prior + self.weights, size=(size, self.weights.size)) + 1e-300
        masses /= masses.sum(axis=1, keepdims=True)
        return masses, np.log(masses) @ self.weights + self.log_stretch
