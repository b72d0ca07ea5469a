"""The ρ-divergences of many rows at once, each on a short grid that follows its own quantiles.

On the scale of normal scores the trapezoid rule is very precise for smooth laws that overlap well, as a regression's
predictive and its truth do. Rows for which it is not are left to the adaptive rules.
"""

import numpy as np
from scipy.special import ndtr

from infocomp.laws.base import Law
from infocomp.laws.closed_forms import integrand, tables
from infocomp.laws.families import Family
from infocomp.laws.mixture import Mixture
from infocomp.numerics.indices import blocks

TOLERANCE = 5e-7
# How far from its median a grid of integers goes.
REACH = 128


def _guide(law: Law) -> Law:
    """A law like this one whose quantiles are cheap, if it is a `Family`."""
    return law.members[int(law.log_weights.argmax())] if isinstance(law, Mixture) else law


def _grid(guide: Family, effort: int) -> tuple[np.ndarray, np.ndarray]:
    """Points along a first axis, and the logarithms of their weights."""
    if not guide.discrete:
        scores, step = np.linspace(-7, 7, 28 * effort + 1, retstep=True)
        x = guide.ppf(ndtr(scores)[:, None])
        return x, np.log(step / np.sqrt(2 * np.pi)) - scores[:, None] ** 2 / 2 - guide.log_density(x)
    # SciPy finds far quantiles of some families by summing masses, without end if the tail is heavy.
    window = guide.ppf(0.5) + np.arange(-REACH, REACH + 1.0)[:, None]
    held = guide.log_density(window) > -25 * effort
    width = held.sum(axis=0).max()
    return window[0] + held.argmax(axis=0) + np.arange(width + 1.0)[:, None], np.zeros(1)


def _on_grid(q: Law, p: Law, guide: Family, rho: float, effort: int) -> tuple[np.ndarray, np.ndarray]:
    """D̄_ρ and the error of D_ρ, which shows in the two masses, in a tail that is cut off, or in a coarser grid."""
    x, log_weights = _grid(guide, effort)
    log_q, log_p = np.broadcast_arrays(*((law.log_density(x) + log_weights).T for law in (q, p)))
    terms = integrand(log_q, log_p, rho)
    missed = [np.abs(np.exp(values).sum(axis=1) - 1) for values in (log_q, log_p)]
    error = missed[0] / max(rho, 0.01) + missed[1] / (1 - rho) + terms[:, -1]
    if not guide.discrete:
        # An edge of one law inside the other's support is a jump, which no even grid resolves.
        error += 10 * np.where(np.isfinite(log_q - log_p), 0.0, terms).sum(axis=1)
        error += terms[:, 0] + np.abs(terms[:, ::2].sum(axis=1) - terms[:, 1::2].sum(axis=1)) ** 1.5
    # The log form of far-apart laws needs a relative precision, which this error does not show.
    return tables(log_q, log_p, rho), np.where(rho * terms.sum(axis=1) < 1, error, np.inf)


def settled_rows(q: Law, p: Law, rho: float) -> np.ndarray:
    """D̄_ρ and the error of D_ρ for ρ ≤ ½ and laws with one axis of rows; NaN where the short grids fail."""
    out = np.full((2, *q.shape), np.nan)
    guides = [_guide(q), _guide(p)]
    if not all(isinstance(guide, Family) for guide in guides):
        return out
    # Near ρ = 0 a stretch with hardly any mass can still count, so q must set the grid and lie within p's support.
    if rho < 0.01:
        (low, high), (least, most) = (guide.support() for guide in guides)
        guides = [q, q] if guides[0] is q and np.all((least <= low) & (high <= most)) else []
    for effort, guide in enumerate(guides, 1):
        left = np.flatnonzero(np.isnan(out[0]))
        for part in blocks(left.size, 1, 512):
            rows = left[part]
            found = np.array(_on_grid(q[rows], p[rows], guide[rows], rho, effort))  # type: ignore[arg-type]
            out[:, rows] = np.where(found[1] < TOLERANCE, found, np.nan)
    return out
