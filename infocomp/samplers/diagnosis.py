"""Estimate ln Z from a sample, and find what speaks against it and against the draws."""

from collections.abc import Sequence

import numpy as np

from infocomp.core.doubts import Doubt, Kind
from infocomp.core.run import Run
from infocomp.numerics.bridge import Bridge, Proposal, bridge_sampling
from infocomp.numerics.gaussian import Density
from infocomp.numerics.montecarlo import LEAST_DRAWS, ess, rhat
from infocomp.numerics.pareto import HEAVY_TAIL
from infocomp.samplers.target import Points, Sample

# No proper posterior reaches this far on the unconstrained scale.
RUNAWAY = 1e30
# The largest R-hat of many parameters is allowed this much, and this much over the draws of a chain for its noise.
MAX_RHAT, RHAT_NOISE = 1.015, 15
# The least effective size, as a number or else as a share of the draws.
LEAST_ESS, LEAST_ESS_SHARE = 100, 0.1
MAX_DIVERGENT_SHARE = 0.002
# A bridge's error formula holds up to this error and down to this overlap. Its terms are bounded, so a heavy tail
# matters only below the second overlap.
MAX_BRIDGE_ERROR, LEAST_OVERLAP, THIN_OVERLAP = 0.3, 0.01, 0.05
# The bridges of the two halves may differ by this many errors, or else by this many nats.
HALVES_ERRORS, HALVES_NATS = 8, 0.03
# Beyond this on the unconstrained scale, a bounded value is near to rounding onto its bound.
ROUNDING = 25
# A cliff is located by this many bisections, and counts if the density at its top is within this many nats of a draw's.
BISECTIONS, CLIFF_NATS = 30, 5


def because(earlier: Sample | None = None) -> str:
    """For a progress bar: why an earlier sample would not do."""
    return f" ({earlier.doubts[0].message.rstrip('.')})" if earlier and earlier.doubts else ""


def overflow_doubts(sample: Sample) -> list[Doubt]:
    """Whether the draws end where floating point does, and not where the density does."""
    target, x = sample.target.lenient(), sample.points.x
    spread = x[:, target.transformed].std(axis=0)
    for sign in (-1, 1):
        rows = (sign * x[:, target.transformed]).argmax(axis=0)
        far = (sign * x[rows, target.transformed] > ROUNDING) & (spread > 1)
        inside, columns = sample.points[rows[far]], target.transformed[far]
        if not columns.size:
            continue
        step = np.zeros(inside.x.shape)
        step[np.arange(columns.size), columns] = sign * spread[far]
        top, level = inside.x, inside.value(sample.beta)
        ends = np.isneginf(target.evaluate(top + step).value(sample.beta))
        for halving in range(1, BISECTIONS if ends.any() else 0):
            trial = target.evaluate(top + step / 2**halving)
            top = np.where(np.isfinite(trial.value(sample.beta))[:, None], trial.x, top)
        if (cliff := ends & (target.evaluate(top).value(sample.beta) > level - CLIFF_NATS)).any():
            message = (
                f"The posterior of {target.names[columns[cliff.argmax()]]!r} has mass closer to its bound than "
                "floating point can hold. Give it a less extreme prior, or model its logarithm or log odds."
            )
            return [Doubt(Kind.OVERFLOW, message)]
    return []


def chain_doubts(sample: Sample) -> list[Doubt]:
    """What the chains themselves show to be wrong."""
    target, points, chains = sample.target, sample.points, sample.chains
    draws, doubts = len(points) // chains, []
    if draws < LEAST_DRAWS:
        message = f"{draws} draws a chain are too few to judge or to estimate ln Z. Raise draws."
        return [Doubt(Kind.TOO_FEW_DRAWS, message)]
    if (reach := np.abs(points.x).max(axis=0)).max() > RUNAWAY:
        name = target.names[reach.argmax()]
        message = f"The draws of {name!r} ran off towards infinity, so the posterior may be improper."
        return [Doubt(Kind.RUNAWAY, message)]
    agreement = rhat(np.c_[points.x, points.value(sample.beta)], chains)
    if agreement.max() > MAX_RHAT + RHAT_NOISE / draws:
        name = [*target.names, "the log density"][agreement.argmax()]
        doubts.append(Doubt(Kind.SLOW_MIXING, f"The chains disagree (R-hat {agreement.max():.2f} for {name})."))
    elif (size := ess(points.value(sample.beta), chains)) < min(LEAST_ESS, LEAST_ESS_SHARE * len(points)):
        doubts.append(Doubt(Kind.SLOW_MIXING, f"The chains mix slowly (effective sample size {size:.0f})."))
    diverging = sample.statistics.get("diverging", np.zeros(1))
    # A trajectory that meets a hard edge is reported as divergent, though the sampler stays correct.
    explained = sample.hard_edges and not target.hierarchical.size
    if diverging.mean() > MAX_DIVERGENT_SHARE and not explained:
        doubts.append(Doubt(Kind.DIVERGENCES, f"{diverging.sum()} of {diverging.size} transitions diverged."))
    return doubts


def bridge_doubts(bridge: Bridge) -> list[Doubt]:
    """Why an estimate of ln Z should not be trusted, if there is a reason."""
    heavy = bridge.pareto_k > HEAVY_TAIL and bridge.overlap < THIN_OVERLAP
    if not bridge.mcse < MAX_BRIDGE_ERROR or bridge.overlap < LEAST_OVERLAP or heavy:
        seen = f"overlap {bridge.overlap:.1%}, Pareto k {bridge.pareto_k:.2f}, error of ln Z {bridge.mcse:.2g}"
        return [Doubt(Kind.POOR_OVERLAP, f"The bridge proposal overlaps the posterior too little ({seen}).")]
    if bridge.halves_apart > max(HALVES_ERRORS * bridge.mcse, HALVES_NATS):
        message = f"The two halves of the draws give values of ln Z that are {bridge.halves_apart:.2g} nats apart."
        return [Doubt(Kind.ESTIMATES_DISAGREE, message)]
    return []


def bridge(
    sample: Sample, points: Points, chains: int, rng: np.random.Generator, mixtures: Sequence[Density] | None = None
) -> Bridge:
    """Bridge sampling from some of a sample's points."""
    target, beta, evaluate = sample.target, sample.beta, sample.target.over_moving(points.x[0], gradients=False)
    x, value, score = points.x[:, target.moving], points.value(beta), target.free_score(points, beta)
    if mixtures and target.discrete.size:
        with np.errstate(all="ignore"):
            return Proposal(mixtures[0]).bridge(x, value, chains, lambda x: evaluate(x).value(beta), rng)
    return bridge_sampling(x, value, score, chains, lambda x: evaluate(x).value(beta), rng, mixtures)


def assess(sample: Sample, run: Run, thin: int = 1) -> Sample:
    """Add ln Z, by bridge sampling on every `thin`-th draw, and every doubt about it and about the draws."""
    points = sample.points[np.arange(len(sample.points)).reshape(sample.chains, -1)[:, ::thin].ravel()]
    if len(points) // sample.chains >= LEAST_DRAWS and np.abs(points.x).max() <= RUNAWAY:
        with run.progress("Bridge sampling"):
            estimate = bridge(sample, points, sample.chains, run.rng)
        sample.log_z, sample.hard_edges = (estimate.log_z, estimate.mcse), estimate.hard_edges
        sample.doubts = bridge_doubts(estimate)
    sample.doubts = chain_doubts(sample) + sample.doubts
    return sample
