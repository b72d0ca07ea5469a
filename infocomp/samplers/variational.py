"""Minimise loss + λ·KL over Gaussians on the unconstrained scale.

The expectation is replaced by an average over fixed draws, which L-BFGS can minimise to the end (Giordano, Ingram
and Broderick 2024). Fresh draws then show whether those were enough; if not, their number is raised.
"""

import numpy as np
from scipy.optimize import minimize

from infocomp.checks import Unsupported
from infocomp.core.arrays import GaussianFit
from infocomp.core.doubts import Doubt, Kind, explain
from infocomp.core.quantities import MONTE_CARLO, Complexity, Quantity
from infocomp.core.run import Run
from infocomp.numerics.gaussian import Gaussian, matrix_power
from infocomp.samplers import estimates, independence, routes
from infocomp.samplers.target import Points, Prior, Target

MAX_DIMENSION = {"fullrank": 500, "meanfield": 5000}
# The result is measured on this many batches of fresh draws.
BATCHES = 12
# The cost of a Gaussian that reaches points of zero density.
OUTSIDE = 1e100
# The optimiser has converged once a further step promises less than this, in nats of objective/λ.
TOLERANCE = 0.02


def _noise(size: int, d: int, rng: np.random.Generator) -> np.ndarray:
    """Mirrored normal draws with exactly the right second moments, which average any cubic without error."""
    z = rng.standard_normal((size // 2, d))
    z = z @ matrix_power(z.T @ z / len(z), -0.5) if len(z) >= 2 * d else z / np.sqrt((z * z).mean(axis=0))
    return np.r_[z, -z]


class _Family:
    """Gaussians near `start`, in coordinates where the optimum is close to zero and well scaled."""

    def __init__(self, target: Target, beta: float, start: Gaussian, full: bool) -> None:
        self.target = target
        self.beta = beta
        self.start = start
        self.full = full
        self.d = start.mean.size
        self.lower = np.tril_indices(self.d, -1)
        self.size = 2 * self.d + (len(self.lower[0]) if full else 0)
        self.root, self.scale = start.matrix, 1 / np.linalg.norm(np.linalg.inv(start.matrix), axis=0)

    def member(self, theta: np.ndarray) -> Gaussian:
        mean = self.start.mean + self.root @ theta[: self.d]
        stretch = np.exp(theta[self.d : 2 * self.d])
        if not self.full:
            return Gaussian(mean, self.scale * stretch)
        factor = np.diag(stretch)
        factor[self.lower] = theta[2 * self.d :]
        return Gaussian(mean, self.root @ factor)

    def cost(self, theta: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
        """objective/λ up to a constant, and its gradient."""
        points = self.target.evaluate(self.member(theta).colour(z))
        if not points.usable(self.beta).all():
            return OUTSIDE, np.zeros(self.size)
        score, stretch = points.score(self.beta), np.exp(theta[self.d : 2 * self.d])
        if self.full:
            cross = (score @ self.root).T @ z / len(z)
            spread = np.r_[np.diag(cross) * stretch + 1, cross[self.lower]]
        else:
            spread = (score * z).mean(axis=0) * self.scale * stretch + 1
        value = points.value(self.beta).mean() + theta[self.d : 2 * self.d].sum()
        return -value, -np.r_[score.mean(axis=0) @ self.root, spread]


def _remaining_across_jumps(member: Gaussian, batches: list[Points], beta: float) -> float:
    """What a step in the means and scales would gain. It uses no gradient, since that is blind to a jump."""
    slopes = []
    for batch in batches:
        z, excess = member.whiten(batch.x), batch.value(beta) - member.log_density(batch.x)
        slopes.append((excess - excess.mean()) @ np.c_[z, (z**2 - 1) / np.sqrt(2)] / len(z))
    return float(np.mean(slopes[::2], axis=0) @ np.mean(slopes[1::2], axis=0)) / 2


def fit_gaussian(target: Target, prior: Prior, lam: float, run: Run, family: str) -> tuple[GaussianFit, Complexity]:
    """The best Gaussian, and its gap to the Gibbs posterior, which is sampled to start from and to compare with."""
    beta, rng, d = 1 / lam, run.rng, target.free.size
    if not target.has_gradient:
        raise Unsupported("ic.variational needs continuous variables and a log density with a gradient.")
    if d > MAX_DIMENSION[family]:
        raise ValueError(f"family={family!r} takes up to {MAX_DIMENSION[family]} parameters, and the model has {d}.")
    sample = routes.sample_posterior(target, prior, beta, run)
    optimum = estimates.complexity(sample, prior, lam, run)
    # Whatever has been compiled is put to use.
    target = sample.target.non_centred(0.0)
    draws = target.evaluate(sample.target.centred(sample.points)) if sample.target.c.any() else sample.points
    start = Gaussian.fit(draws.x, draws.score(beta), dense=d <= MAX_DIMENSION["fullrank"])
    gaussians = _Family(target, beta, start, family == "fullrank")
    theta, size = (
        np.zeros(gaussians.size),
        int(np.clip(8 * d, 128 if sample.method == independence.METHOD else 512, 4096)),
    )
    with np.errstate(all="ignore"), run.progress("Fitting the Gaussian"):
        for _ in range(3):
            z = _noise(size, d, rng)
            while gaussians.cost(theta, z)[0] == OUTSIDE and theta[d] > -10:
                theta[d : 2 * d] -= 1
            options = {"maxiter": 300, "ftol": 1e-13, "gtol": 1e-4}
            theta = minimize(gaussians.cost, theta, args=(z,), jac=True, method="L-BFGS-B", options=options).x
            fresh = [gaussians.cost(theta, _noise(size, d, rng)) for _ in range(2)]
            # The product of two independent gradients is unbiased for the squared length of the true one.
            remaining = max(fresh[0][1] @ fresh[1][1] / 2, 0.0)
            if remaining < TOLERANCE:
                break
            size *= 4
    member = gaussians.member(theta)
    measured = (member.colour(_noise(max(512, 20 * min(d, 200)), d, rng)) for _ in range(BATCHES))
    batches = [target.evaluate(x, gradients=False) for x in measured]
    if sample.hard_edges and not all(np.isfinite(batch.value(beta)).all() for batch in batches):
        raise Unsupported(
            "The model's density is zero on part of the unconstrained space, so every Gaussian has infinite loss."
        )
    losses = np.array([-batch.log_lik.mean() for batch in batches])
    kls = np.array([(member.log_density(b.x) - b.value(0)).mean() for b in batches]) + prior.log_mass[0]
    loss, kl, objective = (
        Quantity(float(v.mean()), float(np.hypot(v.std(ddof=1) / np.sqrt(BATCHES), extra) + 1e-9), MONTE_CARLO)
        for v, extra in ((losses, 0.0), (kls, prior.log_mass[1]), (losses + lam * kls, lam * prior.log_mass[1]))
    )
    if not target.smooth:
        remaining = max(remaining, _remaining_across_jumps(member, batches, beta))
    doubts = prior.doubts
    if not remaining < TOLERANCE * max(1, d / 20) or not np.isfinite(losses).all():
        message = f"The optimiser has not converged: about {lam * remaining:.2g} nats of objective remain to gain."
        doubts += (Doubt(Kind.POOR_APPROXIMATION, message),)
    gap = np.nan if optimum.doubts else max(objective.value - optimum.objective.value, 0.0)
    error = float(np.hypot(objective.mcse, optimum.objective.mcse))
    found = GaussianFit(member.mean, member.root, gap, error, lam * remaining, family, explain(optimum.doubts))
    return found, Complexity(lam, loss, kl, objective, doubts=doubts)
