"""What theory guarantees for an estimator, given the truth q. Results are from Zhang (2004) unless marked.

The risk is the expected log-form divergence E_X E_W D̄_ρ(q‖p_θ). It also bounds the plain D_ρ, and both forms for
the predictive. For a sequence class it is the divergence between laws of whole sequences, per symbol.

The functions that take a model and a truth share these options:

``gap``
    A bound, in nats, on how far the estimator's objective is above its minimum.
``discretisation``
    For a continuous class at λ ≤ 1: one or several results of `upper_discretisation`.
``potentials``, ``random_seed``
    For a PyMC model, whose resolvability is sampled. It enters bounds three standard errors up.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import gammaln, xlogy

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.covers import Discretisation
from infocomp.core.doubts import explain, warn
from infocomp.guarantees import inequalities
from infocomp.guarantees.covers import upper_discretisation
from infocomp.guarantees.geometry import Geometry, Resolvability
from infocomp.laws.markov import MarkovSource
from infocomp.numerics.logspace import log, logsumexp, times

__all__ = [
    "Discretisation",
    "bounded_loss",
    "decoy_failure",
    "floor",
    "hellinger",
    "information_posterior",
    "localised",
    "master",
    "prior_decay",
    "redundancy",
    "resolvability",
    "risk",
    "upper_discretisation",
    "weak_convergence",
]


def _with_gap(geometry: Geometry, lam: float, estimator: str, gap: float | None) -> Resolvability:
    found = geometry.resolvability(checks.lam(lam), estimator)
    if gap is None:
        return found
    return replace(found, value=found.value + max(checks.real(gap, "gap"), 0.0) / geometry.n, restricted=False)


def _covered(geometry: Geometry, lam: float, estimator: str, gap: float | None) -> float:
    """The resolvability as it enters a bound, if any bound holds."""
    if (found := _with_gap(geometry, lam, estimator, gap)).obstacle:
        raise Unsupported(found.obstacle)
    return found.safe


def resolvability(
    model: Any,
    truth: Any,
    *,
    n: int,
    lam: float = 1.0,
    estimator: str = "gibbs",
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """r_λ, the least of E_W KL(q‖p_θ) + λ·KL(W‖π)/n over the posteriors that the estimator can return.

    Parameters
    ----------
    model
        Any class or PyMC model. If its search is restricted or cut off, the result is an upper bound.
    truth
        A distribution; an `ic.MarkovSource` for sequences; or, for a regression, a function from n and a generator
        to the covariates and the response's distribution. A PyMC model's covariates must be ``pm.Data``.
    n, lam
        The sample size and λ.
    estimator
        ``"gibbs"``, ``"mdl"`` or ``"variational"``.
    """
    found = Geometry.of(model, truth, n, potentials, random_seed).resolvability(checks.lam(lam), estimator)
    warn(explain(found.doubts))
    return found.value


def risk(
    model: Any,
    truth: Any,
    *,
    n: int,
    lam: float = 1.0,
    estimator: str = "gibbs",
    rho: float = 0.5,
    gap: float | None = None,
    discretisation: Any = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Every bound on the risk, with the tightest marked and a reason for each that does not apply.

    The arguments are those of `resolvability`, and `rho` lies strictly between 0 and 1.

    Returns
    -------
    pandas.DataFrame
        Rows ``resolvability`` (λ > 1), ``localised`` (λ = 1/ρ), ``prior_decay`` (λ ≤ 1), ``bracketing`` (λ = 1) and
        ``master``; columns ``bound``, ``applies``, ``tightest`` and ``reason``.
    """
    rho = checks.fraction(rho, "rho")
    geometry = Geometry.of(model, truth, n, potentials, random_seed, discretisation)
    found = _with_gap(geometry, lam, estimator, gap)
    r, obstacle = found.safe, found.obstacle
    rows = (
        dict.fromkeys(inequalities.BOUNDS, (np.nan, obstacle))
        if obstacle
        else inequalities.every_bound(geometry, r, lam, rho)
    )
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["bound", "reason"])
    table.insert(1, "applies", table["reason"] == "")
    table.insert(2, "tightest", table["bound"].round(12).rank(method="first") == 1)
    table.attrs["resolvability"] = r
    return table


def master(
    model: Any,
    truth: Any,
    *,
    n: int,
    lam: float,
    gamma: float,
    alpha: float = 1.0,
    estimator: str = "gibbs",
    rho: float = 0.5,
    gap: float | None = None,
    discretisation: Any = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """The master bound at one γ ≥ max(ρ, 1/λ) and 0 < α ≤ 1, with its middle term replaced by a `floor`."""
    if checks.positive(alpha, "alpha") > 1:
        raise ValueError("alpha must be at most 1: above it the bound only grows, and may be infinite.")
    geometry = Geometry.of(model, truth, n, potentials, random_seed, discretisation)
    r = _covered(geometry, lam, estimator, gap)
    return inequalities.master_at(geometry, r, lam, checks.fraction(rho, "rho"), checks.positive(gamma, "gamma"), alpha)


def floor(
    model: Any,
    truth: Any,
    *,
    n: int,
    penalty: float,
    discretisation: Any = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """A lower bound on E (loss + penalty·KL + ℓ_q)/n for any posterior. It is negative only below 1."""
    if checks.real(penalty, "penalty") < 0:
        raise ValueError(f"penalty must not be negative, not {penalty}.")
    return inequalities.floor(Geometry.of(model, truth, n, potentials, random_seed, discretisation), penalty)


def localised(
    model: Any,
    truth: Any,
    *,
    n: int,
    lam: float,
    alpha: float = 0.5,
    estimator: str = "gibbs",
    gap: float | None = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """The localised bound, at ρ = 1/λ. It counts only the prior's mass near the truth, which removes a factor ln n."""
    geometry = Geometry.of(model, truth, n, potentials, random_seed)
    r = _covered(geometry, lam, estimator, gap)
    return inequalities.localised(geometry, r, lam, 1 / lam, checks.fraction(alpha, "alpha"))


def prior_decay(
    model: Any,
    truth: Any,
    *,
    n: int,
    lam: float = 1.0,
    gamma: float | None = None,
    estimator: str = "gibbs",
    rho: float = 0.5,
    gap: float | None = None,
    discretisation: Any = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """The bound for λ ≤ 1, which needs Σ π^s to be finite for some s < 1. By default it is minimised over γ ≥ 1/λ."""
    gamma = None if gamma is None else checks.positive(gamma, "gamma")
    geometry = Geometry.of(model, truth, n, potentials, random_seed, discretisation)
    r = _covered(geometry, lam, estimator, gap)
    return inequalities.prior_decay(geometry, r, lam, checks.fraction(rho, "rho"), gamma)


def weak_convergence(
    model: Any,
    truth: Any,
    *,
    n: int,
    lam: float = 1.0,
    estimator: str = "gibbs",
    gap: float | None = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """For λ ≥ 1 and any one f with values in [−1, 1]: a bound on E ``|E_W E_θ f − the sample mean of f|``."""
    geometry = Geometry.of(model, truth, n, potentials, random_seed)
    r = _covered(geometry, lam, estimator, gap)
    if lam < 1 or isinstance(geometry.truth.law, MarkovSource):
        raise Unsupported("Weak convergence needs λ ≥ 1 and independent observations.")
    a = r + np.log(2) / n
    return float(2 * a + np.sqrt(2 * a))


def redundancy(
    model: Any,
    truth: Any,
    *,
    n: int,
    estimator: str = "mdl",
    gap: float | None = None,
    potentials: Any = None,
    random_seed: Any = 0,
) -> float:
    """A bound on the expected excess code length per observation over the truth's own code (Barron and Cover 1991)."""
    return _covered(Geometry.of(model, truth, n, potentials, random_seed), 1.0, estimator, gap)


def hellinger(divergence: Any, rho: float) -> tuple[Any, Any]:
    """The sharp lower and upper bounds on D_½ = 2∫(√p − √q)² that a value of D_ρ gives."""
    rho, divergence = checks.fraction(rho, "rho"), checks.floats(divergence, "divergence")[()]
    if (divergence < 0).any():
        raise ValueError("divergence must not be negative.")
    return 2 * min(rho, 1 - rho) * divergence, 2 * max(rho, 1 - rho) * divergence


def information_posterior(
    losses: Any,
    truth: Any,
    prior: Any,
    posterior: Any,
    counts: Any,
    *,
    delta: float = 0.05,
    alpha: float = 1.0,
    b: float = 1.0,
) -> tuple[float, float]:
    """Both sides of the information posterior bound, for any loss g on a finite class and sample space.

    With probability at least 1 − δ, and for all posteriors at once,
    −α E_W ln E_q exp(−b·g) ≤ (E_W Σ g(Xᵢ) + KL + ln(1/δ))/n + c_n. A continuous space can be given as quadrature nodes.

    Parameters
    ----------
    losses
        Members × outcomes.
    truth, counts
        Each outcome's probability, and how often it was seen.
    prior, posterior
        Each member's weight.
    delta, alpha, b
        Fixed in advance.
    """
    g, alpha = checks.floats(losses, "losses"), checks.real(alpha, "alpha")
    if g.ndim != 2:
        raise ValueError(f"losses must be members × outcomes, but its shape is {g.shape}.")
    q, counts = (checks.weights(v, g.shape[1:], name) for v, name in ((truth, "truth"), (counts, "counts")))
    prior, posterior = (
        checks.weights(v, g.shape[:1], name) for v, name in ((prior, "prior"), (posterior, "posterior"))
    )
    n, posterior = counts.sum(), posterior / posterior.sum()
    plain, scaled = (
        logsumexp(np.where(q > 0, log(q) - factor * g, -np.inf), axis=1) for factor in (1.0, checks.real(b, "b"))
    )
    constant = 0.0 if alpha == b == 1 else logsumexp(log(prior) + n * (plain - alpha * scaled)) / n
    kl = (xlogy(posterior, posterior) - xlogy(posterior, prior)).sum()
    total = times(posterior, times(counts, g).sum(axis=1)).sum() + kl - np.log(checks.fraction(delta, "delta"))
    return float(-alpha * times(posterior, scaled).sum()), float(total / n + constant)


def bounded_loss(mean_loss: float, kl: float, n: int, *, delta: float = 0.05, eta: float | None = None) -> float:
    """A PAC-Bayes bound on the expected loss in [0, 1], which holds for all posteriors with probability 1 − δ.

    With `eta`, fixed in advance, it is Catoni's form. Without, it inverts the binary KL (Maurer 2004), which is as
    good as the best η, at a cost of ln(2√n).
    """
    e, n = checks.fraction(mean_loss, "mean_loss", closed=True), checks.count(n, "n", most=10**18)
    if checks.real(kl, "kl") < 0:
        raise ValueError(f"kl must not be negative, not {kl}.")
    budget = (float(kl) - np.log(checks.fraction(delta, "delta"))) / n
    if eta is not None:
        eta = checks.positive(eta, "eta")
        return float(min(np.expm1(-eta * e - budget) / np.expm1(-eta), 1.0))

    def excess(p: float) -> float:
        return (
            xlogy(e, e) - xlogy(e, p) + xlogy(1 - e, 1 - e) - xlogy(1 - e, 1 - p) - budget - np.log(2 * np.sqrt(n)) / n
        )

    return 1.0 if e > 1 - 1e-15 or excess(1 - 1e-15) <= 0 else brentq(excess, e, 1 - 1e-15, xtol=1e-14)


def decoy_failure(n: int, m: int, *, lam: float = 1.0) -> float:
    """The exact probability that two-part MDL picks a decoy in Zhang's counterexample.

    The truth is uniform on 2m points and has prior ¼. Each of 2ⁿ decoys is uniform on a random half of the points.
    A decoy that covers the sample wins unless (λ − 1)·n > λ·log₂3.
    """
    n, m = checks.count(n, "n", most=1000), checks.count(m, "m", most=10**9)
    if (checks.lam(lam) - 1) * n >= lam * np.log2(3):
        return 0.0
    d = np.arange(n + 1)
    distinct = np.eye(1, n + 1)[0]
    for _ in range(n):
        distinct = distinct * d / (2 * m) + np.r_[0, (distinct * (1 - d / (2 * m)))[:-1]]
    d, distinct = d[1 : m + 1], distinct[1 : m + 1]
    covers = np.exp(gammaln(m + 1) - gammaln(m - d + 1) - gammaln(2 * m + 1) + gammaln(2 * m - d + 1))
    return float(-distinct @ np.expm1(2.0**n * np.log1p(-covers)))
