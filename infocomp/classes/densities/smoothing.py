"""Take the steps that the search made out of a mean density.

The search tries cuts at a few places, each of which stands for the stretch around it, so the posterior mean jumps at
each. Here every jump is spread over as much of that stretch as the data allow, and the result is made of pieces again.
"""

from dataclasses import replace

import numpy as np
from numpy.polynomial import legendre

from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.irregular import tail_pieces
from infocomp.laws.boxes import Boxes, Coordinate, Pieces
from infocomp.numerics import shapes

# Spreading one jump may cost this many nats of tempered log-likelihood.
ALLOWED_LOSS = 0.1
# If the new pieces' masses do not add up to 1 within this, the jumps stay.
TOLERANCE = 2e-3
# Pieces narrower than this, for the size of their edges, are not made.
NARROWEST = 1e-11


def _ramps(density: Boxes, cuts: np.ndarray, count: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inner cuts, the jump at each, and half the width over which it is spread."""
    gaps, inner = np.diff(cuts), cuts[1:-1]
    before = np.exp(density.log_density(np.minimum(inner - 1e-6 * gaps[:-1], np.nextafter(inner, -np.inf))))
    after = np.exp(density.log_density(inner))
    # The loss is count × half the width × jump² / (12 × height).
    affordable = 6 * ALLOWED_LOSS / count * (before + after) / (after - before) / (after - before)
    widest = np.minimum(np.maximum(gaps[:-1], gaps[1:]), np.minimum(inner - cuts[0], cuts[-1] - inner))
    return inner, after - before, np.fmin(affordable, widest)


@np.errstate(all="ignore")
def without_steps(mean: Pieces, grid: Grid, cuts: np.ndarray, coordinate: Coordinate, count: float) -> Pieces:
    """`cuts` has all the edges of the `mean`'s pieces, and `count` is the tempered number of observations."""
    if cuts.size < 3 or not count:
        return mean
    density, degree = Boxes(mean), mean.theta.shape[-1]
    places, jumps, halves = _ramps(density, cuts, count)
    knots = np.unique(coordinate.forward(np.r_[cuts, places - halves, places + halves].clip(cuts[0], cuts[-1])))
    knots = knots[np.diff(knots, append=np.inf) > NARROWEST * (1 + np.abs(knots))]
    knots[0] = coordinate.forward(cuts[0])
    parts = 1 + (degree < 3) * 3
    knots = np.interp(np.arange(parts * (knots.size - 1) + 1) / parts, np.arange(knots.size), knots)
    nodes = legendre.leggauss(degree + 1)[0]
    x = coordinate.backward(knots[:-1, None] + np.diff(knots)[:, None] * (nodes + 1) / 2)
    heights = np.exp(density.log_density(x))
    offsets = x[..., None] - places
    spread = heights - (np.sign(offsets) * np.fmax(1 - np.abs(offsets) / halves, 0.0)) @ jumps / 2
    logs = np.log(np.maximum(spread, heights / 3)) - coordinate.log_slope(x)
    level, *theta = np.linalg.solve(legendre.legvander(nodes, degree), logs.T)
    shape = np.transpose(theta)
    masses = np.exp(level + shapes.log_normaliser(shape)) * np.diff(knots)
    index, owner = mean.coordinates.index((coordinate,)), np.zeros(masses.size, dtype=int)
    found = [Pieces(mean.coordinates, owner + index, knots[:-1, None], knots[1:, None], shape[:, None], masses, owner)]
    for side in np.flatnonzero(np.isinf(grid.support)).tolist():
        edge = cuts[[-side]]
        mass = density.sf(edge) if side else density.cdf(edge)
        found.append(tail_pieces(grid, mean.coordinates, side, edge, mass, owner[:1], degree))
    joined = Pieces.joined(found)
    if not (abs(joined.mass.sum() - 1) < TOLERANCE and (joined.mass > 0).all()):
        return mean
    return replace(joined, mass=joined.mass / joined.mass.sum())
