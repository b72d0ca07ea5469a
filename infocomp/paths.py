"""The Gibbs posterior along a range of λ."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.binding import binding
from infocomp.core.capabilities import Sampling, offers
from infocomp.core.doubts import explain, warn
from infocomp.core.model import Posterior
from infocomp.core.run import SAMPLER_OPTIONS, Run
from infocomp.core.solve import origin_of, trace
from infocomp.estimators import check_options, finish, prepare
from infocomp.format import write
from infocomp.format.read import Fit, read

DEFAULT_LAMS = 2.0 ** np.arange(-2, 7.5, 0.5)


def path(
    model: Any = None,
    data: Any = None,
    *,
    lam: Any = None,
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
    nan_policy: str = "raise",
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
    """Loss, KL, objective and ln Z along λ, from one compilation.

    A PyMC model is sampled at rungs that are placed as closely as its posterior needs, whatever the grid, and
    their draws are pooled. Exact classes are solved at each λ. Ctrl-C returns what is finished.

    Parameters
    ----------
    lam
        The values of λ to report; by default 19 from 1/4 to 128.
    draws
        Per chain and rung; by default 250 to 1,000, by the model's size. The other arguments are those of `gibbs`.

    Returns
    -------
    xarray.DataTree
        Its ``complexity`` runs along ``lam``. That group's ``wbic`` is Watanabe's approximation to −ln Z: the
        loss at λ·ln(n/λ), divided by λ. It is NaN where n/λ < e. `at` gives the fit at any λ in the range.
    """
    lams = checks.lams(DEFAULT_LAMS if lam is None else lam)
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler, var_names)
    with run.on_cores():
        problem = prepare(model, data, potentials, data_weights, nan_policy, run)
        if not offers(problem, Sampling):
            run.refuse(("var_names",), f"The path of {problem.model.name} holds no draws")
        stretch = np.log(np.maximum(problem.point_weights.sum() / lams, 1.0))
        wbic_lams = np.where(stretch >= 1, lams * stretch, lams)
        every = np.union1d(lams, wbic_lams)
        found = trace(problem, every, run)
    rows, wbic = ([found.rows[i] for i in np.searchsorted(every, wanted)] for wanted in (lams, wbic_lams))
    usable = (stretch >= 1) & np.array([row.doubts in ((), own.doubts) for row, own in zip(wbic, rows, strict=True)])
    values = np.where(usable, np.array([(row.loss.value, row.loss.mcse) for row in wbic]).T / lams, np.nan)
    warn(explain(list(dict.fromkeys(doubt for row in rows for doubt in row.doubts))[:3]))
    return write.path(replace(found, rows=rows), origin_of(problem), *values)


def reader(path: Fit, model: Any, data: Any, run: Run) -> Callable[[float], tuple[Posterior, float]]:
    """A function from λ to a path's posterior there, and the effective number of draws behind it."""
    found = path.path
    bound = None if model is None and (found.rungs or found.listing) else binding(path, model, data)
    if found.rungs:
        run.refuse(("draws", "chains", *SAMPLER_OPTIONS), "A sampled path gives one rung's worth of its own draws")
        return lambda lam: found.from_rungs(lam, bound, run)
    if bound is None:
        run.refuse(SAMPLER_OPTIONS, f"{path.model} is solved without a sampler")
        return lambda lam: (found.from_list(lam, run), run.size)
    check_options(bound.model, run)
    sized = run.by_default(draws=bound.model.default_draws)
    return lambda lam: (bound.problem.gibbs(lam, sized), sized.size)


def at(
    path: xr.DataTree,
    lam: float,
    model: Any = None,
    *,
    data: Any = None,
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
    """The fit at any λ in a path's range.

    Parameters
    ----------
    path
        The result of `path`.
    lam
        λ, on the path's grid or between its values.
    model
        For a sampled path it is optional, and adds the pointwise log-likelihood that `loo` needs. An exact class
        is solved again at λ, and is needed only if the path cannot rebuild it.
    data
        The data, if they were too large to store on the path.
    draws, tune, chains, cores, random_seed, progressbar, target_accept, var_names, sampler
        As in `gibbs`. A sampled path resamples its own draws, so it takes no options that would change those.

    Returns
    -------
    xarray.DataTree
        A fit. ``complexity["ess"]`` is the effective number of draws behind it.
    """
    lam, stored = checks.lam(lam), read(path, path=True)
    least, most = min(row.lam for row in stored.rows), max(row.lam for row in stored.rows)
    if not least * (1 - 1e-9) <= lam <= most * (1 + 1e-9):
        raise ValueError(f"lam = {lam:g} is outside the path's range, {least:g} to {most:g}.")
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler, var_names)
    with run.on_cores():
        posterior, size = reader(stored, model, data, run)(lam)
        origin = stored.origin if posterior.source is None else origin_of(posterior.problem)
        return finish(posterior, origin, run, ess=size)
