"""Any object with a log density as a `Law`: SciPy's multivariate and newer distributions, PreliZ's, or a user's own."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from infocomp import checks
from infocomp.laws.base import Law

# This many draws show how a density takes its points, and this many whether it has atoms.
TRIAL_POINTS, TRIAL_DRAWS = 5, 2000


def _is_discrete(source: Any) -> bool:
    """PreliZ calls a log mass `logpdf` too, and SciPy's newer distributions have both methods."""
    newer = any(base.__name__ == "DiscreteDistribution" for base in type(source).__mro__)
    return newer or not hasattr(source, "logpdf") or getattr(source, "kind", "") == "discrete"


def _one_by_one(function: Any, x: np.ndarray) -> np.ndarray:
    """SciPy's multivariate laws raise an error at a point outside their support."""
    values = np.full(len(x), -np.inf)
    for i, point in enumerate(x):
        with suppress(ValueError, np.linalg.LinAlgError):
            values[i] = np.squeeze(function(point))
    return values


def _on_rows(function: Any, trial: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A log density of points along a first axis. The function may want them there, or along a last one."""
    expected = _one_by_one(function, trial)

    def along(axis: int, x: np.ndarray) -> np.ndarray:
        return np.reshape(function(np.moveaxis(x, 0, axis)), len(x))

    def agrees(axis: int) -> bool:
        with suppress(ValueError, TypeError, IndexError):
            return np.allclose(along(axis, trial), expected)
        return False

    axis = next(filter(agrees, (0, -1)), None)

    def log_density(x: np.ndarray) -> np.ndarray:
        with suppress(ValueError, np.linalg.LinAlgError):
            if axis is not None:
                return along(axis, x)
        return _one_by_one(function, x)

    return log_density


class Wrapped(Law):
    def __init__(self, source: Any) -> None:
        self.source, self.discrete = source, _is_discrete(source)
        self._log_density = getattr(source, "logpmf" if self.discrete else "logpdf", None) or source.logpdf
        self.periodic, rng = type(source).__name__ == "VonMises", np.random.default_rng(0)
        if quantile := getattr(source, "icdf", None) or getattr(source, "ppf", None):
            self.shape = np.shape(quantile(0.5))
        elif hasattr(source, "rvs"):
            trial = np.asarray(source.rvs(size=TRIAL_POINTS, random_state=rng))
            self.event_shape = trial.shape[1:]
            if self.event_shape:
                self._log_density = _on_rows(self._log_density, trial)
        elif callable(getattr(source, "cov", None)):
            self.event_shape = np.shape(source.mean())
        self.integrable = not self.event_shape and hasattr(source, "cdf")
        if self.integrable and not self.discrete and hasattr(source, "rvs"):
            # Ties show atoms, as of a censored law, which a quadrature would miss.
            draws = self.draw((TRIAL_DRAWS,), rng).reshape(TRIAL_DRAWS, -1)
            self.integrable = bool(np.diff(np.sort(draws, axis=0), axis=0).all())

    def log_density(self, x: np.ndarray) -> np.ndarray:
        if not self.event_shape:
            values = np.asarray(self._log_density(x))
            return np.where(x % 1 > 0, -np.inf, values) if hasattr(self.source, "kind") and self.discrete else values
        points = x.shape[: x.ndim - len(self.event_shape)]
        if x.shape[len(points) :] != self.event_shape:
            raise ValueError(f"Each point must have shape {self.event_shape}, but the array has {x.shape}.")
        return np.reshape(self._log_density(x.reshape(-1, *self.event_shape)), points)

    def cdf(self, x: Any) -> np.ndarray:
        if not hasattr(self.source, "cdf"):
            return super().cdf(x)
        return self.source.cdf(np.floor(x) if self.discrete else x)

    def sf(self, x: Any) -> np.ndarray:
        function = getattr(self.source, "ccdf", None) or getattr(self.source, "sf", None) or super().sf
        return function(np.floor(x) if self.discrete else x)

    def ppf(self, q: Any) -> np.ndarray:
        return (getattr(self.source, "icdf", None) or getattr(self.source, "ppf", None) or super().ppf)(q)

    def support(self) -> tuple[Any, Any]:
        ends: Any = getattr(self.source, "support", super().support)
        return ends() if callable(ends) else ends

    def landmarks(self, fine: bool) -> np.ndarray:
        # A mixture's quantiles can step over a narrow component.
        parts = [Wrapped(part).landmarks(fine) for part in getattr(self.source, "components", ())]
        return np.concatenate(parts) if parts else super().landmarks(fine)

    def draw(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if hasattr(self.source, "sample"):
            return np.asarray(self.source.sample(size, rng=rng))
        if not hasattr(self.source, "rvs"):
            raise checks.Unsupported(f"{type(self.source).__name__} has no rvs, so it cannot be drawn from.")
        full = size + self.shape
        values = self.source.rvs(size=full if self.shape else int(np.prod(size)), random_state=rng)
        return np.reshape(values, full + self.event_shape)
