"""A finite list of distributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.classes import priors
from infocomp.classes.finite import FiniteModel, FiniteProblem
from infocomp.core.arrays import saveable
from infocomp.core.model import Model, Problem
from infocomp.core.origin import DATA_LIMIT, Data, DataRecord, Origin, Settings, require_same
from infocomp.inputs import as_law
from infocomp.laws.base import Law
from infocomp.laws.families import stack
from infocomp.numerics.fingerprint import fingerprint


class Candidates(FiniteModel):
    """A finite class of fully specified distributions, with exact Gibbs weights and two-part MDL.

    Parameters
    ----------
    members
        A list or dict of SciPy distributions, PyMC distributions (``pm.Normal.dist(0, 1)``) or probability
        vectors; or one distribution with array parameters, which is far faster for large classes.
    prior
        A weight for each member, as a list or by name. Weights are normalised. By default they are equal.
    code_lengths
        Instead of `prior`: each member's code length in nats. They are not renormalised, and must meet Kraft's
        inequality, Σ exp(−length) ≤ 1.
    """

    name = "Candidates"

    def __init__(self, members: Any, prior: Any = None, *, code_lengths: Any = None) -> None:
        labels = None
        if isinstance(members, Mapping | pd.Series):
            labels, members = list(members.keys()), [member for _, member in members.items()]
        if isinstance(members, list | tuple):
            if not members:
                raise ValueError("members is empty: the class needs at least one distribution.")
            law = stack([as_law(member, f"Member {i}") for i, member in enumerate(members)])
        else:
            law = as_law(members, "members")
            if len(law.shape) != 1:
                law = law[np.unravel_index(np.arange(np.prod(law.shape)), law.shape)] if law.shape else stack([law])
        self.law = law
        self._list(law.shape[0], labels, prior, code_lengths)

    def _list(self, size: int, labels: Any, prior: Any, code_lengths: Any) -> None:
        self.log_prior = priors.log_prior(prior, code_lengths, range(size) if labels is None else labels)
        self.labels = np.arange(size) if labels is None else saveable(labels)
        self.values = {}

    @staticmethod
    def from_log_likelihood(matrix: Any, prior: Any = None, *, code_lengths: Any = None) -> "Candidates":
        """A class known only by its log-likelihoods: one row per member and one column per observation.

        The matrix holds the data, so the estimators take none. −∞ stands for zero likelihood. A data frame's
        index labels the members.
        """
        return _Tabulated(matrix, prior, code_lengths)

    @classmethod
    def rebuilt(cls, origin: Origin) -> Model:
        if "matrix" not in (stored := origin.settings):
            return super().rebuilt(origin)
        return _Tabulated(pd.DataFrame(stored["matrix"], stored["labels"]), None, -stored["prior"])


class _Tabulated(Candidates):
    holds_data = True

    def __init__(self, matrix: Any, prior: Any, code_lengths: Any) -> None:
        self.matrix = checks.floats(matrix, "matrix").copy()
        if self.matrix.ndim != 2 or not self.matrix.size:
            raise ValueError(
                f"matrix must be members × observations and not empty, but its shape is {self.matrix.shape}."
            )
        checks.refuse_missing(~(self.matrix < np.inf).ravel(), "matrix", " Only −inf, for zero likelihood, is allowed.")
        self._list(
            len(self.matrix), list(matrix.index) if isinstance(matrix, pd.DataFrame) else None, prior, code_lengths
        )

    def laws(self, count: int) -> Law:
        raise Unsupported("A class made from a log-likelihood matrix has no densities, so no predictive or divergence.")

    @property
    def plain(self) -> bool:
        return self.matrix.size <= DATA_LIMIT

    def _identity(self) -> Settings:
        return {"log-likelihoods": fingerprint(self.matrix)} | ({"matrix": self.matrix} if self.plain else {})

    def _require_members(self, stored: Settings, log_prior: np.ndarray) -> None:
        require_same(stored, self.settings(), "labels", "matrix")

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        if data is not None:
            raise TypeError("A class made from a log-likelihood matrix holds its own data, so data must be None.")
        weights = None if data_weights is None else checks.weights(data_weights, self.matrix.shape[1:])
        return _TabulatedProblem(self, self.matrix.T, weights, DataRecord.of(self.matrix.T, weights, "unknown"))

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        return self.given(None, origin.weights())


class _TabulatedProblem(FiniteProblem):
    def matrix(self, members: Any, rows: Any, count: int = 0) -> np.ndarray:
        return self.x[:, members][rows]

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.record.n), self.point_weights

    def weighted(self, weights: np.ndarray) -> Problem:
        return self.model.given(None, weights)

    def data(self) -> Data:
        return Data(weights={} if self.weights is None else {"x": self.weights})
