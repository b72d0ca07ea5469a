"""Choose among, or average over, alternatives that each have a prior weight and a score of their own."""

import numpy as np

from infocomp.numerics.logspace import logsumexp, normalised, times
from infocomp.quantities import Complexity

NO_ESTIMATOR = (
    "Every member of the class has zero likelihood or zero prior weight, so there is no estimator. "
    "Check that the data lie inside the members' support."
)


def average(
    lam: float, log_prior: np.ndarray, mean_log_lik: np.ndarray, kl: np.ndarray | float = 0.0
) -> tuple[np.ndarray, Complexity]:
    """The Gibbs weights of alternatives, each a member or a Gibbs posterior with its own KL, and the totals."""
    joint = log_prior + mean_log_lik / lam - kl
    if not np.isfinite(joint).any():
        raise ValueError(NO_ESTIMATOR)
    # Differences are taken before dividing by λ, so that the prior is not lost beside huge log-likelihoods.
    log_weights = normalised(log_prior - kl + (mean_log_lik - mean_log_lik[joint.argmax()]) / lam)
    weights = np.exp(log_weights)
    with np.errstate(invalid="ignore"):
        total_kl = times(weights, kl + log_weights - log_prior).sum()
    return log_weights, Complexity.exact(lam, -times(weights, mean_log_lik).sum(), total_kl, logsumexp(joint))


def best(
    lam: float, log_prior: np.ndarray, mean_log_lik: np.ndarray, kl: np.ndarray | float = 0.0
) -> tuple[np.ndarray, Complexity]:
    """The same for the one alternative with the shortest code. Ties go to the first."""
    length = kl - log_prior
    objective = lam * length - mean_log_lik
    if not np.isfinite(objective).any():
        raise ValueError(NO_ESTIMATOR)
    j = int(objective.argmin())
    return np.where(np.arange(objective.size) == j, 0.0, -np.inf), Complexity.exact(lam, -mean_log_lik[j], length[j])


RULES = {"gibbs": average, "mdl": best}
