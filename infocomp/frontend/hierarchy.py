"""Tell a model's top-level priors from its group effects, however those are written."""

from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Constant
from pytensor.tensor.math import Dot

from infocomp.frontend.operations import core, is_random, value_ancestors
from infocomp.frontend.structure import bare
from infocomp.frontend.terms import Terms

# Families that are standard if their last parameters have these values.
_STANDARD = {
    **dict.fromkeys(("NormalRV", "StudentTRV", "CauchyRV", "LaplaceRV", "LogisticRV"), (0, 1)),
    "ZeroSumNormalRV": (1, None),
}


def _constant(variable: Any) -> np.ndarray | None:
    arrays = [v for v in value_ancestors([variable]) if v.owner is None]
    return np.asarray(variable.eval(mode="FAST_COMPILE")) if all(isinstance(v, Constant) for v in arrays) else None


def _is_standard(rv: Any) -> bool:
    """Whether it is an array with location 0 and scale 1."""
    wanted = _STANDARD.get(type(core(rv.owner.op)).__name__)
    if not wanted or not rv.ndim:
        return False
    parameters = rv.owner.op.dist_params(rv.owner) if hasattr(rv.owner.op, "dist_params") else rv.owner.inputs
    pairs = zip(parameters[-2:], wanted, strict=True)
    return all(value is None or np.all(_constant(bare(parameter)) == value) for parameter, value in pairs)


def _is_product(node: Any) -> bool:
    op = core(node.op)
    return isinstance(op, scalar.Mul | scalar.TrueDiv | Dot) or type(op).__name__ in ("Einsum", "Dot")


def _non_centred(terms: Terms) -> set[Any]:
    """Standard arrays that are multiplied by a function of other continuous variables, which is their scale."""
    model = terms.model
    standard = {rv for rv in model.free_RVs if _is_standard(rv)}
    scales = {rv for rv in model.free_RVs if rv.dtype.startswith("float")} - standard
    found: set[Any] = set()
    for variable in value_ancestors([*model.basic_RVs, *model.potentials]):
        if variable.owner and not is_random(variable.owner.op) and _is_product(variable.owner):
            factors = [set(value_ancestors([v], model.basic_RVs)) for v in variable.owner.inputs]
            for factor in factors:
                if factor.isdisjoint(scales) and any(other & scales for other in factors):
                    found |= factor & standard
    return found


def top_level(terms: Terms) -> list[Any]:
    """The prior's terms, without those of variables that other variables govern."""
    effects = _non_centred(terms)
    top = [rv for rv in terms.model.free_RVs if terms.parents([rv]) == [rv] and rv not in effects]
    return top + [term for term in terms.prior_potentials if set(terms.parents([term])) <= set(top)]
