"""How far a fit is from an unknown truth, judged on data that it has not seen."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from infocomp import checks
from infocomp.binding import bind
from infocomp.checks import Unsupported
from infocomp.classes.densities.classes import PiecewisePolynomials
from infocomp.classes.simplex import Simplex
from infocomp.classes.symbols import encode
from infocomp.core.run import Run
from infocomp.format.read import read
from infocomp.inputs import as_law


def held_out_divergence(
    fit: xr.DataTree,
    model: Any = None,
    test_data: Any = None,
    *,
    rho: float = 0.5,
    delta: float = 0.05,
    reference: Any = None,
    random_seed: Any = 0,
) -> pd.Series:
    """How far the fit's predictive is from the unknown truth: an estimate of D_ρ, and a lower confidence bound.

    Both compare the predictive p with a flexible density p₀ on data that neither has seen. The bound holds however
    poor p₀ is; a better p₀ makes it larger. The estimate is low on average, by a term of second order.

    Parameters
    ----------
    fit, model
        As for `predictive`. The model must have no covariates.
    test_data
        Independent observations that the fit has not seen.
    rho, delta
        The divergence's order, and the probability that the bound fails.
    reference
        p₀, fitted without `test_data`. By default `PiecewisePolynomials`, or a smoothed frequency table, is fitted
        to the fit's own data.
    random_seed
        For the draws from p that are needed. Their error is counted in δ.

    Returns
    -------
    pandas.Series
        ``estimate``, its standard error ``se``, and ``lower_bound``.
    """
    rho = checks.fraction(rho, "rho")
    delta = checks.fraction(delta, "delta")
    run = Run.of(random_seed, draws=1, chains=1)
    stored = read(fit)
    p = bind(stored, model).predictive()
    if test_data is None:
        raise TypeError("test_data is needed: observations that the fit has not seen.")
    if getattr(p, "shape", True):
        raise Unsupported("The held-out divergence needs independent observations with one distribution for all.")
    symbols = getattr(p, "alphabet", None)
    if symbols is None:
        y = checks.test_sample(p.read(test_data, "test_data"))
    else:
        y = symbols.labels[encode(test_data, symbols).codes]
    if reference is None:
        if not (x := stored.origin.data.values()).size:
            raise Unsupported("The fit's data were too large to store, so pass a reference= that was fitted to them.")
        family = Simplex(parameters="dirichlet") if p.discrete else PiecewisePolynomials()
        reference = family.given(x.reshape(-1, *p.event_shape), stored.origin.weights()).gibbs(1.0, run).predictive()
    # Ten draws for each test point widen the bound by 5%.
    reference, drawn = as_law(reference, "reference"), p.rvs(int(np.clip(10 * len(y), 5000, 50_000)), run.rng)
    if reference.discrete != p.discrete or reference.shape:
        raise ValueError("reference must be one distribution: a density if the fit's is, and otherwise a mass.")
    with np.errstate(invalid="ignore"):
        fitted, flexible = (law.logpmf if p.discrete else law.logpdf for law in (p, reference))
        at_test, at_drawn = (np.nan_to_num(fitted(v) - flexible(v)) for v in (y, drawn))
    # For any h > 0, A_ρ ≤ (1−ρ)·E_q h^ρ + ρ·E_p h^(ρ−1). Several clippings of h share δ.
    clips, rows = np.log([1.2, 1.5, 2.0, 4.0, 10.0, 100.0]), []
    for clip in clips:
        ours = (1 - rho) * np.exp(rho * at_test.clip(-clip, clip))
        theirs = rho * np.exp((rho - 1) * at_drawn.clip(-clip, clip))
        ranges = np.array([2 * (1 - rho) * np.sinh(rho * clip), 2 * rho * np.sinh((1 - rho) * clip)])
        slack = np.sqrt((ranges**2 / [ours.size, theirs.size]).sum() * np.log(clips.size / delta) / 2)
        rows.append(
            (1 - ours.mean() - theirs.mean(), np.sqrt(ours.var() / ours.size + theirs.var() / theirs.size), slack)
        )
    value, se, slack = np.array(rows).T / (rho * (1 - rho))
    best = int(np.argmax(value - se))
    found = {"estimate": max(value[best], 0.0), "se": se[best], "lower_bound": max((value - slack).max(), 0.0)}
    return pd.Series(found | {"rho": rho, "delta": delta})
