"""Gaussians and their mixtures, fitted to draws and to the gradient of the log density at those draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import log_softmax

from infocomp.numerics.logspace import choose, logsumexp

type ValueAndGradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Density(Protocol):
    """What can serve as a proposal."""

    def log_density(self, x: np.ndarray, /) -> np.ndarray: ...

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray: ...


def matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    """A power of a symmetric positive definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, values[-1] * 1e-15) ** power) @ vectors.T


@dataclass(frozen=True)
class Gaussian:
    """The law of mean + root·z for standard normal z. A one-dimensional `root` is a diagonal."""

    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def fit(
        cls, x: np.ndarray, score: np.ndarray | None = None, *, dense: bool = True, shrink: float = 1e-6
    ) -> "Gaussian":
        """Match moments or, given the score, minimise the Fisher divergence.

        The second has no sampling noise at all when the target is Gaussian. `shrink` pulls the
        correlations towards none.
        """
        mean, scale = x.mean(axis=0), x.std(axis=0)
        scale = np.where(scale > 0, scale, 1e-8 * (1 + np.abs(mean)))
        if score is not None:
            steep = score.std(axis=0)
            # A flat or linear stretch has a constant score, which says nothing of its width.
            score = score if np.isfinite(steep).all() and (steep * scale > 0.3).all() else None
        if score is not None:
            scale = np.sqrt(scale / steep)
        if not dense:
            return cls(mean, scale)
        z = (x - mean) / scale
        # The second term keeps the matrices positive in floating point, however large their entries.
        ridge = np.diag(shrink + 1e-12 * z.var(axis=0))
        covariance = z.T @ z / len(x) + ridge
        if score is not None:
            g = (score - score.mean(axis=0)) * scale
            # The geometric mean of the draws' covariance and the inverse of the score's.
            half = np.linalg.cholesky(g.T @ g / len(x) + ridge)
            root = np.linalg.solve(half.T, matrix_power(half.T @ covariance @ half, 0.25))
            return cls(mean + scale * (root @ (root.T @ (score.mean(axis=0) * scale))), scale[:, None] * root)
        return cls(mean, scale[:, None] * matrix_power(covariance, 0.5))

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root) if self.root.ndim == 2 else 1 / self.root

    @cached_property
    def log_det(self) -> float:
        """ln of the determinant of `root`."""
        return float(np.linalg.slogdet(self.root)[1] if self.root.ndim == 2 else np.log(self.root).sum())

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """The z that gives x."""
        return (x - self.mean) @ self._inverse.T if self.root.ndim == 2 else (x - self.mean) * self._inverse

    def colour(self, z: np.ndarray) -> np.ndarray:
        """The x that z gives."""
        return self.mean + (z @ self.root.T if self.root.ndim == 2 else z * self.root)

    def whiten_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient along x, as one along z."""
        return gradient @ self.root if self.root.ndim == 2 else gradient * self.root

    def whitened(self, function: ValueAndGradient) -> ValueAndGradient:
        """A function of x with its gradient, as one of z."""

        def of_z(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            value, gradient = function(self.colour(z))
            return value, self.whiten_gradient(gradient)

        return of_z

    @property
    def matrix(self) -> np.ndarray:
        """`root` in full."""
        return self.root if self.root.ndim == 2 else np.diag(self.root)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log density of each row."""
        z = self.whiten(x)
        return -0.5 * (np.einsum("ij,ij->i", z, z) + z.shape[1] * np.log(2 * np.pi)) - self.log_det

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws."""
        return self.colour(rng.standard_normal((size, len(self.mean))))


@dataclass(frozen=True)
class GaussianMixture:
    """A weighted sum of Gaussians."""

    parts: tuple[Gaussian, ...]
    log_weights: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, score: np.ndarray | None, rng: np.random.Generator) -> "GaussianMixture":
        """Double the number of parts for as long as held-out draws gain from it."""
        held = np.arange(len(x)) >= 0.8 * len(x)
        train, slope = x[~held], None if score is None else score[~held]
        best, best_fit, misses = None, -np.inf, 0
        for parts in (1, 2, 4, 8, 16, 32):
            if misses == 2 or (best is not None and len(train) < 4 * parts * (x.shape[1] + 2)):
                break
            mixture = cls._cluster(train, slope, parts, rng)
            fit = mixture.log_density(x[held]).mean()
            misses = 0 if fit > best_fit + 0.02 else misses + 1
            if best is None or not misses:
                best, best_fit = mixture, fit
        assert best is not None
        return best

    @classmethod
    def _cluster(
        cls, x: np.ndarray, score: np.ndarray | None, parts: int, rng: np.random.Generator
    ) -> "GaussianMixture":
        """Stochastic EM from well-spread seeds, with distances in units of a mode's own width."""
        d = x.shape[1]
        steep = np.zeros(d) if score is None else np.median(np.abs(score), axis=0)
        z = (x - x.mean(axis=0)) * np.maximum(steep, 1 / (x.std(axis=0) + 1e-300))
        seeds: list[np.ndarray] = []
        distance = np.full(len(z), 1e300 / len(z))
        while len(seeds) < parts and distance.any():
            seeds.append(z[rng.choice(len(z), p=distance / distance.sum())])
            distance = np.minimum(distance, ((z - seeds[-1]) ** 2).sum(axis=1))
        labels = vq(z, np.array(seeds))[0]
        for _ in range(1 if parts == 1 else 8):
            sizes = np.bincount(labels)
            groups = [labels == k for k in np.flatnonzero(sizes >= min(6, int(sizes.max())))]
            fitted = tuple(
                Gaussian.fit(
                    x[group],
                    score[group] if score is not None and group.sum() < 2 * d * d else None,
                    dense=group.sum() > 2 * d,
                )
                for group in groups
            )
            mixture = cls(fitted, log_softmax(np.log([group.sum() for group in groups])))
            joint = mixture._joint(x)
            labels = np.argmax(joint + rng.gumbel(size=joint.shape), axis=0)
        return mixture

    def _joint(self, x: np.ndarray) -> np.ndarray:
        return np.array([part.log_density(x) for part in self.parts]) + self.log_weights[:, None]

    def joined(self, other: "GaussianMixture", share: float) -> "GaussianMixture":
        """Give `share` of the weight to another mixture."""
        log_weights = np.r_[self.log_weights + np.log1p(-share), other.log_weights + np.log(share)]
        return GaussianMixture((*self.parts, *other.parts), log_weights)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log density of each row."""
        return logsumexp(self._joint(x), axis=0)

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws."""
        labels = choose(self.log_weights, size, rng)
        x = np.empty((size, len(self.parts[0].mean)))
        for k, count in zip(*np.unique(labels, return_counts=True), strict=True):
            x[labels == k] = self.parts[k].sample(count, rng)
        return x
