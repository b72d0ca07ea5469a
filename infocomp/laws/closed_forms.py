"""The log form of the ρ-divergence, D̄_ρ(q‖p), where it has a formula. Here 0 ≤ ρ ≤ ½."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln, i0e, i1e

from infocomp.laws.base import Law
from infocomp.laws.families import Family, Table
from infocomp.laws.wrapped import Wrapped
from infocomp.numerics.logspace import log, logsumexp

type Parameters = dict[str, np.ndarray]


def over_rho(function: Callable[[Any], Any], z: Any, rho: float) -> Any:
    """function(ρz)/ρ for a function with slope 1 at 0, including the limit ρ = 0."""
    return function(rho * z) / rho if rho else z


def integrand(log_q: np.ndarray, log_p: np.ndarray, rho: float) -> np.ndarray:
    """[(1−ρ)q + ρp − q^(1−ρ) p^ρ] / (ρ(1−ρ)): never negative, and free of cancellation as ρ → 0."""
    with np.errstate(all="ignore"):
        q, p, ratio = np.exp(log_q), np.exp(log_p), log_p - log_q
        values = (p - q - q * over_rho(np.expm1, ratio, rho)) / (1 - rho)
        if np.max(ratio, initial=0.0) <= 600 and np.isfinite(values.sum()):
            return np.maximum(values, 0.0)
        # Where q is nothing beside p, only p's share is left.
        values = np.where((ratio > 600) | (log_q == -np.inf), p / (1 - rho), values)
        return np.where((log_p == -np.inf) & (log_q > -np.inf) & (rho == 0), np.inf, np.fmax(values, 0.0))


def log_form(divergence: np.ndarray, log_affinity: np.ndarray, rho: float) -> np.ndarray:
    """D̄_ρ from whichever of D_ρ and ln A_ρ holds it more precisely."""
    if not rho:
        return divergence
    scale = rho * (1 - rho)
    return np.where(scale * divergence < 0.5, -np.log1p(-np.minimum(scale * divergence, 0.5)), -log_affinity) / scale


def tables(log_q: np.ndarray, log_p: np.ndarray, rho: float) -> np.ndarray:
    """For masses along the last axis."""
    log_affinity = logsumexp((1 - rho) * log_q + rho * log_p, axis=-1) if rho else np.zeros(())
    return log_form(integrand(log_q, log_p, rho).sum(axis=-1), log_affinity, rho)


def _normal(gap: Any, q_scale: Any, p_scale: Any, rho: float) -> np.ndarray:
    ratio = (q_scale / p_scale) ** 2
    spread = (over_rho(np.log1p, ratio - 1, rho) - np.log(ratio)) / (2 * (1 - rho))
    return (gap / p_scale) ** 2 / (2 * (1 - rho + rho * ratio)) + np.maximum(spread, 0.0)


def _exponential_family(kl: Callable[..., np.ndarray], q: tuple, p: tuple, rho: float) -> np.ndarray:
    """With r the geometric mixture of q and p, D̄_ρ = KL(r‖q)/ρ + KL(r‖p)/(1−ρ)."""
    between = [a + rho * (b - a) for a, b in zip(q, p, strict=True)]
    near = kl(*between, *q)
    return np.maximum(kl(*between, *p), 0.0) / (1 - rho) + np.where(near > 1e-13, near, 0.0) / (rho or 1.0)


def _gamma_kl(a: Any, rate: Any, b: Any, other: Any) -> np.ndarray:
    return (a - b) * digamma(a) - gammaln(a) + gammaln(b) + b * np.log(rate / other) + a * (other / rate - 1)


def _beta_kl(a: Any, b: Any, c: Any, d: Any) -> np.ndarray:
    return betaln(c, d) - betaln(a, b) + (a - c) * digamma(a) + (b - d) * digamma(b) + (c - a + d - b) * digamma(a + b)


def _von_mises_kl(x: Any, y: Any, u: Any, v: Any) -> np.ndarray:
    """In the natural parameters, κ times the direction."""
    kappa, other = np.hypot(x, y), np.hypot(u, v)
    length = np.where(kappa > 0, i1e(kappa) / i0e(kappa) / kappa, 0.5)
    return np.log(i0e(other) / i0e(kappa)) + other - kappa + length * (x * (x - u) + y * (y - v))


def _von_mises(q: Parameters, p: Parameters, rho: float) -> np.ndarray:
    first, second = (law["kappa"] * np.exp(1j * law["loc"] / law["scale"]) for law in (q, p))
    return _exponential_family(_von_mises_kl, (first.real, first.imag), (second.real, second.imag), rho)


def _coin(parameters: Parameters) -> np.ndarray:
    return log(np.stack([1 - parameters["p"], parameters["p"]], axis=-1))


def _gamma(q: Parameters, p: Parameters, rho: float) -> np.ndarray:
    return _exponential_family(_gamma_kl, (q.get("a", 1.0), 1 / q["scale"]), (p.get("a", 1.0), 1 / p["scale"]), rho)


# Each family's formula, and the parameters that must be equal for it to hold.
_FORMULAS: dict[str, tuple[Callable[[Parameters, Parameters, float], np.ndarray], tuple[str, ...]]] = {
    "norm": (lambda q, p, rho: _normal(q["loc"] - p["loc"], q["scale"], p["scale"], rho), ()),
    "lognorm": (lambda q, p, rho: _normal(np.log(q["scale"] / p["scale"]), q["s"], p["s"], rho), ("loc",)),
    "gamma": (_gamma, ("loc",)),
    "expon": (_gamma, ("loc",)),
    "beta": (
        lambda q, p, rho: _exponential_family(_beta_kl, (q["a"], q["b"]), (p["a"], p["b"]), rho),
        ("loc", "scale"),
    ),
    "vonmises": (_von_mises, ("scale",)),
    "poisson": (lambda q, p, rho: integrand(log(q["mu"]), log(p["mu"]), rho), ("loc",)),
    "bernoulli": (lambda q, p, rho: tables(_coin(q), _coin(p), rho), ("loc",)),
    "binom": (lambda q, p, rho: q["n"] * tables(_coin(q), _coin(p), rho), ("loc", "n")),
}


def _few_values(q: Law, p: Law, rho: float) -> np.ndarray | None:
    """Laws on a few integers, such as a classifier's predictive, are tables."""
    ends: list[Any] = []
    shape = np.broadcast_shapes(q.shape, p.shape)
    # A mixture's support costs a pass over its members, so it is asked for last.
    for law in sorted((q, p), key=lambda law: hasattr(law, "members")):
        ends += law.support()
        low, high = min(map(np.min, ends)), max(map(np.max, ends))
        if not high - low < min(64, 2e7 / np.prod(shape)) or any(np.any(end % 1) for end in ends):
            return None
    x = np.arange(low, high + 1.0).reshape(-1, *[1] * len(shape))
    log_q, log_p = (np.moveaxis(law.log_density(x), 0, -1) for law in (q, p))
    return np.broadcast_to(tables(log_q, log_p, rho), shape)


def closed_form(q: Law, p: Law, rho: float) -> np.ndarray | None:
    """D̄_ρ over the broadcast batch, or None if no formula applies."""
    if isinstance(q, Family) and isinstance(p, Family) and q.name == p.name and q.name in _FORMULAS:
        formula, shared = _FORMULAS[q.name]
        if all((q.parameters[name] == p.parameters[name]).all() for name in shared):
            return np.broadcast_to(formula(q.parameters, p.parameters, rho), np.broadcast_shapes(q.shape, p.shape))
    if isinstance(q, Table) and isinstance(p, Table) and q.log_masses.shape[-1] == p.log_masses.shape[-1]:
        return tables(q.log_masses, p.log_masses, rho)
    if (
        isinstance(q, Wrapped)
        and isinstance(p, Wrapped)
        and hasattr(q.source, "cov_object")
        and hasattr(p.source, "cov_object")
    ):
        # Two multivariate normals are independent normals in the right coordinates.
        whiten = np.linalg.inv(np.linalg.cholesky(p.source.cov))
        ratios, axes = np.linalg.eigh(whiten @ q.source.cov @ whiten.T)
        return _normal(axes.T @ whiten @ (q.source.mean - p.source.mean), np.sqrt(ratios), 1.0, rho).sum()
    return _few_values(q, p, rho) if q.discrete and q.integrable and p.integrable else None
