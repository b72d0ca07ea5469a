"""Bind a fit to its model: the one way from a DataTree to a posterior that answers questions."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from infocomp.core.capabilities import alone
from infocomp.core.model import Binding, Model, Posterior, Problem
from infocomp.core.origin import Origin, other_model
from infocomp.core.run import Run
from infocomp.core.solve import solve
from infocomp.format.read import Fit, read
from infocomp.inputs import model_in_context, resolve

# Where the classes live that can be rebuilt. Each is imported only when one of its fits is read.
_MODULES = {
    "Candidates": "candidates",
    "Net": "net",
    "Simplex": "simplex",
    "LinearRegression": "regression.model",
    "Histograms": "densities.classes",
    "PiecewisePolynomials": "densities.classes",
    "MarkovChains": "sequences.chains",
    "ContextTrees": "sequences.trees",
    "Union": "union",
}


def rebuildable(origin: Origin) -> bool:
    """Whether a fit needs no model."""
    return origin.rebuildable and origin.model in _MODULES and all(map(rebuildable, origin.parts))


def _rebuilt(origin: Origin) -> Model:
    model = getattr(import_module(f"infocomp.classes.{_MODULES[origin.model]}"), origin.model).rebuilt(origin)
    model.parts = [_rebuilt(part) for part in origin.parts]
    return model


def _checked(model: Model, origin: Origin) -> Model:
    """The model with which to read the fit, if it has the fit's structure, likelihood and prior."""
    if origin.model not in ("", model.name):
        raise other_model(f"it was made by {origin.model}, not {model.name}.")
    if origin.parts and len(origin.parts) != len(model.parts):
        raise other_model(f"its union has {len(origin.parts)} members, not {len(model.parts)}.")
    # A fit of format version 1 has a solution in place of its settings.
    solution = origin.settings.get("solution")
    bound = model.bound(replace(origin, settings={}) if solution else origin)
    if solution:
        solved = solve(bound.recall(origin), solution["lam"], solution["estimator"], Run().single())
        if not np.isclose(solved.complexity.objective.value, solution["objective"], rtol=1e-8):
            raise other_model("on the fit's own data it gives another objective. Give it the fit's settings.")
    if origin.parts:
        bound.parts = list(map(_checked, model.parts, origin.parts))
    return bound


def unchecked(fit: Fit, model: Any) -> Model:
    """A user's model, with its Potentials in the roles that they had in the fit."""
    if model is None and model_in_context() is None:
        raise TypeError(f"A fit does not hold all of {fit.model}, so the model is needed. Pass the one that made it.")
    roles = fit.origin.settings.get("potentials")
    return resolve(model, None if isinstance(model, Model) else roles)


def binding(fit: Fit, model: Any, data: Any = None) -> Binding:
    """For a fit or a path. `data` stands in for observations that were too many to keep."""
    origin = fit.origin
    found = _rebuilt(origin) if model is None and rebuildable(origin) else _checked(unchecked(fit, model), origin)

    def recall() -> Problem:
        problem = found.recall(origin, data)
        supplied = data is not None or found.holds_data
        if problem.record.n != origin.record.n or (
            supplied and problem.record.fingerprint != origin.record.fingerprint
        ):
            raise ValueError("The data differ from those that the fit was made on. Restore them, or fit again.")
        return problem

    bound = Binding(found, recall)
    if data is not None:
        bound.problem  # noqa: B018  (checks the data)
    return bound


def _restored(fit: Fit, bound: Binding) -> Posterior:
    def part(k: int) -> Posterior:
        return _restored(fit.parts[k], Binding(bound.model.parts[k], lambda: bound.problem.parts[k]))

    if len(fit.parts) != len(bound.model.parts):
        raise ValueError("This fit has lost some of its members' fits. Use the whole fit.")
    return fit.posterior(bound.model.posterior_type, bound, [part(k) for k in range(len(fit.parts))])


def bind(fit: Any, model: Any = None, data: Any = None) -> Posterior:
    """The posterior of a fit. A class of plain settings is rebuilt if no model is given, and another model is refused.

    The model may have new covariates. Questions about the fit's own observations then use the covariates that the fit
    kept, or are refused.
    """
    fit = read(fit)
    return alone(_restored(fit, binding(fit, model, data)))
