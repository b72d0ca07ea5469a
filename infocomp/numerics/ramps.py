"""Increasing maps of the line that are straight between knots."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Ramp:
    """It takes `x` to `y`, and has the slope `outer` beyond them. It may be flat in places."""

    x: np.ndarray
    y: np.ndarray
    outer: float = 1.0

    @np.errstate(over="ignore", invalid="ignore")
    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x, self.x, self.y) + (x - np.clip(x, self.x[0], self.x[-1])) * self.outer

    @np.errstate(over="ignore", invalid="ignore")
    def backward(self, y: np.ndarray) -> np.ndarray:
        return np.interp(y, self.y, self.x) + (y - np.clip(y, self.y[0], self.y[-1])) / self.outer

    def slope(self, x: np.ndarray) -> np.ndarray:
        """Just to the right of each x."""
        slopes = np.r_[self.outer, np.diff(self.y) / np.diff(self.x), self.outer]
        return slopes[np.searchsorted(self.x, x, "right")]
