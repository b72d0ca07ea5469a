"""Invertible maps, fitted to draws, that bring a posterior closer to a Gaussian.

Each has `forward(x, score)`, which returns the warped points, ln|det| of the map and the score of the warped
density, and `backward(z)`, which returns the points that warp to z and the same ln|det| there.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

type Warped = tuple[np.ndarray, np.ndarray, np.ndarray | None]

_LEVELS = np.r_[0.005, 0.015, np.linspace(0.03, 0.97, 21), 0.985, 0.995]


@cache
def _shapes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Quantiles of the sinh-arcsinh family on a grid of skews and tail weights. The first is the normal."""
    skew, tail = (a.ravel() for a in np.meshgrid(np.sinh(np.linspace(-1.2, 1.2, 41)), 2 ** np.linspace(-2.5, 1, 29)))
    skew, tail = np.r_[0.0, skew], np.r_[1.0, tail]
    return skew, tail, np.sinh((np.arcsinh(ndtri(_LEVELS)) + skew[:, None]) / tail[:, None])


@dataclass(frozen=True)
class Marginal:
    """Removes the skew and heavy tails of each coordinate: z = sinh(tail · asinh((x − loc)/scale) − skew)."""

    loc: np.ndarray
    scale: np.ndarray
    skew: np.ndarray
    tail: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, score: np.ndarray | None) -> "Marginal":
        """Match quantiles, each weighted by its precision; a coordinate that looks normal is left so."""
        skew, tail, table = _shapes()
        quantiles = np.sort(x.T.copy(), axis=1)[:, (_LEVELS * len(x)).astype(int)].T
        gaps = np.gradient(quantiles, ndtri(_LEVELS), axis=0)
        weight = np.exp(-(ndtri(_LEVELS)[:, None] ** 2)) / (_LEVELS * (1 - _LEVELS))[:, None]
        weight = weight / np.maximum(gaps, 1e-3 * gaps.mean(axis=0) + 1e-150) ** 2
        total = weight.sum(axis=0)
        centre = (weight * quantiles).sum(axis=0) / total
        table_mean = table @ weight / total
        cross = table @ (weight * (quantiles - centre))
        slope = cross / (table**2 @ weight - total * table_mean**2)
        gain = cross * slope
        best = np.where((gain.max(axis=0) - gain[0]) * len(x) > 150, gain.argmax(axis=0), 0)
        columns = np.arange(x.shape[1])
        scale = np.maximum(slope[best, columns], 1e-150)
        return cls(centre - scale * table_mean[best, columns], scale, skew[best], tail[best])

    def _bend(self, u: np.ndarray, inverse: bool) -> np.ndarray:
        """The map between standardised scales, skipping the coordinates that it leaves alone."""
        out, warped = u.copy(), (self.skew != 0) | (self.tail != 1)
        v, skew, tail = np.arcsinh(u[:, warped]), self.skew[warped], self.tail[warped]
        out[:, warped] = np.sinh((v + skew) / tail if inverse else tail * v - skew)
        return out

    def _log_det(self, u: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.log((1 + z * z) / (1 + u * u)).sum(axis=1) / 2 + np.log(self.tail / self.scale).sum()

    def forward(self, x: np.ndarray, score: np.ndarray | None) -> Warped:
        u = (x - self.loc) / self.scale
        z = self._bend(u, False)
        if score is not None:
            slope = self.tail * np.sqrt((1 + z * z) / (1 + u * u))
            score = (score * self.scale + u / (1 + u * u)) / slope - z / (1 + z * z)
        return z, self._log_det(u, z), score

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u = self._bend(z, True)
        return self.loc + self.scale * u, self._log_det(u, z)


@dataclass(frozen=True)
class Funnel:
    """Straightens a funnel: the other coordinates' mean is quadratic in one of them, and their log scale linear."""

    axis: int
    loc: float
    scale: float
    trend: np.ndarray
    growth: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, score: np.ndarray | None) -> "Funnel":
        """Choose the coordinate that best predicts how far the others stray."""
        u = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
        # A few hundred of the others are witnesses enough, and keep the cost linear in the dimension.
        others = np.arange(0, x.shape[1], 1 + x.shape[1] // 400)
        v = u[:, others]
        size = np.log(np.abs(v - np.median(v, axis=0)) + 0.1)
        effect = (u.T @ size / len(x)) ** 2 + (np.minimum(u * u - 1, 8).T @ v / (2 * len(x))) ** 2
        effect[others, np.arange(others.size)] = 0
        axis = int(np.maximum(effect - 4 / len(x), 0).sum(axis=1).argmax())
        h = u[:, axis]
        design = np.stack([np.ones_like(h), h, h * h], axis=1)
        growth = np.zeros(x.shape[1])
        for _ in range(3):
            weight = np.exp(np.clip(-2 * np.outer(h, growth), -12, 12))
            gram = np.einsum("ia,ib,ij->jab", design, design, weight, optimize=True) + 1e-3 * np.eye(3)
            trend = np.linalg.solve(gram, ((weight * x).T @ design)[..., None])[..., 0].T
            power = (x - design @ trend) ** 2 * weight + 1e-300
            step = h @ power / power.sum(axis=0)
            if score is not None:
                steep = score**2 / weight + 1e-300
                step = (step - h @ steep / steep.sum(axis=0)) / 2
            growth = growth + np.clip(step / 2, -1, 1)
        # Slopes that differ from the common one by no more than noise are pulled onto it.
        common = np.median(growth)
        growth = common + (growth - common) * np.clip(1 - 1.5 / (len(x) * (growth - common) ** 2 + 1e-300), 0, 1)
        growth[axis], trend[:, axis] = 0.0, 0.0
        return cls(axis, x[:, axis].mean(), x[:, axis].std() + 1e-300, trend, growth)

    def _parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        h = (x[:, [self.axis]] - self.loc) / self.scale
        return h, self.trend[0] + h * (self.trend[1] + h * self.trend[2]), np.exp(h * self.growth)

    def forward(self, x: np.ndarray, score: np.ndarray | None) -> Warped:
        h, mean, spread = self._parts(x)
        if score is not None:
            pull = (score * (self.trend[1] + 2 * h * self.trend[2] + (x - mean) * self.growth)).sum(axis=1)
            score = score * spread
            score[:, self.axis] += (pull + self.growth.sum()) / self.scale
        return (x - mean) / spread, -h[:, 0] * self.growth.sum(), score

    def backward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        h, mean, spread = self._parts(z)
        return mean + z * spread, -h[:, 0] * self.growth.sum()
