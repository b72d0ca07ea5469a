"""How a class and its prior lie around a truth: all that the risk bounds need to know."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core import two_stage
from infocomp.core.capabilities import Covered, Listed, Markov, Nonparametric, Sampled, offers
from infocomp.core.covers import Discretisation
from infocomp.core.doubts import Doubt, explain
from infocomp.core.model import Model, Posterior
from infocomp.core.run import Run
from infocomp.core.solve import ESTIMATORS, refit, solve, within
from infocomp.diagnostics.divergences import per_draw
from infocomp.guarantees.truth import Expected, Truth, expected
from infocomp.inputs import resolve
from infocomp.laws.divergence import divergence
from infocomp.numerics.logspace import logsumexp, times

# A Monte Carlo estimate is raised by this many of its errors before it enters a bound.
SAFETY = 3.0
RESTRICTED = (
    "The class searches only cuts chosen from the data. Give it cells=, or pass a bound on what the search "
    "misses as gap=."
)


@dataclass(frozen=True)
class Resolvability:
    """r_λ, its Monte Carlo error, and what keeps the bounds from covering the estimator."""

    value: float
    error: float = 0.0
    restricted: bool = False
    doubts: tuple[Doubt, ...] = ()
    obstacles: tuple[str, ...] = ()

    @property
    def safe(self) -> float:
        return self.value + SAFETY * self.error

    @property
    def obstacle(self) -> str:
        """Why no bound holds; empty if they do."""
        return " ".join(filter(None, [*self.obstacles, explain(self.doubts), RESTRICTED if self.restricted else ""]))


@dataclass
class Geometry:
    """Of one class. A union's follows from those of its members, by the two-stage code."""

    model: Any
    truth: Truth
    n: int
    run: Run
    stated_covers: list[Discretisation] = field(default_factory=list)
    _divergences: dict[float, np.ndarray] = field(default_factory=dict)
    parts: list["Geometry"] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.parts:
            # The members see the same random rows of the truth, so that they differ only as models.
            self.parts = [Geometry(part, self.truth, self.n, copy.deepcopy(self.run)) for part in self.model.parts]
        self.listed = offers(self.model, Listed) and self.truth.law is not None

    @classmethod
    def of(
        cls, model: Any, truth: Any, n: int, potentials: Any, random_seed: Any, discretisation: Any = None
    ) -> "Geometry":
        """From a user's arguments."""
        covers = [] if discretisation is None else checks.several(discretisation, "discretisation")
        if not all(isinstance(cover, Discretisation) for cover in covers):
            raise TypeError("discretisation must come from bounds.upper_discretisation.")
        resolved: Model = resolve(model, potentials)
        return cls(
            resolved, Truth(truth), checks.count(n, "n", most=10**12), Run.of(random_seed, progressbar=False), covers
        )

    def resized(self, n: int) -> "Geometry":
        """At another n, keeping what does not depend on it."""
        kept = self._divergences if self.listed else {}
        return replace(self, n=n, _divergences=kept, parts=[part.resized(n) for part in self.parts])

    def divergences(self, rho: float) -> np.ndarray:
        """D̄_ρ from the truth to each member of a list, or else to each of many draws from the prior."""
        if rho not in self._divergences:
            truth: Any = self.truth.law
            if self.listed:
                found = divergence(truth, self.model.laws(self.model.log_prior.size), rho, self.run.rng).log_form
            else:
                found = per_draw(self._prior, truth, rho, self.run.rng)[1]
            self._divergences[rho] = found
        return self._divergences[rho]

    @cached_property
    def _prior(self) -> Posterior:
        problem = self._expected.problem
        return refit(problem, 1.0, np.zeros(problem.record.n), self.run)

    @cached_property
    def _expected(self) -> Expected:
        return expected(self.model, self.truth, self.n, self.run.rng)

    def _two_stage(self, lam: float, estimator: str, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The resolvability of a choice among alternatives with these of their own, and each one's weight."""
        if not np.isfinite(self.model.log_prior - values).any():
            return np.inf, np.zeros(values.size)
        log_weights, found = two_stage.RULES[estimator](lam, self.model.log_prior, -self.n * values)
        return found.objective.value / self.n, np.exp(log_weights)

    def resolvability(self, lam: float, estimator: str) -> Resolvability:
        checks.choice(estimator, "estimator", ESTIMATORS)
        if self.parts:
            own = [part.resolvability(lam, within(part.model, estimator)) for part in self.parts]
            value, weights = self._two_stage(lam, estimator, np.array([one.value for one in own]))
            error = float(weights @ [one.error for one in own])
            doubts, obstacles = (sum((getattr(one, name) for one in own), ()) for name in ("doubts", "obstacles"))
            return Resolvability(value, error, any(one.restricted for one in own), doubts, obstacles)
        if self.listed and estimator != "variational":
            return Resolvability(self._two_stage(lam, estimator, self.divergences(0.0))[0])
        problem, sampled = self._expected.problem, offers(self.model, Sampled)
        found = solve(problem, lam, estimator, self.run if sampled else self.run.single())
        obstacles = (problem.record.prior_uses_data,)
        if found.guarantee or (estimator == "mdl" and sampled):
            obstacles += (f"{found.method.split(',')[0]} is not a two-part code, so no bound covers it.",)
        objective = found.complexity.objective
        value = max((objective.value + self._expected.log_q) / self.n, 0.0)
        return Resolvability(value, objective.mcse / self.n, found.restricted, found.complexity.doubts, obstacles)

    def log_moment(self, rho: float, power: float) -> float:
        """An upper bound on ln E_π A_ρ^(power × n)."""
        if self.parts:
            return logsumexp(self.model.log_prior + [part.log_moment(rho, power) for part in self.parts])
        if not self.listed and (
            self.truth.law is None or offers(self.model, Markov) or offers(self.model, Nonparametric)
        ):
            raise Unsupported(
                "The prior's mean affinity is computed only for lists and for parametric models without covariates."
            )
        terms = times(power * self.n * rho * (1 - rho), -self.divergences(rho))
        if self.listed:
            return float(np.logaddexp(logsumexp(self.model.log_prior + terms), self.model.log_tail(terms.size)))
        # The terms lie in [0, 1], so draws that have missed the truth altogether leave at most about 7/N unseen.
        values = np.exp(terms)
        return float(np.log(min(values.mean() + SAFETY * values.std() / np.sqrt(values.size) + 7 / values.size, 1.0)))

    @cached_property
    def _covers(self) -> list[Discretisation]:
        return self.stated_covers or (self.model.covers(self.n) if offers(self.model, Covered) else [])

    def entropy(self, s: float) -> float:
        """H(s) for the best cover."""
        if self._covers:
            return min(cover.entropy(s, self.n) for cover in self._covers)
        if not self.parts:
            raise Unsupported(
                "No upper discretisation of this class is known. Pass discretisation=; see upper_discretisation."
            )
        own, held = self.n * np.array([part.entropy(s) for part in self.parts]), np.isfinite(self.model.log_prior)
        return logsumexp(s * self.model.log_prior[held] + own[held]) / self.n
