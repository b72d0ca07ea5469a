"""The samplers for one λ, in turn until one can be trusted: independence Metropolis, NUTS, and SMC."""

import numpy as np

from infocomp.checks import Unsupported
from infocomp.core.doubts import Doubt, Kind, kinds
from infocomp.core.run import Run
from infocomp.numerics.gaussian import Gaussian
from infocomp.samplers import independence, nuts, smc
from infocomp.samplers.diagnosis import assess, because, chain_doubts
from infocomp.samplers.modes import Search
from infocomp.samplers.target import Prior, Sample, Target

# SMC starts by itself only while `smc_work` is below this, which is some minutes on two cores.
AUTOMATIC_SMC_LIMIT = 80_000
# A second try of SMC has this many times the particles, and is made only below this work.
MORE_PARTICLES, SECOND_SMC_LIMIT = 3, AUTOMATIC_SMC_LIMIT / 4
# This many draws of a nearby posterior fix a frame.
NEAR_DRAWS = 500
# Once this share of trajectories is cut short at the deepest tree, smaller steps only cost more.
SATURATED = 0.2
# This many draws of chains that are in doubt are climbed from, in case they found what annealing does not.
KEPT_DRAWS = 16
# The independence sampler climbs from this many starting points, and as many draws of the prior.
CLIMBS = 4
# Its weights need no bridge to help them, if they give ln Z to within this.
FINE_ERROR = 5e-4


def smc_work(target: Target) -> float:
    """Operations a sweep, times the number of stages, up to a constant."""
    size = target.free.size + target.discrete.size
    return target.density.cost * (1 + target.discrete.size / 8) * np.sqrt(size)


def can_anneal(target: Target, prior: Prior, run: Run) -> bool:
    """Whether SMC is asked for, or may be used unasked."""
    with run.progress("Normalising the prior"):
        proper = not prior.doubts
    if run.sampler == "smc":
        prior.require('sampler="smc" starts from draws of the prior.')
        return True
    return run.sampler == "auto" and proper and smc_work(target) < AUTOMATIC_SMC_LIMIT


def chains_first(target: Target, anneal: bool, run: Run) -> bool:
    """Whether to try Markov chains before SMC. For discrete variables they give no ln Z."""
    return run.sampler != "smc" and (target.has_gradient or not anneal)


def _covered(population: smc.Population, search: Search, missed: bool) -> Sample:
    """A population as a sample that has the right share in every peak which the search can find."""
    unsettled, peaks = search.go_on(), search.landscape.heaviest()
    sample = smc.finish(population, peaks, missed or bool(search.missed(search.sample)))
    search.judge(sample)
    sample.doubts += unsettled
    sample.peaks = search.known()
    return sample


def finished(population: smc.Population, prior: Prior, run: Run, known: np.ndarray | None = None) -> Sample:
    """The same for an annealed population. `known` are points at which mass was seen before."""
    with run.progress("Searching for other modes"):
        return _covered(population, Search(population.merged().sample(), prior, known), False)


def searched(
    sample: Sample, prior: Prior, run: Run, mend: bool, climbs: int | None = None, known: np.ndarray | None = None
) -> Sample:
    """Chains that show no flaw of their own, with the doubts of a search; or with what they missed, if `mend`."""
    if sample.doubts or prior.doubts:
        return sample
    with run.progress("Searching for other modes"):
        search = Search(sample, prior, known, climbs)
        unsettled = [] if search.missed(sample) else search.go_on()
        search.judge(sample)
    if sample.doubts and mend:
        with run.progress(f"Jumps between modes{because(sample)}"):
            return _covered(smc.Population.of(sample, run), search, True)
    sample.doubts += unsettled
    sample.peaks = search.known()
    return sample


def seen_by(sample: Sample) -> np.ndarray:
    """Some of its draws, and its peaks, in the model's own parametrisation."""
    draws = sample.target.centred(sample.points[:: -(-len(sample.points) // KEPT_DRAWS)])
    return draws if sample.peaks is None else np.r_[draws, sample.peaks]


def _check_against(sample: Sample, earlier: Sample) -> None:
    """An estimate that was doubted for the mass that it missed is still a lower bound."""
    seen = kinds(earlier.doubts)
    # Chains that stay in different modes can overstate Z, by a factor of their number.
    slack = 0.0 if seen == {Kind.MISSED_MODE} else np.log(earlier.chains)
    allowed = slack + smc.ALLOWED_ERRORS * np.hypot(earlier.log_z[1], sample.log_z[1]) + smc.ALLOWED_NATS
    if not seen & {Kind.POOR_OVERLAP, Kind.RUNAWAY} and (gap := earlier.log_z[0] - sample.log_z[0]) > allowed:
        message = f"Annealing gives a value of ln Z that is {gap:.2g} nats below that of an earlier run."
        sample.doubts.append(Doubt(Kind.ESTIMATES_DISAGREE, message))


def by_annealing(target: Target, prior: Prior, beta: float, run: Run, chains: Sample | None = None) -> Sample:
    """SMC, once more with more particles if the first try is in doubt. It must find all that `chains` did."""
    earlier = [chains] if chains else []
    for factor in (1, MORE_PARTICLES):
        draws = prior.draw(factor * smc.population_size(run), run.rng)
        *_, population = smc.anneal(target, draws, [beta], run, prior.log_mass[0], because(*earlier[-1:]))
        sample = finished(
            population, prior, run, np.concatenate([seen_by(one) for one in earlier]) if earlier else None
        )
        for one in earlier:
            _check_against(sample, one)
        if kinds(sample.doubts) <= {Kind.UNSETTLED_SEARCH} or smc_work(target) > SECOND_SMC_LIMIT:
            break
        earlier.append(sample)
    return sample


def cheaply(target: Target, beta: float, peak: Gaussian | None, run: Run) -> Sample | None:
    """The independence sampler's draws with their gradients, if nothing speaks against them.

    Where evaluations cost little, a bridge gives a second value of ln Z, which must agree with the first.
    """
    thorough = target.density.cost < nuts.COSTLY
    sample = independence.sample_around(target, beta, peak, run, spare_steps=int(thorough))
    if sample is None or chain_doubts(sample):
        return None
    sample.points, weighed = target.with_gradients(sample.points), sample.log_z
    if thorough and weighed[1] > FINE_ERROR:
        bridged = assess(sample, run).log_z
        allowed = smc.ALLOWED_ERRORS * np.hypot(weighed[1], bridged[1])
        if sample.doubts or abs(weighed[0] - bridged[0]) > allowed:
            return None
        sample.log_z = min(weighed, bridged, key=lambda estimate: estimate[1])
    return sample


def from_peak(target: Target, beta: float, starts: np.ndarray, run: Run) -> Sample | None:
    """The same, around the peak that climbs from these points reach."""
    with run.progress("Climbing to the mode"):
        peak = independence.lone_peak(target, beta, starts)
    return cheaply(target, beta, peak, run)


def by_chains(target: Target, prior: Prior, beta: float, run: Run, mend: bool = False) -> Sample:
    """The first of these that applies: the independence sampler, NUTS, and the target's own step methods.

    See `searched` for `mend`.
    """
    starts, known = target.starting_points(beta, run.rng, lambda: prior.pool), None
    if independence.applies(target, run):
        pool = target.evaluate(prior.pool, gradients=False)
        climbs = np.r_[starts[:CLIMBS], pool.x[np.argsort(-pool.value(beta))[:CLIMBS]]]
        # The first peak may turn out to hold no mass, beside one that the search finds.
        for _ in range(2):
            if (cheap := from_peak(target, beta, climbs, run)) is None:
                break
            if not searched(cheap, prior, run, False, known=known).doubts:
                return cheap
            climbs = known = seen_by(cheap)
    if run.sampler != "pymc" and target.has_gradient:
        sample = nuts.sample_with_pilot(target, beta, starts, run)
        sample = nuts.assess_and_retry(sample, run, can_anneal=can_anneal(target, prior, run))
    elif run.sampler == "nuts" or target.step_methods is None:
        raise Unsupported('sampler="nuts" needs continuous variables and a log density with a gradient.')
    else:
        sample = target.step_methods(target, beta, starts[0], run)
        if target.discrete.size:
            no_evidence = Doubt(Kind.NO_EVIDENCE, "PyMC's step methods give no ln Z for discrete variables.")
            sample.doubts = [*chain_doubts(sample), no_evidence]
            return sample
        assess(sample, run)
    return searched(sample, prior, run, mend, known=known)


def sample_posterior(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """Draws and ln Z by the cheapest route that can be trusted."""
    anneal, sample = can_anneal(target, prior, run), None
    if chains_first(target, anneal, run):
        sample = by_chains(target, prior, beta, run, mend=run.sampler == "auto" and not anneal)
        if not sample.doubts or not anneal:
            if sample.doubts and not prior.doubts:
                sample.doubts[-1] = sample.doubts[-1].advising(
                    'Try sampler="smc", more draws, or a higher target_accept.'
                )
            return sample
    sample = by_annealing(target, prior, beta, run, sample)
    if sample.doubts:
        sample.doubts[-1] = sample.doubts[-1].advising("Try more draws, or reparametrise the model.")
    return sample


def warm_start(target: Target, prior: Prior, beta: float, run: Run, start: np.ndarray | None) -> Sample:
    """Draws as cheaply as possible, and so perhaps without ln Z. `start` holds draws of a nearby posterior."""
    if start is not None and independence.applies(target, run):
        peak = independence.peak_near(target, beta, start)
        if cheap := independence.sample_around(target, beta, peak, run):
            return cheap
    if start is not None and target.has_gradient and run.sampler in ("auto", "nuts"):
        near_target, near = target.adapted(target.place(start[:: max(1, len(start) // NEAR_DRAWS)]))
        if near.usable(beta).any():
            sample = nuts.sample_near(near_target, beta, near, run.but(tune=nuts.WARM_TUNE))
            sample.doubts = chain_doubts(sample)
            if sample.doubts and sample.statistics["reached_max_treedepth"].mean() < SATURATED:
                sample = nuts.rerun(sample, run.but(target_accept=nuts.CAREFUL))
                sample.doubts = chain_doubts(sample)
            return sample
    return sample_posterior(target, prior, beta, run)
