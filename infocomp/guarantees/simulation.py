"""Measure the true risk of estimators by simulation, beside their bounds."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.capabilities import Sampled, alone, offers
from infocomp.core.doubts import warn
from infocomp.core.model import Model
from infocomp.core.parallel import completed
from infocomp.core.run import Run
from infocomp.core.solve import ESTIMATORS, samples, solve
from infocomp.estimators import check_options
from infocomp.guarantees.checkpoint import Checkpoint
from infocomp.guarantees.geometry import Geometry
from infocomp.guarantees.inequalities import every_bound
from infocomp.guarantees.repeats import FIELDS, Study
from infocomp.guarantees.truth import Truth, at_covariates
from infocomp.inputs import resolve

DIMS = ("n", "lam", "estimator")


def _identity(model: Model, study: Study, covariates: Any, y: np.ndarray) -> list[Any]:
    """Models have no stable serial form, so they are known by what they do on one fixed sample."""
    if model.parts:
        probe = [*model.settings()["prior"]]
    elif offers(model, Sampled):
        probe = cast(Model, model).settings()["probe"][:4]
    elif study.listed:
        probe = [study.members[1].mean(), *np.nan_to_num(study.members[2]).mean(axis=0)]
    else:
        problem = at_covariates(model, covariates).given(y)
        probe = [solve(problem, 1.0, study.estimators[0], Run().single()).complexity.objective.value]
    return [
        model.name,
        *(f"{value:.7g}" for value in probe),
        *(_identity(p, study, covariates, y) for p in model.parts),
    ]


def _settings(study: Study, repeats: int) -> dict[str, Any]:
    covariates, _, y = study.truth.sample(int(min(study.ns[-1], 200)), np.random.default_rng(0))
    return {
        "model": _identity(study.model, study, covariates, y),
        "truth": [f"{value:.7g}" for value in (np.mean(y), np.std(y), np.mean(y[::3]))],
        "n": study.ns.tolist(),
        "lam": study.lams.tolist(),
        "estimator": study.estimators,
        "repeats": repeats,
        "rho": study.rho,
        "sampling": [study.run.draws, study.run.chains, study.run.tune, study.run.target_accept, study.run.sampler],
    }


def _bounds(study: Study) -> np.ndarray:
    out = np.full((study.ns.size, study.lams.size, len(study.estimators)), np.nan)
    geometry = Geometry(study.model, study.truth, int(study.ns[0]), Run.of(0, progressbar=False))
    for i, n in enumerate(study.ns):
        geometry = geometry.resized(int(n))
        for j, e in np.ndindex(out.shape[1:]):
            with suppress(Unsupported):
                r = geometry.resolvability(study.lams[j], study.estimators[e])
                if not r.obstacle:
                    found = every_bound(geometry, r.safe, study.lams[j], study.rho)
                    out[i, j, e] = np.fmin.reduce([value for value, _ in found.values()])
    return out


def _summarised(values: np.ndarray, study: Study) -> xr.Dataset:
    done = ~np.isnan(values[..., 0])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        means = np.nanmean(values, axis=0)
        errors = np.nanstd(values, axis=0, ddof=1) / np.sqrt(done.sum(axis=0))[..., None]
        # The slope of ln risk on ln n. Sizes share their samples, so its error is taken repeat by repeat.
        centred = np.log(study.ns) - np.log(study.ns).mean()
        lever = (centred / (centred @ centred))[:, None, None]
        rate = (lever * np.log(means[..., 0])).sum(axis=0)
        shares = (lever * values[..., 0] / means[..., 0]).sum(axis=1)
        rate_error = np.nanstd(shares, axis=0, ddof=1) / np.sqrt(done.all(axis=1).sum(axis=0))
    variables: dict[str, Any] = {}
    for f, name in enumerate(FIELDS):
        if name != "size" or not np.isnan(means[..., f]).all():
            variables |= {name: (DIMS, means[..., f]), f"{name}_mcse": (DIMS, errors[..., f])}
    variables |= {"failed": (DIMS, (~done).sum(axis=0)), "rate": (DIMS[1:], rate), "rate_mcse": (DIMS[1:], rate_error)}
    return xr.Dataset(
        variables,
        dict(zip(DIMS, (study.ns, study.lams, study.estimators), strict=True)),
        {"rho": study.rho, "repeats": len(values)},
    )


def simulate(
    model: Any,
    truth: Any,
    *,
    n: int | Sequence[int],
    lam: float | Sequence[float] = 1.0,
    estimator: str | Sequence[str] = "gibbs",
    repeats: int = 100,
    rho: float = 0.5,
    executor: Any = None,
    checkpoint: str | Path | None = None,
    bound: bool = True,
    potentials: Mapping[str, str] | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    target_accept: float | None = None,
    sampler: str = "auto",
) -> xr.Dataset:
    """The risk E_X E_W D_ρ(truth‖p_θ) of estimators over sample sizes and λ.

    A list of members is solved for many repeats at once, and a PyMC model is compiled once per process. The result
    does not depend on the executor or on its number of workers.

    Parameters
    ----------
    model, truth
        As for `bounds.resolvability`.
    n, lam, estimator
        One value or several of each.
    repeats
        The number of samples. Each is drawn at the largest n, and its first rows serve the smaller ones.
    rho
        Strictly between 0 and 1.
    executor
        A ``concurrent.futures`` executor or a ``dask.distributed`` client.
    checkpoint
        A folder that keeps finished repeats. The same call resumes from it, and retries what failed.
    bound
        Whether to compute the bounds, which for a PyMC model takes a fit at each n and λ.
    potentials, draws, tune, chains, cores, random_seed, progressbar, target_accept, sampler
        As in `gibbs`. Each fit has 2 chains of 200 draws for a PyMC model, and 40 draws for a class.

    Returns
    -------
    xarray.Dataset
        Along ``n``, ``lam`` and ``estimator``: ``risk`` and ``risk_log_form``; ``bound``, the tightest on the latter;
        ``excess``, the objective above the truth's own loss, per observation, which at λ = 1 is the redundancy;
        ``size``, the mean number of bins, pieces or leaves, or the order; an ``_mcse`` for each; and ``failed``, the
        number of repeats that gave no result. ``rate`` is the slope of ln risk against ln n.
    """
    ns = np.unique([checks.count(value, "n", most=10**9) for value in checks.several(n, "n")])
    estimators = [checks.choice(name, "estimator", ESTIMATORS) for name in checks.several(estimator, "estimator")]
    repeats = checks.count(repeats, "repeats", least=2, most=10**7)
    lams = checks.lams(lam)
    rho = checks.fraction(rho, "rho")
    run = Run.of(random_seed, draws, tune, chains, cores, progressbar, target_accept, sampler)
    check_options(resolved := resolve(model, potentials), run)
    defaults = {"chains": 2, "draws": 200, "cores": 1} if samples(resolved) else {"chains": 1, "draws": 40}
    # Inside a union, even of one, MDL of a sampled model means Gibbs.
    study = Study(
        resolved if samples(resolved) else alone(resolved),
        Truth(truth),
        ns,
        lams,
        estimators,
        rho,
        run.by_default(**defaults),
    )
    entropy, store = int(run.rng.integers(2**63)), None
    if checkpoint is not None:
        store = Checkpoint(checkpoint, _settings(study, repeats), entropy, random_seed is not None)
        entropy = store.entropy
    step = 100 if study.listed else 1
    sizes = [min(step, repeats - i) for i in range(0, repeats, step)]
    tasks = list(zip(np.random.SeedSequence(entropy).spawn(len(sizes)), sizes, strict=True))
    finished = store.load() if store else {}
    waiting, errors = [i for i in range(len(tasks)) if i not in finished], []
    try:
        with run.on_cores():
            for position, outcome in completed(study, [tasks[i] for i in waiting], executor, run, "Simulation"):
                if not isinstance(outcome, BaseException):
                    finished[waiting[position]] = outcome
                    if store:
                        store.save(waiting[position], outcome)
                elif isinstance(outcome, Unsupported | TypeError) and not finished:
                    # A wrong argument fails every repeat alike, so it is raised at once.
                    raise outcome
                else:
                    errors.append(outcome)
    except KeyboardInterrupt as interrupt:
        errors, bound = [interrupt], False
    if not finished:
        raise errors[0]
    shape = next(iter(finished.values())).shape[1:]
    table = _summarised(
        np.concatenate([finished.get(i, np.full((size, *shape), np.nan)) for i, size in enumerate(sizes)]), study
    )
    with run.on_cores():
        table["bound"] = (DIMS, _bounds(study) if bound else np.full(shape[:-1], np.nan))
    if failed := int(table["failed"].max()):
        cause = repr(errors[0]) if errors else "every member had zero likelihood"
        table.attrs["reason"] = (
            f"{failed} of {repeats} repeats gave no result, and the risks leave them out. The first cause: {cause}"
        )
        warn(table.attrs["reason"])
    return table
