"""Log-polynomial densities on [−1, 1]: exp(θ·P(t)) normalised, for Legendre polynomials P₁ … P_degree.

The coefficients have independent normal priors. Their integral against the tempered likelihood is taken by
Laplace's method, and the normaliser by Gauss-Legendre quadrature. A fit steeper than `MAX_SLOPE` is rejected,
which keeps the quadrature's relative error below 1e-7.
"""

import numba
import numpy as np
from numpy.polynomial import legendre, polynomial

from infocomp.numerics.indices import blocks
from infocomp.numerics.series import quick_exp

MAX_DEGREE = 5
MAX_SLOPE = 90.0
NODES, _weights = legendre.leggauss(32)
WEIGHTS = _weights / 2
BASIS = np.ascontiguousarray(legendre.legvander(NODES, MAX_DEGREE)[:, 1:].T)
# Turns the power sums of s = (1 − t)/2, the relative distance from the right edge, into sums of P(t).
FROM_POWERS = np.array(
    [
        np.pad(legendre.Legendre.basis(p, [1, 0]).convert(kind=polynomial.Polynomial).coef, (0, MAX_DEGREE - p))
        for p in range(1, MAX_DEGREE + 1)
    ]
)
# Row p has the coefficients of the powers of t in the polynomial of degree p + 1.
TO_POWERS = np.array(
    [np.pad(legendre.leg2poly(np.eye(p + 1)[p]), (0, MAX_DEGREE - p)) for p in range(1, MAX_DEGREE + 1)]
)


def log_normaliser(theta: np.ndarray) -> np.ndarray:
    """ln of the mean of exp(θ·P) over [−1, 1], for coefficients along the last axis."""
    if not theta.shape[-1]:
        return np.zeros(theta.shape[:-1])
    rows = theta.reshape(-1, theta.shape[-1])
    out = np.zeros(len(rows))
    shaped = np.flatnonzero(rows.any(axis=1))
    for part in blocks(shaped.size, NODES.size, 1 << 16):
        values = BASIS[: rows.shape[1]].T @ rows[shaped[part]].T
        top = values.max(axis=0)
        out[shaped[part]] = top + np.log(WEIGHTS @ np.exp(values - top))
    return out.reshape(theta.shape[:-1])


@numba.njit(cache=True, inline="always")
def exponent(theta: np.ndarray, t: float) -> float:
    """θ·P(t)."""
    previous, current, total = 1.0, t, 0.0
    for p in range(theta.size):
        total += theta[p] * current
        previous, current = current, ((2 * p + 3) * t * current - (p + 1) * previous) * (1 / (p + 2))
    return total


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _newton(
    sums: np.ndarray, n: float, sd: np.ndarray, degree: int, theta: np.ndarray, factor: np.ndarray, work: np.ndarray
) -> tuple[float, float]:
    """Move `theta` to the mode, and leave the precision's Cholesky factor in `factor`.

    `sums` and `n` are already tempered. Returns the log integral and the log-likelihood at the mode.
    """
    mass, mean, step = work[0], work[1], work[2]
    best, fraction = -1e300, 1.0
    for _ in range(60):
        slope = 0.0
        for p in range(degree):
            slope += abs(theta[p]) * (p + 1) * (p + 2) / 2
        if slope > 4 * MAX_SLOPE:
            break
        for q in range(32):
            mass[q] = theta[0] * BASIS[0, q]
        for p in range(1, degree):
            for q in range(32):
                mass[q] += theta[p] * BASIS[p, q]
        total = 0.0
        for q in range(32):
            mass[q] = WEIGHTS[q] * quick_exp(mass[q])
            total += mass[q]
        log_lik, penalty = -n * np.log(total), 0.0
        for p in range(degree):
            log_lik += theta[p] * sums[p]
            penalty += (theta[p] / sd[p]) ** 2 / 2
        if log_lik - penalty < best - 1e-9 * (1 + n):
            fraction /= 2
            for p in range(degree):
                theta[p] -= fraction * step[p]
            continue
        best, decrement, determinant = log_lik - penalty, 0.0, 1.0
        for p in range(degree):
            moment = 0.0
            for q in range(32):
                moment += mass[q] * BASIS[p, q]
            mean[p] = moment / total
            for r in range(p + 1):
                moment = 0.0
                for q in range(32):
                    moment += mass[q] * BASIS[p, q] * BASIS[r, q]
                entry = n * (moment / total - mean[p] * mean[r])
                for s in range(r):
                    entry -= factor[p, s] * factor[r, s]
                factor[p, r] = np.sqrt(max(entry, 0.0) + sd[p] ** -2) if r == p else entry / factor[r, r]
            step[p] = sums[p] - n * mean[p] - theta[p] / sd[p] ** 2
            for r in range(p):
                step[p] -= factor[p, r] * step[r]
            step[p] /= factor[p, p]
            decrement += step[p] ** 2
            determinant *= factor[p, p] * sd[p]
        length = 0.0
        for p in range(degree - 1, -1, -1):
            for r in range(p + 1, degree):
                step[p] -= factor[r, p] * step[r]
            step[p] /= factor[p, p]
            length += abs(step[p])
        fraction = min(1.0, 8 / (length + 1e-300))
        for p in range(degree):
            theta[p] += fraction * step[p]
        if decrement < 1e-4 and length < 3e-3:
            if slope > MAX_SLOPE:
                break
            for p in range(degree):
                log_lik += step[p] * theta[p] / sd[p] ** 2
            return best + decrement / 2 - np.log(determinant), log_lik + decrement / 2
    theta[:] = 0.0
    return -1e300, 0.0


@numba.njit(cache=True, nogil=True)
def log_integrals(
    sums: np.ndarray,
    n: float,
    sd: np.ndarray,
    thetas: np.ndarray,
    factor: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the log integral of each degree from 0 into `out`. Row p of `thetas` is a start for degree p + 1."""
    out[0] = 0.0
    for p in range(sd.size):
        if p and not thetas[p, 0]:
            thetas[p, :p] = thetas[p - 1, :p]
        value = _newton(sums, n, sd, p + 1, thetas[p], factor, work)[0] if n > 0 else 0.0
        out[p + 1] = value if value > -1e299 else -np.inf


@numba.njit(cache=True, nogil=True)
def all_integrals(sums: np.ndarray, n: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """`log_integrals` for each row of `sums`."""
    out = np.empty((n.size, sd.size + 1))
    thetas = np.zeros((sd.size, sd.size))
    factor = np.zeros((sd.size, sd.size))
    work = np.zeros((3, 32))
    for i in range(n.size):
        thetas[:] = 0.0
        log_integrals(sums[i], n[i], sd, thetas, factor, work, out[i])
    return out


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _modes(
    sums: np.ndarray,
    n: np.ndarray,
    sd: np.ndarray,
    degrees: np.ndarray,
    theta: np.ndarray,
    roots: np.ndarray,
    log_lik: np.ndarray,
) -> None:
    work, factor = np.zeros((3, 32)), np.zeros((sd.size, sd.size))
    for i in range(n.size):
        if degrees[i]:
            factor[:] = 0.0
            for p in range(sd.size):
                factor[p, p] = 1.0
            log_lik[i] = _newton(sums[i], n[i], sd, degrees[i], theta[i], factor, work)[1]
        # The root is the inverse of the factor's transpose.
        for column in range(degrees[i]):
            for p in range(column, -1, -1):
                entry = 1.0 if p == column else 0.0
                for r in range(p + 1, column + 1):
                    entry -= factor[r, p] * roots[i, r, column]
                roots[i, p, column] = entry / factor[p, p]


def posteriors(
    sums: np.ndarray, n: np.ndarray, sd: np.ndarray, degrees: np.ndarray, starts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row, at its own degree: the mode, a root of the covariance, and the mean tempered log-likelihood.

    `starts` are points near the modes.
    """
    theta, log_lik = np.zeros((n.size, sd.size)) if starts is None else starts.copy(), np.zeros(n.size)
    roots = np.zeros((n.size, sd.size, sd.size))
    if not sd.size:
        return theta, roots, log_lik
    _modes(
        np.ascontiguousarray(sums), np.ascontiguousarray(n), sd, np.ascontiguousarray(degrees), theta, roots, log_lik
    )
    return theta, roots, log_lik - (degrees - ((roots / sd[:, None]) ** 2).sum(axis=(1, 2))) / 2
