"""Conjugate linear regression, on fixed or nested columns.

One Cholesky factor serves every nested model, because a leading block of the factor is the factor of the leading
block. SafeBayes and leave-one-out change it by one observation at a time.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import cholesky, solve_triangular
from scipy.special import digamma, gammaln, softmax

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.classes import priors
from infocomp.classes.exact import KEPT_SCORES, ExactProblem
from infocomp.core import two_stage
from infocomp.core.arrays import Detail, Draws, LeftOut, Listing, saveable
from infocomp.core.model import Binding, Model, Posterior, Problem
from infocomp.core.origin import DATA_LIMIT, Data, DataRecord, Origin, Settings, require_same, same
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.laws.base import Law
from infocomp.numerics.fingerprint import fingerprint
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, log_gamma, logsumexp

# A fit keeps X up to this many numbers.
DESIGN_LIMIT = 10 * DATA_LIMIT
DEFAULTS = {"mean": 0.0, "precision": 1.0, "shape": 1.0, "scale": 1.0, "nested": False, "prior": None}
MAX_COLUMNS = 5000


def _design(X: Any) -> np.ndarray:
    matrix = checks.finite(X, "X")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"X must be observations × columns and not empty, but its shape is {matrix.shape}.")
    checks.count(matrix.shape[1], "The number of columns", most=MAX_COLUMNS)
    return matrix.copy()


def _by_name(X: Any, columns: np.ndarray) -> np.ndarray:
    """Named columns are read by name if the fit's have names too, and anything else by position."""
    if isinstance(X, Mapping):
        X = next(iter(X.values())) if len(X) == 1 and columns.dtype.kind not in "UO" else pd.DataFrame(X)
    if isinstance(X, pd.DataFrame) and columns.dtype.kind in "UO":
        names = pd.Index(saveable(X.columns))
        if names.is_unique and not pd.api.types.is_numeric_dtype(names):
            if (places := names.get_indexer(columns)).min() < 0:
                raise ValueError(f"The new rows have no column {str(columns[places.argmin()])!r}.")
            X = X.iloc[:, places]
    matrix = _design(X)
    if matrix.shape[1] != columns.size:
        raise ValueError(f"The fit has {columns.size} columns, but X has {matrix.shape[1]}.")
    return matrix


def _compact(values: np.ndarray) -> Any:
    """A diagonal matrix as its diagonal, and a constant vector as its value."""
    if values.ndim == 2 and np.count_nonzero(values) == np.count_nonzero(np.diag(values)):
        values = np.diag(values)
    return values if values.ndim == 2 or np.ptp(values) else values.flat[0]


@dataclass(frozen=True)
class Conjugate(Detail):
    """See `_State`."""

    factor: Annotated[np.ndarray, "row:", "column:"]
    shape: float


@dataclass(eq=False, kw_only=True)
class RegressionPosterior(Posterior["LinearRegression", "RegressionProblem"]):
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
        state = _State(self.model, self.conjugate.factor, self.conjugate.shape)
        mean, leverage = state.at(self.model.rows() if X is None else _by_name(X, self.model.columns))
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


class LinearRegression(Model):
    """y ~ N(Xb, σ²) with b ~ N(mean, σ²·precision⁻¹) and σ² ~ InverseGamma(shape, scale), solved exactly.

    The estimators take y as their data. No intercept is added: give X a column of ones.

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
        mean: Any = 0.0,
        precision: Any = 1.0,
        shape: float = 1.0,
        scale: float = 1.0,
        nested: bool = False,
        prior: Any = None,
    ) -> None:
        self.X = _design(X)
        d = self.X.shape[1]
        self.columns = saveable(X.columns) if isinstance(X, pd.DataFrame) else np.arange(d)
        self._rows = pd.Series(index=labels) if (labels := checks.row_labels(X)) is not None else None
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
        return RegressionProblem(self, self.X[present], y, weights)

    def with_covariates(self, X: Any) -> "LinearRegression":
        other = copy.copy(self)
        other.X, other._rows = _by_name(X, self.columns), None
        return other

    def settings(self) -> Settings:
        return {**self.arguments, "columns": self.columns, "X": fingerprint(self.X)}

    def bound(self, origin: Origin) -> Model:
        stored, frame = origin.settings, pd.DataFrame(self.X, columns=self.columns, copy=False)
        if not stored:
            # Format version 1 kept only the columns.
            arranged = copy.copy(self)
            arranged.columns = origin.data.coords.get("column", self.columns)
            return arranged.with_covariates(frame)
        if same({name: stored[name] for name in [*self.arguments, "columns"]}, self.settings()):
            return self
        own = self.rebuilt(origin).with_covariates(frame)
        unstated = [name for name, default in DEFAULTS.items() if same(default, self.arguments[name])]
        require_same(stored, self.arguments, "columns", "X", *(unstated if fingerprint(own.X) != stored["X"] else ()))
        return own

    @classmethod
    def rebuilt(cls, origin: Origin) -> "LinearRegression":
        columns = origin.settings["columns"]
        model = cls(np.ones((1, columns.size)), **{name: origin.settings[name] for name in DEFAULTS})
        model.X, model.columns = origin.data.constant.get("X", np.empty((0, columns.size))), columns
        return model

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        if data is None and "X" in origin.data.constant:
            return RegressionProblem(self, origin.data.constant["X"], origin.x(), origin.weights())
        if fingerprint(self.rows()) != origin.settings.get("X", fingerprint(self.X)):
            raise ValueError("The model's X differs from the one that the fit was made on. Pass the fit's own model.")
        return super().recall(origin, data)


@dataclass
class _State:
    """The posterior of every nested model. `factor` is upper triangular, from the QR of prior and data with y last."""

    model: LinearRegression
    factor: np.ndarray
    shape: float

    def __post_init__(self) -> None:
        self.root, self.projection, self.sizes = self.factor[:-1, :-1], self.factor[:-1, -1], self.model.sizes
        self.log_det = np.cumsum(np.log(np.abs(np.diag(self.root))))[self.sizes - 1]
        unexplained = np.cumsum(self.factor[::-1, -1] ** 2)[::-1]
        # The prior means of the columns that a model leaves out are no part of its misfit.
        left_out = np.r_[np.cumsum((self.model.root @ self.model.mean)[::-1] ** 2)[::-1], 0.0]
        self.scale = self.model.scale + (unexplained - left_out)[self.sizes] / 2

    def at(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean response and the leverage xᵀΛ⁻¹x: rows × models."""
        z = solve_triangular(self.root, X.T, trans="T", check_finite=False).T
        return np.cumsum(z * self.projection, axis=1)[:, self.sizes - 1], np.cumsum(z * z, axis=1)[:, self.sizes - 1]

    def log_z(self) -> np.ndarray:
        return _log_z(self.model, self.log_det, self.shape, self.scale)


def _log_z(model: LinearRegression, log_det: np.ndarray, shape: Any, scale: np.ndarray) -> np.ndarray:
    """Of each nested model, from the log determinant of its posterior's factor, its shape and its scale."""
    prior = np.cumsum(np.log(np.diag(model.root)))[model.sizes - 1] + model.shape * np.log(model.scale)
    posterior = log_det + shape * np.log(scale) + (shape - model.shape) * np.log(2 * np.pi)
    return prior - posterior + gammaln(shape) - gammaln(model.shape)


def _expected(residual: Any, leverage: Any, shape: Any, scale: np.ndarray) -> np.ndarray:
    """The posterior mean of one observation's log-likelihood."""
    return -(np.log(2 * np.pi * scale) - digamma(shape) + shape / scale * residual**2 + leverage) / 2


def _student(residual: np.ndarray, leverage: np.ndarray, shape: Any, scale: np.ndarray) -> np.ndarray:
    """Its log predictive density."""
    spread, constant = 2 * scale * (1 + leverage), gammaln(shape + 0.5) - gammaln(shape)
    return constant - np.log(np.pi * spread) / 2 - (shape + 0.5) * np.log1p(residual**2 / spread)


class RegressionProblem(ExactProblem):
    model: LinearRegression

    def __init__(self, model: LinearRegression, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        self.model, self.X, self.x, self.weights = model, X, y, weights
        self.record = DataRecord.of(y, weights, "density")
        self._prior = np.r_[np.c_[model.root, model.root @ model.mean], np.zeros((1, X.shape[1] + 1))]
        self._data = np.linalg.qr(np.c_[X, y] * np.sqrt(self.point_weights)[:, None], mode="r")

    def weighted(self, weights: np.ndarray) -> "RegressionProblem":
        return RegressionProblem(self.model, self.X, self.x, weights)

    def data(self) -> Data:
        constant = {"X": self.X} if self.X.size <= DESIGN_LIMIT else {}
        labels = {"dims": {"X": ["x_dim_0", "column"]}, "coords": {"column": self.model.columns}}
        return Data.of(self.x, self.weights, constant=constant, **labels)

    def _state(self, lam: float) -> _State:
        factor = np.linalg.qr(np.r_[self._prior, self._data / np.sqrt(lam)], mode="r")
        return _State(self.model, factor, self.model.shape + self.point_weights.sum() / lam / 2)

    def _solve(self, lam: float, estimator: str) -> tuple[_State, np.ndarray, Complexity]:
        state, n = self._state(lam), self.point_weights.sum()
        mean, leverage = state.at(self._data[:, :-1])
        misfit = np.sqrt(((self._data[:, -1:] - mean) ** 2).sum(axis=0))
        mean_log_lik = _expected(misfit, leverage.sum(axis=0), state.shape, state.scale)
        mean_log_lik += (n - 1) * _expected(0.0, 0.0, state.shape, state.scale)
        kl = mean_log_lik / lam - state.log_z()
        return state, *two_stage.RULES[estimator](lam, self.model.log_prior, mean_log_lik, kl)

    def _draw(self, state: _State, log_weights: np.ndarray, run: Run) -> dict[str, np.ndarray]:
        which = choose(log_weights, run.size, run.rng)
        sigma = np.exp((np.log(state.scale[which]) - log_gamma(np.full(run.size, state.shape), run.rng)) / 2)
        z = state.projection + sigma[:, None] * run.rng.standard_normal((run.size, len(state.root)))
        z[np.arange(len(state.root)) >= state.sizes[which, None]] = 0.0
        draws = {"coefficients": solve_triangular(state.root, z.T, check_finite=False).T, "sigma": sigma}
        return draws | ({"columns": state.sizes[which]} if state.sizes.size > 1 else {})

    def solved(self, lam: float, estimator: str, run: Run) -> Posterior:
        state, log_weights, complexity = self._solve(lam, estimator)
        draws, n = self._draw(state, log_weights, run), self.point_weights.sum()
        misfit = ((self._data[:, -1] - draws["coefficients"] @ self._data[:, :-1].T) ** 2).sum(axis=1)
        log_lik = -n * np.log(np.sqrt(2 * np.pi) * draws["sigma"]) - misfit / (2 * draws["sigma"] ** 2)
        offset = log_weights - self.model.log_prior - state.log_z()
        log_w = log_lik / lam + offset[draws["columns"] - 1 if "columns" in draws else 0]
        labelled = Draws(draws, run.chains, {"coefficients": ["column"]}, {"column": self.model.columns})
        listing, conjugate = (
            Listing(state.sizes, self.model.log_prior, log_weights),
            Conjugate(state.factor, state.shape),
        )
        return RegressionPosterior(
            self, complexity, labelled, log_lik, log_w, method="conjugate", listing=listing, conjugate=conjugate
        )

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut:
        (state, log_weights, _), scores = self._solve(lam, estimator), []
        for rows in blocks(self.record.n, self.X.shape[1]):
            mean, leverage = state.at(self.X[rows])
            residual, power = self.x[rows, None] - mean, self.point_weights[rows, None] / lam
            # Sherman and Morrison's formula takes the observation out again.
            kept = 1 - power * leverage
            shape, scale = state.shape - power / 2, state.scale - power * residual**2 / kept / 2
            joint = self.model.log_prior + _log_z(self.model, state.log_det + np.log(kept) / 2, shape, scale)
            elpd, log_z = two_stage.predict(joint, _student(residual / kept, leverage / kept, shape, scale), estimator)
            lppd = logsumexp(log_weights + _student(residual, leverage, state.shape, state.scale), axis=1)
            scores.append([elpd, lppd, log_z])
        return LeftOut(*np.concatenate(scores, axis=1))

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> Sequence[np.ndarray]:
        from infocomp.numerics.updates import rank_one_history

        model, power = self.model, self.point_weights[order] / lam
        rows = np.c_[self.X, self.x][order]
        history = rank_one_history(self._prior.copy(), rows, power)
        mean, leverage, unexplained, log_det = (values[:, model.sizes - 1] for values in history)
        shape = (model.shape + (np.cumsum(power) - power) / 2)[:, None]
        scale, residual = model.scale + (unexplained - unexplained[0]) / 2, rows[:, -1:] - mean
        joint = model.log_prior + _log_z(model, log_det, shape, scale)
        if loss != "i-log":
            each = (_expected if loss == "r-log" else _student)(residual, leverage, shape, scale)
            score, log_z = two_stage.predict(joint, each, loss)
            return -score, log_z
        weights = softmax(joint, axis=1)
        with np.errstate(divide="ignore"):
            variance = (weights * scale).sum(axis=1) / np.maximum(shape[:, 0] - 1, 0)
        losses = (np.log(2 * np.pi * variance) + (weights * residual).sum(axis=1) ** 2 / variance) / 2
        return losses, logsumexp(joint, axis=1)

    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """For the coefficients and ln σ², as a PyMC model of the same form has them."""
        (n, d), total = self.X.shape, self.point_weights.sum()
        if self.model.sizes.size > 1 or n <= d + 1 or np.linalg.matrix_rank(self._data[:, :-1]) < d:
            raise Unsupported('method="fisher" needs fixed, independent columns, and more rows than parameters.')
        residual = self.x - self.X @ solve_triangular(self._data[:d, :d], self._data[:d, d])
        variance = self.point_weights @ residual**2 / total
        hessian = np.zeros((d + 1, d + 1))
        hessian[:d, :d] = self._data[:, :d].T @ self._data[:, :d] / variance
        hessian[d, d] = total / 2
        return hessian, np.c_[self.X * residual[:, None] / variance, (residual**2 / variance - 1) / 2]
