"""Plots with λ along them.

Every plot takes `backend` and `figure_kwargs` as ArviZ's do, follows ``az.style``, and returns a `PlotCollection`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks, result
from infocomp.paths import at
from infocomp.plots.canvas import GREY, Canvas, band_probability
from infocomp.quantities import QUANTITIES

NAMES = {"loss": "loss", "kl": "KL-complexity", "objective": "objective", "log_z": "ln Z"}
MAX_PANELS = 24


def plot_path(
    path: xr.DataTree,
    model: Any = None,
    *,
    var_names: Any = None,
    prob: float | None = None,
    backend: str | None = None,
    figure_kwargs: Any = None,
) -> PlotCollection:
    """Each parameter's median and credible band along λ.

    Parameters
    ----------
    path, model
        A path and, for an exact class, its model.
    var_names
        By default every variable, as far as 24 panels go.
    prob
        The band's probability; by default ArviZ's ``stats.ci_prob``.
    """
    tail = (1 - band_probability(prob)) / 2
    table = result.check(path, path=True)["complexity"]
    lams = table["lam"].values[np.isfinite(table["loss"].values)]
    needed = None if {"rungs", "members"} & set(path.children) else model
    posteriors = [at(path, lam, needed, random_seed=0)["posterior"].to_dataset() for lam in lams]
    # A sequence class's transition table grows with the depth that λ allows.
    steady = [
        name for name, v in posteriors[0].items() if all(name in p and p[name].shape == v.shape for p in posteriors)
    ]
    names = result.variable_names(posteriors[0][steady], var_names, fitting=MAX_PANELS)
    rows = [
        {
            label: np.quantile(draws, [tail, 0.5, 1 - tail])
            for name in names
            for label, _, draws in result.elements({"posterior": posterior}, name)
        }
        for posterior in posteriors
    ]
    checks.count(len(rows[0]), "The number of panels (choose fewer with var_names)", most=MAX_PANELS)
    canvas = Canvas(list(rows[0]), [], (3.6, 2.9), backend, figure_kwargs)
    for i, label in enumerate(rows[0]):
        low, middle, high = np.transpose([row[label] for row in rows])
        canvas.panel(i, label, "λ", f"median, {1 - 2 * tail:.0%} band" if i % 3 == 0 else None)
        canvas.curve("median", np.log(lams), middle, low, high, canvas.colour(0))
        canvas.log_axis("x", lams)
    return canvas.done()


def _by_name(value: Any, name: str) -> dict[Any, xr.DataTree]:
    several = isinstance(value, Mapping) and not isinstance(value, xr.DataTree) and value
    return dict(value) if several else {name: value}


def plot_complexity(path: Any, *, backend: str | None = None, figure_kwargs: Any = None) -> PlotCollection:
    """Loss, KL-complexity and objective along λ, each within two Monte Carlo errors.

    Parameters
    ----------
    path
        A path, or several by name.
    """
    tables = {name: result.check(one, path=True)["complexity"] for name, one in _by_name(path, "").items()}
    canvas = Canvas(QUANTITIES[:3], list(tables), (3.6, 3.2), backend, figure_kwargs)
    for i, name in enumerate(QUANTITIES[:3]):
        canvas.panel(i, NAMES[name], "λ", "nats" if i == 0 else None)
        for j, table in enumerate(tables.values()):
            value, error = table[name].values, 2 * table[f"{name}_mcse"].values
            canvas.curve(name, np.log(table["lam"].values), value, value - error, value + error, canvas.colour(j))
        canvas.log_axis("x", np.concatenate([table["lam"].values for table in tables.values()]))
    return canvas.done()


def plot_frontier(
    path: xr.DataTree, mdl: Any = None, *, backend: str | None = None, figure_kwargs: Any = None
) -> PlotCollection:
    """The least loss that each KL-complexity can buy, which the Gibbs posteriors trace. Other fits lie above it.

    Parameters
    ----------
    path
        A path.
    mdl
        An MDL fit of the same data, or any fits by name.
    """
    table = result.check(path, path=True)["complexity"]
    others = {} if mdl is None else _by_name(mdl, "MDL")
    result.refuse_unlike(
        {name: result.record_of(result.check(fit, path=None)) for name, fit in {"path": path, **others}.items()}
    )
    canvas = Canvas(["frontier"], ["Gibbs", *others], (6.5, 4.2), backend, figure_kwargs)
    canvas.panel(0, None, "KL-complexity (nats)", "loss (nats)")
    kl, loss, lams = (table[name].values[np.isfinite(table["kl"].values)] for name in ("kl", "loss", "lam"))
    if not kl.size:
        raise checks.Unsupported("This path has no KL, so it has no frontier.")
    canvas.draw("frontier", "line", kl, loss, color=canvas.colour(0))
    # Values of λ are named where they lie far enough apart along the curve.
    steps = np.r_[0, np.cumsum(np.hypot(np.diff(kl) / (np.ptp(kl) or 1), np.diff(loss) / (np.ptp(loss) or 1)))]
    for i in np.unique(np.abs(steps[:, None] - np.linspace(0, steps[-1], 5)).argmin(axis=0)):
        canvas.draw("lam", "scatter", kl[[i]], loss[[i]], color=canvas.colour(0))
        canvas.text(kl[i], loss[i] + 0.04 * np.ptp(loss), f" λ = {lams[i]:.3g}", size=10)
    points = np.array(
        [[float(result.check(fit)["complexity"][name]) for name in ("kl", "loss")] for fit in others.values()]
    ).reshape(-1, 2)
    for j, point in enumerate(points, 1):
        canvas.draw("fit", "scatter", point[:1], point[1:], color=canvas.colour(j))
    every = np.r_[kl, points[:, 0]]
    canvas.limits(
        "x",
        np.nanmin(every) - 0.04 * (span := np.nanmax(every) - np.nanmin(every) or 1),
        max(np.nanmax(every) + 0.04 * span, kl.max() + 0.2 * span),
    )
    return canvas.done()


def plot_selection(fit: xr.DataTree, *, backend: str | None = None, figure_kwargs: Any = None) -> PlotCollection:
    """The criterion that chose λ, within two Monte Carlo errors, and the choice.

    Parameters
    ----------
    fit
        The result of `select_lambda`.
    """
    if "selection" not in result.check(fit).children:
        raise checks.Unsupported("This fit did not come from ic.select_lambda.")
    table = fit["selection"]
    lams = table["lam"].values
    value = table["criterion"].values
    error = 2 * table["criterion_mcse"].values
    chosen = float(table["chosen"])
    canvas = Canvas(["selection"], [], (6, 3.8), backend, figure_kwargs)
    canvas.panel(
        0,
        f"Chosen for {table.attrs['aim']}: λ = {chosen:.3g}",
        "λ",
        table["criterion"].attrs["long_name"] + " (nats)" * (table.attrs["aim"] == "prediction"),
    )
    canvas.curve("criterion", np.log(lams), value, value - error, value + error, canvas.colour(0))
    canvas.draw("grid", "scatter", np.log(lams), value, color=canvas.colour(0))
    canvas.draw("chosen", "vline", np.log(chosen), color=GREY)
    if "level" in table.attrs:
        canvas.draw("level", "hline", float(table.attrs["level"]), color=GREY)
    canvas.log_axis("x", lams)
    return canvas.done()
