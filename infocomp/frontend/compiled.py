"""A PyMC or Bambi model as a `Model`: compiled once, then solved for any λ and any weights."""

from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm

from infocomp.checks import Unsupported
from infocomp.core.model import Model, Problem
from infocomp.core.origin import Origin, Settings, other_model
from infocomp.frontend import identity, new_data
from infocomp.frontend.build import Build
from infocomp.frontend.grid import ModelGrid
from infocomp.frontend.new_groups import refuse_unseen_groups
from infocomp.frontend.posterior import SampledPosterior
from infocomp.frontend.problem import SampledProblem
from infocomp.frontend.source import Source


class CompiledModel(Model):
    """A PyMC or Bambi model, split into prior and tempered terms. Made by `ic.compile`."""

    name = "a PyMC model"
    posterior_type = SampledPosterior
    holds_data = True
    source: Source

    def __init__(self, model: Any, potentials: Mapping[str, str] | None = None) -> None:
        self.is_bambi = not isinstance(model, pm.Model)
        if self.is_bambi:
            from infocomp.frontend.bambi import BambiPosterior, BambiSource

            self.source, self.posterior_type = BambiSource(model), BambiPosterior
        else:
            self.source = Source(model)
        if isinstance(potentials, Mapping | None):
            potentials = {**self.source.potentials, **(potentials or {})}
        self.potentials = potentials
        self._build = Build(self.source, potentials)

    @property
    def build(self) -> Build:
        """The compiled parts, for the model's current data."""
        if self._build.stale:
            self._build = Build(self.source, self.potentials)
        return self._build

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code cannot be pickled, so another process compiles the model anew."""
        return _unpickled, (self.source.pickled(), self.potentials)

    def __repr__(self) -> str:
        return f"Compiled model\n{self._build.terms}"

    def given(self, data: Any, data_weights: Any = None, nan_policy: str = "raise") -> Problem:
        if data is not None:
            raise TypeError("A PyMC or Bambi model holds its own data, so data must be None. Options are keyword-only.")
        if nan_policy != "raise":
            raise ValueError("nan_policy is for infocomp's own classes; PyMC imputes NaN in observed=.")
        weights, own = self.build.labels.weights(data_weights), self.source.weights
        return SampledProblem(self, self.build, own if weights is None else weights * (1 if own is None else own))

    def settings(self) -> Settings:
        build = self.build
        return {"variables": build.signature, "potentials": self.potentials, "probe": build.probe} | dict(
            build.structure.settings()
        )

    def bound(self, origin: Origin) -> Model:
        """The structure decides where it can. A model that is written differently must have the same log densities."""
        stored, build = origin.settings, self.build
        if stored.get("variables", build.signature) != build.signature:
            if not self.is_bambi and (reordered := identity.in_stored_order(build, stored["variables"])):
                return CompiledModel(reordered, self.potentials).bound(origin)
            raise other_model(f"its variables are {stored['variables']}, the model's {build.signature}.")
        new_rows = build.structure.new_rows(stored)
        # Bambi centres a model on its own rows, so the draws of one mean something else in another.
        if new_rows and self.is_bambi:
            raise other_model("it is built on other rows. Pass the fit's own model, and new rows as data=.")
        if new_rows is None and not identity.on_stored_rows(build, origin).matches(stored):
            raise other_model(
                "their log densities differ. If only the rows do, hold them in pm.Data and give them as data=."
            )
        if new_rows is not False:
            refuse_unseen_groups(build)
        return self

    def recall(self, origin: Origin, data: Any = None) -> Problem:
        if self.build.structure.new_rows(origin.settings) is not False and not self.build.matches(origin.settings):
            raise other_model("their log densities differ. If you called pm.set_data, restore the data or fit again.")
        return SampledProblem(self, self.build, origin.weights())

    def _named(self, covariates: Any, response: np.ndarray) -> dict[str, Any]:
        observed = self.source.model.observed_RVs
        if len(self.build.terms.tempered) > 1 or not observed or self.is_bambi:
            raise Unsupported(
                "A truth can stand in only for the data of a PyMC model with one observed variable and no other term."
            )
        return ({} if covariates is None else new_data.by_name(self.build, covariates, True)) | {
            observed[0].name: response
        }

    def observing(self, covariates: Any, response: np.ndarray) -> "CompiledModel":
        return CompiledModel(
            new_data.with_data(self.build, self._named(covariates, response)).terms.model, self.potentials
        )

    def swapper(self, covariates: Any, response: np.ndarray) -> Callable[[Any, np.ndarray], Problem]:
        example, other = self._named(covariates, response), self.observing(covariates, response)
        build = Build(other.source, self.potentials, [new_data.holder(other.source.model, name) for name in example])
        # Over the many fits of a study, machine code repays its compilation in the climbs alone.
        build.target = build.target.but(density=build.target.native)

        def problem(covariates: Any, response: np.ndarray) -> Problem:
            """Rows beyond those given repeat them, with no weight."""
            given = self._named(covariates, response)
            swapped = build.swapped([np.resize(given[name], np.shape(v)) for name, v in example.items()], len(response))
            return SampledProblem(other, swapped, 1.0 * (np.arange(build.graph.n) < len(response)))

        return problem

    def grid(self, grids: dict[str, Any], previous: ModelGrid | None) -> ModelGrid:
        """A net's points and their prior, made anew if the model's data have changed."""
        return previous if previous and previous.build is self.build else ModelGrid(self.build, grids)


def _unpickled(model: bytes, potentials: Mapping[str, str] | None) -> CompiledModel:
    return CompiledModel(cloudpickle.loads(model), potentials)
