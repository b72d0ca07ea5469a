"""The λ with the best leave-one-out score."""

from functools import partial
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.capabilities import Nonparametric, offers
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.model import BLOCK, Posterior, Problem
from infocomp.core.run import Run
from infocomp.core.solve import left_out, redraw
from infocomp.diagnostics.loo import Scores, importance_scores, rescore
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import times
from infocomp.numerics.threads import threaded
from infocomp.selection.curve import Curve

# The Monte Carlo error is taken from this many batches of consecutive draws.
BATCHES = 40
# Importance ratios that keep this share of the draws' effective number need no smoothing.
EVEN_SHARE = 0.8
# A class of densities needs fewer draws the more observations it has. This is the product, and the fewest in a chain.
DENSITY_VALUES, DENSITY_DRAWS = 4e6, 100


def _batch_sums(posterior: Posterior, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Σ ratio, Σ ratio × likelihood and Σ ratio², by batch of draws and observation; and the likelihood's log scale."""
    sums, scale = np.zeros((3, BATCHES, powers.size)), np.zeros(powers.size)

    @np.errstate(all="ignore")
    def add(part: np.ndarray, rows: np.ndarray, batches: np.ndarray, some: slice) -> None:
        values = part[:, some] - scale[rows[some]]
        ratios = np.exp(times(-powers[rows[some]], values))
        firsts = np.flatnonzero(np.diff(batches, prepend=-1))
        for total, terms in zip(sums, (ratios, np.exp(values) * ratios, ratios * ratios), strict=True):
            total[batches[firsts, None], rows[some]] += np.add.reduceat(terms, firsts)

    membership = np.arange(posterior.size) * BATCHES // posterior.size
    for block, parts in posterior.pointwise_blocks():
        rows, seen = np.arange(powers.size)[block], 0
        for part in parts:
            if not seen:
                scale[rows] = part[0]
            work = partial(add, part, rows, membership[seen : seen + len(part)])
            threaded(work, blocks(rows.size, len(part), 1 << 16))
            seen += len(part)
    return sums, scale


@np.errstate(all="ignore")
def _importance_sampled(posterior: Posterior, lam: float) -> tuple[Scores, float]:
    """The scores, with a Pareto k of 0 where the ratios are even, and the Monte Carlo error of their weighted sum."""
    powers, size = posterior.problem.observations.each / lam, posterior.size
    sums, scale = _batch_sums(posterior, powers)
    ratios, products, squares = sums.sum(axis=1)
    elpd = scale + np.log(products / ratios)
    scores = Scores(elpd, np.full(elpd.size, np.nan), np.zeros(elpd.size), size)
    uneven = np.flatnonzero(~(np.isfinite(elpd) & (ratios**2 > EVEN_SHARE * size * squares)))
    if uneven.size:
        pointwise = ((some, [posterior.pointwise(uneven[some])]) for some in blocks(uneven.size, size, BLOCK))
        smoothed = importance_scores(pointwise, powers[uneven], size)
        scores.elpd[uneven], scores.pareto_k[uneven] = smoothed.elpd, smoothed.pareto_k
    # Each batch's first-order effect on the sum.
    effects = np.nan_to_num(sums[1] / products - sums[0] / ratios) @ posterior.problem.point_weights
    return scores, float(np.sqrt(effects @ effects * BATCHES / (BATCHES - 1)))


def leave_one_out(problem: Problem, lams: np.ndarray, run: Run, *, max_refits: int = 50, executor: Any = None) -> Curve:
    """See `select_lambda` for the options."""
    if problem.record.measure == "loss":
        raise Unsupported('A general loss has no predictive density to score. Use method="safebayes" or "coverage".')
    max_refits, weights = checks.count(max_refits, "max_refits", least=0), problem.point_weights
    if offers(problem.model, Nonparametric):
        enough = DENSITY_VALUES / (run.chains * weights.size)
        run = run.by_default(draws=int(min(max(enough, DENSITY_DRAWS), run.draws)))
    doubts: list[Doubt] = []
    posterior: Posterior | None = None
    terms: list[np.ndarray] = []

    def at(lam: float) -> tuple[float, float]:
        nonlocal posterior
        if exact := left_out(problem, lam, "gibbs"):
            scores, error = Scores.exact(exact), 0.0
        else:
            posterior = redraw(problem, lam, weights, run, posterior)
            with run.progress(f"Importance sampling at λ = {lam:.3g}"):
                scores, error = _importance_sampled(posterior, lam)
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
    return Curve.minimised(lams, points, lambda best: problem.observations.variance(each - each[best]), doubts[:2])
