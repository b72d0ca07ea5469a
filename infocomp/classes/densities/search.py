"""Choose candidate cuts from coarse to fine, and the coordinates on which polynomials are worth fitting."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from infocomp.classes.densities.data import Sorted
from infocomp.classes.densities.grid import BITS, Grid
from infocomp.classes.densities.irregular import Partitions, PiecePrior, Placed
from infocomp.laws.boxes import ASINH, LINEAR, Coordinate
from infocomp.numerics.threads import threaded

HISTOGRAM = PiecePrior(concentration=1.0)
# Coordinates are compared on this many order statistics; only those that do well see all the data.
SCREENING_SIZE = 20_000
CELLS = 32
LIKELY = 0.1
# The search is bounded by these. A histogram is not refined past this many bins. Polynomials take at most this many of
# its cuts, and are refined only while they have at most this many candidates.
MOST_BINS, MOST_JUMPS, MOST_CANDIDATES = 300, 60, 160


def place(grid: Grid, coordinate: Coordinate, shaped: bool) -> Placed:
    """The data on a coordinate. Flat pieces need only counts."""
    if not shaped:
        return Placed(coordinate, np.empty(0), np.empty(0), -grid.data.total * np.log(coordinate.scale))
    x, weights = grid.data.spread_out(grid.support)
    slope = (
        -weights.sum() * np.log(coordinate.scale)
        if coordinate.kind == LINEAR
        else np.einsum("i,i", weights, coordinate.log_slope(x))
    )
    return Placed(coordinate, coordinate.forward(x), weights, float(slope))


def histogram(grid: Grid, line: Coordinate, prior: PiecePrior, beta: float, maximise: bool) -> Partitions:
    """The best histogram is refined while that could improve it; the Gibbs fit then averages around it."""
    placed = place(grid, line, False)
    coarse = grid.initial(int(np.clip(2.5 * (beta * grid.data.total) ** (1 / 3), 24, 500)))
    fit = Partitions(grid, grid.searched(coarse, beta, maximise), placed, prior, beta, True)
    for lap in range(30):
        cuts, best = fit.cuts, fit.best
        # What moving a cut across the cell next to it could gain: about the cell's count × (log step in height)²/2.
        heights = np.log(beta * np.diff(cuts.below[best]) + 1) - np.log(np.diff(fit.edges[best]))
        beside = np.diff(cuts.below, prepend=0, append=cuts.below[-1])
        gain = (
            beta
            * np.maximum(beside[best], beside[best + 1])
            * np.r_[np.inf, np.diff(heights) ** 2 / 2, np.inf][: best.size].clip(max=1e6)
        )
        finer = grid.around(cuts, best[gain > 4], 1 if lap == 0 else 2)
        if np.isin(finer, cuts.u).all() or best.size > MOST_BINS:
            break
        # Neighbours stay, so that a cut can go on moving the way that it has started.
        near = cuts.u[np.clip(best[:, None] + [-1, 0, 1], 0, cuts.u.size - 1)].ravel()
        u = np.r_[near, finer, coarse if lap == 0 else near]
        fit = Partitions(grid, grid.searched(u, beta, maximise), placed, prior, beta, True)
        if fit.cuts.x.size == cuts.x.size and (fit.cuts.x == cuts.x).all():
            break
    if maximise:
        return fit
    near = grid.around(fit.cuts, fit.best, 2) if fit.best.size <= MOST_BINS // 2 else coarse
    u = np.r_[coarse, near, fit.cuts.u if fit.best.size <= MOST_BINS else fit.cuts.u[fit.best]]
    return Partitions(grid, grid.searched(u, beta, False), placed, prior, beta, False)


def coordinates(data: Sorted, location: float, scale: float, ends: tuple[float, float] | None) -> list[Coordinate]:
    """The line itself; one for heavy tails; and for each end, one on which a power law there is nearly straight.

    `ends` are those of a stated support, which keeps the list independent of the data.
    """
    x = data.values
    near = (1e-4 * scale, 1e-4 * scale) if ends else data.end_spans(min(7, data.size - 1))
    sides = [
        Coordinate(ASINH, float(end), float(max(gap, 2 * data.step_at(end), 1e-9 * scale)))
        for end, gap in zip(ends or x[[0, -1]], near, strict=True)
    ]
    return [Coordinate(LINEAR, location, scale), Coordinate(ASINH, location, scale), *sides]


def _fit(
    grid: Grid, u: np.ndarray, placed: Placed, prior: PiecePrior, beta: float, maximise: bool
) -> Partitions | None:
    """None if the coordinate squeezes some cuts onto the same few floats."""
    cuts = grid.searched(u, beta, maximise)
    t = placed.coordinate.forward(cuts.x)
    resolved = placed.coordinate.kind == LINEAR or (np.isfinite(t).all() and (np.diff(t) > 1e-15 * np.abs(t[1:])).all())
    return Partitions(grid, cuts, placed, prior, beta, maximise) if resolved else None


def exhaustive(
    grid: Grid, cells: int, options: list[Coordinate], prior: PiecePrior, beta: float, maximise: bool
) -> dict[int, Partitions]:
    """All partitions of equal cells, on every coordinate."""
    cuts = grid.cuts(np.arange(cells) * ((1 << BITS) // cells))
    return {
        c: Partitions(grid, cuts, place(grid, option, prior.sd.size > 0), prior, beta, maximise)
        for c, option in enumerate(options)
    }


def _candidates(grid: Grid, line: Coordinate, beta: float) -> np.ndarray:
    """Quantiles, and the cuts of a histogram, which has already found the jumps and the spikes."""
    rough = histogram(grid, line, HISTOGRAM, beta, True)
    cuts = rough.cuts[rough.best]
    while cuts.u.size > MOST_JUMPS:
        # What merging the two bins at each cut would lose. The cuts that matter least go, but never two neighbours.
        counts, widths = np.diff(cuts.below), np.diff(cuts.x) / line.scale
        own = xlogy(counts, counts / widths)
        both = counts[:-1] + counts[1:]
        loss = np.r_[np.inf, own[:-1] + own[1:] - xlogy(both, both / (widths[:-1] + widths[1:])), np.inf]
        weak = loss <= np.quantile(loss[1:-1], 0.3)
        weak[1:-1] &= (loss[1:-1] < loss[:-2]) & (loss[1:-1] <= loss[2:])
        cuts = cuts[~weak]
    return np.r_[grid.initial(CELLS), cuts.u]


def _refined(fit: Partitions) -> Partitions:
    """Add cuts around the likely ones, and drop the unlikely, while that gains."""
    for _ in range(6):
        likely = fit.cut_probability
        finer = np.setdiff1d(fit.grid.around(fit.cuts, np.flatnonzero(likely > 0.2), 2), fit.cuts.u)
        kept, previous = fit.cuts.u[np.convolve(likely, [1, 1, 1], "full")[1:-1] > 1e-4], fit
        if not finer.size or kept.size + finer.size > MOST_CANDIDATES:
            break
        fit = _fit(fit.grid, np.r_[kept, finer], fit.placed, fit.prior, fit.beta, fit.maximise) or fit
        if fit.log_z < previous.log_z + 1:
            break
    return fit


def on_likely_cuts(fit: Partitions, beta: float) -> Partitions:
    """The fit at another β, on its best cuts and any others that are likely."""
    kept = fit.cut_probability > LIKELY
    kept[fit.scores.best()[0]] = True
    return Partitions(fit.grid, fit.cuts[kept], fit.placed, fit.prior, beta, fit.maximise)


def polynomials(
    grid: Grid, options: list[Coordinate], prior: PiecePrior, beta: float, maximise: bool
) -> dict[int, Partitions]:
    """A fit on each coordinate that has any posterior weight, by its place in `options`."""
    small = replace(grid, data=grid.data.thinned(SCREENING_SIZE))
    u = _candidates(small, options[0], beta)
    tried = threaded(lambda option: _fit(small, u, place(small, option, True), prior, beta, maximise), options)
    fits = {c: fit for c, fit in enumerate(tried) if fit}
    ranked = sorted(fits, key=lambda c: -fits[c].log_z)
    if small.data is grid.data:
        fits = {c: fits[c] for c in ranked if fits[c].log_z > fits[ranked[0]].log_z - 6}
    else:
        u = _candidates(grid, options[0], beta)
        fits = next(
            {c: fit} for c in ranked if (fit := _fit(grid, u, place(grid, options[c], True), prior, beta, maximise))
        )
    return dict(zip(fits, threaded(_refined, fits.values()), strict=True))
