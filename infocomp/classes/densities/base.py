"""What the density classes share: reading data, and storing pieces on a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks, result
from infocomp.classes import chunked
from infocomp.classes.densities.data import CELL_WEIGHTS, Sorted
from infocomp.classes.densities.grid import Grid
from infocomp.classes.densities.irregular import PiecePrior
from infocomp.laws.boxes import LINEAR, Boxes, Coordinate, Pieces
from infocomp.protocol import ExactProblem, Model, Problem, Run, record
from infocomp.quantities import Complexity
from infocomp.result import DataRecord, Groups

MAX_AXES = 5
# Pointwise values are stored up to this many; they would otherwise cost more than the fit.
STORED_POINTWISE = 2_000_000


class DensityModel(Model):
    """A class of densities made of pieces. Subclasses give `on_line` and `prior`."""

    default_draws = 250
    reads = ("mean_pieces", "drawn_pieces", "sample_stats")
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

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        if chunked.is_chunked(data):
            from infocomp.classes.densities.streamed import streamed

            return streamed(self, data, data_weights, nan_policy)
        x, weights = checks.sample(data, data_weights, nan_policy)
        if x.ndim == 2:
            from infocomp.classes.densities.dyadic import DyadicProblem

            checks.count(x.shape[1], "The number of columns", most=MAX_AXES)
            return DyadicProblem(self, x, weights)
        order = None if weights is None else np.argsort(x)
        values = Sorted(np.sort(x)) if order is None or weights is None else Sorted(x[order], weights[order])
        grid, line, taken = self.grid(values.at_resolution(self.resolution))
        described = record(
            x, weights, "density", resolution=grid.data.resolution, prior_uses_data=taken_from_data(taken)
        )
        return self.on_line(grid, line, x, weights, described)

    def on_line(
        self, grid: Grid, line: Coordinate, x: np.ndarray, weights: np.ndarray | None, described: DataRecord
    ) -> "LineProblem":
        """The problem in one dimension."""
        raise NotImplementedError

    def members(self, fit: Groups) -> Boxes:
        return Boxes(Pieces.read(fit["drawn_pieces"]), int(fit["drawn_pieces"].attrs["draws"]))[
            result.stacked(fit, "sample_stats", "draw_index")
        ]

    def predictive(self, fit: Groups, **which: Any) -> Boxes:
        return Boxes(Pieces.read(fit["mean_pieces"]))


def taken_from_data(names: list[str]) -> str:
    """The note on a fit whose prior is not fixed in advance."""
    return (
        f"The class took its {' and '.join(dict.fromkeys(names))} from the data, and the code does not pay for that."
        if names
        else ""
    )


class DensityProblem(ExactProblem):
    """Subclasses give `solved`."""

    model: DensityModel
    exact_predictive = True

    def packed(
        self,
        complexity: Complexity,
        mean: list[Pieces],
        drawn: list[Pieces],
        posterior: dict[str, np.ndarray],
        log_lik: np.ndarray,
        run: Run,
    ) -> dict[str, xr.Dataset]:
        """The groups of a fit. Pieces too light to keep have been left out of `mean`, so it is normalised again."""
        average = Pieces.joined(mean)
        log_w = (log_lik + complexity.objective.value) / complexity.lam
        return {
            "posterior": result.draws_group(posterior, run.chains),
            "sample_stats": result.draws_group({"draw_index": np.arange(run.size)}, run.chains),
            "information": result.information(log_lik, log_w, run.chains),
            "mean_pieces": replace(average, mass=average.mass / average.mass.sum()).group(),
            "drawn_pieces": Pieces.joined(drawn).group().assign_attrs(draws=run.size),
        }

    def stored(self, lam: float, estimator: str, groups: Groups) -> dict[str, xr.Dataset]:
        small = 0 < result.sample_size(groups) * len(self.x) <= STORED_POINTWISE
        return self.stored_pointwise(groups) if small and estimator == "gibbs" else {}

    def predictive_terms(self, fit: Groups, rows: np.ndarray) -> np.ndarray:
        return self.model.predictive(fit).log_density(self.x[rows])

    def data_groups(self) -> dict[str, xr.Dataset]:
        return super().data_groups() if len(self.x) else {}


class LineProblem(DensityProblem):
    """A density problem in one dimension. `x` is empty if the data came in chunks."""

    def __init__(
        self,
        model: DensityModel,
        grid: Grid,
        line: Coordinate,
        x: np.ndarray,
        weights: np.ndarray | None,
        described: DataRecord,
    ) -> None:
        self.model = model
        self.grid = grid
        self.line = line
        self.x = x
        self.weights = weights
        self.record = described

    def weighted(self, weights: np.ndarray) -> "LineProblem":
        """On the same grid, so that the prior stays as it is."""
        self._need_points()
        grid = replace(self.grid, data=replace(self.grid.data, weights=weights[np.argsort(self.x)]))
        return self.model.on_line(grid, self.line, self.x, weights, self.record)

    def _need_points(self) -> None:
        if not len(self.x):
            raise checks.Unsupported(
                "This method visits single observations, which a Dask array is not read for. Pass a sample of it."
            )

    @property
    def responses(self) -> np.ndarray:
        self._need_points()
        return self.x

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        self._need_points()
        points = self.grid.data.cells(self.x[rows], self.grid.support)
        values = self.model.members(fit).log_density(points[..., None])
        return (values[:, 0] if points.shape[1] == 1 else np.tensordot(values, CELL_WEIGHTS, (1, 0))).T

    def data_groups(self) -> dict[str, xr.Dataset]:
        values, shares = self.grid.data.atoms()
        atoms = {"atoms": xr.Dataset({"value": ("atom:", values), "share": ("atom:", shares)})} if values.size else {}
        return super().data_groups() | atoms
