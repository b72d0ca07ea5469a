"""Densities, divergences and risks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks
from infocomp.binding import unchecked
from infocomp.diagnostics.divergences import credible_band, predictive, rho_divergence
from infocomp.format.read import read
from infocomp.inputs import as_law
from infocomp.laws.closed_forms import closed_form
from infocomp.laws.mixture import Mixture
from infocomp.plots.canvas import GREY, Canvas, band_probability

MAX_ROWS = 100


def plot_density(
    fit: xr.DataTree,
    model: Any = None,
    *,
    mdl: Any = None,
    mdl_model: Any = None,
    x: Any = None,
    prob: float | None = None,
    backend: str | None = None,
    figure_kwargs: Any = None,
) -> PlotCollection:
    """A fitted density with its credible band, over a rug of the data.

    Parameters
    ----------
    fit, model
        A fit of one density on the line, and its model unless the fit can rebuild that.
    mdl, mdl_model
        An MDL fit to draw too, and its model if that is another.
    x
        Where to evaluate; by default over the data, less any far outliers.
    prob
        The band's probability; by default ArviZ's ``stats.ci_prob``.
    """
    stored = read(fit)
    compiled = model if model is None else unchecked(stored, model)
    law, data = predictive(stored, compiled), stored.origin.data.values()
    if data.dtype.kind not in "biuf":
        raise checks.Unsupported("A density plot needs numbers, and this fit's data are symbols.")
    if getattr(law, "shape", True) or law.event_shape:
        raise checks.Unsupported("A density plot needs data in one column, and a model without covariates.")
    if x is None:
        least, low, high, most = (
            np.quantile(data, [0, 0.02, 0.98, 1]) if data.size else law.ppf([0.001, 0.02, 0.98, 0.999])
        )
        span = high - low or 1.0
        low, high = max(least, low - span) - 0.06 * span, min(most, high + span) + 0.06 * span
        x = np.unique(np.round(np.linspace(low, high, 700))) if law.discrete else np.linspace(low, high, 700)
    band = credible_band(stored, compiled, x, prob=band_probability(prob))
    x = band["x"].values
    label = {"gibbs": "Gibbs", "mdl": "MDL fit"}.get(stored.estimator, stored.estimator)
    canvas = Canvas(["density"], [label, "MDL"][: 1 + (mdl is not None)], (7.5, 4), backend, figure_kwargs)
    canvas.panel(0, None, "x", f"{'mass' if law.discrete else 'density'}, {band.attrs['prob']:.0%} band")
    if mdl is not None:
        best = predictive(mdl, compiled if mdl_model is None else mdl_model)
        canvas.draw("mdl", "line", x, np.exp(best.log_density(x)), color=canvas.colour(1), width=1.2)
    canvas.curve("density", x, band["mean"].values, band["lower"].values, band["upper"].values, canvas.colour(0))
    shown = np.sort(data[(data >= x.min()) & (data <= x.max())])
    shown, top = shown[:: -(-shown.size // 1000) or 1], float(band["upper"].max())
    rug = np.tile([-0.06 * top, -0.02 * top, np.nan], shown.size)
    canvas.draw("data", "line", np.repeat(shown, 3), rug, color=GREY, width=0.6)
    return canvas.done()


def plot_divergence(
    q: Any, p: Any, *, log_form: bool = False, backend: str | None = None, figure_kwargs: Any = None
) -> PlotCollection:
    """D_ρ(q‖p) against ρ, from KL(q‖p) at 0 to KL(p‖q) at 1.

    Parameters
    ----------
    q
        A distribution, such as the truth.
    p
        A distribution or predictive, or several by name. Rows of a regression are averaged: all of them if there is a
        formula, and otherwise up to 100, which the title then says.
    log_form
        Draw D̄_ρ instead.
    """
    laws = {name: as_law(law, "p") for name, law in (p if isinstance(p, Mapping) and p else {"": p}).items()}
    log_form, q, rhos = checks.flag(log_form, "log_form"), as_law(q, "q"), np.linspace(0.02, 0.98, 25)
    canvas, note = Canvas(["divergence"], list(laws), (6.5, 3.8), backend, figure_kwargs), None
    for j, law in enumerate(laws.values()):
        pair, rows = (q, law), max(q.shape, law.shape)
        if (
            len(rows) == 1
            and rows[0] > MAX_ROWS
            and {q.shape, law.shape} <= {(), rows}
            and (any(isinstance(one, Mixture) for one in pair) or closed_form(*pair, 0.5) is None)
        ):
            some = np.random.default_rng(0).choice(rows[0], MAX_ROWS, replace=False)
            pair, note = (
                (q[some] if q.shape else q, law[some] if law.shape else law),
                f"on {MAX_ROWS} of {rows[0]:,} rows",
            )
        values = [np.mean(rho_divergence(*pair, rho=rho, log_form=log_form)) for rho in rhos]
        canvas.draw("divergence", "line", rhos, values, color=canvas.colour(j))
    canvas.panel(0, note, "ρ", "log-form ρ-divergence (nats)" if log_form else "ρ-divergence")
    canvas.limits("x", 0, 1)
    return canvas.done()


def plot_risk(study: xr.Dataset, *, backend: str | None = None, figure_kwargs: Any = None) -> PlotCollection:
    """The log-form risk against n, within two Monte Carlo errors, under its bound. Each λ has a panel.

    Parameters
    ----------
    study
        The result of `simulate`.
    """
    if not isinstance(study, xr.Dataset) or "risk_log_form" not in study:
        raise TypeError("Pass the Dataset that ic.simulate returns.")
    study = study.expand_dims([dim for dim in ("lam", "estimator") if dim not in study.dims])
    names = [{"gibbs": "Gibbs", "mdl": "MDL"}.get(name, name) for name in study["estimator"].values]
    panels = [f"{lam:g}" for lam in study["lam"].values]
    canvas = Canvas(panels, names, (6 if len(panels) == 1 else 4, 3.8), backend, figure_kwargs)
    dashed = canvas.backend.get_default_aes("linestyle", 2)[1]
    x = np.log(study["n"].values)
    drawn = np.r_[study["risk_log_form"].values.ravel(), study["bound"].values.ravel()]
    drawn = drawn[np.isfinite(drawn) & (drawn > 0)]
    if not drawn.size:
        raise checks.Unsupported("Every risk is zero or infinite, which a logarithmic axis cannot show.")
    for i, lam in enumerate(study["lam"].values):
        canvas.panel(i, f"λ = {lam:g}", "n", None if i % 3 else "risk (solid), bound (dashed)")
        for j in range(len(names)):
            risk, error, bound = (
                study[name].isel(lam=i, estimator=j).values for name in ("risk_log_form", "risk_log_form_mcse", "bound")
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                middle, margin = np.log(risk), 2 * error / risk
                canvas.curve("risk", x, middle, middle - margin, middle + margin, canvas.colour(j))
                canvas.draw("bound", "line", x, np.log(bound), color=canvas.colour(j), linestyle=dashed)
        canvas.log_axis("x", study["n"].values)
        canvas.log_axis("y", drawn)
        canvas.limits("y", np.log(drawn.min()) - 0.3, np.log(drawn.max()) + 0.3)
    return canvas.done()
