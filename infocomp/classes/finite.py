"""Any class whose members can be listed: everything follows from the member × observation log-likelihoods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.classes.exact import KEPT_SCORES, ExactProblem
from infocomp.core import two_stage
from infocomp.core.arrays import LeftOut, Listing
from infocomp.core.covers import Discretisation
from infocomp.core.model import POINTWISE_LIMIT, Model, Posterior, Problem
from infocomp.core.origin import DataRecord, Origin, Settings, other_model, require_same, same
from infocomp.core.paths import Path
from infocomp.core.quantities import EXACT, Complexity
from infocomp.core.run import Run
from infocomp.laws.base import Law
from infocomp.laws.families import described, from_description
from infocomp.laws.mixture import Mixture
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import logsumexp, times
from infocomp.numerics.threads import threaded

# The most members × observations that one fit evaluates: a few minutes.
MAX_EVALUATIONS = 10**10
# Members that are not plain data are known again by the log densities of up to this many of them at these points.
PROBED, PROBE_POINTS = 256, np.array([-30, -2, 0, 0.5, 1, 3, 7, 100.0])


def probed(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, PROBED).astype(int))


class ListPosterior(Posterior["FiniteModel", "FiniteProblem"]):
    listing: Listing
    requires = ("listing",)

    @property
    def _laws(self) -> Law:
        return self.model.laws(self.listing.labels.size)

    def members(self) -> Law:
        return self._laws[self.draws["member"]]

    def member_batches(self) -> list[tuple[Law, np.ndarray, np.ndarray]]:
        drawn, places = np.unique(self.draws["member"], return_inverse=True)
        return [(self._laws[drawn], places, np.arange(places.size))]

    def predictive(self) -> Law:
        log_weights = self.listing.log_weights
        single = np.isfinite(log_weights).sum() == 1
        return self._laws[int(log_weights.argmax())] if single else Mixture(self._laws, log_weights)

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        members, inverse = np.unique(self.draws["member"], return_inverse=True)
        return self.problem.matrix(members, rows, self.listing.labels.size).T[inverse]

    def log_prior(self) -> np.ndarray:
        return self.listing.log_prior[self.draws["member"]]

    def kept_scores(self) -> LeftOut | None:
        n = self.problem.record.n
        cheap = n <= KEPT_SCORES and self.problem.size * n <= POINTWISE_LIMIT // 4
        return self.problem.leave_one_out(self.complexity.lam, self.estimator) if cheap else None


class FiniteModel(Model):
    """Members in a list, with a prior and labels. `values` holds any parameters that describe them."""

    posterior_type = ListPosterior
    law: Law
    log_prior: np.ndarray
    labels: np.ndarray
    values: dict[str, np.ndarray]

    def laws(self, count: int) -> Law:
        return self.law

    def log_tail(self, count: int) -> float:
        return -np.inf

    def covers(self, n: int) -> list[Discretisation]:
        return [Discretisation(self.log_prior)]

    def _problem[P: Problem](self, kind: type[P], data: Any, data_weights: Any, nan_policy: str) -> P:
        law = self.laws(1)
        x, weights = checks.sample(data, data_weights, nan_policy)
        if x.shape[1:] != law.event_shape:
            raise ValueError(
                f"Each observation must have the members' shape, {law.event_shape}, but data has shape {x.shape}."
            )
        return kind(self, x, weights, DataRecord.of(x, weights, "mass" if law.discrete else "density"))

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        return self._problem(FiniteProblem, data, data_weights, nan_policy)

    @cached_property
    def _members(self) -> Any:
        return described(self.law)

    @property
    def plain(self) -> bool:
        return self._members is not None

    def _probe(self, members: np.ndarray, points: np.ndarray) -> Settings:
        laws = self.laws(members[-1] + 1)[members]
        values = np.concatenate([laws.log_density(np.full((1, *laws.event_shape), x)) for x in points])
        return {"members": members, "points": points, "values": values}

    def _identity(self) -> Settings:
        """Whatever tells these members from others."""
        if self.plain:
            return {"members": self._members}
        return {"probe": self._probe(probed(self.labels.size), PROBE_POINTS)}

    def settings(self) -> Settings:
        common = {"labels": self.labels, "grid": self.values, "prior": self.log_prior, "holds_data": self.holds_data}
        return {**common, **self._identity()}

    def bound(self, origin: Origin) -> Model:
        stored = origin.settings
        if stored.get("holds_data", self.holds_data) != self.holds_data:
            raise other_model("one of them holds its own data, and the other does not.")
        if "prior" in stored and len(stored["prior"]) != self.labels.size:
            raise other_model(f"it has {len(stored['prior'])} members, and the model {self.labels.size}.")
        self._require_members(stored, self.log_prior)
        return self

    def _require_members(self, stored: Settings, log_prior: np.ndarray) -> None:
        own = {"grid": self.values, "members": self._members if "members" in stored else None, "prior": log_prior}
        require_same({name: stored[name] for name in own if name in stored}, own)
        if (probe := stored.get("probe")) and not same(probe, self._probe(probe["members"], probe["points"])):
            raise other_model("they differ in members.")

    @classmethod
    def rebuilt(cls, origin: Origin) -> Model:
        model, stored = cls.__new__(cls), origin.settings
        model.law, model.log_prior = from_description(stored["members"]), stored["prior"]
        model.labels, model.values = stored["labels"], stored["grid"]
        return model


class FiniteProblem(ExactProblem):
    """Subclasses whose members are not laws of `x` give their own `matrix` and `distinct`."""

    model: FiniteModel

    @cached_property
    def size(self) -> int:
        """The number of members."""
        return len(self.model.log_prior)

    def matrix(self, members: Any, rows: Any, count: int = 0) -> np.ndarray:
        """Log-likelihoods: observations × members, which are among the first `count` or else `size`."""
        return self.model.laws(count or self.size)[members].log_density(self.x[rows, None])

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

    def max_log_lik(self) -> float:
        return self.totals.max()

    def _listing(self, log_weights: np.ndarray) -> Listing:
        model = self.model
        return Listing(model.labels[: self.size], model.log_prior[: self.size], log_weights, model.values)

    def solved(self, lam: float, estimator: str, run: Run) -> Posterior:
        log_weights, complexity = self.weigh(lam, estimator)
        run = run if estimator == "gibbs" else run.single()
        return self.model.posterior_type.listed(self, complexity, self._listing(log_weights), self.totals, run)

    def path(self, lams: np.ndarray, run: Run) -> Path:
        found = Path.along(lams, lambda lam: self.weigh(lam, "gibbs")[1], run)
        if all(row.log_z.kind == EXACT for row in found.rows):
            return replace(found, listing=self._listing(self.model.log_prior), totals=self.totals)
        return found

    def _chunks(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The matrix, a few observations at a time, plain and with the weight of one observation."""
        for part in blocks(order.size, self.size):
            values = self.matrix(slice(self.size), order[part])
            yield values, times(self.observations.each[order[part], None], values)

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut:
        # A member that only the left-out point rules out comes back, so zeros are counted apart from the rest.
        log_weights, scores = self.weigh(lam, estimator)[0], []
        order, log_prior = np.arange(self.record.n), self.model.log_prior[: self.size]
        finite, zeros, done = np.zeros(self.size), np.zeros(self.size), 0
        for _, weighted in self._chunks(order):
            copies, done = self.observations.copies[done : done + len(weighted)], done + len(weighted)
            finite += copies @ np.where(np.isfinite(weighted), weighted, 0.0)
            zeros += copies @ np.isneginf(weighted)
        for values, weighted in self._chunks(order):
            ruled_out = np.isneginf(weighted)
            rest = finite - np.where(ruled_out, 0.0, weighted)
            joint = np.where(zeros > ruled_out, -np.inf, log_prior + rest / lam)
            elpd, log_z = two_stage.predict(joint, values, estimator)
            scores.append([elpd, logsumexp(log_weights + values, axis=1), log_z])
        return LeftOut(*np.concatenate(scores, axis=1))

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> Sequence[np.ndarray]:
        """With no mean parameter in a bare list, I-log plugs in the posterior's mode."""
        self.weigh(lam, "gibbs")
        seen, terms = self.model.log_prior[: self.size], []
        for values, weighted in self._chunks(order):
            running = seen + np.cumsum(weighted, axis=0) / lam
            score, log_z = two_stage.predict(
                np.r_[seen[None], running[:-1]], values, "mdl" if loss == "i-log" else loss
            )
            seen = running[-1]
            terms.append([-score, log_z])
        return list(np.concatenate(terms, axis=1))
