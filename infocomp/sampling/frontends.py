"""What differs between a model written in PyMC and one written in Bambi."""

import copy
import warnings
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from infocomp import checks, result
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import log, logsumexp


class PyMCFrontend:
    """A PyMC model is used as it is."""

    prior_uses_data = ""

    def __init__(self, model: pm.Model) -> None:
        self.model = self.given = model
        # Potentials whose role is known, and deterministics that are left out of the posterior.
        self.potentials: dict[str, str] = {}
        self.hidden: set[str] = set()
        # Variables whose draws `posterior` may change.
        self.shifted: set[str] = set()
        # Deterministics that the user thinks of as parameters.
        self.coefficients: set[str] = set()

    def posterior(self, draws: xr.Dataset) -> xr.Dataset:
        """The draws as the user's model names them."""
        return draws

    def behind(self, variables: list[Any]) -> list[Any]:
        """The variables that `posterior` needs in order to give these."""
        return variables


class BambiFrontend(PyMCFrontend):
    """Bambi builds a PyMC model with centred predictors, and undoes the centring in the draws."""

    def __init__(self, source: Any) -> None:
        # Building a copy leaves the user's model as it was, and picks up priors set since its last build.
        self._built = copy.copy(source)
        self._built.build()
        super().__init__(self._built.backend.model)
        self.given = source
        self.potentials = {potential.name: "prior" for potential in self.model.potentials}
        self.hidden = set(source.family.likelihood.params) & {v.name for v in self.model.deterministics}
        self.shifted = {rv.name for rv in self.model.free_RVs if "|" not in rv.name}
        self.coefficients = {v.name for v in self.model.deterministics} - self.hidden
        scaled = source.auto_scale and _scaled_priors(source)
        if scaled and type(source.family).__name__ in ("Gaussian", "StudentT", "VonMises"):
            self.prior_uses_data = "Bambi scaled its default priors to the data."
        elif scaled or source.center_predictors:
            self.prior_uses_data = result.COVARIATES_ONLY

    def _log_likelihood(self, draws: xr.DataTree, frame: pd.DataFrame) -> np.ndarray:
        """Chains × draws × rows."""
        model = self._built
        if not model.response_term.categorical:
            return result.flat_points(model.compute_log_likelihood(draws, frame, False)["log_likelihood"], 2)
        # Bambi would code a new response by the levels that it happens to have, so the old rows' codes are used.
        (name,) = model.response_term.term.var_names
        codes = dict(zip(model.data[name], model.response_term.data.astype(int), strict=True))
        if unseen := set(frame[name]).difference(codes):
            raise ValueError(f"test_data has values of {name!r} that the fit never saw, such as {unseen.pop()!r}.")
        p = model.predict(draws, data=frame, inplace=False)["posterior"][model.parameters["p"].alias or "p"].values
        shares = p if p.ndim == 4 else np.stack([1 - p, p], axis=-1)
        return log(shares[:, :, np.arange(len(frame)), [codes[label] for label in frame[name]]])

    def held_out(self, posterior: xr.Dataset, frame: Any) -> np.ndarray:
        """The log predictive density of each row of a data frame."""
        from formulae import model_description

        if not isinstance(frame, pd.DataFrame) or frame.empty:
            raise TypeError("For a Bambi model, test_data is a data frame with at least one row.")
        used = {name for text in self.given.formula.get_all_formulas() for name in model_description(text).var_names}
        for name in used.intersection(self.given.data):
            if name not in frame:
                raise ValueError(f"test_data has no column {name!r}.")
            bad = frame[name].isna() | frame[name].isin([np.inf, -np.inf])
            checks.refuse_missing(bad.to_numpy(), f"The column {name!r} of test_data")
        chains, draws = (posterior.sizes[dim] for dim in result.SAMPLE_DIMS)

        def summed(part: slice) -> np.ndarray:
            values = self._log_likelihood(xr.DataTree.from_dict({"posterior": posterior.isel(draw=part)}), frame)
            return logsumexp(values.reshape(-1, values.shape[-1]), axis=0)

        # Bambi holds some fifteen arrays of draws × rows at once.
        parts = blocks(draws, chains * len(frame), 1 << 21)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cannot cache compiled function")
            return reduce(np.logaddexp, map(summed, parts)) - np.log(chains * draws)

    def behind(self, variables: list[Any]) -> list[Any]:
        """Every coefficient is needed to restore the intercept."""
        kept = [v for v in [*self.model.free_RVs, *self.model.deterministics] if v.name not in self.hidden]
        return list(dict.fromkeys([*kept, *variables]))

    def posterior(self, draws: xr.Dataset) -> xr.Dataset:
        tree = self._built.backend._clean_results(xr.DataTree.from_dict({"posterior": draws}), True, False)
        return tree["posterior"].to_dataset()


def _scaled_priors(source: Any) -> bool:
    """Whether any prior is one that Bambi scales to the data."""
    terms = [term for part in source.conditional_parameters.values() for term in part.terms.values()]
    priors = [getattr(owner, "prior", None) for owner in [*terms, *source.marginal_parameters.values()]]
    return any(getattr(prior, "auto_scale", False) for prior in priors)


def frontend(model: Any) -> PyMCFrontend:
    """Wrap a PyMC or Bambi model."""
    return PyMCFrontend(model) if isinstance(model, pm.Model) else BambiFrontend(model)
