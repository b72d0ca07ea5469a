"""Pool draws made at several powers β of the likelihood, to estimate at any β between them.

The pooled draws are a sample from the mixture of the rungs' posteriors, whose density against the prior is known
once each rung's ln Z is (Shirts and Chodera 2008).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from infocomp.numerics.logspace import effective_size, logsumexp
from infocomp.numerics.montecarlo import ess

NEIGHBOURS = 4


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

    def influence(self, beta: float) -> np.ndarray:
        """How much each rung counts at `beta`: by its draws, or by its part of the mixture at the rungs either side.

        A rung whose ln Z is far too low has no weight itself, and takes away that of its neighbours' draws.
        """
        shares = np.exp(log_softmax(self.log_weights(beta))).sum(axis=1)
        gaps = self.beta - beta
        beside = [np.where(side, np.abs(gaps), np.inf).argmin() for side in (gaps >= 0, gaps <= 0) if side.any()]
        parts = self.beta[:, None, None] * self.log_lik[beside] - self.log_z[:, None, None]
        return np.maximum(shares, np.exp(log_softmax(parts, axis=0)).mean(axis=2).max(axis=1))

    def _rows(self, terms: np.ndarray, log_z_slopes: np.ndarray) -> np.ndarray:
        """A vector whose squared length is the variance of a sum of `terms`, which moves with each rung's ln Z."""
        noise = (terms - terms.mean(axis=1, keepdims=True)) * np.sqrt(terms.shape[1] / self._sizes)[:, None]
        return np.r_[noise.ravel(), log_z_slopes * self.log_z_mcse]

    def _zeros(self, k: int) -> list[tuple[float, np.ndarray]]:
        """Sums that would be zero but for noise, each with its `_rows`.

        Rung k knows its ln Z from its bridge, and its mean from its control, better than the pooled draws do.
        """
        weights, own = np.exp(self.log_weights(self.beta[k]) - self.log_z[k]), np.arange(self.beta.size) == k
        series = self.log_lik[k] - self.control[k]
        control, mean = np.zeros_like(weights), weights * (self.log_lik - series.mean())
        control[k] = self.control[k] / series.size
        shifts = mean.sum(axis=1)
        mean[k] -= (series - series.mean()) / series.size
        return [
            (weights.sum() - 1, self._rows(weights, weights.sum(axis=1) - own)),
            (mean.sum(), self._rows(mean, shifts)),
            (control.sum(), self._rows(control, 0 * shifts)),
        ]

    def estimate(self, beta: float) -> tuple[tuple[float, float], tuple[float, float], float]:
        """The mean log-likelihood and ln Z, each with its error, and the effective number of draws."""
        log_weights = self.log_weights(beta)
        log_z = logsumexp(log_weights)
        weights = np.exp(log_weights - log_z)
        shares, mean = weights.sum(axis=1), float((weights * self.log_lik).sum())
        centred = weights * (self.log_lik - mean)
        # The noise of both estimates is regressed on that of the zeros of the nearest rungs, and taken out.
        zeros = [zero for k in np.argsort(-shares)[:NEIGHBOURS] for zero in self._zeros(k)]
        sums, design = (np.array(column) for column in zip(*zeros, strict=True))
        scale = np.linalg.norm(design, axis=1) + 1e-300
        design /= scale[:, None]
        noise = np.array([self._rows(centred, centred.sum(axis=1)), self._rows(weights, shares)])
        gains = np.linalg.solve(design @ design.T + 1e-6 * np.eye(len(sums)), design @ noise.T).T
        shifts, errors = gains @ (sums / scale), np.linalg.norm(noise - gains @ design, axis=1)
        # That leaves products of the raw errors. And the rungs' errors of ln Z may share a source.
        raw = np.linalg.norm(noise, axis=1)
        errors = np.hypot(errors + 2 * raw * raw[1], [0.0, shares @ self.log_z_mcse])
        size = effective_size(log_weights) * (shares @ self._sizes) / weights.shape[1]
        return (mean - shifts[0], float(errors[0])), (float(log_z - shifts[1]), float(errors[1])), float(size)
