"""A PyMC model and its draws at new rows, with more groups if the rows name any that the fit has not seen."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pytensor
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.frontend.build import Build
from infocomp.frontend.laws import PREDICTIVE_LIMIT
from infocomp.frontend.new_data import Sizes, covariates, holder, numbers_for, with_data
from infocomp.frontend.terms import value_of


def _group_axis(build: Build, rv: Any, count: int) -> int | None:
    """The axis along which a variable has one independent entry for each of `count` groups."""
    shape = build.graph.layout[build.terms.model.free_RVs.index(rv)].shape
    axes = [axis for axis in range(rv.ndim - rv.owner.op.ndim_supp) if shape[axis] == count]
    if len(axes) > 1:
        raise Unsupported(f"{rv.name!r} has several axes of length {count}, so it is unclear which is the groups'.")
    return axes[0] if axes else None


def _lookups(build: Build, held: Any) -> list[tuple[Any, int, list[Any]]]:
    """Where the likelihood indexes parameters by some data: the index, its range, and the variables behind them."""
    found = []
    for variable in ancestors(build.terms.tempered):
        node = variable.owner
        if node and isinstance(node.op, AdvancedSubtensor) and (rvs := build.terms.parents(node.inputs[:1])):
            for axis, entry in enumerate(node.op.idx_list):
                index = None if isinstance(entry, slice) else node.inputs[1 + entry]
                by_data = index is not None and index.dtype != "bool" and not build.terms.parents([index])
                if by_data and not set(held).isdisjoint(ancestors([index])):
                    count = build.graph.shapes(build.terms.model.replace_rvs_by_values(node.inputs[:1]))[0][axis]
                    found.append((index, count, rvs))
    return found


def refuse_unseen_groups(build: Build) -> None:
    """Compiled code would read past the end of the fitted groups."""
    for index, count, _ in _lookups(build, build.terms.data()):
        if (last := build.graph.evaluate([index])[0].max()) >= count:
            raise ValueError(f"The model's rows hold the group {last}, which the fit has not seen. Pass them as data=.")


def _group_labels(build: Build, name: str) -> np.ndarray | None:
    """The coords of the groups that a pm.Data indexes."""
    for _, count, rvs in _lookups(build, [holder(build.terms.model, name)]):
        for dim in (dim for rv in rvs for dim in build.labels.dims.get(rv.name, ())):
            if len(known := np.asarray(build.labels.coords.get(dim, ()))) == count:
                return known
    return None


def _coded(build: Build, name: str, given: Any) -> Any:
    """Labels of groups as their places among the model's coords, and unseen ones as the places after those."""
    known = _group_labels(build, name) if np.ndim(given) == 1 else None
    if known is None:
        return given
    values = pd.Series(given).astype(object).infer_objects()
    if not pd.api.types.is_numeric_dtype(values):
        checks.refuse_missing(values.isna().to_numpy(), f"The new data {name!r}")
        return pd.factorize(np.r_[known.astype(str), np.asarray(given).astype(str)])[0][len(known) :]
    if (unclear := values[(values >= len(known)) & values.isin(known)]).size:
        raise ValueError(
            f"In {name!r}, {unclear.iloc[0]} may be the label of a fitted group or the index of a new one. "
            "Numbers are indices, so give labels as strings."
        )
    return given


def _sizes(build: Build, arrays: Mapping[str, np.ndarray]) -> Sizes:
    """Of the free variables that need more groups."""
    model = build.terms.model
    sizes: Sizes = {}
    new = {model[name]: pytensor.shared(v.astype(model[name].dtype)) for name, v in arrays.items()}
    for index, count, rvs in _lookups(build, new):
        before, now = build.graph.evaluate([index, graph_replace([index], new, strict=False)[0]])
        if now.min() < 0 <= before.min():
            raise ValueError(f"The new data hold the group {now.min()}. Number new groups from {count} upwards.")
        if now.max() < count:
            continue
        axes = {rv: axis for rv in rvs if (axis := _group_axis(build, rv, count)) is not None}
        if not axes:
            raise Unsupported(f"The new data hold new groups, but the groups of {rvs[-1].name!r} are not independent.")
        for rv, axis in axes.items():
            old = build.graph.layout[model.free_RVs.index(rv)].shape[: rv.ndim - rv.owner.op.ndim_supp]
            size = list(sizes.get(rv.name, old))
            size[axis] = max(size[axis], int(now.max()) + 1)
            sizes[rv.name] = tuple(size)
    return sizes


def at_rows(
    build: Build, x: np.ndarray, data: Mapping[Any, Any], terms: list[Any], rng: np.random.Generator
) -> tuple[Build, np.ndarray]:
    """The model with some terms on new rows, and draws `x` for it."""
    model = build.terms.model
    checks.same_order(**{str(name): values for name, values in data.items()})
    arrays = {name: numbers_for(model, name, _coded(build, name, given)) for name, given in data.items()}
    for variable in covariates(build, terms):
        # New rows that are as many as the old would meet the old covariates without an error.
        if variable.name not in arrays and np.ptp(np.atleast_1d(value_of(variable)) * 1.0, axis=0).any():
            raise ValueError(
                f"There are no new values for {repr(variable.name) if variable.name else 'an array of covariates'}, "
                "which has one entry per row. Hold it in pm.Data and give it too, or pass a model built on them."
            )
    sizes = _sizes(build, {name: v for name, v in arrays.items() if model[name] not in model.observed_RVs})
    for rv in model.observed_RVs:
        given = [variable.name for variable in covariates(build, [rv]) if variable.name in arrays]
        if given and not {rv.name, getattr(holder(model, rv.name), "name", None)} & arrays.keys():
            # The response only sets the shape, so old values stand in for it.
            seen = build.labels.observed[rv.name]
            arrays[rv.name] = seen[np.arange(len(arrays[given[0]])) % len(seen)]
    if len(x) * sum(map(math.prod, sizes.values())) > PREDICTIVE_LIMIT:
        raise ValueError(
            f"Draws × groups is above the limit of {PREDICTIVE_LIMIT:,}. Number the new groups without gaps, "
            "or thin the fit."
        )
    new = with_data(build, arrays, sizes)
    return new, _widened(build, new, x, sizes, rng)


def _widened(build: Build, new: Build, x: np.ndarray, sizes: Sizes, rng: np.random.Generator) -> np.ndarray:
    """Draws for the model with more groups. Each gets the effects of the new ones from their prior."""
    wide, grown = np.tile(new.graph.origin, (len(x), 1)), []
    for rv, slot, old in zip(new.terms.model.free_RVs, new.graph.layout, build.graph.layout, strict=True):
        if slot.shape != old.shape and rv.name not in sizes:
            raise Unsupported(f"{rv.name!r} changes its shape with the new data, and the fit has no draws for that.")
        places = slot.of(np.arange(wide.shape[1]))[tuple(map(slice, old.shape))].ravel()
        wide[:, places] = x[:, old.span]
        if rv.name in sizes:
            grown.append((rv, np.setdiff1d(np.arange(slot.span.start, slot.span.stop), places)))
    for rv, places in grown:
        others = [other for other in new.terms.model.free_RVs if other is not rv]
        wide[:, places] = new.graph.draw(others, wide, new.w, rng)[:, places]
    return wide
