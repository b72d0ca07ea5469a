"""The Gibbs posterior along a range of λ."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks, result
from infocomp.estimators import finish, prepare
from infocomp.models import problem_of
from infocomp.protocol import Run
from infocomp.quantities import APPROXIMATION
from infocomp.result import Estimate

DEFAULT_LAMS = 2.0 ** np.arange(-2, 7.5, 0.5)


def path(
    model: Any = None,
    data: Any = None,
    *,
    lam: Any = None,
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
    nan_policy: str = "raise",
    **options: Any,
) -> xr.DataTree:
    """Loss, KL, objective and ln Z along λ, from one compilation.

    A PyMC model is sampled at rungs that are placed as closely as its posterior needs, whatever the grid, and
    their draws are pooled. Exact classes are solved at each λ. Ctrl-C returns what is finished.

    Parameters
    ----------
    lam
        The values of λ to report; by default 19 from 1/4 to 128.
    model, data, potentials, data_weights, nan_policy, **options
        As in `gibbs`. `draws` is per chain and rung; by default 250 to 1,000, by the model's size.

    Returns
    -------
    xarray.DataTree
        Its ``complexity`` runs along ``lam``. That group's ``wbic`` is Watanabe's approximation to −ln Z: the
        loss at λ·ln(n/λ), divided by λ. It is NaN where n/λ < e. `at` gives the fit at any λ in the range.
    """
    lams = checks.lams(DEFAULT_LAMS if lam is None else lam)
    problem, run = prepare(model, data, potentials, data_weights, nan_policy, **options)
    if options.get("draws") is None:
        run = run.but(draws=problem.rung_draws)
    stretch = np.log(np.maximum(problem.point_weights.sum() / lams, 1.0))
    wbic_lams = np.where(stretch >= 1, lams * stretch, lams)
    every = np.union1d(lams, wbic_lams)
    found, groups, method = problem.path(every, run)
    rows, wbic = ([found[i] for i in np.searchsorted(every, wanted)] for wanted in (lams, wbic_lams))
    groups["complexity"] = table = result.complexity_group(rows, problem.record.n)
    usable = (stretch >= 1) & np.array([row.reasons in ((), own.reasons) for row, own in zip(wbic, rows, strict=True)])
    values = np.where(usable, np.array([(row.loss.value, row.loss.mcse) for row in wbic]).T / lams, np.nan)
    table["wbic"] = ("lam", values[0], {"kind": APPROXIMATION, "units": "nats"})
    table["wbic_mcse"] = ("lam", values[1])
    result.warn(list(dict.fromkeys(reason for row in rows for reason in row.reasons))[:3])
    root = result.root(problem.record, estimator="gibbs", method=method, model=problem.model.name, **problem.attrs)
    return xr.DataTree.from_dict({"/": root, **groups})


def at(path: xr.DataTree, lam: float, model: Any = None, *, data: Any = None, **options: Any) -> xr.DataTree:
    """The fit at any λ in a path's range.

    Parameters
    ----------
    path
        The result of `path`.
    lam
        λ, on the path's grid or between its values.
    model
        For a sampled path it is optional, and adds the pointwise log-likelihood that `loo` needs. An exact class
        is solved again at λ, so it must be given, unless the path lists all its members.
    data
        The data, if they were too large to store on the path.
    **options
        ``random_seed``, and for exact classes ``draws`` and ``chains``.

    Returns
    -------
    xarray.DataTree
        A fit. ``complexity["ess"]`` is the effective number of draws behind it.
    """
    lam, grid = checks.lam(lam), result.check(path, path=True)["complexity"]["lam"].values
    if not grid[0] * (1 - 1e-9) <= lam <= grid[-1] * (1 + 1e-9):
        raise ValueError(f"lam = {lam:g} is outside the path's range, {grid[0]:g} to {grid[-1]:g}.")
    run = Run.of(**options)
    if "rungs" in path.children:
        fit, size = _reweighted(path, lam, model, run)
    else:
        if model is not None:
            problem = problem_of(path, model, data)
        elif "members" in path.children:
            from infocomp.classes.finite import ListedProblem

            problem = ListedProblem(path)
        else:
            raise TypeError(f"{path.attrs['model']} is solved again at each λ, so pass it as model=.")
        run = run if options.get("draws") else run.but(draws=problem.model.default_draws)
        fit, size = finish("gibbs", problem.gibbs(lam, run), problem), run.size
    fit["complexity"]["ess"] = float(size)
    return fit


def _reweighted(path: xr.DataTree, lam: float, model: Any, run: Run) -> tuple[xr.DataTree, float]:
    from infocomp.rungs import Rungs

    rungs = Rungs.read(path["rungs"])
    complexity, size = rungs.complexity(lam)
    if not size:
        raise ValueError(f"The path was interrupted before it reached λ = {lam:g}.")
    rows, chains = rungs.resample(lam, run.rng), rungs.ladder.chains
    groups = {
        name: result.redrawn(path[f"rung_{name}"].to_dataset(), rows, chains) for name in ("posterior", "unconstrained")
    }
    log_lik = rungs.ladder.log_lik.ravel()[rows]
    groups["information"] = result.information(log_lik, log_lik / lam - complexity.log_z.value, chains)
    groups |= {name: path[name].to_dataset() for name in result.DATA_GROUPS if name in path.children}
    if model is not None:
        groups |= problem_of(path, model).stored_pointwise(groups)
    attrs = {name: path.attrs[name] for name in ("model", "tempered", "potentials", "probe")} | {
        "sampler": path["rungs"].attrs["sampler"]
    }
    return result.build(
        "gibbs", Estimate(complexity, path.attrs["method"], groups, attrs), result.record_of(path)
    ), size
