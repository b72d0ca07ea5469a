"""The λ with the best leave-one-out score."""

from functools import partial
from typing import Any

import numpy as np

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.diagnostics.loo import Scores, importance_scores, refit
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import times
from infocomp.numerics.montecarlo import mcse
from infocomp.numerics.threads import threaded
from infocomp.protocol import Problem, Run, along
from infocomp.result import Groups
from infocomp.selection.curve import Curve


def _influence(scores: Scores, problem: Problem, groups: Groups, lam: float) -> np.ndarray:
    """Each draw's first-order effect on the weighted sum of the scores."""
    assert scores.log_total is not None
    weights, total = problem.point_weights, np.zeros(scores.draws)
    counted = weights * np.isfinite(scores.elpd + scores.log_total)

    @np.errstate(all="ignore")
    def effects(rows: slice, values: np.ndarray) -> np.ndarray:
        shares = np.exp(-weights[rows] / lam * values - scores.log_total[rows])  # type: ignore[index]
        return times(counted[rows], shares * np.expm1(values - scores.elpd[rows])).sum(axis=1)

    for rows, parts in problem.pointwise_blocks(groups):
        pieces = ((part[few] for few in blocks(len(part), part.shape[1], 1 << 17)) for part in parts)
        total += np.concatenate([effect for some in pieces for effect in threaded(partial(effects, rows), some)])
    return total * scores.draws


def leave_one_out(problem: Problem, lams: np.ndarray, run: Run, *, max_refits: int = 50, executor: Any = None) -> Curve:
    """See `select_lambda` for the options."""
    if problem.record.measure == "loss":
        raise Unsupported('A general loss has no predictive density to score. Use method="safebayes" or "coverage".')
    max_refits, weights = checks.count(max_refits, "max_refits", least=0), problem.point_weights
    doubts: list[str] = []
    previous: Groups | None = None

    def at(lam: float) -> tuple[float, float]:
        nonlocal previous
        if (exact := problem.leave_one_out(lam, "gibbs")) is not None:
            scores, error = Scores.exact(*exact), 0.0
        else:
            previous = groups = problem.refit(lam, weights, run, previous)
            scores = importance_scores(problem.pointwise_blocks(groups), weights / lam, run.size)
            error = mcse(_influence(scores, problem, groups, lam), run.chains)
            worst = scores.doubtful[np.argsort(-scores.pareto_k[scores.doubtful])][:max_refits]
            notes = [
                result.doubts_of(groups),
                *refit(scores, problem, lam, "gibbs", list(worst[:, None]), run, groups, executor),
            ]
            if scores.doubtful.size:
                notes.append(f"Pareto k is high for {scores.doubtful.size} more points than max_refits.")
            doubts.extend(f"At λ = {lam:.3g}: {note}" for note in notes if note)
        return -float(weights[weights > 0] @ scores.elpd[weights > 0]), error

    return Curve.minimised(lams, along(lams, at, run, "Leave-one-out"), doubts[:2])
