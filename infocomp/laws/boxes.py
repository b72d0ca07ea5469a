"""Densities made of log-polynomial pieces: intervals on the line, or boxes in a few dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numba
import numpy as np

from infocomp import checks
from infocomp.laws.base import Law
from infocomp.numerics.indices import blocks, ranges
from infocomp.numerics.series import UNDERFLOW, quick_exp
from infocomp.numerics.shapes import MAX_DEGREE, NODES, TO_POWERS, WEIGHTS, exponent, log_normaliser
from infocomp.numerics.threads import threaded

LINEAR, ASINH, UNIT, STUDENT = 0, 1, 2, 3
# How far out, in asinh(z), the middle half of the unit interval reaches.
_REACH = 1.5
# With this width, STUDENT has the quartiles of a standard normal.
_WIDTH = 1.17
# The interval ends at asinh(z) = 700, just inside the range of floats.
_ANGLE = 2 * np.arctan(700 / _REACH)
_FAR = 1e4


@dataclass(frozen=True)
class Coordinate:
    """The scale on which pieces are polynomial: z = (x − centre)/scale, asinh(z), or one of two maps to (0, 1).

    A flat piece on UNIT has tails like 1/(x ln²x), so it gives a usable density to any outlier. STUDENT is the
    distribution function of a t with two degrees of freedom, which wastes less of the interval.
    """

    kind: int
    centre: float
    scale: float

    def forward(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            t = (x - self.centre) / self.scale
        if self.kind == STUDENT:
            # Far to the left the sum cancels, and its leading terms are exact to rounding.
            far = (_WIDTH / 2 / np.minimum(t, -_FAR)) ** 2 / (1 + 0.75 * (_WIDTH / np.minimum(t, -_FAR)) ** 2)
            return np.where(t < -_FAR, far, (1 + np.sin(np.arctan(t / _WIDTH))) / 2)
        if self.kind == UNIT:
            return 0.5 + np.arctan(np.arcsinh(t) / _REACH) / _ANGLE
        return t if self.kind == LINEAR else np.arcsinh(t)

    def backward(self, t: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            if self.kind == STUDENT:
                return self.centre + self.scale * _WIDTH * np.tan(np.arcsin(2 * t - 1))
            if self.kind == UNIT:
                t = np.where(np.abs(t - 0.5) < 0.5, _REACH * np.tan(_ANGLE * (t - 0.5)), np.copysign(np.inf, t - 0.5))
            return self.centre + self.scale * (t if self.kind == LINEAR else np.sinh(t))

    def mirrored(self, t: np.ndarray) -> np.ndarray:
        """Where the points t lie once x and the centre have changed sign."""
        return -t if self.kind in (LINEAR, ASINH) else 1 - t

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        """ln dt/dx."""
        if self.kind == LINEAR:
            return np.full(np.shape(x), -np.log(self.scale))
        with np.errstate(over="ignore"):
            z = (x - self.centre) / self.scale
        if self.kind == STUDENT:
            return -3 * np.log(np.hypot(1, z / _WIDTH)) - np.log(2 * _WIDTH * self.scale)
        slope = -np.log(np.hypot(1, z)) - np.log(self.scale)
        return slope if self.kind == ASINH else slope - np.log(_ANGLE * (_REACH + np.arcsinh(z) ** 2 / _REACH))


@numba.njit(cache=True, nogil=True, fastmath={"afn", "contract", "arcp"}, error_model="numpy")
def _add_density(
    t: np.ndarray,
    factor: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    theta: np.ndarray,
    height: np.ndarray,
    owner: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each piece's density, times a factor, at the points inside it. `t` is sorted by its first axis."""
    low, high = np.searchsorted(t[0], left[:, 0]), np.searchsorted(t[0], right[:, 0])
    logs, c = np.empty(factor.size), np.empty(MAX_DEGREE + 1)
    for p in np.flatnonzero(low < high):
        values, scales, total = logs[low[p] : high[p]], factor[low[p] : high[p]], out[owner[p], low[p] : high[p]]
        values[:] = 0.0
        for axis in range(len(t)):
            a, b, points = left[p, axis], right[p, axis], t[axis, low[p] : high[p]]
            for power in range(c.size):
                c[power] = 0.0
                for degree in range(theta.shape[2]):
                    c[power] += theta[p, axis, degree] * TO_POWERS[degree, power]
            c0, c1, c2, c3, c4, c5 = c
            for i in range(values.size):
                s = 2 * (points[i] - a) / (b - a) - 1
                inside = (a <= points[i]) & (points[i] < b)
                values[i] += c0 + s * (c1 + s * (c2 + s * (c3 + s * (c4 + s * c5)))) if inside else -np.inf
        level = height[p]
        for i in range(values.size):
            total[i] += level * scales[i] * quick_exp(values[i]) if values[i] > UNDERFLOW else 0.0


@numba.njit(cache=True, nogil=True, fastmath={"afn", "contract", "arcp"}, error_model="numpy")
def _add_mass(
    t: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    theta: np.ndarray,
    height: np.ndarray,
    owner: np.ndarray,
    out: np.ndarray,
) -> None:
    """On the line: add each piece's mass so far at the points inside it."""
    low, high = np.searchsorted(t, left), np.searchsorted(t, right)
    for p in range(owner.size):
        flat = not theta[p].any()
        for i in range(low[p], high[p]):
            share, mean = (t[i] - left[p]) / (right[p] - left[p]), 1.0 if flat else 0.0
            for q in range(0 if flat else NODES.size):
                mean += WEIGHTS[q] * np.exp(exponent(theta[p], share * (NODES[q] + 1) - 1))
            out[owner[p], i] += height[p] * mean * (t[i] - left[p])


@dataclass(frozen=True)
class Pieces:
    """One row per piece. Edges are on the scale `coordinates[coordinate]`, which has one entry per axis."""

    coordinates: list[tuple[Coordinate, ...]]
    coordinate: np.ndarray
    left: np.ndarray
    right: np.ndarray
    theta: np.ndarray
    mass: np.ndarray
    # The draw that a piece belongs to; all 0 for a single density.
    owner: np.ndarray

    _COLUMNS = ("coordinate", "left", "right", "theta", "mass", "owner")

    def __getitem__(self, rows: Any) -> "Pieces":
        return Pieces(self.coordinates, *(getattr(self, name)[rows] for name in self._COLUMNS))

    @classmethod
    def joined(cls, parts: list["Pieces"]) -> "Pieces":
        return cls(
            parts[0].coordinates, *(np.concatenate([getattr(part, name) for part in parts]) for name in cls._COLUMNS)
        )


class Boxes(Law):
    """A density that is a sum of pieces, or a batch of `count` such densities."""

    def __init__(self, pieces: Pieces, count: int | None = None) -> None:
        self.pieces, self.shape = pieces, () if count is None else (count,)
        self.event_shape = () if pieces.left.shape[1] == 1 else pieces.left.shape[1:]
        self.integrable = not self.event_shape

    @cached_property
    def _parts(self) -> list[tuple[tuple[Coordinate, ...], Pieces, np.ndarray]]:
        """The pieces on each coordinate, with the factor that normalises each."""
        pieces = self.pieces
        height = (
            pieces.mass * np.exp(-log_normaliser(pieces.theta).sum(axis=1)) / (pieces.right - pieces.left).prod(axis=1)
        )
        masks = ((pieces.coordinates[c], pieces.coordinate == c) for c in np.unique(pieces.coordinate))
        return [(axes, pieces[mask], height[mask]) for axes, mask in masks]

    def _placed(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, Pieces, np.ndarray]]:
        """For each coordinate: the points on it, axes × points, and its pieces with their heights."""
        for axes, pieces, height in self._parts:
            t = np.array([axis.forward(column) for axis, column in zip(axes, x.T, strict=True)])
            if len(self._parts) == 1 or axes[0].kind in (LINEAR, ASINH):
                # A stated support includes its upper end.
                t = np.where((t == pieces.right.max(axis=0)[:, None]) & self._closed, np.nextafter(t, -np.inf), t)
            yield t, pieces, height

    def _log_densities(self, x: np.ndarray) -> np.ndarray:
        """Members × rows of x, which ascend in their first column."""
        slopes = np.nan_to_num(
            [sum(a.log_slope(v) for a, v in zip(axes, x.T, strict=True)) for axes, *_ in self._parts]
        )
        least, out = np.maximum(slopes.min(axis=0), slopes.max(axis=0) - 690), np.zeros((prod(self.shape), len(x)))
        for (t, p, height), factor in zip(self._placed(x), np.exp(slopes - least), strict=True):
            _add_density(t, factor, p.left, p.right, p.theta, height, p.owner, out)
        with np.errstate(divide="ignore"):
            return np.add(np.log(out, out=out), least, out=out)

    def _masses(self, x: np.ndarray) -> np.ndarray:
        """The same for the cdf."""
        out, passed = np.zeros((prod(self.shape), len(x))), np.zeros((prod(self.shape), len(x) + 1))
        for (t,), p, height in self._placed(x):
            np.add.at(passed, (p.owner, np.searchsorted(t, p.right[:, 0])), p.mass)
            _add_mass(t, p.left[:, 0], p.right[:, 0], p.theta[:, 0], height, p.owner, out)
        return out + np.cumsum(passed[:, :-1], axis=1)

    def _table(self, x: np.ndarray, cumulative: bool) -> np.ndarray:
        """The log density or the cdf of every member at every row of x: points × members."""
        order, values = np.argsort(x[:, 0]), np.empty((prod(self.shape), len(x)))

        def fill(part: slice) -> None:
            values[:, part] = (self._masses if cumulative else self._log_densities)(x[order[part]])

        threaded(fill, blocks(len(x), min(self.pieces.owner.size, 4000), 1 << 20))
        values = values.take(np.argsort(order), axis=1).T
        values[np.isnan(x).any(axis=1)] = np.nan
        return values

    @cached_property
    def _closed(self) -> bool:
        return bool(self.event_shape) or bool(np.isfinite(self.support()[1]))

    def _evaluate(self, x: np.ndarray, cumulative: bool) -> np.ndarray:
        points = x.shape[: x.ndim - len(self.event_shape)]
        if self.event_shape != x.shape[len(points) :]:
            raise ValueError(f"x must have {self.event_shape[0]} columns, but its shape is {x.shape}.")
        if self.shape and points[-1:] == self.shape != (1,):
            members = np.moveaxis(x, len(points) - 1, 0)
            return np.stack([self[i]._evaluate(one, cumulative) for i, one in enumerate(members)], axis=-1)
        return self._table(x.reshape(-1, self.pieces.left.shape[1]), cumulative).reshape(
            points[:-1] + self.shape if self.shape else points
        )

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._evaluate(np.asarray(x, dtype=float), False)

    def cdf(self, x: Any) -> np.ndarray:
        return super().cdf(x) if self.event_shape else np.minimum(self._evaluate(checks.floats(x, "x"), True), 1.0)[()]

    @cached_property
    def _mirrored(self) -> "Boxes":
        """The law of −x."""
        pieces, left, right = self.pieces, self.pieces.left.copy(), self.pieces.right.copy()
        for c, (axis,) in enumerate(pieces.coordinates):
            on = pieces.coordinate == c
            left[on], right[on] = axis.mirrored(pieces.right[on]), axis.mirrored(pieces.left[on])
        axes: Any = [(replace(axis, centre=-axis.centre),) for (axis,) in pieces.coordinates]
        theta = pieces.theta * (-1.0) ** np.arange(1, pieces.theta.shape[-1] + 1)
        return Boxes(replace(pieces, coordinates=axes, left=left, right=right, theta=theta), *self.shape)

    def sf(self, x: Any) -> np.ndarray:
        """The cdf of the mirror image, which loses nothing in the far tail."""
        return super().cdf(x) if self.event_shape else self._mirrored.cdf(-checks.floats(x, "x"))

    def landmarks(self, fine: bool) -> np.ndarray:
        edges = [axes[0].backward(np.unique(np.r_[pieces.left, pieces.right])) for axes, pieces, _ in self._parts]
        return np.concatenate(edges)

    def support(self) -> tuple[Any, Any]:
        edges = self.landmarks(False)
        return edges.min(), edges.max()

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        pieces = self.pieces[np.argsort(self.pieces.owner, kind="stable")]
        ends = np.cumsum(pieces.mass / np.bincount(pieces.owner, pieces.mass)[pieces.owner])
        owners = np.broadcast_to(np.arange(self.shape[0]) if self.shape else 0, size + self.shape).ravel()
        used, index = np.unique(
            np.searchsorted(ends, owners + rng.random(owners.size)).clip(max=ends.size - 1), return_inverse=True
        )
        pieces, d = pieces[used], pieces.left.shape[1]
        theta = np.pad(pieces.theta, ((0, 0), (0, 0), (1, 0))).reshape(len(used) * d, pieces.theta.shape[2] + 1)
        index = (index[:, None] * d + np.arange(d)).ravel()
        ceiling = np.polynomial.legendre.legval(np.linspace(-1, 1, 257), theta.T).max(axis=1) + 0.1
        s, waiting = np.empty(index.size), np.arange(index.size)
        while waiting.size:
            s[waiting] = rng.uniform(-1, 1, waiting.size)
            value = np.polynomial.legendre.legval(s[waiting], theta[index[waiting]].T, tensor=False)
            waiting = waiting[value < ceiling[index[waiting]] - rng.exponential(size=waiting.size)]
        x = (pieces.left.ravel()[index] + (s + 1) / 2 * (pieces.right - pieces.left).ravel()[index]).reshape(-1, d)
        scales = pieces.coordinate[index[::d] // d]
        for c in np.unique(scales):
            x[scales == c] = np.stack(
                [axis.backward(t) for axis, t in zip(pieces.coordinates[c], x[scales == c].T, strict=True)], axis=1
            )
        return np.nan_to_num(x).reshape(size + self.shape + self.event_shape)

    def __getitem__(self, index: Any) -> Any:
        chosen = np.arange(self.shape[0])[index]
        if chosen.ndim > 1:
            return super().__getitem__(index)
        order = np.argsort(self.pieces.owner, kind="stable")
        bounds = np.searchsorted(self.pieces.owner[order], np.arange(self.shape[0] + 1))
        rows, owner = ranges(bounds[chosen.ravel()], np.diff(bounds)[chosen.ravel()])
        return Boxes(replace(self.pieces[order[rows]], owner=owner), chosen.size if chosen.ndim else None)
