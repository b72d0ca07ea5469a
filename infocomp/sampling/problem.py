"""A compiled PyMC model with weights on its observations, as a `Problem`."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from threadpoolctl import ThreadpoolController

from infocomp import result
from infocomp.checks import Unsupported
from infocomp.numerics.indices import blocks
from infocomp.numerics.threads import CORES
from infocomp.protocol import BLOCK, Problem, Run
from infocomp.quantities import Complexity
from infocomp.result import Estimate, Groups
from infocomp.sampling import nuts, routes
from infocomp.sampling.target import Sample, Target

if TYPE_CHECKING:
    from infocomp.sampling.compiled import Build, CompiledModel

METHODS = {"nuts": "NUTS and bridge sampling", "smc": "annealed SMC", "pymc": "PyMC's step methods"}
_threads = cache(ThreadpoolController)
_lock = threading.RLock()


def single_threaded[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keep BLAS from competing with the chains for cores, and other threads out of PyTensor."""

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        with _lock, _threads().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited


class PyMCProblem(Problem):
    model: "CompiledModel"

    def __init__(self, model: "CompiledModel", build: "Build", weights: np.ndarray | None) -> None:
        self.model, self.build, self.weights = model, build, weights
        self.record = build.labels.record(weights, build.prior_uses_data)
        self.derived = frozenset(
            v.name for v in build.terms.model.deterministics if v.name not in build.source.coefficients
        )

    @property
    def attrs(self) -> dict[str, Any]:  # type: ignore[override]
        tempered = ", ".join(term.name for term in self.build.terms.tempered)
        return {"tempered": tempered, "potentials": json.dumps(self.model.potentials), "probe": self.build.probe}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.model, self.weights)

    @property
    def rung_draws(self) -> int:  # type: ignore[override]
        """The loss is noisier the more parameters there are."""
        return int(np.clip(6 * self.build.graph.origin.size, 250, 1000))

    def target(self, run: Run) -> Target:
        """The compiled density under this problem's weights."""
        target = self.build.target.but(cores=run.cores)
        return target if self.weights is None else target.weighted(self.weights)

    def data_groups(self) -> dict[str, xr.Dataset]:
        return self.build.labels.data_groups(self.weights)

    def weighted(self, weights: np.ndarray) -> "PyMCProblem":
        return PyMCProblem(self.model, self.build, weights)

    def groups(
        self, x: np.ndarray, log_lik: np.ndarray, log_w: np.ndarray, chains: int, run: Run
    ) -> dict[str, xr.Dataset]:
        """Every group that follows from draws of x."""
        groups = {
            "posterior": self.build.posterior(x, chains, run.var_names, run.cores),
            "unconstrained": self.build.unconstrained(x, chains),
            "information": result.information(log_lik, log_w, chains),
        }
        return groups | self.stored_pointwise(groups) | self.data_groups()

    @single_threaded
    def gibbs(self, lam: float, run: Run) -> Estimate:
        self.build.variables(run.var_names)
        sample = routes.sample_posterior(self.target(run), self.build.prior, 1 / lam, run)
        complexity = routes.complexity(sample, self.build.prior, lam, run)
        points = sample.points[spread_rows(sample, run)]
        log_w = points.log_lik / lam - complexity.log_z.value
        groups = self.groups(sample.target.centred(points), points.log_lik, log_w, run.chains, run)
        statistics = {"lp": points.value(1 / lam), "diverging": np.zeros(run.size, dtype=bool), **sample.statistics}
        groups["sample_stats"] = result.draws_group(statistics, run.chains)
        return Estimate(complexity, METHODS[sample.method], groups, {"sampler": sample.method})

    @single_threaded
    def log_normaliser(self, lam: float, run: Run) -> tuple[float, str]:
        sample = routes.sample_posterior(self.target(run), self.build.prior, 1 / lam, run)
        return sample.log_z[0], " ".join(sample.doubts)

    @single_threaded
    def mdl(self, lam: float, run: Run) -> Estimate:
        from infocomp.sampling.mml import mml87

        return mml87(self, lam, run)

    @single_threaded
    def variational(self, lam: float, run: Run, family: str) -> Estimate:
        from infocomp.sampling.variational import fit_gaussian

        return fit_gaussian(self, lam, run, family)

    @single_threaded
    def path(self, lams: np.ndarray, run: Run) -> tuple[list[Complexity], dict[str, xr.Dataset], str]:
        from infocomp.sampling.ladder import climb_down

        return climb_down(self, lams, run)

    @single_threaded
    def refit(self, lam: float, weights: np.ndarray, run: Run, start: Groups | None = None) -> Groups:
        target, beta, prior = self.target(run).weighted(weights), 1 / lam, self.build.prior
        if not weights.any():
            if prior.failure:
                raise Unsupported(f"There are no draws without data. {prior.failure}")
            return {"unconstrained": self.build.unconstrained(prior.draw(run.size, run.rng), run.chains)}
        sample = None
        if start is not None and target.differentiable and not target.discrete.size and run.sampler in ("auto", "nuts"):
            x = self.build.x_of(start)
            near_target, near = target.adapted(target.place(x[:: max(1, len(x) // 500)]))
            if near.usable(beta).any():
                sample = nuts.warm(near_target, beta, near, run.but(tune=nuts.WARM_TUNE, progressbar=False))
                # Where trajectories are already cut short at the deepest tree, smaller steps only cost more.
                if (doubts := nuts.chain_doubts(sample)) and sample.statistics["reached_max_treedepth"].mean() < 0.2:
                    sample = nuts.again(sample, run.but(target_accept=0.95, progressbar=False))
                    doubts = nuts.chain_doubts(sample)
                sample.doubts = doubts
        if sample is None:
            sample = routes.sample_posterior(target, prior, beta, run.but(progressbar=False))
        group = self.build.unconstrained(sample.target.centred(sample.points[spread_rows(sample, run)]), run.chains)
        group.attrs["doubts"] = " ".join(sample.doubts)
        return {"unconstrained": group}

    def _pointwise(self, x: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        values = self.build.target.native(x, self.build.w, CORES, 1, rows)
        values[np.isnan(values)] = -np.inf
        return values

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        return self._pointwise(self.build.x_of(fit), rows)

    def pointwise_blocks(self, fit: Groups) -> Iterator[tuple[slice, Iterable[np.ndarray]]]:
        """The compiled function gives every row at once, so it is the draws that are cut."""
        x, n = self.build.x_of(fit), self.record.n
        yield slice(0, n), (self._pointwise(x[draws]) for draws in blocks(len(x), n, BLOCK))

    def stored_pointwise(self, groups: Groups) -> dict[str, xr.Dataset]:
        chains, draws = result.sample_shape(groups, "unconstrained")
        if chains * draws * self.record.n > result.POINTWISE_LIMIT:
            return {}
        labels = self.build.labels
        return {"pointwise": labels.draws(labels.per_point(self.pointwise(groups)), chains)}

    @single_threaded
    def posterior(self, refit: Groups, names: Sequence[str] | None) -> xr.Dataset:
        return self.build.posterior(self.build.x_of(refit), 1, names)

    def coordinates(self, refit: Groups) -> np.ndarray:
        return self.build.x_of(refit)[:, self.build.target.free]

    @property
    def responses(self) -> np.ndarray:
        observed = self.build.labels.observed
        rows = [
            np.reshape(observed.get(slot.name, np.zeros(slot.size)), (slot.size, -1))[:, 0]
            for slot in self.build.graph.points
        ]
        return np.concatenate(rows)

    def plug_in(self, fit: Groups, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.build.target.discrete.size:
            return super().plug_in(fit, log_weights, rows)
        draws = self.build.evaluate(self.build.terms.model.free_RVs, self.build.x_of(fit))
        means = self.build.unconstrain([np.tensordot(np.exp(log_weights).T, values, 1) for values in draws])
        return np.diagonal(self._pointwise(means, rows))

    @single_threaded
    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        from infocomp.sampling.mml import sandwich

        return sandwich(self, run)

    def log_prior(self, fit: Groups) -> np.ndarray:
        return self.build.log_prior(self.build.x_of(fit))

    def prior_marginals(self, names: Sequence[str], run: Run) -> Iterator[tuple[str, Any]]:
        from infocomp.sampling.laws import known_law

        build, prior = self.build, self.build.prior
        if prior.failure:
            raise Unsupported(f"There is no information gain without a proper prior. {prior.failure}")
        x = prior.draw(20_000, run.rng)
        draws = {"posterior": build.posterior(x, 1, names)}
        for name in names:
            rv = build.terms.model[name]
            plain = rv in build.terms.model.free_RVs and rv not in prior.block and name not in build.source.shifted
            law = (
                known_law(rv, lambda values: build.evaluate(values, x[:4000] if build.terms.parents(values) else x[:1]))
                if plain
                else None
            )
            yield name, law or result.stacked(draws, "posterior", name)


def _restored(model: "CompiledModel", weights: np.ndarray | None) -> PyMCProblem:
    return PyMCProblem(model, model.build, weights)


def spread_rows(sample: Sample, run: Run) -> np.ndarray:
    """As many rows as the user asked for, evenly through the sample."""
    return np.arange(run.size) * len(sample.points) // run.size
