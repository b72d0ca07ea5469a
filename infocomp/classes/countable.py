"""Infinite classes, cut off where the rest provably cannot matter."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import xlogy

from infocomp import checks
from infocomp.classes import priors
from infocomp.classes.finite import PROBE_POINTS, FiniteModel, FiniteProblem, probed
from infocomp.core.covers import Discretisation
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.model import Model, Problem
from infocomp.core.origin import Origin, Settings
from infocomp.core.quantities import BOUND, Complexity, Quantity
from infocomp.inputs import as_law
from infocomp.laws.base import Law
from infocomp.laws.families import stack
from infocomp.numerics.logspace import log

# The first cut-off, and the factor by which it grows.
FIRST_MEMBERS, GROWTH = 16, 4
# A cut-off fit is reliable if its ln Z is certified to within this many nats.
ACCEPTABLE = 0.01


class Countable(FiniteModel):
    """Members 1, 2, … made on demand.

    Members are added until the rest could change ln Z by less than `tolerance`. The fit's ``log_z`` is then a lower
    bound, whose attribute ``error_bound`` is the certified gap. Its KL and objective are exact for the posterior
    that it returns, and MDL is exact once no later member can win.

    Parameters
    ----------
    member
        A function from j to a distribution.
    prior
        A function from j to its prior mass, with a sum of at most 1; a SciPy distribution on 1, 2, …; or the name
        of a universal code (see `integer_code_length`). Only a SciPy distribution can certify a tail below 1e-15.
    max_density
        A bound on the members' densities. Without one, nothing could be certified. Masses need none.
    tolerance
        The error of ln Z to aim for.
    max_members
        Where to stop even if the tolerance is not met.
    """

    plain = False

    def __init__(
        self,
        member: Callable[[int], Any],
        prior: Any = "harmonic",
        *,
        max_density: float | None = None,
        tolerance: float = 1e-9,
        max_members: int = 4096,
    ) -> None:
        if not callable(member) or not (isinstance(prior, str) or callable(prior) or hasattr(prior, "logsf")):
            raise TypeError(
                "member must be a function of j; prior must be one, a SciPy distribution, or a code's name."
            )
        self.member, self.prior, self.values = member, prior, {}
        self.max_density = None if max_density is None else checks.positive(max_density, "max_density")
        self.tolerance = checks.positive(tolerance, "tolerance")
        self.max_members = checks.count(max_members, "max_members", most=10**6)
        self._made: list[Law] = []
        self._stacks: dict[int, Law] = {}
        self.labels = np.arange(1, self.max_members + 1)

    @cached_property
    def log_prior(self) -> np.ndarray:  # type: ignore[override]
        if isinstance(self.prior, str):
            return -priors.integer_code_length(self.labels, self.prior)
        if hasattr(self.prior, "logsf"):
            return self.prior.logpmf(self.labels)
        logs = log(checks.weights([self.prior(int(j)) for j in self.labels], self.labels.shape, "prior"))
        priors.refuse_beyond_kraft(logs)
        return logs

    def log_tail(self, count: int) -> float:
        """ln of a bound on the prior mass beyond the first `count` members."""
        if hasattr(self.prior, "logsf"):
            return float(self.prior.logsf(count))
        return float(np.log(max(1 - np.exp(self.log_prior[:count]).sum(), 0.0) + 1e-15))

    def laws(self, count: int) -> Law:
        if count not in self._stacks:
            # Threads may meet here, so the list is replaced and never extended.
            made = list(self._made)
            made += [as_law(self.member(j), f"member({j})") for j in range(len(made) + 1, count + 1)]
            self._made, self._stacks[count] = made, stack(made[:count])
        return self._stacks[count]

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        if not self.laws(1).discrete and self.max_density is None:
            raise ValueError(
                "An infinite class of densities can be cut off only if they are bounded. Give max_density=."
            )
        return self._problem(CountableProblem, data, data_weights, nan_policy)

    def covers(self, n: int) -> list[Discretisation]:
        return []

    def settings(self) -> Settings:
        """Of the members that have been needed."""
        return {"probe": self._probe(probed(len(self._made)), PROBE_POINTS), "prior": self.log_prior[: len(self._made)]}

    def bound(self, origin: Origin) -> Model:
        self._require_members(origin.settings, self.log_prior[: len(origin.settings.get("prior", ()))])
        return self


class CountableProblem(FiniteProblem):
    model: Countable

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.size = min(FIRST_MEMBERS, self.model.max_members)
        counts = self.distinct()[1]
        # No member can give the data a higher log-likelihood than this.
        self.ceiling = (
            xlogy(counts, counts / max(counts.sum(), 1e-300)).sum()
            if self.record.measure == "mass"
            else counts.sum() * np.log(self.model.max_density or 1)
        )

    def max_log_lik(self) -> float:
        return self.ceiling

    def weigh(self, lam: float, estimator: str) -> tuple[np.ndarray, Complexity]:
        model = self.model
        while True:
            model.laws(self.size)  # made here, and not once in each thread
            if self.totals.max() > self.ceiling + 1e-9 * (1 + abs(self.ceiling)):
                raise ValueError("A member's density exceeds max_density, or its masses sum past 1.")
            last = self.size == model.max_members
            rest = model.log_tail(self.size) + self.ceiling / lam
            if last or np.isfinite(self.totals + model.log_prior[: self.size]).any():
                log_weights, found = super().weigh(lam, estimator)
                margin = rest + found.objective.value / lam
                gap = float(np.logaddexp(0, margin) if estimator == "gibbs" else max(margin, 0.0))
                if gap <= model.tolerance or last:
                    break
            self.size = min(GROWTH * self.size, model.max_members)
            del self.totals
        message = f"Members beyond the first {self.size:,} could lower the objective by up to {lam * gap:.3g} nats."
        doubts = (Doubt(Kind.CUT_OFF, f"{message} Raise max_members."),) if gap > ACCEPTABLE else ()
        log_z = Quantity(found.log_z.value, 0.0, BOUND, gap) if estimator == "gibbs" else found.log_z
        objective = replace(found.objective, error_bound=lam * gap)
        return log_weights, replace(found, objective=objective, log_z=log_z, doubts=doubts)
