"""A batch of distributions with SciPy's methods. Arguments broadcast against the batch, as in SciPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.checks import Unsupported

_TAILS = {True: 10.0 ** -np.arange(1, 16), False: np.array([1e-8, 1e-4, 0.02])}


class Law:
    """Subclasses give `shape`, `log_density`, `cdf` and `draw`; the rest follows."""

    shape: tuple[int, ...] = ()
    event_shape: tuple[int, ...] = ()
    # Of the columns, if they have any.
    names: tuple[str, ...] = ()
    discrete = False
    # False where a sum or a quadrature over single numbers cannot integrate the law.
    integrable = True
    # A density of angles repeats along the line, and counts only between the ends of its support.
    periodic = False
    # The work of one log density, against that of a simple formula.
    cost = 1.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log density, or the log mass of a discrete law."""
        raise NotImplementedError

    def log_smooth(self, x: np.ndarray) -> np.ndarray:
        """The same without any stems."""
        return self.log_density(x)

    def read(self, x: Any, name: str = "x") -> np.ndarray:
        """A user's values, as the numbers that `log_density` takes."""
        return checks.floats(x, name)

    def cdf(self, x: Any) -> np.ndarray:
        """The probability of a value up to `x`."""
        raise Unsupported("This distribution has no cumulative distribution function.")

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draws of shape size + shape + event_shape."""
        return self.ppf(rng.random(size + self.shape))

    def support(self) -> tuple[Any, Any]:
        """Bounds outside which there is no mass."""
        return -np.inf, np.inf

    def ppf(self, q: Any) -> np.ndarray:
        """The least x whose `cdf` reaches q."""
        q = checks.floats(q, "q")
        if q.ndim and any(a not in (1, b) and b > 1 for a, b in zip(q.shape[::-1], self.shape[::-1], strict=False)):
            raise ValueError(
                f"There is one distribution per row, with shape {self.shape}. For several q, pass q[:, None]."
            )
        # Floats are ordered as their bits are, so 64 bisections find any of them exactly.
        low = np.full(np.broadcast_shapes(q.shape, self.shape), -np.float64(np.finfo(float).max).view(np.int64))
        high = -low

        def value(bits: np.ndarray) -> np.ndarray:
            return np.copysign(np.asarray(np.abs(bits)).view(float), bits)

        with np.errstate(all="ignore"):
            for _ in range(64):
                middle = (low >> 1) + (high >> 1) + (low & high & 1)
                reached = self.cdf(value(middle)) >= q
                low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        least, most = self.support()
        x = np.where(q == 0, least, np.where(q == 1, most, value(high)))
        return np.where((q >= 0) & (q <= 1), x, np.nan)[()]

    def landmarks(self, fine: bool) -> np.ndarray:
        """Points that show a quadrature where the batch has its mass, jumps and kinks."""
        members = int(np.prod(self.shape))
        most = 2000 if fine else 32
        law = self if members <= most else self[np.unravel_index(np.arange(most) * members // most, self.shape)]
        tails = _TAILS[fine] if not self.discrete else np.empty(0)
        levels = np.r_[tails, [0.5] if self.discrete else [0.2, 0.5, 0.8], 1 - tails]
        with np.errstate(all="ignore"):
            points = law.ppf(levels.reshape(-1, *[1] * len(law.shape))).reshape(len(levels), -1)
        if members > 8 and not self.discrete:
            # The tails need only their envelope; the centres of a wide batch need more.
            centres = np.quantile(
                points[len(tails) : len(tails) + 3], np.linspace(0, 1, 200 if fine else 5), method="lower"
            )
            # Centres far closer together than the narrowest member is wide show nothing more.
            narrowest = np.min(points[len(tails) + 2] - points[len(tails)])
            if narrowest > 0:
                centres = centres[np.unique(np.floor(2 * (centres - centres[0]) / narrowest), return_index=True)[1]]
            points = np.r_[points[: len(tails)].min(axis=1), centres, points[-len(tails) :].max(axis=1)]
        ends = [np.unique(end) for end in self.support()]
        return np.concatenate([points.ravel(), *(end if end.size <= most else end[[0, -1]] for end in ends)])

    def __getitem__(self, index: Any) -> "Law":
        """Part of the batch."""
        return Selected(self, np.arange(int(np.prod(self.shape))).reshape(self.shape)[index])

    def _named(self, discrete: bool, log: bool) -> Callable[[Any], np.ndarray]:
        if discrete != self.discrete:
            raise AttributeError(f"This distribution has {'pmf and logpmf' if self.discrete else 'pdf and logpdf'}.")

        def method(x: Any) -> np.ndarray:
            values = self.log_density(self.read(x))
            return (values if log else np.exp(values))[()]

        return method

    pdf = property(lambda self: self._named(False, False), doc="The density, of a continuous law.")
    logpdf = property(lambda self: self._named(False, True), doc="Its logarithm.")
    pmf = property(lambda self: self._named(True, False), doc="The mass, of a discrete law.")
    logpmf = property(lambda self: self._named(True, True), doc="Its logarithm.")

    def sf(self, x: Any) -> np.ndarray:
        """The probability of a value above `x`."""
        return 1 - self.cdf(x)

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """The interval with equal tails."""
        tail = (1 - checks.fraction(confidence, "confidence")) / 2
        return self.ppf(tail), self.ppf(1 - tail)

    def rvs(self, size: int | Sequence[int] | None = None, random_state: Any = None) -> np.ndarray:
        """Random values. For a batch, such as the rows of a regression, `size` may end with its shape or not."""
        full = checks.shape(size, "size")
        if self.shape and full[-len(self.shape) :] == self.shape:
            full = full[: -len(self.shape)]
        checks.shape(full + self.shape, "size × rows")
        return self.draw(full, checks.generator(random_state))[()]

    def batch_axes(self, x: np.ndarray, count: int) -> np.ndarray:
        """`x` with `count` new axes just before its event axes."""
        return np.expand_dims(x, tuple(range(-len(self.event_shape) - count, -len(self.event_shape))))


class Selected(Law):
    """Members picked by flat index from a batch that can only be evaluated whole."""

    def __init__(self, whole: Law, index: np.ndarray) -> None:
        self.whole, self.index, self.shape = whole, np.asarray(index), np.shape(index)
        self.discrete = whole.discrete
        self.event_shape = whole.event_shape
        self.integrable, self.periodic = whole.integrable, whole.periodic

    def _pick(self, values: np.ndarray) -> np.ndarray:
        flat = values.reshape(*values.shape[: values.ndim - len(self.whole.shape)], -1)
        shape = np.broadcast_shapes(flat.shape[:-1], self.shape)
        index = np.broadcast_to(self.index, shape)[..., None]
        return np.take_along_axis(np.broadcast_to(flat, (*shape, flat.shape[-1])), index, axis=-1)[..., 0]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._pick(self.whole.log_density(self.batch_axes(x, len(self.whole.shape))))

    def cdf(self, x: Any) -> np.ndarray:
        return self._pick(self.whole.cdf(self.batch_axes(np.asarray(x), len(self.whole.shape))))

    def sf(self, x: Any) -> np.ndarray:
        return self._pick(self.whole.sf(self.batch_axes(np.asarray(x), len(self.whole.shape))))

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        index = np.broadcast_to(self.index, size + self.shape).ravel()
        order = np.argsort(index, kind="stable")
        # The k-th request for a member is served by the k-th draw of the whole batch.
        turn = np.empty_like(index)
        turn[order] = np.arange(index.size) - np.searchsorted(index[order], index[order])
        pool = self.whole.draw((turn.max(initial=0) + 1,), rng)
        return pool.reshape(len(pool), -1, *self.event_shape)[turn, index].reshape(size + self.shape + self.event_shape)

    def __getitem__(self, index: Any) -> Law:
        return Selected(self.whole, self.index[index])


class Stack(Law):
    """A batch of single laws of any kinds: member i is `laws[index[i]]`."""

    def __init__(self, laws: Sequence[Law], index: Any = None) -> None:
        self.laws = laws
        self.index = np.arange(len(laws)) if index is None else np.asarray(index)
        self.shape = self.index.shape
        self.discrete = laws[0].discrete
        self.event_shape = laws[0].event_shape
        self.integrable = all(law.integrable for law in laws)
        self.periodic = any(law.periodic for law in laws)

    def _each(self, method: str, x: Any) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        points = x.shape[: x.ndim - len(self.event_shape)]
        out = np.empty(np.broadcast_shapes(points, self.shape))
        shared = all(size == 1 for size in points[max(0, len(points) - len(self.shape)) :]) or not self.shape
        x = x if shared else np.broadcast_to(x, out.shape + self.event_shape)
        for k in np.unique(self.index):
            mine, function = self.index == k, getattr(self.laws[k], method)
            if shared:
                values = np.asarray(function(x))
                out[..., mine] = values.reshape(*out.shape[: out.ndim - len(self.shape)], 1)
            else:
                mine = np.broadcast_to(mine, out.shape)
                out[mine] = function(x[mine])
        return out

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._each("log_density", x)

    def cdf(self, x: Any) -> np.ndarray:
        return self._each("cdf", x)

    def sf(self, x: Any) -> np.ndarray:
        return self._each("sf", x)

    def support(self) -> tuple[Any, Any]:
        ends = np.array([law.support() for law in self.laws])[self.index]
        return ends[..., 0], ends[..., 1]

    def landmarks(self, fine: bool) -> np.ndarray:
        return np.concatenate([self.laws[k].landmarks(fine) for k in np.unique(self.index)[: 2000 if fine else 32]])

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        index = np.broadcast_to(self.index, size + self.shape)
        out = np.empty(index.shape + self.event_shape, dtype=int if self.discrete else float)
        for k in np.unique(index):
            out[index == k] = self.laws[k].draw((int((index == k).sum()),), rng)
        return out

    def __getitem__(self, index: Any) -> Law:
        picked = self.index[index]
        return self.laws[picked] if np.ndim(picked) == 0 else Stack(self.laws, picked)
