"""Point estimates of a target: MML87's two-part code, and the information matrices at the loss's minimum."""

import numpy as np

from infocomp.checks import Unsupported
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.quantities import APPROXIMATION, Complexity, Quantity
from infocomp.core.run import Run
from infocomp.numerics.gaussian import Gaussian, ValueAndGradient
from infocomp.numerics.montecarlo import spread
from infocomp.numerics.optimise import climb, curvature, laplace
from infocomp.samplers.target import Prior, Target

MAX_DIMENSION = 2000
# The climbs start from this many points near the origin, and this many draws of the prior.
NEAR_STARTS, PRIOR_STARTS = 8, 16
# A peak is reached within this many Newton steps, once a step is below this many standard deviations.
NEWTON_STEPS, NEWTON_TOLERANCE = 8, 1e-4
# The step of a finite difference, in standard deviations.
STEP = 1e-4
# An information matrix is singular if its singular values span more than this ratio.
SINGULAR = 1e-5
# Over this many draws, the log ratio of posterior to Gaussian may spread by this many nats, and this many times √d.
MISFIT_DRAWS, MISFIT, MISFIT_EACH = 400, 0.5, 0.25
# A kink looks ever sharper as the step shrinks. A true curvature changes by less than this share over this factor.
KINK_TOLERANCE, KINK_FACTOR = 0.3, 300
# Over this many standard deviations, a smooth peak keeps at least this share of its curvature along every axis.
KINK_STEP, KINK_SHARE = 0.5, 0.5
# The normalised second moments of the best known quantising lattices in 1 to 8 dimensions.
_KAPPA = [1 / 12, 5 / (36 * np.sqrt(3)), 0.078543, 0.076603, 0.075625, 0.074244, 0.073116, 0.071682]


def log_kappa(d: int) -> float:
    """(d/2)·ln κ_d; past the table, Wallace's asymptotic form."""
    if d <= len(_KAPPA):
        return d / 2 * np.log(_KAPPA[d - 1])
    return -d / 2 * (1 + np.log(2 * np.pi)) + np.log(d * np.pi) / 2 - np.euler_gamma


def _require_gradient(target: Target, what: str) -> None:
    if not target.has_gradient:
        raise Unsupported(f"{what} needs continuous parameters and a gradient. ic.Net codes a small model on a grid.")
    if target.free.size > MAX_DIMENSION:
        raise ValueError(f"{what} takes up to {MAX_DIMENSION:,} parameters, and the model has {target.free.size:,}.")


def _peak(function: ValueAndGradient, starts: np.ndarray) -> tuple[np.ndarray, Gaussian | None]:
    """The highest point reached from any start, polished by Newton's method, and its curvature if it is a peak."""
    with np.errstate(all="ignore"):
        points, values = climb(function, starts, 1000, 1e-9)
        x = points[np.argmax(values)]
        scale, shape = 1e-2 * (np.abs(x) + 1e-2), None
        for _ in range(NEWTON_STEPS):
            shape = laplace(function, x, scale)
            if shape is None:
                break
            scale = np.linalg.norm(shape.root, axis=1)
            whitened = shape.whitened(function)
            z = climb(whitened, np.zeros((1, x.size)), 200, 1e-14)[0]
            x = shape.colour(z)[0]
            if np.linalg.norm(z) < NEWTON_TOLERANCE and np.linalg.norm(whitened(z)[1]) < 0.5:
                return x, laplace(function, x, scale)
    return x, None


def _posterior_peak(target: Target, prior: Prior, beta: float, run: Run) -> tuple[np.ndarray, Gaussian | None]:
    starts = np.r_[target.starting_points(beta, run.rng, lambda: prior.pool)[:NEAR_STARTS], prior.pool[:PRIOR_STARTS]]
    return _peak(target.tempered(beta), starts)


def _gradients(target: Target, shape: Gaussian) -> np.ndarray:
    """Each observation's gradient at the peak, along the axes of `shape`: observations × axes."""
    steps = STEP * shape.root.T
    values = target.density.pointwise(np.r_[shape.mean + steps, shape.mean - steps], target.w, slice(None))
    return ((values[: len(steps)] - values[len(steps) :]) / (2 * STEP)).T


@np.errstate(all="ignore")
def _kinked(function: ValueAndGradient, shape: Gaussian) -> bool:
    """At a kink the curvature is that of the step which measured it, and is gone over the width that it implies."""
    d = shape.mean.size
    wide = curvature(shape.whitened(function), np.zeros(d), np.full(d, KINK_STEP / STEP))
    return bool(np.isfinite(wide).all() and np.linalg.eigvalsh(wide)[0] < KINK_SHARE)


def mml87(target: Target, prior: Prior, lam: float, run: Run, pointwise: bool) -> tuple[np.ndarray, Complexity]:
    """Code the tempered posterior's mode, on the unconstrained scale, to the precision that its curvature sets.

    `pointwise` says whether the likelihood has a term for each observation, which shows if it is singular.
    """
    _require_gradient(target, "MML87")
    x, shape = _posterior_peak(target, prior, 1 / lam, run)
    point, d, kl, flaw = target.evaluate(x[None]), x.size, np.nan, ""
    if shape is None or _kinked(target.tempered(1 / lam), shape):
        flaw = (
            "No mode was found: the density rises without end, as in a centred hierarchical model, or is flat or "
            "kinked at its top. MML87 does not apply; use ic.gibbs."
        )
    else:
        if not prior.doubts:
            rest = log_kappa(d) - shape.log_det - (point.value(0)[0] - prior.log_mass[0])
            # Wallace's correction: a cell cannot hold more than all of the prior.
            kl = float(np.logaddexp(0, 2 * rest) / 2)
        values = np.linalg.svd(_gradients(target, shape) * np.sqrt(target.w[: target.n, None]), compute_uv=False)
        draws = shape.sample(MISFIT_DRAWS, run.rng)
        misfit = spread(target.evaluate(draws).value(1 / lam).clip(-1e300) - shape.log_density(draws))
        if pointwise and (values.size < d or values[-1] < SINGULAR * values[0]):
            flaw = (
                "The information matrix is singular: some parameters do not change the likelihood, as in a "
                "hierarchical model or an overfitted mixture. MML87 does not apply; use ic.gibbs."
            )
        elif misfit > MISFIT + MISFIT_EACH * np.sqrt(d):
            flaw = f"The posterior is far from Gaussian at its mode (misfit {misfit:.1f} nats), so MML87 is poor."
    loss = -point.log_lik[0] + lam * d / 2
    cells = [Quantity(float(value), 0.0, APPROXIMATION) for value in (loss, kl, loss + lam * kl)]
    doubts = (*prior.doubts, Doubt(Kind.POOR_APPROXIMATION, flaw)) if flaw else prior.doubts
    return x, Complexity(lam, cells[0], cells[1], cells[2], doubts=doubts)


def sandwich(target: Target, prior: Prior, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The loss's Hessian and each observation's gradient at its minimum, on the unconstrained scale."""
    _require_gradient(target, 'method="fisher"')

    def loss(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = target.evaluate(x)
        return points.log_lik, points.slope

    x, shape = _peak(loss, _posterior_peak(target, prior, 1.0, run)[0][None])
    if shape is not None:
        scale = np.linalg.norm(shape.root, axis=1)
        hessian = curvature(loss, x, scale)
        if np.allclose(np.diag(curvature(loss, x, KINK_FACTOR * scale)), np.diag(hessian), rtol=KINK_TOLERANCE):
            return hessian, _gradients(target, shape) @ np.linalg.inv(shape.root)
    raise Unsupported(
        'method="fisher" needs a loss with one smooth minimum, but this one is kinked or flat there, as quantile '
        'and hinge losses and hierarchical models are. Use method="coverage".'
    )
