"""Score a PyMC or Bambi fit on data that it has not seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors

from infocomp import checks, result
from infocomp.numerics.logspace import blocks, logsumexp
from infocomp.protocol import Model
from infocomp.result import Groups
from infocomp.sampling.compiled import Build, CompiledModel
from infocomp.sampling.frontends import BambiFrontend
from infocomp.sampling.graph import joined


def _with_new_data(build: Build, data: Mapping[str, Any]) -> Any:
    """The pointwise log-likelihood with pm.Data and observed values replaced. The model itself is not touched."""
    model, graph = build.terms.model, build.graph
    shared, values = {}, {}
    for name, given in data.items():
        variable, array = model.named_vars.get(name), checks.finite(given, f"test_data[{name!r}]")
        if variable in model.observed_RVs:
            values[variable] = variable.type.clone(shape=array.shape).filter_variable(array.astype(variable.dtype))
        elif isinstance(variable, SharedVariable):
            shared[variable] = array.astype(variable.dtype)
        else:
            raise ValueError(f"test_data names {name!r}, which is neither pm.Data nor an observed variable.")
        for dim, size in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False):
            if isinstance(length := model.dim_lengths.get(dim), SharedVariable):
                shared[length] = np.asarray(size, dtype=length.dtype)
    for rv in model.observed_RVs:
        if rv not in values and shared.keys().isdisjoint(ancestors([model.rvs_to_values[rv]])):
            raise ValueError(f"test_data holds no new values of the observed variable {rv.name!r}.")
    terms = graph.logp | dict(zip(values, graph.logp_at(values) if values else [], strict=True))
    try:
        return build.native(graph.centred([joined([terms[t] for t in build.terms.tempered])], shared)[0])
    except (ValueError, AssertionError, IndexError) as error:
        raise ValueError(
            "test_data does not fit the model. It needs every array that has one entry per row, each held in "
            f"pm.Data, or pass a model built on the test data. PyTensor said: {str(error).splitlines()[0]}"
        ) from None


def held_out(model: CompiledModel, fit: Groups, data: Any) -> np.ndarray:
    """`data` is new values for a model without covariates, new pm.Data by name, a model, or Bambi's data frame."""
    build = model.build
    if isinstance(build.source, BambiFrontend):
        tree = xr.DataTree.from_dict({"posterior": fit["posterior"].to_dataset()})  # type: ignore[operator]
        values = result.flat_points(build.source.given.compute_log_likelihood(tree, data, inplace=False)["log_likelihood"], 2)
        return logsumexp(values.reshape(-1, values.shape[-1]), axis=0) - np.log(values[..., 0].size)
    if isinstance(data, pm.Model):
        build = CompiledModel(data, model.potentials).build
        native, which = build.target.native, 1
    elif isinstance(data, Mapping | pd.DataFrame):
        native, which = _with_new_data(build, dict(data)), 0
    elif model.predictive(fit).shape:
        raise ValueError("This model has covariates, so test_data must map the names of its pm.Data to new values.")
    else:
        return Model.held_out(model, fit, data)
    x = build.x_of(fit)
    parts = [logsumexp(native(x[rows], build.w, 2, which), axis=0) for rows in blocks(len(x), native.sizes[which], 1 << 23)]
    return logsumexp(np.array(parts), axis=0) - np.log(len(x))
