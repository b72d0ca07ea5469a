"""Choose λ so that credible sets have the coverage that they claim."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.arrays import Choice
from infocomp.core.capabilities import Smooth, offers
from infocomp.core.doubts import Doubt, Kind, explain
from infocomp.core.model import Posterior, Problem
from infocomp.core.parallel import completed
from infocomp.core.run import Run
from infocomp.core.solve import refit
from infocomp.format.groups import dataset
from infocomp.selection.curve import ERRORS, REPEATS, Curve, padded

type Target = str | Sequence[str] | Callable[[Any], Any] | None

# Without a grid, the curve has this many values of λ between the three that are sampled.
CURVE_POINTS = 17


def _draws(posterior: Posterior, target: Target) -> np.ndarray:
    """Draws × numbers of what is to be covered."""
    if callable(target):
        values, chains = checks.floats(target(dataset(posterior.variables())), "The target"), posterior.draws.chains
        if values.shape[:2] != (chains, posterior.size // chains):
            raise ValueError(f"target must return values along chain and draw, but their shape is {values.shape}.")
        return values.reshape(posterior.size, -1)
    if target is None:
        return posterior.coordinates()
    columns = []
    for name in map(str, checks.several(target, "target")):
        base, _, inside = name.rstrip("]").partition("[")
        draws = posterior.variables([checks.choice(base, "target", posterior.names())])
        values = draws[base]
        for axis, label in zip(draws.labels(base), filter(None, map(str.strip, inside.split(","))), strict=False):
            labels = axis.astype(str).tolist()
            values = values[:, labels.index(checks.choice(label, f"The index of {base!r}", labels))]
        columns.append(values.reshape(posterior.size, -1))
    return np.concatenate(columns, axis=1).astype(float)


def _reach(draws: np.ndarray, point: np.ndarray, level: float) -> float:
    """By what factor the credible set must grow to hold `point`: an equal-tailed interval, or an ellipsoid."""
    if point.size == 1:
        low, middle, high = np.quantile(draws[:, 0], [(1 - level) / 2, 0.5, (1 + level) / 2])
        room, needed = (high if point[0] > middle else low) - middle, point[0] - middle
        return float(needed / room) if room else np.inf if needed else 0.0
    centre, scale = draws.mean(axis=0), draws.std(axis=0) + 1e-300
    z = (np.r_[draws, point[None]] - centre) / scale
    distance = np.einsum("ij,ij->i", z @ np.linalg.pinv(z[:-1].T @ z[:-1], rcond=1e-10, hermitian=True), z)
    # A draw is nearer to an ellipsoid that it helped to fit; this is its distance had it been left out.
    return float(np.sqrt(distance[-1] / np.quantile(distance[:-1] / (1 - distance[:-1]), level)))


def _replicate(
    whole: Posterior, target: Target, level: float, estimate: np.ndarray, run: Run, seed: int
) -> tuple[float, tuple[Doubt, ...]]:
    rng = np.random.default_rng(seed)
    weights = whole.problem.observations.resampled(rng)
    found = refit(whole.problem, whole.complexity.lam, weights, run.but(rng=rng), whole)
    return _reach(_draws(found, target), estimate, level), found.complexity.doubts


def _crossing(log_lams: np.ndarray, log_reaches: np.ndarray, level: float) -> float:
    """The ln λ at which the sets just hold `level` of the replicates, which run along the columns."""
    excess = np.quantile(log_reaches, level, axis=1)
    return float(np.interp(0.0, -np.minimum.accumulate(excess), log_lams))


def _between(log_lams: np.ndarray, log_reaches: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Near a Gaussian a set grows as √λ, so each replicate's reach is a straight line on these scales."""
    return np.array([np.interp(wanted, log_lams, column) for column in log_reaches.T]).T


def _calibrated(lams: np.ndarray, reaches: np.ndarray, level: float, free: bool, rng: np.random.Generator) -> Curve:
    """From the reach of each replicate at the first values of λ. If `free`, the choice may lie between them."""
    log_lams, log_reaches = np.log(lams[: len(reaches)]), np.log(np.clip(reaches, 1e-300, 1e300))
    flat = len(reaches) > 1 and np.ptp(np.quantile(log_reaches, level, axis=1)) < 0.02 * np.ptp(log_lams)
    if free and len(reaches) > 1:
        finer = np.linspace(log_lams[0], np.log(lams[-1]), CURVE_POINTS)
        lams, known = np.exp(finer), finer[finer < log_lams[-1] + 1e-9]
        log_lams, log_reaches = known, _between(log_lams, log_reaches, known)
    count = log_reaches.shape[1]
    again = (log_reaches[:, rng.integers(count, size=count)] for _ in range(REPEATS))
    crossings = np.array([_crossing(log_lams, columns, level) for columns in (log_reaches, *again)])
    picks = np.exp(crossings) if free else lams[np.abs(log_lams - crossings[:, None]).argmin(axis=1)]
    low, high = np.exp(crossings[0] + ERRORS * crossings.std() * np.array([-1, 1]))
    mcse = np.sqrt(np.mean((picks - picks[0]) ** 2))
    choice = Choice(float(picks[0]), float(mcse), float(min(low, picks[0])), float(max(high, picks[0])))
    shares = np.mean(log_reaches <= 0, axis=1)
    errors = np.sqrt(np.maximum(shares * (1 - shares), 1 / count) / count)
    criterion, criterion_mcse = padded(np.c_[shares, errors], lams.size)
    return Curve(lams, criterion, criterion_mcse, choice, bool(flat))


def coverage(
    problem: Problem,
    lams: np.ndarray | None,
    run: Run,
    *,
    target: Target = None,
    level: float = 0.95,
    bootstraps: int = 300,
    executor: Any = None,
) -> Curve:
    """Syring and Martin (2019). See `select_lambda` for the options."""
    level = checks.fraction(level, "level")
    bootstraps = checks.count(bootstraps, "bootstraps", least=20, most=10**6)
    if not problem.exchangeable:
        raise Unsupported("The bootstrap needs independent observations, which a sequence does not have.")
    # Every λ sees the same resamples, which keeps the curve smooth.
    seeds, doubts = run.rng.integers(2**63, size=bootstraps), []

    def reaches(lam: float, count: int) -> np.ndarray:
        start = refit(problem, lam, problem.point_weights, run.but(draws=4 * run.draws))
        estimate = _draws(start, target).mean(axis=0)
        if 4 * estimate.size > run.size:
            raise ValueError(
                f"A joint region of {estimate.size} numbers needs more draws. Name a target, or raise draws."
            )
        work = partial(_replicate, start, target, level, estimate, run.on(executor))
        outcomes = dict(completed(work, seeds[:count], executor, run, f"Bootstrap at λ = {lam:.3g}"))
        good = {i: outcome for i, outcome in outcomes.items() if not isinstance(outcome, BaseException)}
        if len(good) < count:
            error = next(outcome for outcome in outcomes.values() if isinstance(outcome, BaseException))
            if not good:
                raise error
            message = f"At λ = {lam:.3g}, {count - len(good)} of {count} bootstrap fits failed: {error!r}"
            doubts.append(Doubt(Kind.REFITS, message))
        if len(shaky := [doubt for _, doubt in good.values() if doubt]) > count / 10:
            message = f"At λ = {lam:.3g}, {len(shaky)} of {count} bootstrap fits are in doubt. {explain(shaky[0])}"
            doubts.append(Doubt(Kind.REFITS, message))
        return np.array([good[i][0] if i in good else np.nan for i in range(count)])

    free = lams is None
    if lams is None:
        # Near a Gaussian a credible set grows as √λ, so a short pilot shows where to look.
        centre = 1.0
        for _ in range(2):
            growth = np.nanquantile(reaches(centre, min(40, bootstraps)), level) ** 2
            centre *= float(np.clip(growth, 1e-4, 1e4))
        lams = centre * np.array([0.5, 1.0, 2.0])
        doubts.clear()
    found = np.array(run.along(lams, lambda lam: reaches(lam, bootstraps), "Coverage"))
    if not (whole := ~np.isnan(found).any(axis=0)).any():
        raise ValueError("No bootstrap replicate has a credible set at every λ. Is the target NaN?")
    described = "the joint region" if target is None else getattr(target, "__name__", str(target))
    notes = {"level": level, "target": described, "bootstraps": bootstraps}
    return replace(_calibrated(lams, found[:, whole], level, free, run.rng), doubts=doubts[:2], attrs=notes)


def fisher(problem: Problem, lams: np.ndarray | None, run: Run) -> Curve:
    """Lyddon, Holmes and Walker (2019): λ = tr J / tr(J I⁻¹ J), for the loss's Hessian J and gradient covariance I."""
    weights, size, observations = problem.point_weights, problem.record.size, problem.observations
    if not offers(problem, Smooth):
        raise Unsupported(
            f'method="fisher" needs a loss that is smooth in its parameters, which {problem.model.name} lacks.'
        )
    hessian, each = problem.information_matrices(run)
    gradients = each * np.sqrt(weights)[:, None]
    scale = np.sqrt(np.diag(hessian))
    if size <= len(hessian) or np.linalg.cond(gradients / scale) > 1e5:
        raise Unsupported('method="fisher" needs more observations than parameters, each with a gradient of its own.')
    ratio = np.linalg.solve(gradients.T @ gradients, hessian)
    matched = float(np.trace(hessian) / np.trace(hessian @ ratio))
    # Each observation's effect on ln λ, through the gradients' covariance.
    effects = observations.each * np.sum((each @ ratio) ** 2, axis=1) / np.trace(hessian @ ratio)
    low, high = matched * np.exp(ERRORS * np.sqrt(observations.variance(effects)) * np.array([-1, 1]))
    grid = matched * 2.0 ** np.linspace(-2, 2, 9) if lams is None else lams
    criterion = np.abs(np.log(grid / matched))
    chosen = float(grid[criterion.argmin()])
    choice = Choice(chosen, 0.0, float(min(low, chosen)), float(max(high, chosen)))
    return Curve(grid, criterion, np.zeros(grid.size), choice, attrs={"matched": matched})
