"""A PyMC model and its draws at new rows."""

import math
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.frontend.build import Build
from infocomp.frontend.laws import PREDICTIVE_LIMIT
from infocomp.frontend.new_data import Sizes, covariates, is_given, numbers_for, sources, with_data
from infocomp.frontend.new_groups import coded, grown_sizes
from infocomp.frontend.terms import value_of

type Arrays = dict[str, np.ndarray]


def _refuse_old_values(build: Build, given: Set[str], terms: list[Any]) -> None:
    """New rows that are as many as the old would meet the old values without an error."""
    model = build.terms.model
    for variable in covariates(build, terms):
        if variable.name not in given and np.ptp(np.atleast_1d(value_of(variable)) * 1.0, axis=0).any():
            raise ValueError(
                f"There are no new values for {repr(variable.name) if variable.name else 'an array of covariates'}, "
                "which has one entry per row. Hold it in pm.Data and give it too, or pass a model built on them."
            )
    for rv in _observed_parents(build, terms):
        if not is_given(model, rv, given):
            raise ValueError(
                f"There are no new values for the observed variable {rv.name!r}, which the rows depend on."
            )
    for term in terms:
        name = term.name.removesuffix("_observed")
        if f"{name}_unobserved" in model.named_vars and given - {term.name}:
            raise Unsupported(
                f"PyMC imputes missing values of {name!r}, which ties the model to its old rows. To predict at new "
                "ones, fit it without the rows whose response is missing."
            )


def _observed_parents(build: Build, terms: list[Any]) -> list[Any]:
    behind = set(ancestors(terms, blockers=build.terms.model.free_RVs)).difference(terms)
    return [rv for rv in build.terms.model.observed_RVs if rv in behind]


def _old(build: Build, name: str) -> np.ndarray:
    observed = build.labels.observed
    return observed[name] if name in observed else value_of(build.terms.model[name])


def _stand_ins(build: Build, arrays: Arrays) -> Arrays:
    """Old values, repeated, for what only has to be as long as the new rows: responses, and other terms' covariates."""
    model, found = build.terms.model, dict(arrays)
    for rv in model.observed_RVs:
        names = [
            v.name for v in [*covariates(build, [rv]), *_observed_parents(build, [rv])] if v.name in model.named_vars
        ]
        if counts := [len(arrays[name]) for name in names if name in arrays]:
            rows = len(_old(build, next(name for name in names if name in arrays)))
            for name in [*names, rv.name]:
                old = _old(build, name)
                if not is_given(model, model[name], found) and (name == rv.name or len(old) == rows):
                    found[name] = old[np.arange(counts[0]) % len(old)]
    return found


def _places(build: Build, new: Build) -> np.ndarray:
    """Where the entries of x lie in that of a model with more groups."""
    wide, pairs = np.arange(new.graph.origin.size), zip(new.graph.layout, build.graph.layout, strict=True)
    return np.concatenate([slot.of(wide)[tuple(map(slice, old.shape))].ravel() for slot, old in pairs])


def _keeps_old_rows(build: Build, arrays: Arrays, sizes: Sizes, terms: list[Any]) -> bool:
    """Whether the first half of the old rows keep their likelihood without the rest, and beside the new groups."""
    model = build.terms.model
    by_row = [*covariates(build, build.terms.tempered), *model.observed_RVs]
    by_row += [held for rv in model.observed_RVs for held in sources(model, rv)]
    old = {name: _old(build, name) for name in arrays}
    half = {
        name: values[: (len(values) + 1) // 2] if model[name] in by_row else np.resize(values, arrays[name].shape)
        for name, values in old.items()
    }
    try:
        trial, x = with_data(build, half, sizes), build.graph.probe_points[-1]
        wide = trial.graph.probe_points[-1]
        wide[_places(build, trial)] = x
        before = build.graph.evaluate([build.graph.logp[term] for term in terms], x, lenient=True)
        after = trial.graph.evaluate([trial.graph.logp[trial.terms.model[t.name]] for t in terms], wide, lenient=True)
    except (ValueError, AssertionError, IndexError):
        # The old rows cannot be cut, as when there is a group for each.
        return True
    pairs = zip(before, after, strict=True)
    return all(np.allclose(a[: len(b)], b, rtol=1e-6, equal_nan=True) for a, b in pairs if a.ndim)


def at_rows(
    build: Build, x: np.ndarray, data: Mapping[Any, Any], terms: list[Any], rng: np.random.Generator
) -> tuple[Build, np.ndarray]:
    """The model with some terms on new rows, and draws `x` for it. Each draw gets new groups from their prior."""
    model = build.terms.model
    checks.same_order(**{str(name): values for name, values in data.items()})
    arrays = {name: numbers_for(model, name, coded(build, name, given)) for name, given in data.items()}
    _refuse_old_values(build, arrays.keys(), terms)
    sizes = grown_sizes(build, {name: v for name, v in arrays.items() if model[name] not in model.observed_RVs})
    if len(x) * sum(map(math.prod, sizes.values())) > PREDICTIVE_LIMIT:
        raise ValueError(
            f"Draws × groups is above the limit of {PREDICTIVE_LIMIT:,}. Number the new groups without gaps, "
            "or thin the fit."
        )
    arrays = _stand_ins(build, arrays)
    new = with_data(build, arrays, sizes)
    for slot, old in zip(new.graph.layout, build.graph.layout, strict=True):
        if slot.shape != old.shape and slot.name not in sizes:
            raise Unsupported(f"{slot.name!r} changes its shape with the new data, and the fit has no draws for that.")
    if not _keeps_old_rows(build, arrays, sizes, terms):
        raise Unsupported(
            "In this model a row depends on the other rows or groups, as through x.mean(), so new ones would change "
            "what the parameters mean. Compute such a statistic of the data in NumPy, outside the model."
        )
    wide, places = np.tile(new.graph.origin, (len(x), 1)), _places(build, new)
    wide[:, places] = x
    for rv in (rv for rv in new.terms.model.free_RVs if rv.name in sizes):
        others = [other for other in new.terms.model.free_RVs if other is not rv]
        unseen = np.setdiff1d(new.graph.coordinates([rv]), places)
        wide[:, unseen] = new.graph.draw(others, wide, new.w, rng)[:, unseen]
    return new, wide
