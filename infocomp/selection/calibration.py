"""Choose λ so that credible sets have the coverage that they claim."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.capabilities import Smooth, offers
from infocomp.core.doubts import Doubt, Kind, explain
from infocomp.core.model import Posterior, Problem
from infocomp.core.parallel import completed
from infocomp.core.run import Run
from infocomp.core.solve import refit
from infocomp.format.groups import dataset
from infocomp.selection.curve import Curve, padded

type Target = str | Sequence[str] | Callable[[Any], Any] | None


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
        return float((point[0] - middle) / ((high if point[0] > middle else low) - middle))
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
    found = refit(whole.problem, whole.complexity.lam, weights, run.but(rng=rng, progressbar=False), whole)
    return _reach(_draws(found, target), estimate, level), found.complexity.doubts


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
        work = partial(_replicate, start, target, level, estimate, run)
        outcomes = [
            outcome for _, outcome in completed(work, seeds[:count], executor, run, f"Bootstrap at λ = {lam:.3g}")
        ]
        good = [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
        if len(good) < count:
            error = next(outcome for outcome in outcomes if isinstance(outcome, BaseException))
            if not good:
                raise error
            message = f"At λ = {lam:.3g}, {count - len(good)} of {count} bootstrap fits failed: {error!r}"
            doubts.append(Doubt(Kind.REFITS, message))
        if len(shaky := [doubt for _, doubt in good if doubt]) > count / 10:
            message = f"At λ = {lam:.3g}, {len(shaky)} of {count} bootstrap fits are in doubt. {explain(shaky[0])}"
            doubts.append(Doubt(Kind.REFITS, message))
        return np.sort([reach for reach, _ in good])

    free = lams is None
    if lams is None:
        # Near a Gaussian a credible set grows as √λ, so a short pilot shows where to look.
        centre = 1.0
        for _ in range(2):
            growth = np.quantile(reaches(centre, min(40, bootstraps)), level) ** 2
            centre *= float(np.clip(growth, 1e-4, 1e4))
        lams = centre * np.array([0.5, 1.0, 2.0])
        doubts.clear()
    found = run.along(lams, lambda lam: reaches(lam, bootstraps), "Coverage")
    shares = [(np.mean(reach <= 1), reach.size) for reach in found]
    criterion, mcse = padded([(p, np.sqrt(max(p * (1 - p), 1 / size) / size)) for p, size in shares], lams.size)
    # How far the sets must still grow falls with λ; the chosen λ is where it crosses 1.
    excess = np.log([np.quantile(reach, level) + 1e-300 for reach in found])
    crossing = np.interp(0.0, -np.minimum.accumulate(excess), np.log(lams[: len(found)]))
    chosen = np.exp(crossing) if free else lams[np.abs(np.log(lams) - crossing).argmin()]
    flat = len(found) > 1 and np.ptp(excess) < 0.02 * np.log(lams[len(found) - 1] / lams[0])
    described = "the joint region" if target is None else getattr(target, "__name__", str(target))
    notes = {"level": level, "target": described, "bootstraps": bootstraps}
    return Curve(lams, criterion, mcse, float(chosen), bool(flat), doubts[:2], notes)


def fisher(problem: Problem, lams: np.ndarray | None, run: Run) -> Curve:
    """Lyddon, Holmes and Walker (2019): λ = tr J / tr(J I⁻¹ J), for the loss's Hessian J and gradient covariance I."""
    weights, size = problem.point_weights, problem.record.size
    if not offers(problem, Smooth):
        raise Unsupported(
            f'method="fisher" needs a loss that is smooth in its parameters, which {problem.model.name} lacks.'
        )
    hessian, gradients = problem.information_matrices(run)
    gradients = gradients * np.sqrt(weights)[:, None]
    scale = np.sqrt(np.diag(hessian))
    if size <= len(hessian) or np.linalg.cond(gradients / scale) > 1e5:
        raise Unsupported('method="fisher" needs more observations than parameters, each with a gradient of its own.')
    matched = float(np.trace(hessian) / np.trace(hessian @ np.linalg.solve(gradients.T @ gradients, hessian)))
    grid = matched * 2.0 ** np.linspace(-2, 2, 9) if lams is None else lams
    criterion = np.abs(np.log(grid / matched))
    return Curve(grid, criterion, np.zeros(grid.size), float(grid[criterion.argmin()]), attrs={"matched": matched})
