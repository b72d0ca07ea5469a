"""PyMC's distributions as `Law`s."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp
from scipy import stats

from infocomp import checks
from infocomp.frontend.graph import random_function
from infocomp.frontend.terms import is_discrete
from infocomp.laws.base import Law
from infocomp.laws.families import Family, Table
from infocomp.laws.wrapped import Wrapped
from infocomp.numerics.logspace import log

# By the class of a random variable's op, from that op's own parameters.
_FAMILIES: dict[str, Callable[..., Law]] = {
    "NormalRV": lambda m, s: Family(stats.norm, loc=m, scale=s),
    "HalfNormalRV": lambda m, s: Family(stats.halfnorm, loc=m, scale=s),
    "LogNormalRV": lambda m, s: Family(stats.lognorm, s=s, scale=np.exp(m)),
    "StudentTRV": lambda df, m, s: Family(stats.t, df=df, loc=m, scale=s),
    "CauchyRV": lambda m, s: Family(stats.cauchy, loc=m, scale=s),
    "HalfCauchyRV": lambda s: Family(stats.halfcauchy, scale=s),
    "LaplaceRV": lambda m, s: Family(stats.laplace, loc=m, scale=s),
    "LogisticRV": lambda m, s: Family(stats.logistic, loc=m, scale=s),
    "GumbelRV": lambda m, s: Family(stats.gumbel_r, loc=m, scale=s),
    "UniformRV": lambda a, b: Family(stats.uniform, loc=a, scale=b - a),
    "ExponentialRV": lambda s: Family(stats.expon, scale=s),
    "GammaRV": lambda a, s: Family(stats.gamma, a=a, scale=s),
    "InvGammaRV": lambda a, s: Family(stats.invgamma, a=a, scale=s),
    "WeibullBetaRV": lambda c, s: Family(stats.weibull_min, c=c, scale=s),
    "VonMisesRV": lambda m, kappa: Family(stats.vonmises, kappa=kappa, loc=m),
    "BetaRV": lambda a, b: Family(stats.beta, a=a, b=b),
    "TruncatedNormalRV": lambda m, s, a, b: Family(stats.truncnorm, a=(a - m) / s, b=(b - m) / s, loc=m, scale=s),
    "BernoulliRV": lambda p: Family(stats.bernoulli, p=p),
    "BinomialRV": lambda n, p: Family(stats.binom, n=n, p=p),
    "BetaBinomialRV": lambda n, a, b: Family(stats.betabinom, n=n, a=a, b=b),
    "PoissonRV": lambda mu: Family(stats.poisson, mu=mu),
    "NegBinomialRV": lambda n, p: Family(stats.nbinom, n=n, p=p),
    "GeometricRV": lambda p: Family(stats.geom, p=p),
    "DiscreteUniformRV": lambda a, b: Family(stats.randint, low=a, high=b + 1),
    "CategoricalRV": lambda p: Table(log(p)),
}


def known_law(rv: Any, evaluate: Callable[[Sequence[Any]], Sequence[np.ndarray]]) -> Law | None:
    """The variable's law if SciPy has its family. `evaluate` gives parameters, with draws along a first axis."""
    op = rv.owner.op
    make = _FAMILIES.get(type(op).__name__)
    return make(*evaluate(list(op.dist_params(rv.owner)))) if make else None


class _Standalone(Law):
    """A PyMC distribution with fixed parameters, evaluated by PyTensor's interpreter."""

    # Censoring and hurdles put atoms among the reals, which a quadrature would miss.
    integrable = False

    def __init__(self, rv: Any) -> None:
        self.rv, self.discrete = rv, is_discrete(rv)
        shape, batch = tuple(rv.shape.eval(mode="FAST_COMPILE").tolist()), rv.ndim - rv.owner.op.ndim_supp
        self.shape, self.event_shape = shape[:batch], shape[batch:]
        self._functions: dict[Any, Any] = {}

    def _apply(self, function: Any, x: np.ndarray) -> np.ndarray:
        """`pm.logp`, `pm.logcdf` or `pm.logccdf`."""
        if function not in self._functions:
            value = pt.tensor(shape=(None, *self.shape, *self.event_shape), dtype=self.rv.dtype)
            self._functions[function] = pm.compile([value], function(self.rv, value), mode="FAST_COMPILE")
        shape = np.broadcast_shapes(x.shape[: x.ndim - len(self.event_shape)], self.shape)
        flat = np.broadcast_to(x, shape + self.event_shape).reshape(-1, *self.shape, *self.event_shape)
        with np.errstate(all="ignore"):
            return self._functions[function](flat.astype(self.rv.dtype)).reshape(shape)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        fractional = (x != np.floor(x)).any(axis=tuple(range(-len(self.event_shape), 0))) & self.discrete
        return np.where(fractional, -np.inf, self._apply(pm.logp, np.asarray(x)))

    def _tail(self, function: Any, x: Any) -> np.ndarray:
        x = checks.floats(x, "x")
        try:
            return np.exp(self._apply(function, np.floor(x).clip(-(2**53), 2**53) if self.discrete else x))
        except NotImplementedError:
            return super().cdf(x)

    def cdf(self, x: Any) -> np.ndarray:
        return self._tail(pm.logcdf, x)

    def sf(self, x: Any) -> np.ndarray:
        return self._tail(pm.logccdf, x)

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        many = change_dist_size(self.rv, size, expand=True)
        return random_function([pt.dscalar()], many)(rng, np.zeros(1))[0]


def standalone_law(rv: Any) -> Law:
    """The law of `pm.Normal.dist(0, 1)` and the like."""
    # A variable of a model has a name; the components of a mixture have none.
    if rv.owner is None or any(
        v.name and isinstance(getattr(v.owner, "op", None), RNGConsumerOp) for v in ancestors(rv.owner.inputs)
    ):
        raise TypeError("A PyMC distribution must have fixed parameters, as in pm.Normal.dist(0, 1).")

    def evaluate(parameters: Sequence[Any]) -> list[np.ndarray]:
        return [parameter.eval(mode="FAST_COMPILE") for parameter in parameters]

    if type(rv.owner.op).__name__ == "MvNormalRV" and rv.ndim == 1:
        return Wrapped(stats.multivariate_normal(*evaluate(rv.owner.op.dist_params(rv.owner))))
    return known_law(rv, evaluate) or _Standalone(rv)
