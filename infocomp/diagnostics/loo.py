"""Leave-one-out cross-validation at any λ.

Leaving a point out of a tempered posterior divides it by the likelihood raised to 1/λ, not by the likelihood. So
the importance ratios use the tempered value, and the score uses the plain one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOO

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.models import need_pointwise, problem_of
from infocomp.numerics import pareto
from infocomp.numerics.logspace import effective_size, times
from infocomp.numerics.montecarlo import ess
from infocomp.parallel import mapped
from infocomp.protocol import Problem, Run
from infocomp.result import Groups

# An estimator that is scored by refits leaves out single points up to this many, and ten folds beyond.
SINGLE_POINTS = 50


@dataclass
class Scores:
    """Each observation's log predictive density without it (`elpd`) and with it (`lppd`)."""

    elpd: np.ndarray
    lppd: np.ndarray
    pareto_k: np.ndarray
    draws: int = 0
    # ln of the sum of each observation's importance ratios, where there are any.
    log_total: np.ndarray | None = None

    @classmethod
    def exact(cls, elpd: np.ndarray, lppd: np.ndarray) -> "Scores":
        return cls(elpd, lppd, np.zeros(elpd.size))

    @property
    def good_k(self) -> float:
        return min(1 - 1 / np.log10(self.draws), 0.7) if self.draws > 10 else 0.7

    @property
    def doubtful(self) -> np.ndarray:
        """The observations whose importance weights cannot be trusted."""
        return np.flatnonzero(self.pareto_k > self.good_k)


def importance_scores(
    pointwise: Iterable[tuple[slice, Iterable[np.ndarray]]], powers: np.ndarray, draws: int, r_eff: float = 1.0
) -> Scores:
    """Pareto-smoothed scores of observations whose likelihood has the given powers; see `Problem.pointwise_blocks`."""
    found = [pareto.leave_one_out(parts, powers[rows], draws, r_eff) for rows, parts in pointwise]
    elpd, lppd, pareto_k, log_total = np.concatenate(found, axis=1)
    return Scores(elpd, lppd, pareto_k, draws, log_total)


def _held_out(
    problem: Problem, lam: float, estimator: str, run: Run, start: Groups | None, task: Any
) -> tuple[np.ndarray, str]:
    rows, seed = task
    weights = problem.point_weights.copy()
    run = run.but(rng=np.random.default_rng(seed), progressbar=False)
    weights[rows] = 0.0
    if estimator == "gibbs":
        groups = problem.refit(lam, weights, run, start)
        if not problem.exact_predictive and effective_size(problem.pointwise(groups, rows)) < min(100, run.size / 10):
            # Too few draws reach the point to average over. Its density is also a ratio of two normalisers.
            without, doubts = problem.weighted(weights.copy()).log_normaliser(lam, run)
            weights[rows] = lam
            with_it, more = problem.weighted(weights).log_normaliser(lam, run)
            return np.array([with_it - without]), doubts or more
        return problem.predictive_terms(groups, rows), result.doubts_of(groups)
    estimate = problem.weighted(weights).mdl(lam, run)
    return problem.predictive_terms(estimate.groups, rows), " ".join(estimate.complexity.reasons)


def refit(
    scores: Scores,
    problem: Problem,
    lam: float,
    estimator: str,
    folds: list[np.ndarray],
    run: Run,
    start: Groups | None,
    executor: Any,
) -> list[str]:
    """Replace the scores of each fold by those of a fit without it. Returns the refits' doubts."""
    tasks = list(zip(folds, run.rng.integers(2**63, size=len(folds)), strict=True))
    # An exact predictive needs no draws.
    each = run.but(draws=1, chains=1) if problem.exact_predictive else run
    outcomes = mapped(partial(_held_out, problem, lam, estimator, each, start), tasks, executor, run, "Refits")
    for rows, (values, _) in zip(folds, outcomes, strict=True):
        scores.elpd[rows], scores.pareto_k[rows] = values, 0.0
    doubts = [doubt for _, doubt in outcomes if doubt]
    return [f"{len(doubts)} of {len(folds)} refits are in doubt. {doubts[0]}"] if doubts else []


def _relative_efficiency(fit: xr.DataTree) -> float:
    """As ArviZ has it: the mean effective share of the posterior's draws, here of its first 1,000 columns."""
    chains, draws = result.sample_shape(fit)
    if chains == 1:
        return 1.0
    columns = [c for name in fit["posterior"].data_vars for c in result.columns(fit, str(name)).T[:1000]]
    return float(np.mean([ess(column.astype(float), chains) for column in columns[:1000]])) / (chains * draws)


def score(
    fit: xr.DataTree, model: Any, data: Any, max_refits: int, executor: Any, run: Run
) -> tuple[Scores, list[str]]:
    """Leave-one-out scores by the best means at hand: a closed form, importance sampling, or refits."""
    record, lam, estimator = result.record_of(fit), result.lam_of(fit), fit.attrs["estimator"]
    need_pointwise(record.no_pointwise, record.n, "Leave-one-out")
    if "leave_one_out" in fit.children:
        return Scores.exact(fit["leave_one_out"]["elpd"].values, fit["leave_one_out"]["lppd"].values), []
    if estimator == "variational":
        raise Unsupported(
            "A variational fit is not the posterior that leave-one-out reweights. Score it on test_data in ic.compare."
        )
    result.need(fit, "posterior")
    problem = None
    if model is not None or estimator == "mdl" or "pointwise" not in fit.children:
        try:
            problem = problem_of(fit, model, data)
        except TypeError:
            if model is not None:
                raise
            cause = (
                "MDL is scored by refits" if estimator == "mdl" else "The pointwise values are not stored on this fit"
            )
            raise TypeError(f"{cause}, so the model is needed: ic.loo(fit, model).") from None
        if (exact := problem.leave_one_out(lam, estimator)) is not None:
            return Scores.exact(*exact), []
    if estimator == "mdl":
        assert problem is not None
        order = run.rng.permutation(record.n)
        scores = Scores.exact(np.empty(record.n), problem.predictive_terms(fit, np.arange(record.n)))
        folds = np.array_split(order, record.n if record.n <= SINGLE_POINTS else 10)
        return scores, refit(scores, problem, lam, "mdl", folds, run, None, executor)

    chains, draws = result.sample_shape(fit)
    if chains * draws < 25:
        raise ValueError(
            f"Leave-one-out by importance sampling needs at least 25 draws, and the fit has {chains * draws}."
        )
    powers = (result.weights_of(fit) if problem is None else problem.point_weights) / lam
    if "pointwise" in fit.children:
        pointwise: Any = [(slice(None), [result.flat_points(fit["pointwise"], 2).reshape(-1, record.n)])]
    else:
        assert problem is not None
        pointwise = problem.pointwise_blocks(fit)
    scores = importance_scores(pointwise, powers, chains * draws, _relative_efficiency(fit))
    if problem is not None and 0 < scores.doubtful.size <= max_refits:
        start = {"unconstrained": fit["unconstrained"].to_dataset()} if "unconstrained" in fit.children else None
        return scores, refit(scores, problem, lam, "gibbs", list(scores.doubtful[:, None]), run, start, executor)
    return scores, []


def elpd_data(scores: Scores, warning: bool, like: xr.DataArray | None = None) -> ELPDData:
    """ArviZ's result object; the pointwise values take the dims of `like`."""

    def labelled(values: np.ndarray, name: str) -> xr.DataArray:
        array = (
            xr.DataArray(values, {"observation": np.arange(values.size)})
            if like is None
            else like.copy(data=values.reshape(like.shape))
        )
        return array.rename(name)

    with np.errstate(invalid="ignore"):
        return ELPDDataLOO(
            elpd=float(scores.elpd.sum()),
            se=float(np.sqrt(scores.elpd.size * scores.elpd.var())),
            p=float((scores.lppd - scores.elpd).sum()),
            n_samples=scores.draws,
            n_data_points=scores.elpd.size,
            scale="log",
            warning=warning,
            good_k=scores.good_k,
            elpd_i=labelled(scores.elpd, "elpd_i"),
            pareto_k=labelled(scores.pareto_k, "pareto_k"),
        )


def loo(
    fit: xr.DataTree, model: Any = None, *, data: Any = None, max_refits: int = 20, executor: Any = None, **options: Any
) -> ELPDData:
    """The leave-one-out log score of a fit, right at any λ.

    Classes with a closed form are scored exactly. Other Gibbs fits use Pareto-smoothed importance sampling
    (Vehtari, Gelman and Gabry 2017). MDL is refitted: without each point up to n = 50, and in ten folds beyond.
    All observed variables are scored together, each observation with its `data_weights`.

    Parameters
    ----------
    fit
        A fit, in memory or reopened.
    model
        Needed where the pointwise values were too many to store, and for MDL. If it is given, points with a high
        Pareto k are refitted.
    data
        The data, if they were too large to store on the fit.
    max_refits
        Points with a high Pareto k are refitted only if there are no more than this many.
    executor
        Where refits run: a ``concurrent.futures`` executor or a ``dask.distributed`` client.
    **options
        ``random_seed``, ``draws`` and the like, for refits. The default seed is 0.

    Returns
    -------
    arviz_stats.utils.ELPDData
        As from ``az.loo(pointwise=True)``, so ``az.compare`` takes it. Pareto k is 0 where no weights were used.
    """
    run = Run.of(**{"random_seed": 0, **options})
    scores, doubts = score(
        result.check(fit), model, data, checks.count(max_refits, "max_refits", least=0), executor, run
    )
    if scores.doubtful.size:
        doubts.append(
            f"Pareto k is above {scores.good_k:.2f} for {scores.doubtful.size} observation(s), so their scores are "
            "not reliable. Pass the model, with max_refits at least that number, to refit them."
        )
    result.warn(doubts)
    like = None
    if "pointwise" in fit.children and len(variables := list(fit["pointwise"].data_vars.values())) == 1:
        like = variables[0].isel(chain=0, draw=0, drop=True)
    if "data_weights" in fit.children:
        scores.elpd, scores.lppd = times(result.weights_of(fit), np.array([scores.elpd, scores.lppd]))
    return elpd_data(scores, bool(doubts), like)
