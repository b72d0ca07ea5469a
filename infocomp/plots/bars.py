"""Plots with one row per fit, member or variable."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks
from infocomp.diagnostics.summary import summary
from infocomp.format.read import read, read_all
from infocomp.plots.canvas import GREY, Canvas


def _rows(labels: Sequence[Any], series: Sequence[str], x: str, backend: str | None, figure_kwargs: Any) -> Canvas:
    """Row i is drawn at height −i."""
    canvas = Canvas(
        ["rows"], series, (7, 1.3 + (0.45 if len(labels) < 8 else 0.28) * len(labels)), backend, figure_kwargs
    )
    canvas.panel(0, None, x)
    canvas.ticks("y", -np.arange(len(labels)), labels)
    return canvas


def plot_code_lengths(
    fits: Mapping[Any, xr.DataTree], *, units: str = "nats", backend: str | None = None, figure_kwargs: Any = None
) -> PlotCollection:
    """Each fit's objective, split into loss and λ·KL. The loss that all the fits share is left off.

    Parameters
    ----------
    fits
        Fits of the same data, by name.
    units
        ``"nats"`` or ``"bits"``.
    """
    table = summary(read_all(fits), units=units)
    if table["lam"].nunique() == 1:
        table = table.sort_values("objective")
    least = table["loss"].min()
    labels = (
        table.index
        if table["lam"].nunique() == 1
        else [f"{name} (λ = {lam:.3g})" for name, lam in table["lam"].items()]
    )
    canvas = _rows(labels, ["loss", "λ·KL"], f"{units} above the least loss, {least:,.1f}", backend, figure_kwargs)
    for i, (loss, objective) in enumerate(table[["loss", "objective"]].to_numpy() - least):
        canvas.bar("loss", 0, loss, -i - 0.35, -i + 0.35, canvas.colour(0))
        canvas.bar("kl", loss, objective, -i - 0.35, -i + 0.35, canvas.colour(1))
    return canvas.done()


def plot_weights(
    fit: xr.DataTree, *, top: int = 20, backend: str | None = None, figure_kwargs: Any = None
) -> PlotCollection:
    """The posterior weight of each member beside its prior.

    Parameters
    ----------
    fit
        A fit with a ``weights`` group.
    top
        Show only this many of the heaviest members, in their own order.
    """
    if (listing := read(fit).listing) is None:
        raise checks.Unsupported("This fit's members cannot be listed, so it has no weights.")
    shown = np.sort(np.argsort(-listing.log_weights, kind="stable")[: checks.count(top, "top")])
    labels = [
        ", ".join(f"{name} = {v[j]:.3g}" for name, v in listing.values.items()) or listing.labels[j] for j in shown
    ]
    canvas = _rows(labels, ["posterior", "prior"], "probability", backend, figure_kwargs)
    for i, (weight, prior) in enumerate(np.exp([listing.log_weights[shown], listing.log_prior[shown]]).T):
        canvas.bar("posterior", 0, weight, -i, -i + 0.38, canvas.colour(0))
        canvas.bar("prior", 0, prior, -i - 0.38, -i, canvas.colour(1))
    return canvas.done()


def plot_information_gain(
    table: pd.DataFrame, *, top: int = 25, backend: str | None = None, figure_kwargs: Any = None
) -> PlotCollection:
    """What the data taught each variable, within two Monte Carlo errors, largest first.

    Parameters
    ----------
    table
        The result of `information_gain`.
    top
        Show only this many variables.
    """
    if not isinstance(table, pd.DataFrame) or not {"kl", "mcse"} <= set(table.columns):
        raise TypeError("Pass the table that ic.information_gain returns.")
    table = table.nlargest(checks.count(top, "top"), "kl")
    canvas = _rows(table.index, [], "KL from prior to posterior (nats)", backend, figure_kwargs)
    for i, (kl, error) in enumerate(table[["kl", "mcse"]].to_numpy()):
        canvas.bar("gain", 0, kl, -i - 0.35, -i + 0.35, canvas.colour(0))
        canvas.draw("error", "line", [max(kl - 2 * error, 0), kl + 2 * error], [-i, -i], color=GREY)
    return canvas.done()
