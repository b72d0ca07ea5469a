"""A context tree."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from infocomp import checks
from infocomp.classes.sequences.trees import TreePosterior
from infocomp.plots.canvas import GREY, Canvas

MAX_LEAVES = 120
MAX_COLOURS = 8


def plot_context_tree(
    fit: xr.DataTree, *, draw: int = 0, backend: str | None = None, figure_kwargs: Any = None
) -> PlotCollection:
    """A tree's contexts, further into the past to the right, each with the probabilities of the next symbol.

    Parameters
    ----------
    fit
        An MDL fit of `ContextTrees`, or a Gibbs fit.
    draw
        Which draw of a Gibbs fit to show; the probabilities are then those of the whole posterior.
    """
    posterior = TreePosterior.of(fit)
    leaves, source = posterior.leaves(draw), posterior.predictive()
    checks.count(len(leaves), "The number of leaves to draw (ContextTrees.contexts lists them)", most=MAX_LEAVES)
    table = np.array([source.next_symbol(leaf).to_numpy() for leaf in leaves])
    names = [repr(s) if isinstance(s, str) and not s.strip() else s for s in source.alphabet.symbols]
    if len(names) > MAX_COLOURS:
        common = np.argsort(-table.mean(axis=0))[: MAX_COLOURS - 1]
        table = np.c_[table[:, common], 1 - table[:, common].sum(axis=1)]
        names = [*(names[i] for i in common), "others"]
    canvas = Canvas(["tree"], [f"next: {name}" for name in names], (8, 1.4 + 0.3 * len(leaves)), backend, figure_kwargs)
    depth = max(map(len, leaves))
    heights = {tuple(leaf): float(-i) for i, leaf in enumerate(leaves)}
    for level in reversed(range(depth)):
        for parent in {context[1:] for context in heights if len(context) == level + 1}:
            children = [
                height for context, height in heights.items() if len(context) == level + 1 and context[1:] == parent
            ]
            heights[parent] = float(np.mean(children))
            for height in children:
                corner = [level, level, level + 1], [heights[parent], height, height]
                canvas.draw("branch", "line", *corner, color=GREY, width=1.2)
    labels = [leaf if isinstance(leaf, str) else " ".join(map(str, leaf)) for leaf in leaves]
    unit = max(depth, 2) / 4
    start, width = depth + unit * (0.4 + 0.2 * max(map(len, labels))), 3.5 * unit
    for i, (leaf, label) in enumerate(zip(leaves, labels, strict=True)):
        canvas.text(len(leaf) + 0.1 * unit, -i, label or "(no memory)", size=10)
        ends = start + width * np.r_[0, np.cumsum(table[i])]
        for j in range(len(names)):
            canvas.bar("probability", ends[j], ends[j + 1], -i - 0.35, -i + 0.35, canvas.colour(j))
    lags = np.arange(0, depth + 1, -(-depth // 8) or 1)
    canvas.panel(0, None, "symbols back (left), and the next symbol's probability (right)")
    canvas.ticks("x", np.r_[lags, start + width * np.array([0, 0.5, 1])], [*lags, "0%", "50%", "100%"])
    canvas.backend.remove_axis(canvas.target, axis="y")
    return canvas.done()
