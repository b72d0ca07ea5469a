"""PyMC's distributions as `Law`s: SciPy's family where there is one, and the model's own density otherwise."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp
from scipy import stats

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.laws.base import Law
from infocomp.laws.families import Family, Table, Wrapped
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import log
from infocomp.sampling.graph import Slot, joined, random_function, tensor

if TYPE_CHECKING:
    from infocomp.sampling.compiled import Build

# The most numbers, draws × rows, in one parameter of a predictive.
PREDICTIVE_LIMIT = 200_000_000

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


class ModelLaw(Law):
    """A variable's distribution at each row of x, from the log density that its model derives."""

    cost = 2.0

    def __init__(self, build: "Build", rv: Any, x: np.ndarray) -> None:
        self.build, self.rv, self.x, graph = build, rv, x, build.graph
        self.discrete = not rv.dtype.startswith("float")
        example = build.labels.observed[rv.name]
        self._example, self._slot = example, Slot("", example.shape, x.shape[1])
        self._rows = graph.points[graph.terms.tempered.index(rv)].shape
        self.event_shape, self.shape = example.shape[len(self._rows) :], (len(x), *self._rows)
        self._value = build.terms.model.rvs_to_values[rv].type()
        self._logp = self._compile(graph.logp_at({rv: self._value})[0])
        # Censoring and hurdles put atoms among the reals, which a quadrature would miss.
        self.integrable = False
        probes = example.reshape(-1, *self.event_shape)[[0, -1]].reshape(
            2, 1, *[1] * len(self._rows), *self.event_shape
        )
        values = self._apply(self._logp, probes, x[:3]).reshape(2, len(x[:3]), -1)
        if np.allclose(values, values[..., :1], rtol=1e-12, atol=0):
            self.shape = (len(x),)

    def _compile(self, output: Any) -> Any:
        graph = self.build.graph
        placed = graph_replace(joined([output]), {self._value: self._slot.symbol(graph.x, self._value)}, strict=False)
        return self.build.native(graph.centred([placed])[0], np.r_[graph.origin, self._example.ravel()])

    def _apply(self, native: Any, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        shared = len(self.shape) == 1 and bool(self._rows)
        points = y.shape[: y.ndim - len(self.event_shape)]
        if shared and points[-1:] in ((), (1,)):
            # The rows share one law, so each call can take a different point in each of them.
            count, each = int(np.prod(points)), int(np.prod(self._rows))
            packed = np.resize(y, (-(-count // each), 1, *self._example.shape))
            values = self._by_row(native, packed, x, False).reshape(len(packed), len(x), each).swapaxes(1, 2)
            return values.reshape(-1, len(x))[:count].reshape(*points[:-1], len(x))
        return self._by_row(native, y, x, shared)

    def _by_row(self, native: Any, y: np.ndarray, x: np.ndarray, shared: bool) -> np.ndarray:
        if shared:
            y = self.batch_axes(y, len(self._rows))
        shape = np.broadcast_shapes(y.shape[: y.ndim - len(self.event_shape)], (len(x), *self._rows))
        lead = shape[: len(shape) - len(self._rows)]
        y = np.broadcast_to(y, shape + self.event_shape)
        out = np.empty((int(np.prod(lead)), 1 if shared else native.sizes[0]))
        for rows in blocks(len(out), native.cost + x.shape[1]):
            index = np.unravel_index(np.arange(rows.start, rows.stop), lead)
            both = np.c_[x[index[-1] % len(x)], y[index].reshape(len(index[0]), -1)]
            out[rows] = native(both, self.build.w, 2, 0, slice(out.shape[1]))
        return out.reshape(lead if shared else shape)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(self._apply(self._logp, x, self.x), nan=-np.inf, neginf=-np.inf)
        return np.where(x == np.floor(x), values, -np.inf) if self.discrete and not self.event_shape else values

    @cached_property
    def _given_parents(self) -> Any:
        model = self.build.terms.model
        others = [rv for rv in model.basic_RVs if rv is not self.rv]
        return graph_replace(self.rv, dict(zip(others, model.replace_rvs_by_values(others), strict=True)), strict=False)

    @cached_property
    def _logcdf(self) -> Any:
        try:
            return self._compile(pm.logcdf(self._given_parents, self._value, warn_rvs=False))
        except NotImplementedError:
            raise Unsupported(f"PyMC has no cumulative distribution function for {self.rv.name!r}.") from None

    def cdf(self, x: Any) -> np.ndarray:
        x = checks.floats(x, "x")
        return np.exp(self._apply(self._logcdf, np.floor(x).clip(-(2**53), 2**53) if self.discrete else x, self.x))

    @cached_property
    def _sampler(self) -> Callable[..., np.ndarray]:
        graph = self.build.graph
        return random_function([graph.x, graph.w], graph.centred([tensor(self._given_parents)])[0])

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        count = int(np.prod(size))
        # Where rows share one law, each call already gives that many draws of it.
        each = int(np.prod(self._rows)) if len(self.shape) == 1 else 1
        calls = -(-count // each)
        values = self._sampler(rng, np.tile(self.x, (calls, 1)), self.build.w)
        values = values.reshape(calls, len(self.x), each, -1).swapaxes(1, 2).reshape(calls * each, -1)
        return values[:count].reshape(size + self.shape + self.event_shape)

    def __getitem__(self, index: Any) -> Law:
        first, *rest = np.index_exp[index]
        if rest or np.ndim(self.x[first]) != 2:
            return super().__getitem__(index)
        part = object.__new__(ModelLaw)
        vars(part).update(vars(self), x=self.x[first], shape=(len(self.x[first]), *self.shape[1:]))
        return part


def observed_law(build: "Build", x: np.ndarray, var_name: str | None) -> Law:
    """An observed variable's law at each row of x. Its batch has an axis of rows only if the rows differ."""
    observed = {rv.name: rv for rv in build.terms.model.observed_RVs}
    if not observed:
        raise Unsupported("A loss or a Potential is no distribution, so this model has no predictive or divergence.")
    if var_name is None and len(observed) > 1:
        raise ValueError(f"The model has several observed variables. Choose one of {list(observed)} with var_name=.")
    rv = observed[checks.choice(next(iter(observed)) if var_name is None else var_name, "var_name", list(observed))]

    def evaluate(parameters: Sequence[Any]) -> list[np.ndarray]:
        probes = build.evaluate(parameters, x[:3])
        if len(x) * max(probe[0].size for probe in probes) > PREDICTIVE_LIMIT:
            raise ValueError(
                f"Draws × rows is above the limit of {PREDICTIVE_LIMIT:,}. Thin the fit, as in "
                "fit.isel(draw=slice(None, None, 10)), or set fewer rows with pm.set_data."
            )
        values, rows = build.evaluate(parameters, x, 2), (slice(None), *[slice(1)] * rv.ndim)
        if all((value == value[rows]).all() for value in values):
            return [value[np.index_exp[:] + (0,) * rv.ndim] for value in values]
        # The rows are those of the covariates, which pm.set_data may have changed without the response.
        shape = np.broadcast_shapes(*(value.shape[: 1 + rv.ndim] for value in values))
        shape = tuple(np.where(np.equal(shape, 1), (len(x), *build.labels.observed[rv.name].shape), shape))
        return [np.broadcast_to(value, shape + value.shape[len(shape) :]) for value in values]

    return known_law(rv, evaluate) or ModelLaw(build, rv, x)


class _Standalone:
    """A PyMC distribution that belongs to no model, with SciPy's method names."""

    def __init__(self, rv: Any) -> None:
        self._rv, value = rv, pt.tensor(shape=(None, *rv.type.shape), dtype=rv.dtype)
        density = pm.compile([value], pm.logp(rv, value), mode="FAST_COMPILE")

        def log_density(x: np.ndarray) -> np.ndarray:
            flat = np.reshape(x, (-1, *np.shape(x)[np.ndim(x) - rv.ndim :]))
            values = density(flat.astype(rv.dtype))
            fractional = (flat != flat.astype(rv.dtype)).reshape(len(flat), -1).any(axis=1) & (rv.dtype[0] != "f")
            return np.where(fractional, -np.inf, values).reshape(np.shape(x)[: np.ndim(x) - rv.ndim])

        setattr(self, "logpdf" if rv.dtype.startswith("float") else "logpmf", log_density)

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        many = change_dist_size(self._rv, size, expand=True)
        return random_function([pt.dscalar()], many)(random_state, np.zeros(1))[0]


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
    if law := known_law(rv, evaluate):
        return law
    if rv.ndim != getattr(rv.owner.op, "ndim_supp", 0):
        raise ValueError("SciPy lacks this PyMC family, so it cannot have array parameters. Give a list instead.")
    return Wrapped(_Standalone(rv))
