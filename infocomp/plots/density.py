"""A fitted density over its data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks
from infocomp.binding import unchecked
from infocomp.diagnostics.divergences import credible_band, predictive
from infocomp.format.read import Fit, read
from infocomp.laws.base import Law
from infocomp.laws.columns import DESCRIPTION, Column, restored
from infocomp.plots.canvas import GREY, Canvas, band_probability

POINTS, RUG_MARKS = 700, 1000
# The tallest stem is about this many times as high as the curve.
STEM_HEIGHT = 1.2


def _points(law: Law, data: np.ndarray, log: bool) -> np.ndarray:
    """Over the data, less any far outliers."""
    shown = np.quantile(data, [0, 0.02, 0.98, 1]) if data.size else law.read(law.ppf([0.001, 0.02, 0.98, 0.999]))
    if log and shown[0] <= 0:
        raise ValueError("log=True needs positive data. Pass x= to show only their positive part.")
    least, low, high, most = np.log(shown) if log else shown
    span = high - low or 1.0
    x = np.linspace(max(least, low - span) - 0.06 * span, min(most, high + span) + 0.06 * span, POINTS)
    x = np.exp(x) if log else x
    return np.unique(np.round(x).clip(min=1 if log else -np.inf)) if law.discrete else x


def _stems(fit: Fit, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The atoms in the range of x, and their shares of the data."""
    values, shares = fit.atoms
    inside = (values >= x.min()) & (values <= x.max())
    return values[inside], shares[inside]


def _beside(x: np.ndarray, atoms: np.ndarray, resolution: float) -> np.ndarray:
    """The points that lie in no atom's cell."""
    clear = np.searchsorted(atoms, x - resolution) == np.searchsorted(atoms, x + resolution)
    return x[clear] if clear.any() else x


def _time_axis(canvas: Canvas, column: Column, x: np.ndarray) -> None:
    ticks = np.linspace(x.min(), x.max(), 7)[1:-1]
    times, gap = pd.Index(column.values(ticks - column.origin)), ticks[1] - ticks[0]
    times = times.round("D" if gap > 2 * 86_400 else "min" if gap > 120 else "s" if gap > 2 else "us")
    canvas.ticks("x", column.numbers(times, "x") + column.origin, times.astype(str).tolist())


def plot_density(
    fit: xr.DataTree,
    model: Any = None,
    *,
    mdl: Any = None,
    mdl_model: Any = None,
    x: Any = None,
    log: bool = False,
    prob: float | None = None,
    backend: str | None = None,
    figure_kwargs: Any = None,
) -> PlotCollection:
    """A fitted density with its credible band, over a rug of the data.

    Values that recur are drawn as stems, whose heights are their shares over the width that the axis names.

    Parameters
    ----------
    fit, model
        A fit of one density on the line, and its model unless the fit can rebuild that.
    mdl, mdl_model
        An MDL fit to draw too, and its model if that is another.
    x
        Where to evaluate; by default over the data, less any far outliers.
    log
        Use a logarithmic axis, and draw the density of ln x, so that areas are still probabilities.
    prob
        The band's probability; by default ArviZ's ``stats.ci_prob``.
    """
    stored, log = read(fit), checks.flag(log, "log")
    compiled = model if model is None else unchecked(stored, model)
    law, kept, weights = predictive(stored, compiled), stored.origin.data, stored.origin.data.weights
    if kept.values().dtype.kind not in "biufMm":
        raise checks.Unsupported("A density plot needs numbers, and this fit's data are symbols.")
    if getattr(law, "shape", True) or law.event_shape:
        raise checks.Unsupported("A density plot needs data in one column, and a model without covariates.")
    column = restored(kept.constant[DESCRIPTION])[0] if DESCRIPTION in kept.constant else Column()
    data = law.read(kept.values())
    data = data[stored.origin.observations().copies > 0] if weights and data.size == stored.record.n else data
    x = _points(law, data, log) if x is None else checks.finite(law.read(x), "x").ravel()
    if not x.size or (log and (column.timed or x.min() <= 0)):
        raise ValueError("x must have at least one value, and for log=True only positive numbers.")
    atoms, masses = _stems(stored, x)
    x = _beside(x, atoms, stored.record.resolution)
    band = credible_band(stored, compiled, x, prob=band_probability(prob), smooth=True)
    place: Any = np.log if log else np.asarray
    stretch = x if log and not law.discrete else 1.0
    mean, lower, upper = (band[name].values * stretch for name in ("mean", "lower", "upper"))
    label = {"gibbs": "Gibbs", "mdl": "MDL fit"}.get(stored.estimator, stored.estimator)
    canvas = Canvas(["density"], [label, "MDL"][: 1 + (mdl is not None)], (7.5, 4), backend, figure_kwargs)
    meaning = "mass" if law.discrete else "density" + " of ln x" * log + " per second" * column.timed
    meaning, top = f"{meaning}, {band.attrs['prob']:.0%} band", float(upper.max())
    if atoms.size:
        width = float(f"{masses.max() / STEM_HEIGHT / top:.1g}")
        heights = np.c_[0 * masses, masses / width, np.nan * masses].ravel()
        canvas.draw("atoms", "line", np.repeat(place(atoms), 3), heights, color=GREY, width=1.0)
        meaning += f"; stems: share / {width:,g}"
    canvas.panel(0, None, column.name or "x", meaning)
    if mdl is not None:
        best = predictive(mdl, compiled if mdl_model is None else mdl_model)
        canvas.draw("mdl", "line", place(x), np.exp(best.log_smooth(x)) * stretch, color=canvas.colour(1), width=1.2)
    canvas.curve("density", place(x), mean, lower, upper, canvas.colour(0))
    shown = np.sort(data[(data >= x.min()) & (data <= x.max())])
    shown = shown[:: -(-shown.size // RUG_MARKS) or 1]
    rug = np.tile([-0.06 * top, -0.02 * top, np.nan], shown.size)
    canvas.draw("data", "line", np.repeat(place(shown), 3), rug, color=GREY, width=0.6)
    if log:
        canvas.log_axis("x", x)
    elif column.timed:
        _time_axis(canvas, column, x)
    return canvas.done()
