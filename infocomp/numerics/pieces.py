"""Score every piece between two candidate cuts, from sums over the cells between neighbouring cuts."""

from math import lgamma

import numba
import numpy as np

from infocomp.numerics.shapes import FROM_POWERS, log_integrals

# A piece is not grown further once it trails the best partition up to its right edge by this much, beyond what
# it would cost to cut it there.
MARGIN = 25.0


@numba.njit(cache=True, nogil=True, fastmath=True)
def power_sums(t: np.ndarray, weights: np.ndarray, bounds: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each cell, Σ weight × s^p for p = 0 … 5, where s runs from 0 at its right edge to 1 at its left."""
    out = np.empty((edges.size - 1, 6))
    for cell in range(len(out)):
        right, inverse = edges[cell + 1], 1 / (edges[cell + 1] - edges[cell])
        points = t[bounds[cell] : bounds[cell + 1]]
        shares = weights[bounds[cell] : bounds[cell + 1]]
        s0 = s1 = s2 = s3 = s4 = s5 = 0.0
        for i in range(points.size):
            s = (right - points[i]) * inverse
            w, square = shares[i], s * s
            s0, s1, s2 = s0 + w, s1 + w * s, s2 + w * square
            s3 = s3 + w * square * s
            s4 = s4 + w * square * square
            s5 = s5 + w * square * square * s
        out[cell] = s0, s1, s2, s3, s4, s5
    return out


@numba.njit(cache=True, nogil=True, error_model="numpy")
def flat_score(n: float, width: float, concentration: float) -> float:
    """A flat piece's share of the log integral over Dirichlet masses, for a tempered count n."""
    a = concentration + n
    # Stirling's series is exact to rounding here, and three times as fast.
    log_gamma = (
        lgamma(a)
        if a < 30
        else (a - 0.5) * np.log(a) - a + 0.9189385332046727 + (1 / 12 - (1 / 360 - 1 / (1260 * a * a)) / (a * a)) / a
    )
    return log_gamma - n * np.log(width)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def flat_scores(
    edges: np.ndarray,
    cumulative: np.ndarray,
    cut: np.ndarray,
    start: np.ndarray,
    concentration: float,
    tilt: float,
    first: np.ndarray,
) -> np.ndarray:
    """piece[j, i], including the prior weight `cut[j]` of its right edge. `first` gets the least i for each j."""
    m = edges.size
    piece, best = np.empty((m, m)), start.copy()
    constant, lowest = lgamma(concentration), 0
    for j in range(1, m):
        first[j] = lowest
        for i in range(lowest, j):
            piece[j, i] = (
                flat_score(cumulative[j] - cumulative[i], edges[j] - edges[i], concentration) - constant + cut[j]
            )
            best[j] = max(best[j], best[i] + piece[j, i] + tilt)
        while (
            lowest < j
            and cumulative[lowest] < cumulative[j]
            and not best[lowest] + piece[j, lowest] + tilt > best[j] + cut[j] + min(tilt, 0) - MARGIN
        ):
            lowest += 1
    return piece


@numba.njit(cache=True, nogil=True, error_model="numpy")
def shaped_scores(
    edges: np.ndarray,
    powers: np.ndarray,
    cut: np.ndarray,
    start: np.ndarray,
    concentration: float,
    tilt: float,
    sd: np.ndarray,
    log_prior: np.ndarray,
    first: np.ndarray,
    sums: np.ndarray,
    modes: np.ndarray,
) -> np.ndarray:
    """The same for each degree, piece[j, i, degree]. Tempered sums of Legendre polynomials are added to `sums`.

    `modes[j, i, degree]` gets the best coefficients.
    """
    m, degrees = edges.size, sd.size
    piece, best = np.full((m, m, degrees + 1), -np.inf), start.copy()
    thetas = np.zeros((degrees, degrees))
    factor = np.zeros((degrees, degrees))
    work = np.zeros((3, 32))
    running, shifted, top = np.zeros(6), np.zeros(6), np.zeros(m)
    constant, lowest = lgamma(concentration), 0
    for j in range(1, m):
        first[j], running[:], thetas[:] = lowest, 0.0, 0.0
        for i in range(j - 1, lowest - 1, -1):
            # Distances from the right edge are all positive, so joining cells cancels no digits.
            width = edges[j] - edges[i]
            old, new = (edges[j] - edges[i + 1]) / width, (edges[i + 1] - edges[i]) / width
            shrink = grow = 1.0
            for p in range(degrees + 1):
                running[p], shifted[p] = running[p] * shrink, powers[i, p] * grow
                shrink, grow = shrink * old, grow * new
            for lap in range(degrees):
                for p in range(degrees, lap, -1):
                    shifted[p] += old * shifted[p - 1]
            for p in range(degrees + 1):
                running[p] += shifted[p]
            for p in range(degrees):
                for r in range(p + 2):
                    sums[j, i, p] += FROM_POWERS[p, r] * running[r]
            log_integrals(sums[j, i], running[0], sd, thetas, factor, work, piece[j, i])
            for p in range(degrees):
                for r in range(p + 1):
                    modes[j, i, p + 1, r] = thetas[p, r]
            flat = flat_score(running[0], width, concentration) - constant + cut[j]
            top[i] = -np.inf
            for p in range(degrees + 1):
                piece[j, i, p] += flat + log_prior[p]
                top[i] = max(top[i], best[i] + piece[j, i, p] + tilt)
            best[j] = max(best[j], top[i])
        # A long piece that starts before the data can still win once it has taken in a whole peak.
        while lowest < j - 1 and best[j] > start[j] and not top[lowest] > best[j] + cut[j] + min(tilt, 0) - 2 * MARGIN:
            lowest += 1
    return piece
