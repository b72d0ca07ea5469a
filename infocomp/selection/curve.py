"""What every selection method returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from infocomp.core.arrays import Choice
from infocomp.core.doubts import Doubt

# Criteria in nats that differ by less than this are as good as equal.
NEGLIGIBLE = 0.5
# A λ is ruled out by this many standard errors.
ERRORS = 2
# The choice is made again under this many imagined Monte Carlo errors.
REPEATS = 400


@dataclass
class Curve:
    """A criterion along λ. After Ctrl-C it is NaN where it was not reached."""

    lam: np.ndarray
    criterion: np.ndarray
    mcse: np.ndarray
    choice: Choice
    flat: bool = False
    doubts: list[Doubt] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    # The standard error, over observations, of each criterion's distance from the best.
    difference_se: np.ndarray | None = None

    @classmethod
    def minimised(
        cls,
        lams: np.ndarray,
        points: list[tuple[float, float]],
        paired_variance: Callable[[int], np.ndarray],
        doubts: list[Doubt],
        **attrs: Any,
    ) -> "Curve":
        """From the first values of a loss and their Monte Carlo errors. Ties go to the smallest λ.

        `paired_variance` gives, from the place of one λ, the variance of each value's difference from that one's.
        """
        (values, errors), reached = np.array(points).T, lams[: len(points)]
        best, errors = int(np.nanargmin(values)), np.nan_to_num(errors)
        with np.errstate(invalid="ignore"):
            paired = np.sqrt(paired_variance(best))
            noise = np.hypot(np.nan_to_num(paired, posinf=0.0), np.hypot(errors, errors[best]))
            plausible = reached[~(values - values[best] > np.maximum(ERRORS * noise, NEGLIGIBLE))]
        imagined = values + errors * np.random.default_rng(0).standard_normal((REPEATS, len(points)))
        spread = np.sqrt(np.mean((reached[np.nanargmin(imagined, axis=1)] - lams[best]) ** 2))
        choice = Choice(float(lams[best]), float(spread), float(plausible[0]), float(plausible[-1]))
        criterion, mcse, difference_se = padded(np.c_[points, paired], lams.size)
        return cls(lams, criterion, mcse, choice, 1 < reached.size == plausible.size, doubts, attrs, difference_se)


def padded(points: np.ndarray, size: int) -> np.ndarray:
    """Each column as a row of length `size`."""
    return np.pad(points, ((0, size - len(points)), (0, 0)), constant_values=np.nan).T
