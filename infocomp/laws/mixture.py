"""The posterior predictive: a weighted average of the members of a batch."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import log_softmax, ndtri

from infocomp import checks
from infocomp.laws.base import Law
from infocomp.laws.families import Family, Table
from infocomp.numerics.indices import blocks
from infocomp.numerics.logspace import choose, logsumexp, resample
from infocomp.numerics.threads import limited, threaded

_BLOCK = 1 << 16


class Mixture(Law):
    """Averages `members` over the first axis of their batch. Further axes, such as rows, remain a batch."""

    def __init__(self, members: Law, log_weights: np.ndarray | None = None) -> None:
        if log_weights is None:
            log_weights = np.zeros(members.shape[0])
        elif not np.isfinite(log_weights).all():
            members = members[np.flatnonzero(np.isfinite(log_weights))]
            log_weights = log_weights[np.isfinite(log_weights)]
        self.members, self.log_weights = members, log_softmax(log_weights)
        self.shape, self.event_shape = members.shape[1:], members.event_shape
        self.discrete = members.discrete
        self.integrable, self.periodic = members.integrable, members.periodic
        self.cost = members.cost

    def _broadcast(self, points: tuple[int, ...], name: str) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(points, self.shape)
        except ValueError:
            raise ValueError(
                f"This predictive has one distribution per row, with shape {self.shape}, and {name} of shape {points} "
                f"does not broadcast against it. For the same values at every row, pass {name}[:, None]."
            ) from None

    def _average(self, x: np.ndarray, mean: Callable[[Law, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """`mean(members, points, log weights)` on blocks of points and rows that stay in the processor's cache."""
        shape = self._broadcast(x.shape[: x.ndim - len(self.event_shape)], "x")
        inner = shape[len(shape) - len(self.shape) :]
        flat = np.broadcast_to(x, shape + self.event_shape).reshape(-1, 1, *inner, *self.event_shape)
        log_weights, out = self.log_weights.reshape(-1, *[1] * len(self.shape)), np.empty((len(flat), *inner))
        plain = isinstance(self.members, Family | Table)
        cut = plain and self.shape and self.shape == inner
        # Each of these is an index into the first axis of rows, or no index at all.
        rows = [(part,) for part in blocks(inner[0], log_weights.size * prod(inner[1:]), _BLOCK)] if cut else [()]
        members = [self.members[(slice(None), *part)] if part else self.members for part in rows]

        def work(task: tuple[slice, int]) -> None:
            points, part = task[0], rows[task[1]]
            out[(points, *part)] = mean(members[task[1]], flat[(points, slice(None), *part)], log_weights)

        points = blocks(len(flat), prod(members[0].shape), _BLOCK if plain else 1 << 20)
        with limited(None if plain else 1):
            threaded(work, product(points, range(len(rows))))
        return out.reshape(shape)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._average(x, lambda law, part, weights: logsumexp(law.log_density(part) + weights, axis=1))

    def _probability(self, method: str, x: Any) -> np.ndarray:
        def mean(law: Law, part: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
            return (getattr(law, method)(part) * np.exp(log_weights)).sum(axis=1)

        return np.minimum(self._average(checks.floats(x, "x"), mean), 1.0)[()]

    def cdf(self, x: Any) -> np.ndarray:
        return self._probability("cdf", x)

    def sf(self, x: Any) -> np.ndarray:
        return self._probability("sf", x)

    def ppf(self, q: Any) -> np.ndarray:
        """A few members' quantiles bracket the mixture's, and on the normal scale its cdf is nearly straight."""
        q = checks.floats(q, "q")
        shape = self._broadcast(q.shape, "q")
        if not isinstance(self.members, Family) or not q.size or not ((q > 0) & (q < 1)).all():
            return super().ppf(q)
        rows = list(blocks(self.shape[0], self.members.shape[0])) if len(self.shape) == 1 else []
        if len(rows) > 1:
            return np.concatenate(threaded(lambda part: self[part].ppf(np.broadcast_to(q, shape)[..., part]), rows), -1)
        some = self.members[resample(self.log_weights, 16, np.random.default_rng(0))]
        guesses = some.ppf(np.broadcast_to(q, shape).reshape(-1, 1, *shape[len(shape) - len(self.shape) :]))
        low, high = (end(guesses, axis=1).reshape(shape) for end in (np.min, np.max))
        margin = high - low + self.discrete + 1e-9 * np.abs(low)
        last = np.array(low)

        def excess(x: np.ndarray, place: np.ndarray, score: np.ndarray) -> np.ndarray:
            last.flat[place] = x
            levels = np.ravel(self.cdf(np.floor(last) if self.discrete else last))[place]
            return ndtri(levels).clip(-40, 40) - score + 1e-14 * self.discrete

        tolerances = {"xatol": 0.9} if self.discrete else {"fatol": 1e-13}
        places = np.arange(low.size).reshape(shape)
        found = find_root(excess, (low - margin, high + margin), args=(places, ndtri(q)), tolerances=tolerances)
        # Bisection also serves for masses off the integers, and finds the start of a stretch where the cdf is flat.
        if (
            not found.success.all()
            or (guesses % 1 if self.discrete else self.log_density(np.asarray(found.x)) == -np.inf).any()
        ):
            return super().ppf(q)
        return (np.floor(found.bracket[1]) if self.discrete else found.x)[()]

    def support(self) -> tuple[Any, Any]:
        least, most, cut = np.inf, -np.inf, isinstance(self.members, Family)
        for part in blocks(len(self.log_weights), prod(self.shape)) if cut else [None]:
            some = self.members[part] if part else self.members
            low, high = (np.broadcast_to(end, some.shape) for end in some.support())
            least, most = np.minimum(least, low.min(axis=0)), np.maximum(most, high.max(axis=0))
        return least, most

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
        self.laws, self.log_weights = laws, log_softmax(log_weights)
        self.shape = np.broadcast_shapes(*(law.shape for law in laws))
        self.discrete, self.event_shape = laws[0].discrete, laws[0].event_shape
        self.integrable = all(law.integrable for law in laws)
        self.periodic = any(law.periodic for law in laws)
        self.cost = max(law.cost for law in laws)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        terms = (w + law.log_density(x) for w, law in zip(self.log_weights, self.laws, strict=True))
        return reduce(np.logaddexp, terms)

    def log_smooth(self, x: np.ndarray) -> np.ndarray:
        return reduce(np.logaddexp, (w + law.log_smooth(x) for w, law in zip(self.log_weights, self.laws, strict=True)))

    def read(self, x: Any, name: str = "x") -> np.ndarray:
        return self.laws[0].read(x, name)

    def cdf(self, x: Any) -> np.ndarray:
        return np.minimum(sum(np.exp(w) * law.cdf(x) for w, law in zip(self.log_weights, self.laws, strict=True)), 1.0)

    def sf(self, x: Any) -> np.ndarray:
        return np.minimum(sum(np.exp(w) * law.sf(x) for w, law in zip(self.log_weights, self.laws, strict=True)), 1.0)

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
