"""Densities made of log-polynomial pieces: intervals on the line, or boxes in a few dimensions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.laws.base import Law
from infocomp.numerics.logspace import log
from infocomp.numerics.shapes import NODES, WEIGHTS, exponent, log_normaliser

LINEAR, ASINH, UNIT, STUDENT = 0, 1, 2, 3
# How far out, in asinh(z), the middle half of the unit interval reaches.
_REACH = 1.5
# With this width, STUDENT has the quartiles of a standard normal.
_WIDTH = 1.17
# The interval ends at asinh(z) = 700, just inside the range of floats.
_ANGLE = 2 * np.arctan(700 / _REACH)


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
            return (1 + np.sin(np.arctan(t / _WIDTH))) / 2
        return (
            t
            if self.kind == LINEAR
            else np.arcsinh(t)
            if self.kind == ASINH
            else 0.5 + np.arctan(np.arcsinh(t) / _REACH) / _ANGLE
        )

    def backward(self, t: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            if self.kind == STUDENT:
                return self.centre + self.scale * _WIDTH * np.tan(np.arcsin(2 * t - 1))
            if self.kind == UNIT:
                t = np.where(np.abs(t - 0.5) < 0.5, _REACH * np.tan(_ANGLE * (t - 0.5)), np.copysign(np.inf, t - 0.5))
            return self.centre + self.scale * (t if self.kind == LINEAR else np.sinh(t))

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


@numba.njit(cache=True, nogil=True, fastmath={"afn", "contract", "arcp"})
def _add(
    t: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    theta: np.ndarray,
    height: np.ndarray,
    owner: np.ndarray,
    partial: bool,
    out: np.ndarray,
) -> None:
    """Add each piece's density, or its mass so far, at the points inside it. `t` is sorted by its first axis."""
    low, high = np.searchsorted(t[0], left[:, 0]), np.searchsorted(t[0], right[:, 0])
    for p in range(owner.size):
        flat, row = not theta[p].any(), out[owner[p]]
        for i in range(low[p], high[p]):
            value = 0.0
            for axis in range(len(t)):
                s = 2 * (t[axis, i] - left[p, axis]) / (right[p, axis] - left[p, axis]) - 1
                if axis and not left[p, axis] <= t[axis, i] < right[p, axis]:
                    break
                if not flat:
                    value += exponent(theta[p, axis], s)
            else:
                value = 1.0 if flat else np.exp(value)
                if partial and not flat:
                    value = 0.0
                    for q in range(NODES.size):
                        value += WEIGHTS[q] * np.exp(exponent(theta[p, 0], (s + 1) * (NODES[q] + 1) / 2 - 1))
                row[i] += height[p] * value * (t[0, i] - left[p, 0] if partial else 1.0)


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

    def group(self) -> xr.Dataset:
        """As a group of a fit."""
        table = np.array([[(c.kind, c.centre, c.scale) for c in axes] for axes in self.coordinates])
        dims = ("piece:", "axis:", "degree:")
        columns = {name: (dims[: getattr(self, name).ndim], getattr(self, name)) for name in self._COLUMNS}
        return xr.Dataset({**columns, "coordinates": (("coordinate:", "axis:", "field:"), table)})

    @classmethod
    def read(cls, group: Any) -> "Pieces":
        coordinates = [
            tuple(Coordinate(int(kind), centre, scale) for kind, centre, scale in axes)
            for axes in group["coordinates"].values
        ]
        return cls(coordinates, *(group[name].values for name in cls._COLUMNS))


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

    def _table(self, x: np.ndarray, cumulative: bool) -> np.ndarray:
        """The log density or the cdf of every member at every row of x: points × members."""
        order, count = np.argsort(x[:, 0]), self.shape[0] if self.shape else 1
        x, total = x[order], None
        for axes, pieces, height in self._parts:
            t = np.array([axis.forward(column) for axis, column in zip(axes, x.T, strict=True)])
            if len(self._parts) == 1 or axes[0].kind != UNIT:
                # A stated support includes its upper end.
                t = np.where((t == pieces.right.max(axis=0)[:, None]) & self._closed, np.nextafter(t, -np.inf), t)
            out = np.zeros((count, len(x) + cumulative))
            if cumulative:
                np.add.at(out, (pieces.owner, np.searchsorted(t[0], pieces.right[:, 0])), pieces.mass)
                out = np.cumsum(out, axis=1)
            _add(t, pieces.left, pieces.right, pieces.theta, height, pieces.owner, cumulative, out)
            if cumulative:
                total = out[:, :-1] + (0.0 if total is None else total)
            else:
                slope = sum(axis.log_slope(column) for axis, column in zip(axes, x.T, strict=True))
                out = log(out) + slope
                total = (
                    out
                    if total is None
                    else np.logaddexp(total, out, out=np.maximum(total, out), where=(total > -np.inf) & (out > -np.inf))
                )
        assert total is not None
        values = np.empty(total.shape[::-1])
        values[order] = np.where(np.isnan(x).any(axis=1), np.nan, total).T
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
        theta = np.pad(pieces.theta, ((0, 0), (0, 0), (1, 0))).reshape(len(used) * d, -1)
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
        rows = [order[bounds[i] : bounds[i + 1]] for i in chosen.ravel()]
        owner = np.repeat(np.arange(len(rows)), [len(r) for r in rows])
        return Boxes(replace(self.pieces[np.concatenate(rows)], owner=owner), len(rows) if chosen.ndim else None)
