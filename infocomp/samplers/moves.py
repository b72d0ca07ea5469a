"""Markov moves that leave prior × likelihood^β invariant, applied in place to a whole population.

Random numbers are drawn before the threads start, so results do not depend on the number of cores.
"""

import numba
import numpy as np

from infocomp.numerics.gaussian import Density, matrix_power
from infocomp.samplers.native import call
from infocomp.samplers.target import Points, Target

# The metric is fitted to this many points. It is dense up to this dimension, given this many points for each.
METRIC_POINTS, DENSE_METRIC, POINTS_EACH = 1000, 100, 8
# A trajectory is about this many standard deviations long, in at most this many steps.
TRAJECTORY, MAX_STEPS = 2, 24
# How often a discrete coordinate stays put, so that one which the data ignore does not merely alternate.
STAY = 0.25


@numba.njit(cache=True, nogil=True)
def _accept(x: np.ndarray, head: np.ndarray, y: np.ndarray, trial: np.ndarray, beta: float, threshold: float) -> bool:
    if not trial.size or not threshold < trial[0] - head[0] + beta * (trial[1] - head[1]) < np.inf:
        return False
    for j in range(x.size):
        x[j] = y[j]
    for j in range(head.size):
        head[j] = trial[j]
    return True


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _kick(
    p: np.ndarray, head: np.ndarray, d: int, beta: float, free: np.ndarray, root: np.ndarray, size: float
) -> None:
    for j in range(free.size):
        slope = size * (head[2 + free[j]] + beta * head[2 + d + free[j]])
        if root.shape[1] == 1:
            p[j] += root[j, 0] * slope
        else:
            for m in range(free.size):
                p[m] += root[j, m] * slope


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _hamiltonian(
    address: int,
    w: np.ndarray,
    beta: float,
    free: np.ndarray,
    root: np.ndarray,
    x: np.ndarray,
    head: np.ndarray,
    momenta: np.ndarray,
    settings: np.ndarray,
    accepted: np.ndarray,
) -> None:
    d = x.shape[1]
    for i in range(len(x)):
        size, steps, threshold = settings[i, 0], int(settings[i, 1]), settings[i, 2]
        y, p = x[i].copy(), momenta[i]
        for m in range(p.size):
            threshold -= 0.5 * p[m] ** 2
        _kick(p, head[i], d, beta, free, root, size / 2)
        for step in range(steps):
            for j in range(free.size):
                shift = root[j, 0] * p[j]
                if root.shape[1] > 1:
                    shift = 0.0
                    for m in range(free.size):
                        shift += root[j, m] * p[m]
                y[free[j]] += size * shift
            trial = call(address, y, w)[0]
            if not trial.size or not np.isfinite(trial[0] + trial[1]):
                break
            _kick(p, trial, d, beta, free, root, size if step < steps - 1 else size / 2)
            if step == steps - 1:
                for m in range(p.size):
                    threshold += 0.5 * p[m] ** 2
                accepted[i] = _accept(x[i], head[i], y, trial, beta, threshold)


@numba.njit(cache=True, nogil=True)
def _one_by_one(
    address: int,
    w: np.ndarray,
    beta: float,
    discrete: np.ndarray,
    x: np.ndarray,
    head: np.ndarray,
    proposals: np.ndarray,
    thresholds: np.ndarray,
) -> None:
    for i in range(len(x)):
        y = x[i].copy()
        for j in range(discrete.size):
            y[discrete[j]] = proposals[i, j]
            if y[discrete[j]] != x[i, discrete[j]]:
                _accept(x[i], head[i], y, call(address, y, w)[0], beta, thresholds[i, j])
                y[discrete[j]] = x[i, discrete[j]]


def metric(target: Target, points: Points, beta: float) -> np.ndarray:
    """A root of the covariance within a mode, from gradients, which do not see the distance between modes."""

    def tamed(values: np.ndarray) -> np.ndarray:
        low, middle, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
        return np.clip(values - middle, low - high, high - low)

    points = points[points.usable(beta)][:: max(1, len(points) // METRIC_POINTS)]
    spread = tamed(points.x[:, target.free]).std(axis=0) + 1e-12
    score = tamed(points.score(beta)[:, target.free]) * spread
    k = target.free.size
    if k > min(DENSE_METRIC, len(points) // POINTS_EACH):
        return (spread / np.sqrt(1 + score.var(axis=0)))[:, None]
    fisher = score.T @ score / len(points) + np.eye(k)
    return spread[:, None] * matrix_power(fisher, -0.5)


def hamiltonian(
    target: Target, points: Points, beta: float, root: np.ndarray, size: float, rng: np.random.Generator
) -> float:
    """One trajectory for each point, with a step size of its own around `size`. Returns the share accepted."""
    n = len(points)
    steps = int(np.clip(np.ceil(TRAJECTORY / size), 2, MAX_STEPS)) if target.differentiable else 1
    settings = np.c_[
        size * np.exp(rng.normal(0, 0.5, n)), rng.integers(steps // 2 + 1, steps + 2, n), -rng.exponential(size=n)
    ]
    momenta, accepted = rng.standard_normal((n, target.free.size)), np.zeros(n)
    fixed = (target.native.address, target.w, beta, target.free, np.ascontiguousarray(root))

    def work(rows: slice) -> None:
        _hamiltonian(*fixed, points.x[rows], points.head[rows], momenta[rows], settings[rows], accepted[rows])

    target.native.in_parallel(work, n, steps)
    return float(accepted.mean())


def discrete(target: Target, points: Points, beta: float, rng: np.random.Generator) -> None:
    """A Metropolis update of each discrete coordinate: to any level if the levels are known, else by a jump."""
    current = points.x[:, target.discrete]
    reach = np.exp(rng.uniform(0, np.log(2 + 3 * current.std(axis=0)), current.shape)).astype(int)
    levels = np.maximum(target.levels, 2)
    other = (current + rng.integers(1, levels, current.shape)) % levels
    proposals = np.where(target.levels > 0, other, current + reach * rng.choice([-1, 1], current.shape))
    proposals = np.ascontiguousarray(np.where(rng.random(current.shape) < STAY, current, proposals))
    thresholds = -rng.exponential(size=current.shape)
    fixed = (target.native.address, target.w, beta, target.discrete)

    def work(rows: slice) -> None:
        _one_by_one(*fixed, points.x[rows], points.head[rows], proposals[rows], thresholds[rows])

    target.native.in_parallel(work, len(points), target.discrete.size)


def independent(target: Target, points: Points, beta: float, proposal: Density, rng: np.random.Generator) -> None:
    """Propose a fresh point for each one. This is what carries points between modes."""
    trial = target.over_moving(points.x[0])(proposal.sample(len(points), rng))
    with np.errstate(invalid="ignore"):
        new, old = (p.value(beta) - proposal.log_density(p.x[:, target.moving]) for p in (trial, points))
        accepted = (new - old > -rng.exponential(size=len(points))) & trial.usable(beta)
    points.x[accepted], points.head[accepted] = trial.x[accepted], trial.head[accepted]
