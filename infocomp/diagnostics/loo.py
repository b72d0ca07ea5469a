"""Leave-one-out cross-validation at any λ.

Leaving a point out of a tempered posterior divides it by the likelihood raised to 1/λ, not by the likelihood. So
the importance ratios use the tempered value, and the score uses the plain one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOO

from infocomp import checks
from infocomp.binding import bind, rebuildable
from infocomp.checks import Unsupported
from infocomp.core.arrays import Draws, LeftOut
from infocomp.core.capabilities import Sampling, offers
from infocomp.core.doubts import Doubt, Kind, explain, warn
from infocomp.core.model import Posterior, Problem
from infocomp.core.origin import WITH_ATOMS, DataRecord
from infocomp.core.parallel import mapped
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.core.solve import left_out, refit, solve
from infocomp.core.weights import MAX_WRITTEN_OUT
from infocomp.estimators import check_options
from infocomp.format.read import Fit, read
from infocomp.numerics import pareto
from infocomp.numerics.logspace import effective_size, times
from infocomp.numerics.montecarlo import ess

# An estimator that is scored by refits leaves out single points up to this many, and this many folds beyond.
SINGLE_POINTS, FOLDS = 50, 10
MAX_REFITS = 20
# A refit's draws reach a point if its likelihood gives them this effective size, or else this share of their number.
REACHING, REACHING_SHARE = 100, 0.1


@dataclass
class Scores:
    """Each observation's log predictive density without it (`elpd`) and with it (`lppd`)."""

    elpd: np.ndarray
    lppd: np.ndarray
    pareto_k: np.ndarray
    draws: int = 0

    @classmethod
    def exact(cls, found: LeftOut) -> "Scores":
        return cls(found.elpd, found.lppd, np.zeros(found.elpd.size))

    @property
    def good_k(self) -> float:
        return min(1 - 1 / np.log10(self.draws), pareto.HEAVY_TAIL) if self.draws > 10 else pareto.HEAVY_TAIL

    @property
    def doubtful(self) -> np.ndarray:
        """The observations whose importance weights cannot be trusted."""
        return np.flatnonzero(self.pareto_k > self.good_k)


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(ELPDDataLOO):
    """`az.compare` refuses results of different kinds, so the kind says how the observations were counted."""

    _display_kind: ClassVar[str] = "loo"
    basis: str = ""

    @property
    def kind(self) -> str:
        return f"loo ({self.basis})" if self.basis else "loo"


def _basis(record: DataRecord) -> str:
    """What must be the same for two scores to compare, beyond their data. Empty for plain observations."""
    weights = f"under data_weights {record.weights_fingerprint}" if record.weights_fingerprint else ""
    return ", ".join(part for part in (weights, record.measure if WITH_ATOMS in record.measure else "") if part)


def importance_scores(
    pointwise: Iterable[tuple[slice, Iterable[np.ndarray]]], powers: np.ndarray, draws: int, r_eff: float = 1.0
) -> Scores:
    """Smoothed scores of observations whose likelihood has the given powers; see `Posterior.pointwise_blocks`."""
    found = [pareto.leave_one_out(parts, powers[rows], draws, r_eff) for rows, parts in pointwise]
    elpd, lppd, pareto_k = np.concatenate(found, axis=1)
    return Scores(elpd, lppd, np.where(powers > 0, pareto_k, 0.0), draws)


def _log_normaliser(problem: Problem, lam: float, run: Run) -> Complexity:
    return problem.log_normaliser(lam, run) if offers(problem, Sampling) else problem.gibbs(lam, run).complexity


def _held_out(whole: Posterior, run: Run, task: Any) -> tuple[np.ndarray, tuple[Doubt, ...]]:
    (rows, seed), problem, lam = task, whole.problem, whole.complexity.lam
    weights = problem.point_weights - problem.observations.weights_of(rows)
    run = run.but(rng=np.random.default_rng(seed))
    if whole.estimator == "mdl":
        found = solve(problem.weighted(weights), lam, "mdl", run)
    else:
        found = refit(problem, lam, weights, run, whole)
        reaching = min(REACHING, REACHING_SHARE * run.size)
        if not found.exact_predictive and effective_size(found.pointwise(rows)) < reaching:
            # Too few draws reach the point to average over. Its density is also a ratio of two normalisers.
            without = _log_normaliser(problem.weighted(weights.copy()), lam, run)
            weights[rows] += lam
            with_it = _log_normaliser(problem.weighted(weights), lam, run)
            return np.array([with_it.log_z.value - without.log_z.value]), without.doubts or with_it.doubts
    return found.predictive_terms(rows), found.complexity.doubts


def rescore(scores: Scores, whole: Posterior, folds: list[np.ndarray], run: Run, executor: Any) -> list[Doubt]:
    """Replace the scores of each fold, which lists its observations' rows, by those of a fit without it.

    Returns the refits' doubts.
    """
    tasks = list(zip(folds, run.rng.integers(2**63, size=len(folds)), strict=True))
    each = run.single() if whole.exact_predictive else run
    outcomes = mapped(partial(_held_out, whole, each.on(executor)), tasks, executor, run, "Refits")
    # The observations of one row may lie in several folds.
    rows, place, visits = np.unique(np.concatenate([[], *folds]).astype(int), return_inverse=True, return_counts=True)
    values = np.concatenate([[], *(values for values, _ in outcomes)])
    scores.elpd[rows], scores.pareto_k[rows] = np.bincount(place, values) / visits, 0.0
    if shaky := [doubts for _, doubts in outcomes if doubts]:
        return [Doubt(Kind.REFITS, f"{len(shaky)} of {len(folds)} refits are in doubt. {explain(shaky[0])}")]
    return []


def _relative_efficiency(draws: Draws, size: int) -> float:
    """As ArviZ has it: the mean effective share of the posterior's draws, here of its first 1,000 columns."""
    columns = [column for name in draws for column in draws.columns(name).T[:1000]][:1000]
    return 1.0 if draws.chains == 1 else float(np.mean([ess(c.astype(float), draws.chains) for c in columns])) / size


def needs_model(fit: Fit) -> bool:
    """Whether the fit alone holds too little for leave-one-out."""
    return not fit.left_out and (fit.estimator == "mdl" or not fit.has_pointwise)


def _score(
    fit: Fit, posterior: Posterior | None, max_refits: int, executor: Any, run: Run
) -> tuple[Scores, list[Doubt]]:
    """By the best means at hand: a closed form, importance sampling, or refits."""
    n, lam, observations = fit.record.n, fit.complexity.lam, fit.origin.observations()
    if exact := fit.left_out or (posterior and left_out(posterior.problem, lam, fit.estimator)):
        return Scores.exact(exact), []
    if posterior and fit.estimator == "mdl":
        scores, rows = Scores(np.zeros(n), posterior.predictive_terms(np.arange(n)), np.zeros(n)), observations.rows()
        folds = np.array_split(run.rng.permutation(rows), rows.size if rows.size <= SINGLE_POINTS else FOLDS)
        return scores, rescore(scores, posterior, folds, run, executor)
    r_eff = _relative_efficiency(fit.draws, fit.size)
    if fit.size < pareto.LEAST_DRAWS:
        raise ValueError(f"Importance sampling needs at least {pareto.LEAST_DRAWS} draws, and the fit has {fit.size}.")
    pointwise = (
        posterior.pointwise_blocks() if posterior and not fit.has_pointwise else [(slice(None), [fit.pointwise()])]
    )
    scores = importance_scores(pointwise, observations.each / lam, fit.size, r_eff)
    if posterior and 0 < scores.doubtful.size <= max_refits:
        return scores, rescore(scores, posterior, list(scores.doubtful[:, None]), run, executor)
    return scores, []


def scored(
    whole: Fit, model: Any, data: Any, run: Run, max_refits: int = MAX_REFITS, executor: Any = None
) -> tuple[Scores, list[Doubt]]:
    """The score of one observation of each row, with a warning of any doubts."""
    stored, posterior = whole.alone(), None
    stored.record.need_pointwise("Leave-one-out")
    if stored.estimator == "variational":
        raise Unsupported(
            "A variational fit is not the posterior that leave-one-out reweights. Score it on test_data in ic.compare."
        )
    at_hand = rebuildable(whole.origin) and not stored.left_out and (data is not None or stored.origin.data.observed)
    with run.on_cores():
        if model is not None or at_hand or needs_model(stored):
            posterior = bind(whole, model, data)
            check_options(posterior.model, run)
        scores, doubts = _score(stored, posterior, max_refits, executor, run)
    if scores.doubtful.size:
        message = (
            f"Pareto k is above {scores.good_k:.2f} for {scores.doubtful.size} observation(s), so their scores are "
            "not reliable. Pass the model, with max_refits at least that number, to refit them."
        )
        doubts.append(Doubt(Kind.HEAVY_TAIL, message))
    warn(explain(doubts))
    return scores, doubts


def loo(
    fit: xr.DataTree,
    model: Any = None,
    *,
    data: Any = None,
    max_refits: int = MAX_REFITS,
    executor: Any = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    target_accept: float | None = None,
    sampler: str = "auto",
) -> ELPDData:
    """The leave-one-out log score of a fit, right at any λ.

    Classes with a closed form are scored exactly. Other Gibbs fits use Pareto-smoothed importance sampling
    (Vehtari, Gelman and Gabry 2017). MDL is refitted: without each point up to n = 50, and in ten folds beyond.
    All observed variables are scored together. Of a row with a count, one observation is left out at a time. A row with
    any other weight is left out whole, and its score is multiplied by the weight.

    Parameters
    ----------
    fit
        A fit, in memory or reopened.
    model
        Needed where the pointwise values were too many to store, and for MDL, unless the fit can rebuild it. With
        it, points with a high Pareto k are refitted.
    data
        The data, if they were too large to store on the fit.
    max_refits
        Points with a high Pareto k are refitted only if there are no more than this many.
    executor
        Where refits run: a ``concurrent.futures`` executor or a ``dask.distributed`` client.
    draws, tune, chains, cores, random_seed, progressbar, target_accept, sampler
        As in `gibbs`, for refits.

    Returns
    -------
    arviz_stats.utils.ELPDData
        As from ``az.loo(pointwise=True)``, so ``az.compare`` takes it. Pareto k is 0 where no weights were used.
        Several observed variables lie along ``observation`` in the order of their names, labelled as in ``az.summary``.
        With counts above 1, a row's values are repeated that often, or past 10⁷ observations multiplied.
    """
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler)
    whole = read(fit)
    scores, doubts = scored(whole, model, data, run, checks.count(max_refits, "max_refits", least=0), executor)
    stored, observations = whole.alone(), whole.origin.observations()
    elpd, lppd = times(observations.each, np.array([scores.elpd, scores.lppd]))
    written_out = observations.copies.max() > 1 and observations.size <= MAX_WRITTEN_OUT
    rows = observations.rows() if written_out else None
    with np.errstate(invalid="ignore"):
        return LeaveOneOut(
            basis=_basis(stored.record),
            elpd=float(elpd @ observations.copies),
            se=float(np.sqrt(observations.variance(elpd))),
            p=float((lppd - elpd) @ observations.copies),
            n_samples=scores.draws,
            n_data_points=observations.size,
            scale="log",
            warning=bool(doubts),
            good_k=scores.good_k,
            elpd_i=stored.per_observation(elpd if written_out else elpd * observations.copies, "elpd_i", rows),
            pareto_k=stored.per_observation(scores.pareto_k, "pareto_k", rows),
        )
