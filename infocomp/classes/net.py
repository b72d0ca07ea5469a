"""A grid over a parametric family, which makes it a finite class with a true two-part code."""

from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.classes import priors
from infocomp.classes.candidates import observations
from infocomp.classes.finite import FiniteModel, FiniteProblem
from infocomp.laws.base import Law
from infocomp.laws.families import Family, as_law, stack
from infocomp.protocol import Problem

MAX_POINTS = 2_000_000


def product(grids: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every combination of the grids' values, with the last grid running fastest."""
    if not grids or not all(grid.size for grid in grids.values()):
        raise ValueError(
            "A net needs a grid with at least one value for each parameter, as in Net(stats.norm, loc=[0, 1])."
        )
    checks.count(
        int(np.prod([float(grid.size) for grid in grids.values()])), "The number of grid points", most=MAX_POINTS
    )
    return {name: axis.ravel() for name, axis in zip(grids, np.meshgrid(*grids.values(), indexing="ij"), strict=True)}


class Net(FiniteModel):
    """All combinations of given parameter values.

    Parameters
    ----------
    family
        A SciPy family such as ``stats.norm``, or a function from the parameters to a distribution. Or a PyMC model
        whose free variables are single numbers; it holds its own data, and each point gets the prior mass of its
        cell, which reaches halfway to the next.
    prior
        For a family: weights with one axis per grid, or a function of the parameters. By default uniform.
    **grids
        Values of each parameter. For a PyMC variable, a whole number k gives k cells of equal prior mass.
    """

    def __init__(self, family: Any, /, *, prior: Any = None, **grids: Any) -> None:
        self.source: Any = None
        if not callable(family) or hasattr(family, "free_RVs"):
            from infocomp.sampling.net import ModelNet

            if prior is not None:
                raise ValueError("A net over a PyMC model takes its prior from the model.")
            self.source, self.holds_data = ModelNet(family, grids), True
            self.values, self.log_prior = self.source.values, self.source.log_prior
        else:
            self.values = product({name: checks.finite(grid, name).ravel() for name, grid in grids.items()})
            self.law = self._members(family)
            weights = prior(**self.values) if callable(prior) else prior
            self.log_prior = priors.log_prior(weights, None, range(self.law.shape[0]))
        self.labels = np.arange(self.log_prior.size)

    def _members(self, family: Any) -> Law:
        size = len(next(iter(self.values.values())))
        one = as_law(family(**{name: values[0] for name, values in self.values.items()}), "family(...)")
        if isinstance(one, Family) and hasattr(family, "freeze"):
            return as_law(family(**self.values), "The net")
        checks.count(size, "The number of grid points of a function, which is called for each,", most=50_000)
        return stack([as_law(family(**{name: values[j] for name, values in self.values.items()})) for j in range(size)])

    def laws(self, count: int) -> Law:
        if count != self.labels.size:
            raise ValueError(f"The fit is not of this model: it has {count} members, and the net {self.labels.size}.")
        return self.source.law if self.source else self.law

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        if self.source:
            return self.source.problem(self, self.source.compiled.given(data, data_weights, nan_policy))
        return FiniteProblem(self, *observations(self.law, data, data_weights, nan_policy))

    def recall(self, fit: xr.DataTree) -> Problem:
        return self.source.problem(self, self.source.compiled.recall(fit)) if self.source else super().recall(fit)
