"""The bounds on the expected log-form risk E D̄_ρ (Zhang 2004), each from the resolvability r and a `Geometry`.

A bound that does not apply raises `Unsupported` with the reason.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.optimize import minimize_scalar

from infocomp.checks import Unsupported
from infocomp.guarantees.geometry import Geometry


def resolvability(geometry: Geometry, r: float, lam: float, rho: float) -> float:
    if lam <= 1:
        raise Unsupported("It needs λ > 1.")
    return r / (rho * (lam - 1) if rho <= 1 / lam else 1 - rho)


def localised(geometry: Geometry, r: float, lam: float, rho: float, alpha: float = 0.5) -> float:
    if lam <= 1 or not np.isclose(rho * lam, 1, rtol=1e-9):
        raise Unsupported("It needs λ > 1 and ρ = 1/λ.")
    return (r + lam / geometry.n * geometry.log_moment(rho, 1 - alpha)) / alpha / (1 - rho)


def floor(geometry: Geometry, penalty: float) -> float:
    """A lower bound on the expected R̂ at this penalty, for any posterior."""
    if penalty < 1:
        return -geometry.entropy(penalty)
    if penalty > 1 + 1e-6:
        with suppress(Unsupported):
            return -penalty / geometry.n * geometry.log_moment(1 / penalty, 1.0)
    return 0.0


def master_at(geometry: Geometry, r: float, lam: float, rho: float, gamma: float, alpha: float) -> float:
    if gamma < rho or lam * gamma < 1 - 1e-12:
        raise Unsupported("It needs γ ≥ ρ and λγ ≥ 1.")
    middle = (gamma - rho) * floor(geometry, max(lam * gamma - 1, 0.0) / (gamma - rho)) if gamma > rho else 0.0
    local = geometry.log_moment(rho, 1 - alpha) / geometry.n if alpha != 1 else 0.0
    return (gamma * r - middle + local) / alpha / rho / (1 - rho)


def master(geometry: Geometry, r: float, lam: float, rho: float) -> float:
    """The least over a grid of γ and α."""
    least = max(rho, 1 / lam)
    found, reason = [], Unsupported("")
    for gamma in {*(least * np.array([1, 1.25, 2, 4])), max(least, (1 - rho) / (lam - 1) if lam > 1 else 0)}:
        for alpha in (1, 0.9, 0.75, 0.5, 0.25):
            try:
                found.append(master_at(geometry, r, lam, rho, gamma, alpha))
            except Unsupported as error:
                reason = error
    if not found:
        raise reason
    return min(found)


def prior_decay(geometry: Geometry, r: float, lam: float, rho: float, gamma: float | None = None) -> float:
    """The master bound with the floor for light penalties, at the best γ unless one is given."""
    if lam > 1:
        raise Unsupported("It is for λ ≤ 1.")
    if gamma is not None:
        return master_at(geometry, r, lam, rho, gamma, 1.0)
    values = [master_at(geometry, r, lam, rho, 1 / lam, 1.0)]
    if np.isfinite(values[0]):
        values.append(
            minimize_scalar(
                lambda u: master_at(geometry, r, lam, rho, np.exp(u) / lam, 1.0), bounds=(0, 8), method="bounded"
            ).fun
        )
    return min(values)


def bracketing(geometry: Geometry, r: float, lam: float, rho: float) -> float:
    if lam != 1:
        raise Unsupported("It is for λ = 1.")
    return master_at(geometry, r, 1.0, rho, 1.0, 1.0)


BOUNDS: dict[str, Callable[[Geometry, float, float, float], float]] = {
    "resolvability": resolvability,
    "localised": localised,
    "prior_decay": prior_decay,
    "bracketing": bracketing,
    "master": master,
}


def every_bound(geometry: Geometry, r: float, lam: float, rho: float) -> dict[str, tuple[float, str]]:
    """Each bound, or NaN and the reason that it does not apply."""
    found = {}
    for name, bound in BOUNDS.items():
        try:
            found[name] = (float(bound(geometry, r, lam, rho)), "")
        except Unsupported as error:
            found[name] = (np.nan, str(error))
    return found
