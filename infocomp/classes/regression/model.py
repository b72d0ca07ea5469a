"""The class, with its prior and its rows."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import cholesky
from scipy.special import softmax

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.classes import priors
from infocomp.classes.regression.design import by_name, checked_design
from infocomp.classes.regression.posterior import RegressionPosterior
from infocomp.classes.regression.problem import RegressionProblem
from infocomp.classes.regression.scaled import SHAPE, scaled_prior
from infocomp.core.arrays import saveable
from infocomp.core.model import Model, Problem
from infocomp.core.origin import Origin, Settings, other_model, require_same, same
from infocomp.core.weights import Observations, reading
from infocomp.numerics.fingerprint import fingerprint

# What is left out of a prior that is stated in part.
FIXED = {"mean": 0.0, "precision": 1.0, "shape": 1.0, "scale": 1.0}
DEFAULTS = FIXED | {"nested": False, "prior": None}


def _compact(values: np.ndarray) -> Any:
    """A diagonal matrix as its diagonal, and a constant vector as its value."""
    if values.ndim == 2 and np.count_nonzero(values) == np.count_nonzero(np.diag(values)):
        values = np.diag(values)
    return values if values.ndim == 2 or np.ptp(values) else values.flat[0]


class LinearRegression(Model):
    """y ~ N(Xb, σ²) with b ~ N(mean, σ²·precision⁻¹) and σ² ~ InverseGamma(shape, scale), solved exactly.

    The estimators take y as their data. No intercept is added: give X a column of ones.

    If none of `mean`, `precision`, `shape` and `scale` is given, the prior is weakly informative in any units: it is
    centred on the mean of y, and lets the fitted values vary 2.5 times as much as y does. The fit then says that its
    prior used the data. If any is given, the others are 0, 1, 1 and 1.

    Parameters
    ----------
    X
        Observations × columns. New rows in a data frame are matched to a fit by their columns' names. A model on
        new rows takes the fit's prior for whatever it leaves at the default.
    mean, precision
        The coefficients' prior: numbers, vectors, or for `precision` a matrix.
    shape, scale
        The prior of σ².
    nested
        If true, the models are the first 1, 2, … columns, with the others' coefficients at zero. `ic.gibbs`
        averages over them, and `ic.mdl` picks one and is Gibbs within it.
    prior
        Weights of the nested models. By default the first k columns have weight ∝ 1/((k+1) ln²(k+1)).
    """

    posterior_type = RegressionPosterior
    plain = True

    def __init__(
        self,
        X: Any,
        *,
        mean: Any = None,
        precision: Any = None,
        shape: float | None = None,
        scale: float | None = None,
        nested: bool = False,
        prior: Any = None,
    ) -> None:
        self.X = checked_design(X)
        d = self.X.shape[1]
        self.columns = saveable(X.columns) if isinstance(X, pd.DataFrame) else np.arange(d)
        self._rows = pd.Series(index=labels) if (labels := checks.row_labels(X)) is not None else None
        given = {"mean": mean, "precision": precision, "shape": shape, "scale": scale}
        stated = {name: value for name, value in given.items() if value is not None}
        # None where the prior is stated; otherwise what `scaled_prior` gives, once there are data.
        self.scaled: dict[str, np.ndarray] | None = None if stated else {}
        mean, precision, shape, scale = (FIXED | stated).values()
        mean, precision = checks.finite(mean, "mean"), checks.finite(precision, "precision")
        if mean.shape not in ((), (d,)) or precision.shape not in ((), (d,), (d, d)):
            raise ValueError(f"mean and precision must be numbers or match the {d} columns of X.")
        self.mean = np.broadcast_to(mean, d)
        precision = precision if precision.ndim == 2 else np.diag(np.broadcast_to(precision, d))
        if not np.allclose(precision, precision.T) or np.linalg.eigvalsh(precision)[0] <= 0:
            raise ValueError("precision must be symmetric and positive definite.")
        if nested and (precision != np.diag(np.diag(precision))).any() and self.mean.any():
            raise ValueError("Nested models need a diagonal precision or a zero mean.")
        if prior is not None and not nested:
            raise ValueError("prior weighs the nested models, so it needs nested=True.")
        self.root = cholesky(precision)
        self.shape = checks.positive(shape, "shape")
        self.scale = checks.positive(scale, "scale")
        self.sizes = np.arange(1, d + 1) if nested else np.array([d])
        default = 1 / ((self.sizes + 1) * np.log(self.sizes + 1) ** 2)
        self.log_prior = priors.log_prior(default if prior is None else prior, None, self.sizes)
        self.arguments = {"mean": _compact(mean), "precision": _compact(precision), "shape": self.shape}
        self.arguments |= {"scale": self.scale, "nested": bool(nested)}
        self.arguments["prior"] = None if prior is None else softmax(self.log_prior)

    def rows(self) -> np.ndarray:
        if not len(self.X):
            raise Unsupported("This fit's X was too large to store on it. Pass the model, or new rows as data=.")
        return self.X

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        checks.same_order(X=self._rows, data=data)
        y, weights = checks.sample(data, data_weights, nan_policy)
        present = np.isfinite(checks.floats(data, "data")).ravel()
        if present.size != len(self.X):
            raise ValueError(
                f"data must have one response for each of the {len(self.X)} rows of X, but has {present.size}."
            )
        if self.scaled is None:
            return RegressionProblem(self, self.X[present], y, weights)
        counted = np.ones(y.size) if weights is None or not weights.any() else weights
        size = Observations.of(counted, y.size, reading(counted)).size
        found = scaled_prior(self.X[present], y, counted, size, self.arguments["nested"])
        return RegressionProblem(self._with_prior(found), self.X[present], y, weights)

    def _with_prior(self, scaled: dict[str, np.ndarray] | None) -> "LinearRegression":
        other = copy.copy(self)
        other.scaled = scaled
        if scaled:
            other.mean, other.root = scaled["mean"], scaled["root"]
            other.shape, other.scale = SHAPE, float(scaled["scale"])
        return other

    def with_covariates(self, X: Any) -> "LinearRegression":
        other = copy.copy(self)
        other.X, other._rows = by_name(X, self.columns), None
        return other

    def settings(self) -> Settings:
        return {**self.arguments, "scaled": self.scaled, "columns": self.columns, "X": fingerprint(self.X)}

    def bound(self, origin: Origin) -> Model:
        stored, frame = origin.settings, pd.DataFrame(self.X, columns=self.columns, copy=False)
        if not stored:
            # Format version 1 kept only the columns, and its default prior was the fixed one.
            arranged = self._with_prior(None)
            arranged.columns = origin.data.coords.get("column", self.columns)
            return arranged.with_covariates(frame)
        own = self.rebuilt(origin).with_covariates(frame)
        new_rows = fingerprint(own.X) != stored["X"]
        if (own.scaled is None) != (self.scaled is None) and not (new_rows and self.scaled is not None):
            raise other_model("one has a stated prior, and the other the default one.")
        unstated = [name for name, default in DEFAULTS.items() if same(default, self.arguments[name])]
        require_same(stored, self.arguments, "columns", "X", "scaled", *(unstated if new_rows else ()))
        return own

    @classmethod
    def rebuilt(cls, origin: Origin) -> "LinearRegression":
        columns = origin.settings["columns"]
        model = cls(np.ones((1, columns.size)), **{name: origin.settings[name] for name in DEFAULTS})
        model.X, model.columns = origin.data.constant.get("X", np.empty((0, columns.size))), columns
        return model._with_prior(origin.settings["scaled"])

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        if data is None and "X" in origin.data.constant:
            return RegressionProblem(self, origin.data.constant["X"], origin.x(), origin.weights())
        if fingerprint(self.rows()) != origin.settings.get("X", fingerprint(self.X)):
            raise ValueError("The model's X differs from the one that the fit was made on. Pass the fit's own model.")
        return super().recall(origin, data)
