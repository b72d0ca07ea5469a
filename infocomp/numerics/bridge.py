"""Normalising constants by bridge sampling (Meng and Wong 1996) on a warped target (Meng and Schilling 2002).

The proposal is fitted to one half of the draws and used with the other, both ways round, so that no draw is
scored by a proposal that has seen it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from infocomp.numerics.gaussian import Density, Gaussian
from infocomp.numerics.montecarlo import ess
from infocomp.numerics.pareto import tail_shape
from infocomp.numerics.warps import Funnel, Marginal

type LogDensity = Callable[[np.ndarray], np.ndarray]

# Above this many dimensions a dense covariance costs more than it gains.
DENSE_LIMIT = 1200


@dataclass(frozen=True)
class Bridge:
    """An estimate of ln Z with what is needed to judge it."""

    log_z: float
    mcse: float
    # The share of draws, from 0 to 1, that could have come from either side.
    overlap: float
    # The proposal reached points of zero density.
    hard_edges: bool = False
    pareto_k: float = 0.0
    halves_apart: float = 0.0


def solve(at_target: np.ndarray, at_proposal: np.ndarray, chains: int, proposal_chains: int = 0) -> Bridge:
    """The optimal bridge, from ln(target/proposal) at draws of each. With 0 chains the draws are independent."""

    def size(values: np.ndarray, chains: int) -> float:
        return min(ess(values, chains), 1.5 * values.size) if chains else values.size

    both = np.r_[at_target, at_proposal]
    both = both[np.isfinite(both)]
    if not (at_proposal > -np.inf).any() or not (at_target < np.inf).any():
        return Bridge(np.nan, np.inf, 0.0)
    offset = np.log(size(expit(at_target - np.median(both)), chains) / at_proposal.size)

    def terms(log_z: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(log_z - at_target - offset), expit(at_proposal + offset - log_z)

    def imbalance(log_z: float) -> float:
        ours, theirs = terms(log_z)
        return ours.mean() * np.exp(offset) - theirs.mean()

    log_z = brentq(imbalance, both.min() - 40, both.max() + 40, xtol=1e-10, maxiter=2000)
    ours, theirs = terms(log_z)
    if not (ours.mean() > 1e-100 and theirs.mean() > 1e-100):
        return Bridge(log_z, np.inf, 0.0)
    variance = sum(t.var() / t.mean() ** 2 / size(t, c) for t, c in ((ours, chains), (theirs, proposal_chains)))
    overlap = float(ours.mean() + theirs.mean())
    # Rare draws may be missing from a sample altogether, which its variance cannot show.
    floor = min(1.0, float(np.std(np.clip(at_target - log_z, -1, 1)))) / at_proposal.size
    k = tail_shape(theirs) if overlap < 0.05 else 0.0
    hard_edges = bool(np.isneginf(at_proposal).any())
    return Bridge(float(log_z), float(np.sqrt(variance) + floor + 1e-9), overlap, hard_edges, k)


@dataclass(frozen=True)
class Proposal:
    """A Gaussian, or a mixture of them, behind a chain of warps."""

    base: Density
    warps: tuple[Marginal | Funnel, ...] = ()

    def _forward(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_det = np.zeros(len(x))
        for warp in self.warps:
            x, step, _ = warp.forward(x, None)
            log_det += step
        return x, log_det

    def _warped_target(self, z: np.ndarray, log_density: LogDensity) -> np.ndarray:
        log_det = np.zeros(len(z))
        for warp in reversed(self.warps):
            z, step = warp.backward(z)
            log_det += step
        return np.nan_to_num(log_density(z) - log_det, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def _log_ratio(self, z: np.ndarray, value: np.ndarray, log_density: LogDensity) -> np.ndarray:
        if isinstance(self.base, Gaussian):
            # Averaging the target with its mirror image keeps its integral and removes its skew.
            value = np.logaddexp(value, self._warped_target(2 * self.base.mean - z, log_density)) - np.log(2)
        return value - self.base.log_density(z)

    def misfit(self, x: np.ndarray, value: np.ndarray) -> float:
        """Minus the mean log density of draws of the target, up to a constant: lower is better."""
        z, log_det = self._forward(x)
        return float(np.nan_to_num(np.mean(value - log_det - self.base.log_density(z)), nan=np.inf))

    def bridge(
        self, x: np.ndarray, value: np.ndarray, chains: int, log_density: LogDensity, rng: np.random.Generator
    ) -> Bridge:
        """Estimate ln Z from draws `x` of the target, whose log density there is `value`."""
        z, log_det = self._forward(x)
        fresh = self.base.sample(len(x), rng)
        at_fresh = self._warped_target(fresh, log_density)
        at_target = self._log_ratio(z, value - log_det, log_density)
        estimate = solve(at_target, self._log_ratio(fresh, at_fresh, log_density), chains)
        return replace(estimate, hard_edges=bool(np.isneginf(at_fresh).any()))


type Recipe = tuple[list[type[Marginal] | type[Funnel]], Callable[[np.ndarray, np.ndarray | None], Gaussian]]


def _gaussian_fits(n: int, d: int) -> list[Callable[[np.ndarray, np.ndarray | None], Gaussian]]:
    """Ways to fit n draws in d dimensions; the fewer the draws, the more it pays to shrink."""
    fits: list[Any] = [lambda x, score: Gaussian.fit(x, dense=n > d * d)]
    if d <= DENSE_LIMIT:
        fits += [partial(Gaussian.fit, shrink=s) for s in ([1e-6] if n > 20 * d else [1e-6, 2 * d / n])]
    return fits + [partial(Gaussian.fit, dense=False)] * (n < 20 * d)


def _search(x: np.ndarray, score: np.ndarray | None, check: np.ndarray, value: np.ndarray) -> tuple[Proposal, Recipe]:
    """Add warps for as long as they help on the draws `check`, whose log density is `value`."""
    fits = _gaussian_fits(*x.shape)
    options = [Proposal(fit(x, score)) for fit in fits]
    misfits = [option.misfit(check, value) for option in options]
    best = options[int(np.argmin(misfits))]
    least = min(misfits)
    fit = fits[int(np.argmin(misfits))]
    misses = 0
    for kind in (Funnel, Marginal, Funnel, Funnel, Marginal):
        if misses == 2 or np.std(value - best.base.log_density(check)) < (0.8 if best.warps else 1.0):
            break
        warp = kind.fit(x, score)
        (z, _, slope), (z_check, log_det, _) = warp.forward(x, score), warp.forward(check, None)
        misses += 1
        if np.isfinite(z).all() and np.isfinite(z_check).all():
            base = fit(z, slope)
            if (misfit := Proposal(base).misfit(z_check, value - log_det)) < least - 0.05:
                best, least, misses = Proposal(base, (*best.warps, warp)), misfit, 0
                x, score, check, value = z, slope, z_check, value - log_det
    return best, ([type(warp) for warp in best.warps], fit)


def _follow(recipe: Recipe, x: np.ndarray, score: np.ndarray | None) -> Proposal:
    """Fit the same kind of proposal to other draws."""
    warps: list[Marginal | Funnel] = []
    for kind in recipe[0]:
        z, _, slope = (warp := kind.fit(x, score)).forward(x, score)
        if np.isfinite(z).all():
            warps, x, score = [*warps, warp], z, slope
    return Proposal(recipe[1](x, score), tuple(warps))


def halves(size: int, chains: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the first and second half of every chain."""
    index = np.arange(size).reshape(chains, -1)
    return index[:, : index.shape[1] // 2].ravel(), index[:, index.shape[1] // 2 :].ravel()


def bridge_sampling(
    x: np.ndarray,
    value: np.ndarray,
    score: np.ndarray | None,
    chains: int,
    log_density: LogDensity,
    rng: np.random.Generator,
    mixtures: Sequence[Density] | None = None,
) -> Bridge:
    """Estimate ln ∫ exp(log_density) from its draws. `mixtures` are proposals already fitted to each half."""
    parts = halves(len(x), chains)
    estimates, recipe = [], None
    with np.errstate(all="ignore"):
        for side, (train, test) in enumerate((parts, parts[::-1])):
            slope = None if score is None else score[train]
            few = test[:: max(1, test.size // 400)]
            if recipe is None:
                proposal, recipe = _search(x[train], slope, x[few], value[few])
            else:
                proposal = _follow(recipe, x[train], slope)
            if mixtures:
                proposal = min(
                    proposal, Proposal(mixtures[side]), key=lambda option: option.misfit(x[test], value[test])
                )
            estimates.append(proposal.bridge(x[test], value[test], chains, log_density, rng))
    a, b = estimates
    return Bridge(
        (a.log_z + b.log_z) / 2,
        # Each half fits the other's proposal, which correlates their errors; ½ is assumed.
        float(np.sqrt(a.mcse**2 + b.mcse**2 + a.mcse * b.mcse) / 2),
        min(a.overlap, b.overlap),
        a.hard_edges or b.hard_edges,
        max(a.pareto_k, b.pareto_k),
        abs(a.log_z - b.log_z),
    )
