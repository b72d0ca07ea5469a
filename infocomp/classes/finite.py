"""Any class whose members can be listed: everything follows from the member × observation log-likelihoods."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from infocomp import result
from infocomp.classes import two_stage
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, logsumexp, normalised, times
from infocomp.numerics.threads import threaded
from infocomp.protocol import ExactProblem, Model, Run
from infocomp.quantities import EXACT, Complexity
from infocomp.result import DataRecord, Estimate, Groups

if TYPE_CHECKING:
    from infocomp.laws.base import Law

# The most members × observations that one fit evaluates: a few minutes.
MAX_EVALUATIONS = 10**10


class FiniteModel(Model):
    """Members in a list, with a prior and labels. `values` holds any parameters that describe them."""

    reads = ("weights",)
    log_prior: np.ndarray
    labels: np.ndarray
    values: dict[str, np.ndarray]

    def laws(self, count: int) -> "Law":
        """The first `count` members as a batch."""
        raise NotImplementedError

    def probe(self, count: int) -> np.ndarray:
        """A few log densities of a few members, by which a fit knows its class again."""
        if self.holds_data:
            return np.zeros(2)
        laws = self.laws(count)[np.unique(np.linspace(0, count - 1, 4).astype(int))]
        return np.concatenate([laws.log_density(np.full((1, *laws.event_shape), x)) for x in (0.0, 0.5, 1.0, 7.0)])

    def _laws_of(self, fit: Groups) -> "Law":
        count = fit["weights"].sizes["member"]
        laws, stored = self.laws(count), fit["weights"].attrs["probe"]
        if np.size(stored) != (probe := self.probe(count)).size or not np.allclose(stored, probe, equal_nan=True):
            raise ValueError("The fit is not of this model: their members differ.")
        return laws

    def members(self, fit: Groups) -> "Law":
        return self._laws_of(fit)[result.stacked(fit, "posterior", "member")]

    def member_batches(self, fit: Groups, **which: Any) -> list[tuple["Law", np.ndarray, np.ndarray]]:
        drawn, places = np.unique(result.stacked(fit, "posterior", "member"), return_inverse=True)
        return [(self._laws_of(fit)[drawn], places, np.arange(places.size))]

    def predictive(self, fit: Groups, **which: Any) -> Any:
        from infocomp.laws.mixture import Mixture

        log_weights = fit["weights"]["log_weight"].values
        laws = self._laws_of(fit)
        return laws[int(log_weights.argmax())] if np.isfinite(log_weights).sum() == 1 else Mixture(laws, log_weights)


class FiniteProblem(ExactProblem):
    """Subclasses whose members are not laws of `x` give their own `matrix` and `distinct`."""

    model: FiniteModel

    def __init__(self, model: FiniteModel, x: np.ndarray, weights: np.ndarray | None, record: DataRecord) -> None:
        self.model, self.x, self.weights, self.record = model, x, weights, record
        self.size = len(model.log_prior)

    def matrix(self, members: Any, rows: Any) -> np.ndarray:
        """Log-likelihoods: observations × members."""
        return self.model.laws(self.size)[members].log_density(self.x[rows, None])

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """One row for each distinct observation, and its total weight."""
        _, rows, inverse = np.unique(self.x, axis=0, return_index=True, return_inverse=True)
        return rows, np.bincount(inverse.ravel(), self.weights)

    @cached_property
    def totals(self) -> np.ndarray:
        """Each member's weighted log-likelihood."""
        rows, weights = self.distinct()
        rows, weights = rows[weights > 0], weights[weights > 0]
        if self.size * rows.size > MAX_EVALUATIONS:
            raise ValueError(
                f"{self.size:,} members × {rows.size:,} observations is above the limit of {MAX_EVALUATIONS:,}."
            )

        def total(members: slice) -> np.ndarray:
            start = np.zeros(members.stop - members.start)
            return sum(
                (weights[part] @ self.matrix(members, rows[part]) for part in blocks(rows.size, start.size, 1 << 17)),
                start,
            )

        totals = np.concatenate(threaded(total, blocks(self.size, 1, 1024)))
        if (broken := ~(totals < np.inf)).any():
            raise ValueError(
                f"Member {self.model.labels[broken.argmax()]!r} has an infinite or NaN log-likelihood. "
                "Check its parameters, and for data on the edge of its support."
            )
        return totals

    def weigh(self, lam: float, estimator: str) -> tuple[np.ndarray, Complexity]:
        """The log weights and the totals."""
        return two_stage.RULES[estimator](lam, self.model.log_prior[: self.size], self.totals)

    def solved(self, lam: float, estimator: str, run: Run) -> Estimate:
        run = run if estimator == "gibbs" else run.but(draws=1, chains=1)
        log_weights, complexity = self.weigh(lam, estimator)
        log_prior, chains = self.model.log_prior[: self.size], run.chains
        drawn = choose(log_weights, run.size, run.rng)
        groups = {
            "posterior": result.draws_group(
                {"member": drawn, **{k: v[drawn] for k, v in self.model.values.items()}}, chains
            ),
            "information": result.information(self.totals[drawn], log_weights[drawn] - log_prior[drawn], chains),
            "weights": result.weights_group(log_weights, log_prior, self.model.labels[: self.size]),
        }
        groups["weights"].attrs["probe"] = self.model.probe(self.size)
        for name, values in self.model.values.items():
            groups["weights"].coords[name] = ("member", values)
        return Estimate(complexity, "enumeration", groups)

    def stored_scores(self, lam: float, estimator: str) -> dict[str, xr.Dataset]:
        small = self.size * self.record.n <= result.POINTWISE_LIMIT // 4
        return super().stored_scores(lam, estimator) if small else {}

    def complexity(self, lam: float, run: Run) -> Complexity:
        return self.weigh(lam, "gibbs")[1]

    def path(self, lams: np.ndarray, run: Run) -> tuple[list[Complexity], dict[str, xr.Dataset], str]:
        rows, groups, method = super().path(lams, run)
        if all(row.log_z.kind == EXACT for row in rows):
            columns = {"log_prior": self.model.log_prior, "log_likelihood": self.totals}
            coords = {"member": self.model.labels, **{name: ("member", v) for name, v in self.model.values.items()}}
            groups["members"] = xr.Dataset({name: ("member", values) for name, values in columns.items()}, coords)
            groups["members"].attrs["probe"] = self.model.probe(self.size)
        return rows, groups, method

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        members, inverse = np.unique(result.stacked(fit, "posterior", "member"), return_inverse=True)
        return self.matrix(members, rows).T[inverse]

    def _chunks(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The matrix, a few observations at a time, plain and weighted."""
        for part in blocks(order.size, self.size):
            values = self.matrix(slice(self.size), order[part])
            yield values, times(self.point_weights[order[part], None], values)

    def leave_one_out(self, lam: float, estimator: str) -> tuple[np.ndarray, np.ndarray]:
        # A member that only the left-out point rules out comes back, so zeros are counted apart from the rest.
        log_weights, scores = self.weigh(lam, estimator)[0], []
        order, log_prior = np.arange(self.record.n), self.model.log_prior[: self.size]
        finite, zeros = np.zeros(self.size), np.zeros(self.size, dtype=int)
        for _, weighted in self._chunks(order):
            finite += np.where(np.isfinite(weighted), weighted, 0.0).sum(axis=0)
            zeros += np.isneginf(weighted).sum(axis=0)
        for values, weighted in self._chunks(order):
            ruled_out = np.isneginf(weighted)
            joint = np.where(
                zeros > ruled_out, -np.inf, log_prior + (finite - np.where(ruled_out, 0.0, weighted)) / lam
            )
            without = (
                logsumexp(normalised(joint, axis=1) + values, axis=1)
                if estimator == "gibbs"
                else values[np.arange(len(values)), joint.argmax(axis=1)]
            )
            scores.append([without, logsumexp(log_weights + values, axis=1)])
        return tuple(np.concatenate(scores, axis=1))

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> np.ndarray:
        """With no mean parameter in a bare list, I-log plugs in the posterior's mode."""
        self.weigh(lam, "gibbs")
        seen, terms = self.model.log_prior[: self.size], []
        for values, weighted in self._chunks(order):
            running = seen + np.cumsum(weighted, axis=0) / lam
            before, seen = normalised(np.r_[seen[None], running[:-1]], axis=1), running[-1]
            if loss == "r-log":
                terms.append(-times(np.exp(before), values).sum(axis=1))
            elif loss == "i-log":
                terms.append(-values[np.arange(len(values)), before.argmax(axis=1)])
            else:
                terms.append(-logsumexp(before + values, axis=1))
        return np.concatenate(terms)

    def log_prior(self, fit: Groups) -> np.ndarray:
        return self.model.log_prior[result.stacked(fit, "posterior", "member")]


class ListedProblem(FiniteProblem):
    """A finite class as its path remembers it: each member's prior and total log-likelihood, and no densities."""

    def __init__(self, path: xr.DataTree) -> None:
        listed, model = path["members"], type(path.attrs["model"], (FiniteModel,), {})()
        model.log_prior, model.labels = listed["log_prior"].values, listed["member"].values
        model.values = {str(name): v.values for name, v in listed.coords.items() if name != "member"}
        model.probe = lambda count: listed.attrs["probe"]
        super().__init__(model, np.empty(0), None, result.record_of(path))
        self.totals = listed["log_likelihood"].values
        self._data = {name: path[name].to_dataset() for name in result.DATA_GROUPS if name in path.children}

    def data_groups(self) -> dict[str, xr.Dataset]:
        return self._data

    def stored(self, lam: float, estimator: str, groups: Groups) -> dict[str, xr.Dataset]:
        return {}
