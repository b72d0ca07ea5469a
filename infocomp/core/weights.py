"""What `data_weights` mean. Whole numbers count repeated rows; any other weights belong to single rows."""

import warnings
from dataclasses import dataclass

import numpy as np

from infocomp import checks

COUNTS, ROWS = "counts", "rows"
# The most observations that a table of counts is written out to.
MAX_WRITTEN_OUT = 10**7


def reading(weights: np.ndarray | None) -> str:
    """Empty if the rows count once each."""
    if weights is None or (weights == 1).all():
        return ""
    return COUNTS if (weights == np.floor(weights)).all() else ROWS


@dataclass(frozen=True)
class Observations:
    """Row i stands for `copies[i]` observations of weight `each[i]`. Those are left out, ordered or resampled."""

    copies: np.ndarray
    each: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray | None, rows: int, reading: str) -> "Observations":
        if weights is None:
            return cls(np.ones(rows), np.ones(rows))
        present = 1.0 * (weights > 0)
        return cls(weights, present) if reading == COUNTS else cls(present, weights)

    @property
    def size(self) -> int:
        return int(self.copies.sum())

    def rows(self) -> np.ndarray:
        """The row of each observation."""
        checks.count(self.size, "The sum of the counts", least=0, most=max(MAX_WRITTEN_OUT, self.copies.size))
        return np.repeat(np.arange(self.copies.size), self.copies.astype(int))

    def weights_of(self, rows: np.ndarray) -> np.ndarray:
        """Each row's weight, if there were only one observation for each entry of `rows`."""
        return self.each * np.bincount(rows, minlength=self.each.size)

    def resampled(self, rng: np.random.Generator) -> np.ndarray:
        """Each row's weight in a bootstrap replicate."""
        if self.size > MAX_WRITTEN_OUT:
            return self.each * rng.multinomial(self.size, self.copies / self.size)
        return self.weights_of(self.rows()[rng.integers(self.size, size=self.size)])

    def variance(self, values: np.ndarray) -> np.ndarray:
        """Of the sum over all observations, from one value per row along the last axis."""
        values, copies = values[..., self.copies > 0], self.copies[self.copies > 0]
        deviations = values - (values @ copies / self.size)[..., None]
        return deviations**2 @ copies * self.size / max(self.size - 1, 1)


def as_sample_sizes(weights: np.ndarray) -> np.ndarray:
    """Counts as they are, and other weights scaled to sum to their effective sample size (Kish's)."""
    if reading(weights) != ROWS:
        return weights
    relative = weights / weights.max()
    return relative * relative.sum() / (relative @ relative)


def remark_on_shares(weights: np.ndarray | None) -> None:
    """Weights that were normalised are nearly always a mistake."""
    if weights is not None and np.count_nonzero(weights) > 2 and np.isclose(weights.sum(), 1.0, rtol=1e-3):
        warnings.warn(
            "data_weights sum to 1, so all the data together count as one observation. A weight multiplies its row's "
            "log-likelihood: pass counts, or weights that sum to the sample size.",
            stacklevel=4,
        )
