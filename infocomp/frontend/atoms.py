"""Atoms: single values of a continuous variable that hold mass, as at a censoring bound or a hurdle's zero."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.traversal import ancestors

from infocomp.frontend.graph import Graph
from infocomp.frontend.operations import CUSTOM, ROUNDINGS, core, inner_outputs, is_random, is_verified, names_of
from infocomp.frontend.terms import Terms

WITH_ATOMS = {"CensoredRV", "DiracDeltaRV", "_HurdleRV"}
# Each of these maps a whole interval to one value.
FLATTENING = (scalar.Clip, scalar.Maximum, scalar.Minimum, *ROUNDINGS)
# A log density is continuous at a value if the next float on one side agrees with it this closely.
CONTINUOUS = 1e-4
# A density beside an atom is negligible this many nats below the atom's mass.
NEGLIGIBLE = 20


def _makes_atoms(op: Any) -> bool:
    """A `CustomDist` shows in its inner graph what it does to its draws."""
    if not names_of(op) & CUSTOM:
        return bool(names_of(op) & WITH_ATOMS)
    for variable in ancestors(inner_outputs(op)):
        if variable.owner and isinstance(core(variable.owner.op), FLATTENING):
            if any(v.owner and is_random(v.owner.op) for v in ancestors([variable])):
                return True
        elif variable.owner and is_random(variable.owner.op) and _makes_atoms(variable.owner.op):
            return True
    return False


def refuse_free_atoms(terms: Terms) -> None:
    """A sampler that moves continuously never lands on an atom, so it would leave that mass out."""
    for rv in terms.model.free_RVs:
        if rv.dtype.startswith("float") and any(map(_makes_atoms, terms.own_ops(rv))):
            if (name := rv.name.removesuffix("_unobserved")) != rv.name:
                raise ValueError(
                    f"{name!r} has missing values. PyMC would impute them without the point masses of its censoring "
                    "or hurdle, which biases the fit. Leave the rows with NaN out."
                )
            raise ValueError(
                f"The free variable {name!r} has point masses among continuous values, as a Censored, a hurdle or a "
                "DiracDelta has, and no sampler lands on those. Write it as a Deterministic: a clipped variable, or a "
                "Bernoulli times a continuous one."
            )


def atom_rows(graph: Graph, rv: Any, observed: np.ndarray) -> np.ndarray:
    """Which observations of a continuous variable are scored by a mass. The log density jumps on both their sides."""
    ops = graph.terms.own_ops(rv)
    if getattr(rv.owner.op, "ndim_supp", 0) or all(is_verified(op) and not _makes_atoms(op) for op in ops):
        return np.zeros(0, dtype=bool)
    y, kind = observed.astype(rv.dtype), graph.terms.model.rvs_to_values[rv].type
    if "CensoredRV" in names_of(rv.owner.op) and sum(map(_makes_atoms, ops)) == 1:
        # Here a mass can equal the density beside it, as in an exponential tail.
        lower, upper = graph.evaluate(graph.terms.model.replace_rvs_by_values(rv.owner.inputs[1:]))
        return np.ravel((y == lower) | (y == upper))
    values = (y, np.nextafter(y, -np.inf), np.nextafter(y, np.inf))
    densities = [graph.logp_at({rv: kind.filter_variable(pt.constant(value))})[0] for value in values]
    function = graph.interpreted(densities, lenient=True)
    at, below, above = np.swapaxes([function(x) for x in graph.probe_points[:2]], 0, 1)
    jumps = [~np.isclose(at, side, rtol=CONTINUOUS, atol=CONTINUOUS) for side in (below, above)]
    atoms = jumps[0] & jumps[1] & np.isfinite(at)
    summed = {"MixtureRV", "DiracDeltaRV"} <= set().union(*map(names_of, ops))
    if summed and (atoms & (np.fmax(below, above) > at - NEGLIGIBLE)).any():
        raise ValueError(
            f"{rv.name!r} is a mixture with a DiracDelta, and some of its values lie on that point. PyMC adds the "
            "point's mass to the other components' density there, which is no likelihood. Use a hurdle distribution, "
            "or a Bernoulli for the point and a density for the other rows."
        )
    return atoms.any(axis=0).ravel()
