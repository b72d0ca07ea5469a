"""A grid over a small PyMC model."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

from infocomp import checks
from infocomp.frontend.build import Build
from infocomp.frontend.families import known_law
from infocomp.frontend.laws import observed_law
from infocomp.laws.base import Law
from infocomp.numerics.indices import product
from infocomp.numerics.logspace import log


class ModelGrid:
    """The grid's points, their prior masses, and their rows of x."""

    def __init__(self, build: Build, grids: dict[str, Any]) -> None:
        self.build = build
        rvs = build.terms.model.free_RVs
        if set(grids) != {rv.name for rv in rvs} or any(slot.shape for slot in build.graph.layout):
            raise ValueError(
                f"A net needs a grid for each of the free variables {[rv.name for rv in rvs]}, and each "
                "must be one number."
            )
        build.prior.require("A net's cells need prior masses.")
        axes = {rv.name: self._axis(rv, grids[rv.name]) for rv in rvs}
        self.values = product({name: points for name, (points, _) in axes.items()})
        self.x = build.unconstrain(list(self.values.values()))
        low, high = (
            product({name: borders[part] for name, (_, borders) in axes.items()})
            for part in (slice(-1), slice(1, None))
        )
        laws: list[Any] = [
            None if build.prior.block else known_law(rv, lambda values: build.evaluate(values, self.x)) for rv in rvs
        ]
        if all(laws):
            self.log_prior: Any = sum(
                log(law.cdf(high[rv.name]) - law.cdf(low[rv.name])) for rv, law in zip(rvs, laws, strict=True)
            )
        else:
            # With no distribution function at hand, a cell's mass is taken as density × width.
            widths = product(
                {name: np.gradient(points) if points.size > 1 else np.ones(1) for name, (points, _) in axes.items()}
            )
            logs = build.log_density(build.terms.prior, self.x)
            self.log_prior = log_softmax(
                np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf) + sum(map(np.log, widths.values()))
            )
        self.log_prior = np.where(np.isfinite(self.x).all(axis=1), self.log_prior, -np.inf)

    def _axis(self, rv: Any, grid: Any) -> tuple[np.ndarray, np.ndarray]:
        """The points along one variable, and the borders of their cells."""
        build = self.build
        if isinstance(grid, int | np.integer):
            plain = not build.prior.block and build.terms.parents([rv]) == [rv] and rv.dtype.startswith("float")
            law = known_law(rv, lambda values: build.evaluate(values, build.graph.origin[None])) if plain else None
            if law is None:
                raise ValueError(
                    f"The quantiles of the prior of {rv.name!r} are not known. Give its grid as an array of values."
                )
            quantiles = law.ppf(np.linspace(0, 1, 2 * checks.count(grid, rv.name, most=10**6) + 1))
            return quantiles[1::2], quantiles[::2]
        points = np.unique(checks.finite(grid, rv.name))
        return points, np.r_[-np.inf, (points[1:] + points[:-1]) / 2, np.inf]

    @property
    def law(self) -> Law:
        return observed_law(self.build, self.x, None)
