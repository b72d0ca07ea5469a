"""Point estimates of a PyMC model: MML87's two-part code, and the information matrices at the loss's minimum."""

from typing import TYPE_CHECKING

import numpy as np

from infocomp.checks import Unsupported
from infocomp.numerics.gaussian import Gaussian, ValueAndGradient
from infocomp.numerics.montecarlo import spread
from infocomp.numerics.optimise import climb, curvature, laplace
from infocomp.protocol import Run
from infocomp.quantities import APPROXIMATION, Complexity, Quantity
from infocomp.result import Estimate
from infocomp.sampling.prior import starting_points
from infocomp.sampling.target import Target

if TYPE_CHECKING:
    from infocomp.sampling.problem import PyMCProblem

MAX_DIMENSION = 2000
# The normalised second moments of the best known quantising lattices in 1 to 8 dimensions.
_KAPPA = [1 / 12, 5 / (36 * np.sqrt(3)), 0.078543, 0.076603, 0.075625, 0.074244, 0.073116, 0.071682]


def log_kappa(d: int) -> float:
    """(d/2)·ln κ_d; past the table, Wallace's asymptotic form."""
    if d <= len(_KAPPA):
        return d / 2 * np.log(_KAPPA[d - 1])
    return -d / 2 * (1 + np.log(2 * np.pi)) + np.log(d * np.pi) / 2 - np.euler_gamma


def _smooth_target(problem: "PyMCProblem", run: Run, what: str) -> Target:
    target = problem.target(run)
    if target.discrete.size or not target.differentiable:
        raise Unsupported(f"{what} needs continuous parameters and a gradient. ic.Net codes a small model on a grid.")
    if target.free.size > MAX_DIMENSION:
        raise ValueError(f"{what} takes up to {MAX_DIMENSION:,} parameters, and the model has {target.free.size:,}.")
    return target


def _peak(function: ValueAndGradient, starts: np.ndarray) -> tuple[np.ndarray, Gaussian | None]:
    """The highest point reached from any start, polished by Newton's method, and its curvature if it is a peak."""
    with np.errstate(all="ignore"):
        points, values = climb(function, starts, 1000, 1e-9)
        x = points[np.argmax(values)]
        scale, shape = 1e-2 * (np.abs(x) + 1e-2), None
        for _ in range(8):
            shape = laplace(function, x, scale)
            if shape is None:
                break
            scale = np.linalg.norm(shape.root, axis=1)
            whitened = shape.whitened(function)
            z = climb(whitened, np.zeros((1, x.size)), 200, 1e-14)[0]
            x = shape.colour(z)[0]
            if np.linalg.norm(z) < 1e-4 and np.linalg.norm(whitened(z)[1]) < 0.5:
                return x, laplace(function, x, scale)
    return x, None


def _posterior_peak(
    problem: "PyMCProblem", target: Target, beta: float, run: Run
) -> tuple[np.ndarray, Gaussian | None]:
    pool = problem.build.prior.pool
    starts = np.r_[starting_points(target, beta, run.rng, lambda: pool)[:8], pool[:16]]
    return _peak(target.tempered(beta), starts)


def _gradients(target: Target, shape: Gaussian) -> np.ndarray:
    """Each observation's gradient at the peak, along the axes of `shape`: observations × axes."""
    steps = 1e-4 * shape.root.T
    values = target.native(np.r_[shape.mean + steps, shape.mean - steps], target.w, target.cores, 1)
    return ((values[: len(steps)] - values[len(steps) :]) / 2e-4).T


def mml87(problem: "PyMCProblem", lam: float, run: Run) -> Estimate:
    """Code the tempered posterior's mode, on the unconstrained scale, to the precision that its curvature sets."""
    target, prior, beta = _smooth_target(problem, run, "MML87"), problem.build.prior, 1 / lam
    x, shape = _posterior_peak(problem, target, beta, run)
    point, d = target.evaluate(x[None]), x.size
    doubts, kl = list(filter(None, [prior.failure])), np.nan
    if shape is None:
        doubts.append(
            "No mode was found: the density rises without end, as in a centred hierarchical model, or is flat or "
            "kinked at its top. MML87 does not apply; use ic.gibbs."
        )
    else:
        rest = log_kappa(d) - shape.log_det - (point.value(0)[0] - prior.log_mass[0])
        # Wallace's correction: a cell cannot hold more than all of the prior.
        kl = float(np.logaddexp(0, 2 * rest) / 2) if not prior.failure else np.nan
        gradients = _gradients(target, shape) * np.sqrt(problem.point_weights)[:, None]
        values = np.linalg.svd(gradients, compute_uv=False)
        draws = shape.sample(400, run.rng)
        misfit = spread(target.evaluate(draws).value(beta).clip(-1e300) - shape.log_density(draws))
        if not problem.record.no_pointwise and (values.size < d or values[-1] < 1e-5 * values[0]):
            doubts.append(
                "The information matrix is singular: some parameters do not change the likelihood, as in a "
                "hierarchical model or an overfitted mixture. MML87 does not apply; use ic.gibbs."
            )
        elif misfit > 0.5 + 0.25 * np.sqrt(d):
            doubts.append(
                f"The posterior is far from Gaussian at its mode (misfit {misfit:.1f} nats), so MML87 is poor."
            )
    loss = -point.log_lik[0] + lam * d / 2
    cells = [Quantity(float(value), 0.0, APPROXIMATION) for value in (loss, kl, loss + lam * kl)]
    groups = problem.groups(x[None], np.array([-loss]), np.array([kl]), 1, run)
    information = "observed information of the tempered posterior (likelihood/λ and prior), unconstrained scale"
    complexity = Complexity(lam, cells[0], cells[1], cells[2], reasons=tuple(doubts))
    return Estimate(complexity, "MML87", groups, {"information_matrix": information})


def sandwich(problem: "PyMCProblem", run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The loss's Hessian and each observation's gradient at its minimum, on the unconstrained scale."""
    target = _smooth_target(problem, run, 'method="fisher"')

    def loss(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = target.evaluate(x)
        return points.log_lik, points.slope

    x, shape = _peak(loss, _posterior_peak(problem, target, 1.0, run)[0][None])
    if shape is not None:
        scale = np.linalg.norm(shape.root, axis=1)
        hessian = curvature(loss, x, scale)
        # A kink looks ever sharper as the step shrinks, while a true curvature stays the same.
        if np.allclose(np.diag(curvature(loss, x, 300 * scale)), np.diag(hessian), rtol=0.3):
            return hessian, _gradients(target, shape) @ np.linalg.inv(shape.root)
    raise Unsupported(
        'method="fisher" needs a loss with one smooth minimum, but this one is kinked or flat there, as quantile '
        'and hinge losses and hierarchical models are. Use method="coverage".'
    )
