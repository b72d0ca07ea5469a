"""NUTS by nutpie: a pilot run fixes the parametrisation and a frame, and the main run draws in them."""

from dataclasses import replace

import numpy as np

from infocomp.core.doubts import Kind, kinds
from infocomp.core.run import Run
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.montecarlo import rhat
from infocomp.numerics.warps import Funnel
from infocomp.samplers.callback import run_nutpie
from infocomp.samplers.diagnosis import assess, because
from infocomp.samplers.target import Points, Sample, Target

# Tuning steps: the fewest of any run, and those of a run whose frame comes from a nearby posterior.
LEAST_TUNE, WARM_TUNE = 20, 100
# A dense frame costs k² a step. Up to the first size that is negligible; up to the second it pays on long paths.
SMALL_MODEL, DENSE_MODEL, LONG_TRAJECTORY = 64, 400, 24
# Draws beyond this size would overflow a covariance.
HUGE = 1e100
# A funnel is fitted to at least this many draws, and is used if it gains this many nats a draw.
FUNNEL_DRAWS, FUNNEL_GAIN = 100, 0.3
# The values of target_accept for a first and a last retry.
CAREFUL, MOST_CAREFUL = 0.95, 0.99
# Chains of this length whose R-hat is above this are in different modes.
JUDGED_DRAWS, SEPARATE_MODES = 50, 1.5
# A pilot's chain is left behind if its log density, and its mass, are this many nats below those of the best.
# A short chain's width is rough, so each parameter adds to that.
STUCK_NATS, STUCK_NATS_EACH = 25, 0.5
# A trajectory has bounced if its acceptance rate is below this.
BOUNCE = 0.05
# The shares of all rejections that bounces may make up. Where a funnel is known to be, a few are sign enough.
BOUNCES_IN_FUNNEL, BOUNCES_ELSEWHERE = 1 / 40, 1 / 6
# Above this cost of one evaluation, a bridge on all draws takes as long as the chains. It then starts on this many,
# or on this many per parameter, and is repeated on all unless its error is below this.
COSTLY, BRIDGE_DRAWS, BRIDGE_DRAWS_EACH, THINNED_ERROR = 2000, 1000, 20, 0.02


def _run(
    target: Target, beta: float, frame: Gaussian, funnel: Funnel | None, starts: Points, run: Run, stage: str
) -> Sample:
    target, origin, first = target.compiled(run), starts.x[0].copy(), starts.x[:, target.free]
    origin[target.free] = frame.mean
    with run.progress(stage, run.chains * (run.tune + run.draws)) as bar:

        def report(chains: list) -> None:
            bar.update(sum(chain.finished_draws for chain in chains) - bar.n)

        z, statistics = run_nutpie(
            target,
            beta,
            origin,
            frame.root,
            funnel,
            frame.whiten(funnel.forward(first, None)[0] if funnel else first),
            draws=run.draws,
            tune=max(run.tune, 1),
            chains=run.chains,
            cores=min(target.native.threads, run.chains),
            seed=int(run.rng.integers(2**63)),
            target_accept=run.target_accept,
            progress_callback=report if run.progressbar else None,
        )
    target.native.raise_failures()
    x = frame.colour(z)
    points = target.over_moving(origin)(funnel.backward(x)[0] if funnel else x)
    return Sample(target, beta, points, run.chains, "nuts", statistics, straightened=funnel is not None)


def _linear_frame(x: np.ndarray, score: np.ndarray | None, dense: bool) -> Gaussian:
    frame = Gaussian.fit(x, score, dense=False)
    if dense and np.isfinite(frame.root).all() and np.abs(x).max() < HUGE:
        frame = Gaussian.fit(x, score, shrink=1e-6 if x.shape[1] <= SMALL_MODEL else 1e-4)
    return Gaussian(np.median(x, axis=0), frame.root if np.isfinite(frame.root).all() else np.ones(x.shape[1]))


@np.errstate(all="ignore")
def _frame(x: np.ndarray, score: np.ndarray | None, dense: bool, straighten: bool) -> tuple[Gaussian, Funnel | None]:
    """A linear frame, behind a funnel if that is allowed and fits the points clearly better."""
    frame, (n, k) = _linear_frame(x, score, dense), x.shape
    if not straighten or n < FUNNEL_DRAWS or k < 2 or not (np.abs(x).max() < HUGE and np.ptp(x, axis=0).all()):
        return frame, None
    funnel = Funnel.fit(x, score)
    z, log_det, slope = funnel.forward(x, score)
    straight = _linear_frame(z, slope, dense)
    gain = np.mean(straight.log_density(z) + log_det - frame.log_density(x))
    # By chance alone, each of the funnel's 4k numbers gains about 1/(2n).
    return (straight, funnel) if gain > FUNNEL_GAIN + 2 * k / n else (frame, None)


def sample_near(
    target: Target, beta: float, near: Points, run: Run, steps: float = np.inf, stage: str = "NUTS"
) -> Sample:
    """Sample in a frame fitted to points `near` the posterior, which took `steps` leapfrog steps each."""
    near, k = near[near.usable(beta)], target.free.size
    dense = len(near) > k and (k <= SMALL_MODEL or (k <= DENSE_MODEL and steps > LONG_TRAJECTORY))
    # A fitted funnel can be wrong far inside the neck, which is what the most careful runs are there to reach.
    frame = _frame(near.x[:, target.free], target.free_score(near, beta), dense, run.target_accept < MOST_CAREFUL)
    return _run(target, beta, *frame, near, run, stage)


def sample_with_pilot(target: Target, beta: float, starts: np.ndarray, run: Run) -> Sample:
    """Sample from rough starting points, given in the model's own parametrisation."""
    target = target.non_centred(0.5)
    points, k = target.place(starts), target.free.size
    tune, draws, later = (max(run.tune // part, LEAST_TUNE) for part in (2, 4, 3))
    short = run.but(tune=tune, draws=draws, chains=max(run.chains, 2))
    pilot = _run(
        target, beta, Gaussian(np.zeros(k), np.ones(k)), None, points[points.usable(beta)], short, "NUTS, pilot run"
    )
    return rerun(_without_stuck_chains(pilot), run.but(tune=later))


def _without_stuck_chains(pilot: Sample) -> Sample:
    """Chains that are far lower than the best, and not wider to make up for it, sit in modes that hold no mass."""
    by_chain = (pilot.chains, len(pilot.points) // pilot.chains, -1)
    levels = np.median(pilot.points.value(pilot.beta).reshape(by_chain), axis=(1, 2))
    spreads = pilot.points.x[:, pilot.target.free].reshape(by_chain).std(axis=1)
    masses = levels + np.log(spreads + 1e-300).sum(axis=1)
    best, gap = masses.argmax(), STUCK_NATS + STUCK_NATS_EACH * pilot.target.free.size
    stuck = np.repeat((levels < levels[best] - gap) & (masses < masses[best] - gap), by_chain[1])
    if not stuck.any():
        return pilot
    statistics = {name: values[~stuck] for name, values in pilot.statistics.items()}
    return replace(pilot, points=pilot.points[~stuck], statistics=statistics)


def rerun(sample: Sample, run: Run) -> Sample:
    """Sample the same posterior with what an earlier run has shown of it."""
    target, points = sample.target.adapted(sample.points)
    if not points.usable(sample.beta).any():
        target, points = sample.target, sample.points
    stage = f"NUTS, smaller steps{because(sample)}" if sample.doubts else "NUTS"
    return sample_near(target, sample.beta, points, run, sample.statistics["n_steps"].mean(), stage)


def _smaller_steps_may_help(sample: Sample, accept: float, can_anneal: bool) -> bool:
    seen = kinds(sample.doubts)
    if not seen or seen & {Kind.RUNAWAY, Kind.TOO_FEW_DRAWS}:
        return False
    # A posterior that no bridge fits is likely to need annealing anyway, and its trajectories are long.
    if can_anneal and Kind.POOR_OVERLAP in seen:
        return False
    if accept == MOST_CAREFUL and Kind.DIVERGENCES not in seen:
        return False
    # Fresh chains could all land in one mode and hide a disagreement that was real.
    long_enough = len(sample.points) > JUDGED_DRAWS * sample.chains
    return not (long_enough and rhat(sample.points.x, sample.chains).max() > SEPARATE_MODES)


def _bounced(sample: Sample, accept: float) -> bool:
    """Trajectories can bounce off a funnel's neck without diverging. Draws and ln Z then miss the mass inside."""
    share = float(np.mean(sample.statistics["acceptance_rate"] < BOUNCE)) / (1 - accept)
    if sample.straightened:
        return share > BOUNCES_IN_FUNNEL or bool(sample.statistics["diverging"].any())
    return share > BOUNCES_ELSEWHERE and not sample.hard_edges


def assess_and_retry(sample: Sample, run: Run, thin_bridge: bool = False, can_anneal: bool = False) -> Sample:
    """Assess a sample and, while it is in doubt, try again with smaller steps."""
    thin = 1
    if thin_bridge or sample.target.density.cost > COSTLY:
        thin = max(1, run.size // max(BRIDGE_DRAWS, BRIDGE_DRAWS_EACH * sample.target.free.size))
    sample = assess(sample, run, thin)
    if thin > 1 and not sample.log_z[1] < THINNED_ERROR:
        sample = assess(sample, run)

    def retry(sample: Sample, accept: float) -> Sample:
        options = run.but(target_accept=max(accept, run.target_accept), tune=max(run.tune, 2 * WARM_TUNE))
        return assess(rerun(sample, options), run)

    accept = run.target_accept
    for higher in (CAREFUL, MOST_CAREFUL):
        if not _smaller_steps_may_help(sample, higher, can_anneal):
            break
        sample, accept = retry(sample, higher), higher
    if accept < MOST_CAREFUL and not sample.doubts and _bounced(sample, accept):
        return retry(sample, MOST_CAREFUL)
    return sample
