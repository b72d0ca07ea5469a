"""What every selection method returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from infocomp.core.doubts import Doubt

# Criteria in nats that differ by less than this are as good as equal.
NEGLIGIBLE = 0.5


@dataclass
class Curve:
    """A criterion along λ. After Ctrl-C it is NaN where it was not reached."""

    lam: np.ndarray
    criterion: np.ndarray
    mcse: np.ndarray
    chosen: float
    flat: bool = False
    doubts: list[Doubt] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def minimised(
        cls, lams: np.ndarray, points: list[tuple[float, float]], doubts: list[Doubt], **attrs: Any
    ) -> "Curve":
        """From the first values of a loss and their errors. Ties go to the smallest λ."""
        criterion, mcse = padded(points, lams.size)
        best = int(np.nanargmin(criterion))
        with np.errstate(invalid="ignore"):
            apart = criterion - criterion[best] > np.maximum(2 * np.hypot(mcse, mcse[best]), NEGLIGIBLE)
        return cls(lams, criterion, mcse, float(lams[best]), len(points) > 1 and not apart.any(), doubts, attrs)


def padded(points: list[tuple[float, float]], size: int) -> np.ndarray:
    """Values and errors as two rows of length `size`."""
    return np.array(points + [(np.nan, np.nan)] * (size - len(points))).T
