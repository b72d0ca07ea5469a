"""How numbers were rounded: to a step, or to significant digits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from infocomp.numerics.ramps import Ramp

# Values that differ by this share of their size are one value.
NOISE = 2.5 * np.finfo(float).eps
# Numbers with more significant digits than this are taken as not decimal; the second is for single precision.
MOST_DIGITS, MOST_SINGLE_DIGITS = 12, 5
# Significant digits are recognised once this many distinct values lack the digits that smaller ones have.
DIGIT_EVIDENCE = 8
# This share of values may break a pattern of rounding.
STRAY_SHARE = 0.01
# So may this share of the gaps on a lattice.
STRAY_GAPS = 0.1
# Gaps below this share of the data's spread may be noise, if all others are far wider.
SPLIT = 1e-5


@dataclass(frozen=True)
class Rounding:
    """`ramp` takes the integers to the values that can occur. Their cells meet at the half-integers."""

    ramp: Ramp

    @classmethod
    def to_step(cls, step: float, anchor: float) -> Self:
        return cls(Ramp(np.zeros(1), np.array([anchor]), step))

    @classmethod
    def to_digits(cls, digits: int, finest: int, largest: float) -> Self:
        """To significant digits, but to no unit below 10 ** `finest`."""
        decades = np.arange(finest + digits, min(int(np.log10(largest)) + 4, 308))
        places, values = 10.0 ** (digits - 1) * (10 + 9 * np.arange(decades.size)), 10.0**decades
        return cls(Ramp(np.r_[-places[::-1], 0, places], np.r_[-values[::-1], 0, values], 10.0**finest))

    @property
    def step(self) -> float:
        """The finest."""
        return self.ramp.outer

    def index(self, x: np.ndarray) -> np.ndarray:
        """Of the cell that holds each x."""
        return np.floor(self.ramp.backward(x) + 0.5)

    def cell(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The borders of that cell."""
        index = self.index(x)
        left, right = (self.ramp.forward(index + side) for side in (-0.5, 0.5))
        return np.where(np.isfinite(left), left, x), np.where(np.isfinite(right), right, x)

    def step_at(self, x: np.ndarray) -> np.ndarray:
        return self.ramp.slope(self.ramp.backward(x))

    def snapped(self, edges: np.ndarray) -> np.ndarray:
        """The nearest borders."""
        moved = self.ramp.forward(np.floor(self.ramp.backward(edges)) + 0.5)
        return np.where(np.isfinite(moved), moved, edges)

    def moved(self, warp: Ramp) -> "Rounding":
        """The same cells, after a map of the line whose knots lie on their borders."""
        borders = np.round(2 * self.ramp.backward(warp.x)) / 2
        places, first = np.unique(np.r_[borders, self.ramp.x], return_index=True)
        return Rounding(Ramp(places, np.r_[warp.y, warp.forward(self.ramp.y)][first], self.step))


def _digits(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """For each value but 0, its number of significant digits and the exponent of its last; None if any has too many."""
    size = np.abs(values[values != 0])
    if not size.size or not 1e-290 < size.min() <= size.max() < 1e290:
        return None
    single = size.max() < 1e6 and (size == size.astype(np.float32)).all()
    leading = np.floor(np.log10(size) + 1e-7 * single + 1e-14)
    mantissa, digits, waiting = size / 10.0**leading, np.zeros(size.size), np.arange(size.size)
    for count in range(1, MOST_DIGITS + 1):
        scaled = mantissa[waiting] * 10.0 ** (count - 1)
        noise = np.finfo(np.float32).eps if single and count <= MOST_SINGLE_DIGITS else 2 * NOISE
        whole = np.abs(scaled - np.round(scaled)) <= noise * scaled
        digits[waiting[whole]], waiting = count, waiting[~whole]
    return None if waiting.size else (digits, leading - digits + 1)


def as_written(distinct: np.ndarray) -> Rounding | None:
    """The coarsest decimal rounding that these values show."""
    if _digits(distinct[:: distinct.size // 200 + 1]) is None or (found := _digits(distinct)) is None:
        return None
    digits, last = found
    unit, largest = 10.0 ** last.min(), np.abs(distinct).max()
    if largest / unit < 2**53:
        unit *= np.gcd.reduce(np.round(distinct / unit).astype(np.int64))
    most = int(np.quantile(digits, 1 - STRAY_SHARE, method="higher"))
    finest = int(last[digits <= most].min())
    if (10.0 ** (last + digits - most) > 1.01 * max(unit, 10.0**finest)).sum() >= DIGIT_EVIDENCE:
        return Rounding.to_digits(most, finest, largest)
    return Rounding.to_step(float(f"{unit:.12g}"), 0.0)


def _decimal_step(values: np.ndarray) -> float:
    """The unit of the last decimal digit that any of a few values has."""
    size = np.abs(values).max()
    top = 0 if 0 <= size < 1e15 and (size == 0 or size > 1e-3) else int(np.floor(np.log10(size)))
    for power in range(min(top, int(np.log10(size or 1)) + 1 if size < 1 else top), top - 16, -1):
        if np.allclose(values / 10.0**power, np.round(values / 10.0**power), rtol=1e-12, atol=0):
            return 10.0**power
    return 10.0 ** (top - 15)


def usual_gap(distinct: np.ndarray, counts: np.ndarray) -> float:
    """The step that the gaps between tied values suggest."""
    gaps = np.diff(distinct)
    if distinct.size < 5:
        step = _decimal_step(distinct)
        return min(max(step, gaps.min() / 100), gaps.min()) if gaps.size else step
    # Values that were converted from another unit leave a few gaps below the real step.
    step = np.quantile(gaps, 0.25, method="lower") if np.mean(counts > 1) > 0.3 else gaps.min()
    with np.errstate(over="ignore"):
        return gaps[np.round(gaps / step) == 1].mean()


def on_lattice(distinct: np.ndarray, step: float) -> bool:
    """Whether nearly all gaps are multiples of the step."""
    with np.errstate(over="ignore", invalid="ignore"):
        strays = np.abs((np.diff(distinct) / step + 0.5) % 1 - 0.5) > 0.2
    return bool(strays.sum() <= STRAY_GAPS * strays.size)


def without_noise(distinct: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge values that arithmetic or single precision has split, if they then lie on a lattice."""
    gaps = np.diff(distinct)
    noise = gaps < SPLIT * np.ptp(np.quantile(distinct, [0.1, 0.9]))
    if not noise.any() or (~noise).sum() < 4 or gaps[~noise].min() < 100 * gaps[noise].max():
        return distinct, counts
    starts = np.r_[0, np.flatnonzero(~noise) + 1]
    merged = distinct[starts], np.add.reduceat(counts, starts)
    return merged if on_lattice(merged[0], usual_gap(*merged)) else (distinct, counts)
