"""Upper discretisations: covers of a class by cells whose envelopes integrate to at most 1 + ε."""

from dataclasses import dataclass

import numpy as np

from infocomp.numerics.logspace import logsumexp


@dataclass(frozen=True)
class Discretisation:
    """Groups of cells: each group's log prior mass, and the log of how many cells share it."""

    log_mass: np.ndarray
    epsilon: float = 0.0
    log_cells: np.ndarray | float = 0.0

    def entropy(self, s: float, n: int) -> float:
        """H(s). Σ mass^s over a group's cells is largest when they are equal."""
        terms = np.where(
            np.isfinite(self.log_mass), s * np.nan_to_num(self.log_mass) + (1 - s) * self.log_cells, -np.inf
        )
        return float(logsumexp(terms) / n + np.log1p(self.epsilon))
