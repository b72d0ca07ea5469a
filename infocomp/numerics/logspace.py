"""Weights held as logarithms, with the convention 0·∞ = 0."""

from typing import Any

import numpy as np
from scipy.special import log_softmax


def logsumexp(a: np.ndarray, axis: int | None = None, keepdims: bool = False) -> Any:
    """SciPy's function of this name without its input handling, which costs more than the sum here."""
    top = np.max(a, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore", over="ignore"):
        shifted = np.asarray(a - top)
        total = np.log(np.sum(np.exp(shifted, out=shifted), axis=axis, keepdims=True)) + top
    return total if keepdims else np.squeeze(total, axis=axis)[()]


def log_mean_exp(a: np.ndarray, axis: int | None = None) -> Any:
    """ln of the mean of exp(a)."""
    return logsumexp(a, axis) - np.log(a.size if axis is None else a.shape[axis])


def log(values: Any) -> Any:
    """ln, with ln 0 = −∞ and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def times(weights: Any, values: Any) -> np.ndarray:
    """weights × values, where a weight of 0 gives 0 whatever the value."""
    return (
        np.multiply(values, weights, dtype=float)
        if np.all(weights)
        else np.where(np.asarray(weights) == 0, 0.0, values) * weights
    )


def effective_size(log_weights: np.ndarray, axis: int | None = None) -> Any:
    """Kish's effective sample size."""
    return 1 / np.exp(2 * log_softmax(log_weights, axis)).sum(axis=axis)


def resample(log_weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: ascending indices, each about as often as its weight asks."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(cumulative, (np.arange(size) + rng.random()) / size * cumulative[-1], side="right")


def choose(log_weights: np.ndarray, size: Any, rng: np.random.Generator) -> np.ndarray:
    """Independent indices."""
    return rng.choice(len(log_weights), size=size, p=np.exp(log_softmax(log_weights)))


def choose_each(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One index for each vector of probabilities along the last axis."""
    return (probabilities.cumsum(axis=-1)[..., :-1] < rng.random((*probabilities.shape[:-1], 1))).sum(axis=-1)


def combined(scores: np.ndarray, maximise: bool) -> tuple[np.ndarray, np.ndarray]:
    """The maximum or the log sum along the last axis, and the probability that it gives each option."""
    if maximise:
        return scores.max(axis=-1), np.eye(scores.shape[-1])[scores.argmax(axis=-1)]
    return logsumexp(scores, axis=-1), np.exp(log_softmax(scores, axis=-1))


def log_dirichlet(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The logarithms of Dirichlet draws along the last axis; they stay finite for tiny concentrations."""
    return log_softmax(log_gamma(concentration, rng), axis=-1)


def log_gamma(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The logarithms of Gamma draws."""
    return np.log(rng.gamma(shape + 1)) - rng.exponential(size=shape.shape) / shape
