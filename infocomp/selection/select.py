"""The public entry to every selection method."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks, result
from infocomp.estimators import finish, prepare
from infocomp.models import need_pointwise
from infocomp.selection.calibration import coverage, fisher
from infocomp.selection.cross_validation import leave_one_out
from infocomp.selection.curve import Curve
from infocomp.selection.safebayes import safebayes

DEFAULT_LAMS = 2.0 ** np.arange(-1, 4.5, 0.5)
# Each method, what it aims at, what its criterion is, and the chains and draws of each of its many refits.
METHODS: dict[str, tuple[Callable[..., Curve], str, str, tuple[int, int] | None]] = {
    "safebayes": (safebayes, "prediction", "sequential loss", (2, 500)),
    "loo": (leave_one_out, "prediction", "leave-one-out loss", None),
    "coverage": (coverage, "coverage", "bootstrap coverage", (2, 400)),
    "fisher": (fisher, "coverage", "|ln information ratio|", None),
}


def select_lambda(
    model: Any = None,
    data: Any = None,
    *,
    method: str = "safebayes",
    lam: Any = None,
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
    nan_policy: str = "raise",
    **options: Any,
) -> xr.DataTree:
    """Choose λ from the data, and fit there.

    Parameters
    ----------
    method
        ``"safebayes"`` and ``"loo"`` aim at prediction. ``"coverage"`` and ``"fisher"`` aim at credible sets that
        cover as often as they say.
    lam
        The grid to choose from. By default the first two use 11 values from 1/2 to 16, and the last two find a
        λ on no grid.
    model, data, potentials, data_weights, nan_policy
        As in `gibbs`.
    **options
        Those of `gibbs`, and the method's own, which follow. ``draws`` and ``chains`` apply to refits as well.

    Other Parameters
    ----------------
    loss : {"r-log", "i-log", "predictive"}
        SafeBayes: the posterior's mean loss (the default), the loss at the posterior mean (the mode, for a list
        of members), or the loss of the predictive. Terms that are infinite or too heavy-tailed to estimate, as
        the first ones are under a vague prior, are left out at every λ and counted in ``left_out``.
    order : {"auto", "given", "shuffled"} or int
        SafeBayes: the order of the data, or a number of shuffles to average over. ``"auto"`` keeps the given
        order unless the responses look sorted or grouped.
    skip : int
        SafeBayes: leave out this many first terms in any case.
    max_refits : int
        Leave-one-out: at each λ, refit at most this many of the points with a high Pareto k. By default 50.
    target : str, list of str or callable
        Coverage: a variable, an element such as ``"b[1]"``, several of these, or a function of the posterior
        Dataset. One number gets an equal-tailed interval and several get an ellipsoid. By default, all parameters.
    level, bootstraps : float, int
        Coverage: the sets' probability (0.95) and the number of resamples (300).
    executor
        Leave-one-out and coverage: where refits run; see `loo`.

    Returns
    -------
    xarray.DataTree
        The Gibbs fit at the chosen λ. Its group ``selection`` has ``criterion`` and ``criterion_mcse`` along
        ``lam``, and ``chosen``, ``at_edge``, ``flat``, ``reliable`` and ``reason``. Ctrl-C chooses among the values
        of λ that are finished.

    Warns
    -----
    SelectionWarning
        If the best λ is at the edge of the grid, or the curve is flat.
    """
    function, aim, meaning, refits = METHODS[checks.choice(method, "method", list(METHODS))]
    own = {name: options.pop(name) for name in list(inspect.signature(function).parameters)[3:] if name in options}
    lams = checks.lams(lam) if lam is not None else DEFAULT_LAMS if aim == "prediction" else None
    problem, run = prepare(model, data, potentials, data_weights, nan_policy, **options)
    need_pointwise(problem.record.no_pointwise, problem.record.n, f"method={method!r}")
    small = (
        run
        if refits is None
        else run.but(chains=options.get("chains") or refits[0], draws=options.get("draws") or refits[1])
    )
    curve = function(problem, lams, small, **own)
    reached = curve.lam[~np.isnan(curve.criterion)]
    if reached.size < curve.lam.size:
        curve.doubts.append(f"The selection was interrupted after {reached.size} of {curve.lam.size} values of λ.")
    at_edge = reached.size > 1 and bool(np.isclose(curve.chosen, reached[[0, -1]], rtol=1e-9, atol=0).any())
    notes = [
        f"The criterion is flat from λ = {reached[0]:.3g} to {reached[-1]:.3g}: the data hardly prefer any of them."
    ] * curve.flat
    notes += [f"The best λ, {curve.chosen:.3g}, is at the edge of the grid. Extend lam= beyond it."] * at_edge
    estimate = problem.gibbs(curve.chosen, run)
    estimate.groups["selection"] = xr.Dataset(
        {
            "criterion": ("lam", curve.criterion, {"long_name": meaning}),
            "criterion_mcse": ("lam", curve.mcse),
            "chosen": curve.chosen,
            "at_edge": at_edge,
            "flat": curve.flat,
            "reliable": not curve.doubts,
            "reason": " ".join(curve.doubts + notes),
        },
        {"lam": curve.lam},
        {"method": method, "aim": aim, **curve.attrs},
    )
    result.warn(curve.doubts)
    result.warn(notes, checks.SelectionWarning)
    return finish("gibbs", estimate, problem)
