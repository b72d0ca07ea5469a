"""A Bambi model as a PyMC model, and its laws on new rows."""

import copy
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from types import MethodType
from typing import Any, Self

import cloudpickle
import formulae
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from bambi.families.family import get_response_dist
from formulae.environment import Environment

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.core.arrays import Draws
from infocomp.core.origin import COVARIATES_ONLY
from infocomp.format.groups import arviz_tree, draws_of, posterior_of
from infocomp.frontend.build import Build
from infocomp.frontend.families import standalone_law
from infocomp.frontend.laws import check_predictive_size, observed_variable
from infocomp.frontend.posterior import SampledPosterior
from infocomp.frontend.source import Source
from infocomp.laws.base import Law
from infocomp.laws.mixture import Mixture
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import log_mean_exp, times

NO_NEW_ROWS = (
    "Bambi cannot give this model's likelihood on new rows, as for a censored, truncated or scaled response. "
    "Compare by leave-one-out."
)
# Bambi holds some fifteen arrays of draws × rows at once, so rows are scored in parts of this size.
PART = 1 << 21


class BambiSource(Source):
    """Bambi builds a PyMC model with centred predictors, and undoes the centring in the draws."""

    def __init__(self, given: Any) -> None:
        # Building a copy leaves the user's model as it was, and picks up priors set since its last build.
        self.built = copy.copy(given)
        if given.response_term.is_weighted:
            self._set_weights_aside()
        self.built.build()
        super().__init__(self.built.backend.model)
        self.given = given
        self.potentials = {potential.name: "prior" for potential in self.model.potentials}
        self.hidden = set(given.family.likelihood.params) & {v.name for v in self.model.deterministics}
        self.shifted = {rv.name for rv in self.model.free_RVs if "|" not in rv.name}
        self.coefficients = {v.name for v in self.model.deterministics} - self.hidden
        terms = [term for part in given.conditional_parameters.values() for term in part.terms.values()]
        priors = [getattr(owner, "prior", None) for owner in [*terms, *given.marginal_parameters.values()]]
        scaled = given.auto_scale and any(getattr(prior, "auto_scale", False) for prior in priors)
        if scaled and type(given.family).__name__ in ("Gaussian", "StudentT", "VonMises"):
            self.prior_uses_data = "Bambi scaled its default priors to the data."
        elif scaled or given.center_predictors:
            self.prior_uses_data = COVARIATES_ONLY

    def _set_weights_aside(self) -> None:
        """Bambi folds `weighted(y, w)` into the log density, which is then no law of y."""
        with checks.borrowed("bambi", "the term of its response"):
            component, response = copy.copy(self.built._response_component), copy.copy(self.built.response_term)
            response.term = copy.copy(response.term)
            values, weights = response.term.data.T
            response.term.data, response.is_weighted = values, False
            component.term, self.built._response_component = response, component
        self.weights = checks.weights(weights, values.shape, "The weights of the response")

    def pickled(self) -> bytes:
        """A model holds all the variables of the code that made it. Only those that its formulas name are sent."""
        named = set(re.findall(r"\w+", " ".join(self.given.formula.get_all_formulas()))).difference(self.given.data)

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if not isinstance(value, Environment):
                    return super().reducer_override(value)
                return Environment, ([{name: value.namespace[name] for name in named if name in value.namespace}],)

        Pickler(file := io.BytesIO()).dump(self.given)
        return file.getvalue()

    def behind(self, variables: list[Any]) -> list[Any]:
        """Every coefficient is needed to restore the intercept."""
        kept = [v for v in [*self.model.free_RVs, *self.model.deterministics] if v.name not in self.hidden]
        return list(dict.fromkeys([*kept, *variables]))

    def reported(self, draws: Draws) -> Draws:
        with checks.borrowed("bambi", "its clean-up of the draws"):
            cleaned = self.built.backend._clean_results(arviz_tree(posterior=draws), True, False)
        return draws_of(posterior_of(cleaned))


def _groups(term: Any, frame: pd.DataFrame) -> np.ndarray:
    """Each row's place among a term's groups. Those that the fit has not seen come after the others."""
    keys = frame[sorted(term.term.factor.var_names)]
    kind = keys.groupby(list(keys), sort=False, observed=True).ngroup().to_numpy()
    strict, formulae.config["EVAL_UNSEEN_CATEGORIES"] = formulae.config["EVAL_UNSEEN_CATEGORIES"], "silent"
    try:
        indicators = term.term.factor.eval_new_data(frame.iloc[np.unique(kind, return_index=True)[1]])
    finally:
        formulae.config["EVAL_UNSEEN_CATEGORIES"] = strict
    indicators = indicators.reshape(kind.max() + 1, -1)
    seen = indicators.any(axis=1)
    places = np.where(seen, indicators.argmax(axis=1), len(term.groups) + np.cumsum(~seen) - 1)
    return places[kind]


def _checked_frame(model: Any, frame: Any, scored: bool) -> pd.DataFrame:
    """New rows with every column that the formulas use, and with the response if they are to be scored."""
    frame = pd.DataFrame(frame) if isinstance(frame, Mapping) else frame
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise TypeError("For a Bambi model, new rows are a data frame with at least one row.")
    formulas = map(formulae.model_description, model.formula.get_all_formulas())
    used = {name for formula in formulas for name in formula.var_names if name in model.data}
    for name in used if scored else used.difference(model.response_term.term.var_names):
        if name not in frame:
            raise ValueError(f"The new rows have no column {name!r}.")
        bad = frame[name].isna() | frame[name].isin([np.inf, -np.inf])
        checks.refuse_missing(bad.to_numpy(), f"The column {name!r} of the new rows")
        if pd.api.types.is_numeric_dtype(model.data[name]):
            # Bambi takes neither objects nor pandas' own types of numbers.
            frame = frame.assign(**{name: np.array(frame[name].tolist())})
            if not pd.api.types.is_numeric_dtype(frame[name]):
                raise TypeError(f"The column {name!r} of the new rows must hold numbers, as it does in the model.")
    return frame


class NewRows:
    """A data frame under each draw. The effects of its new groups are drawn from their prior, once for all its rows."""

    def __init__(self, build: Build, x: np.ndarray, frame: Any, scored: bool, rng: np.random.Generator) -> None:
        source: Any = build.source
        self.model, self.size = source.built, len(x)
        response, self.multivariate = self.model.response_term, getattr(self.model.family, "KIND", "") == "Multivariate"
        if response.is_censored or response.is_truncated:
            raise Unsupported(NO_NEW_ROWS)
        self.frame, self.posterior = _checked_frame(self.model, frame, scored), build.draws(x, 1, None)
        self.effects = {
            name: [self._effect(build, x, term, rng) for term in part.group_specific_terms.values()]
            for name, part in self.model.conditional_parameters.items()
        }

    def _effect(self, build: Build, x: np.ndarray, term: Any, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Draws × groups × columns × levels of the response; each row's group; and its columns."""
        model, name, groups = build.terms.model, term.alias or term.name, _groups(term, self.frame)
        others = [rv for rv in model.free_RVs if rv.name not in (name, f"{name}_offset")]
        more = (build.graph.draw(others, x, build.w, rng) for _ in range(groups.max() // len(term.groups)))
        values = np.concatenate([build.evaluate([model[name]], points)[0] for points in (x, *more)], axis=1)
        columns = np.reshape(term.term.expr.eval_new_data(self.frame), (len(self.frame), -1))
        return values.reshape(*values.shape[:2], columns.shape[1], -1), groups, columns

    def _predictor(self, name: str, rows: slice) -> Any:
        """A copy of one linear predictor. Bambi's own would give all new groups the effect of one old group."""

        def group_effects(_: Any, to_stack_dims: Any, **__: Any) -> xr.DataArray:
            total = sum(np.einsum("srck,rc->srk", u[:, g[rows]], z[rows]) for u, g, z in self.effects[name])
            dims = ("chain", "draw", "__obs__", *to_stack_dims[2:])
            return xr.DataArray(np.reshape(total, (1, *np.shape(total)[: len(dims) - 1])), dims=dims)

        part = copy.copy(self.model.conditional_parameters[name])
        part.predict_group_specific = MethodType(group_effects, part)
        return part

    def scores(self) -> np.ndarray:
        """The log predictive density of each row."""
        term, frame = self.model.response_term, self.frame
        if term.categorical:
            # Bambi would code a new response by the levels that it happens to have, so the old rows' codes are used.
            (name,) = term.term.var_names
            codes = dict(zip(self.model.data[name], term.data.astype(int), strict=True))
            if unseen := set(frame[name]).difference(codes):
                raise ValueError(
                    f"The new rows have values of {name!r} that the fit never saw, such as {unseen.pop()!r}."
                )
            y = np.array([codes[label] for label in frame[name]])
        else:
            y = term.evaluate_new_data(frame).reshape(len(frame), -1)
            y = y if self.multivariate else y[:, 0]
        return np.concatenate(
            [Mixture(self.law(rows)).log_density(y[rows]) for rows in blocks(len(y), self.size, PART)]
        )

    def law(self, rows: slice = slice(None)) -> Law:
        """Draws × rows."""
        model, term = copy.copy(self.model), self.model.response_term
        trials = self._trials(rows) if np.ndim(term.data) > 1 and not term.is_constrained else {}
        with checks.borrowed("bambi", "its likelihood's parameters on new rows"):
            model._components = {**model.parameters, **{name: self._predictor(name, rows) for name in self.effects}}
            predicted = model.predict(arviz_tree(posterior=self.posterior), data=self.frame.iloc[rows], inplace=False)
            parameters = model.family._make_dist_kwargs_and_coords(model, posterior_of(predicted), **trials)[0]
            rv = get_response_dist(model.family).dist(**{k: v[0] if np.ndim(v) else v for k, v in parameters.items()})
        if term.is_constrained:
            rv = pm.Truncated.dist(rv, *(bound if np.isfinite(bound) else None for bound in term.data[0, 1:]))
        return standalone_law(rv)

    def _trials(self, rows: slice) -> dict[str, Any]:
        """Only their number is needed, so the successes of a binomial response may be left out."""
        first = re.match(r"\w+\(\s*(\w+)", self.model.response_term.name)
        frame = self.frame.iloc[rows]
        if first and first[1] not in frame and not self.multivariate:
            frame = frame.assign(**{first[1]: 0})
        if missing := set(self.model.response_term.term.var_names).intersection(self.model.data).difference(frame):
            raise ValueError(f"The new rows have no column {missing.pop()!r}, which gives their number of trials.")
        y = self.model.response_term.evaluate_new_data(frame).reshape(len(frame), -1).astype(int)
        if self.multivariate:
            return {"n": y.sum(axis=1)[None, None], "dont_reshape": ["n"]}
        return {"n": y[None, None, :, 1]}


class BambiPosterior(SampledPosterior):
    def _rows(self, frame: Any, scored: bool, rng: np.random.Generator) -> NewRows:
        """Bambi computes new rows apart from the model that it built, so the two must first agree on old rows."""
        rows, build, x = NewRows(self.build, self.x, frame, scored, rng), self.build, self.x[:2]
        # Only some of them, which also shows a response such as scale(y) that Bambi would transform afresh.
        some = np.arange(0, build.graph.n, max(2, build.graph.n // 100))
        with suppress(ValueError, IndexError, AssertionError):
            scores = NewRows(build, x, rows.model.data.iloc[some], True, rng).scores()
            if np.allclose(scores, log_mean_exp(build.target.pointwise(x, some), axis=0)):
                return rows
        raise Unsupported(NO_NEW_ROWS)

    def aimed(self, var_name: str | None, data: Any, rng: np.random.Generator, shared: bool = False) -> Self:
        observed_variable(self.build, var_name)
        return replace(self, new_rows=None if data is None else self._rows(data, False, rng))

    def members(self) -> Law:
        if self.new_rows is None:
            return super().members()
        check_predictive_size(self.size, len(self.new_rows.frame))
        return self.new_rows.law()

    def held_out(self, data: Any, shared: bool = False) -> np.ndarray:
        rows = self._rows(data, True, np.random.default_rng(0))
        if self.build.source.weights is None:
            return rows.scores()
        return times(rows.model.response_term.evaluate_new_data(rows.frame)[:, 1], rows.scores())
