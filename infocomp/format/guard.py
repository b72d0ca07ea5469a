"""Keep ArviZ from reading a tempered fit as a Bayesian one.

`az.loo` and its kin take `fit.log_likelihood` for the term that made the posterior. A fit for which that is untrue has
no such group, but `pm.compute_log_likelihood` adds one. So the attribute itself, which goes before any group, objects.
"""

from typing import Any, NoReturn

import xarray as xr

from infocomp.checks import Unsupported

MESSAGE = (
    "This posterior is not prior × likelihood: it has another λ, estimator or loss, or data_weights. ArviZ would "
    "reweight it wrongly by the log likelihood, also after pm.compute_log_likelihood. Use ic.loo, ic.compare or "
    'ic.psense. The values themselves are in fit["pointwise"].'
)


class _Refusal(Unsupported, TypeError):
    """A TypeError is what ArviZ raises for a tree without a log likelihood."""


class _NoLogLikelihood:
    def __getitem__(self, name: Any) -> NoReturn:
        raise _Refusal(MESSAGE)

    @property
    def data_vars(self) -> NoReturn:
        raise _Refusal(MESSAGE)

    ds = dataset = data_vars

    def __repr__(self) -> str:
        return MESSAGE


def is_bayes(estimator: str, lam: Any, weights_fingerprint: str, measure: str) -> bool:
    """Whether a posterior is the prior times the plain likelihood."""
    return estimator == "gibbs" and lam == 1 and not weights_fingerprint and measure != "loss"


def guarded(tree: xr.DataTree) -> xr.DataTree:
    """The same tree. Only that of a single fit is changed."""
    if "posterior" in tree.children and "complexity" in tree.children:
        attrs, lam = tree.attrs, tree["complexity"]["lam"].item()
        if not is_bayes(attrs["estimator"], lam, attrs["weights_fingerprint"], attrs["measure"]):
            vars(tree)["log_likelihood"] = _NoLogLikelihood()
    return tree
