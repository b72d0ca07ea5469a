"""Choose a sampler for one λ: NUTS with bridge sampling while that can be trusted, and SMC when it cannot."""

import numpy as np

from infocomp.checks import Unsupported
from infocomp.core.doubts import Doubt, Kind
from infocomp.core.run import Run
from infocomp.numerics.gaussian import Gaussian
from infocomp.samplers import nuts, smc
from infocomp.samplers.diagnosis import assess, chain_doubts
from infocomp.samplers.modes import search
from infocomp.samplers.target import Prior, Sample, Target

# SMC starts by itself only while `smc_work` is below this, which is some minutes on two cores.
AUTOMATIC_SMC_LIMIT = 80_000
# A second try of SMC has this many times the particles, and is made only below this work.
MORE_PARTICLES, SECOND_SMC_LIMIT = 3, AUTOMATIC_SMC_LIMIT / 4
# This many draws of a nearby posterior fix a frame.
NEAR_DRAWS = 500
# Once this share of trajectories is cut short at the deepest tree, smaller steps only cost more.
SATURATED = 0.2


def smc_work(target: Target) -> float:
    """Operations a sweep, times the number of stages, up to a constant."""
    size = target.free.size + target.discrete.size
    return target.native.cost * (1 + target.discrete.size / 8) * np.sqrt(size)


def can_anneal(target: Target, prior: Prior, run: Run) -> bool:
    """Whether SMC is asked for, or may be used unasked."""
    if run.sampler == "smc":
        prior.require('sampler="smc" starts from draws of the prior.')
        return True
    return run.sampler == "auto" and not prior.doubts and smc_work(target) < AUTOMATIC_SMC_LIMIT


def chains_first(target: Target, anneal: bool, run: Run) -> bool:
    """Whether to try Markov chains before SMC. For discrete variables they give no ln Z."""
    return run.sampler != "smc" and (target.has_gradient or not anneal)


def finished(population: smc.Population, prior: Prior) -> Sample:
    """Turn an annealed population into a sample that covers every mode which the search can find."""

    def finish(modes: list[Gaussian]) -> tuple[Sample, list[Gaussian]]:
        sample = smc.finish(population, modes)
        return sample, search(sample, prior)

    sample, modes = finish([])
    return finish(modes)[0] if modes else sample


def by_annealing(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """SMC, once more with more particles if the first try is in doubt."""
    for factor in (1, MORE_PARTICLES):
        draws = prior.draw(factor * smc.population_size(run), run.rng)
        *_, population = smc.anneal(target, draws, [beta], run, prior.log_mass[0])
        sample = finished(population, prior)
        if not sample.doubts or smc_work(target) > SECOND_SMC_LIMIT:
            break
    return sample


def by_chains(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """NUTS, or the target's own step methods where NUTS does not apply."""
    starts = target.starting_points(beta, run.rng, lambda: prior.pool)
    if run.sampler != "pymc" and target.has_gradient:
        sample = nuts.assess_and_retry(nuts.sample_with_pilot(target, beta, starts, run), run)
    elif run.sampler == "nuts" or target.step_methods is None:
        raise Unsupported('sampler="nuts" needs continuous variables and a log density with a gradient.')
    else:
        sample = target.step_methods(target, beta, starts[0], run)
        if target.discrete.size:
            no_evidence = Doubt(Kind.NO_EVIDENCE, "PyMC's step methods give no ln Z for discrete variables.")
            sample.doubts = [*chain_doubts(sample), no_evidence]
            return sample
        assess(sample, run)
    if not sample.doubts:
        search(sample, prior)
    return sample


def sample_posterior(target: Target, prior: Prior, beta: float, run: Run) -> Sample:
    """Draws and ln Z by the cheapest route that can be trusted."""
    anneal = can_anneal(target, prior, run)
    if chains_first(target, anneal, run):
        sample = by_chains(target, prior, beta, run)
        if not sample.doubts or not anneal:
            if sample.doubts and not prior.doubts:
                sample.doubts[-1] = sample.doubts[-1].advising(
                    'Try sampler="smc", more draws, or a higher target_accept.'
                )
            return sample
    sample = by_annealing(target, prior, beta, run)
    if sample.doubts:
        sample.doubts[-1] = sample.doubts[-1].advising("Try more draws, or reparametrise the model.")
    return sample


def warm_start(target: Target, prior: Prior, beta: float, run: Run, start: np.ndarray | None) -> Sample:
    """Draws as cheaply as possible, and so perhaps without ln Z. `start` holds draws of a nearby posterior."""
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
