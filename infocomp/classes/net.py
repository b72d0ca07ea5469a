"""A grid over a parametric family, which makes it a finite class with a true two-part code."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from infocomp import checks
from infocomp.classes import priors
from infocomp.classes.finite import FiniteModel, FiniteProblem, ListPosterior
from infocomp.core.arrays import Draws
from infocomp.core.capabilities import Sampled, offers
from infocomp.core.model import Binding, Model, Posterior, Problem
from infocomp.core.origin import Data, Origin, Settings
from infocomp.inputs import as_law, resolve
from infocomp.laws.base import Law
from infocomp.laws.families import Family, stack
from infocomp.numerics.indices import product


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

    def __new__(cls, *family: Any, **_: Any) -> "Net":
        # Pickle and `rebuilt` pass no family.
        over_model = any(not callable(one) or hasattr(one, "free_RVs") for one in family)
        return super().__new__(_ModelNet if over_model else cls)

    def __init__(self, family: Any, /, *, prior: Any = None, **grids: Any) -> None:
        self.values = product({name: checks.finite(grid, name).ravel() for name, grid in grids.items()})
        size = len(next(iter(self.values.values())))
        one = as_law(family(**{name: values[0] for name, values in self.values.items()}), "family(...)")
        if isinstance(one, Family) and hasattr(family, "freeze"):
            self.law = as_law(family(**self.values), "The net")
        else:
            checks.count(size, "The number of grid points of a function, which is called for each,", most=50_000)
            self.law = stack([as_law(family(**{name: v[j] for name, v in self.values.items()})) for j in range(size)])
        self.log_prior = priors.log_prior(prior(**self.values) if callable(prior) else prior, None, range(size))
        self.labels = np.arange(size)


@dataclass(eq=False, kw_only=True)
class _ModelNetPosterior(ListPosterior):
    # The grid's points as draws of the PyMC model, at some variable or rows that are not the default.
    points: Posterior | None = None

    def _grid(self) -> Any:
        net: Any = self.model
        x, bound = net.grid.x, Binding(net.compiled, net.compiled.given)
        return net.compiled.posterior_type(bound, self.complexity, Draws({}, 1), np.zeros(len(x)), unconstrained=x)

    @property
    def _laws(self) -> Law:
        return (self.points or self._grid()).members()

    def aimed(self, var_name: str | None, data: Any, rng: np.random.Generator, shared: bool = False) -> Self:
        aimed = (grid := self._grid()).aimed(var_name, data, rng, shared)
        return self if aimed is grid else replace(self, points=aimed)

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        scores = self._grid().test_scores(data, shared, self.listing.log_weights)
        return super().held_out(data) if scores is None else scores

    def kept_pointwise(self) -> Draws:
        problem: Any = self.problem
        return problem.inner.build.labels.by_variable(self.pointwise(), self.draws.chains)


class _ModelNet(Net):
    """Over a PyMC model. The grid and its prior follow the model's current data."""

    name = "Net"
    posterior_type = _ModelNetPosterior
    holds_data, plain = True, False

    def __init__(self, family: Any, /, *, prior: Any = None, **grids: Any) -> None:
        if prior is not None:
            raise ValueError("A net over a PyMC model takes its prior from the model.")
        self.compiled: Any = resolve(family)
        if not offers(self.compiled, Sampled):
            raise TypeError(f"A net needs a family of distributions or a PyMC model, not {self.compiled.name}.")
        self.grids = copy.deepcopy(grids)
        self._grid = None
        self.grid  # noqa: B018  (checks the grids)

    @property
    def grid(self) -> Any:
        self._grid = self.compiled.grid(self.grids, self._grid)
        return self._grid

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_grid": None}

    values = property(lambda self: self.grid.values)
    log_prior = property(lambda self: self.grid.log_prior)
    labels = property(lambda self: np.arange(self.log_prior.size))

    def laws(self, count: int) -> Law:
        return self.grid.law

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        return _ModelNetProblem(self, self.compiled.given(data, data_weights, nan_policy))

    def _identity(self) -> Settings:
        return {"compiled": self.compiled.settings()}

    def bound(self, origin: Origin) -> Model:
        self.compiled.bound(replace(origin, settings=origin.settings.get("compiled", {})))
        return super().bound(origin)

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        inner = replace(origin, settings=origin.settings.get("compiled", {}))
        return _ModelNetProblem(self, self.compiled.recall(inner))


class _ModelNetProblem(FiniteProblem):
    model: _ModelNet

    def __init__(self, net: _ModelNet, inner: Any) -> None:
        super().__init__(net, inner.responses, inner.weights, inner.record)
        self.inner, self.points = inner, net.grid.x
        # Compiled here, since `matrix` runs in threads.
        inner.build.target  # noqa: B018

    def matrix(self, members: Any, rows: Any, count: int = 0) -> np.ndarray:
        return self.inner.build.target.pointwise(self.points[members], rows).T

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.record.n), self.point_weights

    def weighted(self, weights: np.ndarray) -> Problem:
        return _ModelNetProblem(self.model, self.inner.weighted(weights))

    def data(self) -> Data:
        return self.inner.data()
