"""A compiled PyMC model with weights on its observations, as a `Problem`."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from threadpoolctl import ThreadpoolController

from infocomp import result
from infocomp.checks import Unsupported
from infocomp.protocol import Problem, Run
from infocomp.result import Complexity, Estimate, Groups
from infocomp.sampling import nuts, routes
from infocomp.sampling.target import Sample, Target

if TYPE_CHECKING:
    from infocomp.sampling.compiled import Build, CompiledModel

METHODS = {"nuts": "NUTS and bridge sampling", "smc": "annealed SMC", "pymc": "PyMC's step methods"}
_threads = cache(ThreadpoolController)


def single_threaded[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keep BLAS from competing with the chains for cores."""

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        with _threads().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited


class PyMCProblem(Problem):
    def __init__(self, model: "CompiledModel", build: "Build", weights: np.ndarray | None) -> None:
        self.model, self.build, self.weights = model, build, weights
        self.record = build.labels.record(weights, build.source.prior_uses_data)
        self.attrs = {"tempered": ", ".join(t.name for t in build.terms.tempered), "potentials": json.dumps(model.potentials)}

    def target(self, run: Run) -> Target:
        """The compiled density under this problem's weights."""
        target = self.build.target.but(cores=run.cores)
        return target if self.weights is None else target.weighted(self.weights)

    def data_groups(self) -> dict[str, xr.Dataset]:
        return self.build.labels.data_groups(self.weights)

    def weighted(self, weights: np.ndarray) -> "PyMCProblem":
        return PyMCProblem(self.model, self.build, weights)  # type: ignore[arg-type]

    def groups(self, x: np.ndarray, log_lik: np.ndarray, log_w: np.ndarray, chains: int, run: Run) -> dict[str, xr.Dataset]:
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
        return Estimate(complexity, METHODS[sample.method], groups, {"sampler": sample.method, **self.attrs})

    @single_threaded
    def complexity(self, lam: float, run: Run) -> Complexity:
        sample = routes.sample_posterior(self.target(run), self.build.prior, 1 / lam, run)
        return routes.complexity(sample, self.build.prior, lam, run)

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
                if doubts := nuts.chain_doubts(sample):
                    sample = nuts.again(sample, run.but(target_accept=0.95, progressbar=False))
                    doubts = nuts.chain_doubts(sample)
                sample.doubts = doubts
        if sample is None:
            sample = routes.sample_posterior(target, prior, beta, run.but(progressbar=False))
        group = self.build.unconstrained(sample.target.centred(sample.points[spread_rows(sample, run)]), run.chains)
        group.attrs["doubts"] = " ".join(sample.doubts)
        return {"unconstrained": group}

    def pointwise(self, fit: Groups, rows: Any = slice(None)) -> np.ndarray:
        values = self.build.target.native(self.build.x_of(fit), self.build.w, Run().cores, 1, rows)
        values[np.isnan(values)] = -np.inf
        return values

    def stored_pointwise(self, groups: Groups) -> dict[str, xr.Dataset]:
        chains, draws = result.sample_shape(groups, "unconstrained")
        if chains * draws * self.record.n > result.POINTWISE_LIMIT:
            return {}
        labels = self.build.labels
        return {"pointwise": labels.draws(labels.per_point(self.pointwise(groups)), chains)}

    def parameters(self, fit: Groups, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        x = self.build.x_of(fit)
        if names is None:
            return {"unconstrained": x[:, self.build.target.free]}
        return super().parameters({"posterior": self.build.posterior(x, 1, names)}, names)

    def plug_in(self, fit: Groups, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        from infocomp.sampling.marginals import mean_point

        means = mean_point(self.build, self.build.x_of(fit), np.exp(log_weights))
        return np.diagonal(self.pointwise({"unconstrained": self.build.unconstrained(means, 1)}, rows))

    @single_threaded
    def information_matrices(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        from infocomp.sampling.mml import sandwich

        return sandwich(self, run)

    def log_prior(self, fit: Groups) -> np.ndarray:
        from infocomp.sampling.marginals import log_prior

        return log_prior(self.build, self.build.x_of(fit))

    def prior_marginals(self, fit: Groups, run: Run) -> Iterator[tuple[str, Any]]:
        from infocomp.sampling.marginals import prior_marginals

        return prior_marginals(self.build, [str(name) for name in fit["posterior"].data_vars], run)


def spread_rows(sample: Sample, run: Run) -> np.ndarray:
    """As many rows as the user asked for, evenly through the sample."""
    return np.arange(run.size) * len(sample.points) // run.size
