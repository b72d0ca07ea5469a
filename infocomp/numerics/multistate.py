"""Pool draws made at several powers β of the likelihood, to estimate at any β between them.

The pooled draws are a sample from the mixture of the rungs' posteriors, whose density against the prior is known
once each rung's ln Z is (Shirts and Chodera 2008).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infocomp.numerics.logspace import effective_size, logsumexp
from infocomp.numerics.montecarlo import ess


@dataclass(frozen=True)
class Ladder:
    """Rungs along the first axis; `log_lik` and its zero-mean `control` hold each rung's chains in a row."""

    beta: np.ndarray
    log_z: np.ndarray
    log_z_mcse: np.ndarray
    log_lik: np.ndarray
    control: np.ndarray
    chains: int

    @cached_property
    def _log_mixture(self) -> np.ndarray:
        total = np.full(self.log_lik.shape, -np.inf)
        for beta, log_z in zip(self.beta, self.log_z, strict=True):
            total = np.logaddexp(total, beta * self.log_lik - log_z)
        return total + np.log(self.log_lik.shape[1])

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Each rung's effective number of draws, judged on ranks since every estimate is bounded in them."""
        return np.array([min(ess(row.argsort().argsort() * 1.0, self.chains), row.size) for row in self.log_lik])

    def log_weights(self, beta: float) -> np.ndarray:
        """Weights of all draws for the posterior at `beta`; they sum to Z."""
        return beta * self.log_lik - self._log_mixture

    def _total(self, terms: np.ndarray) -> tuple[float, float]:
        """The sum of `terms` over all draws, less what each rung's control explains, and its variance."""
        control = self.control - self.control.mean(axis=1, keepdims=True)
        gain = (terms * control).sum(axis=1) / np.maximum((control**2).sum(axis=1), 1e-300)
        residual = terms - gain[:, None] * self.control
        return float(residual.sum()), float((residual.var(axis=1) * terms.shape[1] ** 2 / self._sizes).sum())

    def estimate(self, beta: float) -> tuple[tuple[float, float], tuple[float, float], float]:
        """The mean log-likelihood and ln Z, each with its error, and the effective number of draws."""
        log_weights = self.log_weights(beta)
        log_z = logsumexp(log_weights)
        weights = np.exp(log_weights - log_z)
        mean = float((weights * self.log_lik).sum())
        centred = weights * (self.log_lik - mean)
        total, total_variance = self._total(weights)
        shift, shift_variance = self._total(centred)
        # The rungs' own errors of ln Z may share a source, so they are added as if they did.
        inherited = weights.sum(axis=1) @ self.log_z_mcse
        tilt = np.linalg.norm(centred.sum(axis=1) * self.log_z_mcse)
        size = effective_size(log_weights) * (weights.sum(axis=1) @ self._sizes) / weights.shape[1]
        return (
            (mean + shift, float(np.sqrt(shift_variance + tilt**2))),
            (float(log_z + np.log(total)), float(np.sqrt(total_variance + inherited**2))),
            float(size),
        )
