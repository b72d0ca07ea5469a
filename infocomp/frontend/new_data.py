"""A copy of a PyMC model on other data. The user's own model is never changed."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.model.fgraph import ModelFreeRV, ModelObservedRV, fgraph_from_model, model_from_fgraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph
from pytensor.graph.traversal import ancestors

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.frontend.build import Build
from infocomp.frontend.source import Source
from infocomp.frontend.structure import bare

type Sizes = dict[str, tuple[int, ...]]


def holder(model: pm.Model, name: Any) -> Any:
    """The pm.Data of this name, or the one that holds this observed variable's very values; None if there is none."""
    variable = model.named_vars.get(name)
    if variable in model.observed_RVs:
        variable = bare(model.rvs_to_values[variable])
    return variable if isinstance(variable, SharedVariable) else None


def sources(model: pm.Model, variable: Any) -> list[Any]:
    """The arrays in pm.Data from which an observed variable's values are computed."""
    behind = ancestors([model.rvs_to_values.get(variable, variable)])
    return [v for v in behind if isinstance(v, SharedVariable) and getattr(v, "ndim", -1) >= min(1, variable.ndim)]


def is_given(model: pm.Model, variable: Any, names: Container[str]) -> bool:
    """Whether new data name a variable, or all the pm.Data behind its observed values."""
    held = sources(model, variable)
    return variable.name in names or (bool(held) and all(v.name in names for v in held))


def view_of(model: pm.Model, **attributes: Any) -> pm.Model:
    """A model with the very same variables, and some other attributes."""
    view = object.__new__(type(model))
    vars(view).update(vars(model), **attributes)
    return view


def _copied(model: pm.Model, observed: Mapping[str, np.ndarray], sizes: Sizes) -> pm.Model:
    """As `model.copy()`, with the `observed` values held anew and with other `sizes` of some free variables."""
    # PyMC refuses to copy initial values, so they are hidden from it and set again.
    graph = fgraph_from_model(view_of(model, rvs_to_initial_values={}))[0]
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


def numbers_for(model: pm.Model, name: Any, given: Any) -> np.ndarray:
    """New values of a variable, if it can hold them."""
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
    arrays = {name: numbers_for(old, name, given) for name, given in data.items()}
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
        # A model with a name puts that before the names of its variables.
        given = {model.name_for(str(name)) if model.name_for(str(name)) in known else name: data[name] for name in data}
        return {name: given[name] for name in given if name in known or (isinstance(data, Mapping) and not shared)}
    names = [v.name for v in covariates(build, build.terms.tempered) if isinstance(v, SharedVariable)]
    if not names and not shared:
        raise Unsupported("This model holds no covariates in pm.Data, so data= does not apply.")
    if len(names) > 1:
        raise ValueError(f"The covariates must be a dict by the names of the model's pm.Data, {names}.")
    return dict.fromkeys(names, data)
