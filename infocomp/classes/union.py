"""The two-stage code over several classes: first which one, then within it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from infocomp.checks import Unsupported
from infocomp.classes import priors
from infocomp.classes.exact import ExactProblem
from infocomp.core import two_stage
from infocomp.core.arrays import Draws, LeftOut, Listing, saveable
from infocomp.core.capabilities import ExactLeaveOneOut, Sequential, offers
from infocomp.core.doubts import explain
from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Data, Origin, Settings, refuse_unlike, require_same
from infocomp.core.paths import Path
from infocomp.core.quantities import QUANTITIES, UNDEFINED, Complexity, Quantity, weakest
from infocomp.core.run import Run
from infocomp.core.solve import solve, trace, within
from infocomp.format.read import read
from infocomp.inputs import resolve
from infocomp.laws.base import Law, Stack
from infocomp.laws.mixture import Blend
from infocomp.numerics.logspace import choose, logsumexp

# A member whose log weight is below this adds nothing to a float.
NEGLIGIBLE = -700


class UnionPosterior(Posterior["Union", "UnionProblem"]):
    """Draw s of the union is draw s of the member that it names, or that member's only draw."""

    listing: Listing
    requires = ("listing",)

    def _weighted(self) -> list[tuple[int, Posterior, float]]:
        weights = self.listing.log_weights
        return [(k, self.parts[k], weights[k]) for k in np.flatnonzero(weights > NEGLIGIBLE).tolist()]

    def _for_member(self, k: int, data: Any) -> Any:
        """New data are the same for all members, or are given by the members' names."""
        labels = self.listing.labels.astype(str)
        if isinstance(data, Mapping) and sorted(map(str, data)) == sorted(labels):
            return {str(name): value for name, value in data.items()}[labels[k]]
        return data

    def aimed(self, var_name: str | None, data: Any, rng: np.random.Generator, shared: bool = False) -> Self:
        parts = [part.aimed(var_name, self._for_member(k, data), rng, True) for k, part in enumerate(self.parts)]
        if parts == list(self.parts):
            return super().aimed(var_name, data, rng, shared)
        return replace(self, parts=parts)

    def predictive(self) -> Any:
        laws = [part.predictive() for _, part, _ in self._weighted()]
        log_weights = np.array([weight for *_, weight in self._weighted()])
        if len(laws) == 1:
            return laws[0]
        # Laws on symbols are mixed in their own terms, which keeps the symbols' names.
        return laws[0].mixed(laws, log_weights) if hasattr(laws[0], "mixed") else Blend(laws, log_weights)

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        scores = [weight + part.held_out(self._for_member(k, data), True) for k, part, weight in self._weighted()]
        return logsumexp(np.array(scores), axis=0)

    def member_batches(self) -> list[tuple[Law, np.ndarray, np.ndarray]]:
        chosen, batches = self.draws["member"], []
        for k in np.unique(chosen):
            mine = np.flatnonzero(chosen == k)
            own = mine % self.parts[k].size
            for law, places, draws in self.parts[k].member_batches():
                if (here := np.isin(own, draws)).any():
                    used, inverse = np.unique(places[np.searchsorted(draws, own[here])], return_inverse=True)
                    batches.append((law[used], inverse, mine[here]))
        return batches

    def members(self) -> Law:
        laws: dict[int, Law] = {}
        for law, places, draws in self.member_batches():
            laws |= {int(draw): law[int(place)] for place, draw in zip(places, draws, strict=True)}
        return Stack([laws[draw] for draw in sorted(laws)])

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        chosen = self.draws["member"]
        out = np.empty((chosen.size, np.arange(self.problem.record.n)[rows].size))
        for k in np.unique(chosen):
            out[chosen == k] = self.parts[k].pointwise(rows)[chosen == k]
        return out

    def predictive_terms(self, rows: np.ndarray) -> np.ndarray:
        return logsumexp(np.array([weight + part.predictive_terms(rows) for _, part, weight in self._weighted()]), 0)

    def keeps_pointwise(self) -> bool:
        return self.estimator == "gibbs" and all(part.keeps_pointwise() for part in self.parts)


class Union(Model):
    """Several classes or PyMC models of the same data.

    `ic.gibbs` averages over them, and `ic.mdl` selects one; within a PyMC model it is then Gibbs. The fit's
    ``weights`` group has each one's posterior weight, and `Union.part` returns its own fit.

    Parameters
    ----------
    members
        Models by name. The estimators' `data` goes to infocomp's classes; PyMC and Bambi models hold their own.
    prior
        Their weights; equal by default.
    potentials
        For members that have Potentials, their roles, by the member's name.
    """

    posterior_type = UnionPosterior
    plain = True

    def __init__(
        self,
        members: Mapping[Any, Any],
        prior: Any = None,
        *,
        potentials: Mapping[Any, Mapping[str, str]] | None = None,
    ) -> None:
        if not isinstance(members, Mapping) or not members:
            raise TypeError("members must be a dict of models by name, with at least one entry.")
        if not isinstance(potentials, Mapping | None):
            raise TypeError("potentials must map a member's name to the roles of its Potentials.")
        self.parts = [resolve(model, (potentials or {}).get(name)) for name, model in members.items()]
        self.labels = saveable(members)
        self.log_prior = priors.log_prior(prior, None, list(members))

    @property
    def default_draws(self) -> int:  # type: ignore[override]
        return min(part.default_draws for part in self.parts)

    @property
    def holds_data(self) -> bool:  # type: ignore[override]
        return all(part.holds_data for part in self.parts)

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> "UnionProblem":
        def problem(part: Model) -> Problem:
            if part.holds_data and not self.holds_data:
                return part.given(None, data_weights)
            return part.given(data, data_weights, nan_policy)

        return UnionProblem(self, [problem(part) for part in self.parts])

    def settings(self) -> Settings:
        return {"labels": self.labels, "prior": self.log_prior}

    def bound(self, origin: Origin) -> Model:
        require_same(origin.settings, {"grid": {}, **self.settings()}, "labels")
        return copy.copy(self)

    @classmethod
    def rebuilt(cls, origin: Origin) -> Model:
        union = cls.__new__(cls)
        union.labels, union.log_prior = origin.settings["labels"], origin.settings["prior"]
        return union

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        origins = origin.parts or [origin] * len(self.parts)
        return UnionProblem(self, [part.recall(own, data) for part, own in zip(self.parts, origins, strict=True)])

    @staticmethod
    def part(fit: xr.DataTree, name: Any) -> xr.DataTree:
        """The fit of one member, as if it had been fitted alone."""
        stored = read(fit)
        if not stored.parts or not stored.listing:
            raise Unsupported("This is not a fit of a Union.")
        labels = stored.listing.labels.astype(str).tolist()
        if str(name) not in labels:
            raise ValueError(f"The union's members are {labels}, not {name!r}.")
        return stored.parts[labels.index(str(name))].tree()


class UnionProblem(ExactProblem):
    model: Union

    def __init__(self, model: Union, parts: list[Problem]) -> None:
        refuse_unlike({str(label): part.record for label, part in zip(model.labels, parts, strict=True)})
        used = next((part.record.prior_uses_data for part in parts if part.record.prior_uses_data), "")
        self.model, self.parts, self.weights = model, parts, parts[0].weights
        self.record = replace(parts[0].record, prior_uses_data=used)
        self.exchangeable = all(part.exchangeable for part in parts)

    @property
    def responses(self) -> np.ndarray:
        return self.parts[0].responses

    def weighted(self, weights: np.ndarray) -> "UnionProblem":
        return UnionProblem(self.model, [part.weighted(weights) for part in self.parts])

    def data(self) -> Data:
        return self.parts[0].data()

    def _combine(self, lam: float, estimator: str, found: Sequence[Complexity]) -> tuple[np.ndarray, Complexity]:
        labelled = list(zip(map(str, self.model.labels), found, strict=True))
        for label, one in labelled:
            if np.isnan(one.kl.value):
                raise ValueError(f"Member {label!r} has no code length, so it cannot be weighed. {explain(one.doubts)}")
        loss, kl = (np.array([getattr(one, name).value for one in found]) for name in ("loss", "kl"))
        log_weights, total = two_stage.RULES[estimator](lam, self.model.log_prior, -loss, kl)
        weights, cells = np.exp(log_weights), {}
        evidence_errors = np.array([one.objective.mcse for one in found]) / lam
        for name in QUANTITIES:
            own, cell = [getattr(one, name) for one in found], getattr(total, name)
            if cell is not UNDEFINED:
                # An error in a member's ln Z also moves its weight, which matters to the loss and to the KL.
                moved = weights * evidence_errors * (loss - total.loss.value) * {"loss": 1, "kl": 1 / lam}.get(name, 0)
                error = np.linalg.norm(np.r_[weights * [q.mcse for q in own], moved])
                cells[name] = Quantity(cell.value, float(error), weakest(q.kind for q in own))
        doubts = tuple(doubt.within(label) for label, one in labelled for doubt in one.doubts)
        return log_weights, replace(total, **cells, doubts=doubts)  # type: ignore[arg-type]

    def _solved_parts(self, lam: float, estimator: str, run: Run) -> list[Posterior]:
        found = [solve(part, lam, within(part.model, estimator), run) for part in self.parts]
        fewest = min(part.size for part in found)
        if estimator == "gibbs" and fewest < run.size:
            # A member that cannot afford the default number of draws sets it for all.
            return self._solved_parts(lam, estimator, run.but(draws=fewest // run.chains))
        return found

    def solved(self, lam: float, estimator: str, run: Run) -> Posterior:
        parts = self._solved_parts(lam, estimator, run)
        log_weights, complexity = self._combine(lam, estimator, [part.complexity for part in parts])
        heaviest = parts[log_weights.argmax()]
        chosen, log_lik = choose(log_weights, heaviest.size, run.rng), np.zeros(heaviest.size)
        log_w = (log_weights - self.model.log_prior)[chosen]
        for k in np.unique(chosen):
            mine = chosen == k
            log_lik[mine], log_w[mine] = parts[k].log_lik[mine], log_w[mine] + parts[k].log_ratios()[mine]
        found = UnionPosterior(self, complexity, Draws({"member": chosen}, heaviest.draws.chains), log_lik, log_w)
        found.method, found.parts = "two-stage code", parts
        found.listing = Listing(self.model.labels, self.model.log_prior, log_weights)
        found.restricted = any(part.restricted for part in parts)
        found.guarantee = max(part.guarantee for part in parts)
        return found

    def path(self, lams: np.ndarray, run: Run) -> Path:
        rows = zip(*(trace(part, lams, run).rows for part in self.parts), strict=True)
        return Path([self._combine(row[0].lam, "gibbs", row)[1] for row in rows], "two-stage code")

    def max_log_lik(self) -> float:
        return max(part.max_log_lik() for part in self.parts)  # type: ignore[attr-defined]

    def leave_one_out(self, lam: float, estimator: str) -> LeftOut | None:
        found = [part.leave_one_out(lam, estimator) if offers(part, ExactLeaveOneOut) else None for part in self.parts]
        if not all(found):
            return None
        elpd, lppd, log_z = (np.transpose([getattr(one, name) for one in found]) for name in ("elpd", "lppd", "log_z"))
        whole = [part.complexity for part in self._solved_parts(lam, estimator, Run().single())]
        elpd, log_z = two_stage.predict(self.model.log_prior + log_z, elpd, estimator)
        return LeftOut(elpd, logsumexp(self._combine(lam, estimator, whole)[0] + lppd, axis=1), log_z)

    def sequential(self, lam: float, loss: str, order: np.ndarray) -> Sequence[np.ndarray] | None:
        """The members have no parameter in common, so I-log has none to plug in."""
        found = [part.sequential(lam, loss, order) if offers(part, Sequential) else None for part in self.parts]
        if loss == "i-log" or not all(found):
            return None
        losses, log_z = np.array(found).transpose(1, 2, 0)
        score, log_z = two_stage.predict(self.model.log_prior + log_z, -losses, loss)
        return -score, log_z
