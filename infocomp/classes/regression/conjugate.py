"""The normal-inverse-gamma formulas. A `model` here is a `LinearRegression`.

One Cholesky factor serves every nested model, because a leading block of the factor is the factor of the leading
block. SafeBayes and leave-one-out change it by one observation at a time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import digamma, gammaln


@dataclass
class State:
    """The posterior of every nested model. `factor` is upper triangular, from the QR of prior and data with y last."""

    model: Any
    factor: np.ndarray
    shape: float

    def __post_init__(self) -> None:
        self.root, self.projection, self.sizes = self.factor[:-1, :-1], self.factor[:-1, -1], self.model.sizes
        self.log_det = np.cumsum(np.log(np.abs(np.diag(self.root))))[self.sizes - 1]
        unexplained = np.cumsum(self.factor[::-1, -1] ** 2)[::-1]
        # The prior means of the columns that a model leaves out are no part of its misfit.
        left_out = np.r_[np.cumsum((self.model.root @ self.model.mean)[::-1] ** 2)[::-1], 0.0]
        self.scale = self.model.scale + (unexplained - left_out)[self.sizes] / 2

    def at(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean response and the leverage xᵀΛ⁻¹x: rows × models."""
        z = solve_triangular(self.root, X.T, trans="T", check_finite=False).T
        return np.cumsum(z * self.projection, axis=1)[:, self.sizes - 1], np.cumsum(z * z, axis=1)[:, self.sizes - 1]

    def log_z(self) -> np.ndarray:
        return log_normaliser(self.model, self.log_det, self.shape, self.scale)


def log_normaliser(model: Any, log_det: np.ndarray, shape: Any, scale: np.ndarray) -> np.ndarray:
    """Of each nested model, from the log determinant of its posterior's factor, its shape and its scale."""
    prior = np.cumsum(np.log(np.diag(model.root)))[model.sizes - 1] + model.shape * np.log(model.scale)
    posterior = log_det + shape * np.log(scale) + (shape - model.shape) * np.log(2 * np.pi)
    return prior - posterior + gammaln(shape) - gammaln(model.shape)


def expected_log_lik(residual: Any, leverage: Any, shape: Any, scale: np.ndarray) -> np.ndarray:
    """The posterior mean of one observation's log-likelihood."""
    return -(np.log(2 * np.pi * scale) - digamma(shape) + shape / scale * residual**2 + leverage) / 2


def log_predictive(residual: np.ndarray, leverage: np.ndarray, shape: Any, scale: np.ndarray) -> np.ndarray:
    """Its log predictive density."""
    spread, constant = 2 * scale * (1 + leverage), gammaln(shape + 0.5) - gammaln(shape)
    return constant - np.log(np.pi * spread) / 2 - (shape + 0.5) * np.log1p(residual**2 / spread)
