"""The loss, KL and ln Z of a sample."""

import numpy as np

from infocomp.core.doubts import Doubt, Kind
from infocomp.core.quantities import Complexity
from infocomp.core.run import Run
from infocomp.numerics.bridge import solve
from infocomp.numerics.control import control
from infocomp.numerics.montecarlo import LEAST_DRAWS, mcse
from infocomp.numerics.pareto import NO_MEAN, tail_shape
from infocomp.samplers.diagnosis import overflow_doubts
from infocomp.samplers.target import Prior, Sample

# Below this KL and this β, this many draws of the prior are the best proposal. λ multiplies any error in the objective.
NEAR_PRIOR_KL, NEAR_PRIOR_BETA, PRIOR_DRAWS = 0.1, 0.1, 2000
# The tail of the loss matters once its error moves the KL by this many nats.
NOTICEABLE = 0.05


def control_of(sample: Sample) -> np.ndarray:
    """A zero-mean series that follows the log-likelihood; zeros where gradients cannot supply one."""
    target, points, free = sample.target, sample.points, sample.target.free
    if sample.hard_edges or not target.smooth or not free.size or len(points) < 4 * LEAST_DRAWS * sample.chains:
        return np.zeros(len(points))
    score = points.score(sample.beta)[:, free]
    return control(points.x[:, free], points.log_lik, points.slope[:, free], score, sample.chains)


def evidence(sample: Sample, prior: Prior, run: Run) -> tuple[float, float]:
    """ln Z under the normalised prior, and its error."""
    (log_z, error), (log_mass, mass_error) = sample.log_z, prior.log_mass
    estimate = (log_z - log_mass, float(np.hypot(error, mass_error)))
    if sample.beta * sample.points.log_lik.mean() - estimate[0] < NEAR_PRIOR_KL and sample.beta < NEAR_PRIOR_BETA:
        draws = sample.target.place(prior.draw(PRIOR_DRAWS, run.rng))
        near = solve(sample.beta * sample.points.log_lik, sample.beta * draws.log_lik, sample.chains)
        if near.mcse < estimate[1]:
            return near.log_z, near.mcse
    return estimate


def complexity(sample: Sample, prior: Prior, lam: float, run: Run) -> Complexity:
    """The sample's numbers, with every doubt."""
    series = sample.points.log_lik - control_of(sample)
    error = mcse(series, sample.chains) + 1e-9 * abs(series.mean())
    doubts = [*prior.doubts, *sample.doubts]
    doubts = doubts or overflow_doubts(sample)
    if not doubts and error > NOTICEABLE * lam and tail_shape(-series) > NO_MEAN:
        message = "The loss has so heavy a tail under the posterior that its mean may not exist."
        doubts.append(Doubt(Kind.HEAVY_TAIL, message))
    return Complexity.sampled(lam, (-float(series.mean()), error), evidence(sample, prior, run), doubts)
