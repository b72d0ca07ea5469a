"""The default prior of a regression, which is weakly informative whatever the units and origins of the columns.

It is Zellner's prior, with g such that the fitted values may vary `WIDTH` times as much as the responses do.
"""

import numpy as np
from scipy.linalg import lstsq

NOTE = "LinearRegression scaled its default prior to the data."
WIDTH = 2.5
# σ² has the weight of one observation.
SHAPE = 0.5
# With fewer residual degrees of freedom than this, least squares says too little about σ.
LEAST_FREEDOM = 3
# Columns count as dependent, and a fit as perfect, at this relative size.
NEGLIGIBLE = 1e-11


def scaled_prior(X: np.ndarray, y: np.ndarray, weights: np.ndarray, size: int, nested: bool) -> dict[str, np.ndarray]:
    """The `mean`, the upper triangular `root` of the precision, and the `scale`, from `size` observations."""
    shares, d = weights / weights.sum(), X.shape[1]
    rows = np.c_[X, np.ones(y.size), y - shares @ y] * np.sqrt(shares)[:, None]
    factor = np.linalg.qr(rows, mode="r")
    design, ones, centred = factor[:, :d], factor[:, d], factor[:, d + 1]
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1.0

    def projected(target: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float, int]:
        """Its coefficients on some columns, its mean squared residual, and their rank."""
        coefficients = np.zeros(d)
        found, _, rank, _ = lstsq((design / lengths)[:, columns], target, cond=NEGLIGIBLE)
        coefficients[columns] = found / lengths[columns]
        return coefficients, float(((target - design @ coefficients) ** 2).sum()), rank

    # The prior is centred on the mean response, if every model can express a constant.
    spreads = np.sqrt(shares @ (X - shares @ X) ** 2)
    flat = spreads <= NEGLIGIBLE * lengths
    intercept = np.flatnonzero(flat & design.any(axis=0))[:1]
    constant, misfit, _ = projected(ones, np.arange(1) if nested else intercept if intercept.size else np.arange(d))
    level = shares @ y if misfit < NEGLIGIBLE else 0.0
    response = centred + (shares @ y - level) * ones
    spread = float(response @ response) or level**2 or 1.0
    _, residual, rank = projected(response, np.arange(d))
    noise = residual * size / (size - rank - 2) if size - rank >= LEAST_FREEDOM else spread
    noise = max(noise, NEGLIGIBLE**2 * spread)
    if rank < d:
        # Directions that the data cannot tell apart are held by each column's own spread.
        spreads[flat] = lengths[flat]
        # The intercept moves with the others' origins.
        spreads[intercept] = 0.0
        design = np.r_[design, np.diag(spreads)]
    root = np.linalg.qr(design, mode="r")
    root *= np.sign(np.diag(root))[:, None] * np.sqrt(noise / spread) / WIDTH
    # Under so wide a prior the coefficients take up degrees of freedom at no cost to σ², which `scale` gives back.
    absorbed = 0 if nested else rank
    return {"mean": level * constant, "root": root, "scale": np.array((SHAPE + absorbed / 2) * noise)}
