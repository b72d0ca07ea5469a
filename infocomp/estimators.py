"""The public verbs. They know the core, and no particular model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.core.capabilities import Sampling, offers
from infocomp.core.doubts import explain, warn
from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Origin
from infocomp.core.run import SAMPLER_OPTIONS, Run
from infocomp.core.solve import origin_of, samples, solve
from infocomp.core.weights import remark_on_shares
from infocomp.format import write
from infocomp.inputs import resolve


def check_options(model: Model, run: Run) -> None:
    """Refuse the options that this model would ignore."""
    if not samples(model):
        run.refuse(SAMPLER_OPTIONS, f"{model.name} is solved without a sampler")


def prepare(model: Any, data: Any, potentials: Any, data_weights: Any, nan_policy: str, run: Run) -> Problem:
    """Check a verb's arguments, the cheap ones first."""
    checks.same_order(data=data, data_weights=data_weights)
    resolved = resolve(model, potentials)
    check_options(resolved, run)
    problem = resolved.given(data, data_weights, nan_policy)
    remark_on_shares(problem.weights)
    if run.var_names and offers(problem, Sampling):
        checks.choices(run.var_names, "var_names", problem.variable_names())
    return problem


def _every_name(posterior: Posterior) -> list[str]:
    return [*posterior.names(), *(name for part in posterior.parts for name in _every_name(part))]


def finish(posterior: Posterior, origin: Origin, run: Run, **more: Any) -> xr.DataTree:
    """Make the fit, and warn if it cannot be trusted."""
    if run.var_names:
        checks.choices(run.var_names, "var_names", list(dict.fromkeys(_every_name(posterior))))
    warn(explain(posterior.complexity.doubts))
    return write.fit(posterior, origin, run.var_names, **more)


def fitted(problem: Problem, lam: float, estimator: str, run: Run, family: str = "", **more: Any) -> xr.DataTree:
    """Solve, and `finish`."""
    posterior = solve(problem, lam, estimator, run.by_default(draws=problem.model.default_draws), family)
    return finish(posterior, origin_of(problem), run, **more)


def gibbs(
    model: Any = None,
    data: Any = None,
    *,
    lam: float = 1.0,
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
    """Fit the tempered posterior, prior × likelihood^(1/λ), which minimises loss + λ·KL(posterior ‖ prior).

    Parameters
    ----------
    model
        A PyMC or Bambi model, a compiled one, or one of infocomp's classes. By default, the model of the
        enclosing ``with`` block.
    data
        The observations, for infocomp's classes. A PyMC model holds its own.
    lam
        λ > 0. 1 is Bayes, and larger values trust the data less.
    potentials
        Maps the name of each ``pm.Potential`` to ``"prior"`` or ``"likelihood"``.
    data_weights
        Maps an observed variable's name to a number or to one weight per point. With one variable, the
        weights may be given alone. Whole numbers count repeated rows, and any others belong to single rows.
    nan_policy
        ``"omit"`` drops NaN and infinite observations from `data`; by default they are an error.
    draws, tune, chains, cores, random_seed, progressbar, target_accept, var_names
        As in ``pm.sample``. The defaults are 4 chains of 1,000 draws after 400 tuning steps. An exact class has no
        sampler, and refuses `tune`, `target_accept` and `sampler`.
    sampler
        For PyMC models. ``"auto"`` tries an independence sampler, which suits posteriors close to a Gaussian, then
        NUTS, then SMC, until one passes its checks. ``"nuts"``, ``"smc"`` and ``"pymc"`` (PyMC's step methods) force
        one route. ``fit.attrs["sampler"]`` names the one taken. `tune` and `target_accept` apply to NUTS.

    Returns
    -------
    xarray.DataTree
        The draws in ``posterior``, and loss, KL, objective and ln Z in ``complexity``.

    Warns
    -----
    ReliabilityWarning
        If a number cannot be trusted. The fit's ``complexity`` group holds the same reason.
    """
    lam = checks.lam(lam)
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler, var_names)
    with run.on_cores():
        return fitted(prepare(model, data, potentials, data_weights, nan_policy, run), lam, "gibbs", run)


def mdl(
    model: Any = None,
    data: Any = None,
    *,
    lam: float = 1.0,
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
    """Pick the member with the shortest two-part code: its loss plus λ times its code length.

    On a countable class the code length is −ln prior, and ties go to the first member. Where parameters are
    coded by a mixture, the best structure is picked and the fit is Gibbs within it. On a PyMC model the
    estimate is MML87 (Wallace and Freeman 1987), labelled as an approximation; `Net` gives a true code.

    The arguments are those of `gibbs`.

    Returns
    -------
    xarray.DataTree
        A fit whose ``kl`` is the code length of the member, and whose ``log_z`` is NaN.
    """
    lam = checks.lam(lam)
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler, var_names)
    with run.on_cores():
        problem = prepare(model, data, potentials, data_weights, nan_policy, run)
        if offers(problem, Sampling):
            run.refuse(SAMPLER_OPTIONS, "MML87 climbs to a mode and runs no sampler")
        return fitted(problem, lam, "mdl", run)


def variational(
    model: Any = None,
    data: Any = None,
    *,
    lam: float = 1.0,
    family: str = "fullrank",
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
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
    """Minimise loss + λ·KL over Gaussians on the unconstrained scale of a PyMC model.

    Parameters
    ----------
    family
        ``"fullrank"`` or ``"meanfield"``. The other arguments are those of `gibbs`.

    Returns
    -------
    xarray.DataTree
        A fit with a group ``variational``. Its ``gap`` is the objective minus that of the Gibbs posterior,
        which equals λ·KL(Gaussian ‖ Gibbs posterior).
    """
    lam = checks.lam(lam)
    checks.choice(family, "family", ["fullrank", "meanfield"])
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler, var_names)
    with run.on_cores():
        return fitted(prepare(model, data, potentials, data_weights, "raise", run), lam, "variational", run, family)


def compile(model: Any = None, *, potentials: Mapping[str, str] | None = None, quiet: bool = False) -> Model:
    """Compile a PyMC or Bambi model once, for use wherever a model is accepted.

    Every later λ, weight vector and refit reuses the compilation. After ``pm.set_data`` it is renewed by itself.
    Machine code, which takes seconds to make, waits until a sampler needs it.

    Parameters
    ----------
    model, potentials
        As in `gibbs`.
    quiet
        Do not print which terms are prior and which are tempered.
    """
    compiled: Any = resolve(model, potentials)
    if not samples(compiled) or compiled.parts:
        raise checks.Unsupported(f"{compiled.name} is solved exactly and needs no compilation. Pass it as it is.")
    with Run(progressbar=not quiet).progress("Compiling the model"):
        compiled.build.target  # noqa: B018
    if not quiet:
        print(compiled.build.terms)
    return compiled


def loss(name: str, pointwise: Any, *, observed: Any = None, dims: Any = None) -> Any:
    """Add any loss to the PyMC model of the enclosing ``with`` block, in place of a likelihood.

    The posterior is then prior × exp(−Σ loss / λ).

    Parameters
    ----------
    name
        The term's name.
    pointwise
        A PyTensor expression with one loss per observation.
    observed
        The responses that the loss is about. They are stored on the fit and identify its data.
    dims
        As in ``pm.Potential``.
    """
    from infocomp.frontend.terms import add_loss

    return add_loss(name, pointwise, None if observed is None else np.array(checks.finite(observed, "observed")), dims)
