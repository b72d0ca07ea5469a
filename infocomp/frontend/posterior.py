"""The posterior of a PyMC or Bambi model: draws on the sampler's scale, from which all else is computed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from infocomp import checks
from infocomp.core.arrays import Draws
from infocomp.core.model import BLOCK, Binding, Posterior
from infocomp.core.origin import other_model
from infocomp.core.run import Run
from infocomp.frontend import new_data
from infocomp.frontend.build import Build
from infocomp.frontend.families import known_law
from infocomp.frontend.hierarchy import top_level
from infocomp.frontend.identity import same_on_shared_rows
from infocomp.frontend.laws import observed_law, observed_variable
from infocomp.frontend.new_groups import refuse_unseen_groups
from infocomp.frontend.new_rows import at_rows
from infocomp.frontend.source import Source
from infocomp.laws.base import Law
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import logsumexp

# The prior's density is estimated from this many draws, or is averaged over this many draws of its parents.
PRIOR_DRAWS, PARENT_DRAWS = 20_000, 4000


@dataclass(eq=False, kw_only=True)
class SampledPosterior(Posterior[Any, Any]):
    # What its laws are of, if not the model's own rows and its one observed variable.
    new_rows: Any = None
    var_name: str | None = None
    requires = ("unconstrained",)

    @property
    def x(self) -> np.ndarray:
        assert self.unconstrained is not None
        return self.unconstrained

    @property
    def build(self) -> Build:
        """On the model's current rows; `problem.build` is on the fit's own."""
        return self.model.build if isinstance(self.source, Binding) else self.problem.build

    def names(self, derived: bool = True) -> list[str]:
        names = [name for name in self.draws if name in self.build.variables] or self.problem.variable_names()
        functions = {v.name for v in self.build.terms.model.deterministics} - self.build.source.coefficients
        return [name for name in names if derived or name not in functions]

    def variables(self, names: Sequence[str] | None = None) -> Draws:
        return self.draws if self.draws.values else self.problem.build.draws(self.x, self.draws.chains, names)

    def coordinates(self) -> np.ndarray:
        return self.x[:, self.problem.build.target.free]

    def aimed(self, var_name: str | None, data: Any, rng: np.random.Generator, shared: bool = False) -> Self:
        aimed = self if var_name is None else replace(self, var_name=var_name)
        given = {} if data is None else new_data.by_name(self.build, data, shared)
        if data is None or (shared and not given and not new_data.covariates(self.build, self.build.terms.tempered)):
            return aimed
        terms = [observed_variable(self.build, var_name)]
        return replace(aimed, new_rows=at_rows(self.build, self.x, given, terms, rng))

    def members(self) -> Law:
        build, x = self.new_rows or (self.build, self.x)
        return observed_law(build, x, self.var_name, by_row=self.new_rows is not None)

    def _test_model(self, model: pm.Model) -> Build:
        """The same model, built on other rows."""
        own, other = self.build, Build(Source(model), self.build.potentials)
        same = other.signature == own.signature and (
            other.structure.new_rows(own.structure.settings()) is not None or same_on_shared_rows(own, other)
        )
        if not same:
            raise other_model("the one in test_data has other variables, or another likelihood or prior.")
        refuse_unseen_groups(other)
        return other

    def test_scores(self, data: Any, shared: bool, log_weights: np.ndarray) -> np.ndarray | None:
        """Of new pm.Data by name, or of a model built on them, under weighted draws. None for bare values."""
        build, model = self.build, self.build.terms.model
        if isinstance(data, pm.Model):
            return _scores(self._test_model(data), self.x, log_weights)
        if isinstance(data, Mapping | pd.DataFrame):
            given = new_data.by_name(build, data, shared)
            for rv in model.observed_RVs:
                if not new_data.is_given(model, rv, given):
                    raise ValueError(f"The new data hold no values of the observed variable {rv.name!r}.")
            return _scores(*at_rows(build, self.x, given, build.terms.tempered, np.random.default_rng(0)), log_weights)
        if self.predictive().shape:
            raise ValueError("This model has covariates, so test_data must map the names of its pm.Data to new values.")
        return None

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        scores = self.test_scores(data, shared, np.full(len(self.x), -np.log(len(self.x))))
        return super().held_out(data) if scores is None else scores

    def pointwise(self, rows: Any = slice(None)) -> np.ndarray:
        return self.problem.build.target.pointwise(self.x, rows)

    def pointwise_blocks(self) -> Iterator[tuple[slice, Iterable[np.ndarray]]]:
        yield slice(0, self.problem.record.n), _in_parts(self.problem.build, self.x)

    def kept_pointwise(self) -> Draws:
        return self.problem.build.labels.by_variable(self.pointwise(), self.draws.chains)

    def plug_in(self, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        build = self.problem.build
        if build.target.discrete.size:
            return super().plug_in(log_weights, rows)
        draws = build.evaluate(build.terms.model.free_RVs, self.x)
        means = build.unconstrain([np.tensordot(np.exp(log_weights).T, values, 1) for values in draws])
        return np.diagonal(build.target.pointwise(means, rows))

    def scaled_terms(self, prior: Any, likelihood: Any) -> tuple[np.ndarray, np.ndarray, dict[str, list[str]]]:
        build, log_lik = self.problem.build, self.log_lik
        terms, points = {term.name: term for term in build.terms.prior}, build.graph.points
        prior = [term.name for term in top_level(build.terms)] if prior is None else prior
        prior, tempered = checks.choices(prior, "prior_var_names", list(terms)), [slot.name for slot in points]
        if likelihood is not None:
            tempered = checks.choices(likelihood, "likelihood_var_names", tempered)
            chosen = np.repeat([slot.name in tempered for slot in points], [slot.size for slot in points])
            log_lik = build.target.weighted(self.problem.point_weights * chosen).evaluate(self.x).log_lik
        log_prior = build.log_density([terms[name] for name in dict.fromkeys(prior)], self.x)
        return log_prior, log_lik, {"prior_var_names": prior, "likelihood_var_names": tempered}

    def prior_marginals(self, names: Sequence[str], run: Run) -> Iterator[tuple[str, Law | np.ndarray]]:
        build = self.problem.build
        build.prior.require("There is no information gain without a proper prior.")
        x = build.prior.draw(PRIOR_DRAWS, run.rng)
        draws = build.draws(x, 1, names)

        def evaluate(parameters: Sequence[Any], ndim: int) -> list[np.ndarray]:
            return build.evaluate(parameters, x[: PARENT_DRAWS if build.terms.parents(parameters) else 1], ndim)

        for name in names:
            rv = build.terms.model[name]
            plain = (
                rv in build.terms.model.free_RVs and rv not in build.prior.block and name not in build.source.shifted
            )
            yield name, (known_law(rv, partial(evaluate, ndim=rv.ndim)) if plain else None) or draws[name]


def _in_parts(build: Build, x: np.ndarray) -> Iterator[np.ndarray]:
    """The compiled function gives every row at once, so it is the draws that are cut."""
    return (build.target.pointwise(x[draws]) for draws in blocks(len(x), build.graph.n, BLOCK))


def _scores(build: Build, x: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """The log density of each of the model's rows, under the mixture of weighted draws."""
    parts = zip(blocks(len(x), build.graph.n, BLOCK), _in_parts(build, x), strict=True)
    return reduce(np.logaddexp, (logsumexp(part + log_weights[draws, None], axis=0) for draws, part in parts))
