"""Control variates from gradients, for the posterior mean of the log-likelihood.

For a smooth density with score g, div u + u·g has mean zero for any linear field u (Stein's identity). Near a
Gaussian the log-likelihood is almost such a term plus a constant, so subtracting it removes most of the noise.
"""

import numpy as np

from infocomp.numerics.bridge import DENSE_LIMIT, halves
from infocomp.numerics.montecarlo import mcse


def _terms(x: np.ndarray, score: np.ndarray, slope: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Zero-mean terms at all draws, from fields that are fitted to the draws `train` alone."""
    n, d = len(train), x.shape[1]
    scale = x[train].std(axis=0) + 1e-300
    z, g, s = (x - x[train].mean(axis=0)) / scale, score * scale, slope * scale
    diagonal = 1 + z * g
    share = (z[train] * s[train]).mean(axis=0)
    columns = [diagonal.sum(axis=1), diagonal @ share, g @ s[train].mean(axis=0)]
    if d <= DENSE_LIMIT and n > 2 * d:
        # Regressing both gradients on z gives the posterior precision P and the likelihood's curvature H.
        design = z[train].T / n
        wanted = np.c_[design @ s[train], design @ (z[train] @ s[train].mean(axis=0))]
        solved = np.linalg.solve(-design @ g[train] + 1e-9 * np.eye(d), wanted)
        field, constant = solved[:, :-1], solved[:, -1]
        columns += [np.trace(field) + np.einsum("ij,ij->i", z @ field.T, g), g @ constant]
    if n > 40 * d:
        columns += [*g.T, *diagonal.T]
    return np.stack(columns, axis=1)


def control(x: np.ndarray, values: np.ndarray, slope: np.ndarray, score: np.ndarray, chains: int) -> np.ndarray:
    """A series of mean zero to subtract from `values`, whose gradient is `slope`; zeros if none helps."""
    fitted = np.zeros(len(values))
    parts = halves(len(values), chains)
    with np.errstate(all="ignore"):
        for train, test in (parts, parts[::-1]):
            terms = _terms(x, score, slope, train)
            if not np.isfinite(terms**2).all():
                return np.zeros(len(values))
            terms /= terms[train].std(axis=0) + 1e-300
            centred = terms[train] - terms[train].mean(axis=0)
            gram = centred.T @ centred + 1e-9 * len(train) * np.eye(terms.shape[1])
            fitted[test] = terms[test] @ np.linalg.solve(gram, centred.T @ (values[train] - values[train].mean()))
    # A mean far from zero shows that the identity does not hold for this density.
    helps = mcse(values - fitted, chains) < 0.8 * mcse(values, chains)
    return fitted if helps and abs(fitted.mean()) < 4.5 * mcse(fitted, chains) else np.zeros(len(values))
