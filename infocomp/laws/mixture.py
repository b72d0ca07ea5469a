"""The posterior predictive: a weighted average of the members of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.laws.base import Law
from infocomp.numerics.logspace import blocks, choose, logsumexp, normalised


class Mixture(Law):
    """Averages `members` over the first axis of their batch. Further axes, such as rows, remain a batch."""

    def __init__(self, members: Law, log_weights: np.ndarray | None = None) -> None:
        if log_weights is None:
            log_weights = np.zeros(members.shape[0])
        elif not np.isfinite(log_weights).all():
            members = members[np.flatnonzero(np.isfinite(log_weights))]
            log_weights = log_weights[np.isfinite(log_weights)]
        self.members, self.log_weights = members, normalised(log_weights)
        self.shape, self.event_shape = members.shape[1:], members.event_shape
        self.discrete = members.discrete
        self.integrable = members.integrable
        self.cost = members.cost

    def _average(self, x: np.ndarray, reduce: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        points = x.shape[: x.ndim - len(self.event_shape)]
        try:
            shape = np.broadcast_shapes(points, self.shape)
        except ValueError:
            raise ValueError(
                f"This predictive has one distribution per row, with shape {self.shape}, and x of shape {x.shape} "
                "does not broadcast against it. For a grid at every row, pass grid[:, None]."
            ) from None
        flat = np.broadcast_to(x, shape + self.event_shape).reshape(
            -1, 1, *shape[len(shape) - len(self.shape) :], *self.event_shape
        )
        log_weights = self.log_weights.reshape(-1, *[1] * len(self.shape))
        parts = [
            reduce(flat[rows], log_weights) for rows in blocks(len(flat), int(np.prod(self.members.shape)), 1 << 18)
        ]
        return np.concatenate(parts).reshape(shape) if parts else np.empty(shape)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._average(x, lambda part, weights: logsumexp(self.members.log_density(part) + weights, axis=1))

    def cdf(self, x: Any) -> np.ndarray:
        total = self._average(
            checks.floats(x, "x"), lambda part, weights: (self.members.cdf(part) * np.exp(weights)).sum(axis=1)
        )
        return np.minimum(total, 1.0)[()]

    def support(self) -> tuple[Any, Any]:
        low, high = (np.broadcast_to(end, self.members.shape) for end in self.members.support())
        return low.min(axis=0), high.max(axis=0)

    def landmarks(self, fine: bool) -> np.ndarray:
        heavy = self.log_weights > self.log_weights.max() - 30
        return (self.members if heavy.all() else self.members[np.flatnonzero(heavy)]).landmarks(fine)

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        # All rows of one draw share a member, so the draw is from the joint predictive.
        return (
            self.members[choose(self.log_weights, size or (1,), rng)]
            .draw((), rng)
            .reshape(size + self.shape + self.event_shape)
        )

    def __getitem__(self, index: Any) -> "Mixture":
        return Mixture(self.members[(slice(None), *np.index_exp[index])], self.log_weights)


class Blend(Law):
    """A weighted average of a few laws of different kinds."""

    def __init__(self, laws: list[Law], log_weights: np.ndarray) -> None:
        if not all(isinstance(law, Law) for law in laws):
            raise checks.Unsupported(
                "A union of sequence classes has no joint predictive. Take one member with ic.Union.part."
            )
        self.laws, self.log_weights = laws, normalised(log_weights)
        self.shape = np.broadcast_shapes(*(law.shape for law in laws))
        self.discrete, self.event_shape = laws[0].discrete, laws[0].event_shape
        self.integrable = all(law.integrable for law in laws)
        self.cost = max(law.cost for law in laws)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return logsumexp(
            np.array(
                np.broadcast_arrays(
                    *(w + law.log_density(x) for w, law in zip(self.log_weights, self.laws, strict=True))
                )
            ),
            axis=0,
        )

    def cdf(self, x: Any) -> np.ndarray:
        return np.minimum(sum(np.exp(w) * law.cdf(x) for w, law in zip(self.log_weights, self.laws, strict=True)), 1.0)

    def support(self) -> tuple[Any, Any]:
        ends = np.array([[np.broadcast_to(end, self.shape) for end in law.support()] for law in self.laws])
        return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)

    def landmarks(self, fine: bool) -> np.ndarray:
        return np.concatenate([law.landmarks(fine) for law in self.laws])

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        which = choose(self.log_weights, int(np.prod(size)), rng)
        out = np.empty((which.size, *self.shape, *self.event_shape), dtype=int if self.discrete else float)
        for k in np.unique(which):
            law = self.laws[k]
            out[which == k] = law.draw((int((which == k).sum()), *self.shape[: len(self.shape) - len(law.shape)]), rng)
        return out.reshape(size + out.shape[1:])

    def __getitem__(self, index: Any) -> "Blend":
        return Blend([law[index] if law.shape else law for law in self.laws], self.log_weights)
