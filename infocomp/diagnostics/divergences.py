"""The predictive distribution of a fit, and ρ-divergences."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.binding import bind
from infocomp.core.doubts import warn
from infocomp.core.model import Posterior
from infocomp.format.read import is_fit, read
from infocomp.inputs import as_law
from infocomp.laws.base import Law
from infocomp.laws.columns import as_times
from infocomp.laws.divergence import Divergence, divergence
from infocomp.numerics.indices import blocks

# Without a formula, a regression's rows are sampled once draws × rows exceeds this.
INTEGRALS = 400_000
# Up to this many divergences are integrated to about 1e-11, and more to about 1e-6.
FINE_ROWS = 64


def predictive(
    fit: xr.DataTree, model: Any = None, *, data: Any = None, var_name: str | None = None, random_seed: Any = 0
) -> Any:
    """The posterior mixture E_W p_θ, with SciPy's methods.

    It has ``pdf`` and ``logpdf`` or ``pmf`` and ``logpmf``, and ``cdf``, ``sf``, ``ppf``, ``interval`` and ``rvs``.
    A regression has one distribution per row, and arguments broadcast against the rows as they
    do for SciPy's array parameters. A sequence class gives a `SequenceModel`.

    Parameters
    ----------
    fit, model
        A fit, and the model that made it unless the fit can rebuild that.
    data
        New rows of covariates; by default the model's current ones. `LinearRegression` takes a matrix or a data frame,
        Bambi a data frame, and a PyMC model a dict or a data frame by the names of its ``pm.Data``. A union takes one
        of these for all its members, or a dict by their names.
    var_name
        The observed variable, if a PyMC model has several.
    random_seed
        For groups that the fit has not seen. Each draw gives them effects from their prior.
    """
    return bind(fit, model).aimed(var_name, data, checks.generator(random_seed)).predictive()


def credible_band(
    fit: xr.DataTree, model: Any = None, x: Any = (), *, prob: float = 0.94, smooth: bool = False
) -> xr.Dataset:
    """The density at each of `x`, with a pointwise equal-tailed credible band.

    Parameters
    ----------
    fit, model
        As for `predictive`. The model must have one distribution for all observations.
    x
        Where to evaluate.
    prob
        The band's probability.
    smooth
        For heaped data: leave out the atoms, and spread the heaps on round numbers over their neighbours.

    Returns
    -------
    xarray.Dataset
        ``mean``, ``lower`` and ``upper`` along ``x``.
    """
    posterior = bind(fit, model)
    tail = (1 - checks.fraction(prob, "prob")) / 2
    mean = posterior.predictive()
    if getattr(mean, "shape", True) or mean.event_shape:
        raise checks.Unsupported(
            "A band needs one density on the line, but this model has covariates or several columns."
        )
    if not (numbers := checks.finite(mean.read(x), "x").ravel()).size:
        raise ValueError("x is empty: give at least one value.")
    times, method = as_times(x), "log_smooth" if checks.flag(smooth, "smooth") else "log_density"
    densities = [np.exp(getattr(law, method)(numbers[:, None]))[:, at] for law, at, _ in posterior.member_batches()]
    lower, upper = np.quantile(np.concatenate(densities, axis=1), [tail, 1 - tail], axis=1)
    band = {"mean": np.exp(getattr(mean, method)(numbers)), "lower": lower, "upper": upper}
    labels = {"x": times[0].ravel() if times else numbers}
    return xr.Dataset({name: ("x", values) for name, values in band.items()}, labels, {"prob": prob})


def rho_divergence(
    q: Any, p: Any, *, rho: float = 0.5, log_form: bool = False, return_error: bool = False, random_seed: Any = 0
) -> Any:
    """D_ρ(q‖p) = (1 − ∫ q^(1−ρ) p^ρ) / (ρ(1−ρ)).

    ρ = ½ gives 2∫(√p − √q)²; ρ = 0 gives KL(q‖p), and ρ = 1 gives KL(p‖q). Common families have closed forms.
    Other laws on the line are summed or integrated adaptively, and the rest are averaged by Monte Carlo.

    Parameters
    ----------
    q, p
        SciPy or PyMC distributions, probability vectors, or predictives. Array parameters give an array.
    rho
        From 0 to 1.
    log_form
        Return D̄_ρ = −ln ∫ q^(1−ρ) p^ρ / (ρ(1−ρ)) instead, which the risk bounds are about.
    return_error
        Also return the numerical or Monte Carlo error of D_ρ. Otherwise an error above 1% gives a warning.
    random_seed
        For Monte Carlo.
    """
    rho = checks.fraction(rho, "rho", closed=True)
    q, p = as_law(q, "q"), as_law(p, "p")
    found = divergence(q, p, rho, checks.generator(random_seed), fine=max(prod(q.shape), prod(p.shape)) <= FINE_ROWS)
    value = np.asarray(found.log_form if checks.flag(log_form, "log_form") else found.value)[()]
    if checks.flag(return_error, "return_error"):
        return value, found.error[()]
    if (found.error > 0.01 * found.value + 1e-6).any():
        warn(f"The divergence was found by {found.method} with an error of up to {found.error.max():.2g}.")
    return value


def per_draw(
    posterior: Posterior, reference: Law, rho: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float, str]:
    """D_ρ and D̄_ρ from `reference` to each draw, averaged over rows; the error of the first's mean; the method."""
    values, error = np.empty((2, posterior.size)), 0.0
    methods: list[str] = []
    for members, places, draws in posterior.member_batches():
        values[0, draws], values[1, draws], batch_error, method = _per_batch(members, places, reference, rho, rng)
        error, methods = error + batch_error * draws.size / values.shape[1], [*methods, method]
    return values[0], values[1], error, " and ".join(dict.fromkeys(methods))


def _per_batch(
    members: Law, places: np.ndarray, reference: Law, rho: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float, str]:
    """The same for draws that are the members at `places` of one batch."""
    count = members.shape[0]
    try:
        rows = np.broadcast_shapes(members.shape[1:], reference.shape)
    except ValueError:
        raise ValueError(
            f"reference has shape {reference.shape}, but the model's rows have shape {members.shape[1:]}."
        ) from None
    if len(members.shape) <= len(rows):
        members = members[(slice(None), *[None] * len(rows))]
    size = prod(rows)

    def at(flat: np.ndarray) -> Divergence:
        index = np.unravel_index(flat, rows)

        def pick(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
            return tuple(i % length for i, length in zip(index[len(rows) - len(shape) :], shape, strict=True))

        some = reference[pick(reference.shape)] if reference.shape else reference
        return divergence(some, members[(slice(None), *pick(members.shape[1:]))], rho, rng, fine=False)

    if rows and members.integrable and reference.integrable and count * size > INTEGRALS:
        formula = at(np.zeros(1, dtype=int)).method == "closed form"
        chosen = rng.permutation(size)[: size if formula else max(INTEGRALS // count, 30)]
        chosen.sort()
        parts: Iterable[Divergence] = (at(chosen[part]) for part in blocks(chosen.size, count, 1 << 17))
    else:
        parts = [divergence(reference, members, rho, rng, fine=count * size <= FINE_ROWS)]
    sums, row_means = np.zeros((3, places.size)), []
    for found in parts:
        table = np.array([np.reshape(a, (count, -1))[places] for a in (found.value, found.log_form, found.error)])
        sums += table.sum(axis=2)
        row_means += list(table[0].mean(axis=0))
    sampled = len(row_means)
    value, log_form, error = sums / sampled
    # Monte Carlo errors are independent across rows; those of a quadrature may not be.
    total = error.mean() / (np.sqrt(sampled) if found.method == "Monte Carlo" else 1)
    if sampled < size:
        total = np.hypot(total, np.std(row_means, ddof=1) * np.sqrt(1 / sampled - 1 / size))
    return value, log_form, float(total), found.method + f" on {sampled} of {size} rows" * (sampled < size)


def compute_divergence(
    fit: xr.DataTree,
    model: Any = None,
    *,
    reference: Any = None,
    rho: float = 0.5,
    var_name: str | None = None,
    random_seed: Any = 0,
) -> xr.DataTree:
    """Add D_ρ(reference ‖ p_θ) for each draw θ to a copy of the fit, in its ``information`` group.

    For a regression the divergence is conditional on the covariates and averaged over the rows.

    Parameters
    ----------
    fit, model
        As for `predictive`.
    reference
        A true distribution, with one per row for a regression, or another fit's `predictive`. The result is
        called ``rho_divergence``. Without it the fit's own predictive is used and the result is ``rho_spread``,
        which shows how much the draws differ, and can be small far from the truth.
    rho
        From 0 to 1.
    var_name
        The observed variable, if a PyMC model has several.
    random_seed
        For Monte Carlo, and for sampling rows when they are many and there is no closed form.

    Returns
    -------
    xarray.DataTree
        The new variable's attributes hold ``rho``, ``reference``, ``method`` and the ``error`` of its mean that
        is due to the integration.
    """
    rho, stored, rng = checks.fraction(rho, "rho", closed=True), read(fit), checks.generator(random_seed)
    posterior = bind(stored, model).aimed(var_name, None, rng)
    if is_fit(reference):
        raise TypeError("reference must be a distribution. For another fit, pass ic.predictive(other_fit, its_model).")
    law = as_law(posterior.predictive() if reference is None else reference, "reference")
    values, _, error, method = per_draw(posterior, law, rho, rng)
    source = "the fit's own predictive" if reference is None else getattr(law, "name", "") or type(reference).__name__
    notes = {"rho": rho, "reference": source, "method": method, "error": error}
    return stored.with_divergence("rho_spread" if reference is None else "rho_divergence", values, notes)
