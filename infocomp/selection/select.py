"""The public entry to every selection method."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.core.arrays import Selection
from infocomp.core.capabilities import alone
from infocomp.core.doubts import Doubt, Kind, explain, warn
from infocomp.core.run import Run
from infocomp.estimators import fitted, prepare
from infocomp.selection.calibration import Target, coverage, fisher
from infocomp.selection.cross_validation import leave_one_out
from infocomp.selection.curve import Curve
from infocomp.selection.safebayes import safebayes

DEFAULT_LAMS = 2.0 ** np.arange(-1, 4.5, 0.5)
# Each method, what it aims at, what its criterion is, and the chains and draws of each of its many refits.
METHODS: dict[str, tuple[Callable[..., Curve], str, str, dict[str, int]]] = {
    "safebayes": (safebayes, "prediction", "sequential loss", {"chains": 2, "draws": 500}),
    "loo": (leave_one_out, "prediction", "leave-one-out loss", {}),
    "coverage": (coverage, "coverage", "bootstrap coverage", {"chains": 2, "draws": 400}),
    "fisher": (fisher, "coverage", "|ln information ratio|", {}),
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
    loss: str | None = None,
    order: str | int | None = None,
    skip: int | None = None,
    max_refits: int | None = None,
    target: Target = None,
    level: float | None = None,
    bootstraps: int | None = None,
    executor: Any = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    target_accept: float | None = None,
    var_names: Sequence[str] | None = None,
    sampler: str = "auto",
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
    draws, chains
        These apply to refits as well. They and the arguments that are not listed here are those of `gibbs`.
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
        SafeBayes on a class of densities: refit this often at each λ, and interpolate in between. By default 8 from
        2,000 observations on; more refits make ``criterion_mcse`` smaller.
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
        ``lam``, and ``chosen``, ``at_edge``, ``flat``, ``reliable`` and ``reason``. ``chosen_mcse`` says how far
        another seed may move the choice, and ``chosen_low`` and ``chosen_high`` bound the λ that two standard errors
        do not rule out. For prediction, those errors include ``difference_se``, which is paired over observations.
        Ctrl-C chooses among the values of λ that are finished.

    Warns
    -----
    SelectionWarning
        If the best λ is at the edge of the grid, or the curve is flat.
    """
    function, aim, meaning, refits = METHODS[checks.choice(method, "method", list(METHODS))]
    options = {"loss": loss, "order": order, "skip": skip, "max_refits": max_refits, "target": target, "level": level}
    options |= {"bootstraps": bootstraps, "executor": executor}
    own = {name: value for name, value in options.items() if value is not None}
    if foreign := own.keys() - inspect.signature(function).parameters.keys():
        raise TypeError(f"{foreign.pop()}= is not an option of method={method!r}.")
    lams = checks.lams(lam) if lam is not None else DEFAULT_LAMS if aim == "prediction" else None
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler, var_names)
    with run.on_cores():
        problem = prepare(model, data, potentials, data_weights, nan_policy, run)
        problem.record.need_pointwise(f"method={method!r}")
        curve = function(alone(problem), lams, run.by_default(**{"draws": problem.model.default_draws} | refits), **own)
        selection = _judged(curve, meaning, {"method": method, "aim": aim})
        return fitted(problem, curve.choice.lam, "gibbs", run, selection=selection)


def _judged(curve: Curve, meaning: str, notes: dict[str, Any]) -> Selection:
    """Warn of whatever speaks against the choice."""
    reached, doubts, remarks = curve.lam[~np.isnan(curve.criterion)], list(curve.doubts), []
    if reached.size < curve.lam.size:
        message = f"The selection was interrupted after {reached.size} of {curve.lam.size} values of λ."
        doubts.append(Doubt(Kind.INTERRUPTED, message))
    if curve.flat:
        remarks.append(
            f"The criterion is flat from λ = {reached[0]:.3g} to {reached[-1]:.3g}: the data hardly prefer any of them."
        )
    if at_edge := reached.size > 1 and bool(np.isclose(curve.choice.lam, reached[[0, -1]], rtol=1e-9, atol=0).any()):
        remarks.append(f"The best λ, {curve.choice.lam:.3g}, is at the edge of the grid. Extend lam= beyond it.")
    warn(explain(doubts))
    warn(" ".join(remarks), checks.SelectionWarning)
    verdict = at_edge, curve.flat, not doubts, " ".join([explain(doubts), *remarks]).strip()
    return Selection(
        curve.lam,
        curve.criterion,
        curve.mcse,
        meaning,
        curve.choice,
        *verdict,
        notes | curve.attrs,
        curve.difference_se,
    )
