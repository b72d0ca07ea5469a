"""The public verbs. They know the model protocol and no particular model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from infocomp import checks, result
from infocomp.models import resolve
from infocomp.protocol import Model, Problem, Run
from infocomp.result import Estimate


def prepare(
    model: Any, data: Any, potentials: Any, data_weights: Any, nan_policy: str, **options: Any
) -> tuple[Problem, Run]:
    """Check a verb's arguments, the cheap ones first."""
    run = Run.of(**options)
    checks.same_order(data=data, data_weights=data_weights)
    resolved = resolve(model, potentials)
    if options.get("draws") is None:
        run = run.but(draws=resolved.default_draws)
    return resolved.given(data, data_weights, nan_policy), run


def finish(estimator: str, estimate: Estimate, problem: Problem) -> xr.DataTree:
    """The fit that a problem's estimate makes."""
    return result.build(estimator, problem.signed(estimate), problem.record)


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
        weights may be given alone.
    nan_policy
        ``"omit"`` drops NaN and infinite observations from `data`; by default they are an error.
    draws, tune, chains, cores, random_seed, progressbar, target_accept, var_names
        As in ``pm.sample``. The defaults are 4 chains of 1,000 draws after 400 tuning steps.
    sampler
        For PyMC models. ``"auto"`` runs NUTS, and moves to SMC if its checks fail. ``"nuts"``, ``"smc"`` and
        ``"pymc"`` (PyMC's step methods) force one route. ``fit.attrs["sampler"]`` names the one taken.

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
    problem, run = prepare(
        model,
        data,
        potentials,
        data_weights,
        nan_policy,
        draws=draws,
        tune=tune,
        chains=chains,
        cores=cores,
        random_seed=random_seed,
        progressbar=progressbar,
        target_accept=target_accept,
        var_names=var_names,
        sampler=sampler,
    )
    return finish("gibbs", problem.gibbs(lam, run), problem)


def mdl(
    model: Any = None,
    data: Any = None,
    *,
    lam: float = 1.0,
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
    nan_policy: str = "raise",
    **options: Any,
) -> xr.DataTree:
    """Pick the member with the shortest two-part code: its loss plus λ times its code length.

    On a countable class the code length is −ln prior, and ties go to the first member. Where parameters are
    coded by a mixture, the best structure is picked and the fit is Gibbs within it. On a PyMC model the
    estimate is MML87 (Wallace and Freeman 1987), labelled as an approximation; `Net` gives a true code.

    Parameters
    ----------
    model, data, lam, potentials, data_weights, nan_policy, **options
        As in `gibbs`.

    Returns
    -------
    xarray.DataTree
        A fit whose ``kl`` is the code length of the member, and whose ``log_z`` is NaN.
    """
    lam = checks.lam(lam)
    problem, run = prepare(model, data, potentials, data_weights, nan_policy, **options)
    return finish("mdl", problem.mdl(lam, run), problem)


def variational(
    model: Any = None,
    data: Any = None,
    *,
    lam: float = 1.0,
    family: str = "fullrank",
    potentials: Mapping[str, str] | None = None,
    data_weights: Any = None,
    **options: Any,
) -> xr.DataTree:
    """Minimise loss + λ·KL over Gaussians on the unconstrained scale of a PyMC model.

    Parameters
    ----------
    family
        ``"fullrank"`` or ``"meanfield"``.
    model, data, lam, potentials, data_weights, **options
        As in `gibbs`.

    Returns
    -------
    xarray.DataTree
        A fit with a group ``variational``. Its ``gap`` is the objective minus that of the Gibbs posterior,
        which equals λ·KL(Gaussian ‖ Gibbs posterior).
    """
    lam = checks.lam(lam)
    checks.choice(family, "family", ["fullrank", "meanfield"])
    problem, run = prepare(model, data, potentials, data_weights, "raise", **options)
    return finish("variational", problem.variational(lam, run, family), problem)


def compile(model: Any = None, *, potentials: Mapping[str, str] | None = None, quiet: bool = False) -> Model:
    """Compile a PyMC or Bambi model once, for use wherever a model is accepted.

    Every later λ, weight vector and refit reuses the compilation. After ``pm.set_data`` it is renewed by itself.

    Parameters
    ----------
    model, potentials
        As in `gibbs`.
    quiet
        Do not print which terms are prior and which are tempered.
    """
    compiled: Any = resolve(model, potentials)
    if not compiled.sampled:
        raise checks.Unsupported(f"{compiled.name} is solved exactly and needs no compilation. Pass it as it is.")
    compiled.build.target  # noqa: B018
    if not quiet:
        print(compiled.terms)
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
    from infocomp.sampling.terms import add_loss

    return add_loss(name, pointwise, None if observed is None else np.array(checks.finite(observed, "observed")), dims)
