"""Tell what a user has passed as a model or as a distribution. PyMC is imported only if it is one of PyMC's."""

import sys
from collections.abc import Mapping
from typing import Any

from infocomp.core.model import Model
from infocomp.laws.base import Law


def resolve(model: Any, potentials: Mapping[str, str] | None = None) -> Model:
    """An infocomp class as it is; a PyMC or Bambi model, or the one in the `with` block, compiled."""
    if isinstance(model, Model):
        same = isinstance(potentials, Mapping) and potentials == getattr(model, "potentials", None)
        if potentials is not None and not same:
            raise ValueError("potentials applies to a PyMC model that is not compiled yet. Pass it to ic.compile.")
        return model
    # Such a model cannot exist before its library is imported, so nothing is imported to check.
    libraries = tuple(sys.modules[name].Model for name in ("pymc", "bambi") if name in sys.modules)
    if model is None and (model := model_in_context()) is None:
        raise TypeError("No model was given, and the call is not inside a `with pm.Model():` block.")
    if not isinstance(model, libraries):
        raise TypeError(
            "model must be a PyMC or Bambi model, or one of infocomp's classes such as ic.Candidates([...]), "
            f"not {'the class ' + model.__name__ + ' itself' if isinstance(model, type) else type(model).__name__}."
        )
    from infocomp.frontend.compiled import CompiledModel

    return CompiledModel(model, potentials)


def model_in_context() -> Any:
    """The model of the enclosing `with` block, or None."""
    return sys.modules["pymc"].Model.get_context(error_if_none=False) if "pymc" in sys.modules else None


def as_law(value: Any, name: str = "A distribution") -> Law:
    """A SciPy or PyMC distribution, a probability vector, a predictive, or any object with a log density."""
    from infocomp.laws.families import law_of

    if "pytensor" in sys.modules and isinstance(value, sys.modules["pytensor"].graph.basic.Variable):
        from infocomp.frontend.families import standalone_law

        value = standalone_law(value)
    return law_of(value, name)
