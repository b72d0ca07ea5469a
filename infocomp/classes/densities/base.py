"""What the density classes share: reading data, and storing pieces on a fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from infocomp import checks
from infocomp.classes.densities.data import CELL_WEIGHTS, Sorted
from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.irregular import PiecePrior
from infocomp.classes.densities.posterior import DensityPosterior
from infocomp.classes.exact import ExactProblem, SizedModel
from infocomp.core.model import Posterior
from infocomp.core.origin import Data
from infocomp.laws.base import Law
from infocomp.laws.boxes import LINEAR, Coordinate

# The most that Laplace's method has been found to err on one piece, in nats.
LAPLACE_ERROR = 0.15


class DensityModel(SizedModel):
    """A class of densities made of pieces. Subclasses give `given` and `prior`."""

    posterior_type = DensityPosterior
    default_draws = 250
    prior: PiecePrior

    def __init__(self, support: Any, resolution: float | None, location: Any, scale: Any, cells: int | None) -> None:
        bounds = np.array([-np.inf, np.inf] if support is None else support, dtype=object)
        if bounds.shape[-1:] != (2,) or bounds.ndim > 2:
            raise ValueError("support must be a pair (low, high), or one pair per column.")
        self.support = checks.floats(
            np.where(np.equal(bounds, np.array(None)), np.array([-np.inf, np.inf]), bounds), "support"
        )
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

    def grid(self, data: Sorted, axis: int = 0, axes: int = 1) -> tuple[Grid, Coordinate, list[str]]:
        """The cuts' grid and the plain coordinate for one column, and what of them was taken from the data."""
        try:
            low, high = np.broadcast_to(self.support, (axes, 2))[axis]
            location, scale = (
                None if v is None else float(np.broadcast_to(v, axes)[axis]) for v in (self.location, self.scale)
            )
        except ValueError:
            raise ValueError(
                f"support, location and scale must be given once or for each of the data's {axes} columns."
            ) from None
        if data.values[0] < low or data.values[-1] > high:
            raise ValueError(
                f"The data run from {data.values[0]:g} to {data.values[-1]:g}, outside support ({low:g}, {high:g})."
            )
        if np.abs(data.values[[0, -1]]).max() > 1e306:
            raise ValueError("The data reach beyond ±1e306, at the limits of float64. Rescale them or take logarithms.")
        taken = ["resolution"] * bool(self.resolution is None and data.resolution)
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
        return Grid.of(data, (low, high), location, scale), Coordinate(LINEAR, location, scale), taken


def taken_from_data(names: list[str]) -> str:
    """The note on a fit whose prior is not fixed in advance."""
    return (
        f"The class took its {' and '.join(dict.fromkeys(names))} from the data, and the code does not pay for that."
        if names
        else ""
    )


@dataclass(eq=False)
class LineProblem(ExactProblem):
    """A density problem in one dimension. `x` is empty if the data came in chunks. Subclasses give `solved`."""

    model: DensityModel
    grid: Grid
    line: Coordinate

    def weighted(self, weights: np.ndarray) -> Self:
        """On the same grid, so that the prior stays as it is."""
        grid = replace(self.grid, data=replace(self.grid.data, weights=weights[np.argsort(self.responses)]))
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
        atoms = self.grid.data.atoms()
        return replace(super().data(), atoms=atoms if atoms[0].size else None)
