"""What the data taught each variable, and how far it leans on the prior and on the likelihood."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.interpolate import PchipInterpolator

from infocomp.binding import bind
from infocomp.checks import Unsupported
from infocomp.core.arrays import Draws, Listing
from infocomp.core.doubts import warn
from infocomp.core.model import Posterior
from infocomp.core.run import Run
from infocomp.format.groups import arviz_tree
from infocomp.format.read import read
from infocomp.laws.base import Law
from infocomp.laws.mixture import Mixture
from infocomp.numerics import pareto
from infocomp.numerics.logspace import log
from infocomp.numerics.montecarlo import mcse

LEAST_DRAWS = 100


def _posterior(
    fit: xr.DataTree, model: Any, data: Any, var_names: Any, what: str, least: int
) -> tuple[Posterior, list[str]]:
    """With the names of the variables to report."""
    stored = read(fit)
    if stored.alone().estimator == "mdl":
        raise Unsupported(f"{what} is about a posterior, and MDL gives a single member.")
    posterior = bind(stored, model, data)
    if posterior.size < least:
        raise ValueError(f"{what} needs a fit with at least {least} draws.")
    return posterior, stored.alone().draws.named(var_names)


def psense(
    fit: xr.DataTree,
    model: Any = None,
    *,
    var_names: Any = None,
    prior_var_names: Any = None,
    likelihood_var_names: Any = None,
    data: Any = None,
    coords: Mapping[str, Any] | None = None,
    threshold: float = 0.05,
    alphas: tuple[float, float] = (0.99, 1.01),
    round_to: int = 3,
) -> pd.DataFrame:
    """ArviZ's power-scaling sensitivity table (Kallioinen and others 2024), right at any λ.

    The likelihood that is scaled is the tempered one, and Potentials count where they were declared to belong.

    Parameters
    ----------
    fit, model
        A Gibbs fit, and the model that made it unless the fit can rebuild that.
    var_names
        The variables to report.
    prior_var_names
        The free variables and prior Potentials of a PyMC or Bambi model whose priors are scaled. By default the
        top-level ones: not those with other variables among their parameters, nor standard normal offsets that other
        variables scale. The table's ``attrs`` list them.
    likelihood_var_names
        Its tempered terms that are scaled; by default all.
    data
        The data, if they were too large to store on the fit.
    coords, threshold, alphas, round_to
        As in ``az.psense_summary``.
    """
    from arviz_stats import psense_summary

    posterior, names = _posterior(fit, model, data, var_names, "Sensitivity", pareto.LEAST_DRAWS)
    if posterior.estimator != "gibbs":
        raise Unsupported("Power-scaling reweights a Gibbs posterior, which a variational fit is not.")
    # ArviZ cannot smooth weights whose tail is tied, as it is for a flat prior or a list of members.
    untied = np.linspace(0, 1e-5, posterior.size)
    log_prior, log_lik, scaled = posterior.scaled_terms(prior_var_names, likelihood_var_names)
    totals = {"log_prior": log_prior, "log_likelihood": log_lik / posterior.complexity.lam}
    groups = {name: Draws({"total": values + untied}, posterior.draws.chains) for name, values in totals.items()}
    tree = arviz_tree(posterior=posterior.draws.only(names), **groups)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz_stats")
        table = psense_summary(tree, coords=coords, threshold=threshold, alphas=alphas, round_to=round_to)
    table.attrs = scaled
    return table


def _log_density_of_draws(draws: np.ndarray, at: np.ndarray) -> np.ndarray:
    """A sample's log density by spacings: the slope of its normal scores, on a scale that tames heavy tails."""
    ordered = np.sort(draws[np.isfinite(draws)])
    centre = ordered[ordered.size // 2]
    scale = np.ptp(ordered[[ordered.size // 20, -1 - ordered.size // 20]]) + 1e-300
    # Knots are even in the normal score, so the tails get as many as the middle.
    reach = stats.norm.isf(5 / ordered.size)
    scores = np.linspace(-reach, reach, int(1.2 * ordered.size ** (1 / 3)))
    knots, first = np.unique(
        np.arcsinh((np.quantile(ordered, stats.norm.cdf(scores)) - centre) / scale), return_index=True
    )
    if knots.size < 4:
        return np.full(at.shape, np.nan)
    # A narrow posterior lies between two knots, so the quantile function is made smooth there. Its ends stay straight.
    fine = np.r_[scores[first[0]], np.linspace(scores[first[1]], scores[first[-2]], 16 * knots.size), scores[first[-1]]]
    knots, first = np.unique(PchipInterpolator(scores[first], knots)(fine), return_index=True)
    u, scores = np.arcsinh((at - centre) / scale), fine[first]
    piece = np.clip(np.searchsorted(knots, u) - 1, 0, knots.size - 2)
    slope = (np.diff(scores) / np.diff(knots))[piece]
    return stats.norm.logpdf(scores[piece] + slope * (u - knots[piece])) + np.log(slope / (scale * np.cosh(u)))


def _sample_log_density(sample: np.ndarray, at: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """A sample's log mass at the `atoms`, and elsewhere the log density of the rest of it."""
    ordered, rest = np.sort(sample), sample[~np.isin(sample, atoms)]
    out = log((np.searchsorted(ordered, at, side="right") - np.searchsorted(ordered, at)) / sample.size)
    if rest.size > 20 and (smooth := ~np.isin(at, atoms)).any():
        out[smooth] = _log_density_of_draws(rest, at[smooth]) + np.log(rest.size / sample.size)
    return out


def _atoms(values: np.ndarray, prior: Law | np.ndarray) -> np.ndarray:
    """The values that have mass of their own, as on a grid, or at zero for a column that may be left out."""
    if isinstance(prior, Law):
        return values if prior.discrete else values[:0]
    seen, counts = np.unique(prior, return_counts=True)
    whole = values.dtype.kind != "f" or values.size == 1 or seen.size < prior.size / 20
    return np.union1d(values, seen) if whole else seen[counts > prior.size / 500]


def _gain(draws: np.ndarray, prior: Law | np.ndarray, chains: int) -> tuple[float, float]:
    """KL from a marginal prior, given as a law or as draws, to the posterior's draws of one number."""
    values, inverse = np.unique(draws, return_inverse=True)
    atoms = _atoms(values, prior)
    smooth = ~np.isin(draws, atoms)
    if isinstance(prior, Law):
        grid = values[np.unique(np.linspace(0, values.size - 1, 200).astype(int))]
        grid = values if prior.discrete or prior.shape[0] == 1 else grid
        first, second = (
            np.interp(values, grid, Mixture(prior[half::2] if prior.shape[0] > 1 else prior).log_density(grid))
            for half in (0, 1)
        )
    else:
        first, second = (_sample_log_density(prior[half::2], values, atoms) for half in (0, 1))
    series = (_sample_log_density(draws, values, atoms) - np.logaddexp(first, second) + np.log(2))[inverse]
    if not np.isfinite(series).all():
        return np.nan, np.nan
    # Fitting a density to the very draws that it is averaged over flatters it by ½ nat per parameter.
    parameters = np.isin(values, atoms).sum() - (not smooth.any()) + 1.2 * smooth.sum() ** (1 / 3)
    flattery = parameters / (2 * draws.size)
    from_prior = abs(np.nan_to_num((first - second)[inverse].mean(), nan=np.inf, posinf=np.inf, neginf=np.inf)) / 2
    if not isinstance(prior, Law) and smooth.any():
        # Beyond the prior's draws its density is extrapolated.
        from_prior += np.mean((draws < np.nanmin(prior)) | (draws > np.nanmax(prior))) * abs(series.mean()) + 0.01
    return max(series.mean() - flattery, 0.0), float(np.linalg.norm([mcse(series, chains), from_prior, 2 * flattery]))


def _listed_gain(listing: Listing, name: str) -> tuple[float, float]:
    """The exact KL of the member, or of one of the parameters that describe the members."""
    kinds = np.arange(listing.labels.size) if name == "member" else listing.values[name]
    kinds = np.unique(kinds, return_inverse=True)[1]
    posterior, prior = np.full((2, kinds.max() + 1), -np.inf)
    np.logaddexp.at(posterior, kinds, listing.log_weights)
    np.logaddexp.at(prior, kinds, listing.log_prior)
    held = posterior > -np.inf
    return float(np.exp(posterior[held]) @ (posterior[held] - prior[held])), 0.0


def information_gain(
    fit: xr.DataTree, model: Any = None, *, var_names: Any = None, data: Any = None, random_seed: Any = 0
) -> pd.DataFrame:
    """KL(posterior ‖ prior) of each variable on its own, in nats.

    These are marginals, so each is at most the fit's KL, and they need not add up to it. The posterior's density
    is estimated from its draws. The prior's is exact for a variable with no parents, averaged over the parents'
    prior for a known family, and otherwise estimated from prior draws. For a list of members, the result is exact.

    Parameters
    ----------
    fit, model
        As for `psense`.
    var_names
        By default, the free variables of a PyMC model, or all of a class's.
    data
        The data, if they were too large to store on the fit.
    random_seed
        For the prior's draws.

    Returns
    -------
    pandas.DataFrame
        ``kl`` and ``mcse``, with one row per number as in ``az.summary``.
    """
    posterior, names = _posterior(fit, model, data, var_names, "Information gain", LEAST_DRAWS)
    names = [name for name in names if var_names is not None or name in posterior.names(derived=False)]
    rows = {}
    if listing := posterior.listing:
        rows = {name: _listed_gain(listing, name) for name in names if name in ("member", *listing.values)}
    names, run = [name for name in names if name not in rows], Run.of(random_seed, progressbar=False)
    for name, prior in posterior.prior_marginals(names, run) if names else ():
        for label, index, draws in posterior.draws.elements(name):
            place: Any = (slice(None), *(i % length for i, length in zip(index, prior.shape[1:], strict=True)))
            rows[label] = _gain(draws, prior[place], posterior.draws.chains)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["kl", "mcse"])
    if unknown := list(table.index[~np.isfinite(table["mcse"])]):
        warn(f"The posterior of {unknown} lies where the prior has too few draws to tell its density.")
    return table
