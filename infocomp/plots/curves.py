"""Divergences and risks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks
from infocomp.diagnostics.divergences import rho_divergence
from infocomp.inputs import as_law
from infocomp.laws.closed_forms import closed_form
from infocomp.laws.mixture import Mixture
from infocomp.plots.canvas import Canvas

MAX_ROWS = 100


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
