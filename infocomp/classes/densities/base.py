"""What the density classes share: reading data, and storing pieces on a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from infocomp import checks
from infocomp.classes.densities.data import CELL_WEIGHTS, Sorted
from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.irregular import PiecePrior
from infocomp.classes.densities.posterior import DensityPosterior
from infocomp.classes.exact import ExactProblem, SizedModel
from infocomp.core.model import Posterior, Problem
from infocomp.core.origin import Data, DataRecord, Origin
from infocomp.laws.base import Law
from infocomp.laws.boxes import LINEAR, Coordinate
from infocomp.laws.columns import DESCRIPTION, Column, as_times, in_seconds, restored, saved
from infocomp.numerics.ramps import Ramp

# The most that Laplace's method has been found to err on one piece, in nats.
LAPLACE_ERROR = 0.15
# Up to this dispersion, data are searched as they are.
OVERDISPERSED = 1.2


class DensityModel(SizedModel):
    """A class of densities made of pieces. Subclasses give `given` and `prior`."""

    posterior_type = DensityPosterior
    default_draws = 250
    prior: PiecePrior

    def __init__(self, support: Any, resolution: Any, location: Any, scale: Any, cells: int | None) -> None:
        support, resolution, location, scale = (
            in_seconds(value, "")[()] if as_times(value) else value for value in (support, resolution, location, scale)
        )
        bounds = np.array([-np.inf, np.inf] if support is None else support, dtype=object)
        if bounds.shape[-1:] != (2,) or bounds.ndim > 2:
            raise ValueError("support must be a pair (low, high), or one pair per column.")
        ends = np.where(np.equal(bounds, np.array(None)), np.array([-np.inf, np.inf]), bounds)
        self.support = np.reshape([in_seconds(end, "support") for end in ends.flat], ends.shape)
        if not (self.support[..., 0] < self.support[..., 1]).all():
            raise ValueError(f"support must have low < high, not {support}.")
        self.resolution = (
            resolution
            if resolution is None or checks.real(resolution, "resolution") == 0
            else checks.positive(resolution, "resolution")
        )
        self.location = None if location is None else checks.finite(location, "location")
        self.scale = None if scale is None else checks.finite(scale, "scale")
        if self.scale is not None and (self.scale <= 0).any():
            raise ValueError(f"scale must be positive, not {scale}.")
        self.cells = None if cells is None else checks.count(cells, "cells", most=512)
        if cells is not None and (cells & (cells - 1) or not np.isfinite(self.support).all()):
            raise ValueError("cells must be a power of two, and needs a bounded support.")
        self.arguments = dict(vars(self))

    def for_expected_sample(self, n: int) -> Self:
        sized = super().for_expected_sample(n)
        sized.resolution = 0
        return sized

    def kl_error(self, posterior: Posterior) -> tuple[float, str]:
        if not self.prior.sd.size:
            return 0.0, ""
        assumption = f"Laplace's method errs by at most {LAPLACE_ERROR} nats a piece."
        return LAPLACE_ERROR * posterior.draws["pieces"].max(), assumption

    def searched_at(self, beta: float, dispersion: float) -> float:
        """The β at which to choose cuts. Those that the effective sample does not support would only fit noise."""
        effective = min(beta, max(beta, 1.0) / dispersion)
        return beta if self.cells or self.sample_size or beta < OVERDISPERSED * effective else effective

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        problem: Any = super().recall(origin, data)
        if DESCRIPTION in origin.data.constant and data is None:
            problem.columns = restored(origin.data.constant[DESCRIPTION])
        return problem

    def grid(
        self, data: Sorted, axis: int = 0, axes: int = 1, origin: float = 0.0, warp: Ramp | None = None
    ) -> tuple[Grid, Coordinate, list[str]]:
        """The cuts' grid and the plain coordinate for one column, and what of them was taken from the data.

        The `data` are measured from `origin`, and then moved by any `warp`.
        """
        try:
            low, high = np.broadcast_to(self.support, (axes, 2))[axis]
            location, scale = (
                None if v is None else float(np.broadcast_to(v, axes)[axis]) for v in (self.location, self.scale)
            )
        except ValueError:
            raise ValueError(
                f"support, location and scale must be given once or for each of the data's {axes} columns."
            ) from None
        least, most = data.values[[0, -1]] + origin
        if not warp and (least < low or most > high):
            raise ValueError(f"The data run from {least:g} to {most:g}, outside support ({low:g}, {high:g}).")
        low, high, location = low - origin, high - origin, None if location is None else location - origin
        if warp:
            low, high = warp.forward(np.array([low, high]))
        if np.abs(data.values[[0, -1]]).max() > 1e306:
            raise ValueError("The data reach beyond ±1e306, at the limits of float64. Rescale them or take logarithms.")
        taken = ["resolution"] * bool(self.resolution is None and data.resolution) + ["location"] * bool(origin)
        if np.isfinite([low, high]).all():
            location = (low + high) / 2 if location is None else location
            scale = (high - low) / 4 if scale is None else scale
        elif location is None or scale is None:
            taken += [name for name, value in (("location", location), ("scale", scale)) if value is None]
            found = data.location_and_scale()
            location, scale = found[0] if location is None else location, scale or found[1]
        reach = np.abs(np.r_[data.values[[0, -1]] / 2 - location / 2, data.resolution]).max()
        if reach > 1e280 * min(scale, 1e27) or min(scale, data.resolution or 1) < 1e-306:
            raise ValueError(
                "The data lie more than 1e280 spreads from their centre, or their spread or resolution is at the "
                "limits of float64. Rescale them or take logarithms."
            )
        grid = Grid.of(data, (low, high), location, scale)
        if np.isinf([low, high]).any() and (self.location is None or self.scale is None):
            grid = grid.with_near_tails()
        return grid, Coordinate(LINEAR, location, scale), taken


def taken_from_data(names: list[str]) -> str:
    """The note on a fit whose prior is not fixed in advance."""
    return (
        f"The class took its {' and '.join(dict.fromkeys(names))} from the data, and the code does not pay for that."
        if names
        else ""
    )


def kept_data(values: np.ndarray, weights: np.ndarray | None, columns: Sequence[Column]) -> Data:
    """What a fit keeps of a density's data."""
    plain = all(column == Column() for column in columns)
    return Data.of(
        values, weights, constant={} if plain else {DESCRIPTION: saved(columns)}, dims={DESCRIPTION: ["column:"]}
    )


@dataclass(eq=False)
class LineProblem(ExactProblem):
    """A density problem in one dimension. Subclasses give `solved`.

    `x` has the numbers of the user's `values`. Both are empty if the data came in chunks.
    """

    model: DensityModel
    grid: Grid
    line: Coordinate
    values: np.ndarray
    columns: Sequence[Column]

    def weighted(self, weights: np.ndarray) -> Self:
        """On the same grid, so that the prior stays as it is."""
        grid = replace(self.grid, data=self.grid.data.reweighted(self.responses, weights))
        record = self.record.weighted(weights)
        return replace(self, weights=weights, record=record, grid=grid)

    @property
    def responses(self) -> np.ndarray:
        if not len(self.x):
            raise checks.Unsupported(
                "This method visits single observations, which a Dask array is not read for. Pass a sample of it."
            )
        return self.x

    def log_lik(self, members: Law, rows: Any) -> np.ndarray:
        """Members × rows. A rounded value has the mean over its cell."""
        points = self.grid.data.cells(self.responses[rows], self.grid.support)
        values = members.log_density(points[..., None])
        return (values[:, 0] if points.shape[1] == 1 else np.tensordot(values, CELL_WEIGHTS, (1, 0))).T

    def data(self) -> Data:
        (atoms, shares), kept = self.grid.data.atoms(), kept_data(self.values, self.weights, self.columns)
        return replace(kept, atoms=(atoms + self.columns[0].origin, shares) if atoms.size else None)


def line_problem[P: LineProblem](
    model: DensityModel, kind: type[P], values: np.ndarray, x: np.ndarray, weights: np.ndarray | None, column: Column
) -> P:
    """From the output of `read_columns`."""
    grid, line, taken = model.grid(
        Sorted.of(x, weights).at_resolution(model.resolution, column.origin), origin=column.origin
    )
    notes = {"resolution": grid.data.resolution, "prior_uses_data": taken_from_data(taken)}
    record = DataRecord.of(in_seconds(values, "data"), weights, "density", **notes)
    return kind(model, x, weights, record, grid, line, values, [column])
