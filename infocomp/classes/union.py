"""The two-stage code over several classes: first which one, then within it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from infocomp import result
from infocomp.checks import Unsupported
from infocomp.classes import priors, two_stage
from infocomp.laws.base import Law, Stack
from infocomp.laws.mixture import Blend
from infocomp.models import resolve
from infocomp.numerics.logspace import choose, logsumexp
from infocomp.protocol import ExactProblem, Model, Problem, Run
from infocomp.quantities import QUANTITIES, UNDEFINED, Complexity, Quantity, weakest
from infocomp.result import Estimate, Groups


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

    reads = ("weights",)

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
        self.labels = result.saveable(members)
        self.log_prior = priors.log_prior(prior, None, list(members))
        self.default_draws = min(part.default_draws for part in self.parts)

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> "UnionProblem":
        own = [part.holds_data and not self.holds_data for part in self.parts]
        return UnionProblem(
            self,
            [
                part.given(None if has else data, data_weights, "raise" if has else nan_policy)
                for part, has in zip(self.parts, own, strict=True)
            ],
        )

    @property
    def holds_data(self) -> bool:  # type: ignore[override]
        return all(part.holds_data for part in self.parts)

    def recall(self, fit: xr.DataTree) -> Problem:
        return UnionProblem(self, [part.recall(fit[f"member_{k}"]) for k, part in enumerate(self.parts)])

    @staticmethod
    def part(fit: xr.DataTree, name: Any) -> xr.DataTree:
        """The fit of one member, as if it had been fitted alone."""
        if "member_0" not in result.check(fit).children:
            raise Unsupported("This is not a fit of a Union.")
        labels = fit["weights"]["member"].values.astype(str).tolist()
        if str(name) not in labels:
            raise ValueError(f"The union's members are {labels}, not {name!r}.")
        return fit[f"member_{labels.index(str(name))}"].copy()

    def _weighted(self, fit: Groups) -> list[tuple[Model, Groups, float]]:
        log_weights = fit["weights"]["log_weight"].values
        return [
            (self.parts[k], result.subfit(fit, f"member_{k}"), log_weights[k])
            for k in np.flatnonzero(log_weights > -700)
        ]

    def predictive(self, fit: Groups, **which: Any) -> Any:
        parts = self._weighted(fit)
        laws = [model.predictive(groups, **which) for model, groups, _ in parts]
        return laws[0] if len(laws) == 1 else Blend(laws, np.array([weight for *_, weight in parts]))

    def held_out(self, fit: Groups, data: Any) -> np.ndarray:
        return logsumexp(
            np.array([weight + model.held_out(groups, data) for model, groups, weight in self._weighted(fit)]), axis=0
        )

    def member_batches(self, fit: Groups, **which: Any) -> list[tuple[Law, np.ndarray, np.ndarray]]:
        chosen, batches = result.stacked(fit, "posterior", "member"), []
        for k in np.unique(chosen):
            for law, places, draws in self.parts[k].member_batches(result.subfit(fit, f"member_{k}"), **which):
                # Draw s of the union is draw s of its member, or that member's only draw.
                mine = np.flatnonzero(chosen == k)
                own = mine % result.sample_size(result.subfit(fit, f"member_{k}"))
                here = np.isin(own, draws)
                used, again = np.unique(places[np.searchsorted(draws, own[here])], return_inverse=True)
                batches += [(law[used], again, mine[here])] if here.any() else []
        return batches

    def members(self, fit: Groups) -> Law:
        laws: dict[int, Law] = {
            int(draw): law[int(place)]
            for law, places, draws in self.member_batches(fit)
            for place, draw in zip(places, draws, strict=True)
        }
        return Stack([laws[draw] for draw in sorted(laws)])


class UnionProblem(ExactProblem):
    model: Union

    def __init__(self, model: Union, parts: list[Problem]) -> None:
        self.model, self.parts, self.weights = model, parts, parts[0].weights
        records = {str(label): part.record for label, part in zip(model.labels, parts, strict=True)}
        result.refuse_unlike(records)
        self.record = replace(
            parts[0].record,
            prior_uses_data=next((r.prior_uses_data for r in records.values() if r.prior_uses_data), ""),
        )
        self.exchangeable = all(part.exchangeable for part in parts)

    @property
    def responses(self) -> np.ndarray:
        return self.parts[0].responses

    def weighted(self, weights: np.ndarray) -> "UnionProblem":
        return UnionProblem(self.model, [part.weighted(weights) for part in self.parts])

    def data_groups(self) -> dict[str, xr.Dataset]:
        own = {
            f"member_{k}/{name}": group
            for k, part in enumerate(self.parts)
            for name, group in part.data_groups().items()
        }
        return self.parts[0].data_groups() | own

    def _combine(self, lam: float, estimator: str, found: list[Complexity]) -> tuple[np.ndarray, Complexity]:
        for label, one in zip(self.model.labels, found, strict=True):
            if np.isnan(one.kl.value):
                raise ValueError(
                    f"Member {str(label)!r} has no code length, so it cannot be weighed. {' '.join(one.reasons)}"
                )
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
        reasons = tuple(
            f"{label}: {reason}" for label, one in zip(self.model.labels, found, strict=True) for reason in one.reasons
        )
        return log_weights, replace(total, **cells, reasons=reasons)  # type: ignore[arg-type]

    def solved(self, lam: float, estimator: str, run: Run) -> Estimate:
        kinds = ["mdl" if estimator == "mdl" and not part.model.sampled else "gibbs" for part in self.parts]
        estimates = [part.estimate(lam, kind, run) for part, kind in zip(self.parts, kinds, strict=True)]
        log_weights, complexity = self._combine(lam, estimator, [one.complexity for one in estimates])
        chains, draws = result.sample_shape(estimates[int(log_weights.argmax())].groups)
        chosen = choose(log_weights, chains * draws, run.rng)
        values = np.zeros((2, chains * draws))
        groups = {
            "posterior": result.draws_group({"member": chosen}, chains),
            "weights": result.weights_group(log_weights, self.model.log_prior, self.model.labels),
        }
        for k, (part, kind, estimate) in enumerate(zip(self.parts, kinds, estimates, strict=True)):
            groups |= result.nested(f"member_{k}", result.laid_out(kind, part.signed(estimate), part.record))
            if (mine := chosen == k).any():
                values[:, mine] = [
                    result.stacked(estimate.groups, "information", name)[mine] for name in ("loss", "log_w")
                ]
        groups["information"] = result.information(
            -values[0], values[1] + (log_weights - self.model.log_prior)[chosen], chains
        )
        attrs: dict[str, Any] = {
            name: one.attrs[name] for one in estimates for name in ("restricted", "guarantee") if name in one.attrs
        }
        return Estimate(complexity, "two-stage code", groups, attrs)

    def stored(self, lam: float, estimator: str, groups: Groups) -> dict[str, xr.Dataset]:
        kept = all(f"member_{k}/pointwise" in groups for k in range(len(self.parts)))
        return self.stored_pointwise(groups) if kept and estimator == "gibbs" else {}

    def path(self, lams: np.ndarray, run: Run) -> tuple[list[Complexity], dict[str, xr.Dataset], str]:
        rows = zip(*(part.path(lams, run)[0] for part in self.parts), strict=True)
        return (
            [self._combine(lam, "gibbs", list(found))[1] for lam, found in zip(lams, rows, strict=True)],
            self.data_groups(),
            "two-stage code",
        )

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        chosen = result.stacked(fit, "posterior", "member")
        out = np.empty((chosen.size, np.arange(self.record.n)[rows].size))
        for k in np.unique(chosen):
            out[chosen == k] = self.parts[k].pointwise(result.subfit(fit, f"member_{k}"), rows)[chosen == k]
        return out

    def predictive_terms(self, fit: Groups, rows: np.ndarray) -> np.ndarray:
        log_weights = fit["weights"]["log_weight"].values
        terms = [
            log_weights[k] + self.parts[k].predictive_terms(result.subfit(fit, f"member_{k}"), rows)
            for k in np.flatnonzero(log_weights > -700)
        ]
        return logsumexp(np.array(terms), axis=0)
