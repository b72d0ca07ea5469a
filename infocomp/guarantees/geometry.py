"""How a class and its prior lie around a truth: all that the risk bounds need to know."""

from functools import cached_property
from typing import Any

import numpy as np

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.classes import two_stage
from infocomp.classes.countable import Countable
from infocomp.classes.densities.base import DensityModel
from infocomp.classes.finite import FiniteModel
from infocomp.classes.sequences.base import SequenceClass
from infocomp.diagnostics.divergences import per_draw
from infocomp.guarantees.covers import Discretisation, covers
from infocomp.guarantees.truth import Expected, Truth, expected
from infocomp.laws.divergence import divergence
from infocomp.models import resolve
from infocomp.numerics.logspace import logsumexp, times
from infocomp.protocol import Run

ESTIMATORS = ["gibbs", "mdl", "variational"]
# A Monte Carlo resolvability is raised by this many of its errors before it enters a bound.
SAFETY = 3.0
RESTRICTED = (
    "The class searches only cuts chosen from the data. Give it cells=, or pass a bound on what the search "
    "misses as gap=."
)


class Geometry:
    def __init__(
        self,
        model: Any,
        truth: Any,
        n: int,
        *,
        discretisation: Any = None,
        potentials: Any = None,
        random_seed: Any = 0,
    ) -> None:
        self.model, self.n = resolve(model, potentials), checks.count(n, "n", most=10**12)
        self.truth = truth if isinstance(truth, Truth) else Truth(truth)
        self.run = Run.of(random_seed, progressbar=False)
        given = [] if discretisation is None else checks.several(discretisation, "discretisation")
        if not all(isinstance(cover, Discretisation) for cover in given):
            raise TypeError("discretisation must come from bounds.upper_discretisation.")
        self.covers = given or covers(self.model, self.n)
        self.listed = isinstance(self.model, FiniteModel) and self.truth.law is not None
        self.doubts: list[str] = []
        self._divergences: dict[float, np.ndarray] = {}

    def resized(self, n: int) -> "Geometry":
        """At another n, keeping what does not depend on it."""
        other = Geometry(self.model, self.truth, n)
        other._divergences = self._divergences if self.listed else {}
        return other

    def divergences(self, rho: float) -> np.ndarray:
        """D̄_ρ from the truth to each member of a list, or else to each of many draws from the prior."""
        if rho not in self._divergences:
            model: Any = self.model
            truth: Any = self.truth.law
            if self.listed:
                found = divergence(truth, model.laws(model.labels.size), rho, self.run.rng).log_form
            else:
                found = per_draw(self._prior_draws, self._expected.problem.model, truth, rho, self.run.rng)[1]
            self._divergences[rho] = found
        return self._divergences[rho]

    @cached_property
    def _prior_draws(self) -> Any:
        problem = self._expected.problem
        groups = problem.refit(1.0, np.zeros(problem.record.n), self.run)
        # A PyMC refit has no `posterior` group, by which the draws are counted.
        return {"posterior": result.draws_group({"index": np.arange(self.run.size)}, self.run.chains), **groups}

    @cached_property
    def _expected(self) -> Expected:
        return expected(self.model, self.truth, self.n, self.run.rng)

    def resolvability(self, lam: float, estimator: str) -> tuple[float, float, str]:
        """r_λ, its Monte Carlo error, and why the bounds do not cover the estimator, if they do not."""
        checks.choice(estimator, "estimator", ESTIMATORS)
        if self.listed and estimator != "variational":
            kl = self.divergences(0.0)
            log_prior = self.model.log_prior[: kl.size]  # type: ignore[attr-defined]
            if not np.isfinite(log_prior - kl).any():
                return np.inf, 0.0, ""
            return two_stage.RULES[estimator](lam, log_prior, -self.n * kl)[1].objective.value / self.n, 0.0, ""
        problem = self._expected.problem
        run = self.run if self.model.sampled else self.run.but(draws=1, chains=1)
        estimate = problem.estimate(lam, estimator, run)
        objective = estimate.complexity.objective
        self.doubts += estimate.complexity.reasons
        obstacles = [problem.record.prior_uses_data, *estimate.complexity.reasons]
        if estimate.attrs.get("restricted"):
            obstacles.append(RESTRICTED)
        if estimate.attrs.get("guarantee") or (estimator == "mdl" and self.model.sampled):
            obstacles.append(f"{estimate.method.split(',')[0]} is not a two-part code, so no bound covers it.")
        return (
            max((objective.value + self._expected.log_q) / self.n, 0.0),
            objective.mcse / self.n,
            " ".join(filter(None, obstacles)),
        )

    def log_moment(self, rho: float, power: float) -> float:
        """An upper bound on ln E_π A_ρ^(power × n)."""
        if not self.listed and (self.truth.law is None or isinstance(self.model, SequenceClass | DensityModel)):
            raise Unsupported(
                "The prior's mean affinity is computed only for lists and for parametric models without covariates."
            )
        terms = times(power * self.n * rho * (1 - rho), -self.divergences(rho))
        model: Any = self.model
        if self.listed:
            rest = model.log_tail(terms.size) if isinstance(model, Countable) else -np.inf
            return float(np.logaddexp(logsumexp(model.log_prior[: terms.size] + terms), rest))
        # The terms lie in [0, 1], so draws that have missed the truth altogether leave at most about 7/N unseen.
        values = np.exp(terms)
        return float(np.log(min(values.mean() + SAFETY * values.std() / np.sqrt(values.size) + 7 / values.size, 1.0)))

    def entropy(self, s: float) -> float:
        """H(s) for the best cover."""
        if not self.covers:
            raise Unsupported(
                "No upper discretisation of this class is known. Pass discretisation=, from "
                "bounds.upper_discretisation."
            )
        return min(cover.entropy(s, self.n) for cover in self.covers)
