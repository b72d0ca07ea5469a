"""Rank-one updates of a triangular factor, for regressions that see one observation at a time."""

import numba
import numpy as np


@numba.njit(cache=True)
def rank_one_history(factor: np.ndarray, rows: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Add each of `rows` (covariates, then response) to `factor` by Givens rotations, in O(d²).

    Returns, for each row before it is added and each number of leading columns: its predicted mean, its leverage,
    the unexplained sum of squares so far, and the factor's log determinant.
    """
    n, d = rows.shape[0], rows.shape[1] - 1
    out = np.empty((4, n, d))
    for i in range(n):
        z, mean, leverage, log_det, unexplained = rows[i].copy(), 0.0, 0.0, 0.0, 0.0
        for j in range(d):
            z[j] /= factor[j, j]
            for k in range(j + 1, d):
                z[k] -= z[j] * factor[j, k]
            mean += z[j] * factor[j, d]
            leverage += z[j] ** 2
            log_det += np.log(factor[j, j])
            out[0, i, j], out[1, i, j], out[3, i, j] = mean, leverage, log_det
        for j in range(d, 0, -1):
            unexplained += factor[j, d] ** 2
            out[2, i, j - 1] = unexplained
        v = rows[i] * np.sqrt(power[i])
        for j in range(d + 1):
            length = np.hypot(factor[j, j], v[j])
            if length > 0:
                cos, sin = factor[j, j] / length, v[j] / length
                for k in range(j, d + 1):
                    factor[j, k], v[k] = cos * factor[j, k] + sin * v[k], cos * v[k] - sin * factor[j, k]
    return out
