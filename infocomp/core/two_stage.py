"""Choose among, or average over, alternatives that each have a prior weight and a score of their own."""

import numpy as np
from scipy.special import log_softmax

from infocomp.core.quantities import Complexity
from infocomp.numerics.logspace import logsumexp, times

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
    log_weights = log_softmax(log_prior - kl + (mean_log_lik - mean_log_lik[joint.argmax()]) / lam)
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


def predict(joint: np.ndarray, scores: np.ndarray, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """For rows of the alternatives' log weights and log scores: the score of the choice, and the weights' total.

    The rule "mdl" takes the heaviest, "r-log" averages the scores, and any other scores the mixture.
    """
    if rule == "mdl":
        best = np.arange(len(joint)), joint.argmax(axis=1)
        return scores[best], joint[best]
    log_weights = log_softmax(joint, axis=1)
    if rule == "r-log":
        score = times(np.exp(log_weights), scores).sum(axis=1)
    else:
        score = logsumexp(log_weights + scores, axis=1)
    # The largest weight gives the total without another pass of exponentials.
    return score, joint.max(axis=1) - log_weights.max(axis=1)
