"""Turn whatever a user passes as `model` into a `Model`."""

import json
import sys
from collections.abc import Mapping
from typing import Any

import xarray as xr

from infocomp import result
from infocomp.checks import Unsupported
from infocomp.protocol import Model, Problem


def resolve(model: Any, potentials: Mapping[str, str] | None = None) -> Model:
    """An infocomp class as it is; a PyMC or Bambi model, or the one in the `with` block, compiled."""
    if isinstance(model, Model):
        if potentials is not None and not (
            isinstance(potentials, Mapping) and potentials == getattr(model, "potentials", 0)
        ):
            raise ValueError("potentials applies to a PyMC model that is not compiled yet. Pass it to ic.compile.")
        return model
    # Such a model cannot exist before its library is imported, so nothing is imported to check.
    libraries = tuple(sys.modules[name].Model for name in ("pymc", "bambi") if name in sys.modules)
    if model is None and "pymc" in sys.modules:
        model = sys.modules["pymc"].Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError("No model was given, and the call is not inside a `with pm.Model():` block.")
    if not isinstance(model, libraries):
        raise TypeError(
            "model must be a PyMC or Bambi model, or one of infocomp's classes such as ic.Candidates([...]), "
            f"not {'the class ' + model.__name__ + ' itself' if isinstance(model, type) else type(model).__name__}."
        )
    from infocomp.sampling.compiled import CompiledModel

    return CompiledModel(model, potentials)


def model_of(fit: xr.DataTree, model: Any) -> Model:
    """The model that made `fit`, with its Potentials in the roles that they had then."""
    resolved = resolve(model, None if isinstance(model, Model) else json.loads(fit.attrs.get("potentials", "null")))
    if resolved.name != fit.attrs["model"]:
        raise ValueError(f"The fit is not of this model: it was made by {fit.attrs['model']}, not {resolved.name}.")
    if "lam" not in fit["complexity"].dims:
        result.need(fit, "posterior", "information", *resolved.reads)
    return resolved


def problem_of(fit: xr.DataTree, model: Any, data: Any = None) -> Problem:
    """The model with the very data that `fit` saw."""
    resolved = model_of(fit, model)
    if data is None or resolved.holds_data:
        problem = resolved.recall(fit)
    else:
        problem = resolved.given(data, result.weights_of(fit) if fit.attrs["weights_fingerprint"] else None)
    if problem.record.fingerprint != fit.attrs["fingerprint"]:
        raise ValueError("The data differ from those that the fit was made on. Restore them, or fit again.")
    return problem


def need_pointwise(no_pointwise: str, n: int, what: str) -> None:
    """Refuse a method that works point by point on a model that has no separate points."""
    if no_pointwise or n < 2:
        raise Unsupported(
            f"{what} needs pointwise terms, one per observation, but {no_pointwise or 'the model'} gives a single "
            "term. A time series or multivariate likelihood can be written as one conditional per point."
        )
