"""SciPy's classic distributions and probability vectors as `Law`s."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from infocomp import checks
from infocomp.laws.base import Law, Stack
from infocomp.laws.formulas import LOG_DENSITIES
from infocomp.laws.wrapped import Wrapped
from infocomp.numerics.logspace import log


def _unrepeated(array: np.ndarray) -> np.ndarray:
    """A broadcast array with length 1 along the axes that only repeat it."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


class Family(Law):
    """One of SciPy's classic univariate families, with arrays of parameters."""

    def __init__(self, generator: Any, **parameters: Any) -> None:
        self.generator, self.discrete = generator, isinstance(generator, stats.rv_discrete)
        defaults = {"loc": 0.0} if self.discrete else {"loc": 0.0, "scale": 1.0}
        arrays = {name: np.asarray(value) for name, value in (defaults | parameters).items()}
        self.shape = np.broadcast_shapes(*(value.shape for value in arrays.values()))
        self.parameters = {name: _unrepeated(value).astype(float, copy=False) for name, value in arrays.items()}
        if self.discrete:
            # A sum over the integers would miss masses that lie between them.
            self.integrable = not (np.any(self.parameters["loc"] % 1) or np.any(getattr(generator, "xk", 0) % 1))
        # The name is trusted only for SciPy's own families.
        name = str(getattr(generator, "name", ""))
        self.name = name if type(getattr(stats, name, None)) is type(generator) else ""
        self.periodic = self.name == "vonmises"

    @classmethod
    def of(cls, frozen: Any) -> "Family":
        """From a frozen SciPy distribution."""
        names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        return cls(frozen.dist, **dict(zip(names, frozen.args, strict=False)), **frozen.kwds)

    def _full(self, values: np.ndarray) -> np.ndarray:
        """Values with any axis of the batch along which no parameter varies."""
        shape = np.broadcast_shapes(np.shape(values), self.shape)
        return values if np.shape(values) == shape else np.broadcast_to(values, shape).copy()

    @np.errstate(all="ignore")
    def log_density(self, x: np.ndarray) -> np.ndarray:
        general = partial(self.generator.logpmf if self.discrete else self.generator.logpdf, x, **self.parameters)
        shapes = dict(self.parameters)
        z, scale = x - shapes.pop("loc"), shapes.pop("scale", 1.0)
        if self.name not in LOG_DENSITIES or (self.discrete and (z % 1).any()):
            return self._full(general())
        values = LOG_DENSITIES[self.name](z / scale, **shapes) - np.log(scale)
        return self._full(values if np.isfinite(values.sum()) else np.where(np.isfinite(values), values, general()))

    def _wound(self, x: Any) -> np.ndarray:
        """SciPy's cdf of an angle, which rises by 1 with each turn, at x within the support."""
        return self.generator.cdf(np.clip(x, *self.support()), **self.parameters)

    def cdf(self, x: Any) -> np.ndarray:
        x = checks.floats(x, "x")
        if self.name == "norm":
            return self._full(ndtr((x - self.parameters["loc"]) / self.parameters["scale"]))
        if self.periodic:
            return self._full(np.clip(self._wound(x) - self._wound(-np.inf), 0, 1))
        return self._full(self.generator.cdf(x, **self.parameters))

    def sf(self, x: Any) -> np.ndarray:
        x = checks.floats(x, "x")
        if self.name == "norm":
            return self._full(ndtr((self.parameters["loc"] - x) / self.parameters["scale"]))
        return super().sf(x) if self.periodic else self._full(self.generator.sf(x, **self.parameters))

    def ppf(self, q: Any) -> np.ndarray:
        if self.periodic:
            return super().ppf(q)
        return self._full(self.generator.ppf(checks.floats(q, "q"), **self.parameters))

    def support(self) -> tuple[Any, Any]:
        ends = self.generator.support(**self.parameters)
        if self.periodic:
            # Invalid parameters keep their NaN.
            return tuple(np.sign(end) * np.pi * self.parameters["scale"] for end in ends)
        return ends

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        whole = {k: v.astype(int) if self.discrete and (v % 1 == 0).all() else v for k, v in self.parameters.items()}
        # SciPy would check every repeat of these two, and cut a shifted count down to an integer.
        loc, scale = whole.pop("loc"), whole.pop("scale", 1)
        values = np.asarray(self.generator.rvs(size=size + self.shape, random_state=rng, **whole) * scale + loc)
        return (values + np.pi * scale) % (2 * np.pi * scale) - np.pi * scale if self.periodic else values

    def __getitem__(self, index: Any) -> "Family":
        varying = {name: value for name, value in self.parameters.items() if value.size > 1} or self.parameters
        parts = {name: np.broadcast_to(value, self.shape)[index] for name, value in varying.items()}
        fixed = {name: value.item() for name, value in self.parameters.items() if name not in parts}
        return Family(self.generator, **parts, **fixed)


class Table(Law):
    """Masses on 0, 1, …, k − 1, along the last axis."""

    discrete = True

    def __init__(self, log_masses: np.ndarray) -> None:
        self.log_masses, self.shape = log_masses, log_masses.shape[:-1]

    @classmethod
    def of(cls, masses: Any) -> "Table":
        """From a user's probabilities."""
        masses = checks.finite(masses, "A probability vector")
        if (
            not masses.size
            or not masses.ndim
            or (masses < 0).any()
            or not np.allclose(masses.sum(axis=-1), 1, rtol=0, atol=1e-6)
        ):
            raise ValueError("A probability vector must be non-negative and sum to 1.")
        return cls(log(masses / masses.sum(axis=-1, keepdims=True)))

    def _look_up(self, table: np.ndarray, symbol: np.ndarray) -> np.ndarray:
        rows = np.arange(int(np.prod(self.shape))).reshape(self.shape)
        return table.reshape(-1, table.shape[-1])[rows, np.nan_to_num(symbol).clip(0, table.shape[-1] - 1).astype(int)]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        valid = (x >= 0) & (x < self.log_masses.shape[-1]) & (x == np.floor(x))
        return np.where(valid, self._look_up(self.log_masses, x), np.where(np.isnan(x), np.nan, -np.inf))

    def cdf(self, x: Any) -> np.ndarray:
        x = checks.floats(x, "x")
        totals = np.cumsum(np.exp(self.log_masses), axis=-1)
        return np.where(x >= 0, self._look_up(totals / totals[..., -1:], x), np.where(x < 0, 0.0, np.nan))[()]

    def sf(self, x: Any) -> np.ndarray:
        mirrored = Table(self.log_masses[..., ::-1])
        return mirrored.cdf(self.log_masses.shape[-1] - 2 - np.floor(checks.floats(x, "x")))

    def support(self) -> tuple[Any, Any]:
        return 0, self.log_masses.shape[-1] - 1

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if not self.shape:
            return rng.choice(self.log_masses.size, size=size, p=np.exp(self.log_masses))
        return np.argmax(self.log_masses + rng.gumbel(size=size + self.log_masses.shape), axis=-1)

    def landmarks(self, fine: bool) -> np.ndarray:
        return np.array(self.support(), dtype=float)

    def __getitem__(self, index: Any) -> "Table":
        return Table(self.log_masses[(*np.index_exp[index], slice(None))])


class Atoms(Law):
    """Masses on any ascending numbers."""

    discrete = True

    def __init__(self, values: np.ndarray, table: Table) -> None:
        self.values, self.table, self.shape = values, table, table.shape
        self.integrable = bool((values % 1 == 0).all())

    def log_density(self, x: np.ndarray) -> np.ndarray:
        place = np.searchsorted(self.values, x).clip(max=self.values.size - 1)
        return self.table.log_density(np.where(self.values[place] == x, place, np.where(np.isnan(x), x, -1)))

    def _place(self, x: Any) -> np.ndarray:
        """Of the last value up to x."""
        x = checks.floats(x, "x")
        return np.where(np.isnan(x), x, np.searchsorted(self.values, x, side="right") - 1)

    def cdf(self, x: Any) -> np.ndarray:
        return self.table.cdf(self._place(x))

    def sf(self, x: Any) -> np.ndarray:
        return self.table.sf(self._place(x))

    def support(self) -> tuple[Any, Any]:
        return self.values[0], self.values[-1]

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.values[self.table.draw(size, rng)]

    def landmarks(self, fine: bool) -> np.ndarray:
        return np.r_[self.values - 1, self.values, self.values + 1].astype(float)

    def __getitem__(self, index: Any) -> "Atoms":
        return Atoms(self.values, self.table[index])


def _poisson_binomial(frozen: Any) -> Law:
    """Its parameter is a vector for each law, which `Family` would take for a batch."""
    low, high = frozen.support()
    if np.isnan(low).any() or np.ptp(low):
        raise ValueError("stats.poisson_binom needs probabilities from 0 to 1, and one loc.")
    values = np.arange(np.min(low), np.max(high) + 1)
    table = Table(np.moveaxis(log(frozen.pmf(values.reshape(-1, *[1] * np.ndim(low)))), 0, -1))
    return Atoms(values, table) if values[0] else table


def law_of(value: Any, name: str = "A distribution") -> Law:
    """A SciPy distribution, a probability vector, a predictive, or any object with a log density."""
    generators = (stats.rv_continuous, stats.rv_discrete)
    law: Law
    if hasattr(value, "no_law"):
        raise checks.Unsupported(value.no_law)
    if isinstance(value, Law):
        return value
    # PreliZ keeps a multivariate law as SciPy's.
    value = getattr(value, "rv_frozen", None) or value
    if isinstance(getattr(value, "dist", None), type(stats.poisson_binom)):
        law = _poisson_binomial(value)
    elif isinstance(getattr(value, "dist", None), generators):
        law = Family.of(value)
    elif isinstance(value, generators):
        if value.shapes:
            raise TypeError(f"{name} needs its parameters: write stats.{value.name}(...), not stats.{value.name}.")
        law = Family(value)
    elif isinstance(value, stats.Normal):
        law = Family(stats.norm, loc=value.mu, scale=value.sigma)
    elif hasattr(value, "logpdf") or hasattr(value, "logpmf"):
        law = Wrapped(value)
    elif isinstance(value, list | tuple) or bool(getattr(value, "shape", ())):
        law = Table.of(value)
    else:
        raise TypeError(
            f"{name} must be a SciPy or PyMC distribution or a probability vector, not {type(value).__name__}."
        )
    if isinstance(law, Family) and np.isnan(law.support()).any():
        raise ValueError(f"{name} has invalid parameters for stats.{law.generator.name}.")
    return law


def _column(families: Sequence[Family], name: str) -> np.ndarray:
    """One parameter of each; a value that they share is held once."""
    values = np.array([law.parameters[name] for law in families])
    return np.broadcast_to(values[0], values.shape) if (values == values[0]).all() else values


def stack(laws: Sequence[Law]) -> Law:
    """Single laws as one batch, vectorised if they are of one family."""
    first = laws[0]
    if any(law.shape for law in laws):
        raise ValueError("Each member of a list must be a single distribution. Pass one with array parameters alone.")
    if any((law.discrete, law.event_shape) != (first.discrete, first.event_shape) for law in laws):
        raise ValueError("The members must all be densities or all be masses, on the same space.")
    families = [law for law in laws if isinstance(law, Family) and law.name and law.name == getattr(first, "name", "")]
    if len(families) == len(laws):
        names = families[0].parameters
        return Family(families[0].generator, **{name: _column(families, name) for name in names})
    tables = [law.log_masses for law in laws if isinstance(law, Table)]
    if len(tables) == len(laws) and len({table.size for table in tables}) == 1:
        return Table(np.array(tables))
    return Stack(laws)


def described(law: Law) -> Any:
    """A batch as plain data, or None if it is more than SciPy's own families and tables."""
    if isinstance(law, Family) and law.name:
        parameters = {name: v.item() if v.size == 1 else v for name, v in law.parameters.items()}
        return {"family": law.name, "parameters": parameters, "shape": list(law.shape)}
    if type(law) is Table:
        return {"log_masses": law.log_masses}
    if isinstance(law, Stack) and all(parts := [described(part) for part in law.laws]):
        return {"laws": parts, "index": law.index}
    return None


def from_description(plain: Any) -> Law:
    """The reverse of `described`."""
    if "family" in plain:
        parameters = {name: np.broadcast_to(value, plain["shape"]) for name, value in plain["parameters"].items()}
        return Family(getattr(stats, plain["family"]), **parameters)
    if "laws" in plain:
        return Stack([from_description(part) for part in plain["laws"]], plain["index"])
    return Table(plain["log_masses"])
