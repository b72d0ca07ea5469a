"""A thin layer over arviz-plots: named panels, named series with their colours, and text that stays text."""

import html
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from infocomp import checks

GREY = "#8a8a8a"


def band_probability(prob: float | None) -> float:
    """A user's choice, or else ArviZ's setting."""
    return checks.fraction(rcParams["stats.ci_prob"] if prob is None else prob, "prob")


class Canvas:
    """Drawing calls go to the current panel. Each visual is kept in the collection's `viz` under its name."""

    def __init__(
        self,
        panels: Sequence[str],
        series: Sequence[Any],
        size: tuple[float, float],
        backend: str | None,
        figure_kwargs: Any,
        columns: int = 3,
    ) -> None:
        """`size` is that of one panel, in inches."""
        self.name = checks.choice(
            rcParams["plot.backend"] if backend is None else backend,
            "backend",
            ["matplotlib", "plotly", "bokeh", "none"],
        )
        if not isinstance(figure_kwargs, Mapping | None):
            raise TypeError(f"figure_kwargs must be a dict, not {type(figure_kwargs).__name__}.")
        self.backend = import_module(f"arviz_plots.backend.{self.name}")
        self.series = [self.plain(name) for name in series]
        across = min(len(panels), columns)
        figure = {"figsize": (size[0] * across, size[1] * -(-len(panels) // across)), "figsize_units": "inches"}
        figure |= {"layout": "constrained"} if self.name == "matplotlib" else {}
        data = xr.Dataset(
            {"value": (("panel", "series"), np.zeros((len(panels), len(series) or 1)))},
            {"panel": list(panels), "series": self.series or [""]},
        )
        self.collection = PlotCollection.wrap(
            data, ["panel"], across, self.name, {**figure, **(figure_kwargs or {})}, aes={"color": ["series"]}
        )
        self._drawn: dict[str, list[Any]] = {}
        self.panel(0)

    def plain(self, text: Any) -> str:
        """Keep a back end from reading a user's text as mathematics or markup."""
        escapes = {
            "matplotlib": str(text).replace("$", r"\$"),
            "plotly": html.escape(str(text), quote=False).replace("$", "&#36;"),
        }
        return escapes.get(self.name, str(text).replace("$$", "$\u200b$"))

    def colour(self, series: int) -> Any:
        return self.collection.aes["color"]["mapping"].values[series]

    def panel(self, index: int, title: Any = None, x: str | None = None, y: str | None = None) -> None:
        """Move to a panel, and label it."""
        self.target = self.collection.viz["plot"].values[index]
        for function, text in ((self.backend.title, title), (self.backend.xlabel, x), (self.backend.ylabel, y)):
            if text is not None:
                function(self.plain(text), self.target)

    def draw(self, name: str, primitive: str, *arrays: Any, **style: Any) -> None:
        """Call one of the back end's primitives, such as line or scatter."""
        values = [np.asarray(a, dtype=float) if np.ndim(a) else a for a in arrays]
        self._drawn.setdefault(name, []).append(getattr(self.backend, primitive)(*values, self.target, **style))

    def curve(self, name: str, x: Any, y: Any, low: Any, high: Any, colour: Any) -> None:
        """A line inside its band."""
        known = np.isfinite(low) & np.isfinite(high)
        self.draw("band", "fill_between_y", *(np.asarray(v)[known] for v in (x, low, high)), color=colour, alpha=0.25)
        self.draw(name, "line", x, y, color=colour)

    def bar(
        self, name: str, left: float, right: float, low: float, high: float, colour: Any, alpha: float = 1.0
    ) -> None:
        self.draw(name, "fill_between_y", [left, right], [low, low], [high, high], color=colour, alpha=alpha)

    def text(self, x: float, y: float, text: Any, align: str = "left", **style: Any) -> None:
        middle = "center" if self.name == "matplotlib" else "middle"
        self.draw("label", "text", x, y, self.plain(text), horizontal_align=align, vertical_align=middle, **style)

    def ticks(self, axis: str, positions: Any, labels: Sequence[Any]) -> None:
        getattr(self.backend, f"{axis}ticks")(
            np.asarray(positions, dtype=float), [self.plain(label) for label in labels], self.target
        )

    def limits(self, axis: str, low: float, high: float) -> None:
        getattr(self.backend, f"{axis}lim")((float(low), float(high)), self.target)

    def log_axis(self, axis: str, values: Any) -> None:
        """Label an axis on which ln(values) are drawn. Not every back end can change a scale once it is made."""
        low, high = np.nanmin(values) * 0.999, np.nanmax(values) * 1.001
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
        for steps in ([1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7]):
            ticks = np.outer(decades, steps).ravel()
            if (ticks := ticks[(ticks >= low) & (ticks <= high)]).size >= 3:
                break
        ticks = ticks[:: -(-ticks.size // 7)] if ticks.size > 1 else np.unique([np.nanmin(values), np.nanmax(values)])
        self.ticks(axis, np.log(ticks), [f"{tick:,.0f}" if 1000 <= tick < 1e7 else f"{tick:.3g}" for tick in ticks])

    def done(self) -> PlotCollection:
        """Add the legend and hand over the figure."""
        for name, visuals in self._drawn.items():
            held = np.empty(len(visuals), dtype=object)
            for i, visual in enumerate(visuals):
                held[i] = visual
            self.collection.viz[name] = xr.DataArray(held, dims=f"{name}_index")
        if len(self.series) > 1 and self.name != "none":
            self.collection.add_legend("series", title="")
        return self.collection
