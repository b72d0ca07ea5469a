"""Plots with λ along them.

Every plot takes `backend` and `figure_kwargs` as ArviZ's do, follows ``az.style``, and returns a `PlotCollection`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks
from infocomp.core.arrays import Draws
from infocomp.core.capabilities import alone
from infocomp.core.origin import refuse_unlike
from infocomp.core.quantities import QUANTITIES
from infocomp.core.run import Run
from infocomp.format.read import Fit, is_fit, read
from infocomp.paths import reader
from infocomp.plots.canvas import GREY, Canvas, band_probability

NAMES = {"loss": "loss", "kl": "KL-complexity", "objective": "objective", "log_z": "ln Z"}
MAX_PANELS = 24


def _along(fit: Fit, name: str) -> np.ndarray:
    """Rows of λ, and of one quantity's values and errors."""
    return np.array([(row.lam, getattr(row, name).value, getattr(row, name).mcse) for row in fit.rows]).T


def _fitting(draws: Draws) -> list[str]:
    """As many variables as the panels hold without crowding."""
    names, left = [], MAX_PANELS
    for name in draws:
        size = draws[name][0].size
        if 2 * size <= left or size == 1 <= left:
            names.append(name)
            left -= size
    return names or list(draws)[:1]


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
        A path, and the model of an exact class that the path cannot rebuild.
    var_names
        By default every variable, as far as 24 panels go.
    prob
        The band's probability; by default ArviZ's ``stats.ci_prob``.
    """
    tail = (1 - band_probability(prob)) / 2
    stored, run = read(path, path=True), Run.of(0)
    lams, loss, _ = _along(stored, "loss")
    lams, at = lams[np.isfinite(loss)], reader(stored, model, None, run)
    each = [alone(at(lam)[0]).variables() for lam in lams]
    # A sequence class's transition table grows with the depth that λ allows.
    steady = each[0].only(n for n in each[0] if all(n in one and one[n].shape == each[0][n].shape for one in each))
    names, levels = _fitting(steady) if var_names is None else steady.named(var_names), [tail, 0.5, 1 - tail]
    rows = [{label: np.quantile(v, levels) for name in names for label, _, v in one.elements(name)} for one in each]
    checks.count(len(rows[0]), "The number of panels (choose fewer with var_names)", most=MAX_PANELS)
    canvas = Canvas(list(rows[0]), [], (3.6, 2.9), backend, figure_kwargs)
    for i, label in enumerate(rows[0]):
        low, middle, high = np.transpose([row[label] for row in rows])
        canvas.panel(i, label, "λ", f"median, {1 - 2 * tail:.0%} band" if i % 3 == 0 else None)
        canvas.curve("median", np.log(lams), middle, low, high, canvas.colour(0))
        canvas.log_axis("x", lams)
    return canvas.done()


def _by_name(value: Any, name: str) -> dict[Any, xr.DataTree]:
    several = isinstance(value, Mapping) and not is_fit(value) and value
    return dict(value) if several else {name: value}


def plot_complexity(path: Any, *, backend: str | None = None, figure_kwargs: Any = None) -> PlotCollection:
    """Loss, KL-complexity and objective along λ, each within two Monte Carlo errors.

    Parameters
    ----------
    path
        A path, or several by name.
    """
    paths = {name: read(one, path=True) for name, one in _by_name(path, "").items()}
    canvas = Canvas(QUANTITIES[:3], list(paths), (3.6, 3.2), backend, figure_kwargs)
    for i, name in enumerate(QUANTITIES[:3]):
        canvas.panel(i, NAMES[name], "λ", "nats" if i == 0 else None)
        curves = [_along(one, name) for one in paths.values()]
        for j, (lams, value, error) in enumerate(curves):
            canvas.curve(name, np.log(lams), value, value - 2 * error, value + 2 * error, canvas.colour(j))
        canvas.log_axis("x", np.concatenate([curve[0] for curve in curves]))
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
    stored = read(path, path=True)
    others = {} if mdl is None else {name: read(fit) for name, fit in _by_name(mdl, "MDL").items()}
    refuse_unlike({name: fit.record for name, fit in {"path": stored, **others}.items()})
    canvas = Canvas(["frontier"], ["Gibbs", *others], (6.5, 4.2), backend, figure_kwargs)
    canvas.panel(0, None, "KL-complexity (nats)", "loss (nats)")
    table = np.r_[_along(stored, "kl")[:2], _along(stored, "loss")[1:2]]
    lams, kl, loss = table[:, np.isfinite(table[1])]
    if not kl.size:
        raise checks.Unsupported("This path has no KL, so it has no frontier.")
    canvas.draw("frontier", "line", kl, loss, color=canvas.colour(0))
    # Values of λ are named where they lie far enough apart along the curve.
    steps = np.r_[0, np.cumsum(np.hypot(np.diff(kl) / (np.ptp(kl) or 1), np.diff(loss) / (np.ptp(loss) or 1)))]
    for i in np.unique(np.abs(steps[:, None] - np.linspace(0, steps[-1], 5)).argmin(axis=0)):
        canvas.draw("lam", "scatter", kl[[i]], loss[[i]], color=canvas.colour(0))
        canvas.text(kl[i], loss[i] + 0.04 * np.ptp(loss), f" λ = {lams[i]:.3g}", size=10)
    points = np.reshape([(fit.complexity.kl.value, fit.complexity.loss.value) for fit in others.values()], (-1, 2))
    for j, point in enumerate(points, 1):
        canvas.draw("fit", "scatter", point[:1], point[1:], color=canvas.colour(j))
    least, most = np.nanmin(np.r_[kl, points[:, 0]]), np.nanmax(np.r_[kl, points[:, 0]])
    span = most - least or 1
    canvas.limits("x", least - 0.04 * span, max(most + 0.04 * span, kl.max() + 0.2 * span))
    return canvas.done()


def plot_selection(fit: xr.DataTree, *, backend: str | None = None, figure_kwargs: Any = None) -> PlotCollection:
    """The criterion that chose λ, within two Monte Carlo errors, and the choice within the range that is not ruled out.

    Parameters
    ----------
    fit
        The result of `select_lambda`.
    """
    found = read(fit).selection
    lams, value, error, chosen, aim = found.lam, found.criterion, 2 * found.mcse, found.choice.lam, found.notes["aim"]
    canvas = Canvas(["selection"], [], (6, 3.8), backend, figure_kwargs)
    canvas.panel(
        0, f"Chosen for {aim}: λ = {chosen:.3g}", "λ", found.meaning + (" (nats)" if aim == "prediction" else "")
    )
    canvas.curve("criterion", np.log(lams), value, value - error, value + error, canvas.colour(0))
    canvas.draw("grid", "scatter", np.log(lams), value, color=canvas.colour(0))
    if found.choice.low < found.choice.high and (known := np.isfinite(value + error)).any():
        heights = (value - error)[known].min(), (value + error)[known].max()
        canvas.bar("range", np.log(found.choice.low), np.log(found.choice.high), *heights, GREY, 0.15)
    canvas.draw("chosen", "vline", np.log(chosen), color=GREY)
    if "level" in found.notes:
        canvas.draw("level", "hline", float(found.notes["level"]), color=GREY)
    canvas.log_axis("x", lams)
    return canvas.done()
