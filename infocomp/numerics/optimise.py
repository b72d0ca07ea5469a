"""Climb a log density from many starting points at once, and measure its curvature at the top."""

import numpy as np

from infocomp.numerics.gaussian import Gaussian, ValueAndGradient

# A peak's width starts this small, grows by at most this factor a step, and is given up after this many steps.
FIRST_WIDTH, MAX_GROWTH, PEAK_STEPS = 1e-3, 30, 10
# It has settled once a step moves the centre by less than this many widths, and ln of the curvature by this.
SETTLED = 0.7
# A Gaussian that starts near its place is there after a step below this, and is given up after this many steps.
CLOSE, SETTLE_STEPS = 0.4, 6


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)[:, None]


def climb(
    function: ValueAndGradient, x: np.ndarray, iterations: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """L-BFGS on every row of `x` in lockstep, so that one batched call of `function` serves all of them.

    A row stops once its next step promises less than `tolerance`. Returns the points and their values.
    """
    x = x.copy()
    value, gradient = function(x)
    moves, changes = np.zeros((2, 6, *x.shape))
    with np.errstate(all="ignore"):
        scale = 1 / np.maximum(np.linalg.norm(gradient, axis=1, keepdims=True), 1.0)
        length = np.ones((len(x), 1))
        live = np.flatnonzero(np.isfinite(value) & np.isfinite(gradient).all(axis=1))
        for _ in range(iterations):
            if not live.size:
                break
            s, y, direction = moves[:, live], changes[:, live], gradient[live]
            inverse = np.nan_to_num(1 / np.einsum("kij,kij->ki", s, y), posinf=0.0)[..., None]
            shares = []
            for k in range(len(s)):
                shares.append(inverse[k] * _dot(s[k], direction))
                direction = direction - shares[k] * y[k]
            direction = direction * scale[live]
            for k in reversed(range(len(s))):
                direction = direction + s[k] * (shares[k] - inverse[k] * _dot(y[k], direction))
            step = length[live] * direction
            promise = _dot(step, gradient[live])[:, 0]
            new_value, new_gradient = function(x[live] + step)
            better = (new_value >= value[live] + 1e-4 * promise) & np.isfinite(new_gradient).all(axis=1)
            change = gradient[live] - new_gradient
            curved = better & (_dot(step, change)[:, 0] > 1e-10 * promise)
            # Where the slope hardly eased, the step was too short.
            timid = better & (_dot(step, change)[:, 0] < 0.1 * promise)
            rows = live[curved]
            moves[1:, rows], changes[1:, rows] = s[:-1, curved], y[:-1, curved]
            moves[0, rows], changes[0, rows] = step[curved], change[curved]
            scale[rows] = (_dot(step, change) / _dot(change, change))[curved]
            length[live, 0] *= np.where(better, 4.0, 0.2)
            length[rows] = 1.0
            rows = live[better]
            x[rows] = x[rows] + step[better]
            value[rows] = new_value[better]
            gradient[rows] = new_gradient[better]
            live = live[(promise > tolerance) | (timid & (promise > 0))]
    return x, value


def curvature(function: ValueAndGradient, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Minus the Hessian at `x`, by central differences of the gradient in steps of 1e-4 × `scale`."""
    step = np.diag(1e-4 * scale)
    gradient = function(np.r_[x + step, x - step])[1]
    matrix = (gradient[len(x) :] - gradient[: len(x)]) / (2e-4 * scale[:, None])
    return (matrix + matrix.T) / 2


def laplace(function: ValueAndGradient, x: np.ndarray, scale: np.ndarray) -> Gaussian | None:
    """The Gaussian with the density's curvature at `x`; None unless that is a peak."""
    matrix = curvature(function, x, scale) * np.outer(scale, scale)
    if not np.isfinite(matrix).all():
        return None
    values, vectors = np.linalg.eigh(matrix)
    return Gaussian(x, scale[:, None] * vectors / np.sqrt(values)) if values[0] > 0 else None


def fit_peaks(function: ValueAndGradient, x: np.ndarray, k: int) -> list[Gaussian | None]:
    """A Gaussian in the first k columns at each row of `x`; None where the density has no peak.

    The curvature is taken between points one standard deviation either side, and is refined until the two fit each
    other. So a cusp has a width too, and a spike is not confused with the hill that it stands on.
    """
    x, found = x.copy(), np.zeros(len(x), dtype=bool)
    roots, live = np.tile(FIRST_WIDTH * np.eye(k), (len(x), 1, 1)), np.arange(len(x))
    value = function(x)[0]
    for _ in range(PEAK_STEPS):
        if not live.size or not k:
            break
        around = np.tile(x[live, None], (1, 2 * k, 1))
        around[..., :k] += np.concatenate([roots[live], -roots[live]], axis=2).swapaxes(1, 2)
        slopes = function(around.reshape(-1, x.shape[1]))[1][:, :k].reshape(-1, 2 * k, k) @ roots[live]
        finite = np.isfinite(slopes**2).all(axis=(1, 2))
        live, ahead, behind = live[finite], slopes[finite, :k], slopes[finite, k:]
        if not live.size:
            break
        bend = (behind - ahead) / 2
        values, vectors = np.linalg.eigh((bend + bend.swapaxes(1, 2)) / 2)
        stretch = vectors / np.sqrt(np.abs(values).clip(MAX_GROWTH**-2))[:, None] @ vectors.swapaxes(1, 2)
        pull = np.einsum("mij,mjj->mi", stretch, (ahead + behind) / 2)
        roots[live], length = roots[live] @ stretch, np.linalg.norm(pull, axis=1)
        moved = x[live]
        moved[:, :k] += np.einsum("mij,mj->mi", roots[live], pull)
        there = function(moved)[0]
        # The centre of a skewed peak lies a little below its top.
        better = there > value[live] - np.minimum(length**2, k)
        x[live[better]], value[live[better]] = moved[better], there[better]
        found[live] = (np.abs(np.log(values.clip(1e-300))).max(axis=1) < SETTLED) & (length < SETTLED)
        live = live[~found[live]]
    return [Gaussian(row[:k], root) if ok or not k else None for row, root, ok in zip(x, roots, found, strict=True)]


def settle(function: ValueAndGradient, frame: Gaussian) -> Gaussian | None:
    """Newton's steps to the Gaussian under which the mean gradient is 0 and the curvature its own; None if they fail.

    That is the best Gaussian to second order, and unlike the one at the top, it leans with a skew.
    """
    k = frame.mean.size
    offsets = np.r_[np.zeros((1, k)), np.eye(k), -np.eye(k)]
    for _ in range(SETTLE_STEPS):
        slopes = frame.whitened(function)(offsets)[1]
        if not np.isfinite(slopes**2).all():
            return None
        centre, ahead, behind = slopes[0], slopes[1 : k + 1], slopes[k + 1 :]
        values, vectors = np.linalg.eigh((behind - ahead + (behind - ahead).T) / 4)
        if values[0] < MAX_GROWTH**-2:
            return None
        stretch = vectors / np.sqrt(values) @ vectors.T
        step = stretch @ (centre + ((ahead + behind) / 2 - centre).sum(axis=0))
        frame = Gaussian(frame.colour((stretch @ step)[None])[0], frame.matrix @ stretch)
        if np.abs(step).max() < CLOSE and np.abs(np.log(values)).max() < CLOSE:
            return frame
    return None
