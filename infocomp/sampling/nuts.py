"""NUTS by nutpie: a pilot run fixes the parametrisation and a linear frame, and the main run draws in them."""

import numpy as np

from infocomp.numerics.bridge import bridge_sampling
from infocomp.numerics.gaussian import Gaussian
from infocomp.numerics.montecarlo import LEAST_DRAWS, ess, rhat
from infocomp.numerics.warps import Funnel
from infocomp.protocol import Run
from infocomp.sampling.native import run_nutpie
from infocomp.sampling.target import Points, Sample, Target

WARM_TUNE = 100
# The nats a draw that straightening a funnel must gain.
FUNNEL_GAIN = 0.3
# How the doubts begin that longer chains can lift.
SLOW = "The chains"
# A bridge on part of the draws is repeated on all of them unless its error is below this.
THINNED_ERROR = 0.02


def _run(target: Target, beta: float, frame: Gaussian, funnel: Funnel | None, starts: Points, run: Run) -> Sample:
    origin, first = starts.x[0].copy(), starts.x[:, target.free]
    origin[target.free] = frame.mean
    with run.progress("NUTS", run.chains * (run.tune + run.draws)) as bar:

        def report(chains: list) -> None:
            bar.update(sum(chain.finished_draws for chain in chains) - bar.n)

        z, statistics = run_nutpie(
            target.native,
            target.w,
            beta,
            origin,
            target.free,
            frame.root,
            funnel,
            frame.whiten(funnel.forward(first, None)[0] if funnel else first),
            draws=run.draws,
            tune=max(run.tune, 1),
            chains=run.chains,
            cores=min(run.cores, run.chains),
            seed=int(run.rng.integers(2**63)),
            target_accept=run.target_accept,
            progress_callback=report if run.progressbar else None,
        )
    x = frame.colour(z)
    points = target.over_free(origin)(funnel.backward(x)[0] if funnel else x)
    return Sample(target, beta, points, run.chains, "nuts", statistics, bent=funnel is not None)


def _linear_frame(x: np.ndarray, score: np.ndarray | None, dense: bool) -> Gaussian:
    frame = Gaussian.fit(x, score, dense=False)
    if dense and np.isfinite(frame.root).all() and np.abs(x).max() < 1e100:
        frame = Gaussian.fit(x, score, shrink=1e-6 if x.shape[1] <= 64 else 1e-4)
    return Gaussian(np.median(x, axis=0), frame.root if np.isfinite(frame.root).all() else np.ones(x.shape[1]))


@np.errstate(all="ignore")
def _frame(x: np.ndarray, score: np.ndarray | None, dense: bool, bend: bool) -> tuple[Gaussian, Funnel | None]:
    """A linear frame, behind a funnel if it may `bend` and that fits the points clearly better."""
    frame, (n, k) = _linear_frame(x, score, dense), x.shape
    if not bend or n < 100 or k < 2 or not (np.abs(x).max() < 1e100 and np.ptp(x, axis=0).all()):
        return frame, None
    funnel = Funnel.fit(x, score)
    z, log_det, slope = funnel.forward(x, score)
    straight = _linear_frame(z, slope, dense)
    gain = np.mean(straight.log_density(z) + log_det - frame.log_density(x))
    # By chance alone, each of the funnel's 4k numbers gains about 1/(2n).
    return (straight, funnel) if gain > FUNNEL_GAIN + 2 * k / n else (frame, None)


def warm(target: Target, beta: float, near: Points, run: Run, steps: float = np.inf) -> Sample:
    """Sample in a frame fitted to points `near` the posterior, which took `steps` leapfrog steps each."""
    near = near[near.usable(beta)]
    k = target.free.size
    # A dense frame costs k² a step, so a large model gets one only if its steps are many.
    dense = len(near) > k and (k <= 64 or (k <= 400 and steps > 24))
    # A fitted funnel can be wrong far inside the neck, which is what the most careful runs are there to reach.
    frame = _frame(near.x[:, target.free], target.free_score(near, beta), dense, run.target_accept < 0.99)
    return _run(target, beta, *frame, near, run)


def cold(target: Target, beta: float, starts: np.ndarray, run: Run) -> Sample:
    """Sample from rough starting points, given in the model's own parametrisation."""
    target = target.with_c(np.where(np.isin(target.graph.hierarchical, target.free), 0.5, 0.0))
    points = target.place(starts)
    k = target.free.size
    pilot_run = run.but(tune=max(run.tune // 2, 20), draws=max(run.tune // 4, 20), chains=max(run.chains, 2))
    pilot = _run(target, beta, Gaussian(np.zeros(k), np.ones(k)), None, points[points.usable(beta)], pilot_run)
    return again(pilot, run.but(tune=max(run.tune // 3, 20)))


def again(sample: Sample, run: Run) -> Sample:
    """Sample the same posterior with what an earlier run has shown of it."""
    target, points = sample.target.adapted(sample.points)
    if not points.usable(sample.beta).any():
        target, points = sample.target, sample.points
    return warm(target, sample.beta, points, run, sample.statistics["n_steps"].mean())


def chain_doubts(sample: Sample) -> list[str]:
    """What the chains themselves show to be wrong."""
    points, chains = sample.points, sample.chains
    draws = len(points) // chains
    if draws < LEAST_DRAWS:
        return [f"{draws} draws a chain are too few to judge or to estimate ln Z. Raise draws."]
    graph, doubts = sample.target.graph, []

    def owner(coordinate: int) -> str:
        return next((s.name for s in graph.layout if coordinate < s.span.stop), "the log density")

    if (reach := np.abs(points.x).max(axis=0)).max() > 1e30:
        return [
            f"The draws of {owner(int(reach.argmax()))!r} ran off towards infinity, so the posterior may be improper."
        ]
    agreement = rhat(np.c_[points.x, points.value(sample.beta)], chains)
    if agreement.max() > 1.015 + 15 / draws:
        worst = int(agreement.argmax())
        doubts.append(f"{SLOW} disagree (R-hat {agreement[worst]:.2f} for {owner(worst)}).")
    elif (size := ess(points.value(sample.beta), chains)) < min(100, len(points) / 10):
        doubts.append(f"{SLOW} mix slowly (effective sample size {size:.0f}).")
    diverging = sample.statistics.get("diverging", np.zeros(1))
    # A trajectory that meets a hard edge is reported as divergent, though the sampler stays correct.
    if diverging.mean() > 0.002 and not (sample.walls and not graph.hierarchical.size):
        doubts.append(f"{diverging.sum()} of {diverging.size} transitions diverged.")
    return doubts


def assess(sample: Sample, run: Run, thin: int = 1) -> Sample:
    """Add ln Z, by bridge sampling on every `thin`-th draw, and every doubt about it and about the draws."""
    target, beta = sample.target, sample.beta
    points = sample.points[np.arange(len(sample.points)).reshape(sample.chains, -1)[:, ::thin].ravel()]
    if len(points) // sample.chains >= LEAST_DRAWS and np.abs(points.x).max() <= 1e30:
        evaluate = target.over_free(points.x[0])
        estimate = bridge_sampling(
            points.x[:, target.free],
            points.value(beta),
            target.free_score(points, beta),
            sample.chains,
            lambda x: evaluate(x).value(beta),
            run.rng,
        )
        sample.log_z = (estimate.log_z, estimate.mcse)
        sample.walls = estimate.walls
        sample.doubts = estimate.doubts()
    sample.doubts = chain_doubts(sample) + sample.doubts
    return sample


def persist(sample: Sample, run: Run, thrifty: bool = False) -> Sample:
    """Assess a sample and, while it is in doubt, try again with smaller steps.

    A bridge can cost as much as the chains. It starts on part of the draws if `thrifty`, or if the data are many.
    """
    thrifty = thrifty or sample.target.native.cost > 2000
    thin = max(1, run.size // max(1000, 20 * sample.target.free.size)) if thrifty else 1
    sample = assess(sample, run, thin)
    if thin > 1 and not sample.log_z[1] < THINNED_ERROR:
        sample = assess(sample, run)

    def careful(sample: Sample, accept: float) -> Sample:
        options = run.but(target_accept=max(accept, run.target_accept), tune=max(run.tune, 2 * WARM_TUNE))
        return assess(again(sample, options), run)

    accept = run.target_accept
    for smaller in (0.95, 0.99):
        hopeless = any("infinity" in doubt or "too few" in doubt for doubt in sample.doubts)
        if not sample.doubts or hopeless or (smaller == 0.99 and not any("diverged" in d for d in sample.doubts)):
            break
        # Fresh chains could all land in one mode and hide a disagreement that was real.
        if len(sample.points) > 50 * sample.chains and rhat(sample.points.x, sample.chains).max() > 1.5:
            break
        sample, accept = careful(sample, smaller), smaller
    # Trajectories can bounce off a funnel's neck without diverging. The mass inside is then missed, by draws and ln Z.
    # Where a funnel is known to be, a few bounces are sign enough. Elsewhere a hard edge explains them.
    stuck = float(np.mean(sample.statistics["acceptance_rate"] < 0.05)) / (1 - accept)
    if sample.bent:
        bounced = stuck > 1 / 40 or bool(sample.statistics["diverging"].any())
    else:
        bounced = stuck > 1 / 6 and not sample.walls
    return careful(sample, 0.99) if bounced and accept < 0.99 and not sample.doubts else sample
