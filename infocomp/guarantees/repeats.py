"""Run some repeats of a simulation study. Each repeat draws one sample, whose prefixes serve every n."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import qr

from infocomp.core import two_stage
from infocomp.core.capabilities import Listed, Sampled, offers
from infocomp.core.doubts import explain
from infocomp.core.model import Model, Problem
from infocomp.core.run import Run
from infocomp.core.solve import solve, within
from infocomp.diagnostics.divergences import per_draw
from infocomp.guarantees.truth import Truth, at_covariates, rows_of
from infocomp.laws.base import Law
from infocomp.laws.divergence import divergence
from infocomp.laws.markov import MarkovSource
from infocomp.numerics import threads
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import times

# What each repeat measures at every n, λ and estimator.
FIELDS = ("risk", "risk_log_form", "excess", "size")
_SIZES = ("pieces", "bins", "order", "leaves", "columns")


def _gibbs_risk(joint: np.ndarray, top: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of log weights, whose largest is `top`: the mean of the members' risks, and ln Z."""
    relative = joint - top[:, None]
    # A member that no repeat gives any weight to speak of is left out, unless its risk is infinite.
    live = (relative > -100).any(axis=0) | np.isinf(risks).any(axis=1)
    relative, risks = (relative, risks) if live.all() else (relative[:, live], risks[live])
    weights = np.exp(np.maximum(relative, -600.0, out=relative, where=relative > -np.inf), out=relative)
    total = weights.sum(axis=1)
    summed = weights @ risks if np.isfinite(risks).all() else times(weights[..., None], risks).sum(axis=1)
    return summed / total[:, None], top + np.log(total)


@dataclass
class Study:
    """A study's settings, and whatever one process keeps from task to task."""

    model: Model
    truth: Truth
    ns: np.ndarray
    lams: np.ndarray
    estimators: list[str]
    rho: float
    run: Run

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def listed(self) -> bool:
        """Whether all repeats of a task can be solved at once."""
        finite = offers(self.model, Listed) and self.model.log_tail(0) == -np.inf
        return finite and self.truth.law is not None and "variational" not in self.estimators

    def __call__(self, task: tuple[np.random.SeedSequence, int]) -> np.ndarray:
        """Repeats × n × λ × estimator × FIELDS."""
        rng = np.random.default_rng(task[0])
        with threads.limited(self.run.cores):
            return self._at_once(task[1], rng) if self.listed else np.array([self._one(rng) for _ in range(task[1])])

    def _one(self, rng: np.random.Generator) -> np.ndarray:
        covariates, law, y = self.truth.sample(int(self.ns[-1]), rng)
        out = np.empty((self.ns.size, self.lams.size, len(self.estimators), len(FIELDS)))
        run = self.run.but(rng=rng, progressbar=False)
        log_q = law.log_steps(y) if isinstance(law, MarkovSource) else law.log_density(y)
        for i, n in enumerate(self.ns):
            rows, reference = rows_of(covariates, slice(n)), law[:n] if law.shape else law
            problem = self._problems(self.model, rows, y[:n])
            for (j, lam), (e, estimator) in product(enumerate(self.lams), enumerate(self.estimators)):
                *risks, objective, size = self._measured(self.model, problem, lam, estimator, reference, run)
                out[i, j, e] = *risks, (objective + log_q[:n].sum()) / n, size
        return out

    def _problems(self, model: Model, covariates: Any, y: np.ndarray) -> Any:
        """A model's problem on a sample; for a union, a list with those of its members."""
        if model.parts:
            return [self._problems(part, covariates, y) for part in model.parts]
        if not offers(model, Sampled):
            return at_covariates(model, covariates).given(y)
        if id(model) not in self._swappers:
            example, _, response = self.truth.sample(int(self.ns[-1]), np.random.default_rng(0))
            self._swappers[id(model)] = model.swapper(example, response)
        return self._swappers[id(model)](covariates, y)

    @cached_property
    def _swappers(self) -> dict[int, Callable[[Any, np.ndarray], Problem]]:
        return {}

    def _measured(self, model: Any, problem: Any, lam: float, estimator: str, truth: Law, run: Run) -> np.ndarray:
        """Both risks, the objective, and the mean size of the structure in a class that has one."""
        if model.parts:
            pairs = zip(model.parts, problem, strict=True)
            own = np.array([self._measured(part, its, lam, within(part, estimator), truth, run) for part, its in pairs])
            log_weights, total = two_stage.RULES[estimator](lam, model.log_prior, -own[:, 2])
            found = times(np.exp(log_weights)[:, None], own).sum(axis=0)
            return np.r_[found[:2], total.objective.value, found[3]]
        posterior = solve(problem, lam, estimator, run)
        if doubts := posterior.complexity.doubts:
            raise ValueError(f"A fit at λ = {lam:g} is not reliable. {explain(doubts)}")
        risks = np.mean(per_draw(posterior, truth, self.rho, run.rng)[:2], axis=1)
        size = next((posterior.draws[name].mean() for name in _SIZES if name in posterior.draws), np.nan)
        return np.r_[risks, posterior.complexity.objective.value, size]

    @cached_property
    def members(self) -> tuple[Law, np.ndarray, np.ndarray]:
        model: Any = self.model
        laws = model.laws(model.log_prior.size)
        found = divergence(self.truth.law, laws, self.rho, np.random.default_rng(0))  # type: ignore[arg-type]
        return laws, model.log_prior, np.stack([found.value, found.log_form], axis=1)

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A few members whose log densities span those of all, as in any exponential family, and the coefficients."""
        laws = self.members[0]
        table = laws.log_density(laws.batch_axes(self.truth.law.draw((400,), np.random.default_rng(0)), 1))  # type: ignore[union-attr]
        if not np.isfinite(table).all():
            return None
        triangle, order = qr(table, mode="r", pivoting=True)
        rank = int((np.abs(np.diag(triangle)) > 1e-12 * abs(triangle[0, 0])).sum())
        return (
            (order[:rank], np.linalg.lstsq(table[:, order[:rank]], table, rcond=None)[0])
            if 0 < rank < min(table.shape) / 4
            else None
        )

    def _log_likelihoods(self, x: np.ndarray) -> np.ndarray:
        """Of each member on each row of samples: repeats × members."""
        laws, count = self.members[0], len(x)
        flat = x.reshape(-1, *laws.event_shape)
        if laws.discrete and not laws.event_shape and np.ptp(x) < x.shape[1]:
            values, span = np.arange(x.min(), x.max() + 1), int(np.ptp(x)) + 1
            counts = np.bincount(
                (x - x.min() + span * np.arange(count)[:, None]).astype(int).ravel(), minlength=count * span
            ).reshape(count, span)
            table = laws.log_density(values[:, None] * 1.0)
            return np.where((counts > 0) @ np.isneginf(table), -np.inf, counts @ np.nan_to_num(table, neginf=0.0))
        if self._basis is not None:
            few, coefficients = self._basis
            # The span was found on typical points, so it is checked where it is most likely to fail.
            extremes = laws.log_density(laws.batch_axes(np.stack([flat.min(axis=0), flat.max(axis=0), *flat[:6]]), 1))
            if np.allclose(extremes[:, few] @ coefficients, extremes, rtol=1e-8, atol=1e-8):
                return np.stack([laws[int(j)].log_density(x).sum(axis=1) for j in few], axis=1) @ coefficients
        return np.array(
            [
                sum(
                    laws.log_density(laws.batch_axes(row[part], 1)).sum(axis=0)
                    for part in blocks(len(row), laws.shape[0], 1 << 16)
                )
                for row in x
            ]
        )

    def _at_once(self, count: int, rng: np.random.Generator) -> np.ndarray:
        (_, log_prior, risks), truth = self.members, self.truth.law
        assert truth is not None
        out = np.full((count, self.ns.size, self.lams.size, len(self.estimators), len(FIELDS)), np.nan)
        totals, log_q = np.zeros((count, log_prior.size)), np.zeros(count)
        for i, (before, n) in enumerate(zip([0, *self.ns], self.ns, strict=False)):
            for part in blocks(n - before, count, 1 << 21):
                x = truth.draw((count, part.stop - part.start), rng)
                totals = totals + self._log_likelihoods(x)
                log_q = log_q + truth.log_density(x).sum(axis=1)
            for j, lam in enumerate(self.lams):
                joint = totals / lam + log_prior
                best = joint.argmax(axis=1)
                top = joint[np.arange(count), best]
                with np.errstate(invalid="ignore"):
                    for e, estimator in enumerate(self.estimators):
                        if estimator == "mdl":
                            risk, log_z = risks[best], top
                        else:
                            risk, log_z = _gibbs_risk(joint, top, risks)
                        out[:, i, j, e, :3] = np.where(
                            np.isfinite(top)[:, None], np.c_[risk, (log_q - lam * log_z) / n], np.nan
                        )
        return out
