"""A regression with its responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import softmax

from infocomp.checks import Unsupported
from infocomp.classes.exact import ExactProblem
from infocomp.classes.regression.conjugate import State, expected_log_lik, log_normaliser, log_predictive
from infocomp.classes.regression.posterior import Conjugate, RegressionPosterior
from infocomp.classes.regression.scaled import NOTE
from infocomp.core import two_stage
from infocomp.core.arrays import Draws, LeftOut, Listing
from infocomp.core.model import Posterior
from infocomp.core.origin import DATA_LIMIT, Data, DataRecord
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, log_gamma, logsumexp

# A fit keeps X up to this many numbers.
DESIGN_LIMIT = 10 * DATA_LIMIT


class RegressionProblem(ExactProblem):
    model: Any

    def __init__(self, model: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        self.model, self.X, self.x, self.weights = model, X, y, weights
        self.record = DataRecord.of(y, weights, "density", prior_uses_data=NOTE if model.scaled else "")
        self._prior = np.r_[np.c_[model.root, model.root @ model.mean], np.zeros((1, X.shape[1] + 1))]
        self._data = np.linalg.qr(np.c_[X, y] * np.sqrt(self.point_weights)[:, None], mode="r")

    def weighted(self, weights: np.ndarray) -> "RegressionProblem":
        return RegressionProblem(self.model, self.X, self.x, weights)

    def data(self) -> Data:
        constant = {"X": self.X} if self.X.size <= DESIGN_LIMIT else {}
        labels = {"dims": {"X": ["x_dim_0", "column"]}, "coords": {"column": self.model.columns}}
        return Data.of(self.x, self.weights, constant=constant, **labels)

    def _state(self, lam: float) -> State:
        factor = np.linalg.qr(np.r_[self._prior, self._data / np.sqrt(lam)], mode="r")
        return State(self.model, factor, self.model.shape + self.point_weights.sum() / lam / 2)

    def _solve(self, lam: float, estimator: str) -> tuple[State, np.ndarray, Complexity]:
        state, n = self._state(lam), self.point_weights.sum()
        mean, leverage = state.at(self._data[:, :-1])
        misfit = np.sqrt(((self._data[:, -1:] - mean) ** 2).sum(axis=0))
        mean_log_lik = expected_log_lik(misfit, leverage.sum(axis=0), state.shape, state.scale)
        mean_log_lik += (n - 1) * expected_log_lik(0.0, 0.0, state.shape, state.scale)
        kl = mean_log_lik / lam - state.log_z()
        return state, *two_stage.RULES[estimator](lam, self.model.log_prior, mean_log_lik, kl)

    def _draw(self, state: State, log_weights: np.ndarray, run: Run) -> dict[str, np.ndarray]:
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
            residual, power = self.x[rows, None] - mean, self.observations.each[rows, None] / lam
            # Sherman and Morrison's formula takes the observation out again.
            kept = 1 - power * leverage
            shape, scale = state.shape - power / 2, state.scale - power * residual**2 / kept / 2
            joint = self.model.log_prior + log_normaliser(self.model, state.log_det + np.log(kept) / 2, shape, scale)
            elpd, log_z = two_stage.predict(
                joint, log_predictive(residual / kept, leverage / kept, shape, scale), estimator
            )
            lppd = logsumexp(log_weights + log_predictive(residual, leverage, state.shape, state.scale), axis=1)
            scores.append([elpd, lppd, log_z])
        return LeftOut(*np.concatenate(scores, axis=1))

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> Sequence[np.ndarray]:
        from infocomp.numerics.updates import rank_one_history

        model, power = self.model, self.observations.each[order] / lam
        rows = np.c_[self.X, self.x][order]
        history = rank_one_history(self._prior.copy(), rows, power)
        mean, leverage, unexplained, log_det = (values[:, model.sizes - 1] for values in history)
        shape = (model.shape + (np.cumsum(power) - power) / 2)[:, None]
        scale, residual = model.scale + (unexplained - unexplained[0]) / 2, rows[:, -1:] - mean
        joint = model.log_prior + log_normaliser(model, log_det, shape, scale)
        if loss != "i-log":
            each = (expected_log_lik if loss == "r-log" else log_predictive)(residual, leverage, shape, scale)
            score, log_z = two_stage.predict(joint, each, loss)
            return -score, log_z
        weights = softmax(joint, axis=1)
        with np.errstate(divide="ignore"):
            variance = (weights * scale).sum(axis=1) / np.maximum(shape[:, 0] - 1, 0)
        losses = (np.log(2 * np.pi * variance) + (weights * residual).sum(axis=1) ** 2 / variance) / 2
        return losses, logsumexp(joint, axis=1)

    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """For the coefficients and ln σ², as a PyMC model of the same form has them."""
        n, d, total = self.record.size, self.X.shape[1], self.point_weights.sum()
        if self.model.sizes.size > 1 or n <= d + 1 or np.linalg.matrix_rank(self._data[:, :-1]) < d:
            raise Unsupported('method="fisher" needs fixed, independent columns, and more rows than parameters.')
        residual = self.x - self.X @ solve_triangular(self._data[:d, :d], self._data[:d, d])
        variance = self.point_weights @ residual**2 / total
        hessian = np.zeros((d + 1, d + 1))
        hessian[:d, :d] = self._data[:, :d].T @ self._data[:, :d] / variance
        hessian[d, d] = total / 2
        return hessian, np.c_[self.X * residual[:, None] / variance, (residual**2 / variance - 1) / 2]
