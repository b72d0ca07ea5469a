"""All that a sampler knows of a model: a log density, its prior, and points at which it was evaluated.

The density is a function of x, the parameters on an unconstrained scale, and of w: one weight per observation, then
one number c per hierarchical coordinate, then whatever else the model reads. A hierarchical coordinate with prior
location m and scale s stands for c·m + s^c·x: centred at c = 0, non-centred at c = 1 (Gorinova and others 2020).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from infocomp.checks import Unsupported
from infocomp.core.doubts import Doubt, explain
from infocomp.core.run import Run
from infocomp.numerics.gaussian import ValueAndGradient
from infocomp.samplers.native import Native

# How many starting points are tried, and at what distances from the origin.
STARTS, JITTERS = 64, (1.0, 0.1, 0.0)
# A start is on a cliff if its log density is this many times the origin's. Its distance is halved at most this often.
CLIFF, HALVINGS = 30, 8
# This share of the draws, with the smallest prior scale, makes up a funnel's neck.
NECK_SHARE = 0.25
# Code that skips rows of weight 0 repays its compilation if they are more than this many, and this share of all.
UNUSED_ROWS, UNUSED_SHARE = 2000, 0.8


def _spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, as its quantiles give it for a Gaussian."""
    low, high = np.nanquantile(values, [0.16, 0.84], axis=0)
    return (high - low) / 2


@dataclass(frozen=True)
class Points:
    """Rows of x, each with its `head`: log prior, log-likelihood, the gradient of each, then every m and ln s."""

    x: np.ndarray
    head: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(self.x[rows], self.head[rows])

    @property
    def log_lik(self) -> np.ndarray:
        return self.head[:, 1]

    @property
    def slope(self) -> np.ndarray:
        """The gradient of the log-likelihood."""
        d = self.x.shape[1]
        return self.head[:, 2 + d : 2 + 2 * d]

    @property
    def hierarchy(self) -> list[np.ndarray]:
        """The prior location and log scale of each hierarchical coordinate."""
        return np.split(self.head[:, 2 + 2 * self.x.shape[1] :], 2, axis=1)

    def value(self, beta: float) -> np.ndarray:
        """The tempered log density."""
        return self.head[:, 0] + (beta * self.log_lik if beta else 0.0)

    def score(self, beta: float) -> np.ndarray:
        """Its gradient."""
        with np.errstate(all="ignore"):
            return self.head[:, 2 : 2 + self.x.shape[1]] + (beta * self.slope if beta else 0.0)

    def usable(self, beta: float) -> np.ndarray:
        """Where a gradient sampler can stand."""
        return np.isfinite(self.value(beta)) & np.isfinite(self.score(beta)).all(axis=1)


class LogDensity(Protocol):
    """A model's log density at rows of x: compiled, as a `Native`, or computed by NumPy for all rows at once."""

    # Of a head, and of the observations; and the operations that one point takes, roughly.
    sizes: list[int]
    cost: int

    def __call__(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Each point's `head`."""

    def heights(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The same, perhaps with NaN for the gradients."""

    def pointwise(self, x: np.ndarray, w: np.ndarray, rows: Any) -> np.ndarray:
        """The log-likelihood of some observations."""

    def lenient(self) -> "LogDensity":
        """The same function, whose exceptions all count as NaN."""


@dataclass(frozen=True)
class Target:
    """The density that samplers see. They move the coordinates `free` and `discrete`; others stay put."""

    density: LogDensity
    w: np.ndarray
    # The number of observations.
    n: int
    origin: np.ndarray
    # The variable that each coordinate belongs to.
    names: list[str]
    free: np.ndarray
    hierarchical: np.ndarray
    discrete: np.ndarray
    # How many values each discrete coordinate can take, counting from 0; 0 where that is not known.
    levels: np.ndarray
    # The coordinates that stand for bounded values.
    transformed: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    differentiable: bool = True
    # False if the density may jump.
    smooth: bool = True
    # Names the terms that have no finite density at the origin.
    failing: Callable[[], list[str]] = list
    # Markov chains that need no gradient, from β and a starting point.
    step_methods: "Callable[[Target, float, np.ndarray, Run], Sample] | None" = None
    # Compiles the density once, if it is not compiled already.
    compile: Callable[[], Native] | None = None
    # The density as NumPy computes it, if it can. That is the faster wherever no gradients are wanted.
    uncompiled: LogDensity | None = None
    # The same head from code that skips rows of weight 0. It has no pointwise values, which `uncompiled` gives.
    compile_for_few_rows: Callable[[], Native] | None = None

    @property
    def native(self) -> Native:
        """For a sampler that calls the density point by point."""
        unused = self.n - np.count_nonzero(self.w[: self.n])
        if self.compile_for_few_rows and unused > max(UNUSED_ROWS, UNUSED_SHARE * self.n):
            return self.compile_for_few_rows()
        native = self.compile() if self.compile else self.density
        assert isinstance(native, Native)
        return native

    def compiled(self, run: Run) -> "Target":
        """The same target, whose gradients from now on come from its compiled code."""
        if isinstance(self.density, Native):
            return self
        with run.progress("Compiling the model"):
            return self.but(density=self.native)

    @property
    def has_gradient(self) -> bool:
        """Along every coordinate that moves."""
        return self.differentiable and not self.discrete.size

    @property
    def moving(self) -> np.ndarray:
        """The free coordinates, and then the discrete ones."""
        return np.r_[self.free, self.discrete].astype(int)

    def but(self, **changes: Any) -> "Target":
        return replace(self, **changes)

    def _with(self, start: int, values: np.ndarray) -> "Target":
        w = self.w.copy()
        w[start : start + values.size] = values
        return self.but(w=w)

    def weighted(self, weights: np.ndarray) -> "Target":
        """The same model with one weight per observation."""
        return self._with(0, weights)

    def evaluate(self, x: np.ndarray, gradients: bool = True) -> Points:
        """As in PyMC's samplers, a log density of NaN counts as zero density."""
        head = self.density(x, self.w) if gradients else (self.uncompiled or self.density).heights(x, self.w)
        head[:, :2][~np.isfinite(head[:, :2])] = -np.inf
        return Points(np.array(x, order="C"), head)

    def with_gradients(self, points: Points) -> Points:
        """Points that may have been evaluated without."""
        return self.evaluate(points.x) if np.isnan(points.slope).all() else points

    def pointwise(self, x: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """The unweighted log-likelihood of some observations at each row of x."""
        values = (self.uncompiled or self.density).pointwise(x, self.w, rows)
        values[np.isnan(values)] = -np.inf
        return values

    def over_moving(self, like: np.ndarray, gradients: bool = True) -> Callable[[np.ndarray], Points]:
        """`evaluate` as a function of the moving coordinates, with the others as in `like`."""
        moving = self.moving

        def evaluate(y: np.ndarray) -> Points:
            x = np.tile(like, (len(y), 1))
            x[:, moving] = y
            return self.evaluate(x, gradients)

        return evaluate

    def lenient(self) -> "Target":
        """For a search that may stray anywhere: an exception in the model's code counts as zero density."""
        return self.but(density=self.density.lenient())

    def tempered(self, beta: float) -> ValueAndGradient:
        """The log density and its gradient, for an optimiser."""

        lenient = self.lenient()

        def function(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points = lenient.evaluate(x)
            return points.value(beta), points.score(beta)

        return function

    def tempered_over_free(self, beta: float) -> ValueAndGradient:
        """The same as a function of the free coordinates, if no others move."""
        evaluate = self.lenient().over_moving(self.origin)

        def function(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points = evaluate(y)
            return points.value(beta), points.score(beta)[:, self.free]

        return function

    def free_score(self, points: Points, beta: float) -> np.ndarray | None:
        """The gradient over the free coordinates, if the model has one."""
        return points.score(beta)[:, self.free] if self.differentiable else None

    @property
    def c(self) -> np.ndarray:
        """How far each hierarchical coordinate is non-centred."""
        return self.w[self.n : self.n + self.hierarchical.size]

    def non_centred(self, c: Any) -> "Target":
        """With these values of c for the hierarchical coordinates that move."""
        return self._with(self.n, np.where(np.isin(self.hierarchical, self.free), c, 0.0))

    def centred(self, points: Points) -> np.ndarray:
        """The points in the model's own parametrisation."""
        x, (location, log_scale) = points.x.copy(), points.hierarchy
        with np.errstate(all="ignore"):
            x[:, self.hierarchical] = self.c * location + np.exp(self.c * log_scale) * x[:, self.hierarchical]
        return x

    def place(self, centred: np.ndarray) -> Points:
        """Evaluate at points given in the model's own parametrisation."""
        points = self.non_centred(0.0).evaluate(centred)
        return self._moved(centred, points) if self.c.any() else points

    def _moved(self, centred: np.ndarray, known: Points) -> Points:
        x, (location, log_scale) = centred.copy(), known.hierarchy
        with np.errstate(all="ignore"):
            x[:, self.hierarchical] = (x[:, self.hierarchical] - self.c * location) / np.exp(self.c * log_scale)
        return self.evaluate(x)

    def adapted(self, points: Points) -> tuple["Target", Points]:
        """Non-centre each hierarchical coordinate as far as the prior, not the data, sets its spread.

        That is judged where its prior scale is small, since a funnel's neck is what stops a sampler.
        """
        if not self.c.size:
            return self, points
        centred, (location, log_scale) = self.centred(points), points.hierarchy
        some = slice(None, None, max(1, len(points) // 1000))
        narrow = np.argsort(log_scale[some], axis=0)[: max(int(NECK_SHARE * len(log_scale[some])), 2)]
        with np.errstate(all="ignore"):
            residual = (centred[some, self.hierarchical] - location[some]) / np.exp(log_scale[some])
            # The neck has few draws, and a residual's spread there is at least that over all of them.
            spread = np.maximum(_spread(np.take_along_axis(residual, narrow, axis=0)), _spread(residual))
        # The variance of the standardised residual is 1 under the prior, and near 0 where the data rule.
        target = self.non_centred(np.nan_to_num(np.clip(spread**2 * 1.25 - 0.05, 0, 1)))
        return target, target._moved(centred, points)

    def _off_cliffs(self, x: np.ndarray, beta: float) -> np.ndarray:
        """Draw points towards the origin while their density is so far below its own that a chain would stick."""
        plain = self.non_centred(0.0)
        level = plain.evaluate(self.origin[None], gradients=False).value(beta)[0]
        for _ in range(HALVINGS):
            values = plain.evaluate(x, gradients=False).value(beta)
            if not (steep := np.isfinite(values) & (values < level - CLIFF * (abs(level) + self.free.size))).any():
                break
            x = np.where(steep[:, None], (x + self.origin) / 2, x)
        return x

    def starting_points(self, beta: float, rng: np.random.Generator, others: Callable[[], np.ndarray]) -> np.ndarray:
        """Points of positive density: around the origin if possible, or else among `others()`."""
        for jitter in (*JITTERS, None):
            if jitter is None:
                x = others()
            else:
                x = np.tile(self.origin, (STARTS, 1))
                x[:, self.free] += rng.uniform(-jitter, jitter, (STARTS, self.free.size))
                x = self._off_cliffs(x, beta)
            if (usable := self.place(x).usable(beta)).any():
                return x[usable]
        raise ValueError(
            "No starting point has a finite log density and gradient. At the initial point the terms that fail are "
            f"{self.failing()}. Check that the data are finite and in the likelihood's support, or set initval=."
        )


class Prior(Protocol):
    """The prior of a target. Its draws are in the model's own parametrisation."""

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """Why it is not a probability distribution, if it is not."""

    @property
    def log_mass(self) -> tuple[float, float]:
        """ln of its integral as compiled, and the error of that."""

    @property
    def pool(self) -> np.ndarray:
        """A few fixed draws, to start and to search from."""

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray: ...

    def require(self, why: str) -> None:
        """Refuse what needs a proper prior, if this is none."""
        if self.doubts:
            raise Unsupported(f"{why} {explain(self.doubts)}")


@dataclass
class Sample:
    """Draws of prior × likelihood^β, one chain after another, and what has been learnt from them."""

    target: Target
    beta: float
    points: Points
    chains: int
    method: str
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    # ln of the integral of the density as compiled, and its error.
    log_z: tuple[float, float] = (np.nan, np.nan)
    # The density is zero somewhere, or may be.
    hard_edges: bool = False
    # The sampler's frame straightened a funnel.
    straightened: bool = False
    doubts: list[Doubt] = field(default_factory=list)
    # The peaks that a search found, in the model's own parametrisation.
    peaks: np.ndarray | None = None
