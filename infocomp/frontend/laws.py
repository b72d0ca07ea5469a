"""An observed variable's law under each draw: SciPy's family where there is one, or else the model's own density."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import graph_replace
from scipy import sparse

from infocomp import checks
from infocomp.checks import Unsupported
from infocomp.frontend.build import Build
from infocomp.frontend.corrections import drawn_as
from infocomp.frontend.families import known_law
from infocomp.frontend.graph import Slot, joined, random_function, tensor
from infocomp.frontend.new_data import with_data
from infocomp.frontend.operations import value_ancestors
from infocomp.frontend.terms import is_discrete, value_of
from infocomp.laws.base import Law
from infocomp.numerics.indices import blocks
from infocomp.samplers.native import Native

# The most numbers, draws × rows, in one parameter of a predictive.
PREDICTIVE_LIMIT = 200_000_000
# Rows are compared at this many values, under this many draws.
PROBES = 8


def _spread(rows: np.ndarray) -> np.ndarray:
    return rows[np.unique(np.linspace(0, len(rows) - 1, PROBES).astype(int))]


class ModelLaw(Law):
    """A variable's distribution at each row of x, from the log density that its model derives."""

    cost = 2.0

    def __init__(self, build: Build, rv: Any, x: np.ndarray, by_row: bool = False) -> None:
        self.build, self.rv, self.x, graph = build, rv, x, build.graph
        self.discrete = is_discrete(rv)
        example = build.labels.observed[rv.name]
        self._example, self._slot = example, Slot("", example.shape, x.shape[1])
        self._rows = graph.points[graph.terms.tempered.index(rv)].shape
        self.event_shape, self.shape = example.shape[len(self._rows) :], (len(x), *self._rows)
        self._value = build.terms.model.rvs_to_values[rv].type()
        self._logp = self._compile(graph.logp_at({rv: self._value})[0])
        self._tails: dict[Any, Any] = {}
        # Censoring and hurdles put atoms among the reals, which a quadrature would miss.
        self.integrable = False
        if not by_row and self._rows_agree():
            self.shape = (len(x),)

    def _rows_agree(self) -> bool:
        """Whether all rows have one law. Nothing that feeds it may differ by row, nor may its values at some points."""
        build, lengths = self.build, set(self._rows) - {1}
        slots = dict(zip(build.terms.model.free_RVs, build.graph.layout, strict=True))
        for source in value_ancestors(self.rv.owner.inputs, build.terms.model.basic_RVs):
            if source in slots and lengths.intersection(slots[source].shape):
                return False
            held = source.owner is None and hasattr(source.type, "dtype")
            values = build.labels.observed.get(source.name, value_of(source) if held else 0)
            axes = [axis for axis, length in enumerate(np.shape(values)) if length in lengths]
            if sparse.issparse(values) or any(np.any(values != np.take(values, [0], axis)) for axis in axes):
                return False
        seen, x = np.unique(self._example.reshape(-1, *self.event_shape), axis=0), _spread(self.x)
        points = _spread(seen).reshape(-1, 1, *[1] * len(self._rows), *self.event_shape)
        values = self._apply(self._logp, points, x).reshape(len(points), len(x), -1)
        return np.allclose(values, values[..., :1], rtol=1e-12, atol=0, equal_nan=True)

    def _compile(self, output: Any) -> Any:
        graph = self.build.graph
        placed = graph_replace(joined([output]), {self._value: self._slot.symbol(graph.x, self._value)}, strict=False)
        function = self.build.function(graph.centred([placed])[0], np.r_[graph.origin, self._example.ravel()])
        if isinstance(function, Native):
            # A value outside a finite support can be an index past its end.
            function.tolerated += (IndexError,)
        return function

    def _apply(self, function: Any, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        shared = len(self.shape) == 1 and bool(self._rows)
        points = y.shape[: y.ndim - len(self.event_shape)]
        if shared and points[-1:] in ((), (1,)):
            # The rows share one law, so each call can take a different point in each of them.
            count, each = int(np.prod(points)), int(np.prod(self._rows))
            packed = np.resize(y, (-(-count // each), 1, *self._example.shape))
            values = self._by_row(function, packed, x, False).reshape(len(packed), len(x), each).swapaxes(1, 2)
            return values.reshape(-1, len(x))[:count].reshape(*points[:-1], len(x))
        return self._by_row(function, y, x, shared)

    def _by_row(self, function: Any, y: np.ndarray, x: np.ndarray, shared: bool) -> np.ndarray:
        if shared:
            y = self.batch_axes(y, len(self._rows))
        shape = np.broadcast_shapes(y.shape[: y.ndim - len(self.event_shape)], (len(x), *self._rows))
        lead = shape[: len(shape) - len(self._rows)]
        y = np.broadcast_to(y, shape + self.event_shape)
        out = np.empty((int(np.prod(lead)), 1 if shared else function.sizes[0]))
        for rows in blocks(len(out), function.sizes[0] + self._example.size + x.shape[1]):
            index = np.unravel_index(np.arange(rows.start, rows.stop), lead)
            both = np.c_[x[index[-1] % len(x)], y[index].reshape(len(index[0]), -1)]
            out[rows] = function(both, self.build.w)[:, : out.shape[1]]
        return out.reshape(lead if shared else shape)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(self._apply(self._logp, x, self.x), nan=-np.inf, neginf=-np.inf)
        return np.where(x == np.floor(x), values, -np.inf) if self.discrete and not self.event_shape else values

    @cached_property
    def _given_parents(self) -> Any:
        model = self.build.terms.model
        others = [rv for rv in model.basic_RVs if rv is not self.rv]
        return graph_replace(self.rv, dict(zip(others, model.replace_rvs_by_values(others), strict=True)), strict=False)

    def _tail(self, function: Any, x: Any) -> np.ndarray:
        """`pm.logcdf` or `pm.logccdf`."""
        if function not in self._tails:
            try:
                self._tails[function] = self._compile(function(self._given_parents, self._value, warn_rvs=False))
            except NotImplementedError:
                raise Unsupported(f"PyMC has no cumulative distribution function for {self.rv.name!r}.") from None
        x = checks.floats(x, "x")
        x = np.floor(x).clip(-(2**53), 2**53) if self.discrete else x
        return np.exp(self._apply(self._tails[function], x, self.x))

    def cdf(self, x: Any) -> np.ndarray:
        return self._tail(pm.logcdf, x)

    def sf(self, x: Any) -> np.ndarray:
        return self._tail(pm.logccdf, x)

    @cached_property
    def _sampler(self) -> Callable[..., np.ndarray]:
        graph = self.build.graph
        return random_function([graph.x, graph.w], graph.centred([tensor(drawn_as(self._given_parents))])[0])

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


def check_predictive_size(draws: int, rows: int) -> None:
    if draws * rows > PREDICTIVE_LIMIT:
        raise ValueError(
            f"Draws × rows is above the limit of {PREDICTIVE_LIMIT:,}. Thin the fit, as in "
            "fit.isel(draw=slice(None, None, 10)), or predict fewer rows at a time."
        )


def observed_variable(build: Build, var_name: str | None) -> Any:
    """The one that a user means."""
    observed = {rv.name: rv for rv in build.terms.model.observed_RVs}
    if not observed:
        raise Unsupported("A loss or a Potential is no distribution, so this model has no predictive or divergence.")
    if var_name is None and len(observed) > 1:
        raise ValueError(f"The model has several observed variables. Choose one of {list(observed)} with var_name=.")
    return observed[checks.choice(next(iter(observed)) if var_name is None else var_name, "var_name", list(observed))]


def observed_law(build: Build, x: np.ndarray, var_name: str | None, by_row: bool = False) -> Law:
    """An observed variable's law at each row of x. Rows that all share one law get an axis only if `by_row`."""
    rv = observed_variable(build, var_name)

    def evaluate(parameters: Sequence[Any]) -> list[np.ndarray]:
        probes = build.evaluate(parameters, x[:1])
        check_predictive_size(len(x), max(probe[0].size for probe in probes))
        values, rows = build.evaluate(parameters, x, rv.ndim), (slice(None), *[slice(1)] * rv.ndim)
        if not by_row and all((value == value[rows]).all() for value in values):
            return [value[np.index_exp[:] + (0,) * rv.ndim] for value in values]
        # The rows are those of the covariates, which pm.set_data may have changed without the response.
        shape = np.broadcast_shapes(*(value.shape[: 1 + rv.ndim] for value in values))
        shape = tuple(np.where(np.equal(shape, 1), (len(x), *build.labels.observed[rv.name].shape), shape))
        return [np.broadcast_to(value, shape + value.shape[len(shape) :]) for value in values]

    law = known_law(rv, evaluate)
    if law is None:
        # pm.set_data may have changed the rows without the response, which only has to have their shape.
        seen, (shape,) = build.labels.observed[rv.name], build.graph.shapes([rv])
        whole = build if shape == seen.shape else with_data(build, {rv.name: np.resize(seen, shape)})
        law = ModelLaw(whole, whole.terms.model[rv.name], x, by_row)
    return law[:, build.rows] if build.rows.stop and len(law.shape) > 1 else law
