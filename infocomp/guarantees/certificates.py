"""Bounds that hold with high probability and need only the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import xlogy

from infocomp import checks
from infocomp.binding import bind
from infocomp.checks import Unsupported
from infocomp.core.arrays import Draws
from infocomp.core.capabilities import BoundedLikelihood, Listed, Nonparametric, Sampled, offers
from infocomp.core.doubts import explain
from infocomp.core.model import Model, Posterior
from infocomp.core.origin import WITH_ATOMS
from infocomp.core.weights import ROWS
from infocomp.format.groups import dataset
from infocomp.guarantees.bounds import bounded_loss
from infocomp.numerics.montecarlo import mcse

# The share of δ that covers Monte Carlo error, where there is any.
MONTE_CARLO_SHARE = 0.1
# Families whose maximum likelihood SciPy finds by formula; a numerical maximum could fall short of the true one.
SOLVED_FAMILIES = ("norm", "expon", "uniform", "laplace")
# Losses in [0, 1], from the log probability of what was observed.
LOSSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "zero-one": lambda log_p: 1.0 * (log_p <= np.log(0.5)),
    "probability": lambda log_p: -np.expm1(log_p),
}


def _refuse(posterior: Posterior) -> None:
    record, doubts = posterior.problem.record, posterior.complexity.doubts
    record.need_pointwise("A certificate")
    if record.prior_uses_data:
        raise Unsupported(f"{record.prior_uses_data} A certificate needs a prior that was fixed in advance.")
    if not posterior.problem.exchangeable:
        raise Unsupported("A certificate needs independent observations, and a sequence is only one.")
    if record.weighting == ROWS:
        raise Unsupported("A certificate needs unweighted observations, or whole counts of them.")
    if doubts:
        raise Unsupported(f"The fit's KL is not reliable. {explain(doubts)}")
    if posterior.guarantee or (posterior.estimator == "mdl" and offers(posterior.model, Sampled)):
        raise Unsupported(f"{posterior.method} gives no posterior with a known KL, so nothing can be certified.")


def _kl_error(posterior: Posterior) -> tuple[float, str]:
    """How far the fit's KL may be too low, and the assumption behind that."""
    if offers(posterior.model, Nonparametric):
        return posterior.model.kl_error(posterior)
    return max(map(_kl_error, posterior.parts), default=(0.0, ""))


def _mean_loss(posterior: Posterior, loss: Any, low: float, high: float) -> tuple[float, float]:
    """The loss scaled to [0, 1], averaged over observations and the posterior, and its Monte Carlo error."""
    record, chains, weights = posterior.problem.record, posterior.draws.chains, None
    if posterior.listing and not callable(loss):
        weights = np.exp(posterior.listing.log_weights)
        held = np.flatnonzero(weights)
        if posterior.parts:
            means, errors = np.array([_mean_loss(posterior.parts[k], loss, low, high) for k in held.tolist()]).T
            return float(weights[held] @ means), float(weights[held] @ errors)
        if offers(posterior.model, Listed):
            posterior = replace(posterior, draws=Draws({"member": held}, 1), log_lik=np.zeros(held.size))
        else:
            weights = None
    if callable(loss):
        values, shape = checks.finite(loss(dataset(posterior.draws)), "The loss"), (chains, posterior.size // chains)
        if values.shape[:2] != shape or values[0, 0].size != record.n:
            raise ValueError(
                f"loss must return chains × draws × observations, {(*shape, record.n)}, not {values.shape}."
            )
        blocks: Any = [(slice(None), [values.reshape(posterior.size, -1)])]
    else:
        function = LOSSES.get(checks.choice(loss, "loss", [*LOSSES, "log"]), np.negative)
        if loss != "log" and record.measure != "mass":
            raise Unsupported(f"loss={loss!r} needs discrete observations.")
        blocks = ((rows, map(function, parts)) for rows, parts in posterior.pointwise_blocks())

    def scaled_sums(rows: slice, part: np.ndarray) -> np.ndarray:
        copies = posterior.problem.observations.copies[rows]
        part, copies = part[:, copies > 0], copies[copies > 0]
        if part.min(initial=low) < low - 1e-12 or part.max(initial=high) > high + 1e-12:
            raise ValueError(
                f"The loss runs from {part.min():.4g} to {part.max():.4g}, outside loss_range ({low:g}, {high:g})."
            )
        return (part - low) @ copies / (high - low)

    sums = [np.concatenate([scaled_sums(rows, part) for part in parts]) for rows, parts in blocks]
    means = np.sum(sums, axis=0) / record.size
    if weights is not None:
        return float(weights[weights > 0] @ means), 0.0
    if means.size == 1 and posterior.estimator == "mdl":
        return float(means[0]), 0.0
    # Draws can all miss a rare large loss, which their variance cannot show.
    return float(means.mean()), float(np.nan_to_num(mcse(means, chains)) + 2 / means.size)


def _ceiling(posterior: Posterior, family: Any, max_density: Any, lipschitz: Any, support: Any) -> tuple[float, str]:
    """U, a bound on the data's log-likelihood under the truth, and the assumption behind it."""
    problem, law = posterior.problem, posterior.predictive()
    x, n, found = problem.responses[problem.observations.rows()], problem.record.size, []
    # With covariates, a truth could give every observation probability one.
    plain = not law.shape and not law.event_shape
    if not plain and (lipschitz is not None or not isinstance(family, Real | None)):
        raise Unsupported(
            "With covariates or several columns, give max_density=, or family= as a maximised log-likelihood."
        )
    if isinstance(family, Model) and offers(best := family.given(x), BoundedLikelihood):
        found.append((best.max_log_lik(), "The truth is a member of the given family."))
    elif getattr(family, "name", "") in SOLVED_FAMILIES:
        found.append((family.logpdf(x, *family.fit(x)).sum(), f"The truth lies in the family {family.name}."))
    elif family is not None:
        name = f"family (a finite class, stats.{', stats.'.join(SOLVED_FAMILIES)}, or a maximised log-likelihood)"
        found.append((checks.real(family, name), "The truth's log-likelihood is at most the given maximum."))
    if max_density is not None:
        found.append(
            (n * np.log(checks.positive(max_density, "max_density")), f"The true density is at most {max_density:g}.")
        )
    if lipschitz is not None:
        if support is None:
            support = problem.model.support if offers(problem.model, Nonparametric) else (0, 1)
        low, high = checks.interval(support, "support")
        if x.min() < low or x.max() > high:
            raise ValueError(f"The data lie outside support ({low:g}, {high:g}).")
        slope = checks.real(lipschitz, "lipschitz") * (high - low) ** 2
        sizes = np.unique(np.geomspace(1, 4 * n, 60).astype(int))
        counts = [np.histogram(x, k, (low, high))[0] for k in sizes]
        most = min(xlogy(c, c.size * c / n / (high - low)).sum() + n * np.log1p(slope / (2 * c.size)) for c in counts)
        found.append((most, f"The true density is {lipschitz:g}-Lipschitz on [{low:g}, {high:g}]."))
    if problem.record.measure == "mass":
        ties = np.unique(x, return_counts=True)[1]
        found.append((xlogy(ties, ties / n).sum() if plain else 0.0, ""))
    if not found:
        raise Unsupported(
            "Without an assumption, no upper bound exists on the divergence from a continuous truth. Give family=, "
            "max_density= or lipschitz=; certify a bounded loss=; or get a lower bound from ic.held_out_divergence."
        )
    return min(found)


def certify(
    fit: xr.DataTree,
    model: Any = None,
    *,
    delta: float = 0.05,
    loss: Any = None,
    loss_range: tuple[float, float] = (0.0, 1.0),
    eta: float | Sequence[float] | None = None,
    rho: float | Sequence[float] = 0.5,
    family: Any = None,
    max_density: float | None = None,
    lipschitz: float | None = None,
    support: tuple[float, float] | None = None,
    data: Any = None,
) -> pd.Series:
    """A bound on the posterior's expected loss, or on its divergence from the truth, that holds with probability 1 − δ.

    It holds for all posteriors at once, so λ may have been chosen from the data. It is refused where the prior used
    the data, the observations are dependent, or the fit's KL is not reliable.

    Parameters
    ----------
    fit, model
        As for `predictive`.
    delta
        The probability of failure. A tenth of it covers Monte Carlo error, where there is any.
    loss
        Certify a bounded loss on new data. ``"zero-one"`` counts an error whenever the observed outcome has
        probability at most ½. ``"probability"`` is one minus that probability. ``"log"`` is the fit's own loss. A
        function takes the posterior Dataset and returns chains × draws × observations. Without `loss`, the bound
        is on E_W D̄_ρ(q‖p_θ).
    loss_range
        Bounds on the loss for every member and outcome, known in advance.
    eta
        Use Catoni's form at this η, or at the best of several with δ split among them. By default the tighter
        inverted-KL form is used.
    rho
        For the divergence: one value, or several to take the best of, with δ split among them.
    family, max_density, lipschitz, support
        For the divergence of continuous data, at least one assumption: the truth lies in a family (a finite class,
        ``stats.norm`` and the like, or a number that is the family's maximised log-likelihood), is bounded, or is
        Lipschitz on `support`. Discrete data need none.
    data
        The data, if they were too large to store on the fit.

    Returns
    -------
    pandas.Series
        ``bound``, the ``quantity`` that it bounds, ``vacuous``, its ingredients, and its ``assumptions``.
    """
    delta, posterior = checks.fraction(delta, "delta"), bind(fit, model, data)
    _refuse(posterior)
    problem, complexity, (allowance, approximation) = posterior.problem, posterior.complexity, _kl_error(posterior)
    n, kl, kl_mcse = problem.record.size, complexity.kl.value + allowance, complexity.kl.mcse
    assumptions = ["The observations are independent and identically distributed, and the prior was fixed in advance."]
    assumptions.append(approximation)
    if loss is None:
        if problem.record.measure.partition(WITH_ATOMS)[0] not in ("mass", "density"):
            raise Unsupported("A divergence needs a likelihood. Certify the loss itself with loss= and loss_range=.")
        ceiling, assumption = _ceiling(posterior, family, max_density, lipschitz, support)
        assumptions.append(assumption)
        mean, error = complexity.loss.value, complexity.loss.mcse
        choices = [checks.fraction(value, "rho") for value in checks.several(rho, "rho")]
    else:
        low, high = checks.interval(loss_range, "loss_range")
        mean, error = _mean_loss(posterior, loss, low, high)
        choices = [None] if eta is None else [checks.positive(value, "eta") for value in checks.several(eta, "eta")]  # type: ignore[list-item]
    spent = MONTE_CARLO_SHARE * delta * (error > 0 or kl_mcse > 0)
    margin, each = stats.norm.isf(spent / 2) if spent else 0.0, (delta - spent) / len(choices)
    if spent:
        assumptions.append("The Monte Carlo errors are normal.")
    safe_kl, upper = kl + margin * kl_mcse, mean + margin * error
    if loss is None:
        bound, chosen = min(((r * (ceiling + upper) + safe_kl - np.log(each)) / (n * r * (1 - r)), r) for r in choices)
        if bound < 0:
            raise ValueError(f"The fit explains the data better than any truth that was assumed could. {assumption}")
        # D_ρ is at most 1/(ρ(1−ρ)), and a bound B on the log form implies this one on it.
        plain = -np.expm1(-chosen * (1 - chosen) * bound) / (chosen * (1 - chosen))
        found = {"bound": bound, "quantity": "log-form ρ-divergence", "vacuous": not np.isfinite(bound)}
        found |= {"rho": chosen, "rho_divergence": plain}
    else:
        scaled = min(bounded_loss(float(np.clip(upper, 0, 1)), safe_kl, n, delta=each, eta=value) for value in choices)
        found = {"bound": low + (high - low) * scaled, "quantity": "expected loss", "vacuous": scaled >= 1 - 1e-9}
        found["sample_loss"] = low + (high - low) * mean
    found |= {"kl": kl, "n": n, "delta": delta, "assumptions": " ".join(filter(None, assumptions))}
    return pd.Series(found, dtype=object)
