"""A copy of a PyMC model on other data, with more groups if the data name any that the model has not seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.model.fgraph import ModelFreeRV, ModelObservedRV, fgraph_from_model, model_from_fgraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.frontend.build import Build
from infocomp.frontend.source import Source
from infocomp.frontend.terms import value_of

type Sizes = dict[str, tuple[int, ...]]


def holder(model: pm.Model, name: Any) -> Any:
    """The pm.Data of this name, or the one that holds this observed variable's values; None if there is none."""
    variable = model.named_vars.get(name)
    found = ancestors([model.rvs_to_values[variable]]) if variable in model.observed_RVs else [variable]
    return next((v for v in found if isinstance(v, SharedVariable)), None)


def _copied(model: pm.Model, observed: Mapping[str, np.ndarray], sizes: Sizes) -> pm.Model:
    """As `model.copy()`, with the `observed` values held anew and with other `sizes` of some free variables."""
    # PyMC refuses to copy initial values, so they are hidden from it and set again.
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values={})
    graph = fgraph_from_model(bare)[0]
    new: dict[Any, Any] = {}
    for node in graph.toposort():
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, ModelObservedRV) and node.op.name in observed:
            rv = inputs[0]
            values = pytensor.shared(observed[node.op.name].astype(rv.dtype))
            inputs = [change_dist_size(rv, tuple(values.shape)[: rv.ndim - rv.owner.op.ndim_supp]), values]
        elif isinstance(node.op, ModelFreeRV) and node.op.name in sizes:
            value = inputs[1].type.clone(shape=[None] * inputs[1].ndim)(inputs[1].name)
            inputs = [change_dist_size(inputs[0], sizes[node.op.name]), value]
        new.update(zip(node.outputs, node.clone_with_new_inputs(inputs, strict=False).outputs, strict=True))
    changed = FunctionGraph(outputs=[new[output] for output in graph.outputs], clone=False)
    with checks.borrowed("pymc", "the coords that it attaches to a model's graph"):
        changed._coords, changed._dim_lengths = graph._coords, graph._dim_lengths
    copy = model_from_fgraph(changed, mutate_fgraph=True)
    copy.check_bounds = model.check_bounds
    order = {rv.name: i for i, rv in enumerate(model.free_RVs)}
    copy.free_RVs.sort(key=lambda rv: order[rv.name])
    for rv, start in model.rvs_to_initial_values.items():
        if rv.name not in sizes and not isinstance(start, pytensor.graph.Variable):
            copy.set_initval(copy[rv.name], start)
    for potential in model.potentials:
        vars(copy[potential.name].tag).update(vars(potential.tag))
    return copy


def _numbers(model: pm.Model, name: Any, given: Any) -> np.ndarray:
    variable = model.named_vars.get(name)
    if variable not in model.observed_RVs and holder(model, name) is None:
        raise ValueError(f"The new data name {name!r}, which is neither pm.Data nor an observed variable.")
    array = checks.finite(given, f"The new data {name!r}")
    if variable.dtype[0] != "f" and (array != array.astype(variable.dtype)).any():
        raise ValueError(
            f"The model holds {name!r} as {variable.dtype}, which cannot hold the new values. Make it float."
        )
    if array.ndim != variable.ndim or not array.size:
        raise ValueError(f"The new data {name!r} have shape {array.shape}, but need {variable.ndim} axes and a row.")
    return array


def with_data(build: Build, data: Mapping[Any, Any], sizes: Sizes | None = None) -> Build:
    """With new values, of any length, for pm.Data and observed variables, by name."""
    old = build.terms.model
    arrays = {name: _numbers(old, name, given) for name, given in data.items()}
    try:
        model = _copied(old, {name: v for name, v in arrays.items() if holder(old, name) is None}, sizes or {})
        for name, array in arrays.items():
            holder(model, name).set_value(array.astype(holder(model, name).dtype))
            for dim, size in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False):
                if isinstance(length := model.dim_lengths.get(dim), SharedVariable):
                    length.set_value(size)
        new = Build(Source(model), build.potentials)
        new.graph.evaluate([new.graph.logp[term] for term in new.terms.tempered])
    except (ValueError, AssertionError, IndexError) as error:
        raise ValueError(
            "The new data do not fit the model. Every array with one entry per row, or per group if there are new "
            f"groups, must be pm.Data and be given anew. PyTensor said: {str(error).splitlines()[0]}"
        ) from None
    return new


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


def _coded(build: Build, name: str, labels: Any) -> Any:
    """Labels of groups as their places among the model's coords, and unseen ones as the places after those."""
    if np.ndim(labels) != 1 or pd.api.types.is_numeric_dtype(pd.Series(labels).astype(object).infer_objects()):
        return labels
    for _, count, rvs in _lookups(build, [holder(build.terms.model, name)]):
        for dim in (dim for rv in rvs for dim in build.labels.dims.get(rv.name, ())):
            if len(known := np.asarray(build.labels.coords.get(dim, ()))) == count:
                checks.refuse_missing(np.asarray(pd.isna(labels)), f"The new data {name!r}")
                return pd.factorize(np.r_[known.astype(str), np.asarray(labels).astype(str)])[0][count:]
    return labels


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


def covariates(build: Build, terms: list[Any]) -> list[Any]:
    """The arrays behind some tempered terms that have one entry per row."""
    model, structure = build.terms.model, build.structure
    inside = set(ancestors(terms, blockers=model.free_RVs))
    inside.difference_update(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    return [
        v for v, by_row in zip(structure.leaves, structure.by_row, strict=True) if by_row and v.ndim and v in inside
    ]


def by_name(build: Build, data: Any, shared: bool = False) -> dict[Any, Any]:
    """A user's new data. A bare array goes to the one pm.Data of covariates, and a table may have further columns."""
    model = build.terms.model
    if isinstance(data, Mapping | pd.DataFrame):
        known = {variable.name for variable in [*model.observed_RVs, *model.data_vars]}
        return {name: data[name] for name in data if name in known or (isinstance(data, Mapping) and not shared)}
    names = [v.name for v in covariates(build, build.terms.tempered) if isinstance(v, SharedVariable)]
    if not names and not shared:
        raise Unsupported("This model holds no covariates in pm.Data, so data= does not apply.")
    if len(names) > 1:
        raise ValueError(f"The covariates must be a dict by the names of the model's pm.Data, {names}.")
    return dict.fromkeys(names, data)


def at_rows(
    build: Build, x: np.ndarray, data: Mapping[Any, Any], terms: list[Any], rng: np.random.Generator
) -> tuple[Build, np.ndarray]:
    """The model with some terms on new rows, and draws `x` for it. Each draw gets new groups from their prior."""
    model = build.terms.model
    checks.same_order(**{str(name): values for name, values in data.items()})
    arrays = {name: _numbers(model, name, _coded(build, name, given)) for name, given in data.items()}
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
    new = with_data(build, arrays, sizes)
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
    return new, wide


def same_on_shared_rows(build: Build, other: Build) -> bool:
    """Whether a model that is written differently has the same prior, and the same likelihood of this one's rows."""

    def arrays(one: Build) -> list[Any]:
        found = sorted(covariates(one, one.terms.tempered), key=lambda variable: value_of(variable).shape[1:])
        return [
            *found,
            *(one.terms.model.rvs_to_values[rv] for rv in one.terms.tempered if rv not in one.terms.model.potentials),
        ]

    ours, theirs = build.graph.evaluate(arrays(build)), other.graph.evaluate(arrays(other))
    if [a.shape[1:] for a in ours] != [b.shape[1:] for b in theirs] or len(build.graph.logp) != len(other.graph.logp):
        return False
    rows = {v: np.resize(a, b.shape).astype(v.dtype) for v, a, b in zip(arrays(other), ours, theirs, strict=True)}
    replaced = {v: v.type.filter_variable(pytensor.tensor.constant(values)) for v, values in rows.items()}
    densities = graph_replace(list(other.graph.logp.values()), replaced, strict=False)
    for x in build.probe_points:
        own = build.graph.evaluate(list(build.graph.logp.values()), x, lenient=True)
        for a, b in zip(own, other.graph.evaluate(densities, x, lenient=True), strict=True):
            if not np.allclose(a.ravel()[: b.size], b.ravel()[: a.size], rtol=1e-6, equal_nan=True):
                return False
    return True
