"""Read a PyMC model: which terms are prior and which are tempered, and what is known of the prior's mass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.data import MinibatchOp
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.simulator import SimulatorRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i

from infocomp import checks
from infocomp.frontend import operations


@dataclass(frozen=True)
class Terms:
    """A model's log density, split in two."""

    model: pm.Model
    prior_potentials: list[Any]
    # In the order of their names, which is the order of all pointwise values, also in a reopened fit.
    tempered: list[Any]

    @classmethod
    def of(cls, model: pm.Model, potentials: Mapping[str, str] | None) -> "Terms":
        """Split the model, refusing whatever cannot be tempered rightly."""
        roles = _potential_roles(model, potentials)
        terms = cls(
            model,
            [p for p in model.potentials if roles[p.name] == "prior"],
            sorted(
                [*model.observed_RVs, *(p for p in model.potentials if roles[p.name] == "likelihood")],
                key=lambda term: term.name,
            ),
        )
        if not terms.tempered:
            raise ValueError(
                "The model has nothing observed, so there is no likelihood to temper. Give a variable observed=, "
                'or declare a Potential as "likelihood".'
            )
        if not model.free_RVs:
            raise ValueError("The model has no free variables. For fixed distributions use ic.Candidates.")
        terms._refuse_unsupported()
        return terms

    def _refuse_unsupported(self) -> None:
        model = self.model
        for term in self.tempered:
            graph = ancestors([term, model.rvs_to_values.get(term, term)])
            if any(v.owner and isinstance(v.owner.op, MinibatchOp | MinibatchRandomVariable) for v in graph):
                raise ValueError(
                    f"{term.name!r} uses pm.Minibatch or total_size, which make the likelihood a noisy or rescaled "
                    "stand-in. Pass the full data, and use data_weights= to weight it."
                )
        for rv in model.observed_RVs:
            op = rv.owner.op
            if isinstance(op, PartialObservedRV) and op.ndim_supp > 0:
                raise ValueError(
                    f"{rv.name!r} is multivariate with missing entries. PyMC puts the density of the imputed values "
                    "inside the observed term, so they would be tempered too. Model the observed entries alone."
                )
            if isinstance(op, SimulatorRV):
                raise ValueError(f"{rv.name!r} is a Simulator, whose likelihood is random and has no fixed value.")
            joint = [free.name for free in model.free_RVs if free.owner is rv.owner]
            if joint and not isinstance(op, PartialObservedRV):
                raise ValueError(
                    f"{rv.name!r} and the free variable {joint[0]!r} share one log density, as after marginalizing a "
                    "variable that feeds both. Its likelihood cannot be tempered apart from the prior. Keep that "
                    "variable in the model."
                )
            if "ICARRV" in self.op_names(rv) or "CARRV" in self.op_names(rv) - operations.names_of(op):
                raise ValueError(
                    f"{rv.name!r} is an observed ICAR, or has a CAR inside it. PyMC's log density for it is not "
                    "normalised, so it is no likelihood. Use CAR by itself, or MvNormal."
                )

    def own_ops(self, rv: Any) -> list[Any]:
        """The random ops that make up one variable's distribution, such as a mixture and its components."""
        others = set(self.model.basic_RVs) - {rv}
        nodes = (v.owner for v in ancestors([rv], blockers=others) if v.owner and v not in others)
        ops = [node.op for node in nodes if operations.is_random(node.op)]
        return ops + [op.base_rv_op for op in ops if hasattr(op, "base_rv_op")]

    def op_names(self, rv: Any) -> set[str]:
        return set().union(*map(operations.names_of, self.own_ops(rv)))

    def verified(self, rv: Any) -> bool:
        """Whether a variable's distribution is made of known ones."""
        return all(map(operations.is_verified, self.own_ops(rv)))

    def parents(self, variables: Iterable[Any]) -> list[Any]:
        """The free variables among these and behind them, in the model's order."""
        found = set(ancestors(list(variables), blockers=self.model.observed_RVs))
        return [rv for rv in self.model.free_RVs if rv in found]

    @property
    def prior(self) -> list[Any]:
        """The terms that are not tempered."""
        return [*self.model.free_RVs, *self.prior_potentials]

    @property
    def flat(self) -> list[Any]:
        """Variables with a flat prior."""
        return [rv for rv in self.model.free_RVs if self.op_names(rv) & operations.IMPROPER]

    @property
    def unnormalised(self) -> list[Any]:
        """Variables whose term may not integrate to one, or whose forward draws do not follow it."""

        def suspect(rv: Any) -> bool:
            plain = self.verified(rv) and operations.keeps_mass(rv, self.model.rvs_to_transforms[rv])
            return not plain or not set(ancestors([rv])).isdisjoint(self.model.observed_RVs)

        return [rv for rv in self.model.free_RVs if suspect(rv)]

    @property
    def prior_uses_data(self) -> str:
        """A note if the observed values, held in pm.Data, also enter the prior."""
        values = [self.model.rvs_to_values[rv] for rv in self.model.observed_RVs]
        held = {v for v in ancestors(values) if isinstance(v, SharedVariable)}
        shapes = [v for v in ancestors(self.prior) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
        blockers = [*shapes, *self.model.observed_RVs]
        used = not held.isdisjoint(ancestors(self.prior, blockers=blockers))
        return "The prior is a function of the observed data." if used else ""

    def data(self) -> list[Any]:
        """Every array of data or constants in the model."""
        model = self.model
        roots = [*model.basic_RVs, *model.potentials, *model.deterministics]
        roots += [model.rvs_to_values[rv] for rv in model.observed_RVs]
        return [v for v in ancestors(roots) if isinstance(v, Constant | SharedVariable) and hasattr(v.type, "dtype")]

    def refuse_missing_data(self) -> None:
        """Name the array that holds NaN, which would otherwise only show as a failure to start."""
        for variable in self.data():
            value = np.asarray(value_of(variable))
            if value.dtype.kind == "f" and value.ndim:
                name = (
                    f"pm.Data {variable.name!r}" if variable.name else f"An array of shape {value.shape} in the model"
                )
                checks.refuse_missing(
                    np.isnan(value).ravel(), name, " PyMC imputes NaN only in an array passed as observed=."
                )

    def __str__(self) -> str:
        def names(variables: list[Any]) -> str:
            return ", ".join(v.name + " (Potential)" * (v in self.model.potentials) for v in variables)

        return f"prior:    {names(self.prior)}\ntempered: {names(self.tempered)}"


def is_discrete(rv: Any) -> bool:
    """Whether a variable has only masses. A count stays one when a float bound censors it."""
    censored = "CensoredRV" in operations.names_of(rv.owner.op)
    return not rv.dtype.startswith("float") or (censored and is_discrete(rv.owner.inputs[0]))


def value_of(variable: Any) -> np.ndarray:
    """The current value of a constant or of pm.Data."""
    return variable.get_value(borrow=True) if isinstance(variable, SharedVariable) else variable.data


def add_loss(name: str, pointwise: Any, observed: np.ndarray | None, dims: Any) -> Any:
    """A Potential that is known to be a loss on the responses `observed`."""
    if not isinstance(name, str) or not isinstance(pointwise, Variable):
        raise TypeError("ic.loss takes a name, and then a PyTensor expression in the model's variables.")
    if pm.Model.get_context(error_if_none=False) is None:
        raise TypeError("ic.loss must be called inside a `with pm.Model():` block.")
    term = pm.Potential(name, -pointwise, dims=dims)
    term.tag.infocomp_loss = observed
    return term


def is_loss(term: Any) -> bool:
    """Whether `ic.loss` made this Potential."""
    return hasattr(term.tag, "infocomp_loss")


def _potential_roles(model: pm.Model, declared: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(declared, Mapping | None):
        raise TypeError('potentials must map each Potential\'s name to "prior" or "likelihood".')
    names = [p.name for p in model.potentials]
    roles = {p.name: "likelihood" for p in model.potentials if is_loss(p)} | dict(declared or {})
    for name, role in roles.items():
        if name not in names:
            raise ValueError(f"potentials names {name!r}, but the model's Potentials are {names}.")
        checks.choice(role, f"potentials[{name!r}]", ["prior", "likelihood"])
    if len(roles) < len(names):
        entries = ", ".join(f'"{name}": "{roles.get(name, "prior or likelihood")}"' for name in names)
        raise ValueError(
            "A Potential may belong to the prior or to the likelihood, and only the likelihood is tempered. "
            f"Say which, by filling in potentials={{{entries}}}"
        )
    return roles
