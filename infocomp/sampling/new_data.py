"""A PyMC model on other data: held-out rows, or samples from a truth."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors

from infocomp import checks, result
from infocomp.checks import Unsupported
from infocomp.laws.base import Law
from infocomp.numerics.logspace import logsumexp
from infocomp.protocol import Model
from infocomp.result import Groups
from infocomp.sampling.compiled import Build, CompiledModel
from infocomp.sampling.frontends import BambiFrontend
from infocomp.sampling.laws import observed_law
from infocomp.sampling.problem import PyMCProblem
from infocomp.sampling.terms import value_of


def _observe_anew(model: pm.Model, rv: Any, values: np.ndarray) -> Any:
    """Replace a variable whose observations, and so its size, are constants. Returns the holder of the new ones."""
    holder = pytensor.shared(values.astype(rv.dtype))
    dims = model.named_vars_to_dims.pop(rv.name, None)
    model.observed_RVs.remove(rv)
    del (model.values_to_rvs[model.rvs_to_values.pop(rv)], model.rvs_to_transforms[rv], model.named_vars[rv.name])
    resized = change_dist_size(rv, tuple(holder.shape)[: rv.ndim - rv.owner.op.ndim_supp])
    model.register_rv(resized, model.name_of(rv.name), observed=holder, dims=dims)
    return holder


def with_data(compiled: CompiledModel, data: Mapping[Any, Any]) -> CompiledModel:
    """A copy of the model with new values, of any length, for its pm.Data and observed variables, by name."""
    model = cloudpickle.loads(cloudpickle.dumps(compiled.source.model))
    changed = set()
    for name, given in data.items():
        variable = model.named_vars.get(name)
        array = checks.finite(given, f"The new data {name!r}")
        if getattr(variable, "dtype", "float")[0] != "f" and (array != array.astype(variable.dtype)).any():
            raise ValueError(
                f"The model holds {name!r} as {variable.dtype}, which cannot hold the new values. Make it float."
            )
        if variable in model.observed_RVs:
            held = [v for v in ancestors([model.rvs_to_values[variable]]) if isinstance(v, SharedVariable)]
            if not held:
                held = [_observe_anew(model, variable, array)]
            variable = held[0]
        if not isinstance(variable, SharedVariable):
            raise ValueError(f"The new data name {name!r}, which is neither pm.Data nor an observed variable.")
        variable.set_value(array.astype(variable.dtype))
        changed.add(variable)
        for dim, size in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False):
            if isinstance(length := model.dim_lengths.get(dim), SharedVariable):
                length.set_value(size)
    for rv in model.observed_RVs:
        if changed.isdisjoint(ancestors([model.rvs_to_values[rv]])):
            raise ValueError(f"The new data hold no values of the observed variable {rv.name!r}.")
    try:
        new = CompiledModel(model, compiled.potentials)
        new.build.graph.at_origin([new.build.graph.logp[term] for term in new.terms.tempered])
    except (ValueError, AssertionError, IndexError) as error:
        raise ValueError(
            "The new data do not fit the model. Every array with one entry per row must be pm.Data and be given anew. "
            f"PyTensor said: {str(error).splitlines()[0]}"
        ) from None
    return new


def named(compiled: CompiledModel, covariates: Any, response: np.ndarray) -> dict[str, Any]:
    """A truth's covariates and response under the model's names. A bare array goes to the one pm.Data of covariates."""
    model = compiled.source.model
    if len(compiled.terms.tempered) > 1 or not model.observed_RVs or isinstance(compiled.source, BambiFrontend):
        raise Unsupported(
            "A truth can stand in for the data of a PyMC model with one observed variable and no other tempered term."
        )
    if covariates is not None and not isinstance(covariates, Mapping | pd.DataFrame):
        responses = set(ancestors([model.rvs_to_values[model.observed_RVs[0]]]))
        constant = [name for name in compiled.build.labels.constant if model[name] not in responses]
        if len(constant) != 1:
            raise ValueError(f"The truth's covariates must be a dict by the names of the model's pm.Data, {constant}.")
        covariates = {constant[0]: covariates}
    return {**({} if covariates is None else covariates), model.observed_RVs[0].name: response}


class Swapper:
    """One compilation for samples of any size up to that of `example`: unused rows are given zero weight."""

    def __init__(self, compiled: CompiledModel, example: dict[str, Any]) -> None:
        self.compiled = with_data(compiled, example)
        model, terms = self.compiled.source.model, self.compiled.terms
        held = (model.rvs_to_values.get(model[name], model[name]) for name in example)
        self.build = Build(
            self.compiled.source,
            terms,
            [next(v for v in ancestors([one]) if isinstance(v, SharedVariable)) for one in held],
        )
        self.shapes = [np.shape(values) for values in example.values()]

    def problem(self, data: dict[str, Any], n: int) -> PyMCProblem:
        """`data` has the names of the example, in its order."""
        build = self.build.swapped(
            [np.resize(values, shape) for values, shape in zip(data.values(), self.shapes, strict=True)]
        )
        return PyMCProblem(self.compiled, build, 1.0 * (np.arange(build.graph.n) < n))


def fitted_law(problem: Any, fit: Groups, n: int) -> Law:
    """Each draw's law on the first n rows of a `Swapper`'s problem."""
    law = observed_law(problem.build, problem.build.x_of(fit), None)
    return law[:, :n] if len(law.shape) > 1 else law


def _refuse_old_rows(build: Build, given: set[Any]) -> None:
    """Test rows that are as many as the training rows would be scored at the training covariates without an error."""
    lengths = {slot.shape[0] for slot in build.graph.points if slot.shape}
    model = build.terms.model
    responses = ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])
    inside = set(ancestors(build.terms.tempered, blockers=model.free_RVs)).difference(responses)
    for variable in build.terms.data():
        values = value_of(variable)
        per_row = variable in inside and values.ndim and len(values) in lengths and (values != values[0]).any()
        if per_row and variable.name not in given:
            raise ValueError(
                "test_data has no new values for "
                f"{repr(variable.name) if variable.name else 'an array of covariates'}, "
                "which has one entry per row. Hold it in pm.Data and give it too, or pass a model built "
                "on the test data."
            )


def _check_bambi(problem: PyMCProblem, source: BambiFrontend, fit: Groups) -> None:
    """Bambi scores new rows apart from the model that it built, so the two must first agree on the old rows."""
    few = {name: fit[name].to_dataset().isel(draw=slice(2)) for name in ("posterior", "unconstrained")}
    # Only some of them, which also shows a response such as scale(y) that Bambi would transform afresh.
    rows = np.arange(0, problem.record.n, max(2, problem.record.n // 100))
    own = problem.predictive_terms(few, rows)
    with suppress(ValueError, IndexError, AssertionError):
        if np.allclose(source.held_out(few["posterior"], source.given.data.iloc[rows]), own):
            return
    raise Unsupported(
        "Bambi cannot score new rows by this model's likelihood, as for a censored, weighted or scaled response. "
        "Leave test_data out, to compare by leave-one-out."
    )


def held_out(model: CompiledModel, fit: Groups, data: Any) -> np.ndarray:
    """`data` is new values for a model without covariates, new pm.Data by name, a model, or Bambi's data frame."""
    build = model.build
    if isinstance(build.source, BambiFrontend):
        _check_bambi(PyMCProblem(model, build, None), build.source, fit)
        return build.source.held_out(fit["posterior"].to_dataset(), data)
    if isinstance(data, pm.Model):
        build = CompiledModel(data, model.potentials).build
    elif isinstance(data, Mapping | pd.DataFrame):
        # A data frame may have columns that the model does not use.
        given = {name: data[name] for name in data if isinstance(data, Mapping) or name in build.terms.model.named_vars}
        _refuse_old_rows(build, set(given))
        build = with_data(model, given).build
    elif model.predictive(fit).shape:
        raise ValueError("This model has covariates, so test_data must map the names of its pm.Data to new values.")
    else:
        return Model.held_out(model, fit, data)
    ((_, parts),) = PyMCProblem(model, build, None).pointwise_blocks(fit)
    return reduce(np.logaddexp, (logsumexp(part, axis=0) for part in parts)) - np.log(
        result.sample_size(fit, "unconstrained")
    )
