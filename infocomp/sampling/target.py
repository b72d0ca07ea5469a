"""A compiled log density under given weights, and points at which it has been evaluated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV

from infocomp.numerics.gaussian import ValueAndGradient
from infocomp.sampling.graph import Graph
from infocomp.sampling.native import Native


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


@dataclass(frozen=True)
class Target:
    """The density that samplers see. They move the coordinates `free` and `discrete`; others stay put."""

    graph: Graph
    native: Native
    w: np.ndarray
    free: np.ndarray
    discrete: np.ndarray
    # How many values each discrete coordinate can take, counting from 0; 0 where that is not known.
    levels: np.ndarray
    differentiable: bool
    smooth: bool
    cores: int = 1

    @classmethod
    def compile(cls, graph: Graph, prior: Sequence[Any], tempered: Sequence[Any], w: np.ndarray) -> "Target":
        """Compile some of the model's terms, over the free variables among `prior`."""
        model = graph.terms.model
        outputs, differentiable = graph.density(prior, tempered)
        native = Native(model, [graph.x, graph.w], outputs, graph.origin, w)
        counted = [rv for rv in model.free_RVs if rv in prior and not rv.dtype.startswith("float")]
        levels = np.zeros(graph.origin.size, dtype=np.int64)
        for rv in counted:
            if isinstance(rv.owner.op, BernoulliRV):
                levels[graph.coordinates([rv])] = 2
            elif isinstance(rv.owner.op, CategoricalRV):
                shares = model.replace_rvs_by_values([rv.owner.inputs[-1]])
                levels[graph.coordinates([rv])] = graph.shapes(shares)[0][-1]
        discrete = graph.coordinates(counted)
        free = np.setdiff1d(graph.coordinates(prior), discrete)
        smooth = differentiable and graph.terms.smooth
        return cls(graph, native, w, free, discrete, levels[discrete], differentiable, smooth)

    def but(self, **changes: Any) -> "Target":
        return replace(self, **changes)

    def _with(self, start: int, values: np.ndarray) -> "Target":
        w = self.w.copy()
        w[start : start + values.size] = values
        return self.but(w=w)

    def weighted(self, weights: np.ndarray) -> "Target":
        """The same model with one weight per observation."""
        return self._with(0, weights)

    def evaluate(self, x: np.ndarray) -> Points:
        """As in PyMC's samplers, a log density of NaN counts as zero density."""
        head = self.native(x, self.w, self.cores)
        head[:, :2][~np.isfinite(head[:, :2])] = -np.inf
        return Points(np.array(x, order="C"), head)

    def over_free(self, like: np.ndarray) -> Callable[[np.ndarray], Points]:
        """`evaluate` as a function of the free coordinates, with the others as in `like`."""

        def evaluate(free: np.ndarray) -> Points:
            x = np.tile(like, (len(free), 1))
            x[:, self.free] = free
            return self.evaluate(x)

        return evaluate

    def tempered(self, beta: float) -> ValueAndGradient:
        """The log density and its gradient, for an optimiser."""

        def function(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points = self.evaluate(x)
            return points.value(beta), points.score(beta)

        return function

    def free_score(self, points: Points, beta: float) -> np.ndarray | None:
        """The gradient over the free coordinates, if the model has one."""
        return points.score(beta)[:, self.free] if self.differentiable else None

    @property
    def c(self) -> np.ndarray:
        """How far each hierarchical coordinate is non-centred."""
        return self.w[self.graph.n : self.graph.n + self.graph.hierarchical.size]

    def with_c(self, c: Any) -> "Target":
        return self._with(self.graph.n, np.broadcast_to(c, self.c.shape))

    def centred(self, points: Points) -> np.ndarray:
        """The points in the model's own parametrisation."""
        x, (location, log_scale) = points.x.copy(), points.hierarchy
        with np.errstate(all="ignore"):
            x[:, self.graph.hierarchical] = (
                self.c * location + np.exp(self.c * log_scale) * x[:, self.graph.hierarchical]
            )
        return x

    def place(self, centred: np.ndarray) -> Points:
        """Evaluate at points given in the model's own parametrisation."""
        points = self.with_c(0.0).evaluate(centred)
        return self._moved(centred, points) if self.c.any() else points

    def _moved(self, centred: np.ndarray, known: Points) -> Points:
        x, (location, log_scale) = centred.copy(), known.hierarchy
        with np.errstate(all="ignore"):
            x[:, self.graph.hierarchical] = (x[:, self.graph.hierarchical] - self.c * location) / np.exp(
                self.c * log_scale
            )
        return self.evaluate(x)

    def adapted(self, points: Points) -> tuple["Target", Points]:
        """Non-centre each hierarchical coordinate as far as the prior, not the data, sets its spread."""
        if not self.c.size:
            return self, points
        centred, (location, log_scale) = self.centred(points), points.hierarchy
        with np.errstate(all="ignore"):
            residual = (centred[:, self.graph.hierarchical] - location) / np.exp(log_scale)
            low, high = np.nanquantile(residual[:: max(1, len(points) // 1000)], [0.16, 0.84], axis=0)
        c = np.nan_to_num(np.clip(((high - low) / 2) ** 2 * 1.25 - 0.05, 0, 1))
        target = self.with_c(np.where(np.isin(self.graph.hierarchical, self.free), c, 0.0))
        return target, target._moved(centred, points)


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
    walls: bool = False
    # The sampler's frame straightened a funnel.
    bent: bool = False
    doubts: list[str] = field(default_factory=list)
