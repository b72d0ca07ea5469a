"""The λ with the best leave-one-out score."""

from typing import Any

import numpy as np

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.diagnostics.loo import Scores, importance_scores, refit
from infocomp.protocol import Problem, Run, along
from infocomp.result import Groups
from infocomp.selection.curve import Curve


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
            scores = Scores.exact(*exact)
        else:
            previous = groups = problem.refit(lam, weights, run, previous)
            scores = importance_scores(
                lambda rows: problem.pointwise(groups, rows), weights / lam, run.chains, run.size
            )
            worst = scores.doubtful[np.argsort(-scores.pareto_k[scores.doubtful])][:max_refits]
            notes = [
                result.doubts_of(groups),
                *refit(scores, problem, lam, "gibbs", list(worst[:, None]), run, groups, executor),
            ]
            if scores.doubtful.size:
                notes.append(f"Pareto k is high for {scores.doubtful.size} more points than max_refits.")
            doubts.extend(f"At λ = {lam:.3g}: {note}" for note in notes if note)
        return -float(weights[weights > 0] @ scores.elpd[weights > 0]), scores.mcse

    return Curve.minimised(lams, along(lams, at, run, "Leave-one-out"), doubts[:2])
