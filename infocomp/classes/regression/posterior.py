"""The posterior of a regression, and its exact predictive."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from infocomp import checks
from infocomp.classes.exact import KEPT_SCORES
from infocomp.classes.regression.conjugate import State
from infocomp.classes.regression.design import by_name
from infocomp.core.arrays import Detail, LeftOut
from infocomp.core.model import Binding, Posterior
from infocomp.laws.base import Law


@dataclass(frozen=True)
class Conjugate(Detail):
    """See `State`."""

    factor: Annotated[np.ndarray, "row:", "column:"]
    shape: float


@dataclass(eq=False, kw_only=True)
class RegressionPosterior(Posterior[Any, Any]):
    """Its laws are at the rows of its model's X."""

    conjugate: Conjugate
    requires = ("listing",)

    def aimed(self, var_name: str | None, data: Any, rng: np.random.Generator, shared: bool = False) -> Self:
        super().aimed(var_name, None, rng, shared)
        if data is None:
            return self
        return replace(self, source=Binding(self.model.with_covariates(data), lambda: self.problem))

    def _at(self, X: np.ndarray) -> Law:
        from scipy import stats

        from infocomp.laws.families import Family

        return Family(stats.norm, loc=self.draws["coefficients"] @ X.T, scale=self.draws["sigma"][:, None])

    def members(self) -> Law:
        return self._at(self.model.rows())

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        return self._at(self.problem.X[rows]).log_density(self.problem.x[rows])

    def predictive(self, X: Any = None) -> Law:
        """Exact Student t's."""
        from scipy import stats

        from infocomp.laws.families import Family
        from infocomp.laws.mixture import Mixture

        assert self.listing is not None
        state = State(self.model, self.conjugate.factor, self.conjugate.shape)
        mean, leverage = state.at(self.model.rows() if X is None else by_name(X, self.model.columns))
        scale = np.sqrt(state.scale / state.shape * (1 + leverage))
        return Mixture(Family(stats.t, df=2 * state.shape, loc=mean.T, scale=scale.T), self.listing.log_weights)

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        if not isinstance(data, tuple) or len(data) != 2:
            raise TypeError("For LinearRegression, test_data is a pair (X, y).")
        checks.same_order(X=data[0], y=data[1])
        return self.predictive(data[0]).log_density(checks.test_sample(data[1]))

    def coordinates(self) -> np.ndarray:
        return np.c_[self.draws["coefficients"], np.log(self.draws["sigma"])]

    def log_prior(self) -> np.ndarray:
        model, b, sigma = self.model, self.draws["coefficients"], self.draws["sigma"]
        size = self.draws["columns"] if model.sizes.size > 1 else np.full(len(b), model.sizes[0])
        z = np.where(np.arange(b.shape[1]) < size[:, None], b - model.mean, 0.0) @ model.root.T
        normaliser = np.cumsum(np.log(np.diag(model.root) / np.sqrt(2 * np.pi)))[size - 1]
        kernel = -(size + 2 * model.shape + 2) * np.log(sigma) - ((z * z).sum(axis=1) / 2 + model.scale) / sigma**2
        return model.log_prior[size - model.sizes[0]] + normaliser + kernel

    def kept_scores(self) -> LeftOut | None:
        cheap = self.problem.record.n <= KEPT_SCORES
        return self.problem.leave_one_out(self.complexity.lam, self.estimator) if cheap else None
