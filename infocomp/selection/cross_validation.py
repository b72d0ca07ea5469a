"""The λ with the best leave-one-out score."""

from functools import partial
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.model import Posterior, Problem
from infocomp.core.run import Run
from infocomp.core.solve import left_out, refit
from infocomp.diagnostics.loo import Scores, importance_scores, rescore
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import times
from infocomp.numerics.montecarlo import mcse
from infocomp.numerics.threads import threaded
from infocomp.selection.curve import Curve


def _influence(scores: Scores, posterior: Posterior, lam: float) -> np.ndarray:
    """Each draw's first-order effect on the weighted sum of the scores."""
    assert scores.log_total is not None
    each, total = posterior.problem.observations.each, np.zeros(scores.draws)
    counted = posterior.problem.point_weights * np.isfinite(scores.elpd + scores.log_total)

    @np.errstate(all="ignore")
    def effects(rows: slice, values: np.ndarray) -> np.ndarray:
        shares = np.exp(-each[rows] / lam * values - scores.log_total[rows])  # type: ignore[index]
        return times(counted[rows], shares * np.expm1(values - scores.elpd[rows])).sum(axis=1)

    for rows, parts in posterior.pointwise_blocks():
        pieces = ((part[few] for few in blocks(len(part), part.shape[1], 1 << 17)) for part in parts)
        total += np.concatenate([effect for some in pieces for effect in threaded(partial(effects, rows), some)])
    return total * scores.draws


def leave_one_out(problem: Problem, lams: np.ndarray, run: Run, *, max_refits: int = 50, executor: Any = None) -> Curve:
    """See `select_lambda` for the options."""
    if problem.record.measure == "loss":
        raise Unsupported('A general loss has no predictive density to score. Use method="safebayes" or "coverage".')
    max_refits, weights = checks.count(max_refits, "max_refits", least=0), problem.point_weights
    doubts: list[Doubt] = []
    posterior: Posterior | None = None
    terms: list[np.ndarray] = []

    def at(lam: float) -> tuple[float, float]:
        nonlocal posterior
        if exact := left_out(problem, lam, "gibbs"):
            scores, error = Scores.exact(exact), 0.0
        else:
            posterior = refit(problem, lam, weights, run, posterior)
            scores = importance_scores(posterior.pointwise_blocks(), problem.observations.each / lam, run.size)
            error = mcse(_influence(scores, posterior, lam), run.chains)
            worst = scores.doubtful[np.argsort(-scores.pareto_k[scores.doubtful])][:max_refits]
            found = [*posterior.complexity.doubts, *rescore(scores, posterior, list(worst[:, None]), run, executor)]
            if scores.doubtful.size:
                message = f"Pareto k is high for {scores.doubtful.size} more points than max_refits."
                found.append(Doubt(Kind.HEAVY_TAIL, message))
            doubts.extend(doubt.within(f"At λ = {lam:.3g}") for doubt in found)
        terms.append(times(problem.observations.each, scores.elpd))
        return -float(weights[weights > 0] @ scores.elpd[weights > 0]), error

    points = run.along(lams, at, "Leave-one-out")
    each = np.array(terms[: len(points)])
    return Curve.minimised(lams, points, lambda best: problem.observations.variance(each - each[best], 1), doubts[:2])
