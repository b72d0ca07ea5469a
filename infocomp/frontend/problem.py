"""A compiled PyMC model with weights on its observations, as a `Problem`."""

import json
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, wraps
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from infocomp.core.arrays import Draws
from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Data, DataRecord
from infocomp.core.paths import Path
from infocomp.core.quantities import Complexity, Quantity
from infocomp.core.run import Run
from infocomp.frontend.build import Build
from infocomp.numerics.gaussian import Gaussian
from infocomp.samplers import estimates, ladder, mml, routes, variational
from infocomp.samplers.target import Sample, Target

METHODS = {
    "independence": "independence Metropolis and importance sampling",
    "nuts": "NUTS and bridge sampling",
    "smc": "annealed SMC",
    "pymc": "PyMC's step methods",
}
INFORMATION = "observed information of the tempered posterior (likelihood/λ and prior), unconstrained scale"
# The loss is noisier the more parameters there are, so a rung takes this many draws for each, within these limits.
RUNG_DRAWS_EACH, RUNG_DRAWS = 6, (250, 1000)
_threads = cache(ThreadpoolController)
_lock = threading.RLock()


def exclusive[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keep BLAS from competing with the chains for cores, and other threads out of PyTensor."""

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        with _lock, _threads().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited


def _restored(model: Any, weights: np.ndarray | None) -> Problem:
    return SampledProblem(model, model.build, weights)


class SampledProblem(Problem):
    def __init__(self, model: Model, build: Build, weights: np.ndarray | None) -> None:
        self.model, self.build, self.weights = model, build, weights

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.model, self.weights)

    @cached_property
    def record(self) -> DataRecord:  # type: ignore[override]
        return self.build.labels.record(self.weights, self.build.prior_uses_data)

    @property
    def responses(self) -> np.ndarray:
        observed, points = self.build.labels.observed, self.build.graph.points
        return np.concatenate([np.reshape(observed.get(s.name, np.zeros(s.size)), (s.size, -1))[:, 0] for s in points])

    @property
    def target(self) -> Target:
        """The compiled density under this problem's weights."""
        return self.build.target if self.weights is None else self.build.target.weighted(self.weights)

    def _target(self, run: Run) -> Target:
        """The same, with a progress bar if it must be compiled first."""
        if "target" not in vars(self.build):
            with run.progress("Compiling the model"):
                return self.target
        return self.target

    @property
    def _notes(self) -> dict[str, Any]:
        tempered = ", ".join(term.name for term in self.build.terms.tempered)
        return {"tempered": tempered, "potentials": json.dumps(self.build.potentials)}

    def data(self) -> Data:
        return self.build.labels.data(self.weights)

    def weighted(self, weights: np.ndarray) -> "SampledProblem":
        return SampledProblem(self.model, self.build, weights)

    def variable_names(self) -> list[str]:
        return list(self.build.variables)

    def _posterior(
        self, complexity: Complexity, x: np.ndarray, log_lik: np.ndarray, chains: int, **rest: Any
    ) -> Posterior:
        """The model's own variables are computed from x when they are asked for."""
        rest["notes"] = self._notes | rest.get("notes", {})
        return self.model.posterior_type(self, complexity, Draws({}, chains), log_lik, unconstrained=x, **rest)

    def _of_sample(self, sample: Sample, complexity: Complexity, run: Run) -> Posterior:
        """As many draws as the user asked for, evenly through the sample."""
        points = sample.points[np.arange(run.size) * len(sample.points) // run.size]
        x = sample.target.centred(points)
        found = self._posterior(complexity, x, points.log_lik, run.chains)
        found.method, found.notes = METHODS[sample.method], {"sampler": sample.method, **found.notes}
        # As in PyMC, `lp` is the density of the model's own unconstrained variables.
        lp = points.value(sample.beta) - points.hierarchy[1] @ sample.target.c - self.build.graph.log_window(x)
        found.statistics = {"lp": lp, "diverging": np.zeros(run.size, bool), **sample.statistics}
        return found

    @exclusive
    def gibbs(self, lam: float, run: Run) -> Posterior:
        sample = routes.sample_posterior(self._target(run), self.build.prior, 1 / lam, run)
        return self._of_sample(sample, estimates.complexity(sample, self.build.prior, lam, run), run)

    @exclusive
    def log_normaliser(self, lam: float, run: Run) -> Complexity:
        sample = routes.sample_posterior(self._target(run), self.build.prior, 1 / lam, run)
        return replace(Complexity.unknown(lam, sample.doubts), log_z=Quantity(*sample.log_z))

    @exclusive
    def warm_start(self, lam: float, run: Run, start: Posterior | None) -> Posterior:
        prior = self.build.prior
        if not self.point_weights.any():
            prior.require("There are no draws without data.")
            return self._posterior(
                Complexity.unknown(lam), prior.draw(run.size, run.rng), np.zeros(run.size), run.chains
            )
        sample = routes.warm_start(self._target(run), prior, 1 / lam, run, start.unconstrained if start else None)
        return self._of_sample(sample, Complexity.unknown(lam, sample.doubts), run)

    @exclusive
    def mdl(self, lam: float, run: Run) -> Posterior:
        x, complexity = mml.mml87(self._target(run), self.build.prior, lam, run, not self.record.no_pointwise)
        log_lik, log_w = np.array([[-complexity.loss.value], [complexity.kl.value]])
        described = {"estimator": "mdl", "method": "MML87", "notes": {"information_matrix": INFORMATION}}
        return self._posterior(complexity, x[None], log_lik, 1, log_w=log_w, **described)

    @exclusive
    def variational(self, lam: float, run: Run, family: str) -> Posterior:
        fit, complexity = variational.fit_gaussian(self._target(run), self.build.prior, lam, run, family)
        gaussian = Gaussian(fit.mean, fit.root)
        points = self.target.evaluate(gaussian.sample(run.size, run.rng), gradients=False)
        log_w = gaussian.log_density(points.x) - points.value(0) + self.build.prior.log_mass[0]
        described = {"estimator": "variational", "method": f"{family} Gaussian", "variational": fit}
        return self._posterior(complexity, points.x, points.log_lik, run.chains, log_w=log_w, **described)

    @exclusive
    def path(self, lams: np.ndarray, run: Run) -> Path:
        run = run.by_default(draws=int(np.clip(RUNG_DRAWS_EACH * self.build.graph.origin.size, *RUNG_DRAWS)))
        rungs, x = ladder.sample_rungs(self._target(run), self.build.prior, 1 / lams[0], 1 / lams[-1], run)
        rows, draws = [rungs.complexity(lam)[0] for lam in lams], self.build.draws(x, len(rungs.doubts), run.var_names)
        return Path(rows, "multistate reweighting", self._notes, rungs, draws, x)

    @exclusive
    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        return mml.sandwich(self._target(run), self.build.prior, run)
