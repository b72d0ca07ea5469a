"""SafeBayes (Grünwald 2012): the λ whose posteriors best predict each observation from those before it."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import log_softmax

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.capabilities import Nonparametric, Sequential, offers
from infocomp.core.doubts import Doubt, Kind, explain
from infocomp.core.model import BLOCK, Posterior, Problem
from infocomp.core.run import Run
from infocomp.core.solve import redraw
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import logsumexp, times
from infocomp.numerics.montecarlo import mcse
from infocomp.numerics.pareto import HEAVY_TAIL, tail_shape
from infocomp.selection.curve import Curve

# Draws are reweighted from prefix to prefix until their effective size falls to this share.
KEPT_SHARE = 0.25
# From this many observations on, a class of densities is by default refitted only this often at each λ.
MANY, FEW_REFITS = 2000, 8
# The first of those fits has this many observations, and the last this share. Each has this many draws in a chain.
LEAST_PREFIX, LAST_SHARE, SPARSE_DRAWS = 4, 0.8, 100
# A density's excess loss falls as n to this power: ⅔ for histograms, and up to 1 for polynomials.
RATE = 0.75
# It falls in steps, as each feature is found, so what is learnt between two fits is uncertain by this share.
UNEVEN = 0.3


def looks_sorted(values: np.ndarray) -> bool:
    """Whether responses trend or cluster along their order, far beyond chance."""
    ranks = stats.rankdata(values)
    ranks -= ranks.mean()
    if values.size < 20 or not ranks.any():
        return False
    trend = np.corrcoef(ranks, np.arange(values.size))[0, 1]
    neighbours = ranks[1:] @ ranks[:-1] / (ranks @ ranks)
    return bool(max(abs(trend), neighbours) * np.sqrt(values.size) > 4)


def _losses(
    posterior: Posterior, loss: str, rows: np.ndarray, values: np.ndarray, log_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """The loss of each of `rows` under its column of the draws' log weights, and the variance of their sum."""
    shares = np.exp(log_weights)
    if loss == "i-log":
        # The plug-in is not an average; half of the draws show how much it varies.
        half = np.where(np.arange(len(values))[:, None] < len(values) // 2, log_weights, -1e300)
        found, other = (-posterior.plug_in(weights, rows) for weights in (log_weights, log_softmax(half, axis=0)))
        return found, float(np.nansum((found - other)[np.isfinite(found)] ** 2))
    if loss == "r-log":
        found = -times(shares, values).sum(axis=0)
        influence = times(shares, values + found)
    else:
        found = -logsumexp(log_weights + values, axis=0)
        influence = np.exp(log_weights + values + found) - shares
    return found, mcse(influence[:, np.isfinite(found)].sum(axis=1) * len(values), posterior.draws.chains) ** 2


@np.errstate(invalid="ignore")
def _sampled(
    problem: Problem,
    lam: float,
    loss: str,
    order: np.ndarray,
    first: tuple[int, Posterior | None],
    run: Run,
    shaky: list[tuple[Doubt, ...]],
) -> tuple[np.ndarray, np.ndarray]:
    """Each term and its share of the variance. Terms whose mean the draws cannot estimate are NaN."""
    observations, (i, posterior), n = problem.observations, first, order.size
    terms, variances, settled = np.full(n, np.nan), np.zeros(n), False
    # The draws' log weights for the first i observations, or None once they must be drawn anew.
    carried = None if i else np.zeros((run.size, 1))
    while i < n:
        if carried is None:
            prefix = observations.weights_of(order[:i])
            posterior, carried = redraw(problem, lam, prefix, run, posterior), np.zeros((run.size, 1))
            if settled and posterior.complexity.doubts:
                shaky.append(posterior.complexity.doubts)
        assert posterior is not None
        rows = order[i : i + int(np.clip(i, 16, BLOCK // 4 // run.size))]
        values = posterior.pointwise(rows)
        # Under a vague prior the first losses have so heavy a tail that their mean is unknown or infinite.
        light = not settled and not posterior.complexity.doubts and tail_shape(-values[:, 0]) < HEAVY_TAIL
        settled = settled or i >= n // 2 or (light and i > 0)
        running = carried + np.cumsum(times(observations.each[rows], values), axis=1) / lam
        log_weights = log_softmax(np.c_[carried, running], axis=0)
        usable = int(np.argmin(np.r_[np.exp(2 * log_weights).sum(axis=0) <= 1 / (KEPT_SHARE * run.size), False]))
        used = min(usable, rows.size, n if settled or light else n // 2 - i)
        if settled or light:
            found, variance = _losses(posterior, loss, rows[:used], values[:, :used], log_weights[:, :used])
            terms[i : i + used], variances[i : i + used] = found, variance / used
        carried, i = log_weights[:, [used]] if settled and used < usable else None, i + used
    return terms, variances


@np.errstate(invalid="ignore")
def _interpolated(
    problem: Problem, lam: float, loss: str, order: np.ndarray, refits: int, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """The same from a few refits. A term is the loss under the last of them, less what has been learnt since.

    What is learnt from one fit to the next is the gain of the second on the observations that follow both.
    """
    n, observations = order.size, problem.observations
    starts = np.unique(np.geomspace(min(LEAST_PREFIX, n / 2), LAST_SHARE * n, refits).astype(int).clip(1))
    terms, variances = np.full(n, np.nan), np.zeros(n)

    def scored(posterior: Posterior, rows: np.ndarray) -> tuple[np.ndarray, float]:
        even, parts = np.full((run.size, 1), -np.log(run.size)), blocks(rows.size, run.size, BLOCK // 4)
        found = [_losses(posterior, loss, rows[part], posterior.pointwise(rows[part]), even) for part in parts]
        return np.concatenate([losses for losses, _ in found]), np.sqrt([v for _, v in found]).sum() ** 2

    def learn(first: int, stop: int, span: tuple[int, int], gains: np.ndarray) -> None:
        """Between `first` and `stop`, given the gains of a fit at the end of `span` over one at its start."""
        shares = (first**-RATE - np.arange(first, stop) ** -RATE) / (span[0] ** -RATE - span[1] ** -RATE)
        gain, noise = gains.mean(), gains.var()
        terms[first:stop] -= gain * shares
        variances[first:stop] += noise * shares + (noise / gains.size + (UNEVEN * gain) ** 2) * shares.sum() * shares

    earlier: tuple[int, Posterior] | None = None
    for start, stop in pairwise([*starts, n]):
        posterior, rows = redraw(problem, lam, observations.weights_of(order[:start]), run), order[start:stop]
        terms[start:stop], variance = scored(posterior, rows)
        variances[start:stop] = variance / rows.size
        if earlier:
            span, gains = (earlier[0], start), scored(earlier[1], rows)[0] - terms[start:stop]
            gains = np.nan_to_num(gains, posinf=0.0, neginf=0.0)
            learn(*span, span, gains)
            if stop == n:
                learn(start, n, span, gains)
        earlier = start, posterior
    return terms, variances


def safebayes(
    problem: Problem,
    lams: np.ndarray,
    run: Run,
    *,
    loss: str = "r-log",
    order: Any = "auto",
    skip: int | None = None,
    max_refits: int | None = None,
) -> Curve:
    """See `select_lambda` for the options."""
    loss = checks.choice(str(loss).lower(), "loss", ["r-log", "i-log", "predictive"])
    # A sequence goes through all its symbols, because one without weight is still the context of others.
    given = problem.observations.rows() if problem.exchangeable else np.arange(problem.record.n)
    n = given.size
    if loss == "predictive" and problem.record.measure == "loss":
        raise Unsupported('A general loss has no predictive density. Use loss="r-log" or "i-log".')
    if offers(problem.model, Nonparametric) and (max_refits is not None or n >= MANY):
        max_refits = checks.count(FEW_REFITS if max_refits is None else max_refits, "max_refits", least=2, most=10**6)
    elif max_refits is not None:
        raise TypeError("max_refits= is not an option of method='safebayes', except for a class of densities.")
    if isinstance(order, str):
        checks.choice(order, "order", ["auto", "given", "shuffled"])
        shuffles = int(
            order == "shuffled" or (order == "auto" and problem.exchangeable and looks_sorted(problem.responses[given]))
        )
    else:
        shuffles = checks.count(order, "order", most=1000)
    if shuffles and not problem.exchangeable:
        raise Unsupported("A sequence is scored in its own order.")
    orders = [run.rng.permutation(given) for _ in range(shuffles)] or [given]
    start: list[tuple[int, Posterior | None]] = []
    shaky: list[tuple[Doubt, ...]] = []

    def at(lam: float) -> np.ndarray:
        exact = [problem.sequential(lam, loss, one) for one in orders] if offers(problem, Sequential) else [None]
        if all(exact):
            return np.array([(found[0], np.zeros(n)) for found in exact if found])
        if max_refits:
            sparse = run.by_default(draws=SPARSE_DRAWS)
            return np.array([_interpolated(problem, lam, loss, one, max_refits, sparse) for one in orders])
        if not start:
            try:
                start.append((0, redraw(problem, lam, np.zeros(problem.record.n), run)))
            except Unsupported:
                # An improper prior has no draws, so scoring starts once there are data enough.
                start.append((max(n // 4, 1), None))
        return np.array([_sampled(problem, lam, loss, one, start[0], run, shaky) for one in orders])

    terms, variances = np.moveaxis(np.array(run.along(lams, at, "SafeBayes")), 2, 0)
    # A term that is unknown or infinite at any λ is left out at every λ, so that the sums stay comparable.
    kept = np.isfinite(terms).all(axis=0)
    if skip is not None:
        kept[:, : checks.count(skip, "skip", least=0, most=n - 1)] = False
    if not kept.any():
        raise ValueError(
            f'Every {loss} term is infinite, because a member with weight gives it zero density. Use loss="predictive".'
        )
    weights = np.array([problem.observations.each[one] for one in orders]) * kept
    each = times(weights, terms)
    totals = each.sum(axis=2)
    variance = times(weights**2, variances).sum(axis=2).mean(axis=1) / len(orders)
    if len(orders) > 1:
        variance = np.maximum(variance, (totals - totals.mean(axis=0)).var(axis=1, ddof=1) / len(orders))
    points = list(zip(totals.mean(axis=1), np.sqrt(variance), strict=True))
    doubts = []
    if len(shaky) > len(points) * len(orders):
        doubts.append(Doubt(Kind.REFITS, f"{len(shaky)} refits on data prefixes are in doubt. {explain(shaky[0])}"))
    described = f"{shuffles} shuffled" if shuffles else "given"

    def paired_variance(best: int) -> np.ndarray:
        return n * (each - each[best]).var(axis=2).mean(axis=1)

    notes = {"loss": loss, "order": described, "left_out": int((~kept).sum(axis=1).max())}
    notes |= {"max_refits": max_refits} if max_refits else {}
    return Curve.minimised(lams, points, paired_variance, doubts, **notes)
