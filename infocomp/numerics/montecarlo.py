"""Monte Carlo errors and convergence checks for draws that come in chains, on ArviZ's array functions."""

import numpy as np

LEAST_DRAWS = 8


def ess(values: np.ndarray, chains: int) -> float:
    """The effective size for a mean of `values`, which hold one chain after another."""
    # Importing ArviZ takes longer than fitting a histogram.
    from arviz_stats.base import array_stats

    series = values.reshape(chains, -1)
    width = np.ptp(series) if np.isfinite(series).all() else 0.0
    if series.shape[1] < LEAST_DRAWS or width == 0:
        return float(values.size)
    return float(array_stats.ess((series - series.mean()) / width, method="mean"))


def mcse(values: np.ndarray, chains: int) -> float:
    """The standard error of the mean of `values`."""
    return float(np.std(values, ddof=1) / np.sqrt(ess(values, chains))) if values.size > 1 else np.nan


def spread(values: np.ndarray) -> float:
    """The standard deviation of a normal with the same central 68%."""
    return float(np.subtract(*np.quantile(values, [0.84, 0.16])) / 2)


def rhat(values: np.ndarray, chains: int) -> np.ndarray:
    """Split R-hat of each column, after squashing outliers so that heavy tails do not hide disagreement."""
    draws = len(values) // chains
    low, middle, high = np.quantile(values[:: max(1, len(values) // 500)], [0.25, 0.5, 0.75], axis=0)
    squashed = np.arcsinh((values - middle) / np.where(high > low, high - low, 1.0))
    halves = squashed.reshape(chains, draws, -1)[:, : draws // 2 * 2].reshape(2 * chains, draws // 2, -1)
    # ArviZ loops over columns in Python, which would cost more than sampling a large model does.
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    ratio = np.divide(between, within, out=np.where(between > 0, np.inf, 0.0), where=within > 0)
    return np.sqrt(1 - 1 / (draws // 2) + ratio)
