"""Ask any problem for a posterior or a path, by the best means that it offers."""

import numpy as np

from infocomp.checks import Unsupported
from infocomp.core.arrays import LeftOut
from infocomp.core.capabilities import (
    DrawsAlone,
    ExactLeaveOneOut,
    Rebuildable,
    Sampled,
    Sampling,
    SharedPath,
    TwoPartCode,
    offers,
)
from infocomp.core.model import Model, Posterior, Problem
from infocomp.core.origin import Origin
from infocomp.core.paths import Path
from infocomp.core.run import Run

ESTIMATORS = ["gibbs", "mdl", "variational"]


def solve(problem: Problem, lam: float, estimator: str, run: Run, family: str = "fullrank") -> Posterior:
    """By an estimator's name."""
    name = problem.model.name
    if estimator == "gibbs":
        return problem.gibbs(lam, run)
    if estimator == "mdl":
        if offers(problem, TwoPartCode):
            return problem.mdl(lam, run)
        raise Unsupported(f"{name} has no two-part code, so ic.mdl does not apply. Use ic.gibbs.")
    if offers(problem, Sampling):
        return problem.variational(lam, run, family)
    raise Unsupported(f"ic.variational needs one PyMC model with continuous parameters, not {name}. Use ic.gibbs.")


def within(model: Model, estimator: str) -> str:
    """The estimator that a union uses inside one member. A sampled model has no two-part code, so it is Gibbs."""
    if estimator == "variational":
        raise Unsupported("ic.variational needs one PyMC model with continuous parameters, not Union. Use ic.gibbs.")
    return "gibbs" if offers(model, Sampled) else estimator


def samples(model: Model) -> bool:
    """Whether a sampler runs for any part of a model."""
    return offers(model, Sampled) or any(map(samples, model.parts))


def refit(problem: Problem, lam: float, weights: np.ndarray, run: Run, start: Posterior | None = None) -> Posterior:
    """Gibbs draws under other weights, as cheaply as possible. `start` is a nearby posterior."""
    weighted = problem.weighted(weights)
    return weighted.warm_start(lam, run, start) if offers(weighted, Sampling) else weighted.gibbs(lam, run)


def redraw(problem: Problem, lam: float, weights: np.ndarray, run: Run, start: Posterior | None = None) -> Posterior:
    """The same, for a caller that needs no exact predictive."""
    if isinstance(problem, DrawsAlone):
        return problem.weighted(weights).draws_alone(lam, run)  # type: ignore[attr-defined]
    return refit(problem, lam, weights, run, start)


def left_out(problem: Problem, lam: float, estimator: str) -> LeftOut | None:
    """Exact leave-one-out scores, if they have a formula."""
    return problem.leave_one_out(lam, estimator) if offers(problem, ExactLeaveOneOut) else None


def trace(problem: Problem, lams: np.ndarray, run: Run) -> Path:
    """The Gibbs posterior's numbers at each λ."""
    # A union traces each member by its own best means, so it needs nothing of them.
    if isinstance(problem, SharedPath):
        return problem.path(lams, run)
    return Path.along(lams, lambda lam: problem.gibbs(lam, run.single()).complexity, run)


def origin_of(problem: Problem) -> Origin:
    """What a fit of this problem remembers."""
    model, parts = problem.model, [origin_of(part) for part in problem.parts]
    plain = offers(model, Rebuildable) and model.plain and all(part.rebuildable for part in parts)
    return Origin(problem.model.name, problem.model.settings(), plain, problem.record, problem.data(), parts)
