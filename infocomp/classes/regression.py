"""Conjugate linear regression, on fixed or nested columns.

One Cholesky factor serves every nested model, because a leading block of the factor is the factor of the leading
block. SafeBayes and leave-one-out change it by one observation at a time.
"""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import cholesky, solve_triangular
from scipy.special import digamma, gammaln

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.classes import priors, two_stage
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, log_gamma, logsumexp, normalised, times
from infocomp.protocol import ExactProblem, Model, Problem, Run, record
from infocomp.quantities import Complexity
from infocomp.result import Estimate, Groups

if TYPE_CHECKING:
    from infocomp.laws.base import Law

MAX_COLUMNS = 5000


def _design(X: Any) -> np.ndarray:
    matrix = checks.finite(X, "X")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"X must be observations × columns and not empty, but its shape is {matrix.shape}.")
    checks.count(matrix.shape[1], "The number of columns", most=MAX_COLUMNS)
    return matrix.copy()


def _by_name(X: Any, columns: np.ndarray) -> np.ndarray:
    """A data frame that has all the named columns is read by name, and anything else by position."""
    if isinstance(X, pd.DataFrame) and columns.dtype.kind in "UO":
        names = pd.Index(result.saveable(X.columns))
        if names.is_unique and (places := names.get_indexer(columns)).min() >= 0:
            return _design(X.iloc[:, places])
    return _design(X)


class LinearRegression(Model):
    """y ~ N(Xb, σ²) with b ~ N(mean, σ²·precision⁻¹) and σ² ~ InverseGamma(shape, scale), solved exactly.

    The estimators take y as their data. No intercept is added: give X a column of ones.

    Parameters
    ----------
    X
        Observations × columns. New rows in a data frame are matched to a fit by their columns' names.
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

    reads = ("weights", "conjugate")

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
        self.columns = result.saveable(X.columns) if isinstance(X, pd.DataFrame) else np.arange(d)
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

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> "RegressionProblem":
        checks.same_order(X=self._rows, data=data)
        y, weights = checks.sample(data, data_weights, nan_policy)
        present = np.isfinite(checks.floats(data, "data")).ravel()
        if present.size != len(self.X):
            raise ValueError(
                f"data must have one response for each of the {len(self.X)} rows of X, but has {present.size}."
            )
        return RegressionProblem(self, self.X[present], y, weights)

    def with_covariates(self, X: Any) -> "LinearRegression":
        """The same prior, on other rows."""
        other = copy.copy(self)
        other.X, other._rows = _by_name(X, self.columns), None
        if other.X.shape[1] != self.X.shape[1]:
            raise ValueError(f"The model has {self.X.shape[1]} columns, but these covariates have {other.X.shape[1]}.")
        return other

    def recall(self, fit: xr.DataTree) -> Problem:
        if "constant_data" not in fit.children:
            return super().recall(fit)
        return RegressionProblem(self, fit["constant_data"]["X"].values, *self.stored_data(fit))

    def _design_of(self, fit: Groups, X: Any = None) -> np.ndarray:
        """X, or this model's own, with the fit's columns in the fit's order."""
        columns = fit["posterior"]["column"].values
        matrix = _by_name(pd.DataFrame(self.X, columns=self.columns, copy=False) if X is None else X, columns)
        if matrix.shape[1] != columns.size:
            raise ValueError(f"The fit has {columns.size} columns, but X has {matrix.shape[1]}.")
        return matrix

    def members(self, fit: Groups, X: np.ndarray | None = None) -> "Law":
        from scipy import stats

        from infocomp.laws.families import Family

        mean = result.stacked(fit, "posterior", "coefficients") @ (self._design_of(fit) if X is None else X).T
        return Family(stats.norm, loc=mean, scale=result.stacked(fit, "posterior", "sigma")[:, None])

    def predictive(self, fit: Groups, X: Any = None, **which: Any) -> Any:
        """Exact Student t's at the rows of this model's X. For new rows, pass a model made with them."""
        from scipy import stats

        from infocomp.laws.families import Family
        from infocomp.laws.mixture import Mixture

        stored, X = fit["conjugate"], self._design_of(fit, X)
        state = _State(self, stored["factor"].values, float(stored["shape"]), fit["weights"]["member"].values)
        mean, leverage = state.at(X)
        scale = np.sqrt(state.scale / state.shape * (1 + leverage))
        return Mixture(
            Family(stats.t, df=2 * state.shape, loc=mean.T, scale=scale.T), fit["weights"]["log_weight"].values
        )

    def held_out(self, fit: Groups, data: Any) -> np.ndarray:
        if not isinstance(data, tuple) or len(data) != 2:
            raise TypeError("For LinearRegression, test_data is a pair (X, y).")
        checks.same_order(X=data[0], y=data[1])
        return self.predictive(fit, data[0]).log_density(checks.test_sample(data[1]))


@dataclass
class _State:
    """The posterior of every nested model. `factor` is upper triangular, from the QR of prior and data with y last."""

    model: LinearRegression
    factor: np.ndarray
    shape: float
    sizes: np.ndarray

    def __post_init__(self) -> None:
        self.root, self.projection = self.factor[:-1, :-1], self.factor[:-1, -1]
        unexplained = np.cumsum(self.factor[::-1, -1] ** 2)[::-1]
        # The prior means of the columns that a model leaves out are no part of its misfit.
        left_out = np.r_[np.cumsum((self.model.root @ self.model.mean)[::-1] ** 2)[::-1], 0.0]
        self.scale = self.model.scale + (unexplained - left_out)[self.sizes] / 2

    def at(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean response and the leverage xᵀΛ⁻¹x: rows × models."""
        z = solve_triangular(self.root, X.T, trans="T", check_finite=False).T
        return np.cumsum(z * self.projection, axis=1)[:, self.sizes - 1], np.cumsum(z * z, axis=1)[:, self.sizes - 1]

    def log_z(self, tempered_n: float) -> np.ndarray:
        model = self.model
        log_det = np.cumsum(np.log(np.diag(model.root) / np.abs(np.diag(self.root))))[self.sizes - 1]
        normalisers = model.shape * np.log(model.scale) - self.shape * np.log(self.scale)
        return log_det + normalisers + gammaln(self.shape) - gammaln(model.shape) - tempered_n / 2 * np.log(2 * np.pi)

    def expected(self, residual: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """The posterior mean of one observation's log-likelihood."""
        return (
            -(np.log(2 * np.pi * self.scale) - digamma(self.shape) + self.shape / self.scale * residual**2 + leverage)
            / 2
        )


def _student(residual: np.ndarray, leverage: np.ndarray, shape: Any, scale: np.ndarray) -> np.ndarray:
    spread = 2 * scale * (1 + leverage)
    return (
        gammaln(shape + 0.5)
        - gammaln(shape)
        - np.log(np.pi * spread) / 2
        - (shape + 0.5) * np.log1p(residual**2 / spread)
    )


class RegressionProblem(ExactProblem):
    model: LinearRegression

    def __init__(self, model: LinearRegression, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        self.model, self.X, self.x, self.weights = model, X, y, weights
        self.record = record(y, weights, "density")
        self._prior = np.r_[np.c_[model.root, model.root @ model.mean], np.zeros((1, X.shape[1] + 1))]
        self._data = np.linalg.qr(np.c_[X, y] * np.sqrt(self.point_weights)[:, None], mode="r")

    def weighted(self, weights: np.ndarray) -> "RegressionProblem":
        return RegressionProblem(self.model, self.X, self.x, weights)

    def data_groups(self) -> dict[str, xr.Dataset]:
        groups = super().data_groups()
        if groups and self.X.size <= 10 * result.DATA_LIMIT:
            groups["constant_data"] = result.labelled(
                {"X": self.X}, {"X": ["x_dim_0", "column"]}, {"column": self.model.columns}
            )
        return groups

    def _state(self, lam: float) -> _State:
        factor = np.linalg.qr(np.r_[self._prior, self._data / np.sqrt(lam)], mode="r")
        return _State(self.model, factor, self.model.shape + self.point_weights.sum() / lam / 2, self.model.sizes)

    def _solve(self, lam: float, estimator: str) -> tuple[_State, np.ndarray, Complexity]:
        state, n = self._state(lam), self.point_weights.sum()
        mean, leverage = state.at(self._data[:, :-1])
        misfit = np.sqrt(((self._data[:, -1:] - mean) ** 2).sum(axis=0))
        mean_log_lik = state.expected(misfit, leverage.sum(axis=0)) + (n - 1) * state.expected(0 * misfit, 0 * misfit)
        kl = mean_log_lik / lam - state.log_z(n / lam)
        return state, *two_stage.RULES[estimator](lam, self.model.log_prior, mean_log_lik, kl)

    def _draw(self, state: _State, log_weights: np.ndarray, run: Run) -> dict[str, np.ndarray]:
        which = choose(log_weights, run.size, run.rng)
        sigma = np.exp((np.log(state.scale[which]) - log_gamma(np.full(run.size, state.shape), run.rng)) / 2)
        z = state.projection + sigma[:, None] * run.rng.standard_normal((run.size, len(state.root)))
        z[np.arange(len(state.root)) >= state.sizes[which, None]] = 0.0
        draws = {"coefficients": solve_triangular(state.root, z.T, check_finite=False).T, "sigma": sigma}
        return draws | ({"columns": state.sizes[which]} if state.sizes.size > 1 else {})

    def solved(self, lam: float, estimator: str, run: Run) -> Estimate:
        state, log_weights, complexity = self._solve(lam, estimator)
        draws, n = self._draw(state, log_weights, run), self.point_weights.sum()
        misfit = ((self._data[:, -1] - draws["coefficients"] @ self._data[:, :-1].T) ** 2).sum(axis=1)
        log_lik = -n * np.log(np.sqrt(2 * np.pi) * draws["sigma"]) - misfit / (2 * draws["sigma"] ** 2)
        offset = log_weights - self.model.log_prior - state.log_z(n / lam)
        log_w = log_lik / lam + offset[draws["columns"] - 1 if "columns" in draws else 0]
        groups = {
            "posterior": result.draws_group(
                draws, run.chains, {"coefficients": ["column"]}, {"column": self.model.columns}
            ),
            "information": result.information(log_lik, log_w, run.chains),
            "weights": result.weights_group(log_weights, self.model.log_prior, state.sizes),
            "conjugate": xr.Dataset({"factor": (("row:", "column:"), state.factor), "shape": state.shape}),
        }
        return Estimate(complexity, "conjugate", groups)

    def complexity(self, lam: float, run: Run) -> Complexity:
        return self._solve(lam, "gibbs")[2]

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        return self.model.members(fit, self.X[rows]).log_density(self.x[rows])

    def coordinates(self, refit: Groups) -> np.ndarray:
        return np.c_[
            result.stacked(refit, "posterior", "coefficients"), np.log(result.stacked(refit, "posterior", "sigma"))
        ]

    def leave_one_out(self, lam: float, estimator: str) -> tuple[np.ndarray, np.ndarray]:
        state, log_weights, _ = self._solve(lam, estimator)
        joint, scores = self.model.log_prior + state.log_z(0.0), []
        for rows in blocks(self.record.n, self.X.shape[1]):
            mean, leverage = state.at(self.X[rows])
            residual, power = self.x[rows, None] - mean, self.point_weights[rows, None] / lam
            # Sherman and Morrison's formula takes the observation out again.
            kept = 1 - power * leverage
            shape, scale = state.shape - power / 2, state.scale - power * residual**2 / kept / 2
            without = joint - np.log(kept) / 2 + state.shape * np.log(state.scale) - shape * np.log(scale)
            if estimator == "mdl":
                without = np.where(without == without.max(axis=1, keepdims=True), 0.0, -np.inf)
            elpd = logsumexp(
                normalised(without, axis=1) + _student(residual / kept, leverage / kept, shape, scale), axis=1
            )
            scores.append(
                [elpd, logsumexp(log_weights + _student(residual, leverage, state.shape, state.scale), axis=1)]
            )
        return tuple(np.concatenate(scores, axis=1))

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> np.ndarray:
        from infocomp.numerics.updates import rank_one_history

        model, power = self.model, self.point_weights[order] / lam
        rows = np.c_[self.X, self.x][order]
        mean, leverage, unexplained, log_det = (
            a[:, model.sizes - 1] for a in rank_one_history(self._prior.copy(), rows, power)
        )
        shape = (model.shape + (np.cumsum(power) - power) / 2)[:, None]
        scale = model.scale + (unexplained - unexplained[0]) / 2
        log_weights = normalised(model.log_prior - (log_det - log_det[0]) - shape * np.log(scale), axis=1)
        weights, residual = np.exp(log_weights), rows[:, -1:] - mean
        if loss == "predictive":
            return -logsumexp(log_weights + _student(residual, leverage, shape, scale), axis=1)
        if loss == "r-log":
            each = np.log(2 * np.pi * scale) - digamma(shape) + shape / scale * residual**2 + leverage
            return times(weights, each).sum(axis=1) / 2
        with np.errstate(divide="ignore"):
            variance = (weights * scale).sum(axis=1) / np.maximum(shape[:, 0] - 1, 0)
        return (np.log(2 * np.pi * variance) + (weights * residual).sum(axis=1) ** 2 / variance) / 2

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

    def log_prior(self, fit: Groups) -> np.ndarray:
        model = self.model
        b, sigma = (result.stacked(fit, "posterior", name) for name in ("coefficients", "sigma"))
        size = result.stacked(fit, "posterior", "columns") if model.sizes.size > 1 else np.full(len(b), model.sizes[0])
        z = np.where(np.arange(b.shape[1]) < size[:, None], b - model.mean, 0.0) @ model.root.T
        constant = (
            np.cumsum(np.log(np.diag(model.root) / np.sqrt(2 * np.pi)))[size - 1]
            + model.log_prior[size - model.sizes[0]]
        )
        return (
            constant - (size + 2 * model.shape + 2) * np.log(sigma) - ((z * z).sum(axis=1) / 2 + model.scale) / sigma**2
        )
