"""A proposal that is mostly a Gaussian, with heavy tails to keep importance weights bounded (Hesterberg 1995)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from infocomp.numerics.gaussian import Gaussian

# The degrees of freedom of the tails.
FREEDOM = 3


def _log_student(squares: np.ndarray, d: int) -> np.ndarray:
    """The standard Student t in d dimensions, at these squared lengths."""
    constant = gammaln((FREEDOM + d) / 2) - gammaln(FREEDOM / 2) - d / 2 * np.log(FREEDOM * np.pi)
    return constant - (FREEDOM + d) / 2 * np.log1p(squares / FREEDOM)


@dataclass(frozen=True)
class Defensive:
    """A `share` of the draws is Student t: half stray in all coordinates at once, and half in each on its own."""

    core: Gaussian
    share: float

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        z, kind = rng.standard_normal((size, self.core.mean.size)), rng.random(size) / self.share
        together, apart = kind < 0.5, (kind >= 0.5) & (kind < 1)
        z[together] /= np.sqrt(rng.chisquare(FREEDOM, (together.sum(), 1)) / FREEDOM)
        z[apart] /= np.sqrt(rng.chisquare(FREEDOM, z[apart].shape) / FREEDOM)
        return self.core.colour(z)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        squares = self.core.whiten(x) ** 2
        total, d = squares.sum(axis=1), x.shape[1]
        tails = np.logaddexp(_log_student(total, d), _log_student(squares, 1).sum(axis=1)) + np.log(self.share / 2)
        return np.logaddexp(np.log1p(-self.share) - (total + d * np.log(2 * np.pi)) / 2, tails) - self.core.log_det
